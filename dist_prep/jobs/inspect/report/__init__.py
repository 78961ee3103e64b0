"""The report job: one web page about a dataset or a group, which needs no network."""

import os
import re
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any

import jinja2

from dist_prep.cluster.comm import Communicator
from dist_prep.cluster.phase import on_root
from dist_prep.datasets.dataset import Dataset
from dist_prep.datasets.group.opening import Group, open_group
from dist_prep.errors import DistPrepError, UsageError
from dist_prep.jobs.inspect.breakdown import by_fields, by_partition, kept_names
from dist_prep.jobs.inspect.info import length_histogram, run_info
from dist_prep.jobs.inspect.report import charts
from dist_prep.jobs.inspect.show import Shown, show
from dist_prep.jobs.inspect.show_dropped import examples_of, with_texts
from dist_prep.options.kinds import as_flags
from dist_prep.recipe.recorded import tokenizer_files
from dist_prep.storage import store

_MARK = b'<meta name="generator" content="dist-prep report">'
_MOST_FIELDS, _KEPT, _DROPPED = 12, 6, 3  # the last is for each reason
_WORDS_COMPARED, _WORDS_AROUND = 3000, 25


def _check_output(path: str) -> None:
    if store.is_far(path):
        raise UsageError(f"-o {path}: the report goes to a disk. Copy it from there.")
    if os.path.lexists(path) and not (os.path.isfile(path) and _MARK in store.read(path, 1000)):
        raise UsageError(f"-o {path}: exists, and is no report of ours. Choose another name.")


def _training_sets(group: Group) -> list[Dataset]:
    """Those of the first key."""
    first = group.members[0]
    return [e.dataset for e in group.members if (e.key, e.side) == (first.key, first.side)]


def _field_names(dataset: Dataset) -> list[str]:
    """An object stands for the fields that it has in the first document."""
    first, names = dataset.fields(0, 1)[0], list[str]()
    for name in kept_names(dataset) or first:
        inner = first.get(name)
        is_opened = isinstance(inner, dict) and "." not in name
        names += [f"{name}.{each}" for each in inner or ()] if is_opened else [name]
    return names[:_MOST_FIELDS]


def _summed(several: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """What `run_info` gives, for all the datasets together."""
    inputs, bins = {"documents": Counter[str](), "tokens": Counter[str]()}, Counter[int]()
    for facts in several:
        for name, counts in inputs.items():
            counts.update({each["name"]: each[name] for each in facts["inputs"]})
        bins.update({each["from"]: each["documents"] for each in facts["histogram"]})
    return several[0] | {
        **{name: sum(facts[name] for facts in several) for name in ("documents", "tokens")},
        "histogram": length_histogram(bins),
        "inputs": [
            {"value": name, "documents": inputs["documents"][name], "tokens": tokens}
            for name, tokens in inputs["tokens"].most_common()
        ],
    }


def differences(text: str, match: str) -> Iterator[tuple[str, str]]:
    """Stretches of words, each marked `same`, or as only in the `record` or its `match`."""
    ours, theirs = (re.findall(r"\S+\s*", each)[:_WORDS_COMPARED] for each in (text, match))
    matcher = SequenceMatcher(None, list(map(str.strip, ours)), list(map(str.strip, theirs)))
    for kind, start, stop, first, last in matcher.get_opcodes():
        words = ours[start:stop]
        if kind != "equal":
            yield from (("record", "".join(words)), ("match", "".join(theirs[first:last])))
            continue
        if len(words) > 3 * _WORDS_AROUND:
            words[_WORDS_AROUND:-_WORDS_AROUND] = ["[...] "]
        yield "same", "".join(words)


def _kept(datasets: Sequence[Dataset], tokenizer: str | None, root: str | None) -> list[Shown]:
    """Evenly spread. They have no text if the tokenizer is gone."""
    try:
        files = tokenizer_files(datasets[0], tokenizer)
    except DistPrepError:
        if tokenizer:
            raise
        files = None
    found, largest = list[Shown](), sorted(datasets, key=lambda e: -e.size.documents)[:_KEPT]
    for dataset in largest:
        count = min(_KEPT // len(largest), dataset.size.documents)
        numbers = [n * dataset.size.documents // count for n in range(count)]
        found += show(dataset, numbers, files, root)
    return found


def _flags(keywords: dict[str, Any]) -> str:
    """With paths below the current folder as they would be typed there."""
    return re.sub(rf"(?<=[ ='])({re.escape(os.getcwd())})/", "", as_flags(keywords))


def _page(
    group: Group,
    datasets: Sequence[Dataset],
    facts: dict[str, Any],
    tokenizer: str | None,
    root: str | None,
) -> str:
    first, folder = datasets[0], Path(__file__).parent
    pages = jinja2.Environment(loader=jinja2.FileSystemLoader(folder), autoescape=True)
    pages.filters |= {"number": "{:,}".format, "flags": _flags, "name": os.path.basename}
    dropped = {
        reason: [with_texts(first, each, root) for each in some[:_DROPPED]]
        for reason, some in examples_of(first).items()
    }
    with charts.drawing():
        return pages.get_template("page.html").render(
            facts,
            name=os.path.basename(group.path),
            parts=[] if group.is_one else by_partition(group),
            findings=first.run.findings,
            kept=_kept(datasets, tokenizer, root),
            dropped=dropped,
            charts=charts,
            differences=differences,
        )


def _write(path: str, page: str) -> None:
    os.makedirs(folder := os.path.dirname(path) or ".", exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder, prefix=".report-") as drafts:
        (draft := Path(drafts, "page")).write_text(page, "utf-8", errors="replace")
        draft.replace(path)


def write_report(
    comm: Communicator,
    prefix: str,
    output: str,
    tokenizer: str | None = None,
    data_root: str | None = None,
) -> None:
    """Collective."""
    on_root(comm, "open", lambda: _check_output(output))
    group = on_root(comm, "open", lambda: open_group(prefix))
    datasets = on_root(comm, "open", lambda: _training_sets(group))
    names = on_root(comm, "open", lambda: _field_names(datasets[0]))
    several, fields = [run_info(comm, e) for e in datasets], by_fields(comm, datasets, names)

    def write() -> None:
        _write(
            output,
            _page(group, datasets, _summed(several) | {"fields": fields}, tokenizer, data_root),
        )

    on_root(comm, "report", write)
