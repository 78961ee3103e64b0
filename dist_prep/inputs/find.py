"""From the user's files, folders, globs and meta files to one ordered list. Rank 0 does this."""

import json
import logging
import os
import re
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import suppress

from dist_prep.errors import InputError
from dist_prep.formats import shuffle_mark
from dist_prep.storage import store
from dist_prep.storage.paths import absolute
from dist_prep.storage.store import Status

log = logging.getLogger(__name__)
Found = tuple[str, Status]
_DATA = re.compile(r"\.(jsonl|ndjson|json|parquet|pq|arrow|feather|gz|zst|zstd|xz|bz2)$", re.I)
_NOT_DATA = re.compile(
    r"^(readme|license|licence|notice|changelog|_success|_metadata|_common_metadata)(\.txt)?$"
    r"|^(dataset_infos?|dataset_dict|index)\.json$"
    r"|\.(idx|bin|src|partial|md|py|lock|crc|md5|sha256|npy|info|run\.json|skipped\.jsonl)$",
    re.I,
)
_LEFTOVER = re.compile(r"(~|\.(bak|orig|old|tmp|part|incomplete|crdownload))$", re.I)
_MANIFEST = b'{\n "format": "dist_prep'  # how our JSON files start
_IN_WORK_FOLDER = re.compile(r"lock$|ready$|job\.json|part-[0-9a-f]{12}-|tmp-[0-9a-f]{12}")
_MAGIC = (b"{", b"\xef\xbb\xbf{", b"\x1f\x8b", b"\x28\xb5\x2f\xfd", b"\xfd7zXZ", b"BZh", b"PAR1")


def _head(path: str) -> bytes:
    return store.read(path, 64)


def _is_meta(path: str, head: bytes) -> bool:
    return path.lower().endswith(".json") and bool(re.match(rb'(\xef\xbb\xbf)?\s*\[\s*"', head))


def is_text_data(path: str) -> bool | None:
    """Whether a file that was not named outright is data. None means that we cannot tell."""
    name = os.path.basename(path)
    if _NOT_DATA.search(name):
        return False
    if _LEFTOVER.search(name):
        return None
    if name.lower().endswith(".json"):
        head = _head(path)
        return not head.startswith(_MANIFEST) and not _is_meta(path, head)
    return True if _DATA.search(name) or _head(path).startswith(_MAGIC) else None


def _is_copy(path: str, found: Container[object]) -> bool:
    """Whether a file is the output of a shuffle of other files that were found."""
    with suppress(OSError):
        sources = [store.stat(each) for each in shuffle_mark.read(path)[1]]
        if sources and all(each.identity in found for each in sources):
            log.info("left out %s, a shuffled copy of other inputs", path)
            return True
    return False


class Finder:
    """Yields each file with its `stat`. `accept` picks among the files of folders and globs.

    `resolve` may turn a name, such as a dataset's prefix, into the file that stands for it.
    """

    def __init__(
        self,
        data_root: str | None = None,
        accept: Callable[[str], bool | None] = is_text_data,
        resolve: Callable[[str], str | None] = lambda name: None,
    ) -> None:
        self._data_root, self._accept, self._resolve = data_root, accept, resolve
        self.meta_files: list[str] = []
        self.unknown: list[str] = []

    def find(self, patterns: Sequence[str]) -> list[Found]:
        """Everything, with absolute paths. Refuses a file that comes twice."""
        found: dict[object, Found] = {}
        for path, status in self.walk(patterns):
            path = absolute(path)
            identity = status.identity or path
            if identity in found:
                other = found[identity][0]
                raise InputError(
                    f"{path}: named twice{'' if other == path else f' (also as {other})'}, "
                    "which would repeat its records. Name each file once."
                )
            found[identity] = path, status
        if self.unknown:
            count, first = len(self.unknown), self.unknown[0]
            log.warning("left out %d file(s) that do not look like data, such as %s", count, first)
        named = set(map(absolute, patterns))
        return [each for each in found.values() if each[0] in named or not _is_copy(each[0], found)]

    def walk(self, patterns: Sequence[str]) -> Iterator[Found]:
        if not patterns:
            raise InputError("no input was given.")
        for pattern in patterns:
            yield from self._expand(pattern)

    def _expand(self, pattern: str, meta: str | None = None) -> Iterator[Found]:
        listed = f" (listed in {meta}; is --data-root right?)" if meta else ""
        if resolved := self._resolve(pattern):
            yield resolved, store.stat(resolved)
            return
        if store.is_file(pattern):
            if _is_meta(pattern, _head(pattern)) and not meta:
                yield from self._meta(pattern)
            elif meta or not pattern.endswith(".idx") or not store.find(pattern[:-4]):
                yield pattern, store.stat(pattern)  # but not an index that the shell's * matched
            return
        if store.find(pattern) and not store.is_folder(pattern):
            raise InputError(f"{pattern}: not a regular file. Save it to a file first.")
        matches = [pattern] if store.is_folder(pattern) else store.matches(pattern)
        if not matches and store.is_folder(pattern + ".work"):
            raise InputError(f"{pattern}: its job has not finished. Run that command again.")
        if not matches:
            raise InputError(f"{pattern}: no such file or folder{listed}. Check the path.")
        empty, folder = True, "\0"
        for match in matches:
            if match.startswith(folder):
                continue  # ** matches a folder and also what is in it
            if store.is_folder(match):
                folder = os.path.join(match, "")
            for found in self._visit(match, ()):
                empty = False
                yield found
        if empty:
            raise InputError(
                f"{pattern}: holds no data files{listed}. To read a file with an unusual name, "
                "name it outright."
            )

    def _meta(self, path: str) -> Iterator[Found]:
        self.meta_files.append(absolute(path))
        try:
            entries = json.loads(store.read(path))
            if not all(isinstance(entry, str) for entry in entries):
                raise ValueError("an entry is not a string")
        except ValueError as error:
            raise InputError(f"{path}: a meta file is a JSON list of paths: {error}.") from None
        for entry in entries:
            yield from self._expand(
                os.path.join(self._data_root or os.path.dirname(path), entry), path
            )

    def _visit(self, path: str, above: tuple[object, ...]) -> Iterator[Found]:
        try:
            status = store.stat(path)
        except FileNotFoundError:
            if not _NOT_DATA.search(os.path.basename(path)):
                raise InputError(f"{path}: a link to nothing. Mend or remove it.") from None
            return
        if status.kind == "file":
            if verdict := self._accept(path):
                yield path, status
            elif verdict is None:
                self.unknown.append(path)
        elif status.kind == "folder" and (status.identity or path) not in above:
            for name in _children(path):
                yield from self._visit(os.path.join(path, name), (*above, status.identity))


def _children(folder: str) -> list[str]:
    names = store.children(folder)
    if "state.json" in names and "dataset_info.json" in names:
        # `save_to_disk` lists its files; the folder may also hold caches of the same rows.
        try:
            state = json.loads(store.read(os.path.join(folder, "state.json")))
            return [entry["filename"] for entry in state["_data_files"]]
        except (ValueError, KeyError, TypeError):
            raise InputError(f"{folder}/state.json: damaged. Save the dataset again.") from None
    if "dataset_dict.json" in names:
        splits = [name for name in names if store.is_folder(os.path.join(folder, name))]
        if len(splits) > 1:
            raise InputError(
                f"{folder}: holds the splits {', '.join(splits)}. Name the ones you want, "
                f"as in {os.path.join(folder, splits[-1])}."
            )
    return [
        name
        for name in names
        if not name.startswith(".") and not _is_work(os.path.join(folder, name))
    ]


def _is_work(path: str) -> bool:
    """Whether this is the work folder of a job of ours."""
    is_folder = path.endswith(".work") and store.is_folder(path)
    return is_folder and all(map(_IN_WORK_FOLDER.match, store.children(path)))
