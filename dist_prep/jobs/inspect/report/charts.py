"""The report's charts, as SVG to stand inside its page."""

import io
from collections.abc import Sequence
from typing import Any

from markupsafe import Markup

from dist_prep.errors import require

_BLUE, _ORANGE, _GREY = "#2f6db5", "#d9822b", "#5b6472"
_WIDTH = 5.4  # inches; narrow enough to be read on a phone
_LONGEST_LABEL = 30
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "report",
    "text.parse_math": False,
    "font.size": 10,
    **dict.fromkeys(("axes.spines.top", "axes.spines.right"), False),
    **dict.fromkeys(("axes.edgecolor", "axes.labelcolor", "xtick.color", "ytick.color"), _GREY),
}


def drawing() -> Any:
    """A context, in which to draw."""
    return require("matplotlib", "plot", "report").rc_context(_STYLE)


def _axes(height: float) -> Any:
    figure = require("matplotlib.figure", "plot", "report").Figure
    return figure((_WIDTH, height), layout="constrained").add_subplot()


def _svg(axes: Any) -> Markup:
    """matplotlib has escaped all the text in it."""
    nothing = dict.fromkeys(("Creator", "Date", "Format", "Type"))
    axes.figure.savefig(text := io.StringIO(), format="svg", transparent=True, metadata=nothing)
    return Markup(text.getvalue()[text.getvalue().index("<svg") :])


def funnel_chart(rows: Sequence[dict[str, Any]]) -> Markup:
    """Each bar has the records that a reason left, and then those that it removed."""
    axes, places = _axes(0.6 + 0.26 * len(rows)), range(len(rows))
    removed = [each["records"] for each in rows[:-1]] + [0]
    left = [sum(each["records"] for each in rows[at + 1 :] or rows[-1:]) for at in places]
    axes.barh(places, left, color=_BLUE)
    axes.barh(places, removed, left=left, color=_ORANGE)
    labels = (ascii(each["reason"])[1:-1] for each in rows)
    axes.set_yticks(
        places, [e if len(e) <= _LONGEST_LABEL else e[: _LONGEST_LABEL - 3] + "..." for e in labels]
    )
    axes.set(xlabel="records left (blue) and removed (orange)", ylim=(len(rows) - 0.4, -0.6))
    axes.locator_params("x", nbins=4, integer=True)
    return _svg(axes)


def histogram(bins: Sequence[dict[str, Any]], name: str, *, doubling: bool = False) -> Markup:
    axes = _axes(2.3)
    edges = [*(each["from"] for each in bins), bins[-1]["to"] + doubling]
    axes.stairs([each["documents"] for each in bins], edges, fill=True, color=_BLUE)
    if doubling:
        axes.set_xscale("symlog", base=2, linthresh=1)
        axes.set_xticks(edges[:: len(edges) // 7 + 1])
        axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.set(xlabel=ascii(name)[1:-1], ylabel="documents")
    axes.locator_params("y", nbins=4, integer=True)
    return _svg(axes)
