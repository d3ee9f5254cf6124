import json
import shutil
import sys
from pathlib import Path

import pytest

from wayside.learning.actor_critic import ActorCritic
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
TRAIN += [f"--set={key}={value}" for key, value in SETTINGS.items()]


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return train("ctma-ac-paper", "ctma-ac", overrides=SETTINGS, out=tmp_path_factory.mktemp("a"))


@pytest.fixture
def stopped(wayside, monkeypatch):
    """A training stopped by Ctrl-C in its fifth round. `killed` is what a kill would have left."""
    update = ActorCritic.update

    def stop(learner, count):
        update(learner, count)
        if learner.round == 4:
            shutil.copytree("run", "killed")
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(ActorCritic, "update", stop)
        return wayside(*TRAIN)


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


@pytest.mark.parametrize("out", ["run", "killed"])
def test_a_stopped_training_resumes_to_the_same_policy(wayside, whole, stopped, out):
    assert stopped.status == 130
    assert "--out run" in stopped.err
    assert "has no policy.json" in wayside("compare", "ctma-ac-paper", "--policy", out).err
    resumed = wayside(*TRAIN, "--out", out)
    assert "Resuming after round 4 of 6" in resumed.err
    weights = "policy.safetensors"
    assert Path(out, weights).read_bytes() == (whole.folder / weights).read_bytes()
    summary = json.loads(Path(out, "summary.json").read_text())
    assert summary["validation"] == whole.summary["validation"]
    assert not Path(out, ".checkpoint").exists()
    assert "pass --overwrite" in wayside(*TRAIN, "--out", out).err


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
        (["--set", "train.dqn.updates=900"], "are under train.ctma_ac"),
        (["--set", "workload.rate_hz=1e-9", "--set", "workload.arrivals=poisson"], "no tasks"),
    ],
)
def test_bad_input_gets_one_message_and_no_folder(wayside, arguments, message):
    outcome = wayside(*TRAIN, *arguments)
    assert outcome.status == 2
    assert message in outcome.err
    assert not Path("run").exists()


def test_without_the_extra_the_install_command_is_given(wayside, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    assert 'pip install ".[learn]"' in wayside(*TRAIN).err
