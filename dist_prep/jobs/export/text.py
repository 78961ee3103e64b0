"""Exports of text: the documents with their kept fields, or preference pairs for `DPOTrainer`.

data/train-00000-of-00002.parquet        data/validation-00000-of-00001.parquet
data/lang=en/train-00000-of-00001.jsonl.zst
"""

import json
import os
import sys
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise, starmap
from typing import Any, NamedTuple
from urllib.parse import quote

import numpy as np

from dist_prep.cluster.comm import Communicator
from dist_prep.cluster.phase import Phase, Tick, on_root
from dist_prep.columns.documents import Documents, Per, join_documents
from dist_prep.columns.ragged import edges, gather
from dist_prep.columns.texts import Texts
from dist_prep.datasets.dataset import Dataset
from dist_prep.datasets.group.opening import Group, Member
from dist_prep.encoders.load import open_tokenizer
from dist_prep.errors import require
from dist_prep.inputs.fields import HIVE_NULL
from dist_prep.inputs.readers.converting import json_line
from dist_prep.inputs.stored_texts import StoredTexts
from dist_prep.jobs.export.field_columns import field_columns, field_types, write_tables
from dist_prep.jobs.export.folders import Folder, make_room, publish
from dist_prep.jobs.export.settings import ExportSettings, ExportSummary
from dist_prep.jobs.inspect.verify import check_blocks
from dist_prep.output.life_cycle import is_done
from dist_prep.output.notes import digest
from dist_prep.output.work_folder import Workspace
from dist_prep.recipe.recorded import refuse_masked, stored_texts, tokenizer_files
from dist_prep.storage import receipt
from dist_prep.storage.files import write_stream
from dist_prep.storage.receipt import Receipt

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

FORMATS = ("jsonl", "parquet")
_FILE_TOKENS = 1 << 25  # about 130 MB of text
_SPLITS = {"train": "train", "valid": "validation"}
Rows = tuple[dict[str, Texts], list[dict[str, Any]]]  # the columns of text, and the kept fields


class _File(NamedTuple):
    name: str  # below the export's folder
    datasets: tuple[Dataset, ...]  # one, or the two of pairs
    documents: range
    side: str


def _hive_folder(member: Member) -> str:
    assert member.partition and member.manifest and member.manifest.options
    expression, value = member.manifest.options["partition_by"], json.loads(member.partition)
    spelled = value if isinstance(value, str) else member.partition
    name = expression if expression.isidentifier() and expression[0] != "_" else "partition"
    return f"{name}={HIVE_NULL if value is None else quote(spelled, safe='', errors='replace')}/"


def _files(group: Group, ending: str, multiple: int) -> Iterator[_File]:
    tables: Sequence[tuple[Member, ...]]
    if group.is_pairs:
        tables = [*group.pairs("train"), *group.pairs("valid")]
    else:
        tables = [
            (each,) for each in (group.with_holdouts if group.is_one else group.of_one_key(None))
        ]
    for members in tables:
        first, size = members[0], members[0].dataset.size
        count = multiple * -(-size.tokens // (multiple * _FILE_TOKENS))
        cuts = {first.dataset.document_at(size.tokens * n // count) for n in range(1, count)}
        spans = list(pairwise(sorted({0, *cuts, size.documents})))
        folder = "data/" + (_hive_folder(first) if first.partition and not group.is_one else "")
        for number, span in enumerate(spans):
            name = f"{folder}{_SPLITS[first.side]}-{number:05d}-of-{len(spans):05d}.{ending}"
            yield _File(name, tuple(each.dataset for each in members), range(*span), first.side)


def _sides_as_text(documents: Documents, texts: StoredTexts) -> tuple[list[str], list[str]]:
    """The prompts, and the answers up to their last trained token."""
    bounds, trained = documents.bounds()[Per.TOKEN], np.flatnonzero(documents["mask"])
    starts, stops = texts.marks.bodies(bounds, documents["tokens"].take)
    first = trained[trained.searchsorted(bounds[:-1])]
    last = trained[trained.searchsorted(bounds[1:]) - 1]
    prompts, whole = (
        texts.speller.texts(
            gather(documents["tokens"], starts, ends - starts), edges(ends - starts)
        )
        for ends in (np.maximum(first, starts), np.minimum(last + 1, stops))
    )
    return list(prompts), [text[len(prompt) :] for prompt, text in zip(prompts, whole, strict=True)]


def _rows(file: _File, texts: StoredTexts, bos: str, tick: Tick) -> Iterator[Rows]:
    for start, stop in file.datasets[0].in_spans(file.documents):
        sides = [join_documents(list(each.batches(start, stop))) for each in file.datasets]
        if len(sides) == 1:
            columns = {"text": texts.of(sides[0])}
        else:
            (prompts, chosen), (_, rejected) = (_sides_as_text(each, texts) for each in sides)
            prompts = [each.removeprefix(bos) for each in prompts]  # the trainer adds its own
            columns = dict(
                zip(
                    ("prompt", "chosen", "rejected"),
                    map(Texts.of, (prompts, chosen, rejected)),
                    strict=True,
                )
            )
        yield columns, file.datasets[0].fields(start, stop)
        tick(sides[0]["tokens"].nbytes)


def _write_jsonl(path: str, batches: Iterator[Rows]) -> None:
    compressor = zstd.ZstdCompressor(
        options={
            zstd.CompressionParameter.compression_level: 1,
            zstd.CompressionParameter.checksum_flag: 1,
        }
    )

    def blocks() -> Iterator[bytes]:
        for columns, records in batches:
            for name, texts in columns.items():
                for record, text in zip(records, texts, strict=True):
                    record[name] = text
            yield compressor.compress(b"".join(map(json_line, records)))
        yield compressor.flush()

    write_stream(path, blocks())


def _write_parquet(path: str, batches: Iterator[Rows], types: dict[str, str]) -> None:
    import pyarrow as arrow

    def table(columns: dict[str, Texts], records: list[dict[str, Any]]) -> Any:
        arrays = {
            name: arrow.LargeStringArray.from_buffers(
                len(each), arrow.py_buffer(each.edges), arrow.py_buffer(each.data)
            )
            for name, each in columns.items()
        }
        return arrow.table(
            arrays | field_columns(records, {n: t for n, t in types.items() if n not in arrays})
        )

    write_tables(path, starmap(table, batches))


def _texts_of(group: Group, s: ExportSettings) -> tuple[StoredTexts, str]:
    """And the BOS with which a chat template starts a prompt, if the tokenizer adds one too."""
    dataset = group.members[0].dataset
    if not group.is_pairs:
        refuse_masked(dataset)
    files, bos = tokenizer_files(dataset, s.tokenizer), ""
    if group.is_pairs:
        tokenizer = open_tokenizer(files, True)
        added = tokenizer.template()[0] if files.kind == "tokenizers" else []
        bos = "".join(tokenizer.spelling(each) or "" for each in added)
    return stored_texts(dataset, files, group.path, s.eod_id), bos


def export_text(comm: Communicator, s: ExportSettings, group: Group, output: str) -> ExportSummary:
    """Collective."""
    is_jsonl, name = s.format == "jsonl", os.path.basename(group.path)
    with Phase(comm, "plan"):
        if not is_jsonl:
            require("pyarrow.parquet", "arrow", f"--format {s.format}")
    texts, bos = on_root(comm, "plan", partial(_texts_of, group, s))
    files = on_root(
        comm,
        "plan",
        lambda: list(_files(group, "jsonl.zst" if is_jsonl else "parquet", s.shards or 1)),
    )
    datasets = list({each.prefix: each for file in files for each in file.datasets}.values())
    job = on_root(
        comm,
        "plan",
        lambda: digest(
            [e.identity() for e in datasets], s.format, s.shards, s.eod_id, texts.files.sha256
        ).hex(),
    )
    tokens, records = sum(each.size.tokens for each in datasets), [receipt.of_folder(output)]
    notes = (
        ["DPOTrainer takes only text, so these are texts, which it tokenizes again"]
        if group.is_pairs
        else []
    )
    with Workspace(comm, output, records) as work:
        folder = Folder(work, output)
        if on_root(comm, "plan", lambda: is_done(work, records, job, overwrite=s.overwrite)):
            return ExportSummary(len(files), tokens, "text", [], already_complete=True)
        on_root(comm, "plan", lambda: make_room(work, [folder], name, overwrite=s.overwrite))
        check_blocks(comm, [each for each in datasets if each.manifest], ids=False)
        write = (
            _write_jsonl if is_jsonl else partial(_write_parquet, types=field_types(comm, datasets))
        )
        with Phase(comm, "write", tokens * datasets[0].dtype.itemsize) as phase:
            for file in files[comm.rank :: comm.size]:
                os.makedirs(
                    os.path.dirname(path := os.path.join(folder.staged, file.name)), exist_ok=True
                )
                write(path, _rows(file, texts, bos, phase.tick))
                folder.send()
        folder.gather_sent()
        splits = {file.name: file.side for file in files}
        on_root(
            comm,
            "publish",
            lambda: folder.finish(Receipt(folder.sent, job=job, dataset=name, splits=splits)),
        )
        on_root(comm, "publish", lambda: publish(work, overwrite=s.overwrite))
    return ExportSummary(len(files), tokens, "text", notes)
