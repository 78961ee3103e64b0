"""What the shuffle moves: byte strings, each with its position in the output.

As a packet, between ranks or in a spill file: two counts, the positions and the sizes as native
int64, then the data, padded to 8 bytes. If all sizes are equal, only one is stored. Packets never
outlive a run.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from dist_prep.arrays import Array
from dist_prep.columns.ragged import edges, gather

ITEM_COST = 80  # bytes of memory for an item's numbers while it is sorted


@dataclass(frozen=True)
class Items:
    """Slices of one buffer, which may hold other bytes between them."""

    positions: Array
    starts: Array
    sizes: Array
    data: Array

    def __len__(self) -> int:
        return len(self.positions)

    @property
    def cost(self) -> int:
        return int(self.sizes.sum()) + ITEM_COST * len(self)

    def take(self, chosen: Array | slice) -> "Items":
        return Items(self.positions[chosen], self.starts[chosen], self.sizes[chosen], self.data)

    def joined(self) -> Array:
        return gather(self.data, self.starts, self.sizes)

    def packet(self) -> Array:
        sizes = self.sizes[:1] if (self.sizes == self.sizes[:1]).all() else self.sizes
        numbers = np.array([len(self), len(sizes)]), self.positions, sizes
        head, size = 8 * sum(map(len, numbers)), int(self.sizes.sum())
        packet = np.empty(head + size + -size % 8, np.uint8)
        np.concatenate(numbers, out=packet[:head].view(np.int64))
        gather(self.data, self.starts, self.sizes, packet[head : head + size])
        packet[head + size :] = 0
        return packet

    def split(self, labels: Array, count: int) -> Iterator["Items"]:
        """The items with each label in `range(count)`."""
        if count == 1:
            return iter([self])
        order = np.argsort(labels.astype(np.min_scalar_type(count)), kind="stable")
        bounds = edges(np.bincount(labels, minlength=count)).tolist()
        return (self.take(order[bounds[n] : bounds[n + 1]]) for n in range(count))


def from_packets(packets: Array) -> Items:
    """Packets that lie back to back."""
    numbers, at = packets.view(np.int64), 0
    columns = [(numbers[:0],) * 3]
    while at < len(numbers):
        count, size_count = numbers[at : at + 2].tolist()
        positions_at, sizes_at = at + 2, at + 2 + count
        data_at = sizes_at + size_count
        sizes = np.broadcast_to(numbers[sizes_at:data_at], count)
        bounds = edges(sizes) + 8 * data_at
        columns.append((numbers[positions_at:sizes_at], bounds[:-1], sizes))
        at = (int(bounds[-1]) + 7) // 8
    positions, starts, sizes = map(np.concatenate, zip(*columns, strict=True))
    return Items(positions, starts, sizes, packets)


def join(several: Sequence[Items]) -> Items:
    if len(several) == 1:
        return several[0]
    if not several:
        return from_packets(np.zeros(0, np.uint8))
    bases = edges([len(each.data) for each in several])
    return Items(
        np.concatenate([each.positions for each in several]),
        np.concatenate([each.starts + base for each, base in zip(several, bases, strict=False)]),
        np.concatenate([each.sizes for each in several]),
        np.concatenate([each.data for each in several]),
    )
