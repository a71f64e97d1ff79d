"""Centred cross-products, held as a triangular square root so that small residuals survive."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np

from suffice.expr.arrays import Array
from suffice.expr.nodes import Expr

_EPSILON = float(np.finfo(float).eps)


@dataclass(frozen=True, slots=True)
class CoMoments:
    """For each cell, root.T @ root is Σ weight * (v - mean)(v - mean).T over its rows."""

    terms: tuple[str, ...]
    weight: Array  # cells
    mean: Array  # cells × terms
    root: Array  # cells × terms × terms, upper triangular


def summands(weight: Expr, centred: Sequence[Expr]) -> list[Expr]:
    """What an engine must sum, in the order that `Sums` reads."""
    products = [a * b for a, b in combinations_with_replacement(centred, 2)]
    return [weight, *(weight * value for value in (*centred, *products))]


def count_summands(terms: int) -> int:
    return (terms + 1) * (terms + 2) // 2


class Sums:
    """One pass's sums about a rough centre, factored, with a bound on what cancellation lost."""

    def __init__(self, sums: Sequence[Array], terms: int, counts: Array) -> None:
        self.counts, self.weight = counts, sums[0]
        self.mean = np.stack(sums[1 : terms + 1], axis=1) / self.weight[:, None]
        raw = np.zeros((len(counts), terms, terms))
        raw[:, *np.triu_indices(terms)] = np.stack(sums[terms + 1 :], axis=1)
        self.finite = bool(np.isfinite(raw).all())
        self._size = np.sqrt(np.diagonal(raw, axis1=1, axis2=2))
        rest = raw - self.weight[:, None, None] * self.mean[:, :, None] * self.mean[:, None, :]
        rest[counts == 1] = 0
        self.root = np.zeros_like(raw)
        self._unresolved = np.zeros(len(counts), dtype=bool)
        for k in range(terms):  # Cholesky's method, passing over pivots that are only rounding.
            row, size = rest[:, k, k:], self._size[:, k : k + 1]
            sound = row[:, :1] > 8 * _EPSILON * size**2
            lost = ~sound & (np.abs(row[:, 1:]) > 1e-12 * size * self._size[:, k + 1 :])
            self._unresolved |= lost.any(axis=1) & (counts > terms)
            line = self.root[:, k, k:] = sound * row / np.sqrt(np.where(sound, row[:, :1], 1.0))
            rest[:, k:, k:] -= line[:, :, None] * line[:, None, :]

    def mixing(self) -> Array:
        """For each cell, the unit lower triangle that builds the terms from their residuals."""
        pivots = np.diagonal(self.root, axis1=1, axis2=2)[:, :, None]
        slopes = np.triu(self.root / np.where(pivots > 0, pivots, 1.0), 1)
        return np.asarray(slopes.transpose(0, 2, 1) + np.eye(self.root.shape[1]))

    def is_accurate(
        self, place: int, used: Array, pools: Array, compensated: bool, strict: bool
    ) -> bool:
        """Whether rounding leaves a response's log-likelihood as it is.

        Each pool has its own sigma. Unless `strict`, it is enough that no conclusion changes.
        """
        used = used & (self.counts > 1)
        if not used.any():
            return True
        slopes = np.abs(np.linalg.inv(self.mixing()[used])[:, place])
        error = _EPSILON * (slopes * self._size[used]).sum(axis=1) ** 2
        root, pools = self.root[used, : place + 1, : place + 1], pools[used]
        rank = (np.diagonal(root, axis1=1, axis2=2)[:, :-1] > 0).sum(axis=1)
        freedom, residual = np.maximum(self.counts[used] - 1 - rank, 0), root[:, -1, -1] ** 2
        if freedom.sum():
            variance = np.full(len(root), residual.sum() / freedom.sum())
        else:  # Every cell fits exactly, so assume that the model explains nearly everything.
            variance = np.full(len(root), 1e-3 * np.mean(np.sum(root[:, :, -1] ** 2, axis=1)))
        spare, own = np.bincount(pools, freedom)[pools], np.bincount(pools, residual)[pools]
        variance = np.where(spare >= 10, own / np.maximum(spare, 1), variance)
        with np.errstate(divide="ignore", invalid="ignore"):
            moved = np.where(error > 0, error / (2 * variance), 0)
        # The rounding of a plain running sum grows as a random walk does.
        worst = np.sum(moved if compensated else moved * np.sqrt(1 + self.counts[used] / 9))
        exact = not strict or moved.sum() <= 1e-10 * self.counts.sum()
        return bool(worst <= 0.01 and exact and not self._unresolved[used].any())

    def about(
        self, terms: tuple[str, ...], centre: Array, mixing: Array | None = None
    ) -> CoMoments:
        """The moments of the terms, given that the sums were of inv(mixing) @ (terms - centre)."""
        if mixing is None:
            return CoMoments(terms, self.weight, centre + self.mean, self.root)
        mean = centre + (mixing @ self.mean[:, :, None])[:, :, 0]
        return CoMoments(terms, self.weight, mean, self.root @ mixing.transpose(0, 2, 1))


def pool_roots(rows: Array, pools: Array, count: int) -> Array:
    """For each pool, a triangle with the same cross-products as all its members' rows."""
    terms = rows.shape[2]
    pooled = np.zeros((count, terms, terms))
    order, sizes = np.argsort(pools, kind="stable"), np.bincount(pools, minlength=count)
    starts = np.cumsum(sizes) - sizes
    for size in np.unique(sizes[sizes > 0]):  # Pools of one size make one batch.
        chosen = np.flatnonzero(sizes == size)
        stacked = rows[order[starts[chosen, None] + np.arange(size)]].reshape(
            len(chosen), -1, terms
        )
        root = stacked if stacked.shape[1] == terms else np.linalg.qr(stacked, mode="r")
        pooled[chosen, : root.shape[1]] = root
    return pooled


def average_and_variance(weights: Array, mean: Array, root: Array | None) -> tuple[float, float]:
    """Over the rows, from each cell's weight, mean and scatter."""
    if not weights.min() > 0:
        used = weights > 0
        weights, mean, root = weights[used], mean[used], None if root is None else root[used]
    gaps, total = mean - mean[0], weights.sum()
    shift = weights @ gaps / total
    gaps -= shift
    scatter = 0.0 if root is None else np.sum(root**2)
    return float(mean[0] + shift), float((weights @ np.square(gaps, out=gaps) + scatter) / total)
