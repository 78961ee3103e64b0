"""The shuffle, against GNU shuf and against not shuffling."""

from benchmarks.common import (
    CORPUS,
    WORK,
    compare,
    encode,
    in_turn,
    note,
    peak,
    run,
    short_records,
    tenfold,
    tool,
)


def shuffle():
    """2 ranks with --memory 128M against shuf, which holds the file in memory; both synced"""
    out = WORK / "shuffled.jsonl"
    for label, source in [("2.7 GB", tenfold()), ("100-byte records", short_records())]:

        def ours(source=source):
            for old in (out, out.with_suffix(".jsonl.idx"), source.with_suffix(".jsonl.idx")):
                old.unlink(missing_ok=True)
            return tool("shuffle", source, "-o", out, "--memory", "128M")

        def shuf(source=source):
            out.unlink()
            return run("sh", "-c", f'shuf "{source}" -o "{out}" && sync "{out}"')

        results = in_turn(ours=ours, shuf=shuf)
        compare(f"{label} (0.5x is twice its time)", *results.values(), source.stat().st_size)
        note(
            f"{label}, peak memory",
            f"{peak(results['ours']):.0f} MB vs {peak(results['shuf']):.0f} MB",
        )
    results = in_turn(5, ours=lambda: encode(CORPUS, "--shuffle"), plain=lambda: encode(CORPUS))
    compare("encode --shuffle against encode (0.67x is 1.5x its time)", *results.values())


BENCHMARKS = [shuffle]
