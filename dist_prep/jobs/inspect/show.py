"""The show job: from documents back to their text and their lines."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from dist_prep.datasets.dataset import Dataset
from dist_prep.datasets.members import MEMBERS, members_of
from dist_prep.encoders.base import Tokenizer, TokenizerFiles
from dist_prep.encoders.load import open_tokenizer
from dist_prep.encoders.spelling import unknown_ids
from dist_prep.errors import UsageError
from dist_prep.jobs.inspect.verify import DocumentCheck


@dataclass(frozen=True)
class Shown:
    number: int
    origin: str | None  # FILE:LINE
    ids: list[int]
    text: str | None
    mask: list[bool] | None
    fields: dict[str, Any]
    members: list[str]  # the origins of those of a group


def _text(tokenizer: Tokenizer, ids: list[int]) -> str:
    """A special id is bracketed. Such brackets in the text are doubled, so none passes for one."""
    marked = {number: f"⟦{text}⟧" for text, number in tokenizer.specials.items()}
    return "".join(
        "".join(marked[number] for number in run)
        if special
        else tokenizer.decode(list(run)).replace("⟦", "⟦⟦").replace("⟧", "⟧⟧")
        for special, run in groupby(ids, marked.__contains__)
    )


def _with_mask(tokenizer: Tokenizer, ids: list[int], mask: list[bool] | None) -> str:
    """What is trained on stands between « and »."""
    if mask is None:
        return _text(tokenizer, ids)
    parts = []
    for trained, run in groupby(zip(mask, ids, strict=True), lambda each: each[0]):
        text = _text(tokenizer, [each[1] for each in run]).replace("«", "««").replace("»", "»»")
        parts.append(f"«{text}»" if trained else text)
    return "".join(parts)


def show(
    dataset: Dataset, numbers: list[int], files: TokenizerFiles | None, data_root: str | None
) -> Iterator[Shown]:
    tokenizer, paths = files and open_tokenizer(files, True), dataset.input_paths(data_root)
    check = DocumentCheck(dataset)
    for number in numbers:
        if not 0 <= number < dataset.size.documents:
            last = dataset.size.documents - 1
            raise UsageError(
                f"{dataset.prefix}: has no document {number}; they run from 0 to {last}."
            )
        check(number)
        ids = dataset.document(number).tolist()
        (item, line) = dataset.origins_of(number, number + 1)[0]
        mask = dataset.mask(*dataset.span(number)).tolist() if dataset.masked else None
        try:
            text = _with_mask(tokenizer, ids, mask) if tokenizer else None
        except Exception:
            raise unknown_ids(dataset.prefix) from None
        origin = f"{paths[item]}:{line}" if dataset.origins() else None
        members = members_of(dataset, number, fields := dataset.fields(number, number + 1)[0])
        fields = {name: each for name, each in fields.items() if name != MEMBERS or not members}
        origins = [f"{paths[each.input]}:{each.line}" for each in members]
        yield Shown(number, origin, ids, text, mask, fields, origins)
