"""The communicator on torch.distributed's gloo backend, for sites with no MPI."""

import atexit
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TypeVar, cast

import numpy as np
import torch
import torch.distributed as dist
from numpy.typing import ArrayLike

from dist_prep.arrays import Array
from dist_prep.cluster.comm import Communicator, Op
from dist_prep.errors import DistPrepError, UsageError

T = TypeVar("T")


@contextmanager
def _connected() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        cause = str(error).partition("\n")[0][:200]
        raise DistPrepError(f"lost contact with another rank ({cause}). Run again.") from None


def join_torchrun() -> "Gloo":
    with _connected():
        # Ranks wait for each other as long as a phase takes; a dead one closes its sockets.
        dist.init_process_group("gloo", timeout=timedelta(days=30))
    atexit.register(dist.destroy_process_group)
    return Gloo(dist.group.WORLD)


class Gloo(Communicator):
    def __init__(self, group: Any) -> None:
        if dist.get_backend(group) == "nccl":
            raise UsageError('comm uses NCCL. Pass torch.distributed.new_group(backend="gloo").')
        super().__init__(dist.get_rank(group), dist.get_world_size(group))
        self._group, self._global = group, dist.get_process_group_ranks(group)

    def start_reduce(self, values: Array, op: Op) -> Callable[[], bool]:
        how = dist.ReduceOp.SUM if op == "sum" else dist.ReduceOp.MAX
        work = dist.all_reduce(torch.from_numpy(values), how, self._group, async_op=True)

        def done() -> bool:
            with _connected():
                return bool(work.is_completed() and work.wait())

        return done

    def exclusive_sum(self, values: ArrayLike) -> Array:
        table = np.zeros((self.size, *np.shape(values)), np.int64)  # gloo has no scan
        table[self.rank] = values
        return np.asarray(self.reduce(table)[: self.rank].sum(axis=0))

    def broadcast(self, value: T) -> T:
        box = [value]
        with _connected():
            dist.broadcast_object_list(box, self._global[0], self._group, torch.device("cpu"))
        return value if self.rank == 0 else box[0]

    def gather(self, value: T) -> list[T]:
        values = None if self.rank else [None] * self.size
        with _connected():
            dist.gather_object(value, values, self._global[0], self._group)
        return [value, *cast(list[T], values[1:])] if values else []

    def swap(self, outgoing: Mapping[int, Array], incoming: Mapping[int, Array]) -> None:
        with _connected():
            works = [
                move(torch.from_numpy(data), self._global[rank], self._group)
                for move, arrays in ((dist.irecv, incoming), (dist.isend, outgoing))
                for rank, data in arrays.items()
                if len(data)
            ]
            for work in works:
                work.wait()
