"""What one file of a folder is: data of some kind, or something else. `walk` acts on that."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from enum import IntEnum

from dist_prep.datasets.group import names
from dist_prep.datasets.group.record import read_partitions
from dist_prep.errors import FormatError
from dist_prep.inputs.file_formats import (
    BOM,
    COMPRESSIONS,
    CSV,
    HEAD_BYTES,
    JSONL,
    PACKINGS,
    PARQUET,
    TEXT,
    content_format,
    format_named,
    format_of,
    is_only_compressed,
)
from dist_prep.inputs.files.names import is_side_file, why_not_data
from dist_prep.storage import store
from dist_prep.storage.signed import is_signed

BACKUP = re.compile(r"(~|\.(bak|orig|old|tmp|part))$", re.I)
_MANIFEST = b'{\n "format": "dist_prep'  # how our JSON files start
_OUR_ENDINGS = re.compile(
    r"(-\d{5,}(-[0-9a-f]{8})?)?(?P<file>\.)"
    r"(bin|idx|src|mask|hash|sketch|fields\.(jsonl|ends)|json|run\.json|skipped\.jsonl)$"
)
_JSON_LINE = re.compile(rb"(?m)^\s*(\{\s*\"|\[\s*(\{|$))")
_ABOUT_THE_DATA = re.compile(r"_|readme|licen[cs]e|changelog|dataset_", re.I)


class Standing(IntEnum):
    """Of a folder's files, only those of the lowest standing that it has are read."""

    RECORDS = 0  # JSONL and tables
    CONVERTED = 1  # text, CSV, archives and the like
    DESCRIPTION = 2  # one JSON object about the data


def is_meta(path: str, head: bytes) -> bool:
    return path.lower().endswith(".json") and bool(re.match(rb'(\xef\xbb\xbf)?\s*\[\s*"', head))


def is_text_data(path: str) -> bool | None:
    """Whether a file that was not named outright is data. None means that we cannot tell."""
    name = os.path.basename(path)
    if why_not_data(name):
        return False
    if BACKUP.search(name):
        return None
    if name.endswith((".skipped.jsonl", ".fields.jsonl")):
        return not is_ours(path)
    if name.lower().endswith(".json"):
        head = store.read(path, 64)
        return not head.startswith(_MANIFEST) and not is_meta(path, head)
    stem, named = format_named(name)
    if named and not is_only_compressed(name[len(stem) :]):
        return True
    head = store.read(path, 64)
    if format_of(head) in COMPRESSIONS:  # the name does not say what is inside
        head = _unpacked_head(path)
        is_data = not head or format_of(head) is not JSONL or bool(_JSON_LINE.search(head))
    else:
        is_data = (
            bool(named) or head.removeprefix(BOM).startswith(b"{") or format_of(head) is PARQUET
        )
    return True if is_data else None


def is_ours(path: str) -> bool:
    """Whether this is an index, a dataset's file or a work folder that we made."""
    if path.endswith(".work") and store.is_folder(path):
        return all(map(is_signed, store.children(path)))
    if path.endswith(".idx") and store.find(path[:-4]):
        return True
    folder, name = os.path.split(path)
    if names.is_shared(name) and (record := read_partitions(folder)):
        return name in record.own_files
    if not (ending := _OUR_ENDINGS.search(path)):
        return False
    prefixes = path[: ending.start()], path[: ending.start("file")]  # a prefix may end in a number
    return any(_is_listed(path, prefix) for prefix in dict.fromkeys(prefixes))


def _is_listed(path: str, prefix: str) -> bool:
    """Whether a dataset of ours is at `prefix`, and its manifest lists this file."""
    if not store.is_file(prefix + ".json") or not store.read(prefix + ".json", 64).startswith(
        _MANIFEST
    ):
        return False
    from dist_prep.datasets.manifest import read_manifest  # it loads NumPy

    try:
        manifest = read_manifest(prefix)
    except FormatError:
        return path == prefix + ".json"
    return manifest is not None and path.removeprefix(prefix) in manifest.endings(with_skips=True)


def may_be_text(path: str) -> bool:
    """Whether a file that is usually bookkeeping could also be part of a corpus."""
    name = os.path.basename(path)
    return name.lower().endswith((".md", ".py")) and not _ABOUT_THE_DATA.match(name)


def _unpacked_head(path: str) -> bytes:
    head = store.read(path, HEAD_BYTES)
    if format_of(head) in PACKINGS:
        # Not at the top: finding may come before the ranks start, when no library is loaded.
        from dist_prep.inputs.readers.unpacking import InOrder, unpacked

        with suppress(Exception), store.open_file(path) as file:  # reading will report damage
            return unpacked(InOrder(file))[0]
    return head


def standing_of(path: str, keys: Sequence[str]) -> Standing:
    """`keys` are the fields that the job looks for."""
    found = format_named(path)[1]
    if path.lower().endswith(".json"):
        head = store.read(path, HEAD_BYTES)
        if is_side_file(head, keys):
            return Standing.DESCRIPTION
        found = content_format(path, head, None)
    elif found in (TEXT, CSV) and store.stat(path).size:
        found = content_format(path, _unpacked_head(path), None)
    return Standing.CONVERTED if found and found.converter else Standing.RECORDS
