"""What a finished chunk holds: its streams in a part, and its counts. Every count is an int64."""

from typing import Any

import numpy as np

from dist_prep.arrays import Array, DType
from dist_prep.cluster.comm import Communicator
from dist_prep.formats.documents import Extent
from dist_prep.formats.manifest import Counts
from dist_prep.inputs.faults import Reason

SPLITS = ("train", "valid")
INDEX_STREAM = 0
_STREAMS = (*SPLITS, "skips")  # for each key

# For one key.
TALLY = np.dtype(
    [
        ("records", "<i8"),  # those taken
        *((split, "<i8", (len(Extent()),)) for split in SPLITS),
        ("repaired", "<i8"),
        ("dropped", [(reason.label, "<i8") for reason in Reason]),
        ("listed", "<i8"),  # entries for the list of skipped records
    ]
)


def stream_of(key: int, name: str) -> int:
    return 1 + len(_STREAMS) * key + _STREAMS.index(name)


def chunk_tally(keys: int, fields: int) -> DType:
    """For a chunk: the records and lines that it spans, those unaligned, and each key's tally."""
    return np.dtype(
        [("records", "<i8"), ("lines", "<i8"), ("unaligned", "<i8"), ("keys", TALLY, (keys,))]
        + [("checksum", "<i8"), ("opening", "<i8")]  # its share of its input's `Contents`
        + [("seen", "<i8", (fields,))] * bool(fields)  # the records with each field of --where
    )


def as_numbers(tallies: Array) -> Array:
    """A row of plain numbers for each tally."""
    return np.ascontiguousarray(tallies).view("<i8").reshape(len(tallies), tallies.itemsize // 8)


def total_of(comm: Communicator, tallies: Array) -> Any:
    """The sum of all ranks' tallies. Collective."""
    return comm.reduce(as_numbers(tallies).sum(axis=0)).view(tallies.dtype)[0]


def dropped(tally: Any) -> dict[str, int]:
    """By reason, for one key."""
    counts = {reason.label: int(tally["dropped"][reason.label]) for reason in Reason}
    return {label: count for label, count in counts.items() if count}


def usable(tally: Any, on_error: str) -> bool:
    """Work that skipped a bad record is of no use to a run that must stop at it."""
    errors = (tally["keys"]["dropped"][each.label].any() for each in Reason if each.is_error)
    return on_error == "skip" or not any(errors)


def counts_of(tally: Any, documents: int) -> Counts:
    """For the dataset that got `documents` of one key's records."""
    records, skipped = int(tally["records"]), dropped(tally)
    elsewhere = records - documents - sum(skipped.values())
    return Counts(records, elsewhere, skipped, int(tally["repaired"]))
