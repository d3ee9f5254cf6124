"""Records that come as arrays: IDX folders, NPZ files and PyTorch datasets."""

import gzip
import math
import struct
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray
from torch.utils.data import IterableDataset, TensorDataset

from wayside.errors import InputError, require_at_most
from wayside.federation.data.source import Records, Source, checked
from wayside.federation.limits import MAX_RECORDS, MAX_VALUES
from wayside.progress import progress, warn
from wayside.usercode import failure

_IDX_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}
_NPZ_NAMES = {"x", "y", "owner", "x_test", "y_test"}
_COLOURS = (1, 3, 4)
_MOST_INFLATION = 1032
"""Deflate, in gzip and in zip, cannot make more bytes than this out of one."""


def read_idx_folder(folder: Path) -> Source:
    """A folder laid out like MNIST's: training images and labels, and perhaps test ones."""
    if not folder.is_dir():
        raise InputError(f"{folder}: data.path should be the folder that holds the IDX files")

    def find(words: tuple[str, ...], content: str) -> Path | None:
        files = sorted(
            file
            for file in folder.glob(f"*{content}*idx*")
            if file.is_file() and any(word in file.name for word in words)
        )
        if len({file.name.removesuffix(".gz") for file in files}) > 1:
            raise InputError(f"{folder}: keep only one of {', '.join(f.name for f in files)} here")
        return files[0] if files else None

    def records(*words: str) -> Records | None:
        images, labels = find(words, "images"), find(words, "labels")
        if images and labels:
            return checked(str(images), _as_images(read_idx(images)), read_idx(labels))
        if images or labels:
            raise InputError(f"{images or labels}: its {'labels' if images else 'images'} are gone")
        return None

    private = records("train")
    if private is None:
        raise InputError(f"{folder}: expected train-images-idx3-ubyte and train-labels-idx1-ubyte")
    return Source(private, records("t10k", "test"))


def read_idx(file: Path) -> NDArray[Any]:
    """No more is unpacked than the header declares, and that is checked before it is read."""
    zipped = file.suffix == ".gz"
    try:
        with gzip.open(file) if zipped else file.open("rb") as stream:
            zero, code, rank = struct.unpack(">HBB", stream.read(4))
            shape = struct.unpack(f">{rank}I", stream.read(4 * rank))
            dtype = np.dtype(_IDX_TYPES[code])
            room = file.stat().st_size * (_MOST_INFLATION if zipped else 1)
            size = _declared_bytes(str(file), shape, dtype, room)
            content = stream.read(size + 1)
        if zero or len(content) != size:
            raise InputError(f"{file}: its size does not match its header. Fetch it again.")
        return np.frombuffer(content, dtype).reshape(shape).astype(dtype.newbyteorder("="))
    except InputError:
        raise
    except (gzip.BadGzipFile, zlib.error, EOFError, struct.error, KeyError, ValueError):
        raise InputError(f"{file}: not a whole IDX file. Fetch it again.") from None


def _declared_bytes(place: str, shape: Sequence[int], dtype: np.dtype[Any], room: int) -> int:
    """The size of an array by its header, if that is within the limit and the file has room."""
    size = math.prod(shape) * dtype.itemsize
    if size > room:
        raise InputError(f"{place}: its header declares more than the file holds. Fetch it again.")
    values = max(math.prod(shape), size // 8)  # long text counts by its length
    require_at_most(MAX_VALUES, values, f"{place}: it holds {{}} values", "Use a part of them.")
    return size


def _read_member(file: Path, archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> NDArray[Any]:
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError("NumPy does not compress in this way")
    with archive.open(member) as stream:
        first = npy.read_magic(stream) == (1, 0)
        shape, _, dtype = (npy.read_array_header_1_0 if first else npy.read_array_header_2_0)(
            stream
        )
        room = min(member.file_size, file.stat().st_size * _MOST_INFLATION)
        _declared_bytes(f"{file}, array {member.filename}", shape, dtype, room)
        stream.seek(0)
        array = npy.read_array(stream)
        if stream.read(1):  # reaching the end has the checksum tested
            raise ValueError(f"{member.filename} is longer than its header declares")
    return array.astype(dtype.newbyteorder("="), copy=False)


def read_npz(file: Path) -> Source:
    """Arrays `x` and `y` (or `x_train`, `y_train`), and perhaps `owner`, `x_test` and `y_test`."""
    try:
        with zipfile.ZipFile(file) as archive:
            members = {
                each.filename.lower().removesuffix(".npy").removesuffix("_train"): each
                for each in archive.infolist()
            }
            arrays = {
                name: _read_member(file, archive, members[name])
                for name in members.keys() & _NPZ_NAMES
            }
    except InputError:
        raise
    except Exception as error:  # zipfile and NumPy's header parser raise a dozen kinds
        raise InputError(f"{file}: not an NPZ file of plain arrays ({error})") from None
    if arrays and (unused := members.keys() - _NPZ_NAMES):
        warn(f"{file}: the arrays {', '.join(sorted(unused)):.200} are not used.")

    def records(x: str, y: str, owner: Any = None) -> Records:
        if x not in arrays or y not in arrays:
            raise InputError(
                f"{file}: needs the arrays {x} and {y}, but has {', '.join(members):.200}"
            )
        return checked(str(file), _as_images(arrays[x]), arrays[y], owner)

    tested = "x_test" in arrays or "y_test" in arrays
    private = records("x", "y", arrays.get("owner"))
    return Source(private, records("x_test", "y_test") if tested else None)


def read_datasets(datasets: Any) -> Source:
    """A dataset of `(x, y)` or `(x, y, owner)`, or a (training, test) pair of them."""
    if isinstance(datasets, tuple) and len(datasets) != 2:
        raise InputError("data: give one dataset, or a (training, test) pair of them")
    private, test = datasets if isinstance(datasets, tuple) else (datasets, None)
    return Source(_drain(private), None if test is None else _drain(test))


def _drain(dataset: Any) -> Records:
    unfit = "the dataset should give (x, y) or (x, y, owner), all of one shape"
    if type(dataset) is TensorDataset:
        columns = [each.numpy(force=True) for each in dataset.tensors]
    elif not isinstance(dataset, IterableDataset) and not hasattr(dataset, "__getitem__"):
        raise InputError(f"{unfit}, but is a {type(dataset).__name__}")
    else:
        items = _items(dataset)
        try:
            columns = [np.stack(column) for column in zip(*items, strict=True)]
        except (TypeError, ValueError) as error:
            raise InputError(f"{unfit} ({error})") from None
    if len(columns) < 2:
        raise InputError(unfit)
    return checked("the dataset", *columns[:3])


def _items(dataset: Any) -> list[Any]:
    """Every item. A dataset that is too large is refused at its first, unless it is a stream."""
    items: list[Any] = []
    try:
        count = None if isinstance(dataset, IterableDataset) else len(dataset)
        with progress("Reading records", count) as advance:
            for item in dataset if count is None else map(dataset.__getitem__, range(count)):
                if not items:
                    each = np.size(np.asarray(item[0])) if isinstance(item, tuple | list) else 1
                    most = min(MAX_RECORDS, MAX_VALUES // max(each, 1))
                items.append(item)
                require_at_most(
                    most, count or len(items), "the dataset has {} records", "Use fewer."
                )
                advance(1)
    except InputError:
        raise
    except Exception as error:
        raise failure("The dataset", error) from error
    return items


def _as_images(x: NDArray[Any]) -> NDArray[Any]:
    """Bytes in two or three dimensions are pixels: put colour first, and scale them to 0..1."""
    if x.dtype != np.uint8 or x.ndim not in (3, 4):
        return x
    if x.ndim == 3:
        x = x[:, None]
    elif x.shape[1] not in _COLOURS and x.shape[3] in _COLOURS:
        x = x.transpose(0, 3, 1, 2)
    scaled: NDArray[np.float32] = np.divide(x, np.float32(255), order="C")
    return scaled
