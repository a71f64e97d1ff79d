"""The average derivative of the expected response in one column."""

import pandas as pd

from suffice.analysis.estimates.averaging import Averaging
from suffice.analysis.estimates.questions import Question
from suffice.errors import ModelError
from suffice.expr import functions as f
from suffice.expr.derivatives import differentiable, gradient
from suffice.expr.nodes import ROWS, ZERO, Call, Expr, Gather, Param, columns_of
from suffice.expr.operations import OPERATIONS
from suffice.expr.products import set_apart
from suffice.expr.rewrites import transform
from suffice.expr.separation import reading


def _derivative(expr: Expr, variable: Expr) -> Expr:
    """Whatever only steps with the variable, as a level or a band of it does, is held as it is."""
    slot, (column,) = Param("the variable", ROWS), columns_of(variable)
    moving = reading(expr, [column])

    def hold(node: Expr) -> Expr | None:
        if node is variable or node not in moving:
            return slot if node is variable else node
        operation = OPERATIONS[node.op] if isinstance(node, Call) else None
        steps = not (operation and operation.on_floats) or operation.kind == "boolean"
        return node if steps or isinstance(node, Gather) else None

    (slope,) = gradient(differentiable(transform([expr], hold))[0], [slot])
    return transform([slope], lambda node: variable if node is slot else None)[0]


def derivative(expr: Expr, variable: Expr) -> Expr:
    """A linear predictor's slope stays a sum of products, which is quick to evaluate."""
    (outer,), sums = set_apart([expr])
    slope = _derivative(outer, variable)
    inner = {n: f.add_all(k * _derivative(x, variable) for k, x in own) for n, own in sums.items()}
    if moving := [node for node in inner if inner[node] is not ZERO]:
        for node, factor in zip(moving, gradient(differentiable([outer])[0], moving), strict=True):
            slope += factor * inner[node]
    whole = {node: f.add_all(k * x for k, x in terms) for node, terms in sums.items()}
    return transform([slope], whole.get)[0]


def slopes(question: Question, name: str) -> pd.DataFrame:
    column = question.predictor(name)
    variable = f.call("days", column) if column.kind == "date" else column
    try:
        exprs = [derivative(expr, variable) for expr in question.expected.exprs]
    except NotImplementedError:
        exprs = []
    if column.kind in ("text", "boolean") or all(expr is ZERO for expr in exprs):
        raise ModelError(
            f'the expected response has no slope in "{name}" that can be taken: it is not a smooth '
            f'function of it. Compare its values instead, with contrast("{name}").'
        )
    return question.table(Averaging(question.sums(exprs), question.draws).averages(), name)
