"""The sizes of a Parquet column's pages, from their headers, which pyarrow does not show.

A page is decoded whole, and pyarrow ends the process if that exhausts its memory. The headers are
structs in Thrift's compact encoding.
"""

import io
import os
from collections.abc import Iterator
from contextlib import suppress
from typing import IO, Any

from dist_prep.inputs.readers.unpacking import InOrder
from dist_prep.storage.readable import Readable

_INTEGERS, _BINARY, _STRUCT = (4, 5, 6), 8, 12
_DATA_HEADERS = (5, 8)  # the fields that describe a page of values, in versions 1 and 2


def _varint(file: IO[bytes]) -> int:
    value = shift = 0
    while (byte := file.read(1)[0]) & 128:
        value, shift = value | (byte & 127) << shift, shift + 7
    return value | byte << shift


def _struct(file: IO[bytes]) -> dict[int, Any]:
    found: dict[int, Any] = {}
    number = 0
    while head := file.read(1)[0]:
        number, kind = number + (head >> 4) if head >> 4 else _varint(file) >> 1, head & 15
        if kind in _INTEGERS:
            found[number] = _varint(file) >> 1  # none that we use is negative
        elif kind == _BINARY:
            file.seek(_varint(file), os.SEEK_CUR)
        elif kind == _STRUCT:
            found[number] = _struct(file)
        elif kind > 2:  # 1 and 2 are booleans, with no more bytes
            raise ValueError(f"a page header holds a field of type {kind}")
    return found


def pages(source: Readable, column: Any) -> Iterator[tuple[int, int, int]]:
    """(the values before it, its values, its decoded bytes) for each page of a column chunk."""
    start = column.dictionary_page_offset or column.data_page_offset
    file, before = io.BufferedReader(InOrder(source)), 0
    file.seek(start)
    with suppress(ValueError, LookupError, TypeError, RecursionError):  # pyarrow reports damage
        while file.tell() < start + column.total_compressed_size:
            header = _struct(file)
            values = next(header[n][1] for n in (*_DATA_HEADERS, 7) if n in header or n == 7)
            yield before, values, header[2]
            if any(n in header for n in _DATA_HEADERS):
                before += values
            file.seek(header[3], os.SEEK_CUR)
