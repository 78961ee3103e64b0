"""Kept fields as the columns of a table, with one type for each in all of an export's files."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

from dist_prep.cluster.comm import Communicator
from dist_prep.cluster.phase import Phase
from dist_prep.datasets.dataset import Dataset
from dist_prep.storage.files import File

# Arrow's type for a field that has only values of these kinds, or null. Any other becomes JSON.
_TYPES = {"string": {"str"}, "bool": {"bool"}, "int64": {"int"}, "double": {"int", "float"}}
_AS_JSON = "json"


def _kind(value: Any) -> str:
    is_too_large = type(value) is int and not -(1 << 63) <= value < 1 << 63
    return _AS_JSON if is_too_large else type(value).__name__


def field_types(comm: Communicator, datasets: Sequence[Dataset]) -> dict[str, str]:
    """For each field that --keep stored, the one type that fits all its values. Collective."""
    mine = defaultdict[str, set[str]](set)
    with Phase(comm, "plan") as phase:
        for dataset in (each for each in datasets if each.size.field_bytes):
            share = comm.share(dataset.size.documents)
            for start, stop in dataset.in_spans(share):
                for fields in dataset.fields(start, stop):
                    for name, value in fields.items():
                        mine[name].add(_kind(value))
                phase.tick()
    kinds = defaultdict[str, set[str]](set)
    for some in comm.gather(mine):
        for name, found in some.items():
            kinds[name] |= found - {"NoneType"}
    return comm.broadcast(
        {
            name: next((each for each, fits in _TYPES.items() if kinds[name] <= fits), _AS_JSON)
            for name in sorted(kinds)
        }
    )


def field_columns(rows: Sequence[dict[str, Any]], types: dict[str, str]) -> dict[str, Any]:
    import pyarrow as arrow

    columns = {}
    for name, kind in types.items():
        values = [row.get(name) for row in rows]
        if kind in (_AS_JSON, "double"):
            change = json.dumps if kind == _AS_JSON else float
            values = [None if each is None else change(each) for each in values]
        columns[name] = arrow.array(values, "string" if kind == _AS_JSON else kind)
    return columns


def write_tables(path: str, tables: Iterator[Any]) -> None:
    """As one Parquet file, if there are any."""
    from pyarrow import parquet

    if (first := next(tables, None)) is None:
        return
    with parquet.ParquetWriter(path, first.schema) as writer:
        for table in chain([first], tables):
            writer.write_table(table)
    with File(path, "write") as file:
        file.sync()
