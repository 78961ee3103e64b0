"""tar and zip: the readable members, in the archive's order. Lines count on through all of them.

A tar has no list of its members, so the rules for a folder are applied as the members go by.
"""

import logging
import os
import stat
import tarfile
import tempfile
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from typing import IO, Any, cast

from dist_prep.errors import InputError, require
from dist_prep.inputs.batch import Member
from dist_prep.inputs.catalog import Catalog
from dist_prep.inputs.faults import Fault
from dist_prep.inputs.fields import mixed_columns, partition_of
from dist_prep.inputs.file_formats import JSONL, TEXT, ZIP, Format, content_format, format_named
from dist_prep.inputs.files.conflicts import outweighed
from dist_prep.inputs.files.dataset_card import BY_NAME, configs_in
from dist_prep.inputs.files.layouts import DATASETS_CACHE, marked_layout
from dist_prep.inputs.files.names import is_side_file, why_not_data, why_not_folder
from dist_prep.inputs.files.split_names import LikelySplits, split_of
from dist_prep.inputs.files.splits import refuse_mixed_splits
from dist_prep.inputs.readers import Reading
from dist_prep.inputs.readers.converting import Converted, convert, json_line
from dist_prep.inputs.readers.table_batch import TableBatch
from dist_prep.inputs.readers.unpacking import InOrder, as_file, unpacked
from dist_prep.storage import store
from dist_prep.storage.files import File

log = logging.getLogger(__name__)

_MOST_STEMS = 1 << 14  # members that are remembered, to notice a second form of one
_LONGEST_HEADER = 1 << 20  # of the entries in which a tar keeps a long name, or attributes


def _needs_its_card(path: str, name: str, head: bytes) -> bool:
    """Whether a README says more of the files than their names do."""
    configs = configs_in(f"{path}, in {name}", head)
    if len(configs) != 1:
        return bool(configs)
    by_split = configs[0].patterns
    if by_split.keys() <= {"train", BY_NAME}:
        return False
    return any(split_of(each) != split_of(split) for split in by_split for each in by_split[split])


class _Members:
    def __init__(self, path: str, reading: Reading) -> None:
        self._path, self._reading, choice = path, reading, reading.choice
        # A pattern that picked the archive says nothing about what is in it.
        picked = choice.includes(path)
        self._choice = replace(choice, include=()) if picked else choice
        self._picked_by_folder = picked and not choice.includes(os.path.basename(path))
        self._is_of_split = any(map(choice.takes_split, path.split("/")))
        self._stems: dict[str, str] = {}
        self._first: dict[object, str] = {}  # an example of each kind of member
        self._left_out, self._example = 0, ""
        self._splits: dict[str | None, str] = {}  # an example of each
        self._columns: dict[str, str] = {}  # of Hive's folders, each with its first member
        self._likely = LikelySplits()
        self._taken = self._displaced = 0  # bytes
        self._largest_displaced = 0, ""

    def _ambiguous(self, kinds: tuple[object, object], flag: str) -> None:
        if all(kind in self._first for kind in kinds):
            names = " and ".join(self._first[kind] for kind in kinds)
            raise InputError(f"{self._path}: holds both {names}. Choose with {flag}.")

    def _refuse_twin(self, name: str) -> None:
        stem, named = format_named(name)
        other = self._stems.get(stem, name)
        if named and other != name and not self._reading.choice.takes_both(other, name):
            raise InputError(
                f"{self._path}: its members {other} and {name} may hold the same records. Leave "
                "one out with --exclude GLOB, or take both with --include '*'."
            )
        if named and len(self._stems) < _MOST_STEMS:
            self._stems[stem] = name

    def _refuse_mixed_column(self, name: str) -> None:
        """A Hive column has one type, and that of the earlier members cannot be changed now."""
        for column, value in partition_of(name).items():
            if value is not None and self._reading.sees(column):
                first = self._columns.setdefault(column, name)
                if column in mixed_columns([first, name]):
                    raise InputError(
                        f"{self._path}: the folders of {first} and {name} give {column} both "
                        "numbers and words. Unpack it, and name its folder."
                    )

    def _displace(self, name: str, size: int) -> bool:
        """Count a member that may be data and is not read. Returns that it is not wanted."""
        if not self._choice.include:
            self._displaced += size
            self._largest_displaced = max(self._largest_displaced, (size, name))
        return False

    def _wanted(self, name: str, size: int, head: bytes, found: Format) -> bool:
        choice, split = self._choice, split_of(name)
        *folders, last = name.split("/")
        if choice.rejects(name):
            return False
        if layout := marked_layout(name):
            raise InputError(
                f"{self._path}: holds {layout}, whose files may hold rows that were replaced "
                "or deleted. Unpack it, and name its folder."
            )
        is_chosen = choice.include or choice.exclude or self._reading.choice.takes_all
        if last == "README.md" and not is_chosen and _needs_its_card(self._path, name, head):
            raise InputError(
                f"{self._path}: its {name} lists several configurations, or splits that its "
                "files' names do not tell. Unpack it, and name its folder; or choose members "
                "with --include."
            )
        is_cache = last.endswith(".arrow") and DATASETS_CACHE.fullmatch(last)
        is_skip_list = last.endswith(".skipped.jsonl") and head.startswith(b'{"input": ')
        is_shut = any(why_not_folder(each) and not choice.enters(each) for each in folders)
        if is_cache or is_skip_list or is_shut or why_not_data(last):
            return choice.names(name)
        if found is JSONL and (not format_named(name)[1] and head[:1] != b"{"):
            return self._displace(name, size)
        if name.lower().endswith(".json") and is_side_file(head, self._reading.keys):
            return False
        if choice.split:
            # As in a folder, a member that names no split is of the archive's, if that has one.
            inherits = self._is_of_split and split in (None, split_of(choice.split))
            if not inherits and not choice.takes_split(name):
                return False
        if not choice.names(name) and not self._reading.choice.takes_all:
            if found.converter and False in self._first:
                return self._displace(name, size)
            self._first.setdefault(bool(found.converter), name)
            self._ambiguous((True, False), "--include GLOB or --exclude GLOB")
        if self._picked_by_folder:
            self._first.setdefault(("included", self._reading.choice.includes(name)), name)
            self._ambiguous(
                (("included", True), ("included", False)),
                "--exclude GLOB, since --include also matches a folder above the archive",
            )
        if not choice.split:
            self._likely.add(name)
            self._splits.setdefault(self._likely.of(name), name)
            refuse_mixed_splits(self._path, self._splits)
        self._refuse_twin(name)
        self._refuse_mixed_column(name)
        self._taken += size
        return True

    def leave_out(self, name: str) -> None:
        self._left_out, self._example = self._left_out + 1, self._example or name

    def read(self, name: str, size: int, file: IO[bytes]) -> Iterator[Converted]:
        name, (head, blocks) = name.removeprefix("./"), unpacked(file)
        found = content_format(name, head, self._reading.text_unit)
        if not self._wanted(name, size, head, found):
            self.leave_out(name)
            return
        where, ended = f"{self._path}, in {name}", True
        yield Member(name)
        if found.access == "rows" or found is ZIP:
            converted = from_a_copy(found, blocks, where, self._reading)
        else:
            converted = convert(found, head, blocks, where, self._reading)
        for each in converted:
            if isinstance(each, Fault):
                each = replace(each, cause=f"{each.cause} ({name})") if found is TEXT else each
                ended = False
            elif each and isinstance(each, bytes):
                ended = each.endswith(b"\n")
            yield each
        yield b"" if ended else b"\n"

    def report(self) -> None:
        if 0 < self._taken < self._displaced:
            raise outweighed(self._path, self._largest_displaced[1], self._displaced, self._taken)
        if self._left_out:
            message = "%s: left out %d member(s) that are not data or not chosen, such as %s"
            log.info(message, self._path, self._left_out, self._example)


def from_a_copy(
    found: Format, blocks: Iterator[bytes], name: str, reading: Reading
) -> Iterator[Converted]:
    """These formats are read from their end, so such a member goes through a temporary file."""
    with tempfile.NamedTemporaryFile() as copy:
        for block in blocks:
            if copy.tell() + len(block) > reading.temporary_bytes:
                raise InputError(
                    f"{name}: unpacks to over {reading.temporary_bytes:,} bytes, far more than its "
                    "archive, and would fill the temporary folder. If it is sound, unpack it first."
                )
            copy.write(block)
        copy.flush()
        if found is ZIP:
            yield from convert_zip(InOrder(File(copy.name)), name, reading)
            return
        require("pyarrow", "arrow", f"{name}: reading {found.name.title()}")
        item = replace(Catalog([(copy.name, store.stat(copy.name))])[0], format=found)
        try:
            for batch in reading.open(item).piece(0, 1, 0, lambda _: None):
                for record in cast(TableBatch, batch).values():
                    yield from (record, b"\n") if isinstance(record, Fault) else [json_line(record)]
        except InputError as error:
            raise InputError(str(error).replace(copy.name, name)) from None


def convert_tar(blocks: Iterator[bytes], path: str, reading: Reading) -> Iterator[Converted]:
    members, ended = _Members(path, reading), False

    class Header(tarfile.TarInfo):
        """`tarfile` takes a damaged or missing header for the archive's end."""

        @classmethod
        def fromtarfile(cls, archive: Any) -> Any:
            nonlocal ended
            try:
                header, ended = super().fromtarfile(archive), False
                return header
            except tarfile.HeaderError as error:
                kind = type(error).__name__
                if kind != "EOFHeaderError" and not (ended and kind == "EmptyHeaderError"):
                    raise EOFError(str(error)) from None
                ended = True
                raise

        def _proc_member(self, archive: Any) -> Any:
            """`tarfile` would read a header of any size into memory."""
            is_header = self.type in (b"L", b"K", b"x", b"X", b"g")
            if is_header and self.size > _LONGEST_HEADER:
                raise EOFError(f"a member's name or header claims {self.size:,} bytes")
            return cast(Any, super())._proc_member(archive)

    options: Any = {"tarinfo": Header, "ignore_zeros": True, "bufsize": 1 << 14}
    with tarfile.open(fileobj=as_file(blocks), mode="r|", **options) as archive:
        while member := archive.next():
            cast(Any, archive).members.clear()  # it would keep them all
            if member.isfile():
                yield from members.read(
                    member.name, member.size, cast(IO[bytes], archive.extractfile(member))
                )
            elif not member.isdir():
                members.leave_out(f"{member.name} (a link or device)")
    members.report()


def convert_zip(file: Any, path: str, reading: Reading) -> Iterator[Converted]:
    if not isinstance(file, InOrder):
        yield from from_a_copy(ZIP, file, path, reading)
        return
    members = _Members(path, reading)
    with zipfile.ZipFile(file) as archive:
        for member in archive.infolist():
            if member.flag_bits & 1:
                raise InputError(f"{path}: is encrypted. Unpack it first.")
            if stat.S_ISLNK(member.external_attr >> 16):  # Unix keeps its mode in the upper half
                members.leave_out(f"{member.filename} (a link)")
            elif not member.is_dir():
                with archive.open(member) as inner:
                    yield from members.read(member.filename, member.file_size, inner)
    members.report()
