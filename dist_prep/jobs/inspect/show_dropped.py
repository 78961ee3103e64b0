"""The show job for records that were dropped: each beside the text that it matched."""

import json
import os
from collections.abc import Iterator
from itertools import chain, islice, zip_longest
from typing import Any, NamedTuple

import numpy as np

from dist_prep.datasets.dataset import Dataset
from dist_prep.datasets.group.opening import member_of
from dist_prep.datasets.job import Ancestor
from dist_prep.datasets.manifest import SKIPPED, InputFacts
from dist_prep.datasets.run import RunRecord, read_run
from dist_prep.datasets.skip_list_check import check_skip_list
from dist_prep.errors import DistPrepError, UsageError
from dist_prep.inputs.faults import Fault
from dist_prep.inputs.fields import field_of
from dist_prep.inputs.readers import Reading
from dist_prep.jobs.inspect.source_records import as_recorded, at_lines
from dist_prep.output.skip_list import entries_in
from dist_prep.recipe.leaks.files import read_items
from dist_prep.recipe.leaks.nested import as_text
from dist_prep.recipe.quality.masking import Masker, masker_for
from dist_prep.storage import store

Entry = dict[str, Any]


class Dropped(NamedTuple):
    entry: Entry  # as in the skip list
    text: str
    match: str | None  # the text of its match, or of the benchmark's record
    is_missing: bool  # one of the two could not be read, and says why in its place


def _record(
    path: str, facts: InputFacts | None, reading: Reading, line: int, key: str, masker: Masker
) -> str:
    """Its text; or all of it as JSON. Raises DistPrepError."""
    for batch in at_lines(path, facts, reading, [line], lambda _: None):
        for record in batch.take(np.asarray(batch.lines == line)).values():
            if isinstance(record, Fault):
                return f"({record.cause})"
            if isinstance(text := field_of(record, key), str):
                return str(masker.value(text))
            return json.dumps(masker.value(record), ensure_ascii=False, default=str)
    raise DistPrepError(f"{path} has no record at line {line}")


def _masker(dataset: Dataset) -> Masker:
    """For all that its job, or that of an ancestor, has masked."""
    kinds, left = set[str](), list[Dataset | Ancestor]([dataset])
    while left:
        each = left.pop()
        kinds.update(each.job.options.hidden_kinds if each.job else ())
        left += each.parents
    return masker_for(tuple(sorted(kinds)))


def _input_record(dataset: Dataset, where: Entry, data_root: str | None, masker: Masker) -> str:
    names, manifest = dataset.input_names(), dataset.manifest
    if not manifest or where["input"] not in names:
        raise DistPrepError(f"{dataset.prefix} has no input {where['input']}")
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
        masker,
    )


def _benchmark_path(run: RunRecord, name: str) -> str:
    """Of a file, or of a member as ARCHIVE/MEMBER. Its benchmark may be its folder."""
    paths = {each["name"]: each["path"] for each in run.findings.get("references", ())}
    folder, last = os.path.split(name)
    return str(paths.get(name) or os.path.join(paths.get(folder or ".", folder), last))


def _benchmark_item(dataset: Dataset, reference: Entry, masker: Masker) -> str:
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
            return json.dumps(masker.value(item.value), ensure_ascii=False)
    raise DistPrepError(f"{reference['input']} is gone, or has changed")


def _match(dataset: Dataset, entry: Entry, data_root: str | None, masker: Masker) -> str | None:
    if reference := entry.get("reference"):
        return _benchmark_item(dataset, reference, masker)
    if not (match := entry.get("match")):
        return None
    if "dataset" not in match:
        return _input_record(dataset, match, data_root, masker)
    prefix = dataset.run.against.get(match["dataset"], match["dataset"])
    return _input_record(Dataset(dataset.run.moved(prefix, ".json")), match, None, masker)


def with_texts(dataset: Dataset, entry: Entry, data_root: str | None) -> Dropped:
    masker, texts, is_missing = _masker(dataset), list[Any](), False
    for read in _input_record, _match:
        try:
            texts.append(read(dataset, entry, data_root, masker))
        except DistPrepError as error:
            texts.append(f"({error})")
            is_missing = True
    entry = entry | {name: masker.value(entry[name]) for name in {"cause", "words"} & entry.keys()}
    return Dropped(entry, texts[0], texts[1], is_missing)


def examples_of(dataset: Dataset) -> dict[str, list[Entry]]:
    """By reason, those that its job has stored. They are in input order, which is quick to read."""
    found, places = {}, {name: at for at, name in enumerate(dataset.input_names())}
    for reason, removed in read_run(member_of(dataset).main_prefix).funnel.items():
        found[reason] = [
            {"input": each.input, "line": each.line, "reason": reason}
            | (each.details if "cause" in each.details else {"cause": _spelled(each.details)})
            for each in sorted(removed.examples, key=lambda e: (places.get(e.input, 0), e.line))
        ]
    return found


def _spelled(details: dict[str, Any]) -> str:
    values = (f"{name} = {json.dumps(each, ensure_ascii=False)}" for name, each in details.items())
    return ", ".join(values)


def _checked_head(dataset: Dataset) -> str:
    check_skip_list(dataset.prefix, dataset.manifest)
    return member_of(dataset).skip_list_prefix


def first_dropped(
    dataset: Dataset, reason: str, count: int, data_root: str | None
) -> Iterator[Dropped]:
    """From the skip list, and then from the examples of the reasons that it does not have."""
    listed = (e for e in entries_in(_checked_head(dataset)) if reason in ("any", e["reason"]))
    chosen, examples = list(islice(listed, count)), examples_of(dataset)
    seen = {each["reason"] for each in chosen}
    others = [
        some for name, some in examples.items() if reason in ("any", name) and name not in seen
    ]
    chosen += [each for row in zip_longest(*others) for each in row if each]
    if not chosen:
        known = ", ".join(name for name, some in examples.items() if some) or "none"
        kind = "" if reason == "any" else f" for the reason {reason}"
        raise UsageError(f"{dataset.prefix}: lists no record{kind}. It has examples for: {known}.")
    return (with_texts(dataset, entry, data_root) for entry in chosen[:count])


def dropped_at(dataset: Dataset, place: str, data_root: str | None) -> Dropped:
    """`place` is INPUT:LINE, with the input's name in the skip list or with its path."""
    item, _, line = place.rpartition(":")
    paths = map(os.path.abspath, dataset.input_paths(data_root))
    name = dict(zip(paths, dataset.input_names(), strict=True)).get(os.path.abspath(item), item)
    head = _checked_head(dataset)
    for entry in chain(entries_in(head), *examples_of(dataset).values()):
        if (entry["input"], str(entry["line"])) == (name, line):
            return with_texts(dataset, entry, data_root)
    raise UsageError(
        f"{place} is neither a document's number nor the INPUT:LINE of a record in "
        f"{head}{SKIPPED}. That file lists bad records, duplicates and leaks."
    )
