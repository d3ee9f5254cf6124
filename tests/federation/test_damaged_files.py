"""A damaged file gives what the whole one gives, or an `InputError`."""

import gzip
import struct
from contextlib import suppress

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from wayside.errors import InputError
from wayside.federation.aggregation import CloudState
from wayside.federation.checkpoint import Checkpoint
from wayside.federation.data.arrays import read_idx, read_npz
from wayside.federation.played import Progress
from wayside.federation.spending import Spent
from wayside.privacy.budget import BudgetStore

X = np.arange(24, dtype=np.uint8).reshape(6, 4)


@st.composite
def damaged(draw, content):
    """One bit changed, or the end cut off. Padding is spared, as nothing reads it."""
    at = draw(st.sampled_from([at for at, byte in enumerate(content) if byte]))
    flips = [bytes([content[at] ^ 1 << bit]) + content[at + 1 :] for bit in range(8)]
    return content[:at] + draw(st.sampled_from([*flips, b""]))


def survives_damage(file, read):
    whole, expected = file.read_bytes(), read()

    @given(damaged(whole))
    def check(content):
        file.write_bytes(content)
        with suppress(InputError):
            np.testing.assert_equal(read(), expected)

    check()


def test_idx(tmp_path):
    file = tmp_path / "x.gz"
    file.write_bytes(gzip.compress(struct.pack(">HBB2I", 0, 8, 2, 6, 4) + X.tobytes(), mtime=0))
    survives_damage(file, lambda: read_idx(file))


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz(tmp_path, save):
    save(tmp_path / "d.npz", x=X, y=X[:, 0])
    survives_damage(tmp_path / "d.npz", lambda: vars(read_npz(tmp_path / "d.npz").private))


def test_budget(tmp_path):
    def spent(costs=()):
        with BudgetStore(tmp_path / "budget", capacity=9, terms={}) as budget:
            budget.charge(dict(costs))
            return budget.spent()

    spent(dict.fromkeys([*range(30), "bus"], 3.5))
    survives_damage(tmp_path / "budget", spent)


def test_the_runs_that_a_checkpoint_counts(tmp_path):
    folder = tmp_path / "checkpoint"
    Checkpoint(folder, "first", Spent(epsilon=8)).ledger_folder.mkdir()
    assert Checkpoint(folder, "second", overwrite=True).earlier == [Spent(epsilon=8)]
    survives_damage(folder / "runs.txt", lambda: repr(Checkpoint(folder, "second").earlier))


@pytest.mark.parametrize("name", ["state", "rounds.jsonl"])
def test_checkpoint(tmp_path, name):
    checkpoint = Checkpoint(tmp_path / "checkpoint", "job")
    checkpoint.budget_path.touch()
    cloud = CloudState.first(torch.linspace(1, 2, 40))
    checkpoint.save(Progress(1, cloud, 2.5, np.arange(3), 1.5), {"round": 1})

    def read():
        progress, rows = checkpoint.load()
        tensors = {key: np.asarray(each) for key, each in vars(progress.cloud).items()}
        return vars(progress) | {"cloud": tensors}, rows

    survives_damage(checkpoint.folder / name, read)
