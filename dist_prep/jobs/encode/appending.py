"""`--append`: the new inputs are encoded as a dataset of their own, whose shards join the old."""

import logging
import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import groupby, islice
from typing import Any

from dist_prep.cluster.comm import Communicator
from dist_prep.cluster.phase import on_root
from dist_prep.errors import DistPrepError
from dist_prep.formats.dataset import Dataset
from dist_prep.formats.manifest import Counts, Generation, Manifest, read_manifest, read_run
from dist_prep.inputs.readers.unpacking import InOrder, as_file, blocks_of
from dist_prep.jobs.encode.changes import describe_settings, input_changes, settings_changes
from dist_prep.jobs.encode.setup import Setup
from dist_prep.jobs.options import SHARD_BYTES
from dist_prep.jobs.output.committing import Commit
from dist_prep.jobs.output.records import SKIPPED, listed_skips
from dist_prep.jobs.output.workspace import Workspace
from dist_prep.storage import store
from dist_prep.storage.files import remove, replace_stream

log = logging.getLogger(__name__)


def _old_datasets(setup: Setup) -> dict[str, Manifest]:
    """As the first has it: a killed append may have committed the others and not that one."""
    s, recipe = setup.settings, setup.recipe
    if not (main := read_manifest(s.datasets[0])):
        return {}
    old = {}
    for key in s.prefixes:
        for split, prefix in zip(("train", "valid"), s.splits(key), strict=False):
            found = read_manifest(prefix)
            if found is None and split == "valid":
                continue
            if (
                not found
                or not found.tokenizer
                or not found.options
                or not Dataset(prefix).origins()
            ):
                raise DistPrepError(
                    f"{prefix}: is not a whole dataset that `encode` wrote, so --append cannot add "
                    "to it. Encode the new input apart, and use `dist-prep merge`."
                )
            facts = recipe.encoder.facts
            if facts.is_same_tokenizer(found.tokenizer):
                facts = replace(facts, sha256=found.tokenizer.sha256)
            was = describe_settings(found.tokenizer, found.options, found.dtype)
            now = describe_settings(facts, s.options_of(key, split), recipe.dtype.name)
            if changes := settings_changes(was, now):
                raise DistPrepError(
                    f"{prefix}: --append needs the options that made it, but {'; '.join(changes)}."
                )
            reached = [each.inputs for each in found.generations] + [len(found.inputs)]
            if kept := sum(count <= len(main.inputs) for count in reached):
                old[prefix] = found.earlier(kept)
    return old


def _new_inputs(setup: Setup, main: Manifest) -> list[int]:
    """An input is old if its path is; or, as after a move, its name and contents are."""
    prefix, catalog = setup.settings.datasets[0], setup.catalog
    paths, mtimes = Dataset(prefix, main).input_paths(None), read_run(prefix).get("mtimes_ns", [])
    numbers = {path: number for number, path in enumerate(paths)}
    moved = {(os.path.basename(each.name), each.size, each.sample) for each in main.inputs}
    new, was, now = [], {}, {}
    for item, facts in zip(catalog, catalog.facts(), strict=True):
        if (number := numbers.get(item.path)) is not None:
            old, mtime = main.inputs[number], item.stamp.mtime_ns
            was[item.path] = [old.size, old.sample, mtimes[number] if mtimes[number:] else mtime]
            now[item.path] = [facts.size, facts.sample, mtime]
        elif (os.path.basename(facts.name), facts.size, facts.sample) not in moved:
            new.append(item.number)
    named = {os.path.basename(path): path for path in paths}
    for item in map(catalog.__getitem__, new):
        if (gone := named.pop(os.path.basename(item.path), None)) and not store.find(gone):
            log.warning(
                "%s counts as new. If it is %s, moved and changed, its old records will repeat",
                *(item.path, gone),
            )
    if changes := input_changes(was, now):
        raise DistPrepError(
            f"{prefix}: an input that it holds has changed: {'; '.join(changes)}. Restore it or "
            "leave it out with --exclude; or encode everything again with --overwrite."
        )
    return new


def for_append(comm: Communicator, setup: Setup) -> Setup:
    """The same, with only the new inputs; unchanged if there is no dataset yet. Collective."""
    s = setup.settings
    if not (old := on_root(comm, "prepare", partial(_old_datasets, setup))):
        return setup
    new = on_root(comm, "prepare", partial(_new_inputs, setup, old[s.datasets[0]]))
    s = replace(s, shard_input=s.shard_input or SHARD_BYTES)
    return Setup(s, setup.catalog.only(new), setup.recipe, old)


def _added(a: Counts, b: Counts) -> Counts:
    skipped = dict(Counter(a.skipped) + Counter(b.skipped))
    return Counts(
        a.records + b.records, a.elsewhere + b.elsewhere, skipped, a.repaired + b.repaired
    )


def _join_skips(work: Workspace, prefix: str, old: Manifest) -> None:
    """The old list may be longer than the old counts, if an append was killed."""
    listed = listed_skips(old)
    staged = work.staged(prefix + SKIPPED)

    def lines() -> Iterator[bytes]:
        for path, count in (prefix + SKIPPED, listed), (staged, None):
            if store.find(path):
                yield from islice(
                    as_file(blocks_of(InOrder(store.open_file(path, ahead=True)))), count
                )

    replace_stream(staged, map(b"".join, iter(partial(_some, lines()), [])))
    if not os.path.getsize(staged):
        remove(staged)


def _some(lines: Iterator[bytes]) -> list[bytes]:
    return list(islice(lines, 4096))


def joined(
    work: Workspace, setup: Setup, commit: Commit, new: dict[str, Manifest], run: dict[str, Any]
) -> tuple[dict[str, Manifest], dict[str, Any]]:
    """The manifests and the run's facts for old and new together. Rank 0 only."""
    s, manifests = setup.settings, {}
    main = setup.old[s.datasets[0]]
    for key in s.prefixes:
        train = setup.old[s.prefixes[key]]
        _join_skips(work, s.prefixes[key], train)
        for prefix in s.splits(key):
            more, first = new[prefix], len(main.inputs)
            shards = [replace(each, first_input=each.first_input + first) for each in more.shards]
            if old := setup.old.get(prefix):
                if not old.shards[0].suffix:
                    log.warning(
                        "%s.bin is now the shard %s-00000.bin, so Megatron's --data-path has "
                        "changed: `dist-prep blend --format megatron` prints the new one",
                        *[prefix] * 2,
                    )
                old = commit.as_shards(prefix, old)
                before = (*old.generations, Generation(len(old.shards), first, old.counts))
            else:  # nothing was held out until now
                counts = replace(train.counts, elsewhere=train.documents)
                old, before = replace(more, shards=[], counts=counts), ()
            if old.shards or shards:
                manifests[prefix] = old.holding(
                    old.shards + shards,
                    counts=_added(old.counts, more.counts),
                    inputs=main.inputs + more.inputs,
                    generations=before,
                )
    added = new[s.datasets[0]]
    log.info("appending %d document(s) from %d new input(s)", added.documents, len(added.inputs))
    was, count = read_run(s.datasets[0]), len(main.inputs)
    roots = [root for root, many in was.get("roots", ()) for _ in range(many)] + [None] * count
    run["roots"][:0] = [[root, len(list(same))] for root, same in groupby(roots[:count])]
    mtimes = was.get("mtimes_ns", [])[:count]
    run["mtimes_ns"] = mtimes + run["mtimes_ns"] * (len(mtimes) == count)
    return manifests, run
