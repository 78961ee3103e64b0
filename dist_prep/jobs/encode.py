"""The main job: index, encode the missing chunks into parts, merge, publish."""

import json
import logging
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import partial

import xxhash

from dist_prep import __version__
from dist_prep.cluster.comm import Array, Communicator
from dist_prep.cluster.paths import absolute
from dist_prep.cluster.phase import Phase, on_root
from dist_prep.encoders import sentences
from dist_prep.encoders.encoder import Encoder, token_type
from dist_prep.encoders.load import read_tokenizer
from dist_prep.errors import InputError
from dist_prep.formats.documents import Extent
from dist_prep.formats.manifest import Manifest, Options
from dist_prep.inputs.batch import REASONS, Batch
from dist_prep.inputs.chunks import ChunkReader, Plan, Reading, plan_for
from dist_prep.inputs.survey import list_inputs, refuse_faults
from dist_prep.jobs import outputs, tokenize
from dist_prep.jobs.collect import Collect
from dist_prep.jobs.parts import Parts, discard_parts, expect_new_input
from dist_prep.jobs.selection import Selection, select
from dist_prep.jobs.settings import EncodeSettings
from dist_prep.jobs.tokenize import COUNTERS, SKIPPED, TRAIN, VALID, extent_columns
from dist_prep.jobs.workspace import Workspace

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Summary:
    """What `encode` did, summed over its keys: records = documents + held_out + all skipped."""

    records: int
    documents: int
    tokens: int  # not counting those held out
    held_out: int
    skipped: dict[str, int]  # by reason
    repaired: int  # texts in which a lone surrogate became U+FFFD
    datasets: list[str]  # the prefixes written
    engine: str
    seconds: dict[str, float]  # by phase, and the "total"
    already_complete: bool


def run_encode(comm: Communicator, settings: EncodeSettings) -> Summary:
    """Collective."""
    started = time.monotonic()
    comm.seconds.clear()
    job = _Job(comm, settings)
    with Workspace(comm, settings.output, settings.scratch, settings.merge) as work:
        found = on_root(comm, "prepare", job.check_outputs)
        summary = job.summary(found or job.write(work), started, already_complete=bool(found))
        discard_parts(work)
    return comm.broadcast(summary)


def _digest(*values: object) -> bytes:
    return xxhash.xxh3_128_digest(json.dumps(values, sort_keys=True).encode())


class _Job:
    def __init__(self, comm: Communicator, settings: EncodeSettings) -> None:
        self.comm, self.settings, s = comm, settings, settings
        is_output = outputs.output_test(s.datasets)
        # Under --count, a file that is never reached must not fail the job.
        check = s.count is None or s.seed is not None
        self.catalog = list_inputs(comm, s.inputs, s.data_root, is_output, check=check)
        files = on_root(comm, "load", partial(read_tokenizer, s.tokenizer))
        self.split = None
        if s.sentences:
            model = on_root(comm, "load", partial(sentences.read_model, s.sentences))
        with Phase(comm, "load"):
            if s.sentences:
                self.split = sentences.splitter(model, s.keep_newlines)
            self.encoder = Encoder(files, s.policy)
            self.dtype = token_type(s.dtype, self.encoder.facts.vocab_size)
        # All that decides the documents, and then all that decides the output files.
        self.recipe = (
            self.catalog.digest(),
            asdict(self.encoder.facts),
            [asdict(self.options(key, TRAIN)) for key in s.prefixes],
            (self.dtype.name, s.keep_empty, s.max_record),
        )
        self.identity = _digest(self.recipe, s.on_error, s.shard_size).hex()

    def options(self, key: str, split: int) -> Options:
        s, name = self.settings, "valid" if split == VALID else "train"
        return Options(
            key, s.seed, s.partitions, s.count, s.holdout, name, s.sentences, s.keep_newlines
        )

    def check_outputs(self) -> dict[str, Manifest] | None:
        if self.settings.overwrite:
            return None
        found = outputs.finished(self.settings.datasets, self.identity)
        if not found:
            outputs.refuse_existing(self.settings.datasets, sharded=bool(self.settings.shard_size))
        return found

    def announce(self, work: Workspace, plan: Plan, missing: Array) -> None:
        encoder = self.encoder
        why = f" (no faster engine: {encoder.why_slow})" if encoder.why_slow else ""
        log.info("engine: %s%s", encoder.engine, why)
        marks = {"in front of": encoder.bos, "after": encoder.eod}
        added = [f"{mark[0]} (id {mark[1]}) {where}" for where, mark in marks.items() if mark]
        log.info("adding %s each document", " and ".join(added) or "nothing to")
        if any(encoder.template):
            log.info(
                "the tokenizer's template adds %s before and %s after each text", *encoder.template
            )
        if encoder.eod and encoder.template[1][-1:] == [encoder.eod[1]]:
            log.warning(
                "each document ends in %s twice, as in Megatron-LM. For one, drop --append-eod or "
                "pass --tokenizer-hf-no-include-special-tokens",
                encoder.eod[0],
            )
        if len(missing) < len(plan):
            kept = len(plan) - len(missing)
            log.info(
                "resuming: kept %d of %d chunks (%.0f%%)", kept, len(plan), 100 * kept / len(plan)
            )
        # Text makes about 0.3 tokens a byte. Parts hold them once more, and a shuffle again.
        size = int(plan.weight.sum() * 0.3 * self.dtype.itemsize)
        spills = size * (self.settings.seed is not None)
        work.warn_if_short(size, size * len(missing) // len(plan) + spills)

    def write(self, work: Workspace) -> dict[str, Manifest]:
        """The manifests list their inputs on rank 0 only."""
        comm, s, catalog, encoder = self.comm, self.settings, self.catalog, self.encoder
        reading = Reading(tuple(s.prefixes), s.max_record, s.index_dir)
        selection = select(
            comm, catalog, reading, seed=s.seed, count=s.count, partitions=s.partitions
        )
        refuse_faults(comm, catalog, len(selection.sizes))
        plan = plan_for(comm, catalog, selection.sizes)
        # Parts of a wrong engine must not survive the switch to --engine reference.
        tools = (
            __version__,
            encoder.engine,
            encoder.tokenizer.library,
            self.split and sentences.version(),
        )
        chunking = plan.digest(), int(selection.sizes[-1])
        parts = Parts(
            work, _digest(self.recipe, tools, chunking), len(plan), COUNTERS * len(s.prefixes)
        )

        def usable(counts: Array) -> bool:
            return s.on_error == "skip" or not counts.reshape(-1, COUNTERS)[:, SKIPPED + 1 :].any()

        missing = parts.recover(catalog.digest(), usable, overwrite=s.overwrite)
        on_root(comm, "prepare", partial(self.announce, work, plan, missing))
        manifests: dict[str, Manifest] = {}
        try:
            self.encode(
                ChunkReader(catalog, plan, reading, selection.limits), selection, missing, parts
            )
            tallies = parts.all_counts().reshape(len(plan), -1, COUNTERS)
            with Phase(comm, "encode"):
                for number, key in enumerate(s.prefixes):
                    _check_usable(key, tallies[:, number].sum(axis=0))
        except InputError:
            expect_new_input(work)
            raise
        collect = Collect(work, s, parts, selection, self.dtype)
        inputs = catalog.facts() if comm.rank == 0 else []
        for number, key in enumerate(s.prefixes):
            for split, stored in collect.key(number, key, tallies[:, number]).items():
                total, counts, shards, checksum = stored
                facts = encoder.facts, self.options(key, split), counts
                manifest = Manifest(self.dtype.name, *total, *facts, shards, checksum, inputs)
                manifests[s.splits(key)[split]] = manifest
        parts.close()
        run = {
            "job": self.identity,
            "tokenizer": encoder.files.source,
            "preset": encoder.files.preset,
            "merges": s.tokenizer.merges and absolute(s.tokenizer.merges),
            "lowercase": s.tokenizer.lowercase,
            "engine": encoder.engine,
            "library": encoder.tokenizer.library,
            "roots": [[catalog.root, len(catalog)]],
            "mtimes_ns": catalog.mtimes.tolist() if comm.rank == 0 else [],
        }
        publish = partial(outputs.publish, work, s.datasets, manifests, run, overwrite=s.overwrite)
        on_root(comm, "publish", publish)
        return manifests

    def encode(
        self, reader: ChunkReader, selection: Selection, missing: Array, parts: Parts
    ) -> None:
        comm, plan = self.comm, reader.plan
        phase = Phase(comm, "encode", int(plan.cost[missing].sum()))

        def batches(chunk: int) -> Iterator[tuple[Batch, Array]]:
            for batch in reader.read(chunk, phase.tick):
                yield selection.pick(batch)
                phase.tick(batch.cost)

        with phase:
            worker = tokenize.Tokenize(
                self.settings, self.catalog, self.encoder, self.dtype, self.split
            )
            for chunk in missing[plan.deal(missing, comm.size) == comm.rank].tolist():
                parts.commit(chunk, worker.chunk(batches(chunk), partial(parts.add, chunk)))
            parts.finish_writing()
        self.catalog.check_unchanged(phase, len(selection.sizes))

    def summary(
        self, manifests: dict[str, Manifest], started: float, *, already_complete: bool
    ) -> Summary:
        main = [manifests[prefix] for prefix in self.settings.prefixes.values()]
        skipped = {r: sum(each.counts.skipped.get(r, 0) for each in main) for r in REASONS}
        return Summary(
            records=sum(each.counts.records for each in main),
            documents=sum(each.documents for each in main),
            tokens=sum(each.tokens for each in main),
            held_out=sum(each.counts.elsewhere for each in main),
            skipped={reason: count for reason, count in skipped.items() if count},
            repaired=sum(each.counts.repaired for each in main),
            datasets=list(manifests),
            engine=self.encoder.engine,
            seconds={**self.comm.seconds, "total": time.monotonic() - started},
            already_complete=already_complete,
        )


def _check_usable(key: str, tally: Array) -> None:
    if Extent(*tally[extent_columns(TRAIN)]).tokens:
        return
    counts = dict(zip(REASONS, tally[SKIPPED:].tolist(), strict=True))
    counts["held out"] = int(tally[extent_columns(VALID)][0])
    fates = "".join(f", {count:,} {fate}" for fate, count in counts.items() if count)
    raise InputError(
        f"no usable record: the input gave no text under the key {json.dumps(key)} "
        f"({tally[tokenize.RECORDS]:,} records{fates}). Check the input and --key; without "
        "--on-error skip, the first bad record is explained."
    )
