"""Units, stints, look-ups and the cache, whatever the format."""

import os

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyproj import Geod

from wayside.errors import InputError
from wayside.scenario.traces import cache, read_trace, reader, samples

BOLOGNA = [(0, "a", 11.327482, 44.490448), (1, "a", 11.32747, 44.490565)]


@pytest.fixture(scope="module")
def write(tmp_path_factory):
    path = tmp_path_factory.mktemp("traces") / "trace.csv"

    def write(rows, header="time,id,x,y"):
        path.write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]) + "\n")
        return path

    return write


def spans(trace):
    return list(zip(trace.enter_s.tolist(), trace.leave_s.tolist(), strict=True))


def test_parked_vehicles_with_tiny_coordinates_are_in_metres(write):
    trace = read_trace(write([(t, *place) for t in (0, 10) for place in (("a", 10, 0), "b02")]))
    assert (trace.crs, spans(trace)) == (None, [(0, 10), (0, 10)])
    assert trace.x_m.tolist() == [10, 10, 0, 0]


def test_a_file_that_cannot_tell_its_unit_asks(wayside, write):
    path = write(BOLOGNA)
    outcome = wayside("trace", path)
    assert outcome.status == 2
    assert "--coordinates" in outcome.err
    assert "EPSG:32632" in wayside("trace", path, "--coordinates", "degrees").out
    assert read_trace(path, "metres").x_m[0] == 11.327482


def test_latitude_in_x_is_not_taken_for_metres(write):
    path = write([(0, "a", 39.90421, 116.40739), (9, "a", 39.90522, 116.40739)])
    with pytest.raises(InputError, match="could be metres or degrees"):
        read_trace(path)
    with pytest.raises(InputError, match="x must be longitude"):
        read_trace(path, "degrees")


def test_degrees_cannot_be_declared_metres(write):
    with pytest.raises(InputError, match="in degrees, not metres"):
        read_trace(write(BOLOGNA, "time,id,lon,lat"), "metres")


@given(st.floats(-180, 180), st.floats(-79, 83), st.floats(0, 360))
def test_projected_distances_agree_with_the_geodesic(write, longitude, latitude, bearing):
    longitude += 0.5 * (longitude == latitude == 0)
    end = Geod(ellps="WGS84").fwd(longitude, latitude, bearing, 5000)[:2]
    trace = read_trace(write([(0, "a", longitude, latitude), (500, "a", *end)], "t,id,lon,lat"))
    assert np.hypot(np.ptp(trace.x_m), np.ptp(trace.y_m)) == pytest.approx(5000, rel=1.1e-3)


def test_missing_fixes_are_left_out_and_stray_ones_refused(write, capsys):
    assert read_trace(write([*BOLOGNA, (2, "a", 0, 0)], "time,id,lon,lat")).samples == 2
    assert "left out 1 rows" in capsys.readouterr().err
    with pytest.raises(InputError, match=r"'a' at time 2 is over 1,000 km"):
        read_trace(write([*BOLOGNA, (2, "a", 44.5, 11.3)], "time,id,lon,lat"))


def test_a_date_column_joins_the_clock(write):
    rows = [("2026-01-26", "23:59:55", "a", 0, 0), ("2026-01-27", "00:00:05", "a", 99, 0)]
    assert read_trace(write(rows, "date,time,id,x,y")).duration_s == 10


def test_gaps_and_jumps_split_stints(write):
    times_s = [*range(10), *range(12, 30)]
    path = write([(t, "a", 10 * t + 90 * (t >= 20), 0) for t in times_s])
    trace = read_trace(path)
    assert spans(trace) == [(0, 9), (12, 19), (20, 29)]
    assert trace.stints_at(0, [-1, 9, 10, 12, 19.5, 29, 30]).tolist() == [-1, 0, -1, 1, -1, 2, -1]
    assert not len(trace.positions_at(10.5)[0])
    assert spans(read_trace(path, max_gap_s=3)) == [(0, 19), (20, 29)]


def test_lost_gps_fixes_are_bridged_but_a_long_silence_is_not(write):
    times_s = [0, 1, 2, 3, 9, 10, 11, 600, 601, 602]
    rows = [(t, "a", 53 + t * 1e-4, -2.9) for t in times_s]
    assert spans(read_trace(write(rows, "time,id,lat,lon"))) == [(0, 11), (600, 602)]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([(0, "a", 0, 0), (0, "a", 500, 0), (1, "a", 9, 0)], "'a' at time 0 is in two places"),
        ([(0, 1, 0, 0), (1, 2, 9, 0)], "numbers the rows"),
        ([(t, "a", 9000 * t, 0) for t in range(9)], "times are in seconds"),
    ],
)
def test_impossible_traffic_is_refused(write, rows, message):
    with pytest.raises(InputError, match=message):
        read_trace(write(rows))


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(2, 9)), min_size=1, max_size=5), st.data())
def test_shuffled_and_repeated_rows_give_the_interpolated_positions(write, stays, data):
    routes = {
        f"v{n}": [(t, 500 + n + t * t / 4, 3 * t) for t in range(start, start + length)]
        for n, (start, length) in enumerate(stays)
    }
    rows = [(t, name, x, y) for name, route in routes.items() for t, x, y in route]
    repeats = data.draw(st.lists(st.sampled_from(rows), max_size=4))
    trace = read_trace(write(data.draw(st.permutations(rows + repeats))))
    assert (trace.samples, trace.stints) == (len(rows), len(routes))

    time_s = data.draw(st.integers(0, 72)) / 4
    stints, x_m, y_m = trace.positions_at(time_s - trace.origin_s)
    names = [trace.vehicle_ids[vehicle] for vehicle in trace.stint_vehicle[stints]]
    assert set(names) == {n for n, route in routes.items() if route[0][0] <= time_s <= route[-1][0]}
    for name, x, y in zip(names, x_m, y_m, strict=True):
        times_s, xs, ys = np.transpose(routes[name])
        assert (x, y) == pytest.approx([np.interp(time_s, times_s, v) for v in (xs, ys)])


def test_the_limit_on_samples(write, monkeypatch):
    monkeypatch.setattr(samples, "MAX_SAMPLES", 1)
    with pytest.raises(InputError, match="limit of 1 samples"):
        read_trace(write(BOLOGNA))


@pytest.fixture
def entries(monkeypatch, tmp_path):
    """Cache even small files, in a folder of this test's own, and list that folder."""
    monkeypatch.setenv("WAYSIDE_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(cache, "MIN_FILE_BYTES", 0)
    return lambda: list((tmp_path / "traces").iterdir())


def test_a_second_run_does_not_parse(write, entries, monkeypatch):
    path = write(BOLOGNA)
    first = read_trace(path, "degrees")
    assert read_trace(path, "metres").crs is None
    monkeypatch.setattr(reader, "_parse", lambda *_: pytest.fail("parsed again"))
    np.testing.assert_equal(vars(read_trace(path, "degrees")), vars(first))
    assert len(entries()) == 2


def test_a_change_that_keeps_size_and_date_is_seen(write, entries, monkeypatch):
    monkeypatch.setattr(cache, "MAX_CACHE_BYTES", 1)
    for x_m in (10, 20):
        path = write([(0, "a", 0, 0), (1, "a", x_m, 0)])
        os.utime(path, (0, 0))
        assert read_trace(path).x_m[1] == x_m
    assert len(entries()) == 1


def test_a_damaged_entry_is_made_again(write, entries):
    path = write([(0, "a", 0, 0), (1, "a", 12, 0)])
    read_trace(path)
    (entry,) = entries()
    whole = entry.read_bytes()
    flipped = whole.replace(np.float64(12).tobytes(), np.float64(13).tobytes())
    for damaged in (b"", whole[: len(whole) // 2], flipped):
        entry.write_bytes(damaged)
        assert read_trace(path).x_m[1] == 12


def test_a_cache_that_cannot_be_written_only_warns(write, entries, tmp_path, capsys):
    (tmp_path / "traces").write_text("in the way")
    assert read_trace(write(BOLOGNA), "degrees").samples == 2
    assert "could not be cached" in capsys.readouterr().err


def test_an_entry_that_declares_fewer_samples_is_made_again(write, entries):
    """Such an entry is never read to its end, where its checksum is."""
    path = write([(time_s, "a", time_s, 0) for time_s in range(2000)])
    read_trace(path)
    (entry,) = entries()
    entry.write_bytes(entry.read_bytes().replace(b"(2000,)", b"(1000,)"))
    assert read_trace(path).samples == 2000


def test_an_interrupted_entry_leaves_nothing(write, entries, monkeypatch):
    def interrupted(file, **_):
        file.write_bytes(b"half")
        raise KeyboardInterrupt

    monkeypatch.setattr(np, "savez", interrupted)
    with pytest.raises(KeyboardInterrupt):
        read_trace(write(BOLOGNA), "degrees")
    assert entries() == []


def test_a_spreadsheets_days_are_not_taken_for_seconds(write):
    rows = [(46090.333333, "a", 500, 0), (46090.333391, "a", 510, 0)]
    with pytest.raises(InputError, match="count of days"):
        read_trace(write(rows))
    assert read_trace(write(rows, "time_s,id,x,y")).origin_s == 46090.333333
