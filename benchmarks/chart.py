"""The README's charts. Run this to draw the second from the tables on the page."""

import re
from collections.abc import Mapping, Sequence

from matplotlib.figure import Figure
from page import DOCS

STYLES = ("#8c8c8c", "o"), ("#e08a1e", "s"), ("#1f5fbf", "D")
PEERS = "glum|bam|lmer|coxph|GPBoost"
LINE = re.compile(rf"(?m)^\| (.+?) \|.* `?({PEERS})`? [\d.]+ s.*? ([\d.]+)× ")


def draw(models: Sequence[str], series: Mapping[str, Sequence[float]]) -> None:
    figure = Figure(figsize=(8, 3.9), layout="constrained")
    axes = figure.subplots()
    spans = list(zip(*series.values(), strict=True))
    axes.hlines(models, list(map(min, spans)), list(map(max, spans)), color="#dddddd", zorder=0)
    for (label, rates), (colour, marker) in zip(series.items(), STYLES, strict=True):
        axes.scatter(rates, models, label=label, color=colour, marker=marker)
    axes.set(xscale="log", xlabel="Effective draws a second, for the slowest parameter")
    axes.xaxis.set_major_formatter("{x:,g}")
    axes.invert_yaxis()
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.tick_params(axis="y", length=0)
    figure.legend(loc="outside upper center", ncols=3, frameon=False, fontsize=8.5, handletextpad=0)
    figure.savefig(DOCS / "img" / "speed.png", dpi=110)


def draw_ratios() -> None:
    """Every line of a table that has a peer's point estimate."""
    lines = LINE.findall((DOCS / "benchmarks.md").read_text())
    ratios = {f"{model} ({peer})": float(ratio) for model, peer, ratio in lines}
    models = sorted(ratios, key=ratios.get)
    ends = [ratios[model] for model in models]
    figure = Figure(figsize=(8, 0.9 + 0.22 * len(models)), layout="constrained")
    axes = figure.subplots()
    axes.axvline(1, color="#8c8c8c", linewidth=0.8)
    axes.hlines(models, 1, ends, color="#dddddd", zorder=0)
    axes.scatter(ends, models, color=[STYLES[2 if end <= 1 else 1][0] for end in ends])
    axes.set(xscale="log", xlabel="Time of our whole posterior, over the peer's point estimate")
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.invert_yaxis()
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.tick_params(axis="y", length=0, labelsize=8.5)
    figure.savefig(DOCS / "img" / "ratios.png", dpi=110)


if __name__ == "__main__":
    draw_ratios()
