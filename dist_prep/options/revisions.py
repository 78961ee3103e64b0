"""The revision of each set of rules that decides a dataset's bytes.

A job's identity includes the revisions of the rules that it uses, so the work of other rules is
never complete, resumed or appended to. Raise a revision with any change that gives some input other
bytes: `tests/release/test_revisions.py` fails until you do.
"""

from collections.abc import Callable
from typing import NamedTuple

from dist_prep.options import Options

FIRST = 1  # what a dataset has if it does not say


class Rules(NamedTuple):
    revision: int
    are_used_by: Callable[[Options], object]


def _with(*names: str) -> Callable[[Options], bool]:
    return lambda options: any(map(options.is_set, names))


def _has_nested_chats(options: Options) -> bool:
    fields = (options.prompt or "", *options.keys)
    return bool(options.chat) and any("." in field for field in fields)


RULES = {
    "reading": Rules(1, lambda options: True),
    "tokenizing": Rules(1, lambda options: True),
    "--where": Rules(1, _with("where")),
    "--map": Rules(1, _with("map", "map_hash")),
    "--template": Rules(1, _with("template")),
    "--prompt": Rules(1, _with("prompt", "chosen")),
    "chats": Rules(1, _with("chat")),
    "nested chats": Rules(2, _has_nested_chats),
    "--split-sentences": Rules(1, _with("split_sentences")),
    "--filter": Rules(1, _with("filter", "filter_hash")),
    "--score": Rules(2, _with("score", "score_hash")),
    "--redact": Rules(3, _with("redact")),
    "--sample": Rules(1, _with("sample")),
    "--decontaminate": Rules(3, _with("decontaminate", "references_hash")),
    "lengths": Rules(1, _with("min_length", "max_length")),
    "--dedup": Rules(1, _with("dedup")),
    "--near-dedup": Rules(2, _with("near_dedup")),
    "--dedup-by": Rules(1, _with("dedup_by")),
    "--keep": Rules(1, _with("keep")),
    "--partition-by": Rules(1, _with("partition_by")),
    "--group-by": Rules(1, _with("group_by")),
    "--holdout": Rules(1, _with("holdout")),
    "datasets as inputs": Rules(1, _with("parents_hash")),
    "--shuffle": Rules(1, _with("shuffle")),
    "budgets": Rules(1, _with("count", "max_tokens")),
}


def revisions_of(options: Options) -> dict[str, int]:
    """Those that a manifest stores: the ones past the first.

    That of chats is always stored, since the chats of one release come before the first revision.
    """
    used = {name: rules.revision for name, rules in RULES.items() if rules.are_used_by(options)}
    return {name: number for name, number in used.items() if number != FIRST or name == "chats"}
