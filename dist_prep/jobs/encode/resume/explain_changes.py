"""What differs between this run and an earlier one, in words and with both values."""

import json
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from dist_prep.datasets.dataset import Dataset
from dist_prep.datasets.job import Job
from dist_prep.datasets.manifest import InputFacts
from dist_prep.inputs.catalog import Catalog
from dist_prep.jobs.encode.prepare import identity
from dist_prep.jobs.encode.prepare.identity import Described
from dist_prep.jobs.encode.prepare.setup import Setup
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


def other_rules(then: Job, now: Job) -> list[str]:
    """How the rules and the models that made a dataset differ from this run's."""
    was = identity.rules_of(then)
    if then.sentence_model_hash:
        was[identity.SENTENCE_MODEL] = then.sentence_model_hash
    return settings_changes(was, identity.for_job(now))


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


def job_changes(setup: Setup, dataset: Dataset) -> list[str]:
    """Against the job that made a finished dataset, as far as that tells."""
    if not (then := dataset.job) or not dataset.manifest:
        return []
    was, now = identity.for_job(then), identity.for_job(setup.job)
    was |= {
        name: each
        for name, each in identity.for_append(then, dataset.manifest.options).items()
        if name not in was
    }
    if not then.sentence_model_hash:  # earlier releases stored none
        del was[identity.SENTENCE_MODEL]
    return settings_changes(was, now)


def changes_since(setup: Setup, dataset: Dataset) -> tuple[list[str], str]:
    """Of the job and of its inputs; and any advice that follows."""
    changes, advice = job_changes(setup, dataset), ""
    if not dataset.manifest or not dataset.run.mtimes_ns or setup.settings.parents:
        return changes, advice
    old, new = _states(dataset.manifest.inputs, dataset.run.mtimes_ns), input_states(setup.catalog)
    # An input that is named from another root counts as one that is gone and one that is new.
    are_alike = all(old[name] == new[name] for name in old.keys() & new.keys())
    if new.keys() - old.keys() and are_alike and not changes:
        advice = "To add the new inputs to it, pass --append."
    elif new.keys() < old.keys():
        advice = "If it has grown by appends, pass --append, since --overwrite would drop those."
    return changes + input_changes(old, new), advice
