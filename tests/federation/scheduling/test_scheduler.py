from dataclasses import replace
from typing import get_args

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.reference.scheduling import exhaustive_optimum, group_optimum, random_problem
from wayside.errors import InputError
from wayside.federation.scheduling.problem import Problem, Vehicle
from wayside.federation.scheduling.scheduler import schedule
from wayside.federation.scheduling.settings import SchedulerName

METHODS = get_args(SchedulerName)


def lone_vehicle(data_bits, public_share, rsu_hz=1e12, edge_rounds=1):
    """It trains for 4 s, and uploads for 1 s at 1 Mbit/s."""
    vehicles = Vehicle.table(
        1,
        upload_bits=1e6,
        data_bits=data_bits,
        cycles=4e9,
        public_share=public_share,
        cpu_hz=1e9,
        cap_w=1,
    )
    links = np.ones((1, 1)), np.zeros((1, 1))
    return Problem(vehicles, *links, 1e6, 1.0, rsu_hz, edge_rounds=edge_rounds)


@pytest.mark.parametrize(
    ("problem", "ratio", "round_s"),
    [
        (lone_vehicle(2e6, 0.0), 0, 5),  # nothing is public
        (lone_vehicle(2e6, 0.5), 0.5, 1 + 2 + 1),
        (lone_vehicle(6e6, 0.5), 0, 5),  # sending is slower than training
        (lone_vehicle(6e6, 0.5, edge_rounds=2), 0.5, 3 + 2 * 3),  # but it is done only once
        (lone_vehicle(2e6, 1.0, rsu_hz=1e9), 5 / 8, 1.25 + 2.5),  # 4α = 4(1 − α) + 1
    ],
)
def test_ratios_worked_by_hand(problem, ratio, round_s):
    plan = schedule(problem)
    assert plan.ratio == pytest.approx([ratio], abs=1e-5)
    assert plan.round_s == pytest.approx(round_s, rel=1e-5)


@pytest.mark.parametrize("total_w", [0.05, 0.4, 2.0])
@pytest.mark.parametrize("seed", range(4))
def test_ratios_match_a_numerical_optimum(total_w, seed):
    rng = np.random.default_rng(seed)
    problem = random_problem(6, 1, seed, rng.choice([0, 0.4, 1, 1], 6), edge_rounds=1 + seed % 2)
    problem.vehicles["data_bits"] *= 10 ** rng.uniform(-0.5, 1.5, 6)
    problem = replace(problem, total_power_w=total_w, rsu_hz=[40e9, 40e9, 4e9, 4e9][seed])
    optimum_s = group_optimum(problem, tuple(range(6)), 0)
    assert schedule(problem).round_s == pytest.approx(optimum_s, rel=3e-4)


@pytest.mark.parametrize(("seed", "public_share"), [(0, 0.0), (1, 0.5), (2, 1.0)])
def test_within_one_percent_of_exhaustive_search(seed, public_share):
    problem = replace(random_problem(6, 3, seed, public_share), total_power_w=0.3)
    assert 0.9999 < schedule(problem).round_s / exhaustive_optimum(problem) < 1.01


@pytest.mark.parametrize(("vehicles", "rsus", "seeds"), [(50, 10, 8), (600, 20, 1)])
def test_beats_each_baseline(vehicles, rsus, seeds):
    problems = [random_problem(vehicles, rsus, seed, 0.5 * (seed % 2)) for seed in range(seeds)]
    total_s = {method: sum(schedule(p, method).round_s for p in problems) for method in METHODS}
    assert total_s.pop("ga-pso") < min(total_s.values())


@settings(max_examples=40)
@given(
    st.integers(1, 25),
    st.integers(1, 4),
    st.integers(0, 1000),
    st.sampled_from(METHODS),
    st.sampled_from([0.01, 0.8, np.inf]),
)
def test_a_schedule_keeps_every_limit_and_takes_the_time_it_claims(
    vehicles, rsus, seed, method, total_w
):
    rng = np.random.default_rng(seed)
    problem = random_problem(vehicles, rsus, seed, rng.choice([0, 0.3, 1], vehicles))
    problem, fleet = replace(problem, total_power_w=total_w), problem.vehicles
    fleet["cycles"] *= rng.choice([0, 0.01, 1, 1, 30], vehicles)
    fleet["data_bits"] *= rng.choice([0, 0.01, 1, 1, 30], vehicles)
    plan = schedule(problem, method, seed)

    assert ((plan.ratio >= 0) & (plan.ratio <= fleet["public_share"])).all()
    for rsu in np.unique(plan.rsu):
        own = plan.rsu == rsu
        group, ratio, gains = fleet[own], plan.ratio[own], problem.gain_per_w[own, rsu] * own.sum()
        assert (gains > 0).all()

        def send_s(bits, power_w, gains=gains):
            assert (power_w <= 0.2).all()
            assert power_w.sum() <= total_w * (1 + 1e-6)
            rate_bps = 20e6 / len(bits) * np.log1p(gains * power_w) / np.log(2)
            return np.divide(bits, rate_bps, out=np.zeros(len(bits)), where=bits > 0)

        offload_s = send_s(ratio * group["data_bits"], plan.offload_power_w[own]).max()
        done_s = (1 - ratio) * group["cycles"] / group["cpu_hz"]
        done_s += send_s(group["upload_bits"], plan.upload_power_w[own])
        edge_s = max(done_s.max(), ratio @ group["cycles"] / problem.rsu_hz)
        radio_s = offload_s + 2 * (problem.download_s[own, rsu].max() + edge_s)
        backhaul_s = 0.05 if method == "relay" else 0.074
        assert plan.rsu_s[rsu] == pytest.approx(radio_s + backhaul_s, rel=1e-6)


def test_public_data_never_lengthens_a_round():
    for seed in range(30):
        private, public = (random_problem(40, 1, seed, share) for share in (0, 1))
        public.vehicles["data_bits"] *= 2.0 ** (seed - 10)
        times_s = [schedule(problem, "relay").round_s for problem in (public, private)]
        assert times_s[0] <= times_s[1] * (1 + 2e-4)


def test_the_same_seed_gives_the_same_schedule():
    problem = random_problem(40, 6, 0)
    assert np.array_equal(schedule(problem, seed=3).rsu, schedule(problem, seed=3).rsu)


def test_a_vehicle_out_of_reach_is_refused():
    with pytest.raises(InputError, match="in reach of no RSU"):
        replace(lone_vehicle(1, 0), gain_per_w=np.zeros((1, 1)))
