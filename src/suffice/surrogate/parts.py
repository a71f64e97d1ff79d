"""The log-likelihood of some rows of the block matrices, with its gradient and Hessian."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import combinations_with_replacement

import numpy as np

from suffice.collapsing.matrix import Chunk
from suffice.compile.kernel import Function
from suffice.expr.arrays import Array, Bindings
from suffice.expr.derivatives import differentiable, gradient
from suffice.expr.nodes import ROWS, Expr, Param
from suffice.surrogate.predictors import Predictors
from suffice.threads import in_parallel

type Sums = tuple[float, Array, Array]


def _pairs(count: int) -> list[tuple[int, int]]:
    return list(combinations_with_replacement(range(count), 2))


@lru_cache(maxsize=4)
def derivatives(density: Expr, nodes: tuple[Param, ...]) -> list[Expr]:
    first = differentiable(gradient(density, nodes))
    second = [gradient(slope, nodes[a:]) for a, slope in enumerate(first)]
    return [density, *first, *(entry for row in second for entry in row)]


@dataclass(frozen=True)
class Part:
    """The same rows of each slot's matrix, and their inputs."""

    predictors: Predictors
    chunks: Sequence[Chunk]
    inputs: Mapping[Expr, Array]

    @classmethod
    def of(cls, predictors: Predictors, rows: Array) -> "Part":
        chunks = [slot.matrix.among(rows) for slot in predictors.slots]
        return cls(predictors, chunks, predictors.inputs_of(rows))

    def __len__(self) -> int:
        return int(self.chunks[0].dense.shape[1])

    def split(self, most: int | None) -> Iterator["Part"]:
        """Into runs of at most so many rows."""
        step = most or len(self)
        for rows in (slice(start, start + step) for start in range(0, len(self), step)):
            chunks = [
                Chunk(c.dense[:, rows], [b.among(rows) for b in c.indexed]) for c in self.chunks
            ]
            yield Part(self.predictors, chunks, {node: x[rows] for node, x in self.inputs.items()})

    def etas(self, x: Array) -> list[Array]:
        pairs = zip(self.chunks, self.predictors.slots, strict=True)
        return [chunk.times(x[..., slot.span]) for chunk, slot in pairs]

    def evaluate(self, exprs: Sequence[Expr], x: Array) -> Array:
        """exprs × rows, for each row of x in turn."""
        bindings = Bindings({None: 1, ROWS: len(self)}, dict(self.inputs))
        function = Function(self.predictors.nodes, [(expr, ROWS) for expr in exprs], bindings)
        return function(*self.etas(x)).reshape(-1, len(self))

    def rowwise(self, x: Array) -> Array:
        """Each row's density, then its first and second derivatives in the predictors."""
        return self.evaluate(derivatives(self.predictors.density, self.predictors.nodes), x)

    def sums(self, rowwise: Array) -> Sums:
        chunks, spans = self.chunks, [slot.span for slot in self.predictors.slots]
        value, first, second = np.split(rowwise, [1, 1 + len(chunks)])
        hessian = np.zeros((self.predictors.width,) * 2)
        for (a, b), weights in zip(_pairs(len(chunks)), second, strict=True):
            if weights.any():
                hessian[spans[a], spans[b]] = block = chunks[a].cross(weights, chunks[b])
                hessian[spans[b], spans[a]] = block.T if a != b else block
        slopes = [chunk.sums(own[None])[0] for chunk, own in zip(chunks, first, strict=True)]
        return float(value.sum()), np.concatenate(slopes), hessian


def each_part[T](predictors: Predictors, work: Callable[[Part], T]) -> Iterator[T]:
    """One pass over all the cells."""

    def of(rows: slice) -> T:
        chunks = [slot.matrix.chunk(rows) for slot in predictors.slots]
        return work(Part(predictors, chunks, predictors.inputs_of(rows)))

    return in_parallel(of, predictors.slots[0].matrix.runs)


def curvature_in(slot: int, slots: int, rowwise: Array) -> Array:
    return np.asarray(rowwise[1 + slots + _pairs(slots).index((slot, slot))])
