"""What the shuffle moves: byte strings, each with its position in the output.

As a packet, between ranks or in a spill file: the count, the positions and the sizes as native
int64, then the data, padded to 8 bytes. Packets never outlive a run.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from dist_prep.arrays import Array
from dist_prep.ragged import edges, gather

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
        head, size = 8 + 16 * len(self), int(self.sizes.sum())
        packet = np.empty(head + size + -size % 8, np.uint8)
        np.concatenate([[len(self)], self.positions, self.sizes], out=packet[:head].view(np.int64))
        gather(self.data, self.starts, self.sizes, packet[head : head + size])
        packet[head + size :] = 0
        return packet

    def split(self, labels: Array, count: int) -> Iterator["Items"]:
        """The items with each label in `range(count)`."""
        order = np.argsort(labels.astype(np.uint16 if count < 1 << 16 else np.int64), kind="stable")
        bounds = edges(np.bincount(labels, minlength=count)).tolist()
        return (self.take(order[bounds[n] : bounds[n + 1]]) for n in range(count))


def from_packets(packets: Array) -> Items:
    """Packets that lie back to back."""
    columns, at = [np.zeros((3, 0), np.int64)], 0
    while at < len(packets):
        count = int(packets[at : at + 8].view(np.int64)[0])
        positions, sizes = packets[at + 8 : at + 8 + 16 * count].view(np.int64).reshape(2, count)
        bounds = edges(sizes) + (at + 8 + 16 * count)
        columns.append(np.stack([positions, bounds[:-1], sizes]))
        at = int(bounds[-1] + -bounds[-1] % 8)
    positions, starts, sizes = np.concatenate(columns, axis=1)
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
