"""One contract for every communicator, and the same bytes from each."""

import time

import numpy as np
import pytest

from dist_prep import DistPrepError, encode
from dist_prep.cluster import shared
from dist_prep.cluster.phase import Phase, on_root
from tests.helpers import BIN, MISTRAL, launcher, on_ranks, sh, stored, tool


def torchrun(ranks):
    return [BIN / "torchrun", "--standalone", "--nproc-per-node", ranks, "--no-python"]


def contract(comm):
    rank, size = comm.rank, comm.size
    assert comm.reduce([[1, rank], [2**40, -1]]).tolist() == [
        [size, sum(range(size))],
        [size << 40, -size],
    ]
    assert comm.reduce([rank, -rank], "max").tolist() == [size - 1, 0]
    assert comm.reduce([2**63 - 1]).view(np.uint64)[0] == size * (2**63 - 1) % 2**64
    assert comm.exclusive_sum([2**33, rank]).tolist() == [rank << 33, sum(range(rank))]
    assert comm.broadcast({"big": bytes([rank]) * 3_000_000}) == {"big": bytes(3_000_000)}
    assert comm.gather("x" * rank) == ([] if rank else ["x" * n for n in range(size)])
    assert sum(comm.broadcast(comm.gather(list(comm.share(7)))), []) == list(range(7))  # noqa: RUF017

    def message(source, target):
        return np.full((source + target) % 3 * 700_000, source, np.uint8)

    arrived = comm.exchange({to: message(rank, to) for to in range(size)}, range(size))
    assert all(np.array_equal(arrived[n], message(n, rank)) for n in range(size))
    (passed,) = comm.exchange({(rank + 1) % size: np.array([rank], np.uint8)}, [(rank - 1) % size])
    assert passed.tolist() == [(rank - 1) % size]

    with pytest.raises(DistPrepError, match="the last rank"), Phase(comm, "endless") as phase:
        while rank < size - 1:
            phase.tick(1)
            time.sleep(0.001)
        raise DistPrepError("the last rank failed")
    with pytest.raises(DistPrepError, match="stopped"), Phase(comm, "signalled"):
        comm.stopping = rank == 0
    comm.stopping = False

    busy = time.process_time()
    assert on_root(comm, "waiting", lambda: time.sleep(1) or rank) == 0
    return time.process_time() - busy


@pytest.mark.parametrize(
    ("ranks", "launch"), [(1, None), (3, launcher(3)), (3, torchrun(3))], ids=["one", "mpi", "gloo"]
)
def test_contract_and_no_spinning(ranks, launch):
    assert max(on_ranks(ranks, contract, launch=launch)) < 0.3  # CPU seconds in 1 s of waiting


@pytest.mark.slow
def test_torchrun_gives_the_same_bytes(corpus, out):
    encode(corpus, f"{out}1", tokenizer=MISTRAL, shuffle=True)
    flags = ["--tokenizer", MISTRAL, "--shuffle", "--merge", "serial", "--index-dir", out.parent]
    result = sh(*torchrun(2), BIN / "dist-prep", "encode", corpus, "-o", out, *flags)
    assert stored(out) == stored(f"{out}1") and "2 ranks" in result.stdout


@pytest.mark.slow
def test_32_ranks(corpus, out):
    encode(corpus, f"{out}1", tokenizer=MISTRAL, shuffle=True, index_dir=out.parent)
    tool("encode", corpus, "-o", out, "--tokenizer", MISTRAL, "--shuffle", ranks=32)
    assert stored(out) == stored(f"{out}1")


def writers_of_a_serial_merge(comm, corpus, out):
    writes, write = [], shared.SharedWriter._put
    shared.SharedWriter._put = lambda *args, **named: writes.append(1) or write(*args, **named)
    encode(
        corpus,
        out,
        tokenizer=MISTRAL,
        comm=comm,
        merge="serial",
        scratch=out.parent / str(comm.rank),
    )
    return bool(writes)


def test_the_serial_merge_has_one_writer(corpus, out):
    encode(corpus, f"{out}1", tokenizer=MISTRAL)
    assert on_ranks(6, writers_of_a_serial_merge, corpus, out) == [True, *[False] * 5]
    assert stored(out) == stored(f"{out}1")


def test_nfs_is_told_from_the_mount_table(tmp_path):
    table = "/dev/a / ext4 rw\nserver:/x /my\\040data nfs4 rw\nt /my\\040data/local tmpfs rw\n"
    (tmp_path / "mounts").write_text(table)
    paths = ["/my data/out", "/my data/local/out", "/my database", "/"]
    assert [shared.on_nfs(path, tmp_path / "mounts") for path in paths] == [
        True,
        False,
        False,
        False,
    ]
