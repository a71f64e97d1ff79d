"""The log-likelihood of some rows of the block matrices, with its gradient and Hessian."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import combinations_with_replacement

import numpy as np

from suffice.collapsing.matrix import Chunk
from suffice.compile.kernel import evaluate_natively
from suffice.expr.arrays import Array, Bindings
from suffice.expr.derivatives import differentiable, gradient
from suffice.expr.nodes import ROWS, Expr, Param
from suffice.surrogate.predictors import Predictors

type Sums = tuple[float, Array, Array]


def _pairs(count: int) -> list[tuple[int, int]]:
    return list(combinations_with_replacement(range(count), 2))


@lru_cache(maxsize=4)
def _derivatives(density: Expr, nodes: tuple[Param, ...]) -> list[Expr]:
    first = differentiable(gradient(density, nodes))
    second = [gradient(slope, nodes[a:]) for a, slope in enumerate(first)]
    return [density, *first, *(entry for row in second for entry in row)]


@dataclass(frozen=True)
class Part:
    """The same rows of each slot's matrix, and their inputs."""

    chunks: Sequence[Chunk]
    inputs: Mapping[Expr, Array]

    def __len__(self) -> int:
        return int(self.chunks[0].dense.shape[1])

    def evaluate(self, exprs: Sequence[Expr], predictors: Predictors, x: Array) -> Array:
        """exprs × rows"""
        slots, bindings = predictors.slots, Bindings({None: 1, ROWS: len(self)}, dict(self.inputs))
        etas = [c.times(x[None, s.span]) for c, s in zip(self.chunks, slots, strict=True)]
        found = evaluate_natively(exprs, [s.node for s in slots], bindings, np.hstack(etas), ROWS)
        return found.reshape(-1, len(self))

    def rowwise(self, predictors: Predictors, x: Array) -> Array:
        """Each row's density, then its first and second derivatives in the predictors."""
        nodes = tuple(slot.node for slot in predictors.slots)
        return self.evaluate(_derivatives(predictors.density, nodes), predictors, x)

    def sums(self, predictors: Predictors, rowwise: Array) -> Sums:
        chunks, spans = self.chunks, [slot.span for slot in predictors.slots]
        value, first, second = np.split(rowwise, [1, 1 + len(chunks)])
        hessian = np.empty((predictors.width,) * 2)
        for (a, b), weights in zip(_pairs(len(chunks)), second, strict=True):
            hessian[spans[a], spans[b]] = block = chunks[a].cross(weights, chunks[b])
            hessian[spans[b], spans[a]] = block.T if a != b else block
        slopes = [chunk.sums(own[None])[0] for chunk, own in zip(chunks, first, strict=True)]
        return float(value.sum()), np.concatenate(slopes), hessian


def curvature_in(slot: int, slots: int, rowwise: Array) -> Array:
    return np.asarray(rowwise[1 + slots + _pairs(slots).index((slot, slot))])
