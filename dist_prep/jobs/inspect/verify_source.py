"""`verify --source`: a sample of the documents, made again from their inputs."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dist_prep.cluster.comm import Communicator
from dist_prep.cluster.phase import Phase, on_root
from dist_prep.columns.documents import Documents
from dist_prep.datasets.dataset import Dataset
from dist_prep.datasets.manifest import RUN
from dist_prep.datasets.members import GROUP, members_of
from dist_prep.errors import DistPrepError, UsageError
from dist_prep.inputs.catalog import Input
from dist_prep.inputs.file_formats import FORMATS
from dist_prep.jobs.inspect.replay import Replay, lines_of_descent
from dist_prep.jobs.inspect.source_records import at_lines
from dist_prep.recipe.recorded import tokenizer_files

SAMPLE = 1000
_STREAMS = 8  # compressed inputs that a rank reads through for its sample

_STREAMED = {each.name for each in FORMATS if each.access == "stream"}


class _Wanted(NamedTuple):
    number: int  # of a document
    member: slice | None  # in a group, the tokens that one record gave


def _sample(dataset: Dataset) -> dict[int, dict[int, _Wanted]]:
    """By input and line. Of a group it takes the first member, and some others."""
    documents, found = dataset.size.documents, defaultdict[int, dict[int, _Wanted]](dict)
    count = min(SAMPLE, documents)
    for number in (n * (documents - 1) // max(count - 1, 1) for n in range(count)):
        item, line = dataset.origins_of(number, number + 1)[0].tolist()
        found[item][line] = _Wanted(number, None)
        members = members_of(dataset, number, dataset.fields(number, number + 1)[0])
        for each in members[:: len(members) // (SAMPLE // count + 2) + 1]:
            found[each.input][each.line] = _Wanted(number, each.tokens)
    return found


def _is_stored(
    dataset: Dataset, wanted: _Wanted, made: Documents, replay: Replay, item: Input
) -> bool:
    number, member = wanted
    if member is None:
        (stored,) = dataset.batches(number, number + 1)
        names = {"tokens", "mask", "fields" if replay.has_fields else "mask"} & set(stored.columns)
        return all(np.array_equal(made[name], stored[name]) for name in names)
    tokens, fields = dataset.document(number), dataset.fields(number, number + 1)[0]
    header, marks = replay.around_members(fields[GROUP], item)
    members = members_of(dataset, number, fields)
    around = [*tokens[: members[0].tokens.start], *tokens[members[-1].tokens.stop :]]
    alone = [*marks.before, *tokens[member].tolist(), *marks.after]
    return around == [*marks.before, *header, *marks.after] and alone == made["tokens"].tolist()


def _advice(dataset: Dataset, map: str | None) -> str:
    first = "Check that --map is the function that made it. " if map else ""
    return (
        f"{first}Compare the versions of the library and of dist_prep with those in "
        f"{dataset.prefix}{RUN}, and encode again."
    )


def verify_source(
    comm: Communicator,
    dataset: Dataset,
    tokenizer: str | None = None,
    data_root: str | None = None,
    index_dir: str | None = None,
    map: str | None = None,
) -> tuple[int, str]:
    """Encode a sample again on the reference. Returns (documents, library). Collective."""
    manifest = dataset.manifest
    if not manifest or not dataset.job:
        raise UsageError(
            f"{dataset.prefix}: --source needs a dataset that `encode` wrote, or a merge of such "
            "with the same options, from one side of a holdout."
        )
    files = on_root(comm, "source", lambda: tokenizer_files(dataset, tokenizer))
    paths = on_root(comm, "source", lambda: dataset.input_paths(data_root))
    checked, key = 0, (manifest.options or {})["key"]
    with Phase(comm, "source") as phase:
        replays: dict[tuple[str, ...], Replay] = {}

        def replays_of(item: int) -> Iterator[Replay]:
            for line in lines_of_descent(dataset.parents, item):
                if (name := tuple(each.identity for each in line)) not in replays:
                    replays[name] = Replay(dataset, line, files, map)
                yield replays[name]

        library, wanted = next(replays_of(0)).library, _sample(dataset)
        mine = sorted(wanted)[comm.rank :: comm.size]
        streams = [item for item in mine if manifest.inputs[item].format in _STREAMED]
        for item in sorted(set(mine) - set(streams[_STREAMS:])):
            left, found = dict(wanted[item]), set[int]()
            for replay in replays_of(item):
                reading = replace(replay.reading, index_dir=index_dir)
                for batch in at_lines(
                    paths[item], manifest.inputs[item], reading, sorted(wanted[item]), phase.tick
                ):
                    batch = batch.take(np.isin(batch.lines, list(left)))
                    made = replay.documents(batch, key)
                    for at, line in enumerate(batch.lines.tolist()):
                        found.add(line)
                        one = made.take(np.array([at]))
                        if _is_stored(dataset, left[line], one, replay, batch.input):
                            del left[line]
            if left and (line := min(left)) in found:
                raise DistPrepError(
                    f"document {left[line].number} is not what {library} gives for "
                    f"{paths[item]}:{line}. "
                    f"{_advice(dataset, map)}"
                )
            if left:
                raise DistPrepError(f"{paths[item]}:{min(left)}: holds no record any more.")
            checked += len(wanted[item])
    return int(comm.reduce([checked])[0]), library
