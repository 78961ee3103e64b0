"""`make test-cluster`: the same bytes from every launcher, and a disk that really fills."""

import shlex
import shutil
import sys
import time
from pathlib import Path

import pytest

from dist_prep import TokenDataset, encode, shuffle
from tests.cluster.conftest import until
from tests.cluster.test_communicators import contract
from tests.helpers import (
    BIN,
    MISTRAL,
    ROOT,
    faulty,
    names,
    on_ranks,
    one_error,
    real_texts,
    sh,
    stored,
    tool,
    write_jsonl,
)
from tests.jobs.test_choosing import files
from tests.storage.test_soak import write_inputs

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(600)]
CHUNK = "dist_prep.jobs.encode.resume.parts:Parts.commit"
OPEN_MPI = ["mpiexec.openmpi", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-n"]
OPEN_MPI_LIBRARY = {"MPI4PY_LIBMPI": str(next(Path("/usr/lib").glob("*/libmpi.so.40"), ""))}


def into(folder, arguments):
    """The same arguments, with the output in another folder."""
    at = arguments.index("-o") + 1
    return [*arguments[:at], folder / "web", *arguments[at + 1 :]]


def test_open_mpi(job, out):
    arguments, wanted = job
    assert max(on_ranks(3, contract, launch=[*OPEN_MPI, 3], env=OPEN_MPI_LIBRARY)) < 0.3
    result = sh(*OPEN_MPI, 3, "dist-prep", "encode", *arguments, env=OPEN_MPI_LIBRARY)
    assert stored(out) == wanted and "3 ranks" in result.stdout


def test_a_launcher_of_the_wrong_mpi_is_refused(job):
    result = tool("encode", *job[0], ranks=2, env=OPEN_MPI_LIBRARY, code="fail")
    one_error(result, "started 2 tasks, but Open MPI reports 1")


@pytest.mark.parametrize("merge", ["parallel", "serial"])
def test_three_hosts_with_private_scratch_and_one_lost(job, hosts, tmp_path, out, merge):
    command = ["encode", *job[0], "--scratch", tmp_path / "scratch", "--merge", merge]
    sh(*hosts, *faulty({"at": CHUNK, "do": "SIGTERM", "after": 3}, *command), code=75)
    assert all(list(tmp_path.glob(f"private-{n}/*/part-*")) for n in (1, 2, 3))
    shutil.rmtree(next(tmp_path.glob("private-2/*")))
    assert "resuming: kept" in sh(*hosts, "dist-prep", *command).stderr
    assert stored(out) == job[1] and not list(tmp_path.glob("private-*/*"))


def test_an_output_that_only_one_host_sees_is_refused(job, hosts, tmp_path):
    result = sh(*hosts, "dist-prep", "encode", *into(tmp_path / "scratch", job[0]), code=1)
    one_error(result, "does not see the folder")


def test_srun(job, slurm, out):
    result = sh(*slurm, "srun", "-n", 2, "--mpi=none", "dist-prep", "encode", *job[0], code="fail")
    assert "started 2 tasks, but MPICH reports 1" in result.stderr and not out.parent.exists()
    sh(*slurm, "srun", "-n", 3, "--mpi=pmi2", "dist-prep", "encode", *job[0])
    assert stored(out) == job[1]
    command = ["dist-prep", "encode", *job[0], "--overwrite"]
    result = sh(*slurm, "srun", "-n", 2, "--mpi=pmix", *command, env=OPEN_MPI_LIBRARY)
    assert stored(out) == job[1] and "2 ranks" in result.stdout


def test_the_index_and_shuffle_scripts(job, slurm, tmp_path):
    source, submit = job[0][0], [*slurm, "sbatch", "--wait", "-n", 3, "-o", tmp_path / "log"]
    sh(*submit, ROOT / "slurm" / "index.sbatch", source)
    assert Path(f"{source}.idx").exists()
    sh(*submit, ROOT / "slurm" / "shuffle.sbatch", source, "-o", tmp_path / "theirs.jsonl")
    shuffle(source, tmp_path / "ours.jsonl")
    assert (tmp_path / "theirs.jsonl").read_bytes() == (tmp_path / "ours.jsonl").read_bytes()


def run_with_a_requeue(slurm, tmp_path, arguments):
    # A `dist-prep` that is too slow for the limit on its first run.
    (slow := tmp_path / "bin" / "dist-prep").parent.mkdir()
    slow.write_text(
        f'#!/bin/sh\n[ "$SLURM_RESTART_COUNT" ] && exec {BIN}/dist-prep "$@"\n'
        f'exec {sys.executable} -m tests.faults \'{{"at": "{CHUNK}", "do": "6"}}\' "$@"\n'
    )
    slow.chmod(0o755)
    log, path = tmp_path / "log", f"PATH={slow.parent}:{BIN}:/usr/bin:/bin"
    submit = ["sbatch", "--parsable", "-n", 2, "-o", log, "--time", 2, "--signal=B:USR1@80"]
    number = sh(*slurm, path, *submit, ROOT / "slurm" / "encode.sbatch", *arguments).stdout.strip()

    def state():
        return sh(*slurm, "scontrol", "show", "job", number).stdout

    until(lambda: "Restarts=1" in state() and "JobState=PENDING" in state(), 200)
    time.sleep(3)  # Slurm refuses a launch in the second in which it revoked the last one
    sh(*slurm, "scontrol", "update", f"JobId={number}", "StartTime=now")
    until(lambda: "JobState=COMPLETED" in state(), 200)
    assert "stopped by a signal" in log.read_text() and "resuming: kept" in log.read_text()


def test_the_encode_script_requeues_at_the_time_limit(job, slurm, tmp_path, out):
    run_with_a_requeue(slurm, tmp_path, job[0])
    assert stored(out) == job[1]


@pytest.mark.parametrize(
    ("free", "file"),
    [(0, "web.work"), (0.4, "part-"), (1.5, "bucket-"), (1.5, "web.")],
    ids=["start", "encode", "shuffle", "merge"],
)
def test_a_full_disk_in_each_phase(job, small_disk, free, file):
    (arguments, wanted), (disk, leave) = job, small_disk
    encode(arguments[0], disk / "web", tokenizer=MISTRAL, count=3)
    command = ["encode", *into(disk, arguments), "--index-dir", disk / "idx", "--overwrite"]
    if file == "web.":  # with nothing spilled, the disk fills only in the merge
        command[command.index("--memory") + 1] = "1G"
    leave(int(free * len(wanted[".bin"])))
    one_error(tool(*command, ranks=2, code=1), file, "No space left", "Make room")
    assert len(TokenDataset(disk / "web")) == 3
    leave(1 << 25)
    assert ("resuming: kept" in tool(*command, ranks=3).stderr) == (free > 0)
    assert stored(disk / "web") == wanted and "web.work" not in names(disk)


@pytest.mark.parametrize("free", [0.5, 1.15])
def test_a_full_disk_in_a_shuffle(job, small_disk, free):
    source, (disk, leave) = job[0][0], small_disk
    command = ["shuffle", source, "-o", disk / "s.jsonl", "--memory", "2M"]
    leave(int(free * source.stat().st_size))
    one_error(tool(*command, ranks=2, code=1), "No space left")
    assert names(disk) == []
    leave(1 << 25)
    tool(*command, ranks=2)
    assert (disk / "s.jsonl").stat().st_size == source.stat().st_size


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """(arguments for 100 MB, enough that a lone process would start ranks; the right bytes)."""
    folder = tmp_path_factory.mktemp("large")
    block = write_jsonl(folder / "data.jsonl", real_texts(1500)).read_bytes()
    (folder / "data.jsonl").write_bytes(block * (10**8 // len(block) + 1))
    encode(folder / "data.jsonl", folder / "clean", tokenizer=MISTRAL)
    return [folder / "data.jsonl", "--tokenizer", MISTRAL], stored(folder / "clean")


@pytest.mark.parametrize("launcher", ["prterun", "pmi-port"])
def test_launchers_that_give_no_size(large, out, launcher):
    words, env = ["mpiexec", "-pmi-port"], {}
    if launcher == "prterun":
        home = ROOT / ".cache" / "openmpi"
        words = [home / "bin" / "prterun", "--allow-run-as-root", "--bind-to", "none"]
        env = {"MPI4PY_LIBMPI": str(home / "lib" / "libmpi.so.40"), "PATH": f"{home}/bin:/usr/bin"}
    result = sh(*words, "-n", 2, BIN / "dist-prep", "encode", *large[0], "-o", out, env=env)
    assert stored(out) == large[1] and "2 ranks" in result.stdout


@pytest.mark.parametrize("flags", ["-n 8", "-n 1 --mpi=pmi2", "-n 2 --mpi=pmix"])
def test_an_interactive_slurm_shell(large, slurm, out, flags):
    encoding = shlex.join(map(str, ["dist-prep", "encode", *large[0], "-o", out]))
    typed = (
        f"{encoding} -j 2 && dist-prep info {out} && mpiexec -launcher fork -n 3 dist-prep check"
    )
    typed = f"[ $SLURM_PROCID = 0 ] || exit 0; {typed}"  # a user types into the first task's shell
    shell = f"srun {flags} --pty bash --norc -i -c {shlex.quote(typed + '; exit $?')}"
    result = sh(*slurm, "script", "-qec", shell, "/dev/null", stdin=-1)
    assert stored(out) == large[1] and "2 ranks" in result.stdout and "3 on 1 host" in result.stdout


def test_the_script_uses_the_whole_allocation(job, slurm, tmp_path, out):
    submit = "sbatch", "--wait", "--nodes", 1, "--exclusive", "-o", tmp_path / "log"
    sh(*slurm, *submit, ROOT / "slurm" / "encode.sbatch", *job[0])
    assert stored(out) == job[1] and "16 ranks" in (tmp_path / "log").read_text()


def test_srun_as_the_launcher_uses_the_whole_allocation(job, slurm, tmp_path, out):
    submit = "sbatch", "--wait", "--nodes", 1, "--exclusive", "-o", tmp_path / "log"
    launcher = "DIST_PREP_LAUNCHER=srun --mpi=pmi2"
    sh(*slurm, launcher, *submit, ROOT / "slurm" / "encode.sbatch", *job[0])
    assert stored(out) == job[1] and "16 ranks" in (tmp_path / "log").read_text()


@pytest.mark.parametrize(("flags", "asked"), [([], "CPU=1500M"), (["--mem-per-cpu=1G"], "CPU=1G")])
def test_a_script_asks_for_memory_unless_the_user_does(slurm, flags, asked):
    script = ROOT / "slurm" / "shuffle.sbatch"
    number = sh(*slurm, "sbatch", "--parsable", "--hold", *flags, script).stdout.strip()
    state = sh(*slurm, "scontrol", "show", "job", number).stdout
    sh(*slurm, "scancel", number)
    assert f"MinMemory{asked}" in state


def test_an_arrays_task_requeues_only_itself(slurm, tmp_path):
    (stub := tmp_path / "launch").write_text(
        f"#!/bin/sh\ntouch {tmp_path}/$SLURM_JOB_ID\nexec sleep 60\n"
    )
    stub.chmod(0o755)
    submit = "sbatch", "--parsable", "--array=0-1", "-n", 1, "-o", tmp_path / "log"
    script = ROOT / "slurm" / "index.sbatch"
    array = sh(*slurm, f"DIST_PREP_LAUNCHER={stub}", *submit, script).stdout.strip()
    until(lambda: len(list(tmp_path.glob("[0-9]*"))) == 2)

    def state(task):
        return sh(*slurm, "scontrol", "show", "job", f"{array}_{task}").stdout

    assert state(1).startswith(f"JobId={array} ")  # the last task has the array's own id
    sh(*slurm, "scancel", "--batch", "--signal=USR1", f"{array}_1")
    until(lambda: "Restarts=1" in state(1), 30)
    other = state(0)
    sh(*slurm, "scancel", array)
    assert "Restarts=0" in other and "JobState=RUNNING" in other


def test_the_chain_of_three_jobs(job, slurm, tmp_path, out):
    source = job[0][0]
    sh(*slurm, ROOT / "slurm" / "chain.sh", source, out, MISTRAL, "-n", 2, "-o", tmp_path / "log")
    until(lambda: Path(f"{out}.idx").exists() and not Path(f"{out}.work").exists())
    assert stored(out, [".bin"])[".bin"] == job[1][".bin"]


def test_check_on_three_hosts(hosts, tmp_path):
    shared = sh(*hosts, "dist-prep", "check", tmp_path).stdout
    assert (
        "6 on 3 host(s)" in shared
        and "every rank sees it" in shared
        and "hold across hosts" in shared
    )
    assert (
        "not seen by host2 (2), host3 (2)"
        in sh(*hosts, "dist-prep", "check", tmp_path / "scratch").stdout
    )
    alone = sh(*hosts, "dist-prep", "check", env=OPEN_MPI_LIBRARY, code="fail").stderr
    assert all(f"rank {n} on host{n // 2 + 1} started as a singleton" in alone for n in range(6))


def test_appended_chats_in_shards_survive_a_requeue(slurm, tmp_path):
    write_inputs(tmp_path)
    flags = ["--tokenizer", MISTRAL, "--chat", "messages", "--chat-template", tmp_path / "t.jinja"]
    flags += ["--dedup", "--append", "--shard-input", "300K", "--on-error", "skip"]
    for name in ("clean", "theirs"):
        tool("encode", tmp_path / "old.jsonl", "-o", tmp_path / name / "x", *flags)
    inputs = [tmp_path / "old.jsonl", tmp_path / "new.jsonl"]
    tool("encode", *inputs, "-o", tmp_path / "clean" / "x", *flags)
    run_with_a_requeue(slurm, tmp_path, [*inputs, "-o", tmp_path / "theirs" / "x", *flags])
    assert files(tmp_path / "theirs" / "x") == files(tmp_path / "clean" / "x")
