"""A rough guess at the disk that a job needs, from the first records of its first input."""

import json
from contextlib import suppress
from dataclasses import replace

from dist_prep.columns.documents import Extent
from dist_prep.datasets.origins import ORIGIN
from dist_prep.errors import InputError
from dist_prep.inputs.faults import Fault
from dist_prep.jobs.encode.prepare.plan import Plan
from dist_prep.jobs.encode.prepare.setup import Setup
from dist_prep.recipe.steps.keep import Keep

_TOKENS_PER_BYTE = 0.3  # of text
_USUAL_RECORD = 4000  # bytes, if the input does not tell
_SAMPLED, _SAMPLED_BYTES = 256, 32 << 10  # at most so many records, of about so many bytes
# What a search for copies spills for each document, as measured.
_FOR_DEDUP, _FOR_NEAR_DEDUP = 60, 570


def _record_sizes(setup: Setup) -> tuple[float, float]:
    """The bytes of a record, and those of its kept fields."""
    kept = [name for step in setup.recipe.steps if isinstance(step, Keep) for name in step.fields]
    reading = replace(setup.reading, batch_bytes=_SAMPLED_BYTES)
    with suppress(InputError, RecursionError):  # the job will report it
        for batch in reading.open(setup.catalog[0]).piece(0, 1, 0, lambda _: None):
            if len(batch):
                first = batch.take(batch.records < batch.records[0] + _SAMPLED)
                values = [
                    v for column in first.fields(kept) for v in column if type(v) is not Fault
                ]
                fields = len(json.dumps(values, default=str)) / len(first) + len(json.dumps(kept))
                return max(batch.text_bytes / len(batch), 1), fields
    return _USUAL_RECORD, 0


def disk_needed(setup: Setup, plan: Plan, share_left: float) -> tuple[int, int]:
    """The bytes of the output, and those of the temporary files that are still to be written."""
    s, (record_bytes, field_bytes) = setup.settings, _record_sizes(setup)
    text = float(plan.chunks.weights.sum())
    if s.options.max_tokens:
        text = min(text, s.options.max_tokens / _TOKENS_PER_BYTE)
    documents = int(text / record_bytes)
    extent = Extent(
        documents, documents, int(text * _TOKENS_PER_BYTE), int(documents * field_bytes)
    )
    size = sum(file.size(extent, setup.recipe.dtype) for file in s.files)
    size += ORIGIN.itemsize * documents
    in_parts = 0 if s.direct else int(size * share_left)
    spilled = _FOR_NEAR_DEDUP if s.options.near_dedup else _FOR_DEDUP if s.options.dedup else 0
    return size, in_parts + max(size if s.exchanges else 0, spilled * documents)
