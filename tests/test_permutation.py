import hashlib
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dist_prep.permutation import Permutation

SIZES = [2, 3, 5, 16, 17, 4095, 4096, 4097, 8191, 8192, 8193, 65537, 2**32 - 1, 2**32 + 1]


def naive(size, key, number):
    """The same permutation in Python's own integers, so NumPy cannot have shaped it."""
    digest = hashlib.blake2b(f'[{size}, "shuffle", {key}]'.encode()).digest()
    keys = [int.from_bytes(digest[at : at + 8], "little") for at in range(0, 64, 8)]

    def mix(value, key):
        value = (value * 0x9E3779B97F4A7C15 + key) % 2**64
        value = (value ^ value >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        value = (value ^ value >> 27) * 0x94D049BB133111EB % 2**64
        return value ^ value >> 31

    if size <= 4096:
        return sorted(range(size), key=lambda n: mix(n, keys[0]))[number]
    bits = (size.bit_length() + 1) // 2
    rows = -(-size // 2**bits)
    while True:
        row, column = divmod(number, 2**bits)
        for turn in range(4):
            column ^= mix(row, keys[2 * turn]) >> 64 - bits
            row = (row + ((mix(column, keys[2 * turn + 1]) >> 32) * rows >> 32)) % rows
        if (number := row * 2**bits + column) < size:
            return number


def assert_uniform(counts, shares=None):
    """Chi-squared, within 4.5 standard deviations on either side (Wilson and Hilferty)."""
    wanted = counts.sum() * (1 / len(counts) if shares is None else shares)
    freedom = len(counts) - 1
    ratio = ((counts - wanted) ** 2 / wanted).sum() / freedom
    assert abs(ratio ** (1 / 3) - 1 + 2 / (9 * freedom)) < 4.5 * math.sqrt(2 / (9 * freedom))


def assert_spread(values, size):
    bins = min(size, 32)
    starts = -(-np.arange(bins + 1) * size // bins)
    assert_uniform(np.bincount(values * bins // size, minlength=bins), np.diff(starts) / size)


def test_the_order_is_pinned():
    assert Permutation(10, "shuffle", 0)(range(10)).tolist() == [0, 4, 2, 5, 3, 7, 9, 6, 1, 8]
    assert Permutation(10**12, "shuffle", 7)(range(3)).tolist() == [
        424888633880,
        777328580894,
        109964465378,
    ]


@given(st.integers(1, 300) | st.integers(4097, 2**62), st.integers(), st.data())
def test_equals_plain_integer_arithmetic(size, seed, data):
    number = data.draw(st.integers(0, size - 1))
    assert Permutation(size, "shuffle", seed)([number])[0] == naive(size, seed, number)


@given(st.integers(0, 20_000), st.integers())
def test_is_a_permutation(size, seed):
    assert np.array_equal(np.sort(Permutation(size, seed)(np.arange(size))), np.arange(size))


@pytest.mark.parametrize("size", SIZES)
def test_position_and_adjacency_over_seeds(size):
    images = np.array([Permutation(size, seed)([0, 1, size - 1]) for seed in range(1500)])
    for column in images.T:
        assert_spread(column, size)
    if size > 2:
        assert_spread((images[:, 1] - images[:, 0]) % size - 1, size - 1)


@pytest.mark.parametrize("size", [4096, 4097, 65535, 65536, 65537, 1_000_003])
def test_position_and_adjacency_within_one_order(size):
    images = Permutation(size, 0)(np.arange(size))
    for lag in (1, 2, 2 ** ((size.bit_length() + 1) // 2)):
        assert_spread((images[lag:] - images[:-lag]) % size - 1, size - 1)
    assert_uniform(np.bincount(np.arange(size) * 16 // size * 16 + images * 16 // size))
    assert np.count_nonzero(abs(np.diff(images)) == 1) < 12  # 2 are expected


def test_all_orders_of_four_are_equally_likely():
    orders = [Permutation(4, seed)(range(4)) @ [64, 16, 4, 1] for seed in range(4800)]
    counts = np.unique(orders, return_counts=True)[1]
    assert len(counts) == 24
    assert_uniform(counts)
