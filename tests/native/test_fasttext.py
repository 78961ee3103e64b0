"""The kernel's scores against those of fastText's library."""

import random
from contextlib import suppress

import fasttext
import numpy as np
import pytest

from dist_prep import native
from dist_prep.columns.texts import Texts
from dist_prep.recipe.quality import classifier as classifiers
from dist_prep.recipe.quality.classifier import Classifier, agrees_with_its_library
from dist_prep.recipe.quality.fasttext_model import parse_model
from tests.helpers import FOREIGN, real_texts
from tests.models import LANGUAGES, trained
from tests.native.fuzzing import random_texts, rounds

KINDS = {
    "words": {},
    "word runs": {"wordNgrams": 3, "dim": 100},
    "subwords": {"minn": 1, "maxn": 4},
    "hierarchical": {"loss": "hs", "labels": 7, "minn": 2, "maxn": 3},
    "one against all": {"loss": "ova", "wordNgrams": 2},
    "quantized": {"wordNgrams": 2, "quantized": {"dsub": 3}},
    "pruned": {"minn": 2, "maxn": 3, "quantized": {"cutoff": 600, "qnorm": True}},
    "quantized output": {"labels": 290, "epoch": 2, "quantized": {"qout": True, "cutoff": 300}},
}
TEXTS = [*real_texts(100), *FOREIGN, *random_texts(0, 100), "", "__label__l1 x", "a" * 100]


def classifier(path):
    facts, arrays = parse_model(np.fromfile(path, np.uint8))
    return Classifier(facts, arrays), facts.labels


@pytest.mark.parametrize("kind", [*KINDS, "lid.176.ftz"])
def test_scores_are_the_librarys(tmp_path, kind):
    path = trained(tmp_path / "model", **KINDS[kind]) if kind in KINDS else str(LANGUAGES)
    (classify, labels), library = classifier(path), fasttext.load_model(path)
    ours = classify(Texts.of(TEXTS))
    for row, text in zip(ours, TEXTS, strict=True):
        (named,), (scores,) = library.predict([text.replace("\n", " ")], k=-1)
        theirs = dict(zip(named, scores, strict=True))
        assert row == pytest.approx([theirs.get(f"__label__{e}", 0) for e in labels], abs=1e-3)
    assert ours.max() <= 1 and ours.std(axis=0).max() > 0
    native.c.vector_path(True)
    try:  # in another order, on the other path, and with an empty cache
        assert (classifier(path)[0](Texts.of(TEXTS[::-1]))[::-1] == ours).all()
    finally:
        native.c.vector_path(False)


@pytest.mark.parametrize("kind", ["word runs", "hierarchical"])
def test_a_small_twin_stands_in_for_a_large_model(tmp_path, monkeypatch, kind):
    path = trained(tmp_path / "model", **KINDS[kind])
    model = parse_model(np.fromfile(path, np.uint8))
    monkeypatch.setattr(classifiers, "_LARGEST_CHECKED", 0)
    assert agrees_with_its_library(path, *model)
    own = native.c.text_vectors
    other_buckets = lambda sizes, *rest: own(sizes._replace(buckets=sizes.buckets - 1), *rest)  # noqa: E731
    monkeypatch.setattr(native.c, "text_vectors", other_buckets)
    assert not agrees_with_its_library(path, *model)


def test_the_text_after_an_end_mark_counts():
    classify, labels = classifier(LANGUAGES)
    scores = classify(Texts.of(["Hello </s>\n" + "Это не перевод, а проверка. " * 9]))
    assert labels[scores.argmax()] == "ru"


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_damaged_models(tmp_path):
    """Each is refused, or it gives scores. Under the sanitizers, no read may go astray."""
    sound, refused = np.fromfile(trained(tmp_path / "model", **KINDS["pruned"]), np.uint8), 0
    for seed in rounds(150, cases=1):
        rng, data = random.Random(seed), sound.copy()
        for _ in range(rng.randint(1, 4)):
            data[rng.randrange(rng.choice([100, len(data)]))] = rng.choice([0, 1, 127, 255])
        refused += 1
        with suppress(ValueError):
            model = parse_model(data[: rng.choice([None, None, rng.randrange(len(data))])])
            refused -= 1
            assert len(Classifier(*model)(Texts.of(TEXTS[95:110]))) == 15
    assert 0 < refused <= seed
