"""A keyed permutation of `range(size)`, computed rather than stored.

The order is a promise: it depends on the size and the key alone, through BLAKE2b and 64-bit
integer arithmetic, and never on NumPy's generators. Large sizes use a Feistel network over
rows x columns (Black and Rogaway's "Ciphers with Arbitrary Finite Domains"), walking the cycle
past the few values beyond `size`. Such a network mixes small domains poorly, so those are sorted
by a hash instead.
"""

import hashlib
import json
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

_SORTED = 1 << 12
_ROUNDS = 4  # each changes both halves
_U = np.uint64


def _mix(values: NDArray[Any], key: np.uint64) -> NDArray[Any]:
    """SplitMix64's output function, of each value under `key`."""
    mixed: NDArray[Any] = values * _U(0x9E3779B97F4A7C15) + key
    mixed ^= mixed >> _U(30)
    mixed *= _U(0xBF58476D1CE4E5B9)
    mixed ^= mixed >> _U(27)
    mixed *= _U(0x94D049BB133111EB)
    mixed ^= mixed >> _U(31)
    return mixed


def _keys(key: tuple[int | str, ...]) -> NDArray[np.uint64]:
    plain = [part if isinstance(part, str) else int(part) for part in key]
    return np.frombuffer(hashlib.blake2b(json.dumps(plain).encode()).digest(), "<u8")


def draw(size: int, *key: int | str) -> int:
    """One number in `range(size)`, fixed by the key."""
    return int(_keys(key)[0]) % size


class Permutation:
    """`Permutation(10, "shuffle", 7)(range(10))` gives each number's image, as int64."""

    def __init__(self, size: int, *key: int | str) -> None:
        self.size = size = int(size)
        self._keys = _keys((size, *key))
        self._table = None
        if size <= _SORTED:
            self._table = np.argsort(_mix(np.arange(size, dtype=_U), self._keys[0]), kind="stable")
        self._bits = (size.bit_length() + 1) // 2
        self._rows = -(-size >> self._bits)

    def __call__(self, numbers: ArrayLike) -> NDArray[np.int64]:
        if self._table is not None:
            return self._table[np.asarray(numbers, np.int64)]
        return self._walk(self._encrypt, numbers)

    def inverse(self, images: ArrayLike) -> NDArray[np.int64]:
        if self._table is not None:
            return np.argsort(self._table)[np.asarray(images, np.int64)]
        return self._walk(self._decrypt, images)

    def _walk(
        self, step: Callable[[NDArray[Any]], NDArray[Any]], numbers: ArrayLike
    ) -> NDArray[np.int64]:
        images = step(np.asarray(numbers, np.int64).astype(_U))
        outside = np.flatnonzero(images >= self.size)
        while len(outside):
            images[outside] = step(images[outside])
            outside = outside[images[outside] >= self.size]
        return images.view(np.int64)

    def _decrypt(self, images: NDArray[Any]) -> NDArray[Any]:
        bits, rows, half = _U(self._bits), _U(self._rows), _U(32)
        row, column = images >> bits, images & _U((1 << self._bits) - 1)
        for turn in reversed(range(_ROUNDS)):
            row = (
                row + rows - ((_mix(column, self._keys[2 * turn + 1]) >> half) * rows >> half)
            ) % rows
            column ^= _mix(row, self._keys[2 * turn]) >> _U(64 - self._bits)
        result: NDArray[Any] = row << bits | column
        return result

    def _encrypt(self, numbers: NDArray[Any]) -> NDArray[Any]:
        bits, rows, half = _U(self._bits), _U(self._rows), _U(32)
        row, column = numbers >> bits, numbers & _U((1 << self._bits) - 1)
        for turn in range(_ROUNDS):
            column ^= _mix(row, self._keys[2 * turn]) >> _U(64 - self._bits)
            row += (_mix(column, self._keys[2 * turn + 1]) >> half) * rows >> half
            np.minimum(row, row - rows, out=row)  # modulo `rows`: the difference wraps if negative
        result: NDArray[Any] = row << bits | column
        return result
