"""The training loader."""

import itertools
import json
import logging
import multiprocessing
import time
import warnings
from pathlib import Path

import numpy as np

from benchmarks.common import CORPUS, MISTRAL, WORK, compare, encode, in_turn, note, tenfold
from benchmarks.inputs import large_row_groups
from dist_prep import TokenDataset
from dist_prep.loader import Loader, open_source, pack

SEQ_LEN, ROWS = 2048, 8000


def megatrons_dataset(prefix):
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    from megatron.core.datasets.gpt_dataset import GPTDataset, GPTDatasetConfig
    from megatron.core.datasets.indexed_dataset import IndexedDataset
    from megatron.core.datasets.utils import Split
    from megatron.core.tokenizers import MegatronTokenizer

    metadata = {"library": "sentencepiece"}
    config = GPTDatasetConfig(
        random_seed=0,
        sequence_length=SEQ_LEN,
        tokenizer=MegatronTokenizer.from_pretrained(str(MISTRAL), metadata_path=metadata),
        reset_position_ids=True,
        reset_attention_mask=False,
        eod_mask_loss=False,
        create_attention_mask=False,
        path_to_cache=str(WORK / "megatron"),
    )
    documents = IndexedDataset(prefix)
    numbers = np.arange(len(documents), dtype=np.int32)
    return GPTDataset(documents, prefix, numbers, None, Split.train, config)


def timed(items, count):
    started = time.perf_counter()
    for _ in itertools.islice(items, count):
        pass
    return time.perf_counter() - started


def private_mb():
    status = Path("/proc/self/status").read_text()
    return int(status.partition("RssAnon:")[2].split()[0]) * 1024 / 1e6


def resume(source, steps, options):
    """In a new process: (seconds from opening to the first batch, state bytes, private MB)."""
    options = {"seq_len": SEQ_LEN, "tensors": "numpy", **options}
    old = Loader(source, **options)
    if "tokenizer" in options:
        timed(old, 20)
    else:
        old.seek(10**12)
    state, started = old.state_dict(), time.perf_counter()
    del old
    loader = Loader(source, **options)
    loader.load_state_dict(state)
    batches = iter(loader)
    next(batches)
    seconds = time.perf_counter() - started
    timed(batches, steps)
    return seconds, len(json.dumps(state)), private_mb()


def report_resume(label, source, steps, **options):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        figures = pool.apply(resume, (str(source), steps, options))
    note(label, "first batch in {:.3f} s, state {:,} B, {:.0f} MB private".format(*figures))


def loader():
    """one process at seq_len 2048; here MB/s are millions of tokens a second"""
    encode(CORPUS)
    prefix = str(WORK / "out")
    theirs = megatrons_dataset(prefix)
    samples = map(theirs.__getitem__, itertools.cycle(range(len(theirs))))
    ours = iter(Loader(prefix, seq_len=SEQ_LEN, batch_size=8))
    results = in_turn(5, ours=lambda: timed(ours, ROWS // 8), theirs=lambda: timed(samples, ROWS))
    compare("against GPTDataset with reset_position_ids", *results.values(), ROWS * SEQ_LEN)

    rows = pack(open_source(prefix), "best-fit", seq_len=SEQ_LEN)
    lengths = list(map(len, TokenDataset(prefix)))
    pieces = [piece for row in rows for piece in row.pieces]
    cut = sum(stop - start < lengths[n] <= SEQ_LEN for n, start, stop in pieces)
    padded = 1 - sum(lengths) / (len(rows) * SEQ_LEN)
    note("best-fit", f"{padded:.4%} padded; {cut} documents that fit a row were cut")

    for label, source in [("corpus", None), ("ten times as much", tenfold())]:
        if source:
            encode(source)
        for packing in ("concat", "pad"):
            report_resume(
                f"resume at sample 10^12: {packing}, {label}", prefix, 3000, packing=packing
            )
    for label, source in [("JSONL", CORPUS), ("a 1 GB row group", large_row_groups())]:
        report_resume(f"resume on raw text, all 96 lanes: {label}", source, 200, tokenizer=MISTRAL)


BENCHMARKS = [loader]
