"""The sizes of a Parquet column's pages, from their headers, which pyarrow does not show.

A page is decoded whole, and pyarrow ends the process if that exhausts its memory. The headers are
structs in Thrift's compact encoding.
"""

import io
import math
import os
from collections.abc import Iterator
from contextlib import suppress
from typing import IO, Any, NamedTuple

from dist_prep.inputs.readers.unpacking import InOrder
from dist_prep.storage.readable import Readable

_INTEGERS, _BINARY, _STRUCT = (4, 5, 6), 8, 12
# The fields of a page's header. Each kind of page has one that is a struct, with its count of
# values first.
_DECODED_SIZE, _STORED_SIZE, _DICTIONARY_PAGE = 2, 3, 7
_ENCODING_OF_DATA_PAGE = {5: 2, 8: 4}  # in versions 1 and 2: that struct, and its field
_DICTIONARY_ENCODINGS = (2, 8)


class Page(NamedTuple):
    values_before: int
    values: int
    size: int  # decoded
    is_dictionary: bool
    refers_to_dictionary: bool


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


def pages(source: Readable, column: Any) -> Iterator[Page]:
    """Those of a column chunk."""
    start = column.dictionary_page_offset or column.data_page_offset
    file, before = io.BufferedReader(InOrder(source)), 0
    file.seek(start)
    with suppress(ValueError, LookupError, TypeError, RecursionError):  # pyarrow reports damage
        while file.tell() < start + column.total_compressed_size:
            header = _struct(file)
            kind = next((n for n in _ENCODING_OF_DATA_PAGE if n in header), _DICTIONARY_PAGE)
            values, is_dictionary = header[kind][1], kind == _DICTIONARY_PAGE
            encoding = None if is_dictionary else header[kind][_ENCODING_OF_DATA_PAGE[kind]]
            refers = encoding in _DICTIONARY_ENCODINGS
            yield Page(before, values, header[_DECODED_SIZE], is_dictionary, refers)
            before += 0 if is_dictionary else values
            file.seek(header[_STORED_SIZE], os.SEEK_CUR)


def most_repeated_bytes(source: Readable, column: Any) -> float:
    """What a column chunk's repeats may add when it is decoded, if each entry is used at all."""
    found = list(pages(source, column))
    if not found or not found[0].is_dictionary:
        return math.inf
    references = sum(page.values for page in found if page.refers_to_dictionary)
    # Fewer references than entries mean that some entries are unused, and then any may repeat.
    repeats = references - found[0].values if references >= found[0].values else references
    return repeats * found[0].size
