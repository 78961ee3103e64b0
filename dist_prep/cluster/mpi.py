"""The communicator on MPI. Calls are non-blocking, because MPI's blocking ones spin."""

import os
import pickle
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
from mpi4py import MPI
from numpy.typing import ArrayLike

from dist_prep.cluster.comm import Array, Communicator, Op, wait

T = TypeVar("T")
LARGEST_MESSAGE = 1 << 30  # MPI counts are 32-bit


def _segments(data: Array) -> list[Array]:
    return [data[at : at + LARGEST_MESSAGE] for at in range(0, len(data), LARGEST_MESSAGE)]


def _transfer(requests: list[MPI.Request]) -> None:
    """Finish moving data. MPI copies only while it is polled, so this yields and never sleeps."""
    while not MPI.Request.Testall(requests):
        os.sched_yield()


class Mpi(Communicator):
    def __init__(self, comm: Any) -> None:
        super().__init__(comm.Get_rank(), comm.Get_size())
        # A duplicate keeps our messages apart from the caller's.
        self._comm, request = comm.Idup()
        wait(request.Test)

    def __del__(self) -> None:
        if not MPI.Is_finalized():
            self._comm.Free()

    def start_reduce(self, values: Array, op: Op) -> Callable[[], bool]:
        request = self._comm.Iallreduce(MPI.IN_PLACE, values, MPI.SUM if op == "sum" else MPI.MAX)
        return lambda: bool(request.Test())

    def exclusive_sum(self, values: ArrayLike) -> Array:
        mine = np.array(values, np.int64, order="C")
        before = np.zeros_like(mine)
        wait(self._comm.Iexscan(mine, before).Test)
        return before if self.rank else np.zeros_like(mine)

    def broadcast(self, value: T) -> T:
        sent = pickle.dumps(value) if self.rank == 0 else b""
        size = np.array([len(sent)], np.int64)
        wait(self._comm.Ibcast(size).Test)
        data = np.frombuffer(sent, np.uint8) if self.rank == 0 else np.empty(size[0], np.uint8)
        _transfer([self._comm.Ibcast(segment) for segment in _segments(data)])
        return value if self.rank == 0 else pickle.loads(data.data)

    def gather(self, value: T) -> list[T]:
        sent = np.frombuffer(pickle.dumps(value) if self.rank else b"", np.uint8)
        sizes = np.zeros(self.size, np.int64)
        wait(self._comm.Igather(np.array([len(sent)], np.int64), sizes).Test)
        data = np.empty(sizes.sum(), np.uint8)
        _transfer([self._comm.Igatherv(sent, None if self.rank else (data, sizes.tolist()))])
        if self.rank:
            return []
        others = np.split(data, sizes.cumsum())[1:-1]
        return [value, *(pickle.loads(other.data) for other in others)]

    def exchange(self, outgoing: Mapping[int, Array], sources: Sequence[int]) -> list[Array]:
        comm, me = self._comm, self.rank
        away = {to: data for to, data in outgoing.items() if to != me}
        sizes = {source: np.zeros(1, np.int64) for source in sources if source != me}
        told = {to: np.array([len(data)], np.int64) for to, data in away.items()}
        _transfer(
            [comm.Irecv(size, source, 0) for source, size in sizes.items()]
            + [comm.Isend(size, to, 0) for to, size in told.items()]
        )
        incoming = {source: np.empty(size[0], np.uint8) for source, size in sizes.items()}
        _transfer(
            [comm.Irecv(s, source, 1) for source, data in incoming.items() for s in _segments(data)]
            + [comm.Isend(s, to, 1) for to, data in away.items() for s in _segments(data)]
        )
        return [outgoing[me] if source == me else incoming[source] for source in sources]

    def abort(self, code: int) -> None:
        MPI.COMM_WORLD.Abort(code)
