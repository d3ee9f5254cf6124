"""Opening a user's file, gzipped or not."""

import gzip
import io
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, cast

from wayside.errors import InputError

BLOCK_BYTES = 4 << 20
MAX_LINE_BYTES = 4 << 20

Advance = Callable[[float], None]
"""Told how many more bytes of the file on disk have been read."""


class _Counted(io.FileIO):
    """A file that reports how much of it has been read."""

    advance: Advance | None = None

    def readinto(self, buffer: Any) -> int | None:
        count = super().readinto(buffer)
        if self.advance and count:
            self.advance(count)
        return count


@contextmanager
def open_bytes(path: Path, advance: Advance | None = None) -> Iterator[IO[bytes]]:
    """The file's content. Failures to unpack or decode it become an `InputError`."""
    if not path.is_file():
        raise InputError(f"{path}: {'is not a plain file' if path.exists() else 'no such file'}")
    file = _Counted(path)
    file.advance = advance
    with io.BufferedReader(file, 1 << 20) as raw:
        try:
            packed = raw.peek(2).startswith(b"\x1f\x8b")
            yield cast(IO[bytes], gzip.GzipFile(fileobj=raw)) if packed else raw
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise InputError(
                f"{path}: the gzip file is cut off or damaged ({error}). Copy or make it again."
            ) from None
        except UnicodeDecodeError:
            raise InputError(f"{path}: this is not UTF-8 text. Save it as CSV UTF-8.") from None


def first_bytes(path: Path, count: int) -> bytes:
    with open_bytes(path) as stream:
        return stream.read(count)


def text_blocks(path: Path, advance: Advance | None = None) -> Iterator[tuple[int, str]]:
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
                raise InputError(f"{path}, line {place}: over {MAX_LINE_BYTES >> 20} MB long.")
            block += rest
            if "\0" in block:
                raise InputError(f"{path}: this is not UTF-8 text. Save it as CSV UTF-8.")
            if '"' in block and block.count('"') % 2:  # a quoted cell runs on past the line's end
                block += _rest_of_quote(text)
            yield line, block
            line += block.count("\n")


def _rest_of_quote(text: IO[str]) -> str:
    rest = io.StringIO()
    while rest.tell() < MAX_LINE_BYTES and (line := text.readline(MAX_LINE_BYTES)):
        rest.write(line)
        if line.count('"') % 2:
            break
    return rest.getvalue()
