"""Trainers' formats that are little more than tokens back to back: llm.c, datatrove and OLMo.

`flat_reader` reads them.
"""

import csv
import gzip
import io
from collections.abc import Iterable
from functools import cache

import numpy as np

from dist_prep.arrays import Array, Bytes, DType
from dist_prep.storage.files import write_stream

LLMC = {2: (20240520, 1), 4: (20240801, 7)}  # by a token's width: the magic and the version


def llmc_header(dtype: DType, tokens: int) -> Array:
    header = np.zeros(256, "<i4")
    header[:3] = (*LLMC[dtype.itemsize], tokens)
    return header


def datatrove_metadata(tokenizer: str, dtype: DType, tokens: int) -> bytes:
    """The tokenizer and width, the token count, and that count to three figures."""
    rounded = float(f"{tokens:.3g}")
    power = (len(str(int(rounded))) - 1) // 3
    figures = f"{rounded / 1000**power:#.3g}".rstrip(".")
    prefix = " kMGTPE"[power].strip()
    return f"{tokenizer}|{dtype.itemsize}\n{tokens}\n{figures} {prefix}T".encode()


def write_olmo_sidecar(path: str, names: list[str], spans: Iterable[Array]) -> None:
    """Rows of (start, end, id, source, line), as gzipped CSV with no header or time stamp.

    The source is a number in `names`. One format call a span is faster than the csv module.
    """

    @cache
    def quoted(source: int) -> str:
        csv.writer(text := io.StringIO()).writerow([names[source]])
        return text.getvalue().removesuffix("\r\n")

    def parts() -> Iterable[Bytes]:
        packed = io.BytesIO()
        with gzip.GzipFile("", "wb", 1, packed, mtime=0) as file:
            for rows in spans:
                values = rows.ravel().tolist()
                values[3::5] = map(quoted, values[3::5])
                text = "%d,%d,%d,%s,%d\r\n" * len(rows) % tuple(values)
                file.write(text.encode("utf-8", "backslashreplace"))
                yield packed.getvalue()
                packed.seek(0)
                packed.truncate()
        yield packed.getvalue()

    write_stream(path, parts())
