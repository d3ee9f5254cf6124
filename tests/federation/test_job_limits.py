"""Input past a limit is refused before memory or time is taken."""

import gzip
import io
import struct
import zipfile

import numpy as np
import pytest
import torch
from torch.utils.data import Dataset, TensorDataset

from wayside.errors import InputError
from wayside.federation.data import arrays, load_data
from wayside.federation.job import Job, load_job
from wayside.federation.rounds import Federation
from wayside.privacy.accountant import calibrate


def test_gzip_is_not_unpacked_past_what_its_header_declares(capped_wayside, tmp_path):
    header = gzip.compress(struct.pack(">HBB3I", 0, 8, 3, 10, 8, 8))
    four_gigabytes = gzip.compress(bytes(2**20)) * 4096
    for name in ("images-idx3", "labels-idx1"):
        (tmp_path / f"train-{name}-ubyte.gz").write_bytes(header + four_gigabytes)
    (tmp_path / "job.toml").write_text('data = { kind = "idx", path = "." }')
    outcome = capped_wayside("federate", "job.toml")
    assert outcome.status == 2
    assert "its size does not match its header" in outcome.err


@pytest.mark.parametrize(
    ("shape", "padding", "message"),
    [((2**32 - 1,) * 3, 0, "more than the file holds"), ((3000, 1000, 1000), 3, "past the limit")],
)
def test_a_declared_idx_shape_is_checked_first(tmp_path, shape, padding, message):
    header = gzip.compress(struct.pack(">HBB3I", 0, 8, 3, *shape))
    (tmp_path / "x.gz").write_bytes(header + bytes(padding << 20))
    with pytest.raises(InputError, match=message):
        arrays.read_idx(tmp_path / "x.gz")


@pytest.mark.parametrize(("dtype", "shape"), [("<f8", (10**9, 1)), ("<U500000000", (3,))])
def test_a_declared_npz_shape_is_checked_first(tmp_path, dtype, shape):
    header = io.BytesIO()
    fields = {"descr": dtype, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(header, fields)
    with zipfile.ZipFile(tmp_path / "d.npz", "w") as archive:
        archive.writestr("x.npy", header.getvalue())
    with pytest.raises(InputError, match=r"array x\.npy: its header declares more"):
        arrays.read_npz(tmp_path / "d.npz")


def test_a_dataset_that_cannot_fit_is_refused_at_its_first_item():
    class Photographs(Dataset):
        def __len__(self):
            return 1_000_000

        def __getitem__(self, row):
            assert row == 0
            return torch.zeros(3, 224, 224), 0

    with pytest.raises(InputError, match="1,000,000 records, past the limit of 13,286"):
        arrays.read_datasets(Photographs())


def test_overlapping_windows_are_counted_before_they_are_cut(tmp_path):
    (tmp_path / "s.csv").write_text("a\n" + "1\n" * 300_000)
    series = {"kind": "series", "path": str(tmp_path / "s.csv"), "history": 10_000}
    with pytest.raises(InputError, match=r"data\.history: the windows hold 2,900,"):
        load_data(load_job(Job(), {"data": series, "privacy.unit": "vehicle"}))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"fleet__vehicles": 10**6}, "fleet.vehicles"),
        ({"training__rounds": 10**6}, "training.rounds"),
        ({"training__sampling_rate": 1e-9}, "training.sampling_rate"),
        ({"privacy__epsilon": 1e-9}, "between 0.001 and 100"),
        ({"privacy__clip": 1e-30}, "privacy.clip"),
        ({"privacy__epsilon": 101}, "between 0.001 and 100"),
        ({"training__rounds": 2000, "training__local_steps": 100}, "200,000 noised steps"),
        (
            {"private": False, "training__batch_size": 10**6, "training__local_steps": 100},
            "batches for one upload hold 600,000,000",
        ),
        ({"fleet__vehicles": 2500, "aggregation__protection": "masks"}, "one hidden sum has 2,500"),
        (
            {"fleet__vehicles": 3000, "model": torch.nn.Linear(6, 50_000)},
            "a round's uploads hold 1,050,000,000",
        ),
    ],
)
def test_a_job_past_a_limit_is_refused(make_setup, blobs, settings, message):
    with pytest.raises(InputError, match=message):
        Federation(make_setup(data=blobs(3000), **settings))


def test_amounts_given_as_integers_do_not_become_a_class_each(make_setup):
    records = TensorDataset(torch.zeros(20_000, 1), torch.arange(20_000))
    with pytest.raises(InputError, match=r"20,000 classes.*give floats"):
        make_setup(data=(records, records))


def test_the_accountant_has_limits_of_its_own():
    with pytest.raises(InputError, match="noised steps must lie between 1 and 100000"):
        calibrate(epsilon=1, delta=1e-5, sampling_rate=0.1, steps=10**9)
