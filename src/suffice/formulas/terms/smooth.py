"""Penalised smooths: s(), and the tensor products te(), ti() and t2().

Each margin's functions have a roughness d. In te() and ti() a product of them has the precision
Σ d / sd², with an sd for each margin. In t2() the products fall into sets by which of their margins
are rough, and each set has an sd of its own (Wood, Scheipl and Faraway 2013).
"""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import product

import numpy as np

from suffice.expr import functions as f
from suffice.expr.arrays import Array
from suffice.expr.nodes import ONE, Expr
from suffice.formulas.bases import numbers, whole_number
from suffice.formulas.builder import SPECIAL_TERMS, Builder
from suffice.formulas.margins import MARGINS, Margin, spread_over_values
from suffice.formulas.penalised import Basis, Call, Hyper
from suffice.formulas.priors.defaults import Side
from suffice.language.syntax import Node
from suffice.model.predictors import Block

_MOST_KNOTS = 60
_MOST_IN_A_PLANE = 200
_GUIDES = 17  # Quantiles of each variable, among which the knots of a plane are laid.


def _knots(call: Call, k: int, count: int, stated: Node | None) -> Array | None:
    """Two stated knots are the ends of evenly spaced ones."""
    if stated is None:
        learn = partial(spread_over_values, x=call.values[k], count=count, label=call.node.label)
        return call.fitted(k, learn)
    knots = np.array(numbers(call.builder.scope, stated))
    if (
        not (len(knots) == 2 or 4 <= len(knots) <= _MOST_KNOTS)
        or not (np.diff(knots) > 0).all()
        or not np.isfinite(knots).all()
    ):
        raise stated.error(f"knots must rise, and be the two ends, or from 4 to {_MOST_KNOTS}.")
    return np.linspace(knots[0], knots[1], count) if len(knots) == 2 else knots


def _stated(call: Call) -> Sequence[Node | None]:
    if (given := call.options.get("knots")) is None or len(call.variables) == 1:
        return [given] * len(call.variables)
    if given.value != "list" or len(given.children) != len(call.variables):
        raise given.error("give the knots of each variable in turn: list(c(0, 1), c(20, 80)).")
    return given.children


def _tensor(margins: Sequence[Margin], kind: str, names: Sequence[str]) -> Basis:
    chosen = list(product(*(range(kind == "ti", len(m.columns)) for m in margins)))[kind != "ti" :]
    rough = np.array([[m.roughness[k] for m, k in zip(margins, at, strict=True)] for at in chosen])
    order = np.argsort(rough.sum(axis=1), kind="stable")
    columns = [
        reduce(Expr.__mul__, (m.columns[k] for m, k in zip(margins, chosen[i], strict=True)))
        for i in order
    ]
    free, rough = int(np.sum(~rough.any(axis=1))), rough[order][rough[order].any(axis=1)]
    labels, units = list(names), np.eye(len(columns))
    if kind == "t2":
        sets, member = np.unique(rough > 0, axis=0, return_inverse=True)
        labels = [":".join(np.compress(own, names)) for own in sets]
        rough = (
            np.prod(np.where(rough > 0, rough, 1), axis=1)[:, None]
            * np.eye(len(sets))[member.ravel()]
        )
    if len(labels) == 1:  # One sd for all, which the sampler's geometry suits best.
        shrunk = units[:, free:] / np.sqrt(rough[:, 0])
        return Basis(columns, shrunk, units[:, :free], [Hyper("sd", "sds")], lambda sds, _: sds[0])

    def scale(sds: Sequence[Expr], bind: Callable[[Array], Expr]) -> Expr:
        return 1 / f.sqrt(
            f.add_all(bind(d) / (sd * sd) for d, sd in zip(rough.T, sds, strict=True))
        )

    hypers = [Hyper("sd", "sds", label) for label in labels]
    return Basis(columns, units[:, free:], units[:, :free], hypers, scale)


def _radial(squares: Array) -> Array:
    return np.asarray(squares * np.log(squares + 1e-300) / 2)


def _plane(values: Sequence[Expr], guides: Sequence[Array], count: int) -> Basis:
    """A thin-plate spline (Duchon 1977) through knots on a Fibonacci lattice.

    Both variables have one unit, as in mgcv.
    """

    def lattice(size: int) -> Array:
        shares = (
            (np.arange(size) + 0.5) / size,
            (np.arange(size) + 0.5) * (math.sqrt(5) - 1) / 2 % 1,
        )
        spread = [
            np.interp(s, np.linspace(0, 1, len(g)), g) for s, g in zip(shares, guides, strict=True)
        ]
        return np.asarray((np.transpose(spread) - centre) / unit)

    def at(points: Array) -> Array:
        return np.c_[
            _radial(np.sum((points[:, None] - knots) ** 2, axis=2)), points, np.ones(len(points))
        ]

    centre, unit = np.array([g.mean() for g in guides]), max(float(np.ptp(g)) for g in guides)
    knots = lattice(count)
    sample, own = at(lattice(20 * count + 1)), at(knots)
    allowed = np.linalg.qr(own[:, count:], mode="complete").Q[:, 3:]
    allowed = allowed @ np.linalg.inv(np.linalg.cholesky(allowed.T @ own[:, :count] @ allowed)).T
    flat = np.linalg.lstsq(sample[:, count:], sample[:, :count] @ allowed)[0]
    _, sizes, turn = np.linalg.svd(sample @ (shrunk := np.r_[allowed, -flat]), full_matrices=False)
    shrunk = shrunk @ turn.T * math.sqrt(len(sample)) / np.linalg.norm(sizes)
    points = sample[:, count:-1]
    free = np.r_[np.zeros((count, 2)), np.eye(2), -points.mean(axis=0)[None]] / points.std(axis=0)
    x, z = ((value - float(c)) / unit for value, c in zip(values, centre, strict=True))
    squares = [(x - a) ** 2 + (z - b) ** 2 for a, b in knots.tolist()]
    columns = [*(r * f.log(r + 1e-300) / 2 for r in squares), x, z, ONE]
    return Basis(columns, shrunk, free, [Hyper("sd", "sds")], lambda sds, _: sds[0])


def smooth(builder: Builder, side: Side, node: Node) -> list[Block]:
    call = Call.read(builder, side, node, 2 if node.value == "s" else 3, "k", "by", "bs", "knots")
    scope, stated, count = builder.scope, _stated(call), len(call.variables)
    if (given := call.options.get("bs")) is not None and given.value == "re":
        raise given.error(f"write group effects as (1 | {call.variables[0].label}).")
    if node.value == "s" and count == 2:
        call.choice(call.options.get("bs"), ["tp"])
        size = whole_number(scope, call.options.get("k"), 5, _MOST_IN_A_PLANE, default=30)
        spans = [_knots(call, k, min(_GUIDES, math.isqrt(size) + 1), stated[k]) for k in range(2)]
        known = [span for span in spans if span is not None]
        return call.blocks(_plane(call.values, known, size) if len(known) == 2 else None, spans)
    kinds = [call.choice(given, list(MARGINS)) for given in call.for_each("bs")]
    usual = 10 if node.value == "s" else 5
    sizes = [
        whole_number(scope, given, 4 if kind in ("ps", "cc") else 3, _MOST_KNOTS, usual)
        for given, kind in zip(call.for_each("k"), kinds, strict=True)
    ]
    spans = [_knots(call, k, sizes[k], stated[k]) for k in range(count)]
    call.require_size(
        math.prod(
            size if span is None else len(span) for size, span in zip(sizes, spans, strict=True)
        )
    )
    margins = [
        MARGINS[kind](x, span)
        for kind, x, span in zip(kinds, call.values, spans, strict=True)
        if span is not None
    ]
    names = [variable.label for variable in call.variables]
    return call.blocks(
        _tensor(margins, node.value, names) if len(margins) == count else None, spans
    )


SPECIAL_TERMS.update(dict.fromkeys(("s", "te", "ti", "t2"), smooth))
