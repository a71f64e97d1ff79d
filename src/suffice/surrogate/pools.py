"""Pools of rows, each scored at its mean row, which carry a likelihood beyond its quadratic."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise

import numpy as np

from suffice.collapsing.matrix import Indexed
from suffice.expr import functions as f
from suffice.expr.arrays import Array, Bindings
from suffice.expr.nodes import Dot, Expr, Gather, Param, Sum, const
from suffice.surrogate.predictors import Predictors

_MOST_DENSE = 60_000  # Entries of the mean rows.


@dataclass(frozen=True, slots=True)
class Pools:
    means: list[Array]  # For each slot, pools × columns.
    inputs: Mapping[Expr, Array]
    weights: Array
    counts: Array


def least_informed(groupings: Sequence[Array], curvature: Array) -> Array:
    """For each row, which of its levels, over all the groupings, has the least curvature in all."""
    if not groupings:
        return np.zeros(len(curvature), np.intp)
    information = [np.bincount(levels, curvature) for levels in groupings]
    ranks = np.argsort(np.argsort(np.concatenate(information))).astype(np.int32)
    own = np.split(ranks, np.cumsum(list(map(len, information)))[:-1])
    each = (rank.take(levels) for rank, levels in zip(own, groupings, strict=True))
    return reduce(np.minimum, each).astype(np.intp)


def pooled(predictors: Predictors, groups: Array, count: int, weights: Array) -> Pools:
    """The weighted means of each group. The rows of the group `count` are left out."""
    totals = np.bincount(groups, weights, count + 1)
    shares = weights / totals[groups]
    return Pools(
        [slot.matrix.grouped(groups, count + 1, shares)[:count] for slot in predictors.slots],
        {node: np.bincount(groups, shares * x)[:count] for node, x in predictors.inputs.items()},
        totals[:count],
        np.bincount(groups, predictors.layout.cells.counts)[:count],
    )


def _spans(width: int, indexed: Sequence[Indexed]) -> list[slice]:
    ends = width - np.cumsum([0, *(block.levels for block in reversed(indexed))])[::-1]
    return [slice(start, stop) for start, stop in pairwise(ends.tolist())]


def with_margins(
    pools: Pools, slot: int, indexed: Sequence[Indexed], groups: Array, curvature: Array
) -> Pools:
    """With a pool for each level's rows that lie in the pools of other levels.

    Those pools average the level away, and so lose its own cubic term. Its margin is the table's
    mean row, moved to that level. One pool of negative weight for each factor takes back what the
    margins would count twice: l(a + b) is about l(a) + l(b) - l(0).
    """
    means, shares = pools.means[slot], pools.weights / pools.weights.sum()
    rows, weights = [means], [pools.weights]
    for block, span in zip(indexed, _spans(means.shape[1], indexed), strict=True):
        if block.numeric is None:
            own = np.c_[
                means[:, span], 1 - means[:, span].sum(axis=1)
            ]  # Last, the reference level.
            kept = (1 - own * own * own).take(groups * own.shape[1] + block.index)
            lost = np.bincount(block.index, curvature * kept, own.shape[1])
            if (
                levels := np.flatnonzero(
                    lost > 0.02 * np.bincount(block.index, curvature, own.shape[1])
                )
            ).size:
                margins = np.tile(shares @ means, (len(levels) + 1, 1))
                margins[:-1, span] = np.eye(block.levels + 1)[levels, :-1]
                margins[-1] = lost[levels] @ margins[:-1] / lost[levels].sum()
                rows.append(margins)
                weights.append(np.append(lost[levels], -lost[levels].sum()))
    added = sum(map(len, rows[1:]))
    return Pools(
        [
            np.vstack(rows) if k == slot else np.ones((len(m) + added, 1))
            for k, m in enumerate(pools.means)
        ],
        {node: np.append(x, np.full(added, shares @ x)) for node, x in pools.inputs.items()},
        np.concatenate(weights),
        np.pad(pools.counts, (0, added)),
    )


@dataclass(frozen=True, slots=True)
class _Simplified:
    """Of one factor, each pool keeps its main level, and has the table's mix of the rest."""

    main: Array
    value: Array
    mix: Array  # Over all the columns.
    share: Array


class MeanRows:
    """Among many levels they are simplified, so that a pool costs no more to score than a row.

    `matrix` is what is then scored. The quadratic makes up the difference.
    """

    def __init__(self, means: Array, indexed: Sequence[Indexed], weights: Array) -> None:
        spans = _spans(means.shape[1], indexed if means.size > _MOST_DENSE else ())
        self.matrix, self._blocks, pools = means.copy(), [], np.arange(len(means))
        self._dense = spans[0].start if spans else means.shape[1]
        for span in spans:
            main, mix = span.start + np.abs(means[:, span]).argmax(axis=1), np.zeros(means.shape[1])
            mix[span] = np.abs(weights) @ np.abs(means[:, span])
            mix /= mix.sum() or 1
            # What the main level holds beyond its part of the mix.
            total, part = means[:, span].sum(axis=1), np.minimum(mix[main], 0.999)
            value = (means[pools, main] - total * part) / (1 - part)
            self.matrix[:, span] = np.outer(total - value, mix[span])
            self.matrix[pools, main] += value
            self._blocks.append(_Simplified(main, value, mix, total - value))
        # A row that stays as it is loses nothing. If the others are few, they need lose nothing.
        lost = means[:, self._dense :] - self.matrix[:, self._dense :]
        self._whole = np.flatnonzero(np.abs(lost).max(axis=1, initial=0) > 1e-9)
        if len(self._whole) * lost.shape[1] > _MOST_DENSE:
            self._whole = self._whole[:0]
        self._lost = lost[self._whole]
        self.matrix[self._whole] = means[self._whole]

    def times(self, x: Param, start: int, chosen: Array, plate: str, bindings: Bindings) -> Expr:
        """The chosen rows, as a plate, times the coordinates from `start` on."""
        data, whole = bindings.data, str(x.plate)
        parts: list[Expr] = [Gather(x, const(start))]
        if self._dense > 1:
            own = bindings.plate("slopes", self._dense - 1)
            slopes = Gather(x, data(start + np.arange(1, self._dense), own))
            parts.append(Dot(data(self.matrix[chosen, 1 : self._dense]), slopes, own, plate, False))
        for block in self._blocks:
            mix = np.pad(block.mix, (start, bindings.sizes[whole] - start - len(block.mix)))
            main = Gather(x, data(start + block.main[chosen], plate))
            parts.append(data(block.value[chosen], plate) * main)
            parts.append(data(block.share[chosen], plate) * Sum(data(mix, whole) * x, whole))
        if len(self._whole):
            some, levels = (
                bindings.plate(*own)
                for own in zip(("pools", "levels"), self._lost.shape, strict=True)
            )
            effects = Gather(x, data(start + self._dense + np.arange(self._lost.shape[1]), levels))
            places = np.full(len(self.matrix), len(self._whole))
            places[self._whole] = np.arange(len(self._whole))
            lost = Dot(data(self._lost), effects, levels, some, False)
            parts.append(Gather(lost, data(places[chosen], plate)))
        return f.add_all(parts)
