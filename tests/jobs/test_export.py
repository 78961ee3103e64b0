"""Exports, read by the trainers' readers on PyPI, by naive readers, and by our loader."""

import csv
import gzip
import json
import pickle
import struct

import numpy as np
import pyarrow
import pytest

from dist_prep import DistPrepError, PackedDatasetBuilder, encode
from dist_prep.cluster.comm import OneProcess
from dist_prep.jobs import export
from dist_prep.jobs.export import TRAINERS, run_export, token_stream
from dist_prep.jobs.export.settings import ExportSettings
from dist_prep.loader import open_source
from tests.helpers import (
    MISTRAL,
    ROOT,
    expected,
    faulty,
    names,
    on_ranks,
    one_error,
    real_texts,
    sh,
    tool,
)
from tests.loading import loader, take, unpadded


@pytest.fixture
def web(corpus, out):
    encode(corpus, out, tokenizer=MISTRAL, bos=True, shard_size="100K")
    return out


def exported(prefix, kind, comm=None, name="export", **options):
    folder = prefix.parent / f"{name}-{kind}"
    settings = ExportSettings(str(prefix), kind, str(folder), **{"seq_len": 32, **options})
    return folder, run_export(comm or OneProcess(), settings)


def contents(folder):
    paths = (path for path in sorted(folder.rglob("*")) if path.name != ".dist_prep")
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths if path.is_file()}


def wanted(before=(1,), after=(2,)):
    return [[*before, *ids[:-1], *after] for ids in expected(real_texts())]


def joined(lists):
    return [item for some in lists for item in some]


def in_our_loader(source, seq_len=32, **options):
    """Every token but each stream's first."""
    each = loader(
        source, epochs=1, shuffle=False, seq_len=seq_len, lanes=1, batch_size=64, **options
    )
    return joined(unpadded(each))


IN_SHARDS = [kind for kind in TRAINERS if kind not in ("nanogpt", "hf", "litdata", "mds")]


def export_all(comm, prefix):
    token_stream.DOCUMENTS_AT_ONCE, token_stream.TOKENS_AT_ONCE = 7, 999
    return [contents(exported(prefix, kind, comm, "ranks", shards=4)[0]) for kind in IN_SHARDS]


def test_the_same_bytes_on_any_ranks(web):
    alone = [contents(exported(web, kind, shards=4)[0]) for kind in IN_SHARDS]
    assert on_ranks(3, export_all, web)[0] == alone


def test_lit(web):
    folder, summary = exported(web, "lit", shards=8)
    files, stream = contents(folder), joined(wanted())
    assert list(files) == [f"web_{n:010}.bin" for n in range(8)]
    size = len(files["web_0000000000.bin"]) // 2 - 12
    assert size % 33 == 0 and {data[:24] for data in files.values()} == {
        b"LITPKDS" + struct.pack("<QBQ", 1, 8, size)
    }
    fill = 8 * size - len(stream)
    assert (
        joined(np.frombuffer(data[24:], "<u2").tolist() for data in files.values())
        == stream + [2] * fill
    )
    assert f"{fill:,} fill tokens" in summary.notes[0] and fill < 8 * 33
    assert in_our_loader(folder, len(stream) - 1) == stream[1:]
    assert sum(open_source(folder).lengths()) == len(stream)


def test_accessory(web):
    folder, summary = exported(web, "accessory", shards=3)
    listed = json.loads((folder / "PretrainMetaPacked.json").read_text())
    files = [pickle.loads((folder / name).read_bytes()) for name in listed]
    stream = joined(wanted(()))
    assert len(files) == 3 + 1 and {len(row) for row in joined(files)} == {32}
    assert joined(joined(files)) == stream + [0] * (-len(stream) % 32)
    assert f"{len(files[-1])} rows, is the validation set" in summary.notes[1]
    meta = folder / "PretrainMetaPacked.json"
    for source in (folder, meta):
        with pytest.raises(DistPrepError, match='Pass split="train"'):
            in_our_loader(source)
    assert in_our_loader(meta, split="all") == stream[1:]
    assert in_our_loader(meta, split="train") == joined(joined(files[:-1]))[1:]
    assert in_our_loader(meta, split="valid") == stream[len(joined(joined(files[:-1]))) + 1 :]
    epoch = take([loader(meta, batch_size=12, split="all")], len(joined(files)) // 12 * 12)
    assert len({tuple(inputs) for inputs, _, _ in epoch.values()}) > 0.99 * len(epoch)


def test_arrow(web):
    folder, _ = exported(web, "arrow", shards=3)
    found = []
    for line in csv.DictReader((folder / "meta" / "combined_counts.csv").read_text().splitlines()):
        reader = pyarrow.ipc.open_file(f"{folder}{line['dataset/filename']}")
        assert reader.schema == pyarrow.schema([("tokens", pyarrow.uint32())])
        found.append(
            [reader.get_batch(n)["tokens"].to_pylist() for n in range(int(line["documents"]))]
        )
        assert int(line["tokens"]) == len(joined(found[-1]))
    assert len(found) == 3 and joined(found) == wanted((), ())
    options = {
        "packing": "pad",
        "seq_len": 4096,
        "epochs": 1,
        "shuffle": False,
        "shift_labels": False,
    }
    assert unpadded(loader(folder, bos="add", eos="add", **options)) == wanted()


def test_nanotron_in_datatroves_reader_and_against_its_writer(web, tmp_path):
    from datatrove.pipeline.tokens.tokenizer import TokenizedFile
    from datatrove.utils.dataset import DatatroveFolderDataset

    folder, summary = exported(web, "nanotron")
    reader, stream = DatatroveFolderDataset(str(folder), 32, token_size=2), joined(wanted())
    found = joined(reader[n]["input_ids"].tolist() for n in range(len(reader)))
    assert (
        found == stream[: len(found)]
        and f"out {len(stream) - len(found)} tokens" in summary.notes[1]
    )
    theirs = TokenizedFile(
        str(tmp_path / "t"),
        "000_web.ds",
        save_final_metadata=True,
        tokenizer_name_or_path=str(MISTRAL.parent),
    )
    for ids in wanted():
        theirs.write(ids, None)
    theirs.close()
    assert contents(tmp_path / "t").items() < contents(folder).items()


def test_llmc(web):
    files, stream = contents(exported(web, "llmc", shards=2)[0]), joined(wanted((2,), ()))
    order = ["web_val_000000.bin", "web_train_000001.bin", "web_train_000002.bin"]
    assert sorted(files) == sorted(order)
    for data in files.values():
        assert data[:1024] == struct.pack("<3i", 20240520, 1, len(data) // 2 - 512) + bytes(1012)
    assert joined(np.frombuffer(files[name][1024:], "<u2").tolist() for name in order) == stream


def test_olmo(web):
    files, found = contents(exported(web, "olmo", shards=2)[0]), []
    for stem in ("part-0-00000", "part-0-00001"):
        tokens = np.frombuffer(files[stem + ".npy"], "<u2")
        table = gzip.decompress(files[stem + ".csv.gz"])
        for start, end, number, source, line in (
            row.split(",") for row in table.decode().split("\r\n")[:-1]
        ):
            assert (int(number), source, int(line)) == (len(found), "corpus.jsonl", len(found) + 1)
            found.append(tokens[int(start) : int(end)].tolist())
    assert found == wanted()


OLMO_CORE = """
import glob, json, sys, numpy
from olmo_core.data import NumpyFSLDataset
from olmo_core.data.utils import iter_document_indices
paths = sorted(glob.glob(sys.argv[1] + "/*.npy"))
ids = {"pad_token_id": 0, "eos_token_id": 2, "vocab_size": 32000}
rows = NumpyFSLDataset(*paths, sequence_length=32, dtype=numpy.uint16, **ids)
spans = [span for path in paths for span in iter_document_indices(path, use_array_if_local=False)]
print(json.dumps([[rows[n]["input_ids"].tolist() for n in range(len(rows))], spans]))
"""


@pytest.mark.readers
def test_olmo_in_olmo_cores_reader(web):
    folder, summary = exported(web, "olmo")
    result = sh(ROOT / ".cache" / "readers" / "bin" / "python", "-c", OLMO_CORE, folder)
    (windows, spans), stream = json.loads(result.stdout), joined(wanted())
    assert joined(windows) == stream[: len(stream) // 32 * 32]
    assert f"out {len(stream) % 32} tokens" in summary.notes[1]
    assert [stream[start:end] for start, end in spans] == wanted()


STREAMING = """
import json, sys
if sys.argv[1] == "litdata":
    from litdata.streaming import StreamingDataset, TokensLoader
    rows = StreamingDataset(sys.argv[2], item_loader=TokensLoader(block_size=33), shuffle=False)
    print(json.dumps([row.tolist() for row in rows]))
else:
    from streaming import StreamingDataset
    rows = StreamingDataset(local=sys.argv[2], batch_size=1)
    print(json.dumps([rows[n]["tokens"].tolist() for n in range(len(rows))]))
"""
# Mosaic imports torchvision, whose CUDA build leaves these undefined beside a CPU build of torch.
FOR_TORCHVISION = """
import importlib.metadata as installed, torch
if "+cpu" in torch.__version__ and "+cpu" not in installed.version("torchvision"):
    for name in ("nms", "qnms"):
        torch.library.define(f"torchvision::{name}", "(Tensor a, Tensor b, float c) -> Tensor")
"""
WITH_LIBRARIES = ROOT / ".cache" / "streaming" / "bin" / "python"


@pytest.mark.readers
@pytest.mark.parametrize("kind", ["litdata", "mds"])
def test_streaming_formats_in_their_own_readers(web, tmp_path, kind):
    flags = "--format", kind, "--seq-len", 32, "--shards", 3, "-o", tmp_path / kind
    first = FOR_TORCHVISION * (kind == "mds")
    sh(WITH_LIBRARIES, "-c", first + "import dist_prep.__main__", "export", web, *flags)
    result = sh(WITH_LIBRARIES, "-c", first + STREAMING, kind, tmp_path / kind)
    found, stream = joined(json.loads(result.stdout.splitlines()[-1])), joined(wanted())
    assert found == stream + [2] * (-len(stream) % (32 + (kind == "litdata")))


@pytest.mark.readers
def test_the_torchtitan_example(web):
    assert "resumed: True" in sh(WITH_LIBRARIES, "-m", "examples.titan", web).stdout


def test_exports_say_what_their_trainers_would_lack(web):
    assert "nanotron may fail to load it" in exported(web, "nanotron")[1].notes[-1]
    (note,) = (each for each in exported(web, "llmc")[1].notes if "modded-nanogpt" in each)
    assert all(need in note for need in ("two training files", "10,485,760", "GPT-2's ids"))
    assert any("--format litdata" in each for each in exported(web, "lit")[1].notes)


def test_wide_ids_and_pinned_bytes(out):
    with PackedDatasetBuilder(out, vocab_size=70_000) as builder:
        builder.add([69_999, 1])
        builder.add([5])
    options = {"eod_id": 7, "tokenizer": "org/model", "seq_len": 2}
    found = {kind: contents(exported(out, kind, **options)[0]) for kind in IN_SHARDS}
    with pytest.raises(DistPrepError, match="16-bit ids"):
        exported(out, "nanogpt", **options)
    assert found["lit"] == {
        "web_0000000000.bin": b"LITPKDS" + struct.pack("<QBQ6i", 1, 4, 6, 69_999, 1, 7, 5, 7, 7)
    }
    assert pickle.loads(found["accessory"]["web_00000.pkl"]) == [[69_999, 1], [7, 5]]
    assert found["llmc"]["web_train_000001.bin"] == struct.pack(
        "<3i1012x4I", 20240801, 7, 4, 69_999, 1, 7, 5
    )
    assert (
        found["olmo"]["part-0-00000.npy"]
        == found["nanotron"]["000_web.ds"]
        == struct.pack("<5I", 69_999, 1, 7, 5, 7)
    )
    assert found["nanotron"]["000_web.ds.index"] == struct.pack("<2Q", 3, 5)
    assert found["nanotron"]["web.ds.metadata"] == b"org/model|4\n5\n5.00 T"
    with open(f"{out}.bin", "r+b") as file:
        file.write(struct.pack("<i", -1))
    with pytest.raises(DistPrepError, match="documents 0 to 1"):
        exported(out, "olmo", overwrite=True, **options)
    out.with_suffix(".json").unlink()
    with pytest.raises(DistPrepError, match="holds the id -1"):
        exported(out, "olmo", overwrite=True, **options)
    with pytest.raises(DistPrepError, match="Pass --eod-id"):
        exported(out, "llmc")


def test_every_file_gets_a_document(out):
    with PackedDatasetBuilder(out, vocab_size=9, eod_id=8) as builder:
        for length in (1, 900, 1, 1):
            builder.add([3] * length)
    files = contents(exported(out, "olmo", shards=4, eod_id=8)[0])
    assert [len(data) // 2 for name, data in files.items() if "npy" in name] == [2, 901, 2, 2]
    with pytest.raises(DistPrepError, match="too few for 5"):
        exported(out, "arrow", shards=5)


def test_whole_or_absent_and_never_over_other_files(web, monkeypatch):
    folder = web.parent / "lit"
    command = ["export", web, "--format", "lit", "-o", folder, "--seq-len", 8, "--shards", 4]
    fault = {
        "at": "dist_prep.jobs.export.lit:write_stream",
        "do": "raise",
        "rank": 1,
        "after": 1,
    }
    one_error(sh(*faulty(fault, *command, ranks=2), code=1), "planted fault")
    assert not list(web.parent.glob("lit*"))
    assert "leave out no file" in tool(*command, ranks=2).stdout
    with pytest.raises(DistPrepError, match="--overwrite"):
        export.run_export(OneProcess(), ExportSettings(str(web), "lit", str(folder)))
    export.run_export(OneProcess(), ExportSettings(str(web), "lit", f"{folder}/", overwrite=True))
    assert names(folder) == ["web_0000000000.bin"]
    with pytest.raises(DistPrepError, match="no record of exporting"):
        export.run_export(
            OneProcess(), ExportSettings(str(web), "lit", str(web.parent), overwrite=True)
        )


def test_another_datasets_export_and_the_working_directory_are_kept(web, tmp_path, monkeypatch):
    folder, _ = exported(web, "arrow")
    with PackedDatasetBuilder(web.with_name("code"), tokenizer=MISTRAL) as builder:
        builder.add([1, 100, 2])
    with pytest.raises(DistPrepError, match="holds an export of web"):
        exported(web.with_name("code"), "arrow", overwrite=True)
    files = contents(exported(web.with_name("code"), "olmo", eod_id=2)[0])
    assert files["part-0-00000.npy"] == struct.pack("<3H", 1, 100, 2)  # its own EOD is not doubled
    monkeypatch.chdir(folder)
    with pytest.raises(DistPrepError, match="holds the working directory"):
        exported(web, "arrow", overwrite=True)
