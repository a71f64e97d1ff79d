"""A beta, with a mass at each end for the shares that are exactly 0 or 1."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from suffice.expr import functions as f
from suffice.expr.arrays import Array
from suffice.expr.nodes import ZERO, Expr
from suffice.families.beta import BETA
from suffice.families.distribution import Altered, Piece, Values, summed
from suffice.families.domains import PROBABILITY
from suffice.families.mixture import chance_argument
from suffice.families.registry import Family, register
from suffice.families.truncation import log_between, log_tail, moments_between


@dataclass(frozen=True)
class WithEnds(Altered):
    """`zoi` is the chance of an end, and `coi` that an end is the 1."""

    zoi: Expr
    coi: Expr
    support = PROBABILITY

    @property
    def _log_masses(self) -> tuple[Expr, Expr, Expr]:
        """Of 0, of the values between, and of 1."""
        end = f.log(self.zoi)
        return end + f.log(1 - self.coi), f.log(1 - self.zoi), end + f.log(self.coi)

    def log_density(self, y: Expr) -> Expr:
        zero, between, one = self._log_masses
        inside = between + self.inner.log_density(y)
        return f.where(f.equal(y, 0), zero, f.where(f.equal(y, 1), one, inside))

    def pieces(self, y: Expr) -> list[Piece]:
        zero, between, one = map(summed, self._log_masses)
        rule = "Zero split: the zeros and ones are counted, and the other rows follow the beta"
        inside = [Piece(between), *self.inner.pieces(y)]
        return [
            Piece(zero, rule, f.equal(y, 0)),
            Piece(one, rule, f.equal(y, 1)),
            *(piece.only(~f.equal(y, 0) & ~f.equal(y, 1)) for piece in inside),
        ]

    def draw(self, rng: Generator, value: Values) -> Array:
        inside = self.inner.draw(rng, value)
        at_end, at_one = rng.uniform(size=(2, *inside.shape))
        return np.where(at_end < value(self.zoi), 1.0 * (at_one < value(self.coi)), inside)

    def log_tail(self, y: Expr, upper: bool) -> Expr:
        zero, between, one = self._log_masses
        tail = f.logaddexp(one if upper else zero, between + log_tail(self.inner, y, upper))
        return f.where(y < 1, tail, -math.inf if upper else 0.0)

    def _moments(self, one: Expr, between: Expr, mean: Expr, variance: Expr) -> tuple[Expr, Expr]:
        overall = one + f.times(between, mean)
        return overall, one + f.times(between, variance + mean**2) - overall**2

    def _whole(self) -> tuple[Expr, Expr]:
        mean, variance = self.inner.mean() or ZERO, self.inner.variance() or ZERO
        return self._moments(self.zoi * self.coi, 1 - self.zoi, mean, variance)

    def mean(self) -> Expr:
        return self._whole()[0]

    def variance(self) -> Expr:
        return self._whole()[1]

    def fourth_moment(self) -> Expr:
        return self.variance() * f.maximum(self.mean(), 1 - self.mean()) ** 2

    def kurtosis(self) -> Expr:
        return self.fourth_moment() / self.variance() ** 2

    def moments_between(self, low: Expr, high: Expr) -> tuple[Expr, Expr] | None:
        if (moments := moments_between(self.inner, low, high)) is None:
            return None
        log_mass, (_, between, one) = log_between(self, low, high), self._log_masses
        inside = f.exp(between + log_between(self.inner, low, high) - log_mass)
        return self._moments(f.where(high >= 1, f.exp(one - log_mass), 0.0), inside, *moments)

    @property
    def has_point_mass(self) -> bool:
        return True


register(
    Family(
        "zero_one_inflated_beta",
        lambda mu, phi, zoi, coi: WithEnds(BETA.build(mu, phi), zoi, coi),
        (*BETA.arguments, chance_argument("zoi"), chance_argument("coi")),
        zeros="hurdle",
    )
)
