"""A response that, in some rows, is only known to lie beyond a value or between two."""

import math
from dataclasses import dataclass

from numpy.random import Generator

from suffice.expr import functions as f
from suffice.expr.arrays import Array
from suffice.expr.nodes import ZERO, Expr, const
from suffice.families.distribution import Altered, Distribution, Piece, Requirement, Values, summed
from suffice.families.truncation import Truncated, log_between, log_tail

NONE, RIGHT, LEFT, INTERVAL = 0, 1, -1, 2


@dataclass(frozen=True)
class Censored(Altered):
    """As in brms, `code` says that Y = y, Y > y, Y <= y or y < Y <= end.

    Draws and moments are those of the response before it was censored.
    """

    code: Expr
    end: Expr | None
    drawn_slowly = True

    def _censored(self, y: Expr) -> dict[int, Expr]:
        cases = {RIGHT: log_tail(self.inner, y, True), LEFT: log_tail(self.inner, y, False)}
        return cases | ({INTERVAL: log_between(self.inner, y, self.end)} if self.end else {})

    def log_density(self, y: Expr) -> Expr:
        density = self.inner.log_density(y)
        for code in self._censored(y):
            chosen = f.equal(self.code, code)
            # Both sides of a choice are computed. At a bound of 0, a tail costs nothing.
            limit = f.where(chosen, y, 0.0) if self.inner.bounds()[0] is ZERO else y
            density = f.where(chosen, self._censored(limit)[code], density)
        return density

    def pieces(self, y: Expr) -> list[Piece]:
        rule = "Censoring: the response is a key only in the censored rows"
        seen = [piece.only(f.equal(self.code, NONE)) for piece in self.inner.pieces(y)]
        return seen + [
            Piece(summed(mass), rule, f.equal(self.code, code))
            for code, mass in self._censored(y).items()
        ]

    def bounds(self) -> tuple[Expr, Expr]:
        return self.inner.bounds()

    def support_requirements(self, y: Expr) -> list[Requirement]:
        # A censored value is a limit, so it may sit on the edge of the support, like a time of 0.
        low, high = self.inner.bounds()
        right, interval = f.equal(self.code, RIGHT), f.equal(self.code, INTERVAL)
        on_edge = (right | interval) & f.equal(y, low)
        requirements = [
            Requirement(r.holds | on_edge, r.value, r.words)
            for r in self.inner.support_requirements(y)
        ]
        requirements.append(
            Requirement(~right | (y < high), y, "right-censored values below its upper bound")
        )
        if self.end:
            words = "each interval to end above its start"
            requirements.append(Requirement(~interval | (self.end > y), self.end, words))
        return requirements

    def draw(self, rng: Generator, value: Values) -> Array:
        return self.inner.draw(rng, value)

    def log_tail(self, y: Expr, upper: bool) -> Expr | None:
        return self.inner.log_tail(y, upper)

    def mean(self) -> Expr | None:
        return self.inner.mean()

    def variance(self) -> Expr | None:
        return self.inner.variance()

    @property
    def censoring(self) -> Expr:
        return self.code

    @property
    def uncensored(self) -> Distribution:
        return self.inner

    def when_hidden(self, y: Expr) -> list[tuple[Expr, Distribution]]:
        above = y + float(self.discrete)
        ranges = {RIGHT: (above, const(math.inf)), LEFT: (const(-math.inf), y)}
        if self.end:
            ranges[INTERVAL] = above, self.end
        return [(f.equal(self.code, k), Truncated(self.inner, *ends)) for k, ends in ranges.items()]
