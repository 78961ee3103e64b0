"""A first look at each input: its format, its sampled hash, and faults of the whole file."""

import json
import logging
from collections.abc import Callable, Container, Sequence
from dataclasses import astuple
from itertools import islice

import numpy as np

from dist_prep.cluster.comm import Communicator
from dist_prep.cluster.phase import Phase, on_root
from dist_prep.errors import InputError, require
from dist_prep.inputs.catalog import Catalog
from dist_prep.inputs.file_formats import (
    FORMATS,
    HEAD_BYTES,
    HTML,
    PACKINGS,
    TAR,
    WARC,
    ZIP,
    Format,
    content_format,
    format_of,
)
from dist_prep.inputs.files.names import ALL_FILES
from dist_prep.inputs.files.walk import Finder
from dist_prep.inputs.jsonl_index import sample_hash
from dist_prep.inputs.readers import Reading
from dist_prep.inputs.readers.lookalikes import check_text, refuse_tokens
from dist_prep.inputs.readers.unpacking import look_inside
from dist_prep.storage import store
from dist_prep.storage.paths import full_urls, hub_commits, hub_links
from dist_prep.storage.readable import Readable

log = logging.getLogger(__name__)
_MOST_LINKS = 10_000  # each is about a kilobyte


def list_inputs(
    comm: Communicator,
    patterns: Sequence[str],
    data_root: str | None = None,
    is_output: Callable[[str], bool] = lambda path: False,
    *,
    reading: Reading | None = None,
    check: bool = True,
) -> Catalog:
    """Find and survey a job's inputs, and refuse any that it would overwrite. Collective.

    Without `check`, the caller passes the inputs that it will read to `refuse_faults`.
    """

    how, left_out = reading or Reading(()), dict[str, list[str]]()

    def find() -> Catalog:
        finder = Finder(data_root, choice=how.choice, keys=how.keys)
        with store.listed_once():
            found = finder.find(patterns)
        if not found:
            whys = "; ".join(finder.left_out)
            raise InputError(
                f"{patterns[0]}: all that was named is left out ({whys}). Name the data."
            )
        if data_root and not finder.meta_files:
            log.warning("--data-root has no effect without a JSON list of paths")
        for path in [*finder.meta_files, *(path for path, _ in found)]:
            if is_output(path) or is_output(path + ".idx"):
                raise InputError(
                    f"{path}: the output would overwrite this input or its index. "
                    "Choose another -o."
                )
        catalog = Catalog(found)
        catalog.named_folders = sorted(finder.named_folders)
        left_out.update(finder.left_out)
        return catalog

    catalog = on_root(comm, "list", find)
    catalog.left_out = left_out
    full_urls.update(comm.broadcast(full_urls))  # rank 0 may have read some from a list
    hub_commits.update(comm.broadcast(hub_commits))
    _pool_links(comm)
    known = set(hub_links)
    survey(comm, catalog, how.text_unit)
    _pool_links(comm, known)
    if check:
        refuse_faults(comm, catalog, len(catalog))
    return catalog


def _pool_links(comm: Communicator, known: Container[str] = ()) -> None:
    """Give every rank the links to the hub's files that any has asked for. Collective."""
    if hub_commits:
        new = {address: link for address, link in hub_links.items() if address not in known}
        pooled = (each for links in comm.gather(new) for each in links.items())
        hub_links.update(comm.broadcast(dict(islice(pooled, _MOST_LINKS))))


def refuse_faults(comm: Communicator, catalog: Catalog, inputs: int) -> None:
    """Raise what the survey found in the first `inputs`. Collective."""
    with Phase(comm, "list"):
        if catalog.fault and catalog.fault[0] < inputs:
            raise catalog.fault[1]


def survey(comm: Communicator, catalog: Catalog, text_unit: str | None = None) -> None:
    """Fill in the formats and samples. Each file is opened by one rank. Collective."""

    def look(number: int) -> tuple[int, InputError] | None:
        with catalog[number].open(ahead=False) as file:
            catalog.samples[number] = sample_hash(file, int(catalog.sizes[number]))
            try:
                found, catalog.expansions[number] = _look(file, text_unit)
            except InputError as error:
                return number, error
        catalog.formats[number] = FORMATS.index(found)
        return None

    with Phase(comm, "list") as phase:
        for fault in store.each(look, comm.share(len(catalog)), remote=catalog.remote):
            catalog.fault = catalog.fault or fault
            phase.tick()
    catalog.formats = comm.reduce(catalog.formats).astype(np.uint8)
    catalog.expansions = comm.reduce(catalog.expansions, "max")
    catalog.samples = comm.reduce(catalog.samples.view(np.int64)).view(np.uint64)


def _look(file: Readable, text_unit: str | None) -> tuple[Format, int]:
    """Its format, and the bytes of text that each of its own likely holds."""
    refuse_tokens(file.path)
    head = file.read(0, HEAD_BYTES)
    if (packing := format_of(head)) in PACKINGS:
        head, expansion = look_inside(file, packing)
        found = content_format(file.path, head, text_unit)
        return found if found.converter else packing, expansion
    found = content_format(file.path, head, text_unit)
    if not found.magic and found not in (WARC, HTML):
        check_text(file.path, head, found)
    if found.library:
        require(*found.library, f"{file.path}: reading {found.name.title()}")
    return found, found.expansion


def members_chosen(catalog: Catalog, reading: Reading) -> str | None:
    """The choice of files as JSON, if it reaches inside an archive, where no listing shows it."""
    archives = catalog.has_any(TAR, ZIP)
    return json.dumps(astuple(reading.choice)) if archives and reading.choice != ALL_FILES else None
