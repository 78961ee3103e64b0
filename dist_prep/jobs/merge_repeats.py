"""Refuses to join datasets that hold the same records of one input.

Every document knows its input and its line, so the datasets' origins settle it, whatever filters
made them. Only datasets that share an input are read. Past a few million documents, a sample of
the lines is compared, and it is the same sample in every dataset.

An archive's lines count through the members that were read. So where two datasets chose different
members, a hash of a document's tokens stands in for its line.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import xxhash

from dist_prep.arrays import Array
from dist_prep.cluster.comm import Communicator
from dist_prep.cluster.phase import Phase, on_root
from dist_prep.columns.ragged import steps
from dist_prep.datasets.dataset import DOCUMENTS_AT_ONCE, Dataset
from dist_prep.datasets.stored_options import record_of
from dist_prep.errors import DistPrepError
from dist_prep.inputs.file_formats import TAR, ZIP

_MOST_COMPARED = 1 << 22  # documents
_SCRAMBLE = np.uint64(0x9E3779B97F4A7C15)  # so that a filter on every n-th line is not missed
_NOT_SHARED = -1
_TEXT_OPTIONS = ("key", "map", "text_template")  # if these differ, one record gives other texts
_USUAL_COPIES = 0.05  # the share of their documents that different members may have in common
_ARCHIVES = TAR.name, ZIP.name
_HELD = np.dtype([("source", "<i8"), ("line", "<u8"), ("dataset", "<i8")])


class _Shared(NamedTuple):
    """The inputs that went into several datasets, with the same choice of text."""

    names: list[str]
    numbers: dict[int, Array]  # by dataset: for each of its inputs, a place in `names`
    by_tokens: set[int]  # the places of archives of which different members were chosen


def _members_read(dataset: Dataset, item: int) -> str | None:
    assert dataset.manifest
    is_archive = dataset.manifest.inputs[item].format in _ARCHIVES
    return dataset.first_options.members if is_archive else None


def _shared_inputs(datasets: Sequence[Dataset]) -> _Shared:
    users = defaultdict[object, list[tuple[int, int]]](list)  # of (dataset, its input)
    for number, dataset in enumerate(datasets):
        manifest = dataset.manifest
        if manifest and manifest.options and dataset.origins():
            first = (
                record_of(dataset.first_options, dataset.first_options.keys[0])
                if dataset.parents
                else manifest.options
            )
            text = tuple(first.get(name) for name in _TEXT_OPTIONS)
            for place, facts in enumerate(manifest.inputs):
                users[facts.size, facts.sample, text].append((number, place))
    shared = _Shared([], {}, set())
    input_names = [dataset.input_names() for dataset in datasets]
    for some in users.values():
        if len({number for number, _ in some}) < 2:
            continue
        for number, place in some:
            if number not in shared.numbers:
                shared.numbers[number] = np.full(len(input_names[number]), _NOT_SHARED)
            shared.numbers[number][place] = len(shared.names)
        if len({_members_read(datasets[number], place) for number, place in some}) > 1:
            shared.by_tokens.add(len(shared.names))
        number, place = some[0]
        shared.names.append(input_names[number][place])
    return shared


def _held(phase: Phase, datasets: Sequence[Dataset], shared: _Shared) -> Iterator[Array]:
    """This rank's share of the sampled documents."""
    documents = sum(datasets[number].size.documents for number in shared.numbers)
    highest_hash = (2**64 - 1) * min(_MOST_COMPARED, documents) // documents
    for number, sources in shared.numbers.items():
        mine = phase.comm.share(datasets[number].size.documents)
        for start, stop in steps(mine, DOCUMENTS_AT_ONCE):
            origins = datasets[number].origins_of(start, stop)
            rows = np.empty(len(origins), _HELD)
            rows["source"], rows["line"] = sources[origins["input"]], origins["line"]
            rows["dataset"] = number
            for at in np.flatnonzero(np.isin(rows["source"], list(shared.by_tokens))).tolist():
                tokens = datasets[number].document(start + at).astype("<i4")
                rows["line"][at] = xxhash.xxh3_64_intdigest(tokens.data)
            is_sampled = rows["line"] * _SCRAMBLE <= np.uint64(highest_hash)
            yield rows[is_sampled & (rows["source"] != _NOT_SHARED)]
            phase.tick()


def _refuse_twice_held(
    rows: Array, datasets: Sequence[Dataset], shared: _Shared, flag: str
) -> None:
    rows = rows[np.lexsort((rows["dataset"], rows["line"], rows["source"]))]
    same_record = (np.diff(rows["source"]) == 0) & (np.diff(rows["line"]) == 0)
    twice = np.flatnonzero(same_record & (np.diff(rows["dataset"]) != 0))
    for source in np.unique(rows["source"][twice]).tolist():
        repeats = twice[rows["source"][twice] == source]
        first, second = rows[repeats[0] : repeats[0] + 2]
        what = f"{shared.names[source]}:{first['line']}:"
        if source in shared.by_tokens:
            holders = rows["dataset"][rows["source"] == source]
            fewest = min(np.count_nonzero(holders == each["dataset"]) for each in (first, second))
            if len(repeats) <= _USUAL_COPIES * fewest:
                continue
            what = f"{shared.names[source]}: some of its members"
        raise DistPrepError(
            f"{what} went into both {datasets[first['dataset']].prefix} and "
            f"{datasets[second['dataset']].prefix}, so documents would repeat. Leave one out, or "
            f"pass {flag}."
        )


def refuse_repeats(comm: Communicator, datasets: Sequence[Dataset], flag: str) -> None:
    """`flag` is the command's way past this check. Collective."""
    shared = on_root(comm, "plan", lambda: _shared_inputs(datasets))
    if not shared.names:
        return
    with Phase(comm, "plan") as phase:
        mine = np.concatenate([np.zeros(0, _HELD), *_held(phase, datasets, shared)])
    gathered = comm.gather(mine)
    on_root(
        comm, "plan", lambda: _refuse_twice_held(np.concatenate(gathered), datasets, shared, flag)
    )
