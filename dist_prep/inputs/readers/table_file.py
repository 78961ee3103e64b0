"""An open Parquet or Arrow file: its rows in batches of a bounded size, and its checksum."""

import mmap
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any, cast

import numpy as np

from dist_prep.cluster.phase import Tick
from dist_prep.columns.ragged import edges
from dist_prep.errors import InputError
from dist_prep.inputs.catalog import Input
from dist_prep.inputs.checksums import Checksummed
from dist_prep.inputs.file_formats import ARROW, PARQUET
from dist_prep.inputs.readers import Reading
from dist_prep.inputs.readers.parquet_pages import most_repeated_bytes, pages
from dist_prep.inputs.readers.table_batch import top_column
from dist_prep.inputs.readers.unpacking import InOrder
from dist_prep.storage.paths import is_url

_LEAST_ROW_BYTES = 512  # what a row counts for in a batch, however small it is
_WORST_CASE = 4  # batches' worth of bytes that repeated texts may add unchecked
_AFTER_FOOTER = 8  # bytes: a Parquet footer's length, and the magic
_SAFE_PAGE = 512 << 20
_END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"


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


class TableFile:
    def __init__(self, item: Input, reading: Reading) -> None:
        self.item, self._max_record = item, reading.max_record
        self.file, self._batch_bytes = item.open(), reading.batch_bytes
        with readable(item) as arrow:
            self._arrow = arrow
            if item.format is PARQUET:
                self._parquet = self._open_parquet()
                self.schema = self._parquet.schema_arrow
                self.rows = self._parquet.metadata.num_rows
                groups = map(self._parquet.metadata.row_group, range(self._parquet.num_row_groups))
                self._groups = edges([group.num_rows for group in groups])
            else:
                self._map = None if is_url(item.path) else cast(mmap.mmap, self.file.mapped().obj)
                self.schema = self._open_arrow([]).schema
            names = self.schema.names
            self._columns = list(
                dict.fromkeys(filter(None, (top_column(key, names) for key in reading.keys)))
            )
            self._columns = names if reading.whole else self._columns
            for name in self._columns:
                if names.count(name) > 1:
                    raise InputError(f"{item.path}: has two columns named {name!r}. Rename one.")
            if item.format is ARROW:
                self.rows = sum(len(batch) for batch in self._arrow_batches())

    def _open_arrow(self, fields: list[int]) -> Any:
        ipc, file = self._arrow.ipc, self.file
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
        reader = self._open_arrow(sorted(map(self.schema.names.index, self._columns)))
        whole = hasattr(reader, "get_batch")
        for batch in map(reader.get_batch, range(reader.num_record_batches)) if whole else reader:
            yield batch
            self._release()

    def from_row(self, start: int) -> Iterator[tuple[int, Any]]:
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
            and most_repeated_bytes(self.file, each) > _WORST_CASE * self._batch_bytes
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
        apart = not self._columns or "dictionary" in str(self.schema)  # its codes could overflow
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
            pages(self.file, column) if column.total_uncompressed_size > most else ()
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
        return parquet.ParquetFile(InOrder(self.file) if is_url(path) else path, **options)

    def group_of(self, row: int) -> range:
        """The rows that must be decoded from the first to reach this one."""
        if self.item.format is ARROW:
            return range(row, row + 1)
        group = int(np.searchsorted(self._groups, row, "right"))
        return range(*self._groups[group - 1 : group + 1].tolist())

    def checksum(self, piece: int, pieces: int, tick: Tick) -> int:
        file, size, total = Checksummed(self.file), self.item.stamp.size, 0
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

    def _rows_per_batch(self, rows: int, size: int) -> int:
        return max(1, self._batch_bytes * rows // max(size, rows * _LEAST_ROW_BYTES, 1))
