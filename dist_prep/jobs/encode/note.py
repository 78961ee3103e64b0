"""The note that a run leaves for the next: its settings, its inputs, and where its parts are."""

import logging
import os
from contextlib import suppress
from typing import Any

from dist_prep.errors import DistPrepError
from dist_prep.jobs.encode.changes import input_changes, settings_changes
from dist_prep.jobs.encode.setup import Setup
from dist_prep.jobs.output.notes import read_checked, write_checked
from dist_prep.jobs.output.workspace import Workspace
from dist_prep.storage.signed import signed

log = logging.getLogger(__name__)


def _path(work: Workspace) -> str:
    return os.path.join(work.shared, signed("job"))


def read_note(work: Workspace) -> dict[str, Any]:
    return read_checked(_path(work)) or {"settings": {}, "inputs": None, "folders": []}


def update_note(work: Workspace, setup: Setup) -> list[str]:
    """Refuse a changed input, and tell of changed settings. Returns the folders of all parts."""
    old, inputs, s = read_note(work), setup.described_inputs(), setup.settings
    before = old["inputs"]
    if before and s.append:  # more files may have come since
        before = inputs | {name: before[name] for name in inputs if name in before}
    changes = [] if before is None else input_changes(before, inputs)
    if changes and not s.overwrite:
        raise DistPrepError(
            f"{work.output}: the input has changed since the unfinished run in {work.shared}: "
            f"{'; '.join(changes)}. Restore it, or "
            f"{'remove that folder' if s.append else 'pass --overwrite'} to go on with the new "
            f"input{'' if s.append else '; the work on unchanged files is kept'}."
        )
    settings = setup.described() | {"the engine": list(setup.tools)}
    # These two make no difference to a chunk that is kept.
    settings |= {"--on-error": None, "--shard-size": None}
    if changes := settings_changes(old["settings"], settings):
        kept = "" if s.overwrite else ". Its work stays until this run succeeds"
        log.warning("not continuing the last run, in which %s%s", "; ".join(changes), kept)
    folders = sorted({*old["folders"], work.folder, work.scratch})
    write_checked(_path(work), {"settings": settings, "inputs": inputs, "folders": folders})
    return folders


def expect_new_input(work: Workspace) -> None:
    """The run failed on its input, so the user will mend that: let the next run go on."""
    if work.comm.rank == 0:
        with suppress(OSError, DistPrepError):
            write_checked(_path(work), read_note(work) | {"inputs": None})
