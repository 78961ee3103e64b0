"""Reading Parquet and Arrow files. Their pieces are even runs of rows."""

import mmap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, Self, cast

import numpy as np

from dist_prep.arrays import Array
from dist_prep.cluster.phase import Tick
from dist_prep.errors import InputError
from dist_prep.formats.texts import Texts
from dist_prep.inputs.batch import Batch, Place
from dist_prep.inputs.catalog import Input
from dist_prep.inputs.checksums import Checksummed
from dist_prep.inputs.column import Column, to_column
from dist_prep.inputs.faults import Fault, missing_key, too_large
from dist_prep.inputs.fields import columns_named, field_of, parts_of
from dist_prep.inputs.file_formats import ARROW, PARQUET
from dist_prep.inputs.readers import NO_LIMIT, Reading
from dist_prep.inputs.readers.parquet_pages import most_repeated_bytes, pages
from dist_prep.inputs.readers.table_values import values_of
from dist_prep.inputs.readers.unpacking import InOrder
from dist_prep.ragged import edges
from dist_prep.storage.paths import is_url

_LEAST_ROW_BYTES = 512  # what a row counts for in a batch, however small it is
_WORST_CASE = 4  # batches' worth of bytes that repeated texts may add unchecked
_AFTER_FOOTER = 8  # bytes: a Parquet footer's length, and the magic
_SAFE_PAGE = 512 << 20
_END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"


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


def _longest_repeated(column: Any) -> int:
    """The longest text in any dictionary of a column that was read with its dictionaries."""
    if hasattr(column, "dictionary"):
        if str(column.dictionary.type) not in ("string", "binary"):
            return int(column.dictionary.nbytes)
        ends = column.dictionary.buffers()[1]
        return (
            int(np.diff(np.frombuffer(ends, np.int32, len(column.dictionary) + 1)).max(initial=0))
            if ends
            else 0
        )
    if hasattr(column, "values"):
        return _longest_repeated(column.values)
    return max(map(_longest_repeated, column.flatten()), default=0) if column.type.num_fields else 0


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
        if top := _top_column(key, names):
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


def _top_column(key: str, names: list[str]) -> str | None:
    """The column that a key names, or reaches into."""
    return _column_named(key, names) or _column_named(parts_of(key)[0], names)


def _belongs_to(leaf: Any, columns: list[str]) -> bool:
    """Whether a chunk of a Parquet file is part of one of these columns."""
    path = leaf.path_in_schema
    return path in columns or path.partition(".")[0] in columns


@contextmanager
def readable(item: Input) -> Iterator[Any]:
    """Gives pyarrow, and words its errors."""
    import pyarrow as arrow  # the survey has made sure of it

    try:
        yield arrow
    except (arrow.ArrowException, OSError, EOFError) as error:
        if isinstance(error, MemoryError) or getattr(error, "errno", None):
            raise
        item.check_unchanged()
        raise InputError(
            f"{item.path}: this {item.format.name.title()} file is cut short or damaged "
            f"({str(error).strip()[:200]}). Fetch it again, or leave it out."
        ) from None


class TableReader:
    def __init__(self, item: Input, reading: Reading, limit: int = NO_LIMIT) -> None:
        self.item, self._max_record, self._limit = item, reading.max_record, limit
        self._file, self._json_shapes = item.open(), reading.json_shapes
        self._batch_bytes = reading.batch_bytes
        with readable(item) as arrow:
            self._arrow = arrow
            if item.format is PARQUET:
                self._parquet = self._open_parquet()
                self._schema, self.rows = (
                    self._parquet.schema_arrow,
                    self._parquet.metadata.num_rows,
                )
                groups = map(self._parquet.metadata.row_group, range(self._parquet.num_row_groups))
                self._groups = edges([group.num_rows for group in groups])
            else:
                self._map = None if is_url(item.path) else cast(mmap.mmap, self._file.mapped().obj)
                self._schema = self._open_arrow([]).schema
            names = self._schema.names
            self._columns = list(
                dict.fromkeys(filter(None, (_top_column(key, names) for key in reading.keys)))
            )
            self._columns = names if reading.whole else self._columns
            for name in self._columns:
                if names.count(name) > 1:
                    raise InputError(f"{item.path}: has two columns named {name!r}. Rename one.")
            if item.format is ARROW:
                self.rows = sum(len(batch) for batch in self._arrow_batches())
        self._ahead: Iterator[tuple[int, Any]] = iter(())
        self._held: tuple[int, Any] | None = None
        self._next_row = -1

    def _open_arrow(self, fields: list[int]) -> Any:
        ipc, file = self._arrow.ipc, self._file
        data = InOrder(file) if self._map is None else self._arrow.py_buffer(self._map)
        options = ipc.IpcReadOptions(use_threads=False, included_fields=fields)
        if file.read(0, 6) == b"ARROW1":
            return ipc.open_file(data, options=options)
        # pyarrow would take a cut between batches as the end.
        if file.read(max(file.size - 8, 0), 8) != _END_OF_STREAM:
            raise EOFError("it has no end mark")
        return ipc.open_stream(data, options=options)

    def _release(self) -> None:
        if self._map is not None:
            self._map.madvise(mmap.MADV_DONTNEED)

    def _arrow_batches(self) -> Iterator[Any]:
        reader = self._open_arrow(sorted(map(self._schema.names.index, self._columns)))
        whole = hasattr(reader, "get_batch")
        for batch in map(reader.get_batch, range(reader.num_record_batches)) if whole else reader:
            yield batch
            self._release()

    def _from_row(self, start: int) -> Iterator[tuple[int, Any]]:
        """(first row, rows), from the row group or batch that holds `start` to the end."""
        row = 0
        if self.item.format is ARROW:
            for batch in self._arrow_batches():
                if row + len(batch) > start:
                    batch = batch.select(self._columns)
                    longest = max(map(_longest_repeated, batch.columns), default=0)
                    step = self._rows_per_batch(len(batch), batch.nbytes + longest * len(batch))
                    for at in range(max(start - row, 0), len(batch), step):
                        yield row + at, batch.slice(at, step)
                        self._release()
                row += len(batch)
            return
        for number in range(self._parquet.num_row_groups):
            group = self._parquet.metadata.row_group(number)
            if row + group.num_rows <= start:
                row += group.num_rows
                continue
            try:
                for batch in self._group(number, group, row):
                    yield row, batch
                    row += len(batch)
            except MemoryError:
                raise InputError(
                    f"{self.item.path}:{row + 1}: there is not enough memory to decode the page "
                    f"with this row, in a row group of {group.total_byte_size:,} bytes. Remove "
                    "the huge value near it, or run fewer ranks on each node."
                ) from None

    def _group(self, number: int, group: Any, row: int) -> Iterator[Any]:
        """Texts that repeat are stored once, so a row group's size does not bound its rows'."""
        step = self._rows_per_batch(group.num_rows, group.total_byte_size)
        chunks = [group.column(n) for n in range(group.num_columns)]
        chunks = [each for each in chunks if _belongs_to(each, self._columns)]
        for each in chunks:
            self._refuse_huge_pages(each, row)
        repeated = [
            each.path_in_schema
            for each in chunks
            if each.has_dictionary_page
            and each.physical_type == "BYTE_ARRAY"
            and most_repeated_bytes(self._file, each) > _WORST_CASE * self._batch_bytes
        ]
        if repeated and step > 1:
            file = self._open_parquet(metadata=self._parquet.metadata, read_dictionary=repeated)
            for look in islice(file.iter_batches(1, [number], self._columns, use_threads=False), 1):
                longest = max(map(_longest_repeated, look.columns))
                fewest = 8 if longest < self._batch_bytes else 1
                step = min(step, max(self._batch_bytes // (longest + 1), fewest))
        return self._joined(
            self._parquet.iter_batches(step, [number], self._columns, use_threads=False)
        )

    def _joined(self, batches: Iterator[Any]) -> Iterator[Any]:
        """A step allows for the longest text in every row, so batches may come out tiny."""
        apart = not self._columns or "dictionary" in str(self._schema)  # its codes could overflow
        for first in batches:
            some, size, rows = [first], first.get_total_buffer_size(), len(first)
            while not apart and max(size, rows * _LEAST_ROW_BYTES) < self._batch_bytes // 4:
                if (more := next(batches, None)) is None:
                    break
                some.append(more)
                size, rows = size + more.get_total_buffer_size(), rows + len(more)
            yield self._arrow.concat_batches(some) if some[1:] else first

    def _refuse_huge_pages(self, column: Any, row: int) -> None:
        """A large page of ordinary texts is decoded, as far as memory allows."""
        most = max(2 * self._max_record, _SAFE_PAGE)
        for before, values, size, *_ in (
            pages(self._file, column) if column.total_uncompressed_size > most else ()
        ):
            if size > most and size > values * self._max_record // 16:
                raise InputError(
                    f"{self.item.path}:{row + before + 1}: {values:,} value(s) from this row on "
                    f"are stored as one page of {size:,} bytes, too large to decode or skip. "
                    "Remove the huge value, or raise --max-record-size."
                )

    def _open_parquet(self, **options: Any) -> Any:
        from pyarrow import parquet

        # Buffered and not prefetched, so that a huge row group is never held whole.
        options |= {"buffer_size": 1 << 20, "pre_buffer": False, "page_checksum_verification": True}
        path = self.item.path
        return parquet.ParquetFile(InOrder(self._file) if is_url(path) else path, **options)

    def group_of(self, row: int) -> range:
        """The rows that must be decoded from the first to reach this one."""
        if self.item.format is ARROW:
            return range(row, row + 1)
        group = int(np.searchsorted(self._groups, row, "right"))
        return range(*self._groups[group - 1 : group + 1].tolist())

    def piece(self, piece: int, pieces: int, step: int, tick: Tick) -> Iterator[Batch]:
        rows = min(self.rows, self._limit)
        return self.records(rows * piece // pieces, rows * (piece + 1) // pieces, tick)

    def checksum(self, piece: int, pieces: int, step: int, tick: Tick) -> int:
        file, size, total = Checksummed(self._file), self.item.stamp.size, 0
        if self.item.format is ARROW:
            return file.share(size * piece // pieces, size * (piece + 1) // pieces, tick)
        for start, stop in self._parquet_ranges(piece, pieces):
            total ^= file.share(min(start, size), min(stop, size), tick)
        return total

    def _parquet_ranges(self, piece: int, pieces: int) -> Iterator[tuple[int, int]]:
        """The columns read in the row groups that end in this piece; at last, the footer."""
        rows = [self.rows * piece // pieces, self.rows * (piece + 1) // pieces]
        metadata, size = self._parquet.metadata, self.item.stamp.size
        for number in range(*self._groups[1:].searchsorted(rows, "right")):
            group = metadata.row_group(number)
            for column in map(group.column, range(group.num_columns)):
                if _belongs_to(column, self._columns):
                    start = column.dictionary_page_offset or column.data_page_offset
                    yield start, start + column.total_compressed_size
        if piece + 1 == pieces:
            yield max(size - metadata.serialized_size - _AFTER_FOOTER, 0), size

    def records(self, start: int, stop: int, tick: Tick = lambda _: None) -> Iterator[Batch]:
        if not 0 <= self._next_row <= start or (
            self._next_row < start and self._next_row not in self.group_of(start)
        ):
            self._ahead, self._held = self._from_row(start), None
        self._next_row, place = -1, Place(start, start)
        while start < stop:
            with readable(self.item):
                if (found := self._held or next(self._ahead, None)) is None:
                    raise EOFError(f"it ends after {start} of {self.rows} rows")
            first, rows = found
            end = min(first + len(rows), stop)
            self._held = found if end < first + len(rows) else None
            if start < end:
                records, some = np.arange(start, end), rows.slice(start - first, end - start)
                cost = self.item.stamp.size * len(records) // self.rows
                yield TableBatch(
                    self.item,
                    records,
                    records + 1,
                    cost,
                    some,
                    self._schema,
                    self._max_record,
                    start,
                    self._json_shapes,
                    start=place,
                    end=Place(end, end),
                )
                start = end
            tick(0)
        self._next_row = stop
        self.item.check_unchanged(self._file)

    def near(self, lines: Sequence[int], tick: Tick) -> Iterator[Batch]:
        return (batch for line in lines for batch in self.records(line - 1, line, tick))

    def count(self) -> Iterator[tuple[int, int]]:
        yield self.rows, self.item.stamp.size

    def _rows_per_batch(self, rows: int, size: int) -> int:
        return max(1, self._batch_bytes * rows // max(size, rows * _LEAST_ROW_BYTES, 1))
