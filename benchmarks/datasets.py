"""Export, merge and verify."""

import shutil

from benchmarks.common import (
    CORPUS,
    LARGE,
    ROUNDS,
    WORK,
    compare,
    encode,
    first_bytes,
    in_turn,
    note,
    peak,
    phase_seconds,
    run,
    tenfold,
    tool,
)
from benchmarks.large import GPT2


def finished():
    """one rank, start-up aside, against cp and sync of the .bin; for verify, against cp alone"""
    web, copy, peaks = WORK / "out", WORK / "copy", {}
    commands = {
        kind: ["export", web, "--format", kind, "-o", copy / "x"]
        for kind in ("lit", "nanotron", "llmc", "olmo")
    }
    commands |= {"merge": ["merge", web, "-o", copy / "x"], "verify": ["verify", web]}

    def afresh(work):
        shutil.rmtree(copy, ignore_errors=True)
        copy.mkdir()
        return work()

    def ours(name):
        result = afresh(lambda: tool(*commands[name], ranks=1))
        peaks[name] = [*peaks.get(name, []), result.peak_mb]
        return phase_seconds(result.output)

    def cp(name):
        sync = "" if name == "verify" else f' && sync "{copy}/x"'
        return afresh(lambda: run("sh", "-c", f'cp --reflink=never "{web}.bin" "{copy}/x"{sync}'))

    encode(CORPUS)
    for name in commands:
        results = in_turn(5, ours=lambda n=name: ours(n), cp=lambda n=name: cp(n))
        compare(name, *results.values(), web.with_suffix(".bin").stat().st_size)
    encode(tenfold())
    for name in commands:
        ours(name)
        note(
            f"{name}, peak memory; with ten times as much",
            f"{peaks[name][0]:.0f} MB; {peaks[name][-1]:.0f} MB",
        )


def as_input():
    """choosing from a dataset, and exporting its text, against encoding the large corpus again"""
    child = WORK / "child"

    def afresh(*command):
        shutil.rmtree(child, ignore_errors=True)
        return tool(*command)

    def on(source, rounds):
        return in_turn(
            rounds,
            raw=lambda: encode(source, "--keep", "id", tokenizer=GPT2),
            where=lambda: afresh("encode", WORK / "out", "-o", child / "x", "--where", "id % 10"),
            export=lambda: afresh("export", WORK / "out", "--format", "jsonl", "-o", child),
        )

    tenth, whole = on(first_bytes(LARGE.stat().st_size // 10), 1), on(LARGE, ROUNDS)
    for name in "where", "export":
        times = ([each.user_seconds for each in whole[side]] for side in (name, "raw"))
        compare(f"{name}, in user CPU time", *times)
        note(
            "a rank's memory; on a tenth", f"{peak(whole[name]):.0f} MB; {peak(tenth[name]):.0f} MB"
        )


BENCHMARKS = [finished, as_input]
