"""A right-hand side as a predictor: each of its terms goes to the code for its kind."""

from collections.abc import Sequence
from dataclasses import replace

from suffice.expr import functions as f
from suffice.formulas.algebra import Expander
from suffice.formulas.builder import SPECIAL_GROUPINGS, SPECIAL_TERMS, Builder
from suffice.formulas.priors.defaults import Side
from suffice.formulas.terms.fixed import fixed_effects
from suffice.formulas.terms.group import group_effects
from suffice.formulas.terms.monotonic import monotonic
from suffice.formulas.variables import read_variable
from suffice.language.syntax import Node
from suffice.model.predictors import Parameter, Predictor


def predictor(
    builder: Builder, side: Side, node: Node, thresholds: Sequence[Parameter] = ()
) -> Predictor:
    expansion = Expander(builder.others)
    terms = expansion.expand(node)
    if thresholds and terms.intercept is False:
        raise node.error("the thresholds of an ordinal model are its intercepts. Remove the 0.")
    special = expansion.alone(terms, *SPECIAL_TERMS)
    ordinal = {key for key, x in expansion.variables.items() if x.calls("mo")}
    crossed = [p for p in terms.products if len(p) > 1 and len(p & ordinal) == 1]
    plain = replace(terms, products=[p for p in terms.products if p not in (*special, *crossed)])
    blocks = fixed_effects(builder, side, expansion, plain, list(thresholds))
    for call in special.values():
        blocks = blocks + SPECIAL_TERMS[call.value](builder, side, call)
    for keys in expansion.ordered(replace(terms, products=crossed)):
        nodes = {key: expansion.variables[key] for key in keys}
        name = ":".join(x.label for x in nodes.values())
        (call,) = (nodes[k] for k in keys if k in ordinal)
        contrasts = {key: frozenset(keys) - {key} in terms.products for key in keys}
        others = [
            (builder.use(read_variable(builder.scope, x)), contrasts[key])
            for key, x in nodes.items()
            if x is not call
        ]
        blocks = blocks + monotonic(builder, side, call, name, others)
    for bar in terms.bars:
        right = bar.children[1]
        kind = SPECIAL_GROUPINGS.get(right.value) if right.kind == "call" else None
        if (own := kind and kind(builder, side, right)) and bar.children[0].label != "1":
            raise bar.error(f"only an intercept can vary so. Write (1 | {right.label}).")
        blocks = blocks + (own or group_effects(builder, side, bar))
    offset = f.add_all(map(builder.number, terms.offsets))
    return Predictor(side.argument.name, side.link, tuple(blocks), offset, side.category)
