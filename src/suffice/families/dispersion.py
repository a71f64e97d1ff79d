"""What to sum over the rows, to test a family's fitted mean and variance against theirs.

With r a row's residual, v its variance and w a weight that does not depend on the response, Σ w r
should be near 0, and Σ w r² near Σ w v.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from suffice.expr import functions as f
from suffice.expr.nodes import ONE, TRUE, ZERO, Expr
from suffice.families.censored import NONE
from suffice.families.distribution import Distribution
from suffice.families.mixture import Mixture
from suffice.families.normal import Normal
from suffice.families.truncation import Positive

type Moment = Literal["mean", "variance"]


@dataclass(frozen=True, slots=True)
class Summand:
    """In parts, because co-moments can give the sum if `value` is linear in their terms."""

    weight: Expr
    value: Expr
    power: int = 1

    @property
    def expr(self) -> Expr:
        return self.weight * self.value**self.power


@dataclass(frozen=True, slots=True)
class MomentTest:
    """The summands for the rows that meet each of some conditions, no two of which overlap.

    For the mean they are w r², w v, w, w × the mean, w r and the variance of w r. For the variance
    they are w r², w v and the variance of w r².
    """

    summands: Mapping[Expr, tuple[Summand, ...]]
    law: Distribution  # Of the rows that it covers.

    def of_any_row(self) -> list[Expr]:
        parts = ([f.where(when, s.expr, 0.0) for s in own] for when, own in self.summands.items())
        return list(map(f.add_all, zip(*parts, strict=True)))


@dataclass(frozen=True, slots=True)
class Seen:
    """In the rows that meet `when`, the response's mean and variance given what the row shows."""

    when: Expr
    value: Expr
    variance: Expr = ZERO


def what_rows_show(law: Distribution, y: Expr) -> list[Seen] | None:
    """None if a censored row's response has no formula for its moments."""
    shown = TRUE if law.censoring is None else f.equal(law.censoring, NONE)
    found = [Seen(shown, y)]
    if law.uncensored.has_extra_zeros:  # Their cells hold other keys and sums than the rest.
        found = [Seen(shown & f.equal(y, 0), ZERO), Seen(shown & ~f.equal(y, 0), y)]
    for when, hidden in law.when_hidden(y):
        if (mean := hidden.mean()) is None or (variance := hidden.variance()) is None:
            return None
        found.append(Seen(when, mean, variance))
    return [seen for seen in found if seen.when is not ZERO]


def _moments(law: Distribution) -> tuple[Expr, Expr, Expr] | None:
    """The mean, and the second and fourth moments about it. Categories count from 0."""
    if chances := law.probabilities():
        centre = f.add_all(k * p for k, p in enumerate(chances))
        second, fourth = (
            f.add_all(p * (k - centre) ** power for k, p in enumerate(chances)) for power in (2, 4)
        )
        return centre, second, fourth
    if (mean := law.mean()) is None or (variance := law.variance()) is None:
        return None
    return mean, variance, law.fourth_moment()


def _tests(law: Distribution, y: Expr, rows: list[Seen], moment: Moment) -> Iterator[MomentTest]:
    if (moments := _moments(law)) is None:
        return
    mean, variance, fourth = moments
    # Each is w, w v and the variance of w r².
    weightings = [(ONE, variance, fourth - variance**2)]
    if isinstance(law, Normal) and (squares := law.pieces(y)[0].squares):
        weightings = [(squares.weight, squares.scale**2, 2 * squares.scale**4)]
    if moment == "variance" and not law.has_point_mass:  # Pearson's, as a gamma's intervals need.
        weightings.insert(0, (1 / variance, ONE, fourth / variance**2 - 1))
    for weight, expected, noise in weightings:
        summands = {}
        for seen in rows:
            residual = seen.value - mean
            square = Summand(weight, residual, 2)
            if seen.variance is not ZERO:
                square = Summand(weight, residual**2 + seen.variance)
            elif law.is_two_valued:  # y² is y, so the cells need no sum of it.
                square = Summand(weight, seen.value * (1 - 2 * mean) + mean**2)
            rest = [Summand(ONE, noise)]
            if moment == "mean":
                rest = [Summand(weight, value) for value in (ONE, mean, residual, expected)]
            summands[seen.when] = (square, Summand(ONE, expected), *rest)
        yield MomentTest(summands, law)


def _beyond_zero(law: Distribution) -> Distribution | None:
    """The law of the rows that are not zero, whose misfit the zeros would hide."""
    if not (isinstance(law, Mixture) and law.has_extra_zeros) or law.has_classes:
        return None
    inner = next((part for part in law.components if not part.always_zero), None)
    if inner is None or isinstance(inner, Positive) or not inner.discrete:
        return inner
    return Positive(inner)


def moment_tests(law: Distribution, y: Expr) -> dict[Moment, list[MomentTest]]:
    """For each moment that could be wrong, its tests, the sharpest first. There may be none."""
    law, y = (law.columns() or [law.as_total(y)])[0]
    rows, whole = what_rows_show(law, y), law.uncensored
    moments: list[Moment] = ["mean"] if whole.is_two_valued else ["mean", "variance"]
    tests = {moment: list(_tests(whole, y, rows, moment)) if rows else [] for moment in moments}
    if rows and "variance" in tests and (inner := _beyond_zero(law)):
        tests["variance"][:0] = _tests(inner, y, rows[1:], "variance")
    return tests
