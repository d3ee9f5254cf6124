import codecs
import contextlib
import csv
import gzip
import io
from datetime import UTC, datetime, time, timedelta, timezone

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from wayside.errors import InputError
from wayside.tables import files, read_table, write_csv

COLUMNS = {"id": ("vehicle",), "size": (), "time_s": ("time", "time_ms")}
CLEAN = "id,size,time\n007,1.5,0\nb,1200.25,10\n"
INSTANT = datetime(2026, 1, 26, 15, 57, 2, tzinfo=UTC).timestamp()


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("tables") / "t[1].csv"

    def read(content, columns=COLUMNS, **limits):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, columns, **limits)

    return read


def parquet(**columns):
    buffer = io.BytesIO()
    pl.DataFrame(columns).write_parquet(buffer)
    return buffer.getvalue()


SAVED = {
    "clean": CLEAN,
    "bom and crlf": codecs.BOM_UTF8 + CLEAN.replace("\n", "\r\n").encode(),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.strip(),
    "gzip": gzip.compress(CLEAN.encode(), mtime=0),
    "parquet": parquet(ID=["007", " b"], size=[1.5, 1200.25], time=[0, 10]),
    "decimal commas": "id;size;time\n007;1,5;0\nb;1.200,25;10\n",
    "tabs": CLEAN.replace(",", "\t"),
    "lined up": "# id   size  time\n 007    1.5     0 \n   b 1200.25\t10\n",
    "case and aliases": '"Vehicle", SIZE ,Time (s)\n007, 1.5 ,0\n"b", "1,200.25",10\n',
    "blank rows": "\n\nid,size,time\n\n007,1.5,0\n,,\n  \nb,1200.25,10\n\n",
    "title": "Size of things, by id\nMade in May,,\n\n" + CLEAN,
    "excel hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "code fence": f"```csv\n{CLEAN}```",
    "markdown": "| id | size | time |\n|---|---:|---|\n| 007 | 1.5 | 0 |\n| b | 1200.25 | 10 |\n",
    "joined files": "id,size,time\n007,1.5,0\nid,size,time\nb,1200.25,10\n",
    "trailing separators": "id,size,time\n007,1.5,0,\nb,1200.25,10,,\n",
    "other columns": ',note,time_ms,size,id\n0,"a\nb",0,1.5,007\n1,5" nail,10000,1 200.25,b\n',
}


@pytest.mark.parametrize("form", SAVED)
def test_every_way_of_saving_gives_the_clean_result(read, form):
    table = read(SAVED[form])
    assert table.text("id").to_list() == ["007", "b"]
    assert table.numbers("size").tolist() == [1.5, 1200.25]
    assert table.seconds("time_s").tolist() == [0, 10]


@pytest.mark.parametrize(
    ("content", "names"),
    [
        ("My data, May\n\na;b;c\n1,5;2,5;3\n4,5;5;6\n", ("a", "b", "c")),
        ("Two words,,\na,b,c\n1,2,3\n", ("a", "b", "c")),
        ("773,767\n64.3,67.6\n", ("773", "767")),
        ("a,tags\n1,x;y;z\n2,u;v;w\n", ("a", "tags")),
        ("Fleet,May,\n,a,b\n0,1,2\n1,3,4\n", ("a", "b")),
        ("only\n1\n2\n", ("only",)),
    ],
)
def test_the_header_is_found_by_shape_when_no_names_are_expected(read, content, names):
    assert read(content, None).names == names


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Title\n\nid,size\n\na,1\nb,NaN\n", "line 6, column size: 'NaN' is not a finite"),
        ('id,Size\n"a\nb",1\nc,-2\n', "line 4, column Size: '-2' is too low"),
        ("id,size\na,\n", "line 2, column size: the cell is empty"),
        ("id,size\na,1 kB\n", "'1 kB' is not a number"),
        ("id,size\na,1,5\n", "line 2: 3 cells under a header of 2"),
        ("id;size\na;1.500\n", "decimal or a thousands mark"),
        ('id,size\na,"1,500"\n', "decimal or a thousands mark"),
        ("id,size,time\na,1,0\nb,2", "line 3: .* cut off"),
        ('id,size\na,1\n"b,2\n', "line 3: a quote"),
        ("id size (kB) time\na 1 2\n", "one word"),
        ("id,size,SIZE\na,1,2\n", "two columns"),
        ("id,time\na,1\n", "no column is called size"),
        ("id,size\na,1\nTotal,1\n", "totals"),
        ("n,size\n1,1\nSum,1\nAverage,1\n", "line 3: 'Sum' looks like"),
        ("id,size\na,1\nb\0,2\n", "line 3: it holds a NUL"),
        ("id,size\n", "no rows"),
        ("\n", "empty"),
        ("id,size\né,1\n".encode("latin-1"), "UTF-8"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        (b"PK\x03\x04", "workbook"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], "cut off"),
        (parquet(size=[1.0])[:-9], "cut off"),
        (parquet(size=[1.0, None]), "row 2, column size: the cell is empty"),
        (parquet(size=[[1.0]]), "text or numbers"),
        (parquet(size=[timedelta(1)]), "text or numbers"),
        (parquet(size=pl.Series([2**31 - 1], dtype=pl.Int32).cast(pl.Date)), "years 1 to 9999"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "bytes",
)
def test_bad_tables_get_their_place_and_cause(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content).numbers("size", at_least=0)


@pytest.mark.parametrize(
    ("rows", "size"),
    [("1.500;0,5", 1500), ("1.500;0.5", 1.5), ("1,500;0,5", 1.5), ("1.500;0\n2.000.000;0", 1500)],
)
def test_other_cells_settle_a_decimal_mark(read, rows, size):
    assert read(f"size;time\n{rows}\n").numbers("size")[0] == size


def test_defaults_codes_and_integers(read):
    table = read("id,size\nZoe\u0308,\n,2\nb,3.5\nZoë,1\n")
    assert table.numbers("size", 9).tolist() == [9, 2, 3.5, 1]
    assert table.numbers("time_s", 4).tolist() == [4] * 4
    codes, labels = table.codes("id")
    assert (codes.tolist(), labels) == ([0, -1, 1, 0], ("Zoë", "b"))
    assert (table.is_numeric("size"), table.is_numeric("id")) == (True, False)
    with pytest.raises(InputError, match=r"line 4.*whole"):
        table.integers("size", 0)


@pytest.mark.parametrize(
    "spelling",
    [
        "2026-01-26 15:57:02",
        "2026-01-26T15:57:02.000Z",
        "2026-01-26T21:27:02+05:30",
        "2026/01/26 10:57:02 -0500",
        "2026-01-26 16:57:02+01",
        "2026-01-26 15:57:02 UTC",
        "26/01/2026 15:57:02",
        "1/26/2026 3:57:02 PM",
        "26.01.26 15:57:02",
        "Mon, 26 Jan 2026 15:57:02 GMT",
        "January 26th, 2026, 3:57:02 pm",
        "20260126155702",
        "1769443022",
        "1769443022000",
        "1769443022000000000",
    ],
)
def test_spellings_of_one_instant(read, spelling):
    assert read(f'id,time\na,"{spelling}"\n').seconds("time_s").tolist() == [INSTANT]


def test_clock_times_and_parquet_dates(read):
    assert read("id,time\na,00:01:02.5\na,1:00:00:01\n").seconds("time_s").tolist() == [62.5, 86401]
    zoned = pl.Series([datetime.fromtimestamp(INSTANT, UTC)]).dt.convert_time_zone("Asia/Tokyo")
    table = read(parquet(time=zoned, size=[timedelta(minutes=2)], id=[time(0, 1, 2)]))
    assert [table.seconds(name).item() for name in ("time_s", "size", "id")] == [INSTANT, 120, 62]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["01/02/2026 10:00:00"], "day or the month first"),
        (["2026-01-26 10:00:00Z", "2026-01-26 10:00:01"], "line 3.*zone"),
        (["2026-01-26 10:00:00", "2026-02-30 10:00:00"], "line 3.*not a time"),
        (["2026-01-26 10:00:00 CET"], "not a time"),
        (["10:30"], "HH:MM:SS"),
        (["23:59:59", "00:00:00"], "midnight"),
    ],
)
def test_ambiguous_times_are_refused(read, cells, message):
    with pytest.raises(InputError, match=message):
        read("id,time\n" + "".join(f"a,{cell}\n" for cell in cells)).seconds("time_s")


@given(st.datetimes(datetime(1971, 1, 1), datetime(2100, 1, 1)), st.integers(-48, 56))
def test_iso_dates_agree_with_the_standard_library(read, moment, quarters):
    moment = moment.replace(tzinfo=timezone(timedelta(minutes=15 * quarters)))
    (seconds,) = read(f"id,time\na,{moment.isoformat()}\n").seconds("time_s")
    assert seconds == pytest.approx(moment.timestamp(), abs=1e-6, rel=0)


@given(
    st.lists(
        st.tuples(
            st.text("ab0 ,;\"\n'é", min_size=1).filter(lambda text: text == text.strip()),
            st.floats(allow_nan=False, allow_infinity=False),
        ),
        min_size=1,
    ),
    st.sampled_from(",\t|"),
    st.integers(12, 200),
)
def test_what_the_csv_module_writes_is_read_back_in_blocks(read, rows, separator, block_bytes):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([("id", "size"), *rows])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(files, "BLOCK_BYTES", block_bytes)
        table = read(text.getvalue())
    assert list(zip(table.text("id"), table.numbers("size"), strict=True)) == rows
    assert table.lines[-1] == len(rows) + 1 + sum(name.count("\n") for name, _ in rows[:-1])


PIECES = [
    "id",
    "size",
    "time",
    *',;\t "\n\n\r#:.-/',
    "1",
    "23",
    "e9",
    "é",
    "^a$",
    "```",
    "2026-01-26",
    "10:00",
]


@given(
    st.sampled_from(["", "id,size,time\n", "time;size\n", "size time\n"]),
    st.lists(st.sampled_from(PIECES), max_size=25).map("".join),
    st.sampled_from([COLUMNS, None]),
)
def test_any_text_gives_a_table_or_a_message(read, header, body, columns):
    with contextlib.suppress(InputError):
        table = read(header + body, columns)
        for name in table.names:
            for getter in (table.text, table.numbers, table.seconds):
                with contextlib.suppress(InputError):
                    assert len(getter(name)) == len(table)


def test_a_folder_is_no_table(tmp_path):
    with pytest.raises(InputError, match="is a folder"):
        read_table(tmp_path)


def test_a_name_that_polars_would_take_for_a_pattern_is_refused(read):
    with pytest.raises(InputError, match="is a pattern"):
        read("a,^b$\n1,2\n", None)


@pytest.mark.parametrize("content", [CLEAN, SAVED["parquet"]], ids=["csv", "parquet"])
def test_the_limit_on_rows(read, content):
    with pytest.raises(InputError, match="limit of 1 rows"):
        read(content, max_rows=1)


def test_written_text_is_never_a_formula(tmp_path):
    cells = ["=1+1", "+A1", "-A1", "@SUM(1)", "\t=1", " =1", "-1.5", "plain"]
    frame = pl.DataFrame({"=name": cells, "kind": pl.Series(cells, dtype=pl.Categorical), "n": -2})
    write_csv(frame, tmp_path / "out.csv")
    header, *rows = csv.reader(io.StringIO((tmp_path / "out.csv").read_text()))
    assert header == ["'=name", "kind", "n"]
    safe = ["'" + cell for cell in cells[:6]] + cells[6:]
    assert rows == [[cell, cell, "-2"] for cell in safe]
