"""The rows of a surrogate: pools, each scored at its mean row, and rows that stay as they are."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import pairwise

import numpy as np

from suffice.collapsing.matrix import Chunk, Indexed, rounded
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


@dataclass(frozen=True)
class _Simplified(Chunk):
    """Of each factor, a pool keeps its main level, and has a share of the table's mix of the rest.

    Those shares are the last of the dense columns.
    """

    mixes: Array  # factors × the columns of all the factors

    def _unfolded(self, x: Array) -> Array:
        """From coefficients to those of the columns that are held."""
        leading, levels = np.split(x, [len(self.dense) - len(self.mixes)], axis=-1)
        return np.concatenate([leading, levels @ self.mixes.T, levels], axis=-1)

    def _folded(self, sums: Array) -> Array:
        """Its transpose."""
        ends = [len(self.dense) - len(self.mixes), len(self.dense)]
        leading, shares, levels = np.split(sums, ends, axis=-1)
        return np.concatenate([leading, levels + shares @ self.mixes], axis=-1)

    @cached_property
    def _held(self) -> Chunk:
        return Chunk(self.dense, self.indexed)

    def times(self, coefficients: Array) -> Array:
        return self._held.times(self._unfolded(coefficients))

    def sums(self, values: Array) -> Array:
        return self._folded(self._held.sums(values))

    def cross(self, weights: Array, other: Chunk) -> Array:
        assert isinstance(other, _Simplified)
        return self._folded(other._folded(self._held.cross(weights, other._held)).T).T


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
    def _scored(self) -> list[_Simplified]:
        return [
            _simplified(means, slot.matrix.factors, self.shares)
            for means, slot in zip(self.means, self.predictors.slots, strict=True)
        ]

    @property
    def part(self) -> Part:
        return Part(self.predictors, self._scored, self.inputs)

    def times(self, slot: int, plate: str, bindings: Bindings) -> Expr:
        """A predictor, less its intercept."""
        rows, span = self._scored[slot], self.predictors.slots[slot].span
        x, data = self.predictors.node, bindings.data
        leading, shares = np.split(rows.dense, [len(rows.dense) - len(rows.mixes)])
        parts = [self.predictors.dense_product(slot, leading.T, plate, bindings)]
        start = span.start + len(leading)
        mixes = np.pad(rows.mixes, [(0, 0), (start, self.predictors.width - span.stop)])
        for block, share, mix in zip(rows.indexed, shares, mixes, strict=True):
            main = Gather(x, data(start + block.index, plate))
            parts.append(data(block.weighted(np.ones(len(self))), plate) * main)
            parts.append(data(share, plate) * Sum(data(mix, x.plate) * x, str(x.plate)))
            start += block.levels
        return f.add_all(parts)


def _simplified(means: Array, factors: Sequence[Indexed], shares: Array) -> _Simplified:
    width = means.shape[1]  # There are about as many pools, so the empty have the same form.
    spans = _spans(width, factors if max(means.size, width**2) > _MOST_DENSE else ())
    first = spans[0].start if spans else width
    dense, blocks, mixes = list(means[:, :first].T), [], np.zeros((len(spans), width))
    for span, mix in zip(spans, mixes, strict=True):
        own = means[:, span]
        main, mix[span] = np.abs(own).argmax(axis=1), shares @ np.abs(own)
        mix /= mix.sum() or 1
        # What the main level holds beyond its part of the mix.
        total, part = own.sum(axis=1), np.minimum(mix[span][main], 0.999)
        value = (own[np.arange(len(own)), main] - total * part) / (1 - part)
        blocks.append(Indexed(main, own.shape[1], value))
        dense.append(total - value)
    # The quadratic makes up for this rounding too, and a kernel reads half as much.
    return _Simplified(rounded(np.array(dense), lambda _: 0), blocks, mixes[:, first:])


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
