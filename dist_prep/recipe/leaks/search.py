"""Finding the records that leak an item. `references.py` has prepared what is sought."""

from collections.abc import Iterator, Sequence
from itertools import compress, groupby
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from dist_prep.arrays import Array
from dist_prep.columns.texts import Texts
from dist_prep.recipe.leaks.references import (
    ANCHOR,
    PART_OF_A_TEXT,
    Phrase,
    References,
    has_telling_words,
    is_enough,
)
from dist_prep.recipe.leaks.runs import RunTable
from dist_prep.recipe.words import RunsInTexts, Sought

_WORDS_SHOWN = 40
_BETWEEN = 200  # characters that may stand among an item's texts, beside their own


class Leak(NamedTuple):
    item: int
    share: float | None  # of one text's own words; None if the record has several texts whole
    words: str  # the first of those that matched


def _places_of(phrase: str, record: str) -> Iterator[int]:
    """Both have a space before and after each word."""
    at = record.find(phrase)
    while at >= 0:
        yield at
        at = record.find(phrase, at + 1)


def _with_others(phrase: Phrase, record: str) -> Leak | None:
    lead, reach = f" {phrase.words} ", sum(map(len, phrase.others)) + _BETWEEN
    for at in _places_of(lead, record):
        end = at + len(lead)
        around = f"{record[max(at - reach, 0) : at + 1]}|{record[end - 1 : end + reach]}"
        near = [each for each in phrase.others if f" {each} " in around]
        if is_enough(phrase.words, near):
            return Leak(phrase.item, None, _first_words(" ".join([phrase.words, *near]).split()))
    return None


def _first_words(words: Sequence[str]) -> str:
    return " ".join(words[:_WORDS_SHOWN])


class LeakSearch(NamedTuple):
    references: References
    runs: RunTable
    phrases: Sequence[Phrase]
    anchors: RunTable
    length: int  # of a run
    overlap: float

    def _matched_words(self, text: int, places: Array) -> list[str]:
        """The own words in the runs at these `places`, each once."""
        firsts = places - self.references.word_edges[text]
        is_own = self.references.is_own(text)
        is_matched = np.zeros_like(is_own)
        is_matched[firsts[:, None] + np.arange(self.length)] = True
        return list(compress(self.references.words(text), (is_matched & is_own).tolist()))

    def _by_runs(self, records: Array, places: Array) -> dict[int, Leak]:
        """Of the texts that a record leaks, the one of which it has the most."""
        references, length, found = self.references, self.length, dict[int, Leak]()
        texts = references.word_edges.searchsorted(places, "right") - 1
        is_first = np.diff(records << 32 | texts, prepend=-1) != 0
        new_from = np.where(is_first, places, np.maximum(places, np.roll(places, 1) + length))
        gained = references.own_before[places + length] - references.own_before[new_from]
        bounds = np.append(np.flatnonzero(is_first), len(places))
        records, texts = records[is_first], texts[is_first]
        matched, own = np.add.reduceat(gained, bounds[:-1]), references.own_amounts(texts)
        has_most = (matched > self.overlap * own) & (matched >= PART_OF_A_TEXT)
        has_all = (matched == own) & (matched >= references.needed[texts])
        enough = np.flatnonzero(has_most | has_all)
        for at in enough[np.argsort(-matched[enough], kind="stable")].tolist():
            if (record := int(records[at])) not in found:
                words = self._matched_words(int(texts[at]), places[bounds[at] : bounds[at + 1]])
                if has_telling_words(" ".join(words)):
                    item, share = int(references.items[texts[at]]), float(matched[at] / own[at])
                    found[record] = Leak(item, share, _first_words(words))
        return found

    def _by_phrases(self, words: str, numbers: Iterator[int]) -> Leak | None:
        record = f" {words} "
        for phrase in map(self.phrases.__getitem__, numbers):
            if not phrase.others and f" {phrase.words} " in record:
                return Leak(phrase.item, 1, _first_words(phrase.words.split()))
            if phrase.others and (leak := _with_others(phrase, record)):
                return leak
        return None

    def leaks(self, texts: Texts) -> dict[int, Leak]:
        """By the places of the texts that leak any item."""
        sought = [Sought(self.length, self.runs.filter), Sought(ANCHOR, self.anchors.filter)]
        runs = RunsInTexts(texts, sought if self.phrases else sought[:1])
        found = dict[int, Leak]()
        for records, places in self.runs.look_up(*runs.of_kind(0)):
            found |= self._by_runs(records, places)
        for records, numbers in self.anchors.look_up(*runs.of_kind(1)) if self.phrases else ():
            pairs = zip(records.tolist(), numbers.tolist(), strict=True)
            for at, its_pairs in groupby(pairs, itemgetter(0)):
                its_phrases = map(itemgetter(1), its_pairs)
                if at not in found and (leak := self._by_phrases(runs.words(at), its_phrases)):
                    found[at] = leak
        return found
