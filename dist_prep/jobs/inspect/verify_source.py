"""`verify --source`: a sample of the documents, made again from their inputs."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from dist_prep.cluster.comm import Communicator
from dist_prep.cluster.phase import Phase, on_root
from dist_prep.columns.documents import Documents
from dist_prep.datasets.dataset import Dataset
from dist_prep.datasets.manifest import RUN
from dist_prep.errors import DistPrepError, UsageError
from dist_prep.inputs.file_formats import FORMATS
from dist_prep.jobs.inspect.replay import Replay, lines_of_descent
from dist_prep.jobs.inspect.source_records import at_lines
from dist_prep.recipe.recorded import tokenizer_files

SAMPLE = 1000
_STREAMS = 8  # compressed inputs that a rank reads through for its sample

_STREAMED = {each.name for each in FORMATS if each.access == "stream"}


def _is_stored(dataset: Dataset, number: int, made: Documents, *, with_fields: bool) -> bool:
    (stored,) = dataset.batches(number, number + 1)
    names = {"tokens", "mask", "fields" if with_fields else "tokens"} & stored.columns.keys()
    return all(np.array_equal(made[name], stored[name]) for name in names)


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
    checked, count, key = 0, min(SAMPLE, manifest.documents), (manifest.options or {})["key"]
    with Phase(comm, "source") as phase:
        replays: dict[tuple[str, ...], Replay] = {}

        def replays_of(item: int) -> Iterator[Replay]:
            for line in lines_of_descent(dataset.parents, item):
                if (name := tuple(each.identity for each in line)) not in replays:
                    replays[name] = Replay(dataset, line, files, map)
                yield replays[name]

        library, wanted = next(replays_of(0)).library, defaultdict[int, dict[int, int]](dict)
        for number in (n * (manifest.documents - 1) // max(count - 1, 1) for n in range(count)):
            item, line = dataset.origins_of(number, number + 1)[0].tolist()
            wanted[item][line] = number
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
                        if _is_stored(
                            dataset,
                            left[line],
                            made.take(np.array([at])),
                            with_fields=replay.has_fields,
                        ):
                            del left[line]
            if left and (line := min(left)) in found:
                raise DistPrepError(
                    f"document {left[line]} is not what {library} gives for {paths[item]}:{line}. "
                    f"{_advice(dataset, map)}"
                )
            if left:
                raise DistPrepError(f"{paths[item]}:{min(left)}: holds no record any more.")
            checked += len(wanted[item])
    return int(comm.reduce([checked])[0]), library
