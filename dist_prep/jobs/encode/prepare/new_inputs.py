"""Which inputs of an `--append` are new, which the dataset holds, and which it cannot tell."""

import os
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Container
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

from dist_prep.cluster.comm import Communicator
from dist_prep.cluster.phase import Phase, on_root
from dist_prep.datasets.input_records import InputRecord
from dist_prep.errors import DistPrepError
from dist_prep.inputs import shuffle_mark
from dist_prep.inputs.catalog import Input
from dist_prep.inputs.chunks import ChunkReader, chunks_of
from dist_prep.inputs.file_formats import format_named
from dist_prep.inputs.jsonl_index import sample_hash
from dist_prep.jobs.encode.prepare.same_inputs import changed_inputs, changes_by_name
from dist_prep.jobs.encode.prepare.setup import Setup
from dist_prep.jobs.encode.resume.explain_changes import State, input_changes
from dist_prep.storage import store
from dist_prep.storage.paths import is_absolute, is_url

_MOST_SAMPLED = 32  # old inputs of each kind that a new one is read for, to see if it starts so


class Sorted(NamedTuple):
    new: list[int]  # numbers in the catalog
    old: list[InputRecord]  # all that the dataset holds, with their places and mtimes of today


def _stem(path: str) -> str:
    return os.path.basename(format_named(path)[0])


def _size_of(old: InputRecord) -> int:
    return old.facts.size


class _Held:
    """The inputs that a dataset holds, looked up in the ways in which a file may come back."""

    def __init__(self, records: list[InputRecord]) -> None:
        self.records = records
        self.by_path = {old.path: place for place, old in enumerate(records)}
        # By a key, such as a size and a sample; and by that key with the stem of the file's name.
        self._alike = defaultdict[object, list[int]](list)
        for place, old in enumerate(records):
            keys: list[object] = [(old.facts.size, old.facts.sample)]
            keys.append(("sized", old.facts.size))
            if old.opening:
                keys.append(old.opening)
            elif not old.checksum:  # nothing but its name tells what it held
                keys.append(("named", _stem(old.path)))
            for key in keys:
                self._alike[key].append(place)
                self._alike[key, _stem(old.path)].append(place)
        self._gone = cache(self._first_gone)
        # Those with no opening on record, from the smallest. Their samples may still tell.
        self._unopened = sorted((old for old in records if not old.opening), key=_size_of)
        self._by_name_and_size = {
            (os.path.basename(old.path), old.facts.size): old for old in records
        }

    def _first_gone(self, key: object) -> int | None:
        """Of the old inputs with this key, one that has left its place."""
        paths = ((place, self.records[place].path) for place in self._alike.get(key, []))
        return next(
            (at for at, path in paths if not is_absolute(path) or not store.find(path)), None
        )

    def _may_have_become(self, item: Input, key: object) -> int | None:
        """Of the old inputs with this key, one that has this file's name or has left its place."""
        if namesakes := self._alike.get((key, _stem(item.path))):
            in_folder = (
                n for n in namesakes if item.path.endswith("/" + self.records[n].facts.name)
            )
            return next(in_folder, namesakes[0])
        return self._gone(key)

    def twin(self, item: Input) -> int | None:
        """An old input that this file may be an exact copy of."""
        return self._may_have_become(item, (item.stamp.size, item.stamp.stored_sample))

    def forerunner(self, item: Input, opening: int) -> InputRecord | None:
        """An old input that this file may be a longer or an edited form of."""
        place = self._may_have_become(item, f"{opening:x}")
        if place is None:
            place = self._gone(("named", _stem(item.path)))
        if place is None:
            place = self._gone((("sized", item.stamp.size), _stem(item.path)))
        if place is not None:
            return self.records[place]
        return self._shuffled_into(item) or self._start_of(item)

    def _shuffled_into(self, item: Input) -> InputRecord | None:
        """An old input whose records a shuffle has put into this file."""
        mark = None if is_url(item.path) else shuffle_mark.read(item.path, item.stamp.size)
        for name, size in ((mark and mark.shuffled_from) or {}).items():
            if old := self._by_name_and_size.get((os.path.basename(name), size)):
                return old
        return None

    def _start_of(self, item: Input) -> InputRecord | None:
        """An old input with no opening on record, whose bytes this file starts with."""
        smaller = self._unopened[: bisect_left(self._unopened, item.stamp.size, key=_size_of)]
        namesakes = self._alike.get(("named", _stem(item.path)), [])[-_MOST_SAMPLED:]
        candidates = [self.records[place] for place in namesakes] + smaller[-_MOST_SAMPLED:]
        candidates = [old for old in candidates if 0 < old.facts.size < item.stamp.size]
        if not candidates:
            return None
        with store.open_file(item.path) as file:
            for old in candidates:
                if f"{sample_hash(file, old.facts.size):016x}" == old.facts.sample:
                    return old
        return None


def _has_changed(prefix: str, changes: list[str]) -> DistPrepError:
    return DistPrepError(
        f"{prefix}: an input that it holds has changed: {'; '.join(changes)}. Restore it or "
        "leave it out with --exclude; or encode everything again with --overwrite."
    )


def _may_repeat(item: Input, old: InputRecord) -> DistPrepError:
    return DistPrepError(
        f"{item.path}: looks like a changed copy of {old.path}, which the dataset holds, so "
        "appending it could repeat records. If its records are all new, pass --assume new. If not, "
        "leave it out with --exclude, or encode everything again with --overwrite."
    )


def _pair_up(setup: Setup, held: _Held) -> dict[int, int]:
    """For each input that may be an old one, that one's place among the records."""
    pairs, was, now = {}, {}, {}
    for item in setup.catalog:
        if (place := held.by_path.get(item.path)) is not None:
            old = held.records[place].facts
            was[item.path] = State(old.size, old.sample)
            now[item.path] = State(item.stamp.size, item.stamp.stored_sample)
        else:
            place = held.twin(item)
        if place is not None:
            pairs[item.number] = place
    if changes := input_changes(was, now):
        raise _has_changed(setup.settings.holder, changes)
    return pairs


def _is_namesake_of_named(item: Input, old: InputRecord, named: Container[str]) -> bool:
    """An old input that is given beside a file of the same name has not turned into that file."""
    return old.path in named and _stem(old.path) == _stem(item.path)


def _refuse_lookalikes(
    comm: Communicator, setup: Setup, held: _Held, new: list[int], named: Container[str]
) -> None:
    """`named` has the old inputs that this run is given again. Collective."""
    catalog = setup.catalog.only(new)
    chunks = chunks_of(catalog, catalog.sizes)
    reader = ChunkReader(catalog, chunks, setup.reading, {})
    with Phase(comm, "compare inputs") as phase:
        for number in comm.share(len(catalog)):
            batches = reader.read(int(chunks.firsts[number]), phase.tick)
            opening = next((batch.opening() for batch in batches if len(batch)), 0)
            old = held.forerunner(catalog[number], opening)
            if old and not _is_namesake_of_named(catalog[number], old, named):
                raise _may_repeat(catalog[number], old)


def _found_again(old: InputRecord, item: Input) -> InputRecord:
    """With its place of today, so that the next append need not read it."""
    ending = "/" + replace(old, root=None).path
    if not item.path.endswith(ending):
        return old
    return replace(old, root=item.path.removesuffix(ending) or "/", mtime_ns=item.stamp.mtime_ns)


def sort_inputs(comm: Communicator, setup: Setup, records: list[InputRecord]) -> Sorted:
    """`records` are the dataset's. Refuses an input that could be old or new. Collective."""
    s, catalog, held = setup.settings, setup.catalog, _Held(records)
    pairs = on_root(comm, "prepare", partial(_pair_up, setup, held))
    changed = changed_inputs(comm, setup, {n: records[place] for n, place in pairs.items()})
    named = {catalog[number].path for number in pairs}
    with Phase(comm, "prepare"):
        for number in changed:
            item, old = catalog[number], records[pairs.pop(number)]
            if item.path == old.path:
                raise _has_changed(s.holder, [f"{item.path} has other contents"])
            if s.options.assume != "new" and not _is_namesake_of_named(item, old, named):
                raise _may_repeat(item, old)
    today = {place: catalog[number].path for number, place in pairs.items()}

    def refuse_other_fields() -> None:
        paths = ((old, today.get(place, old.recorded_path)) for place, old in enumerate(records))
        if change := next(changes_by_name(setup, paths), None):
            raise _has_changed(s.holder, [change])

    on_root(comm, "prepare", refuse_other_fields)
    new = [number for number in range(len(catalog)) if number not in pairs]
    if new and s.options.assume != "new":
        _refuse_lookalikes(comm, setup, held, new, named)
    updated = list(records)
    for number, place in pairs.items() if not s.from_stdin else ():
        updated[place] = _found_again(records[place], catalog[number])
    return Sorted(new, updated)
