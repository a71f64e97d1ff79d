"""Figures of the responses, beside what the model expects of them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from suffice.analysis.checks.survival import Survival
from suffice.analysis.checks.validation import Validation
from suffice.analysis.plotting.canvas import intervals, legend, literal, panels
from suffice.analysis.plotting.histograms import Bins, Densities
from suffice.expr.arrays import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_STEPS = 500
_GUIDE: dict[str, Any] = {"color": "0.6", "linewidth": 0.8, "zorder": 0}


def _name_categories(axes: Axes, bins: Bins) -> None:
    if bins.categories:
        axes.set_xticks(bins.centres, list(map(literal, bins.categories)))
    elif bins.edges[0] % 1 == 0.5:
        axes.locator_params(axis="x", integer=True)


def data(name: str, bins: Bins, groups: Mapping[str, tuple[Array, Array]]) -> Figure:
    """Each group has its counts and its INTERVAL."""
    figure, (axes,) = panels(1, 1.6 + 0.6 * len(groups))
    for k, (counts, ends) in enumerate(groups.values()):
        heights = 0.85 * counts / (counts.max() or 1)
        axes.stairs(heights - k, bins.edges, baseline=-k, fill=True, alpha=0.75, color=f"C{k}")
        if not bins.categories:
            intervals(axes, ends[None], np.array([-k]))
    axes.set_yticks(-np.arange(len(groups)), list(map(literal, groups)))
    axes.set(xlabel=literal(name), ylim=(0.8 - len(groups), 1))
    _name_categories(axes, bins)
    return figure


def rootogram(name: str, bins: Bins, observed: Array, expected: Array) -> Figure:
    """The bars hang from the curve, so a good fit leaves their feet on the axis."""
    figure, (axes,) = panels(1, 3.4)
    seen, fitted, width = np.sqrt(observed), np.sqrt(expected), 0.9 * np.diff(bins.edges)
    bars = axes.bar(bins.centres, seen, width, bottom=fitted - seen, color="C0", alpha=0.6)
    (line,) = axes.plot(bins.centres, fitted, "o-", color="C1", markersize=3)
    axes.axhline(0, color="black", linewidth=0.8)
    axes.use_sticky_edges = False
    axes.set(xlabel=literal(name), ylabel="√ rows")
    _name_categories(axes, bins)
    legend(axes, {"observed": bars, "expected": line})
    return figure


def survival(name: str, curves: Mapping[str, Survival]) -> Figure:
    figure, (axes,) = panels(1, 3.8)
    times = next(iter(curves.values())).times
    end = times[-1] + (times[-1] - times[0]) / 20  # The last few rows would squeeze out the rest.
    start = min(curve.steps[0].min(initial=times[0]) for curve in curves.values())
    handles: dict[str, Any] = {}
    for k, (label, curve) in enumerate(curves.items()):
        at, shares = (values[curve.steps[0] <= end] for values in curve.steps)
        at, shares = np.r_[start, at, min(curve.last, end)], np.r_[1, shares, shares.min(initial=1)]
        kept = np.unique(np.linspace(0, len(at) - 1, _MOST_STEPS).astype(int))
        (handles[label],) = axes.step(at[kept], shares[kept], where="post", color=f"C{k}")
        axes.plot(times, curve.expected, ".--", color=f"C{k}", linewidth=0.9, markersize=4)
    (handles["as the model expects"],) = axes.plot([], ".--", color="0.4", linewidth=0.9)
    axes.set(xlabel=literal(name), ylabel="share above (Kaplan-Meier)")
    legend(axes, handles)
    return figure


def density(name: str, found: Densities) -> Figure:
    figure, (axes,) = panels(1, 3.2)
    lines = axes.plot(found.points, found.replicates.T, color="C0", alpha=0.25, linewidth=0.7)
    (seen,) = axes.plot(found.points, found.observed, color="black", linewidth=1.6)
    axes.set(xlabel=literal(name), ylabel="share of the rows", xscale=found.scale, ylim=(0, None))
    if found.is_smoothed:
        axes.set(ylabel="density", yticks=[])
    else:
        _name_categories(axes, found.bins)
    legend(axes, {"observed": seen, "replicates": lines[0]})
    return figure


def _by_category(table: pd.DataFrame) -> dict[str, pd.DataFrame]:
    if table.index.nlevels == 1:
        return {"": table}
    return {str(label): own for label, own in table.groupby(level=0, sort=False)}


def calibration(result: Validation) -> Figure:
    figure, (axes,) = panels(1, 3.8)
    handles: dict[str, Any] = {}
    for k, (label, own) in enumerate(_by_category(result.calibration).items()):
        axes.vlines(own["expected"], own["lower"], own["upper"], color=f"C{k}")
        (handles[label],) = axes.plot(own["expected"], own["observed"], "o", color=f"C{k}")
    middle = result.calibration["expected"].mean()
    axes.axline((middle, middle), slope=1, **_GUIDE)
    axes.set(xlabel=literal(f"expected {result.response}"), ylabel="observed")
    legend(axes, handles)
    return figure


def lift(result: Validation) -> Figure:
    """The bins in order, and the Lorenz curve if the response has one."""
    figure, (axes, *others) = panels(2 if len(result.lorenz) else 1, 3.6, columns=2)
    handles: dict[str, Any] = {}
    for k, (label, own) in enumerate(_by_category(result.calibration).items()):
        bins = own.index.get_level_values("bin")
        axes.vlines(bins, own["lower"], own["upper"], color=f"C{k}")
        (handles[label or "observed"],) = axes.plot(bins, own["observed"], "o", color=f"C{k}")
        axes.plot(bins, own["expected"], "--", color=f"C{k}", linewidth=1)
    (handles["expected"],) = axes.plot([], "--", color="0.4", linewidth=1)
    axes.set(xlabel="bin, by the prediction", ylabel=literal(result.response))
    axes.locator_params(axis="x", integer=True)
    legend(axes, handles)
    for curves in others:
        for own in _by_category(result.lorenz).values():
            curves.plot(own["exposure"], own["observed"])
        curves.plot([0, 1], [0, 1], **_GUIDE)
        curves.set(xlabel="share of the exposure", ylabel=literal(f"share of {result.response}"))
        auc = "" if np.isnan(result.auc) else f", AUC {result.auc:.3f}"
        curves.text(0.04, 0.94, f"Gini {result.gini:.3f}{auc}", transform=curves.transAxes)
    return figure
