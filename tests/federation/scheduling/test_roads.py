from dataclasses import replace
from typing import get_args

import numpy as np
import pytest
from scipy.special import exp1

from wayside.errors import InputError
from wayside.federation.scheduling import Dropout, Scheduling, Work
from wayside.federation.scheduling.roads import Roads
from wayside.federation.scheduling.settings import SchedulerName
from wayside.scenario.schema import Scenario
from wayside.scenario.stage import Stage

TRIPS = {  # seconds on the road, x at the start, speed
    "parked": (20, 100, 0),
    "beside": (20, -100, 0),
    "passing": (20, 280, 10),  # out of range after 2 s
    "brief": (3, 50, 0),
    "coming": (20, -400, 20),  # in range from 5 s
}
FIXED = {
    "radio.model": "fixed",
    "radio.rsu_rate_mbps": 100,
    "vehicles.cpu_ghz": 1,
    "vehicles.compute_power_w": 2,
    "rsus.cpu_ghz": 10,
    "rsus.cores": 2,
    "rsus.backhaul_mbps": 100,
    "cloud.delay_s": 0.05,
}
WORK = Work(10e6, 20e6, 30e6, samples=100, flops_per_sample=4e7)  # 1 s of training at 1 GHz


@pytest.fixture
def street(tmp_path):
    """Roads with one RSU at the origin, for the named vehicles of `TRIPS`."""
    rows = [
        f"{time_s},{name},{x_m + speed_mps * time_s},0"
        for time_s in range(21)
        for name, (stay_s, x_m, speed_mps) in TRIPS.items()
        if time_s <= stay_s
    ]
    (tmp_path / "trace.csv").write_text("\n".join(["time_s,vehicle,x_m,y_m", *rows]))
    (tmp_path / "sites.csv").write_text("x_m,y_m\n0,0\n")
    files = {"mobility.trace": tmp_path / "trace.csv", "rsus.sites": tmp_path / "sites.csv"}

    def build(vehicles, overrides=FIXED, **settings):
        stage = Stage.load(Scenario(), files | overrides)
        return Roads(stage, Scheduling(**settings), vehicles, seed=0)

    return build


def test_a_round_worked_by_hand(street):
    outcome = street(["parked", "beside"]).play(1, 0.0, [0, 1], replace(WORK, edge_rounds=2))
    # Each edge round: 0.1 s down, 1 s of training, 0.4 s up. Then 0.4 s of backhaul and the delay.
    assert outcome.duration_s == pytest.approx(2 * 1.5 + 0.45)
    assert outcome.planned_s == pytest.approx(outcome.duration_s)
    assert outcome.energy_j == pytest.approx(
        {
            "vehicle": 4 * (1 * 2 + 0.4 * 0.2),
            "rsu": 2 * 0.1 * 1 + 4 * 2.5e6 / 10e9 * 25,
            "cloud": 3.75e6 / 12e9 * 40,
        }
    )
    assert (outcome.delivery_ratio, outcome.packet_loss) == (1, 0)
    assert outcome.delivered.shape == (2, 2)


def test_a_full_duplex_relay_hides_its_backhaul_transfer(street):
    outcome = street(["parked", "beside"], method="relay").play(1, 0.0, [0, 1], WORK)
    assert outcome.duration_s == pytest.approx(1.5 + 0.05)


def test_only_public_samples_are_offloaded(street):
    work = replace(WORK, samples=[100, 50], public_samples=[40, 0], sample_bits=1e4)
    outcome = street(["parked", "beside"]).play(1, 0.0, [0, 1], work)
    assert outcome.offload_ratio == pytest.approx([1, 0])
    assert outcome.duration_s == pytest.approx(0.008 + 0.1 + 0.6 + 0.4 + 0.45)


def test_dropouts_have_their_reasons(street):
    work = replace(WORK, upload_bits=1e6, samples=[100, 300, 400, 900])
    roads = street(["parked", "passing", "brief", "beside"], deadline_s=6.0)
    outcome = roads.play(1, 0.0, range(4), work)
    reasons = [Dropout.NONE, Dropout.LEFT_COVERAGE, Dropout.LEFT_TRACE, Dropout.LATE]
    assert outcome.dropout.tolist() == reasons
    assert outcome.duration_s == pytest.approx(6 + 0.45)
    assert outcome.delivery_ratio == 0.25
    assert outcome.packet_loss == pytest.approx(0.75)


def test_an_upload_cut_short_loses_the_rest_of_its_packets(street):
    outcome = street(["passing"]).play(1, 0.05, [0], replace(WORK, upload_bits=200e6))
    assert outcome.dropout.tolist() == [Dropout.LEFT_COVERAGE]
    # It sends for 0.85 s of the 2 s needed, and its position is looked up every 0.1 s.
    assert 1 - 0.95 / 2 <= outcome.packet_loss <= 1 - 0.85 / 2


def test_a_vehicle_delivers_until_it_leaves(street):
    outcome = street(["brief"]).play(1, 0.0, [0], replace(WORK, edge_rounds=4))
    assert outcome.delivered[:, 0].tolist() == [True, True, False, False]


def test_the_end_of_the_trace_is_no_departure(street):
    assert street(["parked"]).play(1, 19.9, [0], WORK).delivery_ratio == 1


def test_reach_follows_the_trace_and_trips_repeat(street):
    roads = street(["passing", "coming"])
    for lap_s in (0, 20, 20_000):
        assert [roads.reach(lap_s + t).tolist() for t in (1, 3, 6)] == [[0, -1], [-1, -1], [-1, 0]]
    assert street(["coming"], FIXED | {"start_s": 6}).reach(0.0).tolist() == [0]


def test_waiting_for_vehicles(street):
    roads = street(["passing", "coming"])
    assert (roads.wait(1.0, 1), roads.wait(3.0, 1)) == (1, 5)
    assert roads.wait(6.0, 1, among=np.array([True, False])) == 20
    with pytest.raises(InputError, match=r"needs 2 vehicles .* at most 1"):
        roads.wait(0.0, 2)


def test_a_fleet_may_outnumber_the_trace(street):
    roads = street(200)
    in_reach = [(roads.reach(time_s) >= 0).mean() for time_s in range(0, 40, 3)]
    assert in_reach == pytest.approx([(3 + 0.1 + 0.75) / 5] * len(in_reach), abs=0.06)


def test_bad_input_is_named(street):
    with pytest.raises(InputError, match="no vehicle 'bus'"):
        street(["bus"])
    with pytest.raises(InputError, match="in reach of no RSU"):
        street(["coming"]).play(1, 0.0, [0], WORK)
    with pytest.raises(InputError, match="at least one vehicle"):
        street(["coming"]).play(1, 0.0, [], WORK)
    with pytest.raises(InputError, match=r"rsus\.count"):
        Roads(Stage.load(Scenario(), {"rsus.count": 0}), Scheduling(), 3, seed=0)


def test_fading_gives_the_ergodic_capacity(street):
    work, bare = Work(0, 4e9, 0, 0, 0), {"cloud.delay_s": 0, "radio.coherence_s": 0.001}
    steady_s, faded_s = (
        street(["parked"], bare | {"radio.fading": fading}).play(1, 0.0, [0], work).duration_s
        for fading in (False, True)
    )
    snr = 2 ** (4e9 / steady_s / 40e6) - 1
    ergodic_bps = 40e6 * np.exp(1 / snr) * exp1(1 / snr) / np.log(2)
    assert faded_s == pytest.approx(4e9 / ergodic_bps, rel=0.015)


@pytest.mark.parametrize("method", get_args(SchedulerName))
def test_a_still_and_steady_round_goes_as_planned(method):
    road = {"min_speed_mps": 0, "max_speed_mps": 0, "length_m": 800, "vehicles": 24}
    stage = Stage.load(Scenario(), {"mobility.road": road, "rsus.count": 3, "radio.fading": False})
    work = replace(WORK, public_samples=50, sample_bits=1e4, edge_rounds=2)
    outcome = Roads(stage, Scheduling(method=method), 24, seed=1).play(1, 3.0, range(24), work)
    assert outcome.duration_s == pytest.approx(outcome.planned_s, rel=1e-4)
    assert outcome.delivery_ratio == 1
    assert outcome.offload_ratio.max() == pytest.approx(1, abs=0.01)


def test_a_round_depends_on_nothing_played_before():
    stage = Stage.load(Scenario(), {"rsus.count": 4})
    used, fresh = (Roads(stage, Scheduling(), 30, seed=5) for _ in range(2))
    used.play(1, 0.0, np.flatnonzero(used.reach(0.0) >= 0), WORK)
    chosen = np.flatnonzero(fresh.reach(500.0) >= 0)
    first, second = (roads.play(2, 500.0, chosen, WORK) for roads in (used, fresh))
    assert (first.duration_s, first.energy_j) == (second.duration_s, second.energy_j)
    assert np.array_equal(first.delivered, second.delivered)
