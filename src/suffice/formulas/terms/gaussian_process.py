"""gp(): a stationary Gaussian process, on a Hilbert-space basis (Solin and Särkkä 2020).

The basis is the sines that vanish on a box c times as wide as the data. Each one's variance is the
kernel's spectral density at its frequency.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import product

import numpy as np

from suffice.errors import TooFewValues
from suffice.expr import functions as f
from suffice.expr.arrays import Array
from suffice.expr.nodes import Expr
from suffice.formulas.bases import whole_number
from suffice.formulas.builder import SPECIAL_TERMS, Builder
from suffice.formulas.penalised import MAX_BASIS, Basis, Call, Hyper
from suffice.formulas.priors.defaults import Side
from suffice.formulas.priors.spelling import Prior
from suffice.language.syntax import Node
from suffice.model.predictors import Block
from suffice.model.schema import Summaries

_SMOOTHNESS = {"exp_quad": math.inf, "matern52": 2.5, "matern32": 1.5, "exponential": 0.5}
_SIZES = {1: 30, 2: 10, 3: 5}
_FLOOR = 1e-5  # Of a coefficient's sd over the process's, which would otherwise underflow.


def _ends(rows: Summaries, x: Expr, label: str) -> list[float]:
    low, high = rows.quantiles(x, [0, 1])
    if not low < high:
        raise TooFewValues(f"{label} needs more than one value of each variable.")
    return [low, high]


def _log_spectrum(smoothness: float, squares: Expr, size: int) -> Expr:
    """At a squared frequency, for an sd and length scales of 1."""
    if math.isinf(smoothness):
        return size / 2 * math.log(math.tau) - squares / 2
    power = smoothness + size / 2
    constant = (
        size / 2 * math.log(math.tau / smoothness) + math.lgamma(power) - math.lgamma(smoothness)
    )
    return constant - power * f.log1p(squares / (2 * smoothness))


def gaussian_process(builder: Builder, side: Side, node: Node) -> list[Block]:
    call, scope = Call.read(builder, side, node, 3, "k", "c", "by", "cov", "iso"), builder.scope
    count, options = len(call.values), call.options
    smoothness = _SMOOTHNESS[call.choice(options.get("cov"), list(_SMOOTHNESS))]
    sizes = [whole_number(scope, k, 2, MAX_BASIS, _SIZES[count]) for k in call.for_each("k")]
    call.require_size(math.prod(sizes))
    if not (margin := scope.constant(options["c"]) if "c" in options else 1.5) > 1:
        raise options["c"].error("c must be over 1, so that the basis reaches past the data.")
    spans = [
        call.fitted(k, partial(_ends, x=x, label=node.label)) for k, x in enumerate(call.values)
    ]
    if len(known := [span for span in spans if span is not None]) < count:
        return call.blocks(None, spans)
    shared = count == 1 or scope.flag(options.get("iso"), True)
    widths = np.array([np.ptp(span) for span in known])
    halves = margin / 2 * (widths.max() * np.ones(count) if shared else widths)
    orders = np.array(
        sorted(product(*(range(1, k + 1) for k in sizes)), key=lambda j: np.sum(np.square(j)))
    )
    frequencies = np.pi * orders / (2 * halves)
    starts = [
        x - float(span.mean() - half)
        for x, span, half in zip(call.values, known, halves, strict=True)
    ]
    columns = [
        reduce(Expr.__mul__, (f.call("sin", w * x) for w, x in zip(row, starts, strict=True)))
        for row in frequencies.tolist()
    ]

    def scale(hypers: Sequence[Expr], bind: Callable[[Array], Expr]) -> Expr:
        lengths = list(hypers[1:]) * (count if shared else 1)
        squares = f.add_all(bind(w**2) * x * x for w, x in zip(frequencies.T, lengths, strict=True))
        volume = f.add_all(map(f.log, lengths)) - float(np.log(halves).sum())
        return hypers[0] * (
            f.exp((_log_spectrum(smoothness, squares, count) + volume) / 2) + _FLOOR
        )

    # The prior keeps to the lengths that the basis can show: shorter than its box.
    named = (
        [("", widths.max())]
        if shared
        else zip((v.label for v in call.variables), widths, strict=True)
    )
    lengths = [
        Hyper("lscale", "lscale", name, Prior("inv_gamma", (3, width / 2)), width / 6)
        for name, width in named
    ]
    units = np.eye(len(columns))
    return call.blocks(
        Basis(columns, units, units[:, :0], [Hyper("sd", "sdgp"), *lengths], scale, False), spans
    )


SPECIAL_TERMS["gp"] = gaussian_process
