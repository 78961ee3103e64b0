"""Texts that mix a template with data: keeping the data plain, and finding spans among tokens."""

import re
import unicodedata
from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np

from dist_prep.arrays import Array
from dist_prep.columns.ragged import edges, gather
from dist_prep.columns.texts import Texts
from dist_prep.encoders.base import Tokens
from dist_prep.encoders.encoder import Encoder
from dist_prep.encoders.kernel import SPACE_MARK
from dist_prep.encoders.token_bytes import token_bytes

Spans = list[tuple[int, int]]  # in characters
_LONE = "\U0010fffd"  # no merge crosses this


def overlap(span: tuple[int, int], spans: Spans) -> bool:
    """`spans` must be in order, and apart from each other."""
    before_its_end = bisect_left(spans, (span[1],))
    return before_its_end > 0 and span[0] < spans[before_its_end - 1][1]


def _in_bytes(text: str, places: list[int], change: Callable[[str], str] = str) -> list[int]:
    """Rising places in a text, as places in the UTF-8 of the changed text."""
    pieces = (text[start:stop] for start, stop in pairwise([0, *places]))
    return list(accumulate(len(change(piece).encode()) for piece in pieces))


class Markup:
    def __init__(self, encoder: Encoder) -> None:
        self._encoder, self._specials = encoder, encoder.tokenizer.specials
        longest_first = sorted(self._specials, key=len, reverse=True)
        self.specials = re.compile("|".join(map(re.escape, longest_first)) or "(?!)")

    @cached_property
    def _parsing(self) -> Encoder:
        policy = self._encoder.policy
        if policy.markup or policy.special_tokens == "parse":
            return self._encoder
        return Encoder(self._encoder.files, replace(policy, markup=True))

    @cached_property
    def _plain(self) -> Encoder:
        policy = replace(
            self._encoder.policy, special_tokens="text", markup=False, engine="reference"
        )
        return Encoder(self._encoder.files, policy)

    def ids(self, text: str, *, parse: bool) -> list[int]:
        tokens = self._parsing.encode([text]) if parse else self._plain.tokenizer.encode([text])
        return list(tokens[0].tolist())

    def _stretch(self, before: str, text: str) -> list[int]:
        """Plain text, as it is encoded after a special token, which may eat spaces or add one."""
        if not before:
            return self.ids(text, parse=False)
        usual = self.ids(before + "a", parse=True)
        text = text.lstrip() if self.ids(before + "\n a", parse=True) == usual else text
        if usual[1:] == self.ids("a", parse=False):
            return self.ids(text, parse=False)
        return self.ids(_LONE + text, parse=False)[len(self.ids(_LONE, parse=False)) :]

    def _guarded(self, text: str, guards: Spans) -> list[int]:
        real = [m.span() for m in self.specials.finditer(text) if not overlap(m.span(), guards)]
        ids = []
        for (a, b), (c, d) in pairwise([(0, 0), *real, (len(text), len(text))]):
            if self.specials.search(text, b, c):
                ids += self._stretch(text[a:b], text[b:c]) + self.ids(text[c:d], parse=True)
            else:
                ids += self.ids(text[a:d], parse=True)[a < b :]
        return ids

    def encode(self, texts: Texts, guards: Mapping[int, Spans]) -> Tokens:
        """Special tokens are parsed, but not where they touch a text's `guards`."""
        tokens, lengths = self._parsing.encode(texts)
        places = [at for at in guards if lengths[at]]
        if not places:
            return tokens, lengths
        others = [self._guarded(texts[at], guards[at]) for at in places]
        starts = edges(lengths)[:-1]
        lengths[places] = list(map(len, others))
        starts[places] = len(tokens) + edges(lengths[places])[:-1]
        return gather(
            np.concatenate([tokens, *others]).astype(tokens.dtype), starts, lengths
        ), lengths

    @cached_property
    def _pieces(self) -> tuple[Texts, Array, Array]:
        pieces, added = token_bytes(self._encoder.files, self._encoder.tokenizer)
        special = np.zeros(len(pieces), bool)
        special[added] = True
        return pieces, pieces.sizes, special

    @staticmethod
    def _moved(
        text: str, places: list[int], spelled: bytes, cuts: Sequence[int]
    ) -> list[int] | None:
        """Places in a text, as bytes of what its tokens spell. `cuts` are around added tokens.

        A tokenizer may compose characters, and may add or eat spaces at a stretch's start.
        """
        for change in (
            str,
            lambda s: s.replace(SPACE_MARK, " "),
            lambda s: unicodedata.normalize("NFC", s),
        ):
            data, ends, at = change(text).encode(), [0], 0
            for start, stop in pairwise(cuts):
                piece = spelled[start:stop]
                if not data.startswith(piece, at) or (piece == b" " and data[at:][:1] != b" "):
                    piece = piece.removeprefix(b" ")
                    found = data.find(piece, at)
                    if found < 0 or data[at:found].strip():
                        break
                    at = found
                ends.append(at := at + len(piece))
            if len(ends) == len(cuts) and not data[at:].strip():
                moved = []
                *found_bytes, total = _in_bytes(text, [*places, len(text)], change)
                if total != len(data):  # characters are composed across one of the places
                    found_bytes = [len(change(text[:place]).encode()) for place in places]
                for byte in found_bytes:
                    byte = min(byte, at)
                    n = bisect_left(ends, byte)
                    moved.append(max(cuts[n] - (ends[n] - byte), cuts[n - 1] if n else 0))
                return moved
        return None

    def mask(
        self, texts: Texts, encoded: Tokens, spans: Mapping[int, Spans]
    ) -> tuple[Array, list[int]]:
        """1 for each token with a byte in its text's spans; and the texts where that is unknown."""
        (pieces, sizes, special), firsts = self._pieces, edges(encoded[1])
        tokens = encoded[0].astype(np.intp)
        bounds = edges(widths := sizes.take(tokens))
        spelled = np.empty(bounds[-1], np.uint8)
        gather(pieces.data, pieces.starts.take(tokens), widths, spelled)
        starts, views, places, unknown = bounds[firsts].tolist(), list(texts.views()), [], []
        for at, some in spans.items():
            if not len(views[at]):
                continue
            own, base = spelled[starts[at] : starts[at + 1]].tobytes(), starts[at]
            found: list[int] | None = [place for span in some for place in span]
            if own != views[at].tobytes():
                added = firsts[at] + np.flatnonzero(special[tokens[firsts[at] : firsts[at + 1]]])
                cuts = (bounds[np.append(added, added + 1)] - base).tolist()
                found = self._moved(texts[at], found or [], own, sorted({0, len(own), *cuts}))
            elif not own.isascii():
                found = _in_bytes(texts[at], found or [])
            if found is None:
                unknown.append(at)
            places += [base + place for place in found or ()]
        mask = np.zeros(len(tokens), np.uint8)
        runs = bounds.searchsorted(places[::2], "right") - 1, bounds.searchsorted(places[1::2])
        for start, stop in zip(*(each.tolist() for each in runs), strict=True):
            mask[start:stop] = 1
        return mask, unknown
