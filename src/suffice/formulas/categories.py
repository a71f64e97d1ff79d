"""The predictors of a response in categories: one for each, or one with thresholds between them."""

from collections.abc import Callable
from dataclasses import replace

from suffice.expr.nodes import ZERO, Expr
from suffice.families.distribution import Distribution
from suffice.families.links import LINKS
from suffice.formulas.builder import Builder
from suffice.formulas.priors.defaults import of_response
from suffice.formulas.response import Response
from suffice.formulas.right_side import predictor
from suffice.formulas.terms.category_specific import SPECIFIC
from suffice.language.syntax import Node
from suffice.model.predictors import Predictor


def in_categories(
    builder: Builder, outcome: Response, node: Node, link: str
) -> tuple[list[Predictor], Callable[..., Distribution]]:
    """The mean's predictors, and the law given the family's other arguments by name."""
    family, labels = outcome.family, outcome.categories or outcome.columns
    mean = family.arguments[0]
    if family.thresholds is None:
        each = [predictor(builder, builder.side(mean, link, label), node) for label in labels[1:]]
        counts = {"counts": outcome.counts} if outcome.counts else {}
        logits = [ZERO, *(own.value for own in each)]
        return each, lambda **others: family.build(logits, **counts, **others)
    if family.thresholds.ordered:
        for call in (x for x in node.walk() if x.calls(SPECIFIC)):
            raise call.error(
                f"{call.label} would let the thresholds of {family.name} cross, and some "
                'probabilities go below 0. Use family="sratio", "cratio" or "acat".'
            )
    places = [str(k) for k in range(len(labels) - 1)]
    name = of_response(builder.response, "threshold")
    thresholds = [builder.parameter(name, after=[place]) for place in places]
    whole = predictor(builder, builder.side(mean, link), node, thresholds)

    def blocks_for(*after: str) -> Predictor:
        return replace(whole, blocks=tuple(b for b in whole.blocks if b.parameter.after == after))

    shared = blocks_for()
    own = [replace(blocks_for(k), name=SPECIFIC, offset=ZERO, category=k) for k in places]
    cutpoints: list[Expr] = [t.node - p.value for t, p in zip(thresholds, own, strict=True)]
    return (
        [shared, *(p for p in own if p.blocks)],
        lambda **others: family.build(shared.value, cutpoints, LINKS[link].inverse, **others),
    )
