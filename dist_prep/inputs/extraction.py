"""Taking fields out of lines of JSON in C, with no Python object for each record."""

from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from dist_prep import native
from dist_prep.arrays import Array
from dist_prep.columns.texts import Texts


class Kind(IntEnum):
    """What a record has under a key."""

    MISSING = 0
    STRING = 1
    NULL = 2
    OTHER = 3  # its text is its JSON
    UNSURE = 4  # only the full parser can tell


class Extracted(NamedTuple):
    kinds: Array
    texts: Texts


@lru_cache(maxsize=16)
def _tree(keys: tuple[str, ...]) -> tuple[tuple[Array, Array, Array, Array], list[tuple[int, int]]]:
    """The fields as C takes them; and for each key, the one of its very name and the nested one."""
    numbers: dict[tuple[str, ...], int] = {}

    def add(path: tuple[str, ...]) -> int:
        return [numbers.setdefault(path[: n + 1], len(numbers)) for n in range(len(path))][-1]

    wanted = [(add((key,)), add(tuple(key.split(".")))) for key in keys]
    names = Texts.packed([path[-1].encode("utf-8", "surrogatepass") for path in numbers])
    parents = np.array([numbers.get(path[:-1], -1) for path in numbers], np.int32)
    flags = np.isin(np.arange(len(numbers)), wanted).astype(np.int32)
    return (names.data, names.edges, parents, flags), wanted


def extract_fields(
    data: bytes, starts: Array, stops: Array, keys: tuple[str, ...]
) -> list[Extracted]:
    if not native.BUILT:
        nothing = Texts(np.zeros(0, np.uint8), *np.zeros((2, len(starts)), np.int64))
        return [Extracted(np.full(len(starts), Kind.UNSURE), nothing)] * len(keys)
    fields, wanted = _tree(keys)
    out, sure = np.empty(len(data) + native.c.PADDING, np.uint8), np.empty(len(starts), bool)
    found = np.empty((len(starts), len(fields[2]), 3), np.int64)
    out = out[: native.c.extract(data, starts, stops, *fields, out, found, sure)]
    found[~sure] = Kind.UNSURE, 0, 0
    columns = []
    for whole, nested in wanted:
        rows = found[:, whole]
        if nested != whole:
            rows = np.where(rows[:, :1] == Kind.MISSING, found[:, nested], rows)
        columns.append(Extracted(rows[:, 0], Texts(out, rows[:, 1], rows[:, 2])))
    return columns
