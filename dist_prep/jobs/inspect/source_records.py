"""Going back from a dataset to records of its inputs."""

import json
from collections.abc import Iterator
from dataclasses import replace

from dist_prep.cluster.comm import OneProcess
from dist_prep.cluster.phase import Tick
from dist_prep.datasets.dataset import Dataset
from dist_prep.datasets.manifest import InputFacts
from dist_prep.errors import DistPrepError
from dist_prep.inputs.batch import Batch
from dist_prep.inputs.catalog import Catalog
from dist_prep.inputs.files.names import ALL_FILES, Choice
from dist_prep.inputs.indexing import ensure_indexes
from dist_prep.inputs.readers import Reading
from dist_prep.inputs.survey import survey
from dist_prep.storage import store
from dist_prep.storage.paths import absolute


def as_recorded(reading: Reading, dataset: Dataset) -> Reading:
    """With the choice among archives' members, and the types of Hive's columns, that it had."""
    options = dataset.first_options
    choice = Choice.of(*json.loads(options.members)) if options.members else ALL_FILES
    return replace(
        reading,
        choice=choice,
        hive_texts=dataset.run.hive_texts,
        named_folders=frozenset(dataset.run.named_folders),
    )


def surveyed(path: str, facts: InputFacts | None, reading: Reading) -> Catalog:
    """Of one file, which must be the input that has these facts."""
    if not store.is_file(path):
        raise DistPrepError(f"{path}: this input is gone. If it has moved, pass --data-root.")
    catalog = Catalog([(absolute(path), store.stat(path))])
    survey(OneProcess(), catalog, reading.text_unit)
    stamp = catalog[0].stamp
    if facts and (stamp.size, stamp.stored_sample) != (facts.size, facts.sample):
        raise DistPrepError(f"{path}: has changed since it was encoded.")
    return catalog


def at_lines(
    path: str, facts: InputFacts | None, reading: Reading, lines: list[int], tick: Tick
) -> Iterator[Batch]:
    """Batches that hold the records at these lines, and perhaps others."""
    catalog = surveyed(path, facts, reading)
    ensure_indexes(OneProcess(), catalog, reading.index_dir)
    return reading.open(catalog[0]).near(lines, tick)
