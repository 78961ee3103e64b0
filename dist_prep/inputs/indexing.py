"""Building JSONL indexes, all side by side.

The stale files are laid end to end and each rank scans one byte range of the whole. It indexes
the files inside its range alone. It shares at most two with its neighbours, and one exclusive
scan of the counts tells it where its offsets go in those.
"""

import logging
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import IO, TypeVar

import numpy as np
import xxhash

from dist_prep.arrays import Array
from dist_prep.cluster.comm import Communicator
from dist_prep.cluster.phase import Phase, Tick, on_root
from dist_prep.cluster.shared import on_a_bucket_mount, on_nfs, write_shared
from dist_prep.columns.ragged import BLANK, edges, find_records
from dist_prep.errors import InputError
from dist_prep.inputs import jsonl_index
from dist_prep.inputs.catalog import Catalog, Input
from dist_prep.inputs.file_formats import BOM
from dist_prep.inputs.jsonl_index import (
    GRAIN,
    NUMBER,
    IndexMismatch,
    JsonlIndex,
    mark_place,
    offset_place,
)
from dist_prep.storage.files import File, Write, claim, remove
from dist_prep.storage.paths import cache_folder, is_url
from dist_prep.storage.readable import Readable
from dist_prep.storage.signed import signed

log = logging.getLogger(__name__)

T = TypeVar("T")
SPILL_BYTES = 16 << 20  # offsets past this wait on disk
_FILE_COST = 1 << 18  # opening and syncing a file takes about as long as scanning this much
_AT_ONCE = 1 << 16  # offsets handled at a time


_real_folder = lru_cache(maxsize=64)(os.path.realpath)  # saves a look-up per component and file


_mounted = lru_cache(maxsize=64)(on_a_bucket_mount)  # it cannot write a file out of order


def index_paths(path: str, index_dir: str | None) -> list[str]:
    """Where the index of `path` may be, best place first."""
    folder, name = os.path.split(os.fsencode(path))
    digest = xxhash.xxh3_64_hexdigest(
        os.fsencode(path) if is_url(path) else os.path.join(_real_folder(folder), name)
    )
    elsewhere = f"{os.fsdecode(name[-150:])}.{digest}.idx"
    if index_dir:
        return [os.path.join(os.path.abspath(index_dir), elsewhere)]
    cached = os.path.join(cache_folder("indexes"), elsewhere)
    return [cached] if is_url(path) else [path + ".idx", cached]


def index_path(item: Input, index_dir: str | None) -> str:
    return index_paths(item.path, index_dir)[item.index_place]


def open_index(item: Input, index_dir: str | None) -> JsonlIndex:
    return JsonlIndex(index_path(item, index_dir), item.stamp.size, item.records)


def locate_index(item: Input, index_dir: str | None) -> tuple[int, int]:
    """(place, records) of a fresh index, or (place, -1) for where to build one."""
    paths, free = index_paths(item.path, index_dir), []
    for place, path in enumerate(paths):
        try:
            with File(path) as file:
                if not jsonl_index.is_ours(file):
                    continue  # other tools use the same name
                if (records := jsonl_index.fresh_records(file, item.stamp)) is not None:
                    return place, records
        except (FileNotFoundError, NotADirectoryError):
            pass
        except OSError:
            continue
        free.append(place)
    for place in free:
        folder = os.path.dirname(paths[place])
        with suppress(OSError):
            os.makedirs(folder, exist_ok=True)
        if os.access(folder, os.W_OK | os.X_OK) and os.path.isdir(folder) and not _mounted(folder):
            return place, -1
    raise InputError(
        f"{item.path}: cannot write its index at {' or '.join(paths)}. "
        "Pass --index-dir with a folder that all ranks can write."
    )


class _Scan:
    """The records that start in one byte range of a file."""

    def __init__(self, item: Input, start: int, stop: int) -> None:
        self.item, self.start, self.stop = item, start, stop
        self.records = self.newlines = 0
        self._marks = np.zeros((jsonl_index.grains(stop) - jsonl_index.grains(start), 2), np.int64)

    def offsets(self, tick: Tick) -> Iterator[Array]:
        """Scan, and yield the offsets in the index's byte order."""
        room = min(GRAIN, self.stop - self.start)
        buffer, found = np.empty(room, np.uint8).data, np.empty(_AT_ONCE + room // 2 + 1, np.int64)
        first_grain, held = jsonl_index.grains(self.start), 0
        with self.item.open() as file:
            first = len(BOM) if self.start <= len(BOM) and file.read(0, len(BOM)) == BOM else 0
            at = max(self.start, first)
            line_start = at == first or file.read(at - 1, 1) == b"\n"
            while at < self.stop:
                if at % GRAIN == 0:
                    self._marks[at // GRAIN - first_grain] = self.records, self.newlines
                view = buffer[: min(GRAIN - at % GRAIN, self.stop - at)]
                if file.read_into(at, view) < len(view):
                    break
                count, newlines = find_records(view, at, line_start, found[held:])
                if count and view[-1] in BLANK:
                    last = int(found[held + count - 1])
                    count -= view[last - at] in BLANK and _blank_line(file, last)
                at, line_start, held = at + len(view), view[-1] == 10, held + count
                self.records += count
                self.newlines += newlines
                tick(len(view))
                if held >= _AT_ONCE or at == self.stop:
                    yield found[:held].astype(NUMBER)
                    held = 0
            self.item.check_unchanged(file)

    def marks(self, records: int, newlines: int) -> tuple[int, Array]:
        """The marks and their place, given the counts before this range."""
        before = np.array([records, newlines])
        return mark_place(jsonl_index.grains(self.start)), (self._marks + before).astype(NUMBER)


def _blank_line(file: Readable, at: int) -> bool:
    while data := file.read(at, 4096):
        if rest := data.lstrip(BLANK):
            return rest.startswith(b"\n")
        at += len(data)
    return True


class Draft:
    """An index under a temporary name. A dead builder's file is taken over, so none pile up."""

    def __init__(self, path: str, item: Input) -> None:
        self._path, self._item = path, item
        claimed = claim(f"{path}.{signed('draft')}.partial")
        if claimed and claimed[1]:
            self.file = claimed[0]
            self.file.resize(0)
        else:  # another builder may be at work; it writes the same bytes
            if claimed:
                remove(claimed[0].path)
            self.file = File(f"{path}.{os.urandom(4).hex()}.partial", "create")

    def finish(self, records: int) -> None:
        self.file.resize(offset_place(self._item.stamp.size, records))
        self.file.write(0, jsonl_index.header(self._item.stamp, records))
        if self.file.size > 4096:  # a crash leaves one block whole or empty, and syncs are slow
            self.file.sync()
        os.replace(self.file.path, self._path)
        self.file.close()

    def discard(self) -> None:
        if self.file.fd >= 0:
            remove(self.file.path)
            self.file.close()


def _index_alone(item: Input, path: str, tick: Tick) -> int:
    draft, scan = Draft(path, item), _Scan(item, 0, item.stamp.size)
    try:
        at = offset_place(item.stamp.size, 0)
        for offsets in scan.offsets(tick):
            at = draft.file.write_behind(at, offsets)
        draft.file.write(*scan.marks(0, 0))
        draft.finish(scan.records)
    finally:
        draft.discard()
    return scan.records


@dataclass
class _Share:
    """This rank's range of a file that several ranks scan."""

    scan: _Scan
    spill: IO[bytes]
    leader: int  # the rank with the file's first byte, which holds the draft

    def pieces(self, path: str, records: int, newlines: int) -> Iterator[Write]:
        yield path, *self.scan.marks(records, newlines)
        at = offset_place(self.scan.item.stamp.size, records)
        self.spill.seek(0)
        while data := self.spill.read(8 * _AT_ONCE):
            yield path, at, data
            at += len(data)


def ensure_indexes(
    comm: Communicator,
    catalog: Catalog,
    index_dir: str | None,
    among: range | None = None,
    *,
    serial: bool = False,
) -> int:
    """Give every plain JSONL input a fresh index. Returns how many were built. Collective."""
    among = range(len(catalog)) if among is None else among
    numbers = np.flatnonzero(catalog.accessed_by("bytes")[among.start : among.stop]) + among.start
    found = np.zeros((len(numbers), 2), np.int64)
    with Phase(comm, "index") as phase:
        for at in comm.share(len(numbers)):
            found[at] = locate_index(catalog[int(numbers[at])], index_dir)
            phase.tick()
    catalog.index_places[numbers], catalog.records[numbers] = comm.reduce(found).T
    moved = numbers[catalog.index_places[numbers] > 0]
    if len(moved) and comm.rank == 0:
        item = catalog[int(moved[0])]
        log.warning(
            "%s.idx is another tool's or cannot be written, so the index is kept at %s%s",
            item.path,
            index_path(item, index_dir),
            f" (likewise for {len(moved) - 1} more)" if len(moved) > 1 else "",
        )
    stale = numbers[catalog.records[numbers] < 0]
    if len(stale):
        with ExitStack() as cleanup:
            catalog.records[stale] = _build(comm, catalog, stale, index_dir, cleanup, serial)
    return len(stale)


def _build(
    comm: Communicator,
    catalog: Catalog,
    stale: Array,
    index_dir: str | None,
    cleanup: ExitStack,
    serial: bool,
) -> Array:
    """Returns the record count of each stale input."""
    sizes = catalog.sizes[stale]
    bounds = edges(sizes + np.where(np.arange(len(stale)) < len(stale) - 1, _FILE_COST, 0))
    cuts = [int(bounds[-1]) * rank // comm.size for rank in range(comm.size + 1)]
    leaders = np.searchsorted(cuts[:-1], bounds[:-1], "right") - 1
    low, high = cuts[comm.rank], cuts[comm.rank + 1]
    reach = (bounds[:-1] < high) & (bounds[:-1] + sizes > low) & (low < high)
    records, shares = np.zeros(len(stale), np.int64), list[_Share]()
    led: tuple[int, Draft] | None = None
    with Phase(comm, "index", int(sizes.sum())) as phase:
        for at in np.flatnonzero(reach | (leaders == comm.rank)).tolist():
            item = catalog[int(stale[at])]
            path, base = index_path(item, index_dir), int(bounds[at])
            start, stop = max(low - base, 0), min(high - base, item.stamp.size)
            if (start, stop) == (0, item.stamp.size):
                records[at] = _index_alone(item, path, phase.tick)
                continue
            if start == 0:
                led = at, Draft(path, item)
                cleanup.callback(led[1].discard)
            spill = tempfile.SpooledTemporaryFile(SPILL_BYTES, dir=os.path.dirname(path))  # noqa: SIM115
            share = _Share(_Scan(item, start, stop), cleanup.enter_context(spill), int(leaders[at]))
            for offsets in share.scan.offsets(phase.tick):
                spill.write(offsets.data)
            shares.append(share)
            records[at] = share.scan.records
    records = comm.reduce(records)

    # A rank leads at most one shared file: its last. The scan gives the counts in the shared files
    # before this rank; less those before the leader's file, that is this rank's place in it.
    counts = np.array([(s.scan.records, s.scan.newlines) for s in shares], np.int64).reshape(-1, 2)
    before = comm.exclusive_sum(counts.sum(axis=0))
    bases = np.zeros((comm.size, 2), np.int64)
    if led:
        bases[comm.rank] = before + counts[:-1].sum(axis=0)
    bases = comm.reduce(bases)
    mine = (led[1].file.path, on_nfs(led[1].file.path)) if led else ("", False)
    drafts = comm.broadcast(comm.gather(mine))

    def pieces() -> Iterator[Write]:
        for share, earlier in zip(shares, edges(counts), strict=False):
            place = (before + earlier - bases[share.leader]).tolist()
            yield from share.pieces(drafts[share.leader][0], *place)

    write_shared(Phase(comm, "index"), pieces(), serial=serial or any(nfs for _, nfs in drafts))
    with Phase(comm, "index"):
        if led:
            led[1].finish(int(records[led[0]]))
    return records


def with_sound_indexes(
    comm: Communicator,
    work: Callable[[], T],
    rebuild: Callable[[], object] = lambda: None,
    times: int = 1,
) -> T:
    """Do `work`; and again, so many `times` for each index that proves damaged. Collective.

    Unless `work` makes the indexes that it lacks, `rebuild` must.
    """
    removed = list[str]()
    while True:
        try:
            return work()
        except IndexMismatch as error:
            if removed.count(error.path) == times:
                raise
            removed.append(error.path)
            if comm.rank == 0:
                log.warning("%s does not match its source, so it is built again", error.path)
            on_root(comm, "index", partial(remove, error.path))
            rebuild()
