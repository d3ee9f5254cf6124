import sys

import numpy as np
import pytest

from wayside import config
from wayside.federation.job import Job
from wayside.studies.federate import federate
from wayside.studies.study import metrics
from wayside.studies.study import run as module
from wayside.studies.study.run import study
from wayside.torch_state import one_thread

JOB = """
data = { kind = "npz", path = "blobs.npz" }
model.name = "model.py:Model"
fleet = { vehicles = 12, dropout = 0.1 }
training = { rounds = 3, sampling_rate = 0.5 }
privacy = { epsilon = 8.0, unit = "vehicle", repeatable_noise = true }
aggregation.group_size = 4
"""
MODEL = """
import os, pathlib, signal, torch

class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.drop, self.layer = torch.nn.Dropout(0.1), torch.nn.Linear(3, 3)
        self.home = os.getpid()

    def forward(self, x):
        curse = pathlib.Path({curse!r})
        if os.getpid() != self.home and curse.exists():
            curse.unlink(missing_ok=True)
            os.kill(os.getpid(), signal.SIGKILL)
        return self.layer(self.drop(x))
"""


@pytest.fixture
def job(project, tmp_path, monkeypatch):
    monkeypatch.setattr("sys.path", list(sys.path))
    file = project(JOB, "job.toml")
    project(MODEL.format(curse=str(tmp_path / "curse")), "model.py")
    y = np.arange(360) % 3
    x = np.random.default_rng(0).normal(size=(360, 3)) + 4 * np.eye(3)[y]
    np.savez(
        file.parent / "blobs.npz", x_train=x[60:], y_train=y[60:], x_test=x[:60], y_test=y[:60]
    )
    with one_thread():
        yield file


def test_a_job_on_a_cluster_gives_the_same_model_though_a_worker_dies(job, cluster, tmp_path):
    alone = federate(job, out=tmp_path / "alone")
    (tmp_path / "curse").touch()
    spread = federate(job, scheduler=cluster.scheduler_address, out=tmp_path / "spread")
    assert not (tmp_path / "curse").exists()
    assert spread.summary == alone.summary
    models = [(each.folder / "model.safetensors").read_bytes() for each in (alone, spread)]
    assert models[0] == models[1]


def test_a_study_of_a_job_gives_what_federate_does(job, project, tmp_path, monkeypatch):
    monkeypatch.setattr(module, "write_paper", lambda folder: None)
    file = project('job = "job.toml"\nseeds = 2\nsweep.fleet.dropout = [0, 0.3]', "jobs.toml")
    result = study(file, workers=1, out=tmp_path / "study")
    last = result.table.row(-1, named=True)
    alone = federate(
        job, overrides={"fleet.dropout": 0.3, "seed": 1}, out=tmp_path / "alone"
    ).summary
    assert (last["fleet.dropout"], last["seed"]) == (0.3, 1)
    assert last["accuracy"] == alone["accuracy"]
    assert last["dropout_rate"] == pytest.approx(alone["uploads"]["failed"] / 36)
    assert result.table["dropout_rate"][0] == 0
    assert result.summary["curves"][0]["steps"] == [1, 2, 3]
    expected = set(metrics.of_job(config.load(Job, job))) - {"mae"}
    assert set(result.table.columns[3:-2]) == expected


def test_a_run_that_trains_nothing_is_marked_and_leaves_no_keys(
    job, project, tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr(module, "write_paper", lambda folder: None)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    text = 'job = "job.toml"\nseeds = 1\nset.ledger.enabled = true\n'
    file = project(text + "sweep.defence.max_step = [1e-6, 1e3]", "jobs.toml")
    assert study(file, workers=1, out=tmp_path / "study").table["untrained"].to_list() == [1, 0]
    assert "no upload reached the model" in capsys.readouterr().err
    assert [each.name for each in (tmp_path / "data").rglob("*")] == ["wayside", "ledger-keys"]
