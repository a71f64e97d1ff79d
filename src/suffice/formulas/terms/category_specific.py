"""cs(x): terms of an ordinal model that have a coefficient for each threshold."""

from dataclasses import replace

from suffice.formulas.algebra import Expander, Terms
from suffice.formulas.builder import Builder
from suffice.formulas.priors.defaults import Side
from suffice.model.predictors import Block

SPECIFIC = "cs"


def category_specific(
    builder: Builder, side: Side, expansion: Expander, terms: Terms, thresholds: int
) -> tuple[Terms, list[list[Block]]]:
    """The other terms, and each threshold's own blocks."""
    calls = expansion.alone(terms, SPECIFIC)
    blocks: list[list[Block]] = [[] for _ in range(thresholds)]
    for call in calls.values():
        if not thresholds:
            raise call.error(
                'cs() is for the mean of family="sratio", "cratio" or "acat". Write the term '
                f"alone, as {call.arguments('x')['x'].label}."
            )
        inside = Expander(builder.others)
        own = inside.expand(call.arguments("x")["x"])
        if own.bars or own.offsets or own.intercept is False or not own.products:
            raise call.error("cs() holds numbers, factors and their products, as in cs(x + g).")
        for name, coded in builder.coded(inside, own):
            for k, found in enumerate(blocks if coded else ()):
                found += builder.blocks(name, coded, replace(side, category=str(k)))
    return replace(terms, products=[p for p in terms.products if p not in calls]), blocks
