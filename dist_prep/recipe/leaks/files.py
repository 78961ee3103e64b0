"""Reading benchmarks as they are downloaded. Every file is read, or the job stops.

A benchmark is small, and a file that is passed over could leak. So this takes more than an input
may be: JSON of any shape, CSV with no header, and text under any name.
"""

import csv
import glob
import io
import json
import os
import re
import tarfile
import zipfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import orjson

from dist_prep.errors import DistPrepError, InputError
from dist_prep.inputs.faults import Fault
from dist_prep.inputs.fields import columns_named, parts_of
from dist_prep.inputs.file_formats import CSV, JSONL, TAR, TEXT, ZIP, format_named, format_of
from dist_prep.inputs.readers import Reading
from dist_prep.inputs.readers.archives import from_a_copy
from dist_prep.inputs.readers.converting import convert
from dist_prep.inputs.readers.delimited import is_quoted
from dist_prep.inputs.readers.lookalikes import check_text
from dist_prep.inputs.readers.unpacking import InOrder, unpacked
from dist_prep.recipe.leaks.nested import Path, items_in
from dist_prep.storage import store
from dist_prep.storage.paths import absolute, without_secrets

_PASSED_OVER = re.compile(
    r"(.*/)?((readme|licen[cs]e|copying|notice|citation)([-_.](\w{1,4}|apache\S*))?"
    r"(\.(md|txt|rst|cff|bib))?(?<!\.json)(?<!\.[ct]sv)"
    r"|[^/]*\.(py|pyc|sh|ipynb|jsonl\.idx)|dataset_(infos?|dict)\.json|_success"
    r"|(\.[^/]*|__macosx)(/.*)?)",
    re.IGNORECASE | re.DOTALL,
)
_BLANK = re.compile(r"\s*")
_HEADER_WITHIN = 10  # rows
_READING = Reading((), whole=True)
Records = list[tuple[int, Any]]  # each with its line


class Item(NamedTuple):
    line: int  # or its number, where one JSON value holds all the file's items
    path: Path  # inside that value or its record
    value: Any


def benchmark_files(given: str) -> list[str]:
    """The files of a file, a folder or a glob, by their absolute paths."""
    given = absolute(without_secrets(given))
    if store.is_file(given):
        return [given]
    found = []
    for match in (
        store.matches(given) if glob.has_magic(given) and not store.find(given) else [given]
    ):
        if store.is_folder(match):
            inside = set(store.files_under(match))
            # `datasets` saves a state.json beside its dataset_info.json.
            inside -= {
                re.sub(r"dataset_info\.json$", "state.json", e)
                for e in inside
                if e.endswith("dataset_info.json")
            }
            found += [
                os.path.join(match, e) for e in sorted(inside) if not _PASSED_OVER.fullmatch(e)
            ]
        elif store.is_file(match) and not _PASSED_OVER.fullmatch(os.path.basename(match)):
            found.append(match)
    if not found:
        raise InputError(f"{given}: --decontaminate finds no benchmark here. Check the path.")
    return found


def _json_records(text: str, name: str) -> Records:
    """Any number of values, each on any number of lines."""
    decoder, found = json.JSONDecoder(strict=False), []
    line, counted, end = 1, 0, 0
    try:
        while (blank := _BLANK.match(text, end)) and (start := blank.end()) < len(text):
            line, counted = line + text.count("\n", counted, start), start
            value, end = decoder.raw_decode(text, start)
            found.append((line, value))
    except (ValueError, RecursionError) as error:
        line, why = getattr(error, "lineno", line), getattr(error, "msg", "it is past a limit")
        raise InputError(f"{name}:{line}: not JSON: {why}. Mend it, or fetch it again.") from None
    return found


def _json_items(records: Records) -> list[Item]:
    if len(records) == 1:
        inside = items_in(records[0][1], is_whole_file=True)
        return [Item(number, *each) for number, each in enumerate(inside, 1)]
    return [
        Item(line, *each)
        for line, value in records
        for each in items_in(value, is_whole_file=False)
    ]


def _rows(lines: list[str], delimiter: str, quoting: str | None) -> Records:
    quoted = quoting == "on" if quoting else is_quoted(lines, delimiter)
    how: Any = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    reader = csv.reader(lines, delimiter=delimiter, quoting=how, skipinitialspace=True)
    rows, line = [], 1
    for row in reader:
        if "".join(row).strip() and not row[0].startswith("sep="):
            rows.append((line, row))
        line = reader.line_num + 1
    return rows


def _regular_rows(rows: Records) -> int:
    """How many have the commonest number of cells, if that is more than one."""
    widths = Counter(len(row) for _, row in rows if len(row) > 1)
    return max(widths.values(), default=0)


def _is_header(row: list[str], keys: Sequence[str]) -> bool:
    """Without keys, only a row that is too short to be an item is taken for the header."""
    if keys:
        return any(columns_named(each, row) for key in keys for each in (key, parts_of(key)[0]))
    return sum(map(bool, row)) > 1 and all(
        re.fullmatch(r"([A-Za-z]+[ _]?[A-Za-z]*\d?)?", c) for c in row
    )


def _csv_items(text: str, name: str, keys: Sequence[str], quoting: str | None) -> list[Item]:
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    lines = io.StringIO(text, newline="").readlines()
    delimiters = "\t,;|" if ".tsv" in name.lower() else ",;\t|"
    tables = [_rows(lines, each, quoting) for each in delimiters]
    best = max(tables, key=lambda rows: _regular_rows(rows) / max(len(rows), 1))
    is_regular = 2 * _regular_rows(best) > len(best)
    rows = best if is_regular else tables[0]
    for at, (_, names) in enumerate(rows[:_HEADER_WITHIN]):
        if _is_header([each.strip() for each in names], keys):
            rows = rows[at + 1 :]
            if keys:
                records = (
                    (n, dict(zip(map(str.strip, names), row, strict=False))) for n, row in rows
                )
                return [Item(line, (), record) for line, record in records]
            break
        if not keys and sum(map(bool, names)) > 1:  # only a title may stand above the header
            break
    # In a single column, a delimiter may be part of the text.
    return [Item(line, (), row if is_regular else [" ".join(row), *row]) for line, row in rows]


def _as_text(data: bytes, name: str) -> str:
    try:
        if b"\0" not in data:
            check_text(name, data[:1024], TEXT)
            return data.decode()
        where = name
    except UnicodeDecodeError as error:
        where = f"{name}:{len(data[: error.start + 1].splitlines())}"
    raise InputError(
        f"{where}: is neither UTF-8 text nor of a known format, so --decontaminate cannot read it. "
        "Convert it or move it away; or name only the other files, as with a glob."
    )


def _members(data: bytes) -> Iterator[tuple[str, bytes]]:
    if format_of(data[:512]) is ZIP:
        with zipfile.ZipFile(io.BytesIO(data)) as packed:
            yield from ((e.filename, packed.read(e)) for e in packed.infolist() if not e.is_dir())
        return
    with tarfile.open(fileobj=io.BytesIO(data)) as archive:
        for member in archive:
            if member.isfile() and (file := archive.extractfile(member)):
                yield member.name.removeprefix("./"), file.read()


def _as_jsonl(data: bytes, name: str) -> bytes:
    """A table or a WET file, by the readers of inputs."""
    found, lines = format_of(data[:512]), []
    if found.access == "rows":
        converted = from_a_copy(found, iter([data]), name, _READING)
    else:
        converted = convert(found, data[:512], iter([data]), name, _READING)
    for each in converted:
        if isinstance(each, Fault):
            raise InputError(f"{name}: {each.message(others_are_sound=False)}")
        lines += [each] if isinstance(each, bytes) else []
    return b"".join(lines)


def _items(data: bytes, name: str, keys: Sequence[str], quoting: str | None) -> list[Item]:
    if format_of(data[:512]) is not JSONL:
        return _json_items(_json_records(_as_jsonl(data, name).decode(), name))
    with suppress(orjson.JSONDecodeError):  # strict JSONL is common, and needs far less memory so
        if data.startswith(b'{"'):
            lines = enumerate(io.BytesIO(data), 1)
            return _json_items([(n, orjson.loads(line)) for n, line in lines if line.strip()])
    text, (stem, named) = _as_text(data, name), format_named(name)
    if ".json" in name[len(stem) :].lower() or name.lower().endswith(".ndjson"):
        return _json_items(_json_records(text, name))
    if re.match(r'\s*(\{\s*"|\[\s*[{"\[])', text):
        with suppress(InputError):
            return _json_items(_json_records(text, name))
    if named is CSV:
        return _csv_items(text, name, keys, quoting)
    plain = enumerate(io.StringIO(text, newline=None), 1)
    return [Item(number, (), {"text": line.rstrip("\n")}) for number, line in plain if line.strip()]


def _read(
    file: Any, name: str, keys: Sequence[str], quoting: str | None
) -> Iterator[tuple[str, list[Item]]]:
    data = b"".join(unpacked(file)[1])
    if format_of(data[:512]) not in (TAR, ZIP):
        yield name, _items(data, name, keys, quoting)
        return
    for member, inside in _members(data):
        if not _PASSED_OVER.fullmatch(member):
            yield from _read(io.BytesIO(inside), f"{name}/{member}", keys, quoting)


def read_items(
    path: str, keys: Sequence[str] = (), quoting: str | None = None
) -> list[tuple[str, list[Item]]]:
    """The file's path and its items. An archive gives each of its members, as ARCHIVE/MEMBER."""
    try:
        with store.open_file(path, ahead=True) as file:
            return list(_read(InOrder(file), path, keys, quoting))
    except (DistPrepError, MemoryError):
        raise
    except Exception as error:  # each library has errors of its own
        if isinstance(error, OSError) and error.errno:
            raise
        raise InputError(f"{path}: is cut short or damaged ({error}). Fetch it again.") from None
