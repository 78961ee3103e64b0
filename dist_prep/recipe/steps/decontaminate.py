"""`--decontaminate`: drops the records that hold much of a benchmark's text."""

import json
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import xxhash

from dist_prep.arrays import Array
from dist_prep.cluster.comm import OneProcess
from dist_prep.errors import InputError, UsageError
from dist_prep.formats.texts import Texts
from dist_prep.inputs.catalog import Input
from dist_prep.inputs.column import Column
from dist_prep.inputs.faults import Fault, Reason
from dist_prep.inputs.fields import field_of, texts_in
from dist_prep.inputs.file_formats import TEXT, Format
from dist_prep.inputs.files.names import Choice
from dist_prep.inputs.readers import Reading
from dist_prep.inputs.survey import list_inputs
from dist_prep.options import Options
from dist_prep.ragged import edges
from dist_prep.recipe.references import TELLING_WORDS, References, has_telling_words
from dist_prep.recipe.steps import Drops, Loaded, Match, TextStep
from dist_prep.recipe.words import require_words, words_of

CONTAMINATED = Reason("contaminated", flag="--decontaminate")
EVERY_FILE = Choice("all", ("*",))  # of any split and kind, since one that is left out could leak


def benchmark_reading(kind: Format | None, quoting: str | None) -> Reading:
    """In a plain text file, each line is a record."""
    unit = "line" if kind is TEXT else None
    return Reading((), text_unit=unit, choice=EVERY_FILE, whole=True, quoting=quoting)


class _File(NamedTuple):
    name: str  # relative to the files' common root
    path: str
    texts: int
    left_out: int  # texts that could never match


class Decontaminate(TextStep):
    """It counts the drops for each reference file."""

    reasons = (CONTAMINATED,)

    def __init__(self, options: Options) -> None:
        require_words("--decontaminate")
        self._paths, self._keys = options.decontaminate, options.decontaminate_key
        self._length, self._overlap = options.ngram, options.overlap
        self._quoting = options.quoting

    def _records(self, item: Input) -> Iterator[tuple[int, Any]]:
        """Each with its line."""
        reading = benchmark_reading(item.format, self._quoting)
        for batch in reading.open(item).piece(0, 1, 0, lambda _: None):
            records = batch.values()
            for at, record in enumerate(records):
                if isinstance(record, Fault):
                    raise batch.error(at, record.message(others_are_sound=False))
            yield from zip(batch.lines.tolist(), records, strict=True)

    def _texts_of(self, record: Any, unused_keys: set[str]) -> Iterable[str]:
        """Takes the keys that give a text out of `unused_keys`."""
        if not self._keys:
            return dict.fromkeys(texts_in(record))
        by_key = {key: list(texts_in(field_of(record, key))) for key in self._keys}
        unused_keys.difference_update(key for key, texts in by_key.items() if texts)
        return dict.fromkeys(texts_in(by_key))

    def _unused(self, key: str, first: Input) -> UsageError:
        _, record = next(self._records(first))
        found = ", ".join(map(str, record)) if isinstance(record, dict) else "none"
        return UsageError(
            f"--decontaminate-key {key}: no record of the benchmarks has a text there (the first "
            f"record of {first.path} has {found}). Mend it, or leave it out."
        )

    def _can_match(self, text: bytes) -> bool:
        first = words_of(text, self._length) if len(text) >= self._length else []
        if len(first) < self._length:
            return False
        return has_telling_words(first) or has_telling_words(set(words_of(text)))

    def _nothing_usable(self, item: Input) -> InputError:
        under = f" under {', '.join(self._keys)}" if self._keys else ""
        return InputError(
            f"{item.path}: --decontaminate finds no usable text{under}. A text needs "
            f"{self._length} words, and {TELLING_WORDS} different ones that are neither numbers "
            "nor single letters. Check --decontaminate-key and --ngram, or leave this file out."
        )

    def load(self) -> Loaded:
        catalog = list_inputs(OneProcess(), self._paths, reading=Reading((), choice=EVERY_FILE))
        files, texts, lines = list[_File](), list[bytes](), list[int]()
        unused_keys = set(self._keys)
        for item in catalog:
            before, seen = len(texts), 0
            for line, record in self._records(item):
                for text in self._texts_of(record, unused_keys):
                    seen += 1
                    if self._can_match(data := text.encode("utf-8", "replace")):
                        texts.append(data)
                        lines.append(line)
            if not (usable := len(texts) - before):
                raise self._nothing_usable(item)
            files.append(_File(catalog.name(item.number), item.path, usable, seen - usable))
        if unused_keys:
            raise self._unused(min(unused_keys), catalog[0])
        packed = Texts.packed(texts)
        del texts  # the table needs the memory
        references = References.of(packed, self._length)
        hasher = xxhash.xxh3_64(json.dumps([[(f.name, f.texts) for f in files], lines]).encode())
        hasher.update(references.text.data)
        hasher.update(references.text_edges.data)
        return Loaded((files, hasher.hexdigest()), [np.array(lines, np.int64), *references])

    def take(self, loaded: Loaded) -> None:
        self._files: list[_File]
        self._files, self._hash = loaded.facts
        self._lines, self._references = loaded.arrays[0], References(*loaded.arrays[1:])
        self._file_edges = edges([file.texts for file in self._files])
        self.counters = len(self._files)

    def identity(self) -> dict[str, Any]:
        return {"references_hash": self._hash}

    def sift(self, texts: Column, deciding: Column) -> Drops:
        matches, counts = {}, [0] * len(self._files)
        for at, leak in self._references.leaks(texts.whole, self._length, self._overlap).items():
            file = int(self._file_edges.searchsorted(leak.reference, "right")) - 1
            name, line = self._files[file].name, int(self._lines[leak.reference])
            cause = f"it has {leak.share:.0%} of the words of a text in {name}:{line}"
            details = {"reference": {"input": name, "line": line}, "words": leak.words}
            matches[at] = Match(CONTAMINATED, cause, details)
            counts[file] += 1
        return Drops(matches=matches, counts=counts)

    def findings(self, counts: Array) -> dict[str, Any]:
        files = zip(self._files, counts.tolist(), strict=True)
        return {"references": [file._asdict() | {"dropped": count} for file, count in files]}


STEP = Decontaminate
