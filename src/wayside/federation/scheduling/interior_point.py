"""Offloading ratios when the vehicles compete for the power budget.

With ratios α, an offloading time W and an edge round of length L, this convex program is solved by
a primal-dual interior-point method:

    minimise W + edge rounds · L
    each vehicle:  0 ≤ α ≤ its public share; at its cap it offloads within W and uploads within L
    together:      both steps keep the power budget, and the RSU trains its share within L

Each ratio meets the others only through five unknowns (W, L and the prices of the three shared
limits), so a Newton step takes time linear in the number of vehicles.
"""

import math

import numpy as np

from wayside.arrays import Floats
from wayside.federation.scheduling.latency import Group, edge_time, offload_time
from wayside.jit import Bundle, Record, Table, helper, inline

TOLERANCE = 1e-4
"""The duality gap at which to stop, as a share of the objective."""

_SHARED, _OWN = 3, 4  # how many limits all vehicles share, and how many each has of its own

# The Newton system has a row for each of the five unknowns, then one for each vehicle. Its columns
# are the five unknowns, a vehicle's diagonal entry, and the right side, which becomes the step.
_W, _L, _OFFLOAD_POWER, _UPLOAD_POWER, _RSU_CPU, _DIAGONAL, _STEP = range(7)
_BORDER = 5


class Limit(Record):
    """A limit keeps `slack` positive. A vehicle's own limits are linear in its ratio, W and L."""

    by_ratio: float
    by_w: float
    by_l: float
    slack: float
    price: float
    d_slack: float
    d_price: float


class Scratch(Bundle):
    limits: Table[Limit]
    """The shared limits, then each vehicle's own."""
    system: Floats

    @classmethod
    def for_vehicles(cls, count: int) -> "Scratch":
        system = np.zeros((_BORDER + count) * (_STEP + 1))
        return cls(limits=Limit.table(_SHARED + _OWN * count), system=system)


@helper
def set_ratios_within_budget(group: Group, scratch: Scratch) -> None:
    size = group.rsu.count
    limits = scratch.limits[: _SHARED + _OWN * size]
    system = scratch.system[: (_BORDER + size) * (_STEP + 1)].reshape(_BORDER + size, _STEP + 1)
    for k in range(size):
        group.members[k].ratio = max(group.members[k].public_share, 1e-9) / 2
    l_s = 1.2 * (edge_time(group) - group.rsu.download_s)
    w_s = 1.2 * offload_time(group) + 0.01 * l_s
    _start(group, w_s, l_s, limits)
    stride = 0.0
    for _ in range(60):
        gap_s = 0.0
        for i in range(len(limits)):
            limit = limits[i]
            gap_s += limit.slack * limit.price
        if gap_s < TOLERANCE * (w_s + group.rsu.edge_rounds * l_s):
            break
        aim_s = gap_s / len(limits) * max(0.1, 0.5 * (1 - stride))
        _linearise(group, w_s, l_s, limits, aim_s, system)
        _solve(system)
        stride = _advance(limits, aim_s, system)
        w_s += stride * system[_W, _STEP]
        l_s += stride * system[_L, _STEP]
        for k in range(size):
            group.members[k].ratio += stride * system[_BORDER + k, _STEP]
    for k in range(size):
        group.members[k].ratio = min(group.members[k].ratio, group.members[k].public_share)


@helper
def _start(group: Group, w_s: float, l_s: float, limits: Table[Limit]) -> None:
    """Set the limits for the first point, where each ratio is half of what is allowed."""
    limits[0].slack, limits[1].slack, limits[2].slack = w_s / 2, 0.5, l_s / 2
    for k in range(group.rsu.count):
        member, i = group.members[k], _SHARED + _OWN * k
        rate = member.best_rate
        least, most, offload, upload = limits[i], limits[i + 1], limits[i + 2], limits[i + 3]
        least.by_ratio, least.slack = 1.0, member.ratio
        most.by_ratio, most.slack = -1.0, member.ratio
        offload.by_ratio, offload.by_w = -member.data_load_s / rate, 1.0
        offload.slack = w_s + offload.by_ratio * member.ratio
        upload.by_ratio, upload.by_l = member.train_s, 1.0
        upload.slack = l_s - (1 - member.ratio) * member.train_s - member.upload_load_s / rate
    for i in range(len(limits)):
        limit = limits[i]
        limit.price = (w_s + group.rsu.edge_rounds * l_s) / len(limits) / limit.slack


@helper
def _linearise(
    group: Group,
    w_s: float,
    l_s: float,
    limits: Table[Limit],
    aim_s: float,
    system: Floats,
) -> None:
    """Write the Newton system that brings each limit's slack times its price to `aim_s`.

    The shared limits are W · (1 − offloading power / budget), 1 − upload power / budget, and L less
    the RSU's training time. The factor W makes the first one concave.
    """
    system.fill(0.0)
    system[_W, _STEP], system[_L, _STEP] = -1.0, -group.rsu.edge_rounds
    system[_OFFLOAD_POWER, _W] = system[_RSU_CPU, _L] = 1.0
    system[_OFFLOAD_POWER, _STEP], system[_UPLOAD_POWER, _STEP] = -w_s, -1.0
    system[_RSU_CPU, _STEP] = -l_s
    for k in range(group.rsu.count):
        member, row = group.members[k], _BORDER + k
        unit = 1 / (group.senders[k].gain_per_w * group.rsu.total_power_w)

        rate = member.ratio * member.data_load_s / w_s
        power = unit * math.exp(rate)
        system[_OFFLOAD_POWER, _STEP] += w_s * (power - unit)
        system[_OFFLOAD_POWER, _W] += power * rate - (power - unit)
        system[row, _OFFLOAD_POWER] = -power * member.data_load_s
        _add(system, row, member.data_load_s, -rate, 0.0, limits[0].price * power / w_s, 0.0)

        window_s = l_s - (1 - member.ratio) * member.train_s
        rate = member.upload_load_s / window_s
        power = unit * math.exp(rate)
        fall = power * rate / window_s
        system[_UPLOAD_POWER, _STEP] += power - unit
        system[_UPLOAD_POWER, _L] += fall
        system[row, _UPLOAD_POWER] = fall * member.train_s
        curvature = limits[1].price * fall * (rate + 2) / window_s
        _add(system, row, member.train_s, 0.0, 1.0, curvature, 0.0)

        system[_RSU_CPU, _STEP] += member.ratio * member.rsu_train_s
        system[row, _RSU_CPU] = -member.rsu_train_s

        for i in range(_SHARED + _OWN * k, _SHARED + _OWN * (k + 1)):
            own = limits[i]
            weight, push = own.price / own.slack, aim_s / own.slack
            _add(system, row, own.by_ratio, own.by_w, own.by_l, weight, push)
    for i in range(_SHARED):
        shared, row = limits[i], _OFFLOAD_POWER + i
        system[row, row] = -shared.slack / shared.price
        system[row, _STEP] += shared.slack + aim_s / shared.price


@inline
def _add(
    system: Floats, row: int, by_ratio: float, by_w: float, by_l: float, weight: float, push: float
) -> None:
    """Add `weight` · v vᵀ to the matrix and `push` · v to the right side. No v has both W and L."""
    system[row, _DIAGONAL] += weight * by_ratio * by_ratio
    system[row, _W] += weight * by_ratio * by_w
    system[row, _L] += weight * by_ratio * by_l
    system[_W, _W] += weight * by_w * by_w
    system[_L, _L] += weight * by_l * by_l
    system[row, _STEP] += push * by_ratio
    system[_W, _STEP] += push * by_w
    system[_L, _STEP] += push * by_l


@helper
def _solve(system: Floats) -> None:
    """Gaussian elimination from the last row up. The matrix is quasi-definite: no pivots needed."""
    for row in range(len(system) - 1, -1, -1):
        pivot, before = system[row, min(row, _DIAGONAL)], min(row, _BORDER)
        for i in range(before):
            factor = system[row, i] / pivot
            system[i, _STEP] -= factor * system[row, _STEP]
            for j in range(i + 1):
                system[i, j] -= factor * system[row, j]
    for row in range(len(system)):
        for i in range(min(row, _BORDER)):
            system[row, _STEP] -= system[row, i] * system[i, _STEP]
        system[row, _STEP] /= system[row, min(row, _DIAGONAL)]


@helper
def _advance(limits: Table[Limit], aim_s: float, system: Floats) -> float:
    """Take as much of the step as keeps all slacks and prices positive. Returns that share."""
    steepest = 0.0
    for i in range(len(limits)):
        limit = limits[i]
        if i < _SHARED:
            pressure = system[_OFFLOAD_POWER + i, _STEP]
            limit.d_slack = (limit.slack * pressure + aim_s) / limit.price
        else:
            limit.d_slack = (
                limit.by_ratio * system[_BORDER + (i - _SHARED) // _OWN, _STEP]
                + limit.by_w * system[_W, _STEP]
                + limit.by_l * system[_L, _STEP]
            )
        change = limit.d_slack / limit.slack
        limit.d_price = aim_s / limit.slack - limit.price * (1 + change)
        steepest = max(steepest, max(-change, -limit.d_price / limit.price))
    stride = 0.99 / max(steepest, 0.99)
    for i in range(len(limits)):
        limit = limits[i]
        limit.slack += stride * limit.d_slack
        limit.price += stride * limit.d_price
    return stride
