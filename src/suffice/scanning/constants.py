"""Work out the constants of terms such as scale(x): from the cells, or by reading the table."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from suffice.collapsing.cells import Cells
from suffice.collapsing.keys import is_given
from suffice.collapsing.layout import key_values
from suffice.collapsing.plan import Plan
from suffice.collapsing.query import Query, numbers
from suffice.engines.source import Source
from suffice.expr import functions as f
from suffice.expr.arrays import Array
from suffice.expr.nodes import ONE, TRUE, Expr, const, walk
from suffice.model.model import Model
from suffice.model.schema import FittedConstant

_HEAD = 65_536
_BINS_PER_UNIT = 4_096


class NoUsableRows(Exception):
    """No row is usable. The main pass will say why."""


def can_wait(plan: Plan, constant: FittedConstant) -> bool:
    keys, subject = plan.plain_keys, constant.subject
    # A key that is computed from the stand-in would change with the answer.
    unsettled = any(k.value is not subject and subject in walk([k.value]) for k in plan.keys)
    return constant.keeps_keys and not unsettled and is_given(keys, subject)


def _ranks(total: float, probabilities: Sequence[float]) -> tuple[Array, Array]:
    """The two order statistics, from 0, that each type 7 quantile lies between, and how far."""
    at = (total - 1) * np.asarray(probabilities) if total > 1 else np.zeros(len(probabilities))
    return np.stack([np.floor(at), np.minimum(np.floor(at) + 1, max(total - 1, 0))]), at % 1


def _order_statistics(values: Array, weights: Array, ranks: Array) -> Array:
    encoded = pa.array(values).dictionary_encode()
    values, weights = np.asarray(encoded.dictionary), np.bincount(encoded.indices, weights)
    order = np.argsort(values)
    places = np.searchsorted(np.cumsum(weights[order]), ranks + 1e-9, side="right")
    return np.asarray(values[order][np.minimum(places, len(values) - 1)])


def _interpolate(pairs: Array, share: Array) -> list[float]:
    return [float(x) for x in pairs[0] + share * (pairs[1] - pairs[0])]


def _sorted(values: pa.Array | pa.ChunkedArray) -> list[Any]:
    return sorted(values.unique().drop_null().to_pylist())


class FromCells:
    def __init__(self, plan: Plan, cells: Cells) -> None:
        self._values = key_values(plan, cells.keys, cells.counts)
        self._weights = cells.totals["1"]
        if plan.model.rescaled:
            self._weights = self._weights * (cells.rows / cells.total_weight)

    def sums(self, values: Sequence[Expr]) -> list[float]:
        return [float(np.sum(self._weights * self._values(value))) for value in values]

    def quantiles(self, value: Expr, probabilities: Sequence[float]) -> list[float]:
        values = self._values(value)
        values, weights = values[~np.isnan(values)], self._weights[~np.isnan(values)]
        if not len(values):
            return [np.nan] * len(probabilities)
        ranks, share = _ranks(weights.sum(), probabilities)
        return _interpolate(_order_statistics(values, weights, ranks), share)

    def distinct(self, value: Expr, enough: int | None = None) -> list[Any]:
        return _sorted(self._values.exact(value))


@dataclass
class FromRows:
    """Each answer is a query that returns few cells, however many rows there are."""

    source: Source
    model: Model
    passes: int = 0
    counts: set[int] = field(default_factory=set)  # Of usable rows, to notice a changing table.

    @cached_property
    def _weight(self) -> Expr:
        """Survey weights have a mean of 1, whatever their unit."""
        if not self.model.rescaled:
            return self.model.weight
        usable = self.source.usable(self.model)
        rows, total = map(
            numbers, self.source.engine.run(Query((), (self.model.weight,), usable)).columns
        )
        self.passes += 1
        if not 0 < total[0] < np.inf:
            raise NoUsableRows
        return self.model.weight * float(rows[0] / total[0])

    def _run(
        self, keys: Sequence[Expr], sums: Sequence[Expr], only: Expr = TRUE, head: int | None = None
    ) -> pa.Table:
        weighted = tuple(self._weight * value for value in sums)
        where = self.source.usable(self.model) & only
        table = self.source.engine.run(Query(tuple(keys), weighted, where, head=head))
        rows = int(numbers(table["n"]).sum())
        self.passes += head is None
        if head is None and only is TRUE:
            self.counts.add(rows)
        if not rows:
            raise NoUsableRows
        return table

    def sums(self, values: Sequence[Expr]) -> list[float]:
        sums = [float(numbers(column)[0]) for column in self._run((), values).columns[1:]]
        if not np.isfinite(sums).all():
            raise NoUsableRows
        return sums

    def _tally(self, value: Expr, only: Expr, head: int | None = None) -> tuple[Array, Array]:
        table = self._run([value], [ONE], only, head)
        return numbers(table["key_0"]), numbers(table["sum_0"])

    def quantiles(self, value: Expr, probabilities: Sequence[float]) -> list[float]:
        finite = f.finite(value)
        seen, _ = self._tally(value, finite, _HEAD)
        if len(seen) < _HEAD // 2:
            values, weights = self._tally(value, finite)
            ranks, share = _ranks(weights.sum(), probabilities)
            return _interpolate(_order_statistics(values, weights, ranks), share)
        # Count the rows in fine bins, then list the values in only those bins that are needed.
        low, centre, high = map(float, np.quantile(seen, [0.25, 0.5, 0.75]))
        binned = f.floor(f.call("asinh", (value - centre) / (high - low)) * _BINS_PER_UNIT)
        bins, sizes = self._tally(binned, finite)
        ranks, share = _ranks(sizes.sum(), probabilities)
        holders = _order_statistics(bins, sizes, ranks)
        needed = np.unique(holders)
        values, weights = self._tally(
            value, finite & f.call("in", binned, *map(const, needed.tolist()))
        )
        skipped = ((bins < holders[..., None]) & ~np.isin(bins, needed)) @ sizes
        return _interpolate(_order_statistics(values, weights, ranks - skipped), share)

    def distinct(self, value: Expr, enough: int | None = None) -> list[Any]:
        if enough is not None:
            head = self._run([value], [], head=_HEAD)
            found = _sorted(head["key_0"])
            if len(found) >= enough or numbers(head["n"]).sum() < _HEAD:
                return found
        return _sorted(self._run([value], [])["key_0"])
