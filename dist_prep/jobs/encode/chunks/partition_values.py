"""Finding out which partitions a job has, and stopping early if they are too many."""

import zlib
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from dist_prep.arrays import Array
from dist_prep.cluster.comm import Communicator
from dist_prep.cluster.phase import Phase, on_root
from dist_prep.datasets.group import names
from dist_prep.datasets.group.record import MOST
from dist_prep.errors import UsageError
from dist_prep.jobs.encode.prepare.setup import Setup
from dist_prep.jobs.encode.resume.parts import Parts

_SLOTS = 8 * MOST


def _too_many(examples: Iterable[bytes]) -> UsageError:
    shown = ", ".join(each[:30].decode() for each in sorted(examples)[:3])
    return UsageError(
        f"--partition-by gives more than {MOST} values{shown and ', such as '}{shown}. Group them, "
        """as with int(score) or 'lang if lang in ["en", "de"] else "other"'."""
    )


class ValueWatch:
    """A rider for a `Phase`. Each value marks a slot, so all ranks' slots bound their values."""

    def __init__(self) -> None:
        self._values, self._slots, self._marked = set[bytes](), np.zeros(_SLOTS, np.int64), 0

    def see(self, value: bytes) -> None:
        if value not in self._values:
            self._values.add(value)
            self._slots[zlib.crc32(value) % _SLOTS] = 1
        if max(len(self._values), self._marked) > MOST:
            raise _too_many(self._values)

    def is_urgent(self) -> bool:
        return False

    def outgoing(self) -> Array:
        return self._slots

    def incoming(self, sums: Array) -> None:
        self._marked = int(np.count_nonzero(sums))


def with_partitions(comm: Communicator, setup: Setup, parts: Parts) -> Setup:
    """The job with the partitions, if any, of the chunks that the ranks hold. Collective."""
    if not setup.settings.partitioned:
        return setup
    with Phase(comm, "encode"):
        mine = parts.partition_values()
    gathered = comm.gather(mine)

    earlier = {e.partition.encode(): e.folder for e in setup.old_members if e.partition}

    def joined() -> dict[bytes, str]:
        if len(values := set(earlier).union(*gathered)) > MOST:
            raise _too_many(values)
        return names.folder_names(sorted(values), earlier)

    return replace(
        setup, settings=replace(setup.settings, partitions=on_root(comm, "encode", joined))
    )
