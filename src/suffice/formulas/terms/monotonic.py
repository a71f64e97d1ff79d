"""mo(x): an effect that only rises, or only falls, over the levels of x.

With D steps between the levels, level k has the effect b D (ζ₁ + ... + ζₖ), where ζ is a simplex.
So b is the mean step (Bürkner and Charpentier 2020).
"""

from dataclasses import dataclass, replace

import numpy as np

from suffice.errors import DataError, ModelError, TooFewValues
from suffice.expr.nodes import ZERO, Dot, Expr, Gather, Param
from suffice.expr.operations import kind_of
from suffice.families.dirichlet import Dirichlet
from suffice.formulas.builder import SPECIAL_TERMS, Builder, Coded
from suffice.formulas.priors.defaults import Defaults, Side, slope_prior
from suffice.formulas.priors.lowering import Lowering
from suffice.formulas.priors.spelling import DIRICHLET, Prior
from suffice.language.syntax import Node
from suffice.model.plates import Axis
from suffice.model.predictors import Block, Parameter
from suffice.model.sites import Simplex


def monotonic(
    builder: Builder, side: Side, node: Node, name: str = "", others: Coded = ()
) -> list[Block]:
    """In an interaction with `others`, each of their columns has a slope and a simplex."""
    factor = builder.factor(node.arguments("x")["x"])
    if kind_of(factor.value) == "text" and not factor.order:
        raise DataError(
            f"the order of the levels in {node.label} is not known. State it, as in "
            f'mo(factor({factor.name}, levels = c("low", "mid", "high"))), or use a Categorical.'
        )
    if any(v.factor and v.factor.summed for v, _ in others):
        raise node.error("sum contrasts cannot meet mo(). Use the factor itself.")
    blocks = []
    for block in builder.blocks(name or node.label, others, side):
        slope, axes = block.parameter, block.plate.axes if block.plate else ()
        plate = builder.plate([*axes, Axis((factor,), contrast=True)])
        shares = builder.parameter(f"{slope.name}_simo", plate, slope.before, slope.after)
        effects = Param(f"{slope.node.name}, by level", shares.node.plate)
        builder.terms.append(Monotonic(side, block, shares, effects))
        blocks.append(replace(block, parameter=replace(slope, node=effects), plate=plate))
    builder.keys.append("simo")
    return blocks


@dataclass(frozen=True, eq=False)
class Monotonic:
    side: Side
    slopes: Block
    shares: Parameter
    effects: Param

    def declare(self, lowering: Lowering) -> None:
        slope, plate, bindings = self.slopes.parameter, str(self.effects.plate), lowering.bindings
        runs = bindings.sizes[slope.node.plate]
        if (steps := bindings.sizes[plate] // max(runs, 1)) < 2:
            raise TooFewValues(f"{slope.name} has only two levels, so use factor() instead.")
        keys = [slope.name, *lowering.stated.classes(self.side.prefixed("b"))]
        lowering.declare(lowering.levels.variable(slope), f"b_{slope.node.name}", keys)
        lowering.variables.append(lowering.levels.variable(self.shares))
        meaning = f"steps_{slope.node.name}", "Each level's effect, by the shares of the steps."
        sums = bindings.data(np.kron(np.eye(runs), steps * np.tri(steps)), None, meaning)
        each: Expr = slope.node
        if each.plate:
            each = Gather(each, bindings.data(np.repeat(np.arange(runs), steps), plate))
        lowering.derived[self.effects] = each * Dot(sums, self.shares.node, plate, plate, False)
        lowering.terms[self] = runs, steps

    def complete(self, lowering: Lowering, defaults: Defaults) -> None:
        runs, steps = lowering.terms[self]
        slope = self.slopes.parameter
        bindings = lowering.bindings
        unit = defaults.scale(self.side).s / steps
        if not self.slopes.indicator:
            unit /= defaults.spread(self.slopes.numeric, slope.name)
        lowering.steps += lowering.sites(slope.node, [slope_prior(unit)] * runs, 0.0, unit)
        keys = self.shares.name, *lowering.stated.classes("simo")
        prior = lowering.stated.find(*keys, joint=DIRICHLET) or Prior(DIRICHLET, (1,))
        if len(prior.arguments) not in (1, steps):
            raise ModelError(f"{slope.name} has {steps} steps, so cannot take {prior}.")
        labels, whole = lowering.levels.variable(self.shares).labels, self.shares.node
        lowering.described |= dict.fromkeys(labels, str(prior))
        for run in np.arange(runs * steps).reshape(runs, steps):
            node = whole if runs == 1 else lowering.param("simo", bindings.plate("steps", steps))
            concentration = bindings.data(np.resize(prior.arguments, steps), node.plate)
            law = Dirichlet(concentration, str(node.plate))
            lowering.steps.append(Simplex(node, [labels[k] for k in run.tolist()], law))
            if node is not whole:
                own = bindings.spread(node, run, whole.plate)
                lowering.values[whole] = lowering.values.get(whole, ZERO) + own


SPECIAL_TERMS["mo"] = monotonic
