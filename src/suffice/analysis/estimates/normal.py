"""Summaries for many rows with no matrix of draws, where a predictor's posterior is normal.

A row's predictor is x'b, so its mean is x' E[b] and its variance x' cov(b) x. A monotone function
of it has the same function of its quantiles, and a mean and an sd by Gauss-Hermite quadrature.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement
from statistics import NormalDist

import numpy as np

from suffice.analysis.evaluating.draws import Draws
from suffice.analysis.evaluating.evaluation import RowValues
from suffice.collapsing.keys import is_op
from suffice.collapsing.row_model import Linear, NotApplicable, by_index, linear_parts
from suffice.expr.arrays import Array, Bindings
from suffice.expr.nodes import ONE, ROWS, Expr
from suffice.expr.rewrites import substitute, transform
from suffice.expr.separation import is_row_data

_MOST_COEFFICIENTS = 2_500
_FEWEST_DRAWS = 1_000
# At these, the end of a 95% interval moves by 0.07 sd: about its Monte Carlo error.
_SKEWNESS, _KURTOSIS = 0.15, 0.5
_NODES = 7
_PROBES = 100  # Rows, spread evenly; and as many again, crowded among the least certain.


@dataclass(frozen=True, slots=True)
class _Part:
    term: Expr
    index: Expr | None
    span: slice  # Among the coefficients. An indexed one ends in the reference level's 0.


def _is_normal(draws: Array) -> Array:
    gaps = draws - draws.mean(axis=0)
    z = gaps / np.maximum(np.sqrt(np.mean(gaps * gaps, axis=0)), 1e-300)
    squares = z * z
    skewness, kurtosis = np.mean(squares * z, axis=0), np.mean(squares * squares, axis=0)
    return np.asarray((np.abs(skewness) < _SKEWNESS) & (kurtosis < 3 + _KURTOSIS))


def _widest_normal(variance: Array, rows: Array, draws_of: Callable[[Array], Array]) -> float:
    """The variance up to which a sample of the rows have normal predictors.

    A smooth's shrunk coefficients are not normal, but their sum is, wherever the data pin it down.
    """
    if not len(rows):
        return -np.inf
    ordered, count = rows[np.argsort(variance[rows])], len(rows)
    ranks = np.r_[np.linspace(0, count - 1, _PROBES), count - np.geomspace(1, count, _PROBES)]
    probes = ordered[np.unique(ranks.round().astype(np.intp))]
    passed = np.logical_and.accumulate(_is_normal(draws_of(probes)))
    return float(variance[probes[passed]].max(initial=-np.inf))


class NormalSummary:
    """It raises NotApplicable, unless the quantity is a function of one linear predictor."""

    def __init__(self, exprs: Sequence[Expr], draws: Draws) -> None:
        found = linear_parts(exprs)
        if len(exprs) != 1 or len(found) != 1 or len(draws) < _FEWEST_DRAWS or draws.classes:
            raise NotApplicable("it is not one function of one predictor")
        ((node, linear),) = found.items()
        self._linear: Linear = linear
        self._function = substitute(exprs[0], {node: linear.slot})
        self._parts, columns, size = list[_Part](), [], 0
        for term, coefficient in {ONE: linear.base, **linear.slopes}.items():
            for index, vector in by_index(coefficient).items():
                width = draws.sizes[vector.plate] + (index is not None)
                self._parts.append(_Part(term, index, slice(size, size := size + width)))
                if size > _MOST_COEFFICIENTS:
                    raise NotApplicable("it has too many coefficients")
                columns.append(
                    np.pad(draws.evaluate(vector, slice(None)), [(0, 0), (0, index is not None)])
                )
        self._draws = np.hstack(columns)
        self._mean = self._draws.mean(axis=0)
        self._gaps = self._draws - self._mean

    def _normal_columns(self, typical: Array) -> Array:
        """Whether the predictor is normal in the typical row, and as each column departs from it.

        Coefficients that are skewed only against each other, like the levels of a factor whose
        reference is rare, are thereby passed.
        """
        centre, moved = self._gaps @ typical, self._gaps.copy()
        for part in self._parts:
            if part.term is ONE and part.index is not None:
                own = self._gaps[:, part.span] @ typical[part.span]
                moved[:, part.span] += (centre - own)[:, None]
            elif part.term is ONE:
                moved[:, part.span] = centre[:, None]
        return _is_normal(moved)

    def __call__(self, rows: RowValues, prob: float) -> tuple[Array, Array]:
        """rows × (mean, sd, lower, upper), and which of the rows that holds for."""
        dense = [part for part in self._parts if part.index is None]
        indexed = [part for part in self._parts if part.index is not None]
        own = [part.span.start for part in dense]
        x = np.array([rows.value(part.term) for part in dense]).reshape(len(dense), rows.size)
        values, sound = [rows.value(part.term) for part in indexed], np.ones(rows.size, dtype=bool)
        typical, places = np.zeros(len(self._mean)), []
        typical[own] = x.mean(axis=1)
        for part, value in zip(indexed, values, strict=True):
            index = rows.value(part.index or ONE) + part.span.start
            sound &= (
                (part.span.start <= index)
                & (index < part.span.stop - (not is_op(part.index or ONE, "position")))
                & (index % 1 == 0)
            )
            places.append(np.where(sound, index, part.span.start).astype(np.intp))
            typical[np.bincount(places[-1]).argmax()] = value.mean()
        normal, covariance = self._normal_columns(typical), self._covariance(own, x.mean(axis=1))
        mean = self._mean[own] @ x + rows.value(self._linear.offset)
        centred = np.r_[x - x.mean(axis=1, keepdims=True), np.ones((1, rows.size))]
        own.append(-1)
        variance = np.sum(centred * (covariance[own][:, own] @ centred), axis=0)
        for place, value in zip(places, values, strict=True):
            mean += self._mean[place] * value
            variance += 2 * value * np.sum(covariance[own].take(place, axis=1) * centred, axis=0)
            sound &= normal[place]
        for a, b in combinations_with_replacement(range(len(places)), 2):
            variance += (1 + (a != b)) * values[a] * values[b] * covariance[places[a], places[b]]
        table, monotone = self._through(rows, mean, np.sqrt(variance.clip(min=0)), prob)
        if not normal[own[:-1]].all():

            def draws_of(chosen: Array) -> Array:
                parts = zip(places, values, strict=True)
                levels = sum(self._gaps[:, at[chosen]] * value[chosen] for at, value in parts)
                return np.asarray(self._gaps[:, own[:-1]] @ x[:, chosen] + levels)

            sound &= variance <= _widest_normal(variance, np.flatnonzero(sound), draws_of)
        return table, sound & monotone

    def _covariance(self, dense: list[int], centres: Array) -> Array:
        """Of the coefficients, and last of the dense part at its centre, so nothing cancels."""
        gaps = np.c_[self._gaps, self._gaps[:, dense] @ centres]
        return np.asarray(gaps.T @ gaps / (len(gaps) - 1))

    def _through(self, rows: RowValues, mean: Array, sd: Array, prob: float) -> tuple[Array, Array]:
        nodes, weights = np.polynomial.hermite_e.hermegauss(_NODES)
        end, weights = NormalDist().inv_cdf((1 + prob) / 2), weights / weights.sum()
        bindings = Bindings({None: 1, ROWS: rows.size})
        (function,) = transform(
            [self._function],
            lambda n: bindings.data(rows.value(n), ROWS) if is_row_data(n) else None,
        )
        points = mean + sd * np.r_[-end, end, nodes][:, None]
        ends, values = np.split(bindings.evaluate(function, {self._linear.slot: points}), [2])
        average, steps = weights @ values, np.diff(values, axis=0)
        spread = np.sqrt(weights @ (values - average) ** 2)
        table = np.c_[average, spread, ends.min(axis=0), ends.max(axis=0)]
        # Where the function bends much within the posterior, its moments hang on the far tails.
        gentle = np.abs(average - values[_NODES // 2]) <= 0.25 * spread + 1e-12 * np.abs(average)
        return table, gentle & ((steps >= 0).all(axis=0) | (steps <= 0).all(axis=0))
