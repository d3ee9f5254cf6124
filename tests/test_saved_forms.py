"""Every reader of users' files, on the forms in which people save them, and on damage."""

import contextlib
import gzip
import re
from datetime import datetime, timedelta

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from wayside import config
from wayside.errors import InputError
from wayside.federation.data.series import read_series
from wayside.federation.data.table import read_rows
from wayside.federation.job import Data
from wayside.privacy.labelling import fit_table
from wayside.scenario.delays import read_delays
from wayside.scenario.schema import Scenario
from wayside.scenario.sites import read_sites
from wayside.scenario.task_table import read_tasks
from wayside.scenario.traces import Trace, read_trace

START_S = 1_769_443_020  # 2026-01-26 15:57:00 UTC
STEPS = [(f"2026-01-26 15:57:0{n}", name, n) for n in range(6) for name in ("007", "7")]
TRACE = Trace(("007", "7"), *map(np.array, ([0, 1], [0, 2, 4], *[[0.0, 9] * 2] * 3)), START_S)


def trace(path):
    found = read_trace(path)
    ids = np.array(found.vehicle_ids)[found.stint_vehicle].repeat(np.diff(found.offsets))
    return found.origin_s + found.time_s, ids, found.x_m, found.y_m


def sites(path):
    found = read_sites(path, TRACE, 300)
    return found.ids, found.x_m, found.y_m


def tasks(path):
    found = read_tasks(path, TRACE, 0)
    ids = np.array(TRACE.vehicle_ids)[found.stint]
    return START_S + found.release_s, ids, found.size_bytes, found.cycles, found.deadline_s


def delays(path):
    return [read_delays(path)]


def labelled(path):
    fitted = fit_table(path, path.with_suffix(".json"), overwrite=True).model.classifier
    return (fitted.centre + fitted.scale * fitted.means)[:, 0].round(9), fitted.levels


def records(path):
    found = read_rows(
        path, Data(kind="table", path=path, target="kwh", owner="car", task="regress")
    ).private
    return found.owner, found.x[:, 0], found.y.ravel()


def series(path):
    data = Data(kind="series", path=path, history=2, horizon=1, public_test=0, public_validation=0)
    found = read_series(path, data, overlap=True).private
    return *found.x.T, found.y.ravel()


# Each reader with a header, the rows to write, and what it must give if that is not those rows.
TABLES = {
    trace: ("time,id,x,y", [(time, name, 1200.25 + n, 0.5) for time, name, n in STEPS], None),
    sites: ("id,x,y", [("007", 1.5, 2.25), ("7", 30.5, 4)], None),
    tasks: (
        "time,vehicle,size_bytes,cycles,deadline_s",
        [(time, name, 1200 + n, 5, 0.25) for time, name, n in STEPS],
        None,
    ),
    delays: ("n,rtt_ms", [(1, 62.5), (2, 1500.0)], [(0.0625,), (1.5,)]),
    labelled: (
        "id,size,level",
        [(f"00{n}", n + 0.25, n // 3) for n in range(6)],
        [(1.25, 0), (4.25, 1)],
    ),
    records: ("car,km,kwh", [(name, n + 0.5, 1200.25) for _, name, n in STEPS], None),
    series: (
        "time,north",
        [(time, n + 0.5) for time, _, n in STEPS[::2]],
        [(n + 0.5, n + 1.5, n + 2.5) for n in range(4)],
    ),
}


def dates(form, hours=0):
    def spell(found):
        return format(datetime.fromisoformat(found[0]) + timedelta(hours=hours), form)

    return lambda text: re.sub(r"2026\S+ [\d:]+", spell, text)


def lines(change):
    return lambda text: "\n".join(change(*text.splitlines())) + "\n"


FORMS = {
    "clean": str,
    "semicolons and decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "tabs": lambda text: text.replace(",", "\t"),
    "byte-order mark": lambda text: "\ufeff" + text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "upper case": str.upper,
    "blank rows": lambda text: "\n" + text.replace("\n", "\n\n,\n"),
    "title": lambda text: "Exported in March\n\n" + text,
    "code fence": lambda text: f"```csv\n{text}```",
    "gzip": lambda text: gzip.compress(text.encode()),
    "unsorted": lines(lambda header, *rows: [header, *rows[::-1]]),
    "repeated row": lines(lambda header, *rows: [header, *rows, rows[-1]]),
    "day first": dates("%d.%m.%Y %H:%M:%S"),
    "month first": dates("%m/%d/%Y %I:%M:%S %p"),
    "month by name": dates("%d %b %Y %H:%M:%S"),
    "other zone": dates("%Y-%m-%dT%H:%M:%S+09:00", hours=9),
    "totals": lambda text: text + "Total" + ",1" * text.split("\n")[0].count(",") + "\n",
}
REFUSED = {
    **{(read, "totals"): "row of totals" for read in TABLES},
    (series, "unsorted"): "Sort the rows",
    (series, "repeated row"): "even, rising steps",
}
# In these tables two equal rows can be two equal things, so both count.
COUNTED = {tasks: "repeats an earlier", labelled: "repeats an earlier", delays: "", records: ""}


def clean_text(read):
    header, rows, _ = TABLES[read]
    return "\n".join([header, *(",".join(map(str, row)) for row in rows)]) + "\n"


def as_read(cell):
    return START_S + int(cell[-1]) if str(cell).startswith("2026") else cell


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("read", TABLES)
def test_a_table_gives_the_clean_result_or_the_cause(tmp_path, capsys, read, form):
    _, rows, expected = TABLES[read]
    content = FORMS[form](clean_text(read))
    path = tmp_path / "table.csv"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    if (read, form) in REFUSED:
        with pytest.raises(InputError, match=REFUSED[read, form]):
            read(path)
        return
    expected = sorted(expected or [tuple(map(as_read, row)) for row in rows])
    if form == "repeated row" and read in COUNTED:
        expected = [(1.25, 0), (4.5, 1)] if read is labelled else [*expected, expected[-1]]
    assert sorted(zip(*read(path), strict=True)) == expected
    assert form != "repeated row" or COUNTED.get(read, "") in capsys.readouterr().err


DAMAGE = st.sampled_from([*'",;\n\0 -.:é', "", "e308", "e-320", "nan", "9" * 30, "^a$"])


@pytest.mark.parametrize("read", [sites, tasks, delays, labelled])
@settings(max_examples=40)
@given(place=st.integers(0, 400), length=st.integers(0, 4), piece=DAMAGE)
def test_a_damaged_table_gives_finite_values_or_a_message(
    tmp_path_factory, read, place, length, piece
):
    text, path = clean_text(read), tmp_path_factory.getbasetemp() / "damaged.csv"
    place %= len(text)
    path.write_text(text[:place] + piece + text[place + length :], encoding="utf-8")
    with contextlib.suppress(InputError):
        for column in map(np.asarray, read(path)):
            assert column.dtype.kind == "U" or np.isfinite(column).all()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        *((FORMS[form], None) for form in ("clean", "byte-order mark", "crlf", "unsorted")),
        (lambda text: "\n" + text.replace("\n", "\n \n"), None),
        (lambda text: text.replace("0.5", "0,5"), "line 2.*\n  slot_s = 0,5"),
        (str.upper, "SLOT_S: unknown key. Did you mean slot_s"),
        (FORMS["title"], "line 1.*\n  Exported in March"),
        (FORMS["code fence"], "line 1.*\n  ```"),
        (FORMS["repeated row"], "overwrite a value.*line 4"),
        (lambda text: text.replace("7", "007"), "line 3.*\n  rsus.count = 007"),
        (FORMS["gzip"], "not UTF-8 text"),
        (lambda _: "", "empty"),
    ],
)
def test_toml_gives_the_clean_result_or_the_cause(tmp_path, change, cause):
    content, path = change("# Mine\nslot_s = 0.5\nrsus.count = 7\n"), tmp_path / "scenario.toml"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    if cause:
        with pytest.raises(InputError, match=cause):
            config.load(Scenario, path)
    else:
        assert config.load(Scenario, path) == Scenario(slot_s=0.5, rsus={"count": 7})
