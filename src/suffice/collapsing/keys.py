"""Which functions of the columns must be keys, and which follow from keys already chosen."""

from collections.abc import Collection, Iterable

from suffice.expr.nodes import Call, Const, Data, Expr, Text, walk
from suffice.expr.operations import OPERATIONS, kind_of

_MOST_SQL_NODES = 20_000
_MOST_SQL_DEPTH = 100


def is_op(node: Expr, op: str) -> bool:
    return isinstance(node, Call) and node.op == op


def spellable(*roots: Expr) -> bool:
    """Whether every engine has each of these operations."""
    return all(OPERATIONS[node.op].in_sql for node in walk(roots) if isinstance(node, Call))


def written_sizes(roots: Iterable[Expr]) -> dict[Expr, int]:
    """SQL has no shared subexpressions, so a chain of definitions can double at each step."""
    size: dict[Expr, int] = {}
    for node in walk(roots):
        size[node] = 1 + sum(size[arg] for arg in node.args)
    return size


def in_sql(expr: Expr) -> bool:
    """Whether every engine can compute this from a row."""
    size, depth = written_sizes([expr]), dict[Expr, int]()
    for node in size:
        if node.varies or (isinstance(node, Call) and not OPERATIONS[node.op].in_sql):
            return False
        depth[node] = 1 + max((depth[arg] for arg in node.args), default=0)
    return size[expr] <= _MOST_SQL_NODES and depth[expr] <= _MOST_SQL_DEPTH


def _coarse(node: Expr) -> bool:
    return isinstance(node, Call) and OPERATIONS[node.op].coarse and in_sql(node)


def totals_in(*roots: Expr) -> list[Expr]:
    """The summands of every total(...)."""
    return [node.args[0] for node in walk(roots) if is_op(node, "total")]


def factors_in(*roots: Expr) -> list[Expr]:
    return [value for node in walk(roots) if is_op(node, "position") for value in node.args[1:]]


def keys_in(*roots: Expr) -> list[Expr]:
    """What must be the same across a cell for these to be known from it, totals aside.

    A key is an expression where that takes few values, and otherwise a column.
    """
    factors = {value for value in factors_in(*roots) if in_sql(value)}

    def key(node: Expr) -> bool:
        return node.plate is not None and (
            isinstance(node, Data) or node in factors or _coarse(node)
        )

    return [node for node in walk(roots, lambda n: key(n) or is_op(n, "total")) if key(node)]


def _exact_in_floats(node: Call) -> bool:
    """Whole numbers past 2^53, such as ids, can be compared only by the engine."""
    if node.op not in ("eq", "lt", "le", "mod", "fmod"):
        return True
    constants = [arg.value for arg in node.args if isinstance(arg, Const)]
    if not all(kind_of(arg) == "integer" for arg in node.args):
        return True
    return node.op in ("eq", "lt", "le") and any(abs(value) < 2**53 for value in constants)


def is_given(keys: Collection[Expr], expr: Expr) -> bool:
    """Whether it is one of the keys, of any kind, or follows from them."""
    return expr in keys or follows_from(keys, expr)


def follows_from(keys: Collection[Expr], expr: Expr) -> bool:
    """Whether NumPy can compute this from the keys."""
    for node in walk([expr], lambda n: n in keys or is_op(n, "position")):
        if node in keys:
            if kind_of(node) in ("text", "date"):
                return False
        elif isinstance(node, Data | Text) or (
            isinstance(node, Call)
            and node.op != "position"
            and not (OPERATIONS[node.op].on_floats and _exact_in_floats(node))
        ):
            return False
    return True
