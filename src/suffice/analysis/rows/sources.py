"""Open a table for a fit: its own again, or another, read with the fit's schema."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from suffice.collapsing.cells import Cells
from suffice.collapsing.outline import Outline
from suffice.engines.engine import Engine
from suffice.engines.files.options import Csv
from suffice.engines.opening import open_data, saved_cells
from suffice.engines.restated import Expected, Restated
from suffice.engines.source import Source, names_read
from suffice.errors import DataError, listing
from suffice.expr.nodes import TRUE, Call, Data, Expr, Text, columns_of, walk
from suffice.expr.operations import OPERATIONS
from suffice.results.origin import Origin, axis_name

if TYPE_CHECKING:
    from suffice.api.fit import Fit

PASS_DATA = "Pass the rows that it was fitted to, as data=."

_reopened: WeakKeyDictionary[Fit, Source] = WeakKeyDictionary()


class SourceGone(DataError):
    """A fit's own rows cannot be read again."""


def _expected(origin: Origin) -> dict[str, Expected]:
    model = origin.model
    labels: dict[str, list[str]] = defaultdict(list)
    for axis in model.axes:
        levels = origin.axes[axis_name(axis)]
        for factor, own in zip(axis.factors, levels.parts or [levels.labels], strict=True):
            if isinstance(factor.value, Data):
                labels[factor.value.name] += own
    roots = [e for o in model.every_observation() for e in (o.y, *o.distribution.arguments())]
    compared: list[Expr] = []
    for node in walk([*roots, model.weight]):
        if isinstance(node, Call) and not node.varies and OPERATIONS[node.op].coarse:
            compared.append(node)
            for column in (arg for arg in node.args if isinstance(arg, Data)):
                labels[column.name] += [arg.value for arg in node.args if isinstance(arg, Text)]
    exact = {*labels, *(column.name for column in columns_of(*compared))}
    return {
        name: Expected(name, column, [*labels[name], *(column.levels or ())], name in exact)
        for name, column in origin.schema.items()
    }


def _engine(fits: Sequence[Fit], data: object, where: str | None) -> Engine:
    if isinstance(saved_cells(data) or data, Cells | Outline):
        raise DataError("this needs rows, which cells no longer hold. Pass the table itself.")
    like = {name: column for fit in fits for name, column in fit.origin.schema.items()}
    return open_data(data, names_read(like, where), like)


def open_rows(fits: Sequence[Fit], data: object, where: str | None = None) -> Source:
    expected = {name: own for fit in fits for name, own in _expected(fit.origin).items()}
    return Source.filtered(Restated([(_engine(fits, data, where), TRUE)], expected), where)


def own_source(fit: Fit) -> Source:
    if fit.source is not None:
        return fit.source
    if fit not in _reopened:
        _reopened[fit] = _reopen(fit)
    return _reopened[fit]


def _reopen(fit: Fit) -> Source:
    outline = fit.origin.outline
    batches = [(Csv(**files), where) for files, where in outline.files or ()]
    paths = [str(path) for files, _ in batches for path in files.paths]  # type: ignore[union-attr]
    if not (paths and all(Path(path).is_file() for path in paths)):
        gone = listing(outline.sources, 3)
        raise SourceGone(
            f"this needs the fit's rows, and their source is gone ({gone}). {PASS_DATA}"
        )
    parts = [Source.filtered(_engine([fit], files, where), where) for files, where in batches]
    if len(parts) == 1:
        return open_rows([fit], parts[0].engine, parts[0].where_text)
    return Source(Restated([(part.engine, part.where) for part in parts], _expected(fit.origin)))
