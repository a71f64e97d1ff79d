"""The inverse Gaussian, or Wald: the time that a drifting random walk takes to reach a level."""

import math
from dataclasses import dataclass

from numpy.random import Generator

from suffice.expr import functions as f
from suffice.expr.arrays import Array
from suffice.expr.nodes import ONE, Expr
from suffice.families.distribution import COUNT, Distribution, Piece, Values
from suffice.families.domains import POSITIVE
from suffice.families.links import POSITIVE_LINKS
from suffice.families.registry import ADVICE, Advice, Argument, Family, register
from suffice.families.truncation import edge_densities, log_between


@dataclass(frozen=True)
class InverseGaussian(Distribution):
    """The variance is mu³ / (shape × precision)."""

    mu: Expr
    shape: Expr
    precision: Expr = ONE
    support = POSITIVE
    domains = (POSITIVE, POSITIVE, POSITIVE)
    robust_mean = True

    def roughly(self) -> tuple[Expr, Expr]:
        return f.log(self.mu), f.sqrt(f.log1p(self.variance() / self.mu**2))

    def _log_density(self, count: Expr, deviance: Expr, logs: Expr) -> Expr:
        return 0.5 * (count * f.log(self.shape) - self.shape * deviance + logs)

    def _logs(self, y: Expr) -> Expr:
        return f.log(self.precision) - 3 * f.log(y) - math.log(math.tau)

    def log_density(self, y: Expr) -> Expr:
        deviance = self.precision / y * (y / self.mu - 1) ** 2
        return self._log_density(ONE, deviance, self._logs(y))

    def pieces(self, y: Expr) -> list[Piece]:
        # Σ w (y / mu - 1)² / y is that of the cell's mean, plus a scatter in which mu has no part.
        weight = f.total(self.precision)
        average = f.total(self.precision * y) / weight
        scatter = f.maximum(f.total(self.precision / y) - weight / average, 0.0)
        deviance = weight / average * (average / self.mu - 1) ** 2 + scatter
        rule = "Sufficient statistics: the number of rows, Σy and Σ 1 / y"
        density = self._log_density(COUNT, deviance, f.total(self._logs(y)))
        return [Piece(density, rule, optional_sums=(self.precision * y * y,))]

    def draw(self, rng: Generator, value: Values) -> Array:
        return rng.wald(value(self.mu), value(self.shape * self.precision))

    def _tail_parts(self, y: Expr) -> tuple[Expr, Expr]:
        """z and log m, where P(Y <= y) = Φ(z) + m (Chhikara and Folks 1989)."""
        shape = self.shape * self.precision
        root = f.sqrt(shape / y)
        mirrored = f.log(f.ndtr(-root * (y / self.mu + 1))) + 2 * shape / self.mu
        return root * (y / self.mu - 1), mirrored

    def log_tail(self, y: Expr, upper: bool) -> Expr:
        z, mirrored = self._tail_parts(y)
        if upper:
            return f.log(f.ndtr(-z)) + f.log1mexp(mirrored - f.log(f.ndtr(-z)))
        return f.logaddexp(f.log(f.ndtr(z)), mirrored)

    def mean(self) -> Expr:
        return self.mu

    def variance(self) -> Expr:
        return self.mu**3 / (self.shape * self.precision)

    def kurtosis(self) -> Expr:
        return 3 + 15 * self.variance() / self.mu**2

    def moments_between(self, low: Expr, high: Expr) -> tuple[Expr, Expr]:
        # y f(y) has the integral mu (Φ(z) - m), and the slope of y² f(y) gives the second moment.
        log_mass, shape = log_between(self, low, high), self.shape * self.precision
        shares, edges = [], []
        for end, edge in zip((low, high), edge_densities(self, low, high), strict=True):
            inside = (end > 0) & (end < math.inf)
            shares.append(f.where(inside, f.exp(self._tail_parts(end)[1] - log_mass), 0.0))
            edges.append(f.where(inside, end * end * edge, 0.0))
        mean = self.mu * (1 - 2 * (shares[1] - shares[0]))
        square = self.mu**2 / shape * (mean + shape - 2 * (edges[1] - edges[0]))
        return mean, square - mean**2


register(
    Family(
        "inverse.gaussian",
        InverseGaussian,
        (
            Argument("mu", ("1/mu^2", "inverse", *POSITIVE_LINKS), POSITIVE),
            Argument("shape", POSITIVE_LINKS, POSITIVE, from_data=lambda y: y.mean / y.precision),
        ),
        additions=("precision",),
        concave_links=("1/mu^2", "inverse"),
    )
)
ADVICE["inverse.gaussian"] = Advice("lognormal", "gamma", spoken="an inverse Gaussian")
