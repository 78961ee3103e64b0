"""From a step's samples to the arrays that a model takes."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dist_prep.loader.stream import Sample

IGNORE = -100


@dataclass(frozen=True)
class Collator:
    size: int
    length: int
    pad_id: int
    tensors: str
    shift_labels: bool
    mask_boundaries: bool
    cu_seqlens: bool
    pairs: bool = False

    def _as_tensors(self, batch: dict[str, Any]) -> dict[str, Any]:
        if self.tensors == "numpy":
            return batch
        return {name: sys.modules["torch"].from_numpy(array) for name, array in batch.items()}

    def _of_pairs(self, samples: Sequence[Sample]) -> dict[str, Any]:
        """As from TRL's collator for DPO: the rows of all chosen sides, then of all rejected."""
        inputs = np.full((2 * self.size, self.length), self.pad_id, np.int64)
        attention, completion = np.zeros((2, *inputs.shape), np.int64)
        numbers = np.full(self.size, -1)
        for row, sample in enumerate(samples):
            assert sample.mask is not None
            sides = (np.split(each, sample.starts) for each in (sample.tokens, sample.mask))
            for at, tokens, mask in zip((row, self.size + row), *sides, strict=True):
                inputs[at, : len(tokens)], attention[at, : len(tokens)] = tokens, 1
                completion[at, : len(tokens)] = mask
            numbers[row] = sample.number
        masks = {"attention_mask": attention, "completion_mask": completion}
        return self._as_tensors({"input_ids": inputs, **masks, "sample_ids": numbers})

    def __call__(self, samples: Sequence[Sample]) -> dict[str, Any]:
        if self.pairs:
            return self._of_pairs(samples)
        size, length, shift = self.size, self.length, int(self.shift_labels)
        inputs, labels, positions = (np.empty((size, length), np.int64) for _ in range(3))
        numbers, counting = np.full(size, -1), np.arange(length)
        positions[:] = counting
        inputs[len(samples) :], labels[len(samples) :] = self.pad_id, IGNORE  # filler rows
        for row, (number, tokens, starts, _, _, mask) in enumerate(samples):
            targets = tokens if mask is None else np.where(mask, tokens.astype(np.int64), IGNORE)
            if self.mask_boundaries:  # nothing in the row predicts a document's first token
                targets = targets.astype(np.int64)
                targets[[at for at in (0, *starts) if at < len(targets)]] = IGNORE
            targets = targets[shift : length + shift]
            if len(tokens) > length:
                inputs[row], labels[row] = tokens[:length], targets
            else:
                inputs[row, : len(tokens)], inputs[row, len(tokens) :] = tokens, self.pad_id
                labels[row, : len(targets)], labels[row, len(targets) :] = targets, IGNORE
                starts = [*starts, len(tokens)]  # the padding counts as one more document
            for start, stop in zip(starts, [*starts[1:], length], strict=False):
                positions[row, start:stop] = counting[: stop - start]
            numbers[row] = number
        batch: dict[str, Any] = {
            "input_ids": inputs,
            "labels": labels,
            "position_ids": positions,
            "sample_ids": numbers,
        }
        if self.shift_labels:  # without this entry, a `transformers` model shifts `labels` again
            batch["shift_labels"] = labels
        longest = {}
        if self.cu_seqlens:
            bounds = np.append(np.flatnonzero(positions == 0), positions.size).astype(np.int32)
            batch |= {"cu_seq_lens_q": bounds, "cu_seq_lens_k": bounds}
            longest = dict.fromkeys(["max_length_q", "max_length_k"], int(np.diff(bounds).max()))
        return self._as_tensors(batch) | longest
