"""What sources over one file of tokens share."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from dist_prep.inputs.jsonl_index import sample_hash
from dist_prep.loader.sources.base import Sliced, digest
from dist_prep.storage import store
from dist_prep.storage.open_files import OpenFiles, changed_while_read, stamp_of
from dist_prep.storage.readable import Readable


def sample_of(*files: Readable) -> str:
    return digest(*((file.size, sample_hash(file, file.size)) for file in files))


class FileSource(Sliced):
    def __init__(self, reader: Callable[[str], Any], path: str) -> None:
        self._reader, self._path, self._files = reader, path, OpenFiles()
        self.source_traits = replace(self.source_traits, stamp=stamp_of(store.open_file(path)))

    def _open(self) -> Any:
        return self._files.get(self._path, self._open_unchanged)

    def _open_unchanged(self, path: str) -> Any:
        opened = self._reader(path)
        if stamp_of(store.open_file(path)) != self.source_traits.stamp:
            raise changed_while_read(path)
        return opened

    def fingerprint(self) -> str:
        return sample_of(store.open_file(self._path))

    def origin_of(self, document: int) -> tuple[str | None, int]:
        return self._path, document
