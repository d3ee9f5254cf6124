import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from wayside.cli import main

settings.register_profile(
    "seeded", derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.register_profile(
    "fuzz", settings.get_profile("seeded"), derandomize=False, max_examples=1000
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    """The folder of outside data beside the checkout. Tests that need it skip without it."""
    folder = Path(__file__).parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("the shared data folder is absent")
    return folder


@pytest.fixture(scope="session", autouse=True)
def _private_folders(tmp_path_factory):
    """Keep the tests out of the user's own cache, and their ledger keys out of the user's data."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WAYSIDE_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("XDG_DATA_HOME", str(tmp_path_factory.mktemp("data")))
        yield


@dataclass
class Outcome:
    status: int
    out: str
    err: str


@pytest.fixture
def wayside(monkeypatch, capsys, tmp_path):
    """Run the command line in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["wayside", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return Outcome(stop.value.code or 0, *capsys.readouterr())

    return run


_CAPPED = """
import resource, sys
resource.setrlimit(resource.RLIMIT_DATA, ({bytes}, {bytes}))
resource.setrlimit(resource.RLIMIT_CPU, ({cpu_s}, {cpu_s}))
from wayside.cli import main
main()
"""


@pytest.fixture
def capped_wayside(tmp_path):
    """Run the command line in a process that may take 1.5 GB, and is killed if it works long."""

    def run(*arguments):
        program = _CAPPED.format(bytes=1_500_000_000, cpu_s=30)
        done = subprocess.run(
            [sys.executable, "-c", program, *map(str, arguments)],
            cwd=tmp_path,
            env=os.environ | {"POLARS_MAX_THREADS": "2", "OMP_NUM_THREADS": "1"},
            capture_output=True,
            text=True,
        )
        return Outcome(done.returncode, done.stdout, done.stderr)

    return run
