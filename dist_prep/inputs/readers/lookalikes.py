"""Files that would pass for JSONL with every line bad. Each is refused whole, with its remedy."""

import json
import re
import shlex

from dist_prep.errors import InputError
from dist_prep.inputs.readers import BOM

_FAULTS = {
    rb"version https://git-lfs": "a Git LFS pointer, not the data. Run `git lfs pull` there",
    rb"\xff\xfe\0\0|\0\0\xfe\xff": "UTF-32. Convert it: iconv -f UTF-32 -t UTF-8 {}",
    rb"[^\0]\0[^\0]\0": "UTF-16 with no byte-order mark. Convert it: iconv -f UTF-16LE -t UTF-8 {}",
    rb"\0[^\0]\0[^\0]": "UTF-16 with no byte-order mark. Convert it: iconv -f UTF-16BE -t UTF-8 {}",
    rb"PK\x03\x04": "a zip archive. Unpack it: unzip {}",
    rb"(?s).{257}ustar( {2})?\0": "a tar archive. Unpack it: tar xf {}",
    rb"\x04\x22\x4d\x18": "compressed with LZ4. Unpack it: lz4 -d {}",
    rb"DPJSONIX|MMIDIDX": "an index, not text. Name the JSONL file",
    rb"(?i)\s*<(!doctype|html)": "an HTML page, not JSONL. Download the data again",
    rb"[^\n]*\}[ \t]*\r+[ \t]*\{": "its lines end in CR alone. Convert it: tr '\\r' '\\n' < {}",
}


def check_text(path: str, head: bytes) -> None:
    """Refuse a file that is not JSONL at all. Skipping its lines one by one would lose it all."""
    head = head.removeprefix(BOM)
    name = shlex.quote(path)
    for pattern, fault in _FAULTS.items():
        if re.match(pattern, head):
            raise InputError(f"{path}: {fault.format(name)}")
    first, _, rest = head.lstrip().partition(b"\n")
    if first.startswith(b"[") and not (rest.strip() and _is_json(first)):
        raise InputError(f"{path}: a JSON array, not JSONL. Convert it: jq -c '.[]' {name}")
    if first.strip() == b"{" and re.match(rb'\s*"', rest):
        raise InputError(f"{path}: pretty-printed JSON, not JSONL. Convert it: jq -c . {name}")


def _is_json(line: bytes) -> bool:
    try:
        json.loads(line)
    except (ValueError, RecursionError):
        return False
    return True
