"""The distribution function of the standard skew normal, whose density is 2 φ(z) Φ(alpha z)."""

import math
from collections.abc import Sequence

from suffice.expr import functions as f
from suffice.expr.nodes import Expr, Operand
from suffice.expr.series import Series

_CANCELS, _UNDERFLOW = 1e-4, 1e-250
_FIRST, _STEP = -3.5, 0.175  # The rule below then errs by under 1e-13.


def log_density(z: Expr, alpha: Expr) -> Expr:
    return math.log(2) + f.log_normal_density(z) + f.log(f.ndtr(alpha * z))


def _far_term(v: Expr, depth: Expr, alpha: Expr) -> Expr:
    """The trapezoid rule for the integral up to -depth, at a distance exp(v - exp(-v)) beyond it.

    The unit of that distance is about the one over which the density falls by a factor of e.
    """
    log_distance = v - f.exp(-v) - f.log(depth * (1 + f.maximum(alpha, 0.0) ** 2))
    width = log_distance + f.log(_STEP * (1 + f.exp(-v)))
    return width + log_density(-depth - f.exp(log_distance), alpha)


FAR_TAIL = Series("log_skew_normal_far_tail", 2, _far_term, lambda *_: (_FIRST, _STEP))


def log_cdf(z: Expr, alpha: Expr) -> Expr:
    """Φ(z) - 2 T(z, alpha) with Owen's T, except in the light tail, where that cancels."""
    tail = f.ndtr(z) - 2 * f.call("owens_t", z, alpha)
    far = (tail < f.maximum(_CANCELS * f.ndtr(z), _UNDERFLOW)) & (z * f.maximum(alpha, 1.0) < -1)
    return f.where(far, FAR_TAIL(f.where(far, -z, 0.0), alpha), f.log(tail))


def log_cdf_partials(out: Expr, z: Expr, alpha: Expr) -> Sequence[Operand]:
    spread = 1 + alpha * alpha
    in_alpha = -f.exp(-0.5 * z * z * spread - out) / (math.pi * spread)
    return [f.exp(log_density(z, alpha) - out), in_alpha]
