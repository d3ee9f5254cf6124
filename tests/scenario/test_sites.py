from importlib import resources
from itertools import combinations

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from wayside.errors import InputError
from wayside.scenario.mobility import road_trace
from wayside.scenario.mobility_schema import Road
from wayside.scenario.sites import place_sites, read_sites
from wayside.scenario.traces import read_trace

ROAD = road_trace(Road(length_m=2000, vehicles=200), 300)


@pytest.fixture(scope="module")
def city():
    return read_trace(resources.files("wayside.scenario") / "presets/city.parquet")


@pytest.fixture
def table(tmp_path):
    def table(text):
        (tmp_path / "table.csv").write_text(text)
        return tmp_path / "table.csv"

    return table


def traffic(trace, moments=100):
    times_s = np.linspace(0, trace.duration_s, moments)
    return np.concatenate([np.column_stack(trace.positions_at(t)[1:]) for t in times_s])


def loads(trace, sites, range_m=300):
    """Each site's share of the vehicle-time, when vehicles use the nearest in range."""
    distance_m = cdist(traffic(trace), np.column_stack([sites.x_m, sites.y_m]))
    owners = distance_m.argmin(axis=1)[distance_m.min(axis=1) <= range_m]
    return np.bincount(owners, minlength=len(sites)) / len(distance_m)


def test_sites_in_metres_keep_their_ids(table, capsys):
    sites = read_sites(table("id,x,y\n007,1000,20\nb,9000,0\n007,1000,20\n"), ROAD, 30)
    assert (sites.ids, sites.x_m.tolist()) == (("007", "b"), [1000, 9000])
    assert "1 of 2 sites, such as 'b'" in capsys.readouterr().err
    assert read_sites(table("x,y\n10.5,0\n"), ROAD, 300).ids == ("rsu0",)


@pytest.mark.parametrize("header", ["lon,lat", "x,y"])
def test_sites_in_degrees_land_on_the_traces_plane(table, header):
    trace = read_trace(table("time,id,lon,lat\n0,a,13.531,52.431\n60,a,13.535,52.431\n"))
    sites = read_sites(table(f"{header}\n13.535,52.431\n"), trace, 300)
    assert (sites.x_m[0], sites.y_m[0]) == (trace.x_m[1], trace.y_m[1])


def test_the_melbourne_sites(shared, table, city):
    path = shared / "data/melbourne-sites/site-optus-melbCBD.csv"
    trace = read_trace(table("time,id,lat,lon\n0,a,-37.815,144.96\n60,a,-37.815,144.97\n"))
    sites = read_sites(path, trace, 300)
    assert (len(sites), sites.ids[0]) == (125, "10003026")
    with pytest.raises(InputError, match="far from all traffic"):
        read_sites(path, city, 300)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,x,y\nn,1000,5000\n", "far from all traffic. The nearest, 'n', is 4,995 m"),
        ("id,lat,lon\nn,44.49,11.32\n", "sites are in degrees, but the trace is in metres"),
        ("id,x,y\nn,11.3274,44.4904\nm,11.3201,44.4955\n", "look like degrees"),
        ("id,x,y\nn,1,0\nn,2,0\n", "line 3.*also names the site on line 2"),
        ("id,x,y\nn,nan,0\n", "line 2, column x"),
    ],
)
def test_bad_sites_get_their_cause(table, text, message):
    with pytest.raises(InputError, match=message):
        read_sites(table(text), ROAD, 300)


@pytest.mark.parametrize("count", [1, 2, 3, 4, 7, 16])
def test_a_straight_road_is_covered_as_far_as_can_be_and_evenly(count):
    load = loads(ROAD, place_sites(ROAD, count, 300, 0, 300))
    assert load.sum() == pytest.approx(min(1, count * 600 / 2000), abs=0.02)
    assert load.max() < 1.2 * load.min()


def test_three_sites_in_the_city_match_an_exhaustive_search(city):
    points = traffic(city, 30)
    covers = cdist(points[:: len(points) // 40], points) <= 300
    best = max((a | b | c).mean() for a, b, c in combinations(covers, 3))
    assert loads(city, place_sites(city, 3, 300, 0, 300)).sum() > best - 0.01


def test_spare_sites_share_the_load_and_repeat(city):
    sites = place_sites(city, 8, 3000, 0, 300)
    load = loads(city, sites, 3000)
    assert load.sum() == pytest.approx(1)
    assert load.max() < 1.5 * load.mean()
    np.testing.assert_equal(vars(sites), vars(place_sites(city, 8, 3000, 0, 300)))


def test_only_the_runs_span_counts(table):
    trace = read_trace(table("time,id,x,y\n0,a,0,0\n90,a,0,0\n100,b,5000,0\n110,b,5000,0\n"))
    assert place_sites(trace, 1, 300, 0, 110).x_m.tolist() == [0]
    assert place_sites(trace, 3, 300, 95, 110).x_m.tolist() == [5000] * 3
    assert len(place_sites(trace, 0, 300, 0, 110)) == 0
    with pytest.raises(InputError, match="No vehicle is in the trace from 91 s to 99 s"):
        place_sites(trace, 1, 300, 91, 99)


def test_a_thousand_sites_cover_a_long_road():
    trace = road_trace(Road(length_m=450_000, vehicles=150), 4000)
    assert loads(trace, place_sites(trace, 1000, 300, 0, 4000)).sum() > 0.98
