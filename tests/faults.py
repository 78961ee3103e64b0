"""`dist-prep` with faults planted in its functions: python -m tests.faults JSON ARGUMENTS...

A fault is {"at": "module:function", "do": action, "rank": R (default: all), "after": calls}.
"""

import ctypes
import errno
import json
import os
import pkgutil
import signal
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

from dist_prep.cli.main import main
from dist_prep.cluster.launch import launched


def kill(whom):
    """SIGKILL this rank, or all that its launcher started."""
    others = []
    for path in Path("/proc").glob("[0-9]*/stat") if whom == "all" and launched() else ():
        with suppress(OSError):
            if int(path.read_text().rpartition(")")[2].split()[1]) == os.getppid():
                others.append(int(path.parent.name))
    for pid in [*(set(others) - {os.getpid()}), os.getpid()]:
        os.kill(pid, signal.SIGKILL)


def act(action):
    if action == "raise":
        raise OSError(errno.EIO, "planted fault", "somewhere")
    if action.startswith("kill"):  # "kill one|all SECONDS"
        _, whom, delay = action.split()
        threading.Timer(float(delay), kill, [whom]).start()
        time.sleep(0 if float(delay) else 60)
    elif action == "native":  # a call that keeps the GIL, and a signal in the middle of it
        ctypes.PyDLL(None).system(b"kill -TERM $PPID; exec sleep 20 >&- 2>&-")
        os._exit(0)
    elif action.startswith("SIG"):
        os.kill(os.getpid(), getattr(signal, action))
    else:
        time.sleep(float(action))


def plant(at, do, rank=None, after=0):
    if rank not in (None, (launched() or (0,))[0]):
        return
    module, _, path = at.partition(":")
    parent, _, name = path.rpartition(".")
    owner = pkgutil.resolve_name(f"{module}:{parent}")
    original, calls = getattr(owner, name), []

    def wrapper(*args, **keywords):
        calls.append(1)
        if len(calls) > after:
            act(do)
        return original(*args, **keywords)

    setattr(owner, name, wrapper)


faults = json.loads(sys.argv.pop(1))
for fault in faults if isinstance(faults, list) else [faults]:
    plant(**fault)
main()
