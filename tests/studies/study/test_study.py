import json
import sqlite3
import sys
from contextlib import closing

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from wayside.errors import InputError
from wayside.policies.registry import BUILT_IN
from wayside.policies.running import simulate
from wayside.scenario.stage import Stage
from wayside.studies.study import metrics, work
from wayside.studies.study import run as module
from wayside.studies.study.run import study

GRID = """
policies = ["rsu", "random"]
seeds = 2
[sweep]
rsus.count = [1, 2]
"workload.rate_hz" = [1.5, 3]
"""
FLAKY = """
class Flaky:
    def reset(self, seed):
        if seed == 1:
            raise RuntimeError("no luck <b>today</b>")
    def decide(self, observation):
        return 0
"""


@pytest.fixture
def simulated(monkeypatch):
    """The seeds of the runs that are really done."""
    seeds = []

    def counted(stage, policy, seed):
        seeds.append(seed)
        return simulate(stage, policy, seed)

    monkeypatch.setattr(work, "simulate", counted)
    return seeds


@pytest.fixture
def run(tmp_path, monkeypatch):
    """A study in this process, without the time that drawing takes."""
    monkeypatch.setattr(module, "write_paper", lambda folder: None)

    def go(file, out="out", **options):
        return study(file, workers=1, out=tmp_path / out, **options)

    return go


def test_each_row_is_the_run_that_its_columns_name(wayside, project):
    file = project('metrics = ["cost"]\n' + GRID)
    result = wayside("study", file, "--workers", 1, "--out", "out")
    assert result.status == 0
    assert "All 16 runs finished" in " ".join(result.out.split())
    table = pl.read_csv("out/results.csv")
    assert table.columns[:4] == ["rsus.count", "workload.rate_hz", "policy", "seed"]
    assert len(table.unique(table.columns[:4])) == 16
    for row in table.iter_rows(named=True):
        stage = Stage.load(file.parent / "small.toml", {key: row[key] for key in table.columns[:2]})
        expected = simulate(stage, BUILT_IN[row["policy"]](), row["seed"]).metrics
        assert all(row[key] == value for key, value in expected.items() if key != "wall_s")
    assert_frame_equal(table.drop("error"), pl.read_parquet("out/results.parquet").drop("error"))
    folder = file.parents[1] / "out"
    assert (folder / "figures/cost-1.pdf").read_bytes().startswith(b"%PDF")
    assert r"workload.rate\_hz" in (folder / "tables/means.tex").read_text()


def test_a_study_grows_without_repeating_work(project, run, simulated):
    file = project(GRID)
    first = run(file)
    simulated.clear()
    grown = run(file, overrides={"seeds": 3})
    assert simulated == [2] * 8
    assert grown.summary["reused"] == 16
    assert_frame_equal(grown.table.filter(pl.col("seed") < 2), first.table)


def test_results_that_would_be_lost_are_not_replaced_unasked(project, run):
    file = project(GRID)
    folder = run(file).folder
    before = (folder / "results.csv").read_bytes()
    with pytest.raises(InputError, match="--overwrite"):
        run(file, overrides={"seeds": 1})
    assert (folder / "results.csv").read_bytes() == before
    assert run(file, overrides={"seeds": 1}, overwrite=True).summary["reused"] == 8


def test_a_stopped_study_resumes(project, run, simulated, monkeypatch, tmp_path):
    counted = work.simulate

    def stopping(*arguments):
        if len(simulated) == 5:
            raise KeyboardInterrupt
        return counted(*arguments)

    file = project(GRID)
    monkeypatch.setattr(work, "simulate", stopping)
    with pytest.raises(KeyboardInterrupt):
        run(file)
    assert not (tmp_path / "out/summary.json").exists()
    monkeypatch.setattr(work, "simulate", counted)
    assert run(file).summary["reused"] == 5
    assert len(simulated) == 16


def test_the_resolved_study_runs_the_same_runs_from_anywhere(project, run):
    first = run(project(GRID + "[quick]\nseeds = 1\n"), quick=True, overrides={"cloud.cores": 2})
    again = run(first.folder / "study.toml", "again", store=first.folder / ".runs")
    assert again.summary["reused"] == again.summary["runs"] == 8


@pytest.mark.parametrize("changed", ["trace.csv", "helper.py", "target.txt", "the code"])
def test_a_run_is_repeated_when_what_it_rests_on_changes(project, run, monkeypatch, changed):
    project("0", "target.txt")
    project(
        "from pathlib import Path\n"
        "TARGET = int(Path(__file__).with_name('target.txt').read_text())\n",
        "helper.py",
    )
    project(
        "import helper\nclass Mine:\n    def decide(self, seen):\n        return helper.TARGET\n",
        "mine.py",
    )
    file = project('policies = ["local", "mine.py:Mine"]\nseeds = 1\nfiles = ["target.txt"]')
    monkeypatch.setattr("sys.path", list(sys.path))
    before = run(file).table
    assert before["cost"][0] == before["cost"][1]
    if changed == "the code":
        monkeypatch.setattr(work, "code_version", lambda: "another")
    elif changed == "trace.csv":
        project((file.parent / changed).read_text() + "6,v9,0,0\n", changed)
    else:
        project("TARGET = 8" if changed == "helper.py" else "8", changed)
    after = run(file, overwrite=True)
    is_policys = changed in ("helper.py", "target.txt")
    assert after.summary["reused"] == is_policys
    assert (after.table["cost"][0] != after.table["cost"][1]) == is_policys


def test_a_file_that_changes_midway_spoils_no_stored_run(project, run, simulated, monkeypatch):
    file, counted = project(GRID), work.simulate

    def meddling(*arguments):
        with (file.parent / "trace.csv").open("a") as trace:
            trace.write("6,v9,0,0\n")
        return counted(*arguments)

    monkeypatch.setattr(work, "simulate", meddling)
    with pytest.raises(InputError, match=r"trace\.csv changed while the study ran"):
        run(file)


def test_a_failed_run_is_reported_and_gets_no_mean(wayside, project, run, simulated):
    project(FLAKY, "flaky.py")
    file = project('policies = ["rsu", "flaky.py:Flaky"]\nreference.policy = "rsu"')
    result = wayside("study", file, "--workers", 1, "--out", "out")
    assert result.status == 1
    assert "1 of 6 runs failed" in result.err
    assert "flaky.py, line 5, with RuntimeError: no luck <b>today</b>" in result.err
    assert result.err.count("a run failed, and the others go on") == 1
    failed = pl.read_csv("out/results.csv").filter(pl.col("error").is_not_null())
    assert failed.select("policy", "seed", "cost").rows() == [("Flaky", 1, None)]
    folder = file.parents[1] / "out"
    summary = json.loads((folder / "summary.json").read_text())
    assert [bool(cell["metrics"]) for cell in summary["cells"]] == [True, False]
    assert summary["changes"][0]["metrics"] == {}
    assert "<b>today" not in (folder / "report.html").read_text(encoding="utf-8")
    simulated.clear()
    run(file)
    assert simulated == [1]


def test_a_policy_that_fails_every_run_is_bad_input(project, run):
    project(FLAKY.replace("== 1", ">= 0"), "flaky.py")
    with pytest.raises(InputError, match=r"flaky\.py, line 5"):
        run(project('policies = ["flaky.py:Flaky"]'))


def test_a_study_whose_every_run_breaks_still_reports(project, run, monkeypatch):
    monkeypatch.setattr(work, "simulate", lambda *_: 1 / 0)
    result = run(project('policies = ["rsu"]\n[sweep]\nobjective.energy = [0, 1]'))
    assert len(result.summary["failures"]) == len(result.table) == 6
    assert result.table["error"][0].startswith("ZeroDivisionError")


def test_cases_lists_and_pins(project, run):
    file = project("""
        policies = ["local"]
        seeds = 1
        [sweep]
        rsus.count = [1, 2]
        pace = [
          { name = "=slow", vehicles.cpu_ghz = [1, 1.5] },
          { name = "hasty", "workload.types[0].deadline_s" = 0.001 },
        ]
    """)
    result = run(file, overrides={"rsus.count": 3})
    table = result.table
    assert table["rsus.count"].to_list() == [3, 3]
    assert table["vehicles.cpu_ghz"].to_list() == ["[1, 1.5]", None]
    assert table["workload.types[0].deadline_s"].to_list() == [None, 0.001]
    assert "'=slow" in (result.folder / "results.csv").read_text()


def test_names_from_files_stay_text_in_the_table(project, run):
    project(project("#").with_name("trace.csv").read_text(), "@trace.csv")
    project("class Mine:\n    def decide(self, seen): return 0\nglobals()['=A1'] = Mine", "mine.py")
    file = project("""
        policies = ["mine.py:=A1"]
        seeds = 1
        sweep.mobility.trace = ["@trace.csv"]
        sweep.case = [{ name = "+SUM(A1)" }]
    """)
    row = pl.read_csv(run(file).folder / "results.csv").row(0)
    assert row[:3] == ("'@trace.csv", "'+SUM(A1)", "'=A1")


def test_paths_start_at_the_file_and_overrides_at_the_working_folder(
    project, run, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    file = project('policies = ["rsu"]\nseeds = 1\nsweep.mobility.trace = ["trace.csv"]')
    first = run(file)
    again = run(file, overrides={"mobility.trace": "project/trace.csv"})
    assert again.summary["reused"] == 1
    assert first.table["mobility.trace"].to_list() == ["trace.csv"]


def test_the_bound_is_below_each_policy(project, run):
    table = run(project('policies = ["rsu", "local"]\nseeds = 2\nbound = true')).table
    assert (table["bound_cost"] <= table["cost"]).all()
    assert table["bound_cost"].n_unique() == 2
    assert sorted(table.columns[2:-2]) == sorted(metrics.of_policies(bound=True))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed = 3", "seed: unknown key. Did you mean seeds?"),
        ("sweep.rsus.cuont = [1]", "study.toml: rsus.cuont: unknown key. Did you mean count?"),
        ("sweep.rsus.count = [1, -1]", "study.toml: rsus.count: should be greater"),
        ("sweep.rsus.count = 8", "rsus.count needs a list"),
        ("sweep.rsus.count = [1, 1]", "lists a value twice"),
        ("sweep.seed = [1, 2]", "seed is no axis"),
        ("sweep.a = [{ slot_s = 1 }]", "with a name"),
        ("[sweep]\nslot_s = [1]\na = [{ name = 1, slot_s = 1 }]", "both set slot_s"),
        ("sweep.tasks = [{ name = 1 }]\npolicies = ['rsu']", "tasks is the name of a metric"),
        ('sweep."workload.types[9].share" = [1]', "entries 0 to 4"),
        ("sweep.mobility.trace = ['none.csv']", "none.csv does not exist"),
        ("sweep.mobility.trace = ['~no-such-user/a.csv']", "a.csv does not exist"),
        ("sweep.mobility.road.vehicles = [5, 9]", "reads mobility.trace in its place"),
        ("sweep.train.dqn.epsilon = [0.1]", "no policy here is trained"),
        ("policies = ['gredy']", "gredy is no policy"),
        ("policies = ['none.py:Mine']", "no Python file"),
        ("policies = ['rsu']\nreference.policy = 'local'", "policy is never local"),
        ("policies = ['rsu']\nmetrics = ['latency']", "Did you mean latency_s?"),
        ("pareto = ['cost', 'bound_gap']", "pareto: these runs have no bound_gap"),
        ("sweep.'^a.*$' = [{ name = 1 }]", "no name for an axis"),
        ("sweep.a = [{ name = [1] }]", "with a name"),
        (f"seeds = 1\nsweep.rsus.count = {list(range(3000))}", "3,000 points × 7 policies"),
        ("".join(f"sweep.a{n} = [{{ name = 1 }}]\n" for n in range(33)), "33 axes"),
        ("policies = ['rsu']\nset.start_s = 99", "nothing is left"),
        ("seeds = 3\ntraining_seeds = 2", "multiple of training_seeds"),
        (f"seeds = 1000\nsweep.rsus.count = {list(range(99))}", "over the limit"),
    ],
)
def test_bad_input_is_named(wayside, project, simulated, text, message):
    result = wayside("study", project(text), "--workers", 1)
    assert result.status == 2
    assert message in result.err
    assert "--set" not in result.err
    assert not simulated


def test_a_bad_override_is_blamed_on_itself(wayside, project):
    result = wayside("study", project(GRID), "--set", "cloud.coers=1")
    assert (result.status, result.err.split(": ")[1]) == (2, "--set cloud.coers")


def test_a_damaged_run_is_done_again(project, run, simulated, tmp_path, capsys):
    file = project(GRID)
    first = run(file).table.drop("wall_s")
    (store,) = (tmp_path / "out/.runs").iterdir()
    with closing(sqlite3.connect(store)) as database, database:
        change = """replace(record, '"cost":', '"cost":9')"""
        database.execute(f"UPDATE runs SET record = CAST({change} AS BLOB) WHERE rowid = 1")
    simulated.clear()
    assert_frame_equal(run(file).table.drop("wall_s"), first)
    assert len(simulated) == 1
    assert "damaged" in capsys.readouterr().err


def test_a_grid_past_the_limit_is_refused_before_it_is_laid_out(capped_wayside, project):
    axes = "".join(f"sweep.objective.w{n} = {list(range(1000))}\n" for n in range(30))
    result = capped_wayside("study", project(axes))
    assert result.status == 2
    assert "over the limit of 20,000" in result.err


def test_one_training_serves_an_axis_and_its_folder_is_a_policy(project, run):
    tiny = "rounds = 2, decisions_per_round = 40, updates_per_round = 2"
    file = project(f"""
        policies = ["ddrl"]
        seeds = 4
        training_seeds = 2
        train_across = ["rsus.count"]
        set.train = {{ validations = 2, validation_tasks = 30, ddrl = {{ {tiny} }} }}
        sweep.rsus.count = [1, 2]
    """)
    result = run(file)
    table = result.table
    assert table["training_seed"].to_list() == [0, 1] * 4
    assert table["trained"].n_unique() == 2
    assert [len(curve["steps"]) for curve in result.summary["curves"]] == [3, 3]
    folder = str(result.folder / table["trained"][1])
    given = run(project(f"policies = [{folder!r}]\nseeds = 2"), "given").table
    assert given["cost"][1] == table["cost"][5]
    pooled = f"policies = ['{result.folder}/policies/ddrl-*']\nseeds = 2\ntraining_seeds = 2"
    assert run(project(pooled), "pooled").table.select("policy", "training_seed").rows() == [
        ("ddrl", 0),
        ("ddrl", 1),
    ]
