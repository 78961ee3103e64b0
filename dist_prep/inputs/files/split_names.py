"""The split that a path names, where no dataset card says it.

The usual splits are found by their words, as on the Hugging Face hub: `c4-train.00001.json` is
training data. But a split's name is whole, so `train_small-00000-of-00001.parquet` is not.
"""

import re

_SYNONYMS = {
    "train": ("train", "training"),
    "validation": ("validation", "valid", "val", "dev"),
    "test": ("test", "testing", "eval", "evaluation"),
}
USUAL_SPLITS = {word: name for name, words in _SYNONYMS.items() for word in words}
# These words add nothing to a split's name, as in `Test set.txt` and `train-00001-of-00009`.
_FILLERS = ("set", "data", "dataset", "split", "part", "copy", "of", "shard", "chunk")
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
    parts = enumerate(path.lower().split("/"))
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
