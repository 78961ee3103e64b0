"""The same documents in every form that the loader reads, and ways to draw rows from loaders."""

import json
import pickle
import struct

import numpy as np
import pyarrow
from pyarrow import parquet

from dist_prep import encode
from dist_prep.loader import Loader, Source
from tests.helpers import MISTRAL, expected, real_texts, write_jsonl

TEXTS = real_texts(250, 200)
DOCUMENTS = []  # filled by `write_sources`, once the tokenizers are there
CASES = [
    (kind, packing)
    for kind in ("ours", "pair", "arrow", "jsonl", "parquet")
    for packing in ("concat", "pad", "best-fit")
] + [("lit", "concat"), ("pkl", "concat"), ("mix", "concat")]


class Numbered(Source):
    def __init__(self, count, first=0):
        self.numbers = range(first, first + count)

    def __len__(self):
        return len(self.numbers)

    def __getitem__(self, document):
        return [self.numbers[document]] * 2


def write_sources(root):
    DOCUMENTS[:] = expected(TEXTS)
    stream = [token for document in DOCUMENTS for token in document]
    half = len(stream) // 2
    write_jsonl(root / "jsonl" / "a.jsonl", TEXTS[:70])
    write_jsonl(root / "jsonl" / "deep" / "b.jsonl", TEXTS[70:])
    parquet.write_table(pyarrow.table({"text": TEXTS}), root / "parquet", row_group_size=100)
    encode(root / "jsonl", root / "ours", tokenizer=MISTRAL)
    for folder in ("pair", "lit", "arrow/meta", "arrow/set", "rows"):
        (root / folder).mkdir(parents=True)
    for n, texts in enumerate([TEXTS[:100], TEXTS[100:]]):  # two pairs with no manifest
        encode(write_jsonl(root / f"{n}.jsonl", texts), root / f"p{n}", tokenizer=MISTRAL)
        for ending in (".bin", ".idx"):
            (root / f"p{n}{ending}").rename(root / "pair" / f"p{n}{ending}")
    for n, tokens in enumerate([stream[:half], stream[half:]]):
        head = struct.pack("<7sQBQ", b"LITPKDS", 1, 8, len(tokens))
        (root / "lit" / f"x_{n:010}.bin").write_bytes(head + np.array(tokens, "<u2").tobytes())
        packed = [tokens[at : at + 50] for at in range(0, len(tokens), 50)]
        (root / "rows" / f"{n}.pkl").write_bytes(pickle.dumps(packed))
    (root / "pkl.json").write_text(json.dumps(["rows/0.pkl", "rows/1.pkl"]))
    (root / "arrow" / "meta" / "combined_counts.csv").write_text(
        "dataset/filename,documents,tokens"
    )
    schema = pyarrow.schema([("tokens", pyarrow.uint32())])
    for n, documents in enumerate([DOCUMENTS[:100], DOCUMENTS[100:]]):
        with pyarrow.ipc.new_file(str(root / "arrow" / "set" / f"{n}.arrow"), schema) as writer:
            for document in documents:
                writer.write(pyarrow.record_batch([document], schema=schema))
    sources = {name: root / name for name in ("ours", "pair", "lit", "arrow", "jsonl", "parquet")}
    mix = {"tokens": sources["ours"], "text": sources["jsonl"]}
    return sources | {"pkl": root / "pkl.json", "mix": mix, "root": root}


def loader(sources, **options):
    defaults = {"seq_len": 32, "batch_size": 3, "tensors": "numpy", "lanes": 12}
    return Loader(sources, **{"tokenizer": MISTRAL, **defaults, **options})


def ranks(world, sources, **options):
    return [loader(sources, rank=rank, world_size=world, **options) for rank in range(world)]


def rows(batches):
    """(inputs, labels, positions) by sample id, without filler."""
    names = ("input_ids", "labels", "position_ids")
    return {
        int(number): tuple(batch[name][row].tolist() for name in names)
        for batch in batches
        for row, number in enumerate(batch["sample_ids"])
        if number >= 0
    }


def take(loaders, samples):
    """The rows of as many global steps as `samples` needs, checking which rank gets each."""
    found = {}
    for each in loaders:
        batches, mine = iter(each), {}
        while len(mine) * each.world_size < samples:
            mine |= rows([next(batches)])
        batches.close()
        assert all(number % each.world_size == each.rank for number in mine)
        found |= mine
    return dict(sorted(found.items()))


def unpadded(batches):
    return [[token for token in labels if token != -100] for _, labels, _ in rows(batches).values()]
