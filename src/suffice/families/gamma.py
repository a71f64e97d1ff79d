"""The gamma, by its shape and mean, with the exponential, chi-squared and inverse gamma."""

import math
from dataclasses import dataclass, replace

from numpy.random import Generator

from suffice.expr import functions as f
from suffice.expr import tails
from suffice.expr.arrays import Array
from suffice.expr.nodes import ONE, Call, Expr, const
from suffice.families.distribution import COUNT, Distribution, Piece, Values
from suffice.families.domains import NONNEGATIVE, POSITIVE
from suffice.families.in_stan import Named
from suffice.families.links import POSITIVE_LINKS
from suffice.families.registry import (
    ADVICE,
    PRIORS,
    PROGRAM_FAMILIES,
    Advice,
    Argument,
    Family,
    register,
)


@dataclass(frozen=True)
class Gamma(Distribution):
    shape: Expr
    mu: Expr
    support = POSITIVE
    domains = (POSITIVE, POSITIVE)
    in_stan = "gamma"
    robust_mean = True

    def roughly(self) -> tuple[Expr, Expr]:
        return f.log(self.mu), f.sqrt((1 + 0.5 / self.shape) / self.shape)

    def log_density(self, y: Expr) -> Expr:
        return self._about(y) - f.log(y)

    def _about(self, y: Expr) -> Expr:
        # shape * log(shape) - lgamma(shape) cancels for a large shape; Stirling's form does not.
        gap = f.log(y) - f.log(self.mu)
        normaliser = 0.5 * f.log(self.shape) - f.LOG_ROOT_TAU - f.stirling(self.shape)
        return self.shape * (gap - f.expm1(gap)) + normaliser

    def pieces(self, y: Expr) -> list[Piece]:
        average, logs = f.total(y) / COUNT, f.total(f.log(y))
        scatter = f.maximum(COUNT * f.log(average) - logs, 0.0)
        density = COUNT * self._about(average) - self.shape * scatter - logs
        rule = "Sufficient statistics: the number of rows, Σy and Σ log y"
        return [Piece(density, rule, optional_sums=(y * y,))]

    def draw(self, rng: Generator, value: Values) -> Array:
        shape = value.above_zero(self.shape)
        return rng.gamma(shape, value(self.mu)) / shape

    def log_tail(self, y: Expr, upper: bool) -> Expr:
        return tails.log_gamma_tail(self.shape, self.shape * y / self.mu, upper)

    def mean(self) -> Expr:
        return self.mu

    def variance(self) -> Expr:
        return self.mu**2 / self.shape

    def kurtosis(self) -> Expr:
        return 3 + 6 / self.shape

    def size_biased(self) -> "Gamma":
        return Gamma(self.shape + 1, self.mu + self.mu / self.shape)

    def stan_sufficient(self, y: Expr) -> Named:
        sums = f.total(y), f.total(f.log(y)), COUNT
        return Named("sufficient_gamma_lpdf", (*sums, *self.stan_arguments()), ("rate",))

    def stan_arguments(self) -> tuple[Expr, ...]:
        match self.mu:
            case Call("div", (shape, rate)) if shape is self.shape:
                return shape, rate
        return self.shape, self.shape / self.mu


@dataclass(frozen=True)
class Exponential(Distribution):
    rate: Expr
    support = NONNEGATIVE
    domains = (POSITIVE,)
    in_stan = "exponential"
    robust_mean = True

    def roughly(self) -> tuple[Expr, Expr]:
        return -f.log(self.rate), ONE

    def log_density(self, y: Expr) -> Expr:
        return f.log(self.rate) - self.rate * y

    def pieces(self, y: Expr) -> list[Piece]:
        density = COUNT * f.log(self.rate) - self.rate * f.total(y)
        return [
            Piece(density, "Sufficient statistics: the number of rows and Σy", extra_sums=(y * y,))
        ]

    def draw(self, rng: Generator, value: Values) -> Array:
        return rng.exponential(1 / value(self.rate))

    def log_tail(self, y: Expr, upper: bool) -> Expr:
        return -self.rate * y if upper else f.log1mexp(-self.rate * y)

    def mean(self) -> Expr:
        return 1 / self.rate

    def variance(self) -> Expr:
        return 1 / self.rate**2

    def size_biased(self) -> Gamma:
        return Gamma(const(2), 2 / self.rate)

    def stan_sufficient(self, y: Expr) -> Named:
        return Named("sufficient_exponential_lpdf", (f.total(y), COUNT, self.rate), ("rate",))


@dataclass(frozen=True)
class InverseGamma(Distribution):
    """1 / y is a gamma with this shape and rate."""

    shape: Expr
    rate: Expr
    support = POSITIVE
    domains = (POSITIVE, POSITIVE)
    in_stan = "inv_gamma"

    @property
    def _inverse(self) -> Gamma:
        return Gamma(self.shape, self.shape / self.rate)

    def roughly(self) -> tuple[Expr, Expr]:
        return -self._inverse.roughly()[0], self._inverse.roughly()[1]

    def log_density(self, y: Expr) -> Expr:
        return self._inverse.log_density(1 / y) - 2 * f.log(y)

    def pieces(self, y: Expr) -> list[Piece]:
        (inverse,) = self._inverse.pieces(1 / y)
        return [replace(inverse, optional_sums=(y, y * y)), Piece(2 * f.total(f.log(1 / y)))]

    def draw(self, rng: Generator, value: Values) -> Array:
        return 1 / self._inverse.draw(rng, value)

    def log_tail(self, y: Expr, upper: bool) -> Expr:
        return self._inverse.log_tail(1 / y, not upper)

    def mean(self) -> Expr:
        return f.where(self.shape > 1, self.rate / (self.shape - 1), math.inf)

    def variance(self) -> Expr:
        return f.where(self.shape > 2, self.mean() ** 2 / (self.shape - 2), math.inf)

    def kurtosis(self) -> Expr:
        excess = (30 * self.shape - 66) / ((self.shape - 3) * (self.shape - 4))
        return f.where(self.shape > 4, 3 + excess, math.inf)


def _by_rate(concentration: Expr, rate: Expr) -> Gamma:
    return Gamma(concentration, concentration / rate)


MEAN = Argument("mu", (*POSITIVE_LINKS, "inverse"), POSITIVE)
SHAPE = Argument(
    "shape", POSITIVE_LINKS, POSITIVE, "gamma(0.01, 0.01)", rough=1, per_precision=True
)
GAMMA = register(
    Family(
        "gamma",
        lambda mu, shape, precision=ONE: Gamma(shape * precision, mu),
        (MEAN, SHAPE),
        additions=("precision",),
        concave_links=("log", "inverse"),
    )
)
register(
    Family(
        "exponential",
        lambda mu, precision=ONE: Exponential(1 / mu) if precision is ONE else Gamma(precision, mu),
        (MEAN,),
        additions=("precision",),
        concave_links=("log", "inverse"),
    )
)
PRIORS["gamma"] = PROGRAM_FAMILIES["Gamma"] = _by_rate
PRIORS["exponential"] = PROGRAM_FAMILIES["Exponential"] = Exponential
PRIORS["inv_gamma"] = InverseGamma
PROGRAM_FAMILIES["InverseGamma"] = lambda concentration, rate: InverseGamma(concentration, rate)
PROGRAM_FAMILIES["Chi2"] = lambda df: Gamma(df / 2, df)
ADVICE["gamma"], ADVICE["Gamma"] = Advice("lognormal"), Advice("LogNormal")
ADVICE["exponential"] = Advice("gamma or weibull", "gamma", spoken="an exponential")
ADVICE["Exponential"] = Advice("Gamma or Weibull", "Gamma", spoken="an exponential")
