"""The rules of --decontaminate, against a naive reading of docs/matching.md."""

import random
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dist_prep.columns.texts import Texts
from dist_prep.recipe.leaks.references import prepare
from dist_prep.recipe.leaks.runs import in_order
from dist_prep.recipe.leaks.search import LeakSearch

WORDS = [*(a + b for a in "bcdfg" for b in "aeiou"), "été", "мир", "a", "b", "7", "42", "x1"]
GAPS = [" ", "  ", "\n", ", ", "-", "_", " (", "!\t", "\u2014", "\xa0", " https://a.org/ba/ce "]


def words_in(text):
    return tuple(re.findall(r"[^\W_]+", re.sub(r"https://\S+", " ", text).lower()))


def runs_in(words, length):
    return [words[n : n + length] for n in range(len(words) - length + 1)]


def telling(words):
    return {word for word in words if len(word) > 1 and not word.isdigit()}


class NaiveBenchmark:
    def __init__(self, items, length):
        self.items = [list(dict.fromkeys(filter(None, map(words_in, item)))) for item in items]
        self.texts, self.length = {text for item in self.items for text in item}, length

    def is_template(self, run):
        holders = sum(run in runs_in(text, self.length) for text in self.texts)
        return holders >= 5 and holders >= 0.005 * len(self.items)

    def own_places(self, text):
        repeats = sum(text in item for item in self.items)
        if repeats >= 5 and repeats > len(self.items) / 2:
            return []
        starts = [n for n, run in enumerate(runs_in(text, self.length)) if self.is_template(run)]
        return [n for n in range(len(text)) if not any(0 <= n - s < self.length for s in starts)]

    def has_text(self, record, text, own, needed, overlap):
        shared = set(runs_in(record, self.length))
        starts = [n for n, run in enumerate(runs_in(text, self.length)) if run in shared]
        matched = [text[n] for n in own if any(0 <= n - s < self.length for s in starts)]
        if len(matched) > overlap * len(own) and len(matched) >= 20 and len(telling(matched)) >= 4:
            return True
        left = tuple(text[n] for n in own)
        in_runs = len(matched) == len(left) >= needed and len(telling(left)) >= 4
        return in_runs or any(
            len(form) >= needed and len(telling(form)) >= 4 and form in runs_in(record, len(form))
            for form in (text, left)
        )

    def has_options(self, record, texts):
        lead = next(filter(telling, texts), None)
        if not lead or len(lead) >= 8:
            return False
        others = [" ".join(text) for text in texts if text != lead]
        if len(lead) < 3 and all(len(text) < 3 for text in texts):
            return False
        reach = len("".join(others)) + 200
        for at in (n for n, run in enumerate(runs_in(record, len(lead))) if run == lead):
            before = f" {' '.join(record[:at])} "[-reach - 1 :]
            after = f" {' '.join(record[at + len(lead) :])} "[: reach + 1]
            near = [each for each in others if f" {each} " in before or f" {each} " in after]
            words = [*lead, *" ".join(near).split()]
            options = [each for each in near if len(each) > 1 or each.isdigit()]
            many = len(options) >= 4 or sum(bool(telling(e.split())) for e in near) >= 3
            if near and (len(words) >= 13 or many) and len(telling(words)) >= 4:
                return True
        return False

    def leaked_by(self, records, overlap):
        own, found = {text: self.own_places(text) for text in self.texts}, set()
        for item in self.items:
            texts = [text for text in item if own[text]]
            question = next((text for text in texts if len(text) >= 8), None)
            if len(texts) > 3 and 3 <= len(texts[0]) < 8:
                question = None
            for number, record in enumerate(map(words_in, records)):
                if self.has_options(record, texts) or any(
                    self.has_text(record, text, own[text], 8 if text == question else 13, overlap)
                    for text in texts
                ):
                    found.add(number)
        return found


def found_by_us(benchmarks, records, length=8, overlap=0.5):
    ready = prepare(benchmarks, length)
    search = LeakSearch(ready.references, ready.runs, ready.phrases, ready.anchors, length, overlap)
    return set(search.leaks(Texts.of(records)))


class Maker:
    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.instruction, self.notice = self.words(14), self.words(16)

    def words(self, count):
        return self.rng.choices(WORDS, k=count)

    def spelled(self, words):
        cases, pick = [str.lower, str.upper, str.title], self.rng.choice
        return "".join(pick(cases)(word) + pick(GAPS) for word in words)

    def item(self):
        rng = self.rng
        question = self.words(rng.choice([2, 4, 7, 8, 12, 13, 25, 45]))
        at = rng.choice([0, len(question) // 2, len(question)])
        question[at:at] = self.instruction if rng.random() < 0.6 else []
        options = [self.words(rng.choice([1, 1, 2, 4, 9, 14])) for _ in range(rng.randrange(5))]
        return [question, *options, *([self.notice] if rng.random() < 0.6 else [])]

    def record(self, items):
        rng, words = self.rng, self.words(self.rng.randrange(9))
        for text in (each for each in rng.choice(items) if rng.random() < 0.7):
            how = rng.randrange(6)
            if how == 0:
                text = text[: rng.randint(len(text) // 2, len(text))]
            elif how == 1:
                text = [word if rng.random() < 0.92 else "other" for word in text]
            elif how == 2:
                text = " ".join(text).replace(" ".join(self.instruction), "").split()
            words += [*text, *self.words(rng.choice([0, 0, 1, 1, 1, 90]))]
        return self.spelled(words)

    def benchmark(self, items):
        return [list(map(self.spelled, item)) for item in items]


@settings(max_examples=60)
@given(st.integers(0, 2**32), st.sampled_from([4, 8, 8, 13]), st.sampled_from([0, 0.5, 0.9]))
def test_leaks_equal_a_naive_implementation(seed, length, overlap):
    maker = Maker(seed)
    first = [maker.item() for _ in range(maker.rng.randint(1, 14))]
    variant = [*first[:3], *(maker.item() for _ in range(8))]
    benchmarks = [maker.benchmark(first), maker.benchmark(variant)]
    records = [maker.record(first + variant) for _ in range(25)]
    one, other = (NaiveBenchmark(each, length).leaked_by(records, overlap) for each in benchmarks)
    assert found_by_us(benchmarks[:1], records, length, overlap) == one
    assert found_by_us(benchmarks, records, length, overlap) == one | other


@pytest.mark.parametrize(("characters", "is_leak"), [(15, False), (16, True)])
def test_a_chinese_character_is_half_a_word(characters, is_leak):
    question = "".join(map(chr, range(0x4E00, 0x4E00 + characters)))
    assert found_by_us([[[question]]], [f"前文{question}。"]) == ({0} if is_leak else set())


@given(st.lists(st.integers(0, 40) | st.integers(0, 2**64 - 1), max_size=30))
def test_hashes_are_sorted_with_their_numbers(hashes):
    found, numbers = in_order(np.array(hashes, np.uint64), np.arange(len(hashes)))
    assert found.tolist() == sorted(hashes) == [hashes[n] for n in numbers]
    assert len(set(numbers)) == len(hashes)
