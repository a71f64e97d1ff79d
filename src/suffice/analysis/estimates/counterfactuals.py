"""Rows as they would be if one of their columns were set to a value."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime
from numbers import Integral, Real
from typing import Any

import numpy as np
import pyarrow as pa

from suffice.analysis.rows.batches import Batch, fewest, from_cells
from suffice.analysis.rows.reading import Reader, unmet
from suffice.collapsing.keys import in_sql, is_given
from suffice.collapsing.query import Query
from suffice.engines.opening import open_data
from suffice.engines.tables import table_of
from suffice.errors import DataError, ModelError, suggestion
from suffice.expr import functions as f
from suffice.expr.nodes import Const, Data, Expr, Text, columns_of, const
from suffice.expr.operations import kind_of
from suffice.expr.rewrites import substitute
from suffice.model.plates import as_computed, as_known, level_label
from suffice.model.schema import Column
from suffice.results.origin import axis_name

MOST_VALUES = 20  # A number with more distinct values than this has no levels of its own.


def typed(column: Data, value: Any) -> Any:
    """A value, or a level's label, in the column's own type."""
    value = value.item() if isinstance(value, np.generic) else value
    try:
        if column.kind == "date":
            return value if isinstance(value, date) else _checked_date(value)
        if column.kind == "text":
            return level_label(value)
        if column.kind == "boolean":
            return {"True": True, "1": True, "False": False, "0": False}[level_label(value)]
        if isinstance(value, Integral) or (isinstance(value, str) and value.lstrip("-").isdigit()):
            return int(value)
        if isinstance(value, str | Real) and np.isfinite(float(value)):
            return float(value)
    except (KeyError, TypeError, ValueError):
        pass
    raise ModelError(f'column "{column.name}" cannot be set to {value!r}. Give one of its values.')


def _checked_date(text: str) -> str:
    date.fromisoformat(text[:10])
    return text


def levels_of(reader: Reader, column: Data) -> list[Any] | None:
    """The values that a column took in the fit, the reference first, or None if it took many."""
    for axis in (axis for plate in reader.model.plates.values() for axis in plate.axes):
        if len(axis.factors) == 1 and axis.factors[0].value is column:
            return [typed(column, label) for label in reader.origin.axes[axis_name(axis)].labels]
    layout = reader.fit.layout
    batch = from_cells(layout, [column], []) if layout else None
    if batch is not None:
        values = batch.keys[column].unique()
        if column.kind != "text" and len(values) > MOST_VALUES + 1:
            return None
    else:
        source = reader.source
        reader.require([column])
        where = source.usable(reader.model) if reader.fitted else reader.complete([column])
        most = 1_000 if column.kind == "text" else MOST_VALUES + 1  # One may be missing.
        for head in 65_536, None:  # The first rows usually show that there are many.
            query = Query((column,), (), where, head=head, limit=most + 1)
            if len(values := source.engine.run(query).column(0)) > most:
                return None
    declared = reader.declared(column)
    found = [as_known(value, declared) for value in sorted(values.unique().drop_null().to_pylist())]
    order = {label: k for k, label in enumerate(declared.levels or ())}
    found.sort(key=lambda value: order.get(value, len(order)))
    return found if column.kind == "text" or len(found) <= MOST_VALUES else None


def require_seen(reader: Reader, column: Data, values: Sequence[Any]) -> None:
    """Outside a factor, a misspelt value would pass for any other."""
    if column.kind == "text" and reader.fitted and not reader.admits_new_levels:
        known = levels_of(reader, column) or []
        for value in values if known else ():
            if value not in known:
                hint = suggestion(value, known, "levels")
                raise DataError(f'the fit never saw {column.name} at the level "{value}". {hint}')


def _constant(expr: Expr) -> pa.Array:
    if isinstance(expr, Const):
        return table_of({"value": [expr.value]}).column("value").combine_chunks()
    engine = open_data({"one row": [0]})
    return engine.run(Query((expr,), grouped=False)).column(0).combine_chunks()


@dataclass(frozen=True)
class Setting:
    column: Data
    value: Any
    declared: Column

    @property
    def computed(self) -> Any:
        if self.column.kind == "date":
            return as_computed(datetime.fromisoformat(str(self.value)), self.declared)
        return as_computed(self.value, self.declared)

    def within(self, expr: Expr) -> Expr:
        if self.column.kind in ("text", "date"):
            text = Text(level_label(self.computed))
            fixed = text if self.column.kind == "text" else f.call("date", text)
        else:
            fixed = const(self.computed)
        return substitute(expr, {self.column: fixed})

    def check(self, reader: Reader) -> None:
        for check in reader.checks([self.column]):
            holds = self.within(check.holds)
            if in_sql(holds) and not _constant(holds)[0].as_py():
                raise unmet(check, self.value)


type Scenario = tuple[Setting, ...]  # With no settings, the rows are as observed.


def within(scenario: Scenario, expr: Expr) -> Expr:
    for setting in scenario:
        expr = setting.within(expr)
    return expr


def applied(scenario: Scenario, batch: Batch, keys: Sequence[Expr]) -> Batch:
    """The batch must hold whatever these keys still read, once they are `within` the scenario."""
    own, columns = as_batch([scenario], []), {}
    for key in keys:
        if columns_of(changed := within(scenario, key)):
            values = batch.exact(changed)
        else:
            values = own.keys[key] if key in own.keys else _constant(changed)
            values = values.take(np.zeros(len(batch), dtype=np.intp))
        columns[key] = values.cast(pa.bool_()) if kind_of(key) == "boolean" else values
    return Batch(columns, batch.rows, {})


def as_batch(scenarios: Sequence[Scenario], keys: Sequence[Expr]) -> Batch:
    """An entry for each scenario, with keys that read only the columns that are set."""
    by_column = {own[0].column: [s.computed for s in own] for own in zip(*scenarios, strict=True)}
    found: dict[Expr, pa.Array] = {
        column: table_of({"value": values}).column("value").combine_chunks()
        for column, values in by_column.items()
    }
    if rest := [key for key in fewest(keys) if not is_given(found, key)]:
        engine = open_data({column.name: found[column] for column in by_column})
        table = engine.run(Query(tuple(rest), grouped=False))
        found |= {key: values.combine_chunks() for key, values in zip(rest, table, strict=False)}
    return Batch(found, np.ones(len(scenarios)), {})
