"""Responses that are one of a few categories, numbered from 0."""

from collections.abc import Sequence
from dataclasses import dataclass

from numpy.random import Generator

from suffice.expr import functions as f
from suffice.expr.arrays import Array
from suffice.expr.nodes import ZERO, Call, Expr, Gather, const
from suffice.families.distribution import (
    Distribution,
    Piece,
    Requirement,
    Values,
    draw_choices,
    summed,
)
from suffice.families.domains import COUNTS, Domain
from suffice.families.in_stan import Category, Named
from suffice.families.registry import Argument, Family, register


def pick(elements: Sequence[Expr], index: Expr) -> Expr:
    """elements[index]. It is one lookup if the elements are a whole plate, in order."""
    first = elements[0]
    if isinstance(first, Gather) and all(
        element is Gather(first.value, const(k)) for k, element in enumerate(elements)
    ):
        return Gather(first.value, index)
    return f.add_all(f.where(f.equal(index, k), e, 0.0) for k, e in enumerate(elements))


@dataclass(frozen=True)
class Categorical(Distribution):
    log_probabilities: tuple[Expr, ...]
    support = COUNTS

    def log_density(self, y: Expr) -> Expr:
        return pick(self.log_probabilities, y)

    def pieces(self, y: Expr) -> list[Piece]:
        return [Piece(summed(self.log_density(y)), keys=(y,))]

    def probabilities(self) -> tuple[Expr, ...]:
        return tuple(map(f.exp, self.log_probabilities))

    def stan_density(self, y: Expr) -> Named | None:
        logits = self.log_probabilities
        match logits[-1]:
            case Call("sub", (_, normaliser)):  # Stan normalises them again.
                plain = tuple(x.args[0] if len(x.args) == 2 else ZERO for x in logits)
                if all(p - normaliser is x for p, x in zip(plain, logits, strict=True)):
                    logits = plain
        return Named("categorical_logit_lpmf", (Category(y, len(logits)), logits))

    def bounds(self) -> tuple[Expr, Expr]:
        return ZERO, const(len(self.log_probabilities) - 1)

    def support_requirements(self, y: Expr) -> list[Requirement]:
        last = len(self.log_probabilities) - 1
        domain = Domain(f"categories from 0 to {last}", 0, last, closed=True, discrete=True)
        return [Requirement(domain.holds(y), y, domain.words)]

    def draw(self, rng: Generator, value: Values) -> Array:
        return draw_choices(rng, value, self.probabilities())


def softmax(logits: Sequence[Expr]) -> Categorical:
    normaliser = f.logsumexp(logits)
    return Categorical(tuple(logit - normaliser for logit in logits))


register(
    Family(
        "categorical",
        softmax,
        (Argument("mu", ("logit",)),),
        measure="category",
        concave_links=("logit",),
    )
)
