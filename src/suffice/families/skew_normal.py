"""The skew normal (Azzalini 1985), by its mean, its sd and its slant."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from suffice.expr import functions as f
from suffice.expr import skewed
from suffice.expr.arrays import Array
from suffice.expr.nodes import ZERO, Expr, const
from suffice.families.distribution import Distribution, Values
from suffice.families.domains import POSITIVE, REAL
from suffice.families.in_stan import Named
from suffice.families.normal import REAL_MEAN, Normal, residual_scale
from suffice.families.registry import ADVICE, SIGMA, Advice, Argument, Family, register
from suffice.families.truncation import edge_densities, log_between

_HALF_NORMAL_MEAN = math.sqrt(2 / math.pi)


@dataclass(frozen=True)
class SkewNormal(Distribution):
    mu: Expr
    sigma: Expr
    alpha: Expr
    domains = (REAL, POSITIVE, REAL)

    @property
    def _delta(self) -> Expr:
        return self.alpha / f.sqrt(1 + self.alpha**2)

    @property
    def _scale(self) -> Expr:
        return self.sigma / f.sqrt(1 - (_HALF_NORMAL_MEAN * self._delta) ** 2)

    @property
    def _location(self) -> Expr:
        return self.mu - self._scale * self._delta * _HALF_NORMAL_MEAN

    def _standard(self, y: Expr) -> Expr:
        return (y - self.mu) * (1 / self._scale) + self._delta * _HALF_NORMAL_MEAN

    def roughly(self) -> tuple[Expr, Expr]:
        return self.mu, self.sigma

    def log_density(self, y: Expr) -> Expr:
        return skewed.log_density(self._standard(y), self.alpha) - f.log(self._scale)

    def residual(self, y: Expr) -> Expr:
        """Near alpha = 0 the log-likelihood is a polynomial of degree 6, with no square term."""
        return (y - self.mu) / self.sigma

    def stan_density(self, y: Expr) -> Named:
        arguments = y, self._location, self._scale, self.alpha
        return Named("skew_normal_lpdf", arguments, ("xi", "omega", "alpha"))

    def draw(self, rng: Generator, value: Values) -> Array:
        delta = value(self._delta)
        folded, free = rng.standard_normal((2, *delta.shape))
        z = delta * np.abs(folded) + np.sqrt(1 - delta**2) * free
        return np.asarray(value(self._location) + value(self._scale) * z)

    def log_tail(self, y: Expr, upper: bool) -> Expr:
        sign = -1 if upper else 1
        return f.call("log_skew_normal_cdf", sign * self._standard(y), sign * self.alpha)

    def mean(self) -> Expr:
        return self.mu

    def variance(self) -> Expr:
        return self.sigma**2

    def kurtosis(self) -> Expr:
        return const(3.87)  # A half normal's.

    def moments_between(self, low: Expr, high: Expr) -> tuple[Expr, Expr]:
        # By parts: z f(z) = -f'(z) + √(2/π) delta g(z), with g a normal of variance 1 - delta².
        scale, narrow = self._scale, Normal(self._location, self._scale / f.sqrt(1 + self.alpha**2))
        log_mass, pull = log_between(self, low, high), _HALF_NORMAL_MEAN * self._delta
        at_low, at_high = (
            f.where(f.absolute(end) < math.inf, scale * edge, 0.0)
            for end, edge in zip((low, high), edge_densities(self, low, high), strict=True)
        )
        first = at_low - at_high + pull * f.exp(log_between(narrow, low, high) - log_mass)
        below, above = (f.exp(narrow.log_density(end) - log_mass) for end in (low, high))
        second = 1 + f.times(at_low, self._standard(low)) - f.times(at_high, self._standard(high))
        second += pull * narrow.variance() / scale * (below - above)
        return self._location + scale * first, scale**2 * (second - first**2)


ALPHA = Argument("alpha", ("identity",), REAL, "normal(0, 4)", 1, "normal(0, 4)")
register(
    Family(
        "skew_normal",
        lambda mu, alpha, sigma=ZERO, **known: SkewNormal(
            mu, residual_scale(sigma, **known), alpha
        ),
        (REAL_MEAN, SIGMA, ALPHA),
        additions=("se", "precision"),
    )
)
ADVICE["skew_normal"] = Advice("student or lognormal", spoken="a skew normal")
