"""Proportional hazards, over a baseline that is constant within each of some intervals of time.

In interval k the cumulative hazard is h (reach + t), where h is the hazard there. So the rows that
leave in one interval need only their number, their events and the sum of their times.
"""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.random import Generator

from suffice.expr import functions as f
from suffice.expr.arrays import Array
from suffice.expr.nodes import ZERO, Expr, Gather, Param, const
from suffice.families.censored import NONE, RIGHT, Censored
from suffice.families.distribution import COUNT, Distribution, Piece, Requirement, Values
from suffice.families.domains import POSITIVE
from suffice.families.registry import Argument, Family, register
from suffice.families.truncation import Truncated


@dataclass(frozen=True)
class Baseline:
    """Its vectors run over the strata and, within each, over the intervals or the periods.

    A period is a run of intervals, in which the effects stay the same.
    """

    knots: tuple[float, ...]  # Between the intervals, each of which includes its end.
    periods: tuple[int, ...]  # The first interval of each.
    step: float  # If it is not 0, each time is rounded up to a multiple of it.
    log_hazards: Param
    reaches: Param  # From the start of the interval's period.
    log_wholes: Param  # The cumulative hazard of each period but the last.


@dataclass(frozen=True)
class Hazards(Distribution):
    predictor: Expr
    changes: tuple[Expr, ...]  # What each period adds to it.
    stratum: Expr
    baseline: Baseline
    support = POSITIVE

    def at(self, time: Expr) -> tuple[Expr, Expr, Expr]:
        """The log hazard, the reach, and the cumulative hazard of the earlier periods."""
        own = self.baseline
        # Half a step back, so that rounding cannot carry a time across a knot.
        k = f.call("interval", time, *(knot + own.step / 2 for knot in own.knots))
        place, count = self.stratum * (len(own.knots) + 1) + k, len(own.periods)
        within = [
            f.all_of([*[k >= first] * (j > 0), *[k < last] * (j < count - 1)])
            for j, (first, last) in enumerate(pairwise([*own.periods, 0]))
        ]
        change = f.add_all(x * inside for x, inside in zip(self.changes, within, strict=True))
        earlier = f.add_all(
            (k >= first)
            * f.exp(self.predictor + x + Gather(own.log_wholes, self.stratum * count + j))
            for j, (first, x) in enumerate(zip(own.periods[1:], self.changes, strict=False))
        )
        log_hazard = self.predictor + change + Gather(own.log_hazards, place)
        return log_hazard, Gather(own.reaches, place), earlier

    def _cumulative(self, time: Expr) -> Expr:
        log_hazard, reach, earlier = self.at(time)
        return f.exp(log_hazard) * (reach + time) + earlier

    def of_event(self, log_hazard: Expr) -> Expr:
        """The log of the density over the survival. A rounded time's is the mean over its step."""
        if not (step := self.baseline.step):
            return log_hazard
        return (accrued := step * f.exp(log_hazard)) + f.log1mexp(-accrued) - math.log(step)

    def log_density(self, y: Expr) -> Expr:
        return self.of_event(self.at(y)[0]) - self._cumulative(y)

    def log_tail(self, y: Expr, upper: bool) -> Expr:
        step = self.baseline.step
        survival = -self._cumulative(f.floor(y / step + 1e-6) * step if step else y)
        return survival if upper else f.log1mexp(survival)

    @property
    def spacing(self) -> float:
        return self.baseline.step

    def draw(self, rng: Generator, value: Values, after: Expr = ZERO) -> Array:
        start, step = value(self._cumulative(after)), self.baseline.step
        left, drawn = start + rng.exponential(size=start.shape), np.zeros(start.shape)
        for low, high in pairwise([0, *self.baseline.knots, math.inf]):
            hazard = np.exp(value(self.at(const(high))[0]))
            spent = np.minimum(left / hazard, high - low)
            drawn, left = (
                drawn + spent,
                np.maximum(left - spent * hazard, 0) * (spent == high - low),
            )
        return np.ceil(drawn / step) * step if step else drawn


@dataclass(frozen=True)
class _Late(Truncated):
    inner: Hazards

    def draw(self, rng: Generator, value: Values) -> Array:
        return self.inner.draw(rng, value, self.low)


@dataclass(frozen=True)
class AtRisk(Censored):
    """Those hazards, as seen from each row's entry to its exit.

    Its arguments are `Hazards.at` those times, so that a surrogate finds linear predictors.
    """

    exit: tuple[Expr, ...]
    entry: tuple[Expr, ...]  # And then the time itself. Empty if every row enters at 0.

    @property
    def _hazards(self) -> Hazards:
        law = self.inner.inner if isinstance(self.inner, Truncated) else self.inner
        assert isinstance(law, Hazards)
        return law

    def arguments(self) -> list[Expr]:
        return [self.code, *self.exit, *self.entry]

    def _scored(self, rows: Expr, events: Expr, exits: Expr, entries: Expr) -> Expr:
        def accrued(times: Expr, log_hazard: Expr, reach: Expr, earlier: Expr) -> Expr:
            return f.exp(log_hazard) * (rows * reach + times) + rows * earlier

        before = accrued(entries, *self.entry[:3]) if self.entry else ZERO
        return (
            f.times(events, self._hazards.of_event(self.exit[0]))
            - accrued(exits, *self.exit)
            + before
        )

    def log_density(self, y: Expr) -> Expr:
        return self._scored(const(1), f.equal(self.code, NONE), y, (ZERO, *self.entry)[-1])

    def pieces(self, y: Expr) -> list[Piece]:
        summed = map(f.total, (f.equal(self.code, NONE), y, (ZERO, *self.entry)[-1]))
        rule = "Time at risk: the rows that leave in an interval add up their events and times"
        return [Piece(self._scored(COUNT, *summed), rule)]

    def argument_requirements(self) -> list[Requirement]:
        known = f.equal(self.code, NONE) | f.equal(self.code, RIGHT)
        found = [Requirement(known, self.code, "an event or right censoring in each row")]
        return found + [Requirement(t >= 0, t, "entry times from 0") for t in self.entry[3:]]

    def support_requirements(self, y: Expr) -> list[Requirement]:
        seen, entry = f.equal(self.code, NONE), (ZERO, *self.entry)[-1]
        holds = f.finite(y) & ((y > entry) | (~seen & f.equal(y, entry)))
        since = "each row's entry" if self.entry else "0 (if the first step counts as 0, add one)"
        return [Requirement(holds, y, f"times after {since}")]


def at_risk(law: Hazards, y: Expr, code: Expr, entry: Expr) -> AtRisk:
    if entry is ZERO:
        return AtRisk(law, code, None, law.at(y), ())
    late = _Late(law, entry, const(math.inf))
    return AtRisk(late, code, None, law.at(y), (*law.at(entry), entry))


HAZARD = Argument("mu", ("log",), POSITIVE)
register(Family("cox", Hazards, (HAZARD,), measure="hazard", concave_links=("log",)))
