"""Finite mixtures, and the zero-inflated and hurdle families that are built from them."""

from dataclasses import dataclass, replace
from functools import reduce
from itertools import zip_longest

import numpy as np
from numpy.random import Generator

from suffice.expr import functions as f
from suffice.expr.arrays import Array
from suffice.expr.nodes import ZERO, Expr
from suffice.families.beta import BETA
from suffice.families.binomial import BINOMIAL
from suffice.families.distribution import (
    Distribution,
    Piece,
    Requirement,
    Values,
    draw_choices,
    moment_sums,
    summed,
)
from suffice.families.domains import PROBABILITY
from suffice.families.gamma import GAMMA
from suffice.families.negative_binomial import NEGBINOMIAL
from suffice.families.normal import LOGNORMAL
from suffice.families.poisson import POISSON, Poisson
from suffice.families.registry import ADVICE, PROGRAM_FAMILIES, Advice, Argument, Family, register
from suffice.families.truncation import Positive, log_between, log_tail, moments_between

_ALWAYS_ZERO = Poisson(ZERO)


@dataclass(frozen=True)
class Mixture(Distribution):
    """Each row follows one of the components, chosen afresh with these probabilities."""

    weights: tuple[Expr, ...]
    components: tuple[Distribution, ...]

    @property
    def _parts(self) -> list[tuple[Expr, Distribution]]:
        return list(zip(self.weights, self.components, strict=True))

    @property
    def _beyond_zero(self) -> "Mixture":
        parts = [part for part in self._parts if not part[1].always_zero] or self._parts
        return Mixture(*zip(*parts, strict=True))

    def _log_sum(self, y: Expr) -> Expr:
        return f.logsumexp(f.log(weight) + part.log_density(y) for weight, part in self._parts)

    @property
    def _log_zero(self) -> Expr:
        """A point mass at zero outweighs any density there."""
        discrete = [part for part in self._parts if part[1].discrete]
        return Mixture(*zip(*discrete, strict=True))._log_sum(ZERO)

    def log_density(self, y: Expr) -> Expr:
        if self._beyond_zero == self:
            return self._log_sum(y)
        return f.where(f.equal(y, 0), self._log_zero, self._beyond_zero._log_sum(y))

    def pieces(self, y: Expr) -> list[Piece]:
        if len(self.components) == 1:
            return [Piece(summed(f.log(self.weights[0]))), *self.components[0].pieces(y)]
        if self._beyond_zero == self:
            return super().pieces(y)
        zero = f.equal(y, 0)
        rule = "Zero split: the zeros are counted, and the other rows follow the inner family"
        others = [piece.only(~zero) for piece in self._beyond_zero.pieces(y)]
        sums = moment_sums(y, mean) if (mean := self.mean()) else ()
        return [Piece(summed(self._log_zero), rule, zero, optional_sums=sums), *others]

    @property
    def discrete(self) -> bool:
        return all(part.discrete for part in self.components)

    def bounds(self) -> tuple[Expr, Expr]:
        lows, highs = zip(*(part.bounds() for part in self.components), strict=True)
        return reduce(f.minimum, lows), reduce(f.maximum, highs)

    def argument_requirements(self) -> list[Requirement]:
        known = [weight for weight in self.weights if not weight.varies]
        chances = [Requirement(PROBABILITY.holds(w), w, "probabilities as weights") for w in known]
        return [*chances, *(r for part in self.components for r in part.argument_requirements())]

    def support_requirements(self, y: Expr) -> list[Requirement]:
        first, *others = self._beyond_zero.components
        elsewhere = f.any_of(f.all_of(r.holds for r in p.support_requirements(y)) for p in others)
        if self._beyond_zero != self:
            elsewhere |= f.equal(y, 0)
        zero = "" if first.discrete or self._beyond_zero == self else "zeros or "
        return [
            Requirement(r.holds | elsewhere, r.value, zero + r.words)
            for r in first.support_requirements(y)
        ]

    def draw(self, rng: Generator, value: Values) -> Array:
        chosen = draw_choices(rng, value, self.weights)
        drawn = np.zeros(chosen.shape, dtype=np.int64 if self.discrete else float)
        for k, part in enumerate(self.components):
            drawn[chosen == k] = part.draw(rng, value.among(chosen == k))
        return drawn

    def log_tail(self, y: Expr, upper: bool) -> Expr:
        return f.logsumexp(
            f.log(weight) + (ZERO if part.always_zero else log_tail(part, y, upper))
            for weight, part in self._parts
            if not (upper and part.always_zero)
        )

    def mean(self) -> Expr | None:
        terms = [weight * mean for weight, part in self._parts if (mean := part.mean())]
        return f.add_all(terms) if len(terms) == len(self.components) else None

    def variance(self) -> Expr | None:
        overall = self.mean()
        terms = [
            weight * (variance + (mean - overall) ** 2)
            for weight, part in self._parts
            if overall and (mean := part.mean()) and (variance := part.variance())
        ]
        return f.add_all(terms) if len(terms) == len(self.components) else None

    def fourth_moment(self) -> Expr:
        # E(r + d)⁴ = E r⁴ + 4 d E r³ + 6 d² E r² + d⁴, and 4 |d r³| <= 2 r⁴ + 2 d² r².
        overall, total = self.mean(), ZERO
        for weight, part in self._parts:
            mean, variance = part.mean(), part.variance()
            assert overall and mean and variance
            square = (mean - overall) ** 2
            total += weight * (3 * part.fourth_moment() + square * (8 * variance + square))
        return total

    def kurtosis(self) -> Expr:
        variance = self.variance()
        assert variance is not None
        return self.fourth_moment() / variance**2

    def moments_between(self, low: Expr, high: Expr) -> tuple[Expr, Expr] | None:
        first = second = ZERO
        for weight, part in self._beyond_zero._parts:
            if (moments := moments_between(part, low, high)) is None:
                return None
            share = weight * f.exp(log_between(part, low, high) - log_between(self, low, high))
            first += f.times(share, moments[0])
            second += f.times(share, moments[1] + moments[0] ** 2)
        return first, second - first**2

    @property
    def has_point_mass(self) -> bool:
        return any(part.discrete for part in self.components)

    @property
    def has_extra_zeros(self) -> bool:
        return any(part.always_zero for part in self.components)

    @property
    def has_classes(self) -> bool:
        return len(self._beyond_zero.components) > 1

    def probabilities(self) -> tuple[Expr, ...]:
        each = [[w * p for p in part.probabilities()] for w, part in self._parts]
        return tuple(map(f.add_all, zip_longest(*each, fillvalue=ZERO))) if all(each) else ()

    def named_arguments(self) -> dict[str, Expr]:
        if not self.has_classes:
            zero = f.add_all(weight for weight, part in self._parts if part.always_zero)
            return self._beyond_zero.components[0].named_arguments() | {"zero_prob": zero}
        return {
            f"{name}[{k}]": value
            for k, (weight, part) in enumerate(self._parts)
            for name, value in (part.named_arguments() | {"weight": weight}).items()
        }


def zero_inflated(chance: Expr, inner: Distribution) -> Mixture:
    return Mixture((chance, 1 - chance), (_ALWAYS_ZERO, inner))


def hurdle(chance: Expr, inner: Distribution) -> Mixture:
    return zero_inflated(chance, Positive(inner) if inner.discrete else inner)


def chance_argument(name: str) -> Argument:
    return Argument(name, ("logit", "identity"), PROBABILITY, "beta(1, 1)", 0.5, "logistic(0, 1)")


def _register_with_zeros(inner: Family, inflated: bool) -> None:
    name, mix = ("zi", zero_inflated) if inflated else ("hu", hurdle)

    def build(**arguments: Expr) -> Distribution:
        chance = arguments.pop(name)
        return mix(chance, inner.build(**arguments))

    counts = inner.measure in ("count", "events")
    register(
        replace(
            inner,
            name=f"{'zero_inflated' if inflated else 'hurdle'}_{inner.name}",
            build=build,
            arguments=(*inner.arguments, chance_argument(name)),
            additions=tuple(a for a in inner.additions if not (counts and a == "precision")),
            concave_links=() if inflated else inner.concave_links,
            zeros="inflated" if inflated and counts else "hurdle",
        )
    )


for _inner in POISSON, NEGBINOMIAL, BINOMIAL, BETA:
    _register_with_zeros(_inner, inflated=True)
for _inner in POISSON, NEGBINOMIAL, GAMMA, LOGNORMAL:
    _register_with_zeros(_inner, inflated=False)
PROGRAM_FAMILIES["ZeroInflatedPoisson"] = lambda zero_prob, rate: zero_inflated(
    zero_prob, Poisson(rate)
)
PROGRAM_FAMILIES["HurdlePoisson"] = lambda zero_prob, rate: hurdle(zero_prob, Poisson(rate))
ADVICE["zero_inflated_poisson"] = Advice("zero_inflated_negbinomial")
ADVICE["hurdle_poisson"] = Advice("hurdle_negbinomial")
ADVICE["hurdle_gamma"] = Advice("hurdle_lognormal")
ADVICE["hurdle_lognormal"] = Advice(lighter="hurdle_gamma")
