"""The Hessian of a posterior whose likelihood knows its own, by the chain rule.

Only the prior and the coordinates are differentiated here, and neither reads a row.
"""

from collections.abc import Sequence

import numpy as np

from suffice.expr.arrays import Array
from suffice.expr.derivatives import differentiable, gradient
from suffice.expr.nodes import Data, Expr, Param, Sum
from suffice.expr.vectors import with_vectors
from suffice.inference.posterior import Posterior

_STEP = 1e-6  # Of a parameter's scale.
_AT_ONCE = 2**17  # Values, few enough to stay in the cache.


class Chained:
    """In the parameters laid end to end."""

    def __init__(self, posterior: Posterior, params: Sequence[Param]) -> None:
        assert posterior.outer is not None
        self._derivatives, self._bindings = posterior.outer.derivatives, posterior.bindings.copy()
        scales, sizes = {u.node: u.scale for u in posterior.unknowns}, self._bindings.sizes
        self._steps = _STEP * np.concatenate(
            [np.ones(sizes[param.plate]) * scales.get(param, 1.0) for param in params]
        )
        (self._coordinates, prior), self._params = with_vectors(
            [posterior.outer.coordinates, posterior.log_prior], params, self._bindings
        )
        self._sizes, plate = [sizes[p.plate] for p in self._params], str(self._coordinates.plate)
        self._slope = Data("the likelihood's slope", plate, "real")
        pulled, prior = differentiable([Sum(self._slope * self._coordinates, plate), prior])
        self._pulled, self._whole = (gradient(x, self._params) for x in (pulled, pulled + prior))

    def _known(self, x: Array) -> dict[Expr, Array]:
        return dict(zip(self._params, np.split(x, np.cumsum(self._sizes), axis=-1), strict=False))

    def _evaluate(self, exprs: Sequence[Expr], x: Array, slopes: Array) -> Array:
        """One of the two has rows, and so has the result."""
        count, step = len(x if x.ndim > 1 else slopes), _AT_ONCE // x.shape[-1] + 1
        found, ends = np.empty((count, x.shape[-1])), np.cumsum(self._sizes)
        for start in range(0, count, step):
            own, slope = (y[start : start + step] if y.ndim > 1 else y for y in (x, slopes))
            parts = self._bindings.evaluate_all(exprs, self._known(own) | {self._slope: slope})
            for part, end, size in zip(parts, ends, self._sizes, strict=True):
                found[start : start + step, end - size : end] = part
        return found

    def __call__(self, x: Array) -> tuple[Array, Array]:
        at = self._bindings.evaluate(self._coordinates, self._known(x))
        slope, hessian = self._derivatives(at)
        for _ in range(2):
            hessian = self._evaluate(self._pulled, x, hessian).T
        steps = np.maximum(self._steps, 1e-10 * np.abs(x))
        slopes = self._evaluate(self._whole, x + np.r_[[0 * x], np.diag(steps)], slope)
        hessian = hessian + (slopes[1:] - slopes[0]) / steps[:, None]
        return slopes[0], (hessian + hessian.T) / 2
