"""`info --by`, and `info` on a folder of partitions: documents and tokens by a value."""

import json
import shlex
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import xxhash

from dist_prep.cluster.comm import Communicator
from dist_prep.cluster.phase import Phase, on_root
from dist_prep.datasets.dataset import Dataset
from dist_prep.datasets.group.opening import Group
from dist_prep.datasets.shard_files import FIELD_ENDS, FIELDS, INDEX
from dist_prep.errors import UsageError
from dist_prep.jobs.inspect.verify import check_files
from dist_prep.options.values import name_and_formula

MOST_VALUES = 100_000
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


def _check_kept(dataset: Dataset, field: str) -> None:
    """Only a merge of unlike datasets does not say which fields it has."""
    options = dataset.manifest and dataset.manifest.options
    kept = [name_and_formula(each)[0] for each in options.get("keep", [])] if options else None
    if (kept is not None and field not in kept) or not dataset.size.field_bytes:
        keeping = f"it with --keep {shlex.quote(field)}."
        if not kept:
            raise UsageError(f"{dataset.prefix}: keeps no field. Encode {keeping}")
        raise UsageError(
            f"{dataset.prefix}: keeps only {', '.join(map(repr, kept))}. Give --by a name as it "
            f"stands here, or encode {keeping}"
        )


def _check_count(documents: Counter[str], field: str) -> None:
    if len(documents) > MOST_VALUES:
        raise UsageError(
            f"--by {field}: it has more than {MOST_VALUES:,} values. Query the .fields.jsonl "
            "files instead, as with DuckDB."
        )


def _as_key(value: Any) -> str:
    """As JSON. A long value is cut short and ends in its hash, so that the table stays small."""
    spelled = json.dumps(value, sort_keys=True)
    if len(spelled) <= _LONGEST_VALUE:
        return spelled
    start = (value if isinstance(value, str) else spelled)[:_START_SHOWN]
    return json.dumps(f"{start}... {xxhash.xxh3_64_hexdigest(spelled.encode())}")


def by_field(comm: Communicator, datasets: Sequence[Dataset], field: str) -> Rows:
    """Collective."""
    documents, tokens = Counter[str](), Counter[str]()  # by the value as JSON
    check_files(comm, datasets, (INDEX, FIELDS, FIELD_ENDS))
    with Phase(comm, "info", sum(each.size.documents for each in datasets)) as phase:
        for dataset in datasets:
            _check_kept(dataset, field)
            mine = comm.share(dataset.size.documents)
            for start, stop in dataset.in_spans(mine):
                lengths = np.diff(dataset.bounds(start, stop)).tolist()
                for fields, length in zip(dataset.fields(start, stop), lengths, strict=True):
                    documents[value := _as_key(fields.get(field))] += 1
                    tokens[value] += length
                _check_count(documents, field)
                phase.tick(stop - start)
    gathered = comm.gather((documents, tokens))

    def joined() -> Rows:
        for more_documents, more_tokens in gathered[1:]:
            documents.update(more_documents)
            tokens.update(more_tokens)
            _check_count(documents, field)
        return _with_shares(
            [
                {"value": json.loads(value), "documents": count, "tokens": tokens[value]}
                for value, count in sorted(documents.items())
            ]
        )

    return on_root(comm, "info", joined)
