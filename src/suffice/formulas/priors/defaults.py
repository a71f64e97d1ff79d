"""Default priors. They take their scale from the cells, so that units and origins never matter."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from suffice.collapsing.comoments import average_and_variance
from suffice.collapsing.layout import Layout
from suffice.errors import DataError
from suffice.expr.arrays import Array
from suffice.expr.nodes import ONE, Const, Expr
from suffice.families.links import LINKS
from suffice.families.registry import Argument, Family, Sample
from suffice.formulas.priors.spelling import Prior, parse_prior
from suffice.formulas.priors.stated import Stated
from suffice.model.model import Observation, Scaling
from suffice.model.predictors import Predictor

WIDTH = 2.5  # Of every default, in units of s.
_COUNTED = ("count", "events", "hazard")


@dataclass(frozen=True, slots=True)
class Scale:
    """Where a linear predictor roughly lies, m, and the size of a large change in it, s."""

    m: float
    s: float


@dataclass(frozen=True, slots=True)
class Side:
    """The right-hand side in which a term stands."""

    argument: Argument
    link: str
    category: str | None = None
    response: str = ""  # Its name, if there are several.
    nonlinear: bool = False  # Of a parameter that a non-linear formula names.

    @property
    def after(self) -> tuple[str, ...]:
        """What ends the index of each label."""
        return () if self.category is None else (self.category,)

    def prefixed(self, name: str) -> str:
        """The name here of a term, or of a class of priors."""
        own = name if self.argument.name == "mu" else f"{self.argument.name}_{name}"
        return of_response(self.response, own)


def of_response(response: str, name: str) -> str:
    return f"{response}_{name}" if response else name


class Defaults:
    """For one response. Unless it is `observed`, nothing may be checked against it."""

    def __init__(
        self,
        layout: Layout,
        observation: Observation,
        family: Family,
        observed: bool,
        stated: Stated,
        every: Mapping[str, "Defaults"],
    ) -> None:
        self.layout, self.observation, self.family = layout, observation, family
        self.observed, self._stated, self._every = observed, stated, every
        self.response = response = observation.scaling or Scaling(ONE)
        self._categories, measure = observation.categories or observation.columns, family.measure
        self._weights = layout.weights(response.weight)
        self.used = layout.values(response.when) != 0
        weights = self._weights * self.used
        if not weights.any():  # A hurdle that no row clears.
            self.mean, self.sd, self.mean_weight = 1.0, 1.0, 1.0
            return
        self.mean_weight = float(weights.sum() / (layout.weights() * self.used).sum())
        self.mean, variance = average_and_variance(
            weights, *layout.spread(response.value, response.weight)
        )
        self.sd = math.sqrt(variance) or abs(self.mean) or 1.0
        if measure in _COUNTED:
            chances = self._total(response.per, weights) + (measure == "events")
            self.mean = (self.mean * weights.sum() + 0.5) / chances

    def of(self, side: Side) -> "Defaults":
        return self._every[side.response]

    def _total(self, value: Expr, weights: Array) -> float:
        return float(weights @ self.layout.spread(value, self.response.weight)[0])

    def spread(self, numeric: Expr, name: str) -> float:
        """Of what a slope multiplies."""
        by_cell = self.layout.spread(numeric, self.response.weight)
        mean, variance = average_and_variance(self._weights, *by_cell)
        if not (spread := float(np.sqrt(variance)) or abs(mean)):
            raise DataError(f"the slope in {name} is 0 in every row. Leave it out.")
        return spread

    def shares(self) -> Array:
        """Of each category of the response."""
        if self.observation.columns:
            totals = [self._total(count, self._weights) for count in self.response.counts]
            counts = np.resize(totals or 0.0, len(self._categories)) + 0.5
        else:
            codes = self.layout.values(self.response.value).astype(np.intp)
            counts = np.bincount(codes, self._weights, len(self._categories)) + 0.5
        return np.asarray(counts / counts.sum())

    def rough(self, argument: Argument) -> float:
        if argument.name == "mu":
            return self.mean
        if argument.name == "sigma":
            return self.sd * math.sqrt(self.mean_weight)
        if argument.from_data:
            values = self.observation.arguments
            fixed = {name: value.value for name, value in values if isinstance(value, Const)}
            return argument.from_data(Sample(self.mean, self.sd, self.mean_weight, fixed))
        assert argument.rough is not None
        return argument.rough / self._precision_unit(argument)

    def _precision_unit(self, argument: Argument) -> float:
        return self.mean_weight if argument.per_precision else 1.0

    def scalar(self, argument: Argument) -> Prior:
        if argument.from_data:
            return Prior("lognormal", (math.log(self.rough(argument)), 2 * WIDTH))
        if not argument.prior:
            return Prior("student_t", (3, 0, WIDTH * self.rough(argument)))
        prior = parse_prior(argument.prior, argument.name)
        *others, rate = prior.arguments
        return Prior(prior.name, (*others, rate * self._precision_unit(argument)))

    def is_well_informed(self, positions: Expr) -> bool:
        """Whether the median level has 30 rows or, for counts, events."""
        layout, response, amounts = self.layout, self.response, self.layout.weights()
        if (measure := self.family.measure) in _COUNTED:
            amounts, trials = (
                self._weights * layout.spread(x, response.weight)[0]
                for x in (response.value, response.per)
            )
            if measure == "events" and amounts.sum() > trials.sum() / 2:
                amounts = trials - amounts
        levels = layout.values(positions).astype(np.intp)
        return bool(np.median(np.bincount(levels, amounts)) >= 30)

    def predictor(self, side: Side) -> Predictor:
        key = side.argument.name, side.category
        return next(p for p in self.observation.predictors if (p.name, p.category) == key)

    def scale(self, side: Side) -> Scale:
        if side.nonlinear:  # The response says nothing of its units, but its priors do.
            priors = self._stated.starting(*map(side.prefixed, ("Intercept", "b", "")))
            return Scale(0.0, priors[0].spread if priors else 1.0)
        predictor, link, measure = self.predictor(side), LINKS[side.link], self.family.measure
        offset = self._total(predictor.offset, self._weights) / self._weights.sum()
        if side.category is not None:
            shares = self.shares()
            return Scale(
                math.log(shares[self._categories.index(side.category)] / shares[0]) - offset, 1.0
            )
        if measure == "ordinal":
            return Scale(-offset, 1.0)
        rough = self.rough(side.argument)
        for estimate in rough, max(abs(rough), 0.1 * self.sd), 0.5:
            try:  # A gaussian's mean may lie outside the range of its link.
                m = link.forward(estimate)
                break
            except (ValueError, ZeroDivisionError):
                continue
        if link.unitless:
            return Scale(m - offset, 1.0)
        if predictor.link == "identity" and side.argument.domain.low == -math.inf:
            return Scale(m - offset, self.sd)
        # |m|, unless the link happens to be near zero there, as softplus is at a mean of 0.7.
        return Scale(m - offset, max(abs(m), abs(link.forward(2 * estimate) - m)))


def intercept_prior(side: Side, scale: Scale) -> Prior:
    if (argument := side.argument).intercept_prior and side.link == argument.links[0]:
        return parse_prior(argument.intercept_prior, argument.name)
    return Prior("student_t", (3, scale.m, WIDTH * scale.s))


def slope_prior(unit: float) -> Prior:
    return Prior("student_t", (5, 0, WIDTH * unit))


def sd_prior(unit: float) -> Prior:
    return Prior("student_t", (3, 0, WIDTH * unit))
