"""Standard input. It is copied to a file first, so that all ranks and all formats can read it."""

import os

from dist_prep.cluster.phase import Tick
from dist_prep.errors import InputError
from dist_prep.storage.files import File


def copy_stdin(path: str, tick: Tick) -> None:
    """DIST_PREP_STDIN names it where the command has become mpiexec."""
    kept = os.environ.get("DIST_PREP_STDIN")
    # Without O_NONBLOCK, opening a pipe whose writer has finished would wait for another.
    source, size = os.open(kept, os.O_RDONLY | os.O_NONBLOCK) if kept else os.dup(0), 0
    if os.isatty(source):
        raise InputError("the input is -, but standard input is a terminal. Pipe the data in.")
    if kept:
        os.set_blocking(source, True)
    with File(path, "create") as file, open(source, "rb", buffering=0) as piped:
        while data := piped.read(1 << 20):
            size = file.write(size, data)
            tick(0)
    if not size:
        raise InputError("standard input is empty. Check the command before the pipe.")
