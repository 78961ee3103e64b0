"""Documents through the exchange."""

from collections.abc import Iterable, Iterator

from dist_prep.arrays import Array
from dist_prep.cluster.exchange import Bucket, Exchange
from dist_prep.cluster.items import ITEM_COST, Items
from dist_prep.cluster.phase import Phase
from dist_prep.columns.documents import HEADER_BYTES, Documents, Extent, pack_each, packed_extent
from dist_prep.columns.ragged import edges


def sort_documents(
    phase: Phase,
    placed: Iterable[tuple[Array, Documents]],
    total: Extent,
    *,
    positions: int,
    grain: int,
    memory: int,
    folder: str,
) -> list[Bucket]:
    """This rank's buckets, each measured by its extent. `placed` gives documents after their
    positions, and the phase's total is the bytes of all ranks' tokens. Collective."""

    def source() -> Iterator[Items]:
        for places, batch in placed:
            data, sizes = pack_each(batch.having(record=None))
            yield Items(places, edges(sizes)[:-1], sizes, data)
            phase.tick(batch["tokens"].nbytes)

    others = 4 * total.sequences + (ITEM_COST + 2 * HEADER_BYTES) * total.documents
    exchange = Exchange(
        phase,
        positions=positions,
        cost=phase.total + total.field_bytes + others,
        grain=grain,
        memory=memory,
        folder=folder,
        measure=lambda some: packed_extent(some.data, some.starts),
    )
    exchange.send(source())
    return exchange.finish()
