"""Regular expressions on UTF-8, by RE2, which takes linear time whatever the pattern."""

from collections.abc import Iterable, Iterator

import numpy as np

from dist_prep.arrays import Array, Bytes
from dist_prep.columns.texts import Texts
from dist_prep.errors import UsageError, require


class Pattern:
    def __init__(self, pattern: str, where: str, *, by_line: bool = False) -> None:
        """`where` names it in errors. With `by_line`, no match has a line's end in it."""
        re2 = require("re2", "quality", where, "google-re2")
        options = re2.Options()
        options.log_errors, options.never_nl = False, by_line
        try:
            self._compiled = re2.compile(pattern.encode(), options)
        except re2.error as error:
            why = error.args[0].decode() if isinstance(error.args[0], bytes) else error
            raise UsageError(
                f"{where}: its pattern is not one of RE2's ({why}). Mend it."
            ) from None

    def found_in(self, texts: Texts) -> Array:
        """A mask."""
        matches = map(self._compiled.search, texts.views())
        return np.fromiter((each is not None for each in matches), bool, len(texts))

    def spans(self, text: Bytes) -> Iterator[tuple[int, int]]:
        return (match.span() for match in self._compiled.finditer(text))


def with_spans_replaced(text: bytes, spans: Iterable[tuple[int, int, bytes]]) -> bytes:
    """The spans rise. One that overlaps an earlier one is passed over."""
    parts, at = list[bytes](), 0
    for start, stop, new in spans:
        if start >= at:
            parts += text[at:start], new
            at = stop
    return b"".join([*parts, text[at:]])
