"""How the integral departs from a quadratic in the scales, by a sample of levels as normals."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from suffice.expr import functions as f
from suffice.expr.arrays import Array, Bindings
from suffice.expr.derivatives import differentiable, gradient
from suffice.expr.nodes import Expr, Sum
from suffice.expr.triangles import dot
from suffice.groups.conditional import Spread
from suffice.groups.wide.runs import Normals
from suffice.groups.wide.separation import Separated
from suffice.surrogate.parts import Sums

_SAMPLED = 512
# Far above the point the quadratic would win, and rise for ever. So a wall stands where an effect's
# sd has grown by this share of the spread of the levels' own estimates.
_REACH, _STEEP = 0.7, 30


class Scales:
    """It is zero at the point, with its gradient and Hessian."""

    def __init__(self, whole: Separated, normals: Normals, x: Array) -> None:
        self._whole, self._count = whole, normals.pull.shape[-1]
        chosen = np.random.default_rng(0).permutation(self._count)[:_SAMPLED]
        self._curvature, self._pull = normals.curvature[..., chosen], normals.pull[:, chosen]
        sds = np.linalg.norm(whole.factor_at(x), axis=1)
        noise = 1 / np.abs(np.median(normals.curvature.diagonal(), axis=0)).clip(min=1e-100)
        self._spreads = np.sqrt(np.maximum(sds**2, np.mean(normals.mean**2, axis=1)) + noise)
        self._walls, self._point = sds + _REACH * self._spreads, x[-len(whole.scales) :]
        self._quadratic = self._sums(self._point)

    def has_room_for(self, points: Array) -> bool:
        """Whether they stay clear of the walls, which would otherwise hide a tail."""
        sds = np.linalg.norm(self._whole.factor_at(points), axis=-1)
        return bool((sds < self._walls - 0.1 * self._spreads).all())

    def _integral(self, scales: Sequence[Expr], bindings: Bindings) -> Expr:
        data, factor = bindings.data, self._whole.grouping_by(scales).factor
        plate = bindings.plate("sampled levels", size := self._pull.shape[-1])
        spread = Spread(factor, [[data(x, plate) for x in row] for row in self._curvature])
        pull = spread.transposed_times([data(x, plate) for x in self._pull])
        total = data(self._count / size) * Sum(dot(pull, pull) / 2 - spread.shrinkage, plate)
        for row, wall, unit in zip(factor, self._walls, self._spreads, strict=True):
            beyond = f.maximum((f.sqrt(dot(row, row)) - data(wall)) * data(1 / unit), 0.0)
            total -= data(_STEEP * self._count) * beyond * beyond * beyond
        return total

    @cached_property
    def _derivatives(self) -> tuple[list[Expr], Bindings]:
        scales, bindings = self._whole.scales, Bindings()
        (value,) = differentiable([self._integral(scales, bindings)])
        first = differentiable(gradient(value, scales))
        return [value, *first, *(y for x in first for y in gradient(x, scales))], bindings

    def _sums(self, scales: Array) -> Sums:
        (exprs, bindings), count = self._derivatives, len(scales)
        known = dict(zip(self._whole.scales, scales[:, None], strict=True))
        found = np.concatenate(bindings.evaluate_all(exprs, known))
        return found[0], found[1 : 1 + count], found[1 + count :].reshape(count, count)

    def sums(self, scales: Array) -> Sums:
        (value, slopes, hessian), step = self._quadratic, scales - self._point
        own = self._sums(scales)
        value += step @ (slopes + hessian @ step / 2)
        return own[0] - value, own[1] - slopes - hessian @ step, own[2] - hessian

    def written(self, scales: Sequence[Expr], bindings: Bindings) -> Expr:
        (value, slopes, hessian), data = self._quadratic, bindings.data
        steps = [x - data(at) for x, at in zip(scales, self._point, strict=True)]
        means = [
            data(slope) + dot([data(x / 2) for x in row], steps)
            for slope, row in zip(slopes, hessian, strict=True)
        ]
        return self._integral(scales, bindings) - data(value) - dot(steps, means)
