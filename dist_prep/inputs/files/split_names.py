"""The split that a path names, where no dataset card says it.

The usual splits are found by their words, as on the Hugging Face hub: `c4-train.00001.json` is
training data. But a split's name is whole, so `train_small-00000-of-00001.parquet` is not.

Such a word may also be part of a title or a topic, as in `test_cases.jsonl`. `--split` takes these
files too, but they do not stop a job unless another split has a file of the same name.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

_SYNONYMS = {
    "train": ("train", "training"),
    "validation": ("validation", "valid", "val", "dev"),
    "test": ("test", "testing", "eval", "evaluation"),
}
USUAL_SPLITS = {word: name for name, words in _SYNONYMS.items() for word in words}
# These words add nothing to a split's name, as in `Test set.txt` and `train-00001-of-00009`.
_FILLERS = ("set", "data", "dataset", "split", "part", "copy", "of", "shard", "chunk")
# These say which form of a split a file holds. Words of one or two letters do too, as in `test_en`.
_FORMS = """
    all base full large medium mini sample small subset tiny
    clean easy filtered final gen gold hard labeled matched mismatched new old prefs processed
    public raw seen sft unseen
"""
VARIANTS = frozenset(_FORMS.split())
_ORDINARY_WORDS = ("training", "testing", "evaluation")  # as in `weight_training`
_PROGRAM_ENDING = re.compile(
    r"\.(bash|c|cc|clj|cmake|cpp|cs|css|cu|cuh|cxx|dart|el|erl|ex|exs|f90|go|groovy|h|hpp|hs|html"
    r"|ipynb|java|jl|js|jsx|kt|lisp|lua|m|md|ml|php|pl|pm|proto|ps1|py|pyi|pyx|r|rb|rs|rst|scala"
    r"|scss|sh|sql|swift|tex|toml|ts|tsx|vue|yaml|yml|zig)$",
    re.IGNORECASE,
)
_HUB_SHARD = re.compile(r"(?P<split>\w+)-\d{5}-of-\d{5}[^/]*")


def _is_title(name: str) -> bool:
    """Whether a text file's name is a phrase, as in `The night train.txt`."""
    stem = re.fullmatch(r"(.* .*)\.te?xt(\.\w+)?", name)
    words = re.findall(r"[^\W\d_]+", stem[1]) if stem else []
    return any(word not in USUAL_SPLITS and word not in _FILLERS for word in words)


def _words(name: str) -> list[str]:
    return [] if _is_title(name) else list(filter(None, re.split(r"[-._ =\d]+", name)))


def naming_part(path: str) -> int | None:
    """Which of a path's parts is the first with the word of a usual split."""
    parts = list(enumerate(path.lower().split("/")))
    if _HUB_SHARD.fullmatch(parts[-1][1]):  # such a name says more than a folder `lang=test` does
        parts = [(n, part) for n, part in parts if "=" not in part or "split" in part]
    return next((n for n, part in parts if not USUAL_SPLITS.keys().isdisjoint(_words(part))), None)


def split_of(path: str) -> str | None:
    """For a path below a dataset's folder."""
    if (at := naming_part(path)) is None:
        return None
    name = path.lower().split("/")[at]
    if shard := _HUB_SHARD.fullmatch(name):
        first_word, _, more = shard["split"].partition("_")
        if first_word in USUAL_SPLITS and more:
            return shard["split"]
    return next(USUAL_SPLITS[word] for word in _words(name) if word in USUAL_SPLITS)


def further_words(name: str) -> tuple[str, ...]:
    """What a name says beside its split: `small`, for `train_small.jsonl`."""
    if _HUB_SHARD.fullmatch(name):  # a hash may follow its numbers
        name = name.partition("-")[0]
    stem = re.sub(r"(\.[a-z]\w*){1,2}$", "", name.lower())
    return tuple(word for word in _words(stem) if word not in USUAL_SPLITS and word not in _FILLERS)


def extends_a_split(name: str) -> bool:
    """Whether a name is built like that of a split of its own, such as `train_sft`."""
    return name.lower().partition("_")[0] in USUAL_SPLITS and bool(further_words(name))


def is_of_split(path: str, split: str) -> bool:
    """A usual name takes its synonyms too. Any other must stand whole in the path."""
    path, split, named = path.lower(), split.lower(), split_of(path)
    if split in USUAL_SPLITS:
        return named == USUAL_SPLITS[split]
    if named and not split_of(split):  # `test_sft` is not `sft`
        return False
    if shard := _HUB_SHARD.fullmatch(path.rpartition("/")[2]):
        if shard["split"] == split:
            return True
        path = path.rpartition("/")[0]
    return bool(re.search(rf"(^|[-._ =/]){re.escape(split)}($|[-. /])", path))


def is_program(path: str) -> bool:
    """Whether its ending is one that a repository's own files have."""
    return bool(_PROGRAM_ENDING.search(path))


class Mention(NamedTuple):
    """A split's word in a path."""

    split: str
    is_clear: bool  # if not, it may be a word like any other
    place: tuple[str, ...]  # the folder and the name without that word


def _is_clear(name: str, words: list[str], at: int) -> bool:
    before, after = (
        [each for each in some if len(each) > 2 and each not in _FILLERS and each not in VARIANTS]
        for some in (words[:at], words[at + 1 :])
    )
    if _HUB_SHARD.fullmatch(name):
        return True
    if words[at] in _ORDINARY_WORDS:
        return not before and not after
    is_title = len(before) > 1 and re.search(r"\.te?xt\b", name)
    return not after and not is_title


def _without_endings(name: str) -> str:
    stem, ending = os.path.splitext(name)
    is_ending = ending[1:2].isalpha() and USUAL_SPLITS.keys().isdisjoint(_words(ending))
    return _without_endings(stem) if is_ending else name


def mentions_in(path: str) -> Iterator[Mention]:
    """From the top down. A program's tests are not held out, and its file names say nothing."""
    parts, of_a_program = path.lower().split("/"), is_program(path)
    for depth, name in enumerate(parts[:-1] if of_a_program else parts):
        words = _words(_without_endings(name)) if _words(name) else []
        for at in (at for at, word in enumerate(words) if word in USUAL_SPLITS):
            place = *parts[:depth], "/", *words[:at], *words[at + 1 :]
            is_clear = _is_clear(name, words, at) and not of_a_program
            split = split_of(name) if _HUB_SHARD.fullmatch(name) else None
            yield Mention(split or USUAL_SPLITS[words[at]], is_clear, place)


class LikelySplits:
    """The splits that some paths are likely to be of. Each counts for the others' names."""

    def __init__(self, paths: Iterable[str] = ()) -> None:
        self._by_place = defaultdict[tuple[str, ...], set[str]](set)
        for path in paths:
            self.add(path)

    def add(self, path: str) -> None:
        for each in mentions_in(path):
            self._by_place[each.place].add(each.split)

    def of(self, path: str) -> str | None:
        for each in mentions_in(path):
            splits = self._by_place[each.place]
            if each.is_clear or (len(splits) > 1 and "train" in splits):
                return each.split
        return None
