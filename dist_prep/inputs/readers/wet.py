"""Common Crawl's WET. Each WARC record that may hold text is a record here, numbered from 1."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO

from dist_prep.errors import InputError
from dist_prep.inputs.faults import INVALID_ROW, Fault, too_large
from dist_prep.inputs.readers import BATCH_BYTES, Reading
from dist_prep.inputs.readers.converting import Converted, text_record
from dist_prep.inputs.readers.unpacking import as_file

_FIELDS = {
    "url": "target-uri",
    "date": "date",
    "id": "record-id",
    "language": "identified-content-language",
}
_LONGEST_HEADER = 1 << 20
_PART_MISSING = Fault(
    INVALID_ROW,
    "the record is in segments, and they do not all follow each other in this file",
    "Join the crawl's files in order",
)


@dataclass
class _Record:
    header: dict[str, str]  # by lower-case names, without "warc-"
    body: bytes | None  # None if it is over the limit


def _header(file: IO[bytes]) -> dict[str, str]:
    header, name = dict[str, str](), ""
    while (line := file.readline(_LONGEST_HEADER).decode(errors="replace")).strip():
        if line[0] in " \t" and name:  # a folded line goes on with the value above it
            header[name] = f"{header[name]} {line.strip()}".strip()[:_LONGEST_HEADER]
        else:
            name, _, value = line.partition(":")
            name = name.strip().lower().removeprefix("warc-")
            header[name] = value.strip()
    return header


def _records(file: IO[bytes], path: str, most: int) -> Iterator[_Record]:
    while line := file.readline(_LONGEST_HEADER):
        if not line.strip():
            continue
        if not line.startswith(b"WARC/"):
            raise ValueError(f"a record starts with {line[:20]!r}")
        header = _header(file)
        if header.get("type") in ("request", "response"):
            raise InputError(f"{path}: has raw pages after records of text. Split it in two.")
        if not header.get("content-length", "").isdecimal():
            raise ValueError("a record has no Content-Length")
        left, parts = int(header["content-length"]), []
        fits = left <= most
        while left and (part := file.read(min(left, BATCH_BYTES))):
            left -= len(part)
            if fits:
                parts.append(part)
        if left or file.read(1) not in (b"\r", b"\n"):
            raise EOFError("a record is not as long as its header says")
        yield _Record(header, b"".join(parts) if fits else None)


def _joined(records: Iterator[_Record], most: int) -> Iterator[_Record | Fault]:
    """The same, with each `continuation` added to the record that it goes on with."""
    begun: _Record | None = None
    for record in records:
        header = record.header
        if begun and header.get("segment-origin-id") == begun.header.get("record-id"):
            if begun.body is None or record.body is None or len(begun.body + record.body) > most:
                begun.body = None
            else:
                begun.body += record.body
            if "segment-total-length" in header:  # only the last segment has it
                is_whole = (
                    begun.body is None or str(len(begun.body)) == header["segment-total-length"]
                )
                yield begun if is_whole else _PART_MISSING
                begun = None
            continue
        if begun:
            yield _PART_MISSING
            begun = None
        if header.get("type") == "continuation":
            yield _PART_MISSING
        elif "segment-number" in header:
            begun = record
        else:
            yield record
    if begun:
        yield _PART_MISSING


def convert(blocks: Iterator[bytes], path: str, reading: Reading) -> Iterator[Converted]:
    """A `resource` that is not plain text counts as an empty record."""
    most = reading.max_record
    for record in _joined(_records(as_file(blocks), path, most), most):
        if isinstance(record, Fault):
            yield from (record, b"\n")
            continue
        header, kind = record.header, record.header.get("type")
        if kind not in ("conversion", "resource"):
            continue
        is_text = kind == "conversion" or header.get("content-type", "").startswith("text/plain")
        body = record.body if is_text else b""
        if body is None:
            yield from (too_large(most), b"\n")
        else:
            yield from text_record(body, 1, **{n: header.get(its) for n, its in _FIELDS.items()})
