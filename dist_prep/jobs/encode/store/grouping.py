"""`--group-by`: joins the documents that have one value, wherever they lie.

    1  by value    the members meet without their tokens, and `group_plan` gives each its *seat*
    2  by place    each seat goes to the rank that holds the member
    3  in order    the tokens go to their document's position in the output

So the tokens travel once. They travel as *pieces*, which are packed as documents whose "record"
says where in the joined document they start. The first piece has the header and the kept fields.
"""

import os
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from dist_prep.arrays import Array
from dist_prep.cluster.exchange import Bucket, Exchange
from dist_prep.cluster.items import ITEM_COST, Items
from dist_prep.cluster.phase import Phase
from dist_prep.columns.documents import Documents, Per, unpack_each
from dist_prep.columns.marks import Marks
from dist_prep.columns.ragged import gather, steps
from dist_prep.columns.texts import Texts
from dist_prep.jobs.encode.chunks.destinations import Target
from dist_prep.jobs.encode.chunks.finished import Finished
from dist_prep.jobs.encode.prepare.setup import Setup
from dist_prep.jobs.encode.resume.parts import Detail
from dist_prep.jobs.encode.store.group_plan import POSITION_BITS, SEAT, GroupPlan, Joined, seats_in
from dist_prep.jobs.encode.store.sorting import Sorting, documents_in
from dist_prep.jobs.encode.verdicts.search import as_items, drained, rows_in
from dist_prep.output.work_folder import Workspace
from dist_prep.storage.files import File, remove

_SEATS_AT_ONCE = 1 << 15
Placed = Iterator[tuple[Array, Documents]]  # documents after their positions


def _pieces(tokens: Array, lengths: Array, starts: Array) -> Documents:
    zeros = np.zeros(len(lengths), np.int64)
    columns = {"sequences": zeros + 1, "lengths": lengths, "tokens": tokens, "record": starts}
    return Documents(columns).having(
        input=zeros, line=zeros, field_sizes=zeros, fields=np.zeros(0, np.uint8)
    )


def _first_pieces(some: list[Joined]) -> tuple[Array, Documents]:
    """After their first records."""
    openings, fields = [e.opening for e in some], Texts.packed([e.kept_fields() for e in some])
    inputs, lines, firsts = np.array([each.origin for each in some]).T
    lengths = np.array(list(map(len, openings)))
    pieces = _pieces(np.concatenate(openings), lengths, np.full(len(some), -1))
    return firsts, pieces.having(
        input=inputs, line=lines, field_sizes=fields.sizes, fields=fields.data
    )


def _later_pieces(members: Documents, seats: Array, marks: Marks) -> tuple[Array, Documents]:
    """The same. Members that are neighbours in their document make one piece."""
    order, bounds = np.lexsort((seats["start"], seats["first"])), members.bounds()[Per.TOKEN]
    firsts, starts = seats["first"][order], seats["start"][order]
    sizes = np.diff(bounds)[order] - len(marks) + len(marks.after) * seats["closes"][order]
    tokens = gather(members["tokens"], bounds[order] + len(marks.before), sizes)
    follows = (firsts[1:] == firsts[:-1]) & (starts[1:] == (starts + sizes)[:-1])
    opening = np.flatnonzero(~np.append(False, follows))
    return firsts[opening], _pieces(tokens, np.add.reduceat(sizes, opening), starts[opening])


def _with_seats(
    batches: Iterable[Documents], seats: Iterator[Array]
) -> Iterator[tuple[Documents, Array]]:
    held = np.zeros(0, SEAT)
    for batch in filter(len, batches):
        while len(held) < len(batch):
            held = np.concatenate([held, next(seats)])
        its_own, held = np.split(held, [len(batch)])
        yield batch, its_own
    next(seats, None)  # this frees their last bucket


class Grouping:
    """Sends one target's documents as pieces."""

    def __init__(self, work: Workspace, setup: Setup, done: Finished, target: Target) -> None:
        """Collective."""
        facts, self._setup = setup.recipe.encoder.facts, setup
        self._done, self._target, self._marks = done, target, Marks.of(facts.bos, facts.eod)
        self._phase, self._total = Phase(work.comm, "group"), done.totals.sizes[target.number]
        self._folder = os.path.join(work.spill_folder(), f"groups-{target.number}")
        self._memory = setup.settings.options.memory // 4
        held = done.held.sizes.of(target)[:, Per.DOCUMENT].sum()
        self._places_each = max(int(work.comm.reduce([held], "max")[0]), 1)

    def _by_value(self, plan: GroupPlan) -> Placed:
        """Collective."""

        def members() -> Placed:
            place = self._phase.comm.rank * self._places_each
            for batch in self._done.documents(self._target, detail=Detail.SMALL_COLUMNS):
                places, place = np.arange(place, place + len(batch)), place + len(batch)
                yield plan.positions(batch), batch.having(record=places, hash=None)

        sorting = Sorting(
            self._phase,
            self._total,
            positions=1 << POSITION_BITS,
            grain=1 << plan.record_bits,
            memory=self._memory,
            folder=os.path.join(self._folder, "members"),
        )
        sorting.send(members())
        return ((e.positions, unpack_each(e.data, e.starts)) for e in drained(sorting.finish()))

    def _by_place(self, file: File) -> Iterator[Array]:
        """From the seats that this rank gave out, to those of its own members. Collective."""

        def given() -> Iterator[Items]:
            for start, stop in steps(range(file.size), _SEATS_AT_ONCE * SEAT.itemsize):
                seats = file.read_array(start, stop - start, np.uint8).view(SEAT)
                yield as_items(seats["place"], seats)

        exchange = Exchange(
            self._phase,
            positions=self._places_each * self._phase.comm.size,
            cost=self._total.documents * (ITEM_COST + SEAT.itemsize),
            memory=self._memory,
            folder=os.path.join(self._folder, "seats"),
        )
        exchange.send(given())
        return (rows_in(some, SEAT) for some in drained(exchange.finish()))

    def send(self, sorting: Sorting, order: Callable[[Array], Array]) -> None:
        """Send the pieces to the `order` of their documents' first records. Collective."""
        records = int(self._done.totals.tally.records)
        with self._phase:
            plan = GroupPlan(self._setup, self._marks, records, self._done.differing_fields)
            os.makedirs(self._folder, exist_ok=True)
            seats = File(os.path.join(self._folder, "given"), "create")
        members = self._by_value(plan)

        def first_pieces() -> Placed:
            for some in plan.joined(members):
                seats.write(seats.size, seats_in(some).view(np.uint8))
                yield _first_pieces(some)

        sorting.send((order(firsts), pieces) for firsts, pieces in first_pieces())
        seated = _with_seats(self._done.documents(self._target), self._by_place(seats))
        with self._phase:
            seats.close()
            remove(seats.path)
        later = (_later_pieces(*each, self._marks) for each in seated)
        sorting.send((order(firsts), pieces) for firsts, pieces in later)


def joined_extent(extents: Array) -> Array:
    """What some pieces add to the output. Only a document's first piece has fields."""
    total = extents.sum(axis=0)
    total[Per.DOCUMENT] = total[Per.SEQUENCE] = np.count_nonzero(extents[:, Per.FIELD_BYTE])
    return np.asarray(total)


def joined_documents(bucket: Bucket) -> Placed:
    for positions, pieces in documents_in(bucket, keep_ties=True):
        pieces = pieces.take(np.lexsort((pieces["record"], positions)))
        firsts = np.flatnonzero(pieces["field_sizes"])
        own = {name: pieces[name][firsts] for name in ("sequences", "input", "line", "field_sizes")}
        lengths = np.add.reduceat(pieces["lengths"], firsts, dtype=np.int32)
        yield positions[firsts], pieces.having(**own, lengths=lengths)
