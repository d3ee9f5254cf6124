"""The things in the SimPy model: tasks, bands, caches and nodes."""

import bisect
from collections import Counter, OrderedDict
from dataclasses import dataclass, field

import simpy


@dataclass(slots=True)
class Fragment:
    serial: int
    size_bytes: float
    cycles: float
    result_bytes: float
    level: int
    true_level: int
    content: int
    server: "Node | None" = None
    speed: float = 1.0
    admit: bool = False
    sealed: bool = False
    perturbed: bool = False
    cacheable: bool = False
    cache_hit: bool = False
    readers: list = field(default_factory=list)


@dataclass(slots=True)
class Task:
    vehicle: "Vehicle"
    release_s: float
    deadline_s: float
    fragments: list
    latency_s: float = 0.0
    energy_j: float = 0.0
    dropped: bool = False
    missed: bool = False
    exposure: float = 0.0
    cost: float = 0.0


class Band:
    """Spectrum that its senders share equally. `changed` fires when one joins or leaves."""

    def __init__(self, env, width, fixed):
        self.env, self.width, self.fixed = env, width, fixed
        self.senders, self.changed = 0, env.event()

    def add(self, senders):
        self.senders += senders
        if self.changed.callbacks:
            self.changed.succeed()
            self.changed = self.env.event()


class Cache:
    def __init__(self, capacity_bytes, by_value):
        self.capacity_bytes, self.by_value = capacity_bytes, by_value
        self.held, self.used_bytes = OrderedDict(), 0.0
        self.requests, self.value = Counter(), {}

    def request(self, content, saved_per_byte):
        self.requests[content] += 1
        self.value[content] = self.requests[content] * saved_per_byte
        if content in self.held:
            self.held.move_to_end(content)
        return content in self.held

    def store(self, content, size_bytes):
        if content in self.held or size_bytes > self.capacity_bytes:
            return
        self.held[content] = size_bytes
        self.used_bytes += size_bytes
        while self.used_bytes > self.capacity_bytes:
            victim = next(iter(self.held))
            if self.by_value:
                victim = min(self.held, key=lambda each: (self.value[each], each))
            self.used_bytes -= self.held.pop(victim)


class Node:
    def __init__(self, env, kind, number, row, band):
        self.kind, self.number, self.band = kind, number, band
        self.cpu_hz, self.power_w = float(row["cpu_hz"]), float(row["power_w"])
        self.tx_power_w = float(row["tx_power_w"])
        self.cpu, self.downlink = simpy.Resource(env, int(row["cores"])), simpy.Resource(env)


class Rsu(Node):
    def __init__(self, env, number, row, band, cache):
        super().__init__(env, "rsu", number, row, band)
        self.point = float(row["x_m"]), float(row["y_m"])
        self.backhaul, self.cache = simpy.Resource(env), cache

    def at(self, update):
        return self.point


class Vehicle(Node):
    def __init__(self, env, number, row, band, stage, stint):
        super().__init__(env, "v2v", number, row, band)
        trace, scenario = stage.trace, stage.scenario
        samples = slice(*trace.offsets[stint : stint + 2])
        self.times_s = (trace.time_s[samples] - scenario.start_s).tolist()
        self.xs_m, self.ys_m = trace.x_m[samples].tolist(), trace.y_m[samples].tolist()
        self.stint, self.owner = stint, int(trace.stint_vehicle[stint])
        self.update_s, self.radio = scenario.radio.update_s, simpy.Resource(env)
        self.sealed_until_s, self.serving = 0.0, (None, None)

    def at(self, update):
        times_s, xs_m, ys_m = self.times_s, self.xs_m, self.ys_m
        time_s = max(update * self.update_s, times_s[0])
        i = bisect.bisect_right(times_s, time_s) - 1
        if i == len(times_s) - 1:
            return xs_m[i], ys_m[i]
        share = (time_s - times_s[i]) / (times_s[i + 1] - times_s[i])
        return xs_m[i] + share * (xs_m[i + 1] - xs_m[i]), ys_m[i] + share * (ys_m[i + 1] - ys_m[i])
