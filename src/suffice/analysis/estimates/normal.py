"""Summaries for many rows with no matrix of draws, where a predictor's posterior is normal.

A row's predictor is x'b, so its mean is x' E[b] and its variance x' cov(b) x. A monotone function
of it has the same function of its quantiles, and a mean and an sd by Gauss-Hermite quadrature. A
function of several predictors is summarised over a lattice of points on their joint normal.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import combinations, product
from statistics import NormalDist

import numpy as np

from suffice.analysis.evaluating.draws import Draws
from suffice.analysis.evaluating.evaluation import RowValues
from suffice.collapsing.keys import is_op
from suffice.collapsing.row_model import Linear, NotApplicable, by_index, linear_parts
from suffice.expr.arrays import Array, Bindings
from suffice.expr.nodes import ONE, ROWS, Expr, params_of
from suffice.expr.rewrites import transform
from suffice.expr.separation import is_row_data
from suffice.results.views import summarise
from suffice.threads import in_parallel

_MOST_COEFFICIENTS = 2_500
_FEWEST_DRAWS = 1_000
# At these, the end of a 95% interval moves by 0.07 sd: about its Monte Carlo error.
_SKEWNESS, _KURTOSIS = 0.15, 0.5
_NODES = 7
_POINTS, _GENERATOR = 509, 114  # The best, by search: an interval's end is off by about 0.05 sd.
_MOST_PREDICTORS, _MOST_PROB, _ROWS_AT_ONCE = 8, 0.95, 256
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
    normal = _is_normal(draws_of(probes))
    # Of so many probes, one alone often fails by chance.
    passed = np.logical_and.accumulate(normal | np.append(normal[1:], False))
    return float(variance[probes[passed]].max(initial=-np.inf))


@dataclass(frozen=True, slots=True)
class _Design:
    """One predictor in some rows, by the gaps of its draws from their mean."""

    dense_gaps: Array  # draws × dense columns, and last the dense part at its centre.
    centred: Array  # The same columns × rows, so that nothing cancels.
    gaps: Array  # draws × all the coefficients
    indexed: list[tuple[Array, Array]]  # For each factor, each row's coefficient and its multiple.

    def draws_of(self, rows: Array) -> Array:
        levels = sum(self.gaps[:, place[rows]] * value[rows] for place, value in self.indexed)
        return np.asarray(self.dense_gaps @ self.centred[:, rows] + levels)

    def _dense_with_levels(self, other: "_Design") -> Array | float:
        crossed = self.dense_gaps.T @ other.gaps
        return sum(
            value * np.einsum("cr,cr->r", crossed.take(place, axis=1), self.centred)
            for place, value in other.indexed
        )

    def covariance(self, other: "_Design") -> Array:
        """With another predictor, in each row."""
        crossed = self.dense_gaps.T @ other.dense_gaps
        total = np.einsum("cr,cr->r", self.centred, crossed @ other.centred)
        total += (one_way := self._dense_with_levels(other))
        total += one_way if other is self else other._dense_with_levels(self)
        crossed = self.gaps.T @ other.gaps
        for (here, value), (there, times) in product(self.indexed, other.indexed):
            total += value * times * crossed[here, there]
        return np.asarray(total / (len(self.gaps) - 1))


class _Predictor:
    def __init__(self, linear: Linear, draws: Draws) -> None:
        self.linear = linear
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
        self._mean = (values := np.hstack(columns)).mean(axis=0)
        self._gaps = values - self._mean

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

    def __call__(self, rows: RowValues) -> tuple[_Design, Array, Array, Array]:
        """Its design, and each row's mean and variance, and whether it is normal there."""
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
        normal, centres = self._normal_columns(typical), typical[own]
        mean = self._mean[own] @ x + rows.value(self.linear.offset)
        for place, value in zip(places, values, strict=True):
            mean += self._mean[place] * value
            sound &= normal[place]
        design = _Design(
            np.c_[self._gaps[:, own], self._gaps[:, own] @ centres],
            np.r_[x - centres[:, None], np.ones((1, rows.size))],
            self._gaps,
            list(zip(places, values, strict=True)),
        )
        variance = design.covariance(design).clip(min=0)
        if not normal[own].all():
            sound &= variance <= _widest_normal(variance, np.flatnonzero(sound), design.draws_of)
        return design, mean, variance, sound


@cache
def _lattice(dimensions: int) -> Array:
    """dimensions × points, with the mean and covariance of a standard normal (Korobov 1959)."""
    steps = [pow(_GENERATOR, k, _POINTS) for k in range(dimensions)]
    shares = (np.outer(steps, np.arange(_POINTS)) % _POINTS + 0.5) / _POINTS
    points = np.vectorize(NormalDist().inv_cdf)(shares)
    return np.linalg.solve(np.linalg.cholesky(np.atleast_2d(np.cov(points))), points)


class NormalSummary:
    """It raises NotApplicable, unless the quantities are functions of a few linear predictors."""

    def __init__(self, exprs: Sequence[Expr], draws: Draws) -> None:
        found = linear_parts(exprs)
        if not 0 < len(found) <= _MOST_PREDICTORS or len(draws) < _FEWEST_DRAWS or draws.classes:
            raise NotApplicable("they are not functions of a few predictors")
        self._exprs = transform(exprs, {node: own.slot for node, own in found.items()}.get)
        self._predictors = [_Predictor(linear, draws) for linear in found.values()]

    def __call__(self, rows: RowValues, prob: float) -> tuple[Array, Array]:
        """rows × (mean, sd, lower, upper) × quantities, and which of the rows that holds for."""
        designs, means, variances, sound = zip(*(p(rows) for p in self._predictors), strict=True)
        table, held = np.empty((rows.size, 4, len(self._exprs))), np.all(sound, axis=0)
        several = []
        for k, expr in enumerate(self._exprs):
            slots = [j for j, p in enumerate(self._predictors) if p.linear.slot in params_of(expr)]
            if len(slots) != 1:
                several.append(k)
                continue
            (j,) = slots
            own = partial(_evaluate, [expr], [self._predictors[j].linear.slot], rows)
            table[:, :, k], monotone = _through(own, means[j], np.sqrt(variances[j]), prob)
            held &= monotone
        if several:
            if prob > _MOST_PROB:
                raise NotApplicable("a lattice has too few points in the tails")
            roots = _roots(designs, variances)
            table[:, :, several] = self._on_lattice(several, rows, np.array(means), roots, prob)
            mean, sd, lower, upper = table[:, :, several].swapaxes(0, 1)
            # The moments of a skewed quantity hang on tails that it does not reach.
            held &= (np.abs(mean - (lower + upper) / 2) <= 0.5 * sd + 1e-12 * np.abs(mean)).all(1)
        return table, held & np.isfinite(table).all(axis=(1, 2))

    def _on_lattice(
        self, quantities: list[int], rows: RowValues, means: Array, roots: Array, prob: float
    ) -> Array:
        exprs = [self._exprs[k] for k in quantities]
        slots = [predictor.linear.slot for predictor in self._predictors]

        def part(chosen: Array) -> Array:
            points = _lattice(len(slots)).T @ roots[chosen].transpose(1, 2, 0)
            points += means[:, None, chosen]
            values = _evaluate(exprs, slots, rows.take(chosen), *points)
            return np.stack([summarise(np.ascontiguousarray(x.T), prob) for x in values], axis=2)

        parts = np.array_split(np.arange(rows.size), rows.size // _ROWS_AT_ONCE + 1)
        return np.concatenate(list(in_parallel(part, parts)))


def _roots(designs: Sequence[_Design], variances: Sequence[Array]) -> Array:
    """rows × predictors × axes of their covariance, the longest in correlations first."""
    sds = np.sqrt(np.transpose(variances)).clip(min=1e-150)
    correlations = np.tile(np.eye(len(designs)), (len(sds), 1, 1))
    for a, b in combinations(range(len(designs)), 2):
        own = np.nan_to_num(designs[a].covariance(designs[b]) / (sds[:, a] * sds[:, b]))
        correlations[:, a, b] = correlations[:, b, a] = own.clip(-1, 1)
    values, vectors = np.linalg.eigh(correlations)
    return np.asarray(sds[:, :, None] * vectors * np.sqrt(values.clip(min=0))[:, None])[..., ::-1]


def _evaluate(
    exprs: Sequence[Expr], slots: Sequence[Expr], rows: RowValues, *points: Array
) -> list[Array]:
    """Each is points × rows."""
    bindings = Bindings({None: 1, ROWS: rows.size})
    own = transform(exprs, lambda n: bindings.data(rows.value(n), ROWS) if is_row_data(n) else None)
    values = bindings.evaluate_all(own, dict(zip(slots, points, strict=True)))
    return [np.broadcast_to(x, points[0].shape) for x in values]


def _through(
    function: Callable[[Array], list[Array]], mean: Array, sd: Array, prob: float
) -> tuple[Array, Array]:
    nodes, weights = np.polynomial.hermite_e.hermegauss(_NODES)
    end, weights = NormalDist().inv_cdf((1 + prob) / 2), weights / weights.sum()
    ends, values = np.split(function(mean + sd * np.r_[-end, end, nodes][:, None])[0], [2])
    average, steps = weights @ values, np.diff(values, axis=0)
    spread = np.sqrt(weights @ (values - average) ** 2)
    table = np.c_[average, spread, ends.min(axis=0), ends.max(axis=0)]
    # Where the function bends much within the posterior, its moments hang on the far tails.
    gentle = np.abs(average - values[_NODES // 2]) <= 0.25 * spread + 1e-12 * np.abs(average)
    return table, gentle & ((steps >= 0).all(axis=0) | (steps <= 0).all(axis=0))
