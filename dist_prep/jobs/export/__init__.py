"""The export job. Each file is a pure function of the dataset, so any rank can write any."""

import os
import time
from dataclasses import asdict, replace
from functools import partial

import numpy as np

from dist_prep.arrays import Array
from dist_prep.cluster.comm import Communicator
from dist_prep.cluster.phase import Phase, on_root
from dist_prep.columns.marks import Marks
from dist_prep.datasets.dataset import Dataset
from dist_prep.datasets.group import names
from dist_prep.datasets.group.opening import member_of, open_group
from dist_prep.errors import DistPrepError, UsageError
from dist_prep.formats.megatron import NARROW_VOCAB
from dist_prep.jobs.export import text
from dist_prep.jobs.export.accessory import Accessory
from dist_prep.jobs.export.fms import Arrow
from dist_prep.jobs.export.folders import Folder, make_room, publish
from dist_prep.jobs.export.hf import Hf
from dist_prep.jobs.export.lit import Lit
from dist_prep.jobs.export.llmc import Llmc
from dist_prep.jobs.export.nanogpt import Nanogpt
from dist_prep.jobs.export.nanotron import Nanotron
from dist_prep.jobs.export.olmo import Olmo
from dist_prep.jobs.export.settings import ExportSettings, ExportSummary
from dist_prep.jobs.export.streaming import Litdata, Mds
from dist_prep.jobs.export.token_stream import TokenStream
from dist_prep.jobs.export.trainer import Request, Trainer
from dist_prep.jobs.inspect.verify import check_blocks
from dist_prep.jobs.paths import as_output
from dist_prep.output.life_cycle import is_done
from dist_prep.output.notes import digest
from dist_prep.output.work_folder import Workspace
from dist_prep.recipe.recorded import recorded_template, warn_of_inner_templates
from dist_prep.storage import receipt
from dist_prep.storage.receipt import Receipt, read_receipt

TRAINERS: dict[str, type[Trainer]] = {
    "lit": Lit,
    "accessory": Accessory,
    "arrow": Arrow,
    "nanotron": Nanotron,
    "llmc": Llmc,
    "nanogpt": Nanogpt,
    "olmo": Olmo,
    "hf": Hf,
    "litdata": Litdata,
    "mds": Mds,
}


def _request(dataset: Dataset, s: ExportSettings) -> Request:
    facts, eod = dataset.manifest and dataset.manifest.tokenizer, s.eod_id
    if not dataset.size.tokens:
        raise DistPrepError(f"{dataset.prefix}: holds no tokens.")
    if dataset.masked and not TRAINERS[s.format].carries_mask:
        able = " or ".join(name for name, each in TRAINERS.items() if each.carries_mask)
        raise DistPrepError(
            f"{dataset.prefix}: has a loss mask, which the readers of the format {s.format} do "
            f"not use, so they would train on every token. Use --format {able}, or the loader."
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
    tokenizer = dataset.run.tokenizer_source.name or None
    if isinstance(tokenizer, str) and os.path.isabs(tokenizer) and not os.path.isdir(tokenizer):
        tokenizer = os.path.dirname(tokenizer)  # transformers takes a folder, not a file
    elif isinstance(tokenizer, str) and not os.path.isabs(tokenizer) and "@" in tokenizer:
        tokenizer = None  # nor ID@REVISION, and the id alone may be another tokenizer
    name = os.path.basename(dataset.prefix)
    return Request(name, s.seq_len, s.shards, vocab_size, stored, eod, s.tokenizer or tokenizer)


def _requests(s: ExportSettings, output: str) -> list[tuple[Dataset, Request, str]]:
    """The dataset and any holdout of it, each with what is asked and the folder to write."""
    dataset = Dataset(s.prefix)
    request = _request(dataset, s)
    if dataset.manifest and dataset.manifest.is_held_out:
        return [(dataset, replace(request, role="valid"), output)]
    if not (holdout := member_of(dataset).holdout()):
        return [(dataset, request, output)]
    valid = holdout.dataset
    for_valid = replace(_request(valid, s), role="valid", shards=None)
    if TRAINERS[s.format].holds_validation:
        second = valid, replace(for_valid, name=request.name), output
    else:  # its reader takes a whole folder
        second = valid, for_valid, names.held_out(output)
    return [(dataset, replace(request, role="train"), output), second]


def _records(output: str) -> list[str]:
    """An old holdout goes with its export, since it could overlap the next one."""
    beside = receipt.of_folder(names.held_out(output))
    found = read_receipt(beside)
    is_holdout = found is not None and found.holdout_of == os.path.basename(output)
    return [receipt.of_folder(output), *([beside] if is_holdout else [])]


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


def _planned(comm: Communicator, kind: str, dataset: Dataset, request: Request) -> Trainer:
    trainer = TRAINERS[kind](request)
    trainer.stream = TokenStream(comm, dataset, request.stored, trainer.marks(), trainer.dtype())
    trainer.check(comm)
    trainer.cuts = _cut(comm, trainer)
    return trainer


def _write(phase: Phase, trainer: Trainer, folder: Folder) -> Array:
    """Returns the documents and tokens of each file. Collective."""
    comm, dataset = phase.comm, trainer.stream.dataset
    sizes = np.zeros((len(trainer.cuts) - 1, 2), np.int64)
    if on_root(comm, "plan", lambda: bool(dataset.origins())):
        check_blocks(comm, [dataset], ids=False)  # the export will have no checksums
    with phase:
        os.makedirs(folder.staged, exist_ok=True)
        for number in range(comm.rank, len(sizes), comm.size):
            sizes[number] = trainer.write(folder.staged, number, phase.tick)
            folder.send()
    trainer.listed = {n: each for some in comm.gather(trainer.listed) for n, each in some.items()}
    folder.gather_sent()
    return comm.reduce(sizes)


def _export_tokens(comm: Communicator, s: ExportSettings, output: str) -> ExportSummary:
    """Collective."""
    requests = on_root(comm, "plan", partial(_requests, s, output))
    trainers = [_planned(comm, s.format, dataset, request) for dataset, request, _ in requests]
    paths, main = [path for _, _, path in requests], trainers[0]
    records = on_root(comm, "plan", partial(_records, output))
    records = list(dict.fromkeys([*records, *map(receipt.of_folder, paths)]))
    sources = on_root(comm, "plan", lambda: [dataset.identity() for dataset, _, _ in requests])
    job = digest(sources, s.format, [asdict(request) for _, request, _ in requests]).hex()
    phase = Phase(comm, "write", sum(t.stream.size * t.stream.dtype.itemsize for t in trainers))
    with Workspace(comm, output, records) as work:
        folders = {path: Folder(work, path) for path in paths}

        def is_complete() -> bool:
            if is_done(work, list(map(receipt.of_folder, folders)), job, overwrite=s.overwrite):
                return True
            make_room(
                work, list(folders.values()), main.request.name, main.listing, overwrite=s.overwrite
            )
            work.warn_if_short(phase.total, 0)
            return False

        def finish() -> None:
            # The training set comes last, since its list of files may name the holdout's too.
            for trainer, path, each in reversed(list(zip(trainers, paths, sizes, strict=True))):
                trainer.finish(folders[path].staged, each)
            padding = {name: n for trainer in trainers for name, n in trainer.padding().items()}
            for path, folder in reversed(folders.items()):
                splits: dict[str, str] = {}
                for trainer, own in zip(trainers, paths, strict=True):
                    if own == path:
                        splits |= trainer.splits()
                validates = None if path == output else os.path.basename(output)
                facts = Receipt(
                    folder.sent,
                    job=job,
                    splits=splits or None,
                    dataset=main.request.name,
                    eod=main.request.eod,
                    holdout_of=validates,
                    padding=padding or None,
                )
                folder.finish(facts)
            publish(work, overwrite=s.overwrite)

        if on_root(comm, "plan", is_complete):
            files, stream = len(main.cuts) - 1, main.stream
            return ExportSummary(files, stream.size, stream.dtype.name, [], already_complete=True)
        sizes = [_write(phase, t, folders[path]) for t, path in zip(trainers, paths, strict=True)]
        on_root(comm, "publish", finish)
    stream, notes = main.stream, list(main.notes(sizes[0]))
    if not main.request.stored.after and stream.size > stream.dataset.size.tokens:
        notes.append(f"the documents had no EOD, so each was given the id {main.request.eod}")
    for holdout in trainers[1:]:
        notes.append(
            f"the validation set is the holdout, {holdout.stream.size:,} tokens, in {paths[1]}"
        )
        notes += holdout.validation_notes()
    return ExportSummary(len(sizes[0]), stream.size, stream.dtype.name, notes)


def run_export(comm: Communicator, s: ExportSettings) -> ExportSummary:
    """Collective."""
    started, output = time.monotonic(), as_output(s.output, folder=True, buckets=True)
    group = on_root(comm, "plan", partial(open_group, s.prefix))
    if s.format in text.FORMATS or (group.is_pairs and s.format == "hf"):
        summary = text.export_text(comm, s, group, output)
    else:
        summary = _export_tokens(comm, s, output)
    return replace(summary, seconds={**comm.seconds, "total": time.monotonic() - started})
