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
from suffice.expr.nodes import FALSE, ONE, TRUE, ZERO, Expr, Gather, Param, const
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
    # By each interval's middle, the cumulative hazard since its period began, over its own hazard.
    log_reaches: Param
    log_wholes: Param  # The cumulative hazard of each period but the last.

    @property
    def middles(self) -> list[float]:
        """The last interval has no end, and any point in it would serve."""
        starts = [0.0, *self.knots]
        ends = [*self.knots, 2 * starts[-1] - starts[-2]]
        return [(start + end) / 2 for start, end in zip(starts, ends, strict=True)]


def _accrued(rows: Expr, times: Expr, log_hazard: Expr, reach: Expr, earlier: Expr) -> Expr:
    """The cumulative hazard of some rows, from the sum of their times in one interval."""
    return f.exp(log_hazard) * (rows * reach + times) + rows * earlier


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
        after = [time > own.knots[first - 1] + own.step / 2 for first in own.periods[1:]]
        within = (past & ~beyond for past, beyond in pairwise([TRUE, *after, FALSE]))
        change = f.add_all(x * inside for x, inside in zip(self.changes, within, strict=True))
        earlier = f.add_all(
            past * f.exp(self.predictor + x + Gather(own.log_wholes, self.stratum * count + j))
            for j, (past, x) in enumerate(zip(after, self.changes, strict=False))
        )
        log_hazard = self.predictor + change + Gather(own.log_hazards, place)
        # In logs, since the likelihood is close to quadratic in that of a cumulative hazard.
        reach = f.exp(Gather(own.log_reaches, place)) - f.call("pick", k, *own.middles)
        return log_hazard, reach, earlier

    def _cumulative(self, time: Expr) -> Expr:
        return _accrued(ONE, time, *self.at(time))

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
            drawn = drawn + spent
            left = np.maximum(left - spent * hazard, 0) * (spent == high - low)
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

    def _leaving(self, rows: Expr, events: Expr, times: Expr) -> Expr:
        ended = f.times(events, self._hazards.of_event(self.exit[0]))
        return ended - _accrued(rows, times, *self.exit)

    def log_density(self, y: Expr) -> Expr:
        before = _accrued(ONE, self.entry[-1], *self.entry[:-1]) if self.entry else ZERO
        return self._leaving(ONE, f.equal(self.code, NONE), y) + before

    def pieces(self, y: Expr) -> list[Piece]:
        rule = "Time at risk: the rows that leave in an interval add up their events and times"
        pieces = [Piece(self._leaving(COUNT, f.total(f.equal(self.code, NONE)), f.total(y)), rule)]
        if self.entry:  # Apart, each is pooled over the other's interval.
            pieces.append(Piece(_accrued(COUNT, f.total(self.entry[-1]), *self.entry[:-1])))
        return pieces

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
