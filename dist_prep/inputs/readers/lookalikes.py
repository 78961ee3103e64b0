"""Files that would pass for JSONL or text. Each is refused whole, with its remedy."""

import re
import shlex

from dist_prep.errors import InputError
from dist_prep.inputs.faults import unwrapping
from dist_prep.inputs.file_formats import BOM, JSONL, Format
from dist_prep.storage import store

_FAULTS = {
    rb"version https://git-lfs": "a Git LFS pointer, not the data. Run `git lfs pull` there",
    rb"\x04\x22\x4d\x18": "compressed with LZ4. Unpack it: lz4 -d {}",
    rb"DPJSONIX[\0-\x08]|MMIDIDX\0": "an index, not text. Name the JSONL file",
    rb"7z\xbc\xaf|Rar!\x1a": "a 7z or RAR archive. Unpack it: 7z x {}",
}
_NOT_JSONL = {
    rb"(?i)\s*<(!doctype|html)": "an HTML page, not JSONL. Download the data again",
    rb"[^\n]*\}[ \t]*\r+[ \t]*\{": "its lines end in CR alone. Convert it: tr '\\r' '\\n' < {}",
}


def check_text(path: str, head: bytes, found: Format) -> None:
    """Refuse a file that is not what it was taken for."""
    head = head.removeprefix(BOM)
    name = shlex.quote(path)
    for pattern, fault in (_FAULTS | (_NOT_JSONL if found is JSONL else {})).items():
        if re.match(pattern, head):
            raise InputError(f"{path}: {fault.format(name)}")
    if head[:4].count(0) >= 2:  # these would pass as UTF-8
        raise InputError(
            f"{path}: starts with NUL bytes, so it is not UTF-8 text. If it has another encoding, "
            f"convert it: iconv -f ENCODING -t UTF-8 {name}"
        )
    first, _, rest = head.lstrip().partition(b"\n")
    if found is JSONL and first.strip() == b"{" and re.match(rb'\s*"', rest):
        # The first field of the outer object that holds a list of objects, by its indentation.
        indent = rest[: rest.index(b'"')]
        inner = re.search(rb'(?m)^%b"([^"\\]+)"\s*:\s*\[\s*\{' % re.escape(indent), rest)
        is_one_object = not re.search(rb"(?m)^\}\s*\{", rest)
        program = unwrapping(inner[1].decode(errors="replace")) if inner and is_one_object else "."
        raise InputError(
            f"{path}: pretty-printed JSON, not JSONL. Convert it: jq -c {program} {name}"
        )


def refuse_tokens(path: str) -> None:
    """A Megatron `.bin` has no magic, but its index does."""
    index = path.removesuffix(".bin") + ".idx"
    if path.endswith(".bin") and store.is_file(index) and store.read(index, 8) == b"MMIDIDX\0":
        raise InputError(
            f"{path}: holds tokens, not text. Name its dataset as an input, or the files that it "
            "was made from."
        )
