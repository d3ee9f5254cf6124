"""Opening a user's file, gzipped or not."""

import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, cast

from wayside.errors import InputError
from wayside.progress import Advance
from wayside.tables.limits import (
    FREE_EXPANSION_BYTES,
    MAX_EXPANSION,
    MAX_FILE_BYTES,
    MAX_LINE_BYTES,
    MAX_ROWS,
)

BLOCK_BYTES = 4 << 20
_NOT_TEXT = "this is not UTF-8 text, gzip or Parquet. Unpack it, or save it as CSV UTF-8"

"""Told how many more bytes of the file on disk have been read."""


class _Counted(io.FileIO):
    """A file that reports how much of it has been read."""

    advance: Advance | None = None

    def readinto(self, buffer: Any) -> int | None:
        count = super().readinto(buffer)
        if self.advance and count:
            self.advance(count)
        return count


class _Unpacked(gzip.GzipFile):
    """Refuses to unpack far more than it has read."""

    def __init__(self, path: Path, packed: IO[bytes]) -> None:
        super().__init__(fileobj=packed)
        self._path, self._packed = path, packed

    def read(self, size: int | None = -1) -> bytes:
        return self._checked(super().read(-1 if size is None else size))

    def read1(self, size: int = -1) -> bytes:
        return self._checked(super().read1(size))

    def _checked(self, data: bytes) -> bytes:
        allowed = FREE_EXPANSION_BYTES + MAX_EXPANSION * self._packed.tell()
        if self.tell() > min(allowed, MAX_FILE_BYTES):
            raise InputError(
                f"{self._path}: it unpacks past the limit of {MAX_EXPANSION} times its size, or of "
                f"{MAX_FILE_BYTES >> 30} GB. If it is sound, unpack it first or use a part of it."
            )
        return data


def size_of(path: Path) -> int:
    """The size on disk of a plain file within the limit."""
    if not path.exists():
        raise InputError(f"{path}: no such file.")
    if not path.is_file():
        kind = "a folder" if path.is_dir() else "a pipe or a device"
        raise InputError(f"{path}: this is {kind}. Name a file.")
    size = path.stat().st_size
    if size > MAX_FILE_BYTES:
        raise InputError(f"{path}: over the limit of {MAX_FILE_BYTES >> 30} GB. Use a part of it.")
    return size


@contextmanager
def open_bytes(path: Path, advance: Advance | None = None) -> Iterator[IO[bytes]]:
    """The file's content. Failures to unpack or decode it become an `InputError`."""
    file = _Counted(path)
    file.advance = advance
    with io.BufferedReader(file, 1 << 20) as raw:
        try:
            packed = raw.peek(2).startswith(b"\x1f\x8b")
            yield cast(IO[bytes], _Unpacked(path, raw)) if packed else raw
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise InputError(
                f"{path}: the gzip file is cut off or damaged ({error}). Copy or make it again."
            ) from None
        except UnicodeDecodeError:
            raise InputError(f"{path}: {_NOT_TEXT}.") from None


def first_bytes(path: Path, count: int) -> bytes:
    with open_bytes(path) as stream:
        return stream.read(count)


def text_blocks(path: Path, advance: Advance) -> Iterator[tuple[int, str]]:
    """The text in blocks of whole lines, each with the number of its first line."""
    with (
        open_bytes(path, advance) as stream,
        io.TextIOWrapper(stream, encoding="utf-8-sig") as text,
    ):
        line = 1
        while block := text.read(BLOCK_BYTES):
            rest = text.readline(MAX_LINE_BYTES)
            if len(rest) == MAX_LINE_BYTES:
                place = line + block.count("\n")
                raise InputError(
                    f"{path}, line {place}: over the limit of {MAX_LINE_BYTES >> 20} MB for a "
                    "line. Write each row on a line of its own."
                )
            block += rest
            if "\0" in block:
                place = line + block.count("\n", 0, block.index("\0"))
                raise InputError(f"{path}, line {place}: it holds a NUL byte, so {_NOT_TEXT}.")
            if '"' in block and block.count('"') % 2:  # a quoted cell runs on past the line's end
                block += _rest_of_quote(text)
            yield line, block
            line += block.count("\n")
            if line > 2 * MAX_ROWS:  # blank lines and comments count too
                raise InputError(f"{path}: over the limit of {2 * MAX_ROWS:,} lines.")


def _rest_of_quote(text: IO[str]) -> str:
    rest = io.StringIO()
    while rest.tell() < MAX_LINE_BYTES and (line := text.readline(MAX_LINE_BYTES)):
        rest.write(line)
        if line.count('"') % 2:
            break
    return rest.getvalue()
