"""The checks of a job that take all ranks: of the datasets that it reads, and of its outcome."""

import json
import logging
from collections.abc import Iterator
from functools import partial
from typing import Any

from dist_prep.arrays import Array
from dist_prep.cluster.comm import Communicator
from dist_prep.cluster.phase import Phase, on_root
from dist_prep.datasets.dataset import Dataset
from dist_prep.datasets.shard_files import HASHES, SKETCHES
from dist_prep.errors import InputError
from dist_prep.jobs.encode.chunks.counts import KeyTally, Totals
from dist_prep.jobs.encode.prepare.plan import Plan
from dist_prep.jobs.encode.prepare.setup import DUPLICATE, Setup
from dist_prep.jobs.encode.prepare.unseen_fields import WHERE_RUNS_FIRST, fields_found
from dist_prep.jobs.inspect.verify import check_blocks, check_files
from dist_prep.jobs.merge_repeats import refuse_repeats
from dist_prep.recipe.steps import Labeller, RecordStep

log = logging.getLogger(__name__)


def check_earlier_datasets(comm: Communicator, setup: Setup) -> None:
    """A search for copies trusts their hashes and sketches, and names their origins. Collective."""
    options = setup.settings.options
    if parents := setup.settings.parents:  # new checksums must not vouch for old damage
        check_blocks(
            comm, [e for one in parents.each for e in one.datasets if e.manifest], ids=False
        )
        if len(parents.ancestors) > 1 and not options.dedup:
            refuse_repeats(comm, [each.datasets[0] for each in parents.each], "--dedup")
    if not options.dedup or not (setup.against or setup.old):
        return
    earlier = [(each.prefix, each.manifest) for each in setup.against] + list(setup.old.items())
    datasets = on_root(comm, "verify", lambda: [Dataset(*each) for each in earlier])
    check_files(comm, datasets, (None, HASHES, SKETCHES) if options.near_dedup else (None, HASHES))


def check_outcome(comm: Communicator, setup: Setup, plan: Plan, totals: Totals) -> None:
    """Collective."""
    plan.catalog.check_unchanged(Phase(comm, "encode"), len(plan.chunks.sizes))
    on_root(comm, "encode", partial(_judge, setup, totals))


def complaints(setup: Setup, counts: Array, among: str, *, keeps_any: bool) -> Iterator[str]:
    """What the steps have to say about their `counts` over the records that `among` names."""
    for step, own in setup.recipe.counts_by_step(counts):
        if isinstance(step, Labeller) and not keeps_any:  # it may have seen no record
            continue
        if complaint := step.complaint(own, among, partial(fields_found, setup)):
            is_before_the_map = setup.map and isinstance(step, RecordStep) and step is not setup.map
            yield complaint + (f" {WHERE_RUNS_FIRST}" if is_before_the_map else "")


def findings(setup: Setup, counts: Array) -> dict[str, Any]:
    """What the steps have found, for the summary."""
    by_step = setup.recipe.counts_by_step(counts)
    return {name: value for step, own in by_step for name, value in step.findings(own).items()}


def _nothing_usable(setup: Setup, key: str, tally: KeyTally, held_out: int) -> InputError:
    records, dropped = int(tally.records), tally.dropped()
    commonest = max(dropped, key=dropped.__getitem__, default=None)
    if commonest and commonest.flag and not held_out:
        count = dropped[commonest]
        share = f"all {records:,}" if count == records else f"{count:,} of {records:,}"
        return InputError(
            f"no usable record: {commonest.flag} dropped {share}. "
            "Change it, and try it with --dry-run."
        )
    fates = [f"{records:,} records", *(f"{n:,} {reason.label}" for reason, n in dropped.items())]
    if held_out:
        fates.append(f"{held_out:,} held out")
    if setup.against and DUPLICATE in dropped:
        return InputError(
            f"no usable record: the earlier data holds these texts already ({', '.join(fates)}). "
            "Check the input and --dedup-against."
        )
    hint = ""
    if setup.settings.options.on_error == "skip" and tally.listed:
        hint = "; without --on-error skip, the first bad record is explained"
    return InputError(
        f"no usable record: the input gave no text under the key {json.dumps(key)} "
        f"({', '.join(fates)}). Check the input and --key{hint}."
    )


def _judge(setup: Setup, totals: Totals) -> None:
    s, tally = setup.settings, totals.tally
    for notice in () if s.options.special_tokens else setup.recipe.encoder.notices():
        log.warning("%s", notice)
    found = complaints(
        setup, tally.of_steps, "record", keeps_any=any(e.documents for e in totals.sizes)
    )
    if tally.records and (complaint := next(found, None)):
        raise InputError(complaint)
    if tally.unaligned:
        log.warning(
            "the keys' datasets do not match document for document: %d record(s) are skipped "
            "under one key but not under another. --align-keys keeps them together",
            int(tally.unaligned),
        )
    for key, name in enumerate(s.options.keys):
        sizes = [(target.side, totals.sizes[target.number]) for target in s.targets_of(key)]
        if not any(size.tokens for side, size in sizes if side == "train") and not setup.old:
            held_out = sum(size.documents for side, size in sizes if side == "valid")
            raise _nothing_usable(setup, name, tally.key(key), held_out)
