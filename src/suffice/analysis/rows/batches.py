"""Rows as an analysis gets them: keys with counts and sums, from an engine or from the cells."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from suffice.collapsing.keyed import Keyed
from suffice.collapsing.keys import follows_from, is_given
from suffice.collapsing.layout import Layout
from suffice.collapsing.query import Query, numbers
from suffice.collapsing.sums import cell_totals, factors_of, product
from suffice.engines.engine import Engine
from suffice.engines.stream import stream
from suffice.expr.arrays import Array
from suffice.expr.nodes import ONE, Data, Expr

_HEAD = 65_536
_SORTED_TOGETHER = 262_144


@dataclass(frozen=True)
class Batch(Keyed):
    sums: Mapping[Expr, Array]

    def total(self, summand: Expr) -> Array:
        if summand in self.sums:
            return self.sums[summand]
        fixed, free = _split(summand, self.keys)
        return np.asarray(self(fixed) * (self.rows if free is ONE else self.sums[free]))

    def take(self, chosen: Array) -> "Batch":
        chosen = np.flatnonzero(chosen) if chosen.dtype == bool else chosen
        keys = {key: values.take(chosen) for key, values in self.keys.items()}
        return Batch(keys, self.rows[chosen], {s: v[chosen] for s, v in self.sums.items()})

    def scaled(self, factors: Array) -> "Batch":
        """With each entry standing for so many times its rows."""
        return Batch(self.keys, self.rows * factors, {s: v * factors for s, v in self.sums.items()})

    def joined(self, other: "Batch") -> "Batch":
        return Batch(
            {k: pa.concat_arrays([v, other.keys[k]]) for k, v in self.keys.items()},
            np.concatenate([self.rows, other.rows]),
            {s: np.concatenate([v, other.sums[s]]) for s, v in self.sums.items()},
        )


def _split(summand: Expr, keys: Collection[Expr]) -> tuple[Expr, Expr]:
    """The factors that the keys fix, and those that an engine must sum."""
    factors = factors_of(summand)
    fixed = [factor for factor in factors if follows_from(keys, factor)]
    return product(fixed), product(factor for factor in factors if factor not in fixed)


def fewest(keys: Iterable[Expr]) -> list[Expr]:
    """It leaves to NumPy whatever follows from the columns that are keys."""
    keys = list(dict.fromkeys(keys))
    columns = {key for key in keys if isinstance(key, Data)}
    return [key for key in keys if key in columns or not follows_from(columns, key)]


def _query(keys: Iterable[Expr], summands: Iterable[Expr], where: Expr, grouped: bool) -> Query:
    asked = tuple(fewest(keys))
    sums = dict.fromkeys(_split(summand, asked)[1] for summand in summands)
    return Query(asked, tuple(s for s in sums if s is not ONE), where, grouped)


def _batch(query: Query, table: pa.Table) -> Batch:
    columns = [column.combine_chunks() for column in table.columns]
    keys, (rows, *sums) = columns[: len(query.keys)], map(numbers, columns[len(query.keys) :])
    return Batch(
        dict(zip(query.keys, keys, strict=True)), rows, dict(zip(query.sums, sums, strict=True))
    )


def each_row(
    engine: Engine, keys: Sequence[Expr], summands: Sequence[Expr], where: Expr
) -> Iterator[Batch]:
    """One entry for each row, in the table's order."""
    query = _query(keys, summands, where, grouped=False)
    return (_batch(query, table) for table in stream(engine, query, _SORTED_TOGETHER))


def distinct(
    engine: Engine, keys: Sequence[Expr], summands: Sequence[Expr], where: Expr
) -> Iterator[Batch]:
    """One scan. Rows are grouped unless the first of them show that few would be alike."""
    query = _query(keys, summands, where, grouped=True)
    head = engine.run(Query(query.keys, (), where, head=_HEAD))
    if len(head) > 0.9 * _HEAD:
        query = _query(keys, summands, where, grouped=False)
    order = [(f"key_{i}", "ascending") for i in range(len(query.keys))]
    for table in stream(engine, query, _SORTED_TOGETHER):
        # Sorted, the same rows meet the same random numbers whatever the engine's threads did.
        ordered = table.take(pc.sort_indices(table, order)) if query.grouped and order else table
        batch = _batch(query, ordered)
        if batch.rows.all():  # With no keys, no rows still make one entry.
            yield batch


def from_cells(layout: Layout, keys: Sequence[Expr], summands: Sequence[Expr]) -> Batch | None:
    """`distinct` without a scan, if the cells hold it all. The sums include the model's weights."""
    plain = layout.plan.plain_keys
    if not all(is_given(plain, key) for key in keys):
        return None
    sums = {}
    for summand in summands:
        if (totals := cell_totals(layout, summand)) is None:
            return None
        sums[layout.model.weight * summand] = totals
    exact = {key: layout.values.exact(key) for key in fewest(keys)}
    return Batch(exact, layout.cells.counts.astype(float), sums)
