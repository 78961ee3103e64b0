"""Megatron's indexed dataset: `.bin` holds the tokens, and `.idx`, little-endian, holds

header     magic, version, token type, sequences S, documents + 1
lengths    S x int32, in tokens
pointers   S x int64, in bytes
documents  0, then the sequence count after each document, as int64

fairseq's index has neither the documents nor their count, and GPT-NeoX's merge tool writes only
the 0. In both, each sequence is a document.
"""

import struct
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from dist_prep.arrays import Array, Bytes, DType
from dist_prep.columns.documents import Documents, Extent
from dist_prep.columns.ragged import edges
from dist_prep.errors import FormatError, check_version, damaged
from dist_prep.storage.open_files import open_lightly
from dist_prep.storage.paths import is_url

MAGIC = b"MMIDIDX\0\0"
NARROW_VOCAB = 65500  # Megatron's writer uses uint16 below this size
_HEADER = struct.Struct("<9sQBQQ")
_FAIRSEQ_HEADER = _HEADER.size - 8
# 9 and 10 are fairseq's. No id needs uint64's last bit, and NumPy mixes that type with ints badly.
TYPE_CODES = {1: "u1", 2: "i1", 3: "<i2", 4: "<i4", 5: "<i8", 8: "<u2", 9: "<u4", 10: "<i8"}
# DeepSpeed's data sampler has these where the others have two floats and uint16.
_DEEPSPEED_CODES = {6: "<u2", 7: "<u4", 8: "<i8"}
_NOT_READ = {
    b"TNTIDX": "the `lazy` or `cached` format of fairseq and early Megatron",
    b"HUFFIDX": "fairseq's `huffman` format",
}


def is_index(head: bytes) -> bool:
    """Whether this starts the index of a pair, even of a kind that `Pair` only names."""
    return head.startswith((MAGIC, *_NOT_READ))


def type_code(dtype: DType) -> int:
    return next(code for code, name in TYPE_CODES.items() if np.dtype(name) == dtype)


def places(size: Extent) -> tuple[int, int, int, int]:
    """Where the lengths, the pointers and the documents start in `.idx`, and where it ends."""
    documents = _HEADER.size + 12 * size.sequences
    pointers = _HEADER.size + 4 * size.sequences
    return _HEADER.size, pointers, documents, documents + 8 * (size.documents + 1)


def index_header(dtype: DType, size: Extent) -> bytes:
    return _HEADER.pack(MAGIC, 1, type_code(dtype), size.sequences, size.documents + 1)


def index_pieces(
    size: Extent, dtype: DType, at: Extent, batch: Documents
) -> Iterator[tuple[int, Bytes]]:
    """The offsets and data that put `batch` at `at` in the index of a pair of `size`."""
    lengths, pointers, documents, _ = places(size)
    starts = (edges(batch["lengths"])[:-1] + at.tokens) * dtype.itemsize
    ends = edges(batch["sequences"])[1:] + at.sequences
    yield lengths + 4 * at.sequences, batch["lengths"].astype("<i4", copy=False)
    yield pointers + 8 * at.sequences, starts.astype("<i8", copy=False)
    yield documents + 8 * (at.documents + 1), ends.astype("<i8", copy=False)


class Pair:
    """Reads one pair in ranges. Whatever it reads from `.idx` is checked before it is used."""

    def __init__(self, prefix: str, moved: str = "") -> None:
        self.index, self.bin = (
            open_lightly(prefix + ending, moved and moved + ending) for ending in (".idx", ".bin")
        )
        if is_url(prefix) and 0 < self.index.size <= 1 << 22:
            self.index.mapped()  # one request in place of many
        path, head = self.index.path, self.index.read(0, _HEADER.size)
        for magic, name in _NOT_READ.items():
            if head.startswith(magic):
                raise FormatError(
                    f"{path}: is in {name}, which dist_prep does not read. Make it again with "
                    "--dataset-impl mmap."
                )
        if len(head) < _FAIRSEQ_HEADER or not head.startswith(MAGIC):
            raise FormatError(
                f"{path}: not a Megatron index: it starts with {head[:9]!r}. Give the prefix "
                "that `encode` wrote; if this is it, the file is damaged."
            )
        _, version, code, sequences, entries = _HEADER.unpack(head.ljust(_HEADER.size, b"\0"))
        check_version(path, version, 1)
        if is_fairseq := self.index.size == _FAIRSEQ_HEADER + 12 * sequences:
            entries = 0
        first = _FAIRSEQ_HEADER if is_fairseq else _HEADER.size
        table = first + 12 * sequences
        self.places = first, first + 4 * sequences, table, table + 8 * entries
        # Multimodal pairs end in one more byte per sequence.
        if self.index.size not in (self.places[3], self.places[3] + sequences):
            raise damaged(path, f"it has {self.index.size} bytes, not {self.places[3]}")
        self._has_table = entries > 1
        if entries == 1 and self.index.read(table, 8) != bytes(8):
            raise self._out_of_order(0)
        documents = entries - 1 if self._has_table else sequences
        self.dtype: DType = self._token_type(code, sequences)
        start, last = self._sequence(sequences - 1) if sequences else (0, 0)
        tokens = start // self.dtype.itemsize + last
        self.size = Extent(documents, sequences, tokens)
        if is_fairseq and sequences and self._sequence(0)[0]:
            raise damaged(path, "it ends before its documents")  # Megatron's, cut at just that size
        if tokens < 0:
            raise damaged(path, "its last sequence starts before the file does")
        if (there := self.bin.size // self.dtype.itemsize) < tokens:
            lost = f"documents {self.document_at(there)} to {documents - 1} are not all there"
            raise damaged(
                self.bin.path, f"it has {there} tokens, but {path} needs {tokens}: {lost}"
            )

    def _sequence(self, number: int) -> tuple[int, int]:
        """Its pointer and its length."""
        pointer = self.index.read_array(self.places[1] + 8 * number, 1, "<i8")[0]
        return int(pointer), int(self.index.read_array(self.places[0] + 4 * number, 1, "<i4")[0])

    def _has_width(self, width: int, sequences: int) -> bool:
        """Whether the first and the last sequence take this many bytes for each token."""
        start, last = self._sequence(sequences - 1)
        second = self._sequence(1)[0] if sequences > 1 else self.bin.size
        return (second, self.bin.size) == (self._sequence(0)[1] * width, start + last * width)

    def _token_type(self, code: int, sequences: int) -> DType:
        """Where writers disagree on a code, the sizes of the sequences settle it."""
        meanings = [np.dtype(each[code]) for each in (TYPE_CODES, _DEEPSPEED_CODES) if code in each]
        if not meanings:
            raise damaged(self.index.path, f"its header has token type {code}")
        for dtype in meanings if sequences and code in _DEEPSPEED_CODES else ():
            # A float32 is as wide as a uint32, but read as one it is far above any id.
            may_be_float = code == 7
            count = min(self.bin.size // 4, 256) if may_be_float else 0
            some = self.bin.read_array(0, count, "<u4")
            if self._has_width(dtype.itemsize, sequences) and not (some >> 29).any():
                return dtype
        if code not in TYPE_CODES:
            raise FormatError(
                f"{self.index.path}: its type code {code} stands for floating-point numbers, which "
                "dist_prep does not read. Give a pair of token ids."
            )
        return meanings[0]

    def _last_at_most(self, place: int, count: int, value: int) -> int:
        """Search an int64 array of `.idx`. It gives some place in it even if it is damaged."""

        def entry(number: int) -> int:
            return int.from_bytes(self.index.read(place + 8 * number, 8), "little", signed=True)

        return max(bisect_right(range(count), value, key=entry) - 1, 0)

    def _document_of(self, sequence: int) -> int:
        if not self._has_table:
            return sequence
        return self._last_at_most(self.places[2], self.size.documents, sequence)

    def document_at(self, token: int) -> int:
        byte = token * self.dtype.itemsize
        return self._document_of(self._last_at_most(self.places[1], self.size.sequences, byte))

    def documents_in_index(self, start: int, stop: int) -> tuple[int, int]:
        """The first and the last document that bytes `start` to `stop` of `.idx` describe."""
        found: list[int] = []
        for low, high, width in zip(self.places, self.places[1:], (4, 8, 8), strict=False):
            if max(low, start) < min(high, stop):
                first, last = (max(low, start) - low) // width, (min(high, stop) - 1 - low) // width
                by_sequence = low < self.places[2]
                found += map(self._document_of, (first, last)) if by_sequence else (first - 1, last)
        return max(min(found, default=0), 0), min(max(found, default=0), self.size.documents - 1)

    def sequence_bounds(self, start: int, stop: int) -> Array:
        """The edges of documents `start` to `stop`, in sequences."""
        if not self._has_table:
            return np.arange(start, stop + 1)
        found = self.index.read_array(self.places[2] + 8 * start, stop - start + 1, "<i8")
        wrong = (found < 0) | (found > self.size.sequences)
        wrong[1:] |= found[1:] < found[:-1]
        wrong[0] |= start == 0 and found[0] != 0
        wrong[-1] |= stop == self.size.documents and found[-1] != self.size.sequences
        if wrong.any():
            raise self._out_of_order(max(start + int(wrong.argmax()) - 1, 0))
        return found

    def token_bounds(self, start: int, stop: int) -> Array:
        """The edges of sequences `start` to `stop`, in tokens."""
        width, inside = self.dtype.itemsize, min(stop + 1, self.size.sequences) - start
        lengths = self.index.read_array(self.places[0] + 4 * start, stop - start, "<i4")
        pointers = self.index.read_array(self.places[1] + 8 * start, inside, "<i8")
        if stop == self.size.sequences:
            pointers = np.append(pointers, self.size.tokens * width)
        wrong = (pointers < 0) | (pointers > self.size.tokens * width) | (pointers % width != 0)
        wrong[:-1] |= (lengths < 0) | (np.diff(pointers) != lengths.astype(np.int64) * width)
        wrong[0] |= start == 0 and pointers[0] != 0
        if wrong.any():
            where = start + int(wrong.argmax())
            raise damaged(self.index.path, f"sequence {where} does not end where the next starts")
        return np.asarray(pointers // width)

    def bounds(self, start: int, stop: int) -> Array:
        """The edges of documents `start` to `stop`, in tokens."""
        sequences = self.sequence_bounds(start, stop)
        tokens = self.token_bounds(int(sequences[0]), int(sequences[-1]))
        found: Array = tokens[sequences - sequences[0]]
        return found

    def tokens(self, start: int, stop: int) -> Array:
        return self.bin.read_array(start * self.dtype.itemsize, stop - start, self.dtype)

    # Single documents, for reading at random. These need no memory for each document.

    @cached_property
    def _mapped(self) -> tuple[Sequence[int], Sequence[int], Sequence[int]]:
        """(lengths, pointers, documents). They are not aligned, so NumPy would copy them."""
        view, (a, b, c, d) = self.index.mapped(), self.places
        firsts = view[c:d].cast("q") if self._has_table else range(self.size.sequences + 1)
        return view[a:b].cast("i"), view[b:c].cast("q"), firsts

    def _edge(self, document: int) -> int:
        lengths, pointers, firsts = self._mapped
        sequence = firsts[document]
        if sequence == self.size.sequences:
            return self.size.tokens
        if 0 <= sequence < self.size.sequences:
            # The index says everything twice, so a damaged pointer shows at no great cost.
            width, pointer = self.dtype.itemsize, pointers[sequence]
            after = sequence and pointers[sequence - 1] + lengths[sequence - 1] * width
            if 0 <= pointer == after <= self.size.tokens * width:
                return pointer // width
        raise self._out_of_order(document)

    def _out_of_order(self, document: int) -> FormatError:
        return damaged(self.index.path, f"the entry of document {document} is out of order")

    def span(self, document: int) -> tuple[int, int]:
        """Where a document starts and stops, in tokens."""
        start, stop = self._edge(document), self._edge(document + 1)
        if stop < start:
            raise self._out_of_order(document)
        return start, stop

    def pieces(self, start: int, stop: int) -> Iterator[tuple[int, int, int]]:
        """The documents that a range of tokens touches, each with a start and stop in it."""
        _, pointers, firsts = self._mapped
        sequence = bisect_right(pointers, start * self.dtype.itemsize) - 1
        document = bisect_right(firsts, sequence) - 1
        if (low := self._edge(max(document, 0))) > start or document < 0:
            raise self._out_of_order(max(document, 0))
        while low < stop:
            high = self._edge(document + 1) if document < self.size.documents else -1
            if high < low:
                raise self._out_of_order(document)
            if high > low:
                yield document, max(start - low, 0), min(stop, high) - low
            document, low = document + 1, high
