"""The manifests and the facts of the run, which make the stored files datasets. Rank 0 only."""

import logging
from typing import Any

from dist_prep.formats.documents import Extent
from dist_prep.formats.input_records import InputRecord, as_run_facts
from dist_prep.formats.manifest import Manifest, read_run
from dist_prep.jobs.encode.appending import joined
from dist_prep.jobs.encode.map_files import files_read
from dist_prep.jobs.encode.setup import Setup
from dist_prep.jobs.encode.tally import SPLITS, counts_of
from dist_prep.jobs.output import publishing
from dist_prep.jobs.output.committing import Commit
from dist_prep.jobs.output.parallel_merge import Stored
from dist_prep.jobs.output.workspace import Workspace
from dist_prep.storage.paths import absolute

log = logging.getLogger(__name__)


def make_manifests(setup: Setup, total: Any, stored: dict[str, Stored]) -> dict[str, Manifest]:
    """One for each dataset, even if it has no shard."""
    s, recipe, inputs, manifests = setup.settings, setup.recipe, setup.catalog.facts(), {}
    for key, tally in zip(recipe.keys, total["keys"], strict=True):
        for split, prefix in zip(SPLITS, s.splits(key), strict=False):
            size, files = Extent(*tally[split].tolist()), stored.get(prefix, Stored([], ""))
            facts = recipe.encoder.facts, s.options_of(key, split), counts_of(tally, size.documents)
            manifests[prefix] = Manifest(recipe.dtype.name, *size, *facts, *files, inputs)
    return manifests


def publish_datasets(
    work: Workspace,
    setup: Setup,
    manifests: dict[str, Manifest],
    inputs: list[InputRecord],
    commit: Commit | None,
) -> dict[str, Manifest]:
    s, encoder, catalog = setup.settings, setup.recipe.encoder, setup.catalog
    run = {
        "job": setup.identity,
        "tokenizer": encoder.files.source,
        "preset": encoder.files.preset,
        "merges": s.tokenizer.merges and absolute(s.tokenizer.merges),
        "lowercase": s.tokenizer.lowercase,
        "engine": encoder.engine,
        "library": encoder.tokenizer.library,
        **as_run_facts(setup.old_inputs + inputs),
        "settings": setup.described(),
        "left_out": catalog.left_out,
    } | ({"chat": setup.recipe.chat} if setup.recipe.chat else {})
    if setup.opened:
        earlier = read_run(s.datasets[0]).get("map_files", {}) if setup.old else {}
        run["map_files"] = earlier | files_read(work)
    if commit and setup.old:
        manifests = joined(work, setup, commit, manifests)
    for prefix in [prefix for prefix, each in manifests.items() if not each.shards]:
        log.warning("--holdout took no document, so %s is not written", prefix)
        del manifests[prefix]
    if commit and s.shard_input:
        commit.publish(manifests, run)
    else:
        publishing.publish(work, manifests, run, overwrite=s.overwrite)
    return manifests
