"""CSV and TSV. The header is the first row that names a wanted column; it gives the delimiter."""

import csv
import logging
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

from dist_prep.errors import InputError
from dist_prep.inputs.faults import INVALID_ROW, Fault, too_large
from dist_prep.inputs.file_formats import HEAD_BYTES
from dist_prep.inputs.readers import Reading
from dist_prep.inputs.readers.converting import Converted, decoded, json_line
from dist_prep.inputs.readers.unpacking import bounded_lines

log = logging.getLogger(__name__)

_OPENING_LINES = 200  # the header and the dialect are told from these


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
    named = [(at, d) for at, d in found if set(keys) & set(_names(opening[at], d))]
    at = (named or found or [(0, "")])[0][0]
    among = [each for place, each in named or found if place == at] or delimiters
    return at, max(among, key=lambda each: len(_names("".join(opening[at : at + 1]), each)))


def _is_quoted(opening: list[str], delimiter: str) -> bool:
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


def convert(blocks: Iterator[bytes], path: str, reading: Reading) -> Iterator[Converted]:
    most, size, line = reading.max_record, 0, 1
    row_lines: list[str] = []

    def lines() -> Iterator[str]:
        nonlocal size
        for each in bounded_lines(blocks, most):
            if each is None or (size := size + len(each)) > most:
                raise InputError(
                    f"{path}:{line}: {too_large(most).cause}, or has a quotation mark that is "
                    "never closed. Mend it, or raise --max-record-size."
                )
            yield decoded(each)

    csv.field_size_limit(max(csv.field_size_limit(), min(most, sys.maxsize)))
    source, opening = lines(), list[str]()
    while len(opening) < _OPENING_LINES and size < HEAD_BYTES and (text := next(source, "")):
        opening.append(text)
        size = 0 if most < 2 * HEAD_BYTES else size
    if opening and re.search(r"\r[^\n]", opening[0]) and '"' not in opening[0].partition("\r")[0]:
        raise InputError(f"{path}: its lines end in CR alone. Convert it with `tr '\\r' '\\n'`.")
    at, delimiter = _header(opening, path, reading.keys)
    spaced = delimiter != "\t" and delimiter + " " in "".join(
        opening[at : at + 1]
    )  # as in `id, text`
    header, opening = "".join(opening[at : at + 1]), opening[at + 1 :]
    names = _names(header, delimiter)
    if twice := [key for key in reading.keys if names.count(key) > 1]:
        raise InputError(f"{path}: has two columns named {twice[0]!r}. Rename one.")
    if at:
        log.info("%s: left out the %d line(s) above its header", path, at)
    quoted = reading.quoting == "on" if reading.quoting else _is_quoted(opening, delimiter)
    in_doubt = quoted and not reading.quoting and delimiter == "\t" and '"' not in header

    def remembered() -> Iterator[str]:
        for each in chain(opening, source):
            row_lines.append(each)
            yield each

    rows = _rows(remembered(), delimiter, quoted, spaced)
    least = max((n + 1 for n, name in enumerate(names) if name), default=0)
    line, size = at + 2, 0
    yield b"\n" * (at + 1)
    try:
        for row in rows:
            count = rows.line_num + at + 2 - line
            if in_doubt and '"' in row_lines[0] and _quotes_may_be_text(row_lines, row, len(names)):
                raise InputError(
                    f"{path}:{line}: its quotation marks may enclose a field, or be part of the "
                    "text. Pass --quoting off if they are text, or --quoting on if they are not."
                )
            row_lines.clear()
            if not "".join(row).strip():
                yield b"\n" * count
            elif len(row) < least or any(row[len(names) :]):
                cause = f"the row has {len(row)} fields, but the header has {len(names)}"
                remedy = f"Put a text that holds {delimiter!r} or a line break in quotation marks"
                yield from (Fault(INVALID_ROW, cause, remedy), b"\n" * count)
            else:
                yield json_line(dict(zip(names, row, strict=False)), count)
            line, size = line + count, 0
    except csv.Error as error:
        raise InputError(
            f"{path}:{line}: not valid CSV ({error}), so later rows cannot be told apart. Close "
            "the field's quotation mark, and double any inside it; or, if such marks are text, "
            "pass --quoting off."
        ) from None
