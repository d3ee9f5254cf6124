"""Records that come as arrays: IDX folders, NPZ files and PyTorch datasets."""

import gzip
import math
import struct
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch.utils.data import IterableDataset

from wayside.errors import InputError
from wayside.federation.data.source import Records, Source, checked

_IDX_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}
_COLOURS = (1, 3, 4)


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
    try:
        content = gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes()
        zero, code, rank = struct.unpack_from(">HBB", content)
        shape = struct.unpack_from(f">{rank}I", content, 4)
        values = np.frombuffer(content, _IDX_TYPES[code], offset=4 + 4 * rank)
    except (gzip.BadGzipFile, zlib.error, EOFError, struct.error, KeyError, ValueError):
        raise InputError(f"{file}: not a whole IDX file. Fetch it again.") from None
    if zero or values.size != math.prod(shape):
        raise InputError(f"{file}: its size does not match its header. Fetch it again.")
    return values.reshape(shape).astype(values.dtype.newbyteorder("="))


def read_npz(file: Path) -> Source:
    """Arrays `x` and `y` (or `x_train`, `y_train`), and perhaps `owner`, `x_test` and `y_test`."""
    try:
        with file.open("rb") as stream, np.lib.npyio.NpzFile(stream) as archive:
            arrays = {name.lower().removesuffix("_train"): archive[name] for name in archive.files}
    except (zipfile.BadZipFile, zlib.error, ValueError) as error:
        raise InputError(f"{file}: not an NPZ file of plain arrays ({error})") from None

    def records(x: str, y: str, owner: Any = None) -> Records:
        if x not in arrays or y not in arrays:
            raise InputError(f"{file}: needs the arrays {x} and {y}, but has {', '.join(arrays)}")
        return checked(str(file), _as_images(arrays[x]), arrays[y], owner)

    tested = "x_test" in arrays or "y_test" in arrays
    private = records("x", "y", arrays.get("owner"))
    return Source(private, records("x_test", "y_test") if tested else None)


def read_datasets(datasets: Any) -> Source:
    """A dataset of `(x, y)` or `(x, y, owner)`, or a (training, test) pair of them."""
    private, test = datasets if isinstance(datasets, tuple) else (datasets, None)
    return Source(_drain(private), None if test is None else _drain(test))


def _drain(dataset: Any) -> Records:
    try:
        streamed = isinstance(dataset, IterableDataset)
        items = list(dataset) if streamed else [dataset[row] for row in range(len(dataset))]
        x, y, *owner = (np.stack(column) for column in zip(*items, strict=True))
    except (TypeError, ValueError) as error:
        raise InputError(
            f"the dataset should give (x, y) or (x, y, owner), all of one shape ({error})"
        ) from None
    return checked("the dataset", x, y, *owner[:1])


def _as_images(x: NDArray[Any]) -> NDArray[Any]:
    """Bytes in two or three dimensions are pixels: put colour first, and scale them to 0..1."""
    if x.dtype != np.uint8 or x.ndim not in (3, 4):
        return x
    if x.ndim == 3:
        x = x[:, None]
    elif x.shape[1] not in _COLOURS and x.shape[3] in _COLOURS:
        x = x.transpose(0, 3, 1, 2)
    return x.astype(np.float32, order="C") / np.float32(255)
