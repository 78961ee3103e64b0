"""A dataset: one Megatron pair, or the pairs that a manifest lists, read as one."""

import json
import operator
import os
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import accumulate
from typing import Any, SupportsIndex

import numpy as np
import xxhash

from dist_prep.arrays import Array, DType
from dist_prep.columns.documents import Documents, Extent
from dist_prep.columns.ragged import edges, spans_up_to, steps
from dist_prep.datasets import origins
from dist_prep.datasets.funnel import Funnel, funnel_from
from dist_prep.datasets.group import names
from dist_prep.datasets.input_records import InputRecord, input_records_of
from dist_prep.datasets.job import Ancestor, Job
from dist_prep.datasets.manifest import InputFacts, Manifest, read_manifest, shard_suffix
from dist_prep.datasets.run import RunRecord, job_of, read_run
from dist_prep.datasets.shard_files import (
    FIELD_ENDS,
    FIELDS,
    MASK,
    Fields,
    Sidecar,
    files_for,
    files_of,
)
from dist_prep.errors import DistPrepError, damaged
from dist_prep.formats.megatron import Pair
from dist_prep.options import Options
from dist_prep.storage import store
from dist_prep.storage.open_files import (
    OpenFiles,
    changed_while_read,
    open_lightly,
    replaced_while_read,
    stamp_of,
)
from dist_prep.storage.paths import StrPath, absolute, without_secrets
from dist_prep.storage.readable import Readable

_MOST_MAPPED = 16_000  # Linux allows a process 65,530 maps
DOCUMENTS_AT_ONCE, TOKENS_AT_ONCE = 1 << 15, 1 << 19  # read at a time


def as_prefix(path: StrPath) -> str:
    """A prefix, given as itself or as one of its files."""
    path = without_secrets(path)
    stem, extension = os.path.splitext(path)
    whole = store.find(path + ".idx") or store.find(path + ".json")
    return stem if extension in (".bin", ".idx", ".json") and not whole else path


def overlaps(bounds: list[int], start: int, stop: int) -> Iterator[tuple[int, int, int]]:
    """Split a range over items with edges `bounds`: (item, start in it, stop in it)."""
    item = bisect_right(bounds, start) - 1
    while start < stop:
        end = min(stop, bounds[item + 1])
        if start < end:
            yield item, start - bounds[item], end - bounds[item]
        start, item = end, item + 1


def position(index: SupportsIndex, count: int, noun: str) -> int:
    """A Python index as a number in `range(count)`."""
    number = operator.index(index)
    if not -count <= number < count:
        raise IndexError(f"{noun} {number} is out of range: there are {count}")
    return number % count


def narrowed(name: str, tokens: Array, dtype: DType) -> Array:
    """`tokens` as `dtype`, which must hold every one."""
    if len(tokens) and not np.can_cast(tokens.dtype, dtype):
        for value in (int(tokens.min()), int(tokens.max())):
            if not 0 <= value <= min(np.iinfo(dtype).max, 2**31 - 1):
                raise DistPrepError(
                    f"{name}: holds the id {value}, which the output's {dtype.name} tokens cannot "
                    "hold. Run `dist-prep verify`."
                )
    return tokens.astype(dtype, copy=False)


def _nothing_at(path: str, prefix: str, first_shard: str) -> DistPrepError:
    advice = "Give the prefix that was passed to -o."
    if store.find(names.pair(prefix)[0] + ".json"):
        advice = "A pair is two datasets: name {} or {}.".format(*names.pair(path))
    if store.find(names.record_path(prefix)):
        return DistPrepError(
            f"{path}: holds partitions: name one, as in {names.of_partition(path, 'VALUE')}, or "
            "join them with `dist-prep merge`."
        )
    if store.is_folder(prefix + ".work"):
        advice = "Its job has not finished: run the same command again."
    return DistPrepError(f"{path}: no dataset here: {first_shard}.idx is missing. {advice}")


class Dataset:
    def __init__(self, path: StrPath, manifest: Manifest | None = None) -> None:
        """`manifest` stands in for the stored one."""
        self.prefix = prefix = absolute(as_prefix(path := without_secrets(path)))
        self._files, self.remote = OpenFiles(), store.is_far(prefix)
        self._pairs: dict[int, Pair] = {}
        self.manifest = manifest = manifest or read_manifest(prefix)
        self.masked = bool(manifest and manifest.masked)
        first = prefix + (manifest.shards[0].suffix if manifest else "")
        if not store.find(first + ".idx"):
            raise _nothing_at(path, prefix, first)
        if manifest:
            self.dtype: DType = manifest.token_type
            self.shards = {prefix + shard.suffix: shard.size for shard in manifest.shards}
        else:
            pair = Pair(prefix)
            self.dtype, self.shards = pair.dtype, {prefix: pair.size}
        self._names = list(self.shards)
        listed = manifest.shards if manifest else []
        self.files = files_of(manifest) if manifest else files_for()
        own = [n for n, shard in enumerate(listed) if shard.origins_checksum]
        self.source_edges = [*sorted({0, *own}), len(self.shards)]  # the shards of each `.src`
        self._stamps: dict[int, str] = {}
        self.starts = list(accumulate(self.shards.values(), Extent.plus, initial=Extent()))
        self.size = self.starts[-1]
        self.document_edges = [start.documents for start in self.starts]
        self.token_edges = [start.tokens for start in self.starts]

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_pairs": {}}

    @cached_property
    def run(self) -> RunRecord:
        return read_run(self.prefix)

    @cached_property
    def job(self) -> Job | None:
        return job_of(self.manifest, self.run) if self.manifest else None

    @property
    def parents(self) -> tuple[Ancestor, ...]:
        return tuple(each.with_paths(self.run.moved_input) for each in self.run.parents)

    @property
    def first_options(self) -> Options:
        """Those with which its raw inputs were read."""
        job, parents = self.job, self.parents
        while parents:
            job, parents = parents[0].job, parents[0].parents
        return job.options if job else Options()

    @property
    def funnel(self) -> Funnel:
        """Of the job that made it. Only the job's main dataset has the examples."""
        return self.run.funnel or (funnel_from(self.manifest.counts) if self.manifest else {})

    def one_shard(self, prefix: str) -> "Dataset":
        """The shard at `prefix` as a dataset of its own, with all that the manifest says of it."""
        assert self.manifest
        shard = replace(self.manifest.shards[self._names.index(prefix)], suffix="")
        return Dataset(prefix, self.manifest.holding([shard], generations=()))

    def first_document_of(self, prefix: str) -> int:
        """The number at which the shard at `prefix` starts."""
        return self.document_edges[self._names.index(prefix)]

    def pair(self, shard: int) -> Pair:
        if (found := self._pairs.get(shard)) is None:
            if len(self._pairs) >= _MOST_MAPPED:
                self._pairs.popitem()
            with self._files.opening(shard):
                found = self._pairs[shard] = self._pairs.get(shard) or self._open_pair(shard)
        return found

    def _moved(self, shard: int) -> str:
        """An append makes a single pair the first shard, perhaps while it is being read."""
        return self.prefix + shard_suffix(0) if self._names[shard] == self.prefix else ""

    def sidecar(self, kind: Sidecar | Fields, shard: int, start: int, stop: int) -> Array:
        def opened(_: object) -> Readable:
            name, moved = self._names[shard], self._moved(shard)
            try:
                file = open_lightly(kind.path(name), moved and kind.path(moved))
            except FileNotFoundError:
                if read_manifest(self.prefix) != self.manifest:
                    raise replaced_while_read(kind.path(name)) from None
                raise
            return kind.checked(file, self.shards[name])

        return kind.read(self._files.get((kind.name, shard), opened), start, stop)

    def column(self, kind: Sidecar, start: int, stop: int) -> Array:
        """For one or more documents, a sidecar that has a value for each."""
        found = overlaps(self.document_edges, start, stop)
        return np.concatenate([self.sidecar(kind, *each) for each in found])

    def _field_edges(self, shard: int, start: int, stop: int) -> Array:
        """Of some documents of a shard, among its kept fields."""
        if FIELDS not in self.files or not stop:
            return np.zeros(stop - start + 1, np.int64)
        ends = self.sidecar(FIELD_ENDS, shard, max(start - 1, 0), stop).astype(np.int64)
        found = ends if start else np.append(0, ends)
        size = self.shards[self._names[shard]].field_bytes
        if found[0] < 0 or found[-1] > size or (np.diff(found) <= 0).any():
            raise damaged(FIELD_ENDS.path(self._names[shard]), "its places do not rise")
        return found

    def _field_columns(self, shard: int, start: int, stop: int) -> dict[str, Array]:
        bounds = self._field_edges(shard, start, stop)
        lines = self.sidecar(FIELDS, shard, int(bounds[0]), int(bounds[-1]))
        return {"field_sizes": np.diff(bounds).astype("<u4"), "fields": lines}

    def field_edges(self, start: int, stop: int) -> Array:
        """The edges of one or more documents, in bytes of their kept fields."""
        found = overlaps(self.document_edges, start, stop)
        return edges(np.concatenate([np.diff(self._field_edges(*each)) for each in found]))

    def in_spans(self, wanted: range, size: int = TOKENS_AT_ONCE) -> Iterator[tuple[int, int]]:
        """Cut some documents into runs whose tokens and kept fields are few enough to hold."""
        for first, end in steps(wanted, DOCUMENTS_AT_ONCE):
            sizes = self.bounds(first, end) + self.field_edges(first, end)
            yield from ((first + a, first + b) for a, b in spans_up_to(sizes, size))

    def fields(self, start: int, stop: int) -> list[dict[str, Any]]:
        """What --keep stored for some documents."""
        if FIELDS not in self.files:
            return [{} for _ in range(start, stop)]
        found = []
        for shard, low, high in overlaps(self.document_edges, start, stop):
            lines = self._field_columns(shard, low, high)["fields"].tobytes().splitlines()
            try:
                found += json.loads(b"[" + b",".join(lines) + b"]")
            except ValueError:
                raise damaged(FIELDS.path(self._names[shard]), "a line is not JSON") from None
        return found

    def mask(self, start: int, stop: int) -> Array:
        """Which of a range of tokens are trained on."""
        if not self.masked or start == stop:
            return np.ones(stop - start, bool)
        found = overlaps(self.token_edges, start, stop)
        return np.asarray(np.concatenate([self.sidecar(MASK, *each) for each in found]) != 0)

    def _open_pair(self, shard: int) -> Pair:
        name = self._names[shard]
        try:
            pair = Pair(name, self._moved(shard))
        except FileNotFoundError as error:
            if shard in self._stamps or read_manifest(self.prefix) != self.manifest:
                raise replaced_while_read(error.filename or name) from None
            raise
        stamp = stamp_of(pair.index, pair.bin)
        if self._stamps.setdefault(shard, stamp) != stamp:
            raise changed_while_read(name)
        if (pair.size, pair.dtype) != (self.shards[name]._replace(field_bytes=0), self.dtype):
            raise damaged(
                name + ".idx",
                f"it holds {pair.size.documents} documents and {pair.size.tokens} "
                f"{pair.dtype.name} tokens, but {self.prefix}.json says otherwise; "
                "are they from different runs?",
            )
        return pair

    def stamps(self) -> list[str]:
        """Open every shard. From now on, one that changes is refused."""
        list(store.each(self.pair, range(len(self.shards)), remote=self.remote))
        return [self._stamps[shard] for shard in range(len(self.shards))]

    def identity(self) -> str:
        """Changes when its contents do. A job that reads it puts this into its own key."""
        if self.manifest:
            return xxhash.xxh3_128_hexdigest(self.manifest.to_bytes())
        return self.stamps()[0]

    def check_counts(self) -> None:
        if counts := self.manifest and self.manifest.counts:
            placed = self.size.documents + counts.elsewhere + sum(counts.skipped.values())
            if counts.records != placed:
                raise damaged(self.prefix + ".json", "its counts of records do not add up")

    def span(self, document: int) -> tuple[int, int]:
        """Where a document starts and stops, in tokens."""
        shard = bisect_right(self.document_edges, document) - 1
        start, stop = self.pair(shard).span(document - self.document_edges[shard])
        return start + self.token_edges[shard], stop + self.token_edges[shard]

    def pieces(self, start: int, stop: int) -> list[tuple[int, int, int]]:
        """The documents that a range of tokens touches, each with a start and stop in it."""
        return [
            (self.document_edges[shard] + document, low, high)
            for shard, a, b in overlaps(self.token_edges, start, stop)
            for document, low, high in self.pair(shard).pieces(a, b)
        ]

    def tokens_at(self, places: Array) -> Array:
        """The tokens at some rising places."""
        found, cuts = np.empty(len(places), self.dtype), np.searchsorted(places, self.token_edges)
        for shard in np.flatnonzero(np.diff(cuts)).tolist():
            pair, some = self.pair(shard), slice(cuts[shard], cuts[shard + 1])
            inside = places[some] - self.token_edges[shard]
            if self.remote:
                span, cells = inside // TOKENS_AT_ONCE, found[some]
                for first in (np.unique(span) * TOKENS_AT_ONCE).tolist():
                    a, b = np.searchsorted(inside, [first, first + TOKENS_AT_ONCE])
                    cells[a:b] = pair.tokens(first, int(inside[b - 1]) + 1)[inside[a:b] - first]
            else:
                found[some] = np.frombuffer(pair.bin.mapped(), self.dtype, pair.size.tokens)[inside]
        return found

    def tokens(self, start: int, stop: int) -> Array:
        parts = [self.pair(n).tokens(a, b) for n, a, b in overlaps(self.token_edges, start, stop)]
        return parts[0] if len(parts) == 1 else np.concatenate([np.zeros(0, self.dtype), *parts])

    def bounds(self, start: int, stop: int) -> Array:
        """The edges of one or more documents, in tokens."""
        parts = [
            self.pair(shard).bounds(a, b) + self.token_edges[shard]
            for shard, a, b in overlaps(self.document_edges, start, stop)
        ]
        return np.concatenate([parts[0], *(part[1:] for part in parts[1:])])

    def document(self, number: int) -> Array:
        return self.tokens(*self.span(number))

    @property
    def source_files(self) -> range:
        return range(len(self.source_edges) - 1)

    def source_of(self, src: int) -> tuple[str, str]:
        """The path of one `.src` file, and the checksum of the origins in it."""
        first = self.source_edges[src]
        if self.manifest and (checksum := self.manifest.shards[first].origins_checksum):
            return self._names[first] + ".src", checksum
        return self.prefix + ".src", self.manifest.origins_checksum if self.manifest else ""

    def regions(self, src: int = 0) -> list[origins.Region]:
        start, stop = self.source_edges[src : src + 2]
        shards = {name: self.shards[name] for name in self._names[start:stop]}
        return origins.regions(self.source_of(src)[0], shards, self.dtype, self.files, start)

    def checksum_of(self, region: origins.Region, src: int) -> str | None:
        """What the manifest has for a region of one `.src`."""
        if not region.file or not self.manifest:
            return self.source_of(src)[1]
        return self.manifest.shards[region.shard].checksum(region.file.name)

    def document_at(self, token: int) -> int:
        shard = bisect_right(self.token_edges, token) - 1
        return self.document_edges[shard] + self.pair(shard).document_at(
            token - self.token_edges[shard]
        )

    def extent_at(self, document: int) -> Extent:
        """All that comes before a document."""
        for shard, inside, _ in overlaps(
            self.document_edges, document, min(document + 1, self.size.documents)
        ):
            sequence = int(self.pair(shard).sequence_bounds(inside, inside)[0])
            token = int(self.pair(shard).token_bounds(sequence, sequence)[0])
            field_byte = int(self._field_edges(shard, inside, inside)[0])
            return self.starts[shard].plus(Extent(inside, sequence, token, field_byte))
        return self.size

    def batches(
        self, start: int, stop: int, also: Sequence[Sidecar] = (), size: int = TOKENS_AT_ONCE
    ) -> Iterator[Documents]:
        """`also` are further files with a value for each document."""
        for shard, low, high in overlaps(self.document_edges, start, stop):
            pair = self.pair(shard)
            for first in range(low, high, DOCUMENTS_AT_ONCE):
                sequences = pair.sequence_bounds(first, min(first + DOCUMENTS_AT_ONCE, high))
                tokens = pair.token_bounds(int(sequences[0]), int(sequences[-1]))
                sequences, number = sequences - sequences[0], self.document_edges[shard] + first
                found = self.origins_of(number, number + len(sequences) - 1)
                fields = self._field_edges(shard, first, first + len(sequences) - 1)
                for a, b in spans_up_to(tokens[sequences] + fields, size):
                    bounds = tokens[sequences[a] : sequences[b] + 1]
                    columns = {
                        "sequences": np.diff(sequences[a : b + 1]),
                        "lengths": np.diff(bounds).astype("<i4"),
                        "tokens": pair.tokens(int(bounds[0]), int(bounds[-1])),
                    }
                    if self.masked:
                        columns["mask"] = self.sidecar(MASK, shard, int(bounds[0]), int(bounds[-1]))
                    if FIELDS in self.files:
                        columns |= self._field_columns(shard, first + a, first + b)
                    for kind in also:
                        columns[kind.column] = self.sidecar(kind, shard, first + a, first + b)
                    yield Documents(
                        columns | {name: found[name][a:b] for name in ("input", "line")}
                    )

    @cached_property
    def _source_documents(self) -> list[int]:
        return [self.document_edges[shard] for shard in self.source_edges]

    def _open_origins(self, src: int) -> origins.Origins | None:
        path = self.source_of(src)[0]
        if not self.manifest or not store.find(path):
            return None
        first, blocks = self.manifest.shards[self.source_edges[src]], self.regions(src)
        return origins.Origins(
            path,
            self._source_documents[src + 1] - self._source_documents[src],
            origins.listed_blocks(blocks),
            len(self.manifest.inputs),
            (first.first_input, first.first_line),
        )

    def origins(self, src: int = 0) -> origins.Origins | None:
        """None for a pair with no manifest or no `.src`. Such a pair counts as its own input."""
        return self._files.get(src, self._open_origins)

    def origins_of(self, start: int, stop: int) -> Array:
        found = np.zeros(stop - start, origins.ORIGIN)
        if not self.origins():
            found["line"] = np.arange(start, stop) + 1
            return found
        for src, low, high in overlaps(self._source_documents, start, stop):
            if not (stored := self.origins(src)):
                raise damaged(self.source_of(src)[0], "it is missing")
            at = self._source_documents[src] + low - start
            found[at : at + high - low] = stored.read(low, high)
        return found

    def input_names(self) -> list[str]:
        if self.manifest and self.origins():
            return [item.name for item in self.manifest.inputs]
        return [os.path.basename(self.prefix) + ".bin"]

    def input_records(self) -> list[InputRecord]:
        """A pair that has no origins stands for its own input."""
        if self.manifest and self.origins():
            return input_records_of(self.manifest, self.run)
        name, size = os.path.basename(self.prefix) + ".bin", self.size.tokens * self.dtype.itemsize
        return [InputRecord(InputFacts(name, "megatron", size, ""), os.path.dirname(self.prefix))]

    def input_paths(self, data_root: str | None) -> list[str]:
        """Each input's path: under `data_root`, or else where its run found it."""
        records = self.input_records()
        return [(replace(each, root=data_root) if data_root else each).path for each in records]
