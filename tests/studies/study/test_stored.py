"""What a study keeps and sends, whatever its bytes and names."""

import contextlib
import json
import sqlite3
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from wayside.errors import InputError
from wayside.studies.study import parcels, store
from wayside.studies.study.parcels import Packer, unpack, write_files
from wayside.studies.study.store import open_store
from wayside.studies.study.work import Outcome

KEPT = {
    "a": Outcome({"cost": 0.1, "tasks": 7, "epsilon": None}, []),
    "b": Outcome({}, [{"step": 1, "cost": 2.5}], {"policy.safetensors": bytes(range(256))}),
}


def stored(folder):
    with open_store(folder) as kept:
        kept.put(KEPT)
    return next(folder.iterdir())


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    return stored(tmp_path_factory.mktemp("store"))


@settings(max_examples=150)
@given(st.data())
def test_a_damaged_store_gives_the_true_run_or_none_or_names_itself(sound, data):
    name, damaged = sound.name, bytearray(sound.read_bytes())
    used = [at for at, byte in enumerate(damaged) if byte]
    for at in data.draw(st.lists(st.sampled_from(used), min_size=1, max_size=4)):
        damaged[at] = data.draw(st.integers(0, 255))
    with tempfile.TemporaryDirectory() as folder, contextlib.suppress(InputError):
        Path(folder, name).write_bytes(damaged)
        with open_store(Path(folder)) as kept:
            assert all(kept.get(key) in (None, outcome) for key, outcome in KEPT.items())


def test_a_run_comes_back_with_its_types(tmp_path):
    stored(tmp_path)
    with open_store(tmp_path) as kept:
        assert repr({key: kept.get(key) for key in KEPT}) == repr(KEPT)


def test_a_stored_file_cannot_name_a_place_outside_its_folder(tmp_path):
    record = json.dumps({"metrics": {}, "curve": [], "files": {"../out.py": ""}}).encode()
    with contextlib.closing(sqlite3.connect(stored(tmp_path))) as database, database:
        row = "a", record, store._digest("a", record)
        database.execute("REPLACE INTO runs VALUES (?, ?, ?)", row)
    with open_store(tmp_path) as kept:
        assert (kept.get("a"), kept.damaged) == (None, 1)


def test_a_file_that_is_no_store_is_named(tmp_path):
    stored(tmp_path).write_text("not a database, though long enough to be one" * 9)
    with pytest.raises(InputError, match=r"\.sqlite: .* delete the file"):
        stored(tmp_path)


def test_a_full_disk_keeps_the_store_and_does_not_advise_deleting_it(tmp_path):
    def overfill():
        with open_store(tmp_path) as kept:
            kept._database.execute("PRAGMA max_page_count = 4")
            kept.put({"a": Outcome(files={"large": bytes(100_000)})})

    stored(tmp_path)
    with pytest.raises(InputError, match=r"disk is full\. The runs in it are kept"):
        overfill()
    with open_store(tmp_path) as kept:
        assert kept.get("a") == KEPT["a"]


NAMES = st.text(st.sampled_from("ab .:*[é\udcff\n\\'\"=-"), max_size=6).map("f{}".format)


@settings(max_examples=40)
@given(NAMES, st.dictionaries(NAMES, st.binary(max_size=20), min_size=1, max_size=3))
def test_a_folder_arrives_as_it_left(name, files):
    with tempfile.TemporaryDirectory() as here, tempfile.TemporaryDirectory() as there:
        packer = Packer()
        packed = packer.pack(write_files(Path(here, name), files))
        shelf = {
            key: write_files(Path(there, key), sent) for key, sent in packer.contents().items()
        }
        arrived = Path(unpack(packed, shelf))
        assert arrived.is_relative_to(there)
        assert {file.name: file.read_bytes() for file in arrived.iterdir()} == files


CODE = st.sampled_from([b"import ", b"from ", b"mine", b".", b"*", b"\n", b"(", b"\0", b"\xff"])


@settings(max_examples=60)
@given(st.lists(CODE).map(b"".join) | st.sampled_from([b"-" * 9000 + b"1", b"1" + b"+1" * 9000]))
def test_any_python_file_is_packed_or_named(code):
    with tempfile.TemporaryDirectory() as folder, contextlib.suppress(InputError):
        Path(folder, "mine.py").write_bytes(code)
        packer = Packer()
        packer.pack(f"{folder}/mine.py:Mine")
        assert list(packer.contents().values()) == [{"mine.py": code}]


def test_a_folder_of_too_many_files_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(parcels, "MAX_FILES", 2)
    with pytest.raises(InputError, match="over the limit of 2 files"):
        Packer([write_files(tmp_path, dict.fromkeys("abc", b""))])
