"""An expression works on columns, which have a value for each record of a batch.

A column of plain numbers is an array of that type, and NumPy works on it at once. Any other column
holds Python's objects, and is worked on value by value. The results are the same either way.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from dist_prep.arrays import Array

_PLAIN_TYPES = {int: np.int64, float: np.float64, bool: np.bool_}
_SMALL = 1 << 31  # the product of two such integers fits 64 bits, and each is exact as a float


def as_column(values: Sequence[Any] | Array) -> Array:
    if isinstance(values, np.ndarray):
        return values
    types = set(map(type, values))
    if len(types) == 1 and (plain := _PLAIN_TYPES.get(types.pop())):
        with suppress(OverflowError):
            return np.array(values, plain)
    return np.fromiter(values, object, len(values))


def has_plain_numbers(column: Array) -> bool:
    if column.dtype.kind == "i":
        return bool(column.min(initial=0) > -_SMALL and column.max(initial=0) < _SMALL)
    return column.dtype.kind == "f"


def for_each(function: Callable[..., Any], *columns: Array) -> Array:
    return as_column(list(map(function, *(column.tolist() for column in columns))))


class Rows(NamedTuple):
    """Some records, as a column for each field."""

    columns: list[Array]

    def only(self, chosen: Array) -> "Rows":
        return Rows([column[chosen] for column in self.columns])

    def each_with(self, constant: Array) -> Array:
        """`constant` is a column of one value."""
        return np.broadcast_to(constant, len(self.columns[0]))


Values = Callable[[Rows], Array]


def overruled(found: Array, chosen: Array, others: Values, rows: Rows) -> Array:
    """With other values for the rows that a mask picks. No others are worked out."""
    if not chosen.any():
        return found
    new = others(rows.only(chosen))
    found = found.astype(found.dtype if found.dtype == new.dtype else object)
    found[chosen] = new
    return found
