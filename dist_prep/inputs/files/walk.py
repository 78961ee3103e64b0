"""From the user's files, folders, globs and meta files to one ordered list. Rank 0 does this.

Every file of a folder is either taken or reported as left out. Where a folder could be read in
two ways, that is an error. Files that are named one by one get their folder's rules too, since a
shell's * names them without asking.
"""

import json
import logging
import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache

from dist_prep.errors import InputError, unclear_files
from dist_prep.inputs.file_formats import (
    TAR,
    ZIP,
    format_named,
)
from dist_prep.inputs.files import conflicts
from dist_prep.inputs.files.classify import (
    BACKUP,
    Standing,
    is_meta,
    is_ours,
    is_text_data,
    may_be_text,
    standing_of,
)
from dist_prep.inputs.files.dataset_card import Cards, Listing
from dist_prep.inputs.files.layouts import Rule, rules_for
from dist_prep.inputs.files.names import (
    ALL_FILES,
    EXCLUDED,
    NOT_INCLUDED,
    Choice,
    why_not_data,
    why_not_entered,
    why_not_folder,
)
from dist_prep.inputs.files.split_names import split_of
from dist_prep.inputs.files.splits import Splits
from dist_prep.storage import store
from dist_prep.storage.paths import absolute, common_folder, is_url, without_secrets
from dist_prep.storage.signed import is_signed
from dist_prep.storage.status import Status

log = logging.getLogger(__name__)
_WHERE_PATHS_START = "whose paths start at its own folder, or at --data-root if you give it"

Found = tuple[str, Status]

_DESCRIPTOR = re.compile(r"/dev/(stdin|fd/\d+)|/proc/self/fd/\d+")
_DESCRIPTIONS = "descriptions of the data"
_UNKNOWN = "not known to be data"
_OTHER_SPLIT = "of another split"
_SECOND = "not JSONL or tables, as other files are; --include takes them"
_UNLISTED = "not listed in the dataset card; --include takes them"
_OUTRANKED = {Standing.CONVERTED: _SECOND, Standing.DESCRIPTION: _DESCRIPTIONS}


def _identity(path: str, status: Status) -> object:
    """In a hub snapshot, files with the same bytes are links to one blob."""
    if not is_url(path) and "/snapshots/" in path and "/blobs/" in os.path.realpath(path):
        return os.path.realpath(os.path.dirname(path)), os.path.basename(path)
    return status.identity or path


def _family(path: str) -> str:
    """The folder whose layout speaks for a named file: its own, or the top of its Hive table."""
    folder = os.path.dirname(absolute(path))
    while "=" in os.path.basename(folder):
        folder = os.path.dirname(folder)
    return folder


def _fixed_part(pattern: str) -> str:
    return os.path.dirname(re.split(r"[*?\[]", pattern)[0])


def _parts(path: str) -> list[str]:
    return absolute(path).rstrip("/").split("/")


def _shared_parts(paths: Sequence[str]) -> int:
    return len(_parts(common_folder(map(absolute, paths)))) if paths else 0


class Finder:
    """Yields each file with its `stat`. `accept` picks among the files of folders and globs.

    `resolve` may turn a name, such as a dataset's prefix, into the file that stands for it.
    `label` turns a file's path and the telling part of it into the path that names its split.
    """

    def __init__(
        self,
        data_root: str | None = None,
        accept: Callable[[str], bool | None] = is_text_data,
        resolve: Callable[[str], str | None] = lambda name: None,
        *,
        choice: Choice = ALL_FILES,
        keys: Sequence[str] = (),
        label: Callable[[str, str], str] = lambda path, below: below,
    ) -> None:
        self._label = label
        self._data_root, self._accept, self._resolve = data_root, accept, resolve
        self._choice, self._keys = choice, keys
        self._rules: dict[tuple[str, ...], list[Rule]] = {}  # by a folder's parts
        self._shared = 0  # how many leading parts the names of all inputs have in common
        self._doubtful: list[Found] = []  # left out of the current folder, though they may be data
        self._cards = Cards(choice)
        self._other_splits: set[str] = set()  # those of the files that --split left out
        self.meta_files: list[str] = []
        self.named_folders: set[str] = set()  # or the fixed parts of globs, or the bases of lists
        self.left_out: dict[str, list[str]] = defaultdict(list)  # by reason

    def find(self, patterns: Sequence[str]) -> list[Found]:
        """Everything, with absolute paths. Refuses a file that comes twice."""
        found: dict[object, Found] = {}
        for path, status in self.walk(patterns):
            identity = _identity(path := absolute(path), status)
            if identity in found:
                other = found[identity][0]
                raise InputError(
                    f"{path}: named twice{'' if other == path else f' (also as {other})'}, "
                    "which would repeat its records. Name each file once."
                )
            found[identity] = path, status
        taken = self._without_shuffled_copies(found)
        if taken and len(patterns) + len(self.meta_files) > 1:
            named = set(map(absolute, patterns))
            root = common_folder(os.path.dirname(path) for path, _ in taken)
            listing = self._listing(root, taken)
            if not self.meta_files:
                taken = self._sift(taken, dict.fromkeys(listing.unlisted, _UNLISTED).get)
            taken = self._one_kind_in_each_folder(taken, named)
            self._refuse_repeats(root, taken, listing, one_folder=False)
        for why, paths in self.left_out.items():
            level = logging.WARNING if why in (_UNKNOWN, _SECOND, _UNLISTED) else logging.INFO
            log.log(level, "left out %d file(s), such as %s: %s", len(paths), paths[0], why)
        return taken

    def walk(self, patterns: Sequence[str]) -> Iterator[Found]:
        if not patterns:
            raise InputError("no input was given.")
        shared = _shared_parts(patterns) if self._choice.split else 0
        families = Counter(map(_family, patterns))
        layouts = cache(lambda folder: rules_for(folder, store.children(folder), self._choice))
        named = set(patterns)
        for pattern in patterns:
            self._shared, family, why = shared, _family(pattern), None
            if len(patterns) > 1 and not self._resolve(pattern):
                why = self._why_not_by_name(pattern, named)
                if not why and families[family] > 1 and store.find(pattern):
                    below = absolute(pattern)[len(family) :].strip("/")
                    why = next(filter(None, (rule(below) for rule in layouts(family))), None)
            if why:
                self.left_out[why].append(pattern)
            else:
                yield from self._expand(pattern, several=len(patterns) > 1)

    def _why_not_by_name(self, pattern: str, named: Container[str]) -> str | None:
        """For one of several names: the shell's * matches bookkeeping and backups too."""
        name = os.path.basename(pattern.rstrip("/"))
        if self._choice.names(name) or may_be_text(name) or not store.find(pattern):
            return None
        if store.is_folder(pattern):
            why = None if self._choice.enters(name) else why_not_folder(name)
        elif BACKUP.search(name) and BACKUP.sub("", pattern) in named:
            why = "backups of other inputs"
        else:
            why = why_not_data(name)
        return None if why in ("hidden", "indexes or tokens") else why

    def _without_shuffled_copies(self, found: dict[object, Found]) -> list[Found]:
        if len(found) < 2 or self._choice.takes_all:
            return list(found.values())
        namesakes = Counter(
            (os.path.basename(path), status.size) for path, status in found.values()
        )
        taken = []
        for path, status in found.values():
            if conflicts.is_shuffled_copy(path, status.size, found, namesakes):
                self.left_out["shuffled copies of other inputs"].append(path)
            else:
                taken.append((path, status))
        return taken

    def _one_kind_in_each_folder(self, found: list[Found], named: Container[str]) -> list[Found]:
        """Where their folder would leave out named files for their kind, ask the user."""
        choice = self._choice
        folders = defaultdict[str, dict[Standing, list[str]]](lambda: defaultdict(list))
        for path, _ in found:
            if path in named and not choice.names(path):
                folders[os.path.dirname(path)][standing_of(path, self._keys)].append(path)
        descriptions = set[str]()
        for by_standing in folders.values():
            records, converted, about = (by_standing[each] for each in Standing)
            if records and converted and not choice.takes_all:
                raise conflicts.mixed_kinds(records[0], converted[0])
            if records or converted:
                descriptions.update(about)
        return self._sift(found, lambda path: _DESCRIPTIONS if path in descriptions else None)

    def _sift(self, found: Iterable[Found], why: Rule) -> list[Found]:
        taken = []
        for each in found:
            if reason := why(each[0]):
                self.left_out[reason].append(each[0])
            else:
                taken.append(each)
        return taken

    def _expand(
        self, pattern: str, meta: str | None = None, *, several: bool = True
    ) -> Iterator[Found]:
        listed = f" (listed in {meta}, {_WHERE_PATHS_START})" if meta else ""
        if resolved := self._resolve(pattern):
            yield resolved, store.stat(resolved)
            return
        status = store.find(pattern)
        if status and status.kind == "other":
            raise InputError(f"{pattern}: not a regular file. Save it to a file first.")
        if status and not meta and (several or pattern.endswith(".idx")) and is_ours(pattern):
            self.left_out["made by dist_prep"].append(pattern)
        elif status and status.kind == "file":
            path = os.path.realpath(pattern) if _DESCRIPTOR.fullmatch(pattern) else pattern
            if is_meta(path, store.read(path, 64)) and not meta:
                yield from self._meta(path)
            else:
                yield from self._sift([(path, status)], self._why_not_named)
        else:
            matches = [pattern] if status else store.matches(pattern)
            if not matches and store.is_folder(pattern + ".work"):
                raise InputError(f"{pattern}: its job has not finished. Run that command again.")
            if not matches and is_url(pattern):
                raise InputError(
                    f"{pattern}: no object has this name or lies under it{listed}. Check the URL."
                )
            if not matches:
                raise InputError(f"{pattern}: no such file or folder{listed}. Check the path.")
            self._rules.clear()  # some remember what they have seen
            self._doubtful = []
            root, before = pattern if status else _fixed_part(pattern), set(self.left_out)
            if not meta:
                self.named_folders.add(absolute(root or "."))
            found = self._settled(root, list(self._matched(root, matches)))
            if not found and not (several and self._choice != ALL_FILES):
                whys = [why for why in self.left_out if why not in before]
                raise self._nothing_found(f"{pattern}: holds no data files{listed}", whys)
            yield from found

    def _nothing_found(self, problem: str, whys: list[str]) -> InputError:
        problem += f" (left out: {'; '.join(whys)})" if whys else ""
        if _OTHER_SPLIT in whys:
            advice = (
                f"It has no such split (found {', '.join(sorted(self._other_splits)) or 'none'})"
            )
            return unclear_files(problem, f"{advice}: check --split", f"{advice}: check split=")
        if EXCLUDED in whys or NOT_INCLUDED in whys:
            return unclear_files(problem, "Check the patterns of --include and --exclude")
        return unclear_files(
            problem, "To read a file with an unusual name, name it outright or pass --include"
        )

    def _telling(self, path: str, least: int) -> str:
        """A path's last parts, from where the inputs differ: a split may be named far up."""
        parts = _parts(path)
        return "/".join(parts[min(self._shared, max(len(parts) - least, 0)) :])

    def _why_not_named(self, path: str) -> str | None:
        """The choice applies to a file that was named, but for an archive, to its members."""
        choice, name = self._choice, "/".join(path.split("/")[-2:])
        if format_named(path)[1] in (TAR, ZIP):
            return replace(choice, include=()).rejects(name)
        if choice.split:
            if listed := self._listing(path, [(path, None)]).splits:
                is_taken = Splits({path: name}, listed, choice).takes(path)
                return choice.rejects(path) or (None if is_taken else _OTHER_SPLIT)
            name = name if split_of(name) else self._telling(path, 2)
            if split_of(name) and not any(map(choice.takes_split, (os.path.basename(name), name))):
                return choice.rejects(path) or _OTHER_SPLIT
        return choice.rejects(path)

    def _meta(self, path: str) -> Iterator[Found]:
        self.meta_files.append(absolute(path))
        try:
            entries = json.loads(store.read(path))
            if not all(isinstance(entry, str) for entry in entries):
                raise ValueError("an entry is not a string")
        except ValueError as error:
            raise InputError(f"{path}: a meta file is a JSON list of paths: {error}.") from None
        base, entries = self._data_root or os.path.dirname(path), map(without_secrets, entries)
        paths = [each if is_url(each) else os.path.join(base, each) for each in entries]
        self.named_folders.add(absolute(base or "."))
        self._shared = _shared_parts(paths) if self._choice.split else 0
        for each in paths:
            yield from self._expand(each, path)

    def _matched(self, root: str, matches: list[str]) -> Iterator[Found]:
        folder = "\0"
        for match in matches:
            if not match.startswith(folder):  # ** matches a folder and also what is in it
                folder = os.path.join(match, "") if store.is_folder(match) else folder
                parts = match[len(root) :].strip("/").split("/")
                whys = (self._why_left(root, parts[:n], match) for n in range(1, len(parts) + 1))
                # A glob reaches a hidden folder only by spelling out its dot.
                reasons = (
                    why for n, why in enumerate(whys, 1) if why != "hidden" or n == len(parts)
                )
                if parts[0] and (why := next(filter(None, reasons), None)):
                    self.left_out[why].append(match)
                else:
                    yield from self._visit(root, match, ())

    def _why_left(self, root: str, parts: list[str], path: str) -> str | None:
        """By its last name, and by the layouts of the folders above it."""
        for depth in range(len(parts)):
            if (key := (root, *parts[:depth])) not in self._rules:
                folder = os.path.join(*key) or "."
                self._rules[key] = rules_for(folder, store.children(folder), self._choice)
            for rule in self._rules[key]:
                if why := rule("/".join(parts[depth:])):
                    return why
        is_work = parts[-1].endswith(".work") and is_ours(os.path.join(root, *parts))
        if is_work or is_signed(parts[-1]):
            return "made by dist_prep"
        if parts[-1].startswith("_") and store.is_folder(os.path.join(root, *parts)):
            return None if self._choice.enters(parts[-1]) else why_not_folder(parts[-1])
        why = why_not_entered(parts[-1])  # whether other files are data is for `accept` to say
        is_a_file = not store.is_folder(os.path.join(root, *parts)) if why else False
        if is_a_file and self._choice.names("/".join(parts)):
            return None
        return why

    def _visit(self, root: str, path: str, above: tuple[object, ...]) -> Iterator[Found]:
        status, below = store.find(path), path[len(root) :].strip("/")
        name = os.path.basename(path)
        if status is None and not why_not_data(name) and not self._choice.rejects(below):
            raise InputError(f"{path}: a link to nothing. Mend or remove it.")
        if status is None or status.kind == "other":
            self.left_out["not regular files"].append(path)
        elif status.kind == "file":
            why = self._choice.rejects(below)
            if not why and not self._choice.names(below) and not (verdict := self._accept(path)):
                why = _UNKNOWN if verdict is None else why_not_data(name) or "bookkeeping"
                is_backup = BACKUP.search(name)
                if (verdict is None and not is_backup) or (
                    may_be_text(name) and name.endswith(".md")
                ):
                    self._doubtful.append((path, status))
            yield from self._sift([(path, status)], lambda _: why)
        elif (status.identity or path) not in above:
            for name in store.children(path):
                inner = os.path.join(path, name)
                if why := self._why_left(root, [*filter(None, below.split("/")), name], inner):
                    self.left_out[why].append(inner)
                else:
                    yield from self._visit(root, inner, (*above, status.identity))

    def _settled(self, root: str, found: list[Found]) -> list[Found]:
        """One folder's or glob's files, less those that the others show not to be wanted."""
        choice, listing = self._choice, self._listing(root, found)
        found = self._sift(found, dict.fromkeys(listing.unlisted, _UNLISTED).get)
        below = {path: path[len(root) :] for path, _ in found}
        standing = {
            path: standing_of(path, self._keys) for path in below if not choice.names(below[path])
        }
        best = min(standing.values(), default=Standing.RECORDS)
        if choice.takes_all:
            best = max(best, Standing.CONVERTED)
        whys = {path: _OUTRANKED[each] for path, each in standing.items() if each > best}
        displaced = [each for each in found if whys.get(each[0]) == _SECOND]
        found = self._sift(found, whys.get)
        self._refuse_outweighed(root, found, displaced)
        if choice.split:
            found = self._of_split(root, found, listing)
        self._refuse_repeats(root, found, listing, one_folder=True)
        return found

    def _listing(self, root: str, found: Sequence[tuple[str, object]]) -> Listing:
        """What dataset cards say of files of text. Their paths stay as they are given."""
        if self._accept is not is_text_data:
            return Listing()
        given = {absolute(path): path for path, _ in found}
        listing = self._cards.listing(absolute(root), given)
        splits = {given[path]: names for path, names in listing.splits.items()}
        return Listing(splits, {given[path] for path in listing.unlisted})

    def _splits(self, root: str, found: list[Found], listing: Listing) -> Splits:
        labels = {path: self._label(path, path[len(root) :]) for path, _ in found}
        from_cards = {path: listing.splits[path] for path in labels if path in listing.splits}
        return Splits(labels, from_cards, self._choice)

    def _refuse_outweighed(self, root: str, taken: list[Found], displaced: list[Found]) -> None:
        if self._accept is is_text_data and not self._choice.include:
            displaced = displaced + self._doubtful
        lost, kept = (sum(status.size for _, status in some) for some in (displaced, taken))
        if taken and lost > kept:
            largest = max(displaced, key=lambda each: each[1].size)[0]
            raise conflicts.outweighed(root or ".", largest, lost, kept)

    def _of_split(self, root: str, found: list[Found], listing: Listing) -> list[Found]:
        splits, takes = self._splits(root, found, listing), self._choice.takes_split
        paths = [path for path, _ in found]
        names_a_split = listing.splits or any(split_of(path[len(root) :]) for path in paths)
        if names_a_split or any(map(splits.takes, paths)):
            self._other_splits.update(splits.names)
            return self._sift(found, lambda path: None if splits.takes(path) else _OTHER_SPLIT)
        if takes(os.path.basename(root.rstrip("/"))) or takes(self._telling(root, 1)):
            return found
        archives = (TAR, ZIP)  # their members may name it
        return self._sift(
            found, lambda path: None if format_named(path)[1] in archives else _OTHER_SPLIT
        )

    def _refuse_repeats(
        self, root: str, found: list[Found], listing: Listing, *, one_folder: bool
    ) -> None:
        paths, splits = [path for path, _ in found], self._splits(root, found, listing)
        conflicts.refuse_twins(root, paths, self._choice)
        if self._choice.split is None:
            splits.refuse_mixed(root or ".", one_folder=one_folder)
        if self._accept is is_text_data:
            splits.refuse_doubtful_names(root or ".", paths)
