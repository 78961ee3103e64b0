"""A `datasets` name, as the Arrow files that the library keeps for it."""

import sys
from itertools import chain
from typing import Any

from dist_prep.cluster.phase import Tick
from dist_prep.errors import InputError, UsageError, require


def dataset_files(name: str, split: str) -> tuple[str, ...]:
    datasets = require("datasets", "datasets", f"{name}: no such file, and loading it by name")
    if not split.isidentifier():
        raise InputError(
            f"--split {split} is not supported: name one whole split, and use --count."
        )
    try:
        files = datasets.load_dataset(name, split=split).cache_files
    except Exception as error:
        raise InputError(
            f"{name}: no such file, and `datasets` cannot load its split {split!r}: "
            f"{str(error).partition(chr(10))[0]}"
        ) from None
    return tuple(file["filename"] for file in files)


def is_dataset(inputs: object) -> bool:
    datasets = sys.modules.get("datasets")
    if datasets and isinstance(inputs, datasets.DatasetDict | datasets.IterableDatasetDict):
        raise UsageError(f"this has the splits {', '.join(inputs)}. Pass one, as in data['train'].")
    return bool(datasets and isinstance(inputs, datasets.Dataset | datasets.IterableDataset))


def copy_dataset(dataset: Any, path: str, tick: Tick) -> None:
    """As an Arrow stream. Its own files may hold other rows, as after `select` or `shuffle`."""
    from pyarrow import ipc

    tables = dataset.with_format("arrow").iter(1000)
    if (first := next(tables, None)) is None:
        raise InputError("the dataset has no rows.")
    with ipc.new_stream(path, first.schema) as stream:
        for table in chain([first], tables):
            stream.write_table(table.cast(first.schema))
            tick(0)
