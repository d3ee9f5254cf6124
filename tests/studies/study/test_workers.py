import inspect
import sys

import pytest
from distributed import Client
from polars.testing import assert_frame_equal

from wayside.errors import InputError
from wayside.studies import cluster as clusters
from wayside.studies.cores import count_workers
from wayside.studies.study import run as module
from wayside.studies.study.run import study

MORTAL = """
import os, pathlib, signal
import aim

class Mortal:
    def reset(self, seed):
        curse = pathlib.Path({curse!r})
        if seed == 5 and curse.exists():
            if curse.read_text() == "once":
                curse.unlink()
            os.kill(os.getpid(), signal.SIGKILL)

    def decide(self, observation):
        return aim.TARGET
"""


@pytest.fixture
def mortal(project, tmp_path, monkeypatch):
    """A study, its table from one process, and a file that makes seed 5 kill its process."""
    monkeypatch.setattr(module, "write_paper", lambda folder: None)
    monkeypatch.setattr("sys.path", list(sys.path))
    curse = tmp_path / "curse"
    project(MORTAL.format(curse=str(curse)), "mortal.py")
    project("TARGET = 3", "aim.py")
    file = project('policies = ["random", "mortal.py:Mortal", "rsu"]\nseeds = 12')
    return file, study(file, workers=1, out=tmp_path / "alone").table.drop("wall_s"), curse


def bar_folder(folder):
    """Make this process unable to open anything in `folder`, as if it were on another machine."""

    def refuse(event, arguments):
        if event == "open" and str(arguments[0]).startswith(folder):
            raise FileNotFoundError(arguments[0])

    sys.addaudithook(refuse)


def test_a_cluster_gives_the_same_table_with_no_shared_disk_and_a_worker_killed(
    mortal, cluster, project, tmp_path
):
    file, alone, curse = mortal
    with Client(cluster, set_as_default=False) as client:
        namespace = {"sys": sys}
        exec(inspect.getsource(bar_folder), namespace)  # workers cannot import this file
        client.run(namespace["bar_folder"], str(file.parent))
        curse.write_text("once")
        result = study(file, scheduler=cluster.scheduler_address, out=tmp_path / "cluster")
        assert not curse.exists()
        assert_frame_equal(result.table.drop("wall_s"), alone, check_exact=True)

        project("TARGET = 0 + 0", "aim.py")
        overrides = {"policies": ["local", f"{file.parent}/mortal.py:Mortal"], "seeds": 2}
        again = study(
            file, overrides=overrides, scheduler=cluster.scheduler_address, out=tmp_path / "again"
        )
        assert again.table["cost"][:2].to_list() == again.table["cost"][2:].to_list()
        assert not list(tmp_path.parent.glob("workers*/**/trace.csv"))


@pytest.mark.skipif(count_workers(None) < 2, reason="with one core, runs stay in this process")
def test_on_local_cores_only_the_run_that_crashes_fails(mortal, tmp_path):
    file, alone, curse = mortal
    curse.write_text("always")
    result = study(file, workers=2, out=tmp_path / "cores")
    (failure,) = result.summary["failures"]
    assert (failure["place"]["policy"], failure["seed"]) == ("Mortal", 5)
    assert "died" in failure["error"]
    good = result.table["error"].is_null()
    assert_frame_equal(result.table.drop("wall_s").filter(good), alone.filter(good))


def test_workers_with_other_code_are_refused(project, cluster, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(clusters, "code_version", lambda: "wayside 0")
        with pytest.raises(InputError, match="A worker has other code"):
            study(project("seeds = 1"), scheduler=cluster.scheduler_address, out=tmp_path / "out")


def test_a_bad_address_is_bad_input(wayside, project):
    result = wayside("study", project("seeds = 1"), "--scheduler", "nonsense://")
    assert result.status == 2
    assert "--scheduler nonsense" in result.err
