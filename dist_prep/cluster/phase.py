"""The guard around each phase: either every rank leaves it normally, or all raise one error.

    with Phase(comm, "encode", total_bytes) as phase:
        for batch in work:        # no collectives in here
            phase.tick(len(batch))

A few times a second, `tick` joins a non-blocking sum of (failed, finished, progress). So a failure
reaches busy ranks within moments, and rank 0 learns the progress at no further cost. A *rider*
may add numbers of its own to that sum.
"""

import time
import traceback
from collections.abc import Callable, Sequence
from types import TracebackType
from typing import Protocol, Self, TypeVar, cast

import numpy as np

from dist_prep.arrays import Array
from dist_prep.cluster.comm import Communicator, wait
from dist_prep.errors import DistPrepError, Stopped, explain

T = TypeVar("T")
Tick = Callable[[int], None]
BEAT_SECONDS = 0.2
PATIENCE_SECONDS = 5.0  # how long a failed rank waits for one that is stuck in a long call
_FAILED, _FINISHED, _PROGRESS = 0, 1, slice(2, 5)  # places in a beat


class Rider(Protocol):
    def is_urgent(self) -> bool:
        """Whether the next beat should go at once."""

    def outgoing(self) -> Array:
        """Its numbers for a beat. How many there are must follow from the earlier beats' sums."""

    def incoming(self, sums: Array) -> None: ...


class _PeerFailed(BaseException):
    """Unwinds a healthy rank. Not an Exception, so that no handler on the way swallows it."""


def as_error(error: BaseException, rank: int) -> DistPrepError:
    """Any exception, as one that can be sent to other ranks and shown to the user."""
    if isinstance(error, DistPrepError):
        return error
    if isinstance(error, KeyboardInterrupt):
        return Stopped()
    if isinstance(error, OSError):
        return explain(error)
    if isinstance(error, MemoryError):
        return DistPrepError(f"rank {rank} ran out of memory. Run fewer ranks on each node.")
    found = DistPrepError(f"unexpected fault on rank {rank} ({error!r:.200}); please report it.")
    found.details = "".join(traceback.format_exception(error))
    return found


class Phase:
    """A guard that may be entered many times; its progress and time add up."""

    def __init__(
        self, comm: Communicator, name: str, total: int = 0, riders: Sequence[Rider] = ()
    ) -> None:
        self.comm, self.name, self.total, self.riders = comm, name, total, riders
        self._riders_sums: list[Array] = []  # their parts of the beat
        self._progress = self._records = self._tokens = 0
        self._beat = np.zeros(_PROGRESS.stop, np.int64)
        self._arrived: Callable[[], bool] | None = None
        self._entered = self._next_beat = 0.0

    def __enter__(self) -> Self:
        self._entered = time.monotonic()
        self._next_beat = self._entered + BEAT_SECONDS
        self._beat[:] = 0
        return self

    def count(self, records: int, tokens: int) -> None:
        """Add to the figures that the progress shows."""
        self._records += records
        self._tokens += tokens

    def tick(self, progress: int = 0) -> None:
        """Count progress, and leave the phase if another rank failed or a signal came."""
        self._progress += progress
        if self.comm.stopping:
            raise Stopped()
        if self._arrived is None and self._is_time_for_a_beat():
            self._send(failed=False, finished=False)
        if self._arrived is not None and self._receive() and self._beat[_FAILED]:
            raise _PeerFailed

    def __exit__(
        self, kind: object, raised: BaseException | None, trace: TracebackType | None
    ) -> None:
        comm = self.comm
        peer_failed = isinstance(raised, _PeerFailed)
        error = None if raised is None or peer_failed else as_error(raised, comm.rank)
        if raised is None and comm.stopping:
            error = Stopped()
        # Staggered, so that of several failed ranks the lowest speaks first.
        deadline = time.monotonic() + PATIENCE_SECONDS + 2 * comm.rank / comm.size

        def arrived() -> bool:
            if error and comm.on_stuck and time.monotonic() > deadline:
                comm.on_stuck(error)
            return self._receive()

        while self._arrived or not (self._beat[_FAILED] or self._beat[_FINISHED] == comm.size):
            if self._arrived is None:
                self._send(failed=error is not None, finished=True)
            wait(arrived)
        comm.seconds[self.name] = comm.seconds.get(self.name, 0) + time.monotonic() - self._entered
        if not self._beat[_FAILED]:
            return
        if isinstance(raised, KeyboardInterrupt) and comm.size == 1:
            raise raised
        errors = [each for each in comm.gather(error) if each]
        first = cast(DistPrepError, comm.broadcast(errors[0] if errors else None))
        comm.agreed_error = first
        if first is not raised:
            raise first from (raised if first is error else None)

    def _is_time_for_a_beat(self) -> bool:
        return time.monotonic() >= self._next_beat or any(each.is_urgent() for each in self.riders)

    def _send(self, *, failed: bool, finished: bool) -> None:
        own = [failed, finished, self._progress, self._records, self._tokens]
        parts = [np.array(own, np.int64), *(rider.outgoing() for rider in self.riders)]
        self._beat = np.concatenate(parts)
        self._riders_sums = np.split(self._beat, np.cumsum(list(map(len, parts))))[1:-1]
        self._arrived = self.comm.start_reduce(self._beat, "sum")

    def _receive(self) -> bool:
        if self._arrived is None or not self._arrived():
            return False
        self._arrived = None
        self._next_beat = time.monotonic() + BEAT_SECONDS
        for rider, sums in zip(self.riders, self._riders_sums, strict=True):
            rider.incoming(sums)
        if self.total and self.comm.on_progress:
            self.comm.on_progress(self.name, self.total, *self._beat[_PROGRESS].tolist())
        return True


def on_root(comm: Communicator, name: str, work: Callable[[], T]) -> T:
    """Do `work` on rank 0 alone, guarded, and give every rank its result."""
    with Phase(comm, name):
        result = work() if comm.rank == 0 else None
    return cast(T, comm.broadcast(result))
