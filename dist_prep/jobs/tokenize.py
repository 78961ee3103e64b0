"""One rank's work on one chunk: records in, frames of documents and a tally out."""

import json
from collections.abc import Callable, Iterable, Iterator

import numpy as np
import xxhash

from dist_prep.cluster.comm import Array
from dist_prep.cluster.files import Bytes
from dist_prep.encoders.encoder import Encoder, TextError
from dist_prep.errors import InputError
from dist_prep.formats import part
from dist_prep.formats.documents import FACTS, Documents
from dist_prep.formats.megatron import DType
from dist_prep.inputs.batch import BATCH_BYTES, REASONS, Batch, Column, Text
from dist_prep.inputs.catalog import Catalog
from dist_prep.jobs.settings import EncodeSettings

# A key has three streams in a part: its documents, its held-out documents, and its skip list.
TRAIN, VALID, SKIPS, STREAMS = range(4)
# A tally has one row per key: the extents of TRAIN and VALID, then these.
SKIP_BYTES, RECORDS, REPAIRED, SKIPPED = range(6, 10)
COUNTERS = SKIPPED + len(REASONS)
Emit = Callable[[int, list[Bytes]], None]


def extent_columns(split: int) -> slice:
    return slice(3 * split, 3 * split + 3)


def is_held_out(text: Text, fraction: float) -> bool:
    data = (text if isinstance(text, str) else "\n".join(text)).encode()
    return xxhash.xxh3_64_intdigest(data) < fraction * 2**64


class Tokenize:
    def __init__(
        self,
        settings: EncodeSettings,
        catalog: Catalog,
        encoder: Encoder,
        dtype: DType,
        split: Callable[[Text], list[str]] | None,
    ) -> None:
        self._split = split
        self._settings, self._catalog = settings, catalog
        self._encoder, self._dtype = encoder, dtype
        self._keys = list(settings.prefixes)

    def chunk(self, batches: Iterable[tuple[Batch, Array]], emit: Emit) -> Array:
        """Encode batches, each with its records' positions. Returns the chunk's tally."""
        tally = np.zeros((len(self._keys), COUNTERS), np.int64)
        for facts, columns in self._groups(batches):
            for number, column in enumerate(columns):
                for stream, payload in self._encode(facts, column, number, tally[number]):
                    emit(STREAMS * number + stream, payload)
        return tally

    def _groups(
        self, batches: Iterable[tuple[Batch, Array]]
    ) -> Iterator[tuple[Array, list[Column]]]:
        """Parse batches, and join those of small files so that each call does real work."""
        held: list[Array] = []
        joined: list[Column] = []
        cost = 0
        for batch, positions in batches:
            columns = batch.columns(self._keys)
            faults = [(at, fault) for column in columns for at, fault in column.faults.items()]
            if faults and self._settings.on_error == "fail":
                at, fault = min(faults, key=lambda found: found[0])
                raise InputError(fault.message(batch.input.path, int(batch.lines[at])))
            facts = np.empty(len(batch), FACTS)
            facts["input"], facts["line"], facts["position"] = (
                batch.input.number,
                batch.lines,
                positions,
            )
            for total, column in zip(joined, columns, strict=False):
                total.faults |= {
                    len(total.texts) + at: fault for at, fault in column.faults.items()
                }
                total.texts += column.texts
                total.repaired += column.repaired
            held, joined, cost = [*held, facts], joined or columns, cost + batch.text_bytes
            if cost >= BATCH_BYTES // 2:
                yield np.concatenate(held) if len(held) > 1 else facts, joined
                held, joined, cost = [], [], 0
        if held:
            yield np.concatenate(held), joined

    def _encode(
        self, facts: Array, column: Column, key: int, tally: Array
    ) -> Iterator[tuple[int, list[Bytes]]]:
        settings, texts = self._settings, column.texts
        try:
            values = list(map(self._split, texts)) if self._split else texts
            counts, lengths, tokens = self._encoder.documents(values, self._dtype)
        except TextError as error:
            path = self._catalog[int(facts["input"][error.at])].path
            raise InputError(f"{path}:{facts['line'][error.at]}: {error}") from None
        facts["sequences"] = counts
        documents = Documents(facts, lengths, tokens)
        keep = (counts > 0) | settings.keep_empty
        keep[list(column.faults)] = False
        tally[RECORDS] += len(texts)
        tally[REPAIRED] += column.repaired
        tally[SKIPPED] += len(keep) - np.count_nonzero(keep) - len(column.faults)  # "empty"
        splits = {TRAIN: keep}
        if fraction := settings.holdout:
            out = np.array([is_held_out(text, fraction) for text in texts], bool)
            splits = {TRAIN: keep & ~out, VALID: keep & out}
        for split, chosen in splits.items():
            if chosen.any():
                some = documents if chosen.all() else documents.take(chosen)
                tally[extent_columns(split)] += some.extent
                yield split, part.pack(some)
        listed = []
        for at, fault in column.faults.items():
            tally[SKIPPED + REASONS.index(fault.reason)] += 1
            name, line = self._catalog.name(int(facts["input"][at])), int(facts["line"][at])
            entry = {"input": name, "line": line, "key": self._keys[key], "reason": fault.reason}
            listed.append(json.dumps(entry | {"cause": fault.cause}) + "\n")
        if data := "".join(listed).encode():
            tally[SKIP_BYTES] += len(data)
            yield SKIPS, [data]
