"""The merge job: finished datasets, ours or Megatron's, joined in order."""

import logging
import os
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import accumulate

import numpy as np

from dist_prep.cluster.comm import Communicator
from dist_prep.cluster.phase import on_root
from dist_prep.errors import DistPrepError
from dist_prep.formats.dataset import Dataset, narrowed, overlaps
from dist_prep.formats.documents import Documents, Extent
from dist_prep.formats.manifest import (
    Counts,
    InputFacts,
    Manifest,
    TokenizerFacts,
    other_tokenizer,
    read_run,
)
from dist_prep.jobs.options import as_output, parse_size
from dist_prep.jobs.output import publishing
from dist_prep.jobs.output.parallel_merge import Run, merge_runs
from dist_prep.jobs.output.workspace import Workspace
from dist_prep.jobs.verify import check_blocks

log = logging.getLogger(__name__)


def _open(prefixes: Sequence[str], output: str) -> list[Dataset]:
    datasets, seen = [Dataset(prefix) for prefix in prefixes], set[str]()
    is_output = publishing.output_test([output])
    for index in (shard + ".idx" for dataset in datasets for shard in dataset.shards):
        if is_output(index):
            raise DistPrepError(
                f"{index}: the output would overwrite this input. Choose another -o."
            )
        if os.path.realpath(index) in seen:
            raise DistPrepError(f"{index}: named twice, which would repeat its documents.")
        seen.add(os.path.realpath(index))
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


def _inputs(dataset: Dataset) -> tuple[list[InputFacts], list[list[object]]]:
    """A dataset's inputs, and their roots. A pair with no origins is its own input."""
    if dataset.manifest and dataset.origins():
        inputs = dataset.manifest.inputs
        return inputs, read_run(dataset.prefix).get("roots") or [[None, len(inputs)]]
    size = dataset.size.tokens * dataset.dtype.itemsize
    facts = InputFacts(dataset.input_names()[0], "megatron", size, "")
    return [facts], [[os.path.dirname(dataset.prefix), 1]]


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
) -> tuple[Extent, dict[str, float]]:
    """Returns the result's size and the seconds by phase. Collective."""
    started, output = time.monotonic(), as_output(output)
    shard_bytes = None if shard_size is None else parse_size("--shard-size", shard_size)
    datasets = on_root(comm, "plan", partial(_open, prefixes, output))
    tokenizer = on_root(comm, "plan", partial(_tokenizer, datasets))
    described = on_root(comm, "plan", lambda: list(map(_inputs, datasets)))
    first_inputs = list(accumulate((len(inputs) for inputs, _ in described), initial=0))
    starts = list(accumulate((each.size for each in datasets), Extent.plus, initial=Extent()))
    dtype = np.dtype("<u2" if all(np.can_cast(each.dtype, "<u2") for each in datasets) else "<i4")

    def read(number: int, start: int, stop: int) -> Iterator[Documents]:
        for batch in datasets[number].batches(start, stop):
            tokens = narrowed(datasets[number].prefix, batch["tokens"], dtype)
            yield batch.having(tokens=tokens, input=batch["input"] + first_inputs[number])

    def first_document(rank: int) -> int:
        """Ranks share the documents evenly by tokens."""
        token = starts[-1].tokens * rank // comm.size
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

    def publish() -> None:
        options = {each.manifest.options if each.manifest else None for each in datasets}
        facts = tokenizer, options.pop() if len(options) == 1 else None, _counts(datasets)
        inputs = [item for some, _ in described for item in some]
        manifest = Manifest(dtype.name, *starts[-1], *facts, shards, checksum, inputs)
        first = read_run(datasets[0].prefix) if tokenizer else {}
        run = {name: first.get(name) for name in ("tokenizer", "preset", "merges", "lowercase")}
        run["roots"] = [root for _, roots in described for root in roots]
        publishing.publish(work, [output], {output: manifest}, run, overwrite=overwrite)

    with Workspace(comm, output, merge=merge) as work:
        if not overwrite:
            on_root(
                comm,
                "plan",
                partial(publishing.refuse_existing, [output], sharded=bool(shard_bytes)),
            )
        # New checksums must not vouch for old damage.
        check_blocks(comm, [each for each in datasets if each.manifest], ids=False)
        shards, checksum = merge_runs(work, output, runs, starts[-1], dtype, shard_bytes)
        on_root(comm, "publish", publish)
    return starts[-1], {**comm.seconds, "total": time.monotonic() - started}
