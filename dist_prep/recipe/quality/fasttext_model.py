"""Reading a fastText classifier, `.bin` or `.ftz`, into arrays that a host's ranks share."""

import struct
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from dist_prep import native
from dist_prep.arrays import Array
from dist_prep.columns.ragged import edges
from dist_prep.columns.texts import Texts

_MAGIC, _NEWEST, _SUPERVISED = 793712314, 12, 3
_LABEL = "__label__"
_TWIN_WORDS, _TWIN_WIDTH = 1000, 1
_CENTROIDS = 256  # of each quantizer
_AFTER_AN_ENTRY = 10  # bytes: a zero, its count, and whether it is a label
_LONGEST_RUN, _MOST_BUCKETS, _MOST_NUMBERS = 100, 1 << 28, 1 << 33  # far beyond any real model


class Loss(IntEnum):
    HIERARCHICAL = 1
    NEGATIVE_SAMPLING = 2
    SOFTMAX = 3
    ONE_AGAINST_ALL = 4


class ModelSizes(NamedTuple):
    """As in `FastText` of native/fasttext.h."""

    width: int
    words: int
    buckets: int
    longest_run: int
    least_subword: int
    most_subword: int


class ModelFacts(NamedTuple):
    sizes: ModelSizes
    loss: Loss
    labels: list[str]  # without `__label__`
    label_counts: list[int]


class ModelArrays(NamedTuple):
    entries: Array
    entry_edges: Array
    entry_index: Array
    rows: Array
    kept: Array  # rows of `Kept` in native/fasttext.h; none if the model is not pruned
    output: Array

    @property
    def entry_texts(self) -> Texts:
        return Texts(self.entries, self.entry_edges[:-1], self.entry_edges[1:])


class _Reader:
    """Raises ValueError at whatever does not fit."""

    def __init__(self, data: Array) -> None:
        self.data, self.at = data, 0

    def array(self, kind: str, count: int) -> Array:
        size = np.dtype(kind).itemsize * count
        if not 0 <= size <= len(self.data) - self.at:
            raise ValueError("it is cut short")
        self.at += size
        return self.data[self.at - size : self.at].view(kind)

    def numbers(self, kind: str, count: int = 1) -> list[int]:
        return list(self.array(kind, count).tolist())

    def entries(self, count: int) -> Texts:
        """They lie in the file, where each has its count after it."""
        stops = np.empty(min(count, len(self.data)), np.int64)
        if not native.c.find_entries(self.data[self.at :], stops):
            raise ValueError("it is cut short")
        bounds = self.at + np.append(0, stops + _AFTER_AN_ENTRY)
        found, self.at = Texts(self.data, bounds[:-1], self.at + stops), int(bounds[-1])
        return found

    def _decoded(self, codes: Array, rows: int, width: int) -> Array:
        """The rows that some codes stand for, by the quantizer that follows."""
        its_width, parts, each, last = self.numbers("<i4", 4)
        if (
            min(parts, each, last) < 1
            or not width == its_width == (parts - 1) * each + last
            or len(codes) != rows * parts
        ):
            raise ValueError("its quantizer does not fit its matrix")
        found = np.empty((rows, width), np.float32)
        for part in range(parts):
            size = last if part == parts - 1 else each
            centroids = self.array("<f4", _CENTROIDS * size).reshape(_CENTROIDS, size)
            found[:, part * each : part * each + size] = centroids[codes[part::parts]]
        return found

    def matrix(self, rows: int, width: int, *, is_quantized: bool) -> Array:
        has_norms = is_quantized and self.numbers("u1")[0]
        if self.numbers("<i8", 2) != [rows, width] or rows * width > _MOST_NUMBERS:
            raise ValueError("a matrix does not fit its dictionary")
        if not is_quantized:
            return self.array("<f4", rows * width)
        found = self._decoded(self.array("u1", self.numbers("<i4")[0]), rows, width)
        if has_norms:
            found *= self._decoded(self.array("u1", rows), rows, 1)
        return found.ravel()


def _pruned(pairs: Array, sizes: ModelSizes, rows: Array) -> tuple[Array, Array]:
    """From pairs of a bucket and its row: the rows in their buckets' order, and which are kept."""
    buckets, places = pairs[np.unique(pairs[:, 0], return_index=True)[1]].T
    if len(pairs) and (
        pairs.min() < 0 or buckets[-1] >= sizes.buckets or places.max() >= len(pairs)
    ):
        raise ValueError("its list of pruned rows does not fit it")
    is_kept = np.zeros((sizes.buckets // 32 + 1, 32), bool)
    is_kept.ravel()[buckets] = True
    bits = np.packbits(is_kept, bitorder="little").view("<u4")
    kept = np.column_stack([bits, edges(is_kept.sum(axis=1))[:-1]]).astype(np.uint32)
    order = np.append(np.arange(sizes.words), sizes.words + places)
    return rows.reshape(-1, sizes.width)[order].ravel(), kept.ravel()


def parse_model(data: Array) -> tuple[ModelFacts, ModelArrays]:
    """Raises ValueError. The C trusts all that this lets through."""
    file = _Reader(data)
    magic, version, width, *_, longest_run, loss, kind, buckets, least, most, _ = file.numbers(
        "<i4", 14
    )
    if magic != _MAGIC or version > _NEWEST:
        raise ValueError("it is not a fastText model of a known version")
    if kind != _SUPERVISED:
        raise ValueError("it has word vectors, and no labels")
    file.numbers("<f8")
    (count, words, labels), (_, pruned) = file.numbers("<i4", 3), file.numbers("<i8", 2)
    sizes = ModelSizes(
        width, words, buckets, max(longest_run, 1), least, most if version == _NEWEST else 0
    )
    uses_buckets = sizes.longest_run > 1 or sizes.most_subword > 0
    if (
        min(width, labels, words + 1) < 1
        or count != words + labels
        or not uses_buckets <= buckets <= _MOST_BUCKETS
        or max(longest_run, most) > _LONGEST_RUN
    ):
        raise ValueError("its sizes do not fit together")
    in_file = file.entries(count)
    pairs = file.array("<i4", 2 * max(pruned, 0)).reshape(-1, 2)
    is_quantized = bool(file.numbers("u1")[0])
    rows = file.matrix(
        words + (buckets if pruned < 0 else pruned), width, is_quantized=is_quantized
    )
    output = file.matrix(labels, width, is_quantized=bool(file.numbers("u1")[0]) and is_quantized)
    rows, kept = (rows, np.zeros(0, np.uint32)) if pruned < 0 else _pruned(pairs, sizes, rows)
    entries, index = in_file.back_to_back(), np.empty(2 << count.bit_length(), np.int32)
    native.c.index_entries(entries.data, entries.edges, index)
    names = [str(each, "utf-8", "replace").removeprefix(_LABEL) for each in entries[words:].views()]
    counts = [int.from_bytes(data[at + 1 : at + 9].data, "little") for at in in_file.stops[words:]]
    facts = ModelFacts(sizes, Loss(loss), names, counts)
    return facts, ModelArrays(entries.data, entries.edges, index, rows, kept, output)


def small_twin(facts: ModelFacts, arrays: ModelArrays) -> bytes:
    """The file of a model with the same settings and labels, some of the words, and random rows."""
    sizes, entries, rng = facts.sizes, arrays.entry_texts, np.random.default_rng(0)
    words = entries[: sizes.words : sizes.words // _TWIN_WORDS + 1]
    settings = _TWIN_WIDTH, 0, 0, 0, 0, sizes.longest_run, facts.loss, _SUPERVISED, sizes.buckets
    parts = [
        struct.pack("<14id", _MAGIC, _NEWEST, *settings, *sizes[-2:], 0, 0),
        struct.pack("<3i2q", len(words) + len(facts.labels), len(words), len(facts.labels), 1, -1),
        *(bytes(word) + struct.pack("<xqb", 1, 0) for word in words.views()),
    ]
    for label, count in zip(entries[sizes.words :].views(), facts.label_counts, strict=True):
        parts.append(bytes(label) + struct.pack("<xQb", count, 1))
    for rows in len(words) + sizes.buckets, len(facts.labels):
        numbers = rng.random(rows * _TWIN_WIDTH, np.float32) * 6 - 3
        parts += struct.pack("<x2q", rows, _TWIN_WIDTH), numbers.tobytes()
    return b"".join(parts)
