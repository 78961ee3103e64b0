"""The NEON path under an emulator, against the parser and the libraries."""

import io
import json
import struct
import subprocess
from unittest.mock import patch

import numpy as np
import pytest

from dist_prep import native
from dist_prep.columns.texts import Texts
from dist_prep.datasets.job import TokenizerSource
from dist_prep.encoders.load import open_tokenizer, read_tokenizer
from dist_prep.inputs.extraction import Kind, extract_fields
from dist_prep.inputs.json_values import parse
from dist_prep.recipe.quality import stats
from dist_prep.recipe.quality.fasttext_model import parse_model
from dist_prep.recipe.sketches import sketches_of
from dist_prep.recipe.word_table import word_table
from dist_prep.recipe.words import normalized
from tests.helpers import ROOT, real_texts, sh
from tests.models import trained
from tests.native.fuzzing import MODELS, fuzzed_tokenizer, kernel_of, random_texts
from tests.native.test_extractor import random_lines
from tests.references import PATHS

pytestmark = pytest.mark.neon
REAL = {f"real {name}": PATHS[name] for name in ("mistral", "gpt2", "llama3", "smollm2")}


def built(name, into):
    path, folder = into / name, ROOT / "dist_prep" / "native"
    sources = [each for each in folder.glob("*.c") if not each.name.startswith("module")]
    flags = ["-O3", "-static", "-pthread", "-I", folder, "-o", path]
    sh("aarch64-linux-gnu-gcc", *flags, ROOT / "tests" / "native" / f"{name}.c", *sources, "-lm")
    return path


def output_of(driver, *buffers):
    given = b"".join(struct.pack("<q", len(each)) + each for each in map(bytes, buffers))
    done = subprocess.run(
        ["qemu-aarch64-static", driver], input=given, capture_output=True, timeout=120
    )
    assert (done.returncode, done.stderr) == (0, b"neon")
    return done.stdout


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    return built("driver", tmp_path_factory.mktemp("neon"))


@pytest.fixture(scope="module")
def lines():
    texts = enumerate([*real_texts(100), *random_texts(0, 400)])
    sound = [json.dumps({"text": text}, ensure_ascii=n % 2).encode() for n, text in texts]
    return Texts.packed([line + b"\n" for line in [*sound, *random_lines(0), *random_lines(1)]])


@pytest.mark.parametrize("name", [*REAL, *(name for name in MODELS if name != "nfc")])
def test_same_texts_and_tokens(driver, lines, name):
    """NFC is left out, since Python does it."""
    if name in REAL:
        tokenizer = open_tokenizer(read_tokenizer(TokenizerSource(str(REAL[name]))), True)
    else:
        tokenizer = fuzzed_tokenizer(name)
    with patch.object(native.c, "Kernel", wraps=native.c.Kernel) as made:
        engine = kernel_of(tokenizer)
    ((kinds, _),) = extract_fields(lines.data.tobytes(), lines.starts, lines.stops, ("text",))
    sure = np.flatnonzero(kinds == Kind.STRING)
    texts = [parse(bytes(line))["text"] for line in lines[sure].views()]
    engine(texts)  # fills in the characters' classes, which the driver cannot ask for

    fields = made.call_args.args[0]
    numbers, tables = fields[:4], fields[4 : fields._fields.index("classes") + 1]
    buffers = np.array(numbers, np.uint32), *tables, lines.data, lines.edges
    output, found = io.BytesIO(output_of(driver, *buffers)), {}
    for at in range(len(lines)):
        size, tokens = struct.unpack("<2q", output.read(16))
        if size >= 0:
            text = output.read(size).decode()
            found[at] = text, np.frombuffer(output.read(tokens), f"<u{numbers[2]}").tolist()
    assert list(found) == sure.tolist() and 500 < len(found) < len(lines)
    ids, counts = tokenizer.encode(texts)
    for got, text, wanted in zip(
        found.values(), texts, np.split(ids, counts.cumsum()), strict=False
    ):
        assert got == (text, wanted.tolist())


def test_same_sketches(tmp_path):
    texts = Texts.packed([text.encode() for text in [*real_texts(300), *random_texts(0, 2000)]])
    table = word_table(with_operators=True)
    texts = Texts.of(list(normalized(texts, table)))
    found = output_of(built("sketch_driver", tmp_path), table, texts.data, texts.edges)
    assert found == sketches_of([texts]).tobytes() and any(found)


def test_same_stats_and_vectors(tmp_path):
    given = [*real_texts(100), *random_texts(0, 300)]
    texts, everyone = Texts.packed([text.encode() for text in given]), np.ones(len(given), bool)
    path = trained(tmp_path / "model", wordNgrams=2, minn=2, maxn=4, dim=37)
    facts, arrays = parse_model(np.fromfile(path, np.uint8))
    model = np.array(facts.sizes, np.int64), *arrays[:4]
    driver = built("quality_driver", tmp_path)
    found = output_of(driver, stats.character_classes(), texts.data, texts.edges, *model)
    means, cache = np.empty((len(texts), 37)), np.zeros(1 << 16, np.uint64)
    native.c.text_vectors(
        facts.sizes, *arrays[:-1], cache, texts.data, texts.starts, texts.stops, means
    )
    names = (f"split.{e}" if f"split.{e}" in stats.NAMES else e for e in stats._NEEDS)
    counts = np.array([stats.TextStats(texts).of(name, everyone) for name in names]).T
    assert found == np.hstack([counts, means.view(np.int64)]).tobytes()
