import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from wayside import config
from wayside.errors import InputError
from wayside.scenario.mobility import load_trace, road_trace
from wayside.scenario.mobility_schema import Mobility, Road

ROADS = st.builds(
    Road,
    length_m=st.floats(50, 3000),
    lanes=st.integers(1, 4),
    two_way=st.booleans(),
    vehicles=st.integers(1, 30),
    min_speed_mps=st.floats(0, 20),
    max_speed_mps=st.floats(20, 40),
    fixed_fleet=st.booleans(),
    seed=st.integers(0, 99),
)


@given(ROADS, st.floats(0, 1))
def test_the_count_is_steady_and_speeds_are_in_range(road, share):
    trace = road_trace(road, 200)
    assert trace.duration_s == 200
    assert (np.diff(trace.enter_s) >= 0).all()
    stints, x_m, y_m = trace.positions_at(200 * share)
    assert len(stints) == road.vehicles
    assert ((x_m >= 0) & (x_m <= road.length_m)).all()
    assert len(set(y_m)) == min(road.vehicles, road.lanes * (1 + road.two_way))
    inside = np.setdiff1d(np.arange(trace.samples - 1), trace.offsets - 1)
    speed_mps = np.abs(np.diff(trace.x_m)[inside]) / np.diff(trace.time_s)[inside]
    assert speed_mps.min() >= road.min_speed_mps - 1e-6
    assert speed_mps.max() <= road.max_speed_mps + 1e-6
    if road.fixed_fleet:
        assert trace.stints == road.vehicles


@given(ROADS)
def test_a_longer_trace_begins_with_the_shorter_one(road):
    short, long = (road_trace(road, duration_s).positions_at(40) for duration_s in (50, 500))
    assert np.array(short) == pytest.approx(np.array(long), abs=1e-6)


def test_flow_is_density_times_speed():
    road = Road(length_m=1000, vehicles=50, min_speed_mps=10, max_speed_mps=10, two_way=False)
    trace = road_trace(road, 1000)
    assert trace.stints - 50 == 50 / 1000 * 10 * 1000
    assert trace.x_m[trace.offsets[50:-1]] == pytest.approx(0, abs=1e-9)


def test_parked_vehicles_stay():
    trace = road_trace(Road(min_speed_mps=0, max_speed_mps=0), 10)
    assert np.array_equal(trace.positions_at(0), trace.positions_at(10))


def test_settings_are_checked_and_passed_on(tmp_path):
    with pytest.raises(InputError, match="above max_speed_mps"):
        config.load(Mobility, None, {"road.min_speed_mps": 50})
    with pytest.raises(InputError, match="longer road"):
        load_trace(Mobility(), 1e9)
    path = tmp_path / "trace.csv"
    path.write_text("time,id,x,y\n0,a,11.3271,44.4901\n9,a,11.3272,44.4902\n")
    assert load_trace(Mobility(trace=path, coordinates="degrees"), 1).crs == "EPSG:32632"
