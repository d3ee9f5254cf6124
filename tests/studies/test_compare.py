"""`wayside compare`, as a user runs it."""

import json
import tracemalloc
from pathlib import Path

import polars as pl
import pytest
from scipy import stats

from wayside.sim import feed, simulation

METRICS = {
    *("cost", "latency_s", "vehicle_energy_j", "total_energy_j", "exposure", "latency_p99_s"),
    *("miss_rate", "entropy_bits", "fragments", "wall_s"),
}
COLUMNS = {
    *("policy", "seed", "task", "vehicle", "target_kind", "level", "true_level", "sealed"),
    *("perturbed", "cache_hit", "latency_s", "missed"),
}
CASE = {
    "scenario.toml": """
        slot_s = 0.1
        mobility = { trace = "trace.csv", coordinates = "metres" }
        vehicles.cpu_ghz = 1
        rsus = { sites = "sites.csv", cpu_ghz = 20, cores = 1 }
        radio.model = "fixed"
        workload.tasks = "tasks.csv"
    """,
    "trace.csv": "time,id,x,y\n0,a,10,0\n0,b,0,20\n10,a,10,0\n10,b,0,20\n",
    "sites.csv": "id,x,y\nnorth,0,0\n",
    "tasks.csv": "time_s,vehicle,task,size_bytes,cycles,deadline_s\n"
    "0,a,detect,1000000,2e9,5\n0,b,route,2000000,1e9,5\n",
    "mine.py": """
import numpy as np
from wayside.sim.observation import Decision
from wayside.sim.targets import LOCAL, RSU

class Mine:
    def decide(self, observation):
        return np.where(observation.cycles > 1.5e9, RSU, LOCAL)
""",
}
ANSWER = "np.where(observation.cycles > 1.5e9, RSU, LOCAL)"


@pytest.fixture
def case(wayside):
    """Compare on two parked vehicles, after replacing `old` with `new` in one file."""

    def run(*arguments, file=None, old="", new=""):
        for name, text in CASE.items():
            Path(name).write_text(text.replace(old, new) if name == file else text)
        return wayside("compare", "scenario.toml", "--seeds", 1, "--no-bound", *arguments)

    return run


def summary(folder="out"):
    return json.loads(Path(folder, "summary.json").read_text())


def test_the_summary_and_the_records_of_every_built_in_policy_agree(wayside):
    short = "--set", "duration_s=3", "--set", "warmup_s=1"
    outcome = wayside("compare", "city", *short, "--records", "--no-bound", "--out", "out")
    assert outcome.status == 0
    assert Path("out/report.html").stat().st_size > 10_000
    result, records = summary(), pl.read_parquet("out/fragments.parquet")
    assert result["format"] == 1
    built_in = {"local", "rsu", "cloud", "random", "greedy", "optimizer", "learned"}
    assert set(result["policies"]) == built_in
    assert set(records.columns) >= COLUMNS
    assert set(records["target_kind"]) <= {"local", "v2v", "rsu", "uav", "cloud"}
    for policy, metrics in result["policies"].items():
        assert policy in outcome.out
        assert all(metrics[name].keys() == {"mean", "ci95", "seeds"} for name in METRICS)
        costs = metrics["cost"]["seeds"]
        assert metrics["cost"]["ci95"] == pytest.approx(
            stats.ttest_1samp(costs, 0).confidence_interval()
        )
        rows = records.filter(policy=policy, seed=2)
        tasks = rows.group_by("task").agg(pl.max("latency_s"), pl.any("missed"))
        assert len(rows) == metrics["fragments"]["seeds"][2]
        assert tasks["latency_s"].mean() == pytest.approx(metrics["latency_s"]["seeds"][2])
        assert tasks["missed"].mean() == pytest.approx(metrics["miss_rate"]["seeds"][2])

    best = result["paired"]["reference"]
    cost = {policy: metrics["cost"]["mean"] for policy, metrics in result["policies"].items()}
    assert cost[best] == min(cost.values())
    paired = result["paired"]["policies"]["local"]["cost"]["mean"]
    assert paired == pytest.approx(cost["local"] - cost[best])


def test_a_users_policy_runs_beside_a_built_in_one(case):
    assert (
        case("--policy", "mine.py:Mine", "--policy", "rsu", "--records", "--out", "out").status == 0
    )
    policies = summary()["policies"]
    assert policies["rsu"]["latency_s"]["mean"] == pytest.approx(0.285)
    assert policies["rsu"]["latency_s"]["ci95"] is None
    mine = pl.read_parquet("out/fragments.parquet").filter(policy="Mine")
    assert mine["task", "vehicle", "target_kind"].rows() == [
        ("detect", "a", "rsu"),
        ("route", "b", "local"),
    ]
    assert mine["latency_s"].to_list() == pytest.approx([0.18, 1])


def test_editing_a_policy_does_not_change_a_comparison_under_way(case):
    edit = "open(__file__, 'w').write('half typed (') and RSU"
    policy = "--policy", "mine.py:Mine", "--seeds", 2, "--out", "out"
    assert case(*policy, file="mine.py", old=ANSWER, new=edit).status == 0
    assert summary()["policies"]["Mine"]["latency_s"]["seeds"] == pytest.approx([0.285] * 2)


def test_the_resolved_scenario_repeats_the_run(case, wayside):
    case("--policy", "rsu", "--set", "rsus.cpu_ghz=5", "--out", "out")
    wayside(
        "compare",
        "out/scenario.toml",
        "--policy",
        "rsu",
        "--seeds",
        1,
        "--no-bound",
        "--out",
        "again",
    )
    first, again = (summary(name)["policies"]["rsu"]["latency_s"] for name in ("out", "again"))
    assert first == again
    assert first["mean"] == pytest.approx(0.66)


def test_earlier_results_are_overwritten_only_on_request(case):
    case("--policy", "rsu", "--records", "--out", "out")
    refused = case("--policy", "local", "--out", "out")
    assert (refused.status, list(summary()["policies"])) == (2, ["rsu"])
    assert "--overwrite" in refused.err
    assert case("--policy", "local", "--out", "out", "--overwrite").status == 0
    assert list(summary()["policies"]) == ["local"]
    assert not Path("out/fragments.parquet").exists()


def assert_refused(outcome, *phrases):
    assert (outcome.status, outcome.out) == (2, "")
    assert [phrase for phrase in phrases if phrase not in outcome.err] == [], outcome.err
    assert not list(Path().rglob("summary.json"))


@pytest.mark.parametrize(
    ("file", "old", "new", "phrases"),
    [
        ("scenario.toml", "cores", "core", ["rsus.core", "unknown key", "cores"]),
        ("scenario.toml", "0.1", "nan", ["slot_s", "finite"]),
        ("scenario.toml", '"tasks.csv"', '"tasks', ["line 7"]),
        ("tasks.csv", "2000000", "-2000000", ["line 3", "size_bytes", "-2000000"]),
        ("tasks.csv", "2e9", "NaN", ["line 2", "cycles", "NaN"]),
        ("tasks.csv", "0,b", "0,zed", ["line 3", "zed", "trace"]),
        ("trace.csv", "10,a,10", "10,a,NaN", ["line 4", "NaN"]),
        ("sites.csv", "0,0", "90000,0", ["far from all traffic"]),
    ],
)
def test_bad_input_is_named_by_place_and_cause(case, file, old, new, phrases):
    assert_refused(case("--policy", "rsu", file=file, old=old, new=new), file, *phrases)


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ("None", "target"),
        ("[RSU, RSU, RSU]", "2 fragments"),
        ("[0.5, 1.5]", "float64 of shape (2,)"),
        ("np.full(2, np.nan)", "whole number"),
        ("observation.cycles > 1.5e9", "bool of shape (2,)"),
        ("[RSU]", "shape (1,)"),
        ("[[RSU], [RSU, RSU]]", "whole number"),
        ("'rsu'", "but is 'rsu'"),
        ("np.ones(2, int), np.ones(2)", "wayside.Decision(target, speed)"),
        ("Decision(RSU, admit=0.5)", "admit must be True or False"),
        ("[0, 9]", "fragment 1 has the target 9"),
        ("-1", "0 to 8"),
        ("10**30", "target"),
        ("observation.mask", "2 fragments"),
        ("Decision(LOCAL, speed=0.3)", "0.25"),
        ("Decision(LOCAL, speed=np.nan)", "0.25"),
    ],
)
def test_a_malformed_decision_names_the_policy_and_the_cause(case, answer, cause):
    outcome = case("--policy", "mine.py:Mine", file="mine.py", old=ANSWER, new=answer)
    assert_refused(outcome, cause, "Mine")


@pytest.mark.parametrize(
    ("answer", "cause"),
    [("1 / 0", "ZeroDivisionError"), ("observation.of_task('speed')", "speed"), ("(", "Syntax")],
)
def test_a_policy_that_raises_is_named_with_its_line(case, answer, cause):
    outcome = case("--policy", "mine.py:Mine", file="mine.py", old=ANSWER, new=answer)
    assert_refused(outcome, cause, "Mine", "mine.py, line ")


@pytest.mark.parametrize(
    ("method", "cause"),
    [
        ("def __init__(self, size): pass", "missing 1 required positional argument: 'size'"),
        ("def reset(self, seed): raise OSError('no weights')", "mine.py, line 7"),
        ("def reset(self): pass", "on seed 0"),
    ],
)
def test_a_policy_that_cannot_start_is_named_too(case, method, cause):
    new = f"class Mine:\n    {method}"
    outcome = case("--policy", "mine.py:Mine", file="mine.py", old="class Mine:", new=new)
    assert_refused(outcome, "The policy Mine", cause)


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        (["--policy", "gredy"], "greedy"),
        (["--policy", "absent.py:Mine"], "absent.py"),
        (["--policy", "mine.py:Yours"], "Yours"),
        (["--policy", "mine.py:Decision"], "decide"),
        (["--seeds", 0], "--seeds"),
        (["--seeds", 1001], "1 to 1000"),
        (["--workers", 0], "--workers"),
        (["--policy", "rsu"] * 101, "limit of 100"),
        (["--set", "start_s=5"], "no task falls in the run"),
        (["--set", "warmup_s=5"], "warmup_s"),
    ],
)
def test_bad_arguments_are_refused(case, arguments, phrase):
    assert_refused(case(*arguments), phrase)


def test_too_many_records_are_refused_at_once(capped_wayside):
    outcome = capped_wayside("compare", "city", "--seeds", 1000, "--records")
    assert outcome.status == 2
    assert "--records" in outcome.err


@pytest.mark.parametrize(
    ("module", "limit", "phrase"),
    [(simulation, "MAX_SLOT_FRAGMENTS", "slot_s"), (feed, "MAX_HELD_FRAGMENTS", "drop_late")],
)
def test_a_run_that_outgrows_a_limit_is_stopped(case, monkeypatch, module, limit, phrase):
    monkeypatch.setattr(module, limit, 1)
    assert_refused(case("--policy", "random"), "limit", phrase)


def test_seeds_add_up_in_the_details_and_take_no_room(case):
    peak_bytes = {}
    for seeds in (1, 41):
        tracemalloc.start()
        case("--policy", "rsu", "--seeds", seeds, "--out", seeds)
        peak_bytes[seeds] = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    details = json.loads(Path("41/details.json").read_text())
    assert details["policies"]["rsu"]["targets"]["rsu"] == 2 * 41
    assert peak_bytes[41] - peak_bytes[1] < 40 * 50_000
