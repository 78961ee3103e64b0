"""Stopping within seconds at a field that no record seems to have, as a misspelt one.

The ranks look for the job's fields in a sample of the chunks, which is the same on any number of
them. The first records nearly always settle it. A field that `--map` may add is waited for instead,
since calling the function early could change what it gives later.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np

from dist_prep.cluster.comm import Communicator
from dist_prep.cluster.phase import Phase, Tick, on_root
from dist_prep.errors import InputError
from dist_prep.inputs.batch import Batch
from dist_prep.inputs.chunks import ChunkReader, Chunks
from dist_prep.inputs.fields import is_missing
from dist_prep.jobs.encode.prepare.setup import Setup
from dist_prep.recipe.outcome import Outcome
from dist_prep.recipe.stages import stage_of
from dist_prep.recipe.steps import RecordStep, Step, unseen_field
from dist_prep.recipe.steps.keep import Keep

_RECORDS_LOOKED_AT, _FIELDS_SHOWN = 100, 40
WHERE_RUNS_FIRST = "--where runs before --map, so it cannot see the fields that the function adds."
_FIRST_RECORDS = 64
_SMALL_JOB = 1 << 20  # bytes: it reaches the exact check at its end soon enough
_INPUTS, _CHUNKS, _RECORDS_EACH = 256, 64, 256  # in the sample
_MAPPED_RECORDS = 2000  # that a rank waits for


def _field_names(value: object, path: str = "") -> Iterator[str]:
    if isinstance(value, dict):
        for name, inner in value.items():
            if isinstance(inner, dict):
                yield from _field_names(inner, f"{path}{name}.")
            else:
                yield path + name


def _names_in(records: Iterator[object]) -> str:
    some = islice(records, _RECORDS_LOOKED_AT)
    names = dict.fromkeys(name for record in some for name in _field_names(record))
    return ", ".join(islice(names, _FIELDS_SHOWN))


def fields_found(setup: Setup) -> str:
    """Those of the first records."""
    if parents := setup.settings.parents:
        return ", ".join([*parents.text_fields, *parents.first.fields(0, 1)[0]])
    readers = map(replace(setup.reading, whole=True).open, setup.catalog)
    batches = (batch for reader in readers for batch in reader.piece(0, 1, 0, lambda _: None))
    return _names_in(record for batch in batches for record in batch.values())


def _refusal(setup: Setup, step: Step, field: str, among: str, found: str) -> InputError:
    assert step.names_fields_by
    complaint = unseen_field(step.names_fields_by, [field], np.zeros(1), among, lambda: found)
    if setup.map and isinstance(step, RecordStep):
        complaint = f"{complaint} {WHERE_RUNS_FIRST}"
    return InputError(f"{complaint} If only a few records have it, pass --rare-field {field}.")


def _spread(count: int, most: int) -> list[int]:
    return sorted({n * (count - 1) // (most - 1) for n in range(most)}) if count else []


def _sampled_chunks(chunks: Chunks) -> list[int]:
    """The starts of some inputs, and some other chunks that are quick to reach."""
    starts = chunks.firsts[_spread(len(chunks.sizes), _INPUTS)].tolist()
    others = np.array(_spread(len(chunks), _CHUNKS))
    return sorted({*starts, *others[~chunks.streamed[chunks.input_of(others)]].tolist()})


def _seen_in(batch: Batch, fields: Sequence[str], most: int) -> set[str]:
    """Among some records from all over the batch. A bad one tells nothing against a field."""
    some = batch.take(np.isin(np.arange(len(batch)), _spread(len(batch), most)))
    columns = zip(fields, some.fields(fields), strict=True)
    return {name for name, values in columns if not all(map(is_missing, values))}


def _seen(reader: ChunkReader, chunks: Sequence[int], fields: list[str], tick: Tick) -> set[str]:
    seen = set[str]()
    for chunk in chunks:
        for batch in islice(reader.read(chunk, tick), 1):
            for most in _FIRST_RECORDS, _RECORDS_EACH:
                seen |= _seen_in(batch, [name for name in fields if name not in seen], most)
                if len(seen) == len(fields):
                    return seen
    return seen


def look_for_fields(comm: Communicator, setup: Setup, chunks: Chunks) -> list[str]:
    """Refuses a field that the sample lacks. Returns those that --map may yet add. Collective."""
    steps = [step for step in setup.recipe.steps if step.names_fields_by]
    named = dict.fromkeys(
        name for step in steps for name in step.fields if not stage_of(name, step.scores)
    )
    options = setup.settings.options
    carried = (step for step in steps if isinstance(step, Keep) and options.parents_hash)
    rare = [*options.rare_field, *(name for step in carried for name in step.fields)]
    fields = [name for name in named if name not in rare]
    if not fields or chunks.sizes.sum() < _SMALL_JOB:
        return []
    sample = _sampled_chunks(chunks)
    for some in sample[:1], sample[1:]:
        with Phase(comm, "prepare") as phase:
            reader = ChunkReader(setup.catalog, chunks, setup.reading, {})
            mine = _seen(reader, some[comm.rank :: comm.size], fields, phase.tick)
        seen = comm.reduce([name in mine for name in fields]).tolist()
        if not (fields := [name for name, count in zip(fields, seen, strict=True) if not count]):
            return []
    on_root(comm, "prepare", partial(_refuse_unless_mapped, setup, steps, fields))
    return fields


def _refuse_unless_mapped(setup: Setup, steps: list[Step], unseen: list[str]) -> None:
    for step in steps:
        follows_the_map = setup.map and not isinstance(step, RecordStep)
        for field in () if follows_the_map else set(step.fields).intersection(unseen):
            raise _refusal(setup, step, field, "record of a sample", fields_found(setup))


class MappedFieldWatch:
    """Waits on one rank for the fields that only --map can add."""

    def __init__(self, setup: Setup, awaited: Sequence[str]) -> None:
        self._setup, self._awaited, self._records = setup, list(awaited), 0

    def see(self, outcome: Outcome) -> None:
        if not self._awaited or outcome.mapped is None:
            return
        seen = _seen_in(outcome.mapped, self._awaited, len(outcome.mapped))
        self._awaited = [name for name in self._awaited if name not in seen]
        self._records += int(outcome.keys[0].fates.kept.sum())
        if self._awaited and self._records >= _MAPPED_RECORDS:
            field, steps = self._awaited[0], self._setup.recipe.steps
            step = next(each for each in steps if each.names_fields_by and field in each.fields)
            given = _names_in(iter(outcome.mapped.values()))
            found = f"{fields_found(self._setup)}; and after --map, {given}"
            raise _refusal(self._setup, step, field, "record so far", found)
