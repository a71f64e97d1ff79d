"""poly(), bs() and ns(), with R's values, as expressions that any engine can compute."""

from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from suffice.errors import TooFewValues
from suffice.expr import functions as f
from suffice.expr.arrays import Array
from suffice.expr.nodes import ONE, ZERO, Const, Expr
from suffice.language.syntax import Node
from suffice.language.values import Scope
from suffice.model.schema import Summaries

type Basis = tuple[Expr, tuple[Expr, ...]]  # The variable, and the columns made from it.

_MAX_DEGREE = 10
_MAX_COLUMNS = 50


def numbers(scope: Scope, node: Node) -> list[float]:
    elements = scope.elements(node)
    if not all(isinstance(element, Const) for element in elements):
        raise node.error(f"{node.label} must hold only numbers.")
    return [float(element.value) for element in elements if isinstance(element, Const)]


def whole_number(scope: Scope, node: Node | None, least: int, most: int, default: int = 0) -> int:
    if node is None:
        return default
    value = scope.constant(node)
    if not (least <= value <= most and value == int(value)):
        raise node.error(f"{node.label} must be a whole number from {least} to {most}.")
    return int(value)


def _recurrence(x: Expr, centres: list[float], norms: list[float]) -> list[Expr]:
    """Monic orthogonal polynomials, by the three-term recurrence (Kennedy and Gentle 1980)."""
    basis = [ZERO, ONE]
    for k, centre in enumerate(centres):
        basis.append((x - centre) * basis[-1] - (norms[k] / norms[k - 1] if k else 0) * basis[-2])
    return basis[1:]


def _learn_poly(rows: Summaries, x: Expr, degree: int, label: str) -> list[list[float]]:
    # Stieltjes's procedure, which needs a sum for each degree and never forms a raw power.
    centres: list[float] = []
    norms: list[float] = []
    for k in range(degree + 1):
        latest = _recurrence(x, centres, norms)[-1]
        origin = centres[0] if centres else 0.0
        norm, moment = rows.sums([latest * latest, (x - origin) * latest * latest])
        floor = 0.0  # What rounding alone would leave of the norm.
        if k == 1:
            floor = 1e-30 * origin**2 * norms[0]
        elif k > 1:
            floor = 1e-20 * norms[-1] * norms[1] / norms[0]
        if not norm > floor:
            raise TooFewValues(
                f"{label} needs more than {degree} distinct values. Lower the degree."
            )
        norms.append(norm)
        centres.append(origin + moment / norm)
    return [centres[:-1], norms]


def _poly(scope: Scope, node: Node) -> Basis:
    given = node.arguments("x", "degree", "raw")
    x = scope.number(given["x"])
    degree = whole_number(scope, given.get("degree"), 1, _MAX_DEGREE, default=1)
    if scope.flag(given.get("raw"), False):
        return x, tuple(accumulate([x] * degree, Expr.__mul__))
    learnt = scope.fitted(node, x, lambda rows: _learn_poly(rows, x, degree, node.label))
    if learnt is None:
        return x, (x,)
    columns = zip(_recurrence(x, *learnt), np.sqrt(learnt[1]), strict=True)
    return x, tuple(column / float(norm) for column, norm in columns)[1:]


def _knots(
    scope: Scope, node: Node, given: dict[str, Node], x: Expr, spent: int
) -> list[float] | None:
    """The boundary knots around the inner ones. `spent` is the columns that no knot adds."""
    inner = sorted(numbers(scope, given["knots"])) if "knots" in given else None
    ends = sorted(numbers(scope, given["Boundary.knots"])) if "Boundary.knots" in given else None
    count = whole_number(scope, given.get("df"), spent, _MAX_COLUMNS, default=spent) - spent
    if ends is not None and len(ends) != 2:
        raise given["Boundary.knots"].error("Boundary.knots must be two numbers.")

    def learn(rows: Summaries) -> list[float]:
        shares = np.linspace(0, 1, 2 + (count if inner is None else 0)).tolist()
        inside = x if ends is None else f.where((x >= ends[0]) & (x <= ends[1]), x, np.nan)
        low, *learnt, high = rows.quantiles(inside, shares)
        return [ends[0] if ends else low, *(inner or learnt), ends[1] if ends else high]

    if ends and (inner or not count):
        knots: list[float] | None = [ends[0], *(inner or []), ends[1]]
    else:
        knots = scope.fitted(node, x, learn)
    if knots and not (np.isfinite(knots).all() and (np.diff(knots) > 0).all()):
        raise TooFewValues(
            f"{node.label} has the knots {', '.join(f'{k:g}' for k in knots)}, which must rise "
            "from one boundary to the other. Lower df, or choose them with knots = c(...)."
        )
    if knots and len(knots) > _MAX_COLUMNS + 1:
        raise node.error(f"a spline may have at most {_MAX_COLUMNS + 1} knots.")
    return knots


def b_spline(knots: Sequence[float], degree: int, mix: Array) -> Any:
    """Each column of `mix` combines the B-splines between the first knot and the last."""
    from scipy.interpolate import BSpline

    return BSpline(np.r_[[knots[0]] * degree, knots, [knots[-1]] * degree], mix, degree)


def piecewise(
    x: Expr, knots: Sequence[float], spline: Any, degree: int, linear: bool
) -> list[Expr]:
    """One of SciPy's splines, as a polynomial for each interval, continued beyond the ends."""
    factorials = np.cumprod([1, *range(1, degree + 1)])

    def about(point: float, order: int) -> list[Expr]:
        taylor = np.array([spline(point, nu=k) / factorials[k] for k in range(order + 1)])
        return [f.polynomial(x - point, column.tolist()) for column in taylor.T]

    pieces = [(x < high, about(low, degree)) for low, high in pairwise(knots)]
    if linear:
        pieces = [(x < knots[0], about(knots[0], 1)), *pieces, (ONE, about(knots[-1], 1))]
    columns = pieces.pop()[1]
    for test, values in reversed(pieces):
        columns = [f.where(test, a, b) for a, b in zip(values, columns, strict=True)]
    return columns


def _bs(scope: Scope, node: Node) -> Basis:
    given = node.arguments("x", "df", "knots", "degree", "intercept", "Boundary.knots")
    x = scope.number(given["x"])
    degree = whole_number(scope, given.get("degree"), 1, _MAX_DEGREE, default=3)
    intercept = scope.flag(given.get("intercept"), False)
    if (knots := _knots(scope, node, given, x, degree + intercept)) is None:
        return x, (x,)
    mix = np.eye(len(knots) + degree - 1)[:, 1 - intercept :]
    return x, tuple(piecewise(x, knots, b_spline(knots, degree, mix), degree, linear=False))


def _ns(scope: Scope, node: Node) -> Basis:
    given = node.arguments("x", "df", "knots", "intercept", "Boundary.knots")
    x = scope.number(given["x"])
    intercept = scope.flag(given.get("intercept"), False)
    if (knots := _knots(scope, node, given, x, 1 + intercept)) is None:
        return x, (x,)
    # The cubic B-splines, rotated onto those with no curvature at either boundary.
    cubics = np.eye(len(knots) + 2)[:, 1 - intercept :]
    spline = b_spline(knots, 3, cubics)
    rotation = np.linalg.qr(spline([knots[0], knots[-1]], nu=2).T, mode="complete").Q
    return x, tuple(
        piecewise(x, knots, b_spline(knots, 3, cubics @ rotation[:, 2:]), 3, linear=True)
    )


BASES: dict[str, Callable[[Scope, Node], Basis]] = {"poly": _poly, "bs": _bs, "ns": _ns}
