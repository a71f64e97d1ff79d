"""The intercept, slopes and factors of one predictor, and an ordinal model's thresholds."""

import math
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from suffice.errors import ModelError
from suffice.expr import functions as f
from suffice.expr.arrays import Array, Bindings
from suffice.expr.nodes import Dot, Expr, Param, Sum, const
from suffice.families.domains import REAL
from suffice.families.links import LINKS
from suffice.formulas.algebra import Expander, Terms
from suffice.formulas.builder import Builder
from suffice.formulas.design import Columns, Design, contrasts
from suffice.formulas.identification import identify
from suffice.formulas.priors.defaults import (
    Defaults,
    Scale,
    Side,
    intercept_prior,
    of_response,
    slope_prior,
)
from suffice.formulas.priors.lowering import Lowering
from suffice.formulas.priors.shrinkage import shrink
from suffice.formulas.priors.spelling import CONSTANT, SHRINKING
from suffice.formulas.terms.category_specific import category_specific
from suffice.model.predictors import Block, Parameter
from suffice.model.sites import Ordered, Site, Step


def fixed_effects(
    builder: Builder, side: Side, expansion: Expander, terms: Terms, thresholds: list[Parameter]
) -> list[Block]:
    """With `thresholds`, or an anchor, factors are coded as if there were an intercept, and there
    is none."""
    terms, specific = category_specific(builder, side, expansion, terms, len(thresholds))
    blocks: list[Block] = []
    if side.argument.anchored:
        if not (expansion.variables or terms.bars or terms.offsets):
            raise ModelError(
                f"the thresholds fix the scale, so {side.argument.name} has no intercept to "
                f'estimate. Give it a term, as in {side.argument.name}="~ g", or leave it out.'
            )
        terms = replace(terms, intercept=True)
    implicit = bool(thresholds) or side.argument.anchored
    for name, coded in builder.coded(expansion, terms):
        level = not any(contrast or not variable.factor for variable, contrast in coded)
        level &= not implicit and not any(block.level for block in blocks)
        if coded or not implicit:
            blocks += [replace(block, level=level) for block in builder.blocks(name, coded, side)]
    shared, places = len(blocks), list(range(len(blocks)))
    for own in specific:
        blocks, places = blocks + own, [*places, *range(shared, shared + len(own))]
    by_level = [_by_level(builder, block) for block in blocks]
    builder.keys += map(side.prefixed, ("b", "Intercept"))
    intercept = terms.intercept is not False and not side.nonlinear
    center = builder.center and not side.nonlinear
    builder.terms.append(
        FixedEffects(side, blocks, by_level, places, thresholds, intercept, center)
    )
    return by_level


def _by_level(builder: Builder, block: Block) -> Block:
    """Under sum contrasts a row reads its level's effect, which the coefficients give."""
    if block.plate is None or not any(axis.summed for axis in block.plate.axes):
        return block
    plate = builder.plate(
        [replace(a, contrast=a.contrast and not a.summed) for a in block.plate.axes]
    )
    node = Param(f"{block.parameter.node.name}, by level", plate.name)
    return replace(block, parameter=replace(block.parameter, node=node), plate=plate)


@dataclass(frozen=True, eq=False)
class FixedEffects:
    side: Side
    blocks: list[Block]
    by_level: list[Block]
    places: list[int]  # Each block's in the design, which holds those of cs() only once.
    thresholds: list[Parameter]
    intercept: bool  # There is a true intercept, which is outside the class "b".
    center: bool

    def declare(self, lowering: Lowering) -> None:
        levels, classes = lowering.levels, lowering.stated.classes
        for threshold in self.thresholds:
            keys = [threshold.name, *classes(self.side.prefixed("Intercept"))]
            lowering.declare(levels.variable(threshold), threshold.node.name, keys)
        for block, read in zip(self.blocks, self.by_level, strict=True):
            node, keys = block.parameter.node, [block.parameter.name]
            if not (block.level and self.intercept):
                keys += classes(self.side.prefixed("b"))
            lowering.declare(levels.variable(block.parameter), f"b_{node.name}", keys)
            if read is not block:
                assert block.plate and read.plate
                meaning = f"contrasts_{node.name}", "Each level's effect, by the coefficients."
                matrix = lowering.bindings.data(contrasts(levels, block.plate), None, meaning)
                effects = Dot(matrix, node, block.plate.name, read.plate.name, False)
                lowering.derived[read.parameter.node] = effects

    def complete(self, lowering: Lowering, defaults: Defaults) -> None:
        count, weight = len(set(self.places)), defaults.response.weight
        design = Design(defaults.layout, self.blocks[:count], self.by_level[:count], weight)
        placed = [(b, design.columns[k]) for b, k in zip(self.blocks, self.places, strict=True)]
        anchored = any(block.level for block in self.blocks) or bool(self.thresholds)
        anchored |= self.side.argument.anchored
        stated = [p for block in design.blocks for p in lowering.stated_for(block.parameter.node)]
        if self.side.nonlinear and None in stated:
            key = self.side.prefixed("b")
            raise ModelError(
                f"{design.labels[stated.index(None)]} needs a prior, since only you know the units "
                f'of a non-linear parameter. Give one, as in priors={{"{key}": "normal(0, 10)"}}.'
            )
        if defaults.observed:
            flat = np.array([p is not None and p.name == "flat" for p in stated], dtype=bool)
            sigma = lowering.stated.given(of_response(self.side.response, "sigma"))
            lowering.notes += identify(design, defaults, self.side, flat, anchored, sigma)
        scale, shrunk = defaults.scale(self.side), defaultdict(list)
        for block, columns in placed:
            first, *others = lowering.stated_for(block.parameter.node)
            if (
                first
                and first.name in SHRINKING
                and all(p == first for p in others)
                and not block.level
            ):
                variable = lowering.levels.variable(block.parameter)
                shrunk[first].append((variable, _reach(design, block, columns, scale)))
            elif not block.level:
                lowering.steps += _slopes(
                    lowering, design, block, columns, scale, anchored, self.side
                )
        for prior, members in shrunk.items():
            shrink(lowering, prior, members)
        for block, columns in placed:
            if block.level:
                plate = block.parameter.node.plate
                shift = _at_means(lowering.bindings, design, placed, plate, columns)
                lowering.steps += self._levels(lowering, block.parameter.node, scale, shift)
        if self.thresholds:
            at_means = partial(_at_means, lowering.bindings, design)
            centred = placed if self.center else []
            shared, *own = (
                at_means([(b, c) for b, c in centred if b.parameter.after == after])
                for after in ((), *(threshold.after for threshold in self.thresholds))
            )
            shifts = [-(shared + part) for part in own]
            lowering.steps += self._thresholds(lowering, defaults, scale, shifts)

    def _levels(self, lowering: Lowering, node: Param, scale: Scale, shift: Expr) -> list[Site]:
        """The prior applies with the predictors at their means; the value reported is uncentred."""
        centred = [self.center and (self.intercept or not p) for p in lowering.stated_for(node)]
        if len(set(centred)) > 1:
            meaning = "centred", "1 where the prior applies with the predictors at their means."
            shift *= lowering.bindings.data(centred, node.plate, meaning)
        else:
            shift *= const(centred[0])
        priors = [intercept_prior(self.side, scale)] * len(centred)
        return lowering.sites(node, priors, scale.m, scale.s, shift, not self.side.nonlinear)

    def _thresholds(
        self, lowering: Lowering, defaults: Defaults, scale: Scale, shifts: list[Expr]
    ) -> list[Step]:
        kind, sites = defaults.family.thresholds, list[Site]()
        assert kind is not None
        roughs = kind.rough(defaults.shares(), LINKS[self.side.link].forward)
        for threshold, rough, shift in zip(self.thresholds, roughs, shifts, strict=True):
            node, (prior,) = threshold.node, lowering.stated_for(threshold.node)
            if (
                kind.ordered
                and prior
                and (prior.name == CONSTANT or np.isfinite(prior.support(node.name, REAL)).any())
            ):
                raise ModelError(
                    f"{node.name} needs a prior on the whole line, which {prior} is not."
                )
            default = intercept_prior(self.side, Scale(rough - scale.m, scale.s))
            for site in lowering.sites(node, [default], rough - scale.m, 1.0, shift):
                sites.append(replace(site, low=sites[-1].node) if sites and kind.ordered else site)
        if not kind.ordered:
            return list(sites)
        return [Ordered(tuple(sites), len({lowering.described[s.labels[0]] for s in sites}) == 1)]


def _reach(design: Design, block: Block, c: Columns, scale: Scale) -> Array:
    """The size of a large coefficient."""
    mean, variance = c.overall
    sd = np.where(design.constant[c.span], math.sqrt(variance) or abs(mean) or 1, design.sd[c.span])
    return scale.s / (np.ones(c.size) if block.indicator else sd)


def _slopes(
    lowering: Lowering,
    design: Design,
    block: Block,
    c: Columns,
    scale: Scale,
    anchored: bool,
    side: Side,
) -> list[Site]:
    reach = _reach(design, block, c, scale)
    units, start = reach * np.sqrt(design.inflation[c.span]), np.zeros(c.size)
    if not anchored:  # Columns that add up to a constant must carry the response's level too.
        carrying = design.collinear[c.span] | design.constant[c.span]
        size = np.hypot(design.mean[c.span], design.sd[c.span])
        units = np.where(carrying, math.hypot(scale.m, scale.s) / np.where(size, size, 1), units)
        start += scale.m * design.mean[c.span] / max(np.sum(design.mean**2), np.sum(design.sd**2))
    priors = list(map(slope_prior, units))
    return lowering.sites(block.parameter.node, priors, start, reach, guessed=not side.nonlinear)


def _at_means(
    bindings: Bindings,
    design: Design,
    placed: list[tuple[Block, Columns]],
    plate: str | None = None,
    own: Columns | None = None,
) -> Expr:
    """The slopes' terms at their means: over all rows, or over those of each of some levels."""
    parts = []
    for block, c in placed:
        node = block.parameter.node
        meaning = f"mean_{node.name}", f"The mean over the rows of what {node.name} multiplies."
        if block.level:
            continue
        if plate is None or own is None:
            part = bindings.data(design.mean[c.span], node.plate, meaning) * node
            parts.append(Sum(part, node.plate) if node.plate else part)
        elif node.plate is None:
            parts.append(bindings.data(design.means_by(own, c)[:, 0], plate, meaning) * node)
        else:
            means = bindings.data(design.means_by(own, c), None, meaning)
            parts.append(Dot(means, node, node.plate, plate, False))
    return f.add_all(parts)
