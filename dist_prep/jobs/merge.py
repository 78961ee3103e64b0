"""The merge job: finished datasets, ours or Megatron's, joined in order."""

import logging
import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from dist_prep.cluster.comm import Communicator
from dist_prep.cluster.phase import Phase, on_root
from dist_prep.columns.documents import Documents, Extent, Per
from dist_prep.columns.ragged import edges
from dist_prep.datasets.dataset import Dataset, narrowed, overlaps
from dist_prep.datasets.group.opening import member_of, several_at
from dist_prep.datasets.input_records import InputRecord, under_one_root, with_inputs
from dist_prep.datasets.manifest import (
    Counts,
    InputFacts,
    Manifest,
    TokenizerFacts,
    other_tokenizer,
    read_manifest,
)
from dist_prep.datasets.run import RunRecord, recorded_options
from dist_prep.datasets.shard_files import (
    FIELDS,
    HASHES,
    MASK,
    SHARD_FILES,
    SKETCHES,
    SKETCHES_V1,
    Sidecar,
    files_for,
)
from dist_prep.datasets.skip_list_check import check_skip_list
from dist_prep.datasets.stored_options import Record
from dist_prep.errors import DistPrepError
from dist_prep.inputs.files.names import Choice
from dist_prep.inputs.files.token_splits import TokenSplits, among_others
from dist_prep.jobs.inspect.verify import check_blocks
from dist_prep.jobs.merge_repeats import refuse_repeats
from dist_prep.jobs.paths import SHARD_BYTES, as_output
from dist_prep.options.kinds import flag_of
from dist_prep.options.quantities import parse_size
from dist_prep.output.commit_by_manifest import CommitByManifest, finish_interrupted_commits
from dist_prep.output.commit_by_rename import commit_by_rename
from dist_prep.output.join_manifests import total_counts
from dist_prep.output.life_cycle import (
    check_room,
    is_done,
    output_test,
    records_at,
    refuse_existing,
)
from dist_prep.output.notes import digest
from dist_prep.output.records import manifests_of
from dist_prep.output.shared_files import Run, Stored, merge_runs, merging
from dist_prep.output.skip_list import carried_over, stage_skip_list
from dist_prep.output.whole_shards import by_shard, write_shards
from dist_prep.output.work_folder import Workspace
from dist_prep.storage import store
from dist_prep.storage.paths import real

log = logging.getLogger(__name__)
# One dataset may repeat texts of another, so the merged one is not deduplicated.
_NOT_OF_A_MERGE = (
    *("dedup", "near_dedup", "dedup_by", "dedup_by_files"),
    *("partition", "partition_by", "partition_files"),
)
_NO_FIELDS = b"{}\n"


def _of_split(datasets: list[Dataset], split: str | None) -> list[Dataset]:
    """Held-out documents join the others only if the user says so."""
    labels = TokenSplits().of_datasets([each.prefix for each in datasets])
    if split:
        takes = Choice(split).takes_split
        taken = [each for each, label in zip(datasets, labels, strict=True) if takes(label)]
        if others := [each.prefix for each in datasets if each not in taken]:
            log.info("left out %d dataset(s) of another split, such as %s", len(others), others[0])
        return taken
    if held_out := among_others([each.prefix for each in datasets], labels):
        raise DistPrepError(
            f"{held_out}: is held-out data, and others are of another split. Pass --split train to "
            "leave it out, or --split all to mix them."
        )
    return datasets


def _named_by(path: str) -> list[Dataset]:
    """A folder stands for its partitions, or for the datasets in it by their names."""
    if group := several_at(path):
        return [each.dataset for each in group.of_one_key(None)]
    if not store.is_folder(path) or store.find(path + ".json") or store.find(path + ".idx"):
        return [Dataset(path)]
    names = store.children(path)
    if running := next((name for name in names if name.endswith(".work")), None):
        raise DistPrepError(
            f"{os.path.join(path, running)}: its job has not finished, so a dataset would be "
            "missing. Finish it, or name the datasets one by one."
        )
    stems = (os.path.join(path, name[:-5]) for name in names if name.endswith(".json"))
    if not (found := [Dataset(stem) for stem in stems if read_manifest(stem)]):
        raise DistPrepError(f"{path}: holds no dataset with a manifest. Name each PREFIX.")
    return found


def _open(prefixes: Sequence[str], output: str, split: str | None) -> list[Dataset]:
    datasets = _of_split([each for path in prefixes for each in _named_by(path)], split)
    if not datasets:
        raise DistPrepError(f"no dataset is of the split {split}. Check --split, or drop it.")
    is_output, seen = output_test(output, [output]), set[str]()
    for index in (shard + ".idx" for dataset in datasets for shard in dataset.shards):
        if is_output(index):
            raise DistPrepError(
                f"{index}: the output would overwrite this input. Choose another -o."
            )
        if real(index) in seen:
            raise DistPrepError(f"{index}: named twice, which would repeat its documents.")
        seen.add(real(index))
    if not any(dataset.size.tokens for dataset in datasets):
        raise DistPrepError("the datasets hold no tokens.")
    return datasets


def _unlike(first: str, second: str, what: str) -> DistPrepError:
    return DistPrepError(
        f"{first} and {second} were made with different {what}, so their tokens do not mean the "
        "same. Encode them alike."
    )


def _tokenizer(datasets: list[Dataset]) -> TokenizerFacts | None:
    known = {
        d.prefix: d.manifest.tokenizer for d in datasets if d.manifest and d.manifest.tokenizer
    }
    first, facts = next(iter(known.items()), ("", None))
    if differing := other_tokenizer(known):
        raise _unlike(*differing, "tokenizers")
    for prefix, other in known.items():
        for name in ("vocab_size", "bos", "eod", "special_tokens", "template"):
            if getattr(other, name) != getattr(facts, name):
                raise _unlike(first, prefix, f"settings for {name}")
    if known and len(known) < len(datasets):
        unknown = next(each.prefix for each in datasets if each.prefix not in known)
        log.warning("%s names no tokenizer, so that cannot be checked or recorded", unknown)
    return facts if len(known) == len(datasets) else None


class _Inputs(NamedTuple):
    """The inputs of all the datasets, in order. A pair with no origins is its own input."""

    records: list[InputRecord]
    firsts: list[int]  # each dataset's first

    @property
    def facts(self) -> list[InputFacts]:
        return [each.facts for each in self.records]


def _inputs(datasets: list[Dataset]) -> _Inputs:
    several = [each.input_records() for each in datasets]
    return _Inputs(under_one_root(several), edges(list(map(len, several))).tolist())


def _skip_lists(datasets: list[Dataset], inputs: _Inputs) -> Iterator[bytes]:
    """The datasets' lists of skipped records, with their inputs' new names."""
    carried = set[str]()  # partitions share a list
    for dataset, first in zip(datasets, inputs.firsts, strict=False):
        head = member_of(dataset).skip_list_prefix
        if dataset.origins() and head not in carried:
            carried.add(head)
            check_skip_list(dataset.prefix, dataset.manifest)
            old_names = enumerate(dataset.input_names(), first)
            yield from carried_over(
                head, {old: inputs.records[n].facts.name for n, old in old_names}
            )


def _counts(datasets: list[Dataset]) -> Counts:
    """A job's partitions and its holdout each count all its records, so those are taken once."""
    by_job: dict[tuple[str, int], Counts] = {}
    for each in datasets:
        manifest, documents = each.manifest, each.size.documents
        counts = manifest.counts if manifest else Counts(documents, 0, {}, 0)
        member = member_of(each)
        job = member.skip_list_prefix if member.partition else member.training_set, counts.records
        if (earlier := by_job.get(job)) and earlier.elsewhere >= documents:
            by_job[job] = replace(earlier, elsewhere=earlier.elsewhere - documents)
        else:
            by_job[(each.prefix, -1) if earlier else job] = counts
    total = total_counts(by_job.values())
    return replace(total, skipped=dict(sorted(total.skipped.items())))


def _of_a_merge(record: Record) -> Record:
    found = {name: value for name, value in record.items() if name not in _NOT_OF_A_MERGE}
    revisions = found.pop("revisions", {})
    revisions = {
        name: n for name, n in revisions.items() if name not in map(flag_of, _NOT_OF_A_MERGE)
    }
    return found | {"revisions": revisions} if revisions else found


def _options(datasets: list[Dataset]) -> Record | None:
    """The stored options of the merged dataset: None unless all the datasets have the same."""
    records = (recorded_options(d.manifest, d.run) if d.manifest else None for d in datasets)
    first, *others = (record and _of_a_merge(record) for record in records)
    is_alike = all(each == first for each in others) and not any(d.run.parents for d in datasets)
    return first if is_alike else None


def _alike_in_all(datasets: list[Dataset]) -> list[Sidecar]:
    """Their hashes and their sketches, where all were made from the same and by the same rules."""
    manifests = [each.manifest for each in datasets if each.manifest]
    if len({each.compared_by for each in manifests}) > 1:
        return []
    has_one_layout = len({each.sketches for each in manifests}) == 1
    kinds = [HASHES, SKETCHES, SKETCHES_V1] if has_one_layout else [HASHES]
    return [kind for kind in kinds if all(kind in each.files for each in datasets)]


class _Joined:
    """The documents of several datasets as one run, which the ranks share evenly by tokens."""

    def __init__(self, comm: Communicator, datasets: list[Dataset], inputs: _Inputs) -> None:
        self._comm, self._datasets, self._first_inputs = comm, datasets, inputs.firsts
        self._keeps = any(FIELDS in each.files for each in datasets)
        sizes = (self._as_merged(each, each.size) for each in datasets)
        self._starts = list(accumulate(sizes, Extent.plus, initial=Extent()))
        self.size = self._starts[-1]
        is_narrow = all(np.can_cast(each.dtype, "<u2") for each in datasets)
        self.dtype = np.dtype("<u2" if is_narrow else "<i4")
        self._in_all = _alike_in_all(datasets)
        others = files_for(mask=any(d.masked for d in datasets), fields=self._keeps)
        by_name = {file.name: file for file in (*others, *self._in_all)}
        self.files = [by_name[file.name] for file in SHARD_FILES if file.name in by_name]

    def _as_merged(self, dataset: Dataset, size: Extent) -> Extent:
        """If any dataset keeps fields, the documents of the others get a line with none."""
        if not self._keeps or FIELDS in dataset.files:
            return size
        return size._replace(field_bytes=len(_NO_FIELDS) * size.documents)

    def _read(self, number: int, start: int, stop: int) -> Iterator[Documents]:
        dataset = self._datasets[number]
        for batch in dataset.batches(start, stop, self._in_all):
            tokens = narrowed(dataset.prefix, batch["tokens"], self.dtype)
            batch = batch.having(tokens=tokens, input=batch["input"] + self._first_inputs[number])
            if MASK in self.files and not dataset.masked:
                batch = batch.having(mask=np.ones(len(tokens), np.uint8))
            if self._keeps and FIELDS not in dataset.files:
                lines = np.frombuffer(_NO_FIELDS * len(batch), np.uint8)
                sizes = np.full(len(batch), len(_NO_FIELDS), "<u4")
                batch = batch.having(fields=lines, field_sizes=sizes)
            yield batch

    def _document_at(self, token: int) -> int:
        number, inside, _ = next(overlaps([each.tokens for each in self._starts], token, token + 1))
        return self._starts[number].documents + self._datasets[number].document_at(inside)

    def _first_document(self, rank: int, shard_tokens: int | None) -> int:
        token = self.size.tokens * rank // self._comm.size
        if shard_tokens:
            token = -(-token // shard_tokens) * shard_tokens  # up to the start of a shard
        if token >= self.size.tokens:
            return self.size.documents
        if token == 0:
            return 0
        if not shard_tokens:
            return self._document_at(token)
        # A shard has the documents that start in its range. One that began earlier is not its own.
        last_of_earlier_shards = self._document_at(token - 1)
        return last_of_earlier_shards + 1

    def runs(self, shard_tokens: int | None = None) -> Iterator[Run]:
        """This rank's share. With `shard_tokens`, it is made of whole shards."""
        rank = self._comm.rank
        first, stop = (self._first_document(each, shard_tokens) for each in (rank, rank + 1))
        for number, low, high in overlaps([each.documents for each in self._starts], first, stop):
            dataset = self._datasets[number]
            before, after = (self._as_merged(dataset, dataset.extent_at(n)) for n in (low, high))
            read = partial(self._read, number, low, high)
            yield Run(self._starts[number].plus(before), after.minus(before), read)

    def by_shard(self, shard_tokens: int) -> Iterator[tuple[int, Documents]]:
        for run in self.runs(shard_tokens):
            for at, batch in run.batches():
                starts = batch.bounds()[Per.TOKEN][:-1] + at.tokens
                yield from by_shard(batch, np.minimum(starts, self.size.tokens - 1) // shard_tokens)


def _run_record(
    datasets: list[Dataset], inputs: _Inputs, manifest: Manifest, job: str
) -> RunRecord:
    """With what `show --dropped` and `verify --source` need from the datasets' runs."""
    runs, references, against = [each.run for each in datasets], {}, dict[str, str]()
    for run in reversed(runs):  # of two with one name, the first counts
        for each in run.findings.get("references", ()):
            references[each["name"]] = {"name": each["name"], "path": run.moved(each["path"])}
        against |= {name: run.moved(path, ".json") for name, path in run.against.items()}
    merged = RunRecord(
        job=job,
        chat=next((run.chat for run in runs if run.chat), None) if manifest.options else None,
        hive_texts=tuple(sorted({name for run in runs for name in run.hive_texts})),
        findings={"references": list(references.values())} if references else {},
        against=against,
        named_folders=tuple(sorted({each for run in runs for each in run.named_folders})),
    )
    merged = merged.with_tokenizer(runs[0].tokenizer_source) if manifest.tokenizer else merged
    return with_inputs(merged, inputs.records)


class MergeSummary(NamedTuple):
    size: Extent
    seconds: dict[str, float]  # by phase, and the "total"
    already_complete: bool


def run_merge(
    comm: Communicator,
    prefixes: Sequence[str],
    output: str,
    shard_size: str | None = None,
    merge: str = "auto",
    overwrite: bool = False,
    split: str | None = None,
    allow_repeats: bool = False,
) -> MergeSummary:
    """Collective."""
    started, output = time.monotonic(), as_output(output, buckets=True)
    shard_bytes = None if shard_size is None else parse_size("--shard-size", shard_size)
    datasets = on_root(comm, "plan", partial(_open, prefixes, output, split))
    tokenizer = on_root(comm, "plan", partial(_tokenizer, datasets))
    inputs = on_root(comm, "plan", partial(_inputs, datasets))
    if not allow_repeats:
        refuse_repeats(comm, datasets, "--allow-repeats")
    job = on_root(
        comm, "plan", lambda: digest([each.identity() for each in datasets], shard_bytes).hex()
    )
    joined = _Joined(comm, datasets, inputs)

    def prepare() -> bool:
        """Clear the way for the output. Returns whether it is complete already."""
        finish_interrupted_commits(work)
        if is_done(work, manifests_of([output]), job, overwrite=overwrite):
            return True
        if not overwrite:
            refuse_existing(work)
        check_room(work, [output], joined.files, sharded=bool(shard_bytes))
        return False

    def write() -> Stored:
        size, dtype, files = joined.size, joined.dtype, joined.files
        if not work.remote:
            with merging(work) as writer:
                return merge_runs(
                    work, writer, output, joined.runs, size, dtype, shard_bytes, files
                )
        batches = joined.by_shard(max((shard_bytes or SHARD_BYTES) // dtype.itemsize, 1))
        phase = Phase(comm, "write", size.tokens * dtype.itemsize)
        return Stored(write_shards(work, phase, output, batches, dtype, files))

    def publish() -> None:
        first = datasets[0].manifest
        manifest = Manifest(
            joined.dtype.name,
            **joined.size._asdict(),
            tokenizer=tokenizer,
            options=_options(datasets),
            counts=_counts(datasets),
            shards=stored.shards,
            origins_checksum=stored.origins_checksum,
            inputs=inputs.facts,
            skip_list=skip_list,
            compared_by=first.compared_by if first and HASHES in joined.files else None,
            sketches=first.sketches if first and SKETCHES in joined.files else None,
        )
        run = _run_record(datasets, inputs, manifest, job)
        if commit:
            commit.publish({output: manifest}, run)
        else:
            commit_by_rename(work, {output: manifest}, run, overwrite=overwrite)

    with Workspace(comm, output, records_at(output, [output]), merge=merge) as work:
        with Phase(comm, "plan"):
            commit = CommitByManifest(work, [output]) if work.remote and comm.rank == 0 else None
        if not (complete := on_root(comm, "plan", prepare)):
            # New checksums must not vouch for old damage.
            check_blocks(comm, [each for each in datasets if each.manifest], ids=False)
            stored = write()
            skip_list = stage_skip_list(work, output, _skip_lists(datasets, inputs))
            on_root(comm, "publish", publish)
    return MergeSummary(
        joined.size, {**comm.seconds, "total": time.monotonic() - started}, complete
    )
