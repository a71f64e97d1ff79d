"""The integral over a run of levels at one point, with its gradient and Hessian.

The gradient is the mean of the joint density's, over each level's nodes. The Hessian is the mean of
the joint density's, plus the variance of that gradient (Louis 1982).
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from suffice.expr.arrays import Array, Bindings
from suffice.expr.nodes import ROWS, ZERO, Expr
from suffice.groups.anchors import Anchors, Bound
from suffice.groups.marginal import at_nodes
from suffice.groups.wide.separation import LEVEL, Separated
from suffice.surrogate.parts import Part

type Rule = tuple[Array, Array]

_CELLS, _ENTRIES = 24_000, 2_000_000  # In a run. The entries are levels × coordinates.
_MOST_KEPT = 40_000_000  # Values. Past this, each pass gathers its rows anew.


@dataclass(frozen=True, slots=True)
class Normals:
    """Each level's likelihood is near exp(pull'u - u' curvature u / 2). The last axis is levels."""

    mean: Array  # Of its effects.
    curvature: Array
    pull: Array


@dataclass(frozen=True, slots=True)
class Expanded:
    value: float
    gradient: Array
    held: Array  # The Hessian if the effects stayed as they are.
    released: Array  # What their response adds to that.
    rowwise: Array


class Levels:
    """Neighbouring levels and their cells. It remembers the last point that it was expanded at."""

    normals: Normals
    bends: Array  # effects × slots × cells

    def __init__(self, whole: Separated, cells: Array, first: int, count: int, keep: bool) -> None:
        self.whole, self.cells, self.count = whole, cells, count
        self.level = whole.levels[cells] - first
        self._part = Part.of(whole.predictors, cells) if keep else None
        self._anchors: Anchors | None = None

    @property
    def part(self) -> Part:
        return self._part or Part.of(self.whole.predictors, self.cells)

    def bindings(self, part: Part) -> Bindings:
        loadings = {node: x[self.cells] for node, x in self.whole.loadings.items()}
        sizes = {None: 1, ROWS: len(self.cells), self.whole.grouping.plate: self.count}
        return Bindings(sizes, {**part.inputs, **loadings, LEVEL: self.level})

    def _settled(self, part: Part, x: Array) -> tuple[Bound, Array, Anchors]:
        own, count = Bound(self.whole.conditional, self.bindings(part)), len(self.whole.scales)
        given = np.concatenate([*part.etas(x)[:-count], x[-count:]])
        return own, given, own.settle(given, self._anchors, lazily=False)

    def integrals(self, points: Array, rule: Rule) -> Array:
        """At points that may be far from the last."""
        part, found = self.part, []
        for x in points:
            own, given, anchors = self._settled(part, x)
            found.append(at_nodes(own, given, own.place(given, anchors), *rule)[2].sum())
        return np.array(found)

    def expand(self, x: Array, rule: Rule) -> Expanded:
        whole, part, size = self.whole, self.part, len(self.cells)
        own, given, anchors = self._settled(part, x)
        effects, shares, logs = at_nodes(own, given, own.place(given, anchors), *rule)
        self._anchors = anchors if np.isfinite(logs.sum()) else None
        shares[shares < 1e-12] = 0
        scales = len(whole.scales)
        by_cell, by_level, bend = np.split(
            own(whole.weighing, given, effects, shares),
            [len(whole.wanted) * size, -(scales**2)],
            axis=1,
        )
        by_node = dict(zip(whole.wanted, np.split(by_cell, len(whole.wanted), axis=1), strict=True))
        means = {expr: values.sum(axis=0) for expr, values in by_node.items()}
        means[ZERO] = np.zeros(size)
        rowwise = np.array([means[expr] for expr in whole.rowwise])
        _, slopes, held = part.sums(rowwise)
        by_level = by_level.reshape(len(shares), scales, self.count)
        slopes[-scales:] += by_level.sum(axis=(0, 2))
        held[-scales:, -scales:] += bend.sum(axis=0).reshape(scales, scales)
        released = self._variance(part, by_node, by_level, shares)
        self._remember(x, means, np.sum(effects.reshape(-1, *own.shape) * shares[:, None], axis=0))
        return Expanded(float(logs.sum()), slopes, held, released, rowwise)

    def _variance(
        self, part: Part, by_node: dict[Expr, Array], by_level: Array, shares: Array
    ) -> Array:
        """Of each level's gradient, summed. The slopes come times their node's share."""
        slopes = [by_node[expr] for expr in self.whole.rowwise[1 : 1 + len(self.whole.slots)]]
        sums, squares = np.zeros(()), np.zeros(())
        for k, share in enumerate(shares):
            pairs = zip(part.chunks, slopes, strict=False)
            parts = (chunk.grouped(self.level, self.count, own[k]) for chunk, own in pairs)
            each = np.hstack([*parts, by_level[k].T])
            sums = sums + each
            each /= np.sqrt(share.clip(min=1e-12))[:, None]
            squares = squares + each.T @ each
        return np.asarray(squares - sums.T @ sums)

    def _remember(self, x: Array, means: dict[Expr, Array], effects: Array) -> None:
        whole = self.whole
        bends = np.array([[means[expr] for expr in row] for row in whole.bends])
        self.bends, own = np.split(bends, [len(whole.slots)], axis=1)
        curvature = -np.array(
            [[np.bincount(self.level, y, self.count) for y in row] for row in own]
        )
        factor = whole.factor_at(x)
        prior = np.linalg.pinv(factor @ factor.T)[:, :, None]
        self.normals = Normals(effects, curvature, np.sum((curvature + prior) * effects, axis=1))


def in_runs(whole: Separated, count: int) -> Iterator[Levels]:
    """All the levels, in runs of about equal cost."""
    predictors, counts = whole.predictors, np.bincount(whole.levels, minlength=count)
    terms = sum(len(slot.matrix.numeric) + len(slot.matrix.indexed) for slot in predictors.slots)
    cells = max(_CELLS, predictors.width**2 / 8)
    costs = np.cumsum(counts / cells + predictors.width / _ENTRIES)
    marks = np.ceil(costs / costs[-1] * 2 * np.ceil(costs[-1] / 2) - 1e-6)  # As many for two cores.
    order, starts = np.argsort(whole.levels, kind="stable"), np.r_[0, np.cumsum(counts)]
    ends = np.flatnonzero((np.diff(marks) > 0) & (counts[1:] > 0) & (starts[1:-1] > 0)) + 1
    for first, last in pairwise([0, *ends.tolist(), count]):
        own = order[starts[first] : starts[last]]
        yield Levels(whole, own, first, last - first, whole.size * terms < _MOST_KEPT)
