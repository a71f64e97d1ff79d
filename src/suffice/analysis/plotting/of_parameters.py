"""Figures of the parameters' draws."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from suffice.analysis.estimates.priors import Marginal
from suffice.analysis.plotting.canvas import INTERVAL, intervals, literal, panels
from suffice.expr.arrays import Array

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_TRUTH: dict[str, Any] = {"color": "crimson", "zorder": 5, "label": "truth"}
_WIDEST_PRIOR = 15  # Times the posterior. The whole of a wider one would squeeze that to a line.


def _histogram(draws: Array) -> tuple[Array, Array]:
    """Heights of up to 1, and the edges."""
    low, high = np.quantile(draws, [0.001, 0.999])
    edges = np.linspace(low, max(high, np.nextafter(low, np.inf)), 41)
    counts = np.histogram(draws, edges)[0]
    return counts / counts.max(), edges


def posterior(terms: Mapping[str, Mapping[str, Array]], truth: Mapping[str, float]) -> Figure:
    """Each term has the draws of each of its labels."""
    tallest = max(map(len, terms.values()))
    figure, every = panels(len(terms), 1.3 + 0.35 * tallest, columns=2)
    for axes, (name, labelled) in zip(every, terms.items(), strict=True):
        for k, (label, draws) in enumerate(labelled.items()):
            heights, edges = _histogram(draws)
            axes.stairs(
                0.85 * heights - k, edges, baseline=-k, fill=True, alpha=0.75, color=f"C{k}"
            )
            if label in truth:
                axes.plot(truth[label], -k, "D", markersize=5, **_TRUTH)
        ends = np.quantile(list(labelled.values()), INTERVAL, axis=1).T
        intervals(axes, ends, -np.arange(len(ends)))
        levels = [literal(label.removeprefix(name)[1:-1]) for label in labelled]
        axes.set_yticks(-np.arange(len(levels)), levels)
        axes.set(title=literal(name), ylim=(0.75 - len(levels), 1))
        axes.locator_params(axis="x", nbins=4)
    return figure


def prior(marginals: Mapping[str, Marginal], truth: Mapping[str, float]) -> Figure:
    """Each density is scaled to fill its panel, so a prior that has little say is level."""
    figure, every = panels(len(marginals), 1.6, columns=3)
    for axes, (label, marginal) in zip(every, marginals.items(), strict=True):
        (heights, edges), drawn = _histogram(marginal.draws), marginal.sample(1_000)
        ends = edges[[0, -1]] + np.ptp(edges) * np.array([-0.5, 0.5])
        both = np.r_[ends, np.quantile(drawn, [0.02, 0.98]) if len(drawn) else []]
        ends = both if np.ptp(both) < _WIDEST_PRIOR * np.ptp(edges) else ends
        points = np.linspace(ends.min(), ends.max(), 200)
        logs = marginal.log_density(points)
        inside = np.isfinite(logs)
        curve = np.exp(logs[inside] - logs[inside].max(initial=-np.inf))
        bars = axes.stairs(heights, edges, fill=True, alpha=0.75)
        (line,) = axes.plot(points[inside], curve, color="C1")
        if label in truth and not marginal.is_shifted:
            axes.plot(truth[label], 0, "D", markersize=5, clip_on=False, **_TRUTH)
        axes.set_title(literal(f"{label}, centred" if marginal.is_shifted else label), size=10, y=1)
        axes.set(yticks=[], ylim=(0, 1.08))
        axes.spines["left"].set_visible(False)
        axes.locator_params(axis="x", nbins=3)
    figure.set_figheight(figure.get_figheight() + 0.3)
    names = ["posterior", "prior"]
    figure.legend([bars, line], names, loc="outside upper right", ncols=2, frameon=False)
    return figure


def forest(labels: Sequence[str], values: Array, truth: Mapping[str, float], prob: float) -> Figure:
    figure, (axes,) = panels(1, 0.6 + 0.22 * len(labels))
    draws, heights = values.reshape(-1, len(labels)), -np.arange(len(labels))
    inner = min(0.5, prob / 2)
    ends = np.quantile(draws, (1 + np.array([-prob, -inner, 0, inner, prob])) / 2, axis=0).T
    ends[:, 2] = draws.mean(axis=0)
    intervals(axes, ends, heights, "C0")
    for label, height in zip(labels, heights, strict=True):
        if label in truth:
            axes.plot(truth[label], height, "D", markersize=4, **_TRUTH)
    if axes.get_xlim()[0] < 0 < axes.get_xlim()[1]:
        axes.axvline(0, color="0.75", linewidth=0.8, zorder=0)
    axes.set_yticks(heights, list(map(literal, labels)))
    axes.set_ylim(0.4 - len(labels), 0.6)
    return figure


def trace(labels: Sequence[str], values: Array, diverging: Array | None) -> Figure:
    figure, every = panels(len(labels), 1.4, columns=2)
    for k, (axes, label) in enumerate(zip(every, labels, strict=True)):
        axes.plot(values[:, :, k].T, linewidth=0.5, alpha=0.8, rasterized=True)
        if diverging is not None and diverging.any():
            at = np.flatnonzero(diverging.any(axis=0))
            axes.plot(at, 0 * at, "k|", transform=axes.get_xaxis_transform())
        axes.set_title(literal(label), size=10, y=1)
        axes.locator_params(nbins=3)
    return figure


def losses(values: Array) -> Figure:
    figure, (axes,) = panels(1, 3.0)
    axes.plot(np.arange(1, len(values) + 1), values, linewidth=0.8)
    axes.set(xlabel="step", ylabel="negative ELBO")
    return figure
