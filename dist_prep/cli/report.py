"""The lines of the commands' reports."""

import os

from dist_prep.cli.terminal import one_line


def shown(path: str) -> str:
    return one_line(path if "://" in path else min(path, os.path.relpath(path), key=len))


def row(label: str, value: object) -> str:
    return f"  {label:<10} {value:,}" if isinstance(value, int) else f"  {label:<10} {value}"


def by_reason(counts: dict[str, int]) -> str:
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in counts.items())
    return f"{sum(counts.values()):,}" + (f" ({one_line(reasons)})" if counts else "")


def timing(seconds: dict[str, float]) -> str:
    main = ("index", "count", "encode", "shuffle", "merge", "write", "verify")
    phases = [
        f"{name} {value:.2f}"
        for name, value in seconds.items()
        if name != "total" and (name in main or value >= 0.05)
    ]
    return row("time", f"{seconds['total']:.2f} s ({', '.join(phases)})")


def table(rows: list[list[str]]) -> list[str]:
    """The first column stands to the left, and the others to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    aligned = ([first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])] for first, *rest in rows)
    return [one_line("  ".join(cells)) for cells in aligned]
