import errno
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given

from tests.damage import damaged_bytes, share_of_examples
from wayside.errors import InputError
from wayside.learning.actor_critic import ActorCritic
from wayside.learning.checkpoint import Checkpoint
from wayside.studies.compare import compare
from wayside.studies.train import train

SETTINGS = {
    "duration_s": 6,
    "train.validations": 3,
    "train.validation_tasks": 60,
    "train.test_tasks": 180,
    "train.checkpoint_s": 0,
    "train.ctma_ac.decisions": 1200,
    "train.ctma_ac.updates": 30,
    "train.ctma_ac.rounds": 6,
    "train.ctma_ac.episodes_at_once": 2,
}
TRAIN = ["train", "ctma-ac-paper", "--algo", "ctma-ac", "--out", "run"]
BIG_BATCH = "--set=train.ctma_ac.batch_size=8192"
TRAIN += [f"--set={key}={value}" for key, value in SETTINGS.items()]


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return train("ctma-ac-paper", "ctma-ac", overrides=SETTINGS, out=tmp_path_factory.mktemp("a"))


@pytest.fixture
def stopped(wayside, monkeypatch):
    """A training that got Ctrl-C's signal in its fifth round."""
    update = ActorCritic.update

    def stop(learner, count):
        update(learner, count)
        if learner.round == 4:
            signal.raise_signal(signal.SIGINT)

    usual = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    with monkeypatch.context() as patch:
        patch.setattr(ActorCritic, "update", stop)
        outcome = wayside(*TRAIN)
    signal.signal(signal.SIGINT, usual)
    return outcome


def test_the_folder_holds_the_policy_that_validated_best_and_was_tested(whole, tmp_path):
    validation, test = whole.summary["validation"], whole.summary["test"]
    assert [point["decisions"] for point in validation["curve"]] == [0, 400, 800, 1200]
    assert validation["kept"] == min(validation["curve"], key=lambda point: point["cost"])
    assert (validation["seeds"], test["seeds"]) == ([1000], [0, 1, 2])
    again = compare(
        whole.folder / "scenario.toml", [str(whole.folder)], bound=False, out=tmp_path / "again"
    )
    tested = test["policies"]["ctma-ac"]["cost"]
    assert again.summary["policies"][whole.folder.name]["cost"] == tested
    assert f"{tested['mean']:.4f}" in (whole.folder / "report.html").read_text(encoding="utf-8")


def test_the_saved_input_repeats_the_training(whole, tmp_path):
    scenario, settings = whole.folder / "scenario.toml", whole.folder / "training.toml"
    again = train(scenario, "ctma-ac", settings=settings, out=tmp_path / "again")
    assert again.summary["validation"] == whole.summary["validation"]


def assert_resumes(wayside, whole, after_round):
    assert "has no policy.json" in wayside("compare", "ctma-ac-paper", "--policy", "run").err
    assert f"Resuming after round {after_round} of 6" in wayside(*TRAIN).err
    weights = "policy.safetensors"
    assert Path("run", weights).read_bytes() == (whole.folder / weights).read_bytes()
    summary = json.loads(Path("run/summary.json").read_text())
    assert summary["validation"] == whole.summary["validation"]
    assert not Path("run/.checkpoint").exists()
    assert "pass --overwrite" in wayside(*TRAIN).err


def test_a_stopped_training_resumes_to_the_same_policy(wayside, whole, stopped):
    assert stopped.status == 130
    assert "--out run" in stopped.err
    assert_resumes(wayside, whole, 4)


PAUSING = """
import sys
from wayside.cli import main
from wayside.learning.actor_critic import ActorCritic

update = ActorCritic.update
def pause(learner, count):
    update(learner, count)
    if learner.round == 4:
        print("paused", flush=True)
        sys.stdin.read()
ActorCritic.update = pause
main()
"""


def test_a_training_shuts_out_a_second_and_resumes_once_it_is_killed(wayside, whole):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", PAUSING, *TRAIN], **pipes) as first:
        assert first.stdout.readline() == "paused\n"
        second = wayside(*TRAIN, "--overwrite")
        first.kill()
    assert "another run is writing here" in second.err
    assert_resumes(wayside, whole, 4)


def test_a_full_disk_leaves_the_last_checkpoint(wayside, whole, monkeypatch):
    save = Checkpoint.save

    def no_room(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def fill_disk(checkpoint, learner, history, best):
        if history.rounds == 3:
            patch.setattr(os, "fsync", no_room)
        save(checkpoint, learner, history, best)

    with monkeypatch.context() as patch:
        patch.setattr(Checkpoint, "save", fill_disk)
        assert "No space left" in wayside(*TRAIN).err
    assert_resumes(wayside, whole, 2)


def test_a_checkpoint_with_any_damage_is_refused(stopped):
    file = Path("run/.checkpoint")
    saved = file.read_bytes()

    @share_of_examples(0.3)
    @given(damaged_bytes(saved).filter(lambda data: data != saved))
    def check(data):
        file.write_bytes(data)
        with pytest.raises(InputError, match="is damaged"):
            Checkpoint(file, {}).resume(None, or_discard=False)

    check()


def test_another_training_s_checkpoint_is_kept_unless_overwritten(wayside, stopped):
    checkpoint = Path("run/.checkpoint").read_bytes()
    for change, named in (("--seed=1", "seed"), ("--set=rsus.cores=2", "scenario")):
        refused = wayside(*TRAIN, change)
        assert refused.status == 2
        assert f"differs in its {named}" in refused.err
    assert Path("run/.checkpoint").read_bytes() == checkpoint
    Path("run/.checkpoint").write_bytes(checkpoint[:-10])
    assert "is damaged" in wayside(*TRAIN).err
    afresh = wayside(*TRAIN, "--overwrite")
    assert (afresh.status, "Resuming" in afresh.err) == (0, False)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--algo", "ppo"], "give one of ctma-ac"),
        (["--seed", -1], "--seed -1"),
        (["--settings", "nothing"], "no such preset (ctma-ac-paper"),
        (["--set", "train.ctma_ac.update=9"], "Did you mean updates?"),
        (["--set", "train.ctma_ac.updates=2"], "Lower rounds"),
        (["--set", "train.validations=1000000000"], "train.validations"),
        (["--set", "train.ctma_ac.pool_size=10000000"], "pool_size"),
        (["--set=train.ctma_ac.hidden=[1024,1024,1024]", BIG_BATCH], "limit of 200,000,000"),
        (["--set", "train.dqn.updates=900"], "are under train.ctma_ac"),
        (["--set", "workload.rate_hz=1e-9", "--set", "workload.arrivals=poisson"], "no tasks"),
    ],
)
def test_bad_input_gets_one_message_and_no_folder(wayside, arguments, message):
    outcome = wayside(*TRAIN, *arguments)
    assert outcome.status == 2
    assert message in outcome.err
    assert not Path("run").exists()


def test_networks_past_the_limit_are_refused_before_they_are_made(capped_wayside):
    huge = f"--set=train.ddrl.hidden={[1024] * 8}", "--set=train.ddrl.networks=64"
    outcome = capped_wayside("train", "ctma-ac-paper", "--algo", "ddrl", *huge)
    assert outcome.status == 2
    assert "weights, past the limit of 10,000,000" in outcome.err


def test_without_the_extra_the_install_command_is_given(wayside, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    assert 'pip install ".[learn]"' in wayside(*TRAIN).err
