import itertools
import json
import math
import os
import sqlite3
from contextlib import closing, suppress

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn
from torch.utils.data import TensorDataset

from wayside.errors import CheckError, InputError
from wayside.federation.job import Job
from wayside.federation.models.saved import load_federated_model
from wayside.federation.rounds import Federation
from wayside.privacy import noise
from wayside.privacy.budget import BudgetStore
from wayside.studies.federate import federate


@pytest.fixture
def job(tmp_path, blobs):
    (x, y), (x_test, y_test) = (each.tensors for each in blobs())
    folder = tmp_path / "job"
    folder.mkdir()
    np.savez(folder / "blobs.npz", x=x, y=y, x_test=x_test, y_test=y_test)
    (folder / "net.py").write_text("import torch\ndef net():\n    return torch.nn.Linear(6, 3)\n")
    (folder / "job.toml").write_text(
        '[data]\nkind = "npz"\npath = "blobs.npz"\n[model]\nname = "net.py:net"\n'
        "[fleet]\nvehicles = 4\n[training]\nrounds = 3\nsampling_rate = 0.5\n"
    )
    return folder / "job.toml"


def test_the_result_folder_is_whole_and_holds_nothing_else(wayside, job, tmp_path, blobs):
    outcome = wayside("federate", job, "--out", "run")
    assert outcome.status == 0
    assert "Warning" not in outcome.err
    folder = tmp_path / "run"
    assert {entry.name for entry in folder.iterdir()} - {".lock"} == {
        *("job.toml", "manifest.json", "model.safetensors"),
        *("report.html", "rounds.parquet", "summary.json"),
    }
    summary = json.loads((folder / "summary.json").read_bytes())
    assert (summary["format"], summary["rounds"], summary["delta"]) == (1, 3, 1e-5)
    assert set(summary["mechanism"]) == {"sampling_rate", "noise_multiplier", "steps"}
    assert summary["guarantee"] in outcome.out
    assert "Epsilon spent" in (folder / "report.html").read_text()
    model, (x, y) = nn.Linear(6, 3), blobs()[1].tensors
    model.load_state_dict(safetensors.torch.load_file(folder / "model.safetensors"))
    assert (model(x).argmax(1) == y).float().mean() == pytest.approx(summary["accuracy"])
    assert wayside("federate", job, "--out", "run").status == 2
    assert wayside("federate", folder / "job.toml", "--out", "again").status == 0


def test_the_default_job_beats_same_as_now(wayside, tmp_path):
    quick = "--set", "training.rounds=8", "--set", "fleet.participation=0.12"
    outcome = wayside("federate", "--out", "run", *quick, "--set", "privacy.epsilon=4")
    summary = json.loads((tmp_path / "run/summary.json").read_bytes())
    assert summary["mae"] < summary["baseline"]["value"]
    assert "same as now" in outcome.out
    assert "all of any one vehicle's records" in summary["guarantee"]
    assert "the 10% of the data that the job marks public" in summary["guarantee"]
    assert "time and energy" in summary["guarantee"]
    assert "by simulated time" in (tmp_path / "run/report.html").read_text()


def test_the_forecaster_beats_same_as_now_on_los_angeles_speeds(shared, tmp_path):
    series = {"data.kind": "series", "data.path": str(shared / "data/la-speeds/los_speed.csv")}
    (tmp_path / "job.toml").write_text('[aggregation]\nprotection = "none"\n')
    settings = series | {"data.public_test": 0.2, "training.rounds": 20}
    settings["privacy.repeatable_noise"] = True
    summary = federate(tmp_path / "job.toml", overrides=settings, out=tmp_path / "run").summary
    assert summary["mae"] < summary["baseline"]["value"]


def test_python_users_bring_a_module_and_datasets(tmp_path, blobs):
    model = nn.Sequential(nn.Linear(6, 8), nn.GroupNorm(2, 8), nn.Linear(8, 3))
    before = model[0].weight.clone()
    settings = {"training.rounds": 4, "privacy.epsilon": math.inf, "training.learning_rate": 0.2}
    result = federate(overrides=settings, model=model, data=blobs(), out=tmp_path / "run")
    x, y = blobs()[1].tensors
    assert (result.model(x).argmax(1) == y).float().mean() > 0.9
    assert model[0].weight.equal(before)
    assert result.summary["epsilon"] is None


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("privacy.epsilom=1", "Did you mean epsilon?"),
        ("privacy.epsilon=nan", "privacy.epsilon"),
        ("model.name=resnet", "Choose cnn"),
        ("model.name=cnn", "needs images"),
        ("model.name=job/net.py:Absent", "defines no 'Absent'"),
        ("model.name=absent.py:Net", "does not exist"),
        ("scenario=town", "no such preset"),
    ],
)
def test_bad_input_gets_one_message(wayside, job, assignment, message):
    outcome = wayside("federate", job, "--set", assignment)
    assert (outcome.status, outcome.err.count("\n")) == (2, 1)
    assert message in outcome.err


def test_the_audit_keeps_to_its_own_folder_and_fails_a_false_claim(
    wayside, job, tmp_path, monkeypatch
):
    assert "Claimed    epsilon at most" in wayside("federate", job, "--audit", "--out", "a").out
    assert not (tmp_path / "a/model.safetensors").exists()
    wayside("federate", job, "--out", "run")
    assert wayside("federate", job, "--audit", "--out", "run", "--overwrite").status == 2
    monkeypatch.setattr(noise, "discrete_gaussian", lambda _, count, __: np.zeros(count, int))
    assert wayside("federate", job, "--audit", "--set", "privacy.epsilon=0.5").status == 1


class Killed(BaseException):
    pass


@pytest.fixture
def kill(monkeypatch):
    """Stops a run at the `at`-th point around a charge, a release or a write. Counts releases."""
    state = {"at": math.inf, "releases": 0}

    def point():
        state["at"] -= 1
        if state["at"] == 0:
            raise Killed

    def guard(owner, name):
        real = getattr(owner, name)

        def guarded(*arguments):
            point()
            result = real(*arguments)
            state["releases"] += name == "_train"
            point()
            return result

        monkeypatch.setattr(owner, name, guarded)

    guard(BudgetStore, "charge")
    guard(Federation, "_train")
    guard(os, "fsync")
    monkeypatch.setattr("wayside.report.federation.write_report", lambda _: point())
    return state


def stored_steps(out):
    if not (out / ".checkpoint/budget.sqlite").exists():
        return 0
    with closing(sqlite3.connect(out / ".checkpoint/budget.sqlite")) as db:
        return db.execute("SELECT max(cost) FROM spent").fetchone()[0] or 0


def test_a_kill_at_any_point_never_lowers_the_epsilon_spent(job, tmp_path, kill):
    settings = {"aggregation.protection": "none", "training.rounds": 2, "privacy.turns": 3}
    for point in itertools.count(1):
        out = tmp_path / f"run{point}"
        kill.update(at=point, releases=0)
        with suppress(Killed):
            federate(job, overrides=settings, out=out)
        if kill["at"] > 0:
            break
        assert not (out / "summary.json").exists()
        spent = stored_steps(out)
        assert spent >= kill["releases"]
        summary = federate(job, overrides=settings, out=out, overwrite=point % 2 == 0).summary
        assert summary["rounds"] == 2
        assert max(spent, kill["releases"]) <= summary["mechanism"]["steps"] <= 3
        assert "earlier_runs" not in summary
    assert point > 20  # eight points to start, ten a round, and one at the report


def test_a_resumed_run_ends_as_an_unbroken_one(job, tmp_path, kill):
    settings = {"privacy.repeatable_noise": True, "training.average_last": 1.0}
    whole = federate(job, overrides=settings, out=tmp_path / "whole")
    kill["at"] = 29
    with pytest.raises(Killed):
        federate(job, overrides=settings, out=tmp_path / "broken")
    with pytest.raises(InputError, match="unfinished run of another job"):
        federate(job, overrides=settings | {"privacy.epsilon": 9.0}, out=tmp_path / "broken")
    resumed = federate(job, overrides=settings, out=tmp_path / "broken")
    assert torch.equal(resumed.model.weight, whole.model.weight)
    assert resumed.summary == whole.summary


@pytest.mark.parametrize("unit", ["record", "vehicle"])
def test_a_run_does_not_resume_on_records_that_would_be_dealt_anew(job, tmp_path, kill, unit):
    arrays = dict(np.load(job.parent / "blobs.npz"))
    owners = {"owner": np.arange(600) % 4} if unit == "vehicle" else {}
    np.savez(job.parent / "blobs.npz", **arrays, **owners)
    kill["at"] = 20
    with pytest.raises(Killed):
        federate(job, overrides={"privacy.unit": unit}, out=tmp_path / "run")
    fewer = {"x": arrays["x"][1:], "y": arrays["y"][1:]}
    np.savez(
        job.parent / "blobs.npz", **arrays | ({"owner": owners["owner"] + 1} if owners else fewer)
    )
    with pytest.raises(InputError, match="or on other data"):
        federate(job, overrides={"privacy.unit": unit}, out=tmp_path / "run")


@pytest.mark.parametrize("name", ["budget.sqlite", "rounds.jsonl", "runs.txt"])
def test_a_checkpoint_with_a_part_gone_is_not_a_fresh_budget(job, tmp_path, kill, name):
    kill["at"] = 19
    with pytest.raises(Killed):
        federate(job, out=tmp_path / "run")
    (tmp_path / "run/.checkpoint" / name).unlink()
    with pytest.raises(InputError, match="cannot resume"):
        federate(job, out=tmp_path / "run")


def test_every_run_that_a_folder_has_held_counts_towards_the_stated_total(job, tmp_path, kill):
    def run(epsilon, stop_at=math.inf):
        kill["at"] = stop_at
        with suppress(Killed):
            return federate(
                job, overrides={"privacy.epsilon": epsilon}, out=tmp_path / "run", overwrite=True
            )

    assert "earlier_runs" not in run(1.0).summary
    run(2.0, stop_at=19)  # set aside by the next, after a round
    run(50.0, stop_at=9)  # stopped before its first charge
    run(4.0, stop_at=19)
    summary = run(4.0).summary  # resumed, and so counted once
    assert [each["epsilon"] for each in summary["earlier_runs"]] == pytest.approx([1, 2], rel=2e-3)
    total = float(summary["guarantee"].rpartition("at most epsilon ")[2].split()[0])
    assert 6.99 < total <= 7
    assert summary["guarantee"].endswith("delta 3e-05.")
    assert len(list(tmp_path.glob("run/.checkpoint.*/state"))) == 1
    run(math.inf)
    assert "no guarantee is known for them together" in run(1.0).summary["guarantee"]


def test_a_run_still_counts_once_its_model_is_moved_away(job, tmp_path):
    (federate(job, out=tmp_path / "run").folder / "model.safetensors").unlink()
    assert len(federate(job, out=tmp_path / "run", overwrite=True).summary["earlier_runs"]) == 1


def test_a_kill_while_a_run_is_set_aside_does_not_forget_it(job, tmp_path, kill, monkeypatch):
    def killed(_):
        raise Killed

    kill["at"] = 19
    with pytest.raises(Killed):
        federate(job, out=tmp_path / "run")
    with monkeypatch.context() as patch:
        patch.setattr("wayside.federation.checkpoint.warn", killed)
        with pytest.raises(Killed):
            federate(job, overrides={"seed": 1}, out=tmp_path / "run", overwrite=True)
    summary = federate(job, overrides={"seed": 2}, out=tmp_path / "run").summary
    assert [each["epsilon"] for each in summary["earlier_runs"]] == [2]


@pytest.mark.parametrize(
    ("unit", "change", "adds_up"),
    [
        ("record", {"seed": 1}, True),
        ("record", {"data.history": 3}, False),
        ("vehicle", {"data.history": 3, "seed": 1}, True),
        ("vehicle", {"fleet.vehicles": 3}, False),
    ],
)
def test_epsilons_add_up_only_for_units_that_are_cut_alike(tmp_path, unit, change, adds_up):
    file = tmp_path / "series.csv"
    np.savetxt(file, np.random.default_rng(0).random((100, 4)), "%f", ",", header="a,b,c,d")
    settings = {"data.kind": "series", "data.path": str(file), "data.public_test": 0.3}
    settings |= {"training.rounds": 1, "privacy.unit": unit, "training.sampling_rate": 1.0}
    federate(Job(), overrides=settings, out=tmp_path / "run")
    summary = federate(
        Job(), overrides=settings | change, out=tmp_path / "run", overwrite=True
    ).summary
    assert ("kept private, together they spend at most" in summary["guarantee"]) == adds_up


def test_a_cap_on_records_does_not_hide_that_they_would_be_dealt_anew(make_setup, blobs):
    def identity(records):
        return make_setup(data=blobs(records), data__records_per_vehicle=5).identity()

    assert identity(600) == identity(600) != identity(601)


def test_a_job_that_failed_before_it_spent_anything_does_not_hold_its_folder(job, tmp_path, kill):
    kill["at"] = 9
    with pytest.raises(Killed):
        federate(job, out=tmp_path / "run")
    assert "earlier_runs" not in federate(job, overrides={"seed": 1}, out=tmp_path / "run").summary


def test_a_run_whose_sums_are_all_spoilt_stops_fails_and_keeps_the_earlier_model(
    wayside, job, tmp_path
):
    wayside("federate", job, "--out", "run")
    model = (tmp_path / "run/model.safetensors").read_bytes()
    attack = "--set=attack.vehicles=1", "--set=attack.scale=1000", "--set=training.rounds=80"
    outcome = wayside("federate", job, "--out", "run", "--overwrite", *attack)
    assert (outcome.status, outcome.out) == (1, "")
    assert "Set aggregation.group_size" in outcome.err
    summary = json.loads((tmp_path / "run/summary.json").read_bytes())
    assert "learned nothing" in summary["failure"]
    assert "This run failed" in (tmp_path / "run/report.html").read_text()
    assert summary["rounds"] == summary["mechanism"]["steps"] == 20
    assert [kept.read_bytes() for kept in tmp_path.glob("run/model.*.safetensors")] == [model]
    mend = "--set=aggregation.group_size=3", "--set=fleet.vehicles=6", "--set=training.rounds=21"
    assert wayside("federate", job, *attack, *mend).status == 0


def test_a_run_in_which_no_sum_opens_fails(job, tmp_path):
    with pytest.raises(CheckError, match=r"learned nothing.*fleet\.dropout"):
        federate(job, overrides={"fleet.dropout": 0.99}, out=tmp_path / "run")


def test_a_model_that_is_no_better_than_a_constant_says_so(tmp_path, capsys):
    records = TensorDataset(torch.zeros(100, 2), torch.arange(100.0))
    settings = {"training.rounds": 2, "model.name": "linear"}
    summary = federate(
        None, overrides=settings, data=(records, records), out=tmp_path / "run"
    ).summary
    assert summary["baseline"] == {"name": "the median", "value": 25}
    assert 'no better than the guess "the median"' in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "shape"),
    [("mlp", (5,)), ("forecaster", (5,)), ("cnn", (1, 16, 16)), ("scatter", (3, 8, 8))],
)
def test_a_built_in_model_is_read_back_from_its_folder(tmp_path, name, shape):
    x = 3 + torch.rand(30, *shape)
    records = TensorDataset(x, torch.rand(30) if len(shape) == 1 else torch.arange(30) % 3)
    settings = {"training.rounds": 1, "model.name": name, "aggregation.protection": "none"}
    result = federate(None, overrides=settings, data=(records, records), out=tmp_path / "run")
    assert load_federated_model(result.folder)(x).equal(result.model(x))


def test_reading_a_model_back_runs_no_code_that_the_folder_names(job, tmp_path):
    with pytest.raises(InputError, match="the model is your own"):
        load_federated_model(federate(job, out=tmp_path / "run").folder)


@pytest.mark.parametrize("settings", [{}, {"privacy.unit": "vehicle"}])
def test_a_model_of_one_target_may_return_a_flat_vector(tmp_path, settings):
    class Flat(nn.Linear):
        def forward(self, x):
            return super().forward(x).squeeze()

    records = TensorDataset(x := torch.rand(257, 2), x.sum(1))
    settings = settings | {"training.rounds": 2, "privacy.repeatable_noise": True}
    flat, column = Flat(2, 1), nn.Linear(2, 1)
    column.load_state_dict(flat.state_dict())
    one, other = (
        federate(
            None, overrides=settings, model=model, data=(records, records), out=tmp_path / name
        )
        for name, model in (("flat", flat), ("column", column))
    )
    assert one.summary["mae"] == pytest.approx(other.summary["mae"], rel=1e-4)


@pytest.mark.parametrize(
    ("made", "message"),
    [("Typo()", "net.py, line 4, with AttributeError"), ("torch.nn.LazyLinear(3)", "lazy layer")],
)
def test_a_faulty_model_gets_one_message(wayside, job, made, message):
    (job.parent / "net.py").write_text(
        "import torch\nclass Typo(torch.nn.Module):\n    def forward(self, x):\n"
        "        return self.layre(x)\n"
        f"def net():\n    model = {made}\n    model.layer = torch.nn.Linear(6, 3)\n    return model"
    )
    outcome = wayside("federate", job)
    assert outcome.status == 2
    assert message in outcome.err
