"""The series for a Poisson number of gamma amounts, which is what a Tweedie response is.

The sums are over that number, j (Dunn and Smyth 2005). Their terms are smooth in j, so where they
span many whole numbers every so many suffice, and no sum needs more than about 150.
"""

import math
from functools import partial

from suffice.expr import functions as f
from suffice.expr.nodes import Expr
from suffice.expr.series import Series
from suffice.expr.tails import log_gamma_tail

_REACH = 8.5  # In sds. Below that, the terms are under exp(-36) of their peak.
# Steps of sd / 1.4 err by exp(-2π² 1.4²), if the terms near j = 0, exp(-60), are lost as well.
_STEPS_IN_SD, _CLEAR_OF_ZERO = 1.4, 60


def _step(peak: Expr, shape: Expr) -> Expr:
    wide = f.maximum(f.floor(f.sqrt(peak / (1 + shape)) / _STEPS_IN_SD), 1.0)
    return f.where((1 + shape) * peak > _CLEAR_OF_ZERO, wide, 1.0)


def _first(peak: Expr, variance: Expr) -> Expr:
    return f.maximum(f.floor(peak - _REACH * f.sqrt(variance)), 1.0)


def _half_deviance(j: Expr, count: Expr) -> Expr:
    return j * f.log1p((j - count) / count) - (j - count)


def _density_term(j: Expr, count: Expr, shape: Expr) -> Expr:
    """Poisson(j | count) times y Gamma(y | j shape), in Stirling's form, where nothing cancels."""
    front = f.log(_step(count, shape) * f.sqrt(shape) / math.tau)
    return front - (1 + shape) * _half_deviance(j, count) - f.stirling(j) - f.stirling(j * shape)


def _tail_peak(upper: bool, x: Expr, count: Expr, shape: Expr) -> Expr:
    """The likeliest j given the total, or the usual one if the tail holds the mean."""
    given = f.exp((f.log(count) + shape * f.log(x / shape)) / (1 + shape))
    return f.maximum(given, count) if upper else f.minimum(given, count)


def _tail_term(upper: bool, j: Expr, x: Expr, count: Expr, shape: Expr, extra: Expr) -> Expr:
    step = _step(_tail_peak(upper, x, count, shape), shape)
    chance = f.log(step / f.sqrt(math.tau * j)) - f.stirling(j) - _half_deviance(j, count)
    return chance + log_gamma_tail(j * shape + extra, x, upper)


def _tail_grid(upper: bool, x: Expr, count: Expr, shape: Expr, _: Expr) -> tuple[Expr, Expr]:
    peak = _tail_peak(upper, x, count, shape)
    return _first(peak, peak), _step(peak, shape)


# Of (count, shape): log(y × the density at y), for the law whose mean is y.
AT_OWN_MEAN = Series(
    "log_tweedie_series",
    2,
    _density_term,
    lambda count, shape: (_first(count, count / (1 + shape)), _step(count, shape)),
)
# Of (x, count, shape, extra): log P(j > 0, and the total is below or above x). The amounts have a
# scale of 1, and one more of the shape `extra` is added to them.
BELOW, ABOVE = (
    Series(f"log_tweedie_{name}", 4, partial(_tail_term, upper), partial(_tail_grid, upper))
    for name, upper in (("cdf", False), ("survival", True))
)
