"""The two things that later features extend: a document's columns, and the manifest's fields."""

from dataclasses import dataclass

import msgspec
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from dist_prep.columns import documents as packets
from dist_prep.columns.documents import COLUMNS, Documents, Per
from dist_prep.columns.ragged import edges
from dist_prep.storage.stored_json import stated


@given(
    st.lists(st.lists(st.integers(0, 3), max_size=3), min_size=1), st.sampled_from(["<u2", "<i4"])
)
def test_a_new_column_needs_only_its_row_in_the_table(monkeypatch, shapes, dtype):
    monkeypatch.setitem(COLUMNS, "new", (Per.TOKEN, "u1"))
    lengths = np.array([n for shape in shapes for n in shape], "<i4")
    tokens, counts = np.arange(lengths.sum(), dtype=dtype), np.array(list(map(len, shapes)))
    batch = Documents(
        {"sequences": counts, "lengths": lengths, "tokens": tokens, "new": tokens % 7}
    )

    def plain(some):
        return {name: values.tolist() for name, values in some.columns.items()}

    halves, sizes = packets.pack_each(batch, np.array([0, len(batch) // 2, len(batch)]))
    assert plain(packets.unpack_each(halves, edges(sizes)[:-1])) == plain(batch)
    data, sizes = packets.pack_each(batch)
    backwards = packets.unpack_each(data, edges(sizes)[-2::-1])
    assert plain(backwards) == plain(batch.take(np.arange(len(batch))[::-1]))
    assert backwards["tokens"].dtype == dtype


def test_an_optional_field_is_left_out_at_its_default():
    @dataclass(frozen=True)
    class Facts:
        size: int

    @dataclass(frozen=True)
    class Later(Facts):
        novelty: int | None = None

    assert stated(Later(1)) == stated(Facts(1))
    for value in Later(1), Later(1, novelty=3):
        assert msgspec.convert(stated(value), Later) == value
