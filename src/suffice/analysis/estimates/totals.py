"""The response summed over the rows: its expectation, or a new outcome of them all.

New outcomes are drawn for the rows that vary most, which in a small table is all of them. Given a
draw, the sum over the others has a known mean and variance, and its skewness comes from a sample.
It is drawn from the shifted gamma with those three.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from suffice.analysis.estimates.averaging import Averaging
from suffice.analysis.estimates.questions import Question
from suffice.analysis.estimates.sums import Sums
from suffice.analysis.evaluating import responses
from suffice.analysis.evaluating.evaluation import evaluate, replicate
from suffice.analysis.rows.batches import Batch
from suffice.analysis.rows.grouping import grown
from suffice.analysis.rows.reservoir import Reservoir
from suffice.collapsing.keys import keys_in
from suffice.errors import ModelError
from suffice.expr.arrays import Array
from suffice.expr.nodes import ONE, Const, Expr, columns_of
from suffice.threads import in_parallel

_ROWS, _SLOW_ROWS, _ROWS_PER_GROUP = 4_000, 500, 40  # That are drawn one by one.
_SKEWNESS_DRAWS = 400
_CHUNK = 2**18  # Rows × draws.
_SYMMETRIC = 1e-3  # A skewness that no quantile shows.


def _shifted_gamma(variance: Array, skewness: Array, rng: np.random.Generator) -> Array:
    """With a mean of zero."""
    size = np.maximum(np.abs(np.nan_to_num(skewness)), _SYMMETRIC)
    shape = np.broadcast_to(4 / size**2, variance.shape)
    standard = (rng.gamma(shape) - shape) / np.sqrt(shape)
    return np.asarray(np.where(skewness < 0, -1, 1) * standard * np.sqrt(variance))


class _Outcomes:
    """It rides in the scan for the means and variances, and keeps the rows to draw."""

    def __init__(self, question: Question, seed: int) -> None:
        self._question, self._seed, self._draws = question, seed, question.draws
        self.law, quantity = question.observed.distribution.uncensored, question.expected
        sums = question.sums(quantity.exprs)
        self._times: Expr = ONE
        # A row that is an average over w units, as under precision(w), is not w such rows.
        if sums.weights is not None and sums.weights in columns_of(*self.law.arguments()):
            self._times = sums.weights
            sums = replace(sums, weights=None)
        self._means = [self._times * mean for mean in quantity.exprs]
        if self.law.probabilities():
            variances = [p * (1 - p) for p in quantity.exprs]
        else:
            laws = [law for law, _ in self.law.columns()] or [self.law]
            variances = [variance for law in laws if (variance := law.variance()) is not None]
        self._variances = [self._times**2 * variance for variance in variances]
        self._reads = [*self.law.arguments(), self._times]
        self.keys = keys_in(*self._reads)
        self._rows = _SLOW_ROWS if self.law.drawn_slowly else _ROWS
        self.sums: Sums = replace(sums, exprs=[*self._means, *self._variances], rider=self)
        self._reservoir = Reservoir(self._rows, seed)
        self._spreads, self._counts = np.zeros(0), np.zeros(0)
        self._drawn = np.zeros((3, len(self._means), len(self._draws), 0))

    @property
    def discrete(self) -> bool:
        return self.law.discrete and self._times is ONE

    def _copies(self, batch: Batch) -> Array:
        return batch.total(self.sums.weight * ONE)

    def see(self, batch: Batch) -> None:
        grouping, copies = self.sums.grouping, self._copies(batch)
        groups, count = grouping.numbers(batch), len(grouping)
        self.sums.require_room(self._draws)
        spreads = np.full(len(batch), np.inf)
        if self._variances:
            block = self._question.reader.block(batch, self._variances)
            spreads = copies * np.sum(evaluate(self._variances, block, self._draws.centred()), 0)[0]
        if (wild := ~np.isfinite(spreads) & (copies > 0)).any():  # Only their own draws will do.
            self._draw(batch.take(wild))
        spreads[~np.isfinite(spreads)] = 0
        self._spreads = grown(self._spreads, count) + np.bincount(groups, spreads, count)
        self._counts = grown(self._counts, count) + np.bincount(groups, copies * ~wild, count)
        self._reservoir.capacity = max(self._rows, _ROWS_PER_GROUP * count)
        sizes = spreads / np.maximum(self._spreads[groups], 1e-300) + 1e-300
        self._reservoir.add(batch, sizes * (copies > 0) * ~wild)

    def _outcomes(
        self, batch: Batch, copies: Array, count: int
    ) -> Iterator[tuple[Array, list[Array]]]:
        """Some entries, with (outcomes, means, variances), each categories × draws × entries."""
        draws, moments = self._draws.thinned(count), [*self._means, *self._variances]
        block, ends = self._question.reader.block(batch, self._reads), np.cumsum(copies)
        step, stream = _CHUNK // len(draws) + 1, [self._seed, self._reservoir.seen, count]

        def part(start: int) -> tuple[Array, list[Array]]:
            entries = np.searchsorted(ends, np.arange(start, min(start + step, ends[-1])), "right")
            rows, rng = block.take(entries), np.random.default_rng([*stream, start])
            drawn, size = replicate(self.law, rows, draws, rng), len(self._means)
            if self.law.probabilities():
                drawn = drawn == np.arange(size)[:, None, None]
            values = np.array(evaluate(moments, rows, draws))
            outcomes = drawn.reshape(size, len(draws), -1) * rows.value(self._times)
            return entries, [outcomes, values[:size], values[-size:]]

        return in_parallel(part, range(0, int(ends[-1]), step))

    def _draw(self, batch: Batch) -> None:
        from scipy.sparse import csr_array

        copies, groups = self._copies(batch), self.sums.grouping.numbers(batch)
        if (copies % 1).any():
            raise ModelError(
                f"{self._question.observed.family} has no variance here, so each row must be drawn "
                'and the weights must be whole numbers. Round them, or use kind="mean".'
            )
        self._drawn = grown(self._drawn, count := len(self.sums.grouping))
        for entries, parts in self._outcomes(batch, copies, len(self._draws)):
            size = len(entries)
            members = csr_array((np.ones(size), (np.arange(size), groups[entries])), (size, count))
            self._drawn += [[own @ members for own in part] for part in parts]

    def _skewness(self, batch: Batch, stands: Array, variance: Array) -> Array:
        """Of each group's sum, from a sample in which each entry stands for so many rows."""
        groups, (size, _, count) = self.sums.grouping.numbers(batch), variance.shape
        third, repeats = np.zeros((size, count)), self._rows // len(batch) + 1
        copies = np.full(len(batch), repeats)
        for entries, (drawn, means, _) in self._outcomes(batch, copies, _SKEWNESS_DRAWS):
            cubes = np.mean((gaps := drawn - means) * gaps * gaps, axis=1) / repeats
            third += [np.bincount(groups[entries], stands[entries] * own, count) for own in cubes]
        return np.asarray(third / variance.mean(axis=1) ** 1.5)[:, None]

    def totals(self) -> Array:
        """categories × groups × draws"""
        moments = Averaging(self.sums, self._draws).totals()[0].swapaxes(1, 2)
        (sample, chances), size = self._reservoir.sample(), len(self._means)
        copies, groups = self._copies(sample), self.sums.grouping.numbers(sample)
        # Of the entries that are sure to be in the sample, those of fewest rows are drawn.
        sure = np.flatnonzero((chances == 1) & (copies % 1 == 0) & (copies > 0))
        sure = sure[np.argsort(copies[sure], kind="stable")]
        sure = sure[np.cumsum(copies[sure]) <= self._reservoir.capacity]
        if len(sure := sure[self._spreads[groups[sure]] > 0]):
            self._draw(sample.take(sure))
        drawn, means, variances = grown(self._drawn, count := len(self.sums.grouping))
        left = self._counts - np.bincount(groups[sure], copies[sure], count) > 1e-9
        if left.any():
            mean, variance = moments[:size] - means, np.maximum(moments[size:] - variances, 0)
            others = np.setdiff1d(np.arange(len(sample)), sure)
            stands, rng = (copies / chances)[others], np.random.default_rng([self._seed, 5])
            skewness = self._skewness(sample.take(others), stands, variance) if len(others) else 0
            rest = mean + _shifted_gamma(variance, np.asarray(skewness), rng)
            low: Expr = self.law.bounds()[0]
            rest = np.maximum(rest, 0) if isinstance(low, Const) and low.value >= 0 else rest
            drawn = drawn + np.where(left, np.rint(rest) if self.discrete else rest, 0)
        return np.asarray(drawn.swapaxes(1, 2))


def total(question: Question, kind: str, seed: int) -> pd.DataFrame:
    observed = question.observed
    if not responses.labels(observed) and observed.distribution.mean() is None:
        raise ModelError(f"{observed.family} has no mean, so it has no total. Use predict().")
    if kind == "mean":
        totals = Averaging(question.sums(question.expected.exprs), question.draws).totals()
        return question.table(totals, question.observed.name)
    if kind != "predictive":
        raise ModelError(f'there is no kind "{kind}" of total. Choose "mean" or "predictive".')
    outcomes = _Outcomes(question, seed)
    with np.errstate(all="ignore"):
        totals = outcomes.totals()[None]
    return question.table(totals, question.observed.name, discrete=outcomes.discrete)
