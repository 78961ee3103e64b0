"""What two cores cannot time, shown by counting; and a projection from the counts."""

import json
import sys
import time
import tracemalloc
from pathlib import Path

import numpy as np

from benchmarks.common import BIN, CORPUS, WORK, derived, encode, note, phase_seconds, run
from dist_prep.cluster.exchange import Route, round_bytes
from dist_prep.inputs.chunks import cut_chunks
from dist_prep.inputs.file_formats import JSONL, ZSTD

PUBLISHED = {8: 264, 16: 512, 32: 848, 64: 1594}  # MB/s by nodes, without the merge


def unequal_files():
    """The corpus in 2,000 files, of which the k-th holds a share of 1/k^1.5."""

    def write(folder):
        folder.mkdir()
        lines = CORPUS.read_bytes().split(b"\n")[:-1]
        shares = np.random.default_rng(0).permutation(np.arange(1, 2001) ** -1.5)
        ends = (shares.cumsum() / shares.sum() * (len(lines) - 2000)).astype(int) + np.arange(
            1, 2001
        )
        for n, (start, stop) in enumerate(zip([0, *ends], ends, strict=False)):
            (folder / f"{n:04}.jsonl").write_bytes(b"\n".join(lines[start:stop]))

    return derived("unequal", write)


def counts():
    """the most that any rank had, index included; work is the largest share over the mean"""
    cases = [("one file", CORPUS, [], (2, 8, 64)), ("2,000 files", unequal_files(), [], (2, 8, 64))]
    for label, source, flags, sizes in [*cases, ("shuffled", CORPUS, ["--shuffle"], (8, 64))]:
        for ranks in sizes:
            for index in [Path(f"{source}.idx"), *source.glob("*.idx")]:
                index.unlink(missing_ok=True)
            command = [sys.executable, "-m", "benchmarks.counted", source, WORK / "out", *flags]
            each = json.loads(run(BIN / "mpiexec", "-n", ranks, *command).output)
            most = {name: max(rank.get(name, 0) for rank in each) for name in each[0]}
            work = most["work"] * ranks / sum(rank.get("work", 0) for rank in each)
            text = (
                f"{most['collectives']} collectives, {most['beats']} beats, "
                f"{most['sent'] / 1e3:,.0f} kB, "
                f"{most['opens']:,} opens ({sum(rank['opens'] for rank in each):,} in all), "
                f"{most['peak'] / 1e6:.0f} MB, work {work:.2f}"
            )
            if flags:
                size = most["shuffled"] / most["messages"] / 1e3
                text += f", {most['messages']} messages of {size:,.0f} kB"
            note(f"{label}, {ranks} ranks", text)


def planning():
    """the real planning code, for 100 TB on 10,000 ranks"""
    shares = np.random.default_rng(0).lognormal(0, 2, 10**6)
    many = (shares / shares.sum() * 1e14).astype(np.int64)
    for label, sizes, kind in [
        ("one file", np.array([10**14]), JSONL),
        ("a million unequal files", many, JSONL),
        ("the same in zstd", many // 4, ZSTD),
    ]:
        tracemalloc.start()
        started = time.perf_counter()
        shapes = (np.full(len(sizes), each) for each in (kind.expansion, kind.access == "stream"))
        plan = cut_chunks(sizes, *shapes)
        plan.deal(plan.everything, 5_000, 10_000)
        seconds, peak = time.perf_counter() - started, tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        shares = (plan.deal(plan.everything, rank, 10_000) for rank in range(0, 10_000, 50))
        work = np.array(
            [(plan.weights / plan.counts)[plan.input_of(each)].sum() for each in shares]
        )
        figures = f"{seconds:.2f} s, {peak / 1e6:.0f} MB, {len(plan):,} chunks"
        note(label, f"{figures}, work {work.max() * 10_000 / plan.weights.sum():.2f}")
    width = Route(0, 10_000).width
    note(
        "the shuffle at --memory 1G",
        f"{2 * width} messages of {round_bytes(10_000, 1 << 30) // width / 1e3:.0f} kB a round",
    )


def projection():
    """PROJECTED, not measured: 1.2 TB on nodes of 40 ranks, at 1 GB/s a node and 20 GB/s in all"""
    report, size = encode(CORPUS).output, CORPUS.stat().st_size
    rate = size / 2 / phase_seconds(report, "encode")
    written = (WORK / "out.bin").stat().st_size / size
    note(
        "measured here",
        f"{rate / 1e6:.0f} MB/s a rank while encoding; output {written:.2f} of the input",
    )
    for nodes, published in PUBLISHED.items():
        disk = min(nodes * 1e9, 20e9)
        # Encoding reads the input and writes parts. The merge reads those, writes the output
        # and reads that back. Nothing is taken to stay in a cache.
        encoding = max(1.2e12 / (40 * nodes * rate), 1.2e12 * (1 + written) / disk)
        total = encoding + 3 * 1.2e12 * written / disk + 30
        direct = encoding + 30  # --shard-input writes the output in place of the parts
        note(
            f"{nodes} nodes",
            f"{total / 60:.1f} min, {1.2e6 / total:,.0f} MB/s; with --shard-input "
            f"{direct / 60:.1f} min, {1.2e6 / direct:,.0f} MB/s (published: {published:,})",
        )


BENCHMARKS = [counts, planning, projection]
