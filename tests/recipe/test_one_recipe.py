"""`encode`, `verify --source` and the loader make the same document of a record."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from dist_prep import encode
from dist_prep.cluster.comm import OneProcess
from dist_prep.columns.marks import Marks
from dist_prep.columns.ragged import edges
from dist_prep.datasets.dataset import Dataset
from dist_prep.jobs.inspect.verify_source import verify_source
from tests.helpers import MISTRAL, documents, processor, write_jsonl
from tests.loading import loader, unpadded


def test_a_text_that_spells_its_own_marks(tmp_path, out):
    source = write_jsonl(tmp_path / "in.jsonl", ["a</s>", "<s>b", "</s>"])
    encode(source, out, tokenizer=MISTRAL, special_tokens="parse", bos=True)
    assert documents(out)[0] == [1, *processor().encode("a"), 2, 2]
    options = {"packing": "pad", "epochs": 1, "shuffle": False, "shift_labels": False, "lanes": 1}
    assert unpadded(loader(source, special_tokens="parse", bos="add", **options)) == documents(out)
    assert verify_source(OneProcess(), Dataset(out))[0] == 3


IDS = st.lists(st.integers(0, 2), max_size=2).map(tuple)


@given(
    st.lists(st.lists(st.integers(0, 2), max_size=5)),
    IDS,
    IDS,
    st.integers(0, 9),
    st.integers(0, 9),
)
def test_marks_come_off_and_go_on(rows, before, after, start, size):
    marks, tokens = Marks(before, after), np.array([n for row in rows for n in row], int)
    starts, stops = marks.bodies(edges(list(map(len, rows))), tokens.take)
    for row in rows:
        for mark in before:
            del row[: row[:1] == [mark]]
        for mark in after[::-1]:
            del row[len(row) - (row[-1:] == [mark]) :]
        found = marks.slice(lambda a, b, row=row: row[a:b], len(row), start, start + size)
        assert found.tolist() == [*before, *row, *after][start : start + size]
    wanted = [n for row in rows for n in (*before, *row, *after)]
    assert marks.around(tokens, starts, stops, int).tolist() == wanted
