"""Raw text as a source, tokenized a chunk at a time."""

import copy
import logging
import os
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from dist_prep.cluster.comm import OneProcess
from dist_prep.columns.documents import Per, join_documents
from dist_prep.columns.marks import Marks
from dist_prep.columns.ragged import edges
from dist_prep.datasets.dataset import overlaps
from dist_prep.encoders.base import TokenizerFiles
from dist_prep.encoders.encoder import Encoder, Policy
from dist_prep.errors import InputError, UsageError
from dist_prep.inputs.batch import Batch
from dist_prep.inputs.catalog import Catalog
from dist_prep.inputs.file_formats import FORMATS, JSONL, PARQUET
from dist_prep.inputs.indexing import ensure_indexes, index_path, open_index, with_sound_indexes
from dist_prep.inputs.jsonl_index import mismatch
from dist_prep.inputs.readers import Reading
from dist_prep.inputs.readers.jsonl_indexed import IndexedReader
from dist_prep.inputs.readers.table import TableReader
from dist_prep.loader.sources.base import Chunked, Flat, Order, Source, Traits, digest
from dist_prep.loader.sources.bos_eos import Edited, Edits
from dist_prep.options import MAX_RECORD, Options
from dist_prep.recipe.recipe import Recipe

log = logging.getLogger(__name__)

CHUNK_BYTES = 1 << 20  # a saved cursor depends on this
_REBUILDS = 4  # workers that meet one damaged index may each remove what another has just built


@lru_cache(maxsize=2)
def _encoder(files: TokenizerFiles, policy: Policy, process: int) -> Encoder:
    return Encoder(files, policy)


def shared_encoder(files: TokenizerFiles, policy: Policy) -> Encoder:
    """One for all of a process's sources. A fork makes its own, since threads do not survive it."""
    return _encoder(files, policy, os.getpid())


class RawText(Chunked):
    """JSONL, Parquet and Arrow text. The files are joined, and cut into even runs of records."""

    # Release 0.1 added no BOS or EOS to a text that spelled its own. Its runs go on that way.
    single_marks = False

    def __init__(
        self,
        catalog: Catalog,
        encoder: Encoder,
        edits: Edits,
        *,
        key: str,
        on_error: str,
        index_dir: str | None,
    ) -> None:
        self._catalog, self._edits, self._key, self._on_error = catalog, edits, key, on_error
        self._index_dir = index_dir
        self.source_traits = Traits(tokenizer=encoder.facts)
        self._loaded = encoder.files, encoder.policy
        self._ahead: dict[tuple[int, int], list[Batch]] = {}
        ensure_indexes(OneProcess(), catalog, index_dir)
        sizes = catalog.sizes.copy()
        for item in catalog:
            if item.format.access == "stream":
                raise InputError(
                    f"{item.path}: is {item.format.name}, which cannot be read from the "
                    "middle. Unpack it, or run `dist-prep encode` first."
                )
            if item.format.access == "rows":
                catalog.records[item.number] = TableReader(item, Reading((key,))).table.rows
        self.reads_ahead = FORMATS.index(PARQUET) in catalog.formats
        # Parquet is packed about threefold. Saved cursors depend on this figure.
        sizes[catalog.formats == FORMATS.index(PARQUET)] *= 3
        sizes[catalog.records <= 0] = 0
        self._bytes = edges(sizes)
        self._firsts: list[int] = edges(catalog.records).tolist()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_ahead": {}}

    def fingerprint(self) -> str:
        files = self._catalog.sizes.tolist(), self._catalog.samples.tolist(), self._firsts
        specials = self._loaded[1].special_tokens
        rule = ["as encode"] if specials == "parse" and not self.single_marks else []
        return digest(*files, self._key, specials, *self._edits.identity, *rule)

    def as_saved(self, fingerprint: str) -> "RawText":
        earlier = copy.copy(self)
        earlier.single_marks = True
        return earlier if earlier.fingerprint() == fingerprint else self

    def chunks(self, lanes: int) -> int:
        if (records := self._firsts[-1]) < lanes:
            raise UsageError(
                f"{self._catalog.root}: has {records} records for {lanes} lanes, which would "
                "repeat each other. Pass fewer lanes (a multiple of the world size), or run "
                "`dist-prep encode` first."
            )
        return lanes * min(-(-int(self._bytes[-1]) // (lanes * CHUNK_BYTES)), records // lanes)

    def _cut(self, chunk: int, chunks: int) -> int:
        """A chunk's first record."""
        if self._bytes[-1] <= chunks * CHUNK_BYTES // 8 or chunk == chunks:
            return self._firsts[-1] * chunk // chunks  # small: by count, so that none is empty
        offset = int(self._bytes[-1]) * chunk // chunks
        file = int(np.searchsorted(self._bytes, offset, "right")) - 1
        low, high = int(self._bytes[file]), int(self._bytes[file + 1])
        return self._firsts[file] + int(self._catalog.records[file]) * (offset - low) // (
            high - low
        )

    def _spans(self, chunk: int, chunks: int) -> list[tuple[int, int, int]]:
        return list(overlaps(self._firsts, self._cut(chunk, chunks), self._cut(chunk + 1, chunks)))

    def _indexed(self, file: int, start: int, stop: int) -> list[Batch]:
        """Records of a JSONL file. A damaged or missing index is built again."""
        catalog, alone = self._catalog, OneProcess()

        def rebuild() -> None:
            ensure_indexes(alone, catalog, self._index_dir, range(file, file + 1))
            if catalog.records[file] != self._firsts[file + 1] - self._firsts[file]:
                raise InputError(
                    f"{catalog[file].path}: its number of records changed while the loader was "
                    "reading it. Put the file back as it was, or start a new loader."
                )

        def read() -> list[Batch]:
            if not os.path.exists(index_path(catalog[file], self._index_dir)):
                rebuild()
            try:
                index = open_index(item := catalog[file], self._index_dir)
            except FileNotFoundError:  # another worker has just found it damaged
                raise mismatch(index_path(item, self._index_dir)) from None
            return list(IndexedReader(item, index, MAX_RECORD).records(start, stop))

        return with_sound_indexes(alone, read, rebuild, _REBUILDS)

    def _batches(self, chunk: int, chunks: int, soon: Sequence[int]) -> list[Batch]:
        found: list[Batch] = []
        self._ahead = {at: held for at, held in self._ahead.items() if at[0] in (chunk, *soon)}
        for file, start, stop in self._spans(chunk, chunks):
            item = self._catalog[file]
            if item.format is JSONL:
                found += self._indexed(file, start, stop)
                continue
            if (chunk, file) not in self._ahead:
                # Reaching a row means decoding its row group up to there, so one pass over a
                # large group also collects what the other lanes will want from it.
                reader = TableReader(item, Reading((self._key,)))
                group = reader.table.group_of(start)
                for other in sorted({chunk, *(soon if len(group) > 4 * (stop - start) else ())}):
                    for same, a, b in self._spans(other, chunks):
                        if same == file and a in group and (other, file) not in self._ahead:
                            self._ahead[other, file] = list(reader.records(a, b))
            found += self._ahead.pop((chunk, file))
        return found

    def load(
        self, chunk: int, chunks: int, seq_len: int, order: Order, soon: Sequence[int]
    ) -> Source:
        encoder, edits = shared_encoder(*self._loaded), self._edits
        dtype = np.dtype("<u2" if encoder.facts.vocab_size <= 1 << 16 else "<i4")
        marks = Marks() if self.single_marks else edits.added
        recipe = Recipe(encoder, marks, dtype, Options(key=(self._key,)))
        batches = self._batches(chunk, chunks, soon)
        try:
            made = [
                recipe.apply(each, skip_errors=self._on_error == "skip").keys[0] for each in batches
            ]
        except InputError as error:
            raise InputError(as_keywords(str(error))) from None
        if not made:
            return Flat(np.zeros(0, dtype), np.zeros(0, np.int64), [])
        origins = [(each.input.path, line) for each in batches for line in each.lines.tolist()]
        chosen = order(len(origins))
        documents = join_documents([each.documents for each in made]).take(chosen)
        sizes = np.diff(documents.bounds()[Per.TOKEN])
        flat = Flat(documents["tokens"], sizes, [origins[n] for n in chosen.tolist()])
        if self.single_marks or edits == Edits():
            return edits.apply(flat)
        return Edited(flat, Edits(min_length=edits.min_length, max_length=edits.max_length))


def as_keywords(message: str) -> str:
    return message.replace("--on-error skip", 'on_error="skip"').replace("Pass --key ", "Pass key=")
