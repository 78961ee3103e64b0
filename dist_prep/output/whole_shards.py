"""Shards with one writer each. They need no shared file and no second pass.

A shard's name ends in a hash of its contents. So writing one again changes nothing, and a new
dataset never touches the files of the one that it replaces.
"""

import os
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import groupby
from tempfile import SpooledTemporaryFile
from typing import Any

import numpy as np
import xxhash

from dist_prep.arrays import Array, Bytes, DType, as_bytes
from dist_prep.cluster.phase import Phase
from dist_prep.columns.documents import Documents, Extent
from dist_prep.datasets import origins
from dist_prep.datasets.manifest import Shard, shard_suffix
from dist_prep.datasets.origins import BLOCK
from dist_prep.datasets.shard_files import INDEX, ShardFile
from dist_prep.errors import UsageError
from dist_prep.output.shared_files import MOST_SEQUENCES
from dist_prep.output.work_folder import Workspace
from dist_prep.storage.files import File

_IN_MEMORY = 16 << 20  # of each part of the index, whose place is known only at the end


class _Summed:
    """A file that is written in order, and checksummed on the way."""

    def __init__(self, path: str, offset: int = 0) -> None:
        self.file, self.end, self._start = File(path, "create"), offset, offset
        self._done: list[int] = []
        self._hasher = xxhash.xxh3_64(seed=0)

    def write(self, data: Bytes) -> None:
        view, at = as_bytes(data), self.end - self._start
        self.end = self.file.write_behind(self.end, view)
        while view:
            some, view = view[: BLOCK - at % BLOCK], view[BLOCK - at % BLOCK :]
            self._hasher.update(some)
            if (at := at + len(some)) % BLOCK == 0:
                self._done.append(self._hasher.intdigest())
                self._hasher = xxhash.xxh3_64(seed=len(self._done))

    @property
    def blocks(self) -> list[int]:
        has_part_of_a_block = (self.end - self._start) % BLOCK
        return [*self._done, self._hasher.intdigest()] if has_part_of_a_block else list(self._done)

    @property
    def checksum(self) -> str:
        return f"{sum(self.blocks) % 2**64:016x}"


class ShardWriter:
    def __init__(self, work: Workspace, dtype: DType, files: Sequence[ShardFile]) -> None:
        stem = os.path.join(work.stage, "shard-" + os.urandom(8).hex())
        self._work, self._dtype, self._size = work, dtype, Extent()
        self._files = {file: _Summed(file.path(stem)) for file in files}
        self._source = _Summed(stem + ".src", origins.checksum_place(0, 0))
        self._index = [SpooledTemporaryFile(_IN_MEMORY, dir=work.stage) for _ in range(3)]  # noqa: SIM115
        self._index[2].write(bytes(8))
        for file, out in self._files.items():
            if file is not INDEX:
                out.write(file.header(self._size, dtype))

    def add(self, batch: Documents) -> None:
        for file, out in self._files.items():
            for part, (_, data) in enumerate(
                file.pieces(self._size, self._dtype, self._size, batch)
            ):
                (self._index[part] if file is INDEX else out).write(as_bytes(data))
        self._source.write(origins.origin_piece("", 0, batch)[2])
        self._size = self._size.plus(batch.extent)
        if self._size.sequences > MOST_SEQUENCES:
            raise UsageError(
                "a shard has more sequences than Megatron numbers. Use smaller shards."
            )

    def finish(self, prefix: str, number: int) -> Shard:
        """Put it under its final name."""
        files, source = self._files, self._source
        files[INDEX].write(INDEX.header(self._size, self._dtype))
        for part in self._index:
            with part:
                part.seek(0)
                for data in iter(partial(part.read, BLOCK), b""):
                    files[INDEX].write(data)
        listed = [out for file, out in files.items() if file.in_blocks] + [source]
        blocks = [checksum for out in listed for checksum in out.blocks]
        source.file.write(source.end, np.array(blocks, "<u8"))
        source.file.write(0, origins.header(self._size.documents, len(blocks)))
        sums: dict[str, Any] = {
            f"{file.name}_checksum": out.checksum for file, out in files.items()
        }
        sums["origins_checksum"] = source.checksum
        tag = xxhash.xxh3_64_hexdigest("".join(sums.values()).encode())[:8]
        shard = Shard(f"{shard_suffix(number)}-{tag}", **self._size._asdict(), **sums)
        staged = {file.path(""): out for file, out in files.items()} | {".src": source}
        for out in staged.values():
            with out.file as done:
                done.sync()
        name = prefix + shard.suffix
        self._work.place({name + end: staged[end].file.path for end in reversed(shard.endings)})
        return shard


def write_shards(
    work: Workspace,
    phase: Phase,
    prefix: str,
    numbered: Iterable[tuple[int, Documents]],
    dtype: DType,
    files: Sequence[ShardFile],
) -> list[Shard]:
    """All ranks' shards, from batches with rising numbers that no two ranks share. Collective."""
    mine = []
    with phase:
        for number, batches in groupby(numbered, lambda each: each[0]):
            writer = ShardWriter(work, dtype, files)
            for _, batch in batches:
                writer.add(batch)
                phase.tick(batch["tokens"].nbytes)
            mine.append((number, writer.finish(prefix, number)))
    found = {number: shard for some in work.comm.gather(mine) for number, shard in some}
    return work.comm.broadcast([found[number] for number in sorted(found)])


def by_shard(batch: Documents, numbers: Array) -> Iterator[tuple[int, Documents]]:
    """Split a batch by its documents' rising shard numbers."""
    if len(numbers) and numbers[0] == numbers[-1]:
        return iter([(int(numbers[0]), batch)])
    return ((number, batch.take(numbers == number)) for number in np.unique(numbers).tolist())
