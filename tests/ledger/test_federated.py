"""The ledger under `wayside federate`."""

import json
from dataclasses import replace

import numpy as np
import pytest

from wayside.errors import CheckError
from wayside.federation.checkpoint import Checkpoint
from wayside.federation.rounds import Federation
from wayside.ledger.overview import show
from wayside.ledger.payments import claim
from wayside.ledger.recorder import Recorder
from wayside.ledger.verification import verify
from wayside.studies.federate import federate

JOB = """
data = { kind = "npz", path = "points.npz", public_test = 0.1, public_validation = 0.1 }
model = { name = "linear" }
fleet = { vehicles = 12, rsus = 4 }
training = { rounds = 4, average_last = 0.5 }
ledger = { enabled = true }
"""
IN_THE_CLEAR = {"aggregation.protection": "none", "privacy.epsilon": float("inf")}


@pytest.fixture
def job(tmp_path):
    x = np.random.default_rng(0).normal(size=(1500, 4)).astype(np.float32)
    np.savez(tmp_path / "points.npz", x=x, y=(x.sum(axis=1) > 0).astype(int))
    (tmp_path / "job.toml").write_text(JOB)
    return tmp_path / "job.toml"


def test_a_run_is_recorded_verified_and_paid(wayside, job, tmp_path):
    run = wayside("federate", job, "--out", "out", "--set", "ledger.lying=[1]")
    summary = json.loads((tmp_path / "out" / "summary.json").read_text())
    ledger = summary["ledger"]
    pins = "--head", ledger["head"], "--validators", ",".join(ledger["validators"])
    assert pins[1] in run.out
    assert pins[3] in run.err
    assert wayside("ledger", "verify", "out", *pins).status == 0
    spent = [entry["epsilon"] for entry in ledger["entries"]]
    assert 0 == spent[0] < spent[1] < spent[2] < spent[3] < spent[4] == spent[5]
    assert 0 <= spent[5] - summary["epsilon"] < 1e-6
    assert ledger["entries"][4]["model"] != ledger["entries"][5]["model"]  # the late rounds' mean
    assert "Paid 1,000,000,000 wei" in wayside("ledger", "claim", "out").out
    report = (tmp_path / "out" / "report.html").read_text()
    assert all(each["pseudonym"] in report for each in ledger["vehicles"])
    assert f"{ledger['gas']['deploy']:,} gas" in report


def test_a_replaced_run_can_still_be_claimed(job, tmp_path):
    out, short = tmp_path / "out", {"training.rounds": 1}
    head = federate(job, overrides=short, out=out).summary["ledger"]["head"]
    (paid,) = claim(out, [0])
    federate(job, overrides=short | {"ledger.enabled": False}, out=out, overwrite=True)
    (kept,) = out.glob("ledger*")
    assert show(kept)["head"] == head
    assert sum(each.amount_wei for each in claim(kept)) == 10**9 - paid.amount_wei


@pytest.mark.parametrize(
    "overrides",
    [
        {"training.edge_rounds": 2, "defence.scoring": True, "fleet.dropout": 0.1},
        {"aggregation.group_size": 4, "defence.scoring": True},
        {"privacy.budget": "adaptive", "privacy.cloud_noise": 0.1},
        {"privacy.repeatable_noise": True},
        {"privacy.turns": 2},
    ],
)
def test_every_kind_of_run_verifies(job, tmp_path, overrides):
    result = federate(job, overrides=overrides, out=tmp_path / "out")
    assert verify(result.folder).rounds == result.summary["rounds"]


def test_a_run_that_opens_nothing_fails_and_still_verifies(job, tmp_path):
    with pytest.raises(CheckError, match="learned nothing"):
        federate(job, overrides={"fleet.dropout": 0.9}, out=tmp_path / "out")
    assert verify(tmp_path / "out").rounds == 4


def test_the_signed_terms_say_what_epsilon_means(wayside, job, tmp_path):
    result = federate(
        job, overrides={"privacy.noise": "shared", "privacy.delta": 1e-3}, out=tmp_path / "out"
    )
    stated = result.folder / "summary.json"
    stated.write_text(stated.read_text().replace("plus 0.001", "plus 1e-09"))
    verified = wayside("ledger", "verify", "out").out
    assert "e^2, plus 0.001" in verified
    assert "provided none of the vehicles join them" in verified


def test_a_record_does_not_show_who_shared_an_rsu(job, tmp_path):
    result = federate(job, overrides={"training.edge_rounds": 2}, out=tmp_path / "out")
    lines = json.loads((result.folder / "ledger/rounds/0001.json").read_bytes())["lines"]
    assert len({line["upload"] for line in lines}) == len(lines) == 12


def test_rejected_attackers_earn_nothing(job, tmp_path):
    attack = {"attack.vehicles": 2, "defence.scoring": True, "privacy.repeatable_noise": True}
    result = federate(job, overrides=IN_THE_CLEAR | attack, out=tmp_path / "out")
    vehicles = result.summary["ledger"]["vehicles"]
    assert [each["earned_wei"] for each in vehicles if not each["accepted"]] == [0, 0]
    amounts = [each.amount_wei for each in claim(result.folder)]
    assert sum(amounts) == 1_000_000_000
    assert len(set(amounts)) == 11  # scores differ


@pytest.mark.parametrize("doctored", ["weights", "result", "credit"])
def test_signers_catch_a_doctored_round(job, tmp_path, monkeypatch, doctored):
    honest = Federation.play

    def play(self, before):
        played = honest(self, before)
        if doctored == "credit":
            return replace(played, contributions=played.contributions[1:])
        cloud = replace(played.after.cloud, **{doctored: played.after.cloud.weights + 1e-3})
        return replace(played, after=replace(played.after, cloud=cloud))

    monkeypatch.setattr(Federation, "play", play)
    with pytest.raises(CheckError, match="round 1: no 3 of the 4 RSUs"):
        federate(job, out=tmp_path / "out")


def stop_at_call(patch, owner, name, number):
    """Interrupt the run just before that call of a method."""
    method, calls = getattr(owner, name), []

    def stopping(*arguments):
        calls.append(1)
        if len(calls) == number:
            raise KeyboardInterrupt
        return method(*arguments)

    patch.setattr(owner, name, stopping)


@pytest.mark.parametrize(
    ("owner", "name", "number"),
    [
        (Checkpoint, "save", 2),
        (Recorder, "commit", 2),
        (Recorder, "commit", 5),
        (Recorder, "export", 1),
    ],
)
def test_a_stopped_run_resumes(job, settings, node, tmp_path, owner, name, number):
    overrides = {"ledger.node": node, "ledger.key_file": settings.key_file}
    with pytest.MonkeyPatch.context() as patch:
        stop_at_call(patch, owner, name, number)
        with pytest.raises(KeyboardInterrupt):
            federate(job, overrides=overrides, out=tmp_path / "out")
    result = federate(job, overrides=overrides | {"ledger.timeout_s": 99}, out=tmp_path / "out")
    # A round that was charged but never stored costs the run its last one.
    assert verify(result.folder, node=node).rounds == (3 if owner is Checkpoint else 4)
    assert show(result.folder, node=node)["allotted_wei"] == 1_000_000_000


def test_a_vehicle_revoked_in_mid_run_is_asked_no_more(wayside, job, tmp_path):
    with pytest.MonkeyPatch.context() as patch:
        stop_at_call(patch, Federation, "play", 3)
        with pytest.raises(KeyboardInterrupt):
            federate(job, out=tmp_path / "out")
    assert wayside("ledger", "revoke", "out/.checkpoint/recording", "--vehicle", 5).status == 0
    vehicles = federate(job, out=tmp_path / "out").summary["ledger"]["vehicles"]
    assert [each["uploads"] for each in vehicles if each["revoked"]] == [2]


def test_three_rsus_cannot_spare_one(wayside, job, tmp_path):
    outcome = wayside(
        "federate", job, "--out", "out", "--set", "fleet.rsus=3", "--set", "ledger.down=[0]"
    )
    assert outcome.status == 2
    assert "use 4 RSUs or more" in outcome.err
    assert not (tmp_path / "out").exists()
