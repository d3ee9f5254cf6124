"""Generated tasks follow the laws that their settings name."""

from dataclasses import fields
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

from tests.sim.harness import stage_of, staged
from wayside.scenario.workload import Batch, batches

KIND = {"name": "job", "size_kb": [10, 30], "cycles_per_byte": [100, 200], "deadline_s": 1}
VEHICLES, DURATION_S = 50, 400


def joined(stage, seed=0):
    parts = list(batches(stage, seed))
    columns = {
        field.name: np.hstack([getattr(part, field.name) for part in parts])
        for field in fields(Batch)
    }
    return SimpleNamespace(**columns)


def generate(privacy=None, **workload):
    road = {"vehicles": VEHICLES, "fixed_fleet": True}
    overrides = {"duration_s": DURATION_S, "mobility.road": road, "rsus.count": 0}
    return joined(stage_of(overrides | {"workload": workload, "privacy": privacy or {}}))


def counts_per_vehicle(tasks, window_s):
    edges = np.arange(VEHICLES + 1), np.arange(0, DURATION_S + window_s / 2, window_s)
    return np.histogram2d(tasks.stint, tasks.release_s, edges)[0]


def test_poisson_arrivals():
    tasks = generate(rate_hz=2)
    assert len(tasks.until_s) > 3
    gaps_s = np.diff(tasks.release_s)
    assert stats.kstest(gaps_s, "expon", (0, 1 / (2 * VEHICLES))).pvalue > 0.001
    counts = counts_per_vehicle(tasks, 2)
    assert (counts.mean(), counts.var()) == pytest.approx((4, 4), rel=0.04)


def test_bursts_keep_the_mean_rate_and_raise_the_variance():
    tasks = generate(rate_hz=2, arrivals="bursty", burst_s=2, burst_share=0.25)
    counts = counts_per_vehicle(tasks, 2)
    assert (np.diff(tasks.release_s) >= 0).all()
    assert np.mean(counts > 0) == pytest.approx(0.25, abs=0.015)
    assert (counts.mean(), counts.var()) == pytest.approx((4, 4 + 16 * 3), rel=0.05)


@pytest.mark.parametrize("rate_hz", [0.1, 1, 3])
def test_periodic_arrivals_come_once_a_period_across_batches(rate_hz):
    tasks = generate(rate_hz=rate_hz, arrivals="periodic")
    expected_s = np.arange(round(DURATION_S * rate_hz)).repeat(VEHICLES) / rate_hz
    np.testing.assert_allclose(tasks.release_s, expected_s)
    assert len(set(np.bincount(tasks.stint))) == 1


@pytest.mark.parametrize("arrivals", ["poisson", "bursty", "periodic"])
def test_only_vehicles_on_the_road_release_tasks(arrivals):
    overrides = {"start_s": 30, "duration_s": 200, "mobility.road.length_m": 300, "rsus.count": 0}
    stage = stage_of(overrides | {"workload.arrivals": arrivals})
    tasks = joined(stage)
    assert (stage.enter_s[tasks.stint] <= tasks.release_s + 1e-9).all()
    assert (tasks.release_s <= stage.leave_s[tasks.stint]).all()
    assert 0 <= tasks.release_s.min() <= tasks.release_s.max() < 200
    assert len(tasks.stint) == pytest.approx(100 * 200, rel=0.06)


def test_contents_follow_zipf_and_keep_their_size():
    tasks = generate(zipf_exponent=0.8, types=[KIND | {"contents": 40}])
    weights = np.arange(1, 41) ** -0.8
    expected = len(tasks.content) * weights / weights.sum()
    assert stats.chisquare(np.bincount(tasks.content), expected).pvalue > 0.001
    assert len(set(zip(tasks.content, tasks.size_bytes, tasks.cycles, strict=True))) == 40


def test_types_levels_and_sizes_follow_their_settings():
    other = {"name": "other", "share": 3, "fragments": [2, 4], "size_kb": 1, "megacycles": 7}
    tasks = generate(types=[KIND, other | {"deadline_s": 2, "levels": [1, 0, 3], "result_kb": 2}])
    is_other = (tasks.kind == 1).repeat(tasks.count)
    assert tasks.kind.mean() == pytest.approx(0.75, abs=0.01)
    assert (tasks.deadline_s == 1 + tasks.kind).all()
    assert set(tasks.count[tasks.kind == 1]) == {2, 3, 4}
    levels = np.bincount(tasks.true_level[is_other]) / is_other.sum()
    assert levels == pytest.approx([0.25, 0, 0.75], abs=0.01)
    columns = tasks.size_bytes, tasks.cycles, tasks.result_bytes, tasks.content
    assert np.unique(np.column_stack(columns)[is_other], axis=0).tolist() == [[1e3, 7e6, 2e3, -1]]
    size_bytes, cycles = tasks.size_bytes[~is_other], tasks.cycles[~is_other]
    assert stats.kstest(size_bytes, "uniform", (10e3, 20e3)).pvalue > 0.001
    assert stats.kstest(cycles / size_bytes, "uniform", (100, 100)).pvalue > 0.001


def test_classifiers_err_as_gaussian_theory_says_and_see_the_same_tasks():
    def classified(rule):
        return generate({"classifier": rule, "separation": 2}, types=[KIND | {"levels": [1, 1]}])

    perfect = classified("perfect")
    assert (perfect.level == perfect.true_level).all()
    for rule, shift in (("most-probable", 0), ("least-loss", np.log(10) / 2)):
        tasks = classified(rule)
        assert (tasks.true_level == perfect.true_level).all()
        too_high, too_low = (np.mean(tasks.level[tasks.true_level == k] != k) for k in (0, 1))
        assert too_low == pytest.approx(stats.norm.cdf(-1 - shift), rel=0.2)
        assert too_high == pytest.approx(stats.norm.cdf(-1 + shift), rel=0.2)


def test_a_table_gives_the_tasks_of_the_run_on_its_clock(tmp_path):
    rows = [(time_s, "a", 1, 1, 1, f"t{time_s}") for time_s in (1, 4, 4, 6, 9)]
    settings = {"start_s": 3, "duration_s": 4}
    tasks = joined(staged(tmp_path, {"a": (0, 0)}, [(0, 0)], rows, "task", settings))
    assert (tasks.release_s.tolist(), tasks.count.tolist()) == ([1, 3], [2, 1])
