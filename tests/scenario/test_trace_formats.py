"""Each format against its right answers, an independent reader, and damage."""

import contextlib
import gzip
import json
from importlib import resources
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from wayside.errors import InputError
from wayside.scenario.traces import describe_trace, fcd, read_trace

PLAIN = (222, 10_289, 89, 1764.4, 1347.9)
PERSONS = (222, 10_300, 89, 1764.4, 1343.2)
SAME_TRAFFIC = (
    *("plain.csv", "plain.parquet", "header_plain.csv", "attrs_xy.xml.gz", "human_time.xml.gz"),
    *("ns2_mobility.tcl", "geo.xml.gz", "geo.parquet"),
)
ANSWERS = {
    **dict.fromkeys(("plain.xml", *SAME_TRAFFIC), PLAIN),
    **dict.fromkeys(("persons.xml.gz", "persons.csv", "persons.parquet"), PERSONS),
    "plain600.xml.gz": (1397, 250_493, 599, 1817.3, 1356.3),
    "step0.1.xml.gz": (78, 13_336, 29.9, 1764.4, 1347.9),
    "period5_prob0.3.xml.gz": (211, 5665, 295, 1802.0, 1353.8),
    "teleports.xml.gz": (724, 85_785, 299, 1816.6, 1356.2),
    "sumo1.15.xml.gz": (145, 4608, 59, 1764.4, 1347.9),
}
KEYS = ("vehicles", "samples", "duration_s", "width_m", "height_m")

XML = """<fcd-export>
    <timestep time="0.00">
        <vehicle id="a" x="500.00" y="5.00" speed="9.00" lane="e_0"/>
        <person id="p" x="1.00" y="2.00" speed="1.00" edge="e"/>
    </timestep>
    <timestep time="1.00">
        <vehicle id="a" x="509.00" y="5.00" speed="9.00" lane="e_0"/>
    </timestep>
</fcd-export>
"""
NS2 = """# Random waypoints
$node_(0) set X_ 0.0
$node_(0) set Y_ 0.0
$node_(0) set Z_ 0.0
$node_(1) set X_ 7
$node_(1) set Y_ 7
$god_ set-dist 0 1 1
$ns_ at 2.0 "$node_(0) setdest 300 400 10"
$ns_ at 12.0 "$node_(0) setdest 60 0 20"
$ns_ at 20.0 "$node_(1) set X_ 900"
$ns_ at 20.0 "$node_(1) set Y_ 800"
$ns_ at 20.0 "$node_(1) setdest 900 700 10"
"""
CSV = "time,id,lat,lon\n2026-01-26 10:00:00,a,53.4,-2.9\n2026-01-26 10:00:20,a,53.401,-2.9\n"


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("formats") / "trace"

    def read(content):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_trace(path)

    return read


@pytest.mark.parametrize("name", ANSWERS)
def test_sumo_files_give_their_right_answers(wayside, shared, name):
    facts = json.loads(wayside("trace", shared / "data/bologna" / name, "--json").out)
    assert [facts[key] for key in KEYS] == pytest.approx(ANSWERS[name], abs=0.06)
    assert (facts["stints"] > facts["vehicles"]) == (name == "teleports.xml.gz")


@pytest.mark.parametrize("name", SAME_TRAFFIC)
def test_the_same_traffic_is_the_same_trace(shared, name):
    plain, other = (read_trace(shared / "data/bologna" / file) for file in ("plain.xml", name))
    assert np.array_equal(plain.offsets, other.offsets)
    assert np.array_equal(plain.time_s, other.time_s)
    assert np.ptp(plain.x_m - other.x_m) < 0.2
    assert np.ptp(plain.y_m - other.y_m) < 0.2


def test_no_vehicle_is_flown_across_a_teleport(shared):
    trace = read_trace(shared / "data/bologna/teleports.xml.gz")
    inside = np.setdiff1d(np.arange(trace.samples - 1), trace.offsets - 1)
    assert np.diff(trace.time_s)[inside].max() == 1
    assert np.hypot(np.diff(trace.x_m), np.diff(trace.y_m))[inside].max() < 25


def test_buses_with_irregular_fixes_have_a_stint_for_each_trip(shared):
    path = shared / "data/liverpool-bus/route14_outbound.csv"
    facts = describe_trace(read_trace(path))
    assert [facts[key] for key in KEYS] == pytest.approx((8, 1533, 8664, 6060, 6185), rel=2e-3)
    trips = {tuple(line.split(",")[1:3]) for line in path.read_text().splitlines()[1:]}
    assert facts["stints"] == len(trips)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("truncated.xml", "line 2169: the file is cut off"),
        ("attrs_no_xy.xml.gz", "no positions"),
        ("acosta.net.xml.gz", "no trace"),
        ("absent.xml", "no such file"),
    ],
)
def test_refusals_have_status_2(wayside, shared, name, cause):
    outcome = wayside("trace", shared / "data/bologna" / name)
    assert (outcome.status, outcome.out) == (2, "")
    assert name in outcome.err
    assert cause in outcome.err


def test_the_city_preset_is_small_full_and_flowing():
    path = resources.files("wayside.scenario") / "presets/city.parquet"
    trace = read_trace(path)
    assert path.stat().st_size < 1e6
    assert 1500 < np.ptp(trace.y_m) < np.ptp(trace.x_m) < 2000
    for time_s in range(0, 300, 30):
        stints, x_m, y_m = trace.positions_at(time_s)
        later_x, later_y = trace.locate(stints, time_s + 1)
        assert 200 <= len(stints) <= 300
        assert np.hypot(later_x - x_m, later_y - y_m).mean() > 5


LINES = (
    '  <vehicle id="{id}" x="{x}" y="7" speed="3" lane="a_0"/>\n',
    '  <vehicle id="{id}" x="{x}" y="7" speed="3"/>\r\n',
    '  <vehicle id="{id}é&amp;" x="{x}" y="7" speed="3"/>\n',
    '  <vehicle y="7" type="x=" x="{x}" id="{id}"/>\n',
    "  <vehicle id='{id}'\n x='{x}' y = '7'></vehicle>\n",
    '<vehicle id="{id}" x="{x}" y="7" speed="3"/><vehicle id="{id}+" x="{x}" y="7"/>',
    '<!--\n  <vehicle id="{id}" x="{x}" y="7" speed="3"/>\n-->\n',
    '<![CDATA[\n  <vehicle id="{id}" x="{x}" y="7" speed="3"/>\n]]>\n',
    '  <person id="{id}" x="{x}" y="7" speed="1"/>\n',
    "\n",
)


@settings(max_examples=60)
@given(st.lists(st.sampled_from(LINES), max_size=8), st.sampled_from([99, 250, 333, 700, 9999]))
def test_xml_in_any_layout_agrees_with_elementtree(read, lines, block_bytes):
    text = '<?xml version="1.0"?>\n<fcd-export>\n'
    for time_s in range(3):
        rows = [line.format(id=n, x=500 + n + time_s) for n, line in enumerate([*lines, LINES[0]])]
        text += f'<timestep time="{time_s}">\n{"".join(rows)}</timestep>\n'
    text += "</fcd-export>"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fcd, "BLOCK_BYTES", block_bytes)
        trace = read(text)
    ids = np.repeat(np.array(trace.vehicle_ids)[trace.stint_vehicle], np.diff(trace.offsets))
    assert sorted(zip(ids, trace.time_s, trace.x_m, trace.y_m, strict=True)) == sorted(
        (vehicle.get("id"), *map(float, (step.get("time"), vehicle.get("x"), vehicle.get("y"))))
        for step in ElementTree.fromstring(text)
        for vehicle in step.iter("vehicle")
    )


def test_xml_cut_anywhere_is_refused(read):
    for content in (XML.strip().encode(), gzip.compress(XML.encode())):
        assert read(content).vehicle_ids == ("a",)
        for length in range(0, len(content), 7):
            with pytest.raises(InputError):
                read(content[:length])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (XML.replace("509.00", "nan"), "line 7, column x: 'nan'"),
        (XML.replace('time="1.00"', 'time="soon"'), "line 6, column time: 'soon'"),
        (XML.replace("</fcd-export>", "</other>"), "line 9: not valid XML"),
        (XML.replace('<timestep time="1.00">', ""), "line 7: .* outside"),
        ('<!DOCTYPE a [<!ENTITY b "c">]>' + XML, "DOCTYPE"),
        ("<fcd-export></fcd-export>", "no vehicles"),
        (NS2[:-4], "line 12: .* cut off"),
        (NS2.replace("300 400 10", "300 nan 10"), "line 8"),
        (NS2.replace("300 400 10", "300 4e99 10"), "line 8.*out of range"),
        (NS2.replace("$node_(1) set Y_ 7", ""), "node 1 has no starting point"),
        ("time,id,speed\n0,a,1\n", "no positions"),
        ("time;id;x;y;lane;edge\n0;a;1;2;;e\n", "pedestrian"),
    ],
    ids=lambda value: value[-12:],
)
def test_bad_traces_get_their_place_and_cause(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_ns2_nodes_drive_to_their_destinations(read, line_end):
    trace = read(NS2.replace("\n", line_end))
    times_s = [0, 2, 7, 12, 14, 16, 30]
    assert np.column_stack(trace.locate(0, times_s)) == pytest.approx(
        np.array([(0, 0), (0, 0), (30, 40), (60, 80), (60, 40), (60, 0), (60, 0)])
    )
    stints = trace.stints_at(1, [19, 25])
    assert stints.tolist() == [1, 2]
    positions = np.column_stack(trace.locate(stints, [19, 25]))
    assert positions == pytest.approx(np.array([(7, 7), (900, 750)]))


def test_sumo_tables_have_rows_for_empty_steps_and_pedestrians(read):
    rows = "0;;;;\n1;a;500;5;car\n1;p;9;9;DEFAULT_PEDTYPE\n2;a;509;5;car\n"
    trace = read("timestep_time;vehicle_id;vehicle_x;vehicle_y;vehicle_type\n" + rows)
    assert (trace.vehicle_ids, trace.origin_s) == (("a",), 1)


DAMAGE = st.sampled_from([*'"<>\n\r\0 ,-9.é&', "", "e308", "e-320", "<!--", "nan", "1" * 30])


@given(
    st.sampled_from([XML, NS2, CSV]),
    st.lists(st.tuples(st.integers(0, 400), st.integers(0, 4), DAMAGE), min_size=1, max_size=3),
)
def test_damaged_files_give_a_sound_trace_or_a_message(read, text, edits):
    for place, length, piece in edits:
        place %= len(text)
        text = text[:place] + piece + text[place + length :]
    with contextlib.suppress(InputError):
        trace = read(text)
        assert np.isfinite([trace.time_s, trace.x_m, trace.y_m]).all()
        assert trace.enter_s[0] == 0
        assert (np.diff(trace.enter_s) >= 0).all()
        for times_s in np.split(trace.time_s, trace.offsets[1:-1]):
            assert (np.diff(times_s) > 0).all()
