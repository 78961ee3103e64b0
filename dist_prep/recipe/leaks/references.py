"""What counts in the benchmarks: their texts less their template, as a table and some phrases.

Each benchmark is judged alone. Its *template* is what many of its items share, such as an
instruction, and the other words are a text's *own*. Amounts of words are counted in halves, since a
Chinese character is half a word. docs/matching.md states the rules, and `search.py` applies them.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import accumulate, compress
from operator import mul, sub
from typing import NamedTuple

import numpy as np

from dist_prep.arrays import Array
from dist_prep.columns.ragged import distinct, edges, ranges
from dist_prep.columns.texts import Texts
from dist_prep.recipe.leaks.runs import RunTable, in_order
from dist_prep.recipe.words import for_words, runs_with_filter, spaced_words

WORD = 2  # halves
PART_OF_A_TEXT, WHOLE_TEXT, WHOLE_QUESTION = 20 * WORD, 13 * WORD, 8 * WORD  # for a leak
TELLING_WORDS = 4  # so many different ones must match, or rows of digits would
OPTIONS = 3  # so many further texts make a leak with a short question, however short they are
ANCHOR = 3  # words of a phrase that are sought in C
_START = 64  # so many characters nearly always have enough telling words; the last may be cut
_TEMPLATE_TEXTS, _TEMPLATE_SHARE = 5, 0.005  # a run must be in so many texts, and of the items

_WORD = re.compile("[^ ]+")
_HALF_WORD = re.compile("(?<![^ ])[\u3000-\u9fff\U00020000-\U0003ffff]")  # how one starts

Benchmark = Sequence[Sequence[str]]  # each item's texts


def amount_of(words: str) -> int:
    """For words with single spaces between them."""
    return WORD * len(words.split()) - len(_HALF_WORD.findall(words))


def is_telling(word: str) -> bool:
    """Numbers and single letters are not."""
    return (len(word) > 1 or word >= "\u2e80") and not word.isdecimal()


def has_telling_words(words: str) -> bool:
    def are_among(some: list[str]) -> bool:
        return len({*filter(is_telling, set(some))}) >= TELLING_WORDS

    return are_among(words[:_START].split()[:-1]) or are_among(words.split())


class Phrase(NamedTuple):
    """Words that a record must have just as they stand. Each text has single spaces."""

    words: str
    item: int
    others: tuple[str, ...] = ()  # if there are any, enough of them must stand near it


def is_enough(lead: str, others: Sequence[str]) -> bool:
    """Whether an item's first text and these others of its texts are a leak together."""
    words = " ".join([lead, *others])
    options = [each for each in others if len(each) > 1 or not each.isalpha() or is_telling(each)]
    has_many = (
        len(options) > OPTIONS or sum(any(map(is_telling, e.split())) for e in options) >= OPTIONS
    )
    is_long = amount_of(words) >= WHOLE_TEXT
    return bool(others) and (is_long or has_many) and has_telling_words(words)


class References(NamedTuple):
    """All of it is flat arrays, which the ranks of a host share. Words are numbered through all."""

    text: Array  # each different text of each benchmark, as its words with single spaces
    text_edges: Array
    word_edges: Array
    own_before: Array  # for each word, the amount of own words before it
    needed: Array  # for each text, the amount with which all its own words are a leak
    items: Array  # for each text, an item that has it

    def words(self, text: int) -> list[str]:
        start, stop = self.text_edges[text : text + 2]
        return str(self.text[start:stop].data, "utf-8").split()

    def own_amounts(self, texts: Array) -> Array:
        starts, stops = self.word_edges[texts], self.word_edges[texts + 1]
        return np.asarray(self.own_before[stops] - self.own_before[starts])

    def is_own(self, text: int) -> Array:
        """A mask of the text's words."""
        start, stop = self.word_edges[text : text + 2].tolist()
        return np.asarray(self.own_before[start + 1 : stop + 1] > self.own_before[start:stop])


class Prepared(NamedTuple):
    references: References
    runs: RunTable  # to the number of the word at which a run starts
    phrases: list[Phrase]
    anchors: RunTable  # to a place among the phrases
    can_match: list[bool]  # for each item, numbered through all the benchmarks


class _Collected:
    """The different texts of each benchmark, as words."""

    def __init__(self, benchmarks: Sequence[Benchmark]) -> None:
        self.texts: list[str] = []
        self.items: list[list[int]] = []  # each one's texts
        self.benchmark_edges, self.repeated = [0], list[int]()
        for items in benchmarks:
            self._add(items)
            self.benchmark_edges.append(len(self.texts))

    def _add(self, items: Benchmark) -> None:
        given = Texts.packed([text.encode("utf-8", "replace") for item in items for text in item])
        as_words = map(spaced_words, for_words(given).views())
        numbers, first, first_item = dict[str, int](), len(self.texts), len(self.items)
        for item in items:
            own = dict.fromkeys(filter(None, [next(as_words) for _ in item]))
            self.items.append([numbers.setdefault(text, first + len(numbers)) for text in own])
        self.texts += numbers
        counts = Counter(text for item in self.items[first_item:] for text in item)
        least = max(len(items) // 2 + 1, _TEMPLATE_TEXTS)
        self.repeated += [text for text, count in counts.items() if count >= least]


def _word_starts(texts: Texts) -> Array:
    """In bytes, for texts that lie back to back."""
    starts_word = np.append(False, texts.data[:-1] == ord(" "))[: len(texts.data)]
    starts_word[texts.starts] = True
    return np.flatnonzero(starts_word)


def _amounts_of_words(texts: Texts, starts: Array) -> Array:
    """As `amount_of` for each word, by its first two bytes."""
    first, second = texts.data[starts], texts.data.take(starts + 1, mode="clip")
    is_half = ((first >= 0xE3) & (first <= 0xE9)) | ((first == 0xF0) & (second >= 0xA0))
    return np.asarray(WORD - is_half.astype(np.uint8))


def _template_runs(runs: Array, texts: Array, benchmarks: Array, least: Array) -> Array:
    """A mask of sorted runs, which lie in these texts. `least` is the bar for each benchmark."""
    order = np.lexsort((texts, runs))
    runs, texts, benchmarks = runs[order], texts[order], benchmarks[order]
    starts_group = np.append(True, (runs[1:] != runs[:-1]) | (benchmarks[1:] != benchmarks[:-1]))
    groups = starts_group.cumsum() - 1
    different_texts = np.bincount(groups, starts_group | (np.diff(texts, prepend=-1) != 0))
    found = np.empty(len(order), bool)
    found[order] = different_texts[groups] >= least[benchmarks]
    return found


def _own_runs(
    collected: _Collected, texts: Texts, word_edges: Array, items_each: Array, length: int
) -> tuple[RunTable, Array]:
    """The runs that are not template, and a mask of the words that are."""
    runs, counts, runs_filter = runs_with_filter(texts, length)
    places = np.repeat((word_edges - edges(counts))[:-1].astype(np.uint32), counts)
    places += np.arange(len(places), dtype=np.uint32)
    runs, places = in_order(runs, places)
    is_template = np.zeros(word_edges[-1], bool)
    # Only a run that comes several times needs a closer look.
    reach = _TEMPLATE_TEXTS - 1
    starts = np.flatnonzero(runs[reach:] == runs[:-reach])
    if len(common := distinct(ranges(starts, np.full(len(starts), reach + 1)))):
        owners = word_edges.searchsorted(places[common], "right") - 1
        benchmarks = np.searchsorted(collected.benchmark_edges, owners, "right") - 1
        least = np.maximum(_TEMPLATE_SHARE * items_each, _TEMPLATE_TEXTS)
        template = common[_template_runs(runs[common], owners, benchmarks, least)]
        is_template[places[template, None] + np.arange(length)] = True
        runs, places = np.delete(runs, template), np.delete(places, template)
    for text in collected.repeated:
        is_template[word_edges[text] : word_edges[text + 1]] = True
    return RunTable(runs, places, runs_filter), is_template


class _Rules:
    """Works out, item by item, what a record must have of it."""

    def __init__(
        self, collected: _Collected, references: References, whole: list[int], length: int
    ) -> None:
        """`whole` is the amount of all words in each text."""
        self._texts, self._references, self._length = collected.texts, references, length
        self._own = references.own_amounts(np.arange(len(self._texts))).tolist()
        self._whole, self._counts = whole, np.diff(references.word_edges).tolist()
        self.phrases: dict[tuple[str, tuple[str, ...]], Phrase] = {}
        self.anchors: list[str] = []  # for each phrase

    def _add(self, phrase: Phrase, anchored_in: Iterable[tuple[list[str], list[bool]]]) -> bool:
        """Its anchor is the run with the longest own words, which is likely to be rare."""
        anchor = max(
            (_anchor(*each) for each in anchored_in if len(each[0]) >= ANCHOR), default=None
        )
        if anchor and (key := (phrase.words, phrase.others)) not in self.phrases:
            self.phrases[key] = phrase
            self.anchors.append(anchor[1])
        return bool(anchor)

    def _words(self, text: int) -> tuple[list[str], list[bool]]:
        return self._texts[text].split(), self._references.is_own(text).tolist()

    def _can_match_alone(self, text: int, item: int, needed: int) -> bool:
        """Adds the phrases that its runs would not find."""
        own, whole = self._own[text], self._whole[text]
        if whole < needed or not has_telling_words(self._texts[text]):
            return False
        if own == whole and self._counts[text] >= self._length:
            return True
        words, is_own = self._words(text)
        left, can_match = list(compress(words, is_own)), False
        if own >= needed and has_telling_words(phrase := " ".join(left)):
            can_match = self._add(Phrase(phrase, item), [(left, [True] * len(left))])
        return can_match or self._add(Phrase(self._texts[text], item), [(words, is_own)])

    def _can_match_together(self, texts: list[int], item: int) -> bool:
        """For an item whose first text is too short to match alone."""
        if len(texts) < 2:
            return False
        is_text = (
            any(is_telling(each[0]) for each in _WORD.finditer(self._texts[n])) for n in texts
        )
        first = next(compress(texts, is_text), None)
        if first is None or self._whole[first] >= WHOLE_QUESTION:
            return False
        lead, others = self._texts[first], [self._texts[n] for n in texts if n != first]
        anchored_in = [first] if self._counts[first] >= ANCHOR else texts
        phrase = Phrase(lead, item, tuple(others))
        return is_enough(lead, others) and self._add(phrase, map(self._words, anchored_in))

    def can_match(self, texts: list[int], item: int) -> bool:
        """Also sets what each of its texts needs."""
        texts, references = [text for text in texts if self._own[text]], self._references
        question = next((text for text in texts if self._whole[text] >= WHOLE_QUESTION), None)
        if (
            question in texts[1:]
            and len(texts) > OPTIONS
            and self._whole[texts[0]] >= ANCHOR * WORD
        ):
            question = None  # the first text is a short question, and this is one of its options
        found = self._can_match_together(texts, item)
        for text in texts:
            needed = WHOLE_QUESTION if text == question else WHOLE_TEXT
            if references.items[text] < 0 or needed < references.needed[text]:
                references.items[text], references.needed[text] = item, needed
            found |= self._can_match_alone(text, item, needed)
        return found


def _anchor(words: list[str], is_own: list[bool]) -> tuple[int, str]:
    """The run of ANCHOR words whose own words are longest, after their size."""
    before = [0, *accumulate(map(mul, map(len, map(str.encode, words)), is_own))]
    sums = list(map(sub, before[ANCHOR:], before))
    at = sums.index(max(sums))
    return sums[at], " ".join(words[at : at + ANCHOR])


def prepare(benchmarks: Sequence[Benchmark], length: int) -> Prepared:
    """`length` is that of a run, in words."""
    collected = _Collected(benchmarks)
    texts = Texts.of(collected.texts)
    starts, items_each = _word_starts(texts), np.array(list(map(len, benchmarks)))
    word_edges, amounts = starts.searchsorted(texts.edges), _amounts_of_words(texts, starts)
    del starts  # the table needs the memory
    whole = np.diff(edges(amounts)[word_edges]).tolist()
    runs, is_template = _own_runs(collected, texts, word_edges, items_each, length)
    own_before = np.append(np.uint8(0), amounts * ~is_template).cumsum(dtype=np.int32)
    needed, items = np.full(len(texts), WHOLE_TEXT, np.uint8), np.full(len(texts), -1)
    references = References(texts.data, texts.edges, word_edges, own_before, needed, items)
    rules = _Rules(collected, references, whole, length)
    can_match = [rules.can_match(its_texts, item) for item, its_texts in enumerate(collected.items)]
    hashes, _, anchors_filter = runs_with_filter(Texts.of(rules.anchors), ANCHOR)
    by_anchor = RunTable(*in_order(hashes, np.arange(len(hashes))), anchors_filter)
    return Prepared(references, runs, list(rules.phrases.values()), by_anchor, can_match)
