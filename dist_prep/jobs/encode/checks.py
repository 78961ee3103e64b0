"""What can be judged only once all the input has been read."""

import json
import logging
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

from dist_prep.arrays import Array
from dist_prep.cluster.comm import Communicator
from dist_prep.cluster.phase import Phase, on_root
from dist_prep.errors import InputError
from dist_prep.formats.documents import Extent
from dist_prep.jobs.encode.plan import Plan
from dist_prep.jobs.encode.setup import Setup
from dist_prep.jobs.encode.tally import dropped

log = logging.getLogger(__name__)


def check_outcome(comm: Communicator, setup: Setup, plan: Plan, total: Any) -> None:
    """Collective."""
    plan.catalog.check_unchanged(Phase(comm, "encode"), len(plan.chunks.sizes))
    on_root(comm, "encode", partial(_judge, setup, total))


def _fields_found(setup: Setup) -> str:
    """Those of the first records."""

    def names(value: Any, path: str) -> Iterator[str]:
        for name, inner in value.items() if isinstance(value, dict) else ():
            yield from names(inner, f"{path}{name}.") if isinstance(inner, dict) else [path + name]

    reading = replace(setup.settings.reading, whole=True)
    batches = (
        b for item in setup.catalog for b in reading.open(item).piece(0, 1, 0, lambda _: None)
    )
    records = islice((record for batch in batches for record in batch.values()), 100)
    return ", ".join(list(dict.fromkeys(name for each in records for name in names(each, "")))[:40])


def unseen_field(setup: Setup, seen: Array, among: str) -> str | None:
    """What to say if `seen`, the count of records with each field of --where, has a zero."""
    if not (where := setup.recipe.where) or seen.all():
        return None
    return (
        f"--where names the field {where.fields[seen.argmin()]}, which no {among} has "
        f"(found {_fields_found(setup) or 'none'}). Mend it; a text needs quotation marks."
    )


def _judge(setup: Setup, total: Any) -> None:
    for notice in setup.recipe.encoder.notices():
        log.warning("%s", notice)
    filtered = setup.recipe.where and total["records"]
    if filtered and (fault := unseen_field(setup, total["seen"], "record")):
        raise InputError(fault)
    if count := int(total["unaligned"]):
        log.warning(
            "the keys' datasets do not match document for document: %d record(s) are skipped "
            "under one key but not under another. --align-keys keeps them together",
            count,
        )
    for key, tally in zip(setup.recipe.keys, total["keys"], strict=True):
        if not Extent(*tally["train"]).tokens and not setup.old:
            counts = dropped(tally) | {"held out": Extent(*tally["valid"]).documents}
            fates = "".join(f", {count:,} {fate}" for fate, count in counts.items() if count)
            for reason in "where", "sample", "map":
                if tally["records"] and counts.get(reason) == tally["records"]:
                    raise InputError(
                        f"no usable record: --{reason} dropped all {tally['records']:,}. "
                        "Change it, and try it with --dry-run."
                    )
            skipping = setup.settings.on_error == "skip" and tally["listed"]
            hint = "; without --on-error skip, the first bad record is explained" * bool(skipping)
            raise InputError(
                f"no usable record: the input gave no text under the key {json.dumps(key)} "
                f"({tally['records']:,} records{fates}). Check the input and --key{hint}."
            )
