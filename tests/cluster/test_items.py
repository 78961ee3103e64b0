"""The packets in which items travel and spill, and the files that hold them."""

import os
import threading
from pathlib import Path

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from dist_prep.cluster.items import Items, from_packets
from dist_prep.columns.ragged import edges
from dist_prep.storage.spill_files import MOST_REMOVERS, remove_in_background

POSITIONS = st.integers(0, 2**62)
EQUALLY_LONG = st.integers(0, 20).flatmap(
    lambda size: st.lists(st.tuples(POSITIONS, st.binary(min_size=size, max_size=size)))
)
ANY_LENGTHS = st.lists(st.tuples(POSITIONS, st.binary(max_size=20)))


def items_of(pairs):
    positions = np.array([position for position, _ in pairs], np.int64)
    sizes = np.array([len(data) for _, data in pairs], np.int64)
    joined = np.frombuffer(b"".join(data for _, data in pairs), np.uint8)
    return Items(positions, edges(sizes)[:-1], sizes, joined)


@given(st.lists(EQUALLY_LONG | ANY_LENGTHS, min_size=1, max_size=5))
def test_packets_back_to_back_give_their_items(lists):
    items = from_packets(np.concatenate([items_of(pairs).packet() for pairs in lists]))
    found = [
        (position, items.data[start : start + size].tobytes())
        for position, start, size in zip(items.positions, items.starts, items.sizes, strict=True)
    ]
    assert found == [pair for pairs in lists for pair in pairs]


def test_equally_long_items_share_one_size():
    assert len(items_of([(number, bytes(16)) for number in range(100)]).packet()) == 24 + 100 * 24


def test_a_name_can_be_used_again_while_its_file_is_removed(here):
    others = set(threading.enumerate())
    for _ in range(100):
        remove_in_background("bucket")
        with open("bucket", "x") as file:
            file.write("new")
    for thread in set(threading.enumerate()) - others:
        thread.join(30)
    assert [each.name for each in Path().iterdir()] == ["bucket"]


def test_few_files_wait_for_a_slow_disk(here, monkeypatch):
    unlink, disk_is_ready = os.unlink, threading.Event()

    def slow_unlink(path):
        if threading.current_thread() is not threading.main_thread():
            disk_is_ready.wait(30)
        unlink(path)

    monkeypatch.setattr(os, "unlink", slow_unlink)
    for _ in range(20):
        Path("bucket").touch()
        remove_in_background(os.path.abspath("bucket"))
    waiting = len(os.listdir())
    disk_is_ready.set()
    assert 0 < waiting <= MOST_REMOVERS


def test_a_file_is_removed_when_no_thread_can_start(here, monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    Path("bucket").touch()
    remove_in_background("bucket")
    assert not os.listdir()
