"""A first look at each input: its format, its sampled hash, and faults of the whole file."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from dist_prep.cluster.comm import Communicator
from dist_prep.cluster.phase import Phase, on_root
from dist_prep.errors import InputError, require
from dist_prep.formats.jsonl_index import sample_hash
from dist_prep.inputs.catalog import Catalog, Input
from dist_prep.inputs.find import Finder
from dist_prep.inputs.readers import FORMATS, HEAD_BYTES, JSONL, Format, format_of
from dist_prep.inputs.readers.lookalikes import check_text
from dist_prep.inputs.readers.stream import opening_ratio
from dist_prep.storage.readable import Readable

_WORTH_A_LOOK = 1 << 12  # a smaller file is one chunk, however well it compresses


def list_inputs(
    comm: Communicator,
    patterns: Sequence[str],
    data_root: str | None = None,
    is_output: Callable[[str], bool] = lambda path: False,
    *,
    check: bool = True,
) -> Catalog:
    """Find and survey a job's inputs, and refuse any that it would overwrite. Collective.

    Without `check`, the caller passes the inputs that it will read to `refuse_faults`.
    """

    def find() -> Catalog:
        finder = Finder(data_root)
        found = finder.find(patterns)
        if not found:
            raise InputError(f"{patterns[0]}: an index, not text. Name the JSONL file.")
        for path in [*finder.meta_files, *(path for path, _ in found)]:
            if is_output(path) or is_output(path + ".idx"):
                raise InputError(
                    f"{path}: the output would overwrite this input or its index. "
                    "Choose another -o."
                )
        return Catalog(found)

    catalog = on_root(comm, "list", find)
    survey(comm, catalog)
    if check:
        refuse_faults(comm, catalog, len(catalog))
    return catalog


def refuse_faults(comm: Communicator, catalog: Catalog, inputs: int) -> None:
    """Raise what the survey found in the first `inputs`. Collective."""
    with Phase(comm, "list"):
        if catalog.fault and catalog.fault[0] < inputs:
            raise catalog.fault[1]


def survey(comm: Communicator, catalog: Catalog) -> None:
    """Fill in the formats and samples. Each file is opened by one rank. Collective."""
    with Phase(comm, "list") as phase:
        for number in comm.share(len(catalog)):
            item = catalog[number]
            with item.open() as file:
                try:
                    found = _look(file)
                    catalog.formats[number] = FORMATS.index(found)
                    catalog.expansions[number] = _expansion(item, found)
                except InputError as error:
                    catalog.fault = catalog.fault or (number, error)
                catalog.samples[number] = sample_hash(file, item.stamp.size)
            phase.tick()
    catalog.formats = comm.reduce(catalog.formats).astype(np.uint8)
    catalog.expansions = comm.reduce(catalog.expansions, "max")
    catalog.samples = comm.reduce(catalog.samples.view(np.int64)).view(np.uint64)


def _look(file: Readable) -> Format:
    head = file.read(0, HEAD_BYTES)
    found = format_of(head)
    if found is JSONL:
        check_text(file.path, head)
    if found.library:
        require(*found.library, f"{file.path}: reading {found.name.title()}")
    return found


def _expansion(item: Input, found: Format) -> int:
    if found.access == "stream" and found.expansion > 1 and item.stamp.size > _WORTH_A_LOOK:
        return max(found.expansion, opening_ratio(replace(item, format=found)))
    return found.expansion
