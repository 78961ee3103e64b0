"""Raw crawls and HTML files. A record's text is Resiliparse's main content of its page.

A converter only decodes a page, so a rank that passes over another's pages spends little on them.
`with_main_content` does the slow part, on the records that a rank takes.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import orjson

from dist_prep.columns.ragged import edges
from dist_prep.errors import InputError, require
from dist_prep.inputs.batch import LineBatch
from dist_prep.inputs.faults import TOO_LARGE, Fault
from dist_prep.inputs.readers import Reading
from dist_prep.inputs.readers.converting import Converted, json_line
from dist_prep.inputs.readers.unpacking import as_file

PAGE = "\0html"  # the field of a page whose text has yet to be taken out
PAGE_MARK = orjson.dumps({PAGE: ""})[:-2]
LARGEST_PAGE, DEEPEST = 8 << 20, 1000  # bytes and levels; the time grows with the square of these
_RECORD_END = b"\r\n\r\n"
_TAG = re.compile(
    r"<(/?)(?!(?:area|base|br|col|d[dt]|embed|hr|img|input|li|link|meta|option|p|param|source|t[dhr]"
    r"|track|wbr)\b)[a-z][a-z0-9]*(?:[\s>](?![^<>]{0,200}/>))",
    re.IGNORECASE,
)
_TOO_LARGE = Fault(TOO_LARGE, f"the page has over {LARGEST_PAGE:,} bytes", "Leave it out")
_TOO_DEEP = Fault(TOO_LARGE, f"the page is nested over {DEEPEST:,} levels deep", "Leave it out")


def _library(name: str, path: str) -> Any:
    return require(name, "web", f"{path}: reading web pages")


def _is_too_deep(page: str) -> bool:
    if page.count("<") <= DEEPEST:
        return False
    depths = np.cumsum([-1 if closes else 1 for closes in _TAG.findall(page)])
    return bool((depths - np.minimum.accumulate(depths)).max(initial=0) > DEEPEST)


def _page(data: bytes, charset: str | None, path: str, **fields: Any) -> Iterator[Converted]:
    encodings = _library("resiliparse.parse.encoding", path)
    if len(data) > LARGEST_PAGE:
        yield from (_TOO_LARGE, b"\n")
        return
    page = encodings.bytes_to_str(
        data, charset or encodings.detect_encoding(data, from_html_meta=True)
    )
    yield from (_TOO_DEEP, b"\n") if _is_too_deep(page) else [json_line({PAGE: page, **fields})]


def convert_html(blocks: Iterator[bytes], path: str, reading: Reading) -> Iterator[Converted]:
    return _page(as_file(blocks).read(LARGEST_PAGE + 1), None, path, url=None, date=None)


def _whole_records(blocks: Iterator[bytes], path: str) -> Iterator[Any]:
    """FastWARC takes a file that is cut short for a whole one, so this checks its end."""
    tail, least_size = b"", 0

    def watched() -> Iterator[bytes]:
        nonlocal tail
        for block in blocks:
            tail = (tail + block[-len(_RECORD_END) :])[-len(_RECORD_END) :]
            yield block

    file, warc = as_file(watched()), _library("fastwarc.warc", path)
    for record in warc.ArchiveIterator(file, auto_decode="all", stream_detect=False):
        headers = sum(len(f"{name}:{value}\r\n") for name, value in record.headers)
        least_size = record.stream_pos + headers + int(record.headers.get("Content-Length", 0))
        yield record
    if tail != _RECORD_END or file.tell() < least_size:
        raise EOFError("its last record is cut short")


def convert_warc(blocks: Iterator[bytes], path: str, reading: Reading) -> Iterator[Converted]:
    """Each response is a record, numbered from 1. One that is no page of HTML has no text."""
    for record in _whole_records(blocks, path):
        if record.headers.get("WARC-Type") == "conversion":
            raise InputError(f"{path}: has both raw pages and records of text. Split it in two.")
        if record.headers.get("WARC-Type") != "response":
            continue
        fields = {
            "url": record.headers.get("WARC-Target-URI", "").strip("<>"),
            "date": record.headers.get("WARC-Date"),
        }
        kind = record.headers.get("WARC-Identified-Payload-Type") or record.http_content_type or ""
        if (
            "html" in kind.lower()
            and record.http_headers
            and record.http_headers.status_code == 200
        ):
            yield from _page(
                record.reader.read(LARGEST_PAGE + 1), record.http_charset, path, **fields
            )
        else:
            yield json_line({"text": None, **fields})


def with_main_content(batch: LineBatch) -> LineBatch:
    extract = _library("resiliparse.extract.html2text", batch.input.path).extract_plain_text
    lines = batch.raw()
    for at, line in enumerate(lines):
        if line.startswith(PAGE_MARK):
            record = json.loads(line)
            text = extract(record.pop(PAGE), main_content=True, alt_texts=False, list_bullets=False)
            lines[at] = json_line({"text": text, **record})
    bounds = edges(list(map(len, lines)))
    return replace(batch, data=b"".join(lines), starts=bounds[:-1], stops=bounds[1:])
