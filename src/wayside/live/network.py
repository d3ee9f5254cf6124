"""The controller's picture of the network: where each vehicle is, and what a policy sees."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from wayside.crypto.sealing import FRESH_S
from wayside.live import kernels
from wayside.live.messages import NOWHERE
from wayside.live.roster import Roster
from wayside.live.service import RefusalError
from wayside.scenario.stage import Stage
from wayside.scenario.traces import Trace
from wayside.sim.building import build_world
from wayside.sim.observation import Observation
from wayside.sim.survey import survey
from wayside.sim.targets import NONE
from wayside.sim.uavs import Squadron
from wayside.sim.world import Cached, Fragment, Task

SLOT_FRAGMENTS = 1024
"""The most that a policy decides at once. A fuller slot is decided in several parts."""
VEHICLE_SILENCE_S = 10.0


class Network:
    """A simulator's `World`, kept up to date by heartbeats and requests in place of events.

    Each vehicle that is heard from borrows one of its `vehicles` rows. Times are on the
    controller's clock.
    """

    def __init__(self, stage: Stage, vehicles: int, seed: int) -> None:
        self._stage = stage
        world = self.world = build_world(_with_parked_fleet(stage, vehicles), seed)
        self._rsus, self._cloud = int(world.rules.rsus), int(world.setup.cloud)
        world.tasks, world.fragments = Task.table(SLOT_FRAGMENTS), Fragment.table(SLOT_FRAGMENTS)
        world.setup.contents = SLOT_FRAGMENTS  # a content is known by its row in the slot
        world.cached = Cached.table(self._cloud * SLOT_FRAGMENTS)
        world.beacons = np.full(2 ** (4 * vehicles).bit_length(), NONE)
        world.clock.entered, world.clock.reported_tasks = vehicles, 2**62
        self.desk = kernels.Desk.over(world, SLOT_FRAGMENTS)
        self._seen = Observation.with_room(world.rules, SLOT_FRAGMENTS)
        self._held_bytes, self._leave_s = world.cached["size_bytes"], world.vehicles["leave_s"]

        self.rows: dict[str, int] = {}
        """Of the vehicles, by name."""
        self._free_rows = dict.fromkeys(range(vehicles))
        names = [stage.trace.vehicle_ids[owner] for owner in stage.trace.stint_vehicle[:vehicles]]
        self._usual_rows = {name: row for row, name in reversed(list(enumerate(names)))}
        has_uavs = self._cloud > self._rsus
        self._squadron = Squadron(stage.scenario.uavs, stage.sites) if has_uavs else None
        self._uavs = dict(enumerate(self._squadron.uavs, self._rsus)) if self._squadron else {}
        self.roster = Roster(world, self.desk, stage.sites, self._uavs, self.row_of)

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
        rsu = kernels.serving_rsu(self.world, self.row_of(vehicle, now_s), x_m, y_m)
        return NOWHERE if rsu == NONE else abs(int(self.desk.sessions[rsu]))

    def observe(
        self, asks: Sequence[float], contents: Sequence[int], tasks: int, now_s: float
    ) -> Observation:
        """What a policy sees of a slot. `asks` are laid out as `desk.take_in` reads them."""
        self.desk.asks[: len(asks)] = asks
        kernels.take_in(self.world, self.desk, tasks, now_s)
        held, holders = [], self.roster.holders
        if not holders.keys().isdisjoint(contents):
            held = [
                node * SLOT_FRAGMENTS + row
                for row, content in enumerate(contents)
                for node in holders.get(content, ())
            ]
            self._held_bytes[held] = 1
        survey(self.world, self._seen)
        if held:
            self._held_bytes[held] = 0
        kernels.strike_out(self.desk, self._seen)
        return self._seen

    def control(self, now_s: float) -> None:
        """Forget silent vehicles, balance the rest over the RSUs, and give the UAVs orders."""
        for vehicle in [name for name, row in self.rows.items() if self._leave_s[row] < now_s]:
            self._free_rows[self.rows.pop(vehicle)] = None
        arrivals_s = self.desk.arrivals["key"]  # no upload lasts longer, whatever was declared
        np.minimum(arrivals_s, now_s + FRESH_S, out=arrivals_s)
        world, present = self.world, sorted(self.rows.values())
        world.present[: len(present)] = present
        world.clock.present, world.clock.now_s = len(present), now_s
        kernels.control_round(world)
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


def _with_parked_fleet(stage: Stage, vehicles: int) -> Stage:
    rows = np.arange(vehicles, dtype=np.int32)
    time_s, x_m, y_m = np.zeros((3, vehicles))
    trace = Trace(tuple(map(str, rows)), rows, np.arange(vehicles + 1), time_s, x_m, y_m)
    return replace(stage, trace=trace)
