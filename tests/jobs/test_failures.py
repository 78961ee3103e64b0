"""A failure on one rank ends all ranks, with one message and nothing under a final name."""

import os
import pty
import re

import pytest

from tests.helpers import (
    BIN,
    MISTRAL,
    documents,
    expected,
    faulty,
    finish,
    names,
    one_error,
    real_texts,
    sh,
    start,
    tool,
)

CHUNK = "dist_prep.jobs.encode.resume.parts:Parts.commit"


@pytest.fixture
def command(corpus, out):
    out.parent.mkdir()
    return ["encode", corpus, "-o", out, "--tokenizer", MISTRAL]


@pytest.mark.parametrize(
    ("at", "rank", "flags"),
    [
        ("dist_prep.inputs.files.walk:Finder.find", 0, []),
        ("dist_prep.inputs.survey:_look", 2, []),
        ("dist_prep.encoders.encoder:open_tokenizer", 1, []),
        ("dist_prep.jobs.encode.chunks.indexes:_pieces", 1, []),
        ("dist_prep.cluster.shared:SharedWriter._put", 2, []),
        (CHUNK, 1, []),
        ("dist_prep.output.shared_files:_Layout.create", 0, []),
        ("dist_prep.formats.megatron:index_pieces", 1, ["--merge", "serial"]),
        ("dist_prep.datasets.origins:checksum", 1, []),
        ("dist_prep.output.staging:write_file", 0, []),
    ],
    ids=lambda value: str(value).split(":")[-1],
)
def test_an_error_in_each_phase(command, corpus, out, at, rank, flags):
    result = sh(*faulty({"at": at, "do": "raise", "rank": rank}, *command, *flags, ranks=3), code=1)
    one_error(result, "somewhere: planted fault")
    assert names(out.parent) in ([], ["web.work"])
    assert names(corpus.parent) in (["corpus.jsonl"], ["corpus.jsonl", "corpus.jsonl.idx"])


@pytest.mark.parametrize("others", ["1", "3600"], ids=["busy", "stuck"])
def test_a_failed_rank_does_not_wait_for_the_others(command, out, others):
    faults = [{"at": CHUNK, "do": "raise", "rank": 1}, {"at": CHUNK, "do": others, "rank": 0}]
    one_error(sh(*faulty(faults, *command, ranks=2), code="fail", timeout=60), "planted fault")
    assert names(out.parent) == ["web.work"]


def test_an_error_outside_any_guard_aborts(command, out):
    fault = {"at": "dist_prep.jobs.encode.run:make_plan", "do": "raise", "rank": 1}
    assert "planted fault" in sh(*faulty(fault, *command, ranks=2), code="fail", timeout=60).stderr


def test_tasks_that_mpi_does_not_join_are_refused(command):
    result = tool(*command, env={"SLURM_STEP_NUM_TASKS": "4"}, code=1)
    one_error(result, "started 4 tasks, but MPICH reports 1", "--mpi=pmi2")


def test_one_process_needs_no_mpi(command, out):
    tool(*command, env={"MPI4PY_LIBMPI": "/no/such/libmpi.so"})
    assert documents(out) == expected(real_texts())


def test_progress_in_a_log(command):
    result = sh(*faulty({"at": CHUNK, "do": "0.4"}, *command))
    assert re.search(r"encode: \d+% of .* kB, .*B/s, 0:00:\d\d left\n", result.stderr)
    assert "\x1b" not in result.stderr and re.search(r"\d records, [\d,]+ tokens", result.stderr)


def test_progress_on_a_terminal_under_mpiexec(command):
    screen, terminal = pty.openpty()
    slow = faulty({"at": CHUNK, "do": "0.4"}, *command)
    finish(start([BIN / "mpiexec", "-n", 2, *slow], stderr=terminal))
    assert re.search(r"━.*B/s, .* left", os.read(screen, 1 << 16).decode(errors="replace"))
