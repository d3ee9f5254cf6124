import textwrap

import pytest
from distributed import LocalCluster

TRACE = "time,vehicle,x,y\n" + "".join(
    f"{time},v{car},{40 * car + 10 * time},{3 * car}\n" for time in range(7) for car in range(4)
)
SCENARIO = """
duration_s = 4
mobility.trace = "trace.csv"
rsus.count = 2
workload.rate_hz = 2
"""


@pytest.fixture
def project(tmp_path):
    """A folder with a small scenario, and a function that writes files and studies into it."""
    folder = tmp_path / "project"
    folder.mkdir()

    def write(text, name="study.toml"):
        head = 'scenario = "small.toml"\n' * (name == "study.toml")
        (folder / name).write_text(head + textwrap.dedent(text), encoding="utf-8")
        return folder / name

    write(TRACE, "trace.csv")
    write(SCENARIO, "small.toml")
    return write


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    """A scheduler and two worker processes, on loopback. A worker that dies is replaced."""
    with LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        local_directory=str(tmp_path_factory.mktemp("workers")),
    ) as started:
        yield started
