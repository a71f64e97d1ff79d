"""The binomial and the Bernoulli."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from suffice.errors import ModelError
from suffice.expr import functions as f
from suffice.expr import tails
from suffice.expr.arrays import Array
from suffice.expr.nodes import ONE, ZERO, Call, Expr, Gather, Param, const
from suffice.expr.text import show
from suffice.families.average import averaged
from suffice.families.distribution import Distribution, Piece, Requirement, Values
from suffice.families.domains import BINARY, COUNTS, PROBABILITY
from suffice.families.in_stan import Named
from suffice.families.links import PROBABILITY_LINKS
from suffice.families.registry import ADVICE, PROGRAM_FAMILIES, Advice, Argument, Family, register


@dataclass(frozen=True)
class Successes(Distribution):
    """A count out of some trials."""

    trials: Expr
    support = COUNTS

    def bounds(self) -> tuple[Expr, Expr]:
        return ZERO, self.trials

    def support_requirements(self, y: Expr) -> list[Requirement]:
        if self.trials is ONE:
            return [Requirement(BINARY.holds(y), y, BINARY.words)]
        few = Requirement(y <= self.trials, y, "no more successes than trials")
        return super().support_requirements(y) + ([] if self.trials.varies else [few])


@dataclass(frozen=True)
class Binomial(Successes):
    probability: Expr
    domains = (COUNTS, PROBABILITY)
    robust_mean = True

    def log_density(self, y: Expr) -> Expr:
        return self._kernel(y, self.trials - y) + self._orderings(y)

    def _kernel(self, successes: Expr, failures: Expr) -> Expr:
        match self.probability:
            case Call("sigmoid", (x,)) if x.varies and successes.plate:
                return f.call("logistic", x, successes, failures)
        return f.xlogy(successes, self.probability) + f.xlogy(failures, 1 - self.probability)

    def _orderings(self, y: Expr) -> Expr:
        return ZERO if self.trials is ONE or y is ZERO else f.log_choose(self.trials, y)

    def pieces(self, y: Expr) -> list[Piece]:
        if self.trials.varies:
            return super().pieces(y)
        density = self._kernel(f.total(y), f.total(self.trials) - f.total(y))
        rule = "Sufficient statistics: the number of trials and of successes"
        squares = () if self.trials is ONE else (y * y, y * self.trials, self.trials * self.trials)
        return [Piece(density + f.total(self._orderings(y)), rule, extra_sums=squares)]

    def stan_sufficient(self, y: Expr) -> Named | None:
        sums, orderings = (f.total(y), f.total(self.trials)), f.total(self._orderings(y))
        meaning = f"The sum of lchoose({show(self.trials)}, {show(y)}) over a cell's rows."
        rest = orderings, ((orderings, f"sum_lchoose_{show(y)}", meaning),)
        match self.probability:  # Under other links, the written-out form is the stable one.
            case Call("sigmoid", (x,)) if not self.trials.varies:
                return Named("sufficient_bernoulli_logit_lpdf", (*sums, x), ("log_odds",), *rest)
            case Param() | Gather() if not self.trials.varies:
                return Named("sufficient_bernoulli_lpdf", (*sums, self.probability), (), *rest)
        return None

    @property
    def always_zero(self) -> bool:
        return self.probability is ZERO

    def draw(self, rng: Generator, value: Values) -> Array:
        return rng.binomial(value(self.trials).astype(np.int64), value(self.probability))

    def log_tail(self, y: Expr, upper: bool) -> Expr:
        return tails.log_beta_tail(y + 1, self.trials - y, f.log(odds(self.probability)), not upper)

    def mean(self) -> Expr:
        return self.trials * self.probability

    def variance(self) -> Expr:
        return self.mean() * (1 - self.probability)

    def kurtosis(self) -> Expr:
        return const(3)

    def size_biased(self) -> "Binomial":
        return Binomial(self.trials - 1, self.probability)


def probability(probs: Expr | None, logits: Expr | None) -> Expr:
    """A program gives a probability under one of two names."""
    if probs is not None and logits is None:
        return probs
    if logits is not None and probs is None:
        return f.sigmoid(logits)
    raise ModelError("give either probs= or logits=, and not both.")


def odds(p: Expr) -> Expr:
    match p:
        case Call("sigmoid", (logit,)):
            return f.exp(logit)
    return p / (1 - p)


_MEAN = (Argument("mu", PROBABILITY_LINKS, PROBABILITY),)
_CONCAVE = ("logit", "probit", "cloglog", "log", "identity")
register(Family("bernoulli", lambda mu: Binomial(ONE, mu), _MEAN, "events", (), _CONCAVE))
BINOMIAL = register(
    Family(
        "binomial",
        lambda mu, trials=ONE, precision=ONE: averaged(Binomial(trials * precision, mu), precision),
        _MEAN,
        measure="events",
        additions=("trials", "precision"),
        concave_links=_CONCAVE,
    )
)
PROGRAM_FAMILIES["Bernoulli"] = lambda probs=None, logits=None: Binomial(
    ONE, probability(probs, logits)
)
PROGRAM_FAMILIES["Binomial"] = lambda total_count, probs=None, logits=None: Binomial(
    total_count, probability(probs, logits)
)
ADVICE["binomial"] = Advice("beta_binomial", with_zeros="zero_inflated_binomial")
ADVICE["Binomial"] = Advice("BetaBinomial")
