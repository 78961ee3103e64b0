"""Writing to the user's terminal or log."""

import io
import os
import re
import sys
from contextlib import suppress

COLUMNS_VARIABLE = "DIST_PREP_COLUMNS"  # how -j tells its ranks about the terminal
_LAUNCHERS = ("mpiexec", "mpirun", "prterun", "orterun", "srun")
# Control characters but for tab and newline, and the marks that reorder text.
_UNSAFE = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")

for _stream in (sys.stdout, sys.stderr):
    if isinstance(_stream, io.TextIOWrapper):
        _stream.reconfigure(errors="backslashreplace")


def inert(text: str) -> str:
    """`text` with whatever could steer a terminal spelled out."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text)


def one_line(text: str) -> str:
    """Like `inert`, and it cannot pass for two lines."""
    return re.sub("[\n\u2028\u2029]", lambda found: ascii(found[0])[1:-1], inert(text))


def say(message: str, details: str = "") -> None:
    with suppress(OSError, AttributeError):  # it may be full, or closed
        more = "".join(f"  | {line}\n" for line in inert(details).splitlines())
        sys.stderr.write(f"dist-prep: {one_line(message)}\n{more}")
        sys.stderr.flush()


def _columns(fd: int) -> int:
    return (os.get_terminal_size(fd).columns or 80) if os.isatty(fd) else 0


def terminal_columns() -> int:
    """The width of the terminal that shows our messages, or 0 if they go to a log.

    A rank's own streams say nothing: MPICH always gives it pipes, and Open MPI a terminal. So
    look at where the launcher's go.
    """
    if (given := os.environ.get(COLUMNS_VARIABLE, "")).isdecimal():
        return int(given)
    with suppress(OSError, ValueError):
        pid = os.getppid()
        for _ in range(4):
            with open(f"/proc/{pid}/stat") as file:
                name, _, rest = file.read().partition("(")[2].rpartition(")")
            if name.startswith(_LAUNCHERS):
                if not os.readlink(f"/proc/{pid}/fd/2").startswith(("/dev/pts/", "/dev/tty")):
                    return 0
                fd = os.open(f"/proc/{pid}/fd/2", os.O_WRONLY | os.O_NOCTTY)
                try:
                    return _columns(fd)
                finally:
                    os.close(fd)
            pid = int(rest.split()[1])
    return _columns(2)


def human_bytes(size: float) -> str:
    from rich.filesize import decimal  # `--help` loads no library

    return decimal(int(size))
