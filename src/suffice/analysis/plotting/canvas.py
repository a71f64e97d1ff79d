"""What every figure is drawn with, in Matplotlib."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from suffice.errors import printable
from suffice.expr.arrays import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

WIDTH = 8.0  # Inches.
INTERVAL = 0.025, 0.17, 0.5, 0.83, 0.975
_LONGEST = 44


def literal(text: str) -> str:
    """Matplotlib would read dollars as mathematics, and a long name would squeeze the plot out."""
    text = printable(text).replace("\n", " ")
    if len(text) > _LONGEST:
        text = f"{text[: _LONGEST // 2]}…{text[-_LONGEST // 2 + 1 :]}"
    return text.replace("$", r"\$")


def panels(count: int, height: float, columns: int = 1) -> tuple[Figure, list[Axes]]:
    import matplotlib.pyplot as plt

    columns = min(columns, count)
    rows = math.ceil(count / columns)
    figure = plt.figure(figsize=(WIDTH, height * rows), layout="constrained")
    grid = figure.add_gridspec(rows, columns)
    every = [figure.add_subplot(grid[k]) for k in range(count)]
    for axes in every:
        axes.spines[["top", "right"]].set_visible(False)
    return figure, every


def legend(axes: Axes, handles: Mapping[str, Any], outside: bool = False) -> None:
    if len(handles) > 1:
        place: Any = {"loc": "upper left", "bbox_to_anchor": (1, 1)} if outside else {}
        # Given as labels, Matplotlib would hide those that start with an underscore.
        made = axes.legend(
            handles.values(), "x" * len(handles), frameon=False, fontsize="small", **place
        )
        for text, label in zip(made.get_texts(), handles, strict=True):
            text.set_text(literal(label))


def footnote(figure: Figure, words: str) -> Figure:
    """Such as what the figure leaves out."""
    if lines := textwrap.wrap(printable(words).replace("$", r"\$"), 130):
        figure.supxlabel("\n".join(lines), x=0.01, ha="left", fontsize=8, color="0.35")
        figure.set_figheight(figure.get_figheight() + 0.1 + 0.14 * len(lines))
    return figure


def intervals(axes: Axes, ends: Array, heights: Array, color: str = "black") -> None:
    """Each row of `ends` is an outer and an inner interval about a centre, as INTERVAL gives."""
    axes.hlines(heights, ends[:, 0], ends[:, 4], color=color, linewidth=1)
    axes.hlines(heights, ends[:, 1], ends[:, 3], color=color, linewidth=3)
    axes.plot(ends[:, 2], heights, "o", color=color, markersize=5)
