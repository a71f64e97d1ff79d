"""The multinomial: each row counts how many of its trials fell in each of a few categories."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from suffice.expr import functions as f
from suffice.expr.arrays import Array
from suffice.expr.nodes import Expr
from suffice.families.binomial import Binomial
from suffice.families.categorical import softmax
from suffice.families.distribution import Distribution, Piece, Requirement, Values
from suffice.families.domains import COUNTS
from suffice.families.registry import ADVICE, Advice, Argument, Family, register


@dataclass(frozen=True)
class Multinomial(Distribution):
    """Its response is the `counts`, and the y that its methods are given is their sum."""

    trials: Expr
    log_probabilities: tuple[Expr, ...]
    counts: tuple[Expr, ...]
    support = COUNTS
    domains = (COUNTS,)

    def arguments(self) -> list[Expr]:
        return [self.trials, *self.log_probabilities]

    def _kernel(self, counts: Sequence[Expr]) -> Expr:
        return f.add_all(n * log for n, log in zip(counts, self.log_probabilities, strict=True))

    def _orderings(self, y: Expr) -> Expr:
        return f.lgamma(y + 1) - f.add_all(f.lgamma(count + 1) for count in self.counts)

    def log_density(self, y: Expr) -> Expr:
        return self._kernel(self.counts) + self._orderings(y)

    def pieces(self, y: Expr) -> list[Piece]:
        density = self._kernel(list(map(f.total, self.counts))) + f.total(self._orderings(y))
        rule = "Sufficient statistics: the total count in each category"
        first, n = self.counts[0], self.trials
        return [Piece(density, rule, optional_sums=(n, n * n, first * n, first * first))]

    def columns(self) -> list[tuple[Distribution, Expr]]:
        pairs = zip(self.log_probabilities, self.counts, strict=True)
        return [(Binomial(self.trials, f.exp(log)), count) for log, count in pairs]

    def support_requirements(self, y: Expr) -> list[Requirement]:
        each = [Requirement(COUNTS.holds(count), count, COUNTS.words) for count in self.counts]
        words = "trials that are the sum of the counts"
        return each if self.trials is y else [*each, Requirement(f.equal(y, self.trials), y, words)]

    def draw(self, rng: Generator, value: Values) -> Array:
        chances = np.exp(np.stack([value(log) for log in self.log_probabilities], axis=-1))
        chances /= chances.sum(axis=-1, keepdims=True)
        return rng.multinomial(value(self.trials).astype(np.int64), chances)


def _build(logits: Sequence[Expr], trials: Expr, counts: Sequence[Expr]) -> Multinomial:
    return Multinomial(trials, softmax(logits).log_probabilities, tuple(counts))


register(
    Family("multinomial", _build, (Argument("mu", ("logit",)),), "columns", ("trials",), ("logit",))
)
ADVICE["multinomial"] = Advice("a group effect for whatever the trials of a row share")
