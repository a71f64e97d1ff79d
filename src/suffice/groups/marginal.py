"""The likelihood with the effects of a nest integrated out, and its gradient.

Levels with the same cells have the same integral, so each pattern is counted. A gaussian's is in
closed form. Any other is a sum over Gauss-Hermite nodes, laid on a normal that follows the level's
conditional; its gradient is the conditional mean of the joint density's (Fisher's identity).
"""

from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import product

import numpy as np

from suffice.collapsing.row_model import NotApplicable
from suffice.expr.arrays import Array
from suffice.groups.anchors import Anchors, Bound, Placed
from suffice.groups.nest import Nest
from suffice.threads import cores, in_parallel

NODES = {1: (3, 5, 7, 9, 11, 15, 21, 31, 45, 65, 101, 151), 2: (3, 5, 7, 9, 11, 15, 21, 31)}
_MOST_KEPT = 3_000_000  # Cells. Past this, each pass binds its chunks anew.
_SHIFT = 0.01  # In posterior sds: how far more nodes may still move the result.
_DRIFT = 8  # Across the posterior, that error changes by about this share of itself over √levels.


@cache
def rule(count: int, size: int) -> tuple[Array, Array]:
    """Nodes × components, and the log of each one's weight in an integral over all space."""
    line, weights = np.polynomial.hermite_e.hermegauss(count)
    places = np.array(list(product(range(count), repeat=size)))
    nodes, logs = line[places], np.log(weights)[places].sum(axis=1)
    kept = logs > logs.max() - (25 if size > 1 else 200)
    return nodes[kept], (logs + np.sum(nodes**2, axis=1) / 2)[kept]


def at_nodes(
    own: Bound, given: Array, placed: Placed, nodes: Array, logs: Array
) -> tuple[Array, Array, Array]:
    """The effects at each node, each node's share of each level, and each level's log integral."""
    effects = nodes @ placed.columns.reshape(len(placed.centre), -1) + placed.centre.ravel()
    shares = own(own.conditional.scoring, given, effects)
    shares += logs[:, None]
    shares -= (top := np.fmax.reduce(shares))
    np.exp(np.fmax(shares, -700, out=shares), out=shares)
    totals = shares.sum(axis=0)
    return effects, np.divide(shares, totals, out=shares), top + np.log(totals) + placed.log_volume


class _Chunk:
    def __init__(self, nest: Nest, levels: Array, counts: Array, kept: bool) -> None:
        self.counts = counts
        self.anchors: Anchors | None = None
        self.bound: Callable[[], Bound] = lambda: Bound(
            nest.conditionals[-1], nest.take(levels).bindings
        )
        if kept:
            self.bound = cache(self.bound)

    def __call__(
        self, points: Array, nodes: int, slopes: bool, follow: bool
    ) -> tuple[Array, Anchors | None]:
        own, counts = self.bound(), self.counts
        conditional, anchors = own.conditional, self.anchors
        if conditional.is_gaussian:
            return own(conditional.integrating[slopes], points, counts), None
        if follow or anchors is None:
            anchors = own.settle(points[0], anchors)
        found = np.empty((len(points), 1 + slopes * points.shape[1]))
        for point, row in zip(points, found, strict=True):
            placed = own.follow(point, anchors)
            effects, shares, logs = at_nodes(own, point, placed, *rule(nodes, own.shape[0]))
            row[0] = logs @ counts
            if slopes:
                shares = np.where(shares > 1e-200, shares * counts, 0)
                row[1:] = own(conditional.differentiating, point, effects, shares).sum(axis=0)
        return found, anchors


class Marginal:
    """A function of the nest's `given`, over some levels that each count so many times."""

    def __init__(self, nest: Nest, levels: Array, counts: Array) -> None:
        conditional = nest.conditionals[-1]
        self.exact, size = conditional.is_gaussian, len(conditional.nodes)
        if not self.exact and size not in NODES:
            raise NotApplicable(f"{size} effects a level are too many for quadrature")
        self._ladder, self._rung, self._size = NODES.get(size, NODES[1]), 2, size
        self._rough, self._levels = self._rung, counts.sum()
        self.cells = int(nest.cells[levels].sum())
        kept = self.cells <= _MOST_KEPT
        self._chunks = [_Chunk(nest, levels[run], counts[run], kept) for run in nest.chunks(levels)]

    @property
    def nodes(self) -> int:
        """For each effect of a level."""
        return self._ladder[self._rung]

    @property
    def seconds(self) -> float:
        """What one value should cost."""
        return 5e-5 + 4e-9 * self.cells * (6 if self.exact else self.nodes**self._size)

    def _each(
        self, points: Array, rung: int, slopes: bool, follow: bool = False
    ) -> Iterator[tuple[Array, Anchors | None]]:
        return in_parallel(lambda c: c(points, self._ladder[rung], slopes, follow), self._chunks)

    def _total(self, points: Array, rung: int, slopes: bool) -> Array:
        if len(self._chunks) < cores() <= len(points) // 8:
            work = partial(self._serially, rung=rung, slopes=slopes)
            return np.concatenate(list(in_parallel(work, np.array_split(points, cores()))))
        return np.asarray(sum(found for found, _ in self._each(points, rung, slopes)))

    def _serially(self, points: Array, rung: int, slopes: bool) -> Array:
        return np.asarray(
            sum(c(points, self._ladder[rung], slopes, False)[0] for c in self._chunks)
        )

    def values(self, points: Array, finer: bool = False) -> Array:
        return self._total(points, self._rung + finer, False)[:, 0]

    def __call__(self, points: Array) -> tuple[Array, Array]:
        found = self._total(points, self._rung, True)
        return found[:, 0], found[:, 1:]

    def roughly(self, points: Array) -> tuple[Array, Array]:
        """On fewer nodes, whose error is much the same all over the posterior."""
        found = self._total(points, self._rough, True)
        return found[:, 0], found[:, 1:]

    def follow(self, point: Array) -> tuple[Array, Array, Callable[[], None]]:
        """The same with the nodes laid afresh, and a function that keeps them there."""
        parts, anchors = zip(*self._each(point[None], self._rung, True, follow=True), strict=True)

        def keep() -> None:
            for chunk, own in zip(self._chunks, anchors, strict=True):
                chunk.anchors = own

        found = np.asarray(sum(parts))
        return found[:, 0], found[:, 1:], keep

    def choose_nodes(self, point: Array, moves: Array) -> None:
        """The fewest whose gradient is that of more, along `moves` of one posterior sd each."""
        slopes = cache(lambda rung: moves @ self._total(point[None], rung, True)[0, 1:])

        def is_within(shift: float) -> bool:
            gaps = (slopes(self._rung) - slopes(self._rung + k) for k in (1, 2))
            return self.exact or all(np.linalg.norm(gap) < shift for gap in gaps)

        self._rung = 0
        while not is_within(_SHIFT * max(np.sqrt(self._levels) / _DRIFT, 1)):
            self.refine()
        rough = self._rung
        while not is_within(_SHIFT):
            self.refine()
        self._rough = rough

    def refine(self, rungs: int = 1) -> None:
        self._rung += rungs
        self._rough += rungs
        if self._rung + 2 >= len(self._ladder):
            raise NotApplicable("more nodes keep moving the integral")

    def take_nodes_of(self, other: "Marginal") -> None:
        self._rung, self._rough = other._rung, other._rough

    def is_accurate(self, points: Array, within: float = 4 * _SHIFT) -> bool:
        """Whether more nodes leave the differences between these points as they are."""
        return self.exact or bool(np.ptp(self.values(points) - self.values(points, True)) < within)
