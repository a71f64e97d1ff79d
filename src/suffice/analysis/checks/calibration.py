"""An outcome beside its prediction, over the rows in the order of their predicted rates."""

import math
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
import pandas as pd

from suffice.analysis.checks.outcomes import Outcome
from suffice.analysis.checks.ranking import Ranking, area_under, equal_bins
from suffice.analysis.evaluating.evaluation import RowValues
from suffice.expr.arrays import Array

_CURVE_POINTS = 200
_BITS = 42  # Of a rate. Rows with one rate and different exposures must tie.


@dataclass(frozen=True, slots=True)
class Calibration:
    gini: float
    table: pd.DataFrame
    lorenz: pd.DataFrame


class Tally:
    """A row's `values` are those of the outcome's `predicted`."""

    def __init__(self, outcome: Outcome) -> None:
        self.outcome, self._ranking = outcome, Ranking()

    def _scores(self, block: RowValues, values: Array) -> Array:
        outcome = self.outcome
        rates = values[2] if outcome.score else values[0] / block.value(outcome.exposure)
        fractions, powers = np.frexp(rates)
        return np.asarray(np.ldexp(np.rint(fractions * 2.0**_BITS), powers - _BITS))

    def add(self, block: RowValues, values: Array, count: Array, weight: Array) -> None:
        """Each entry is `count` rows, that each have this survey weight."""
        observed, mass = block.value(self.outcome.observed), count * weight
        amounts = block.value(self.outcome.exposure), observed, values[0]
        squares = weight * values[1], weight * (observed - values[0]) ** 2
        sums = np.array([*(mass * amount for amount in (*amounts, *squares)), count])
        self._ranking.add(self._scores(block, values), sums)

    def result(
        self, bins: int, prob: float, sample: RowValues, values: Array, corrections: Array
    ) -> Calibration | None:
        """Each entry of a sample adds its correction to what is expected in its bin."""
        if not self._ranking:
            return None
        scores, sums = self._ranking.ordered()
        if not np.isfinite(sums[:3]).all():
            return None
        starts = equal_bins(sums[0], bins)
        exposure, observed, expected, model, seen, rows = np.add.reduceat(sums, starts, axis=1)
        places = np.searchsorted(scores[starts[1:]], self._scores(sample, values), "right")
        expected += np.bincount(places, corrections, len(starts))
        # A bin with few events has small residuals, and a wrong family has a wrong variance.
        variance = np.maximum(np.nan_to_num(model, posinf=0), seen)
        margin = NormalDist().inv_cdf((1 + prob) / 2) * np.sqrt(variance)
        low = -np.inf if self.outcome.is_signed else 0
        high = exposure if self.outcome.is_binary else np.inf
        lower, upper = np.clip([observed - margin, observed + margin], low, high)
        amounts = {"expected": expected, "observed": observed, "lower": lower, "upper": upper}
        columns = {"rows": rows, "exposure": exposure}
        columns |= {name: amount / exposure for name, amount in amounts.items()}
        table = pd.DataFrame(columns, pd.RangeIndex(1, len(starts) + 1, name="bin"))
        if (sums[1] < 0).any() or not sums[1].any():
            return Calibration(math.nan, table, pd.DataFrame({"exposure": [], "observed": []}))
        points = np.add.reduceat(sums[:2], equal_bins(sums[0], _CURVE_POINTS), axis=1)
        shares = np.c_[[0, 0], points.cumsum(axis=1) / points.sum(axis=1, keepdims=True)]
        others = sums[0] - sums[1] if self.outcome.is_binary else sums[0]
        lorenz = pd.DataFrame({"exposure": shares[0], "observed": shares[1]})
        return Calibration(1 - 2 * area_under(others, sums[1]), table, lorenz)
