"""The values of a column at which its effect is drawn."""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Any

import numpy as np

from suffice.analysis.estimates.counterfactuals import Setting, levels_of
from suffice.analysis.rows.batches import Batch, from_cells
from suffice.analysis.rows.reading import Reader
from suffice.collapsing.keys import follows_from
from suffice.errors import ModelError
from suffice.expr import functions as f
from suffice.expr.nodes import Data, Expr, Gather, columns_of, walk
from suffice.model.plates import as_known
from suffice.scanning.constants import FromRows

MOST_LEVELS = 50
_MOST_STEPS = 750  # Of a series: about one for each pixel.
_POINTS, _POINTS_OF_SMOOTH = 31, 61
_RANGE = 0.01, 0.99


@dataclass(frozen=True, slots=True)
class Grid:
    settings: list[Setting]
    joined: bool  # They lie on a line, with other values possible between them.

    @property
    def name(self) -> str:
        return self.settings[0].column.name

    @property
    def values(self) -> list[Any]:
        is_date = self.settings[0].column.kind == "date"
        return [datetime.fromisoformat(str(s.value)) if is_date else s.value for s in self.settings]

    @property
    def is_ordered(self) -> bool:
        return self.settings[0].column.kind != "text"

    def thinned(self, count: int) -> "Grid":
        places = np.unique(np.linspace(0, len(self.settings) - 1, count).round()).astype(int)
        return replace(self, settings=[self.settings[k] for k in places.tolist()])


def _steps(reader: Reader, column: Data) -> int:
    """Of the longest series that runs along it."""
    series, sizes = reader.origin.parameters.series, reader.origin.bindings.sizes
    nodes = walk(block.value for block in reader.model.blocks if block.index is not None)
    along = [n for n in nodes if isinstance(n, Gather) and columns_of(n.index) == [column]]
    return max((sizes[node.value.plate] for node in along if node.value in series), default=0)


def _ends(reader: Reader, value: Expr, shares: tuple[float, float], known: Batch | None) -> Any:
    if known is None or not follows_from(known.keys, value):
        known = from_cells(reader.fit.layout, [value], []) if reader.fit.layout else None
    if known is None:
        return FromRows(reader.source, reader.model).quantiles(value, shares)
    seen = np.isfinite(values := known(value))
    return np.quantile(values[seen], shares, weights=known.rows[seen], method="inverted_cdf")


def _numbers(reader: Reader, column: Data, known: Batch | None) -> list[Any]:
    is_date = column.kind == "date"
    declared = reader.declared(column)
    steps = _steps(reader, column)
    value = f.call("days", column) if is_date else column
    low, high = _ends(reader, value, (0, 1), None) if steps else _ends(reader, value, _RANGE, known)
    # A smooth may bend more often than a few points would show.
    bends = any(column in columns_of(*curve.variables) for curve in reader.model.curves)
    count = min(steps, _MOST_STEPS) or (_POINTS_OF_SMOOTH if bends else _POINTS)
    grid = np.linspace(low, high, count)
    if column.kind == "integer" or declared.stored == "day" or high - low == steps - 1:
        grid = np.unique(grid.round())
    if is_date:
        moments = (datetime(1970, 1, 1) + timedelta(seconds=round(86_400 * x)) for x in grid)
        return [as_known(moment, declared) for moment in moments]
    return [round(x) if column.kind == "integer" else x for x in grid.tolist()]


def grid_of(reader: Reader, column: Data, known: Batch | None) -> Grid:
    values = None if _steps(reader, column) else levels_of(reader, column)
    is_date, joined = column.kind == "date", values is None
    if (column.kind == "text" and joined) or (len(values or ()) > MOST_LEVELS and not is_date):
        raise ModelError(
            f'column "{column.name}" has too many levels to plot. Use contrast() or effects().'
        )
    values = values or _numbers(reader, column, known)
    settings = [Setting(column, value, reader.declared(column)) for value in values]
    if is_date:
        return Grid(sorted(settings, key=lambda s: s.computed), True).thinned(_MOST_STEPS)
    return Grid(settings, joined)
