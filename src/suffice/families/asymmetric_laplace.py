"""The asymmetric Laplace, whose location is a quantile: the likelihood of quantile regression."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from suffice.expr import functions as f
from suffice.expr.arrays import Array
from suffice.expr.nodes import Expr
from suffice.families.distribution import Distribution, Values
from suffice.families.domains import FRACTION, POSITIVE, REAL
from suffice.families.normal import REAL_MEAN
from suffice.families.registry import ADVICE, SIGMA, Advice, Argument, Family, register
from suffice.families.truncation import log_between


@dataclass(frozen=True)
class AsymmetricLaplace(Distribution):
    """An exponential of mass `quantile` below mu, and another above (Yu and Moyeed 2001)."""

    mu: Expr
    sigma: Expr
    quantile: Expr
    domains = (REAL, POSITIVE, FRACTION)

    @property
    def _reaches(self) -> tuple[Expr, Expr]:
        """The mean distance from mu of a value below it, and of one above."""
        return self.sigma / (1 - self.quantile), self.sigma / self.quantile

    def roughly(self) -> tuple[Expr, Expr]:
        return self.mu, f.sqrt(self.variance())

    def log_density(self, y: Expr) -> Expr:
        p, z = self.quantile, self.residual(y)
        loss = (0.5 * f.absolute(z) + (p - 0.5) * z) * (1 / f.sqrt(p * (1 - p)))
        return f.log(p) + f.log(1 - p) - f.log(self.sigma) - loss

    def residual(self, y: Expr) -> Expr:
        """In units of the sd that one row leaves mu."""
        return (y - self.mu) * (f.sqrt(self.quantile * (1 - self.quantile)) / self.sigma)

    def draw(self, rng: Generator, value: Values) -> Array:
        below, above = (rng.exponential(value(reach)) for reach in self._reaches)
        return np.asarray(value(self.mu) + above - below)

    def log_tail(self, y: Expr, upper: bool) -> Expr:
        down, up = self._reaches
        below = f.log(self.quantile) + (y - self.mu) / down
        above = f.log(1 - self.quantile) - (y - self.mu) / up
        if upper:
            return f.where(y < self.mu, f.log1mexp(below), above)
        return f.where(y < self.mu, below, f.log1mexp(above))

    def mean(self) -> Expr:
        down, up = self._reaches
        return self.mu + up - down

    def variance(self) -> Expr:
        down, up = self._reaches
        return down**2 + up**2

    def moments_between(self, low: Expr, high: Expr) -> tuple[Expr, Expr]:
        log_mass, (down, up) = log_between(self, low, high), self._reaches
        first, second = 0 * log_mass, 0 * log_mass
        sides = (-1, self.quantile, down, high, low), (1, 1 - self.quantile, up, low, high)
        for sign, mass, reach, near, far in sides:
            start, end = (f.maximum(sign * (x - self.mu), 0.0) for x in (near, far))
            for direction, at in (1, start), (-1, end):  # What an exponential holds beyond each.
                share = f.exp(f.log(mass) - at / reach - log_mass)
                share = f.where((start < end) & (at < math.inf), direction * share, 0.0)
                first += sign * f.times(share, at + reach)
                second += f.times(share, (at + reach) ** 2 + reach**2)
        return self.mu + first, second - first**2


QUANTILE = Argument(
    "quantile", ("logit", "identity"), FRACTION, "beta(1, 1)", 0.5, "logistic(0, 1)"
)
register(
    Family(
        "asym_laplace",
        AsymmetricLaplace,
        (REAL_MEAN, SIGMA, QUANTILE),
        concave_links=("identity",),
        working=True,
    )
)
ADVICE["asym_laplace"] = Advice(spoken="an asymmetric Laplace")
