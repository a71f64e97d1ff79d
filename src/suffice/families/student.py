"""Student's t and the Cauchy."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from suffice.expr import functions as f
from suffice.expr import tails
from suffice.expr.arrays import Array
from suffice.expr.nodes import ONE, ZERO, Expr
from suffice.families.distribution import Distribution, Values
from suffice.families.domains import POSITIVE, REAL, Domain
from suffice.families.normal import REAL_MEAN, residual_scale
from suffice.families.registry import PRIORS, PROGRAM_FAMILIES, SIGMA, Argument, Family, register
from suffice.families.truncation import Folded, edge_densities


@dataclass(frozen=True)
class StudentT(Distribution):
    df: Expr
    loc: Expr
    scale: Expr
    domains = (POSITIVE, REAL, POSITIVE)
    in_stan = "student_t"

    def fading(self) -> list[Expr]:
        return [self.df]

    def roughly(self) -> tuple[Expr, Expr]:
        return self.loc, self.scale

    def log_density(self, y: Expr) -> Expr:
        z = (y - self.loc) / self.scale
        normaliser = f.log_rising(self.df / 2, 0.5) - f.LOG_ROOT_TAU
        return normaliser - f.log(self.scale) - (self.df + 1) / 2 * f.log1p(z * z / self.df)

    def draw(self, rng: Generator, value: Values) -> Array:
        return np.asarray(value(self.loc) + value(self.scale) * rng.standard_t(value(self.df)))

    def log_tail(self, y: Expr, upper: bool) -> Expr:
        z = (self.loc - y if upper else y - self.loc) / self.scale
        # (1 + z / √(df + z²)) / 2 is a beta with both shapes df / 2, and this is its logit.
        logit = 2 * f.call("asinh", z / f.sqrt(self.df))
        return tails.log_beta_tail(self.df / 2, self.df / 2, logit, upper=False)

    def mean(self) -> Expr:
        return f.where(self.df > 1, self.loc, math.nan)

    def variance(self) -> Expr:
        return f.where(self.df > 2, self.scale**2 * self.df / (self.df - 2), math.inf)

    def kurtosis(self) -> Expr:
        return f.where(self.df > 4, 3 + 6 / (self.df - 4), math.inf)

    def moments_between(self, low: Expr, high: Expr) -> tuple[Expr, Expr]:
        # t f(t) and (df - (df - 2) t²) f(t) have the integrals -(df + t²) f(t) / (df - 1) and
        # t (df + t²) f(t).
        a, b = (low - self.loc) / self.scale, (high - self.loc) / self.scale
        edges = zip(edge_densities(self, low, high), (a, b), strict=True)
        at_a, at_b = (f.times(self.scale * edge, self.df + z * z) for edge, z in edges)
        first = (at_a - at_b) / (self.df - 1)
        second = (self.df + f.times(at_a, a) - f.times(at_b, b)) / (self.df - 2)
        bounded = f.finite(low) & f.finite(high)
        return (
            f.where(bounded | (self.df > 1), self.loc + self.scale * first, math.inf),
            f.where(bounded | (self.df > 2), self.scale**2 * (second - first**2), math.inf),
        )


NU = Argument("nu", ("logm1", "identity"), Domain("numbers above 1", 1), "gamma(2, 0.1)", 10)
register(
    Family(
        "student",
        lambda mu, nu, sigma=ZERO, **known: StudentT(nu, mu, residual_scale(sigma, **known)),
        (REAL_MEAN, SIGMA, NU),
        additions=("se", "precision"),
    )
)
PRIORS["student_t"] = PROGRAM_FAMILIES["StudentT"] = StudentT
PRIORS["cauchy"] = PROGRAM_FAMILIES["Cauchy"] = lambda loc, scale: StudentT(ONE, loc, scale)
PROGRAM_FAMILIES["HalfStudentT"] = lambda df, scale: Folded(StudentT(df, ZERO, scale))
PROGRAM_FAMILIES["HalfCauchy"] = lambda scale: Folded(StudentT(ONE, ZERO, scale))
