"""Inputs that would exhaust memory or run for days are refused, soon and by name."""

import gzip

import polars as pl
import pytest

from wayside.errors import InputError
from wayside.scenario.stage import Stage
from wayside.scenario.traces import read_trace
from wayside.scenario.workload import batches
from wayside.tables import read_table

KIND = {"name": "job", "size_kb": 1, "megacycles": 1, "deadline_s": 1}
PARKED = {"mobility.road.min_speed_mps": 0, "mobility.road.max_speed_mps": 0, "rsus.count": 0}
FAST_ROUNDS = {"rsus.control_s": 0.001, "radio.update_s": 0.001}
VEHICLES, RATE, ARRIVALS = "mobility.road.vehicles", "workload.rate_hz", "workload.arrivals"


@pytest.mark.parametrize(
    ("keys", "what"),
    [
        ({RATE: 10_000, "duration_s": 5000}, "fragments, past"),
        ({RATE: 100, "slot_s": 60}, "in one slot"),
        ({VEHICLES: 200_000, ARRIVALS: "periodic", "duration_s": 1}, "in one slot"),
        ({ARRIVALS: "bursty", "workload.burst_s": 1e5, "duration_s": 1e5}, "in one burst"),
        ({ARRIVALS: "bursty", "workload.burst_s": 0.01, "duration_s": 2e6}, "spells"),
        ({"workload.types": [KIND | {"contents": 10**6}] * 11}, "catalogue items"),
        ({**FAST_ROUNDS, "duration_s": 1e5}, "control rounds"),
        ({"radio.coherence_s": 1e-4, "duration_s": 1e6}, "steps of the radio"),
        ({"uavs.count": 1000, "uavs.cores": 4096}, "cores at the edge"),
        ({"uavs.count": 1000, "duration_s": 1e6}, "orders for UAVs"),
        ({**FAST_ROUNDS, VEHICLES: 10_000, "rsus.count": 100}, "which RSU"),
        ({VEHICLES: 200_000}, "neighbours"),
        ({"mobility.road.max_speed_mps": 30, "duration_s": 1e7}, "drive it"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_product_of_keys_is_refused(keys, what):
    with pytest.raises(InputError, match=what) as refusal:
        Stage.load("highway", PARKED | {VEHICLES: 100, "mobility.road.length_m": 2000} | keys)
    assert "past the limit" in str(refusal.value)


def test_a_day_of_a_large_city_is_within_the_limits():
    road = {VEHICLES: 3000, "mobility.road.length_m": 100_000, "duration_s": 86_400}
    assert Stage.load("highway", road | {"rsus.count": 0, "uavs.count": 50}).most_vehicles >= 3000


def test_a_rush_in_a_long_quiet_trace_still_comes_in_batches(tmp_path):
    rows = [f"{t},{v},{v},{t}\n" for v in range(100) for t in range(11)] + ["1000000,late,0,0\n"]
    (tmp_path / "t.csv").write_text("time,id,x_m,y_m\n" + "".join(rows))
    keys = {"mobility.trace": tmp_path / "t.csv", RATE: 1000, "rsus.count": 0, "duration_s": 1e6}
    assert len(next(batches(Stage.load("city", keys), 0)).stint) < 300_000  # of a million


def packed(head, filling, megabytes):
    """Gzip members may follow one another, so one megabyte is packed once."""
    return gzip.compress(head) + gzip.compress(filling * (2**20 // len(filling))) * megabytes


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lambda: packed(b"<fcd-export>", b" ", 4000), "250 times its size"),
        (lambda: packed(b"<fcd-export><!--", b"a", 4000), "tag or comment runs on"),
        (lambda: packed(b"time,id,x,y\n", b"1", 4000), "4 MB for a line"),
        (lambda: packed(b"time,id,x,y" + b"," * 19_000, b"\n", 1), "most lines are blank"),
        (lambda: packed(b"time,id,x,y", b",", 3), "20,000 columns"),
        (lambda: b"time,id,x,y\n0," + b"a" * 201 + b",0,0\n", "200 characters"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_small_file_that_unfolds_is_refused(tmp_path, content, message):
    (tmp_path / "trace").write_bytes(content())
    with pytest.raises(InputError, match=message):
        read_trace(tmp_path / "trace")


def test_parquet_is_refused_by_the_cells_that_it_declares(tmp_path, monkeypatch):
    pl.DataFrame({"a": [1] * 6, "b": 2}).write_parquet(tmp_path / "t.parquet")
    monkeypatch.setattr("wayside.tables.reader.MAX_CELLS", 11)
    with pytest.raises(InputError, match="limit of 11 cells"):
        read_table(tmp_path / "t.parquet")


def test_parquet_that_unfolds_is_refused_under_a_memory_cap(capped_wayside, tmp_path):
    """A megabyte of text, stored once for 20,000 rows, is 20 GB."""
    ids = pl.repeat("a" * 2**20, 20_000, dtype=pl.Enum(["a" * 2**20]))
    pl.select(id=ids, time=0, x=0, y=0).write_parquet(tmp_path / "t.parquet", statistics=False)
    outcome = capped_wayside("trace", "t.parquet")
    assert (outcome.status, outcome.err.count("\n")) == (2, 1)
    assert "too large to unpack" in outcome.err


def test_a_huge_scenario_is_refused_under_a_memory_cap(capped_wayside):
    outcome = capped_wayside("compare", "city", "--set", f"{RATE}=1e4", "--set", "slot_s=10")
    assert outcome.status == 2
    assert "past the limit" in outcome.err
