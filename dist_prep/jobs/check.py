"""The check job: what this site's launcher, libraries and file system can do."""

import os
import shutil
import socket
import sys
import time
from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from dist_prep import native
from dist_prep.cluster.comm import Communicator
from dist_prep.cluster.phase import Phase, on_root
from dist_prep.cluster.shared import file_system, on_nfs
from dist_prep.errors import DistPrepError
from dist_prep.output.work_folder import comes_into_view, what_it_cannot_do
from dist_prep.storage.files import File, claim, write_stream

_TRIAL_BYTES, _TRIAL_SECONDS = 256 << 20, 2.0  # a rank writes until it reaches either
_PIECE, _PIECES = 1021, 64  # neighbours' pieces share pages


@dataclass
class Findings:
    """Complete on rank 0."""

    facts: dict[str, str] = field(default_factory=dict)
    advice: list[str] = field(default_factory=list)


def _listed(hosts: list[str]) -> str:
    counts = Counter(hosts)
    shown = ", ".join(f"{host} ({count})" for host, count in list(counts.items())[:8])
    return f"{shown}, ..." if len(counts) > 8 else shown


def _library(comm: Communicator) -> str:
    if mpi := sys.modules.get("mpi4py.MPI"):
        name, version = mpi.get_vendor()
        return f"{name} {'.'.join(map(str, version))}"
    return "gloo, from torch" if comm.size > 1 else "not loaded, since this is one process"


def _engine() -> str:
    if native.BUILT:
        return f"C kernel, {native.c.vector_path()}"
    return "the tokenizers' own libraries, since the C kernel is not built"


def _locks_hold(comm: Communicator, trial: str, *, posix: bool) -> bool:
    path = os.path.join(trial, f"lock-{posix}")
    with Phase(comm, "check"):
        held = claim(path, posix=posix) if comm.rank == 0 else None
    with Phase(comm, "check"):
        failed = not (held and held[1]) if comm.rank == 0 else bool(claim(path, posix=posix))
    return not comm.reduce([failed])[0]


def _shared_writes_work(comm: Communicator, trial: str) -> bool:
    path = os.path.join(trial, "shared")
    owners = np.repeat(np.arange(_PIECES * comm.size) % comm.size % 255 + 1, _PIECE).astype(
        np.uint8
    )
    on_root(comm, "check", lambda: File(path, "create").resize(len(owners)))
    with Phase(comm, "check"), File(path, "write") as file:
        for at in range(comm.rank * _PIECE, len(owners), comm.size * _PIECE):
            file.write(at, owners[at : at + _PIECE])
        file.sync()
    return on_root(comm, "check", lambda: File(path).read(0, len(owners)) == owners.tobytes())


def _rates(comm: Communicator, trial: str) -> str:
    """Of all ranks together, each with a file of its own."""
    path, block, size = os.path.join(trial, f"rank-{comm.rank}"), os.urandom(1 << 20), 0
    with Phase(comm, "write"):
        room = min(shutil.disk_usage(trial).free // (4 * comm.size), _TRIAL_BYTES) // len(block)
        stop = time.monotonic() + _TRIAL_SECONDS
        size = write_stream(path, (block for _ in range(max(room, 1)) if time.monotonic() < stop))
    with Phase(comm, "read"), File(path) as file:
        if sys.platform == "linux":
            os.posix_fadvise(file.fd, 0, 0, os.POSIX_FADV_DONTNEED)
        for at in range(0, size, len(block)):
            file.read(at, len(block))
    total = int(comm.reduce([size])[0]) / 1e6
    return ", ".join(f"{name} {total / comm.seconds[name]:,.0f} MB/s" for name in ("write", "read"))


def _try_folder(comm: Communicator, trial: str, hosts: list[str], found: Findings) -> None:
    facts, advice = found.facts, found.advice
    with Phase(comm, "check"):
        sees = comes_into_view(trial)
    blind = comm.broadcast(
        [host for host, ok in zip(hosts, comm.gather(sees), strict=True) if not ok]
    )
    facts["shared"] = f"no: not seen by {_listed(blind)}" if blind else "yes, every rank sees it"
    if blind:
        advice.append("this folder is node-local: use it for --scratch, and not for -o")
        return
    if lacks := on_root(comm, "check", lambda: what_it_cannot_do(trial)):
        facts["staging"] = f"no: it cannot {lacks}"
        advice.append("it looks like a mounted bucket: give -o the bucket's own URL")
        return
    if comm.size > 1:
        across = "across hosts" if len(set(hosts)) > 1 else "on this one host"
        held = [
            name for name in ("flock", "fcntl") if _locks_hold(comm, trial, posix=name == "fcntl")
        ]
        facts["locks"] = f"{' and '.join(held)} hold {across}" if held else f"none hold {across}"
        if not held:
            advice.append("a second job on the same -o will stop the first, and not wait")
        works = _shared_writes_work(comm, trial)
        facts["one file"] = f"writes of all ranks {'arrive' if works else 'GET LOST'} {across}"
        if on_nfs(trial):
            advice.append("on NFS one rank does the merge: --shard-input 1G lets all ranks write")
        elif not works:
            advice.append("pass --shard-input 1G, or --merge serial")
    facts["rates"] = _rates(comm, trial)


def run_check(comm: Communicator, folder: str | None) -> Findings:
    """Collective."""
    hosts, found = comm.gather(socket.gethostname()), Findings()
    found.facts["ranks"] = f"{comm.size} on {len(set(hosts))} host(s): {_listed(hosts)}"
    found.facts["MPI"] = _library(comm)
    found.facts["engine"] = "; ".join(dict.fromkeys(comm.gather(_engine())))
    if "not built" in found.facts["engine"]:
        found.advice.append("for speed, install the wheel, or a C compiler and dist_prep again")
    if comm.size == 1:
        found.advice.append("to try several ranks or hosts, run this under your launcher")
    if folder is None:
        return found

    def create() -> str:
        if not os.path.isdir(folder):
            raise DistPrepError(f"{folder}: no such folder. Make it, or name another.")
        os.mkdir(path := os.path.join(folder, ".dist-prep-check-" + os.urandom(6).hex()))
        return path

    trial = on_root(comm, "check", create)
    found.facts["folder"] = f"{folder} ({file_system(folder)})"
    try:
        _try_folder(comm, trial, hosts, found)
    finally:
        if comm.rank == 0:
            shutil.rmtree(trial, ignore_errors=True)
    return found
