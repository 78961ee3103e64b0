"""Draws docs/speed.svg from the table of peers in docs/performance.md, where the figures stand."""

import re

import matplotlib
from matplotlib.figure import Figure

from benchmarks.common import ROOT

page = (ROOT / "docs" / "performance.md").read_text().partition("## Against the peers")[2]
rows = re.findall(r"^\| (\S+) \| ([^|]+) \| ([\d.]+) \|", page.partition("\n## ")[0], re.M)
groups = list(dict.fromkeys(group for group, _, _ in rows))

matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "speed", "font.size": 10})
figure = Figure((7.5, 4), layout="constrained")
for axes, group in zip(figure.subplots(len(groups), sharex=True), groups, strict=True):
    names, rates = zip(*((name, float(rate)) for g, name, rate in rows if g == group), strict=True)
    colours = ["#1f6feb" if name.startswith("dist_prep") else "#aab2bd" for name in names]
    axes.bar_label(axes.barh(names, rates, color=colours), padding=3)
    axes.set_title(f"{group} tokenizer", loc="left", fontweight="bold", fontsize=10)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
axes.set_xlabel("MB of JSONL a second on 2 cores, whole command (measured)")
figure.savefig(ROOT / "docs" / "speed.svg", metadata={"Date": None, "Creator": None})
