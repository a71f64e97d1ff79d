"""Evaluate expressions at many draws: their products and lookups in NumPy, and the rest natively.

NumPy would write out an array for each of the dozens of operations that a density takes.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial

import numpy as np

from suffice.compile.instructions import PRIMITIVES
from suffice.compile.kernel import Function
from suffice.expr.arrays import Array, Bindings
from suffice.expr.nodes import ROWS, Call, Const, Expr, Param, walk
from suffice.expr.operations import OPERATIONS

type Evaluator = Callable[[Mapping[Expr, Array]], list[Array]]

_LINEAR = "add", "sub", "neg", "mul"
_FEWEST_OPERATIONS = 4  # Fewer would not repay the copying of their inputs.
_WORTH_COMPILING = 2e8  # Operations × values.


def _is_native(node: Expr, plate: str | None) -> bool:
    if not (isinstance(node, Call) and node.varies and node.plate == plate):
        return False
    return node.op in PRIMITIVES or OPERATIONS[node.op].definition is not None


@lru_cache(maxsize=16)
def _function(results: tuple[Expr, ...], inputs: tuple[Param, ...], size: int) -> Function:
    return Function(inputs, [(x, ROWS) for x in results], Bindings({None: 1, ROWS: size}))


def evaluator(roots: Sequence[Expr], bindings: Bindings, draws: int) -> Evaluator:
    """It gives what `evaluate_all` would, for some of so many draws at a time."""
    plate = max((root.plate for root in roots), key=bindings.sizes.__getitem__, default=None)
    size, inside = bindings.sizes[plate], dict[Expr, Expr]()
    inputs: dict[Expr, Param] = {}  # Their names follow their order, so that kernels are shared.

    def argument(node: Expr) -> Expr:
        if isinstance(node, Const) or node in inside:
            return inside.get(node, node)
        return inputs.setdefault(node, Param(f"input #{len(inputs)}", node.plate and ROWS))

    for node in walk(roots, lambda n: not _is_native(n, plate)):
        if not (isinstance(node, Call) and _is_native(node, plate)):
            continue
        if node.op not in _LINEAR or not inside.keys().isdisjoint(node.args):
            inside[node] = Call(node.op, tuple(map(argument, node.args)))
    work = len(inside) * size * draws
    if plate is None or len(inside) < _FEWEST_OPERATIONS or work < _WORTH_COMPILING:
        return partial(bindings.evaluate_all, roots)
    fused, others = ([x for x in roots if (x in inside) == kind] for kind in (True, False))
    function = _function(tuple(inside[x] for x in fused), tuple(inputs.values()), size)

    def evaluate(known: Mapping[Expr, Array]) -> list[Array]:
        values = bindings.evaluate_all([*inputs, *others], known)
        results = np.split(function(*values[: len(inputs)]), len(fused), axis=-1)
        found = dict(zip([*fused, *others], [*results, *values[len(inputs) :]], strict=True))
        return [found[root] for root in roots]

    return evaluate
