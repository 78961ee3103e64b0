"""Large arrays that rank 0 has made, as one copy in the memory of each host."""

import os
import socket
from collections.abc import Sequence
from contextlib import ExitStack
from tempfile import NamedTemporaryFile

import numpy as np

from dist_prep.arrays import Array
from dist_prep.cluster.comm import Communicator
from dist_prep.cluster.phase import Phase
from dist_prep.columns.ragged import edges
from dist_prep.storage.files import File

_ALIGNMENT = 64
_SENT_AT_ONCE = 8 << 20


def host_leaders(comm: Communicator) -> list[int]:
    """For each rank, the lowest rank on its host. Collective."""
    hosts = comm.gather(socket.gethostname())
    leaders = {host: rank for rank, host in reversed(list(enumerate(hosts)))}
    return comm.broadcast([leaders[host] for host in hosts])


def _pass_on(comm: Communicator, keepers: list[int], data: Array) -> Array:
    """The first keeper's `data`, which goes down a binary tree of them."""
    place = keepers.index(comm.rank)
    if place:
        (data,) = comm.exchange({}, [keepers[(place - 1) // 2]])
    comm.exchange(dict.fromkeys(keepers[2 * place + 1 : 2 * place + 3], data), [])
    return data


def _fill(comm: Communicator, own: File | None, parts: Sequence[Array], sizes: Array) -> None:
    """Write rank 0's `parts` to each keeper's `own` file. Collective."""
    keepers = comm.broadcast([n for n, keeps in enumerate(comm.gather(bool(own))) if keeps])
    for number, (start, size) in enumerate(sizes.tolist()):
        for at in range(0, size, _SENT_AT_ONCE):
            data = parts[number][at : at + _SENT_AT_ONCE] if parts else np.zeros(0, np.uint8)
            if own:
                data = _pass_on(comm, keepers, data)
            with Phase(comm, "load"):
                if own:
                    own.write(start + at, data)


def on_each_host(comm: Communicator, arrays: Sequence[Array]) -> list[Array]:
    """Rank 0's flat `arrays`, for reading. They lie in a file with no name. Collective."""
    shapes = comm.broadcast([(each.dtype, each.nbytes) for each in arrays])
    if comm.size == 1 or not shapes:
        return list(arrays)
    sizes = np.array([size for _, size in shapes])
    starts = edges(sizes + -sizes % _ALIGNMENT)[:-1]
    leader = host_leaders(comm)[comm.rank]
    with ExitStack() as names:

        def new_file() -> File:
            return File(names.enter_context(NamedTemporaryFile(prefix="dist-prep-")).name, "write")

        with Phase(comm, "load"):
            own = new_file() if leader == comm.rank else None
        path = comm.broadcast(comm.gather(own and own.path))[leader] or ""
        with Phase(comm, "load"):
            if not os.path.exists(path):  # each rank is in a container of its own
                own = new_file()
            file = own or File(path)
    parts = [each.view(np.uint8) for each in arrays]
    _fill(comm, own, parts, np.column_stack([starts, sizes]))
    with Phase(comm, "load"), file:
        data = np.frombuffer(file.mapped(), np.uint8)
    return [
        data[at : at + size].view(kind) for at, (kind, size) in zip(starts, shapes, strict=True)
    ]
