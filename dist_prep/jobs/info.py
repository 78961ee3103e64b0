"""The info job: what a dataset holds."""

from collections import Counter
from dataclasses import asdict
from typing import Any

import numpy as np

from dist_prep.cluster.comm import Communicator
from dist_prep.cluster.phase import Phase
from dist_prep.formats.dataset import SLAB_DOCUMENTS, Dataset
from dist_prep.formats.manifest import read_run
from dist_prep.formats.stored_options import with_defaults

PERCENTILES = (1, 10, 25, 50, 75, 90, 99)


def run_info(comm: Communicator, dataset: Dataset) -> dict[str, Any]:
    """What `info --json` prints, on rank 0. Collective."""
    names, lengths = dataset.input_names(), Counter[int]()
    by_input = np.zeros((2, len(names)), np.int64)
    with Phase(comm, "info", 32 * dataset.size.documents) as phase:
        mine = comm.share(dataset.size.documents)
        for start in mine[::SLAB_DOCUMENTS]:
            stop = min(start + SLAB_DOCUMENTS, mine.stop)
            sizes, inputs = (
                np.diff(dataset.bounds(start, stop)),
                dataset.origins_of(start, stop)["input"],
            )
            values, counts = np.unique(sizes, return_counts=True)
            lengths.update(dict(zip(values.tolist(), counts.tolist(), strict=True)))
            np.add.at(by_input[0], inputs, 1)
            np.add.at(by_input[1], inputs, sizes)
            phase.tick(32 * len(sizes))
        trained, some = np.int64(0), comm.share(dataset.size.tokens)
        for start in some[:: 1 << 22] if dataset.masked else ():
            trained += np.count_nonzero(dataset.mask(start, min(start + (1 << 22), some.stop)))
            phase.tick()
    documents, tokens = comm.reduce(by_input).tolist()
    lengths = sum(comm.gather(lengths), Counter[int]())
    manifest, run = dataset.manifest, read_run(dataset.prefix)
    tokenizer = manifest and manifest.tokenizer and asdict(manifest.tokenizer)
    return {
        **dataset.size._asdict(),
        "masked": dataset.masked,
        "trained": int(comm.reduce([trained])[0]) if dataset.masked else dataset.size.tokens,
        "dtype": dataset.dtype.name,
        "shards": len(dataset.shards),
        "tokenizer": tokenizer and {"name": run.get("tokenizer"), **tokenizer},
        "options": manifest and manifest.options and with_defaults(manifest.options),
        "counts": manifest and asdict(manifest.counts),
        "inputs": [
            {"name": name, "documents": documents[n], "tokens": tokens[n]}
            for n, name in enumerate(names if dataset.origins() else ())
        ],
        "lengths": _spread(lengths),
        "histogram": _histogram(lengths),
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


def _histogram(lengths: Counter[int]) -> list[dict[str, int]]:
    """By powers of two."""
    bins = Counter[int]()
    for value, count in lengths.items():
        bins[value.bit_length()] += count
    span = range(min(bins), max(bins) + 1) if bins else ()
    return [{"from": 1 << n >> 1, "to": (1 << n) - 1, "documents": bins[n]} for n in span]
