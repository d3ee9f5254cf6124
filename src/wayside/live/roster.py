"""The edge servers that are up, as their heartbeats describe them to the controller."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from wayside.crypto.certificates import Peer, Role
from wayside.live.kernels import Desk
from wayside.live.messages import MAX_CACHED, NOWHERE, Listing, Report, ServerStatus
from wayside.live.service import RefusalError
from wayside.progress import stderr
from wayside.scenario.sites import Sites
from wayside.sim.heap import Entry
from wayside.sim.targets import NONE
from wayside.sim.uavs import Uav
from wayside.sim.world import World, node_of

SERVER_SILENCE_S = 1.5


@dataclass
class Member:
    """An edge server that is up."""

    peer: Peer
    listing: Listing
    node: int
    heard_s: float = 0.0
    busy_s: float = math.inf
    contents: set[int] = field(default_factory=set)


class Roster:
    """Gives each server its node of the `world`, and keeps that node's load up to date.

    `uavs` are by node, and `row_of` gives the row of a vehicle that has just been heard.
    """

    def __init__(
        self,
        world: World,
        desk: Desk,
        sites: Sites,
        uavs: Mapping[int, Uav],
        row_of: Callable[[str, float], int],
    ) -> None:
        self._world, self._sessions, self._sites = world, desk.sessions, sites
        self._uavs, self._row_of = uavs, row_of
        self._rsus, self._cloud = len(sites), int(world.setup.cloud)
        world.nodes["x_m"][: self._rsus] = math.inf  # nobody is in range of an RSU that is down
        self.members: dict[int, Member] = {}
        """By session."""
        self.holders: defaultdict[int, set[int]] = defaultdict(set)
        """The nodes that cache each content."""

    def hear(self, peer: Peer, report: Report, now_s: float) -> Member:
        """Take in a heartbeat."""
        member = self.members.get(report.session)
        if member and member.peer.role == Role.VEHICLE != peer.role:
            # Sessions are public, and no vehicle may lock a server out.
            self._drop(member, "has lost its session")
            member = None
        member = member or self._enlist(peer, report, now_s)
        if member.peer.fingerprint != peer.fingerprint:
            raise RefusalError(409, "taken", "That session is another server's.")
        member.heard_s, index = now_s, member.node
        self._sessions[index] = report.session if report.state == "ready" else -report.session
        if peer.role == Role.VEHICLE:
            self._row_of(peer.name, now_s)
        else:
            self._note_cores(member, report, now_s)
        if index < self._cloud:
            self._note_cache(member, report)
        if report.state == "leaving":
            self._drop(member, "has left")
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
            self._drop(member, "has fallen silent")

    def statuses(self, now_s: float) -> list[ServerStatus]:
        return [self._status(member, now_s) for member in self.members.values()]

    def _status(self, member: Member, now_s: float) -> ServerStatus:
        node = self._world.nodes[member.node]
        free_s = self._world.cores["key"][node.first_core : node.first_core + node.cores]
        return ServerStatus(
            role=member.peer.role,
            name=member.peer.name,
            usable=bool(self._sessions[member.node] > 0),
            backlog_s=(free_s - now_s).clip(min=0).sum(),
            vehicles=int(node.vehicles),
            hover_over=self.orders_for(member),
        )

    def _enlist(self, peer: Peer, report: Report, now_s: float) -> Member:
        for other in self.members.values():
            if (other.peer.role, other.peer.name) == (peer.role, peer.name):
                raise RefusalError(409, "taken", f"Another {peer} is still reporting.")
        node = next((n for n in self._nodes_for(peer, now_s) if not self._sessions[n]), None)
        if node is None:
            raise RefusalError(
                409,
                "taken",
                f"The controller's scenario has no place for {peer}. An RSU is named after its "
                f"site ({', '.join(self._sites.ids[:20])}), and there are {len(self._uavs)} UAVs.",
            )
        if node < self._rsus:
            self._world.nodes["x_m"][node] = self._sites.x_m[node]
            self._world.clock.epoch += 1  # so that every vehicle finds its RSU again
        listing = Listing(session=report.session, url=report.url, certificate=peer.der.hex())
        member = self.members[report.session] = Member(peer, listing, node)
        _log(peer, f"has joined, at {report.url}")
        return member

    def _nodes_for(self, peer: Peer, now_s: float) -> Sequence[int]:
        if peer.role == Role.RSU:
            return [node for node, site in enumerate(self._sites.ids) if site == peer.name]
        if peer.role == Role.UAV:
            return list(self._uavs)
        if peer.role == Role.CLOUD:
            return [self._cloud]
        return [int(node_of(self._world, self._row_of(peer.name, now_s)))]

    def _drop(self, member: Member, event: str) -> None:
        _log(member.peer, event)
        del self.members[member.listing.session]
        self._evict(member, list(member.contents))
        self._sessions[member.node] = NOWHERE
        if member.node < self._rsus:
            self._world.nodes["x_m"][member.node] = math.inf
            self._world.clock.epoch += 1
        if uav := self._uavs.get(member.node):
            uav.rsu, uav.hovering = NONE, False

    def _note_cores(self, member: Member, report: Report, now_s: float) -> None:
        world, count = self._world, len(report.free_in_s)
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
            self.holders[content].add(member.node)

    def _evict(self, member: Member, contents: list[int]) -> None:
        for content in member.contents.intersection(contents):
            member.contents.remove(content)
            self.holders[content].remove(member.node)
            if not self.holders[content]:
                del self.holders[content]


def _log(peer: Peer, event: str) -> None:
    if peer.role != Role.VEHICLE:  # those come and go all the time
        stderr.print(f"{peer} {event}")
