"""Expressions of a row, at many rows and many draws."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial

import numpy as np
import pyarrow as pa

from suffice.analysis.evaluating.draws import Draws, require_inside
from suffice.analysis.evaluating.forecasts import along_series
from suffice.collapsing.codes import combine
from suffice.collapsing.keys import is_op
from suffice.compile.fusing import evaluator
from suffice.compile.series import summed_natively
from suffice.errors import ModelError
from suffice.expr import functions as f
from suffice.expr.arrays import Array, Bindings
from suffice.expr.derivatives import differentiable, gradient
from suffice.expr.nodes import (
    ROWS,
    ZERO,
    Call,
    Data,
    Expr,
    Gather,
    Param,
    Stack,
    Sum,
    params_of,
    walk,
)
from suffice.expr.products import as_dot, set_apart
from suffice.expr.rewrites import transform
from suffice.families.distribution import Distribution, Values
from suffice.threads import in_parallel

_IN_CACHE = 2**17  # Values computed at one time.
_GLANCE = 2_048  # Rows that show whether a column repeats itself.
_WORTH_POOLING = 32  # With fewer draws, finding the rows that are alike costs more than it saves.


@dataclass(frozen=True)
class RowValues:
    """Rows whose keys and positions on the plates are known."""

    known: Mapping[Expr, Array]
    size: int

    def take(self, chosen: Array) -> "RowValues":
        return RowValues({node: values[chosen] for node, values in self.known.items()}, len(chosen))

    def value(self, expr: Expr) -> Array:
        values = Bindings({None: 1, ROWS: self.size}).evaluate(expr, self.known)
        return np.broadcast_to(values, self.size)

    def values(self, exprs: Iterable[Expr]) -> dict[Expr, Array]:
        """Together, since a spline's columns share their work, and often have few values."""
        alike: dict[frozenset[Expr], list[Expr]] = defaultdict(list)
        for expr, read in _leaves(tuple(exprs), frozenset(self.known)).items():
            alike[read].append(expr)
        found = {}
        for read, own in alike.items():
            known, size, codes = {node: self.known[node] for node in read}, self.size, None
            if len(read) == 1 and len(own) > 2:
                ((node, column),) = known.items()
                if len(np.unique(column[:_GLANCE])) < min(size, _GLANCE) / 2:
                    encoded = pa.array(column).dictionary_encode()
                    known[node], codes = np.asarray(encoded.dictionary), np.asarray(encoded.indices)
                    size = len(known[node])
            values = Bindings({None: 1, ROWS: size}).evaluate_all(own, known)
            for expr, x in zip(own, values, strict=True):
                found[expr] = np.broadcast_to(x if codes is None else x.take(codes), self.size)
        return found


@lru_cache(16)
def _leaves(exprs: tuple[Expr, ...], known: frozenset[Expr]) -> dict[Expr, frozenset[Expr]]:
    """Which of the known nodes each expression is computed from."""
    read: dict[Expr, frozenset[Expr]] = {}
    for node in walk(exprs, known.__contains__):
        own = [frozenset([node])] if node in known else [read[arg] for arg in node.args]
        read[node] = frozenset[Expr]().union(*own)
    return {expr: read[expr] for expr in exprs}


@dataclass(frozen=True, slots=True)
class _Pool:
    """The distinct patterns of some data among the rows, as a plate."""

    plate: str
    first: Array  # A row with each pattern.
    of_row: Array


def _gather_first(node: Expr) -> Expr | None:
    """(a + b)[i] is a[i] + b[i], which costs nothing for the levels that no row has."""
    if not node.varies:
        return node
    if isinstance(node, Gather) and node.plate == ROWS and isinstance(node.value, Call):
        (pushed,) = transform(
            [node.value],
            lambda n: (
                n if n.plate is None else None if isinstance(n, Call) else Gather(n, node.index)
            ),
        )
        return pushed
    return None


class Evaluation:
    """Each part of an expression is computed once for each pattern of the data that it reads.

    So a rate is computed for each cell and a gamma function for each count, not for each pair.
    """

    def __init__(
        self, exprs: Sequence[Expr], block: RowValues, draws: Draws, parts: int = 1
    ) -> None:
        """The block is one of so many `parts`, which may together repay a kernel."""
        self.block, self.draws, self._series = block, draws, draws.origin.parameters.series
        self._bindings = draws.origin.bindings.copy()
        self._bindings.summing = summed_natively
        rows = np.arange(block.size)
        self._every = _Pool(self._bindings.plate("rows", block.size), rows, rows)
        self._pools: dict[Expr, _Pool] = {}
        self._joins: dict[frozenset[str], _Pool] = {}
        self._placed: dict[Expr, Expr] = {}
        self._gathers: dict[Expr, tuple[Param, Array]] = {}
        self._exprs, self._sums = set_apart(transform(exprs, _gather_first))
        columns = [column for terms in self._sums.values() for _, column in terms]
        nodes = [*dict.fromkeys([*columns, *walk(self._exprs, self._is_leaf)])]
        nodes = [node for node in nodes if node.plate == ROWS]
        leaves = (n.index if isinstance(n, Gather) else n for n in nodes if self._is_leaf(n))
        self._data = block.values(dict.fromkeys(leaves))
        for node in nodes:
            self._place(node)
        self._data.clear()
        self._roots = [self._placed.get(expr, expr) for expr in self._exprs]
        derived = draws.origin.parameters.derived  # Written out, they share what they are made of.
        while read := {p: derived[p] for p in params_of(*self._roots) if p in derived}:
            self._roots = transform(self._roots, dict[Expr, Expr](read.items()).get)
        self._stacks: dict[Expr, Array] = {}
        self._roots = transform(self._roots, self._stacked)
        given = {*self._gathers, *self._stacks}
        self._params = [node for node in params_of(*self._roots) if node not in given]
        self._evaluate = evaluator(self._roots, self._bindings, len(draws) * parts)

    def _stacked(self, node: Expr) -> Expr | None:
        """A stand-in for the coefficients of a product, which are put together only once."""
        if not (isinstance(node, Stack) and node.varies):
            return None
        known = {param: self.draws.whole(param, slice(None)) for param in params_of(node)}
        self._stacks[own := Param(node.into, node.into)] = self._bindings.evaluate(node, known)
        return own

    @staticmethod
    def _is_leaf(node: Expr) -> bool:
        return node.plate != ROWS or not node.varies or isinstance(node, Gather)

    def _pool(self, first: Array, of_row: Array) -> _Pool:
        if len(first) > self.block.size / 2:
            return self._every
        return _Pool(self._bindings.plate("patterns", len(first)), first, of_row)

    def _pool_of(self, values: Array) -> _Pool:
        if len(self.draws) < _WORTH_POOLING:
            return self._every
        return self._pool(*np.unique(values, return_index=True, return_inverse=True)[1:])

    def _join(self, pools: list[_Pool]) -> _Pool:
        finest, plates = max(pools, key=lambda p: len(p.first)), frozenset(p.plate for p in pools)
        if finest is self._every or len(plates) == 1:
            return finest
        if plates not in self._joins:
            first, of_row = combine((pool.of_row for pool in pools), self.block.size)
            same = len(first) == len(finest.first)
            self._joins[plates] = finest if same else self._pool(first, of_row)
        return self._joins[plates]

    def _positions(self, positions: Array, plate: str) -> Expr:
        node = self._bindings.data((), plate)
        self._bindings.arrays[node] = positions
        return node

    def _moved(self, node: Expr, pool: _Pool) -> Expr:
        if node.plate != ROWS:
            return node
        placed, own = self._placed[node], self._pools[node]
        if own is pool:
            return placed
        if not node.varies:
            return self._bindings.data(self._data[node][pool.first], pool.plate)
        return Gather(placed, self._positions(own.of_row[pool.first], pool.plate))

    def _place(self, node: Expr) -> None:
        placed: Expr
        if isinstance(node, Gather):
            index = self._data[node.index]
            if not (is_op(node.index, "position") or node.value in self._series):
                name = getattr(node.value, "name", "a vector")
                require_inside(index, self.draws.sizes[node.value.plate], name)
            pool = self._pool_of(index)
            positions = index[pool.first].astype(np.intp)
            if isinstance(node.value, Param):
                placed = Param(f"gathered #{len(self._gathers)}", pool.plate)
                self._gathers[placed] = node.value, positions
            else:
                placed = Gather(node.value, self._positions(positions, pool.plate))
        elif terms := self._sums.get(node):
            pool = self._join([self._pools[column] for _, column in terms])
            columns = [self._data[column][pool.first] for _, column in terms]
            placed = as_dot(terms, columns, pool.plate, self._bindings)
        elif isinstance(node, Call) and node.varies:
            pool = self._join([self._pools[arg] for arg in node.args if arg.plate])
            placed = Call(node.op, tuple(self._moved(arg, pool) for arg in node.args))
        else:
            values = self._data[node]
            pool = self._pool_of(values)
            placed = self._bindings.data(values[pool.first], pool.plate)
        self._pools[node], self._placed[node] = pool, placed

    def patterns(self, k: int) -> Array:
        """Which of the columns that `compact` gives for an expression each row has."""
        pool = self._pools.get(self._exprs[k])
        return np.zeros(self.block.size, dtype=np.intp) if pool is None else pool.of_row

    def spans(self) -> list[slice]:
        """The draws, in runs that are short enough to stay in the processor's cache."""
        size, terms = max(self.block.size, 1), sum(x.shape[1] for x in self._stacks.values())
        # A product reads its whole matrix for each run.
        step = max(_IN_CACHE // size, min(terms // 4, 8 * _IN_CACHE // size), 1)
        return [slice(start, start + step) for start in range(0, len(self.draws), step)]

    def _inputs(self, span: slice) -> dict[Expr, Array]:
        draws = self.draws
        known: dict[Expr, Array] = {node: draws.whole(node, span) for node in self._params}
        known |= {node: values[span] for node, values in self._stacks.items()}
        for node, (source, positions) in self._gathers.items():
            gather = partial(along_series, draws) if source in self._series else draws.gather
            known[node] = gather(source, positions, span)
        return known

    @cached_property
    def _tangent(self) -> tuple[list[Expr], list[Expr], dict[Expr, Array], Array]:
        """The weights, the slopes in the inputs, their means, and their gaps side by side."""
        plate, inputs = self._every.plate, self._inputs(slice(None))
        weights, total = list[Expr](), ZERO
        for k, root in enumerate(differentiable(self._roots)):
            weights.append(Data(f"weight #{k}", plate, "real"))
            if root.plate not in (None, plate):
                root = Gather(root, self._positions(self.patterns(k), plate))
            total += Sum(f.times(weights[-1], root), plate)
        means = {node: values.mean(axis=0) for node, values in inputs.items()}
        gaps = [np.zeros((len(self.draws), 0)), *(inputs[node] - means[node] for node in inputs)]
        return weights, gradient(total, list(inputs)), means, np.hstack(gaps)

    def tangent(self, weights: Sequence[Array], count: int) -> Array:
        """How Σ weight × expression departs from its mean, to first order: draws × count.

        Each expression has weights, which are count × rows.
        """
        nodes, slopes, means, gaps = self._tangent
        found = self._bindings.evaluate_all(slopes, means | dict(zip(nodes, weights, strict=True)))
        each = (
            np.broadcast_to(x, (count, len(y))) for x, y in zip(found, means.values(), strict=True)
        )
        return np.asarray(gaps @ np.hstack([np.zeros((count, 0)), *each]).T)

    def compact(self, span: slice) -> list[Array]:
        """For each expression, draws × patterns."""
        values, count = self._evaluate(self._inputs(span)), len(self.draws.numbers[span])
        return [np.broadcast_to(value, (count, value.shape[-1])) for value in values]

    def narrow(self, span: slice) -> list[Array]:
        """For each expression, draws × rows, or draws × 1 if it reads no row."""
        pools = [self._pools.get(expr, self._every) for expr in self._exprs]
        return [
            value if pool is self._every else value.take(pool.of_row, axis=1)
            for pool, value in zip(pools, self.compact(span), strict=True)
        ]

    def __call__(self, span: slice) -> list[Array]:
        """For each expression, draws × rows."""
        size = self.block.size
        return [x if x.shape[1] == size else x.repeat(size, axis=1) for x in self.narrow(span)]

    def everything(self) -> list[Array]:
        """For each expression, all the draws × rows."""
        spans = self.spans()
        parts = list(in_parallel(self, spans)) if len(spans) > 1 else [self(spans[0])]
        return [np.concatenate(own) for own in zip(*parts, strict=True)]


def evaluate(exprs: Sequence[Expr], block: RowValues, draws: Draws) -> list[Array]:
    """For each expression, draws × rows."""
    return Evaluation(exprs, block, draws).everything()


def replicate(
    distribution: Distribution, block: RowValues, draws: Draws, rng: np.random.Generator
) -> Array:
    """A new response for each draw and row. If it has several columns, they are the first axis."""
    value = lru_cache(16)(lambda expr: evaluate([expr], block, draws)[0])
    try:
        with np.errstate(all="ignore"):
            drawn = np.asarray(distribution.draw(rng, Values(value)), dtype=float)
        if np.isnan(drawn).any():
            raise ValueError("an argument is not a number")
    except ValueError as error:
        raise ModelError(
            f"the response cannot be drawn for some of these rows ({error}): a rate, a scale or a "
            "probability leaves its range there. Use a link that keeps it inside, such as log."
        ) from None
    return np.moveaxis(drawn, -1, 0) if distribution.columns() else drawn
