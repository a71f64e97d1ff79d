"""A model's cells as block matrices, with the effects of one grouping set apart from those."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property

import numpy as np

from suffice.collapsing.keys import is_op
from suffice.collapsing.layout import Layout
from suffice.collapsing.row_model import NotApplicable
from suffice.expr import functions as f
from suffice.expr.arrays import Array, Bindings
from suffice.expr.derivatives import differentiable, gradient
from suffice.expr.nodes import (
    ONE,
    ROWS,
    ZERO,
    Data,
    Expr,
    Gather,
    Param,
    Scatter,
    Sum,
    const,
    walk,
)
from suffice.expr.rewrites import substitute, transform
from suffice.expr.separation import degree
from suffice.groups.conditional import Conditional, Routine
from suffice.groups.groupings import Grouping
from suffice.groups.tables import ENTANGLED, indexed
from suffice.inference.posterior import Posterior
from suffice.surrogate.parts import derivatives
from suffice.surrogate.predictors import Predictors

LEVEL = Data("the level", ROWS, "integer")
_NOT_ADDED = "a predictor does not simply add the effects"


class Separated:
    """`density` is a cell's, by the slots and by the `effects` of its level.

    The `scales` stand for the `entries` of the grouping's factor, which are the last coordinates.
    """

    def __init__(self, layout: Layout, posterior: Posterior, grouping: Grouping) -> None:
        entries = [x for row in grouping.factor for x in row]
        self.entries = varying = list(dict.fromkeys(x for x in entries if x.varies))
        if grouping.excess.varies or not varying or any(x.plate for x in entries):
            raise NotApplicable("the levels do not share one normal prior")
        own = {node for node, plate in posterior.owners.items() if plate == grouping.plate}
        self.predictors = predictors = Predictors(layout, posterior.natural, own, varying)
        kinks = [f.absolute(predictors.residual)] if predictors.residual else []
        if any(is_op(node, "kink") or node in kinks for node in walk([predictors.density])):
            raise NotApplicable("the density has a kink")
        self.slots = predictors.nodes[: -len(varying)]
        self.scales = [Param(f"scale #{k}", None) for k in range(len(varying))]
        fixed = {x: const(layout.bindings.evaluate(x).item()) for x in entries if not x.varies}
        stand_ins = fixed | dict(zip(varying, self.scales, strict=True))
        factor = [[stand_ins[x] for x in row] for row in grouping.factor]
        self.grouping, self.size = replace(grouping, factor=factor), len(layout.cells)
        self.effects = [Param(f"the cell's {node.name}", ROWS) for node in grouping.nodes]
        self.loadings: dict[Expr, Array] = {}  # What multiplies an effect in a slot, unless 1.
        self.levels, self._added = self._find(posterior)
        self.density = self._shifted(predictors.density, self._added)

    def _find(self, posterior: Posterior) -> tuple[Array, dict[Expr, Expr]]:
        """Each cell's level, and what its effects add to each slot."""
        nodes, plate, bindings = self.grouping.nodes, self.grouping.plate, posterior.bindings.copy()
        ones, levels = np.ones(bindings.sizes[plate]), np.full(self.size, -1)
        # A scale that multiplies standard effects cancels, as a few random values of it show.
        rng = np.random.default_rng(0)
        others = {x: at + rng.normal(size=(3, len(at))) for x, at in posterior.start().items()}
        loadings: dict[tuple[Expr, Expr], Array] = {}
        for slot, block, vector in self.predictors.apart:
            vector = substitute(vector, posterior.natural)
            if degree(vector, nodes) != 1:
                raise NotApplicable(_NOT_ADDED)
            table = indexed(vector, np.arange(block.levels), [self.grouping], bindings)
            own = np.append(bindings.arrays[table.levels[plate]], -1).astype(int).take(block.index)
            if ((own != levels) & (np.minimum(own, levels) >= 0)).any():
                raise NotApplicable(ENTANGLED)
            levels = np.maximum(levels, own)
            if bindings.evaluate(table.value, others | dict.fromkeys(nodes, 0 * ones)).any():
                raise NotApplicable(_NOT_ADDED)
            for node, effect in zip(nodes, self.effects, strict=True):
                found = bindings.evaluate(
                    table.value, others | {x: ones * (x is node) for x in nodes}
                )
                if not np.allclose(found, unit := np.atleast_2d(found)[0], rtol=1e-12, atol=0):
                    raise NotApplicable(_NOT_ADDED)
                if unit.any():
                    loading = block.weighted(np.append(unit, 0).take(block.index))
                    loadings[slot, effect] = loadings.get((slot, effect), 0) + loading
        added: dict[Expr, Expr] = {}
        for k, ((key, term), loading) in enumerate(loadings.items()):
            times: Expr = ONE
            if np.abs(loading - 1).max() > 1e-12:
                self.loadings[times := Data(f"loading #{k}", ROWS, "real")] = loading
            added[key] = added.get(key, 0) + times * term
        return levels.clip(min=0), added

    def grouping_by(self, scales: Sequence[Expr]) -> Grouping:
        own = dict[Expr, Expr](zip(self.scales, scales, strict=True))
        return replace(self.grouping, factor=[transform(x, own.get) for x in self.grouping.factor])

    def factor_at(self, x: Array) -> Array:
        """At a point or at rows of them, which need only end in the scales."""
        factor = np.zeros((*x.shape[:-1], size := len(self.effects), size))
        known = dict(zip(self.scales, x.T[-len(self.scales) :, ..., None], strict=True))
        for a, row in enumerate(self.grouping.factor):
            for b, entry in enumerate(Bindings().evaluate_all(row, known)):
                factor[..., a, b] = entry[..., 0]
        return factor

    @staticmethod
    def _shifted(expr: Expr, added: dict[Expr, Expr]) -> Expr:
        return substitute(expr, {slot: slot + more for slot, more in added.items()})

    def given(self, effects: Array) -> Predictors:
        """The plain model in which the levels have these effects, which are components × levels."""
        own, bindings = copy(self.predictors), Bindings({None: 1, ROWS: self.size}, self.loadings)
        offsets: dict[Expr, Expr] = {x: Data(f"added to {x}", ROWS, "real") for x in self._added}
        known = dict(zip(self.effects, effects.take(self.levels, axis=1), strict=True))
        values = bindings.evaluate_all(self._added.values(), known)
        own.inputs = own.inputs | dict(zip(offsets.values(), values, strict=True))
        own.density = self._shifted(own.density, offsets)
        own.residual = own.residual and self._shifted(own.residual, offsets)
        return own

    def _by_level(self, expr: Expr) -> Expr:
        pairs = zip(self.effects, self.grouping.nodes, strict=True)
        return substitute(expr, {effect: Gather(node, LEVEL) for effect, node in pairs})

    @cached_property
    def conditional(self) -> Conditional:
        likelihood = Scatter(self._by_level(self.density), LEVEL, self.grouping.plate)
        return Conditional(self.grouping, likelihood, [*self.slots, *self.scales], False)

    @cached_property
    def rowwise(self) -> Sequence[Expr]:
        """As a part has them."""
        return derivatives(self.density, self.predictors.nodes)

    @cached_property
    def bends(self) -> list[list[Expr]]:
        """A cell's second derivatives: in each effect, and then in each slot and each effect."""
        first = differentiable(gradient(self.density, self.effects))
        return [gradient(slope, [*self.slots, *self.effects]) for slope in first]

    @cached_property
    def wanted(self) -> list[Expr]:
        every = [*self.rowwise, *(x for row in self.bends for x in row)]
        return [x for x in dict.fromkeys(every) if x is not ZERO]

    @cached_property
    def weighing(self) -> Routine:
        """Times a weight for each level: what is wanted of each cell, and then the prior's first
        and second derivatives in the scales."""
        plate, weight = self.grouping.plate, Param("weight", self.grouping.plate)
        copies = [Param(f"each level's {x.name}", plate) for x in self.scales]
        (prior,) = differentiable([self.grouping_by(copies).log_prior])
        first = differentiable(gradient(prior, copies))
        second = [y for x in first for y in gradient(x, copies)]
        back = dict[Expr, Expr](zip(copies, self.scales, strict=True))
        first, second = (transform(own, back.get) for own in (first, second))
        return Routine(
            [*self.conditional.given, *self.grouping.nodes, weight],
            [
                *((f.times(Gather(weight, LEVEL), self._by_level(x)), ROWS) for x in self.wanted),
                *((f.times(weight, x), plate) for x in first),
                *((Sum(f.times(weight, x), plate), None) for x in second),
            ],
        )
