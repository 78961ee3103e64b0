"""Reading files of tokens back to back: llm.c's, nanoGPT's, datatrove's, OLMo's and NumPy's.

A wrong width reads as plausible ids, so it comes from a header, a file beside the tokens or the
user, and is never guessed.
"""

import csv
import gzip
import io
import os
import re
import struct
import zlib
from array import array

import numpy as np
from numpy.typing import DTypeLike

from dist_prep.arrays import Array, DType
from dist_prep.errors import FormatError, UsageError, damaged
from dist_prep.formats.flat import LLMC
from dist_prep.storage import store

_LLMC_HEADER = 1024
_NUMPY = b"\x93NUMPY"
_LLMC_MAGIC = tuple(struct.pack("<i", magic) for magic, _ in LLMC.values())
# By the end of a name, or by the first bytes.
_NOT_READ: dict[str | bytes, str] = {
    ".mds": "a MosaicML Streaming shard",
    ".tfrecord": "a TFRecord file",
    ".array_record": "an ArrayRecord file",
    ".safetensors": "a safetensors file",
    ".npz": "a NumPy archive",
    ".pt": "a PyTorch file",
    ".h5": "an HDF5 file",
    ".hdf5": "an HDF5 file",
    b"\x89HDF\r\n": "an HDF5 file",
    b"PK\3\4\0\0": "a PyTorch file",
}
_ENDINGS = (".bin", ".ds", ".npy", *(each for each in _NOT_READ if isinstance(each, str)))


def is_flat(path: str, head: bytes) -> bool:
    """Whether a file is for `Tokens`, if only to be named as one that it does not read."""
    return head.startswith((_NUMPY, *_LLMC_MAGIC)) or path.endswith(_ENDINGS)


def is_sidecar(path: str) -> bool:
    """Whether a file only describes a token file beside it."""
    if os.path.basename(path) == "meta.pkl":  # nanoGPT's
        return store.is_file(os.path.join(os.path.dirname(path), "train.bin"))
    if path.endswith(".csv.gz"):
        return store.is_file(path.removesuffix(".csv.gz") + ".npy")
    return path.endswith((".ds.index", ".ds.metadata", ".ds.loss"))


def as_token_type(given: DTypeLike) -> DType:
    try:
        if (dtype := np.dtype(given)).kind in "iu":
            return dtype
    except (TypeError, ValueError):
        pass
    raise UsageError(f'dtype is {given!r}. Give an integer type, such as "uint16" or "uint32".')


def edges_path(path: str) -> str | None:
    """The file that says where the documents end, if there is one."""
    stem, ending = os.path.splitext(path)
    found = {".ds": path + ".index", ".npy": stem + ".csv.gz"}.get(ending)
    return found if found and store.is_file(found) else None


def read_edges(path: str) -> Array:
    """The documents' edges in tokens, from datatrove's index or from OLMo's list."""
    try:
        if path.endswith(".index"):
            edges = np.append(0, np.frombuffer(store.read(path), "<i8"))
        else:
            ends = array("q", [0])
            with gzip.open(io.BytesIO(store.read(path)), "rt", 9, "latin-1", newline="") as file:
                for start, end, *_ in csv.reader(file):
                    if int(start) != ends[-1]:
                        raise ValueError(f"row {len(ends)} does not start where the last ended")
                    ends.append(int(end))
            edges = np.array(ends, np.int64)
    except (ValueError, OverflowError, EOFError, gzip.BadGzipFile, zlib.error, csv.Error) as error:
        raise damaged(path, str(error)) from None
    if (np.diff(edges) < 0).any():
        raise damaged(path, "its documents are out of order")
    return edges


class Tokens:
    """`count` is the number of tokens, if a file beside this one gives it."""

    def __init__(self, path: str, dtype: DType | None, count: int | None) -> None:
        self._file = store.open_file(path)
        head = self._file.read(0, 1 << 12)
        _refuse_other_formats(path, head)
        self._start, stated, in_header = _header(path, head)
        size, count = self._file.size - self._start, count if in_header is None else in_header
        if stated is None and count and size / count in (1, 2, 4, 8):
            stated = np.dtype(f"<u{size // count}")
        if stated is None and count is not None and (size or count):
            raise damaged(path, f"its {size:,} bytes do not fit the {count:,} tokens listed for it")
        if stated is not None and dtype is not None and stated.itemsize != dtype.itemsize:
            raise UsageError(
                f"{path}: holds {stated.name}, but dtype is {dtype.name}. Leave it out."
            )
        if (dtype := dtype if stated is None else stated) is None:
            raise UsageError(
                f"{path}: does not say how wide its tokens are. Pass dtype=: nanoGPT writes "
                '"uint16", and a vocabulary above 65,536 needs "uint32". If it is half of a '
                "Megatron pair, restore its .idx."
            )
        self._dtype: DType = dtype
        self.size, rest = divmod(size, dtype.itemsize)
        if count is not None and (rest or count != self.size):
            raise damaged(path, f"its {size:,} bytes do not fit its {count:,} {dtype.name} tokens")
        if rest:
            raise UsageError(
                f"{path}: its {size:,} bytes are no whole number of {dtype.name}. Check dtype=."
            )

    def tokens(self, start: int, stop: int) -> Array:
        offset = self._start + start * self._dtype.itemsize
        return self._file.read_array(offset, stop - start, self._dtype)


def _refuse_other_formats(path: str, head: bytes) -> None:
    names = [
        name
        for sign, name in _NOT_READ.items()
        if (path.endswith(sign) if isinstance(sign, str) else head.startswith(sign))
    ]
    if re.fullmatch(r"chunk-\d+-\d+(\.\w+)?\.bin", os.path.basename(path)):
        names.append("a LitData chunk")
    if names:
        raise FormatError(
            f"{path}: is {names[0]}, which dist_prep does not read. Give the loader a sequence of "
            "its token arrays, or encode the text again."
        )


def _header(path: str, head: bytes) -> tuple[int, DType | None, int | None]:
    """Where the tokens start, and their type and number as far as those are stated."""
    if head.startswith(_LLMC_MAGIC):
        magic, version, count = struct.unpack_from("<iiI", head.ljust(12, b"\0"))
        for width, known in LLMC.items():
            if known == (magic, version):
                return _LLMC_HEADER, np.dtype(f"<u{width}"), count
        raise FormatError(
            f"{path}: is version {version} of llm.c's format, which dist_prep does not read. "
            "Encode the text again."
        )
    if head.startswith(_NUMPY):
        stream, npy = io.BytesIO(head), np.lib.format
        try:
            is_old = npy.read_magic(stream) == (1, 0)
            read = npy.read_array_header_1_0 if is_old else npy.read_array_header_2_0
            shape, by_column, dtype = read(stream)
        except ValueError as error:
            raise damaged(path, str(error)) from None
        if dtype.kind not in "iu" or by_column:
            order = " in column order" if by_column else ""
            raise FormatError(
                f"{path}: is a NumPy array of {dtype.name}{order}, which "
                "dist_prep does not read. Save integers, row by row."
            )
        return stream.tell(), dtype, int(np.prod(shape))
    if store.is_file(metadata := path + ".metadata"):
        found = re.match(rb".*\|([24])\r?\n", store.read(metadata))
        if found:
            return 0, np.dtype(f"<u{int(found[1])}"), None
    return 0, None, None
