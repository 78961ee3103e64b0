"""The merge job: finished datasets, ours or Megatron's, joined in order."""

import json
import logging
import os
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from dist_prep.cluster.comm import Communicator
from dist_prep.cluster.phase import Phase, on_root
from dist_prep.errors import DistPrepError, damaged
from dist_prep.formats.dataset import Dataset, narrowed, overlaps
from dist_prep.formats.documents import Documents, Extent
from dist_prep.formats.input_records import InputRecord, as_run_facts, read_input_records
from dist_prep.formats.manifest import (
    Counts,
    InputFacts,
    Manifest,
    Options,
    TokenizerFacts,
    other_tokenizer,
    read_run,
)
from dist_prep.formats.shard_files import MASK, files_for
from dist_prep.inputs.names import Choice, split_of
from dist_prep.inputs.readers.unpacking import InOrder, as_file, blocks_of
from dist_prep.inputs.token_splits import TokenSplits
from dist_prep.jobs.options import SHARD_BYTES, as_output, parse_size
from dist_prep.jobs.output import publishing
from dist_prep.jobs.output.committing import Commit
from dist_prep.jobs.output.parallel_merge import Run, merge_runs
from dist_prep.jobs.output.records import SKIPPED, manifests_of
from dist_prep.jobs.output.shards import by_shard, write_shards
from dist_prep.jobs.output.workspace import Workspace
from dist_prep.jobs.verify import check_blocks
from dist_prep.storage import store
from dist_prep.storage.files import remove, write_stream
from dist_prep.storage.paths import common_folder, is_absolute, is_url, real

log = logging.getLogger(__name__)


def _of_split(datasets: list[Dataset], split: str | None) -> list[Dataset]:
    """Held-out documents join the others only if the user says so."""
    labels = TokenSplits().of_datasets([each.prefix for each in datasets])
    if split:
        takes = Choice(split).takes_split
        return [each for each, label in zip(datasets, labels, strict=True) if takes(label)]
    examples = {split_of(label): each.prefix for each, label in zip(datasets, labels, strict=True)}
    if len(examples) > 1:
        held_out = next(prefix for name, prefix in examples.items() if name != "train")
        raise DistPrepError(
            f"{held_out}: is held-out data, and others are of another split. Pass --split train to "
            "leave it out, or --split all to mix them."
        )
    return datasets


def _open(prefixes: Sequence[str], output: str, split: str | None) -> list[Dataset]:
    datasets, seen = _of_split([Dataset(prefix) for prefix in prefixes], split), set[str]()
    if not datasets:
        raise DistPrepError(f"no dataset is of the split {split}. Check --split, or drop it.")
    is_output = publishing.output_test([output])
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
    """Names are made relative to one root again, so that files of different folders stay apart."""
    records, firsts = list[InputRecord](), [0]
    for dataset in datasets:
        if dataset.manifest and dataset.origins():
            records += read_input_records(dataset.prefix, dataset.manifest)
        else:
            records.append(dataset.as_own_input())
        firsts.append(len(records))
    root = common_folder(os.path.dirname(each.path) for each in records if is_absolute(each.path))

    def under_root(record: InputRecord) -> InputRecord:
        if not is_absolute(record.path):
            return record
        below = record.path[len(os.path.join(root, "")) :]
        name = os.fsencode(below).decode("utf-8", "surrogateescape")
        return replace(record, facts=replace(record.facts, name=name), root=root or None)

    return _Inputs(list(map(under_root, records)), firsts)


def _share_records(one: Options, other: Options) -> bool:
    """Whether two datasets that were made from one input surely hold some of the same texts."""
    if any(getattr(one, name) != getattr(other, name) for name in ("key", "map", "text_template")):
        return False
    if one.holdout and other.holdout and one.split != other.split:
        return False
    return one.where == other.where or one.where is None or other.where is None


def _refuse_repeats(datasets: list[Dataset], inputs: _Inputs) -> None:
    users = defaultdict[object, list[tuple[str, Options]]](list)  # by an input's contents
    for dataset, (start, stop) in zip(datasets, pairwise(inputs.firsts), strict=True):
        if not dataset.manifest or not (options := dataset.manifest.options):
            continue
        for record in inputs.records[start:stop]:
            earlier = users[record.facts.size, record.facts.sample]
            for prefix, others in earlier if record.facts.size else ():
                if prefix != dataset.prefix and _share_records(options, others):
                    raise DistPrepError(
                        f"{record.facts.name}: went into both {prefix} and {dataset.prefix}, so "
                        "documents would repeat. Leave one out, or pass --allow-repeats."
                    )
            earlier.append((dataset.prefix, options))


def _skip_lists(datasets: list[Dataset], inputs: _Inputs) -> Iterator[bytes]:
    """The datasets' lists of skipped records, with their inputs' new names."""
    for dataset, first in zip(datasets, inputs.firsts, strict=False):
        if not dataset.origins() or not store.find(path := dataset.prefix + SKIPPED):
            continue
        names = {
            old: inputs.records[n].facts.name for n, old in enumerate(dataset.input_names(), first)
        }
        for line in as_file(blocks_of(InOrder(store.open_file(path)))):
            try:
                entry = json.loads(line)
                yield (
                    json.dumps(
                        entry | {"input": names.get(entry["input"], entry["input"])}
                    ).encode()
                    + b"\n"
                )
            except (ValueError, KeyError, TypeError):
                raise damaged(path, "a line is not one of its entries") from None


def _counts(datasets: list[Dataset]) -> Counts:
    each = [
        d.manifest.counts if d.manifest else Counts(d.size.documents, 0, {}, 0) for d in datasets
    ]
    skipped = sum((Counter(counts.skipped) for counts in each), Counter[str]())
    records, elsewhere, repaired = np.sum(
        [(c.records, c.elsewhere, c.repaired) for c in each], 0
    ).tolist()
    return Counts(records, elsewhere, dict(sorted(skipped.items())), repaired)


def run_merge(
    comm: Communicator,
    prefixes: Sequence[str],
    output: str,
    shard_size: str | None = None,
    merge: str = "auto",
    overwrite: bool = False,
    split: str | None = None,
    allow_repeats: bool = False,
) -> tuple[Extent, dict[str, float]]:
    """Returns the result's size and the seconds by phase. Collective."""
    started, output = time.monotonic(), as_output(output, buckets=True)
    shard_bytes = None if shard_size is None else parse_size("--shard-size", shard_size)
    datasets = on_root(comm, "plan", partial(_open, prefixes, output, split))
    tokenizer = on_root(comm, "plan", partial(_tokenizer, datasets))
    inputs = on_root(comm, "plan", partial(_inputs, datasets))
    if not allow_repeats:
        on_root(comm, "plan", partial(_refuse_repeats, datasets, inputs))
    starts = list(accumulate((each.size for each in datasets), Extent.plus, initial=Extent()))
    dtype = np.dtype("<u2" if all(np.can_cast(each.dtype, "<u2") for each in datasets) else "<i4")

    files = files_for(mask=any(each.masked for each in datasets))
    step = max((shard_bytes or SHARD_BYTES) // dtype.itemsize, 1)  # a bucket's shards, in tokens

    def read(number: int, start: int, stop: int) -> Iterator[Documents]:
        for batch in datasets[number].batches(start, stop):
            tokens = narrowed(datasets[number].prefix, batch["tokens"], dtype)
            batch = batch.having(tokens=tokens, input=batch["input"] + inputs.firsts[number])
            lacks_mask = MASK in files and not datasets[number].masked
            yield batch.having(mask=np.ones(len(tokens), np.uint8)) if lacks_mask else batch

    def first_document(rank: int) -> int:
        """Ranks share the documents evenly by tokens."""
        token = starts[-1].tokens * rank // comm.size
        if is_url(output):  # a shard has the documents that start in its range of tokens
            token = min(-(-token // step) * step, starts[-1].tokens)
            if 0 < token < starts[-1].tokens:
                number, inside, _ = next(overlaps([s.tokens for s in starts], token - 1, token))
                return starts[number].documents + datasets[number].document_at(inside) + 1
        for number, inside, _ in overlaps(
            [s.tokens for s in starts], token, min(token + 1, starts[-1].tokens)
        ):
            return rank and starts[number].documents + datasets[number].document_at(inside)
        return starts[-1].documents

    def runs() -> Iterator[Run]:
        mine = first_document(comm.rank), first_document(comm.rank + 1)
        for number, start, stop in overlaps([each.documents for each in starts], *mine):
            low, high = datasets[number].extent_at(start), datasets[number].extent_at(stop)
            yield Run(starts[number].plus(low), high.minus(low), partial(read, number, start, stop))

    def numbered() -> Iterator[tuple[int, Documents]]:
        for at, batch in (placed for run in runs() for placed in run.batches()):
            tokens = np.minimum(batch.bounds()[2][:-1] + at.tokens, starts[-1].tokens - 1)
            yield from by_shard(batch, tokens // step)

    def publish() -> None:
        options = {each.manifest.options if each.manifest else None for each in datasets}
        same = options.pop() if len(options) == 1 else None
        # Its parts may repeat each other, and their hashes are not carried over.
        facts = tokenizer, same and replace(same, dedup=False), _counts(datasets)
        manifest = Manifest(dtype.name, *starts[-1], *facts, shards, checksum, inputs.facts)
        first = read_run(datasets[0].prefix) if tokenizer else {}
        run = {name: first.get(name) for name in ("tokenizer", "preset", "merges", "lowercase")}
        if same and same.chat:  # the options hold the template's hash, so any copy will do
            chats = (read_run(each.prefix).get("chat") for each in datasets)
            run["chat"] = next(filter(None, chats), None)
        run |= as_run_facts(inputs.records)
        if not write_stream(
            skipped := work.staged(output + SKIPPED), _skip_lists(datasets, inputs)
        ):
            remove(skipped)
        if work.remote:
            commits[0].publish({output: manifest}, run)
        else:
            publishing.publish(work, {output: manifest}, run, overwrite=overwrite)

    with Workspace(comm, output, manifests_of([output]), merge=merge) as work:
        with Phase(comm, "plan"):
            commits = [Commit(work, [output])] if work.remote and comm.rank == 0 else []
        if not overwrite:
            on_root(comm, "plan", partial(publishing.refuse_existing, work))
        sharded = bool(shard_bytes)
        on_root(comm, "plan", lambda: publishing.check_room(work, [output], files, sharded=sharded))
        # New checksums must not vouch for old damage.
        check_blocks(comm, [each for each in datasets if each.manifest], ids=False)
        if work.remote:
            phase = Phase(comm, "write", starts[-1].tokens * dtype.itemsize)
            shards, checksum = write_shards(work, phase, output, numbered(), dtype, files), ""
        else:
            shards, checksum = merge_runs(work, output, runs, starts[-1], dtype, shard_bytes, files)
        on_root(comm, "publish", publish)
    return starts[-1], {**comm.seconds, "total": time.monotonic() - started}
