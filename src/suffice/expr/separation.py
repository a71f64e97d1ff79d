"""Pull what the data say apart from what the parameters say, which is what lets rows be summed."""

import math
from collections.abc import Callable, Collection, Iterable, Set
from itertools import product

from suffice.expr import functions as f
from suffice.expr.nodes import ONE, ROWS, ZERO, Call, Const, Expr, Scatter, Sum, params_of, walk
from suffice.expr.operations import OPERATIONS
from suffice.expr.rewrites import bare, transform

_RING = ("add", "sub", "neg", "mul")
_MOST_PRODUCTS = 64  # A product of sums is multiplied out only up to this many terms.


def is_row_data(expr: Expr) -> bool:
    return expr.plate == ROWS and not expr.varies


def _outside(expr: Expr, *ops: str) -> bool:
    return not (expr.varies and isinstance(expr, Call) and expr.op in ops)


def split_sum(expr: Expr) -> tuple[Expr, Expr]:
    """(data, rest) with expr = data + rest, where data reads columns and no parameter."""
    parts: dict[Expr, tuple[Expr, Expr]] = {}
    for node in walk([expr], lambda n: _outside(n, "add", "sub", "neg")):
        if isinstance(node, Call) and not _outside(node, "add", "sub", "neg"):
            data, rest = zip(*(parts[arg] for arg in node.args), strict=True)
            parts[node] = f.call(node.op, *data), f.call(node.op, *rest)
        else:
            parts[node] = (node, ZERO) if is_row_data(node) else (ZERO, node)
    return parts[expr]


def _exponential(data: Expr) -> Expr:
    match data:
        case Call("log", (x,)):
            return x
        case Call("add", (a, b)):
            return _exponential(a) * _exponential(b)
    return f.exp(data)


def split_product(expr: Expr) -> tuple[Expr, Expr]:
    """(data, rest) with expr = data * rest: an exposure, whether a factor or an offset."""
    parts: dict[Expr, tuple[Expr, Expr]] = {}
    for node in walk([expr], lambda n: _outside(n, "mul", "div")):
        match node:
            case _ if is_row_data(node):
                parts[node] = node, ONE
            case Call("mul" | "div" as op, (a, b)) if node.varies:
                data, rest = zip(parts[a], parts[b], strict=True)
                parts[node] = f.call(op, *data), f.call(op, *rest)
            case Call("exp", (power,)):
                offset, predictor = split_sum(power)
                parts[node] = _exponential(offset), f.exp(predictor)
            case _:
                parts[node] = ONE, node
    return parts[expr]


def _is_worth_multiplying(left: int, right: int) -> bool:
    return left * right <= max(_MOST_PRODUCTS, left, right)


def expanded[K](
    expr: Expr,
    is_mixed: Callable[[Expr], bool],
    terms_of: Callable[[Expr], Iterable[tuple[K, Expr]]],
    times: Callable[[K, K], K],
) -> dict[K, Expr]:
    """{monomial: coefficient} with expr = Σ monomial * coefficient.

    Sums and products are multiplied out where they are mixed. `terms_of` expands any other node.
    """

    def is_leaf(node: Expr) -> bool:
        return not (isinstance(node, Call) and node.op in _RING and is_mixed(node))

    forms: dict[Expr, dict[K, Expr]] = {}
    for node in walk([expr], is_leaf):
        terms: Iterable[tuple[K, Expr]]
        match node:
            case Call(op, args) if (own := OPERATIONS[op]).linear and is_mixed(node):
                assert own.partials is not None
                parts = zip(args[1:], own.partials(node, *args)[1:], strict=True)
                opened = f.add_all(arg * slope for arg, slope in parts)
                terms = expanded(opened, is_mixed, terms_of, times).items()
            case _ if is_leaf(node):
                terms = terms_of(node)
            case Call("add", (a, b)):
                terms = [*forms[a].items(), *forms[b].items()]
            case Call("sub", (a, b)):
                terms = [*forms[a].items(), *((t, -c) for t, c in forms[b].items())]
            case Call("neg", (a,)):
                terms = [(t, -c) for t, c in forms[a].items()]
            case Call("mul", (a, b)) if _is_worth_multiplying(len(forms[a]), len(forms[b])):
                pairs = product(forms[a].items(), forms[b].items())
                terms = [(times(s, t), c * d) for (s, c), (t, d) in pairs]
            case _:
                terms = terms_of(node)
        form = forms[node] = {}
        for monomial, coefficient in terms:
            form[monomial] = form.get(monomial, ZERO) + coefficient
    return forms[expr]


def reads_both(expr: Expr) -> bool:
    """Whether it reads a column and a parameter."""
    return expr.plate == ROWS and expr.varies


def linear_terms(expr: Expr) -> dict[Expr, Expr]:
    """{term: coefficient} with expr = Σ term * coefficient, each term ONE or a function of columns.

    A column stays inside a coefficient only where it cannot be parted from a parameter.
    """

    def terms_of(node: Expr) -> list[tuple[Expr, Expr]]:
        match node:
            case Call("div", (a, b)) if reads_both(node):
                data, rest = split_product(b)
                return [(bare(t / data), c / rest) for t, c in linear_terms(a).items()]
        return [(bare(node), ONE) if is_row_data(node) else (ONE, node)]

    return expanded(expr, reads_both, terms_of, lambda s, t: bare(s * t))


def without_constants(expr: Expr) -> Expr:
    """A log density less its addends that read no parameter, which would only add rounding.

    Products are left whole: a constant inside one is there to keep it small.
    """
    kept: dict[Expr, Expr] = {}
    for node in walk([expr], lambda n: not isinstance(n, Sum) and _outside(n, "add", "sub", "neg")):
        match node:
            case _ if not node.varies:
                kept[node] = ZERO
            case Call("add" | "sub" | "neg" as op):
                kept[node] = f.call(op, *(kept[arg] for arg in node.args))
            case Sum(value, over):
                kept[node] = Sum(kept[value], over)
            case _:
                kept[node] = node
    return kept[expr]


def reading(expr: Expr, inputs: Iterable[Expr]) -> set[Expr]:
    """The inputs, and each part of the expression that reads one."""
    found = set(inputs)
    for node in walk([expr]):
        if not found.isdisjoint(node.args):
            found.add(node)
    return found


def split_reading(expr: Expr, inputs: Set[Expr]) -> tuple[Expr, Expr]:
    """(moving, rest) with expr = moving + rest, where the rest reads none of the inputs."""
    parts: dict[Expr, tuple[Expr, Expr]] = {}
    for node in walk([expr]):
        if node not in inputs and parts.keys().isdisjoint(node.args):
            continue
        sides = list(zip(*(parts.get(arg, (ZERO, arg)) for arg in node.args), strict=True))
        match node:
            case Call("add" | "sub" | "neg" as op):
                moving, rest = (f.call(op, *own) for own in sides)
            case Call("mul" | "times" as op, (a, b)) if a not in parts or b not in parts:
                moving, rest = (
                    f.call(op, x if a in parts else a, y if b in parts else b) for x, y in sides
                )
            case Call("where", (test, _, _)) if test not in parts:
                moving, rest = (f.where(test, a, b) for _, a, b in sides)
            case Scatter(_, index, into):
                moving, rest = (Scatter(value, index, into) for value, _ in sides)
            case _:
                moving, rest = node, ZERO
        parts[node] = moving, rest
    return parts.get(expr, (ZERO, expr))


def is_linear(expr: Expr) -> bool:
    """Whether the expression is affine in the parameters."""
    return degree(expr, set(params_of(expr))) <= 1


def divided(value: Expr, divisor: Expr) -> Expr:
    """value / divisor, as one exponential if the value is one, so that its logarithm is exact."""
    match value:
        case Call("exp", (power,)):
            return f.exp(power - f.log(divisor))
        case Const(0):
            return ZERO
    return value * (1 / divisor)


def degree(expr: Expr, inputs: Collection[Expr]) -> float:
    """As a polynomial in the inputs. It is infinite if the expression is not plainly one."""
    found: dict[Expr, float] = {}
    for node in walk([expr]):
        own = [found[arg] for arg in node.args]
        match node:
            case Call("mul" | "times"):
                found[node] = sum(own)
            case Call("add" | "sub" | "neg"):
                found[node] = max(own)
            case Call("div" | "where" as op):
                found[node] = math.inf if own[op == "div"] else max(own)
            case Call():
                found[node] = math.inf if any(own) else 0
            case _:
                found[node] = 1 if node in inputs else max(own, default=0)
    return found[expr]


def summed_beforehand(expr: Expr) -> Expr:
    """Where a scatter is of data times scalars, the scalars times scatters of the data alone."""

    def is_mixed(node: Expr) -> bool:
        return node.varies and node.plate is not None

    def terms_of(node: Expr) -> list[tuple[Expr, Expr]]:
        match node:
            case Call("div", (a, b)) if is_mixed(node) and b.plate is None:
                return [(term, k / b) for term, k in form(a).items()]
        return [(ONE, node) if node.plate is None else (node, ONE)]

    def form(value: Expr) -> dict[Expr, Expr]:
        return expanded(value, is_mixed, terms_of, lambda s, t: s * t)

    def replace(node: Expr) -> Expr | None:
        if isinstance(node, Scatter) and node.varies:
            terms = form(node.value)
            if not any(term.varies for term in terms):
                return f.add_all(k * Scatter(t, node.index, node.into) for t, k in terms.items())
        return None

    return transform([expr], replace)[0]
