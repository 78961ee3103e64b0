"""A loader's saved state: a dict of JSON strings. docs/formats.md lists the fields.

torch.distributed.checkpoint loads only the keys that a fresh object declares. So what all ranks
share is one key, and each lane is one more, declared by whichever rank has that lane.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from dist_prep.datasets.manifest import TokenizerFacts
from dist_prep.errors import DistPrepError, FormatError, UsageError, check_version
from dist_prep.loader.hosts import wrong_resume
from dist_prep.loader.mix import Mix
from dist_prep.loader.row_readers import Cursor
from dist_prep.loader.stream import Cursors

VERSION = 2
SHARED = "loader"


@dataclass(frozen=True)
class Identity:
    """What a resume must not change."""

    settings: dict[str, Any]
    tokenizer: str | None
    sources: dict[str, str]  # fingerprints
    lanes: int | None  # None if no source is read in lanes
    lane_sources: list[str]


class Extension(NamedTuple):
    """From this sample on, seq_len has been as it is, and each source's rows count from further.

    The offsets also give each of a trainer's finite passes its own epochs.
    """

    sample: int
    offsets: dict[str, int]


class Saved(NamedTuple):
    sample: int  # the next
    phases: list[Mix]
    cursors: Cursors  # of this rank's lanes
    seq_len: int
    extension: Extension


def _lane_key(lane: int) -> str:
    return f"lane_{lane}"


def dump(
    identity: Identity,
    sample: int,
    phases: list[Mix],
    cursors: Cursors,
    extension: Extension,
    read_ahead_by: str | None,
) -> dict[str, str]:
    listed = [{"start": each.start, "stop": each.stop, "weights": each.weights} for each in phases]
    shared = {"version": VERSION, "sample": sample, **vars(identity), "phases": listed}
    if read_ahead_by:  # a trainer without its adapter, so the position may be past its own
        shared["read_ahead_by"] = read_ahead_by
    if extension.sample or extension.offsets:
        shared["extension"] = extension
    state = {SHARED: json.dumps(shared, sort_keys=True)}
    for lane in next(iter(cursors.values()), ()):
        mine = {name: lanes[lane] for name, lanes in cursors.items()}
        state[_lane_key(lane)] = json.dumps({"sample": sample, "cursors": mine}, sort_keys=True)
    return state


def needs_all_ranks(state: Mapping[str, Any]) -> bool:
    return len(state) > 1


class SavedSources(NamedTuple):
    """What a loader must know of a state in order to become the loader that saved it."""

    packing: str | None
    fingerprints: dict[str, str]  # of its sources


def saved_sources(states: Any) -> SavedSources:
    """It is empty if the state is damaged, which `load` explains."""
    with suppress(LookupError, TypeError, ValueError, AttributeError):
        shared = json.loads((states if isinstance(states, Mapping) else states[0])[SHARED])
        fingerprints = {name: str(each) for name, each in shared["sources"].items()}
        return SavedSources(str(shared["settings"]["packing"]), fingerprints)
    return SavedSources(None, {})


def _count(value: object) -> int:
    if type(value) is not int or not 0 <= value < 1 << 62:
        raise ValueError(f"{value!r} is not a count")
    return value


def _changed(what: str, old: object, new: object, advice: str = "") -> UsageError:
    return UsageError(
        f"the saved state has {what} {old!r}, but this loader has {new!r}, so rows would be "
        f"repeated or skipped. {advice or 'Restore it, or start without the state.'}"
    )


def tokenizer_hash(facts: TokenizerFacts | None) -> str | None:
    """What a state records: where a tokenizer has two forms, the one that both know."""
    return (facts.same_as or facts.sha256) if facts else None


def _check(old: Identity, new: Identity, tokenizers: Sequence[TokenizerFacts]) -> None:
    for name, value in new.settings.items():
        if old.settings[name] != value:
            advice = "Restore it, or pass new_seq_len=True to load_state_dict."
            raise _changed(name, old.settings[name], value, advice if name == "seq_len" else "")
    if (
        old.tokenizer
        and new.tokenizer
        and not any(
            each.is_same_tokenizer(replace(each, sha256=old.tokenizer, same_as=None))
            for each in tokenizers
        )
    ):
        raise _changed("the tokenizer", old.tokenizer[:12], new.tokenizer[:12])
    if old.lanes and new.lanes and old.lanes != new.lanes:
        raise _changed("lanes", old.lanes, new.lanes)
    for name, fingerprint in old.sources.items():
        if name not in new.sources:
            advice = "Keep its name; to stop reading it, give it the weight 0."
            raise _changed("the source", name, sorted(new.sources), advice)
        if new.sources[name] != fingerprint:
            advice = "Restore its data and options, or add the new data under a new name."
            raise _changed(
                f"for the dataset {name!r} the fingerprint", fingerprint, new.sources[name], advice
            )
        if (name in old.lane_sources) != (name in new.lane_sources):
            passes = ["a finite pass", "endless epochs"]
            raise _changed(
                f"for {name!r}", passes[name in old.lane_sources], passes[name in new.lane_sources]
            )


def load(
    states: Mapping[str, Any] | Sequence[Mapping[str, Any]],
    identity: Identity,
    lanes: Iterable[int],
    tokenizers: Sequence[TokenizerFacts],
    any_seq_len: bool,
) -> Saved:
    try:
        merged: dict[str, Any] = {}
        for state in [states] if isinstance(states, Mapping) else states:
            if merged.get(SHARED, state[SHARED]) != state[SHARED]:
                raise UsageError("the ranks' states differ. Save them all after the same step.")
            merged |= state
        shared = json.loads(merged[SHARED])
        check_version("the loader's state", _count(shared["version"]), VERSION)
        if host := shared.get("read_ahead_by"):
            raise wrong_resume(host)
        sample = _count(shared["sample"])
        old = Identity(**{name: shared[name] for name in vars(identity)})
        seq_len = _count(old.settings["seq_len"])
        (since, offsets) = shared.get("extension", (0, {}))
        extension = Extension(_count(since), {name: int(each) for name, each in offsets.items()})
        if any_seq_len:
            old.settings["seq_len"] = identity.settings["seq_len"]
        _check(old, identity, tokenizers)
        phases = [
            Mix(
                each["weights"],
                seed=old.settings["seed"],
                start=_count(each["start"]),
                stop=None if each["stop"] is None else _count(each["stop"]),
            )
            for each in shared["phases"]
        ]
        ends = [each.start for each in phases[1:]] + [sample]
        for each, end in zip(phases, ends, strict=True):
            fits = each.start <= end <= (end if each.stop is None else each.stop)
            if not fits or phases[0].start or not set(each.names) <= set(old.sources):
                raise ValueError("its phases do not fit")
        cursors = {name: dict.fromkeys(lanes, Cursor()) for name in identity.lane_sources}
        for lane in lanes if old.lane_sources else ():
            if _lane_key(lane) not in merged:
                raise UsageError(
                    f"the state lacks lane {lane}, which another rank had. After a change of "
                    "world size, pass the list of every rank's state."
                )
            saved = json.loads(merged[_lane_key(lane)])
            if saved["sample"] != sample:
                raise UsageError(
                    f"lane {lane} was saved at another step than the rest of the state."
                )
            for name in old.lane_sources:
                epoch, turn, row = map(_count, saved["cursors"][name])
                cursors[name][lane] = Cursor(epoch, turn, row)
    except DistPrepError:
        raise
    except (KeyError, TypeError, ValueError, AttributeError, IndexError, OverflowError) as error:
        raise FormatError(
            f"not a loader's state, or a damaged one ({type(error).__name__}: {error}). "
            "Pass what state_dict() gave, or a list of every rank's."
        ) from None
    return Saved(sample, phases, cursors, seq_len, extension)
