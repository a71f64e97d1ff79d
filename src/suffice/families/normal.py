"""The normal, and the normal on a log or logit scale."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from suffice.expr import functions as f
from suffice.expr.arrays import Array
from suffice.expr.nodes import ONE, ZERO, Expr, const
from suffice.expr.separation import split_product
from suffice.families.distribution import COUNT, LocationScale, Piece, Squares, Values, moment_sums
from suffice.families.domains import FRACTION, POSITIVE
from suffice.families.links import POSITIVE_LINKS, PROBABILITY_LINKS
from suffice.families.registry import (
    ADVICE,
    PRIORS,
    PROGRAM_FAMILIES,
    SIGMA,
    Advice,
    Argument,
    Family,
    register,
)
from suffice.families.truncation import Folded, Truncated, edge_densities


@dataclass(frozen=True)
class Normal(LocationScale):
    in_stan = "normal"
    robust_mean = True
    normal_unconstrained = True

    def log_density(self, y: Expr) -> Expr:
        return f.log_normal_density((y - self.loc) / self.scale) - f.log(self.scale)

    def pieces(self, y: Expr) -> list[Piece]:
        # A column that multiplies a free scale becomes a weight, and need not be a key.
        known, scale = split_product(self.scale) if self.scale.varies else (ONE, self.scale)
        density = -COUNT * (f.log(scale) + f.LOG_ROOT_TAU) - f.total(f.log(known))
        return [Piece(density, squares=Squares(y, self.loc, scale, 1 / known**2))]

    def draw(self, rng: Generator, value: Values) -> Array:
        return rng.normal(value(self.loc), value(self.scale))

    def log_tail(self, y: Expr, upper: bool) -> Expr:
        z = (y - self.loc) / self.scale
        return f.log(f.ndtr(-z if upper else z))

    def variance(self) -> Expr:
        return self.scale**2

    def kurtosis(self) -> Expr:
        return const(3)

    def moments_between(self, low: Expr, high: Expr) -> tuple[Expr, Expr]:
        a, b = (low - self.loc) / self.scale, (high - self.loc) / self.scale
        at_a, at_b = (self.scale * edge for edge in edge_densities(self, low, high))
        first, second = at_a - at_b, 1 + f.times(at_a, a) - f.times(at_b, b)
        return self.loc + self.scale * first, self.scale**2 * (second - first**2)


@dataclass(frozen=True)
class _TransformedNormal(LocationScale):
    """y is a smooth, increasing function of a normal."""

    normal_unconstrained = True

    def _undo(self, y: Expr) -> tuple[Expr, Expr]:
        """The normal behind y, and the log of its derivative in y."""
        raise NotImplementedError

    def log_density(self, y: Expr) -> Expr:
        x, jacobian = self._undo(y)
        return Normal(self.loc, self.scale).log_density(x) + jacobian

    def pieces(self, y: Expr) -> list[Piece]:
        x, jacobian = self._undo(y)
        change = Piece(f.total(jacobian), optional_sums=moment_sums(y, self.mean()))
        return [*Normal(self.loc, self.scale).pieces(x), change]

    def log_tail(self, y: Expr, upper: bool) -> Expr:
        return Normal(self.loc, self.scale).log_tail(self._undo(y)[0], upper)


@dataclass(frozen=True)
class LogNormal(_TransformedNormal):
    support = POSITIVE
    in_stan = "lognormal"

    def _undo(self, y: Expr) -> tuple[Expr, Expr]:
        return f.log(y), -f.log(y)

    def draw(self, rng: Generator, value: Values) -> Array:
        return rng.lognormal(value(self.loc), value(self.scale))

    def mean(self) -> Expr:
        return f.exp(self.loc + self.scale**2 / 2)

    def variance(self) -> Expr:
        return f.expm1(self.scale**2) * self.mean() ** 2

    def kurtosis(self) -> Expr:
        growth = f.exp(self.scale**2)
        return growth**4 + 2 * growth**3 + 3 * growth**2 - 3

    def size_biased(self) -> "LogNormal":
        return LogNormal(self.loc + self.scale**2, self.scale)


@dataclass(frozen=True)
class LogitNormal(_TransformedNormal):
    support = FRACTION

    def _undo(self, y: Expr) -> tuple[Expr, Expr]:
        return f.log(y) - f.log(1 - y), -f.log(y) - f.log(1 - y)

    def draw(self, rng: Generator, value: Values) -> Array:
        return np.exp(-np.logaddexp(0, -rng.normal(value(self.loc), value(self.scale))))

    def _points(self) -> list[tuple[float, Expr]]:
        """The trapezoid rule, whose error here is exp(-2π² / (step × scale)): 1e-8 at 5."""
        z = np.linspace(-7, 7, 71)
        weights = np.exp(-z * z / 2) / np.exp(-z * z / 2).sum()
        pairs = zip(weights.tolist(), z.tolist(), strict=True)
        return [(weight, f.sigmoid(self.loc + self.scale * at)) for weight, at in pairs]

    def mean(self) -> Expr:
        return f.add_all(weight * y for weight, y in self._points())

    def variance(self) -> Expr:
        return self._central_moment(2)

    def kurtosis(self) -> Expr:
        return self._central_moment(4) / self.variance() ** 2

    def _central_moment(self, power: int) -> Expr:
        mean = self.mean()
        return f.add_all(weight * (y - mean) ** power for weight, y in self._points())


def residual_scale(sigma: Expr, se: Expr = ZERO, precision: Expr = ONE) -> Expr:
    """A row's scale, from a free sigma, a known standard error or both."""
    scale = sigma if se is ZERO else se if sigma is ZERO else f.sqrt(sigma**2 + se**2)
    return scale / f.sqrt(precision)


REAL_MEAN = Argument("mu", ("identity", "inverse", *POSITIVE_LINKS, *PROBABILITY_LINKS))
register(
    Family(
        "gaussian",
        lambda mu, sigma=ZERO, **known: Normal(mu, residual_scale(sigma, **known)),
        (REAL_MEAN, SIGMA),
        additions=("se", "precision"),
        concave_links=("identity",),
    )
)
LOGNORMAL = register(
    Family(
        "lognormal",
        lambda mu, sigma=ZERO, **known: LogNormal(mu, residual_scale(sigma, **known)),
        (Argument("mu", ("identity", "inverse")), SIGMA),
        measure="log",
        additions=("se", "precision"),
        concave_links=("identity",),
    )
)
PRIORS["normal"] = PROGRAM_FAMILIES["Normal"] = Normal
PRIORS["lognormal"] = PROGRAM_FAMILIES["LogNormal"] = LogNormal
PRIORS["std_normal"] = lambda: Normal(ZERO, ONE)
PROGRAM_FAMILIES["HalfNormal"] = lambda scale: Folded(Normal(ZERO, scale))
PROGRAM_FAMILIES["LogitNormal"] = lambda mu, sigma: LogitNormal(mu, sigma)
PROGRAM_FAMILIES["TruncatedNormal"] = lambda mu, sigma, low, high: Truncated(
    Normal(mu, sigma), low, high
)
ADVICE["gaussian"], ADVICE["Normal"] = Advice("student", spoken="a normal"), Advice("StudentT")
ADVICE["lognormal"], ADVICE["LogNormal"] = Advice(lighter="gamma"), Advice(lighter="Gamma")
