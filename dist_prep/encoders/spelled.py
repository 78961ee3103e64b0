"""Noticing, from a small sample, that texts spell special tokens, as rendered chats do."""

import re
from collections import Counter
from collections.abc import Iterable

from dist_prep.formats.texts import Texts

# One search for the usual shapes is far quicker than one for each of 2,000 tokens.
_SHAPE = re.compile(r"<[^<>\s]+>|\[[^\[\]\s]+\]")
_SINGLY = 16  # so many can be searched for one by one
_ENDS = 1024  # bytes that are searched at each end of a text
_AT_FIRST, _ENOUGH = 32, 512  # texts from each batch, until there are enough; then one
_SHARE, _FEWEST = 0.1, 3  # "many": a corpus of code or papers spells one now and then


class SpelledSpecials:
    def __init__(self, specials: Iterable[str]) -> None:
        self._specials = {text for text in specials if text.lower() not in ("<unk>", "[unk]")}
        odd = sorted(text for text in self._specials if not _SHAPE.fullmatch(text))[:_SINGLY]
        self._singly = sorted(self._specials) if len(self._specials) <= _SINGLY else odd
        self._seen: Counter[str] = Counter()
        self.sampled = self.spelling = 0

    def sample(self, texts: Texts) -> None:
        step = -(-len(texts) // (_AT_FIRST if self.sampled < _ENOUGH else 1))
        for at in range(0, len(texts), step or 1):
            ends = f"{texts.head(at, _ENDS)} {texts.tail(at, _ENDS)}"
            found = {each for each in self._singly if each in ends}
            if len(self._specials) > _SINGLY:
                found |= self._specials.intersection(_SHAPE.findall(ends))
            self._seen.update(sorted(found))
            self.sampled += 1
            self.spelling += bool(found)

    def notices(self) -> list[str]:
        if self.spelling < max(_SHARE * self.sampled, min(_FEWEST, self.sampled), 1):
            return []
        return [
            f"{self.spelling:,} of {self.sampled:,} sampled texts spell special tokens such as "
            f"{self._seen.most_common(1)[0][0]!r}, and those were encoded as plain text. If they "
            "are meant as the tokens, as in rendered chats, pass --special-tokens parse"
        ]
