"""Keeping the work of `--map` only while its files and its results are unchanged.

Before a rank finishes a chunk, it notes in the work folder any file that the function has newly
opened, and at first a sample of the results. All notes carry a random *version*, which is part of
the key of finished work. A run that finds a change starts a new version, so no older chunk is ever
taken up again. A finished job keeps the same facts in its run record.
"""

import logging
import os
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from dist_prep.cluster.phase import on_root
from dist_prep.datasets.input_records import InputRecord
from dist_prep.datasets.run import RunRecord
from dist_prep.errors import DistPrepError, changed_meanwhile
from dist_prep.inputs.batch import Batch
from dist_prep.inputs.chunks import Chunks
from dist_prep.jobs.encode.prepare import identity
from dist_prep.jobs.encode.prepare.same_inputs import input_records
from dist_prep.jobs.encode.prepare.setup import Setup
from dist_prep.jobs.encode.resume import map_sample
from dist_prep.jobs.encode.resume.map_sample import (
    ChunkSample,
    OtherResult,
    of_usual_size,
    other_result,
)
from dist_prep.output.life_cycle import output_test
from dist_prep.output.notes import digest, read_checked, write_checked
from dist_prep.output.work_folder import Workspace
from dist_prep.recipe.user_code.functions import named_files
from dist_prep.recipe.user_code.opened_files import WRITTEN, States, changed_files, state_of
from dist_prep.storage import store, writing
from dist_prep.storage.signed import signed, signed_paths

log = logging.getLogger(__name__)
_KIND = "reads"
_LEAST_RECORDS, _LATER_RECORDS, _MOST_CHUNKS = 16, 48, 32  # of a rank's first chunk, and of others


@dataclass(frozen=True)
class _Note:
    map: str  # a hash of the function and of the job's settings
    version: str
    opened: States = field(default_factory=dict)
    named: States = field(default_factory=dict)  # in the code, which may also name its own log
    sample: ChunkSample | None = None


def _settings_hash(setup: Setup) -> str:
    return digest(identity.for_chunks(setup)).hex()


def _write(work: Workspace, setup: Setup, **facts: Any) -> None:
    """Ranks that have the same to say write the same file."""
    note = asdict(_Note(_settings_hash(setup), setup.map_version, **facts))
    write_checked(os.path.join(work.shared, signed(f"{_KIND}-{digest(note).hex()}")), note)


def _read_notes(work: Workspace) -> list[_Note | None]:
    """A damaged note, or one of another release, is None."""
    found = store.each(read_checked, signed_paths(work.shared, _KIND), remote=work.remote)
    return [_Note(**note) if note and "version" in note else None for note in found]


def _files_in(notes: list[_Note]) -> set[tuple[str, str]]:
    """Each path that the function does not write to, with each state that it was seen in."""
    seen = {
        pair for note in notes for states in (note.named, note.opened) for pair in states.items()
    }
    written = {path for path, state in seen if state == WRITTEN}
    return {(path, state) for path, state in seen if path not in written}


def _samples_in(notes: list[_Note]) -> list[ChunkSample]:
    return sorted(ChunkSample(*note.sample) for note in notes if note.sample)


def _change(
    setup: Setup,
    files: Iterable[tuple[str, str]],
    samples: list[ChunkSample],
    inputs: Iterable[InputRecord],
) -> OtherResult | None:
    changes = [change for path, state in files for change in changed_files({path: state})]
    if changes or not samples:
        return OtherResult(min(changes), has_state=False) if changes else None
    return other_result(setup, samples, {each.facts.name: each for each in inputs})


def _files_of(run: RunRecord) -> States:
    """Where they are now, if the project has moved."""
    return {run.moved(path): state for path, state in run.map_files.items()}


def change_since(setup: Setup, run: RunRecord, inputs: list[InputRecord]) -> str | None:
    """In words, why the function is not the one of a finished run, which had these inputs."""
    if not setup.map:
        return None
    samples = [ChunkSample(*each) for each in run.map_sample]
    change = _change(setup, _files_of(run).items(), samples, inputs)
    return change.words if change else None


def _named_states(setup: Setup) -> States:
    """The job's own inputs and outputs are looked after elsewhere."""
    assert setup.map
    inputs = {item.path for item in setup.catalog} | {each.path for each in setup.old_inputs}
    is_output = output_test(setup.settings.name, setup.settings.recorded_at)
    paths = ((path, os.path.abspath(path)) for path in named_files(setup.map.function))
    return {
        path: state_of(path)
        for path, whole in paths
        if whole not in inputs and not is_output(whole)
    }


def _version(work: Workspace, setup: Setup) -> str:
    found = _read_notes(work)
    notes = [note for note in found if note and note.map == _settings_hash(setup)]
    if notes and len(notes) == len(found) and len({note.version for note in notes}) == 1:
        samples = of_usual_size(_samples_in(notes))
        if not (change := _change(setup, _files_in(notes), samples, input_records(setup, {}))):
            return notes[0].version
        log.info("not continuing the last run, since %s", change.words)
        if change.has_state:
            writing.delete(signed_paths(work.shared, _KIND))
            raise DistPrepError(
                "the --map function remembers the records that it has been tried on, so this run "
                "cannot use it any more. Run the same command again, and it starts afresh."
            )
    writing.delete(signed_paths(work.shared, _KIND))
    setup = replace(setup, map_version=os.urandom(8).hex())
    _write(work, setup, named=_named_states(setup))
    return setup.map_version


def with_map_version(work: Workspace, setup: Setup) -> Setup:
    """Collective."""
    if not setup.map:
        return setup
    return replace(setup, map_version=on_root(work.comm, "resume", partial(_version, work, setup)))


class MapNotes:
    """One rank's notes."""

    def __init__(self, work: Workspace, setup: Setup, chunks: Chunks) -> None:
        self._work, self._setup, self._chunks = work, setup, chunks
        self._opened: States = {}
        self._results: dict[int, str] = {}  # in the chunk that is under way
        self._records_wanted = max(map_sample.RECORDS // 2 // work.comm.size, _LEAST_RECORDS)
        self._chunks_done, self._chunks_sampled, self._input = 0, 0, -1

    def see(self, mapped: Batch | None) -> None:
        """It samples the first chunk of each input at first, and then ever fewer chunks."""
        if mapped is None:
            return
        is_due = self._results or self._chunks_done.bit_count() == 1
        is_due = is_due or (
            mapped.input.number != self._input and self._chunks_sampled < _MOST_CHUNKS
        )
        self._input = mapped.input.number
        if is_due and self._records_wanted:
            first = mapped.take(np.arange(len(mapped)) < self._records_wanted)
            self._results |= map_sample.hashed_results(first, self._setup)
            self._records_wanted -= len(first)

    def _sample_of(self, chunk: int) -> ChunkSample:
        chunks = self._chunks
        number = int(chunks.input_of(np.array(chunk)))
        where = chunk - chunks.firsts[number], chunks.counts[number], chunks.steps[number]
        results = " ".join(f"{line}:{found}" for line, found in self._results.items())
        return ChunkSample(self._setup.catalog.name(number), list(map(int, where)), results)

    def before_finishing(self, chunk: int) -> None:
        if not (step := self._setup.map):
            return
        if self._results:
            _write(self._work, self._setup, sample=self._sample_of(chunk))
            self._results, self._records_wanted = {}, _LATER_RECORDS
            self._chunks_sampled += 1
        self._chunks_done += 1
        if newly_opened := dict(sorted(step.opened.states.items() - self._opened.items())):
            _write(self._work, self._setup, opened=newly_opened)
            self._opened = dict(step.opened.states)


def with_map_facts(run: RunRecord, work: Workspace, earlier_run: RunRecord) -> RunRecord:
    """Those of a run that it appends to are kept. Rank 0 only."""
    notes = [note for note in _read_notes(work) if note]
    files, opened = _files_in(notes), {path for note in notes for path in note.opened}
    for path, state in files:
        if path in opened and state.startswith("file") and state != state_of(path):
            raise changed_meanwhile(path)
    samples = [*_samples_in(notes), *(ChunkSample(*each) for each in earlier_run.map_sample)]
    states = _files_of(earlier_run) | dict(sorted(files))
    return replace(run, map_files=states, map_sample=tuple(of_usual_size(samples)))
