"""Sums of scores, made here from batches of distinct rows. This serves any model."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from scipy import sparse

from suffice.analysis.evaluating.evaluation import RowValues
from suffice.analysis.robust.jacobians import Sparse, scaled_rows, selection
from suffice.analysis.robust.scores import ClusterSums, Coefficients, RowScores, Sums
from suffice.collapsing.codes import canonical, combine, encode
from suffice.expr.arrays import Array, Bindings
from suffice.expr.nodes import ROWS, ZERO, Expr
from suffice.threads import in_parallel

_AT_ONCE = 2**21  # Rows × leaves.
# Up to so many columns for each that a row reads, BLAS is quicker than a sparse product.
_DENSE = 8
_PENDING = 2**22  # Scores that may wait to be pooled.


@dataclass(frozen=True, slots=True)
class Entries:
    """Distinct rows, how many of the table's each stands for, and their clusters' ids."""

    values: RowValues
    rows: Array
    ids: Sequence[pa.Array] = ()

    def take(self, chosen: Array) -> "Entries":
        ids = [own.take(chosen) for own in self.ids]
        return Entries(self.values.take(chosen), self.rows[chosen], ids)


def _parts(scores: RowScores, batches: Iterable[Entries]) -> Iterator[Entries]:
    for batch in batches:
        size = batch.values.size
        if size * len(scores.leaves) > _AT_ONCE:
            count = size * len(scores.leaves) // _AT_ONCE + 1
            yield from map(batch.take, np.array_split(np.arange(size), count))
        elif size:
            yield batch


class _Evaluated:
    def __init__(self, scores: RowScores, coefficients: Coefficients, values: RowValues) -> None:
        indices = [values.value(leaf.index) for leaf in scores.leaves]
        known, exprs = {**values.known, **scores.known(coefficients, indices)}, scores.exprs
        found = Bindings({None: 1, ROWS: values.size}).evaluate_all(exprs, known)
        self._values, self._size = dict(zip(exprs, found, strict=True)), values.size
        self._width, self.columns = scores.width, scores.columns(indices)

    def __call__(self, expr: Expr) -> Array:
        return np.broadcast_to(self._values[expr], self._size)

    def matrix(self, exprs: Sequence[Expr]) -> Sparse:
        """rows × columns, from a value for each leaf."""
        used = [k for k, expr in enumerate(exprs) if expr is not ZERO] or [0]
        values = np.column_stack([self(exprs[k]) for k in used]).ravel()
        columns = np.column_stack([self.columns[k] for k in used]).ravel()
        starts = np.arange(self._size + 1) * len(used)
        return sparse.csr_array((values, columns, starts), shape=(self._size, self._width))


def _scores(scores: RowScores, value: _Evaluated, design: Sequence[Sparse]) -> Sparse:
    return sum(scaled_rows(x, value(s)) for x, s in zip(design, scores.slopes, strict=True))


def _cross(a: Sparse, weights: Array, b: Sparse) -> Sparse:
    if a.shape[0] * a.shape[1] > _DENSE * a.nnz:
        return sparse.csr_array(a.T @ scaled_rows(b, weights))
    return sparse.csr_array((a.toarray().T * weights) @ b.toarray())


def row_sums(scores: RowScores, coefficients: Coefficients, batches: Iterable[Entries]) -> Sums:
    nothing = sparse.csr_array((scores.width, scores.width))

    def of(part: Entries) -> Sums:
        value = _Evaluated(scores, coefficients, part.values)
        design, weights = list(map(value.matrix, scores.design)), part.rows * value(scores.weight)
        bends = scores.bends.items()
        own, copies = _scores(scores, value, design), part.values.value(scores.copies)
        return Sums(
            part.rows.sum(),
            sum((_cross(design[k], weights * value(x), design[m]) for (k, m), x in bends), nothing),
            _cross(own, weights * part.values.value(scores.power), own),
            scores.counts(value.columns, part.rows * copies),
        )

    total = Sums(0.0, nothing, nothing, np.zeros(scores.width))
    for sums in in_parallel(of, _parts(scores, batches)):
        total += sums
    return total


type _ByCluster = tuple[Sequence[pa.Array], Sparse]


def _pooled(parts: Sequence[_ByCluster]) -> _ByCluster:
    columns = zip(*(ids for ids, _ in parts), strict=True)
    ids = [canonical(pa.chunked_array(own)) for own in columns]
    first, which = combine(map(encode, ids), len(ids[0]))
    stacked = sparse.vstack([own for _, own in parts], format="csr")
    members = sparse.csr_array(selection(which, len(first)).T)
    return [own.take(first) for own in ids], members @ stacked


def pooled_by_cluster(width: int, parts: Iterable[tuple[float, _ByCluster]]) -> ClusterSums:
    """From batches, each with its number of rows."""
    rows, held = 0.0, list[_ByCluster]()
    for count, part in parts:
        rows += count
        held.append(part)
        if sum(own.nnz for _, own in held[1:]) > max(held[0][1].nnz, _PENDING):
            held = [_pooled(held)]
    totals = _pooled(held)[1] if held else sparse.csr_array((0, width))
    return ClusterSums(rows, totals.shape[0], np.bincount(totals.indices, minlength=width), totals)


def cluster_sums(
    scores: RowScores, coefficients: Coefficients, batches: Iterable[Entries]
) -> ClusterSums:
    def scored(part: Entries) -> tuple[float, _ByCluster]:
        value = _Evaluated(scores, coefficients, part.values)
        own = _scores(scores, value, list(map(value.matrix, scores.design)))
        return part.rows.sum(), (part.ids, scaled_rows(own, part.rows * value(scores.weight)))

    return pooled_by_cluster(scores.width, in_parallel(scored, _parts(scores, batches)))
