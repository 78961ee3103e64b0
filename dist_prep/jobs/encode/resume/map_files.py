"""Keeping work only while the files that `--map` read for it are unchanged.

Before a rank finishes a chunk, it notes in the work folder any file that the function has newly
opened. All notes carry an *epoch*, which is part of the key of finished work. A run that finds a
noted file changed starts a new epoch, so no older chunk is ever taken up again.
"""

import logging
import os
from dataclasses import replace
from functools import partial
from typing import Any

from dist_prep.cluster.phase import on_root
from dist_prep.errors import changed_meanwhile
from dist_prep.jobs.encode.setup import Setup
from dist_prep.output.notes import digest, read_checked, write_checked
from dist_prep.output.work_folder import Workspace
from dist_prep.recipe.opened_files import WRITTEN, States, changed_files, state_of
from dist_prep.storage import store, writing
from dist_prep.storage.signed import signed, signed_paths

log = logging.getLogger(__name__)
KIND = "reads"


def _read_notes(work: Workspace) -> list[dict[str, Any] | None]:
    return list(store.each(read_checked, signed_paths(work.shared, KIND), remote=work.remote))


def _written(notes: list[dict[str, Any]]) -> set[str]:
    return {path for note in notes for path, state in note["files"].items() if state == WRITTEN}


def _epoch(work: Workspace, setup: Setup) -> str:
    found = _read_notes(work)
    notes = [note for note in found if note and note["map"] == setup.settings.options.map_hash]
    if notes and len(notes) == len(found) and len({note["epoch"] for note in notes}) == 1:
        written = _written(notes)
        read = {
            (p, state) for note in notes for p, state in note["files"].items() if p not in written
        }
        changes = [change for path, state in read for change in changed_files({path: state})]
        if not changes:
            return str(notes[0]["epoch"])
        log.info("not continuing the last run, since %s", min(changes))
    writing.delete(signed_paths(work.shared, KIND))
    return os.urandom(8).hex()


def with_epoch(work: Workspace, setup: Setup) -> Setup:
    """Collective."""
    if setup.opened is None:
        return setup
    return replace(setup, map_epoch=on_root(work.comm, "resume", partial(_epoch, work, setup)))


class MapNotes:
    """One rank's notes."""

    def __init__(self, work: Workspace, setup: Setup) -> None:
        self._work, self._setup = work, setup
        self._noted: States | None = None

    def update(self) -> None:
        setup = self._setup
        if setup.opened is None or setup.opened.states == self._noted:
            return
        new = dict(setup.opened.states.items() - (self._noted or {}).items())
        note = {"map": setup.settings.options.map_hash, "epoch": setup.map_epoch, "files": new}
        # Ranks that opened the same files write the same note.
        write_checked(os.path.join(self._work.shared, signed(f"{KIND}-{digest(note).hex()}")), note)
        self._noted = dict(setup.opened.states)


def files_read(work: Workspace) -> States:
    """All that the function read for this output, in any run. Rank 0 only."""
    notes = [note for note in _read_notes(work) if note]
    written, states = _written(notes), States()
    for note in notes:
        for path, state in note["files"].items():
            if path in written or states.get(path) == state:
                continue
            if state.startswith("file") and state != state_of(path) and not _is_database(path):
                raise changed_meanwhile(path)
            states[path] = state
    return dict(sorted(states.items()))


def _is_database(path: str) -> bool:
    """SQLite writes from C, so the function itself may be what changed it."""
    return store.is_file(path) and store.read(path, 15) == b"SQLite format 3"
