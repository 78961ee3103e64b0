"""A fastText classifier's scores for texts: from the kernel, or from fastText's own library."""

import os
import re
from collections.abc import Sequence
from tempfile import NamedTemporaryFile

import numpy as np

from dist_prep import native
from dist_prep.arrays import Array
from dist_prep.columns.texts import Texts
from dist_prep.errors import require
from dist_prep.recipe.quality.fasttext_model import (
    Loss,
    ModelArrays,
    ModelFacts,
    parse_model,
    small_twin,
)
from dist_prep.storage.files import write_file

_CACHE_BYTES, _LARGEST_CHECKED = 32 << 20, 32 << 20
_FLOOR = 1e-5  # the library adds this before it takes a logarithm
_SIGMOID_STEPS, _SIGMOID_REACH = 512, 8  # of the table that it uses for one against all
_TOLERANCE = 1e-3
_PROBES = [
    "",
    "The quick brown fox, aged 12, jumps over the lazy dog. " * 3,
    "\u4e2d\u6587\u65e5\u672c\u8a9e\u3067\u3059\u3002 \u043c\u0438\u0440 "
    "caf\xe9\tna\xefve\r\n__label__x \U0001f642",
]


def _sigmoid(values: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-values.clip(-50, 50))))


def _tree(counts: Sequence[int]) -> list[tuple[int, int]]:
    """Huffman's, as fastText builds it from falling counts: the children of each inner node."""
    weights, children, leaf, node = list(counts), [], len(counts) - 1, len(counts)
    for _ in counts[1:]:
        pair = []
        for _ in range(2):
            if leaf >= 0 and (node == len(weights) or weights[leaf] < weights[node]):
                pair.append(leaf)
                leaf -= 1
            else:
                pair.append(node)
                node += 1
        children.append((pair[0], pair[1]))
        weights.append(weights[pair[0]] + weights[pair[1]])
    return children


class Classifier:
    def __init__(self, facts: ModelFacts, arrays: ModelArrays) -> None:
        self._facts, self._arrays = facts, arrays
        self._output = arrays.output.reshape(-1, facts.sizes.width).astype(np.float64)
        self._tree = _tree(facts.label_counts) if facts.loss is Loss.HIERARCHICAL else []
        self._cache = np.zeros(max(_CACHE_BYTES // 8, facts.sizes.width + 8), np.uint64)

    def _down_the_tree(self, logits: Array) -> Array:
        labels, right = len(self._facts.labels), _sigmoid(logits) + _FLOOR
        shares, left = np.ones((2 * labels - 1, logits.shape[1])), 1 + 2 * _FLOOR - right
        for inner, (first, second) in reversed(list(enumerate(self._tree))):
            np.multiply(shares[labels + inner], left[inner], out=shares[first])
            np.multiply(shares[labels + inner], right[inner], out=shares[second])
        return shares[:labels]

    def __call__(self, texts: Texts) -> Array:
        """A row of the labels' scores for each text. It is NaN if the model knows none of it."""
        means = np.empty((len(texts), self._facts.sizes.width))
        native.c.text_vectors(
            self._facts.sizes,
            *self._arrays[:-1],
            self._cache,
            texts.data,
            texts.starts,
            texts.stops,
            means,
        )
        logits = self._output @ means.T
        if self._facts.loss is Loss.HIERARCHICAL:
            scores = self._down_the_tree(logits)
        elif self._facts.loss is Loss.SOFTMAX:
            powers = np.exp(logits - logits.max(axis=0))
            scores = powers / powers.sum(axis=0) + _FLOOR
        else:
            step = 2 * _SIGMOID_REACH / _SIGMOID_STEPS
            scores = _sigmoid(np.floor(logits / step) * step)
            scores = np.where(np.abs(logits) > _SIGMOID_REACH, logits > 0, scores) + _FLOOR
        scores[:, np.isnan(means[:, 0])] = np.nan
        return np.asarray(np.minimum(scores, 1, out=scores).round(6, out=scores).T)


class LibraryClassifier:
    """The reference. It sees each text as one line, and without the word at which it would stop."""

    def __init__(self, path: str, labels: Sequence[str]) -> None:
        self._model = require("fasttext", "quality", "--score", "fasttext-community").load_model(
            path
        )
        self._places = {label: place for place, label in enumerate(labels)}

    def __call__(self, texts: Texts) -> Array:
        found = np.zeros((len(texts), len(self._places)))
        for row, text in zip(found, texts, strict=True):
            line = " ".join(word for word in re.split(r"[ \t-\r\0]", text) if word != "</s>")
            (labels,), (scores,) = self._model.predict([line], k=-1)
            row[[self._places[each.removeprefix("__label__")] for each in labels]] = scores
            row += 0 if len(labels) else np.nan
        return np.minimum(found, 1).round(6)


def agrees_with_its_library(path: str, facts: ModelFacts, arrays: ModelArrays) -> bool:
    """On some awkward texts, and on some of the model's own words.

    One text may differ, since a sum can fall on either side of a step in the library's table.
    The library would hold a second copy of a large model, so a small twin stands in for that.
    """
    if os.path.getsize(path) <= _LARGEST_CHECKED:
        return _agrees(path, facts, arrays)
    with NamedTemporaryFile(prefix="dist-prep-") as file:
        write_file(file.name, twin := small_twin(facts, arrays))
        return _agrees(file.name, *parse_model(np.frombuffer(twin, np.uint8)))


def _agrees(path: str, facts: ModelFacts, arrays: ModelArrays) -> bool:
    entries = arrays.entry_texts
    words = [
        bytes(each).decode(errors="ignore") for each in entries[:: len(entries) // 200 + 1].views()
    ]
    texts = Texts.of([*_PROBES, *(" ".join(words[start::7]) for start in range(7))])
    ours, theirs = Classifier(facts, arrays)(texts), LibraryClassifier(path, facts.labels)(texts)
    return bool(
        np.isclose(ours, theirs, rtol=0, atol=_TOLERANCE, equal_nan=True).all(axis=1).mean() > 0.85
    )
