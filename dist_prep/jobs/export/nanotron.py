"""nanotron and datatrove: tokens, their documents' ends, and the tokenizer's name."""

import os
from collections.abc import Iterator

from dist_prep.arrays import Array
from dist_prep.cluster.phase import Tick
from dist_prep.columns.marks import Marks
from dist_prep.errors import UsageError
from dist_prep.formats import flat
from dist_prep.jobs.export.trainer import DocumentTrainer
from dist_prep.storage.files import write_file, write_stream


class Nanotron(DocumentTrainer):
    def marks(self) -> Marks:
        if self.request.tokenizer is None or "|" in self.request.tokenizer:
            raise UsageError(
                "nanotron loads the tokenizer by name. Pass --tokenizer FOLDER|HUB_ID."
            )
        return super().marks()

    def _metadata(self, path: str, tokens: int) -> None:
        text = flat.datatrove_metadata(self.request.tokenizer or "", self.stream.dtype, tokens)
        write_file(path + ".metadata", text)

    def write(self, folder: str, number: int, tick: Tick) -> tuple[int, int]:
        digits = max(3, len(str(len(self.cuts) - 2)))
        path = os.path.join(folder, f"{number:0{digits}d}_{self.request.name}.ds")
        size = self._write_tokens(path, number, tick)
        write_stream(path + ".index", (ends.astype("<u8") for _, _, ends in self._bounds(number)))
        self._metadata(path, size[1])
        return size

    def finish(self, folder: str, sizes: Array) -> None:
        self._metadata(os.path.join(folder, self.request.name + ".ds"), self.stream.size)

    def notes(self, sizes: Array) -> Iterator[str]:
        yield f"the tokenizer is named {self.request.tokenizer!r}"
        yield self._windows(sizes, self.request.seq_len + 1)

        folder, configs = self.request.tokenizer or "", ("tokenizer_config.json", "config.json")
        if os.path.isdir(folder) and not set(configs) & set(os.listdir(folder)):
            yield (
                f"{folder} has no tokenizer_config.json, so nanotron may fail to load it: export "
                "again with --tokenizer and the model's own folder or hub id"
            )
