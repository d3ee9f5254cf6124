"""Queueing theory, with slots 1,000 times shorter than the service time."""

import math

import numpy as np
import pytest

from tests.sim.harness import play, stage_of, staged
from wayside.policies.baselines import Always
from wayside.sim.targets import LOCAL, RSU

SERVICE_S = 0.01
TASKS = 150_000
FINE = {"slot_s": SERVICE_S / 1000, "drop_late": False}


def poisson_stage(rate_hz, vehicles, kind, settings):
    road = {"length_m": 10, "vehicles": vehicles, "min_speed_mps": 0, "max_speed_mps": 0}
    workload = {"rate_hz": rate_hz / vehicles, "types": [{"name": "job", "deadline_s": 9} | kind]}
    common = {"duration_s": TASKS / rate_hz, "mobility.road": road, "workload": workload}
    return stage_of(FINE | common | {"rsus.count": 1, "radio.model": "fixed"} | settings)


def mean_wait_s(stage, target, service_s=SERVICE_S):
    return play(stage, Always(target)).metrics["latency_s"] - service_s


@pytest.mark.parametrize("load", [0.3, 0.7])
@pytest.mark.parametrize("target", [LOCAL, RSU])
def test_m_d_1(target, load):
    settings = {"vehicles.cpu_ghz": 1, "rsus.cpu_ghz": 1, "rsus.cores": 1}
    stage = poisson_stage(load / SERVICE_S, 1, {"size_kb": 0.001, "megacycles": 10}, settings)
    wait_s = load * SERVICE_S / (2 * (1 - load))  # Pollaczek and Khinchine
    assert mean_wait_s(stage, target) == pytest.approx(wait_s, rel=0.04)


@pytest.mark.parametrize(("cores", "load"), [(1, 0.5), (4, 0.7)])
def test_m_m_c(tmp_path, cores, load):
    rng, offered = np.random.default_rng(cores), cores * load
    release_s = rng.exponential(SERVICE_S / offered, TASKS).cumsum()
    service_s = rng.exponential(SERVICE_S, TASKS)
    rows = zip(release_s.tolist(), service_s.tolist(), strict=True)
    tasks = [(f"{time_s:.6f}", "a", 1, math.ceil(20e9 * each_s), 9) for time_s, each_s in rows]
    settings = FINE | {"rsus.cores": cores}
    stage = staged(tmp_path, {"a": (0, 0)}, [(0, 0)], tasks, "", settings, release_s[-1] + 1)
    all_busy = offered**cores / math.factorial(cores) / (1 - load)
    erlang_c = all_busy / (all_busy + sum(offered**k / math.factorial(k) for k in range(cores)))
    wait_s = erlang_c * SERVICE_S / (cores - offered)
    assert mean_wait_s(stage, RSU, service_s.mean()) == pytest.approx(wait_s, rel=0.06)


def test_a_shared_band_is_a_processor_sharing_queue():
    load, kind = 0.6, {"size_kb": 125, "megacycles": 1e-3}
    stage = poisson_stage(load / SERVICE_S, 1000, kind, {})
    assert mean_wait_s(stage, RSU) == pytest.approx(SERVICE_S * load / (1 - load), rel=0.04)
