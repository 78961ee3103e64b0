"""What differs between this run and an earlier one, in words and with both values."""

import json
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from dist_prep.errors import DistPrepError
from dist_prep.formats.manifest import (
    InputFacts,
    Manifest,
    read_manifest,
    read_run,
    recorded_options,
)
from dist_prep.formats.partitioned import open_partitions
from dist_prep.inputs.catalog import Catalog
from dist_prep.jobs.encode import identity
from dist_prep.jobs.encode.identity import Described
from dist_prep.jobs.encode.settings import EncodeSettings
from dist_prep.jobs.encode.setup import Setup
from dist_prep.storage.status import TAGGED

_SHOWN = 3


class State(NamedTuple):
    """What is known of an input without reading it all."""

    size: int
    sample: str
    mtime_ns: int | None = None


def _states(inputs: Iterable[InputFacts], mtimes: Iterable[int | None]) -> dict[str, State]:
    pairs = zip(inputs, mtimes, strict=False)
    return {each.name: State(each.size, each.sample, mtime) for each, mtime in pairs}


def input_states(catalog: Catalog) -> dict[str, State]:
    """By the inputs' names."""
    return _states(catalog.facts(), catalog.mtimes.tolist())


def _shown(value: object) -> str:
    return "not set" if value is None else json.dumps(value)


def settings_changes(old: Described, new: Described) -> list[str]:
    differing = (name for name in old if old[name] != new.get(name))
    return [f"{name} was {_shown(old[name])}, and is {_shown(new.get(name))}" for name in differing]


def other_rules(setup: Setup, prefix: str, manifest: Manifest) -> list[str]:
    """How the rules and the models that made a dataset differ from this run's."""
    then = identity.rules_of(recorded_options(prefix, manifest) or {})
    if model := read_run(prefix).get("settings", {}).get(identity.SENTENCE_MODEL):
        then[identity.SENTENCE_MODEL] = model
    return settings_changes(then, identity.for_job(setup))


def _as_time(mtime_ns: int) -> str:
    return time.strftime("%F %T", time.localtime(mtime_ns // 10**9))


def _input_change(name: str, old: State | None, new: State | None) -> str:
    if old is None:
        return f"{name} is a new input"
    if new is None:
        return f"{name} is no longer an input"
    if old.size != new.size:
        return f"{name} had {old.size:,} bytes, and has {new.size:,}"
    if old.sample != new.sample:
        return f"{name} has other contents"
    if old.mtime_ns is None or new.mtime_ns is None:
        return f"{name} has no recorded mtime"
    if old.mtime_ns & new.mtime_ns & TAGGED:  # these are hashes of an object's versions
        return f"{name} has other contents"
    return f"{name} had the mtime {_as_time(old.mtime_ns)}, and has {_as_time(new.mtime_ns)}"


def input_changes(old: Mapping[str, Sequence[Any]], new: Mapping[str, State]) -> list[str]:
    """`old` may have come from JSON, where a `State` is a list."""
    before = {name: State(*each) for name, each in old.items()}
    names = [name for name in {**before, **new} if before.get(name) != new.get(name)]
    if not names and list(before) != list(new):
        return ["the inputs have another order"]
    changes = [_input_change(name, before.get(name), new.get(name)) for name in names[:_SHOWN]]
    if len(names) > _SHOWN:
        changes.append(f"{len(names) - _SHOWN:,} more inputs differ")
    return changes


def stored_prefixes(settings: EncodeSettings) -> list[str]:
    """The datasets that a finished job would have left. The first is there if any is."""
    with suppress(DistPrepError):
        if settings.partitioned and (found := open_partitions(settings.output)):
            return [each.prefix for each in sorted(found, key=lambda each: each.entry.split)]
    return settings.datasets


def changes_since(setup: Setup) -> list[str]:
    """Against the finished dataset at the job's output, as far as that tells."""
    try:
        main = stored_prefixes(setup.settings)[0]
        manifest, run = read_manifest(main), read_run(main)
    except DistPrepError:
        return []
    if not (manifest and manifest.tokenizer and (record := recorded_options(main, manifest))):
        return []
    old = identity.describe(manifest.tokenizer, record, manifest.dtype)
    changes = settings_changes(run.get("settings", {}) | old, identity.for_job(setup))
    if "mtimes_ns" in run:
        changes += input_changes(
            _states(manifest.inputs, run["mtimes_ns"]), input_states(setup.catalog)
        )
    return changes
