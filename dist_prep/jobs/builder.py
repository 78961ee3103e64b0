"""Writing tokens that the user's own code made."""

import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack
from typing import NoReturn, Self

import numpy as np
from numpy.typing import ArrayLike

from dist_prep.arrays import Array
from dist_prep.cluster.comm import OneProcess
from dist_prep.columns import documents
from dist_prep.columns.documents import Documents, Extent
from dist_prep.datasets.job import TokenizerSource
from dist_prep.datasets.manifest import Counts, InputFacts, Manifest, TokenizerFacts
from dist_prep.datasets.run import RunRecord
from dist_prep.datasets.shard_files import files_for
from dist_prep.encoders.base import TokenizerFiles
from dist_prep.encoders.encoder import Encoder, Policy, UnclearMark, token_type
from dist_prep.encoders.load import open_tokenizer, read_tokenizer
from dist_prep.errors import DistPrepError, UsageError, check_choice
from dist_prep.formats import lit
from dist_prep.jobs.paths import as_output
from dist_prep.output import part
from dist_prep.output.commit_by_manifest import finish_interrupted_commits
from dist_prep.output.commit_by_rename import commit_by_rename
from dist_prep.output.life_cycle import check_room, records_at, refuse_existing
from dist_prep.output.shared_files import Run, merge_runs, merging
from dist_prep.output.work_folder import Workspace
from dist_prep.storage import receipt
from dist_prep.storage.files import File, write_file
from dist_prep.storage.paths import StrPath

_BUFFER_TOKENS = 1 << 20
_ONE_PROCESS = (
    "a PackedDatasetBuilder belongs to the process that made it: a copy in another would lose "
    "tokens. Make one builder in each worker, each with its own prefix, and join the results with "
    "`dist-prep merge`; for lit chunks, then run `dist-prep export --format lit`."
)


def _eos_of(files: TokenizerFiles) -> int | None:
    try:
        return Encoder(files, Policy(engine="reference")).facts.eod
    except UnclearMark as error:
        raise UsageError(f"{error.problem}. Pass eod_id=, or no_eod=True.") from None


class PackedDatasetBuilder:
    """Writes documents to a dataset, or with `format="lit"` to `PREFIX_0000000000.bin` and on.

        >>> with PackedDatasetBuilder("out/mine", vocab_size=32000, eod_id=2) as builder:
        ...     builder.add([415, 2936, 9060])

    Nothing appears under a final name unless the block ends normally. `eod_id` is put after each
    document that lacks it, and fills the last lit chunk. Give `tokenizer` in place of `vocab_size`,
    and the dataset records it, so that `merge`, `show` and the loader can use it. Its EOS is then
    the default `eod_id`, unless `no_eod` is set. `bos` is an id to put in front of each document
    that lacks it, or True for the tokenizer's own.
    """

    def __init__(
        self,
        prefix: StrPath,
        *,
        vocab_size: int | None = None,
        tokenizer: StrPath | None = None,
        eod_id: int | None = None,
        format: str = "dist_prep",
        chunk_size: int = 2049 * lit.ROWS,
        overwrite: bool = False,
        no_eod: bool = False,
        bos: bool | int = False,
    ) -> None:
        check_choice("format", format, "dist_prep", "lit")
        if no_eod and eod_id is not None:
            raise UsageError("eod_id and no_eod contradict each other. Give one.")
        self._prefix, self._overwrite = as_output(prefix), overwrite
        self._facts, self._source = None, None
        bos_id = None if isinstance(bos, bool) else bos
        if bos is True and tokenizer is None:
            raise UsageError("bos=True needs tokenizer=. Pass that, or give the id as bos=.")
        if tokenizer is not None:
            files = read_tokenizer(TokenizerSource(os.fspath(tokenizer)))
            vocab_size, self._source = open_tokenizer(files, False).vocab_size, files.source
            if eod_id is None and not no_eod:
                eod_id = _eos_of(files)
            if bos is True:
                bos_id = Encoder(files, Policy(bos=True, eod=False, engine="reference")).facts.bos
            self._facts = TokenizerFacts(
                files.sha256, vocab_size, bos_id, eod_id, "text", False, same_as=files.same_as
            )
        if not vocab_size or not 0 < vocab_size <= 2**31 or chunk_size < 1:
            raise UsageError("give a tokenizer or a vocab_size, and a chunk_size of 1 or more.")
        if format == "lit" and eod_id is None:
            raise UsageError('format="lit" fills its last chunk with the EOD. Pass eod_id=.')
        self._eod = eod_id
        self._vocab_size, self._dtype = vocab_size, token_type("auto", vocab_size)
        self._tail = self._checked([] if eod_id is None else [eod_id], "eod_id")
        self._head = self._checked([] if bos_id is None else [bos_id], "bos")
        self._chunk_size = chunk_size if format == "lit" else 0
        self._pid, self._lock, self._stack = os.getpid(), threading.Lock(), ExitStack()
        self._work: Workspace | None = None

    def __reduce__(self) -> NoReturn:
        raise DistPrepError(_ONE_PROCESS)

    def _checked(self, tokens: ArrayLike, what: str) -> Array:
        ids = np.asarray(tokens)
        if ids.ndim != 1 or (len(ids) and ids.dtype.kind not in "iu"):
            raise UsageError(
                f"{what} has shape {ids.shape} and type {ids.dtype}. Give a row of ints."
            )
        if len(ids) and not 0 <= int(ids.min()) <= int(ids.max()) < self._vocab_size:
            wrong = ids.min() if ids.min() < 0 else ids.max()
            raise UsageError(
                f"{what} holds the id {wrong}, but ids run up to {self._vocab_size - 1}."
            )
        return ids.astype(self._dtype)

    def __enter__(self) -> Self:
        if os.getpid() != self._pid:
            raise DistPrepError(_ONE_PROCESS)
        with ExitStack() as stack:
            prefix = self._prefix
            record = receipt.of_chunks(prefix) if self._chunk_size else prefix + ".json"
            records = [record] if self._chunk_size else records_at(prefix, [prefix])
            work = stack.enter_context(Workspace(OneProcess(), prefix, records))
            finish_interrupted_commits(work)
            if not self._overwrite:
                refuse_existing(work)
            if self._chunk_size:
                work.ownership.check([record, lit.chunk_path(prefix, 0)])
            else:
                check_room(work, [prefix], files_for(), sharded=False)
                os.mkdir(work.spill_folder())
                self._part = part.PartWriter(os.path.join(work.spill_folder(), "part"), bytes(16))
                stack.callback(self._part.file.close)
            self._work, self._stack = work, stack.pop_all()
        self._held: list[Array] = []
        self._lines: list[int] = []
        self._masks: dict[int, Array] = {}  # by their first token among those held
        self._masked = False
        self._added = self._waiting = self._chunks = 0
        self._size = Extent()
        return self

    def add(self, tokens: ArrayLike, mask: ArrayLike | None = None) -> None:
        """Add one document. An empty one is skipped, and counted.

        `mask` is true for each token to train on. An added EOD takes that of the token before it,
        and an added BOS is not trained on.
        """
        if os.getpid() != self._pid:
            raise DistPrepError(_ONE_PROCESS)
        with self._lock:
            if self._work is None:
                raise DistPrepError("add() works only inside the builder's `with` block.")
            ids = self._checked(tokens, f"document {self._added}")
            flags = np.ones(len(ids), bool) if mask is None else np.asarray(mask)
            if mask is not None and (
                self._chunk_size or flags.shape != ids.shape or not np.isin(flags, (0, 1)).all()
            ):
                raise UsageError(
                    f"document {self._added}: a mask needs a 0 or a 1 for each token, and the "
                    'format "dist_prep".'
                )
            self._added, self._masked = self._added + 1, self._masked or mask is not None
            if len(ids):
                if len(self._head) and ids[0] != self._head[0]:
                    ids, flags = np.append(self._head, ids), np.append(mask is None, flags)
                ended = self._eod is None or ids[-1] == self._eod
                self._held.append(ids if ended else np.append(ids, self._tail))
                if mask is not None:
                    self._masks[self._waiting] = flags if ended else np.append(flags, flags[-1])
                self._lines.append(self._added)
                self._waiting += len(self._held[-1])
            if self._waiting >= (self._chunk_size or _BUFFER_TOKENS) or len(self._held) > 1 << 16:
                self._flush(self._work)

    def _flush(self, work: Workspace) -> None:
        tokens = np.concatenate([self._tail[:0], *self._held])
        if self._chunk_size:
            while len(tokens) >= self._chunk_size:
                path = lit.chunk_path(work.staged(self._prefix), self._chunks)
                write_file(
                    path, lit.header(self._dtype, self._chunk_size), tokens[: self._chunk_size]
                )
                tokens, self._chunks = tokens[self._chunk_size :], self._chunks + 1
            self._held, self._lines, self._waiting = [tokens], [], len(tokens)
            return
        ones, lengths = np.ones(len(self._held), "<u4"), np.array(list(map(len, self._held)), "<i4")
        origins = {"input": ones - 1, "line": np.array(self._lines, np.int64)}
        batch = Documents({"sequences": ones, "lengths": lengths, "tokens": tokens, **origins})
        if self._masks:
            batch = batch.having(mask=np.ones(len(tokens), np.uint8))
            while self._masks:
                start, flags = self._masks.popitem()
                batch["mask"][start : start + len(flags)] = flags
        self._part.add(0, documents.pack_each(batch, np.array([0, len(batch)]))[0])
        self._held = []
        self._lines = []
        self._waiting = 0
        self._size = self._size.plus(batch.extent)

    def __exit__(self, kind: object, error: object, trace: object) -> None:
        if os.getpid() != self._pid:
            return
        work, self._work = self._work, None
        with self._stack:
            if work and kind is None:
                if self._chunk_size:
                    self._held.append(
                        np.full(-self._waiting % self._chunk_size, self._eod, self._dtype)
                    )
                self._flush(work)
                if not self._chunks and not self._size.tokens:
                    raise DistPrepError(
                        f"{self._prefix}: no tokens were added, so nothing is written."
                    )
                if self._chunk_size:
                    self._publish_chunks(work)
                else:
                    self._publish(work)

    def _publish_chunks(self, work: Workspace) -> None:
        paths = [lit.chunk_path(work.staged(self._prefix), n) for n in range(self._chunks)]
        # The reader would take any chunk that follows ours for a part of this output.
        work.ownership.check([lit.chunk_path(self._prefix, self._chunks)])
        sizes = {os.path.basename(path): os.path.getsize(path) for path in paths}
        listing = receipt.Receipt(sizes, eod=self._eod)
        write_file(work.staged(receipt.of_chunks(self._prefix)), listing.to_bytes())
        work.publish(overwrite=self._overwrite)

    def _publish(self, work: Workspace) -> None:
        def read() -> Iterator[Documents]:
            with File(self._part.file.path) as file:
                for payload in part.read_stream(file, span[0], span[1], 0):
                    batch = documents.unpack_each(payload, np.zeros(1, np.int64))
                    ones = np.ones(len(batch["tokens"]) * self._masked, np.uint8)
                    yield (
                        batch.having(mask=batch.columns.get("mask", ones))
                        if self._masked
                        else batch
                    )

        span, prefix, size = self._part.commit([]), self._prefix, self._size
        runs, files = [Run(Extent(), size, read)], files_for(mask=self._masked)
        with merging(work) as writer:
            stored = merge_runs(work, writer, prefix, runs.copy, size, self._dtype, None, files)
        empty = self._added - size.documents
        counts = Counts(self._added, 0, {"empty": empty} if empty else {}, 0)
        inputs = [InputFacts(f"(builder of {os.path.basename(prefix)})", "builder", 0, "")]
        manifest = Manifest(
            self._dtype.name,
            size.documents,
            size.sequences,
            size.tokens,
            self._facts,
            None,
            counts,
            *stored,
            inputs,
        )
        run = RunRecord(tokenizer=self._source)
        commit_by_rename(work, {prefix: manifest}, run, overwrite=self._overwrite)
