"""`--append`: the new inputs are encoded as a dataset of their own, whose shards join the old."""

import logging
import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import islice

from dist_prep.cluster.comm import Communicator
from dist_prep.cluster.phase import on_root
from dist_prep.errors import DistPrepError
from dist_prep.formats.dataset import Dataset
from dist_prep.formats.input_records import read_input_records
from dist_prep.formats.manifest import Counts, Generation, Manifest, read_manifest, read_run
from dist_prep.inputs.readers.unpacking import InOrder, as_file, blocks_of
from dist_prep.jobs.encode.changes import describe_settings, settings_changes
from dist_prep.jobs.encode.new_inputs import sort_inputs
from dist_prep.jobs.encode.setup import Setup
from dist_prep.jobs.options import SHARD_BYTES
from dist_prep.jobs.output.committing import Commit
from dist_prep.jobs.output.records import SKIPPED, listed_skips
from dist_prep.jobs.output.workspace import Workspace
from dist_prep.recipe.opened_files import changed_files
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


def _refuse_changed_map_files(setup: Setup) -> None:
    s = setup.settings
    changes = changed_files(read_run(s.datasets[0]).get("map_files", {}))
    if changes and s.assume != "unchanged":
        raise DistPrepError(
            f"{s.datasets[0]}: --append needs the function that made it, but {changes[0]}. To "
            "append all the same, pass --assume unchanged; or encode everything with --overwrite."
        )


def for_append(comm: Communicator, setup: Setup) -> Setup:
    """The same, with only the new inputs; unchanged if there is no dataset yet. Collective."""
    s = setup.settings
    if not (old := on_root(comm, "prepare", partial(_old_datasets, setup))):
        return setup
    main = s.datasets[0]
    records = on_root(comm, "prepare", partial(read_input_records, main, old[main]))
    inputs = sort_inputs(comm, setup, records)
    on_root(comm, "prepare", partial(_refuse_changed_map_files, setup))
    s = replace(s, shard_input=s.shard_input or SHARD_BYTES)
    return replace(
        setup, settings=s, catalog=setup.catalog.only(inputs.new), old=old, old_inputs=inputs.old
    )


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
    work: Workspace, setup: Setup, commit: Commit, new: dict[str, Manifest]
) -> dict[str, Manifest]:
    """The manifests for old and new together. Rank 0 only."""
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
    return manifests
