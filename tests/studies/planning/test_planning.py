"""Plans for roads whose right answer follows from geometry: no task can finish on board."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from pyproj import Geod

from wayside.errors import InputError
from wayside.report.plan import text as plan_text
from wayside.scenario.stage import load_scenario
from wayside.studies.compare import compare
from wayside.studies.planning import confirmation
from wayside.studies.planning.lab import Lab
from wayside.studies.planning.misses import Demand, Sighting
from wayside.studies.planning.problem import Design, Problem
from wayside.studies.planning.run import plan
from wayside.studies.planning.search import find_ladder

ROAD = """
duration_s = 40
mobility.road = { length_m = 1500, vehicles = 60, min_speed_mps = 5, max_speed_mps = 15 }
vehicles = { cpu_ghz = 0.1, v2v = false }
radio.model = "fixed"
workload.types = [{ name = "<b>work", size_kb = 10, megacycles = 100, deadline_s = 0.5 }]

[plan]
deadlines_met = 0.98
seeds = 2
sizes = [{ name = "one", cores = 1, price = 1000 }, { name = "four", cores = 4, price = 3000 }]
"""


@pytest.fixture(scope="module")
def road(tmp_path_factory):
    file = tmp_path_factory.mktemp("road") / "road.toml"
    file.write_text(ROAD)
    return file


@pytest.fixture(scope="module")
def planned(road):
    return plan(road, "rsu", out=road.parent / "planned")


def problem_of(road, overrides=None, policy="rsu"):
    return Problem.of(load_scenario(road, overrides), policy)


def offer(folder, text):
    (folder / "offers.csv").write_text(text, encoding="utf-8")
    return {"plan.candidates": str(folder / "offers.csv")}


def parked(folder, header, places, *, leave_s=40):
    """A trace of vehicles that stand at `places`."""
    rows = [f"{t},v{i},{x},{y}" for i, (x, y) in enumerate(places) for t in (0, leave_s)]
    (folder / "trace.csv").write_text("\n".join([f"time,id,{header}", *rows]))
    return {"mobility.trace": str(folder / "trace.csv")}


def test_a_road_gets_the_fewest_and_smallest_rsus_that_cover_it(planned):
    found = planned.summary["plan"]
    assert planned.confirmed
    assert [rsu["size"] for rsu in found["rsus"]] == ["one"] * 3  # each covers 600 m of 1,500
    assert (found["uavs"], found["price"]) == (0, 3 * 16_000)
    assert 0.98 <= found["held_out"]["deadlines_met_at_least"] < found["held_out"]["deadlines_met"]
    assert len(found["outages"]) == 3
    assert 0.5 < found["outages"][0]["deadlines_met"] < 0.8  # two cover 1,200 m at best


def test_compare_runs_the_moved_folder_and_finds_the_same(planned, tmp_path):
    moved = shutil.copytree(planned.folder, tmp_path / "moved")
    from_s, until_s = planned.summary["plan"]["held_out_s"]
    window = {"warmup_s": from_s, "duration_s": until_s}
    again = compare(
        moved / "scenario.toml", ["rsu"], seeds=2, bound=False, overrides=window, out=tmp_path / "c"
    )
    for metric in ("tasks", "latency_s", "miss_rate"):
        assert (
            again.summary["policies"]["rsu"][metric] == planned.summary["policies"]["rsu"][metric]
        )


def test_names_stay_text_in_the_report(planned):
    page = (planned.folder / "report.html").read_text(encoding="utf-8")
    assert "&lt;b&gt;work" in page
    assert "<b>work" not in page
    assert not (planned.folder / "plan.geojson").exists()


def test_two_cheap_sites_beat_a_dear_one_and_only_the_crowded_rsu_is_large(road, tmp_path):
    """A core serves 60 tasks a second. The crowd at 0 m makes 100, and the other groups 10 each."""
    groups = parked(tmp_path, "x_m,y_m", [(0, 0)] * 100 + [(2000, 0), (2500, 0)] * 10)
    offers = offer(
        tmp_path,
        "Site;X;Y;Price\ncrowd;0;50;5000\nboth;2250;0;9000\nwest;1900;0;2000\neast;2600;0;0\n",
    )
    found = plan(road, "rsu", overrides=groups | offers, out=tmp_path / "out").summary["plan"]
    assert {rsu["id"]: rsu["size"] for rsu in found["rsus"]} == {
        "crowd": "four",
        "west": "one",
        "east": "one",
    }
    assert found["price"] == 7000 + 5000
    assert found["outages"][0] == {"site": "crowd", "deadlines_met": pytest.approx(1 / 6, abs=0.03)}


def test_a_uav_is_bought_where_the_only_site_cannot_cope(road, tmp_path):
    crowd = parked(tmp_path, "x_m,y_m", [(0, 0)] * 100) | offer(tmp_path, "x,y,price\n0,9,0\n")
    one_size = {"plan.sizes": [{"name": "one", "cores": 1, "price": 1}], "cloud.enabled": False}
    settings = crowd | one_size | {"uavs.patience_s": 0, "warmup_s": 2, "slot_s": 0.1}
    ladder = find_ladder(Lab(problem_of(road, settings, "greedy")))
    assert [rung.design for rung in ladder] == [Design((0,), (0,), uavs=1)]
    assert ladder[0].price == 20_001


def test_charges_are_scaled_to_the_horizon(road):
    prices = {"cloud.price_per_tcycle": 2.0, "cloud.price_per_gb": 3.0, "rsus.range_m": 5000}
    problem = problem_of(
        road, prices | {"plan.horizon_years": 2, "plan.hours_per_day": 10}, "cloud"
    )
    bill = problem.run(Design((0,), (0,)), problem.held_out).bill
    tasks = 60 * 2 * 365 * 10 * 3600
    assert bill["cloud"] == pytest.approx(tasks * 100e6 / 1e12 * 2, rel=0.06)
    assert bill["backhaul"] == pytest.approx(tasks * 10e3 / 1e9 * 3, rel=0.06)


def test_nothing_is_bought_if_vehicles_manage_alone(road, tmp_path):
    result = plan(road, "rsu", overrides={"vehicles.cpu_ghz": 5}, out=tmp_path / "out")
    assert (result.confirmed, result.summary["plan"]["price"]) == (True, 0)
    assert load_scenario(result.folder / "scenario.toml").rsus.count == 0


def test_a_gap_that_no_site_covers_is_out_of_reach_and_is_mapped(wayside, road, tmp_path):
    groups = parked(tmp_path, "longitude,latitude", [(11.34, 44.49)] * 45 + [(11.36, 44.49)] * 15)
    offers = offer(tmp_path, "id,lat,lon,cost\n=pole,44.4901,11.3402,100\n")
    offers["plan.sizes"] = '[{ name = "@size", cores = 4, price = 1 }]'
    settings = [f"--set={key}={value}" for key, value in (groups | offers).items()]
    outcome = wayside("plan", road, "--policy", "rsu", "--out", "out", *settings)
    assert outcome.status == 1
    assert "98% of deadlines with exposure of at most 0.25 is out of reach" in outcome.err
    assert outcome.out.startswith("No plan:")
    assert "miss where no candidate is in range. Offer sites" in outcome.out
    assert "No plan for road" in (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert not any(Path("out", n).exists() for n in ("scenario.toml", "sites.csv", "plan.geojson"))
    assert load_scenario(tmp_path / "out/failed-scenario.toml").rsus.sites.is_file()
    missed = json.loads((tmp_path / "out/summary.json").read_text())["plan"]["held_out"]["missed"]
    assert list(missed.values()) == pytest.approx([0.25, 0, 0], abs=0.03)

    rsu, area = json.loads((tmp_path / "out/failed-plan.geojson").read_text())["features"]
    assert rsu["geometry"]["coordinates"] == pytest.approx([11.3402, 44.4901], abs=1e-7)
    assert area["properties"]["deadlines_met"] == 0
    assert area["properties"]["share_of_tasks"] == pytest.approx(0.25, abs=0.03)
    ring = np.array(area["geometry"]["coordinates"][0])
    assert (ring.min(axis=0) < [11.36, 44.49]).all()
    assert (ring.max(axis=0) > [11.36, 44.49]).all()
    signed_m2 = Geod(ellps="WGS84").polygon_area_perimeter(*ring.T)[0]  # positive if anticlockwise
    assert signed_m2 == pytest.approx(area["properties"]["side_m"] ** 2, rel=0.01)
    assert pl.read_csv(tmp_path / "out/failed-sites.csv")["id", "size"].rows() == [
        ("'=pole", "'@size")
    ]


def test_a_bound_on_exposure_can_put_the_target_out_of_reach(road, tmp_path):
    private = [{"name": "a", "size_kb": 10, "megacycles": 100, "deadline_s": 0.5, "levels": [0, 1]}]
    settings = parked(tmp_path, "x_m,y_m", [(0, 0)] * 60) | {"workload.types": private}
    assert not plan(road, "rsu", overrides=settings, out=tmp_path / "bound").confirmed
    free = plan(road, "rsu", overrides=settings | {"plan.max_exposure": 1}, out=tmp_path / "free")
    assert free.confirmed


def test_traffic_that_only_the_held_out_window_has_is_never_planned_for(road, tmp_path):
    rows = [f"{t},v{i},0,0" for i in range(60) for t in (0, 40)]
    rows += [f"{t},late{i},3000,0" for i in range(10) for t in (25, 40)]
    (tmp_path / "trace.csv").write_text("\n".join(["time,id,x_m,y_m", *rows]))
    settings = offer(tmp_path, "id,x,y,price\nearly,0,0,1\nlate,3000,0,1\n")
    settings["mobility.trace"] = str(tmp_path / "trace.csv")
    found = plan(road, "rsu", overrides=settings, out=tmp_path / "out").summary["plan"]
    assert found["status"] == "unconfirmed"
    assert [rsu["id"] for rsu in found["rsus"]] == ["early"]
    assert found["held_out"]["missed"]["between_rsus"] == pytest.approx(150 / 1275, abs=0.03)
    assert "The 60 vehicles that the search saw did not show" in plan_text.verdict(found)


def test_a_gap_that_the_search_hardly_saw_used_is_guarded(road, tmp_path):
    """One vehicle passes a far place early, for 0.2% of the tasks, and later waits there."""
    rows = [f"{t},v{i},0,0" for i in range(60) for t in (0, 40)]
    rows += [f"{t},{name},3000,0" for name, t in (("a", 5), ("a", 8))]
    rows += [f"{t},late{i},3000,0" for i in range(3) for t in (22, 40)]
    (tmp_path / "trace.csv").write_text("\n".join(["time,id,x_m,y_m", *rows]))
    settings = offer(tmp_path, "id,x,y,price\nnear,0,0,1\nfar,3000,0,1\n")
    settings["plan.sizes"] = [{"name": "four", "cores": 4, "price": 1}]
    settings["mobility.trace"] = str(tmp_path / "trace.csv")
    found = plan(road, "rsu", overrides=settings, out=tmp_path / "out").summary["plan"]
    assert [(rung["rsus"], rung["held_out"]["met"]) for rung in found["ladder"]] == [
        (2, True),
        (1, False),
    ]
    assert (found["status"], len(found["rsus"])) == ("confirmed", 2)
    assert "but could not be confirmed" in plan_text.verdict(found)


def test_no_mix_of_sizes_is_tried_where_the_smallest_is_idle(road):
    lab = Lab(problem_of(road))
    find_ladder(lab)
    assert all(len(set(design.sizes)) == 1 for design in lab.screened)


@pytest.mark.parametrize(
    ("margins", "mend"),
    [({"time": 1, "seeds": 2}, "Raise plan.seeds"), ({"time": 2, "seeds": 1}, "longer trace")],
)
def test_a_mean_that_passes_without_its_limit_is_no_plan(planned, margins, mend):
    found = planned.summary["plan"]
    held_out = found["held_out"] | {"miss_margins": margins, "exposure_at_most": 0.2501}
    text = plan_text.overview(found | {"status": "unconfirmed", "held_out": held_out})
    assert text.startswith("No plan:")
    assert mend in text
    assert "at most 0.251" in text


@pytest.mark.parametrize("tasks", [2000, 20_000, 10**6])
def test_samples_stay_inside_the_searched_window(road, tasks):
    problem = problem_of(road, {"start_s": 100, "duration_s": 4000, "warmup_s": 3})
    pieces = problem.timeline.sample(0.5, tasks, 8, 1.0, seed=50)
    assert min(piece.from_s - piece.lead_s for piece in pieces) >= 100
    assert max(piece.until_s for piece in pieces) <= problem.held_out[0].from_s
    assert {piece.lead_s for piece in pieces} == {3}
    seconds = sum(piece.until_s - piece.from_s for piece in pieces)
    assert 60 * seconds == pytest.approx(min(tasks, 3 * 60 * 2000), rel=0.1)


def test_the_descent_stops_at_the_first_failure(road, monkeypatch):
    problem = problem_of(road)
    verdict = confirmation.judge(problem, Design())
    monkeypatch.setattr(confirmation, "judge", lambda _, each: replace(verdict, met=each.uavs != 2))
    verdicts = confirmation.descend(problem, [Design(uavs=count) for count in (3, 2, 1)])
    assert [each.met for each in verdicts] == [True, False]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"duration_s": 8}, "duration_s: .* Use a longer run"),
        ({"plan.deadlines_met": 0.9999}, "takes 29,956 tasks"),
        ({"duration_s": 2e4, "workload.rate_hz": 5, "plan.seeds": 100}, "limit is 100,000,000"),
        ({"plan.deadlines_met": 99}, "plan.deadlines_met: should be less than 1"),
        ({"plan.sizes": [{"name": "a", "cores": 1, "price": 1}] * 2}, "same name"),
    ],
)
def test_settings_that_cannot_work_are_refused(road, settings, message):
    with pytest.raises(InputError, match=message):
        problem_of(road, settings)


def test_a_model_too_large_to_hold_is_refused_before_it_is_made():
    spots = 25.0 * np.indices((160, 160)).reshape(2, -1).T
    crowded = np.random.default_rng(0).uniform(0, 100, (1000, 2))
    with pytest.raises(InputError, match="25,600 spots with traffic × up to 1,000 candidates"):
        Demand(Sighting(spots, np.ones(len(spots))), crowded, range_m=300)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,y,price\n0,0,-1\n", "line 2, column price.*0 or more"),
        ("x,y,prise\n0,0,1\n", "Did you mean price"),
        ("id,x,y,price\na,0,0,1\na,0,0,2\n", "line 3.*earlier row"),
    ],
)
def test_bad_prices_are_refused(road, tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        problem_of(road, offer(tmp_path, text))


def test_a_site_without_a_price_takes_the_usual_one_with_a_warning(road, tmp_path, capsys):
    problem = problem_of(road, offer(tmp_path, "x,y,price\n0,0,\n500,0,7\n"))
    assert problem.candidates.price.tolist() == [15_000, 7]
    assert "1 of 2 rows" in capsys.readouterr().err
