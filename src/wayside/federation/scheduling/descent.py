"""Local search on an association: hand vehicles from slow RSUs to quicker ones."""

from wayside.arrays import Floats, Ints
from wayside.federation.scheduling.evaluator import Evaluator, Network, rsu_time
from wayside.federation.scheduling.interior_point import Scratch
from wayside.federation.scheduling.latency import Group
from wayside.jit import helper, kernel

_NOBODY = -1
_POWER = 24.0
"""A change must lower the sum of the RSUs' times to this power. That favours the slowest RSUs, but
not so much that a small gain there is bought with a poor link elsewhere."""


def descend(evaluator: Evaluator, association: Ints, effort: int) -> Ints:
    """An association at least as quick: a local optimum, unless the search reaches `effort`."""
    association = association.copy()
    times_s = evaluator.rsu_times(association[None])[0]
    _descend(*evaluator.state, association, times_s, effort)
    return association


@kernel
def _descend(
    network: Network,
    group: Group,
    scratch: Scratch | None,
    association: Ints,
    times_s: Floats,
    effort: int,
) -> None:
    """Each vehicle tries its other RSUs. When none moves, those of the slowest RSU try swaps."""
    rsus, vehicles = len(times_s), len(association)
    swapping = False
    while True:
        improved = False
        for v in range(vehicles):
            if network.terms.effort >= effort:
                return
            if not swapping:
                for target in range(rsus):
                    improved |= _try(
                        network, group, scratch, association, times_s, v, target, _NOBODY
                    )
                continue
            for partner in range(vehicles):
                if times_s[association[v]] < _longest(times_s):
                    break
                target = association[partner]
                improved |= _try(network, group, scratch, association, times_s, v, target, partner)
        if swapping and not improved:
            return
        swapping = not improved


@helper
def _longest(times_s: Floats) -> float:
    longest_s = 0.0
    for time_s in times_s:
        longest_s = max(longest_s, time_s)
    return longest_s


@helper
def _try(
    network: Network,
    group: Group,
    scratch: Scratch | None,
    association: Ints,
    times_s: Floats,
    vehicle: int,
    target: int,
    partner: int,
) -> bool:
    """Move `vehicle` to `target`, and any `partner` the other way, if that helps."""
    source, rsus = association[vehicle], len(times_s)
    if source == target or network.links[vehicle * rsus + target].gain_per_w == 0:
        return False
    if partner != _NOBODY:
        if network.links[partner * rsus + source].gain_per_w == 0:
            return False
        association[partner] = source
    association[vehicle] = target
    longest_s = _longest(times_s)
    source_s = rsu_time(network, group, scratch, association, source)
    if source_s < times_s[source] * (1 - 1e-4):
        target_s = rsu_time(network, group, scratch, association, target)
        before = (times_s[source] / longest_s) ** _POWER + (times_s[target] / longest_s) ** _POWER
        after = (source_s / longest_s) ** _POWER + (target_s / longest_s) ** _POWER
        if target_s < longest_s and after < before:
            times_s[source], times_s[target] = source_s, target_s
            return True
    association[vehicle] = source
    if partner != _NOBODY:
        association[partner] = target
    return False
