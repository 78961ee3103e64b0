"""Field extraction in C against the full parser. Also run under the sanitizers."""

import json
import random
from itertools import pairwise

import numpy as np
import orjson

from dist_prep.inputs.column import to_column
from dist_prep.inputs.extraction import Kind, extract_fields
from dist_prep.inputs.faults import Fault
from dist_prep.inputs.fields import field_of
from dist_prep.inputs.json_values import parse
from tests.helpers import batch_of_lines, real_texts
from tests.native.fuzzing import random_texts, rounds

KEYS = ("text", "a.b", "a", "é")
NOISE = [
    *(
        bytes([byte])
        for byte in b'"\\{}[]:, \t\r\0\x1f-+.eE019u/\x80\xbf\xc0\xc2\xe0\xed\xf0\xf4\xf5\xff'
    ),
    *rb"\ud800 \udc00 \ud83d\ude00 \u00e9 \u0000 \u12 \x null true NaN 1e999 -0 01".split(),
    *(
        b'"text":"again",',
        b'"a":{"b":"x"},',
        b'"a.b":null,',
        rb'"\u0074ext":"x",',
        b"\xed\xa0\x80",
        b"[" * 200,
    ),
]


def random_lines(seed):
    rng, texts = random.Random(seed), random_texts(seed, 50)

    def value(depth):
        kind = rng.randrange(7 if depth < 3 else 5)
        if kind == 5:
            return [value(depth + 1) for _ in range(rng.randrange(3))]
        return (
            record(depth + 1)
            if kind == 6
            else rng.choice([None, True, -1.5e-7, 10**25] if kind == 4 else texts)
        )

    def record(depth):
        return {key: value(depth) for key in rng.sample([*KEYS, "b", "tex", ""], rng.randrange(5))}

    for _ in range(400):
        spacing = rng.choice([(",", ":"), (" , ", "\t: ")])
        line = json.dumps(record(0), ensure_ascii=rng.random() < 0.3, separators=spacing).encode()
        for _ in range(rng.choice([0, 0, 1, 1, 3])):
            at = rng.choice(
                [1, len(line), rng.randrange(len(line) + 1), rng.randrange(len(line) + 1)]
            )
            line = (
                line[:at]
                + rng.choice(NOISE) * rng.randrange(2)
                + line[at + rng.choice([0, 1, 999]) :]
            )
        yield line


def batch_of(lines):
    data = b"\n".join(lines)
    return batch_of_lines(data)


def test_random_lines(either_path):
    sure = 0
    for seed in rounds(8, cases=2):
        lines = list(random_lines(seed))
        for batch in [batch_of(lines), *(batch_of([line]) for line in lines[:20])]:
            records = list(map(parse, batch.raw()))
            for key, found in zip(KEYS, batch.columns(KEYS), strict=True):
                wanted = to_column([field_of(record, key) for record in records], key)
                assert (found.texts, found.faults, found.repaired) == (
                    wanted.texts,
                    wanted.faults,
                    wanted.repaired,
                )
            ((kinds, _),) = extract_fields(batch.data, batch.starts, batch.stops, ("text",))
            assert not any(
                isinstance(records[n], Fault) for n in np.flatnonzero(kinds != Kind.UNSURE)
            )
            sure += np.count_nonzero(kinds == Kind.STRING)
    assert sure > 200


def test_random_escapes_at_every_place_in_a_block(either_path):
    usual = [b"a", b"n", b"t", b"word ", b"\\n", b"\\t", b'\\"', "é".encode()]
    rare = [
        b"\\\\",
        b"\\r",
        b"\\/",
        b"\\u00e9",
        b"\\ud83d\\ude00",
        b"\\x",
        b"\\",
        b'"',
        b"\t",
        b"\xff",
    ]
    for seed in rounds(2, cases=2):
        rng = random.Random(seed)
        weights = [40] * len(usual) + [1] * len(rare)
        texts = [b"".join(rng.choices(usual + rare, weights, k=n % 99)) for n in range(3000)]
        batch = batch_of([b'{"other": "%s", "text": "%s"}' % pair for pair in pairwise(texts)])
        ((kinds, found),) = extract_fields(batch.data, batch.starts, batch.stops, ("text",))
        for line, kind, text in zip(batch.raw(), kinds, found, strict=True):
            try:
                assert (kind, text) == (Kind.STRING, orjson.loads(line)["text"])
            except orjson.JSONDecodeError:
                assert kind == Kind.UNSURE


def test_utf8_is_judged_as_python_does_at_every_place_in_a_block(either_path):
    edges = b"A\x80\x8f\x90\x9f\xa0\xbf\xc1\xc2\xe0\xe1\xed\xf0\xf4\xf5"
    runs = [bytes([a, b]) + b"\x80" * more for a in edges for b in edges for more in range(4)]
    pads = [(before, after) for before in (0, 1, *range(28, 34), 61, 62, 63) for after in (0, 40)]
    texts = [b"a" * before + run + b"z" * after for run in runs for before, after in pads]
    batch = batch_of([b'{"text": "%s"}' % text for text in texts])
    ((kinds, _),) = extract_fields(batch.data, batch.starts, batch.stops, ("text",))
    sound = [text.decode(errors="ignore").encode() == text for text in texts]
    assert (kinds == Kind.STRING).tolist() == sound and any(sound)


def test_ordinary_records_need_no_parser(monkeypatch):
    monkeypatch.setattr("dist_prep.inputs.batch.parse", None)
    lines = [
        json.dumps({"m": {"n": [1, {}]}, "text": text}, ensure_ascii=n % 2).encode()
        for n, text in enumerate(real_texts())
    ]
    assert batch_of(lines).columns(["text"])[0].texts == real_texts()
