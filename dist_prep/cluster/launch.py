"""Joining the ranks that a launcher started, and finding a launcher for local ones."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from dist_prep.errors import DistPrepError, UsageError

if TYPE_CHECKING:
    from dist_prep.cluster.comm import Communicator

_RANKS = ("PMI_RANK", "PMI_ID", "PALS_RANKID", "PMIX_RANK")  # a launcher may give no size
_OF_A_LAUNCH = ("PMI_", "PMIX_", "OMPI_COMM_", "PALS_", "SLURM_STEP_")
INSTALL_MPI = "Load your site's MPI module, or run: pip install mpich"


def _launch_variables(environment: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in environment.items() if name.startswith(_OF_A_LAUNCH)}


def _under_torchrun() -> bool:
    return all(name in os.environ for name in ("TORCHELASTIC_RUN_ID", "RANK", "WORLD_SIZE"))


def _typed_into_a_slurm_shell() -> bool:
    """Under `srun --pty bash`, the launcher's variables describe the shell and not this command.

    Such a shell leads a session with a terminal, and gives each command a process group.
    """
    if "SLURM_PTY_PORT" not in os.environ or os.getpgrp() == os.getsid(0):
        return False
    try:
        os.close(os.open("/dev/tty", os.O_RDONLY))
        with open(f"/proc/{os.getsid(0)}/environ", "rb") as file:
            shells = dict(
                os.fsdecode(each).partition("=")[::2] for each in file.read().split(b"\0")
            )
    except OSError:
        return False
    return _launch_variables(shells) == _launch_variables(os.environ)


class Launched(NamedTuple):
    """This process's place, by the launcher's own account."""

    rank: int
    size: int  # 0 if the launcher does not say


def launched() -> Launched | None:
    """None outside a launcher. The innermost one counts.

    Never go by SLURM_NTASKS: plain batch commands see it too.
    """
    given = os.environ
    if _under_torchrun():
        return Launched(int(given["RANK"]), int(given["WORLD_SIZE"]))
    if "OMPI_COMM_WORLD_SIZE" in given:
        return Launched(
            int(given.get("OMPI_COMM_WORLD_RANK", 0)), int(given["OMPI_COMM_WORLD_SIZE"])
        )
    if _typed_into_a_slurm_shell():
        return None
    tasks = int(given.get("SLURM_STEP_NUM_TASKS", 0))
    rank = next((given[n] for n in _RANKS if n in given), None)
    by_hydra = "MPI_LOCALNRANKS" in given or "PMI_ID" in given
    by_prte = not given.get("PMIX_NAMESPACE", "slurm").startswith("slurm")
    if tasks and not by_hydra and not by_prte and given.get("PMI_SIZE", str(tasks)) == str(tasks):
        # A step of one task is a place to start ranks from.
        return None if tasks == 1 else Launched(int(given.get("SLURM_PROCID", 0)), tasks)
    if "PMI_SIZE" in given and not by_prte:
        return Launched(int(given.get("PMI_RANK", 0)), int(given["PMI_SIZE"]))
    return None if rank is None else Launched(int(given["PMIX_RANK"] if by_prte else rank), 0)


def outside_any_launch() -> dict[str, str]:
    """The environment for a launcher of our own."""
    theirs = re.compile("PMI_|PMIX_(?!MCA_)|SLURM_STEP_NUM_TASKS").match
    return {name: value for name, value in os.environ.items() if not theirs(name)}


class SingletonError(DistPrepError):
    """This task was started with others, and cannot reach them."""


def connect() -> "Communicator":
    """The communicator of all the ranks that were started with this one."""
    from dist_prep.cluster.comm import OneProcess

    rank, size = launched() or (0, 1)
    if size == 1:
        return OneProcess()
    if _under_torchrun():
        from dist_prep.cluster.gloo import join_torchrun

        return join_torchrun()
    if "MPI_LOCALNRANKS" in os.environ:  # MPICH aborts at the PMIx variables of a shell around it
        for name in [name for name in os.environ if re.match("PMIX_(?!MCA_)", name)]:
            del os.environ[name]
    started = f"the launcher started {size or 'several'} tasks"
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError):
        raise DistPrepError(f"{started}, but mpi4py finds no MPI library. {INSTALL_MPI}") from None
    if MPI.COMM_WORLD.Get_size() < max(size, rank + 1):
        raise SingletonError(
            f"{started}, but {MPI.get_vendor()[0]} reports "
            f"{MPI.COMM_WORLD.Get_size()}, so each task would do the whole job. Use the mpiexec "
            "that belongs to this MPI; with srun, pass --mpi=pmi2 for MPICH or --mpi=pmix for "
            "Open MPI. To use another MPI library, set MPI4PY_LIBMPI to its libmpi.so."
        )
    from dist_prep.cluster.mpi import Mpi

    return Mpi(MPI.COMM_WORLD)


def usable_cpus() -> int:
    """The CPUs that this process may use, within its affinity mask and its container's quota."""
    count = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    try:
        with open("/sys/fs/cgroup/cpu.max") as file:
            quota, period = map(int, file.read().split())
    except (OSError, ValueError):
        return count
    return max(1, min(count, quota // period))


def local_launcher(ranks: int) -> list[str] | None:
    """The command that starts `ranks` on this host, or None if there is no MPI."""
    # An MPI wheel puts its mpiexec beside Python, and mpi4py prefers that wheel's library.
    beside = None if "MPI4PY_LIBMPI" in os.environ else os.path.dirname(sys.executable)
    mpiexec = shutil.which("mpiexec", path=beside) or shutil.which("mpiexec")
    if mpiexec is None:
        return None
    version = subprocess.run([mpiexec, "--version"], capture_output=True, check=False).stdout
    flags = []
    if b"HYDRA" in version:
        flags = ["-launcher", "fork", "-hosts", "localhost"]  # even inside a Slurm allocation
    elif b"Open" in version:
        flags = ["--oversubscribe", "--bind-to", "none", "--host", f"localhost:{ranks}"]
        flags += ["--allow-run-as-root"] if os.geteuid() == 0 else []
    return [mpiexec, *flags, "-n", str(ranks)]


def adopt(comm: object) -> "Communicator":
    """Wrap what a caller passed as `comm=`."""
    from dist_prep.cluster.comm import Communicator, OneProcess

    if comm is None:
        return OneProcess()
    if isinstance(comm, Communicator):
        return comm
    mpi = sys.modules.get("mpi4py.MPI")
    if mpi and isinstance(comm, mpi.Intracomm):
        from dist_prep.cluster.mpi import Mpi

        return Mpi(comm)
    distributed = sys.modules.get("torch.distributed")
    if distributed and isinstance(comm, distributed.ProcessGroup):
        from dist_prep.cluster.gloo import Gloo

        return Gloo(comm)
    raise UsageError(f"comm is {comm!r}. Pass an mpi4py communicator, a torch group, or None.")
