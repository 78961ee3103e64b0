"""Launchers, locks and file systems that behave in other ways than a laptop's."""

import errno
import os
import random
import signal
import sys

import pytest

from dist_prep import DistPrepError, encode
from dist_prep.cluster import launch
from dist_prep.cluster.comm import OneProcess
from dist_prep.datasets.dataset import Dataset
from dist_prep.jobs.inspect.verify import run_verify
from tests.cluster.conftest import until
from tests.helpers import (
    BIN,
    MISTRAL,
    documents,
    expected,
    faulty,
    finish,
    names,
    real_texts,
    sh,
    start,
    tool,
    write_jsonl,
)

STEP = {"SLURM_STEP_NUM_TASKS": "1", "SLURM_PROCID": "0"}


@pytest.mark.parametrize(
    ("variables", "wanted"),
    [
        ({"PMIX_RANK": "1", "PMIX_NAMESPACE": "prterun-a-1@1"}, (1, 0)),
        ({"PALS_RANKID": "3"}, (3, 0)),
        ({"TORCHELASTIC_RUN_ID": "left over"}, None),
        (STEP | {"PMI_ID": "2", "PMI_PORT": "a:1"}, (2, 0)),
        (STEP | {"PMIX_RANK": "1", "PMIX_NAMESPACE": "prterun-a-1@1"}, (1, 0)),
        (STEP | {"PMI_SIZE": "1", "PMI_RANK": "0"}, None),
        (STEP | {"PMIX_RANK": "0", "PMIX_NAMESPACE": "slurm.pmix.5.0"}, None),
        (STEP | {"PMI_SIZE": "4", "PMI_RANK": "3", "MPI_LOCALNRANKS": "4"}, (3, 4)),
        ({"SLURM_STEP_NUM_TASKS": "8", "SLURM_PROCID": "5"}, (5, 8)),
    ],
)
def test_who_launched_this(monkeypatch, variables, wanted):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert launch.launched() == wanted


def test_a_launcher_that_gives_no_size(corpus, out):
    command = BIN / "dist-prep", "encode", corpus, "-o", out, "--tokenizer", MISTRAL, "-j", 2
    assert "2 ranks" in sh(BIN / "mpiexec", "-pmi-port", "-n", 2, *command).stdout
    assert documents(out) == expected(real_texts())


# It says when it is loaded, waits for a line, and pauses at random before each rename.
RACER = """
import fcntl, os, random, sys, time
from dist_prep import DistPrepError, encode
fcntl.flock = fcntl.lockf = lambda *_: None
def slow(call):
    return lambda *paths: (time.sleep(random.random() / 100), call(*paths))[1]
os.rename, os.replace = slow(os.rename), slow(os.replace)
print("ready", flush=True)
for line in sys.stdin:
    time.sleep(float(line.split()[0]))
    try:
        size = int(line.split()[1]) or None
        encode(*sys.argv[1:3], tokenizer=sys.argv[3], overwrite=True, shard_input=size)
        print("wrote", flush=True)
    except DistPrepError as error:
        print(error, flush=True)
"""


@pytest.mark.slow
@pytest.mark.timeout(200)
def test_two_jobs_without_locks_never_publish_a_mix(tmp_path, out):
    texts, rng = [real_texts(300, 500)[n::2] for n in range(2)], random.Random(0)
    inputs = [write_jsonl(tmp_path / f"{n}.jsonl", some) for n, some in enumerate(texts)]
    racers = [start([sys.executable, "-c", RACER, each, out, MISTRAL], stdin=-1) for each in inputs]
    said, wanted = [racer.stdout.readline() for racer in racers], list(map(expected, texts))
    for race in range(20):
        for racer in racers:
            print(rng.random() / 3, 8192 * (race % 3 == 2), file=racer.stdin, flush=True)
        said += (now := [racer.stdout.readline() for racer in racers])
        if "wrote\n" in now or os.path.exists(f"{out}.idx"):
            run_verify(OneProcess(), Dataset(out))
            assert documents(out) in wanted
    for racer in racers:
        finish(racer)
    assert any("another job has started" in line for line in said), said
    assert said.count("wrote\n") >= 10, said


@pytest.mark.parametrize(
    ("call", "words"), [("rename", "rename a folder"), ("pwrite", "out of order")]
)
def test_a_mounted_bucket_is_refused_before_any_work(corpus, out, monkeypatch, call, words):
    def refuse(*_):
        raise OSError(errno.EPERM if call == "rename" else errno.EINVAL, "refused")

    monkeypatch.setattr(os, call, refuse)
    with pytest.raises(DistPrepError, match=f"{words}.*s3://"):
        encode(corpus, out, tokenizer=MISTRAL)
    assert names(out.parent) == []


@pytest.mark.slow
def test_ranks_stop_when_torchrun_is_gone(corpus, out):
    fault = {"at": "dist_prep.jobs.encode.resume.parts:Parts.commit", "do": "2"}
    words = "--standalone", "--local-addr", "127.0.0.1", "--nproc-per-node", 2, "--no-python"
    job = start(
        [
            BIN / "torchrun",
            *words,
            *faulty(fault, "encode", corpus, "-o", out, "--tokenizer", MISTRAL),
        ]
    )
    until(lambda: list(out.parent.glob("web.work/part-*")))
    os.kill(job.pid, signal.SIGUSR1)
    assert "stopped by a signal" in finish(job, code=None).stderr  # the ranks hold its pipes
    assert not os.path.exists(f"{out}.idx")


def test_check(tmp_path):
    report = tool("check", tmp_path, ranks=2).stdout
    for words in (
        "2 on 1 host(s)",
        "MPICH",
        "C kernel",
        "every rank sees",
        "flock and fcntl hold",
        "arrive",
        "MB/s",
    ):
        assert words in report
    assert names(tmp_path) == []


@pytest.mark.parametrize("script", ["index", "shuffle", "encode"])
@pytest.mark.parametrize(
    ("asked", "ranks"),
    [({}, 1024), ({"SLURM_NTASKS_PER_NODE": "40"}, 320), ({"SLURM_NTASKS": "7"}, 7)],
)
def test_the_slurm_scripts_start_the_ranks_that_were_asked_for(script, asked, ranks):
    job = {"SLURM_JOB_CPUS_PER_NODE": "128(x8)", "SLURM_JOB_NUM_NODES": "8"}
    env = job | asked | {"DIST_PREP_LAUNCHER": "echo launch"}
    assert f"-n {ranks} dist-prep" in sh("bash", f"slurm/{script}.sbatch", "in", env=env).stdout
