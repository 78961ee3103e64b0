"""A first look at each input: its kind, its sampled hash, and faults of the whole file."""

import json
import re
import shlex
from collections.abc import Callable, Sequence

import numpy as np

from dist_prep.cluster.comm import Communicator
from dist_prep.cluster.files import File
from dist_prep.cluster.phase import Phase, on_root
from dist_prep.errors import InputError, require
from dist_prep.formats.jsonl_index import sample_hash
from dist_prep.inputs.catalog import Catalog, Kind
from dist_prep.inputs.find import Finder

BOM = b"\xef\xbb\xbf"
HEAD_BYTES = 1 << 16
_KINDS = {
    rb"\x1f\x8b": Kind.GZIP,
    rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18": Kind.ZSTD,
    rb"\xfd7zXZ\0": Kind.XZ,
    rb"BZh[1-9]": Kind.BZIP2,
    rb"\xff\xfe(?!\0\0)|\xfe\xff": Kind.UTF16,
    rb"PAR1": Kind.PARQUET,
    rb"ARROW1|\xff\xff\xff\xff": Kind.ARROW,
}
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


def kind_of(head: bytes) -> Kind:
    return next((kind for magic, kind in _KINDS.items() if re.match(magic, head)), Kind.JSONL)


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


def list_inputs(
    comm: Communicator,
    patterns: Sequence[str],
    data_root: str | None = None,
    is_output: Callable[[str], bool] = lambda path: False,
    *,
    check: bool = True,
) -> Catalog:
    """Find and survey a job's inputs, and refuse any that it would overwrite. Collective.

    Without `check`, the caller passes the inputs that it will read to `refuse_faults`.
    """

    def find() -> Catalog:
        finder = Finder(data_root)
        found = finder.find(patterns)
        if not found:
            raise InputError(f"{patterns[0]}: an index, not text. Name the JSONL file.")
        for path in [*finder.meta_files, *(path for path, _ in found)]:
            if is_output(path) or is_output(path + ".idx"):
                raise InputError(
                    f"{path}: the output would overwrite this input or its index. "
                    "Choose another -o."
                )
        return Catalog(found)

    catalog = on_root(comm, "list", find)
    survey(comm, catalog)
    if check:
        refuse_faults(comm, catalog, len(catalog))
    return catalog


def refuse_faults(comm: Communicator, catalog: Catalog, inputs: int) -> None:
    """Raise what the survey found in the first `inputs`. Collective."""
    with Phase(comm, "list"):
        if catalog.fault and catalog.fault[0] < inputs:
            raise catalog.fault[1]


def survey(comm: Communicator, catalog: Catalog) -> None:
    """Fill in the kinds and samples. Each file is opened by one rank. Collective."""
    with Phase(comm, "list") as phase:
        for number in comm.share(len(catalog)):
            item = catalog[number]
            with item.open() as file:
                try:
                    catalog.kinds[number] = _look(file)
                except InputError as error:
                    catalog.fault = catalog.fault or (number, error)
                catalog.samples[number] = sample_hash(file, item.stamp.size)
            phase.tick()
    catalog.kinds = comm.reduce(catalog.kinds).astype(np.uint8)
    catalog.samples = comm.reduce(catalog.samples.view(np.int64)).view(np.uint64)


def _look(file: File) -> Kind:
    head = file.read(0, HEAD_BYTES)
    kind = kind_of(head)
    if kind is Kind.JSONL:
        check_text(file.path, head)
    elif kind.is_table:
        require("pyarrow", "arrow", f"{file.path}: reading {kind.name.title()}")
    return kind
