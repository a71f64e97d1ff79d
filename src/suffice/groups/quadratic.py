"""A quadratic for an integral, in coordinates in which it is close to one.

A correlation gives way to its covariance. A scale's log, at a distance Δ from the peak, gives way
to (exp(power Δ) - 1) / power. A power of 2 makes an sd into a variance, and in variances and
covariances the integral is smooth right down to 0.
"""

from dataclasses import dataclass
from itertools import combinations

import numpy as np

from suffice.expr import functions as f
from suffice.expr.arrays import Array, Bindings
from suffice.expr.derivatives import differentiable, gradient
from suffice.expr.nodes import ZERO, Dot, Expr, Stack, Sum
from suffice.expr.triangles import dot
from suffice.groups.expansion import Integrated, Peak
from suffice.inference.mode import DIFFERENCE

# The sds of a scale's log: below which it has no skew to speak of, and above which it has much.
_SLIGHT, _WIDE = 0.003, 0.1
_POWERS = np.arange(-15, 16) / 5


class _Chart:
    def __init__(self, density: Integrated, centre: Array) -> None:
        self._bindings, self.scales = density.posterior.bindings, density.scales
        self._nodes = [n for n, own in density.spans.items() if own[0] in self.scales]
        self.covariances: dict[int, Expr] = {}
        for factor in (grouping.factor for grouping in density.groupings):
            pairs = [x for a, b in combinations(factor, 2) if (x := dot(a, b)) is not ZERO]
            own, shared = (
                np.abs(self._jacobian(x, centre[None])[0]).sum(axis=0)
                for x in ([f.log(dot(row, row)) for row in factor], [ZERO, *pairs])
            )
            correlations = [
                k for k, a, b in zip(self.scales, own, shared, strict=True) if a < 1e-9 and b
            ]
            if len(correlations) == len(pairs):
                self.covariances |= zip(correlations, pairs, strict=True)

    def _evaluate(self, exprs: list[Expr], points: Array) -> Array:
        known = {node: points[:, [k]] for node, k in zip(self._nodes, self.scales, strict=True)}
        values = self._bindings.evaluate_all(exprs, known)
        return np.hstack([points[:, :0], *(np.broadcast_to(x, (len(points), 1)) for x in values)])

    def _jacobian(self, exprs: list[Expr], points: Array) -> Array:
        slopes = [x for expr in differentiable(exprs) for x in gradient(expr, self._nodes)]
        return self._evaluate(slopes, points).reshape(len(points), len(exprs), len(self._nodes))

    def __call__(self, points: Array) -> Array:
        moved = points.copy()
        moved[:, list(self.covariances)] = self._evaluate(list(self.covariances.values()), points)
        return moved

    def slopes(self, points: Array, slopes: Array) -> Array:
        pairs = zip(self.scales, self._nodes, strict=True)
        jacobian = self._jacobian([self.covariances.get(k, node) for k, node in pairs], points)
        moved = slopes.copy()
        moved[:, self.scales] = np.linalg.solve(
            jacobian.swapaxes(1, 2), slopes[:, self.scales, None]
        )[..., 0]
        return moved


def _bent(gaps: Array, powers: Array) -> Array:
    with np.errstate(all="ignore"):
        return np.where(powers != 0, np.expm1(gaps * powers) / powers, gaps)


@dataclass(frozen=True, slots=True)
class Quadratic:
    """slope'δ - z' curvature z / 2, where z = inverse δ."""

    chart: _Chart
    origin: Array
    powers: Array
    slope: Array
    inverse: Array
    curvature: Array

    @classmethod
    def through(
        cls, chart: _Chart, peak: Peak, slopes: Array, powers: Array, skew: bool
    ) -> "Quadratic":
        """The skew is the mean over the posterior of the slopes that no quadratic explains."""
        places = chart(peak.points)
        gaps = _bent(places - places[0], powers)
        slopes = slopes * np.exp(-powers * (places - places[0]))
        axes, falls = (np.subtract(*np.split(x[1:], 2)) / (2 * DIFFERENCE) for x in (gaps, -slopes))
        inverse, curvature, slope = np.linalg.inv(axes.T), falls @ axes.T, slopes[0]
        curvature = (curvature + curvature.T) / 2
        if skew:
            rest = slopes[1:] - slope + gaps[1:] @ inverse.T @ curvature @ inverse
            slope = slope + np.tile(peak.variances, 2) @ rest / (2 * DIFFERENCE**2)
        return cls(chart, places[0], powers, slope, inverse, curvature)

    def __call__(self, points: Array) -> Array:
        z = (gaps := _bent(self.chart(points) - self.origin, self.powers)) @ self.inverse.T
        return np.asarray(gaps @ self.slope - np.sum(z @ self.curvature * z, axis=1) / 2)

    def written(self, density: Integrated, bindings: Bindings) -> Expr:
        plate, scalars, vectors = bindings.plate("expanded", len(self.origin)), {}, []
        for node, span in density.spans.items():
            gap = self.chart.covariances.get(int(span[0]), node) - bindings.data(
                self.origin[span], node.plate
            )
            if node.plate:
                vectors.append(bindings.spread(gap, span, plate))
            elif power := self.powers[span[0]]:
                scalars[span[0]] = f.expm1(gap * bindings.data(power)) * bindings.data(1 / power)
            else:
                scalars[span[0]] = gap
        if scalars:
            own = bindings.plate("scalars", len(scalars))
            vectors.append(
                bindings.spread(Stack(tuple(scalars.values()), own), list(scalars), plate)
            )
        gaps, (bends, axes) = f.add_all(vectors), np.linalg.eigh(self.curvature)
        z = Dot(bindings.data(axes.T @ self.inverse), gaps, plate, plate, False)
        return Sum(
            bindings.data(self.slope, plate) * gaps - bindings.data(bends / 2, plate) * z * z, plate
        )


def quadratic_at(density: Integrated, peak: Peak) -> Quadratic:
    """With the powers that best fit the integral, two sds to each side along each scale."""
    chart, powers = _Chart(density, peak.centre), np.zeros(len(peak.centre))
    slopes, sds = chart.slopes(peak.points, peak.slopes), np.linalg.norm(peak.matrix, axis=1)
    if scales := [k for k in density.scales if sds[k] > _SLIGHT and k not in chart.covariances]:
        moves = 2 * peak.matrix[scales] / sds[scales, None] @ peak.matrix.T
        points = peak.centre + np.r_[0 * moves[:1], moves, -moves]
        exact = density.marginal.values(points[:, density.places])

        def error(k: int, power: float) -> float:
            powers[k] = power
            gaps = Quadratic.through(chart, peak, slopes, powers, False)(points) - exact + exact[0]
            return float(np.nan_to_num(gaps @ gaps, nan=1e300)) + 1e-6 * power**2

        for k in scales * 2:
            powers[k] = _POWERS[np.argmin([error(k, power) for power in _POWERS])]
    return Quadratic.through(
        chart, peak, slopes, powers, bool(sds[density.scales].max(initial=0) < _WIDE)
    )
