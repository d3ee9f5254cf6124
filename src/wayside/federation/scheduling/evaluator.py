"""The time that an association takes, with the best ratios and powers at every RSU."""

import math

import numpy as np

from wayside.arrays import Floats, Ints
from wayside.federation.scheduling.interior_point import Scratch
from wayside.federation.scheduling.latency import Group, Member, Rsu, group_time
from wayside.federation.scheduling.power import Sender, set_powers
from wayside.federation.scheduling.problem import Problem, Schedule, Vehicle
from wayside.federation.scheduling.ratios import set_best_ratios
from wayside.jit import Bundle, Record, Table, kernel

_MEMORY_ROWS = 1 << 14


class Link(Record):
    gain_per_w: float
    download_s: float
    tag: int
    """A random number. The exclusive or of a group's tags is its key in the memory."""


class Known(Record):
    key: int
    time_s: float


class Terms(Record):
    rsus: int
    bandwidth_hz: float
    fixed_noise: bool
    equal_power: bool
    effort: int
    """The vehicles in all the groups solved so far: a clock that is the same on every machine."""


class Network(Bundle):
    terms: Terms
    vehicles: Table[Vehicle]
    links: Table[Link]
    """By vehicle, then RSU."""
    rsu_hz: Floats
    memory: Table[Known]


class Evaluator:
    """Scores associations, and remembers the groups that it has solved."""

    def __init__(self, problem: Problem, equal_power: bool = False) -> None:
        self.problem = problem
        self.vehicles, self.rsus = problem.gain_per_w.shape
        terms = Terms.one(
            rsus=self.rsus,
            bandwidth_hz=problem.bandwidth_hz,
            fixed_noise=problem.fixed_noise,
            equal_power=equal_power,
        )
        links = Link.table(
            problem.gain_per_w.size,
            gain_per_w=problem.gain_per_w.ravel(),
            download_s=problem.download_s.ravel(),
            tag=np.random.default_rng(0).integers(1 << 62, size=problem.gain_per_w.size),
        )
        rsu = Rsu.one(
            total_power_w=problem.total_power_w,
            backhaul_s=problem.backhaul_transfer_s + problem.backhaul_delay_s,
            edge_rounds=problem.edge_rounds,
        )
        self.network = Network(
            terms=terms,
            vehicles=problem.vehicles.copy(),
            links=links,
            rsu_hz=np.full(self.rsus, problem.rsu_hz, float),
            memory=Known.table(_MEMORY_ROWS),
        )
        group = Group(
            rsu=rsu, members=Member.table(self.vehicles), senders=Sender.table(self.vehicles)
        )
        self.offloads = bool(problem.vehicles["public_share"].any())
        # Without a scratch space, Numba does not compile the code that finds ratios.
        scratch = Scratch.for_vehicles(self.vehicles) if self.offloads else None
        self.state = self.network, group, scratch

    def rsu_times(self, associations: Ints) -> Floats:
        """By association and RSU. A vehicle whose RSU is -1 is left out."""
        times_s = np.empty((len(associations), self.rsus))
        _rsu_times(*self.state, np.ascontiguousarray(associations), times_s)
        return times_s

    def scores(self, associations: Ints) -> Floats:
        """Each association's round time, with ties broken in favour of the other RSUs."""
        times_s = self.rsu_times(associations)
        scores: Floats = times_s.max(axis=1) + 1e-5 * times_s.sum(axis=1) / self.rsus
        return scores

    def schedule(self, association: Ints) -> Schedule:
        """The association with its ratios and powers written out."""
        group, total_w = self.state[1], float(self.problem.total_power_w)
        ratio, offload_power_w, upload_power_w = np.zeros((3, self.vehicles))
        offload_s, edge_s, rsu_s = np.zeros((3, self.rsus))
        for rsu in np.unique(association):
            rsu_s[rsu] = _solve(*self.state, association, rsu)
            members, senders = group.members[: group.rsu.count], group.senders[: group.rsu.count]
            vehicles = members["vehicle"]
            offload_s[rsu], edge_s[rsu] = group.rsu.offload_s, group.rsu.edge_s
            ratio[vehicles] = members["ratio"]
            set_powers(senders, total_w)
            upload_power_w[vehicles] = senders["power_w"]
            senders["load_s"], senders["ready_s"] = members["ratio"] * members["data_load_s"], 0
            set_powers(senders, total_w)
            offload_power_w[vehicles] = senders["power_w"]
        return Schedule(
            association, ratio, offload_power_w, upload_power_w, offload_s, edge_s, rsu_s
        )


@kernel
def rsu_time(
    network: Network, group: Group, scratch: Scratch | None, association: Ints, rsu: int
) -> float:
    key = 0
    for v in range(len(association)):
        if association[v] == rsu:
            key ^= network.links[v * network.terms.rsus + rsu].tag
    if key == 0:
        return 0.0
    known = network.memory[key % _MEMORY_ROWS]
    if known.key != key:
        known.key, known.time_s = key, _solve(network, group, scratch, association, rsu)
    return known.time_s


@kernel
def _solve(
    network: Network, group: Group, scratch: Scratch | None, association: Ints, rsu: int
) -> float:
    """Fill `group` with the RSU's vehicles and their best ratios, and return its time."""
    terms, size = network.terms, 0
    for v in range(len(association)):
        if association[v] == rsu:
            group.members[size].vehicle = v
            size += 1
    terms.effort += size
    group.rsu.count, group.rsu.download_s = size, 0.0
    load_s_per_bit = math.log(2) * size / terms.bandwidth_hz
    allowed_w = group.rsu.total_power_w / (size if terms.equal_power else 1)
    for k in range(size):
        member, sender = group.members[k], group.senders[k]
        vehicle = network.vehicles[member.vehicle]
        link = network.links[member.vehicle * terms.rsus + rsu]
        sender.gain_per_w = link.gain_per_w * (1 if terms.fixed_noise else size)
        sender.cap_w = min(vehicle.cap_w, allowed_w)
        member.best_rate = math.log1p(sender.gain_per_w * sender.cap_w)
        member.upload_load_s = vehicle.upload_bits * load_s_per_bit
        member.data_load_s = vehicle.data_bits * load_s_per_bit
        member.train_s = vehicle.cycles / vehicle.cpu_hz
        member.rsu_train_s = vehicle.cycles / network.rsu_hz[rsu]
        member.public_share, member.ratio = vehicle.public_share, 0.0
        group.rsu.download_s = max(group.rsu.download_s, link.download_s)
    if scratch is not None:
        set_best_ratios(group, scratch)
    return group_time(group)


@kernel
def _rsu_times(
    network: Network, group: Group, scratch: Scratch | None, associations: Ints, times_s: Floats
) -> None:
    for i in range(len(associations)):
        for rsu in range(network.terms.rsus):
            times_s[i, rsu] = rsu_time(network, group, scratch, associations[i], rsu)
