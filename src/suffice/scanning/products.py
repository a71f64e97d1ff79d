"""The cross-products of many terms, by BLAS on a stream of rows.

In SQL each pair of terms would be an aggregate of its own.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from suffice.collapsing.codes import canonical, combine, encode, refuse_many
from suffice.collapsing.plan import Plan
from suffice.collapsing.query import Query, numbers
from suffice.engines.engine import Engine
from suffice.engines.stream import stream
from suffice.expr.arrays import Array
from suffice.scanning.bases import Bases
from suffice.threads import in_parallel

# Given which set of moments and a cell's keys, it takes terms × rows to where nothing cancels.
type Centring = Callable[[int, tuple[Any, ...], Array], Array]

_VALUES = 2**19  # In one batch, which then stays in the cache. Keys and splines need more.
_MOST_PRODUCTS = 100_000_000


def terms_of(plan: Plan) -> Bases:
    terms = [x for m in plan.moments for x in (plan.model.weight * m.weight, *m.columns)]
    return Bases(plan.model, terms)


def rows_query(terms: Bases, grouped: Query) -> Query:
    """From the query for all but the moments."""
    return replace(grouped, sums=(*grouped.sums, *terms.asked), grouped=False)


def _summed(weights: Array, centred: Array) -> Array:
    """In the order of `comoments.summands`."""
    scaled = centred if (weights == 1).all() else centred * np.sqrt(weights)
    products = (scaled @ scaled.T)[np.triu_indices(len(centred))]
    return np.r_[weights.sum(), centred @ weights, products]


def sum_products(
    plan: Plan, engine: Engine, grouped: Query, centring: Centring, most: int
) -> tuple[pa.Table, Array]:
    """The result of the query, and for each of its rows the sums of all the moments."""
    terms = terms_of(plan)
    query, keys, totals = rows_query(terms, grouped), len(grouped.keys), len(grouped.sums)
    ends = np.cumsum([totals, *(1 + len(moments.terms) for moments in plan.moments)])
    width = int(ends[-1])
    most = min(most, _MOST_PRODUCTS // width**2 + 1)

    def reduce(table: pa.Table) -> tuple[pa.Table, list[tuple[Any, ...]], list[Array]]:
        columns = [canonical(column) for column in table.columns[:keys]]
        first, cell = combine(map(encode, columns), len(table))
        values = np.stack([numbers(column) for column in table.columns[keys:]])
        if terms.derived:
            values = np.concatenate([values[: 1 + totals], terms(values[1 + totals :])])
        parts = [values]
        if len(first) > 1:
            sizes = np.cumsum(np.bincount(cell))[:-1]
            parts = np.split(values[:, np.argsort(cell, kind="stable")], sizes, axis=1)
        names = list(zip(*(c.take(first).to_pylist() for c in columns), strict=True)) or [()]
        sums = []
        for name, part in zip(names, parts, strict=True):
            plain, *moments, _ = np.split(part, 1 + ends)
            own = [
                _summed(m[0] * plain[0], centring(k, name, m[1:])) for k, m in enumerate(moments)
            ]
            sums.append(np.concatenate([[plain[0].sum()], plain[1:] @ plain[0], *own]))
        return table.select(range(keys)).take(first) if keys else table.select([]), names, sums

    cells: dict[str, Array] = {}  # By their keys as text, in which NaN equals NaN.
    found: list[pa.Table] = []
    size = _VALUES * (4 if plan.keys or terms.derived else 1) // width + 1
    for distinct, names, sums in in_parallel(reduce, stream(engine, query, size)):
        new = [k for k, name in enumerate(names) if repr(name) not in cells]
        for name, own in zip(map(repr, names), sums, strict=True):
            cells[name] = cells.get(name, 0) + own
        if keys and new:
            found.append(distinct.take(new))
            named = {key.name: distinct.column(i) for i, key in enumerate(plan.keys)}
            refuse_many(named, len(cells), most)
    if not cells:
        return engine.run(grouped), np.zeros((1, 0))
    held, table = np.array(list(cells.values())), pa.concat_tables(found) if keys else pa.table({})
    columns = dict(zip(table.column_names, table.columns, strict=True)) | {"n": held[:, 0]}
    columns |= {f"sum_{i}": held[:, 1 + i] for i in range(totals)}
    return pa.table(columns), held[:, 1 + totals :]
