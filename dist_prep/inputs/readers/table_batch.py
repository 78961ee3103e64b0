"""Some rows of a Parquet or Arrow file, as a batch of records."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from dist_prep.arrays import Array
from dist_prep.columns.texts import Texts
from dist_prep.inputs.batch import Batch
from dist_prep.inputs.column import Column, to_column
from dist_prep.inputs.faults import Fault, missing_key, too_large
from dist_prep.inputs.fields import columns_named, field_of, parts_of
from dist_prep.inputs.readers.table_values import values_of


def _as_texts(column: Any, most: int) -> Texts | None:
    """A column of sound strings, in its own buffers."""
    width = {"string": np.int32, "large_string": np.int64}.get(str(column.type))
    if not width or column.null_count or column.nbytes > most or not column.buffers()[2]:
        return None
    try:
        column.validate(full=True)
    except ValueError:
        return None
    _, ends, data = column.buffers()
    bounds = np.frombuffer(ends, width, column.offset + len(column) + 1)[column.offset :]
    return Texts(np.frombuffer(data, np.uint8), bounds[:-1], bounds[1:])


def _size(row: Any) -> int:
    """The bytes of one value. A slice of some types counts the buffers that it shares."""
    if hasattr(row, "dictionary") and row.null_count == 0:
        return _size(row.dictionary.slice(row.indices[0].as_py(), 1))
    if hasattr(row[0], "as_buffer"):
        return int(row[0].as_buffer().size) if row[0].is_valid else 0
    return int(row.nbytes)


@dataclass(frozen=True)
class TableBatch(Batch):
    rows: Any  # a pyarrow.RecordBatch
    schema: Any  # of the whole file
    max_record: int
    first: int  # the record that `rows` starts with
    json_shapes: bool  # as in `Reading`

    @property
    def text_bytes(self) -> int:
        return int(self.rows.nbytes)

    def take(self, chosen: Array) -> Self:
        # `rows` stays whole, since pyarrow cannot filter every type.
        return replace(self, records=self.records[chosen], lines=self.lines[chosen])

    def _own_columns(self, keys: Sequence[str]) -> list[Column]:
        return [self._column(key) for key in keys]

    def _own_fields(self, keys: Sequence[str]) -> list[list[Any]]:
        return [self._field(key) for key in keys]

    def _own_values(self) -> list[Any]:
        """Each record as a dict of the columns that were read, or a Fault."""
        names = self.rows.schema.names
        rows = zip(*map(self._values, names), strict=True) if names else [()] * len(self)
        return [
            next((v for v in row if isinstance(v, Fault)), dict(zip(names, row, strict=True)))
            for row in rows
        ]

    def _as_bytes(self) -> bytes:
        found = []
        for name in self.rows.schema.names:
            texts = _as_texts(self.rows.column(name), self.max_record)
            found.append(
                self._values(name) if texts is None else list(texts[self.records - self.first])
            )
        return ascii(found).encode()

    def _values(self, name: str) -> list[Any]:
        """A value over the limit never becomes a Python object."""
        column, most = self.rows.column(name), self.max_record
        places = (self.records - self.first).tolist()
        if column.nbytes <= most:
            values = values_of(column, self.json_shapes)
            return values if len(places) == len(values) else [values[at] for at in places]
        rows = (column.slice(at, 1) for at in places)
        return [
            too_large(most) if _size(row) > most else values_of(row, self.json_shapes)[0]
            for row in rows
        ]

    def _field(self, key: str) -> list[Any]:
        names = self.schema.names
        if whole := _column_named(key, names):
            return self._values(whole)
        if top := top_column(key, names):
            spelled = parts_of(key)[0]
            values = self._values(top)
            return [v if isinstance(v, Fault) else field_of({spelled: v}, key) for v in values]
        texts = [each.name for each in self.schema if "string" in str(each.type)]
        likely = sorted(texts, key=lambda name: "content" not in name and "text" not in name)
        return [missing_key(key, tuple(names), tuple(likely))] * len(self)

    def _column(self, key: str) -> Column:
        if name := _column_named(key, self.schema.names):
            strings = _as_texts(self.rows.column(name), self.max_record)
            if strings is not None:
                return Column(strings[self.records - self.first])
        return to_column(self._field(key), key)


def _column_named(key: str, names: list[str]) -> str | None:
    found = set(columns_named(key, names))
    return found.pop() if len(found) == 1 else None


def top_column(key: str, names: list[str]) -> str | None:
    """The column that a key names, or reaches into."""
    return _column_named(key, names) or _column_named(parts_of(key)[0], names)
