"""The info job: what a dataset holds."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from dist_prep.cluster.comm import Communicator
from dist_prep.cluster.phase import Phase, on_root
from dist_prep.columns.quantiles import PERCENTILES
from dist_prep.columns.ragged import steps
from dist_prep.datasets.dataset import DOCUMENTS_AT_ONCE, Dataset
from dist_prep.datasets.funnel import funnel_rows
from dist_prep.datasets.group.opening import member_of
from dist_prep.datasets.job import Ancestor
from dist_prep.datasets.job_file import keywords_of
from dist_prep.datasets.shard_files import INDEX, MASK
from dist_prep.datasets.skip_list_check import check_skip_list
from dist_prep.datasets.stored_options import with_defaults
from dist_prep.jobs.inspect.verify import check_files
from dist_prep.output.skip_list import entries_in


def _dropped_by_input(comm: Communicator, dataset: Dataset) -> dict[str, Counter[str]]:
    """The records in the skip list, by their reasons. Collective."""
    mine = Counter[tuple[str, str]]()
    with Phase(comm, "info") as phase:
        for entry in entries_in(dataset.prefix, comm.rank, comm.size):
            mine[entry["input"], entry["reason"]] += 1
            phase.tick()
    found = defaultdict[str, Counter[str]](Counter)
    for some in comm.gather(mine):
        for (name, reason), count in some.items():
            found[name][reason] += count
    return found


def _held_out_by_input(comm: Communicator, dataset: Dataset) -> list[int]:
    """Collective."""
    counts = np.zeros(len(dataset.input_names()), np.int64)
    holdout = on_root(comm, "info", member_of(dataset).holdout)
    with Phase(comm, "info") as phase:
        if holdout and (valid := holdout.dataset).input_names() == dataset.input_names():
            mine = comm.share(valid.size.documents)
            for start, stop in steps(mine, DOCUMENTS_AT_ONCE):
                origins = valid.origins_of(start, stop)
                np.add.at(counts, origins["input"], 1)
                phase.tick()
    return list(comm.reduce(counts).tolist())


def _input(
    name: str, documents: int, tokens: int, held_out: int, dropped: Counter[str]
) -> dict[str, Any]:
    share = dropped.total() / max(documents + held_out + dropped.total(), 1)
    sizes = {"name": name, "documents": documents, "tokens": tokens}
    return sizes | {"dropped": dict(sorted(dropped.items())), "dropped_share": share}


def _chain(parents: Sequence[Ancestor]) -> list[dict[str, Any]]:
    return [
        {
            "dataset": each.output,
            "flags": keywords_of(each.job.options) if each.job else {},
            "records": each.counts.records,
            "skipped": each.counts.skipped,
            "parents": _chain(each.parents),
        }
        for each in parents
    ]


def run_info(comm: Communicator, dataset: Dataset) -> dict[str, Any]:
    """What `info --json` prints, on rank 0. Collective."""
    check_files(comm, [dataset], (None, INDEX, MASK))
    on_root(comm, "info", lambda: check_skip_list(dataset.prefix, dataset.manifest))
    names, lengths = dataset.input_names(), Counter[int]()
    by_input = np.zeros((2, len(names)), np.int64)
    with Phase(comm, "info", 32 * dataset.size.documents) as phase:
        mine = comm.share(dataset.size.documents)
        for start, stop in steps(mine, DOCUMENTS_AT_ONCE):
            sizes = np.diff(dataset.bounds(start, stop))
            inputs = dataset.origins_of(start, stop)["input"]
            values, counts = np.unique(sizes, return_counts=True)
            lengths.update(dict(zip(values.tolist(), counts.tolist(), strict=True)))
            np.add.at(by_input[0], inputs, 1)
            np.add.at(by_input[1], inputs, sizes)
            phase.tick(32 * len(sizes))
        trained, some = np.int64(0), comm.share(dataset.size.tokens)
        for start, stop in steps(some, 1 << 22) if dataset.masked else ():
            trained += np.count_nonzero(dataset.mask(start, stop))
            phase.tick()
    documents, tokens = comm.reduce(by_input).tolist()
    lengths = sum(comm.gather(lengths), Counter[int]())
    dropped, held_out = _dropped_by_input(comm, dataset), _held_out_by_input(comm, dataset)
    manifest, run = dataset.manifest, dataset.run
    tokenizer = manifest and manifest.tokenizer and asdict(manifest.tokenizer)
    return {
        **{name: getattr(dataset.size, name) for name in ("documents", "sequences", "tokens")},
        "dist_prep": run.dist_prep,
        "flags": manifest and (keywords_of(dataset.job.options) if dataset.job else {}),
        "parents": _chain(dataset.parents),
        "masked": dataset.masked,
        "trained": int(comm.reduce([trained])[0]) if dataset.masked else dataset.size.tokens,
        "dtype": dataset.dtype.name,
        "shards": len(dataset.shards),
        "tokenizer": tokenizer and {"name": run.tokenizer_source.name or None, **tokenizer},
        "options": manifest and manifest.options and with_defaults(manifest.options),
        "counts": manifest and asdict(manifest.counts),
        "funnel": funnel_rows(dataset.funnel),
        "inputs": [
            _input(name, documents[n], tokens[n], held_out[n], dropped[name])
            for n, name in enumerate(names if dataset.origins() else ())
        ],
        "lengths": _spread(lengths),
        "histogram": length_histogram(lengths),
    }


def _spread(lengths: Counter[int]) -> dict[str, float]:
    """Percentiles by nearest rank."""
    if not lengths:
        return {}
    values = sorted(lengths)
    reached = np.cumsum([lengths[value] for value in values])
    ranks = {f"p{p}": int(np.searchsorted(100 * reached, p * reached[-1])) for p in PERCENTILES}
    mean = sum(value * count for value, count in lengths.items()) / int(reached[-1])
    return {
        "min": values[0],
        **{p: values[n] for p, n in ranks.items()},
        "max": values[-1],
        "mean": mean,
    }


def length_histogram(lengths: Counter[int]) -> list[dict[str, int]]:
    """By powers of two."""
    bins = Counter[int]()
    for value, count in lengths.items():
        bins[value.bit_length()] += count
    span = range(min(bins), max(bins) + 1) if bins else ()
    return [{"from": 1 << n >> 1, "to": (1 << n) - 1, "documents": bins[n]} for n in span]
