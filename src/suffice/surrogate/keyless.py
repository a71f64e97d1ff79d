"""A surrogate without keys, for models of many terms or factors, made from cells held in memory.

No column splits the rows. Each lies in one pool, that of its least informed level, and the pool is
scored at its mean row, weighted by curvature. Rows that are furthest from quadratic stay as they
are. What is left of the cubic remainder is mostly linear in the posterior, so that part is added.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from suffice.expr import functions as f
from suffice.expr.arrays import Array, Bindings
from suffice.expr.derivatives import differentiable, gradient
from suffice.expr.nodes import Dot, Expr, Gather, Sum, const
from suffice.expr.rewrites import substitute
from suffice.inference.mode import definite
from suffice.inference.posterior import Outer
from suffice.surrogate.expansion import Expansion, Point
from suffice.surrogate.parts import Part, Sums
from suffice.surrogate.pools import Kept, Pools
from suffice.surrogate.predictors import Predictors


def _definite(matrix: Array) -> Array:
    """With the size of each eigenvalue. Predictors that trade off leave some at 0."""
    scales = np.sqrt(np.abs(matrix.diagonal())).clip(min=1e-150)
    scaled = matrix / np.outer(scales, scales)
    with suppress(np.linalg.LinAlgError):
        np.linalg.cholesky(scaled + 1e-9 * np.eye(len(scaled)))
        return matrix
    return np.asarray(definite(scaled) * np.outer(scales, scales))


@dataclass(frozen=True, kw_only=True)
class Keyless(Expansion):
    predictors: Predictors
    pools: Pools
    kept: Kept
    weights: Array  # Of the pools, and then of the kept.
    gradient: Array  # At the point, as are the Hessian and the weights that average a pool.
    hessian: Array
    averaging: Array
    linear: Array  # What its rows leave unexplained of those.
    quadratic: Array

    def of_rows(self, bindings: Bindings) -> Expr:
        x = self.predictors.node
        kinds: list[Pools | Kept] = [self.pools, self.kept]
        owns = [bindings.plate("rows", len(rows)) for rows in kinds]
        plate = bindings.plate("rows", size := sum(map(len, kinds)))
        places = np.split(np.arange(size), [len(self.pools)])
        values: dict[Expr, Expr] = {
            node: bindings.data(np.concatenate([rows.part.inputs[node] for rows in kinds]), plate)
            for node in self.predictors.inputs
        }
        for k, slot in enumerate(self.predictors.slots):
            values[slot.node] = Gather(x, const(slot.span.start))
            if slot.matrix.width > 1:
                values[slot.node] += f.add_all(
                    bindings.spread(rows.times(k, own, bindings), among, plate)
                    for rows, own, among in zip(kinds, owns, places, strict=True)
                )
        weights = bindings.data(self.weights, plate)
        return Sum(weights * substitute(self.predictors.density, values), plate)

    def sums(self, x: Array) -> Sums:
        """Of its rows, under its own density."""
        parts = (replace(rows.part, predictors=self.predictors) for rows in (self.pools, self.kept))
        pools, kept = (
            part.sums(part.rowwise(x) * weights)
            for part, weights in zip(parts, np.split(self.weights, [len(self.pools)]), strict=True)
        )
        return pools[0] + kept[0], pools[1] + kept[1], pools[2] + kept[2]

    def _derivatives(self, x: Array) -> tuple[Array, Array]:
        (_, slopes, hessian), step = self.sums(x), x - self.point.get(self.predictors.node, x)
        return slopes + self.linear + self.quadratic @ step, hessian + self.quadratic

    def outer(self, coordinates: Sequence[Expr]) -> Outer:
        return Outer(coordinates[0], self._derivatives)

    def correction(self, bindings: Bindings) -> Expr:
        x = self.predictors.node
        plate, step = str(x.plate), x - bindings.data(self.point.get(x, 0 * self.linear), x.plate)
        pull = Dot(bindings.data(self.quadratic / 2), step, plate, plate, False, True)
        return Sum(step * bindings.data(self.linear, plate), plate) + Sum(step * pull, plate)

    def distance(self, point: Point) -> float:
        step = point[self.predictors.node] - self.point[self.predictors.node]
        return abs(float(step @ self.hessian @ step))

    @property
    def can_be_damped(self) -> bool:
        return len(self.predictors.slots) > 1 and not self.is_damped

    def damped(self) -> Self:
        """Within a predictor, pools never have more curvature than their rows. Across predictors,
        or in a shape, they may, and the quadratic that makes up for it then rises without end.
        So this one is a quadratic alone, which falls in every direction."""
        pools, kept = Pools.empty(self.predictors), self.kept
        return replace(
            self, pools=pools, weights=np.zeros(len(pools) + len(kept)), constant=self.exact,
            linear=self.gradient, quadratic=-_definite(-self.hessian), is_damped=True,
        )  # fmt: skip

    def rule(self) -> str:
        return "the rows are grouped by their least informed level, or kept as they are"

    def table(self) -> dict[str, Any]:
        """With each predictor at the mode."""
        x, count = self.point[self.predictors.node], len(self.pools.counts)
        etas = (rows.part.etas(x) for rows in (self.pools, self.kept))
        means = {
            slot.node.name: np.r_[pools[:count], kept][: len(self.counts)]
            for slot, pools, kept in zip(self.predictors.slots, *etas, strict=True)
            if slot.matrix.width > 1
        }
        return {"rows": self.counts.astype(int), **means}

    def fitted(self, cells: Array) -> dict[Expr, Array]:
        """Each predictor in these cells, at the point."""
        etas = Part.of(self.predictors, cells).etas(self.point[self.predictors.node])
        return dict(zip(self.predictors.nodes, etas, strict=True))


@dataclass(frozen=True, kw_only=True)
class Gaussian(Keyless):
    """With one sigma the sum of squares is a quadratic, and this is exact.

    With r = sigma over its value at the point, the log-likelihood is
    constant - mass log r + (-squares / 2 + the linear and quadratic terms) / r².
    """

    scale: Expr  # By the coordinates.
    mass: float
    squares: float

    def log_likelihood(self, bindings: Bindings) -> Expr:
        ratio = self.scale / bindings.data(bindings.evaluate(self.scale, self.point))
        fit = (self.correction(bindings) - bindings.data(self.squares / 2)) / ratio**2
        return (
            fit
            - bindings.data(self.mass) * f.log(ratio)
            + bindings.data(self.exact + self.squares / 2)
        )

    def _derivatives(self, x: Array) -> tuple[Array, Array]:
        node, bindings = self.predictors.node, self.bindings()
        (scale,), step = differentiable([f.log(self.scale)]), x - self.point[node]
        log, turn = bindings.evaluate_all([scale, *gradient(scale, [node])], {node: x})
        shrink = np.exp(2 * (bindings.evaluate(scale, self.point) - log))
        slopes = shrink * (self.linear + self.quadratic @ step)
        fit = (shrink * self.linear + slopes) @ step / 2 - shrink * self.squares / 2
        cross = np.outer(2 * (fit * turn - slopes), turn)
        return slopes - (self.mass + 2 * fit) * turn, shrink * self.quadratic + cross + cross.T

    def rule(self) -> str:
        return "the rows are summed into the cross-products of all the terms"

    @property
    def can_be_damped(self) -> bool:
        return False
