"""The engine and the independent SimPy model agree, task by task."""

import numpy as np
import pytest

from benchmarks.reference.simpy_model import Model
from tests.sim.harness import Scripted, play, random_stage, stage_of
from wayside.scenario.stage import Stage
from wayside.sim.targets import RSU


def assert_agreement(stage, policy, seed):
    played, model = play(stage, policy, seed), Model(stage, seed, policy.choose)
    tasks = model.run()
    fragments = [fragment for task in tasks for fragment in task.fragments]
    assert played.fragments["server"].tolist() == [each.server.number for each in fragments]
    for name in ("sealed", "perturbed", "cache_hit"):
        assert played.fragments[name].tolist() == [getattr(each, name) for each in fragments], name
    for name in ("latency_s", "missed", "energy_j", "exposure", "cost"):
        expected = [getattr(task, name) for task in tasks]
        np.testing.assert_allclose(played.tasks[name], expected, 1e-6, 1e-7, err_msg=name)
    for spender, kind in (("rsu", "rsu"), ("cloud", "cloud"), ("neighbour", "v2v")):
        expected = model.server_energy_j[kind] / len(tasks)
        assert played.metrics[f"{spender}_energy_j"] == pytest.approx(expected, 1e-6, 1e-9)
    return played


@pytest.mark.parametrize("seed", range(100))
def test_random_scenarios_and_decisions(seed):
    assert_agreement(random_stage(seed), Scripted(seed), seed)


def test_the_city():
    stage = Stage.load("city", {"start_s": 100, "duration_s": 8, "uavs.count": 0})
    assert_agreement(stage, Scripted(0, range(7)), seed=1)


@pytest.mark.parametrize("eviction", ["lru", "value"])
@pytest.mark.parametrize("holds", ["results", "inputs"])
def test_caches_that_are_too_small_for_the_catalogue(holds, eviction):
    kind = {"name": "tile", "size_kb": [5, 50], "megacycles": [5, 50], "deadline_s": 1}
    stage = stage_of(
        {
            "duration_s": 20,
            "mobility.road": {"length_m": 500, "vehicles": 10},
            "rsus": {"count": 2, "cache_mb": 0.3},
            "cache": {"holds": holds, "eviction": eviction},
            "workload": {"rate_hz": 5, "types": [kind | {"contents": 60}]},
        }
    )
    played = assert_agreement(stage, Scripted(0, [RSU]), seed=0)
    assert 0.2 < played.metrics["cache_hit_rate"] < 0.7
    assert played.fragments["stored"].sum() > 2 * 60  # so items were evicted and came back
