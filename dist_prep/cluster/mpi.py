"""The communicator on MPI. Calls are non-blocking, because MPI's blocking ones spin."""

import os
import pickle
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np
from mpi4py import MPI
from numpy.typing import ArrayLike

from dist_prep.arrays import Array
from dist_prep.cluster.comm import Communicator, Op, wait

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

    def swap(self, outgoing: Mapping[int, Array], incoming: Mapping[int, Array]) -> None:
        _transfer(
            [
                move(segment, rank, 0)
                for move, arrays in ((self._comm.Irecv, incoming), (self._comm.Isend, outgoing))
                for rank, data in arrays.items()
                for segment in _segments(data)
            ]
        )

    def abort(self, code: int) -> None:
        MPI.COMM_WORLD.Abort(code)
