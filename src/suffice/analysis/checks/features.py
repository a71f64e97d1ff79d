"""The features of a response that a predictive check compares, each as a mean over rows."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from suffice.analysis.checks import advice
from suffice.analysis.evaluating import responses
from suffice.expr import functions as f
from suffice.expr.arrays import Array
from suffice.expr.nodes import ZERO, Const, Expr
from suffice.families.distribution import Distribution
from suffice.families.truncation import log_tail
from suffice.model.model import Observation

TAIL_SDS = 3
UPPER, LOWER = "upper tail", "lower tail"
NON_ZERO = "non-zero variance"
VARIANCES = "variance", NON_ZERO

SPREADS = "sigma", "shape", "phi"

type Moments = Mapping[Expr, Array]


@dataclass(frozen=True, slots=True)
class Statistic:
    name: str
    of: Callable[[Array, Moments], Array]  # A row's value, from its response.
    reads: tuple[Expr, ...] = ()
    expected: Expr | None = None  # Under the model, where that has a closed form.
    is_share: bool = True
    rows: str = ""  # What the rows that it counts do, in words.
    advise: Callable[[Observation, bool], str] = advice.for_level  # Given whether it is too high.
    dpars: tuple[str, ...] | None = None  # That could move it. None if the mean's terms do.


def mean_matters(
    law: Distribution, observed: Array | float, expected: Array | float, scatter: Array | float
) -> Array:
    """With 1e8 rows any misfit is beyond chance, so it must also be large."""
    unit = np.minimum(scatter, expected) if law.bounds()[0] is ZERO else np.asarray(scatter)
    return np.asarray(np.abs(observed - expected) > 0.05 * unit)


def _equal_to(name: str, value: int, chance: Expr, rows: str) -> Statistic:
    return Statistic(name, lambda y, _: 1.0 * (y == value), expected=chance, rows=rows)


def _tail(law: Distribution, name: str, sign: int, side: str) -> Statistic:
    edge, rows = _threshold(law, sign), f"lie over {TAIL_SDS} sds {side} their mean"

    def beyond(y: Array, moments: Moments) -> Array:
        return np.asarray(1.0 * (sign * y > sign * moments[edge]))

    return Statistic(name, beyond, (edge,), rows=rows, advise=advice.for_tails, dpars=())


def _threshold(law: Distribution, sign: int) -> Expr:
    """Any would give a valid check. A family with no variance is measured by its own scale."""
    location, scale = law.roughly()
    fallback = location + sign * TAIL_SDS * scale
    fallback = f.exp(fallback) if law.support.low >= 0 else fallback
    mean, variance = law.mean(), law.variance()
    if mean is None or variance is None:
        return fallback
    return f.where(variance < math.inf, mean + sign * TAIL_SDS * f.sqrt(variance), fallback)


def _beyond_zero(law: Distribution) -> list[Statistic]:
    """The zeros make most of the variance, and would hide a misfit in the other rows."""
    if (mean := law.mean()) is None or (variance := law.variance()) is None:
        return []
    centre = mean / -f.expm1(law.log_density(ZERO))
    expected = variance + mean * (mean - centre)

    def squares(y: Array, moments: Moments) -> Array:
        return np.asarray((y != 0) * (y - moments[centre]) ** 2)

    return [Statistic(NON_ZERO, squares, (centre,), expected, is_share=False, dpars=SPREADS)]


def _below(law: Distribution, mu: Expr) -> Statistic:
    """A likelihood that stands for a loss claims nothing more."""
    share = f.exp(log_tail(law, mu, upper=False))
    rows = "lie below mu"
    return Statistic("below mu", lambda y, m: 1.0 * (y < m[mu]), (mu,), share, rows=rows)


def statistics_of(observed: Observation) -> list[Statistic]:
    law = observed.distribution
    if labels := responses.categories(observed):
        chances = zip(labels, responses.expected(observed).exprs, strict=True)
        return [
            _equal_to(f'share of "{x}"', k, p, f'are "{x}"') for k, (x, p) in enumerate(chances)
        ]
    if observed.working:
        return [_below(law, law.named_arguments()["mu"])]
    mean, variance, found = law.mean(), law.variance(), []
    if law.is_two_valued:
        return [Statistic("mean", lambda y, _: y + 0.0, expected=mean)]
    if mean is not None:
        found.append(Statistic("mean", lambda y, _: y + 0.0, (), mean, is_share=False))
    if mean is not None and variance is not None:
        squares = Statistic("variance", lambda y, m: (y - m[mean]) ** 2, (mean,), variance, False)
        found.append(replace(squares, dpars=SPREADS))
    low = law.bounds()[0]
    if law.has_point_mass and not (isinstance(low, Const) and low.value > 0):
        zeros = _equal_to("zeros", 0, f.exp(law.log_density(ZERO)), "are zero")
        found.append(replace(zeros, advise=advice.for_zeros, dpars=("zi", "hu")))
    if law.has_extra_zeros:
        found += _beyond_zero(law)
    return [*found, _tail(law, UPPER, 1, "above"), _tail(law, LOWER, -1, "below")]
