"""The export job. Each file is a pure function of the dataset, so any rank can write any."""

import os
import re
import time
from dataclasses import dataclass

import numpy as np

from dist_prep.cluster.comm import Communicator
from dist_prep.cluster.phase import Phase, on_root
from dist_prep.errors import DistPrepError, UsageError
from dist_prep.formats.dataset import Dataset
from dist_prep.formats.manifest import read_run
from dist_prep.formats.megatron import NARROW_VOCAB
from dist_prep.jobs.export.accessory import Accessory
from dist_prep.jobs.export.fms import Arrow
from dist_prep.jobs.export.lit import Lit
from dist_prep.jobs.export.llmc import Llmc
from dist_prep.jobs.export.nanotron import Nanotron
from dist_prep.jobs.export.olmo import Olmo
from dist_prep.jobs.export.streaming import Litdata, Mds
from dist_prep.jobs.export.token_stream import TokenStream
from dist_prep.jobs.export.trainer import Request, Trainer
from dist_prep.jobs.export.upload import files_under, upload
from dist_prep.jobs.options import as_output
from dist_prep.jobs.output.workspace import Workspace
from dist_prep.jobs.verify import check_blocks
from dist_prep.recipe.marks import Marks
from dist_prep.recipe.recorded import recorded_template, warn_of_inner_templates
from dist_prep.storage import store, writing
from dist_prep.storage.files import sync_folder
from dist_prep.storage.paths import common_folder


@dataclass(frozen=True)
class ExportSettings:
    prefix: str
    format: str
    output: str
    seq_len: int = 2048
    shards: int | None = None
    eod_id: int | None = None
    tokenizer: str | None = None
    overwrite: bool = False


@dataclass(frozen=True)
class ExportSummary:
    files: int
    tokens: int
    dtype: str
    notes: list[str]
    seconds: dict[str, float]


TRAINERS: dict[str, type[Trainer]] = {
    "lit": Lit,
    "accessory": Accessory,
    "arrow": Arrow,
    "nanotron": Nanotron,
    "llmc": Llmc,
    "olmo": Olmo,
}
_BY_LIBRARIES: dict[str, type[Trainer]] = {"litdata": Litdata, "mds": Mds}


def _request(dataset: Dataset, s: ExportSettings) -> Request:
    facts, eod = dataset.manifest and dataset.manifest.tokenizer, s.eod_id
    if not dataset.size.tokens:
        raise DistPrepError(f"{dataset.prefix}: holds no tokens.")
    if dataset.masked and not TRAINERS[s.format].carries_mask:
        able = " or ".join(name for name, each in TRAINERS.items() if each.carries_mask)
        raise DistPrepError(
            f"{dataset.prefix}: has a loss mask, which the format {s.format} cannot hold. Use "
            f"--format {able}."
        )
    if facts and facts.eod is not None:
        if eod not in (None, facts.eod):
            raise UsageError(f"--eod-id is {eod}, but the dataset's EOD is {facts.eod}. Drop it.")
        eod = facts.eod
    ended = bool(facts and facts.eod is not None)
    if not ended and not (dataset.manifest and dataset.manifest.marks_known):
        ended = eod == int(dataset.tokens(dataset.size.tokens - 1, dataset.size.tokens)[0])
    stored = Marks.of(facts.bos if facts else None, eod if ended else None)
    if template := recorded_template(dataset, s.tokenizer):
        warn_of_inner_templates(dataset)
        stored = stored.outside(template)
    vocab_size = NARROW_VOCAB - 1 if dataset.dtype.itemsize <= 2 else 2**31
    vocab_size = facts.vocab_size if facts else vocab_size
    if eod is not None and not 0 <= eod < (vocab_size if facts else max(vocab_size, 1 << 16)):
        raise UsageError(f"--eod-id {eod} is not an id of this dataset's tokenizer.")
    tokenizer = read_run(dataset.prefix).get("tokenizer")
    if isinstance(tokenizer, str) and os.path.isabs(tokenizer) and not os.path.isdir(tokenizer):
        tokenizer = os.path.dirname(tokenizer)  # transformers takes a folder, not a file
    elif isinstance(tokenizer, str) and not os.path.isabs(tokenizer) and "@" in tokenizer:
        tokenizer = None  # nor ID@REVISION, and the id alone may be another tokenizer
    name = os.path.basename(dataset.prefix)
    return Request(name, s.seq_len, s.shards, vocab_size, stored, eod, s.tokenizer or tokenizer)


def _check_folder(folder: str, trainer: Trainer, overwrite: bool) -> None:
    """An export replaces the whole folder, so that must hold nothing else."""
    if os.path.lexists(folder) and not os.path.isdir(folder):
        raise DistPrepError(f"{folder}: is not a folder. Choose another -o.")
    if common_folder([folder, os.getcwd()]) == folder:
        raise UsageError(f"{folder}: holds the working directory. Give -o a new folder.")
    ours = re.compile(trainer.NAMES.replace("NAME", re.escape(trainer.request.name)))
    for name in files_under(folder):
        if not ours.fullmatch(name):
            raise DistPrepError(
                f"{folder}: holds {os.path.basename(name)}, which is not part of this export. Use "
                "a new folder."
            )
        if not overwrite:
            raise DistPrepError(f"{folder}: holds an export. Pass --overwrite to replace it.")


def _cut(comm: Communicator, trainer: Trainer) -> list[int]:
    with Phase(comm, "plan") as phase:
        cuts = trainer.token_cuts()
        files, count = len(cuts) - 1, trainer.stream.count
        documents = np.zeros(files + 1, np.int64)
        if trainer.by_document and count < files:
            raise UsageError(
                f"{count:,} documents are too few for {files:,} files. Lower --shards."
            )
        for number in comm.share(files) if trainer.by_document else ():
            documents[number] = number and trainer.stream.document_at(cuts[number])[0]
            phase.tick()
    if not trainer.by_document:
        return cuts
    # Give every file a document, even where one document spans several cuts.
    steps = np.arange(files + 1)
    spare = np.minimum(np.maximum.accumulate(comm.reduce(documents) - steps), count - files)
    return [*(spare + steps)[:-1].tolist(), count]


def run_export(comm: Communicator, s: ExportSettings) -> ExportSummary:
    """Collective."""
    started, output = time.monotonic(), as_output(s.output, folder=True, buckets=True)

    def prepare() -> tuple[Dataset, Request]:
        return (dataset := Dataset(s.prefix)), _request(dataset, s)

    dataset, request = on_root(comm, "plan", prepare)
    trainer = (TRAINERS | _BY_LIBRARIES)[s.format](request)
    trainer.stream = stream = TokenStream(
        comm, dataset, request.stored, trainer.marks(), trainer.dtype()
    )
    trainer.cuts = _cut(comm, trainer)
    sizes = np.zeros((len(trainer.cuts) - 1, 2), np.int64)
    with Workspace(comm, output) as work:
        folder, phase = (
            work.staged(output),
            Phase(comm, "write", stream.size * stream.dtype.itemsize),
        )

        folder, unfinished = folder + f"-{comm.rank}" * work.remote, work.shared + "/unfinished"

        def create() -> None:
            _check_folder(output, trainer, s.overwrite or store.is_file(unfinished))
            work.warn_if_short(phase.total, 0)
            if work.remote:  # a bucket cannot swap folders, so no old file may stay among the new
                writing.put(unfinished, b"")
                writing.delete(f"{output}/{name}" for name in files_under(output))
            else:
                os.mkdir(folder)

        def publish() -> None:
            trainer.finish(folder, sizes)
            if work.remote:
                upload(folder, output)
                return writing.delete([unfinished])
            for parent, _, _ in os.walk(folder):
                sync_folder(parent)
            _check_folder(output, trainer, s.overwrite)
            return work.publish([], overwrite=s.overwrite)

        on_root(comm, "plan", create)
        if on_root(comm, "plan", lambda: bool(dataset.origins())):
            check_blocks(comm, [dataset], ids=False)  # the export will have no checksums
        with phase:
            os.makedirs(folder, exist_ok=True)
            for number in range(comm.rank, len(sizes), comm.size):
                sizes[number] = trainer.write(folder, number, phase.tick)
                if work.remote:
                    upload(folder, output)
        sizes = comm.reduce(sizes)
        trainer.listed = {
            n: each for some in comm.gather(trainer.listed) for n, each in some.items()
        }
        on_root(comm, "publish", publish)
    seconds = {**comm.seconds, "total": time.monotonic() - started}
    notes = list(trainer.notes(sizes))
    if not request.stored.after and stream.size > dataset.size.tokens:
        notes.append(f"the documents had no EOD, so each was given the id {request.eod}")
    return ExportSummary(len(sizes), stream.size, stream.dtype.name, notes, seconds)
