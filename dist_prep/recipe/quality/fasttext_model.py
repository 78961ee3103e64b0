"""Reading a fastText classifier, `.bin` or `.ftz`, into arrays that a host's ranks share."""

import re
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from dist_prep import native
from dist_prep.arrays import Array
from dist_prep.columns.texts import Texts

_MAGIC, _NEWEST, _SUPERVISED = 793712314, 12, 3
_CENTROIDS = 256  # of each quantizer
_ENTRY = re.compile(
    rb"([^\0]*)\0(.{8})(.)", re.DOTALL
)  # a word, its count, and whether it is a label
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
    pruned_to: Array
    is_kept: Array
    output: Array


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

    def entries(self, count: int) -> tuple[list[bytes], list[bytes]]:
        """Their texts and their counts."""
        texts, counts, view = [], [], self.data.data
        for _ in range(count):
            if not (found := _ENTRY.match(view, self.at)):
                raise ValueError("it is cut short")
            texts.append(found[1])
            counts.append(found[2])
            self.at = found.end()
        return texts, counts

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


def _pruning(pairs: Array, buckets: int) -> Array:
    """For each bucket, its row among those that are left, or -1."""
    if len(pairs) and (
        pairs.min() < 0 or pairs[:, 0].max() >= buckets or pairs[:, 1].max() >= len(pairs)
    ):
        raise ValueError("its list of pruned rows does not fit it")
    found = np.full(max(buckets, 1), -1, np.int32)
    found[pairs[:, 0]] = pairs[:, 1]
    return found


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
    texts, counts = file.entries(count)
    pruned_to = (
        np.zeros(0, np.int32)
        if pruned < 0
        else _pruning(file.array("<i4", 2 * pruned).reshape(-1, 2), buckets)
    )
    is_quantized = bool(file.numbers("u1")[0])
    rows = file.matrix(
        words + (buckets if pruned < 0 else pruned), width, is_quantized=is_quantized
    )
    output = file.matrix(labels, width, is_quantized=bool(file.numbers("u1")[0]) and is_quantized)
    entries, index = Texts.packed(texts), np.empty(2 << count.bit_length(), np.int32)
    native.c.index_entries(entries.data, entries.edges, index)
    names = [each.decode(errors="replace").removeprefix("__label__") for each in texts[words:]]
    facts = ModelFacts(
        sizes, Loss(loss), names, [int.from_bytes(each, "little") for each in counts[words:]]
    )
    is_kept = np.packbits(pruned_to >= 0, bitorder="little")
    return facts, ModelArrays(entries.data, entries.edges, index, rows, pruned_to, is_kept, output)
