"""A sample of what `--map` gave. Old work is used only if the function still gives that.

The sample is taken from the job's own calls, so a function that keeps a state sees no record twice
in a first run. Only hashes are kept, and the records are read from the inputs again.
"""

import json
import logging
import time
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
import xxhash

from dist_prep.datasets.input_records import InputRecord
from dist_prep.errors import DistPrepError
from dist_prep.inputs.batch import Batch
from dist_prep.jobs.encode.prepare.setup import Setup
from dist_prep.jobs.inspect.source_records import surveyed

log = logging.getLogger(__name__)
RECORDS = 2048  # in a whole sample
_SECONDS = 20  # for trying a sample again; a slow function gets through a part of it
_AT_ONCE = 16  # records, between looks at the clock
_REPEATS = 8  # calls on the same records, to tell whether a function draws random numbers


class ChunkSample(NamedTuple):
    """The results for the first few records of one chunk. It is stored as a JSON list."""

    input: str  # its name
    chunk: list[int]  # the arguments of `Reader.piece` that read it
    results: str  # LINE:HASH for each record, where lines count from the chunk's start

    @property
    def by_line(self) -> dict[int, str]:
        pairs = (each.split(":") for each in self.results.split())
        return {int(line): found for line, found in pairs}


def hashed_results(mapped: Batch, setup: Setup) -> dict[int, str]:
    """By line. Only the fields that the job goes on to use count."""
    rows = zip(*mapped.fields(setup.reading.fields), strict=True)
    hashes = (xxhash.xxh32_hexdigest(json.dumps(row, default=str).encode()) for row in rows)
    return dict(zip((mapped.lines - mapped.start.lines).tolist(), hashes, strict=True))


def of_usual_size(samples: Iterable[ChunkSample]) -> list[ChunkSample]:
    """Some from all over the inputs."""
    samples = sorted(samples, key=lambda each: xxhash.xxh32_intdigest(each.results.encode()))
    taken, records = [], 0
    for sample in samples:
        if records < RECORDS:
            taken.append(sample)
            records += len(sample.by_line)
    return taken


def _records_of(sample: ChunkSample, source: InputRecord, setup: Setup) -> Iterator[Batch]:
    """A few at a time. There are none if the input is gone, or is no longer the same."""
    try:
        shards = (
            each for each in setup.catalog if setup.settings.parents and each.path == source.path
        )
        item = next(shards, None) or surveyed(source.path, source.facts, setup.reading)[0]
    except DistPrepError:
        return
    lines, (piece, pieces, step) = list(sample.by_line), sample.chunk
    for batch in setup.reading.open(item).piece(piece, pieces, step, lambda _: None):
        inside = batch.lines - batch.start.lines
        places = np.flatnonzero(np.isin(inside, lines))
        for start in range(0, len(places), _AT_ONCE):
            yield batch.take(np.isin(np.arange(len(batch)), places[start : start + _AT_ONCE]))
        if len(batch) and inside[-1] >= lines[-1]:
            return


def _results_now(records: Batch, setup: Setup) -> dict[int, str]:
    assert setup.map
    mapped = setup.map.sift(records).replacement
    assert mapped is not None
    return hashed_results(mapped, setup)


class OtherResult(NamedTuple):
    words: str
    has_state: bool  # the function remembers its records, so trying it has changed it


def other_result(
    setup: Setup, samples: Iterable[ChunkSample], inputs: Mapping[str, InputRecord]
) -> OtherResult | None:
    """Where the function no longer gives its sample. `inputs` are by name."""
    deadline = time.monotonic() + _SECONDS
    for sample in (each for each in samples if each.input in inputs):
        source, then = inputs[sample.input], sample.by_line
        for records in _records_of(sample, source, setup):
            now = _results_now(records, setup)
            if not now.items() <= then.items():
                again, *later = (_results_now(records, setup) for _ in range(_REPEATS))
                if all(each == again for each in later):
                    words = f"--map gives other results than before for records of {source.path}"
                    return OtherResult(words, has_state=again != now)
                log.info("--map's results vary from call to call, so they cannot be compared")
                return None
            if time.monotonic() > deadline:
                return None
    return None
