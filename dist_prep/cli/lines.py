"""The lines of the commands' reports."""

import os
import sys

from dist_prep.cli.terminal import one_line

TYPE_CHECKING = False  # importing `typing` would slow `--help`
if TYPE_CHECKING:
    from typing import Any

_BAR, _REASONS_IN_A_LINE = 40, 8


def shown(path: str) -> str:
    return one_line(path if "://" in path else min(path, os.path.relpath(path), key=len))


def row(label: str, value: object) -> str:
    return f"  {label:<10} {value:,}" if isinstance(value, int) else f"  {label:<10} {value}"


def by_reason(counts: dict[str, int]) -> str:
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in counts.items())
    reasons = reasons if len(counts) <= _REASONS_IN_A_LINE else f"for {len(counts)} reasons"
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


def bars(bins: list[tuple[str, int]]) -> list[str]:
    most = max((count for _, count in bins), default=1)
    block = "\u2588" if "utf" in (sys.stdout.encoding or "").lower() else "#"
    return [f"  {label:>17} {block * -(-_BAR * n // most):<{_BAR}} {n:,}" for label, n in bins]


def _number(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"


def quantile_table(heading: str, named: dict[str, dict[str, float]]) -> list[str]:
    rows = [[name, *(_number(value) for value in each.values())] for name, each in named.items()]
    return table([[heading, *next(iter(named.values()))], *rows]) if named else []


def funnel_table(funnel: "list[dict[str, Any]]") -> list[str]:
    """Nothing if all records were kept."""
    records, size = (sum(each[name] for each in funnel) for name in ("records", "bytes"))
    rows = [["removed by", "records", "share", *(["MB", "share"] if size else [])]]
    for each in funnel:
        rows.append(
            [each["reason"], f"{each['records']:,}", f"{each['records'] / max(records, 1):.1%}"]
        )
        rows[-1] += [f"{each['bytes'] / 1e6:,.2f}", f"{each['bytes'] / size:.1%}"] if size else []
    return ["", *("  " + line for line in table(rows))] if len(funnel) > 1 else []
