"""The note that a run leaves for the next: its settings, its inputs, and where its parts are."""

import logging
import os
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from dist_prep.errors import DistPrepError
from dist_prep.jobs.encode.prepare import identity
from dist_prep.jobs.encode.prepare.identity import Described
from dist_prep.jobs.encode.prepare.setup import Setup
from dist_prep.jobs.encode.resume.explain_changes import (
    input_changes,
    input_states,
    settings_changes,
)
from dist_prep.options import Options
from dist_prep.output.notes import read_checked, write_checked
from dist_prep.output.work_folder import Workspace
from dist_prep.storage.signed import signed

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Note:
    settings: Described = field(default_factory=dict)
    inputs: dict[str, Any] | None = None  # each one's `State`; None if they may change
    folders: list[str] = field(default_factory=list)  # that may hold parts


def _path(work: Workspace) -> str:
    return os.path.join(work.shared, signed("job"))


def read_note(work: Workspace) -> Note:
    return Note(**(read_checked(_path(work)) or {}))


def _refuse_changed_inputs(work: Workspace, options: Options, changes: list[str]) -> None:
    if options.append:
        remedy = "remove that folder to go on with the new input"
    else:
        remedy = "pass --overwrite to go on with the new input; the work on unchanged files is kept"
    raise DistPrepError(
        f"{work.output}: the input has changed since the unfinished run in {work.shared}: "
        f"{'; '.join(changes)}. Restore it, or {remedy}."
    )


def update_note(work: Workspace, setup: Setup) -> list[str]:
    """Refuse a changed input, and tell of changed settings. Returns the folders of all parts."""
    old, options = read_note(work), setup.settings.options
    inputs, settings = input_states(setup.catalog), identity.for_chunks(setup)
    if old.inputs is not None and not options.overwrite:
        before = old.inputs
        if options.append:  # more files may have come since
            before = {name: before.get(name, now) for name, now in inputs.items()}
        if changes := input_changes(before, inputs):
            _refuse_changed_inputs(work, options, changes)
    if changes := settings_changes(old.settings, settings):
        kept = "" if options.overwrite else ". Its work stays until this run succeeds"
        log.warning("not continuing the last run, in which %s%s", "; ".join(changes), kept)
    folders = sorted({*old.folders, work.folder, work.scratch})
    write_checked(_path(work), vars(Note(settings, inputs, folders)))
    return folders


def expect_new_input(work: Workspace) -> None:
    """The run failed on its input, so the user will mend that: let the next run go on."""
    if work.comm.rank == 0:
        with suppress(OSError, DistPrepError):
            write_checked(_path(work), vars(replace(read_note(work), inputs=None)))
