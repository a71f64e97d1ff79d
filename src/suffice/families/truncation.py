"""Distributions cut down to part of their support."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from suffice.errors import ModelError
from suffice.expr import functions as f
from suffice.expr.arrays import Array
from suffice.expr.nodes import ONE, ZERO, Expr, const
from suffice.families.distribution import (
    COUNT,
    Altered,
    Distribution,
    Piece,
    Requirement,
    Values,
    bound_requirements,
    order_requirements,
    summed,
    within,
)
from suffice.families.domains import NONNEGATIVE, Domain
from suffice.families.inversion import count_up, invert

_INFINITY, _MINUS_INFINITY = const(math.inf), const(-math.inf)


def log_tail(inner: Distribution, y: Expr, upper: bool) -> Expr:
    """log P(Y > y) or log P(Y <= y) for any y, inside the support or not."""
    low, high = inner.bounds()
    below, above = (0.0, -math.inf) if upper else (-math.inf, 0.0)
    tail = inner.log_tail(f.floor(y) if inner.discrete else y, upper)
    if tail is None:
        raise ModelError("this family has no distribution function to censor or truncate with.")
    before = y < low if inner.has_point_mass else y <= low
    return f.where(before, below, f.where(y >= high, above, tail))


def log_between(inner: Distribution, low: Expr, high: Expr) -> Expr:
    """log P(low < Y <= high), from whichever pair of tails does not cancel."""
    if high is _INFINITY:
        return log_tail(inner, low, upper=True)
    if low is _MINUS_INFINITY:
        return log_tail(inner, high, upper=False)
    below_low, below_high = log_tail(inner, low, False), log_tail(inner, high, False)
    above_low, above_high = log_tail(inner, low, True), log_tail(inner, high, True)
    left = below_low < above_high
    larger, smaller = f.where(left, below_high, above_low), f.where(left, below_low, above_high)
    return larger + f.where(smaller > -math.inf, f.log1mexp(smaller - larger), 0.0)


def moments_between(inner: Distribution, low: Expr, high: Expr) -> tuple[Expr, Expr] | None:
    """The mean and variance of Y, given that low < Y <= high."""
    if (once := inner.size_biased()) is None:
        return inner.moments_between(low, high)
    twice, first, second = once.size_biased(), inner.mean(), once.mean()
    assert twice and first and second
    step, log_mass = float(inner.discrete), log_between(inner, low, high)
    mean = f.times(first, f.exp(log_between(once, low - step, high - step) - log_mass))
    share = f.exp(log_between(twice, low - 2 * step, high - 2 * step) - log_mass)
    return mean, f.times(first * second, share) + step * mean - mean**2


def edge_densities(inner: Distribution, low: Expr, high: Expr) -> tuple[Expr, Expr]:
    """The density at each end, over the mass between them."""
    log_mass = log_between(inner, low, high)
    return f.exp(inner.log_density(low) - log_mass), f.exp(inner.log_density(high) - log_mass)


@dataclass(frozen=True)
class Truncated(Altered):
    """`inner`, given that it lies from `low` to `high`, both included."""

    low: Expr
    high: Expr
    drawn_slowly = True

    @property
    def _excluded(self) -> Expr:
        if self.discrete:
            return f.call("ceil", self.low) - 1
        return f.where(self.low > 0, self.low, -math.inf) if self.has_point_mass else self.low

    @property
    def log_mass(self) -> Expr:
        return log_between(self.inner, self._excluded, self.high)

    def log_density(self, y: Expr) -> Expr:
        return within(self.low, y, self.high, self.inner.log_density(y) - self.log_mass)

    def pieces(self, y: Expr) -> list[Piece]:
        if self.low.varies or self.high.varies:
            return super().pieces(y)
        return [*self.inner.pieces(y), Piece(summed(-self.log_mass))]

    def log_tail(self, y: Expr, upper: bool) -> Expr:
        ends = (y, self.high) if upper else (self._excluded, y)
        return log_between(self.inner, *ends) - self.log_mass

    def bounds(self) -> tuple[Expr, Expr]:
        low, high = self.inner.bounds()
        return (
            self.low if low is _MINUS_INFINITY else f.maximum(low, self.low),
            self.high if high is _INFINITY else f.minimum(high, self.high),
        )

    def argument_requirements(self) -> list[Requirement]:
        return self.inner.argument_requirements() + order_requirements(self.low, self.high)

    def support_requirements(self, y: Expr) -> list[Requirement]:
        return [*self.inner.support_requirements(y), *bound_requirements(self.low, y, self.high)]

    def draw(self, rng: Generator, value: Values) -> Array:
        drawn = self.inner.draw(rng, value)
        outside = (drawn < value(self.low)) | (drawn > value(self.high))
        drawn[outside] = invert(self, rng, value.among(outside))
        return drawn

    def mean(self) -> Expr | None:
        moments = moments_between(self.inner, self._excluded, self.high)
        return None if moments is None else moments[0]

    def variance(self) -> Expr | None:
        moments = moments_between(self.inner, self._excluded, self.high)
        return None if moments is None else moments[1]

    def kurtosis(self) -> Expr:
        """What a cut leaves of a light tail is like an exponential."""
        return f.maximum(self.inner.kurtosis(), super().kurtosis())

    def moments_between(self, low: Expr, high: Expr) -> tuple[Expr, Expr] | None:
        low = self._excluded if low is _MINUS_INFINITY else f.maximum(low, self._excluded)
        high = self.high if high is _INFINITY else f.minimum(high, self.high)
        return moments_between(self.inner, low, high)

    @property
    def has_point_mass(self) -> bool:
        return self.inner.has_point_mass


@dataclass(frozen=True)
class Positive(Altered):
    """A count, given that it is not zero: the part of a hurdle model beyond the hurdle."""

    support = Domain("positive counts", 1, closed=True, discrete=True)

    @property
    def _log_mass(self) -> Expr:
        return f.log1mexp(self.inner.log_density(ZERO))

    def log_density(self, y: Expr) -> Expr:
        return f.where(y > 0, self.inner.log_density(y) - self._log_mass, -math.inf)

    def pieces(self, y: Expr) -> list[Piece]:
        return [*self.inner.pieces(y), Piece(summed(-self._log_mass))]

    def log_tail(self, y: Expr, upper: bool) -> Expr:
        return log_between(self.inner, *((y, _INFINITY) if upper else (ZERO, y))) - self._log_mass

    def support_requirements(self, y: Expr) -> list[Requirement]:
        return self.inner.support_requirements(y)

    def draw(self, rng: Generator, value: Values) -> Array:
        drawn = self.inner.draw(rng, value)
        zero = drawn == 0
        drawn[zero] = count_up(self, rng, value.among(zero))
        return drawn

    def mean(self) -> Expr | None:
        return (mean := self.inner.mean()) and mean / f.exp(self._log_mass)

    def variance(self) -> Expr | None:
        mean, variance = self.inner.mean(), self.inner.variance()
        if mean is None or variance is None:
            return None
        mass = f.exp(self._log_mass)
        return (variance + mean**2) / mass - (mean / mass) ** 2

    def kurtosis(self) -> Expr:
        """A negative binomial of a small shape keeps, above zero, a long and thin tail."""
        return 1 + self.inner.kurtosis()

    def moments_between(self, low: Expr, high: Expr) -> tuple[Expr, Expr] | None:
        return moments_between(self.inner, f.maximum(low, 0.0), high)


@dataclass(frozen=True)
class Folded(Altered):
    """The absolute value of a distribution that is symmetric about zero."""

    support = NONNEGATIVE

    def roughly(self) -> tuple[Expr, Expr]:
        return f.log(self.inner.roughly()[1]) - 0.5, ONE

    def log_density(self, y: Expr) -> Expr:
        return self.inner.log_density(y) + math.log(2)

    def pieces(self, y: Expr) -> list[Piece]:
        return [*self.inner.pieces(y), Piece(COUNT * math.log(2))]

    def draw(self, rng: Generator, value: Values) -> Array:
        return np.abs(self.inner.draw(rng, value))

    def mean(self) -> Expr | None:
        moments = moments_between(self.inner, ZERO, _INFINITY)
        return None if moments is None else moments[0]

    def variance(self) -> Expr | None:
        moments = moments_between(self.inner, ZERO, _INFINITY)
        return None if moments is None else moments[1]

    def kurtosis(self) -> Expr:
        """Folding leaves 1 - 2/π of a normal's variance, and more of a heavier law's."""
        return 3 * self.inner.kurtosis()

    def as_stan_prior(self) -> Distribution:
        return self.inner
