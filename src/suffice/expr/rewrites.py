"""Build expressions, simplifying as they are built, and rebuild them with parts replaced.

The rules keep links stable: log(exp(a)) is a, and log(1 - sigmoid(a)) never forms the difference.
"""

from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache

import numpy as np

from suffice.expr.nodes import (
    FALSE,
    ONE,
    TRUE,
    ZERO,
    Call,
    Const,
    Dot,
    Expr,
    Gather,
    Operand,
    Scatter,
    Stack,
    Sum,
    Text,
    const,
    walk,
)
from suffice.expr.operations import OPERATIONS, kind_of


@lru_cache(maxsize=2**15, typed=True)  # A wide model builds the same sums at several stages.
def call(op: str, *operands: Operand) -> Expr:
    """The operation, or something simpler with the same value. A number stays a number."""
    operation, args = OPERATIONS[op], tuple(map(const, operands))
    numbers = [np.float64(arg.value) for arg in args if isinstance(arg, Const)]
    if operation.evaluate is not None and len(numbers) == len(args):
        with np.errstate(all="ignore"):
            return const(float(operation.evaluate(*numbers)))
    if op not in _CHOOSING:
        args = tuple(map(bare, args))
    simpler = _RULES[op](op, *args) if op in _RULES else None
    if simpler is None:
        return Call(op, args)
    if kind_of(simpler) == "boolean" and operation.kind == "real" and op not in _CHOOSING:
        return Call("number", (simpler,))
    return simpler


def bare(expr: Expr) -> Expr:
    """Without the mark that makes a truth value a number, which no sum or product needs."""
    return expr.args[0] if isinstance(expr, Call) and expr.op == "number" else expr


def _unary(op: str, x: Expr) -> Expr | None:
    match op, x:
        case "number", _:
            return x
        case "neg", Call("neg", (a,)):
            return a
        case "abs", Call("neg", (a,)):
            return call("abs", a)
        case "total", Const(0):
            return ZERO
        case "log", Call("exp", (a,)):
            return a
        case "log", Call("sigmoid", (a,)):
            return -call("softplus", -a)
        case "log", Call("ndtr", (a,)):
            return call("log_ndtr", a)
        case "log", Call("mul", (a, b)) if _positive(a) or _positive(b):
            return call("log", a) + call("log", b)
        case "log", Call("div", (a, b)) if _positive(a) or _positive(b):
            return call("log", a) - call("log", b)
        case "log", Call("sub", (Const(1), a)):
            return call("log1p", -a)
        case "not", Call("not", (a,)) if kind_of(a) == "boolean":
            return a
        case "floor" | "ceil" | "round" | "trunc", _ if kind_of(x) == "integer":
            return x
    return None


def _positive(x: Expr) -> bool:
    return x.varies and isinstance(x, Call) and x.op in ("exp", "sigmoid", "ndtr")


def _additive(op: str, a: Expr, b: Expr) -> Expr | None:
    match op, a, b:
        case "add", Const(0), _:
            return b
        case _, _, Const(0):
            return a
        case "sub", Const(0), _:
            return -b
        case _, _, Call("neg", (x,)):
            return a - x if op == "add" else a + x
        case "sub", Const(1), Call("sigmoid" | "ndtr" as cdf, (x,)):
            return call(cdf, -x)
        case "sub", Const(1), Call("sub", (Const(1), x)):
            return x
        case "sub", Const(1), Call("exp", (x,)):
            return -call("expm1", x)
        case "sub", Call("exp", (x,)), Const(1):
            return call("expm1", x)
        case "add", _, Call("sub", (whole, part)) if part is a:
            return whole
        case "add", Const(1), Call("expm1", (x,)):
            return call("exp", x)
    return None


def _multiplicative(op: str, a: Expr, b: Expr) -> Expr | None:
    match op, a, b:
        case "mul" | "times", Const(1), _:
            return b
        case "mul" | "div" | "pow", _, Const(1):
            return a
        case "mul" | "times" | "div" | "xlogy", Const(0), _:
            return ZERO
        case ("mul" | "times", _, Const(0)) | ("xlogy", _, Const(1)):
            return ZERO
        case "mul", Const(-1), _:
            return -b
        case "mul", _, Const(-1):
            return -a
        case ("times", Const(), _) | ("times", _, Const(1 | -1)):
            return a * b
        case "pow", _, Const(0):
            return ONE
        case "pow", _, Const(2 | 3 | 4 as power):
            return a ** (power - 1) * a  # DuckDB's pow is seven times slower than products.
        case "xlogy", _, _ if _positive(b):
            return a * call("log", b)
    return None


def _symmetric(op: str, a: Expr, b: Expr) -> Expr | None:
    for x, y in (a, b), (b, a):
        match op, x:
            case "and", Const(test) if kind_of(y) == "boolean":
                return y if test else FALSE
            case "or", Const(test) if kind_of(y) == "boolean":
                return TRUE if test else y
            case "and" | "or", _ if x is y and kind_of(y) == "boolean":
                return y
            case "logaddexp", Const(least) if least == -np.inf:
                return y
    return None


def _where(_: str, test: Expr, a: Expr, b: Expr) -> Expr | None:
    if isinstance(test, Const):
        chosen = a if test.value else b
        return chosen if kind_of(a) == kind_of(b) else call("number", chosen)
    return a if a is b else None


def _of_text(op: str, x: Expr, *others: Expr) -> Expr | None:
    if not all(isinstance(arg, Text) for arg in (x, *others)):
        return None
    if op == "missing":
        return FALSE
    if op in ("eq", "in"):
        return const(x in others)
    a, b = (arg.value for arg in (x, *others) if isinstance(arg, Text))
    return const(a < b if op == "lt" else a <= b)


_GROUPS: dict[tuple[str, ...], Callable[..., Expr | None]] = {
    ("number", "neg", "abs", "total", "log", "not", "floor", "ceil", "round", "trunc"): _unary,
    ("add", "sub"): _additive,
    ("mul", "div", "pow", "times", "xlogy"): _multiplicative,
    ("and", "or", "logaddexp"): _symmetric,
    ("where",): _where,
    ("eq", "lt", "le", "in", "missing"): _of_text,
}
_CHOOSING = ("where", "coalesce", "masked", "position")  # Their arguments' kinds matter.
_RULES = {op: rule for ops, rule in _GROUPS.items() for op in ops}


def rebuild(node: Expr, args: tuple[Expr, ...]) -> Expr:
    """The same node over other arguments."""
    if args == node.args:
        return node
    match node:
        case Call(op):
            return call(op, *args)
        case Gather():
            return Gather(*args) if args[0].plate else args[0]
        case Sum(over=over):
            return ZERO if args[0] is ZERO else Sum(args[0], over)
        case Scatter(into=into):
            return Scatter(args[0], args[1], into)
        case Stack(into=into):
            return Stack(args, into)
        case Dot(matrix, _, over, into, transposed, symmetric):
            return Dot(matrix, args[0], over, into, transposed, symmetric)
    return node


def transform(roots: Iterable[Expr], replace: Callable[[Expr], Expr | None]) -> list[Expr]:
    """Swap in `replace(node)` for each outermost node that has a replacement."""
    roots = list(roots)
    done: dict[Expr, Expr] = {}

    def replaced(node: Expr) -> bool:
        if (replacement := replace(node)) is not None:
            done[node] = replacement
        return replacement is not None

    for node in walk(roots, replaced):
        if node not in done:
            done[node] = rebuild(node, tuple(done[arg] for arg in node.args))
    return [done[root] for root in roots]


def substitute(root: Expr, replacements: Mapping[Expr, Expr]) -> Expr:
    return transform([root], replacements.get)[0]


def expand(roots: Iterable[Expr], wanted: Callable[[Call], bool]) -> list[Expr]:
    """Write out the definition of each wanted operation, and of those that it brings in."""
    roots = list(roots)
    done: dict[Expr, Expr] = {}
    stack = list(roots)
    while stack:
        node = stack[-1]
        definition = OPERATIONS[node.op].definition if isinstance(node, Call) else None
        opened = definition and isinstance(node, Call) and wanted(node) and definition(*node.args)
        if pending := [n for n in ((opened,) if opened else node.args) if n not in done]:
            stack.extend(pending)
            continue
        done[node] = (
            done[opened] if opened else unsimplified(node, tuple(done[a] for a in node.args))
        )
        stack.pop()
    return [done[root] for root in roots]


def unsimplified(node: Expr, args: tuple[Expr, ...]) -> Expr:
    """As `rebuild`, which could bring back an operation that has just been expanded."""
    return Call(node.op, args) if isinstance(node, Call) else rebuild(node, args)
