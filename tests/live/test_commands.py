"""The commands: identities, bad input, the example and the testbed."""

import asyncio
import errno
import json
import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.live.site import HERE, Site, write_scenario
from wayside.errors import InputError
from wayside.files import write_whole
from wayside.live import authority
from wayside.live.credentials import Credentials
from wayside.live.edge import Edge
from wayside.live.testbed.calibration import calibrate
from wayside.scenario.stage import load_scenario

EXAMPLE = Path(__file__).parents[2] / "examples" / "live_vehicle.py"


def test_issue_and_revoke(wayside, dead_url):
    assert "Founded" in wayside("identity", "issue", "controller", "main", "--out", "main").out
    assert wayside("identity", "issue", "rsu", "Straße 1", "--out", "rsu").status == 0
    controller, rsu = Credentials("main"), Credentials("rsu")
    assert str(controller.trust.identify(rsu.holder.der, rsu.holder.not_after_s)) == "rsu Straße 1"
    assert {key.stat().st_mode & 0o777 for key in Path().glob("*/*key.pem")} == {0o600}

    unheard = wayside("identity", "revoke", "rsu", "Straße 1", "--controller", dead_url)
    assert (unheard.status, "has not got the list" in unheard.err) == (1, True)
    for folder in ("main", "rsu"):
        Path(folder, "revoked.pem").write_bytes(Path("authority/revoked.pem").read_bytes())
    controller.reread_revocations()
    assert controller.trust.revoked == {rsu.holder.serial}
    with pytest.raises(InputError, match="revoked"):
        Credentials("rsu")


@pytest.mark.parametrize("failing_write", range(5))
def test_a_full_disk_spoils_no_credentials(tmp_path, monkeypatch, failing_write):
    def issue_and_fail():
        writes = iter(range(99))

        def write(*arguments):
            if next(writes) == failing_write:
                raise OSError(errno.ENOSPC, "No space left on device")
            write_whole(*arguments)

        with monkeypatch.context() as patch:
            patch.setattr(authority, "write_whole", write)
            with pytest.raises(OSError, match="No space"):
                authority.issue(*arguments)

    arguments = tmp_path / "authority", "vehicle", "car", tmp_path / "car"
    issue_and_fail()
    serial = Credentials(authority.issue(*arguments)).holder.serial
    issue_and_fail()
    assert Credentials(tmp_path / "car").holder.serial == serial


def test_an_rsu_has_its_sites_own_hardware_also_in_the_testbed(tmp_path):
    scenario = write_scenario(tmp_path)
    (tmp_path / "sites.csv").write_text("id,x_m,y_m,cores,cpu_ghz\nwest,0,0,5,9\neast,400,0,,\n")

    def hardware(scenario, site):
        identity = authority.issue(tmp_path / "authority", "rsu", site, tmp_path / site)
        cores = Edge(scenario, Credentials(identity), {}, 1).cores
        return cores.count, cores.cpu_hz

    crowded = {"mobility.road.vehicles": 100, "workload.rate_hz": 2 * os.cpu_count()}
    thinned = calibrate(scenario, crowded | {"duration_s": 1.0}, 0, True, tmp_path)
    assert "mobility.trace" in thinned.changes
    for each in (load_scenario(scenario), thinned.stage.scenario):
        assert (hardware(each, "west"), hardware(each, "east")) == ((5, 9e9), (2, 6e9))
    unpaced = calibrate(scenario, {"duration_s": 1.0}, 0, False, tmp_path).stage.scenario
    assert hardware(unpaced, "west") == hardware(unpaced, "east")
    with pytest.raises(InputError, match="no site 'north'"):
        hardware(unpaced, "north")


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("identity issue pilot a --out new", "no role 'pilot'"),
        ("identity issue rsu other --out rsu", "in use"),
        ("identity issue rsu a --out new --days 0", "--days"),
        ("identity issue rsu a --out new --authority rsu", "authority-key.pem"),
        ("identity revoke rsu wset", "issued nothing"),
        ("serve controller scenario.toml --identity rsu", "role controller"),
        ("serve controller scenario.toml --identity absent", "identity issue"),
        ("serve edge scenario.toml --identity rsu --functions {f}:Steered", "dict"),
        ("serve edge scenario.toml --identity rsu --functions {f}:FUNCTIONS --queue 0", "--queue"),
        ("serve edge scenario.toml --identity rsu --functions {f}:FUNCTIONS --url edge:1", "https"),
        ("testbed scenario.toml --set duration_s=4000.0", "Shorten duration_s"),
        ("serve controller scenario.toml --identity main --vehicles 1000001", "1,000,000"),
        ("testbed scenario.toml --policy best", "no such policy"),
    ],
)
def test_bad_input_names_its_cause(wayside, tmp_path, command, cause):
    write_scenario(tmp_path)
    wayside("identity", "issue", "rsu", "west", "--out", "rsu")
    wayside("identity", "issue", "controller", "main", "--out", "main")
    outcome = wayside(*(word.format(f=HERE / "functions.py") for word in command.split()))
    assert (outcome.status, cause in outcome.err) == (2, True), outcome.err


def test_the_example_runs_against_its_own_functions(tmp_path):
    with Site(tmp_path) as site:
        site.start_controller("rsu")
        edge = site.start_edge("rsu", "west", functions=EXAMPLE)
        asyncio.run(site.until_up("west"))
        assert edge.url.startswith("https://127.0.0.1:")
        command = [sys.executable, EXAMPLE, site.scenario, site.identity("vehicle", "a"), site.url]
        printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        edge.child.stdin.close()
        assert edge.child.wait(30) == 0  # as when its parent dies
    assert [line.split(":")[0] for line in printed.splitlines()] == [
        "level 0, rsu",
        "level 3, rsu, perturbed",
    ]


def test_the_testbed_plays_the_simulators_tasks_for_real(wayside, tmp_path):
    """Under a fixed policy only times can differ, and the tests leave those to the command."""
    kind = "{name='a', size_kb=9, megacycles=60, result_kb=1, deadline_s=60, levels=[0, 1]}"
    settings = "duration_s=2.0", "workload.rate_hz=4", f"workload.types=[{kind}]"
    options = [word for each in (*settings, "cloud.enabled=false") for word in ("--set", each)]
    before = set(psutil.Process().children())
    outcome = wayside(
        "testbed", write_scenario(tmp_path), "--policy", "rsu", "--out", "o", *options
    )
    assert (outcome.status, "Mean latency" in outcome.out) == (0, True), outcome.err
    assert set(psutil.Process().children()) == before
    summary = json.loads(Path("o/summary.json").read_text())
    live, simulated = summary["policies"]["live"], summary["policies"]["simulated"]
    assert live.keys() == simulated.keys()
    for metric in ("tasks", "fragments", "miss_rate"):
        assert live[metric] == simulated[metric]
    assert live["latency_s"]["mean"] > 60e6 / 6e9
    at_rsus = json.loads(Path("o/details.json").read_text())["policies"]["live"]["targets"]["rsu"]
    assert at_rsus > 0
    assert live["exposure"]["mean"] == pytest.approx(at_rsus / live["tasks"]["mean"])
    assert Path("o/report.html").exists()
