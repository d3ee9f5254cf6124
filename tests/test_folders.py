import errno
import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import polars as pl
import pytest

from wayside.errors import InputError
from wayside.files import write_whole
from wayside.folders import MANIFEST, SUMMARY, result_folder


def run(out, files, overwrite=False, error=None):
    with result_folder(out, "study", overwrite=overwrite) as folder:
        for name, text in files.items():
            (folder.draft / name).write_text(text)
        assert not (folder.path / SUMMARY).exists() or overwrite
        if error:
            raise error
    return folder.path


def visible(folder):
    return {path.name: path.read_text() for path in folder.glob("[!.]*") if path.name != MANIFEST}


def test_results_appear_with_a_manifest_of_files_and_versions(tmp_path):
    files = {SUMMARY: "1", "report.html": "2"}
    assert visible(run(tmp_path / "new/out", files)) == files
    manifest = json.loads((tmp_path / "new/out" / MANIFEST).read_text())
    assert manifest["files"] == sorted(files)
    assert {"python", "wayside", "numpy"} <= manifest["versions"].keys()


def test_runs_without_out_each_get_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert len({run(None, {SUMMARY: "1"}) for _ in range(3)}) == 3


def test_earlier_results_are_replaced_only_on_request_and_other_files_stay(tmp_path):
    run(tmp_path, {SUMMARY: "old", "records.csv": "old"})
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match="--overwrite"):
        run(tmp_path, {SUMMARY: "new"})
    assert visible(tmp_path)[SUMMARY] == "old"
    run(tmp_path, {SUMMARY: "new"}, overwrite=True)
    assert visible(tmp_path) == {SUMMARY: "new", "notes.txt": "mine"}


def test_a_users_file_with_a_results_name_is_kept(tmp_path):
    run(tmp_path, {SUMMARY: "old"})
    (tmp_path / "records.csv").write_text("mine")
    run(tmp_path, {SUMMARY: "new", "records.csv": "rows"}, overwrite=True)
    assert sorted(visible(tmp_path).values()) == ["mine", "new", "rows"]


def test_a_folder_that_no_run_wrote_is_never_overwritten(tmp_path):
    (tmp_path / "scenario.toml").write_text("mine")
    with pytest.raises(InputError, match=r"scenario\.toml"):
        run(tmp_path, {SUMMARY: "1", "scenario.toml": "resolved"}, overwrite=True)
    assert visible(tmp_path) == {"scenario.toml": "mine"}


def test_an_interrupted_run_leaves_the_earlier_results(tmp_path):
    run(tmp_path, {SUMMARY: "old"})
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path, {SUMMARY: "half"}, overwrite=True, error=KeyboardInterrupt)
    assert visible(tmp_path) == {SUMMARY: "old"}


@pytest.mark.parametrize("moves", range(6))
def test_an_interruption_while_files_are_swapped_leaves_the_earlier_results(
    tmp_path, monkeypatch, moves
):
    old = {SUMMARY: "old", "old.csv": "old"}
    manifest = (run(tmp_path, old) / MANIFEST).read_text()
    replace, done = Path.replace, []

    def interrupted(source, target):
        done.append(replace(source, target))
        if len(done) == moves + 1:
            raise KeyboardInterrupt

    monkeypatch.setattr(Path, "replace", interrupted)
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path, {SUMMARY: "new", "new.csv": "new"}, overwrite=True)
    assert (visible(tmp_path), (tmp_path / MANIFEST).read_text()) == (old, manifest)


def test_a_failed_run_removes_the_folder_made_for_it_unless_it_can_resume(tmp_path, monkeypatch):
    def stop_with_a_checkpoint():
        with result_folder("results/resumable", "study") as folder:
            (folder.path / ".checkpoint").touch()
            raise KeyboardInterrupt

    monkeypatch.chdir(tmp_path)
    Path("results/mine").mkdir(parents=True)
    for out in (None, "results/new", "results/mine"):
        with pytest.raises(KeyboardInterrupt):
            run(out, {SUMMARY: "half"}, error=KeyboardInterrupt)
    with pytest.raises(KeyboardInterrupt):
        stop_with_a_checkpoint()
    assert sorted(path.name for path in Path("results").iterdir()) == ["mine", "resumable"]


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
@pytest.mark.parametrize(
    "write", [lambda file: file.write(b"1"), pl.LazyFrame({"a": [1]}).sink_parquet]
)
def test_a_full_disk_names_the_folder_and_leaves_the_earlier_results(tmp_path, write):
    run(tmp_path, {SUMMARY: "old"})
    with (
        pytest.raises(OSError, match=f"No space left.*{tmp_path.name}"),
        result_folder(tmp_path, "study", overwrite=True),
        Path("/dev/full").open("wb", buffering=0) as full,
    ):
        write(full)
    assert visible(tmp_path) == {SUMMARY: "old"}


def test_the_draft_of_a_killed_run_is_not_published(tmp_path):
    (tmp_path / ".draft").mkdir()
    (tmp_path / ".draft/half.csv").touch()
    assert visible(run(tmp_path, {SUMMARY: "1"})) == {SUMMARY: "1"}


def test_two_runs_cannot_share_a_folder(tmp_path):
    with result_folder(tmp_path, "study"), pytest.raises(InputError, match="another run"):
        run(tmp_path, {SUMMARY: "1"}, overwrite=True)


def test_write_whole_replaces_a_file_and_leaves_nothing_else(tmp_path):
    for data in (b"a longer text", b"short"):
        write_whole(tmp_path / "state/file", data)
    assert [path.read_bytes() for path in (tmp_path / "state").iterdir()] == [b"short"]


def test_write_whole_keeps_the_old_content_on_a_full_disk(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    write_whole(tmp_path / "budget", b"old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"No space left.*budget"):
        write_whole(tmp_path / "budget", b"new")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


def test_two_writers_of_one_file_do_not_mix_their_bytes(tmp_path):
    contents = [bytes([number]) * (100_000 + number) for number in range(16)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda data: write_whole(tmp_path / "file", data), contents))
    assert (tmp_path / "file").read_bytes() in contents


def test_one_command_never_replaces_the_results_of_another(tmp_path):
    with result_folder(tmp_path, "federate") as folder:
        (folder.draft / "model.safetensors").write_text("paid for")
    with pytest.raises(InputError, match="results of `federate`"):
        run(tmp_path, {SUMMARY: "1"}, overwrite=True)
    assert visible(tmp_path) == {"model.safetensors": "paid for"}
