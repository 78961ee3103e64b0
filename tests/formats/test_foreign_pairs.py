"""Pairs as other tools write them."""

import struct
from pathlib import Path

import numpy as np
import pytest

from dist_prep import DistPrepError, TokenDataset
from dist_prep.loader import Loader
from tests.helpers import documents, tool

SEQUENCES = [[5, 6, 7], [60000], [8, 9]]
WHOLE = [0, 1, 2, 3]
# The type code, the type, and the document table. fairseq has none.
KINDS = {
    "neox merged": (8, "<u2", [0]),
    "fairseq": (8, "<u2", None),
    "fairseq wide": (9, "<u4", None),
    "uint64": (10, "<u8", WHOLE),
    "deepspeed 16": (6, "<u2", WHOLE),
    "deepspeed 32": (7, "<u4", WHOLE),
    "deepspeed 64": (8, "<u8", WHOLE),
}


def write_pair(prefix, code, dtype, table):
    sizes = [len(each) for each in SEQUENCES]
    pointers = [sum(sizes[:n]) * np.dtype(dtype).itemsize for n in range(3)]
    index = b"MMIDIDX\0\0" + struct.pack("<QBQ", 1, code, 3)
    index += b"" if table is None else struct.pack("<Q", len(table))
    index += struct.pack(f"<3i3q{len(table or ())}q", *sizes, *pointers, *table or ())
    Path(f"{prefix}.idx").write_bytes(index)
    np.concatenate(SEQUENCES).astype(dtype).tofile(f"{prefix}.bin")
    return prefix


def test_every_kind_reads_loads_and_merges(tmp_path, out):
    prefixes = [write_pair(tmp_path / name, *kind) for name, kind in KINDS.items()]
    for prefix in prefixes:
        assert documents(prefix) == SEQUENCES, prefix
        batch = next(iter(Loader(prefix, seq_len=5, batch_size=1, shuffle=False, tensors="numpy")))
        assert batch["input_ids"].tolist() == [[5, 6, 7, 60000, 8]]
        assert batch["position_ids"].tolist() == [[0, 1, 2, 0, 0]]
    tool("merge", *prefixes, "-o", out, ranks=3, timeout=60)
    assert documents(out) == SEQUENCES * len(KINDS)
    tool("verify", prefixes[1], timeout=60)


@pytest.mark.parametrize("kind", [(6, "<f8"), (6, "<f4"), (7, "<f4"), (7, "<f8")])
def test_floats_are_named(tmp_path, kind):
    with pytest.raises(DistPrepError, match="floating-point"):
        TokenDataset(write_pair(tmp_path / "a", *kind, WHOLE))


def test_an_older_format_is_named(tmp_path):
    write_pair(tmp_path / "a", 8, "<u2", WHOLE)
    (tmp_path / "a.idx").write_bytes(b"TNTIDX\0\0" + bytes(64))
    for opening in (
        lambda: TokenDataset(tmp_path / "a"),
        lambda: Loader(tmp_path, tensors="numpy"),
    ):
        with pytest.raises(DistPrepError, match="`lazy` or `cached`"):
            opening()


def test_no_cut_index_passes_for_fairseqs(tmp_path):
    index = Path(f"{write_pair(tmp_path / 'a', 8, '<u2', WHOLE)}.idx")
    whole = index.read_bytes()
    for size in range(len(whole)):
        index.write_bytes(whole[:size])
        with pytest.raises(DistPrepError, match="damaged"):
            TokenDataset(tmp_path / "a")
