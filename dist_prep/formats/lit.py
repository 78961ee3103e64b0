"""`LITPKDS` chunks, for lit-gpt and TinyLlama: a little-endian header, then tokens."""

import struct

import numpy as np

from dist_prep.cluster.comm import Array
from dist_prep.cluster.files import File
from dist_prep.errors import check_version, damaged

MAGIC = b"LITPKDS"
_HEADER = struct.Struct("<7sQBQ")  # magic, version, token type, tokens
_CODES = {1: "u1", 2: "i1", 3: "<i2", 4: "<i4", 5: "<i8", 8: "<u2"}


class Chunk:
    def __init__(self, path: str) -> None:
        self._file = File(path)
        head = self._file.read(0, _HEADER.size)
        if len(head) < _HEADER.size or not head.startswith(MAGIC):
            raise damaged(path, "it has no LITPKDS header")
        _, version, code, self.size = _HEADER.unpack(head)
        check_version(path, version, 1)
        if code not in _CODES:
            raise damaged(path, f"its token type is {code}, which is no integer type")
        self._dtype = np.dtype(_CODES[code])
        if self._file.size != _HEADER.size + self.size * self._dtype.itemsize:
            raise damaged(path, f"its size does not fit its {self.size} tokens")

    def tokens(self, start: int, stop: int) -> Array:
        offset = _HEADER.size + start * self._dtype.itemsize
        return self._file.read_array(offset, stop - start, self._dtype)
