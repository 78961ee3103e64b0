"""`--decontaminate`: drops the records that hold an item of a benchmark."""

import json
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import chain, filterfalse, islice
from typing import Any, NamedTuple

import numpy as np
import xxhash

from dist_prep.arrays import Array
from dist_prep.columns.ragged import edges
from dist_prep.columns.texts import Texts
from dist_prep.errors import InputError, UsageError
from dist_prep.inputs.column import Column
from dist_prep.inputs.faults import Reason
from dist_prep.options import Options
from dist_prep.recipe.leaks.files import Item, benchmark_files, read_items
from dist_prep.recipe.leaks.nested import as_text, texts_of_item
from dist_prep.recipe.leaks.references import References, prepare
from dist_prep.recipe.leaks.runs import RunTable
from dist_prep.recipe.leaks.search import Leak, LeakSearch
from dist_prep.recipe.quality.masking import masker_for
from dist_prep.recipe.steps import Composed, Drops, Loaded, Match, TextStep
from dist_prep.recipe.words import require_words
from dist_prep.storage.paths import common_folder

CONTAMINATED = Reason("contaminated", flag="--decontaminate")
_FEW = 5  # files or folders
_BARE_LINK = re.compile(r"\s*www\.\S+\s*")


class _Benchmark(NamedTuple):
    """One file, or a folder's files of one item each."""

    given: str  # the path that the user named
    path: str
    items: list[tuple[str, Item]]  # each with its file's path


class _Summary(NamedTuple):
    name: str  # relative to the files' common root
    path: str
    items: int
    never_match: int


class Decontaminate(TextStep):
    """It counts the drops for each benchmark."""

    reasons = (CONTAMINATED,)

    def __init__(self, options: Options) -> None:
        require_words("--decontaminate")
        self._paths, self._keys = options.decontaminate, options.decontaminate_key
        self._length, self._overlap = options.ngram, options.overlap
        self._quoting, self._masker = options.quoting, masker_for(options.hidden_kinds)

    def _benchmarks(self) -> Iterator[_Benchmark]:
        """A file that is named twice is read once."""
        read = set[str]()
        for given in self._paths:
            single_items = defaultdict[str, list[tuple[str, Item]]](list)
            for path in (each for each in benchmark_files(given) if each not in read):
                read.add(path)
                if not (inside := read_items(path, self._keys, self._quoting)):
                    raise self._nothing_usable(path)
                for file, items in inside:
                    if len(items) == 1:
                        single_items[os.path.dirname(file)].append((file, items[0]))
                    else:
                        yield _Benchmark(given, file, [(file, item) for item in items])
            small = [each for each, some in single_items.items() if len(some) < _FEW]
            siblings = Counter(map(os.path.dirname, small))
            for folder in (each for each in small if siblings[os.path.dirname(each)] >= _FEW):
                single_items[os.path.dirname(folder)] += single_items.pop(
                    folder
                )  # one for each item
            for folder, some in single_items.items():
                yield _Benchmark(given, folder if len(some) > 1 else some[0][0], some)

    def _texts_of(self, benchmark: _Benchmark, unused_keys: set[str]) -> list[list[str]]:
        """For each item. Takes the keys that give a text out of `unused_keys`."""
        found = []
        for _, item in benchmark.items:
            by_key = texts_of_item(item.value, item.path, self._keys)
            unused_keys.difference_update(key for key, texts in by_key.items() if texts)
            found.append(list(filterfalse(_BARE_LINK.fullmatch, chain(*by_key.values()))))
        if self._keys and found and not any(found):
            raise self._nothing_usable(benchmark.path)
        if not self._masker.kinds:
            return found
        given = Texts.packed([text.encode("utf-8", "replace") for text in chain(*found)])
        masked = iter(self._masker.texts(given))
        return [list(islice(masked, len(texts))) for texts in found]

    def _unused(self, key: str, first: _Benchmark) -> UsageError:
        record = first.items[0][1].value if first.items else None
        found = ", ".join(map(str, record)) if isinstance(record, dict) else "none"
        return UsageError(
            f"--decontaminate-key {key}: no item of the benchmarks has a text there (the first "
            f"item of {first.path} has {found}). Mend it, or leave it out."
        )

    def _nothing_usable(self, path: str) -> InputError:
        under = f" under {', '.join(self._keys)}" if self._keys else ""
        return InputError(
            f"{path}: --decontaminate finds no usable text{under}. An item needs a question of 8 "
            "words or several options, with 4 different words that are neither numbers nor single "
            "letters. Check --decontaminate-key, or leave this benchmark out."
        )

    def load(self) -> Loaded:
        benchmarks, unused_keys = list(self._benchmarks()), set(self._keys)
        texts = [self._texts_of(each, unused_keys) for each in benchmarks]
        if unused_keys:
            raise self._unused(min(unused_keys), benchmarks[0])
        files = {file for each in benchmarks for file, _ in each.items} or {benchmarks[0].path}
        root = os.path.join(common_folder(map(os.path.dirname, files)), "")
        places = Texts.of(
            [
                json.dumps([file.removeprefix(root), item.line, as_text(item.path)])
                for each in benchmarks
                for file, item in each.items
            ]
        )
        hasher = xxhash.xxh3_64(json.dumps([list(map(len, some)) for some in texts]).encode())
        benchmarks = [each._replace(items=[]) for each in benchmarks]  # the table needs the memory
        prepared, summaries, usable = prepare(texts, self._length), [], set[str]()
        for benchmark, start, items in zip(
            benchmarks, edges(list(map(len, texts))), texts, strict=False
        ):
            can_match = sum(prepared.can_match[start : start + len(items)])
            usable.update([benchmark.given] if can_match else ())
            name = benchmark.path.removeprefix(root) if len(benchmark.path) >= len(root) else "."
            summaries.append(_Summary(name, benchmark.path, len(items), len(items) - can_match))
        for benchmark in (each for each in benchmarks if each.given not in usable):
            raise self._nothing_usable(benchmark.given)
        arrays = [
            places.data,
            places.edges,
            *prepared.runs,
            *prepared.anchors,
            *prepared.references,
        ]
        for array in places.data, *prepared.references:
            hasher.update(array.data)
        hasher.update(json.dumps(prepared.phrases).encode())
        return Loaded((summaries, prepared.phrases, hasher.hexdigest()), arrays)

    def take(self, loaded: Loaded) -> None:
        self._summaries: list[_Summary]
        self._summaries, phrases, self._hash = loaded.facts
        data, bounds, *arrays = loaded.arrays
        self._places = Texts(data, bounds[:-1], bounds[1:])  # of each item, as JSON
        runs, anchors, references = RunTable(*arrays[:3]), RunTable(*arrays[3:6]), arrays[6:]
        self._search = LeakSearch(
            References(*references), runs, phrases, anchors, self._length, self._overlap
        )
        self._item_edges = edges([each.items for each in self._summaries])
        self.counters = len(self._summaries)

    def identity(self) -> dict[str, Any]:
        return {"references_hash": self._hash}

    def _match(self, leak: Leak) -> Match:
        name, line, path = json.loads(self._places[leak.item])
        reference, where = {"input": name, "line": line}, f"{name}:{line}"
        if path.strip("[0123456789]"):  # in a plain list, its number says all
            reference["item"], where = path, f"{where}, at {path}"
        what = (
            "the question and other texts" if leak.share is None else f"{leak.share:.0%} of a text"
        )
        details = {"reference": reference, "words": leak.words}
        return Match(CONTAMINATED, f"it has {what} of the item in {where}", details)

    def sift(self, text: Composed, kept: Array, deciding: Column) -> Drops:
        searched = text.searched() if text.searched else text.column
        leaks = self._search.leaks(searched.emptied(~kept).whole)
        benchmarks = self._item_edges.searchsorted([leak.item for leak in leaks.values()], "right")
        counts = np.bincount(benchmarks - 1, minlength=self.counters).tolist()
        return Drops(matches={at: self._match(leak) for at, leak in leaks.items()}, counts=counts)

    def findings(self, counts: Array) -> dict[str, Any]:
        found = zip(self._summaries, counts.tolist(), strict=True)
        return {"references": [each._asdict() | {"dropped": count} for each, count in found]}


STEP = Decontaminate
