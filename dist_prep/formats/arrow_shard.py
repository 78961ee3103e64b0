"""IBM fms-fsdp's shards: an Arrow file with the column `tokens`, and a batch per document."""

from dist_prep.cluster.comm import Array
from dist_prep.errors import damaged, require

MAGIC = b"ARROW1"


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
