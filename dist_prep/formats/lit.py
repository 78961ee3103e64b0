"""`LITPKDS` chunks, for lit-gpt and TinyLlama: a little-endian header, then tokens."""

import struct

import numpy as np

from dist_prep.arrays import Array, DType
from dist_prep.errors import check_version, damaged
from dist_prep.formats.megatron import TYPE_CODES, type_code
from dist_prep.storage import store

MAGIC = b"LITPKDS"
_HEADER = struct.Struct("<7sQBQ")  # magic, version, token type, tokens
ROWS = 1024  # in a chunk, by convention


def chunk_path(prefix: str, number: int) -> str:
    return f"{prefix}_{number:010d}.bin"


def header(dtype: DType, tokens: int) -> bytes:
    return _HEADER.pack(MAGIC, 1, type_code(dtype), tokens)


class Chunk:
    def __init__(self, path: str) -> None:
        self._file = store.open_file(path)
        head = self._file.read(0, _HEADER.size)
        if len(head) < _HEADER.size or not head.startswith(MAGIC):
            raise damaged(path, "it has no LITPKDS header")
        _, version, code, self.size = _HEADER.unpack(head)
        check_version(path, version, 1)
        if code not in TYPE_CODES:
            raise damaged(path, f"its token type is {code}, which is no integer type")
        self._dtype = np.dtype(TYPE_CODES[code])
        if self._file.size != _HEADER.size + self.size * self._dtype.itemsize:
            raise damaged(path, f"its size does not fit its {self.size} tokens")

    def tokens(self, start: int, stop: int) -> Array:
        offset = _HEADER.size + start * self._dtype.itemsize
        return self._file.read_array(offset, stop - start, self._dtype)
