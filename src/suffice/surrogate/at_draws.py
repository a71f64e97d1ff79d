"""The exact log-likelihood of held cells, at many draws of their coordinates.

The kernel takes a vector of draws through each row, so that a factor costs one load for them all.
"""

from collections.abc import Sequence

import numpy as np

from suffice.compile.kernel import Function, Use
from suffice.expr import functions as f
from suffice.expr.arrays import Array, Bindings
from suffice.expr.derivatives import differentiable, gradient
from suffice.expr.nodes import ROWS, ZERO, Data, Dot, Expr, Gather, Sum, const, params_of
from suffice.expr.rewrites import transform
from suffice.expr.separation import without_constants
from suffice.surrogate.parts import Part, each_part
from suffice.surrogate.predictors import Predictors
from suffice.surrogate.shapes import interpolated, split_shapes

_FEW_COLUMNS = 16  # More are one product, before the loop over the rows.
_MANY_DRAWS, _IN_CACHE, _FEWEST_ROWS = 200, 2**18, 1_000

type Results = Sequence[tuple[Expr, str | None]]


def _data(name: str, slot: int, place: int = 0, plate: str | None = ROWS) -> Data:
    return Data(f"{name} {place} of slot {slot}", plate, "real")


class AtDraws:
    def __init__(self, predictors: Predictors, density: Expr | None = None) -> None:
        self._predictors, self._slots, x = predictors, predictors.slots, predictors.node
        self._fixed = Bindings({None: 1, x.plate: predictors.width})
        self._etas: dict[Expr, Expr] = {}
        for k, slot in enumerate(self._slots):
            start, count = slot.span.start, 1 + len(slot.matrix.numeric)
            parts: list[Expr] = [Gather(x, const(start))]
            if count > _FEW_COLUMNS:
                own = predictors.among(start, start + count, self._fixed)
                parts = [Dot(_data("matrix", k, 0, None), own, str(own.plate), ROWS, False)]
            else:
                parts += [
                    Gather(x, const(start + j)) * _data("column", k, j) for j in range(1, count)
                ]
            for j, effects in enumerate(predictors.effects(k, self._fixed)):
                numeric = 1 if slot.matrix.indexed[j].numeric is None else _data("number", k, j)
                parts.append(Gather(effects, _data("index", k, j)) * numeric)
            self._etas[slot.node] = f.add_all(parts)
        self._density = without_constants(density or predictors.density)
        self._shapes = [slot for slot in self._slots if slot.matrix.width == 1]

    def _total(self, density: Expr) -> Expr:
        return Sum(transform([density], self._etas.get)[0], ROWS)

    def _function(
        self, part: Part, results: Results, more: Bindings, use: Use = "many points"
    ) -> Function:
        """From draws × coordinates to draws × the results, end to end."""
        known = {**more.arrays, **self._fixed.arrays, **part.inputs}
        for k, chunk in enumerate(part.chunks):
            known[_data("matrix", k, 0, None)] = chunk.dense.T
            for j, column in enumerate(chunk.dense[:_FEW_COLUMNS]):
                known[_data("column", k, j)] = column
            for j, block in enumerate(chunk.indexed):
                known[_data("index", k, j)] = block.index
                if block.numeric is not None:
                    known[_data("number", k, j)] = block.numeric
        bindings = Bindings(more.sizes | self._fixed.sizes | {ROWS: len(part)}, known)
        return Function([self._predictors.node], results, bindings, use)

    def _summed(self, results: Results, draws: Array) -> Array:
        """Many draws read the same columns again and again, so those must stay in the cache."""
        columns = sum(len(slot.matrix.numeric) + 1 for slot in self._slots)
        most = max(_IN_CACHE // columns, _FEWEST_ROWS) if len(draws) > _MANY_DRAWS else None

        def work(part: Part) -> Array:
            return np.asarray(
                sum(self._function(own, results, Bindings())(draws) for own in part.split(most))
            )

        return np.asarray(sum(each_part(self._predictors, work)))

    def values(self, draws: Array) -> Array:
        """Less one constant."""
        rest, own = split_shapes(self._density, [slot.node for slot in self._shapes])
        values = self._summed([(self._total(rest), None)], draws)[:, 0]
        if own is ZERO:
            return values
        shapes, read = np.zeros_like(draws), params_of(own)
        places = [slot.span.start for slot in self._shapes if slot.node in read]
        shapes[:, places] = draws[:, places]
        total = [(self._total(own), None)]
        return values + interpolated(lambda x: self._summed(total, x)[:, 0], shapes)

    def with_gradients(self, draws: Array) -> tuple[Array, Array]:
        x, total = self._predictors.node, self._total(self._density)
        found = self._summed([(total, None), (gradient(total, [x])[0], x.plate)], draws)
        return found[:, 0], found[:, 1:]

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

        ahead, behind, still = moved(1), moved(-1), moved(0)[1:]
        wide = [k for k, own in enumerate(centres) if own.plate]
        even = [0.5 * (a + b) for a, b in zip(ahead[1:], behind[1:], strict=True)]
        remainder = f.add_all(f.absolute((even[k] - still[k]) * self._etas[nodes[k]]) for k in wide)
        results: Results = [
            *((Sum(x, ROWS), None) for x in (ahead[0], behind[0])),
            *((Sum(x, ROWS), None) for k, x in enumerate(even) if k not in wide),
            *((x, ROWS) for x in (remainder, *(even[k] for k in wide))),
        ]
        narrow = [slot.span.start for k, slot in enumerate(self._slots) if k not in wide]

        def work(part: Part) -> tuple[Array, Array, Array]:
            pairs = zip(centres, part.etas(centre), strict=True)
            known: dict[Expr, Array] = {c: eta if c.plate else eta[:1] for c, eta in pairs}
            found = self._function(part, results, Bindings(arrays=known))(steps)
            means = np.full(len(steps), 1 / len(steps)) @ found
            remainders, *by_row = means[2 + len(narrow) :].reshape(1 + len(wide), -1)
            slopes = np.zeros(len(centre))
            slopes[narrow] = means[2 : 2 + len(narrow)]
            for k, own in zip(wide, by_row, strict=True):
                slopes[self._slots[k].span] = part.chunks[k].sums(own[None])
            return found[:, :2].T.flatten(), slopes, remainders

        values, slopes, remainders = zip(*each_part(self._predictors, work), strict=True)
        return np.sum(values, axis=0), np.sum(slopes, axis=0), np.concatenate(remainders)
