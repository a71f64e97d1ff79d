"""Long sums of products as one Dot, so that code grows with the sums and not with their terms."""

from collections import Counter
from collections.abc import Callable, Container, Sequence

import numpy as np

from suffice.expr import functions as f
from suffice.expr.arrays import Array, Bindings
from suffice.expr.nodes import ONE, ROWS, Call, Dot, Expr, Param, Stack, walk
from suffice.expr.rewrites import transform

type Terms = Sequence[tuple[Expr, Expr]]  # Each a scalar, and the data that it multiplies.

MANY_TERMS = 16
_SEVERAL_TERMS = 4  # NumPy gains from a product sooner than the kernel does.


def addends(expr: Expr, whole: Container[Expr] = ()) -> list[Expr]:
    """Of a value on a plate. A scalar that multiplies a sum is multiplied in.

    Any part that is among the `whole` is not taken apart.
    """
    found, pending = [], [(expr, ONE)]
    while pending:
        match pending.pop():
            case node, k if node is not expr and node in whole:
                found.append(k * node)
            case Call("add" | "sub" as op, (a, b)) as node, k if node.plate and node.varies:
                pending += [(b, k if op == "add" else -k), (a, k)]
            case Call("neg", (a,)) as node, k if node.plate:
                pending.append((a, -k))
            case Call("mul", (a, b)), k if bool(a.plate) != bool(b.plate):
                pending.append((a, k * b) if a.plate else (b, k * a))
            case node, k:
                found.append(k * node)
    return found


def _is_sum(node: Expr) -> bool:
    return bool(node.plate and node.varies and isinstance(node, Call) and node.op in ("add", "sub"))


def with_sums(
    exprs: Sequence[Expr], least: int, stand_in: Callable[[Terms, str], Expr]
) -> list[Expr]:
    """Each sum of so many scalars times data becomes what `stand_in` makes of it and its plate.

    A sum that is read more than once, as an ordinal model's predictor is, stays one sum.
    """
    uses = Counter(arg for node in walk(exprs, lambda n: not n.varies) for arg in node.args)
    shared = {n for n, count in uses.items() if count > 1 and _is_sum(n)}

    def replace(node: Expr) -> Expr | None:
        if not _is_sum(node):
            return None
        terms, rest = [], []
        for addend in addends(node, shared):
            match addend:
                case Call("mul", (Call("neg", (k,)), column)) if (
                    not k.plate and column.plate and not column.varies
                ):
                    terms.append((k, -column))  # So that the scalars can be one vector.
                case Call("mul", (k, column)) if column.plate and not (k.plate or column.varies):
                    terms.append((k, column))
                case _:
                    rest.append(addend)
        if len(terms) < least:
            return None
        return stand_in(terms, str(node.plate)) + f.add_all(transform(rest, replace))

    return transform(exprs, replace)


def set_apart(exprs: Sequence[Expr]) -> tuple[list[Expr], dict[Expr, Terms]]:
    """With a parameter in place of each such sum on the rows, and the terms of each."""
    sums: dict[tuple[tuple[Expr, Expr], ...], Expr] = {}

    def stand_in(terms: Terms, plate: str) -> Expr:
        if plate != ROWS:
            return f.add_all(k * column for k, column in terms)
        return sums.setdefault(tuple(terms), Param(f"sum of products #{len(sums)}", plate))

    return with_sums(exprs, _SEVERAL_TERMS, stand_in), {node: own for own, node in sums.items()}


def as_dot(terms: Terms, columns: Sequence[Array], into: str, bindings: Bindings) -> Expr:
    plate = bindings.plate("terms", len(terms))
    scalars = Stack(tuple(k for k, _ in terms), plate)
    return Dot(bindings.data(np.stack(columns, axis=1)), scalars, plate, into, False)


def with_products(expr: Expr, bindings: Bindings) -> Expr:
    """The same value. Its data must be bound, and the matrices are added to the bindings."""

    def stand_in(terms: Terms, plate: str) -> Expr:
        return as_dot(terms, bindings.evaluate_all([x for _, x in terms]), plate, bindings)

    return with_sums([expr], MANY_TERMS, stand_in)[0]
