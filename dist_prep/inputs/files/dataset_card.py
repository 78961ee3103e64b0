"""A Hugging Face dataset card, which says which files are data, and of which split.

The card is the YAML at the top of a folder's README.md. Its `configs` are read as `datasets` reads
them. A card speaks for the files below it, whether the user names its folder or only some of them.
"""

import glob
import os
import re
import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any

from dist_prep.errors import AccessRefused, InputError, unclear_files
from dist_prep.inputs.files.names import Choice
from dist_prep.storage import store

_README, _STANDALONE = "README.md", ".huggingface.yaml"
_FRONT_MATTER = re.compile(r"\s*---[ \t]*\r?\n(.*?)\r?\n---", re.S)
_WILDCARDS = re.compile(r"(?<![^/])\*\*/|\*\*|\*|\?|\[[^\]]+\]")
_LEVELS_UP = 3  # how far above what the user named a card is looked for
_LARGEST_CARD = 16 << 20
BY_NAME = ""  # stands for the split in a configuration that leaves it to the files' names


def _as_regex(pattern: str) -> str:
    """Only `**` crosses a slash."""
    meanings = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
    parts, at = [], 0
    for found in _WILDCARDS.finditer(pattern):
        parts.append(re.escape(pattern[at : found.start()]))
        parts.append(meanings.get(found[0]) or found[0].replace("[!", "[^"))
        at = found.end()
    return "".join(parts) + re.escape(pattern[at:])


@dataclass(frozen=True)
class Config:
    name: str
    is_default: bool
    patterns: dict[str, list[str]]  # by split; relative to the card's folder

    @cached_property
    def _regexes(self) -> dict[str, re.Pattern[str]]:
        return {
            split: re.compile("|".join(map(_as_regex, patterns)), re.S)
            for split, patterns in self.patterns.items()
        }

    def splits_of(self, below: str) -> tuple[str, ...]:
        """Empty if it does not list the file."""
        return tuple(split for split, regex in self._regexes.items() if regex.fullmatch(below))


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _config(entry: dict[str, Any], is_alone: bool) -> Config:
    name, files = str(entry["config_name"]), entry.get("data_files")
    if files is None:
        by_split = {BY_NAME: ["**"]}
    elif all(isinstance(each, str) for each in _listed(files)):
        by_split = {"train": _listed(files)}
    else:
        by_split = {}
        for each in files:
            by_split.setdefault(str(each.get("split", "train")), []).extend(_listed(each["path"]))
    base = str(entry.get("data_dir") or "")
    patterns = {
        split: [os.path.normpath(os.path.join(base, each)) for each in some]
        for split, some in by_split.items()
    }
    config = Config(name, is_alone or name == "default" or bool(entry.get("default")), patterns)
    config.splits_of("")  # a pattern that makes no sense fails now
    return config


def _configs(path: str, text: str) -> list[Config]:
    if not re.search(r"""\bconfigs["']?\s*:""", text):
        return []
    import yaml

    try:
        entries = yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader)).get("configs")
        if not entries or all(isinstance(each, str) for each in entries):
            return []  # old cards list only the names
        return [_config(entry, len(entries) == 1) for entry in entries]
    except (yaml.YAMLError, re.error, AttributeError, KeyError, TypeError) as error:
        cause = " ".join(str(error).split())[:200]
        raise InputError(
            f"{path}: the `configs` of this dataset card cannot be read ({cause}), so its splits "
            "are unknown. Mend the card, or move it away."
        ) from None


def configs_in(path: str, readme: bytes) -> list[Config]:
    """Those of the README at `path`, whose contents are given."""
    front = _FRONT_MATTER.match(readme.decode("utf-8-sig", "replace"))
    return _configs(path, front[1]) if front else []


def _read_if_there(path: str) -> bytes:
    try:
        return store.read(path, _LARGEST_CARD) if store.is_file(path) else b""
    except (AccessRefused, PermissionError):  # a user may be allowed only the data below
        return b""


def _read_card(folder: str) -> list[Config]:
    readme, standalone = os.path.join(folder, _README), os.path.join(folder, _STANDALONE)
    overriding = _configs(standalone, _read_if_there(standalone).decode("utf-8-sig", "replace"))
    return overriding or configs_in(readme, _read_if_there(readme))


def _folders_above(path: str) -> Iterator[str]:
    """From the nearest on. A web URL has none, and others end with their bucket or dataset."""
    top = re.match(r"hf://datasets/[^/]+/[^/@]+(@refs/\w+/[^/]+|@[^/]+)?|\w+://[^/]+|/[^/]*", path)
    while top and not path.startswith("http") and len(path) > top.end():
        yield (path := os.path.dirname(path))


@dataclass
class Listing:
    """What their cards say of some files. A file with no card is in neither collection."""

    splits: dict[str, tuple[str, ...]] = field(default_factory=dict)
    unlisted: set[str] = field(default_factory=set)


class Cards:
    """The cards of one job's inputs. Each is read once."""

    def __init__(self, choice: Choice) -> None:
        self._choice = choice
        self._configs_of = cache(_read_card)
        self._card_folder = cache(self._nearest_card)

    def _nearest_card(self, folder: str, levels: int) -> str | None:
        folders = zip([folder, *_folders_above(folder)], range(levels + 1), strict=False)
        return next((each for each, _ in folders if self._configs_of(each)), None)

    def listing(self, root: str, paths: Iterable[str]) -> Listing:
        """For the files that were found at or below `root`. All paths are absolute."""
        by_card = defaultdict[str, list[str]](list)
        for path in paths:
            if parent := next(_folders_above(path), None):
                levels = max(parent.count("/") - root.count("/"), 0) + _LEVELS_UP
                if folder := self._card_folder(parent, levels):
                    by_card[folder].append(path)
        listing = Listing()
        for folder, some in by_card.items():
            self._follow(folder, some, listing, is_whole=len(root) <= len(folder))
        return listing

    def _follow(self, folder: str, paths: list[str], listing: Listing, *, is_whole: bool) -> None:
        """`is_whole` says that the user named all that the card stands for."""
        below = {path: path[len(folder) + 1 :] for path in paths}
        listed_by = {}  # for each configuration that has files here: their splits
        for config in self._configs_of(folder):
            found = {path: splits for path in paths if (splits := config.splits_of(below[path]))}
            if found:
                listed_by[config.name] = config, found
        listed = {path for _, found in listed_by.values() for path in found}
        if not listed:
            return
        covering = [config for config, found in listed_by.values() if len(found) == len(listed)]
        chosen = [config for config in covering if config.is_default] or covering
        is_plain = bool(chosen) and (chosen[0].is_default or len(covering) == len(listed_by))
        if not is_plain and not self._choice.include:
            raise _several_configs(folder, [config for config, _ in listed_by.values()], below)
        if is_whole and not self._choice.include and not self._choice.exclude:
            self._refuse_missing(folder, chosen[0], set(below.values()))
        speaking = chosen[:1] if is_plain and chosen[0].is_default else chosen
        for config in speaking or [config for config, _ in listed_by.values()]:
            for path, splits in listed_by[config.name][1].items():
                if listing.splits.setdefault(path, splits) != splits and not self._takes_all_splits:
                    raise unclear_files(
                        f"{path}: its dataset card puts it in different splits, by configuration",
                        "Choose the files with --include, and pass --split all",
                    )
                if splits == (BY_NAME,):
                    del listing.splits[path]
        if not self._choice.takes_all:
            listing.unlisted.update(
                path for path in paths if path not in listed and not self._choice.names(below[path])
            )

    @property
    def _takes_all_splits(self) -> bool:
        return self._choice.split == "all"

    def _refuse_missing(self, folder: str, config: Config, found: set[str]) -> None:
        for split, patterns in config.patterns.items():
            for pattern in patterns if self._choice.takes_named_split(split) else ():
                if not glob.has_magic(pattern) and pattern not in found:
                    raise unclear_files(
                        f"{folder}: its dataset card lists {pattern}, which is missing or is not "
                        "data",
                        "Fetch it, or choose the files to read with --include",
                    )


def _several_configs(folder: str, configs: Sequence[Config], below: dict[str, str]) -> InputError:
    likely = next((each for each in configs if each.is_default), configs[0])
    patterns = dict.fromkeys(each for some in likely.patterns.values() for each in some)
    flags = " ".join(f"--include {shlex.quote(each)}" for each in patterns)
    taken = sum(map(Choice(include=tuple(patterns)).includes, below.values()))
    return unclear_files(
        f"{folder}: its README lists {len(configs)} configurations, such as {configs[0].name} and "
        f"{configs[1].name}, which may hold the same records",
        f"Choose, as in {flags}, which takes {taken:,} of the {len(below):,} files; or take them "
        "all with --include '*'",
    )
