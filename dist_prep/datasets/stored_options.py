"""The `options` of a manifest: how a job's options are stored, and read back."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import msgspec

from dist_prep.options import DECLARED, DEFAULTS, Options
from dist_prep.options.kinds import Effect
from dist_prep.options.revisions import revisions_of

Record = dict[str, Any]
# The fields that a manifest stores as they are, by their names there.
STORED = {
    each.stored_as or name: name
    for name, each in DECLARED.items()
    if each.effect is Effect.DOCUMENTS and not each.combined
}
# Released manifests fix the order of these names. Later options follow in the order of the fields.
ALWAYS_STORED = (
    "key",
    "seed",
    "partitions",
    "count",
    "holdout",
    "split",
    "sentences",
    "keep_newlines",
)
_STORED_NEXT = (
    "aligned_with",
    "text_unit",
    "members",
    "where",
    "text_template",
    "map",
    "sample",
    "sample_seed",
    "dedup",
    "max_tokens",
    "chat",
    "chat_date",
    "train_on",
    "prompt",
    "holdout_key",
)


def _as_json(value: Any) -> Any:
    return list(value) if isinstance(value, tuple) else value


def stored_default(name: str) -> Any:
    """The value that a record has for a name that it leaves out."""
    return _as_json(DEFAULTS[STORED[name]]) if name in STORED else None


def with_defaults(record: Record) -> Record:
    """A record that also has the options which it leaves out."""
    names = dict.fromkeys([*ALWAYS_STORED, *_STORED_NEXT, *STORED])
    return {name: stored_default(name) for name in names} | record


def record_of(options: Options, key: str, side: str = "train") -> Record:
    """What the manifest stores for the dataset of one key, on one side of the holdout.

    An option at its default is left out, so a new option changes no older job's record.
    """
    first, several = options.keys[0], len(options.keys) > 1
    values = {stored: _as_json(getattr(options, name)) for stored, name in STORED.items()} | {
        "key": key,
        "split": side,
        "seed": options.seed if options.shuffle else None,
        "sample_seed": options.seed if options.sample else None,
        "sentences": options.lang if options.split_sentences else None,
        "aligned_with": first if options.align_keys else None,
        "holdout_key": first if several and options.holdout and not options.align_keys else None,
        "revisions": revisions_of(options) or None,
    }
    return {
        name: values[name]
        for name in dict.fromkeys([*ALWAYS_STORED, *_STORED_NEXT, *values])
        if name in ALWAYS_STORED or values[name] != stored_default(name)
    }


@dataclass(frozen=True)
class _Combined:
    """Those stored values that are no field of `Options`."""

    key: str
    split: str
    seed: int | None
    sentences: str | None
    holdout: float | None
    count: int | None
    sample_seed: int | None = None
    partition: str | None = None
    revisions: dict[str, int] | None = None


def options_from(record: Mapping[str, Any]) -> Options:
    """As far as a record tells them. Names that this release does not know are passed over."""
    found, is_pair = msgspec.convert(record, _Combined), "chosen" in record
    values = {STORED[name]: value for name, value in record.items() if name in STORED} | {
        "key": DEFAULTS["key"]
        if is_pair or record.get("chat") or record.get("prompt")
        else [found.key],
        "align_keys": is_pair,
        "chat": found.key if record.get("chat") else None,
        "completion": found.key if record.get("prompt") and not is_pair else None,
        "shuffle": found.seed is not None,
        "seed": found.seed or found.sample_seed or 0,
        "split_sentences": bool(found.sentences),
        "lang": found.sentences or DEFAULTS["lang"],
    }
    return msgspec.convert(values, Options)
