"""The show job for records that were dropped: each beside the text that it matched."""

import json
import os
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from dist_prep.datasets.dataset import Dataset
from dist_prep.datasets.group.opening import member_of
from dist_prep.datasets.manifest import SKIPPED, InputFacts
from dist_prep.datasets.run import RunRecord
from dist_prep.datasets.skip_list_check import check_skip_list
from dist_prep.errors import DistPrepError, UsageError
from dist_prep.inputs.faults import Fault
from dist_prep.inputs.fields import field_of
from dist_prep.inputs.readers import Reading
from dist_prep.jobs.inspect.source_records import as_recorded, at_lines
from dist_prep.output.skip_list import entries_in
from dist_prep.recipe.leaks.files import read_items
from dist_prep.recipe.leaks.nested import as_text
from dist_prep.storage import store

Entry = dict[str, Any]


class Dropped(NamedTuple):
    entry: Entry  # of the skip list
    text: str
    match: str | None  # the text of its match, or of the benchmark's record


def _record(path: str, facts: InputFacts | None, reading: Reading, line: int, key: str) -> str:
    """Its text; or all of it as JSON; or why it cannot be had."""
    try:
        for batch in at_lines(path, facts, reading, [line], lambda _: None):
            for record in batch.take(np.asarray(batch.lines == line)).values():
                if isinstance(record, Fault):
                    return f"({record.cause})"
                if isinstance(text := field_of(record, key), str):
                    return text
                return json.dumps(record, ensure_ascii=False, default=str)
    except DistPrepError as error:
        return f"({error})"
    return f"({path} has no record at line {line})"


def _input_record(dataset: Dataset, where: Entry, data_root: str | None) -> str:
    names, manifest = dataset.input_names(), dataset.manifest
    if not manifest or where["input"] not in names:
        return f"({dataset.prefix} has no input {where['input']})"
    number, options = names.index(where["input"]), dataset.first_options
    reading = Reading((), whole=True, text_unit=options.text_unit, quoting=options.quoting)
    return _record(
        dataset.input_paths(data_root)[number],
        manifest.inputs[number],
        as_recorded(reading, dataset),
        where["line"],
        options.keys[0]
        if dataset.parents
        else (manifest.options or {}).get("key", options.keys[0]),
    )


def _benchmark_path(run: RunRecord, name: str) -> str:
    """Of a file, or of a member as ARCHIVE/MEMBER. Its benchmark may be its folder."""
    paths = {each["name"]: each["path"] for each in run.findings.get("references", ())}
    folder, last = os.path.split(name)
    return str(paths.get(name) or os.path.join(paths.get(folder or ".", folder), last))


def _benchmark_item(dataset: Dataset, reference: Entry) -> str:
    run, options = dataset.run, dataset.job and dataset.job.options
    moved, file = run.moved, _benchmark_path(run, reference["input"])
    member = ""
    while not store.is_file(moved(file)) and file != os.path.dirname(file):
        file, member = os.path.dirname(file), f"/{os.path.basename(file)}{member}"
    try:
        found = dict(read_items(moved(file), quoting=options.quoting if options else None))
    except (DistPrepError, OSError):
        found = {}
    for item in found.get(moved(file) + member, ()):
        path = as_text(item.path)
        if item.line == reference["line"] and reference.get("item", path) == path:
            return json.dumps(item.value, ensure_ascii=False)
    return f"({reference['input']} is gone, or has changed)"


def _match(dataset: Dataset, entry: Entry, data_root: str | None) -> str | None:
    if reference := entry.get("reference"):
        return _benchmark_item(dataset, reference)
    if not (match := entry.get("match")):
        return None
    if "dataset" not in match:
        return _input_record(dataset, match, data_root)
    try:
        prefix = dataset.run.against.get(match["dataset"], match["dataset"])
        other = Dataset(dataset.run.moved(prefix, ".json"))
    except DistPrepError as error:
        return f"({error})"
    return _input_record(other, match, None)


def _with_texts(dataset: Dataset, entry: Entry, data_root: str | None) -> Dropped:
    text = _input_record(dataset, entry, data_root)
    return Dropped(entry, text, _match(dataset, entry, data_root))


def _checked_head(dataset: Dataset) -> str:
    check_skip_list(dataset.prefix, dataset.manifest)
    return member_of(dataset).skip_list_prefix


def first_dropped(
    dataset: Dataset, reason: str, count: int, data_root: str | None
) -> Iterator[Dropped]:
    head = _checked_head(dataset)
    entries = (each for each in entries_in(head) if reason in ("any", each["reason"]))
    if not (chosen := list(islice(entries, count))):
        kind = "" if reason == "any" else f" for the reason {reason}"
        raise UsageError(f"{head}{SKIPPED} lists no record{kind}. See `dist-prep info`.")
    return (_with_texts(dataset, entry, data_root) for entry in chosen)


def dropped_at(dataset: Dataset, place: str, data_root: str | None) -> Dropped:
    """`place` is INPUT:LINE, with the input's name in the skip list or with its path."""
    item, _, line = place.rpartition(":")
    paths = map(os.path.abspath, dataset.input_paths(data_root))
    name = dict(zip(paths, dataset.input_names(), strict=True)).get(os.path.abspath(item), item)
    head = _checked_head(dataset)
    for entry in entries_in(head):
        if (entry["input"], str(entry["line"])) == (name, line):
            return _with_texts(dataset, entry, data_root)
    raise UsageError(
        f"{place} is neither a document's number nor the INPUT:LINE of a record in "
        f"{head}{SKIPPED}. That file lists bad records, duplicates and leaks."
    )
