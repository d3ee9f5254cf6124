"""The offloading model of docs/model.md, written a second time with SimPy processes and resources.

It is the engine's reference in tests and its peer in benchmarks. From Wayside it takes only the
world: the trace, the tasks, each node's speed and the seeded random draws. It leaves out UAVs,
balanced association, measured cloud delays and entropy as a cost.
"""

import itertools
import math
from collections import Counter

import numpy as np
import simpy

from benchmarks.reference.simpy_parts import Band, Cache, Fragment, Node, Rsu, Task, Vehicle
from benchmarks.reference.simpy_radio import Channel
from wayside.privacy.gaussian import gaussian_sigma, releases_within
from wayside.scenario.workload import batches
from wayside.sim.building import build_world
from wayside.sim.targets import CLOUD, LOCAL, NEIGHBOUR, OTHER_RSU, RSU, UAV

TOLERANCE_S = 1e-9


class StrandedError(Exception):
    """The vehicle has left the trace without a link, and would wait for ever."""


class Model:
    """`choose(serial)` gives each fragment's target, speed and cache admission."""

    def __init__(self, stage, seed, choose):
        self.env = env = simpy.Environment()
        self.stage, self.scenario, self.seed, self.choose = stage, stage.scenario, seed, choose
        scenario, radio, privacy = stage.scenario, stage.scenario.radio, stage.scenario.privacy
        if scenario.uavs.count or scenario.rsus.association != "nearest" or scenario.cloud.delays:
            raise ValueError("the SimPy model has no UAVs, balancing or measured delays")
        self.channel, fixed = Channel(radio, seed), radio.model == "fixed"
        rsu_width = 1e6 * (radio.rsu_rate_mbps if fixed else radio.bandwidth_mhz)
        v2v_width = 1e6 * (radio.v2v_rate_mbps if fixed else radio.v2v_bandwidth_mhz)
        rows, count = build_world(stage, seed).nodes, len(stage.sites.ids)
        cache = 1e6 * scenario.rsus.cache_mb, scenario.cache.eviction == "value"
        self.rsus = [
            Rsu(env, i, rows[i], Band(env, rsu_width, fixed), Cache(*cache)) for i in range(count)
        ]
        self.cloud = Node(env, "cloud", count, rows[count], None)
        self.vehicles = [
            Vehicle(env, i, rows[i], Band(env, v2v_width, fixed), stage, i - count - 1)
            for i in range(count + 1, len(rows))
        ]
        sigma = gaussian_sigma(privacy.epsilon, privacy.delta)
        self.noise_loss = sigma**2 / (sigma**2 + privacy.noise_tolerance**2)
        budget = privacy.budget_epsilon
        self.allowance = releases_within(budget, privacy.delta, sigma) if budget else 0
        self.perturbations, self.server_energy_j = Counter(), Counter()
        self.tasks, self.stalled = [], {}

    def run(self):
        self.env.process(self.arrivals())
        self.env.run()
        return self.tasks

    # Geometry

    @property
    def update(self):
        """The number of the latest position update."""
        return int(self.env.now / self.scenario.radio.update_s + TOLERANCE_S)

    def serving_rsu(self, vehicle):
        update = self.update
        if vehicle.serving[0] != update:
            point, range_m = vehicle.at(update), self.scenario.rsus.range_m
            rsu = min(self.rsus, key=lambda rsu: math.dist(rsu.point, point), default=None)
            vehicle.serving = (
                update,
                rsu if rsu and math.dist(rsu.point, point) <= range_m else None,
            )
        return vehicle.serving[1]

    def neighbours(self, vehicle):
        """The other vehicles in range at the last control round, nearest first."""
        every = round(self.scenario.rsus.control_s / self.scenario.radio.update_s)
        update = self.update // every * every
        time_s, point = update * self.scenario.radio.update_s, vehicle.at(update)
        away_m = {
            other: math.dist(point, other.at(update))
            for other in self.vehicles
            if other is not vehicle
            and other.times_s[0] - TOLERANCE_S <= time_s <= other.times_s[-1] + TOLERANCE_S
        }
        range_m = self.scenario.vehicles.v2v_range_m
        return sorted((other for other in away_m if away_m[other] <= range_m), key=away_m.get)

    def station(self, vehicle, server):
        """The other end of the vehicle's radio link towards `server`, if it has one."""
        if server.kind == "v2v":
            away_m = math.dist(vehicle.at(self.update), server.at(self.update))
            return server if away_m <= self.scenario.vehicles.v2v_range_m else None
        if server is self.cloud and self.scenario.cloud.access == "cellular":
            return server
        return self.serving_rsu(vehicle)

    def server_for(self, vehicle, target):
        server, serving = None, self.serving_rsu(vehicle)
        if target == RSU:
            server = serving
        elif target == CLOUD and self.scenario.cloud.enabled:
            server = self.cloud
        elif OTHER_RSU <= target < UAV and serving:
            by_distance = sorted(self.rsus, key=lambda rsu: math.dist(rsu.point, serving.point))
            server = dict(enumerate(by_distance[1:], OTHER_RSU)).get(target)
        elif target >= NEIGHBOUR and self.scenario.vehicles.v2v:
            server = dict(enumerate(self.neighbours(vehicle), NEIGHBOUR)).get(target)
            if server and server.times_s[-1] < self.env.now:
                server = None
        return server if server and self.station(vehicle, server) else None

    # Tasks

    def arrivals(self):
        slot_s, serials = self.scenario.slot_s, itertools.count()
        for batch in batches(self.stage, self.seed):
            names = "size_bytes", "cycles", "result_bytes", "level", "true_level", "content"
            rows = zip(*(getattr(batch, name).tolist() for name in names), strict=True)
            columns = np.array([batch.stint, batch.count, batch.release_s, batch.deadline_s])
            for stint, count, release_s, deadline_s in columns.T.tolist():
                fragments = [Fragment(next(serials), *next(rows)) for _ in range(int(count))]
                task = Task(self.vehicles[int(stint)], release_s, deadline_s, fragments)
                wait_s = math.ceil((release_s - TOLERANCE_S) / slot_s) * slot_s - self.env.now
                if wait_s > TOLERANCE_S:
                    yield self.env.timeout(wait_s)
                self.tasks.append(task)
                self.env.process(self.task(task))

    def task(self, task):
        env, vehicle = self.env, task.vehicle
        local_s = sum(fragment.cycles for fragment in task.fragments) / vehicle.cpu_hz
        if math.isnan(task.deadline_s):
            task.deadline_s = env.now - task.release_s + local_s
        for fragment in task.fragments:
            self.place(task, fragment)
        work = [env.process(self.fragment(task, fragment)) for fragment in task.fragments]
        if self.scenario.drop_late:
            left_s = task.release_s + task.deadline_s + TOLERANCE_S - env.now
            yield env.all_of(work) | env.timeout(max(0.0, left_s))
            for process in work:
                if process.is_alive:
                    process.interrupt()
        yield env.all_of(work)
        self.score(task, local_s * vehicle.power_w)

    def place(self, task, fragment):
        target, speed, fragment.admit = self.choose(fragment.serial)
        vehicle, rules = task.vehicle, self.scenario.privacy.levels[fragment.level]
        server = None if target == LOCAL else self.server_for(vehicle, target)
        in_budget = self.perturbations[vehicle.owner] < self.allowance
        if server and server.kind in rules.perturbed_on and in_budget:
            fragment.perturbed = True
            self.perturbations[vehicle.owner] += 1
        elif not (server and server.kind in rules.run_on):
            fragment.server, fragment.speed = vehicle, speed if target == LOCAL else 1.0
            return
        fragment.server, fragment.sealed = server, rules.sealed
        has_cache = server.kind == "rsu" and fragment.content >= 0
        fragment.cacheable = has_cache and rules.cached and not fragment.perturbed

    def fragment(self, task, fragment):
        try:
            if fragment.server is task.vehicle:
                yield from self.compute(task, fragment, fragment.cycles)
            else:
                yield from self.offload(task, fragment)
        except (simpy.Interrupt, StrandedError):
            task.dropped = True

    def offload(self, task, fragment):
        server, privacy = fragment.server, self.scenario.privacy
        seal_cycles = privacy.seal_cycles + privacy.seal_cycles_per_byte * fragment.size_bytes
        caches_inputs = fragment.cacheable and self.scenario.cache.holds == "inputs"
        caches_results = fragment.cacheable and not caches_inputs
        if caches_inputs and server.cache.request(fragment.content, 1.0):
            fragment.cache_hit = True
            station = self.station(task.vehicle, server)
        else:
            station = yield from self.upload(task, fragment, seal_cycles * fragment.sealed)
            if station is not server:
                yield from self.relay(station, fragment)
        if server is self.cloud:
            yield self.env.timeout(self.scenario.cloud.delay_s)
        elif station is not server:
            yield self.env.timeout(self.scenario.rsus.backhaul_delay_s)
        if server is not self.cloud:
            fragment.readers.append(server)

        if caches_inputs and fragment.admit:
            server.cache.store(fragment.content, fragment.size_bytes)
        kept_bytes = fragment.result_bytes or fragment.size_bytes
        if caches_results and server.cache.request(fragment.content, fragment.cycles / kept_bytes):
            fragment.cache_hit = True
        else:
            opened = fragment.sealed and not fragment.cache_hit
            yield from self.compute(task, fragment, fragment.cycles + seal_cycles * opened)
            if caches_results and fragment.admit:
                server.cache.store(fragment.content, kept_bytes)
        if fragment.result_bytes:
            yield from self.send_result(task, fragment)

    def upload(self, task, fragment, seal_cycles):
        """Seal and send the fragment, and return the station that got its last bit."""
        env, vehicle, ready_s = self.env, task.vehicle, 0.0
        if seal_cycles:
            seal_s = seal_cycles / vehicle.cpu_hz
            ready_s = vehicle.sealed_until_s = max(env.now, vehicle.sealed_until_s) + seal_s
            task.energy_j += seal_s * vehicle.power_w
        with vehicle.radio.request() as turn:
            yield turn
            if ready_s > env.now:
                self.check_stranded(vehicle, fragment)
                yield env.timeout(ready_s - env.now)
            bits, station = 8 * fragment.size_bytes, None
            while bits or not station:
                station = yield from self.link(vehicle, fragment)
                bits = yield from self.send(task, fragment.server, station, bits)
        return station

    def send(self, task, server, station, bits):
        """Send until the link changes, and return the bits that are left."""
        env, vehicle, radio = self.env, task.vehicle, self.scenario.radio
        band = station.band or Band(env, 1e6 * self.scenario.cloud.cellular_mbps, fixed=True)
        began_s = env.now
        band.add(1)
        try:
            while bits and self.station(vehicle, server) is station:
                from_s, rate_bps = env.now, band.width / band.senders
                until_s = (self.update + 1) * radio.update_s
                if not band.fixed:
                    block = int(from_s / radio.coherence_s + TOLERANCE_S)
                    rate_bps = self.channel.up_bps(vehicle, station, self.update, block, rate_bps)
                    if radio.fading:
                        until_s = min(until_s, (block + 1) * radio.coherence_s)
                through = bits / rate_bps <= until_s - from_s
                timer = env.timeout(bits / rate_bps if through else until_s - from_s)
                yield timer | band.changed
                left = max(0.0, bits - rate_bps * (env.now - from_s))
                bits = 0.0 if through and timer.processed else left
        finally:
            band.add(-1)
            task.energy_j += vehicle.tx_power_w * (env.now - began_s)
        return bits

    def link(self, vehicle, fragment):
        """Wait for a link. Fragments that get one at the same update go on in order of release."""
        while (station := self.station(vehicle, fragment.server)) is None:
            self.check_stranded(vehicle, fragment)
            update, woken = self.update + 1, self.env.event()
            if update not in self.stalled:
                self.env.process(self.wake(update))
            self.stalled.setdefault(update, {})[fragment.serial] = woken
            yield woken
        return station

    def wake(self, update):
        yield self.env.timeout(update * self.scenario.radio.update_s - self.env.now)
        for _, woken in sorted(self.stalled.pop(update).items()):
            woken.succeed()

    def check_stranded(self, vehicle, fragment):
        gone = self.env.now > vehicle.times_s[-1] + self.scenario.radio.update_s - TOLERANCE_S
        if gone and not self.scenario.drop_late and not self.station(vehicle, fragment.server):
            raise StrandedError

    def relay(self, rsu, fragment):
        if not fragment.sealed:
            fragment.readers.append(rsu)
        with rsu.backhaul.request() as turn:
            yield turn
            yield self.env.timeout(8e-6 * fragment.size_bytes / self.scenario.rsus.backhaul_mbps)

    def compute(self, task, fragment, cycles):
        server = fragment.server
        with server.cpu.request() as turn:
            yield turn
            began_s = self.env.now
            try:
                yield self.env.timeout(cycles / (server.cpu_hz * fragment.speed))
            finally:
                energy_j = server.power_w * fragment.speed**3 * (self.env.now - began_s)
                if server is task.vehicle:
                    task.energy_j += energy_j
                else:
                    self.server_energy_j[server.kind] += energy_j

    def send_result(self, task, fragment):
        env, scenario, bits = self.env, self.scenario, 8 * fragment.result_bytes
        station = yield from self.link(task.vehicle, fragment)
        if station is self.cloud:
            yield env.timeout(bits / (1e6 * scenario.cloud.cellular_mbps))
            return
        rate_bps = station.band.width
        if not station.band.fixed:
            rate_bps = self.channel.down_bps(task.vehicle, station, self.update, rate_bps)
        with station.downlink.request() as turn:
            yield turn
            began_s = env.now
            try:
                yield env.timeout(bits / rate_bps)
            finally:
                self.server_energy_j[station.kind] += station.tx_power_w * (env.now - began_s)
        if station is not fragment.server:
            hop_s = 0.0 if fragment.server is self.cloud else scenario.rsus.backhaul_delay_s
            yield env.timeout(bits / (1e6 * scenario.rsus.backhaul_mbps) + hop_s)

    # Scores

    def score(self, task, local_energy_j):
        weights, fragments = self.scenario.objective, task.fragments
        task.latency_s = self.env.now - task.release_s
        task.missed = task.dropped or task.latency_s > task.deadline_s + TOLERANCE_S
        task.exposure = privacy = self.exposure(fragments)
        energy = task.energy_j / local_energy_j
        if task.dropped:
            late_s = 0.0 if self.scenario.drop_late else task.latency_s
            task.latency_s, energy, privacy = max(task.deadline_s, late_s), max(energy, 1.0), 1.0
        noisy = sum(each.size_bytes for each in fragments if each.perturbed)
        task.cost = (
            weights.latency * task.latency_s / task.deadline_s
            + weights.energy * energy
            + weights.privacy * privacy
            + weights.accuracy * self.noise_loss * noisy / sum(f.size_bytes for f in fragments)
            + weights.miss * task.missed
        )

    def exposure(self, fragments):
        privacy = self.scenario.privacy
        total = sum(each.true_level * each.size_bytes for each in fragments)
        readers = {reader for each in fragments for reader in each.readers}
        if not total:
            return 0.0
        held = (
            sum(
                each.true_level * each.size_bytes * (privacy.perturbed_weight**each.perturbed)
                for each in fragments
                if any(reader in group for reader in each.readers)
            )
            for group in itertools.combinations(readers, min(privacy.coalition, len(readers)))
        )
        return max(held) / total
