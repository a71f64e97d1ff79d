"""Sums over rows in the order of their predictions, in memory that does not grow with them."""

import numpy as np

from suffice.expr.arrays import Array

EXPOSURE = 0  # The first of the sums.
_EXACT_UP_TO = 2**17  # Distinct predictions.
_RUNS = 2**12  # Merging neighbours into so many runs moves a Gini by about 1 / runs².


def _merged(scores: Array, sums: Array, most: int | None) -> tuple[Array, Array]:
    """In order, with equal scores made one, and with neighbours too if they pass `most`."""
    order = np.argsort(scores)
    scores, sums = scores[order], sums.take(order, axis=1)
    starts = np.flatnonzero(np.r_[True, scores[1:] != scores[:-1]])
    if most is None or len(starts) <= most:
        return scores[starts], np.add.reduceat(sums, starts, axis=1)
    # Runs hold equal shares of the exposure and the entries, so that no few rows decide them.
    passed = np.cumsum(sums[EXPOSURE]) / sums[EXPOSURE].sum() + np.linspace(0, 1, len(scores))
    runs = np.floor(passed[starts] * (most / 2))
    starts = starts[np.r_[True, runs[1:] != runs[:-1]]]
    middles = (starts + np.r_[starts[1:], len(scores)] - 1) // 2
    return scores[middles], np.add.reduceat(sums, starts, axis=1)


class Ranking:
    def __init__(self) -> None:
        self._parts: list[tuple[Array, Array]] = []

    def _held(self) -> int:
        return sum(len(scores) for scores, _ in self._parts)

    def add(self, scores: Array, sums: Array) -> None:
        """`sums` is any number of quantities × entries. An entry with no exposure is left out."""
        if not (used := (sums[EXPOSURE] > 0) & np.isfinite(scores)).all():
            scores, sums = scores[used], sums[:, used]
        if len(scores):
            roomy = self._held() + len(scores) <= _EXACT_UP_TO
            self._parts.append(_merged(scores, sums, None if roomy else _RUNS))
        if self._held() > 2 * _EXACT_UP_TO:
            self._parts = [self.ordered(_EXACT_UP_TO // 2)]

    def __bool__(self) -> bool:
        return bool(self._parts)

    def ordered(self, most: int | None = None) -> tuple[Array, Array]:
        scores, sums = zip(*self._parts, strict=True)
        return _merged(np.concatenate(scores), np.hstack(sums), most)


def area_under(x: Array, y: Array) -> float:
    """Of the curve that joins the running shares of two amounts."""
    with np.errstate(all="ignore"):
        return float(x @ (np.cumsum(y) - y / 2) / (x.sum() * y.sum()))


def equal_bins(exposure: Array, count: int) -> Array:
    """Where each of up to so many bins starts. An entry goes to the one that holds its middle."""
    bins = np.floor((np.cumsum(exposure) - exposure / 2) / exposure.sum() * count)
    return np.flatnonzero(np.r_[True, bins[1:] != bins[:-1]])
