"""`info --by`, and `info` on a folder of partitions: documents and tokens by a value."""

import json
import shlex
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import xxhash

from dist_prep.arrays import Array
from dist_prep.cluster.comm import Communicator
from dist_prep.cluster.phase import Phase
from dist_prep.columns.quantiles import Quantiles, as_numbers
from dist_prep.datasets.dataset import Dataset
from dist_prep.datasets.group.opening import Group
from dist_prep.datasets.members import GROUP, MEMBERS
from dist_prep.datasets.shard_files import FIELD_ENDS, FIELDS, INDEX
from dist_prep.errors import UsageError
from dist_prep.inputs.faults import Fault
from dist_prep.inputs.fields import field_of
from dist_prep.jobs.inspect.verify import check_files
from dist_prep.options.values import name_and_formula

MOST_VALUES, _FEW_NUMBERS, _BINS = 100_000, 100, 20
_LONGEST_VALUE, _START_SHOWN = 300, 60  # characters
Rows = list[dict[str, Any]]


def _with_shares(rows: Rows) -> Rows:
    """The largest come first."""
    documents, tokens = (max(sum(each[n] for each in rows), 1) for n in ("documents", "tokens"))
    for each in rows:
        each |= {
            "document_share": each["documents"] / documents,
            "token_share": each["tokens"] / tokens,
        }
    return sorted(rows, key=lambda each: -each["tokens"])


def by_partition(group: Group) -> Rows:
    held_out = {
        e.training_set: e.dataset.size.documents for e in group.members if e.side == "valid"
    }
    rows = [
        {
            "value": json.loads(each.partition) if each.partition else each.key,
            "prefix": each.prefix.removeprefix(group.path + "/"),
            "documents": each.dataset.size.documents,
            "tokens": each.dataset.size.tokens,
            "held_out": held_out.get(each.prefix, 0),
        }
        for each in group.members
        if each.side == "train"
    ]
    return _with_shares(rows)


def kept_names(dataset: Dataset) -> list[str] | None:
    """Only a merge of unlike datasets does not say which fields it has."""
    options = dataset.manifest and dataset.manifest.options
    if not options:
        return None
    names = (name_and_formula(each)[0] for each in options.get("keep", []))
    return [*([GROUP] if options.get("group_by") else []), *(e for e in names if e != MEMBERS)]


def _check_kept(dataset: Dataset, field: str) -> None:
    kept = kept_names(dataset)
    if (
        kept is not None and not {field, field.partition(".")[0]} & set(kept)
    ) or not dataset.size.field_bytes:
        keeping = f"it with --keep {shlex.quote(field)}."
        if not kept:
            raise UsageError(f"{dataset.prefix}: keeps no field. Encode {keeping}")
        raise UsageError(
            f"{dataset.prefix}: keeps only {', '.join(map(repr, kept))}. Give --by a name as it "
            f"stands here, or encode {keeping}"
        )


def _as_key(value: Any) -> str:
    """As JSON. A long value is cut short and ends in its hash, so that the table stays small."""
    spelled = json.dumps(value, sort_keys=True)
    if len(spelled) <= _LONGEST_VALUE:
        return spelled
    start = (value if isinstance(value, str) else spelled)[:_START_SHOWN]
    return json.dumps(f"{start}... {xxhash.xxh3_64_hexdigest(spelled.encode())}")


class Breakdown:
    """Of one field: the documents and tokens of each value, and the spread of its numbers."""

    def __init__(self) -> None:
        self._counts = Counter[str](), Counter[str]()  # documents and tokens, by the value as JSON
        self._spreads = {"documents": Quantiles(), "tokens": Quantiles()}
        self._is_numeric, self._is_counted, self._without = True, True, 0

    def _keep_bounded(self) -> None:
        if not self._is_counted or len(self._counts[0]) > MOST_VALUES:
            self._is_counted, self._counts = False, (Counter(), Counter())

    def add(self, values: list[Any], lengths: Array) -> None:
        self._is_numeric &= set(map(type, values)) <= {int, float, type(None)}
        if self._is_numeric:
            numbers = as_numbers(values)
            self._without += int(np.isnan(numbers).sum())
            self._spreads["documents"].add(numbers, np.ones(len(numbers)))
            self._spreads["tokens"].add(numbers, lengths)
        if self._is_counted:
            documents, tokens = self._counts
            for key, length in zip(map(_as_key, values), lengths.tolist(), strict=True):
                documents[key] += 1
                tokens[key] += length
            self._keep_bounded()

    def join(self, other: "Breakdown") -> None:
        self._is_numeric &= other._is_numeric
        self._is_counted &= other._is_counted
        self._without += other._without
        for ours, theirs in zip(self._counts, other._counts, strict=True):
            ours.update(theirs)
        for name, each in self._spreads.items():
            each.join(other._spreads[name])
        self._keep_bounded()

    def rows(self) -> Rows | None:
        """None if it has too many values, or if its `numbers` say more."""
        documents, tokens = self._counts
        if not self._is_counted or (self._is_numeric and len(documents) > _FEW_NUMBERS):
            return None
        return _with_shares(
            [
                {"value": json.loads(value), "documents": count, "tokens": tokens[value]}
                for value, count in sorted(documents.items())
            ]
        )

    def numbers(self) -> dict[str, Any] | None:
        """None unless its values are numbers."""
        if not (self._is_numeric and all(self._spreads.values())):
            return None
        spread = self._spreads["documents"]
        edges = np.histogram_bin_edges([spread.least, spread.most], _BINS)
        counts = (each.histogram(edges) for each in self._spreads.values())
        bins = zip(edges[:-1].tolist(), edges[1:].tolist(), *counts, strict=True)
        return {
            "quantiles": {name: each.percentiles() for name, each in self._spreads.items()},
            "histogram": [dict(zip(("from", "to", *self._spreads), e, strict=True)) for e in bins],
            "null": self._without,
        }


def by_fields(
    comm: Communicator, datasets: Sequence[Dataset], fields: Sequence[str]
) -> dict[str, Breakdown]:
    """On rank 0. A field may lie inside a kept one, as `lang.score` does in `lang`. Collective."""
    found = {name: Breakdown() for name in fields}
    check_files(comm, datasets, (INDEX, FIELDS, FIELD_ENDS))
    with Phase(comm, "info", sum(each.size.documents for each in datasets)) as phase:
        for dataset in datasets if fields else ():
            for name in fields:
                _check_kept(dataset, name)
            for start, stop in dataset.in_spans(comm.share(dataset.size.documents)):
                records, lengths = dataset.fields(start, stop), np.diff(dataset.bounds(start, stop))
                for name, each in found.items():
                    values = (e[name] if name in e else field_of(e, name) for e in records)
                    each.add([None if type(e) is Fault else e for e in values], lengths)
                phase.tick(stop - start)
    for more in comm.gather(found)[1:]:
        for name, each in found.items():
            each.join(more[name])
    return found
