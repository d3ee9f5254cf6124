"""The controller's picture of the network: who is up, how loaded, and where each vehicle is."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from wayside.crypto.certificates import Peer, Role
from wayside.crypto.sealing import FRESH_S
from wayside.live import desk
from wayside.live.messages import MAX_CACHED, NOWHERE, Listing, Report, ServerStatus
from wayside.live.server import RefusalError
from wayside.scenario.stage import Stage
from wayside.scenario.traces import Trace
from wayside.sim.building import build_world
from wayside.sim.heap import Entry
from wayside.sim.observation import Observation
from wayside.sim.survey import survey
from wayside.sim.targets import NONE
from wayside.sim.uavs import Squadron
from wayside.sim.world import Cached, Fragment, Task, node_of

SLOT_FRAGMENTS = 1024
"""The most that a policy decides at once. A fuller slot is decided in several parts."""
SERVER_SILENCE_S = 1.5
VEHICLE_SILENCE_S = 10.0


@dataclass
class Member:
    """An edge server that is up."""

    peer: Peer
    listing: Listing
    node: int
    heard_s: float = 0.0
    busy_s: float = math.inf
    contents: set[int] = field(default_factory=set)


class Network:
    """A simulator's `World`, kept up to date by heartbeats and requests in place of events.

    Each vehicle that is heard from borrows one of its `vehicles` rows. Times are on the
    controller's clock.
    """

    def __init__(self, stage: Stage, vehicles: int, seed: int) -> None:
        self._stage, self._sites = stage, stage.sites
        world = self.world = build_world(_with_parked_fleet(stage, vehicles), seed)
        self._rsus, self._cloud = int(world.rules.rsus), int(world.setup.cloud)
        world.tasks, world.fragments = Task.table(SLOT_FRAGMENTS), Fragment.table(SLOT_FRAGMENTS)
        world.setup.contents = SLOT_FRAGMENTS  # a content is known by its row in the slot
        world.cached = Cached.table(self._cloud * SLOT_FRAGMENTS)
        world.beacons = np.full(2 ** (4 * vehicles).bit_length(), NONE)
        world.clock.entered, world.clock.reported_tasks = vehicles, 2**62
        world.nodes["x_m"][: self._rsus] = math.inf  # nobody is in range of an RSU that is down
        self.desk = desk.Desk.over(world, SLOT_FRAGMENTS)
        self._seen = Observation.with_room(world.rules, SLOT_FRAGMENTS)
        self._held_bytes, self._leave_s = world.cached["size_bytes"], world.vehicles["leave_s"]

        self.members: dict[int, Member] = {}
        """By session."""
        self.rows: dict[str, int] = {}
        """Of the vehicles, by name."""
        self._holders: defaultdict[int, set[int]] = defaultdict(set)
        self._free_rows = dict.fromkeys(range(vehicles))
        names = [stage.trace.vehicle_ids[owner] for owner in stage.trace.stint_vehicle[:vehicles]]
        self._usual_rows = {name: row for row, name in reversed(list(enumerate(names)))}
        has_uavs = self._cloud > self._rsus
        self._squadron = Squadron(stage.scenario.uavs, stage.sites) if has_uavs else None
        self._uavs = dict(enumerate(self._squadron.uavs, self._rsus)) if self._squadron else {}

    def row_of(self, vehicle: str, now_s: float) -> int:
        """The row of a vehicle that has just been heard. One from the trace gets its stint's."""
        row = self.rows.get(vehicle)
        if row is None:
            if not self._free_rows:
                raise RefusalError(503, "overloaded", "The controller tracks no more vehicles.")
            row = self._usual_rows.get(vehicle)
            if row not in self._free_rows or row is None:
                row = next(reversed(self._free_rows))
            del self._free_rows[row]
            self.rows[vehicle] = row
            self.world.vehicles["assigned"][row] = NONE
            self.world.vehicles["neighbours_epoch"][row] = NONE
        self._leave_s[row] = now_s + VEHICLE_SILENCE_S
        return row

    def locate(self, vehicle: str, x_m: float, y_m: float, now_s: float) -> int:
        """Note where a vehicle is, and give the session of the RSU that serves it."""
        rsu = desk.serving_rsu(self.world, self.row_of(vehicle, now_s), x_m, y_m)
        return NOWHERE if rsu == NONE else abs(int(self.desk.sessions[rsu]))

    def observe(
        self, asks: Sequence[float], contents: Sequence[int], tasks: int, now_s: float
    ) -> Observation:
        """What a policy sees of a slot. `asks` are laid out as `desk.take_in` reads them."""
        self.desk.asks[: len(asks)] = asks
        desk.take_in(self.world, self.desk, tasks, now_s)
        held = []
        if not self._holders.keys().isdisjoint(contents):
            held = [
                node * SLOT_FRAGMENTS + row
                for row, content in enumerate(contents)
                for node in self._holders.get(content, ())
            ]
            self._held_bytes[held] = 1
        survey(self.world, self._seen)
        if held:
            self._held_bytes[held] = 0
        desk.strike_out(self.desk, self._seen)
        return self._seen

    def hear(self, peer: Peer, report: Report, now_s: float) -> Member:
        """Take in a heartbeat."""
        member = self.members.get(report.session)
        if member and member.peer.role == Role.VEHICLE != peer.role:
            self._drop(member)  # sessions are public, and no vehicle may lock a server out
            member = None
        member = member or self._enlist(peer, report, now_s)
        if member.peer.fingerprint != peer.fingerprint:
            raise RefusalError(409, "taken", "That session is another server's.")
        member.heard_s, index = now_s, member.node
        self.desk.sessions[index] = report.session if report.state == "ready" else -report.session
        if peer.role == Role.VEHICLE:
            self.row_of(peer.name, now_s)
        else:
            self._note_cores(member, report, now_s)
        if index < self._cloud:
            self._note_cache(member, report)
        if report.state == "leaving":
            self._drop(member)
        return member

    def orders_for(self, member: Member) -> str | None:
        """The site that a UAV is sent to."""
        uav = self._uavs.get(member.node)
        return None if uav is None or uav.rsu == NONE else self._sites.ids[uav.rsu]

    def drop_silent(self, now_s: float) -> None:
        silent = [
            member for member in self.members.values() if now_s - member.heard_s > SERVER_SILENCE_S
        ]
        for member in silent:
            self._drop(member)

    def control(self, now_s: float) -> None:
        """Forget silent vehicles, balance the rest over the RSUs, and give the UAVs orders."""
        for vehicle in [name for name, row in self.rows.items() if self._leave_s[row] < now_s]:
            self._free_rows[self.rows.pop(vehicle)] = None
        arrivals_s = self.desk.arrivals["key"]  # no upload lasts longer, whatever was declared
        np.minimum(arrivals_s, now_s + FRESH_S, out=arrivals_s)
        world, present = self.world, sorted(self.rows.values())
        world.present[: len(present)] = present
        world.clock.present, world.clock.now_s = len(present), now_s
        desk.control_round(world)
        if self._squadron is None:
            return
        nodes, up = world.nodes, {n: uav for n, uav in self._uavs.items() if self.desk.sessions[n]}
        self._squadron.uavs = list(up.values())
        until_s = now_s + self._stage.scenario.rsus.control_s
        self._squadron.update(now_s, nodes["vehicles"][: self._rsus], until_s)
        nodes["uav"][: self._rsus], nodes["x_m"][self._rsus : self._cloud] = NONE, math.inf
        for node, uav in up.items():
            if uav.hovering:
                nodes["uav"][uav.rsu] = node
                nodes["x_m"][node], nodes["y_m"][node] = uav.position.real, uav.position.imag

    def status(self, member: Member, now_s: float) -> ServerStatus:
        node = self.world.nodes[member.node]
        free_s = self.world.cores["key"][node.first_core : node.first_core + node.cores]
        return ServerStatus(
            role=member.peer.role,
            name=member.peer.name,
            usable=bool(self.desk.sessions[member.node] > 0),
            backlog_s=(free_s - now_s).clip(min=0).sum(),
            vehicles=int(node.vehicles),
            hover_over=self.orders_for(member),
        )

    def _enlist(self, peer: Peer, report: Report, now_s: float) -> Member:
        for other in self.members.values():
            if (other.peer.role, other.peer.name) == (peer.role, peer.name):
                raise RefusalError(409, "taken", f"Another {peer} is still reporting.")
        node = next((n for n in self._nodes_for(peer, now_s) if not self.desk.sessions[n]), None)
        if node is None:
            raise RefusalError(
                409,
                "taken",
                f"The controller's scenario has no place for {peer}. An RSU is named after its "
                f"site ({', '.join(self._sites.ids[:20])}), and there are {len(self._uavs)} UAVs.",
            )
        if node < self._rsus:
            self.world.nodes["x_m"][node] = self._sites.x_m[node]
            self.world.clock.epoch += 1  # so that every vehicle finds its RSU again
        listing = Listing(session=report.session, url=report.url, certificate=peer.der.hex())
        member = self.members[report.session] = Member(peer, listing, node)
        return member

    def _nodes_for(self, peer: Peer, now_s: float) -> Sequence[int]:
        if peer.role == Role.RSU:
            return [node for node, site in enumerate(self._sites.ids) if site == peer.name]
        if peer.role == Role.UAV:
            return list(self._uavs)
        if peer.role == Role.CLOUD:
            return [self._cloud]
        return [int(node_of(self.world, self.row_of(peer.name, now_s)))]

    def _drop(self, member: Member) -> None:
        del self.members[member.listing.session]
        self._evict(member, list(member.contents))
        self.desk.sessions[member.node] = NOWHERE
        if member.node < self._rsus:
            self.world.nodes["x_m"][member.node] = math.inf
            self.world.clock.epoch += 1
        if uav := self._uavs.get(member.node):
            uav.rsu, uav.hovering = NONE, False

    def _note_cores(self, member: Member, report: Report, now_s: float) -> None:
        world, count = self.world, len(report.free_in_s)
        node = world.nodes[member.node]
        if node.cores != count:
            cores, first, change = np.asarray(world.cores), node.first_core, count - node.cores
            parts = cores[:first], np.asarray(Entry.table(count)), cores[first + node.cores :]
            world.cores = np.concatenate(parts, dtype=Entry.dtype)  # type: ignore[assignment]
            world.nodes["first_core"][member.node + 1 :] += change
        node.cores, node.cpu_hz = count, report.cpu_hz
        free_s = now_s + np.sort(report.free_in_s)  # in order, they are a heap
        world.cores["key"][node.first_core : node.first_core + count] = free_s
        node.busy_s += max(0.0, report.busy_s - member.busy_s)
        member.busy_s = report.busy_s

    def _note_cache(self, member: Member, report: Report) -> None:
        self._evict(member, list(member.contents) if report.whole else report.evicted)
        for content in report.stored[: MAX_CACHED - len(member.contents)]:
            member.contents.add(content)
            self._holders[content].add(member.node)

    def _evict(self, member: Member, contents: list[int]) -> None:
        for content in member.contents.intersection(contents):
            member.contents.remove(content)
            self._holders[content].remove(member.node)
            if not self._holders[content]:
                del self._holders[content]


def _with_parked_fleet(stage: Stage, vehicles: int) -> Stage:
    rows = np.arange(vehicles, dtype=np.int32)
    time_s, x_m, y_m = np.zeros((3, vehicles))
    trace = Trace(tuple(map(str, rows)), rows, np.arange(vehicles + 1), time_s, x_m, y_m)
    return replace(stage, trace=trace)
