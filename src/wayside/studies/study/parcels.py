"""A study's input files, named by their content, so that a run means the same on any machine."""

import ast
import hashlib
import itertools
import json
import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from wayside.config import Section
from wayside.errors import InputError
from wayside.usercode import is_reference

MAX_SENT_BYTES = 2 << 30
MAX_FILES = 10_000
"""In a folder that a study names."""

Shelf = Mapping[str, Path]
"""The folder that holds each parcel on this machine, by the parcel's digest."""
Contents = Mapping[str, bytes]
"""Files by their names within a folder."""


@dataclass(frozen=True)
class Parcel:
    """Files that travel together, with each one's size and change time when it was hashed."""

    folder: Path
    stamps: Mapping[str, tuple[int, int]]

    def check_unchanged(self) -> None:
        for name, stamp in self.stamps.items():
            if _stamp(self.folder / name) != stamp:
                raise InputError(
                    f"{self.folder / name} changed while the study ran. Repeat the command: "
                    "the runs that do not depend on it are kept."
                )


class Packer:
    """Turns settings into JSON in which each path is a reference to a parcel."""

    def __init__(self, beside_code: Sequence[Path] = ()) -> None:
        self.parcels: dict[str, Parcel] = {}
        self._beside_code = [file for path in beside_code for file in _files_in(path)]
        self._references: dict[Path | str, dict[str, str]] = {}

    def pack(self, settings: Section | Path | str) -> str:
        plain = (
            settings.model_dump(exclude_none=True) if isinstance(settings, Section) else settings
        )
        return json.dumps(self._referring(plain), sort_keys=True)

    def check_unchanged(self) -> None:
        for parcel in self.parcels.values():
            parcel.check_unchanged()

    def files(self) -> list[Path]:
        return [each.folder / name for each in self.parcels.values() for name in each.stamps]

    def shelf(self) -> Shelf:
        return {digest: parcel.folder for digest, parcel in self.parcels.items()}

    def contents(self) -> dict[str, Contents]:
        """Every parcel's bytes, for workers that cannot see this disk."""
        sizes = [size for each in self.parcels.values() for size, _ in each.stamps.values()]
        if sum(sizes) > MAX_SENT_BYTES:
            raise InputError(
                f"--scheduler: the input files hold {sum(sizes) / 2**30:.1f} GB, and at most "
                f"{MAX_SENT_BYTES >> 30} GB are sent. Compress or shorten the trace."
            )
        return {
            digest: {name: (parcel.folder / name).read_bytes() for name in parcel.stamps}
            for digest, parcel in self.parcels.items()
        }

    def _referring(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._referring(item) for key, item in value.items()}
        is_code = isinstance(value, str) and is_reference(value)
        if not is_code and not isinstance(value, Path):
            return value
        if value not in self._references:
            self._references[value] = self._code(value) if is_code else self._data(value)
        return self._references[value]

    def _data(self, path: Path) -> dict[str, str]:
        if path.is_dir():
            return self._add(path, _files_in(path), ".")
        return self._add(path.parent, [path], path.name)

    def _code(self, reference: str) -> dict[str, str]:
        text, _, name = reference.rpartition(":")
        file = Path(text).resolve()
        extra = [each for each in self._beside_code if each.is_relative_to(file.parent)]
        return self._add(file.parent, [*_with_imports(file), *extra], f"{file.name}:{name}")

    def _add(self, folder: Path, files: Iterable[Path], entry: str) -> dict[str, str]:
        stamps, digest = {}, hashlib.sha256()
        for file in sorted(set(files)):
            name = file.relative_to(folder).as_posix()
            stamps[name] = _stamp(file)
            with file.open("rb") as opened:
                digest.update(
                    os.fsencode(name) + b"\0" + hashlib.file_digest(opened, "sha256").digest()
                )
        self.parcels.setdefault(digest.hexdigest(), Parcel(folder, stamps))
        return {"parcel": digest.hexdigest(), "entry": entry}


def unpack(packed: str, shelf: Shelf) -> Any:
    """What `Packer.pack` was given, as plain values with this machine's paths."""

    def located(table: dict[str, Any]) -> Any:
        return str(shelf[table["parcel"]] / table["entry"]) if "parcel" in table else table

    return json.loads(packed, object_hook=located)


def write_files(folder: Path, contents: Contents) -> Path:
    for name, data in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return folder


def forget_modules(files: Iterable[Path]) -> None:
    """Unload the modules that came from `files`, so that a later study imports them afresh."""
    paths = set(map(str, files))
    for name, module in list(sys.modules.items()):
        if getattr(module, "__dict__", {}).get("__file__") in paths and name != "__main__":
            del sys.modules[name]


def _stamp(file: Path) -> tuple[int, int]:
    status = file.stat()
    return status.st_size, status.st_mtime_ns


def _files_in(path: Path) -> list[Path]:
    """`path`, or the files under it that are neither hidden nor compiled Python."""
    if not path.is_dir():
        return [path]
    found = (
        file
        for file in path.rglob("*")
        if file.is_file()
        and not any(part.startswith((".", "__pycache__")) for part in file.relative_to(path).parts)
    )
    files = list(itertools.islice(found, MAX_FILES + 1))
    if len(files) > MAX_FILES:
        raise InputError(f"{path} is over the limit of {MAX_FILES:,} files. Name those that count.")
    return files


def _with_imports(file: Path) -> list[Path]:
    """`file`, and the modules and packages beside it that it imports, however indirectly."""
    files = [file]
    for each in files:
        for name in set(_imported(each)) - {"wayside"}:
            found = [*file.parent.glob(f"{name}.py"), *(file.parent / name).rglob("*.py")]
            files.extend(other for other in found if other not in files)
    return files


def _imported(file: Path) -> Iterator[str]:
    try:
        tree = ast.parse(file.read_bytes())
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise InputError(f"{file}: not valid Python. {type(error).__name__}: {error}") from None
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module.partition(".")[0]
