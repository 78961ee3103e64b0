"""The shuffle job: JSONL in, one shuffled JSONL and its index out."""

import os
import shutil
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import xxhash

from dist_prep.arrays import Array
from dist_prep.cluster.comm import Communicator
from dist_prep.cluster.exchange import Bucket, Exchange
from dist_prep.cluster.items import ITEM_COST, Items
from dist_prep.cluster.launch import adopt
from dist_prep.cluster.phase import Phase, on_root
from dist_prep.cluster.shared import write_shared
from dist_prep.columns.ragged import edges
from dist_prep.errors import InputError, UsageError
from dist_prep.inputs import jsonl_index, shuffle_mark
from dist_prep.inputs.batch import LineBatch, ValueBatch
from dist_prep.inputs.catalog import Catalog
from dist_prep.inputs.chunks import ChunkReader, chunks_of
from dist_prep.inputs.counting import count_all
from dist_prep.inputs.indexing import with_sound_indexes
from dist_prep.inputs.jsonl_index import Stamp
from dist_prep.inputs.readers import Reading
from dist_prep.inputs.readers.jsonl import lines_placed
from dist_prep.inputs.survey import list_inputs, members_chosen
from dist_prep.jobs.paths import (
    as_folder,
    as_output,
    as_paths,
    as_root,
)
from dist_prep.options import DECLARED, MAX_RECORD, MEMORY
from dist_prep.options.parsing import parse_options
from dist_prep.output.life_cycle import is_done, replacement_test
from dist_prep.output.work_folder import Workspace, already_there
from dist_prep.permutation import Permutation
from dist_prep.recipe.steps import reading_for
from dist_prep.storage import receipt, store
from dist_prep.storage.files import File, Write, write_file
from dist_prep.storage.paths import StrPath, real


@dataclass(frozen=True)
class ShuffleSettings:
    inputs: tuple[str, ...]
    output: str
    seed: int
    memory: int
    scratch: str | None
    reading: Reading
    data_root: str | None
    overwrite: bool
    merge: str

    def __post_init__(self) -> None:
        if self.output.lower().endswith((".gz", ".zst", ".xz", ".bz2", ".parquet", ".idx")):
            raise UsageError(
                f"-o {self.output}: shuffle writes plain JSONL. End the name in .jsonl."
            )


@dataclass(frozen=True)
class ShuffleSummary:
    records: int
    size: int  # bytes
    seconds: dict[str, float]  # by phase, and the "total"
    already_complete: bool


def _stamp(file: File) -> Stamp:
    now = file.status()
    return Stamp(now.size, now.mtime_ns, jsonl_index.sample_hash(file, now.size))


def _inputs_from(output: str, catalog: Catalog) -> dict[str, int]:
    """The inputs' sizes, by their paths from the output's folder."""
    folder, real_folder = os.path.dirname(output), cache(real)

    def relative(path: str) -> str:
        parent, name = os.path.split(path)
        return (
            path if store.is_far(path) else os.path.relpath(f"{real_folder(parent)}/{name}", folder)
        )

    return {relative(item.path): item.stamp.size for item in catalog}


def _finished(
    work: Workspace, settings: ShuffleSettings, catalog: Catalog, job: str
) -> tuple[int, int] | None:
    """(records, size) if this job has run already. Refuses to replace what it must not."""
    output, index = settings.output, settings.output + ".idx"
    work.ownership.check([output, index, receipt.of_file(output)])
    if settings.overwrite or not os.path.isfile(output):
        return None
    mark = shuffle_mark.read(output, os.path.getsize(output))
    old_job = (mark and mark.job) or ""
    old_inputs = (mark and mark.shuffled_from) or {}
    in_place = old_inputs.keys() <= _inputs_from(output, catalog).keys()
    if (
        in_place
        and os.path.isfile(index)
        and is_done(work, [receipt.of_file(output)], job, overwrite=False)
    ):
        stamp = _stamp(File(output))
        if (records := jsonl_index.fresh_records(File(index), stamp)) is not None:
            return records, stamp.size
    inputs, _, seed = old_job.partition(" ")
    changes = []
    if seed not in ("", str(settings.seed)):
        changes.append(f"--seed was {seed}, and is {settings.seed}")
    if not job.startswith(inputs) or not in_place:
        changes.append("the inputs, their folder or their mtimes have changed")
    raise already_there(output, changes)


def run_shuffle(comm: Communicator, settings: ShuffleSettings) -> ShuffleSummary:
    """Collective."""
    started, output = time.monotonic(), settings.output
    comm.seconds.clear()
    record = receipt.of_file(output)
    is_output = replacement_test([record], [output, output + ".idx"])
    catalog = list_inputs(
        comm, settings.inputs, settings.data_root, is_output, reading=settings.reading
    )
    members = members_chosen(catalog, settings.reading)
    chosen = xxhash.xxh3_64_hexdigest(members.encode()) if members else ""
    job = f"{catalog.digest()}{chosen}{settings.reading.quoting or ''} {settings.seed}"
    with Workspace(comm, output, [record], settings.scratch, settings.merge) as work:
        found = on_root(comm, "prepare", lambda: _finished(work, settings, catalog, job))
        records, size = found or with_sound_indexes(
            comm, lambda: _write(work, settings, catalog, job)
        )
    seconds = {**comm.seconds, "total": time.monotonic() - started}
    return ShuffleSummary(records, size, seconds, bool(found))


def _lines(batch: LineBatch, positions: Array) -> Items:
    """Each record with its own line end, and without the blank lines after it."""
    data = batch.data if batch.data.endswith(b"\n") else batch.data + b"\n"
    stops = batch.stops.copy()
    for at in np.flatnonzero(np.diff(batch.lines, append=0) != 1).tolist():
        stops[at] = data.index(b"\n", batch.starts[at]) + 1
    return Items(positions, batch.starts, stops - batch.starts, np.frombuffer(data, np.uint8))


def _write(work: Workspace, s: ShuffleSettings, catalog: Catalog, job: str) -> tuple[int, int]:
    comm, path = work.comm, work.staged(s.output)
    chunks, reading = chunks_of(catalog, catalog.sizes), s.reading
    likely = int(chunks.weights.sum())

    def check() -> None:
        for item in catalog:
            if item.format.access == "rows":
                raise InputError(
                    f"{item.path}: is {item.format.name.title()}, and shuffle moves JSONL lines. "
                    "Use `encode --shuffle`."
                )
        work.warn_if_short(likely, likely)

    on_root(comm, "prepare", check)
    firsts = count_all(comm, catalog, reading)
    total, phase = int(firsts[-1]), Phase(comm, "shuffle", int(chunks.sizes.sum()))
    order = Permutation(total, "shuffle", s.seed)

    def source() -> Iterator[Items]:
        reader = ChunkReader(catalog, chunks, reading, {})
        for chunk in chunks.deal(chunks.everything, comm.rank, comm.size).tolist():
            for batch in reader.read(chunk, phase.tick):
                if not isinstance(batch, LineBatch):
                    assert isinstance(batch, ValueBatch)
                    raise batch.error(0, batch.held[0].message(others_are_sound=False))
                yield _lines(batch, order(batch.records + firsts[batch.input.number]))

    shutil.rmtree(work.spill_folder(), ignore_errors=True)  # of a try that met a damaged index
    exchange = Exchange(
        phase,
        positions=total,
        cost=likely + ITEM_COST * total,
        memory=s.memory,
        folder=work.spill_folder(),
    )
    with lines_placed(comm):
        exchange.send(source())
    buckets = exchange.finish()
    mine = sum(bucket.count for bucket in buckets), sum(bucket.size for bucket in buckets)
    before, (records, size) = comm.exclusive_sum(mine).tolist(), comm.reduce(mine).tolist()

    def create() -> None:
        if records != total:
            raise RuntimeError(f"{total} records went in, but {records} came out")
        if not records:
            raise InputError("no usable record: the input is empty. Check the paths.")
        File(path, "create").resize(size)
        File(path + ".idx", "create").resize(jsonl_index.offset_place(size, records))

    def publish() -> None:
        with File(path) as file, File(path + ".idx", "write") as index:
            stamp = _stamp(file)
            index.write(0, jsonl_index.header(stamp, records))
            index.sync()
        listing = receipt.Receipt(
            {os.path.basename(path): size},
            job=job,
            sample=stamp.stored_sample,
            shuffled_from=_inputs_from(s.output, catalog),
        )
        write_file(receipt.of_file(path), listing.to_bytes())
        # With no shuffled file in place, only an old index or receipt can be in the way.
        work.publish(overwrite=s.overwrite or not os.path.exists(s.output))

    on_root(comm, "write", create)
    phase = Phase(comm, "write", size)
    write_shared(phase, _pieces(phase, buckets, path, *before), serial=work.serial)
    catalog.check_unchanged(phase, len(catalog))
    on_root(comm, "publish", publish)
    return records, size


def _pieces(
    phase: Phase, buckets: list[Bucket], path: str, record: int, at: int
) -> Iterator[Write]:
    for bucket in buckets:
        for items in bucket.read():
            bounds = edges(items.sizes) + at
            yield path, at, items.joined()
            yield from jsonl_index.line_pieces(path + ".idx", phase.total, record, bounds)
            phase.tick(int(bounds[-1]) - at)
            record, at = record + len(items), int(bounds[-1])
        bucket.discard()


def shuffle(
    inputs: StrPath | Iterable[StrPath],
    output: StrPath,
    *,
    seed: int = 0,
    comm: object = None,
    memory: int | str = MEMORY,
    scratch: StrPath | None = None,
    index_dir: StrPath | None = None,
    data_root: StrPath | None = None,
    overwrite: bool = False,
    split: str | None = None,
    include: str | Sequence[str] = (),
    exclude: str | Sequence[str] = (),
    max_record_size: int | str = MAX_RECORD,
    merge: str = "auto",
    quoting: str | None = None,
) -> ShuffleSummary:
    """Write the records of `inputs`, shuffled, to the JSONL file `output`, and index it.

        >>> shuffle("corpus/", "shuffled.jsonl", seed=1).records
        75118

    The order depends only on the seed and the number of records. `comm` is as for `encode`.
    """
    options = parse_options(**{name: value for name, value in locals().items() if name in DECLARED})
    settings = ShuffleSettings(
        inputs=as_paths(inputs),
        output=as_output(output, "shuffled.jsonl"),
        seed=options.seed,
        memory=options.memory,
        scratch=as_folder(options.scratch),
        reading=replace(reading_for(options, []), index_dir=as_folder(options.index_dir)),
        data_root=as_root(options.data_root),
        overwrite=options.overwrite,
        merge=options.merge,
    )
    return run_shuffle(adopt(comm), settings)
