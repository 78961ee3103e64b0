"""Best-fit-decreasing packing, planned on the histogram of lengths rather than on documents.

Rows with the same pattern of lengths form a group, so the plan's size follows the row length and
not the corpus. The idea is from Krell et al., "Efficient Sequence Packing without
Cross-contamination".
"""

from bisect import bisect_left, insort
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Group:
    """In row r, a slot (length, first, each) holds `each` pieces from number first + r * each."""

    rows: int
    slots: tuple[tuple[int, int, int], ...]

    def after(self, rows: int) -> "Group":
        """The group without its first `rows`."""
        slots = tuple((length, first + rows * each, each) for length, first, each in self.slots)
        return Group(self.rows - rows, slots)


def plan(counts: Sequence[int], capacity: int) -> list[Group]:
    """Pack `counts[n]` pieces of each length n from 1 up. Pieces are numbered within a length."""
    groups: dict[int, list[Group]] = {}  # by the room left in each row
    rooms: list[int] = []

    def keep(room: int, group: Group) -> None:
        if room not in groups:
            insort(rooms, room)
        groups.setdefault(room, []).append(group)

    for length in range(len(counts) - 1, 0, -1):
        placed = 0
        while left := counts[length] - placed:
            if (at := bisect_left(rooms, length)) == len(rooms):
                room, group = capacity, Group(left, ())
            else:
                room, group = rooms[at], groups[rooms[at]].pop()
                if not groups[room]:
                    del groups[room], rooms[at]
            each = min(room // length, left)  # a row stays the best fit until it is too full
            rows = min(group.rows, left // each)
            keep(room - each * length, Group(rows, (*group.slots, (length, placed, each))))
            if rows < group.rows and group.slots:
                keep(room, group.after(rows))
            placed += rows * each
    return [group for room in rooms for group in groups[room]]
