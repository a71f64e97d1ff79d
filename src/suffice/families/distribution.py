"""What every family provides: a row's density first, then the density of a whole cell."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.random import Generator

from suffice.expr import functions as f
from suffice.expr.arrays import Array
from suffice.expr.nodes import ONE, TRUE, ZERO, Expr, const
from suffice.expr.rewrites import substitute
from suffice.expr.separation import split_product
from suffice.families.domains import NONNEGATIVE, POSITIVE, REAL, Domain
from suffice.families.in_stan import Named

COUNT = f.total(ONE)
_KINK_WIDTH = 0.3  # Of a standard residual: enough rows lie within it to measure their density.


@dataclass(frozen=True, slots=True)
class Squares:
    """Adds -½ Σ weight * ((y - mean) / scale)², which co-moments can score if `mean` is linear."""

    y: Expr
    mean: Expr
    scale: Expr
    weight: Expr


@dataclass(frozen=True, slots=True)
class Piece:
    """Part of the log density of the rows of a cell that meet the condition `when`.

    `total(e)` stands for the sum of e over those rows. Whatever else `density` reads from the
    data must be the same for all of them, and so becomes a key.
    """

    density: Expr
    rule: str = ""  # The collapsing rule, in words, if the piece has a sufficient form.
    when: Expr = TRUE
    squares: Squares | None = None
    extra_sums: tuple[Expr, ...] = ()  # Further sums, for default priors and the dispersion check.
    optional_sums: tuple[Expr, ...] = ()  # More for that check, which cells may lack and still fit.
    keys: tuple[Expr, ...] = ()  # Better keys than the many functions of them that it reads.

    def only(self, when: Expr) -> "Piece":
        return replace(self, when=when & self.when)


@dataclass(frozen=True, slots=True)
class Requirement:
    """A condition on the data: `value` must be `words`."""

    holds: Expr
    value: Expr
    words: str


@dataclass(frozen=True, slots=True)
class Values:
    """Gives the value of any argument, as an array with one element for each draw wanted."""

    evaluate: Callable[[Expr], Array]

    def __call__(self, expr: Expr) -> Array:
        return self.evaluate(expr)

    def above_zero(self, expr: Expr) -> Array:
        """For a shape, which a vague prior can make so small that it rounds to zero."""
        return np.where((found := self(expr)) == 0, 1e-300, found)

    def among(self, chosen: Array) -> "Values":
        return Values(lambda expr: self.evaluate(expr)[chosen])


def draw_choices(rng: Generator, value: Values, chances: Iterable[Expr]) -> Array:
    """Which of some alternatives each draw takes, from 0."""
    edges = np.cumsum([value(chance) for chance in chances], axis=0)
    passed: Array = rng.uniform(size=edges.shape[1:]) * edges[-1] >= edges[:-1]
    return np.asarray(passed.sum(axis=0))


def summed(density: Expr) -> Expr:
    """A cell's sum of a row density, which can use no statistic but the count."""
    return COUNT * density if density.varies or density.plate is None else f.total(density)


def moment_sums(y: Expr, mean: Expr) -> tuple[Expr, ...]:
    """What tests a mean and a variance from cells in which an exposure, if any, is not a key."""
    exposure = split_product(mean)[0]
    if exposure is ONE:
        return y, y * y
    return y, y * y, y * exposure, exposure, exposure**2, exposure**3, exposure**4


def kurtosis_from(raw: Callable[[int], Expr]) -> Expr:
    """From the moments about zero, in any unit. They cancel only where it is near a normal's."""
    mean, second, third, fourth = map(raw, (1, 2, 3, 4))
    central = fourth - 4 * mean * third + 6 * mean**2 * second - 3 * mean**4
    return f.maximum(central / (second - mean**2) ** 2, 3.0)


@dataclass(frozen=True)
class Distribution:
    """A family at given arguments, which are the subclass's fields."""

    support: ClassVar[Domain] = REAL
    domains: ClassVar[tuple[Domain, ...]] = ()  # Of the fields, in order.
    in_stan: ClassVar[str | None] = None  # Stan's name for it, if that has `stan_arguments`.
    normal_unconstrained: ClassVar[bool] = False  # Once a log or a logit has taken its bounds away.
    drawn_slowly: ClassVar[bool] = False  # Its draws may come from inverting a tail.
    robust_mean: ClassVar[bool] = False  # Its fitted mean is right, whatever the true variance.

    def log_density(self, y: Expr) -> Expr:
        raise NotImplementedError

    def pieces(self, y: Expr) -> list[Piece]:
        density = self.log_density(y)
        if z := self.residual(y):  # Group effects are sampled in a geometry that needs a curvature.
            density = substitute(density, {f.absolute(z): f.call("kink", z, _KINK_WIDTH)})
        return [Piece(summed(density))]

    def draw(self, rng: Generator, value: Values) -> Array:
        raise NotImplementedError

    def log_tail(self, y: Expr, upper: bool) -> Expr | None:
        """log P(Y > y) or log P(Y <= y), for y in the support; None if there is no formula."""
        return None

    def mean(self) -> Expr | None:
        return None

    def variance(self) -> Expr | None:
        return None

    def kurtosis(self) -> Expr:
        """About the most that it can be, less 1 / variance for a count. 9 is an exponential's."""
        return const(9)

    def fourth_moment(self) -> Expr:
        """About the most that E(y - mean)⁴ can be, for a law that has a variance."""
        variance = self.variance()
        assert variance is not None
        return self.kurtosis() * variance**2 + float(self.discrete) * variance

    def residual(self, y: Expr) -> Expr | None:
        """On a standard scale, for a law whose surrogate must pool the rows by it: one with a kink
        where this is 0, or with a shape whose likelihood may be far from quadratic."""
        return None

    def size_biased(self) -> "Distribution | None":
        """The law whose density is proportional to y times this one's; for a count, less one."""
        return None

    def moments_between(self, low: Expr, high: Expr) -> tuple[Expr, Expr] | None:
        """The mean and variance given low < Y <= high, if `size_biased` cannot give them."""
        return None

    @property
    def discrete(self) -> bool:
        return self.support.discrete

    @property
    def spacing(self) -> float:
        """Of its values, if they lie on a grid."""
        return float(self.discrete)

    @property
    def is_two_valued(self) -> bool:
        """Whether it is only ever 0 or 1, so that its mean decides all the rest."""
        return self.discrete and self.bounds() == (ZERO, ONE)

    @property
    def always_zero(self) -> bool:
        return False

    @property
    def has_point_mass(self) -> bool:
        """Whether some value has a probability, as opposed to a density."""
        return self.discrete

    @property
    def has_extra_zeros(self) -> bool:
        return False

    @property
    def has_classes(self) -> bool:
        """Whether it mixes several laws, whose labels could be swapped."""
        return False

    @property
    def censoring(self) -> Expr | None:
        """What says in each row how the response is censored, if it can be."""
        return None

    @property
    def uncensored(self) -> "Distribution":
        return self

    def when_hidden(self, y: Expr) -> list[tuple[Expr, "Distribution"]]:
        """Conditions under which a row does not show its response, each with where that lies."""
        return []

    def as_total(self, y: Expr) -> tuple["Distribution", Expr]:
        """For an average of counts, the law and the value of their sum."""
        return self, y

    def probabilities(self) -> tuple[Expr, ...]:
        """Of each category, if it has categories."""
        return ()

    def columns(self) -> list[tuple["Distribution", Expr]]:
        """For a response of several columns, the law and the value of each alone.

        Its draws then have a last axis, over those.
        """
        return []

    def named_arguments(self) -> dict[str, Expr]:
        found: dict[str, Expr] = {}
        for name, value in vars(self).items():
            if isinstance(value, Distribution):
                found |= value.named_arguments()
            elif isinstance(value, Expr):
                found[name] = value
        return found

    def stan_arguments(self) -> tuple[Expr, ...]:
        return tuple(self.arguments())

    def stan_density(self, y: Expr) -> Named | None:
        """Without one, the export writes `log_density` out."""
        return Named(f"{self.in_stan}_lpdf", (y, *self.stan_arguments())) if self.in_stan else None

    def stan_sufficient(self, y: Expr) -> Named | None:
        """The first of its `pieces`, by one of the export's own functions."""
        return None

    def as_stan_prior(self) -> "Distribution":
        """A law that is proportional to this one, within this one's bounds."""
        return self

    def bounds(self) -> tuple[Expr, Expr]:
        return const(self.support.low), const(self.support.high)

    def roughly(self) -> tuple[Expr, Expr]:
        """A location and a scale for y, once a log or a logit has taken away its bounds."""
        return ZERO, ONE

    def substituted(self, replacements: Mapping[Expr, Expr]) -> Self:
        """The same family, with parts of its arguments replaced."""

        def swap(part: Any) -> Any:
            if isinstance(part, tuple):
                return tuple(map(swap, part))
            if isinstance(part, Distribution):
                return part.substituted(replacements)
            return substitute(part, replacements) if isinstance(part, Expr) else part

        return replace(self, **{name: swap(part) for name, part in vars(self).items()})

    def arguments(self) -> list[Expr]:
        """Every expression that it is made of, those of any inner distribution included."""
        inner = [e for law in self.parts(Distribution) for e in law.arguments()]
        return [*self.parts(Expr), *inner]

    def fading(self) -> list[Expr]:
        """The arguments that make it a simpler family as they grow, by about their reciprocal."""
        return [e for law in self.parts(Distribution) for e in law.fading()]

    def parts[T](self, kind: type[T]) -> list[T]:
        parts = (p for v in vars(self).values() for p in (v if isinstance(v, tuple) else [v]))
        return [part for part in parts if isinstance(part, kind)]

    def argument_requirements(self) -> list[Requirement]:
        """What can be checked of the arguments before the parameters are known."""
        requirements = []
        for field, domain in zip(fields(self), self.domains, strict=False):
            known = getattr(self, field.name)
            if known.varies:
                known = split_product(known)[0] if domain in (POSITIVE, NONNEGATIVE) else ONE
                if known is ONE:
                    continue
            words = f"{domain.words} for its {field.name}"
            requirements.append(Requirement(domain.holds(known), known, words))
        return requirements

    def support_requirements(self, y: Expr) -> list[Requirement]:
        return [Requirement(self.support.holds(y), y, self.support.words)]


@dataclass(frozen=True)
class LocationScale(Distribution):
    """One that is skewed must give its own mean."""

    loc: Expr
    scale: Expr
    domains = (REAL, POSITIVE)

    def roughly(self) -> tuple[Expr, Expr]:
        return self.loc, self.scale

    def mean(self) -> Expr:
        return self.loc


@dataclass(frozen=True)
class Altered(Distribution):
    """Another law, with some of its values cut off, moved or hidden."""

    inner: Distribution

    @property
    def discrete(self) -> bool:
        return self.inner.discrete

    @property
    def spacing(self) -> float:
        return self.inner.spacing

    def argument_requirements(self) -> list[Requirement]:
        return self.inner.argument_requirements()

    def residual(self, y: Expr) -> Expr | None:
        return self.inner.residual(y)


@dataclass(frozen=True)
class Bounded(Distribution):
    """Its arguments set its bounds."""

    def support_requirements(self, y: Expr) -> list[Requirement]:
        low, high = self.bounds()
        return [*super().support_requirements(y), *bound_requirements(low, y, high)]


@dataclass(frozen=True)
class Flat(Distribution):
    """The improper uniform prior."""

    def log_density(self, y: Expr) -> Expr:
        return ZERO


def within(low: Expr, y: Expr, high: Expr, density: Expr) -> Expr:
    """The density inside bounds that may depend on parameters, and minus infinity outside."""
    return f.where((low <= y) & (y <= high), density, -math.inf)


def order_requirements(low: Expr, high: Expr) -> list[Requirement]:
    holds = low < high
    return [] if holds.varies else [Requirement(holds, high, "an upper bound above its lower one")]


def bound_requirements(low: Expr, y: Expr, high: Expr) -> list[Requirement]:
    tests = (low <= y, "no less than its lower bound"), (y <= high, "no more than its upper bound")
    return [Requirement(test, y, f"values {words}") for test, words in tests if not test.varies]
