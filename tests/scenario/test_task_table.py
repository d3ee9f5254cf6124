import pytest
from hypothesis import given
from hypothesis import strategies as st

from wayside.errors import InputError
from wayside.scenario.task_table import read_tasks
from wayside.scenario.traces import read_trace

HEADER = "time_s,vehicle,task,size_bytes,cycles,deadline_s,level,content"
GOOD = "100,007,t,1000,2e9,5,0,map"


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    """Read tasks for `007`, there from 100 to 110 s, and `b`, away between 104 and 108 s."""
    folder = tmp_path_factory.mktemp("tasks")
    rows = [f"{t},007,{t},0" for t in range(100, 111)]
    rows += [f"{t},b,0,{t}" for t in range(100, 111) if not 104 < t < 108]
    (folder / "trace.csv").write_text("\n".join(["time,id,x,y", *rows]))
    trace = read_trace(folder / "trace.csv")

    def read(*rows, header=HEADER):
        (folder / "tasks.csv").write_text("\n".join([header, *rows]) + "\n")
        return read_tasks(folder / "tasks.csv", trace, 3)

    return read


def test_the_two_vehicle_case(shared):
    folder = shared / "cases/two-vehicles"
    tasks = read_tasks(folder / "tasks.csv", read_trace(folder / "trace.csv"), 3)
    assert tasks.task_ids == ("detect", "route")
    assert (tasks.size_bytes.tolist(), tasks.cycles.tolist()) == ([1e6, 2e6], [2e9, 1e9])


def test_times_stints_and_defaults(read):
    tasks = read("109.5,b,late,7,1,2,3,", GOOD, "104,b,u,1000,1,2,1,map")
    assert tasks.task_ids == ("t", "u", "late")
    assert tasks.release_s.tolist() == [0, 4, 9.5]
    assert tasks.stint.tolist() == [0, 1, 2]
    assert tasks.level.tolist() == tasks.true_level.tolist() == [0, 1, 3]
    assert tasks.content.tolist() == [0, 0, -1]
    assert tasks.result_bytes.tolist() == [0, 0, 0]


def test_without_a_task_column_each_row_is_a_task(read, capsys):
    header = "time,vehicle,size_bytes,cycles,deadline_s,true_level,result_bytes,note"
    tasks = read(*["101,b,1,1,1,2,9,x"] * 2, header=header)
    assert tasks.task.tolist() == [0, 1]
    assert (tasks.level[0], tasks.true_level[0], tasks.result_bytes[0]) == (0, 2, 9)
    warnings = capsys.readouterr().err
    assert "not used: note" in warnings
    assert "line 3: this row repeats" in warnings


@given(st.lists(st.integers(0, 7), min_size=1, max_size=30))
def test_tasks_are_in_order_of_release_with_their_rows_together(read, names):
    tasks = read(*(f"{100 + n % 3},007,{n},{row},1,1,0," for row, n in enumerate(names)))
    rows = sorted(range(len(names)), key=lambda row: (names[row] % 3, names.index(names[row])))
    assert tasks.size_bytes.tolist() == rows
    assert [int(tasks.task_ids[task]) for task in tasks.task] == [names[row] for row in rows]
    assert tasks.task.tolist() == sorted(tasks.task)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("100,7,u,1,1,1,0,", "vehicle: '7' is an unknown vehicle.*'007'"),
        ("106,b,u,1,1,1,0,", "time_s: '106' .* not in the trace.* 100 to 104"),
        ("0,b,u,1,1,1,0,", "time_s: '0' .* not in the trace"),
        ("100,b,u,-1,1,1,0,", "size_bytes: '-1' is too low"),
        ("100,b,u,NaN,1,1,0,", "size_bytes: 'NaN'"),
        ("100,b,u,1,0,1,0,", "cycles: '0' is too low"),
        ("100,b,u,1,1,0,0,", "deadline_s: '0' is too low"),
        ("100,b,u,1,1,1,4,", "level: '4' is too high"),
        ("100,b,u,1,1,1,,", "level: the cell is empty"),
        ("100,b,,1,1,1,0,", "task: the cell is empty"),
        ("100,b,t,1,1,5,0,", "vehicle: 'b' differs from line 2"),
        ("101,007,t,1,1,5,0,", "time_s: '101' differs from line 2"),
        ("100,007,t,1,1,6,0,", "deadline_s: '6' differs from line 2"),
        ("100,b,u,999,1,1,0,map", "size_bytes: '999' differs from line 2.*'map'"),
    ],
)
def test_bad_rows_get_their_line(read, row, message):
    with pytest.raises(InputError, match=f"tasks.csv, line 3, column {message}"):
        read(GOOD, row)


@pytest.mark.parametrize(
    ("right", "wrong"),
    [("level", "levle"), ("level", "privacy"), ("deadline_s", "deadline_ms"), ("task", "tasks")],
)
def test_a_misspelt_column_is_not_ignored(read, right, wrong):
    with pytest.raises(InputError, match=f"'{wrong}'. Did you mean {right}"):
        read(GOOD, header=HEADER.replace(right, wrong))


def test_the_limit_on_fragments(read):
    with pytest.raises(InputError, match="65 rows"):
        read(*[GOOD] * 65)
