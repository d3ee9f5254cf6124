import gzip
import math
import struct

import numpy as np
import polars as pl
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from wayside.errors import InputError
from wayside.federation.data import load_data, load_own, partition
from wayside.federation.job import Job, load_job
from wayside.federation.samples import joined
from wayside.scenario.traces import read_trace


def load(trace=None, *, unit="record", vehicles=None, **data):
    settings = {f"data.{key}": str(v) if "path" in key else v for key, v in data.items()}
    settings |= {"privacy.unit": unit, "fleet.vehicles": vehicles, "scenario": trace and "city"}
    return load_data(load_job(Job(), settings), trace)


def idx(array):
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()


@pytest.fixture
def digits(tmp_path):
    """Each image is filled with 50 times its label."""
    for name, count in (("train", 40), ("t10k", 8)):
        labels = (np.arange(count) % 4).astype(np.uint8)
        images = np.broadcast_to(50 * labels[:, None, None], (count, 5, 6))
        (tmp_path / f"{name}-images-idx3-ubyte.gz").write_bytes(gzip.compress(idx(images)))
        (tmp_path / f"{name}-labels.idx1-ubyte").write_bytes(idx(labels))
    return tmp_path


def test_idx_images_keep_their_labels_through_the_split(digits):
    data = load(kind="idx", path=digits, public_validation=0.25)
    assert [len(each) for each in (*data.vehicles, data.validation, data.test)] == [3] * 10 + [
        10,
        8,
    ]
    everything = joined([*data.vehicles, data.validation, data.test])
    assert everything.x.shape == (48, 1, 5, 6)
    torch.testing.assert_close(everything.x[:, 0, 2, 3], everything.y * 50 / 255)


@pytest.mark.parametrize("name", ["train-images-idx3-ubyte.gz", "t10k-labels.idx1-ubyte"])
@pytest.mark.parametrize("keep", [0, 3, -2])
def test_a_cut_off_idx_file_is_refused_by_name(digits, name, keep):
    (digits / name).write_bytes((digits / name).read_bytes()[:keep])
    with pytest.raises(InputError, match=name):
        load(kind="idx", path=digits)


def test_npz_colour_images_get_their_colour_first(tmp_path):
    x = np.zeros((20, 8, 9, 3), np.uint8)
    x[..., 1] = 255
    y = np.arange(20).reshape(-1, 1) % 2
    np.savez(tmp_path / "d.npz", x_train=x, y_train=y, x_test=x, y_test=y)
    data = load(kind="npz", path=tmp_path / "d.npz")
    assert data.test.x.mean((0, 2, 3)).tolist() == [0, 1, 0]
    assert data.classes == ("0", "1")


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"images": np.ones((20, 2))}, "needs the arrays x and y, but has images"),
        ({"x": np.ones((20, 2)), "y": np.ones(19)}, "one row for each record"),
        ({"x": np.array([{}] * 20), "y": np.ones(20)}, "not an NPZ file of plain arrays"),
        ({"x": np.ones((20, 2)), "y": np.eye(20, dtype=int)}, "one class label for each"),
        ({"x": np.full((20, 2), math.nan), "y": np.ones(20)}, "public record holds NaN"),
        ({"x": np.ones((20, 2)), "y": np.arange(20)}, "List every class in data.classes"),
    ],
)
def test_unfit_arrays_are_refused(tmp_path, arrays, message):
    np.savez(tmp_path / "d.npz", **arrays)
    with pytest.raises(InputError, match=message):
        load(kind="npz", path=tmp_path / "d.npz", public_test=0.2)


@pytest.fixture
def trips(tmp_path):
    car = np.arange(100) % 10
    frame = pl.DataFrame(
        {"car": [f"c{each}" for each in car], "number": car, "row": range(100), "kwh": car + 0.5}
    )
    frame.write_csv(tmp_path / "trips.csv")
    frame.write_parquet(tmp_path / "trips.parquet")
    return {"kind": "table", "path": tmp_path / "trips.csv", "owner": "car", "target": "kwh"}


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_each_owner_of_a_table_is_one_vehicle(trips, suffix):
    data = load(**trips | {"path": trips["path"].with_suffix(suffix)}, public_test=0.2)
    assert [own.x[:, 0].unique().tolist() for own in data.vehicles] == [[n] for n in range(10)]
    assert (len(data.test), data.classes) == (20, ())
    assert sorted(joined([*data.vehicles, data.test]).x[:, 1].tolist()) == list(range(100))
    torch.testing.assert_close(data.test.y, data.test.x[:, :1] + 0.5)


def test_columns_are_found_however_they_are_capitalised(trips):
    data = load(**trips | {"owner": "Car", "target": "kWh"}, features=["ROW"], public_test=0.2)
    assert (len(data.vehicles), data.test.x.shape) == (10, (20, 1))


def test_by_vehicle_an_owner_is_wholly_public_or_wholly_private(trips):
    data = load(**trips, public_test=0.2, unit="vehicle", vehicles=4)
    owners = [set(each.x[:, 0].tolist()) for each in (*data.vehicles, data.test)]
    assert [len(each) for each in owners] == [2] * 5
    assert len(set().union(*owners)) == 10


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"public_test": 0.0}, "none are marked"),
        ({"target": "number"}, "may be classes or amounts"),
        ({"target": "fuel"}, "no column is called fuel"),
        ({"owner": None}, "line 2, column car: 'c0' is not a number"),
        ({"vehicles": 11}, "only 10 owners"),
        ({"partition": "iid", "unit": "vehicle"}, "spread one owner"),
        ({"partition": "dirichlet"}, "needs classes"),
    ],
)
def test_an_unclear_table_job_is_refused(trips, settings, message):
    with pytest.raises(InputError, match=message):
        load(**trips | {"public_test": 0.2} | settings)


@pytest.fixture
def clocks(tmp_path):
    """Two series whose value is the step, plus 1,000 for the second."""
    rows = [f"{300 * step},{step},{'' if step == 7 else 1000 + step}" for step in range(100)]
    (tmp_path / "s.csv").write_text("\n".join(["time,a,b", *rows]))
    shape = {"history": 3, "horizon": 2, "public_test": 0.2, "public_validation": 0.1}
    return {"kind": "series", "path": tmp_path / "s.csv", **shape}


def test_a_series_is_split_by_time_and_no_reading_is_in_two_private_records(clocks):
    data = load(**clocks)
    first, second = data.vehicles
    assert sorted(first.x[:, 0].tolist()) == list(range(0, 70, 5))
    assert len(second) == len(first) - 1  # one window lacks a reading
    assert first.y.equal(first.x[:, -1:] + 2)
    assert (data.validation.x.min(), data.test.x.min(), data.test.y.max()) == (70, 80, 1099)


def test_a_first_column_that_counts_up_is_no_owner(clocks):
    clocks["path"].write_text(clocks["path"].read_text().replace("time", "Unnamed: 0"))
    assert len(load(**clocks).vehicles) == 2


def test_windows_overlap_only_where_they_share_one_fate(clocks):
    assert len(load(**clocks, unit="vehicle").vehicles[0]) == 66
    assert len(load(**clocks, unit="vehicle", public_offload=0.5).vehicles[0]) == 14


def test_an_uneven_or_short_series_is_refused(clocks):
    with pytest.raises(InputError, match="validation part has no stretch of 12 steps"):
        load(**clocks | {"history": 10})
    clocks["path"].write_text(clocks["path"].read_text().replace("\n900,3,1003", ""))
    with pytest.raises(InputError, match="line 5, column time: '1200' breaks the even"):
        load(**clocks)


def test_a_trace_gives_each_vehicles_own_speeds(tmp_path):
    rows = [f"{t},v{n},{3 * n * t},{4 * n * t}" for t in range(0, 40, 2) for n in range(1, 6)]
    (tmp_path / "t.csv").write_text("\n".join(["time_s,vehicle,x_m,y_m", *rows]))
    data = load(read_trace(tmp_path / "t.csv"), kind="trace", public_test=0.2, unit="vehicle")
    speeds = {f"v{own.y[0, 0] / 5:.0f}": own.x.unique().numel() for own in data.vehicles}
    assert speeds == dict.fromkeys(data.trace_ids, 1)
    assert len(speeds) == 4
    assert f"v{data.test.y.mean() / 5:.0f}" not in speeds


@given(st.integers(1, 200), st.integers(1, 20))
def test_iid_shares_differ_by_at_most_one(records, vehicles):
    holder = partition.iid(records, vehicles, np.random.default_rng(0))
    assert np.ptp(np.bincount(holder, minlength=vehicles)) <= 1


@pytest.mark.parametrize("alpha", [0.1, 10])
def test_dirichlet_shares_have_the_variance_of_theory(alpha):
    labels = np.repeat(np.arange(200), 2000)
    holder = partition.dirichlet(labels, 5, alpha, np.random.default_rng(0))
    shares = np.bincount(labels * 5 + holder, minlength=1000) / 2000
    assert shares.var() == pytest.approx(0.2 * 0.8 / (5 * alpha + 1), rel=0.15)


def test_rows_with_an_empty_cell_are_left_out_only_when_asked(trips):
    trips["path"].write_text(trips["path"].read_text().replace("c3,3,13,", "c3,,13,"))
    with pytest.raises(InputError, match=r"line 15, column number.*data\.skip_incomplete"):
        load(**trips, public_test=0.2)
    data = load(**trips, public_test=0.2, skip_incomplete=True)
    assert set(range(100)) - set(joined([*data.vehicles, data.test]).x[:, 1].tolist()) == {13}
    assert data.features == ("number", "row")


def test_a_vehicle_keeps_at_most_the_records_asked_for(trips):
    assert (
        list(map(len, load(**trips, public_test=0.1, records_per_vehicle=2).vehicles)) == [2] * 10
    )


@pytest.mark.parametrize("blanked", [["3"], [str(row) for row in range(3, 100, 10)]])
def test_by_vehicle_one_owners_records_do_not_decide_what_others_hold(trips, blanked):
    def held():
        keys = {"skip_incomplete": True, "records_per_vehicle": 2, "public_test": 0.2}
        data = load(**trips, **keys, unit="vehicle")
        rows = (each.x[:, 1].tolist() for each in data.vehicles)
        return dict(zip(data.owners, rows, strict=True), test=data.test.x.tolist())

    before, text = held(), trips["path"].read_text()
    for row in blanked:
        text = text.replace(f"c3,3,{row},", f"c3,,{row},")
    trips["path"].write_text(text)
    after = held()
    assert list(after) == list(before)
    assert before.pop("c3") != after.pop("c3")
    assert after == before


def test_a_device_does_not_ignore_a_cap_on_its_records(trips):
    with pytest.raises(InputError, match="a device uses all of its records"):
        load_own(Job(data=trips | {"records_per_vehicle": 2}))


def test_two_spellings_of_an_owner_do_not_get_two_budgets(trips):
    trips["path"].write_text(trips["path"].read_text().replace("c3,3,13,", "C3,3,13,"))
    with pytest.raises(InputError, match="line 15, column car: 'C3' is nearly 'c3'"):
        load(**trips, public_test=0.2)


def test_classes_as_pandas_writes_them_and_those_that_differ_only_in_case(tmp_path):
    rows = [f"{row},{row / 2},{['1', '1.0', 'a', 'A'][row % 4]}" for row in range(40)]
    (tmp_path / "t.csv").write_text("\n".join([",km,mark", *rows]))
    table = {"kind": "table", "path": tmp_path / "t.csv", "target": "mark", "public_test": 0.5}
    with pytest.raises(InputError, match="'A' is nearly 'a'"):
        load(**table)
    data = load(**table, classes=[1, "a", "A"])
    assert joined([*data.vehicles, data.test]).y.bincount().tolist() == [20, 10, 10]
    assert data.features == ("km",)


def test_a_clock_with_a_gap_is_not_taken_for_an_owner(clocks):
    text = clocks["path"].read_text().replace("time", "time_ms").replace("\n900,3,1003", "")
    clocks["path"].write_text(text)
    with pytest.raises(InputError, match="breaks the even"):
        load(**clocks)
