"""`verify --source`: a sample of the documents, made again from their inputs."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from dist_prep.cluster.comm import Communicator
from dist_prep.cluster.phase import Phase, on_root
from dist_prep.columns.documents import Documents
from dist_prep.datasets.dataset import Dataset
from dist_prep.datasets.manifest import RUN
from dist_prep.errors import DistPrepError, UsageError
from dist_prep.inputs.file_formats import FORMATS
from dist_prep.inputs.readers import NO_LIMIT
from dist_prep.jobs.inspect.source_records import as_recorded, at_lines
from dist_prep.options import DEFAULTS
from dist_prep.recipe.recorded import recorded_recipe, tokenizer_files
from dist_prep.recipe.steps import reading_for

SAMPLE = 1000
_STREAMS = 8  # compressed inputs that a rank reads through for its sample

_STREAMED = {each.name for each in FORMATS if each.access == "stream"}


# The stored documents have passed these, and the files that they read may be gone.
_ONLY_DROP_OR_PLACE = (
    "where",
    "sample",
    "decontaminate",
    "dedup",
    "near_dedup",
    "dedup_by",
    "partition_by",
    "map_depends",
)


def _is_stored(dataset: Dataset, number: int, made: Documents) -> bool:
    (stored,) = dataset.batches(number, number + 1)
    names = {"tokens", "mask", "fields"} & stored.columns.keys()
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
    if not manifest or not (job := dataset.job):
        raise UsageError(
            f"{dataset.prefix}: --source needs a dataset that `encode` wrote, or a merge of such "
            "with the same options, from one side of a holdout."
        )
    files = on_root(comm, "source", lambda: tokenizer_files(dataset, tokenizer))
    paths = on_root(comm, "source", lambda: dataset.input_paths(data_root))
    key = job.options.keys.index((manifest.options or {})["key"])  # a pair is made as a whole
    checked, count = 0, min(SAMPLE, manifest.documents)
    with Phase(comm, "source") as phase:
        options = replace(job.options, map=map, index_dir=index_dir, max_record_size=NO_LIMIT)
        options = replace(options, **{name: DEFAULTS[name] for name in _ONLY_DROP_OR_PLACE})
        recipe = recorded_recipe(dataset, files, options)
        reading = as_recorded(reading_for(options, recipe.steps), dataset)
        wanted: dict[int, dict[int, int]] = defaultdict(dict)
        for number in (n * (manifest.documents - 1) // max(count - 1, 1) for n in range(count)):
            item, line = dataset.origins_of(number, number + 1)[0].tolist()
            wanted[item][line] = number
        mine = sorted(wanted)[comm.rank :: comm.size]
        streams = [item for item in mine if manifest.inputs[item].format in _STREAMED]
        for item in sorted(set(mine) - set(streams[_STREAMS:])):
            left = wanted[item]
            for batch in at_lines(
                paths[item], manifest.inputs[item], reading, sorted(left), phase.tick
            ):
                batch = batch.take(np.isin(batch.lines, list(left)))
                made = recipe.apply(batch, skip_errors=True).keys[key].documents
                for at, line in enumerate(batch.lines.tolist()):
                    number = left.pop(line)
                    if not _is_stored(dataset, number, made.take(np.array([at]))):
                        raise DistPrepError(
                            f"document {number} is not what {recipe.encoder.engine} gives for "
                            f"{paths[item]}:{line}. {_advice(dataset, map)}"
                        )
                    checked += 1
            if left:
                raise DistPrepError(f"{paths[item]}:{min(left)}: holds no record any more.")
    return int(comm.reduce([checked])[0]), recipe.encoder.engine
