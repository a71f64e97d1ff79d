"""The loop that sums a series, as expressions, so that NumPy and the kernel run the same steps."""

import math
from dataclasses import dataclass
from functools import cache

from suffice.expr import functions as f
from suffice.expr.derivatives import differentiable, gradient
from suffice.expr.nodes import ONE, ROWS, TRUE, ZERO, Expr, Param, const
from suffice.expr.series import Order, Series

_NEGLIGIBLE = 33.0  # The log of a term that no longer counts, below the largest.
_MOST_TERMS = 10_000  # Only arguments so large that k + step rounds to k would need more.


@dataclass(frozen=True, slots=True)
class Summation:
    """From `start`, the state becomes `following` for as long as its first element is true."""

    arguments: tuple[Param, ...]
    state: tuple[Param, ...]
    start: tuple[Expr, ...]  # Of the arguments.
    following: tuple[Expr, ...]  # Of the state and the arguments.
    results: tuple[Expr, ...]  # Of the state.


@cache
def summation(series: Series, orders: tuple[Order, ...]) -> Summation:
    """The sums are kept in units of the largest term so far, whose log is `top`."""
    arguments = tuple(Param(f"argument {i}", ROWS) for i in range(series.arity))
    summed = sorted({(), *orders})
    names = "going", "count", "k", "step", "top", *(f"sum {own}" for own in summed)
    going, count, k, step, top, *totals = state = tuple(Param(name, ROWS) for name in names)
    sums = dict(zip(summed, totals, strict=True))
    (term,) = differentiable([series.log_term(k, *arguments)])

    def factor(order: Order) -> Expr:
        """A term's derivative, over the term."""
        if not order:
            return ONE
        earlier, last = factor(order[:-1]), [arguments[order[-1]]]
        return differentiable([gradient(earlier, last)[0] + earlier * gradient(term, last)[0]])[0]

    rises = term > top
    smaller = f.exp(-f.where(f.equal(term, top), 0.0, f.absolute(term - top)))
    kept, weight = f.where(rises, smaller, 1.0), f.where(rises, 1.0, smaller)
    more = (term > top - _NEGLIGIBLE) & (count < _MOST_TERMS)
    added = (f.times(kept, total) + f.times(weight, factor(own)) for own, total in sums.items())
    first, stride = map(const, series.grid(*arguments))
    return Summation(
        arguments,
        state,
        (TRUE, ZERO, first, stride, const(-math.inf), *[ZERO] * len(sums)),
        (going & more, count + 1, k + step, step, f.where(rises, term, top), *added),
        tuple(sums[own] / sums[()] if own else top + f.log(sums[()]) for own in orders),
    )
