"""Figures of the average response along one or two columns."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from suffice.analysis.plotting.canvas import legend, literal, panels
from suffice.analysis.plotting.curves import Curves
from suffice.analysis.plotting.grids import Grid
from suffice.expr.arrays import Array
from suffice.model.plates import level_label

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis
    from matplotlib.figure import Figure

_COLOURS = 10  # In Matplotlib's cycle.


def _label(axis: Axis, grid: Grid) -> None:
    axis.set_label_text(literal(grid.name))
    if grid.settings[0].column.kind == "date":
        from matplotlib import dates

        locator: Any = dates.AutoDateLocator(minticks=3, maxticks=9)  # type: ignore[no-untyped-call]
        axis.set_major_locator(locator)
        axis.set_major_formatter(dates.ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]


def _summaries(draws: Array, prob: float) -> Array:
    """The lower ends, the means and the upper ends."""
    lower, upper = np.quantile(draws, [(1 - prob) / 2, (1 + prob) / 2], axis=-1)
    return np.array([lower, draws.mean(axis=-1), upper])


def _name_levels(figure: Figure, axes: Axes, grid: Grid) -> None:
    ticks = [literal(level_label(value)) for value in grid.values]
    slant: Any = {"rotation": 45, "ha": "right"} if sum(map(len, ticks)) > 60 else {}
    axes.set_xticks(range(len(ticks)), ticks, **slant)
    if slant:  # In inches, about what a slanted letter takes from the panel.
        figure.set_figheight(figure.get_figheight() + 0.055 * max(map(len, ticks)))
    axes.set_xlim(-0.5, len(ticks) - 0.5)


def _lines(axes: Axes, grid: Grid, lines: Mapping[str, Array], prob: float) -> dict[str, Any]:
    handles: dict[str, Any] = {}
    for k, (label, draws) in enumerate(lines.items()):
        (lower, mean, upper), color, is_reused = _summaries(draws, prob), f"C{k}", k >= _COLOURS
        if grid.joined:
            axes.fill_between(grid.values, lower, upper, alpha=0.25, color=color, linewidth=0)
            (handles[label],) = axes.plot(grid.values, mean, "--" if is_reused else "-", c=color)
        else:
            x = np.arange(len(mean)) + 0.4 * (k - (len(lines) - 1) / 2) / len(lines)
            axes.vlines(x, lower, upper, color=color)
            (handles[label],) = axes.plot(x, mean, "s" if is_reused else "o", c=color)
    _label(axes.xaxis, grid)
    return handles


def _curves(curves: Curves, prob: float) -> Figure:
    """With both categories and groups, each category has a panel."""
    (grid,), by_panel = curves.grids, dict[str, dict[str, Array]]()
    for (category, group), draws in curves.lines.items():
        by_panel.setdefault(category if group else "", {})[group or category] = draws
    figure, every = panels(len(by_panel), 3.0, columns=2)
    for axes, (title, lines) in zip(every, by_panel.items(), strict=True):
        handles = _lines(axes, grid, lines, prob)
        axes.set(title=literal(title), ylabel=literal(curves.response))
        if not grid.joined:
            _name_levels(figure, axes, grid)
    legend(every[:2][-1], handles, outside=True)
    return figure


def _surfaces(curves: Curves, prob: float) -> Figure:
    """The mean between the two ends of its interval, on one scale of colours."""
    from matplotlib.ticker import MaxNLocator

    (figure, every), (across, up) = panels(3 * len(curves.lines), 2.8, columns=3), curves.grids
    titles = f"{50 * (1 - prob):g}%", "mean", f"{50 * (1 + prob):g}%"
    for k, (names, draws) in enumerate(curves.lines.items()):
        label = ", ".join(filter(None, names))
        row, values = every[3 * k : 3 * k + 3], _summaries(draws, prob)
        levels = MaxNLocator(12).tick_values(np.nanmin(values), np.nanmax(values))
        for axes, title, own in zip(row, titles, values, strict=True):
            filled = axes.contourf(across.values, up.values, own.T, levels)
            axes.set_title(literal(f"{label}: {title}" if label else title), size=10)
            _label(axes.xaxis, across)
            axes.tick_params(labelleft=axes is row[0], labelsize=8)
        _label(row[0].yaxis, up)
        figure.colorbar(filled, ax=row, label=literal(curves.response))
    return figure


def effect(curves: Curves, prob: float) -> Figure:
    return _curves(curves, prob) if len(curves.grids) == 1 else _surfaces(curves, prob)
