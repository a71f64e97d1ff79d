"""The log-likelihood of all the rows, as an expression over plates of cells."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from suffice.collapsing.codes import combine, encode
from suffice.collapsing.comoments import pool_roots
from suffice.collapsing.keys import is_op
from suffice.collapsing.layout import Layout
from suffice.collapsing.plan import Part, Residuals
from suffice.expr import functions as f
from suffice.expr.arrays import Array, Bindings
from suffice.expr.nodes import ROWS, TRUE, ZERO, Data, Expr, Scatter, Sum, walk
from suffice.expr.products import with_products
from suffice.expr.rewrites import transform
from suffice.expr.separation import is_row_data
from suffice.model.model import GroupMixture, Observation

# A part that reads few of the keys gets cells of its own, if they are this much fewer.
_WORTH_POOLING = 0.5


@dataclass(frozen=True, slots=True)
class _Pools:
    """Groups of cells that agree on some keys."""

    cells: Array  # The members.
    first: Array  # One member of each pool.
    of_cell: Array  # Each member's pool.


def _slot(name: str) -> Data:
    return Data(f"the {name} of a cell", ROWS, "real")


class _Builder:
    def __init__(self, layout: Layout) -> None:
        self.layout, self.known = layout, layout.values.known
        self.every = np.arange(len(layout.cells))

    def pools(self, cells: Array, exprs: Iterable[Expr]) -> _Pools:
        read = walk(exprs, lambda node: node in self.known)
        keys = [node for node in read if node in self.known and not is_op(node, "total")]
        exact = self.layout.values.exact
        first, of_cell = combine((encode(exact(key))[cells] for key in keys), len(cells))
        return _Pools(cells, cells[first], of_cell)

    def place(
        self, density: Expr, via: Expr, values: dict[Expr, Array], size: int, into: str | None
    ) -> Expr:
        """The sum of a density over a new plate, with its data worked out beforehand."""
        bindings = self.layout.bindings
        plate = bindings.plate("cells", size)
        data = [n for n in walk([density, via], is_row_data) if is_row_data(n)]
        arrays = Bindings({None: 1, ROWS: size}).evaluate_all(data, values)
        bound = {
            node: bindings.data(array, plate) for node, array in zip(data, arrays, strict=True)
        }
        density, via = transform([density, via], bound.get)
        density = with_products(density, bindings)
        return Sum(density, plate) if into is None else Scatter(density, via, into)

    def gathered(self, exprs: Iterable[Expr], cells: Array) -> dict[Expr, Array]:
        read = walk(exprs, lambda node: node in self.known)
        chosen = slice(None) if cells is self.every else cells
        return {node: self.known[node][chosen] for node in read if node in self.known}

    def between(self, residuals: Residuals, cells: Array) -> tuple[Expr, dict[Expr, Array]]:
        """The squares of the cells' mean residuals."""
        held, name = self.layout.cells.moments[residuals.moments.name], residuals.moments.name
        means = [_slot(f"mean {k} in {name}") for k in range(len(residuals.slopes))]
        weight = _slot(f"weight in {name}")
        values: dict[Expr, Array] = {mean: held.mean[cells, k] for k, mean in enumerate(means)}
        values[weight] = held.weight[cells] * self.layout.rescaling
        fitted = f.add_all(s * mean for s, mean in zip(residuals.slopes, means, strict=True))
        return -0.5 * weight * ((fitted - residuals.level) / residuals.scale) ** 2, values

    def within(self, residuals: Residuals, cells: Array, via: Expr, into: str | None) -> Expr:
        """The scatter about those means, as pseudo-rows shared by cells with equal slopes."""
        shared = [*residuals.slopes, residuals.scale, via]
        pools = self.pools(cells, shared)
        roots = self.layout.cells.moments[residuals.moments.name].root[cells]
        roots = pool_roots(roots, pools.of_cell, len(pools.first)) * np.sqrt(self.layout.rescaling)
        pool, row = np.nonzero(roots.any(axis=2))
        if not len(pool):
            return ZERO
        entries = [_slot(f"root {k}") for k in range(len(residuals.slopes))]
        values = self.gathered(shared, pools.first[pool])
        values |= {entry: roots[pool, row, k] for k, entry in enumerate(entries)}
        residual = f.add_all(s * entry for s, entry in zip(residuals.slopes, entries, strict=True))
        return self.place(-0.5 * (residual / residuals.scale) ** 2, via, values, len(pool), into)

    def pooled(self, density: Expr, pools: _Pools, via: Expr, into: str | None) -> Expr:
        values = self.gathered([density, via], pools.first)
        for total in [node for node in values if is_op(node, "total")]:
            values[total] = np.bincount(pools.of_cell, self.known[total][pools.cells])
        return self.place(density, via, values, len(pools.first), into)

    def score(self, parts: list[Part], when: Expr, via: Expr, into: str | None) -> Expr:
        """The parts that apply to the same cells, fused into as few loops as pays."""
        cells = self.every if when is TRUE else np.flatnonzero(self.layout.values(when))
        if not len(cells):
            return ZERO
        fused, terms = ZERO, []
        values: dict[Expr, Array] = {}
        for part in parts:
            exact = self.layout.cells.strategy not in ("rows", "counts")
            pools = self.pools(cells, [part.density, via]) if exact and len(cells) > 16 else None
            if pools and len(pools.first) <= _WORTH_POOLING * len(cells):
                terms.append(self.pooled(part.density, pools, via, into))
            else:
                fused += part.density
            if part.residuals:
                density, means = self.between(part.residuals, cells)
                fused += density
                values |= means
                terms.append(self.within(part.residuals, cells, via, into))
        if fused is not ZERO:
            values |= self.gathered([fused, via], cells)
            terms.append(self.place(fused, via, values, len(cells), into))
        return f.add_all(terms)

    def observed(self, observations: Iterable[Observation], into: str | None) -> Expr:
        alike: dict[tuple[Expr, Expr], list[Part]] = defaultdict(list)
        for observation in observations:
            for part in self.layout.plan.parts:
                if part.observation is observation:
                    alike[part.when, observation.via or ZERO].append(part)
        return f.add_all(self.score(parts, *shared, into) for shared, parts in alike.items())


def class_log_weights(layout: Layout, mixture: GroupMixture) -> list[Expr]:
    """For each class, the log of its prior chance times the likelihood of each group's rows."""
    builder = _Builder(layout)
    return [
        weight + builder.observed(observations, mixture.plate)
        for weight, observations in zip(mixture.log_weights, mixture.classes, strict=True)
    ]


def log_likelihood(layout: Layout) -> Expr:
    """With every constant. Its data and plates are added to the layout's bindings."""
    if layout.likelihood is None:
        total = _Builder(layout).observed(layout.model.observations, None)
        for mixture in layout.model.mixtures:
            total += Sum(f.logsumexp(class_log_weights(layout, mixture)), mixture.plate)
        layout.likelihood = total
    return layout.likelihood
