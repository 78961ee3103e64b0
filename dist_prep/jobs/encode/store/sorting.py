"""Documents through the exchange."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from dist_prep.arrays import Array
from dist_prep.cluster.exchange import Bucket, Exchange
from dist_prep.cluster.items import ITEM_COST, Items
from dist_prep.cluster.phase import Phase
from dist_prep.columns.documents import (
    HEADER_BYTES,
    Documents,
    Extent,
    pack_each,
    packed_extents,
    unpack_each,
)
from dist_prep.columns.ragged import edges


def total_of(extents: Array) -> Array:
    return np.asarray(extents.sum(axis=0))


class Sorting:
    """Puts documents in the order of their positions, across all ranks. All of it is collective."""

    def __init__(
        self,
        phase: Phase,
        total: Extent,
        *,
        positions: int,
        grain: int,
        memory: int,
        folder: str,
        measure: Callable[[Array], Array] = total_of,
    ) -> None:
        """The phase's total is the bytes of all ranks' tokens. `measure` takes the extents of some
        documents, and says what they add to their bucket's."""
        others = 4 * total.sequences + (ITEM_COST + 2 * HEADER_BYTES) * total.documents
        self._phase = phase
        self._exchange = Exchange(
            phase,
            positions=positions,
            cost=phase.total + total.field_bytes + others,
            grain=grain,
            memory=memory,
            folder=folder,
            measure=lambda some: measure(packed_extents(some.data, some.starts)),
        )

    def send(self, placed: Iterable[tuple[Array, Documents]]) -> None:
        """`placed` gives documents after their positions."""

        def items() -> Iterator[Items]:
            for positions, batch in placed:
                data, sizes = pack_each(batch)
                yield Items(positions, edges(sizes)[:-1], sizes, data)
                self._phase.tick(0 if batch.lacks_tokens else batch["tokens"].nbytes)

        self._exchange.send(items())

    def finish(self) -> list[Bucket]:
        return self._exchange.finish()


def documents_in(bucket: Bucket, *, keep_ties: bool = False) -> Iterator[tuple[Array, Documents]]:
    """In order, after their positions."""
    for some in bucket.read(keep_ties=keep_ties):
        yield some.positions, unpack_each(some.data, some.starts)
