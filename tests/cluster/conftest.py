"""A real Slurm, three hosts and a small disk, all on this machine and all private to the tests."""

import os
import shutil
import signal
import socket
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pytest

from dist_prep import encode
from tests.helpers import MISTRAL, real_texts, sh, stored, write_jsonl

SLURM_CONF = """\
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
KillWait=5
NodeName={host} NodeAddr=127.0.0.1 CPUs=16 RealMemory=32000
PartitionName=all Nodes=ALL Default=YES
"""


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.3)


def ip(namespace, *lines):
    for line in lines:
        sh("ip", "-n", namespace, *line.split())


@contextmanager
def namespace(label):
    name = f"dp{os.getpid()}{label}"
    sh("ip", "netns", "add", name)
    try:
        ip(name, "link set lo up")
        yield name
    finally:
        for pid in sh("ip", "netns", "pids", name).stdout.split():  # all were started here
            with suppress(ProcessLookupError):
                os.kill(int(pid), signal.SIGKILL)
        sh("ip", "netns", "del", name)


@pytest.fixture
def job(tmp_path, out):
    """(the arguments of a shuffled encode, the bytes that one process writes)."""
    source = write_jsonl(tmp_path / "in" / "data.jsonl", real_texts(1500))
    encode(source, tmp_path / "clean", tokenizer=MISTRAL, shuffle=True, index_dir=tmp_path)
    arguments = [source, "-o", out, "--tokenizer", MISTRAL, "--shuffle", "--memory", "1M"]
    return arguments, stored(tmp_path / "clean")


@pytest.fixture(scope="module")
def slurm():
    """The words that put a command on the cluster's network."""
    folder = Path(tempfile.mkdtemp())  # munge wants a short path that all may search
    folder.chmod(0o755)
    (folder / "spool").mkdir()
    host = socket.gethostname().split(".")[0]
    (folder / "slurm.conf").write_text(SLURM_CONF.format(host=host, folder=folder))
    (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
    with namespace("slurm") as name:
        # Slurm resolves no address, not even loopback, unless there is another.
        ip(name, "link add end0 type veth peer name end1", "addr add 10.78.0.1/24 dev end0")
        ip(name, "link set end0 up", "link set end1 up")
        inside = ["ip", "netns", "exec", name, "env", f"SLURM_CONF={folder}/slurm.conf"]
        sh("mungekey", "--create", "--keyfile", folder / "munge.key")
        files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "log", "seed")]
        for daemon in (
            ["munged", f"--socket={folder}/munge.socket", *files],
            ["slurmctld"],
            ["slurmd"],
        ):
            sh(*inside, *daemon, stdout=None, stderr=None)
        until(lambda: "idle\n" in sh(*inside, "sinfo", "-ho", "%t", code=None).stdout)
        yield inside
    shutil.rmtree(folder)


@pytest.fixture
def hosts(tmp_path):
    """mpiexec for 2 ranks on each of 3 hosts. Each sees its own `private-N` as `scratch`."""
    (tmp_path / "scratch").mkdir()
    with ExitStack() as stack:
        switch = stack.enter_context(namespace("switch"))
        ip(switch, "link add hub type bridge", "addr add 10.77.0.254/24 dev hub", "link set hub up")
        for n in (1, 2, 3):
            host = stack.enter_context(namespace(f"host{n}"))
            ip(switch, f"link add port{n} type veth peer name eth0 netns {host}")
            ip(switch, f"link set port{n} master hub up")
            ip(host, f"addr add 10.77.0.{n}/24 dev eth0", "link set eth0 up")
            (tmp_path / f"private-{n}").mkdir()
        (ssh := tmp_path / "ssh").write_text(
            '#!/bin/sh\nwhile [ "${1#-}" != "$1" ]; do shift; done\nn=${1##*.}; shift\n'
            f'exec ip netns exec {host[:-1]}$n unshare -u sh -c "hostname host$n; '
            f'mount --bind {tmp_path}/private-$n {tmp_path}/scratch; $*"\n'
        )
        ssh.chmod(0o755)
        start = ["ip", "netns", "exec", switch, "env", "UCX_TLS=tcp,self", "mpiexec"]
        start += ["-launcher", "ssh", "-launcher-exec", ssh, "-localhost", "10.77.0.254"]
        yield [*start, "-hosts", "10.77.0.1,10.77.0.2,10.77.0.3", "-ppn", 2, "-n", 6]


@pytest.fixture
def small_disk(tmp_path):
    """(a tmpfs, a function that leaves it just so many bytes free)."""
    (folder := tmp_path / "disk").mkdir()
    sh("mount", "-t", "tmpfs", "-o", "size=64m", "small", folder)

    def leave(free):
        size = shutil.disk_usage(folder).used + max(free, 4096)
        sh("mount", "-o", f"remount,size={size}", folder)

    yield folder, leave
    sh("umount", "--lazy", folder)
