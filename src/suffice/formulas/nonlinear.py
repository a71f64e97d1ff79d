"""A right-hand side that is an expression, in columns and in parameters that have formulas."""

from collections.abc import Mapping
from dataclasses import replace

from suffice.expr.nodes import ZERO, Call, Expr, const, walk
from suffice.expr.operations import OPERATIONS
from suffice.expr.separation import is_row_data
from suffice.families.registry import Argument
from suffice.formulas.builder import Builder
from suffice.formulas.priors.defaults import Side
from suffice.formulas.right_side import predictor
from suffice.formulas.variables import defined
from suffice.language.syntax import Node
from suffice.model.predictors import Predictor

HINT = (
    "For a non-linear model, pass nl=True and a formula for each parameter, as in "
    'nl=True, {}="~ 1".'
)


def looks_nonlinear(side: Node, name: str) -> bool:
    """Whether the name stands in arithmetic that terms seldom have."""
    parts = [part for part in side.walk() if part.kind in ("call", "binary")]
    products = [part for part in parts if part.value in ("*", "/", "^") and name in part.names()]
    unusual = ("/", "^", "exp", "log", "inv_logit", "plogis", "sqrt")
    return bool(products) and any(part.value in unusual for part in parts)


def nonlinear(
    builder: Builder, side: Side, node: Node, parameters: Mapping[str, Node | float]
) -> list[Predictor]:
    """The expression's predictor, and then its parameters'."""
    predictors, values = [], dict[str, Expr]()
    for name, given in parameters.items():
        if isinstance(given, Node):
            own = replace(side, argument=Argument(name, ("identity",)), nonlinear=True)
            predictors.append(predictor(builder, replace(own, link="identity"), given))
        values[name] = predictors[-1].value if isinstance(given, Node) else const(given)
    form, inner = replace(builder.scope, parameters=values).number(node), set(values.values())
    for part in walk([form], lambda n: n in inner or not n.varies):
        if is_row_data(part) and part not in inner:
            builder.require(part)
            builder.checks.append(defined(part))
        elif isinstance(part, Call) and part.varies and not OPERATIONS[part.op].on_floats:
            raise node.error("only arithmetic and smooth functions can take a parameter.")
    return [Predictor(side.argument.name, side.link, (), ZERO, form=form), *predictors]
