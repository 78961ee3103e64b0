"""Plain text: a record for each file, paragraph or line, with the one field `text`."""

from collections.abc import Iterator
from itertools import chain

from dist_prep.errors import InputError
from dist_prep.inputs.faults import too_large
from dist_prep.inputs.readers import Reading
from dist_prep.inputs.readers.converting import Converted, decoded, json_line
from dist_prep.inputs.readers.unpacking import bounded_lines


def _whole(blocks: Iterator[bytes], most: int) -> Iterator[Converted]:
    data = bytearray()
    for block in blocks:
        data += block
        if len(data) > most:
            yield too_large(most)
            return
    yield json_line({"text": decoded(bytes(data))})


def convert(blocks: Iterator[bytes], path: str, reading: Reading) -> Iterator[Converted]:
    """A file stays as it is. Paragraphs and lines lose their last line end, and CRLF becomes LF."""
    most = reading.max_record
    if reading.text_unit in (None, "file"):
        yield from _whole(blocks, most)
        return
    held: list[bytes] = []
    count = size = 0
    for number, line in enumerate(chain(bounded_lines(blocks, most), [b""]), 1):
        if line and number == 1 and b"\r" in line.rstrip() and not line.endswith(b"\n"):
            raise InputError(
                f"{path}: its lines end in CR alone. Convert it with `tr '\\r' '\\n'`."
            )
        filled = line is None or bool(line.strip())
        if filled:
            count, size = count + 1, size + (most + 2 if line is None else len(line))
            held += (
                [line.removesuffix(b"\n").removesuffix(b"\r")] if line and size <= most + 1 else []
            )
        if count and (not filled or reading.text_unit == "line"):
            if size > most + 1:
                yield from (too_large(most), b"\n" * count)
            else:
                yield json_line({"text": decoded(b"\n".join(held))}, count)
            held, count, size = [], 0, 0
        if line and not filled:
            yield b"\n"
