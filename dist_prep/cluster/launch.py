"""Joining the ranks that a launcher started, and finding a launcher for local ones."""

import os
import shutil
import subprocess
import sys
from typing import TYPE_CHECKING

from dist_prep.errors import DistPrepError, UsageError

if TYPE_CHECKING:
    from dist_prep.cluster.comm import Communicator

# (size, rank), innermost launcher first. Never SLURM_NTASKS: plain batch commands see it too.
_VARIABLES = [
    ("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK"),
    ("PMI_SIZE", "PMI_RANK"),
    ("SLURM_STEP_NUM_TASKS", "SLURM_PROCID"),
]
_TORCHRUN = "TORCHELASTIC_RUN_ID"
INSTALL_MPI = "Load your site's MPI module, or run: pip install mpich"


def launched() -> tuple[int, int] | None:
    """(rank, size) by the launcher's own account, or None outside a launcher."""
    if _TORCHRUN in os.environ:
        return int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    for size, rank in _VARIABLES:
        # A step of one task, such as `srun --pty bash`, is a place to start ranks from.
        if size in os.environ and (size, os.environ[size]) != ("SLURM_STEP_NUM_TASKS", "1"):
            return int(os.environ.get(rank, 0)), int(os.environ[size])
    return None


def connect() -> "Communicator":
    """The communicator of all the ranks that were started with this one."""
    from dist_prep.cluster.comm import OneProcess

    size = (launched() or (0, 1))[1]
    # Some launchers give no size that we know, but every PMIx or PMI one gives a rank.
    unsized = {"PMIX_RANK", "PMI_RANK"} & os.environ.keys() and "SLURM_STEP_ID" not in os.environ
    if size == 1 and (launched() or not unsized):
        return OneProcess()
    if _TORCHRUN in os.environ:
        from dist_prep.cluster.gloo import join_torchrun

        return join_torchrun()
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError):
        raise DistPrepError(
            f"the launcher started {size} tasks, but mpi4py finds no MPI library. {INSTALL_MPI}"
        ) from None
    if MPI.COMM_WORLD.Get_size() < size:
        raise DistPrepError(
            f"the launcher started {size} tasks, but {MPI.get_vendor()[0]} reports "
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
