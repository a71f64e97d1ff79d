"""The rows of a surrogate: pools, each scored at its mean row, and rows that stay as they are."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import pairwise

import numpy as np

from suffice.collapsing.matrix import Chunk, Indexed
from suffice.expr import functions as f
from suffice.expr.arrays import Array, Bindings
from suffice.expr.nodes import Expr, Gather, Sum
from suffice.surrogate.parts import Part
from suffice.surrogate.predictors import Predictors

_MOST_DENSE = 60_000  # Entries of the mean rows.
_FEWEST_ROWS = 32  # With fewer, the kernel would be compiled again as a plain loop.


@dataclass(frozen=True)
class Kept:
    """Like pools, they are filled up with rows that have no count."""

    part: Part
    counts: Array

    @classmethod
    def of(cls, predictors: Predictors, cells: Array) -> "Kept":
        rows = np.pad(cells, (0, max(_FEWEST_ROWS - len(cells), 0)))
        return cls(Part.of(predictors, rows), predictors.layout.cells.counts[cells])

    def __len__(self) -> int:
        return len(self.part)

    def times(self, slot: int, plate: str, bindings: Bindings) -> Expr:
        """A predictor, less its intercept."""
        chunk, predictors, data = self.part.chunks[slot], self.part.predictors, bindings.data
        parts = predictors.dense_product(slot, chunk.dense.T, plate, bindings)
        for block, effects in zip(chunk.indexed, predictors.effects(slot, bindings), strict=True):
            numeric = 1 if block.numeric is None else data(block.numeric, plate)
            parts += Gather(effects, data(block.index, plate)) * numeric
        return parts


@dataclass(frozen=True, slots=True)
class _Simplified:
    """Of one factor, each pool keeps its main level, and has the table's mix of the rest."""

    main: Array
    value: Array
    mix: Array  # Over all the columns.
    share: Array


@dataclass(frozen=True)
class Pools:
    """Among many levels their rows are simplified, so that a pool costs no more to score than a
    row. `part` is what is then scored, and the quadratic makes up the difference."""

    predictors: Predictors
    means: list[Array]  # For each slot, pools × columns.
    inputs: Mapping[Expr, Array]
    curvature: Array
    counts: Array  # Of those that hold rows, which come first.

    @classmethod
    def empty(cls, predictors: Predictors) -> "Pools":
        """Pools of no weight give the kernel the form that it will need."""
        zeros, slots = np.zeros(_FEWEST_ROWS), predictors.slots
        means = [np.eye(1, slot.matrix.width).repeat(_FEWEST_ROWS, axis=0) for slot in slots]
        inputs = predictors.inputs_of(zeros.astype(np.intp))
        return cls(predictors, means, inputs, zeros, zeros[:0])

    def __len__(self) -> int:
        return len(self.curvature)

    @property
    def shares(self) -> Array:
        own = self.curvature * (np.arange(len(self)) < len(self.counts))
        return np.asarray(own / (own.sum() or 1))

    @cached_property
    def _scored(self) -> list[tuple[Array, list[_Simplified]]]:
        return [
            _simplified(means, slot.matrix.factors, self.shares)
            for means, slot in zip(self.means, self.predictors.slots, strict=True)
        ]

    @property
    def part(self) -> Part:
        return Part(self.predictors, [Chunk(rows.T, ()) for rows, _ in self._scored], self.inputs)

    def times(self, slot: int, plate: str, bindings: Bindings) -> Expr:
        """A predictor, less its intercept."""
        (matrix, blocks), own = self._scored[slot], self.predictors.slots[slot]
        x, data, start = self.predictors.node, bindings.data, own.span.start
        dense = matrix.shape[1] - sum(block.levels for block in own.matrix.factors) * bool(blocks)
        parts = [self.predictors.dense_product(slot, matrix[:, :dense], plate, bindings)]
        for block in blocks:
            mix = np.pad(block.mix, (start, self.predictors.width - own.span.stop))
            parts.append(data(block.value, plate) * Gather(x, data(start + block.main, plate)))
            parts.append(data(block.share, plate) * Sum(data(mix, x.plate) * x, str(x.plate)))
        return f.add_all(parts)


def _simplified(
    means: Array, factors: Sequence[Indexed], shares: Array
) -> tuple[Array, list[_Simplified]]:
    matrix, blocks, pools = means.copy(), [], np.arange(len(means))
    for span in _spans(means.shape[1], factors if means.size > _MOST_DENSE else ()):
        main, mix = span.start + np.abs(means[:, span]).argmax(axis=1), np.zeros(means.shape[1])
        mix[span] = shares @ np.abs(means[:, span])
        mix /= mix.sum() or 1
        # What the main level holds beyond its part of the mix.
        total, part = means[:, span].sum(axis=1), np.minimum(mix[main], 0.999)
        value = (means[pools, main] - total * part) / (1 - part)
        matrix[:, span] = np.outer(total - value, mix[span])
        matrix[pools, main] += value
        blocks.append(_Simplified(main, value, mix, total - value))
    return matrix, blocks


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
    if not count:
        return Pools.empty(predictors)
    totals = np.bincount(groups, weights, count + 1)
    shares = weights / totals[groups]
    # Copies of no weight fill it up.
    rows, spare = np.resize(np.arange(count), size := max(count, _FEWEST_ROWS)), (0, size - count)
    return Pools(
        predictors,
        [slot.matrix.grouped(groups, count + 1, shares)[rows] for slot in predictors.slots],
        {node: np.bincount(groups, shares * x)[rows] for node, x in predictors.inputs.items()},
        np.pad(totals[:count], spare),
        np.bincount(groups, predictors.layout.cells.counts)[:count],
    )


def _spans(width: int, indexed: Sequence[Indexed]) -> list[slice]:
    ends = width - np.cumsum([0, *(block.levels for block in reversed(indexed))])[::-1]
    return [slice(start, stop) for start, stop in pairwise(ends.tolist())]


def with_margins(pools: Pools, slot: int, groups: Array, curvature: Array) -> Pools:
    """With a pool for each level's rows that lie in the pools of other levels.

    Those pools average the level away, and so lose its own cubic term. Its margin is the table's
    mean row, moved to that level. One pool of negative weight for each factor takes back what the
    margins would count twice: l(a + b) is about l(a) + l(b) - l(0).
    """
    means, shares = pools.means[slot], pools.shares
    rows, weights, indexed = [means], [pools.curvature], pools.predictors.slots[slot].matrix.factors
    for block, span in zip(indexed, _spans(means.shape[1], indexed), strict=True):
        if block.numeric is None:
            own = means[: len(pools.counts), span]
            # Last come the reference level, and the rows that stay as they are.
            own = np.pad(np.c_[own, 1 - own.sum(axis=1)], [(0, 1), (0, 0)], constant_values=1)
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
        pools.predictors,
        [
            np.vstack(rows) if k == slot else np.ones((len(m) + added, 1))
            for k, m in enumerate(pools.means)
        ],
        {node: np.append(x, np.full(added, shares @ x)) for node, x in pools.inputs.items()},
        np.concatenate(weights),
        pools.counts,
    )
