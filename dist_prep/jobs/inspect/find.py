"""The find job: the documents whose text holds a string.

Decoding every document would be slow. So the tokens are first replaced by their bytes, without any
spaces, since decoders add and drop those. Only a document that has the string in that form is
decoded, and its text decides. If the tokenizer changes texts, the string is changed likewise.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np

from dist_prep.arrays import Array
from dist_prep.cluster.comm import Communicator
from dist_prep.cluster.phase import Phase, Tick, on_root
from dist_prep.columns.ragged import Speller, spans_up_to, steps
from dist_prep.datasets.dataset import DOCUMENTS_AT_ONCE, TOKENS_AT_ONCE, Dataset
from dist_prep.datasets.group.opening import open_group
from dist_prep.datasets.members import MEMBERS, members_of
from dist_prep.encoders.base import TokenizerFiles
from dist_prep.encoders.spelling import unknown_ids
from dist_prep.encoders.token_bytes import token_bytes
from dist_prep.errors import UsageError
from dist_prep.jobs.inspect.verify import DocumentCheck
from dist_prep.recipe.decoding import Decoder
from dist_prep.recipe.recorded import tokenizer_files

MOST_UNASKED = 100_000  # matches are held in memory, so more than these need a limit
_AROUND = 60  # characters on each side of a match
_TRIED, _TRIED_TOKENS = 16, 256  # documents on which the short cut must hold
_FROM_DECODERS = set("\ufffd\u2047")  # what they print for broken bytes and for an unknown token


class Found(NamedTuple):
    dataset: str
    document: int
    input: str | None
    line: int | None
    fields: dict[str, Any]
    snippet: str


def _squeezed(text: str) -> bytes:
    return text.replace(" ", "").encode("utf-8", "surrogatepass")


def _wanted(decoder: Decoder, text: str) -> list[str]:
    """The text as it is given, and as the documents would hold it if that differs."""
    stored = decoder.as_stored(text.encode("utf-8", "replace").decode()).strip(" ")
    return [text] if stored in ("", text.strip(" ")) else [text, stored]


class _Search:
    """For the datasets of one tokenizer and one choice of marks."""

    def __init__(self, dataset: Dataset, files: TokenizerFiles, text: str) -> None:
        self._decoder = Decoder(dataset, files)
        self._texts = _wanted(self._decoder, text)
        self._needles = set(map(_squeezed, self._texts))
        pieces = [bytes(each) for each in token_bytes(files, self._decoder.tokenizer)[0].views()]
        spellers = (  # WordPiece marks the pieces that go on with a word
            Speller([each.removeprefix(mark).replace(b" ", b"") for each in pieces])
            for mark in (b"", b"##")
        )
        self._speller = None
        if all(self._needles) and _FROM_DECODERS.isdisjoint("".join(self._texts)):
            self._speller = next((each for each in spellers if self._holds(each, dataset)), None)

    def _holds(self, speller: Speller, dataset: Dataset) -> bool:
        """Whether the first documents' texts lie within what their tokens spell."""
        for number in range(min(dataset.size.documents, _TRIED)):
            tokens = dataset.document(number)[:_TRIED_TOKENS]
            text = self._decoder.text(tokens)
            spelled, (end,) = speller(tokens, np.array([0, len(tokens)]))
            if _FROM_DECODERS.isdisjoint(text) and _squeezed(text) not in spelled[:end]:
                return False
        return True

    def _candidates(self, tokens: Array, bounds: Array) -> Iterable[int]:
        if not self._speller:
            return range(len(bounds) - 1)
        (spelled, ends), found = self._speller(tokens, bounds), set()
        for needle in self._needles:
            start = 0
            while (at := spelled.find(needle, start, ends[-1])) >= 0:
                found.add(document := int(ends.searchsorted(at, "right")))
                start = int(ends[document])
        return sorted(found)

    def is_in(self, tokens: Array) -> bool:
        text = self._decoder.text(tokens)
        return any(each in text for each in self._texts)

    def matches(self, dataset: Dataset, mine: range, tick: Tick) -> Iterator[tuple[int, str]]:
        """Each document's number, and the text around its first match."""
        for first, end in steps(mine, DOCUMENTS_AT_ONCE):
            all_bounds = dataset.bounds(first, end)
            for start, stop in spans_up_to(all_bounds, TOKENS_AT_ONCE):
                tokens = dataset.tokens(int(all_bounds[start]), int(all_bounds[stop]))
                bounds = all_bounds[start : stop + 1] - all_bounds[start]
                for number in self._candidates(tokens, bounds):
                    text = self._decoder.text(tokens[bounds[number] : bounds[number + 1]])
                    if wanted := next((each for each in self._texts if each in text), None):
                        at = text.find(wanted)
                        around = text[max(at - _AROUND, 0) : at + len(wanted) + _AROUND]
                        yield first + start + number, around
                tick(tokens.nbytes)


def _share(comm: Communicator, dataset: Dataset) -> range:
    """This rank's documents, which have about its share of the tokens."""
    tokens, size = comm.share(dataset.size.tokens), dataset.size
    ends = (
        dataset.document_at(n) if n < size.tokens else size.documents
        for n in (tokens.start, tokens.stop)
    )
    return range(*ends)


def _found(
    dataset: Dataset, search: _Search, matches: Iterator[tuple[int, str]]
) -> Iterator[Found]:
    paths = dataset.input_paths(None) if dataset.origins() else None
    check = DocumentCheck(dataset)
    for number, snippet in matches:
        check(number)
        item, line = dataset.origins_of(number, number + 1)[0].tolist()
        if members := members_of(dataset, number, fields := dataset.fields(number, number + 1)[0]):
            tokens = dataset.document(number)
            item, line, _ = next((e for e in members if search.is_in(tokens[e.tokens])), members[0])
            del fields[MEMBERS]
        path, line = (paths[item], line) if paths else (None, None)
        yield Found(dataset.prefix, number, path, line, fields, snippet)


def run_find(
    comm: Communicator,
    prefixes: Sequence[str],
    text: str,
    limit: int | None = None,
    tokenizer: str | None = None,
) -> list[Found]:
    """In the order of the datasets and their documents, on rank 0. Collective."""
    if not text:
        raise UsageError("--text is empty. Give the string to look for.")
    found = _first_matches(comm, prefixes, text, limit or MOST_UNASKED + 1, tokenizer)
    if comm.broadcast(not limit and len(found) > MOST_UNASKED):
        raise UsageError(
            f"more than {MOST_UNASKED:,} documents hold that text. Give a longer one, or say with "
            "--limit how many to list."
        )
    return found


def _first_matches(
    comm: Communicator, prefixes: Sequence[str], text: str, limit: int, tokenizer: str | None
) -> list[Found]:
    datasets = on_root(
        comm,
        "open",
        lambda: [each.dataset for path in prefixes for each in open_group(path).members],
    )
    phase = Phase(comm, "find", sum(each.size.tokens * each.dtype.itemsize for each in datasets))
    found: list[Found] = []
    search, searched_with = None, None
    for dataset in datasets:
        facts = dataset.manifest and dataset.manifest.tokenizer
        files = None
        if not facts or facts != searched_with:
            files = on_root(comm, "open", partial(tokenizer_files, dataset, tokenizer))
        left = comm.broadcast(limit - len(found))
        if left == 0:
            break
        with phase:
            try:
                if files:
                    search, searched_with = _Search(dataset, files, text), facts
                assert search
                matches = search.matches(dataset, _share(comm, dataset), phase.tick)
                mine = list(islice(_found(dataset, search, matches), left))
            except IndexError:
                raise unknown_ids(dataset.prefix) from None
        wanted = max(left - int(comm.exclusive_sum([len(mine)])[0]), 0)
        found += chain.from_iterable(comm.gather(mine[:wanted]))
    return found
