"""What a `--map` function may return beside texts and records."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Self


@dataclass(frozen=True)
class Special:
    """A special token, in the list of texts that a `map` function returns.

        >>> [Special("<fim_prefix>"), before, Special("<fim_suffix>"), after]

    Such a list is one text. Its plain parts stay plain, even where they spell a special token.
    """

    token: str


class Marked(str):
    """The text of such a list."""

    tokens: list[str]
    plain: list[tuple[int, int]]  # the spans of the other parts

    @classmethod
    def of(cls, parts: Sequence[str | Special]) -> Self:
        texts = [each.token if isinstance(each, Special) else each for each in parts]
        spans = zip(parts, pairwise(accumulate(map(len, texts), initial=0)), strict=True)
        marked = cls("".join(texts))
        marked.tokens = [each.token for each in parts if isinstance(each, Special)]
        marked.plain = [span for part, span in spans if isinstance(part, str) and part]
        return marked


@dataclass(frozen=True)
class Drop:
    """What a `map` function returns to drop a record under a reason of its own.

    >>> Drop("too_few_words")
    """

    reason: str

    def __post_init__(self) -> None:
        if not isinstance(self.reason, str) or not self.reason.strip():
            raise ValueError("Drop takes its reason as a text")
