"""Noticing, from a small sample, that texts spell special tokens, as rendered chats do."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import chain

import numpy as np

from dist_prep.columns.texts import Texts

# One search for the usual shapes is far quicker than one for each of 2,000 tokens.
_SHAPE = re.compile(r"<[^<>\s]+>|\[[^\[\]\s]+\]")
_MOST_SEARCHES = 16  # tokens that can be searched for one by one
_LONGEST = 128  # bytes of a special token, with the spaces around it
_ENDS = 1024  # bytes that are searched at each end of a text
# Each batch gives this many texts until the sample is large enough, and after that just one.
_FROM_A_BATCH, _ENOUGH = 32, 512
# Code and papers spell a token now and then, so the notice needs this share and this many texts.
_SHARE, _FEWEST = 0.1, 3


class SpelledSpecials:
    def __init__(self, specials: Iterable[str]) -> None:
        self._specials = {text for text in specials if text.lower() not in ("<unk>", "[unk]")}
        self._searches_by_shape = len(self._specials) > _MOST_SEARCHES
        self._searched_singly = sorted(self._specials)
        if self._searches_by_shape:
            odd = [text for text in self._searched_singly if not _SHAPE.fullmatch(text)]
            self._searched_singly = odd[:_MOST_SEARCHES]
        self._by_start, self._by_end = defaultdict(list), defaultdict(list)  # by two characters
        for text in sorted(each for each in self._specials if each.strip() == each):
            self._by_start[text[:2]].append(text)
            self._by_end[text[-2:]].append(text)
        self._seen: Counter[str] = Counter()
        self._texts_sampled = self._texts_with_a_token = 0

    def sample(self, texts: Texts) -> None:
        wanted = _FROM_A_BATCH if self._texts_sampled < _ENOUGH else 1
        some = texts[:: max(-(-len(texts) // wanted), 1)]
        for ends in map(" ".join, zip(some.heads(_ENDS), some.tails(_ENDS), strict=True)):
            found = {each for each in self._searched_singly if each in ends}
            if self._searches_by_shape:
                found |= self._specials.intersection(_SHAPE.findall(ends))
            self._seen.update(sorted(found))
            self._texts_sampled += 1
            if found:
                self._texts_with_a_token += 1

    def framed(self, texts: Texts) -> tuple[int, str] | None:
        """If many of the texts start or end with a special token: one's place, and its token."""
        filled = np.flatnonzero(texts.sizes)
        places = filled[:: max(-(-len(filled) // _FROM_A_BATCH), 1)]
        some, found = texts[places], []
        heads, tails = map(str.lstrip, some.heads(_LONGEST)), map(str.rstrip, some.tails(_LONGEST))
        for at, head, tail in zip(places.tolist(), heads, tails, strict=True):
            if head[:2] not in self._by_start and tail[-2:] not in self._by_end:
                continue
            starting = (each for each in self._by_start.get(head[:2], ()) if head.startswith(each))
            ending = (each for each in self._by_end.get(tail[-2:], ()) if tail.endswith(each))
            if token := next(chain(starting, ending), None):
                found.append((at, token))
        return found[0] if len(found) >= max(_FEWEST, _SHARE * len(places)) else None

    def notices(self) -> list[str]:
        hits, sampled = self._texts_with_a_token, self._texts_sampled
        fewest = min(_FEWEST, sampled)  # a tiny corpus counts if all its texts spell a token
        if not hits or hits < fewest or hits < _SHARE * sampled:
            return []
        return [
            f"{hits:,} of {sampled:,} sampled texts spell special tokens such as "
            f"{self._seen.most_common(1)[0][0]!r}, and those were encoded as plain text. If they "
            "are meant as the tokens, as in rendered chats, pass --special-tokens parse"
        ]
