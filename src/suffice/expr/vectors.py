"""Many scalar parameters as one vector, so that code does not grow with their number."""

from collections.abc import Sequence
from itertools import groupby

import numpy as np

from suffice.expr import functions as f
from suffice.expr.arrays import Bindings
from suffice.expr.nodes import Call, Expr, Gather, Param, Stack, Sum, const
from suffice.expr.products import MANY_TERMS
from suffice.expr.rewrites import transform


def _signed_addends(expr: Expr) -> list[tuple[int, Expr]]:
    found, pending = [], [(1, expr)]
    while pending:
        match pending.pop():
            case sign, Call("add" | "sub" as op, (a, b)):
                pending += [(sign if op == "add" else -sign, b), (sign, a)]
            case addend:
                found.append(addend)
    return found


def _joined(
    roots: Sequence[Expr], run: Sequence[Param], vector: Param, bindings: Bindings
) -> list[Expr]:
    places: dict[Expr, int] = {node: k for k, node in enumerate(run)}

    def weighted_sum(node: Expr) -> Expr | None:
        weights, rest = np.zeros(len(run)), []
        for sign, addend in (addends := _signed_addends(node)):
            match addend:
                case Call("mul", (k, own)) if own in places and not k.varies:
                    weights[places[own]] += sign * bindings.evaluate(k).item()
                case _:
                    rest.append(sign * addend)
        if len(addends) - len(rest) < MANY_TERMS:
            return None
        total = Sum(bindings.data(weights, vector.plate) * vector, str(vector.plate))
        return total + f.add_all(transform(rest, replace))

    def lookup(node: Stack) -> Expr:
        index = bindings.data([places.get(x, len(run)) for x in node.args], node.into)
        found = Gather(vector, index)
        if not (others := [k for k, x in enumerate(node.args) if x not in places]):
            return found
        rest = transform([node.args[k] for k in others], replace)
        own = Stack(tuple(rest), bindings.plate("others", len(rest)))
        return found + bindings.spread(own, others, node.into)

    def replace(node: Expr) -> Expr | None:
        match node:
            case Param() if node in places:
                return Gather(vector, const(places[node]))
            case Call("add" | "sub") if node.varies and node.plate is None:
                return weighted_sum(node)
            case Stack(elements) if sum(x in places for x in elements) >= MANY_TERMS:
                return lookup(node)
        return None

    return transform(roots, replace)


def with_vectors(
    roots: Sequence[Expr], params: Sequence[Param], bindings: Bindings
) -> tuple[list[Expr], list[Param]]:
    """The same values, by parameters that lie end to end as these do. It adds to the bindings."""
    roots, joined = list(roots), list[Param]()
    for scalar, members in groupby(params, lambda param: param.plate is None):
        if len(run := list(members)) >= MANY_TERMS and scalar:
            vector = Param(f"{run[0].name} and after", bindings.plate("scalars", len(run)))
            roots, run = _joined(roots, run, vector, bindings), [vector]
        joined += run
    return roots, joined
