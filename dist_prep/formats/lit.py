"""`LITPKDS` chunks, for lit-gpt and TinyLlama: a little-endian header, then tokens."""

import re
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

    def last_run(self) -> tuple[int, int]:
        """Its last token, and how many times in a row that stands at its end."""
        last = int(self.tokens(self.size - 1, self.size)[0])
        stop, step = self.size, 16
        while stop:
            start = max(stop - step, 0)
            if len(others := np.flatnonzero(self.tokens(start, stop) != last)):
                return last, self.size - (start + int(others[-1]) + 1)
            stop, step = start, min(16 * step, 1 << 20)
        return last, self.size


def fill_of(path: str, chunk: Chunk) -> int:
    """How many tokens at a chunk's end only fill it up. The format does not store that.

    A writer fills the end of its series of chunks with one separator. The first of that run is
    kept, since it may be the one that ends the last document.
    """
    if not chunk.size:
        return 0
    token, run = chunk.last_run()
    if run == 1:
        return 0
    if numbered := re.fullmatch(r"(.*)_(\d{10})\.bin", path, re.DOTALL):
        following = chunk_path(numbered[1], int(numbered[2]) + 1)
        after = Chunk(following) if store.is_file(following) else None
        if after and after.size and after.last_run() != (token, after.size):
            return 0  # the text goes on
    return run if run == chunk.size else run - 1
