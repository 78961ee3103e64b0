"""CSV and TSV. The header is the first row that names a wanted column; it gives the delimiter."""

import csv
import logging
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

from dist_prep.errors import InputError
from dist_prep.inputs.faults import INVALID_ROW, Fault, not_utf8, too_large
from dist_prep.inputs.fields import columns_named, parts_of
from dist_prep.inputs.file_formats import HEAD_BYTES
from dist_prep.inputs.readers import Reading
from dist_prep.inputs.readers.converting import Converted, json_line
from dist_prep.inputs.readers.unpacking import bounded_lines

log = logging.getLogger(__name__)

_OPENING_LINES = 200  # the header and the dialect are told from these
_LONG_ROW = 1 << 20  # bytes


def _rows(lines: Iterable[str], delimiter: str, quoted: bool, spaced: bool = False) -> Any:
    quoting: Any = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    return csv.reader(
        lines, delimiter=delimiter, quoting=quoting, skipinitialspace=spaced, strict=True
    )


def _names(line: str, delimiter: str) -> list[str]:
    with suppress(csv.Error):
        rows = csv.reader([line], delimiter=delimiter, skipinitialspace=True)
        return [name.strip() for name in next(rows, [])]
    return []


def _header(opening: list[str], path: str, keys: Sequence[str]) -> tuple[int, str]:
    """(its place among the lines, the delimiter)."""
    delimiters = "\t,;|" if ".tsv" in os.path.basename(path).lower() else ",;\t|"
    filled = [at for at, line in enumerate(opening) if line.strip() and line[:4] != "sep="]
    found = [(at, each) for at in filled[:20] for each in delimiters]
    named = [
        (at, d)
        for at, d in found
        if any(columns_named(key, _names(opening[at], d)) for key in keys)
    ]
    at = (named or found or [(0, "")])[0][0]
    among = [each for place, each in named or found if place == at] or delimiters
    return at, max(among, key=lambda each: len(_names("".join(opening[at : at + 1]), each)))


def is_quoted(opening: list[str], delimiter: str) -> bool:
    """Many TSV files know no quoting: their quotation marks are text."""
    try:
        list(_rows(opening, delimiter, True))
    except csv.Error as error:
        even = len({line.count(delimiter) for line in opening if line.strip()}) == 1
        cut = len(opening) >= _OPENING_LINES // 2 and "end of data" in str(error)
        return delimiter != "\t" or not even or cut
    return True


def _quotes_may_be_text(lines: list[str], row: list[str], columns: int) -> bool:
    """Whether the lines of one TSV row would also be sound if their quotation marks were text."""
    plain = [line.rstrip("\r\n").split("\t") for line in lines if line.strip()]
    if any(len(fields) != columns for fields in plain):
        return False
    if len(plain) > 1:
        return True
    # A writer that quotes only where it must would have left such a field bare.
    return any(field and '"' not in field and f'"{field}"' in plain[0] for field in row)


def _spelled_names(names: list[str], path: str, keys: Sequence[str]) -> dict[str, str]:
    """For each column that a key means in another case or spacing, that key's spelling."""
    spelled = {}
    for key in keys:
        key = key if columns_named(key, names) else parts_of(key)[0]
        found = columns_named(key, names)
        if len(found) > 1:
            raise InputError(f"{path}: has two columns named {key!r}. Rename one.")
        if found and found[0] != key:
            spelled[key] = found[0]
    return spelled


class _Lines:
    """A file's lines, for `csv.reader`. It refuses a row that is too long, and does so early."""

    def __init__(self, blocks: Iterator[bytes], path: str, most: int) -> None:
        self._path, self._most = path, most
        self._lines = bounded_lines(self._watched(blocks), most)
        self.row: list[str] = []  # the lines of the row that is being read
        self.first_of_row = 1
        self._row_bytes = 0
        self.opening = self._opening()

    def _too_long(self) -> InputError:
        return InputError(
            f"{self._path}:{self.first_of_row}: {too_large(self._most).cause}, or has a quotation "
            "mark that is never closed. Mend it, or raise --max-record-size; or, if such marks "
            "are text, pass --quoting off."
        )

    def _next(self) -> str:
        """Bytes that are not UTF-8 become surrogates, so that only their row is bad."""
        if (line := next(self._lines, b"")) is None:
            raise self._too_long()
        return line.decode("utf-8", "surrogateescape")

    def _opening(self) -> list[str]:
        """The first lines."""
        lines, size = list[str](), 0
        while len(lines) < _OPENING_LINES and size < HEAD_BYTES and (line := self._next()):
            lines.append(line)
            size += len(line)
            self.first_of_row += 1
        return lines

    def _watched(self, blocks: Iterator[bytes]) -> Iterator[bytes]:
        """`csv` is slow on a field that never closes, so in a long one look ahead for a mark."""
        mark_is_unread = False  # whether the last line that was given out in part has one
        for block in blocks:
            ahead = [block]
            if len(self.row) > 1 and self._row_bytes > _LONG_ROW and not mark_is_unread:
                size = self._row_bytes
                while b'"' not in ahead[-1].replace(b'""', b""):
                    size += len(ahead[-1])
                    if size > self._most:
                        raise self._too_long()
                    if (more := next(blocks, None)) is None:
                        raise csv.Error("unexpected end of data")
                    ahead.append(more)
            for each in ahead:
                line_end = max(each.rfind(b"\n"), each.rfind(b"\r", 0, -1))
                has_mark = each.find(b'"', line_end + 1) >= 0
                mark_is_unread = has_mark or (mark_is_unread and line_end < 0)
                yield each

    def after(self, skipped: int) -> Iterator[str]:
        """The lines that follow the first few."""
        self.first_of_row = skipped + 1
        for line in chain(self.opening[skipped:], iter(self._next, "")):
            self.row.append(line)
            self._row_bytes += len(line) if line.isascii() else len(_as_bytes(line))
            if self._row_bytes > self._most + len("\r\n"):
                raise self._too_long()
            yield line

    def end_row(self) -> None:
        self.first_of_row += len(self.row)
        self.row, self._row_bytes = [], 0

    def close(self) -> None:
        """Its generator refers to it, so their buffers would otherwise wait for the collector."""
        self._lines.close()


def _as_bytes(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def _fault_in(row: list[str], lines: list[str], names: list[str], delimiter: str) -> Fault | None:
    try:
        if not all(map(str.isascii, lines)):
            _as_bytes("".join(lines)).decode()
    except UnicodeDecodeError as error:
        return not_utf8(error)
    needed = len(names)
    while needed and not names[needed - 1]:  # a header may end in delimiters
        needed -= 1
    if len(row) < needed or any(row[len(names) :]):
        cause = f"the row has {len(row)} fields, but the header has {len(names)}"
        remedy = f"Put a text that holds {delimiter!r} or a line break in quotation marks"
        return Fault(INVALID_ROW, cause, remedy)
    return None


def convert(blocks: Iterator[bytes], path: str, reading: Reading) -> Iterator[Converted]:
    csv.field_size_limit(max(csv.field_size_limit(), min(reading.max_record, sys.maxsize)))
    lines = _Lines(blocks, path, reading.max_record)
    at, delimiter = _header(lines.opening, path, reading.keys)
    header, first_rows = "".join(lines.opening[at : at + 1]), lines.opening[at + 1 :]
    names = _names(header, delimiter)
    spelled = _spelled_names(names, path, reading.keys + reading.fields)
    if at:
        log.info("%s: left out the %d line(s) above its header", path, at)
    spaced = delimiter != "\t" and delimiter + " " in header  # as in `id, text`
    quoted = reading.quoting == "on" if reading.quoting else is_quoted(first_rows, delimiter)
    in_doubt = quoted and not reading.quoting and delimiter == "\t" and '"' not in header
    yield b"\n" * (at + 1)
    try:
        for row in _rows(lines.after(at + 1), delimiter, quoted, spaced):
            if in_doubt and '"' in lines.row[0] and _quotes_may_be_text(lines.row, row, len(names)):
                raise InputError(
                    f"{path}:{lines.first_of_row}: its quotation marks may enclose a field, or be "
                    "part of the text. Pass --quoting off if they are text, or --quoting on if "
                    "they are not."
                )
            if not "".join(row).strip():
                yield b"\n" * len(lines.row)
            elif fault := _fault_in(row, lines.row, names, delimiter):
                yield from (fault, b"\n" * len(lines.row))
            else:
                record = dict(zip(names, row, strict=False))
                for key, name in spelled.items():
                    record[key] = record[name]
                yield json_line(record, len(lines.row))
            lines.end_row()
    except csv.Error as error:
        raise InputError(
            f"{path}:{lines.first_of_row}: not valid CSV ({error}), so later rows cannot be told "
            "apart. Close the field's quotation mark, and double any inside it; or, if such marks "
            "are text, pass --quoting off."
        ) from None
    finally:
        lines.close()
