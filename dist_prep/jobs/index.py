"""The index job."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

from dist_prep.cluster.comm import Communicator
from dist_prep.inputs.files.names import ALL_FILES, Choice
from dist_prep.inputs.indexing import ensure_indexes
from dist_prep.inputs.readers import Reading
from dist_prep.inputs.survey import list_inputs

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class IndexSummary:
    files: int
    built: int
    records: int
    seconds: float


def run_index(
    comm: Communicator,
    inputs: Sequence[str],
    index_dir: str | None,
    data_root: str | None,
    choice: Choice = ALL_FILES,
    merge: str = "auto",
) -> IndexSummary:
    """Collective."""
    catalog = list_inputs(comm, inputs, data_root, reading=Reading((), choice=choice))
    built = ensure_indexes(comm, catalog, index_dir, serial=merge == "serial")
    plain = catalog.accessed_by("bytes")
    if comm.rank == 0 and not plain.all():
        log.info("%d input(s) are not plain UTF-8 JSONL, and need no index", (~plain).sum())
    records = int(catalog.records[plain].sum())
    return IndexSummary(int(plain.sum()), built, records, comm.seconds["index"])
