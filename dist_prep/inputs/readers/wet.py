"""Common Crawl's WET: a record for each WARC record of the type `conversion`, numbered from 1."""

from collections.abc import Iterator

from dist_prep.errors import InputError
from dist_prep.inputs.faults import too_large
from dist_prep.inputs.readers import BATCH_BYTES, Reading
from dist_prep.inputs.readers.converting import Converted, decoded, json_line
from dist_prep.inputs.readers.unpacking import as_file

_FIELDS = {
    "url": "target-uri",
    "date": "date",
    "id": "record-id",
    "language": "identified-content-language",
}
_LONGEST_HEADER = 1 << 20


def convert(blocks: Iterator[bytes], path: str, reading: Reading) -> Iterator[Converted]:
    file = as_file(blocks)
    while line := file.readline(_LONGEST_HEADER):
        if not line.strip():
            continue
        if not line.startswith(b"WARC/"):
            raise ValueError(f"a record starts with {line[:20]!r}")
        header = {}
        while line := file.readline(_LONGEST_HEADER).strip():
            name, _, value = decoded(line).partition(":")
            header[name.lower().removeprefix("warc-")] = value.strip()
        if header.get("type") in ("request", "response"):
            raise InputError(f"{path}: is a raw crawl (WARC), not its text. Use its .wet file.")
        if not header.get("content-length", "").isdecimal():
            raise ValueError("a record has no Content-Length")
        left, parts = int(header["content-length"]), []
        fits = left <= reading.max_record
        while left and (part := file.read(min(left, BATCH_BYTES))):
            left -= len(part)
            if fits:
                parts.append(part)
        if left or file.read(1) not in (b"\r", b"\n"):
            raise EOFError("a record is not as long as its header says")
        if header.get("type") == "conversion" and not fits:
            yield from (too_large(reading.max_record), b"\n")
        elif header.get("type") == "conversion":
            fields = {ours: header.get(theirs) for ours, theirs in _FIELDS.items()}
            yield json_line({"text": decoded(b"".join(parts)), **fields})
