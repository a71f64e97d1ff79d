"""The NumPy lowering: evaluate expressions on arrays.

A value's last axis is its plate (of length 1 for a scalar). Any axes before it hold draws.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from suffice.expr.nodes import (
    ROWS,
    Call,
    Const,
    Data,
    Dot,
    Expr,
    Gather,
    Param,
    Scatter,
    Stack,
    Sum,
    walk,
)
from suffice.expr.operations import OPERATIONS
from suffice.expr.series import Order, Series
from suffice.expr.summation import summation

type Array = NDArray[Any]


def _summed(series: Series, order: Order, args: list[Array]) -> Array:
    """Each element leaves the loop when its own terms have died away."""
    loop, args = summation(series, (order,)), list(np.broadcast_arrays(*args))
    result, places = np.zeros(args[0].size), np.flatnonzero(args[0] > 0)
    known = {node: x.ravel()[places] for node, x in zip(loop.arguments, args, strict=True)}
    exprs = loop.start
    while len(places):
        state = Bindings({None: 1, ROWS: len(places)}).evaluate_all(exprs, known)
        state = [np.broadcast_to(x, len(places)) for x in state]
        known |= zip(loop.state, state, strict=True)
        if (done := state[0] == 0).any():
            final = {node: known[node][done] for node in loop.state}
            bindings = Bindings({None: 1, ROWS: int(done.sum())})
            result[places[done]] = bindings.evaluate(loop.results[0], final)
            places, known = places[~done], {node: x[~done] for node, x in known.items()}
        exprs = loop.following
    return result.reshape(args[0].shape)


@dataclass
class Bindings:
    """The size of each plate and the array behind each piece of known data."""

    sizes: dict[str | None, int] = field(default_factory=lambda: {None: 1})
    arrays: dict[Expr, Array] = field(default_factory=dict)
    meanings: dict[Expr, tuple[str, str]] = field(default_factory=dict)  # A name, and a sentence.
    # Whoever has many series to sum can give a quicker way, which takes time to compile.
    summing: Callable[[Series, Order, list[Array]], Array] = _summed

    def plate(self, name: str, size: int) -> str:
        """A new plate, whose name starts with `name`."""
        name = f"{name} #{len(self.sizes)}"
        self.sizes[name] = size
        return name

    def data(
        self, values: ArrayLike, plate: str | None = None, meaning: tuple[str, str] | None = None
    ) -> Data:
        """A node for these values: one per element of the plate, or the matrix of a Dot."""
        node = Data(f"#{len(self.arrays)}", plate, "real")
        if meaning:
            self.meanings[node] = meaning
        self.arrays[node] = np.atleast_1d(np.asarray(values, dtype=float))
        return node

    def spread(self, value: Expr, places: ArrayLike, plate: str | None) -> Expr:
        """A shorter vector at these places of a plate, with zeros elsewhere."""
        if plate is None or value.plate == plate:
            return value
        return Scatter(value, self.data(places, value.plate), plate)

    def spans(self, params: Sequence[Param]) -> dict[Param, slice]:
        """Where each lies, when they are laid end to end."""
        ends = accumulate((self.sizes[param.plate] for param in params), initial=0)
        return {param: slice(*pair) for param, pair in zip(params, pairwise(ends), strict=True)}

    def copy(self) -> "Bindings":
        return Bindings(dict(self.sizes), dict(self.arrays))

    def evaluate(self, root: Expr, values: Mapping[Any, Array] | None = None) -> Array:
        return self.evaluate_all([root], values)[0]

    def evaluate_all(
        self, roots: Iterable[Expr], values: Mapping[Any, Array] | None = None
    ) -> list[Array]:
        """The roots' values, given those of the parameters or of any other nodes."""
        roots, known = list(roots), {**self.arrays, **(values or {})}
        order = [node for node in walk(roots, known.__contains__) if node not in known]
        uses = Counter([*roots, *(arg for node in order for arg in node.args)])
        with np.errstate(all="ignore"):
            for node in order:
                known[node] = self._apply(node, [known[arg] for arg in node.args])
                for arg in node.args:  # Free each array after its last use.
                    uses[arg] -= 1
                    if not uses[arg]:
                        del known[arg]
        return [self._broadcast(known[root], root.plate) for root in roots]

    def _broadcast(self, value: Array, plate: str | None) -> Array:
        shape = (*value.shape[:-1], self.sizes[plate])
        return value if value.shape == shape else np.broadcast_to(value, shape)

    def _apply(self, node: Expr, args: list[Array]) -> Array:
        match node:
            case Const(value):
                return np.array([value], dtype=float)
            case Call(op) if (evaluate := OPERATIONS[op].evaluate) is not None:
                return np.asarray(evaluate(*args))
            case Call(op) if (definition := OPERATIONS[op].definition) is not None:
                # Stand-ins, since a definition may simplify past the arguments that are known.
                given = {Param(str(i), node.plate): arg for i, arg in enumerate(args)}
                return self.evaluate(definition(*given), given)
            case Call(op) if (series := OPERATIONS[op].series) is not None:
                return self.summing(series, OPERATIONS[op].order, args)
            case Gather(value):
                source = self._broadcast(args[0], value.plate)
                padded = np.concatenate([source, np.zeros((*source.shape[:-1], 1))], axis=-1)
                return np.take(padded, args[1].astype(np.intp), axis=-1)
            case Sum(over=over):
                return np.asarray(self._broadcast(args[0], over).sum(axis=-1, keepdims=True))
            case Scatter(index=index, into=into):
                source, size = self._broadcast(args[0], index.plate), self.sizes[into]
                rows = source.reshape(-1, source.shape[-1])
                slots = np.arange(len(rows))[:, None] * (size + 1) + args[1].astype(np.intp)
                sums = np.bincount(slots.ravel(), rows.ravel(), len(rows) * (size + 1))
                return sums.reshape(*source.shape[:-1], size + 1)[..., :size]
            case Stack():
                return np.concatenate(np.broadcast_arrays(*args), axis=-1)
            case Dot(matrix, _, over, _, transposed):
                weights = self.arrays[matrix]
                return np.asarray(
                    self._broadcast(args[0], over) @ (weights if transposed else weights.T)
                )
        raise KeyError(f"no value for {node!r}")
