"""Ranks that finish take work from a slow one. Each task is done once, and the bytes stay."""

import gzip
import time

import numpy as np
import pytest

from dist_prep import encode
from dist_prep.cluster import phase as phases
from dist_prep.cluster import sharing
from dist_prep.jobs.encode.chunks import encode_chunks
from tests.cluster.test_communicators import torchrun
from tests.helpers import MISTRAL, jsonl, launcher, on_ranks, real_texts, write
from tests.marks import slow

TASKS = 40  # for each rank


def with_a_slow_rank(comm, entry_cost):
    def dealt_to(rank):
        numbers = np.arange(TASKS) + rank * TASKS
        return sharing.Tasks(numbers, np.full(TASKS, 1000), np.full(TASKS, entry_cost))

    rider, done = sharing.Sharing(comm, dealt_to), []
    with phases.Phase(comm, "work", riders=[rider]) as phase:
        for task in rider.mine(phase):
            done.append(task)
            time.sleep(0.05 if comm.rank == 1 else 0.001)
            phase.tick()
    return done


@pytest.mark.parametrize("launch", [launcher(3), slow(torchrun(3))], ids=["mpi", "gloo"])
def test_each_task_is_done_once_and_few_by_the_slow_rank(launch):
    done = on_ranks(3, with_a_slow_rank, 0, launch=launch)
    assert sorted(task for some in done for task in some) == list(range(3 * TASKS))
    assert len(done[1]) < TASKS


def test_work_stays_where_taking_it_would_cost_more():
    assert list(map(len, on_ranks(2, with_a_slow_rank, 10**12))) == [TASKS, TASKS]


def encode_with_a_slow_rank(comm, jobs):
    """Gives, for each job, how many handovers this rank took."""
    store, incoming, taken = encode_chunks._store, sharing.Sharing.incoming, []
    phases.BEAT_SECONDS, sharing.LEAST_GAIN_SECONDS = 0.01, 0.001

    def slowly(*args):
        time.sleep(0.05 if comm.rank == 0 else 0)
        store(*args)

    def counting(self, sums):
        was_idle = self._is_idle
        incoming(self, sums)
        taken[-1] += was_idle and not self._is_idle

    encode_chunks._store, sharing.Sharing.incoming = slowly, counting
    for source, output, options in jobs:
        taken.append(0)
        encode(source, output, tokenizer=MISTRAL, comm=comm, **options)
    return taken


def test_the_bytes_do_not_depend_on_who_did_a_chunk(tmp_path):
    lines = b"".join(jsonl(real_texts()) + b"not JSON\n" for _ in range(4))
    plain = write(tmp_path / "a.jsonl", lines)
    packed = write(tmp_path / "b.gz", gzip.compress(lines))
    jobs = [(plain, {}), (packed, {"dedup": True}), (plain, {"shard_input": "40K"})]
    for side in "slow", "alone":
        calls = [
            (source, tmp_path / side / f"web{n}", options | {"on_error": "skip"})
            for n, (source, options) in enumerate(jobs)
        ]
        handovers = on_ranks(3 if side == "slow" else 1, encode_with_a_slow_rank, calls)
        assert side == "alone" or np.sum(handovers, axis=0).all()
    slow, alone = (
        {
            path.name: path.read_bytes()
            for path in (tmp_path / side).iterdir()
            if ".run" not in path.name
        }
        for side in ("slow", "alone")
    )
    assert slow == alone and len(slow) > 20
