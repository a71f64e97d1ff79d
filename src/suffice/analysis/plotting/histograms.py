"""The responses, and the model's replicates of them, counted in bins."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from suffice.analysis.checks.replicates import Replicates
from suffice.analysis.evaluating import responses
from suffice.expr.arrays import Array
from suffice.model.model import Observation

_BINS = 60
_RANGE = 0.002, 0.998
_SKEWED = 10  # A positive response that reaches so many times its median is drawn on a log scale.


def quantiles(values: Array, weights: Array, shares: Sequence[float]) -> Array:
    weights = np.broadcast_to(weights, values.shape).ravel()
    return np.asarray(np.quantile(values.ravel(), shares, weights=weights, method="inverted_cdf"))


@dataclass(frozen=True, slots=True)
class Bins:
    """They span all but the most extreme responses. A count has a bin to itself where it can."""

    edges: Array
    categories: tuple[str, ...]

    @classmethod
    def of(cls, sample: Replicates, observed: Observation, y: Array) -> "Bins":
        if categories := responses.categories(observed):
            return cls(np.arange(len(categories) + 1) - 0.5, categories)
        low, high = quantiles(y, sample.weights, _RANGE)
        if not observed.distribution.discrete:
            return cls(np.histogram_bin_edges([low, high], _BINS), ())
        high = max(high, min(y.max(), low + 12))
        width = np.ceil((high - low + 1) / _BINS)
        return cls(low - 0.5 + width * np.arange((high - low) // width + 2), ())

    @property
    def centres(self) -> Array:
        return np.asarray((self.edges[1:] + self.edges[:-1]) / 2)

    def count(self, values: Array, weights: Array) -> Array:
        """The mean over the draws, of draws × rows."""
        weights = np.broadcast_to(weights, values.shape)
        return np.asarray(np.histogram(values, self.edges, weights=weights)[0] / len(values))


@dataclass(frozen=True, slots=True)
class Densities:
    """Of the response and of some replicates of it. Those of counts are plain shares."""

    bins: Bins
    observed: Array
    replicates: Array  # draws × bins
    is_smoothed: bool = False
    scale: str = "linear"
    note: str = ""

    @property
    def points(self) -> Array:
        return np.exp(self.bins.centres) if self.scale == "log" else self.bins.centres

    @classmethod
    def of(cls, sample: Replicates, observed: Observation, count: int) -> "Densities":
        from scipy.ndimage import gaussian_filter1d

        law, weights = observed.distribution, sample.weights / sample.weights.sum()
        values = np.r_[sample.responses(observed), sample.simulated(observed, count)]
        if law.discrete or responses.categories(observed):
            bins = Bins.of(sample, observed, values[:1])
            shares = np.array([bins.count(own[None], weights) for own in values])
            return cls(bins, shares[0], shares[1:])
        note = ""
        if law.has_point_mass and values[0].any():
            zeros = (values == 0) @ weights
            note = (
                f"Not drawn: the zeros, which are {zeros[0]:.1%} of the rows, and "
                f"{zeros[1:].min():.1%} to {zeros[1:].max():.1%} of the replicates."
            )
            values = np.where(values == 0, np.nan, values)
        seen = ~np.isnan(values[0])
        low, middle, high = quantiles(values[0, seen], weights[seen], [_RANGE[0], 0.5, _RANGE[1]])
        is_skewed = bool(high > _SKEWED * middle and np.nanmin(values) > 0)
        values = np.log(values) if is_skewed else values
        # The replicates may reach where the rows do not, which is a misfit worth seeing.
        ends = np.nanquantile(values[:2], _RANGE, axis=1)
        low, high = np.log([low, high]) if is_skewed else (low, high)
        low, high = max(ends.min(), 2 * low - high), min(ends.max(), 2 * high - low)
        bins = Bins(np.histogram_bin_edges([low, high], 3 * _BINS), ())
        counts = np.array([bins.count(own[None], weights) for own in values])
        # Silverman's rule, by the quartiles, with the rows that the sample's weights are worth.
        spread = np.ptp(quantiles(values[0, seen], weights[seen], [0.25, 0.75])) / 1.34
        rows = weights[seen].sum() ** 2 / np.sum(weights[seen] ** 2)
        width = max(0.9 * spread * rows**-0.2 / np.diff(bins.edges)[0], 1)
        smooth = gaussian_filter1d(counts, width, axis=1) / np.diff(bins.edges)
        return cls(bins, smooth[0], smooth[1:], True, "log" if is_skewed else "linear", note)
