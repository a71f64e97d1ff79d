"""The exact log-likelihood of held cells, at many draws of their coordinates.

BLAS multiplies many numeric columns. The kernel does the rest as it goes, so that a factor costs
one lookup for each row and draw.
"""

from collections.abc import Callable, Sequence

import numpy as np

from suffice.collapsing.matrix import Chunk
from suffice.compile.kernel import Function
from suffice.expr import functions as f
from suffice.expr.arrays import Array, Bindings
from suffice.expr.derivatives import differentiable, gradient
from suffice.expr.nodes import ROWS, Data, Expr, Gather, Param, Sum, const
from suffice.expr.rewrites import transform
from suffice.expr.separation import without_constants
from suffice.surrogate.parts import Part, each_part
from suffice.surrogate.predictors import Predictors

_DRAWS = 48  # At one time: enough for BLAS, and few enough for the cache.
_FEW_COLUMNS = 3

type Results = Sequence[tuple[Expr, str | None]]


def _data(name: str, slot: int, place: int = 0, plate: str | None = ROWS) -> Data:
    return Data(f"{name} {place} of slot {slot}", plate, "real")


class AtDraws:
    def __init__(self, predictors: Predictors) -> None:
        self._predictors, self._slots, x = predictors, predictors.slots, predictors.node
        self._products: dict[int, Param] = {}  # By slot, what BLAS gives.
        self._fixed = Bindings({None: 1, x.plate: predictors.width})
        self._etas: dict[Expr, Expr] = {}
        for k, slot in enumerate(self._slots):
            parts: list[Expr] = [
                Gather(x, const(slot.span.start + j)) * (_data("column", k, j) if j else 1)
                for j in range(1 + len(slot.matrix.numeric))
            ]
            if len(parts) > _FEW_COLUMNS:
                parts = [self._products.setdefault(k, Param(f"product {k}", ROWS))]
            for j, effects in enumerate(predictors.effects(k, self._fixed)):
                numeric = 1 if slot.matrix.indexed[j].numeric is None else _data("number", k, j)
                parts.append(Gather(effects, _data("index", k, j)) * numeric)
            self._etas[slot.node] = f.add_all(parts)
        self._density = without_constants(predictors.density)
        self._inputs = [x, *self._products.values()]
        self._total = Sum(transform([self._density], self._etas.get)[0], ROWS)

    def _function(
        self, part: Part, results: Results, known: dict[Expr, Array]
    ) -> Callable[[Array], Array]:
        """From draws × coordinates to draws × the results, end to end."""
        chunks, known = part.chunks, {**known, **self._fixed.arrays, **part.inputs}
        for k, chunk in enumerate(chunks):
            known |= {
                _data("column", k, j): own for j, own in enumerate(chunk.dense[:_FEW_COLUMNS])
            }
            for j, block in enumerate(chunk.indexed):
                known[_data("index", k, j)] = block.index
                known |= {} if block.numeric is None else {_data("number", k, j): block.numeric}
        sizes = self._fixed.sizes | {ROWS: len(part)}
        function = Function(self._inputs, results, Bindings(sizes, known))
        dense = [(self._slots[k].span.start, chunks[k].dense) for k in self._products]

        def at(x: Array) -> Array:
            size, end = sizes[ROWS], x.shape[1]
            points = np.empty((len(x), end + size * len(dense)))
            points[:, :end] = x
            for start, own in dense:
                out = points[:, end : (end := end + size)]
                np.matmul(x[:, start : start + len(own)], own, out=out)
            return function(points)

        return at

    def _summed(self, draws: Array, results: Results, finish: Callable[..., Array]) -> Array:
        def work(part: Part) -> Array:
            function = self._function(part, results, {})
            batches = (draws[start : start + _DRAWS] for start in range(0, len(draws), _DRAWS))
            return np.concatenate([finish(part.chunks, function(batch)) for batch in batches])

        return np.asarray(sum(each_part(self._predictors, work)))

    def values(self, draws: Array) -> Array:
        """Less one constant."""
        return self._summed(draws, [(self._total, None)], lambda _, found: found[:, 0])

    def gradients(self, draws: Array) -> Array:
        width, slopes = self._predictors.width, gradient(self._total, self._inputs)

        def finish(chunks: Sequence[Chunk], found: Array) -> Array:
            total, by_row = found[:, :width].copy(), found[:, width:]
            for k, own in zip(
                self._products, np.hsplit(by_row, len(self._products) or 1), strict=False
            ):
                start, dense = self._slots[k].span.start, chunks[k].dense
                total[:, start : start + len(dense)] += own @ dense.T
            return total

        results = [(slope, x.plate) for slope, x in zip(slopes, self._inputs, strict=True)]
        return self._summed(draws, results, finish)

    def probe(self, centre: Array, steps: Array) -> tuple[Array, Array, Array]:
        """At centre + each step, and then at centre - each: their values, their mean gradient, and
        each row's cubic remainder, which is the even part of its slope times its step."""
        nodes = [slot.node for slot in self._slots]
        centres = [_data("centre", k, 0, self._etas[x].plate) for k, x in enumerate(nodes)]
        exprs = [self._density, *differentiable(gradient(self._density, nodes))]

        def moved(sign: int) -> list[Expr]:
            to: dict[Expr, Expr] = {
                x: c + sign * self._etas[x] for x, c in zip(nodes, centres, strict=True)
            }
            return transform(exprs, to.get)

        ahead, behind = (moved(1), moved(-1))
        wide = [k for k, own in enumerate(centres) if own.plate]
        both = [a + b for a, b in zip(ahead[1:], behind[1:], strict=True)]
        results: Results = [
            *((Sum(x, ROWS), None) for x in (ahead[0], behind[0])),
            *((Sum(x, ROWS), None) for k, x in enumerate(both) if k not in wide),
            *((x, ROWS) for k in wide for x in (both[k], self._etas[nodes[k]])),
        ]
        narrow = [slot.span.start for k, slot in enumerate(self._slots) if k not in wide]

        def work(part: Part) -> tuple[Array, Array, Array]:
            pairs, chunks = zip(centres, part.etas(centre), strict=True), part.chunks
            known: dict[Expr, Array] = {c: eta if c.plate else eta[:1] for c, eta in pairs}
            found = self._function(part, results, known)(np.r_[0 * steps[:1], steps])
            by_row = found[:, 2 + len(narrow) :].reshape(len(found), len(wide), 2, -1)
            slopes, remainders = np.zeros(len(centre)), np.zeros(by_row.shape[-1])
            slopes[narrow] = found[1:, 2 : 2 + len(narrow)].mean(axis=0) / 2
            for k, own in zip(wide, by_row.swapaxes(0, 1), strict=True):
                slopes[self._slots[k].span] = chunks[k].sums(own[1:, 0].mean(axis=0)[None] / 2)
                for even, step in own[1:]:
                    remainders += np.abs((even - own[0, 0]) * step)
            return found[1:, :2].T.ravel(), slopes, remainders

        values, slopes, remainders = zip(*each_part(self._predictors, work), strict=True)
        return np.sum(values, axis=0), np.sum(slopes, axis=0), np.concatenate(remainders)
