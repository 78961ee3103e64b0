"""IBM fms-fsdp's shards: an Arrow file with the column `tokens`, and a batch per document."""

import csv
import io
import os
from collections.abc import Iterable

from dist_prep.arrays import Array
from dist_prep.errors import damaged, require
from dist_prep.storage.files import write_file

MAGIC = b"ARROW1"
_COLUMNS = ("dataset/filename", "documents", "tokens")


def write(path: str, documents: Iterable[Array]) -> tuple[int, int]:
    """Returns the documents and the tokens written."""
    arrow = require("pyarrow", "arrow", "--format arrow")
    schema, count, tokens = arrow.schema([("tokens", arrow.uint32())]), 0, 0
    try:
        with open(path, "wb", buffering=1 << 20) as file:
            with arrow.ipc.new_file(file, schema) as writer:
                for ids in documents:
                    writer.write_batch(
                        arrow.RecordBatch.from_arrays([arrow.array(ids)], schema=schema)
                    )
                    count, tokens = count + 1, tokens + len(ids)
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        error.filename = error.filename or path
        raise
    return count, tokens


def write_counts(root: str, sizes: dict[str, list[int]]) -> None:
    """`sizes` gives documents and tokens, by path below `root`. The reader needs a first slash."""
    os.mkdir(os.path.join(root, "meta"))
    rows = [("/" + name, *size) for name, size in sizes.items()]
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows([_COLUMNS, *rows])
    write_file(os.path.join(root, "meta", "combined_counts.csv"), os.fsencode(text.getvalue()))


class Shard:
    def __init__(self, path: str) -> None:
        self._path, self._arrow = path, require("pyarrow", "arrow", f"{path}: reading Arrow")
        options = self._arrow.ipc.IpcReadOptions(use_threads=False)
        try:
            self._reader = self._arrow.ipc.open_file(self._arrow.memory_map(path), options=options)
        except (self._arrow.ArrowException, OSError) as error:
            raise damaged(path, str(error)) from None

    @property
    def holds_tokens(self) -> bool:
        schema = self._reader.schema
        return "tokens" in schema.names and self._arrow.types.is_integer(
            schema.field("tokens").type
        )

    def __len__(self) -> int:
        return int(self._reader.num_record_batches)

    def document(self, number: int) -> Array:
        """A view of the mapped file: only the pages that are used get read."""
        try:
            tokens: Array = self._reader.get_batch(number).column("tokens").to_numpy()
        except (self._arrow.ArrowException, OSError) as error:
            raise damaged(self._path, f"document {number}: {error}") from None
        return tokens
