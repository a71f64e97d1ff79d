"""The part of a log-likelihood that only a shape or two enter, such as the Tweedie's series.

It is often most of a row's cost. Over all the rows it is one smooth function of those few numbers,
so a polynomial through a few points gives it at any number of draws.
"""

from collections.abc import Callable, Collection
from functools import reduce

import numpy as np
from numpy.polynomial.chebyshev import chebpts1, chebvander

from suffice.expr import functions as f
from suffice.expr.arrays import Array
from suffice.expr.nodes import ZERO, Call, Expr, columns_of, params_of, walk

_CHEAP = "add", "sub", "neg", "mul", "div", "times", "where"
_NODES = {1: 16, 2: 8}  # Along each axis.
_EXACT = 1e-4  # The most that the last coefficients may add, in a log-likelihood.


def _is_costly(expr: Expr) -> bool:
    calls = (node for node in walk([expr]) if isinstance(node, Call) and node.varies)
    return any(call.op not in _CHEAP and columns_of(call) for call in calls)


def split_shapes(density: Expr, shapes: Collection[Expr]) -> tuple[Expr, Expr]:
    """The density less its costly addends that read only the `shapes` and data; and those."""
    if all(node in shapes for node in params_of(density)):
        return (ZERO, density) if _is_costly(density) else (density, ZERO)
    match density:
        case Call("add" | "sub" | "neg" as op, args):
            rest, own = zip(*(split_shapes(arg, shapes) for arg in args), strict=True)
            return f.call(op, *rest), f.call(op, *own)
        case Call("mul" | "times" as op, (weight, value)) if not weight.varies:
            left, right = split_shapes(value, shapes)
            return f.call(op, weight, left), f.call(op, weight, right)
    return density, ZERO


def interpolated(function: Callable[[Array], Array], points: Array) -> Array:
    """The function at rows of points, by Chebyshev's polynomials where those prove as good."""
    low, span = points.min(axis=0), np.ptp(points, axis=0)
    axes = np.flatnonzero(span)
    count = _NODES.get(len(axes), len(points))
    if not len(axes) or 2 * count ** len(axes) > len(points):
        return function(points)

    def basis(places: Array) -> Array:
        """From points × axes, between -1 and 1, to points × products of polynomials."""
        each = chebvander(places.T, count - 1)
        return reduce(lambda a, b: (a[:, :, None] * b[:, None]).reshape(len(a), -1), each)

    degrees = np.indices([count] * len(axes)).reshape(len(axes), -1).T
    nodes, grid = chebpts1(count)[degrees], np.tile(low, (len(degrees), 1))
    grid[:, axes] += span[axes] * (nodes + 1) / 2
    coefficients = np.linalg.solve(basis(nodes), function(grid))
    if not np.abs(coefficients[degrees.max(axis=1) >= count - 2]).sum() < _EXACT:
        return function(points)
    return np.asarray(basis(2 * (points - low)[:, axes] / span[axes] - 1) @ coefficients)
