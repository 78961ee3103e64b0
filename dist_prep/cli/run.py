"""Runs one command on this rank: launching, signals, the one error message, and the exit code."""

import argparse
import glob
import logging
import os
import signal
import sys
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from dist_prep import native
from dist_prep.cli.parser import command_module
from dist_prep.cli.terminal import COLUMNS_VARIABLE, say, terminal_columns
from dist_prep.cluster import launch
from dist_prep.errors import DistPrepError, Stopped, UsageError
from dist_prep.storage.paths import is_url

if TYPE_CHECKING:
    from dist_prep.cluster.comm import Communicator

BYTES_PER_RANK = 16 << 20  # less work than this does not repay a rank's start-up
STOP_SECONDS = 8  # after a signal, how long a rank may take to reach a clean stop
# A rank that has not stopped by then aborts the job. Higher ranks wait a little longer, so that
# one rank speaks. Last comes a native thread, for a rank that is stuck outside Python.
_MOST_STAGGER, _NATIVE_DELAY = 2, 3
_STOPS = (signal.SIGTERM, signal.SIGINT, signal.SIGUSR1)


def run(args: argparse.Namespace) -> int:
    options = dict(vars(args))
    command, ranks = options.pop("command"), options.pop("ranks", None)
    outer, parent = launch.launched(), os.getppid()
    early: list[int] = []
    for number in _STOPS:
        signal.signal(number, lambda number, _: early.append(number))
    try:
        options = getattr(command_module(command), "complete", dict)(options)
        if outer is None:
            _start_local_ranks(command, ranks, options, early)
        elif outer.size and ranks not in (None, outer.size):
            raise UsageError(f"-j {ranks} contradicts the launcher's {outer.size} tasks. Drop -j.")
        comm = launch.connect()
    except DistPrepError as error:
        _report_failed_start(error, command, outer)
        return error.exit_code
    _stop_on_signals(comm, bool(early))
    if comm.size > 1:
        threading.Thread(target=_stop_when_orphaned, args=(parent,), daemon=True).start()
    return _run_on(comm, command, options)


def _report_failed_start(error: DistPrepError, command: str, outer: launch.Launched | None) -> None:
    """The ranks are not connected, and some launchers kill all of them at the first exit."""
    every_rank_speaks = command == "check"
    if outer and every_rank_speaks and isinstance(error, launch.SingletonError):
        say(f"rank {outer.rank} on {os.uname().nodename} started as a singleton")
    leaves_it_to_rank_0 = outer is not None and outer.rank > 0 and outer.size > 0
    if not leaves_it_to_rank_0:
        say(f"error: {error}", error.details)
    if leaves_it_to_rank_0 or every_rank_speaks:
        time.sleep(1)  # for the others' messages


def _start_local_ranks(
    command: str, ranks: int | None, options: dict[str, Any], signals: list[int]
) -> None:
    """Become mpiexec, unless one rank is the right number."""
    count = ranks or (
        _default_ranks(options) if hasattr(command_module(command), "PARALLEL") else 1
    )
    if count == 1:
        return
    launcher = launch.local_launcher(count)
    if launcher is None and ranks:
        raise DistPrepError(f"-j {ranks} needs MPI, but there is no mpiexec. {launch.INSTALL_MPI}")
    if launcher is None:
        say(f"running one process, since there is no MPI. {launch.INSTALL_MPI}")
        return
    if signals:
        raise Stopped()
    environment = {**launch.outside_any_launch(), COLUMNS_VARIABLE: str(terminal_columns())}
    rank = [sys.executable, "-P", "-m", "dist_prep", *sys.argv[1:]]
    if os.path.dirname(os.path.dirname(os.path.dirname(__file__))) == os.getcwd():
        rank.remove("-P")  # run from a checkout
    if "-" in options.get("inputs", ()):  # mpiexec's own forwarding gives up on a fast pipe
        if sys.platform != "linux":
            raise UsageError("standard input is read by one rank on this system. Drop -j.")
        os.set_inheritable(kept := os.dup(0), True)
        environment["DIST_PREP_STDIN"] = f"/proc/{os.getpid()}/fd/{kept}"
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # mpiexec would eat a shell loop's input
    os.execve(launcher[0], launcher + rank, environment)


def _ranks_for_datasets(prefixes: list[str], most: int) -> int:
    if any(map(is_url, prefixes)):
        return most
    patterns = (glob.escape(each) + rest for each in prefixes for rest in ("*.bin", "/*/*.bin"))
    size = sum(os.path.getsize(path) for pattern in patterns for path in glob.glob(pattern))
    return max(1, min(most, size // (4 * BYTES_PER_RANK)))


def _default_ranks(options: dict[str, Any]) -> int:
    from dist_prep.inputs.files.walk import Finder
    from dist_prep.jobs.paths import choice_of

    most, size = min(launch.usable_cpus(), options.get("workers") or 1 << 20), 0
    if prefixes := options.get("prefixes"):
        return _ranks_for_datasets(prefixes, most)
    patterns: Iterable[str] = options.get("inputs") or [options["input"]]
    if any(each == "-" or each.startswith(("/dev/", "/proc/")) for each in patterns):
        return 1  # other ranks would not have this descriptor
    if any(map(is_url, patterns)):
        return most  # a listing is too slow to do twice
    if (count := _ranks_for_datasets(list(patterns)[:1], most)) > 1:
        return count
    logging.disable()  # the job will say it all
    try:
        for _, status in Finder(options.get("data_root"), choice=choice_of(options)).walk(
            list(patterns)
        ):
            size += status.size + (1 << 14)
            if size >= most * BYTES_PER_RANK:
                break
    except (DistPrepError, OSError):  # a dataset's name, or a fault that the job will report
        return most if "input" in options and launch.local_launcher(most) else 1
    finally:
        logging.disable(logging.NOTSET)
    return max(1, min(most, size // BYTES_PER_RANK))


def _stop_on_signals(comm: "Communicator", already: bool) -> None:
    def stop(*_: object) -> None:
        if not comm.stopping:  # Slurm sends TERM several times; a second one changes nothing
            comm.stopping = True
            signal.alarm(STOP_SECONDS + min(comm.rank, _MOST_STAGGER))

    _watch_the_deadline(comm.rank)
    signal.signal(signal.SIGALRM, lambda *_: _abort(comm, Stopped()))
    for number in _STOPS:
        signal.signal(number, stop)
    if already:
        stop()


def _stop_when_orphaned(parent: int) -> None:
    """A launcher that is killed may leave its ranks behind, as torchrun does at SIGUSR1."""
    while os.getppid() == parent:
        time.sleep(0.5)
    os.kill(os.getpid(), signal.SIGTERM)


def _watch_the_deadline(rank: int) -> None:
    """Python's handlers wait for a long native call to return, so a native thread keeps watch."""
    if native.BUILT:
        signals, wake = os.pipe()
        os.set_blocking(wake, False)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        message = f"dist-prep: error: {Stopped()}\n".encode()
        native.c.exit_after_a_signal(
            signals, STOP_SECONDS + _NATIVE_DELAY + min(rank, 1), Stopped.exit_code, message
        )


def _print(report: Iterable[str]) -> int:
    if sys.stdout is None:
        return 0
    try:
        for line in report:
            print(line)
        sys.stdout.flush()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):
            say(f"error: the work is done, but its report cannot be printed: {error.strerror}.")
            return 1
    return 0


def _abort(comm: "Communicator", error: DistPrepError) -> None:
    """End all ranks without their agreement. Nothing on disk depends on a clean exit."""
    say(f"error: {error}", error.details)
    time.sleep(0.1)  # a launcher may drop output that is still in the pipe
    comm.abort(error.exit_code)


def _run_on(comm: "Communicator", command: str, options: dict[str, Any]) -> int:
    from dist_prep.cli.memory import tune_for_batches
    from dist_prep.cli.progress import Progress
    from dist_prep.cluster.phase import Phase, as_error

    tune_for_batches()
    comm.on_stuck = lambda error: _abort(comm, error)
    try:
        with Progress(comm):
            report = command_module(command).run(comm, options)
    except BaseException as raised:
        error = as_error(raised, comm.rank)
    else:
        signal.alarm(0)
        return (_print(report) or getattr(report, "exit_code", 0)) if comm.rank == 0 else 0
    if comm.size > 1 and error is not comm.agreed_error and not isinstance(error, UsageError):
        _abort(comm, error)
    if comm.rank == 0:
        say(f"error: {error}", error.details)
    signal.alarm(STOP_SECONDS)
    comm.stopping = False
    with suppress(Exception), Phase(comm, "exit"):  # torchrun kills the others at the first exit
        pass
    signal.alarm(0)
    return error.exit_code
