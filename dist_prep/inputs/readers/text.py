"""Plain text: a record for each file, paragraph or line, with the one field `text`."""

from collections.abc import Iterator
from itertools import chain

from dist_prep.inputs.faults import too_large
from dist_prep.inputs.readers import Reading
from dist_prep.inputs.readers.converting import Converted, text_record
from dist_prep.inputs.readers.unpacking import bounded_lines


def _whole(blocks: Iterator[bytes], most: int) -> Iterator[Converted]:
    data = bytearray()
    for block in blocks:
        data += block
        if len(data) > most:
            yield too_large(most)
            return
    yield from text_record(bytes(data))


def convert(blocks: Iterator[bytes], path: str, reading: Reading) -> Iterator[Converted]:
    """A file stays as it is. Other units lose their last line end, and inner ones become LF."""
    most = reading.max_record
    if reading.text_unit in (None, "file"):
        yield from _whole(blocks, most)
        return
    held: list[bytes] = []
    count = size = 0  # the lines of the record so far, and their bytes with an LF for each
    for line in chain(bounded_lines(blocks, most), [b""]):
        is_blank = line is not None and not line.strip()
        if not is_blank:
            bare = b"" if line is None else line.rstrip(b"\r\n")
            count += 1
            size += (most + 1 if line is None else len(bare)) + 1
            if size <= most + 1:
                held.append(bare)
        if count and (is_blank or reading.text_unit == "line"):
            if size > most + 1:
                yield from (too_large(most), b"\n" * count)
            else:
                yield from text_record(b"\n".join(held), count)
            held, count, size = [], 0, 0
        if line and is_blank:
            yield b"\n"
