"""Ordered categories, with a threshold between each and the next (Bürkner and Vuorre 2019).

Every model here is written in the edges, disc × (threshold[k] - predictor), and a link's cdf.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, pairwise

import numpy as np

from suffice.expr import functions as f
from suffice.expr.arrays import Array
from suffice.expr.nodes import ONE, ZERO, Expr, Param
from suffice.families.categorical import Categorical, pick, softmax
from suffice.families.domains import POSITIVE
from suffice.families.in_stan import Category, Named
from suffice.families.registry import ADVICE, Advice, Argument, Family, Thresholds, register

type Cdf = Callable[[Expr], Expr]
type Quantile = Callable[[float], float]

_ANY = Param("any number", None)
_FAR = 50.0  # exp(-50) is lost in rounding beside 1.


@dataclass(frozen=True)
class Ordinal(Categorical):
    predictor: Expr
    cutpoints: tuple[Expr, ...]
    disc: Expr

    def arguments(self) -> list[Expr]:
        return [self.predictor, *self.cutpoints, self.disc]

    def named_arguments(self) -> dict[str, Expr]:
        return {"predictor": self.predictor}

    def stan_density(self, y: Expr) -> Named | None:
        return None


def _log_interval(cdf: Cdf, low: Expr, high: Expr) -> Expr:
    """log(cdf(high) - cdf(low)), taken in a tail that does not cancel."""
    if 1 - cdf(_ANY) is not cdf(-_ANY):  # Of the links that are not symmetric, this suits cloglog.
        return f.log(1 - cdf(low)) + f.log1mexp(f.log(1 - cdf(high)) - f.log(1 - cdf(low)))
    flipped = low + high > 0
    near, far = f.where(flipped, -low, high), f.where(flipped, -high, low)
    return f.log(cdf(near)) + f.log1mexp(f.log(cdf(far)) - f.log(cdf(near)))


@dataclass(frozen=True)
class Cumulative(Ordinal):
    """P(y <= k) = cdf(edge k)."""

    cdf: Cdf

    def log_density(self, y: Expr) -> Expr:
        last = len(self.cutpoints)
        low = self.disc * (pick(self.cutpoints, f.maximum(y - 1, 0.0)) - self.predictor)
        high = self.disc * (pick(self.cutpoints, f.minimum(y, last - 1)) - self.predictor)
        # The end categories have one cutpoint. A far-off second one gives them the same form.
        low = f.where(f.equal(y, 0), f.minimum(high, -high) - _FAR, low)
        high = f.where(f.equal(y, last), f.maximum(low, -low) + _FAR, high)
        return _log_interval(self.cdf, low, high)

    def stan_density(self, y: Expr) -> Named | None:
        x, category = self.disc * self.predictor, Category(y, len(self.log_probabilities))
        link = {f.sigmoid(x): "logistic", f.ndtr(x): "probit"}.get(self.cdf(x))
        cutpoints = tuple(self.disc * cutpoint for cutpoint in self.cutpoints)
        return Named(f"ordered_{link}_lpmf", (category, x, cutpoints)) if link else None


def cumulative(predictor: Expr, cutpoints: Sequence[Expr], cdf: Cdf, disc: Expr = ONE) -> Ordinal:
    edges = [disc * (cutpoint - predictor) for cutpoint in cutpoints]
    middle = [_log_interval(cdf, low, high) for low, high in pairwise(edges)]
    logs = (f.log(cdf(edges[0])), *middle, f.log(1 - cdf(edges[-1])))
    return Cumulative(logs, predictor, tuple(cutpoints), disc, cdf)


def _sequential(
    stopping: bool, predictor: Expr, cutpoints: Sequence[Expr], cdf: Cdf, disc: Expr
) -> Ordinal:
    """Having reached k, a row stops with the chance cdf(edge k), or goes on with cdf(-edge k)."""
    edges = [disc * (cutpoint - predictor) for cutpoint in cutpoints]
    stops = [cdf(edge) if stopping else 1 - cdf(-edge) for edge in edges]
    reached = accumulate((f.log(1 - stop) for stop in stops), initial=ZERO)
    logs = (own + f.log(stop) for own, stop in zip(reached, (*stops, ONE), strict=True))
    return Ordinal(tuple(logs), predictor, tuple(cutpoints), disc)


def _adjacent(predictor: Expr, cutpoints: Sequence[Expr], cdf: Cdf, disc: Expr) -> Ordinal:
    """Of the rows in k or k + 1, the share cdf(-edge k) are in k + 1."""
    rises = [disc * (predictor - cutpoint) for cutpoint in cutpoints]
    if cdf(_ANY) is not f.sigmoid(_ANY):
        rises = [f.log(cdf(rise)) - f.log(1 - cdf(rise)) for rise in rises]
    logs = softmax(list(accumulate(rises, initial=ZERO))).log_probabilities
    return Ordinal(logs, predictor, tuple(cutpoints), disc)


def _at_most(shares: Array, quantile: Quantile) -> list[float]:
    return list(map(quantile, np.cumsum(shares)[:-1]))


def _stopping(shares: Array, quantile: Quantile) -> list[float]:
    return [quantile(share / shares[k:].sum()) for k, share in enumerate(shares[:-1])]


def _going_on(shares: Array, quantile: Quantile) -> list[float]:
    return [-quantile(1 - share / shares[k:].sum()) for k, share in enumerate(shares[:-1])]


def _rising(shares: Array, quantile: Quantile) -> list[float]:
    return [-quantile(upper / (lower + upper)) for lower, upper in pairwise(shares)]


_LINKS = "logit", "probit", "cloglog"
# The thresholds fix the scale, so disc is 1 where all its terms are 0.
_ARGUMENTS = Argument("mu", _LINKS), Argument("disc", ("log",), POSITIVE, rough=1, anchored=True)
for _name, _build, _thresholds, _concave in (
    ("cumulative", cumulative, Thresholds(_at_most, ordered=True), _LINKS),
    ("sratio", partial(_sequential, True), Thresholds(_stopping), _LINKS),
    ("cratio", partial(_sequential, False), Thresholds(_going_on), _LINKS),
    ("acat", _adjacent, Thresholds(_rising), _LINKS[:1]),
):
    register(Family(_name, _build, _ARGUMENTS, "ordinal", (), _concave, thresholds=_thresholds))
ADVICE["acat"] = Advice(spoken="an adjacent-category model")
