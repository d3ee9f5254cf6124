"""The radio and the wires, which loopback lacks, as waits in real time around real exchanges.

It follows the simulator's rules: a band is shared equally from moment to moment, and a backhaul
and a downlink each serve in turn. Rates are averaged over fading.
"""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

import numpy as np

from wayside.crypto.certificates import Role
from wayside.jit import Table, kernel
from wayside.live.client import Server
from wayside.live.courier import Outgoing
from wayside.live.protector import TARGET_OF_ROLE
from wayside.live.tasks import Result
from wayside.scenario.stage import Stage
from wayside.sim.building import build_world
from wayside.sim.geometry import located, signal_hz_per_w
from wayside.sim.radio import shared_rate_bps
from wayside.sim.targets import KIND_OF_TARGET
from wayside.sim.world import Fragment, Task, World, node_of, step_at

_FINEST_S = 5e-4  # timers round to milliseconds


@kernel
def _rate_bps(
    world: World, stint: int, band: int, sender: int, sharers: int, now_s: float
) -> float:
    """The rate between a vehicle and a band's node, when the node `sender` sends."""
    world.clock.epoch = step_at(now_s, world.setup.update_s)
    located(world, stint)
    signal_hz = world.nodes[sender].tx_power_w * signal_hz_per_w(world, stint, band)
    width, fixed = world.bands[band].width, world.bands[band].fixed
    return max(1e-3, shared_rate_bps(width, fixed, float(sharers), signal_hz, world.air.fading))


class Air:
    """All the links of a replay. It notes what it sees in the replay's `tasks` and `fragments`."""

    def __init__(
        self, stage: Stage, seed: int, tasks: Table[Task], fragments: Table[Fragment]
    ) -> None:
        self.world, self.tasks, self.fragments = build_world(stage, seed), tasks, fragments
        self.zero_s = 0.0
        """When the run begins, on the monotonic clock."""
        self.rows: dict[int, int] = {}
        """The row of each fragment under way, by its `id`."""
        self._rsus, self._cloud = len(stage.sites), int(self.world.setup.cloud)
        self.nodes = {(Role.RSU, site): node for node, site in enumerate(stage.sites.ids)}
        self.nodes |= {
            (Role.UAV, f"uav{n - self._rsus}"): n for n in range(self._rsus, self._cloud)
        }
        self.nodes |= {(Role.CLOUD, "cloud"): self._cloud} if stage.scenario.cloud.enabled else {}
        self._senders: Counter[int] = Counter()
        self._listeners: defaultdict[int, set[asyncio.Future[None]]] = defaultdict(set)
        self._rng = np.random.default_rng([seed, 3])
        _rate_bps(self.world, 0, self._cloud, 0, 1, 0.0)  # compiles

    @property
    def now_s(self) -> float:
        return time.monotonic() - self.zero_s

    def hover(self, uav: str, site: str) -> None:
        nodes, above, below = (
            self.world.nodes,
            self.nodes[Role.UAV, uav],
            self.nodes[Role.RSU, site],
        )
        nodes[above].x_m, nodes[above].y_m = nodes[below].x_m, nodes[below].y_m

    async def upload(self, outgoing: Outgoing) -> None:
        way, bits = self._way(outgoing), 8.0 * outgoing.size_bytes
        own, started_s = int(node_of(self.world, way.stint)), self.now_s
        self._share(way.band, 1)
        try:
            while bits > 0:
                from_s, sharers = self.now_s, self._senders[way.band]
                rate_bps = _rate_bps(self.world, way.stint, way.band, own, sharers, from_s)
                if bits / rate_bps < _FINEST_S:
                    break
                change = asyncio.get_running_loop().create_future()
                self._listeners[way.band].add(change)
                await asyncio.wait(
                    [change], timeout=min(bits / rate_bps, self.world.setup.update_s)
                )
                bits -= rate_bps * (self.now_s - from_s)
                self.world.bands[way.band].busy_s += (self.now_s - from_s) / sharers
        finally:
            self._share(way.band, -1)
            way.task.energy_j += self.world.nodes[own].tx_power_w * (self.now_s - started_s)

    async def exchange(self, outgoing: Outgoing, send: Callable[[], Awaitable[Result]]) -> Result:
        way, world = self._way(outgoing), self.world
        fragment, server = way.fragment, world.nodes[way.server]
        await self._until(self._arrival_s(way, outgoing.size_bytes))
        fragment.arrived = True
        result = await send()
        fragment.cache_hit, server.busy_s = result.cache_hit, server.busy_s + result.service_s
        fragment.server_energy_j = server.power_w * result.service_s
        fragment.server_cycles = server.cpu_hz * result.service_s
        if fragment.result_bytes > 0:
            await self._until(self._returned_s(way))
        return result

    def _arrival_s(self, way: "_Way", size_bytes: float) -> float:
        arrival_s, world = self.now_s, self.world
        if way.band != way.server and way.band < self._rsus:
            relay = world.nodes[way.band]
            if size_bytes:
                arrival_s = max(arrival_s, relay.backhaul_free_s)
                arrival_s = relay.backhaul_free_s = (
                    arrival_s + 8 * size_bytes / world.rules.backhaul_bps
                )
                way.fragment.relay, way.fragment.backhaul_bytes = way.band, size_bytes
            arrival_s += world.setup.backhaul_delay_s * (way.server != self._cloud)
        if way.server == self._cloud:
            arrival_s += self._rng.choice(world.cloud_delays_s)
        return arrival_s

    def _returned_s(self, way: "_Way") -> float:
        world, fragment, bits = self.world, way.fragment, 8 * way.fragment.result_bytes
        if way.band >= len(world.nodes):
            return self.now_s + bits / world.bands[way.band].width
        station = world.nodes[way.band]
        sending_s = bits / _rate_bps(world, way.stint, way.band, way.band, 1, self.now_s)
        end_s = station.downlink_free_s = max(self.now_s, station.downlink_free_s) + sending_s
        fragment.result_energy_j = station.tx_power_w * sending_s
        fragment.result_kind = KIND_OF_TARGET[TARGET_OF_ROLE[way.station_role]]
        if way.band != way.server:
            fragment.backhaul_bytes += fragment.result_bytes
            end_s += bits / world.rules.backhaul_bps
            end_s += world.setup.backhaul_delay_s * (way.server != self._cloud)
        return end_s

    def _way(self, outgoing: Outgoing) -> "_Way":
        fragment = self.fragments[self.rows[id(outgoing.part.fragment)]]
        task, server, band = (
            self.tasks[fragment.task],
            *map(self._node, (outgoing.server, outgoing.station)),
        )
        fragment.target, fragment.server = TARGET_OF_ROLE[outgoing.server.peer.role], server
        fragment.sealed, fragment.perturbed = True, outgoing.perturbed
        band = len(self.world.nodes) + int(task.vehicle) if band == self._cloud else band
        return _Way(task, fragment, int(task.vehicle), server, band, outgoing.station.peer.role)

    def _node(self, server: Server) -> int:
        return self.nodes[server.peer.role, server.peer.name]

    def _share(self, band: int, change: int) -> None:
        self._senders[band] += change
        for listener in self._listeners.pop(band, ()):
            listener.set_result(None)

    async def _until(self, time_s: float) -> None:
        if (wait_s := time_s - self.now_s) >= _FINEST_S:
            await asyncio.sleep(wait_s)


@dataclass(frozen=True)
class _Way:
    task: Task
    fragment: Fragment
    stint: int
    server: int
    band: int
    station_role: Role
