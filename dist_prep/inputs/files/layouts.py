"""Folders that other tools leave, in which not every file that looks like data is data.

Each layout looks at a folder's names and, if it is of its kind, gives a rule: from a path below
that folder, to why it is left out.
"""

import json
import os
import re
from collections.abc import Callable, Iterable
from itertools import takewhile
from typing import Any
from urllib.parse import unquote

from dist_prep.errors import InputError, unclear_files
from dist_prep.inputs.files.names import ALL_FILES, Choice, why_not_data
from dist_prep.inputs.files.splits import several_splits
from dist_prep.storage import store

Rule = Callable[[str], str | None]

DATASETS_CACHE = re.compile(r"cache-[0-9a-f]{16}.*\.arrow|tmp\w{8}")


def _json(folder: str, name: str, pick: Callable[[Any], Any]) -> Any:
    path = os.path.join(folder, name)
    try:
        return pick(json.loads(store.read(path)))
    except (ValueError, KeyError, TypeError, AttributeError):
        raise InputError(f"{path}: damaged. Fetch or save the folder again.") from None


def _datasets(folder: str, names: set[str], choice: Choice) -> Rule | None:
    """`map` and `filter` leave copies of the same rows beside a split."""
    if {"state.json", "dataset_info.json"} <= names:
        listed = _json(
            folder, "state.json", lambda state: {each["filename"] for each in state["_data_files"]}
        )
        if missing := listed - names:
            raise InputError(
                f"{folder}: lacks {min(missing)}, which state.json lists. Save it again."
            )
        return lambda path: None if path in listed else "caches of the `datasets` library"
    copies = set(filter(DATASETS_CACHE.fullmatch, names))
    if copies and any(name.endswith(".arrow") for name in names - copies):
        return lambda path: "caches of the `datasets` library" if path in copies else None
    return None


def _only_one_of(names: Iterable[str], error: InputError) -> Rule:
    """Refuses when a second of these is reached, which a glob may never do."""
    among, seen = set(names), set[str]()

    def rule(path: str) -> None:
        seen.update(among & {path.partition("/")[0]})
        if len(seen) > 1:
            raise error

    return rule


def _dataset_dict(folder: str, names: set[str], choice: Choice) -> Rule | None:
    splits = (
        _json(folder, "dataset_dict.json", lambda found: sorted(found["splits"]))
        if "dataset_dict.json" in names
        else []
    )
    if len(splits) > 1 and choice == ALL_FILES:
        return _only_one_of(splits, several_splits(folder, splits))
    return None


def _hub_cache(folder: str, names: set[str], choice: Choice) -> Rule | None:
    """Every file is there once as a blob, and again as a link in each revision's snapshot."""
    if not {"blobs", "snapshots"} <= names:
        return None
    revisions = store.children(os.path.join(folder, "snapshots"))
    main = os.path.join(folder, "refs", "main")
    if len(revisions) > 1 and store.is_file(main):
        revisions = [store.read(main).decode(errors="replace").strip()]
    if len(revisions) > 1:
        example = os.path.join(folder, "snapshots", revisions[0])
        raise InputError(f"{folder}: holds {len(revisions)} revisions. Name one, as in {example}.")
    kept = ["snapshots", *revisions]
    why = "blobs and other revisions in the hub's cache"
    return lambda path: (
        None if all(a == b for a, b in zip(path.split("/"), kept, strict=False)) else why
    )


def _dolma(folder: str, names: set[str], choice: Choice) -> Rule | None:
    """RedPajama's signals mirror its documents in the same way."""
    mirrors = {"attributes", "quality_signals", "minhash", "duplicates"} & names
    if "documents" not in names or not mirrors:
        return None
    return lambda path: "attributes of the documents" if path.partition("/")[0] in mirrors else None


def _datatrove(folder: str, names: set[str], choice: Choice) -> Rule | None:
    """Its filters write what they reject to `removed/`, beside `output/` or `deduped_output/`."""
    if "removed" not in names or not store.is_folder(os.path.join(folder, "removed")):
        return None
    if choice.takes_all or any("removed" in each for each in choice.include + choice.exclude):
        return None
    if any(name.endswith("output") for name in names):
        why = "documents that a filter removed"
        return lambda path: why if path.partition("/")[0] == "removed" else None
    error = unclear_files(
        f"{folder}: holds the folder removed, which may hold documents that a filter rejected",
        "Leave it out with --exclude removed, or take it too with --include '*'",
    )
    seen = set[bool]()

    def rule(path: str) -> None:
        if not why_not_data(top := path.partition("/")[0]):
            seen.add(top == "removed")
        if len(seen) > 1:
            raise error

    return None if choice.include else rule


def _databricks(folder: str, names: set[str], choice: Choice) -> Rule | None:
    commits = {name for name in names if re.fullmatch(r"_committed_\d+", name)}
    removed = {
        each
        for name in commits
        for each in _json(folder, name, lambda found: list(found.get("removed", ())))
    }
    started = {name.removeprefix("_started_") for name in names if name.startswith("_started_")}
    marks = [f"-tid-{number}-" for number in started if f"_committed_{number}" not in commits]
    if not removed and not marks:
        return None
    why = "replaced or never committed, by Spark's records"
    return lambda path: why if path in removed or any(mark in path for mark in marks) else None


def _refuse_table(folder: str, kind: str) -> InputError:
    return InputError(
        f"{folder}: is {kind}, so its files may hold rows that were replaced or deleted. Write its "
        "live rows to a new folder as plain Parquet, or list the files to read in a meta file."
    )


def _only_live(folder: str, live: set[str], kind: str) -> Rule:
    """For a table whose log lists the files `live`."""
    if gone := [path for path in live if not store.find(os.path.join(folder, path))]:
        raise InputError(f"{folder}: this {kind} lacks its file {min(gone)}. Fetch it again.")
    parents = {path[: slash.start()] for path in live for slash in re.finditer("/", path)}
    return lambda path: None if path in live or path in parents else f"not live in the {kind}"


def _delta(folder: str, names: set[str], choice: Choice) -> Rule | None:
    if "_delta_log" not in names:
        return None
    log, live = os.path.join(folder, "_delta_log"), set[str]()
    commits = [name for name in store.children(log) if re.fullmatch(r"\d{20}\.json", name)]
    if not commits or int(commits[-1][:20]) != len(commits) - 1:
        raise _refuse_table(folder, "a Delta table whose early log is gone")
    try:
        for name in commits:
            actions = list(
                map(
                    json.loads,
                    filter(bytes.strip, store.read(os.path.join(log, name)).splitlines()),
                )
            )
            live -= {unquote(each["remove"]["path"]) for each in actions if "remove" in each}
            for added in (each["add"] for each in actions if "add" in each):
                if added.get("deletionVector"):
                    raise _refuse_table(folder, "a Delta table with deletion vectors")
                live.add(unquote(added["path"]))
    except (ValueError, KeyError, TypeError):
        raise _refuse_table(folder, "a Delta table with a damaged log") from None
    return _only_live(folder, live, "Delta table")


def _spark_stream(folder: str, names: set[str], choice: Choice) -> Rule | None:
    """A streaming job logs the files of each batch that it finished. Others are failed tries.

    Every few batches, a log named `N.compact` repeats all the earlier ones.
    """
    if "_spark_metadata" not in names:
        return None
    log, live = os.path.join(folder, "_spark_metadata"), set[str]()
    batches = {
        int(found[1]): name
        for name in store.children(log)
        if (found := re.fullmatch(r"(\d+)(\.compact)?", name))
    }
    first = max((n for n, name in batches.items() if name.endswith(".compact")), default=0)
    try:
        for number in range(first, max(batches, default=-1) + 1):
            version, *entries = store.read(os.path.join(log, batches[number])).splitlines()
            if version != b"v1":
                raise ValueError(version)
            for entry in map(json.loads, filter(bytes.strip, entries)):
                # The log has the paths of the day. The folder may have moved since.
                *parents, name = unquote(entry["path"]).split("/")
                partitions = list(takewhile(lambda part: "=" in part, reversed(parents)))
                live.add("/".join([*reversed(partitions), name]))
    except (ValueError, KeyError, TypeError):
        raise _refuse_table(folder, "a Spark stream's output with a damaged log") from None
    return _only_live(folder, live, "Spark stream")


def _other_tables(folder: str, names: set[str], choice: Choice) -> Rule | None:
    if ".hoodie" in names:
        raise _refuse_table(folder, "a Hudi table")
    metadata = os.path.join(folder, "metadata")
    iceberg = {"metadata", "data"} <= names and store.is_folder(metadata)
    if iceberg and any(name.endswith(".metadata.json") for name in store.children(metadata)):
        raise _refuse_table(folder, "an Iceberg table")
    return None


_LAYOUTS = (
    _datasets,
    _dataset_dict,
    _hub_cache,
    _dolma,
    _datatrove,
    _databricks,
    _delta,
    _spark_stream,
    _other_tables,
)


def marked_layout(member: str) -> str | None:
    """The layout that a member of an archive belongs to, if only its records say what is data."""
    *folders, name = member.split("/")
    if "_delta_log" in folders:
        return "a Delta table"
    if ".hoodie" in folders:
        return "a Hudi table"
    if folders[-1:] == ["metadata"] and name.endswith(".metadata.json"):
        return "an Iceberg table"
    if "_spark_metadata" in folders or re.fullmatch(r"_(committed|started)_\d+", name):
        return "a Spark table"
    return None


def rules_for(folder: str, names: Iterable[str], choice: Choice) -> list[Rule]:
    present = set(names)
    return [rule for layout in _LAYOUTS if (rule := layout(folder, present, choice))]
