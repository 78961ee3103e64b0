"""`--dry-run`: what a run would make, estimated from a trial. It writes nothing."""

import logging
import time
from collections.abc import Sequence

import numpy as np

from dist_prep.cluster.comm import Communicator
from dist_prep.cluster.phase import Phase, on_root
from dist_prep.columns.documents import Extent
from dist_prep.datasets.funnel import KEPT, Removed, funnel_rows
from dist_prep.datasets.origins import ORIGIN
from dist_prep.errors import UsageError
from dist_prep.inputs.readers.jsonl import lines_placed
from dist_prep.jobs.encode.chunks.checks import complaints, findings
from dist_prep.jobs.encode.chunks.funnel import in_order_of_steps
from dist_prep.jobs.encode.prepare.appending import for_append
from dist_prep.jobs.encode.prepare.settings import EncodeSettings
from dist_prep.jobs.encode.prepare.setup import Setup, set_up
from dist_prep.jobs.encode.summary import Summary
from dist_prep.jobs.encode.trial import Estimate, Trial, try_sample

log = logging.getLogger(__name__)


def _estimate(setup: Setup, trials: Sequence[Trial], started: float) -> Summary:
    options, (trial, *others) = setup.settings.options, trials
    for each in others:
        trial.join(each)
    if trial.encoded:
        for complaint in complaints(
            setup, trial.step_counts, "record of the sample", keeps_any=bool(trial.first)
        ):
            log.warning("%s", complaint)
    taken = Estimate()
    records = trial.total.records / len(options.counted_keys)
    by_count = min((options.count or np.inf) / max(records, 1), 1)
    budget, sizes = options.max_tokens or np.inf, trial.total.by_dataset.values()
    within_budget = sum(min(by_count * size, budget) for size in sizes)  # it holds for each dataset
    taken.add(trial.total, within_budget / sum(sizes) if any(sizes) else by_count)
    documents, tokens = round(taken.documents + taken.held_out), round(taken.all_tokens)
    extent = Extent(documents, documents, tokens)
    disk = sum(file.size(extent, setup.recipe.dtype) for file in setup.settings.files)
    to_encode = (trial.total if options.reorders else taken).text_bytes
    funnel = {
        reason: Removed(round(count), round(taken.bytes_by_reason[reason]))
        for reason, count in taken.by_reason.items()
    }
    funnel = in_order_of_steps(setup, funnel)
    return Summary(
        records=round(taken.records),
        documents=round(taken.documents),
        tokens=round(taken.tokens),
        held_out=round(taken.held_out),
        skipped={reason: each.records for reason, each in funnel.items() if reason != KEPT},
        funnel=funnel_rows(funnel),
        repaired=0,
        datasets=[],
        engine=setup.recipe.encoder.engine,
        seconds={"total": time.monotonic() - started},
        already_complete=False,
        findings=findings(setup, trial.step_counts),
        preview={
            "files": [item.path for item in setup.catalog],
            "left_out": setup.catalog.left_out,
            "first": trial.first,
            "quantiles": {name: each.percentiles() for name, each in trial.numbers.items() if each},
            "bytes_per_token": taken.kept_bytes / max(taken.all_tokens, 1),
            "disk": disk + ORIGIN.itemsize * documents,
            "core_seconds": trial.seconds / max(trial.encoded, 1) * to_encode,
        },
    )


def preview(comm: Communicator, settings: EncodeSettings) -> Summary:
    """Collective."""
    if settings.from_stdin:
        raise UsageError("--dry-run would use up standard input. Give it a file.")
    setup = set_up(comm, settings)
    if settings.options.append:
        setup = for_append(comm, setup)
    started = time.monotonic()
    with lines_placed(comm), Phase(comm, "sample") as phase:
        trial = try_sample(comm, setup, phase.tick)
    trials = comm.gather(trial)
    return on_root(comm, "sample", lambda: _estimate(setup, trials, started))
