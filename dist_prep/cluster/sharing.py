"""Ranks that run out of work take some from those that have not.

The talk rides on a phase's heartbeat, so no rank serves the others. Each beat counts the idle
ranks. While there are some, a beat also has a row for each rank, in which a busy rank may offer
the end of its list. Every rank reads the same table, and pairs the offers with the idle ranks.
"""

import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from dist_prep.arrays import Array
from dist_prep.cluster.comm import Communicator, wait
from dist_prep.cluster.phase import Phase
from dist_prep.columns.ragged import edges

LEAST_GAIN_SECONDS = 0.15  # a handover that saves less is not worth the wait for a beat


class Tasks(NamedTuple):
    """The list that one rank is dealt at first. Any rank can work out any other's."""

    numbers: Array
    weights: Array  # the likely work
    entry_costs: Array  # the further work for a rank that starts there


class _Offer(NamedTuple):
    """Some places in the list that was dealt to `origin`."""

    gain_ms: int
    origin: int
    start: int
    stop: int


_IDLE, _RATE = range(2)  # the sums that open each beat: idle ranks, and their rates
_HEAD = 2
_ROW = 1 + len(_Offer._fields)  # whether the rank is idle, and its offer


class Sharing:
    """A rider for a `Phase`. Each task is given to exactly one rank, by `mine`."""

    def __init__(self, comm: Communicator, dealt_to: Callable[[int], Tasks]) -> None:
        self._comm, self._dealt_to = comm, dealt_to
        self._origin, self._tasks = comm.rank, dealt_to(comm.rank)
        self._left = range(len(self._tasks.numbers))  # places that are not begun and not on offer
        self._offer: _Offer | None = None
        self._is_working = True
        self._idle_ranks, self._idle_rate = 0, 0.0  # as of the last beat
        self._weight_done, self._seconds_worked = 0.0, 0.0

    def mine(self, phase: Phase) -> Iterator[int]:
        """The tasks for this rank, until none is left on any rank."""

        def has_news() -> bool:
            phase.tick()
            return bool(self._left) or self._idle_ranks == self._comm.size

        while self._idle_ranks < self._comm.size:
            while self._left:
                tasks, at, started = self._tasks, self._left[0], time.monotonic()
                self._left, self._is_working = self._left[1:], True
                yield int(tasks.numbers[at])
                self._weight_done += float(tasks.weights[at])
                self._seconds_worked += time.monotonic() - started
            self._is_working = False
            wait(has_news)

    @property
    def _rate(self) -> float:
        return self._weight_done / self._seconds_worked if self._seconds_worked else 0.0

    @property
    def _is_idle(self) -> bool:
        return not (self._is_working or self._left or self._offer)

    @property
    def _has_table(self) -> bool:
        return 0 < self._idle_ranks < self._comm.size

    def _best_offer(self) -> _Offer | None:
        """The cut at which this rank and an idle one would both be done soonest."""
        own_rate, other_rate = self._rate or self._idle_rate, self._idle_rate or self._rate
        if not self._left or not own_rate:
            return None
        left = slice(self._left.start, self._left.stop)
        before = edges(self._tasks.weights[left])
        taken = before[-1] - before[:-1] + self._tasks.entry_costs[left]
        seconds = np.maximum(before[:-1] / own_rate, taken / other_rate)
        cut = int(seconds.argmin())
        gain = before[-1] / own_rate - seconds[cut]
        if gain < LEAST_GAIN_SECONDS:
            return None
        return _Offer(int(1000 * gain), self._origin, self._left[cut], self._left.stop)

    def is_urgent(self) -> bool:
        return self._is_idle or (self._has_table and self._best_offer() is not None)

    def outgoing(self) -> Array:
        numbers = np.zeros(_HEAD + (_ROW * self._comm.size if self._has_table else 0), np.int64)
        if self._is_idle:
            numbers[[_IDLE, _RATE]] = 1, int(self._rate)
        if self._has_table:
            row = numbers[_HEAD:].reshape(-1, _ROW)[self._comm.rank]
            row[0] = self._is_idle
            if offer := self._best_offer():
                self._offer, self._left = offer, range(self._left.start, offer.start)
                row[1:] = offer
        return numbers

    def incoming(self, sums: Array) -> None:
        self._idle_ranks = int(sums[_IDLE])
        self._idle_rate = int(sums[_RATE]) / max(self._idle_ranks, 1)
        table = sums[_HEAD:].reshape(-1, _ROW)
        takers, gains = np.flatnonzero(table[:, 0]), table[:, 1]
        givers = np.argsort(-gains, kind="stable")[: min(np.count_nonzero(gains), len(takers))]
        if self._offer and self._comm.rank not in givers:
            self._left = range(self._left.start, self._offer.stop)
        self._offer = None
        for giver in givers[takers[: len(givers)] == self._comm.rank]:
            offer = _Offer(*table[giver, 1:].tolist())
            self._origin, self._tasks = offer.origin, self._dealt_to(offer.origin)
            self._left = range(offer.start, offer.stop)
