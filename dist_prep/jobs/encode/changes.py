"""What differs between this run and an earlier one, in words and with both values."""

import json
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from dist_prep.errors import DistPrepError
from dist_prep.formats.manifest import InputFacts, Options, TokenizerFacts, read_manifest, read_run
from dist_prep.storage.store import TAGGED

Described = dict[str, Any]  # a setting's value by its flag, or an input's stamp by its name
_FLAGS = {
    "sha256": "the tokenizer's hash",
    "bos": "the BOS id",
    "eod": "the EOD id",
    "template": "the use of the tokenizer's template",
    "seed": "the shuffle's seed",
    "sentences": "the language of --split-sentences",
    "aligned_with": "the first of the aligned keys",
    "holdout_key": "the key that decides the holdout",
    "text_template": "--template",
    "sample_seed": "the sample's seed",
    "chat": "the chat template's hash",
    "members": "the choice among archives' members",
}
_SHOWN = 3


def describe_settings(facts: TokenizerFacts, options: Options, dtype: str) -> Described:
    named = {"dtype": dtype, "sha256": facts.sha256[:12]} | vars(options)
    named |= {name: getattr(facts, name) for name in ("bos", "eod", "special_tokens", "template")}
    return {_FLAGS.get(name, "--" + name.replace("_", "-")): value for name, value in named.items()}


def describe_inputs(inputs: Iterable[InputFacts], mtimes: Iterable[int]) -> Described:
    return {
        each.name: [each.size, each.sample, mtime]
        for each, mtime in zip(inputs, mtimes, strict=False)
    }


def _shown(value: object) -> str:
    return "not set" if value is None else json.dumps(value)


def settings_changes(old: Described, new: Described) -> list[str]:
    differing = (name for name in new if name in old and old[name] != new[name])
    return [f"{name} was {_shown(old[name])}, and is {_shown(new[name])}" for name in differing]


def _input_change(name: str, old: list[Any] | None, new: list[Any] | None) -> str:
    if old is None or new is None:
        return f"{name} is {'no longer an' if old else 'a new'} input"
    if old[0] != new[0]:
        return f"{name} had {old[0]:,} bytes, and has {new[0]:,}"
    if old[1] != new[1] or (old[2] or 0) & new[2] & TAGGED:
        return f"{name} has other contents"
    if old[2] is None:
        return f"{name} has no recorded mtime"
    before, now = (time.strftime("%F %T", time.localtime(each[2] // 10**9)) for each in (old, new))
    return f"{name} had the mtime {before}, and has {now}"


def input_changes(old: Described, new: Described) -> list[str]:
    names = [name for name in old | new if old.get(name) != new.get(name)]
    found = [_input_change(name, old.get(name), new.get(name)) for name in names[:_SHOWN]]
    if not names and list(old) != list(new):
        return ["the inputs have another order"]
    return found + [f"{len(names) - _SHOWN:,} more inputs differ"] * (len(names) > _SHOWN)


def changes_since(prefix: str, settings: Described, inputs: Described) -> list[str]:
    """Against the finished dataset at `prefix`, as far as it tells."""
    with suppress(DistPrepError):
        manifest, run = read_manifest(prefix), read_run(prefix)
        if manifest and manifest.tokenizer and manifest.options:
            old = describe_settings(manifest.tokenizer, manifest.options, manifest.dtype)
            found = settings_changes(run.get("settings", {}) | old, settings)
            if "mtimes_ns" in run:
                found += input_changes(describe_inputs(manifest.inputs, run["mtimes_ns"]), inputs)
            return found
    return []
