"""A right-hand side as a predictor, and all of a formula's terms as a generative model."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from suffice.collapsing.layout import Layout
from suffice.collapsing.levels import Levels
from suffice.expr import functions as f
from suffice.expr.arrays import Bindings
from suffice.expr.nodes import Expr
from suffice.expr.separation import is_linear
from suffice.families.registry import Family
from suffice.formulas.algebra import Expander
from suffice.formulas.builder import SPECIAL_GROUPINGS, SPECIAL_TERMS, Builder
from suffice.formulas.priors.defaults import Defaults, Side
from suffice.formulas.priors.lowering import Lowering, Term
from suffice.formulas.priors.spelling import Prior
from suffice.formulas.priors.stated import Stated, is_known, unknown_key
from suffice.formulas.terms.fixed import fixed_effects
from suffice.formulas.terms.group import group_effects
from suffice.formulas.terms.monotonic import monotonic
from suffice.formulas.variables import read_variable
from suffice.language.syntax import Node
from suffice.model.model import Model, Observation
from suffice.model.predictors import Parameter, Predictor
from suffice.model.sites import JointPrior, Parameters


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
        others = [
            (
                builder.use(read_variable(builder.scope, x)),
                frozenset(keys) - {key} in terms.products,
            )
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


@dataclass(frozen=True)
class Equation:
    """All that one response's formulas come to."""

    response: str  # Empty if it is the only one.
    family: Family
    observation: Observation
    terms: Sequence[Term]
    weight: Expr
    rescaled: bool
    notes: Sequence[str]


@dataclass(frozen=True)
class Regression:
    equations: Sequence[Equation]
    priors: Mapping[str, Prior]
    names: frozenset[str]  # Of the parameters.

    def _declared(self, levels: Levels, bindings: Bindings) -> Lowering:
        lowering = Lowering(levels, bindings, Stated(self.priors, self.names))
        for term in (term for equation in self.equations for term in equation.terms):
            term.declare(lowering)
        return lowering

    def declare(self, levels: Levels, bindings: Bindings) -> Parameters:
        return self._declared(levels, bindings).parameters()

    def complete(self, layout: Layout, observed: bool) -> JointPrior:
        lowering, defaults = self._declared(layout.levels, layout.bindings), dict[str, Defaults]()
        for equation, own in zip(self.equations, layout.model.observations, strict=True):
            defaults[equation.response] = Defaults(
                layout, own, equation.family, observed, lowering.stated, defaults
            )
        for equation in self.equations:
            for term in equation.terms:
                term.complete(lowering, defaults[equation.response])
        lowering.stated.require_all_used()
        # A prior of the user's that disagrees with the data can add a mode of its own.
        heavy = any(prior.name in ("student_t", "cauchy") for prior in self.priors.values())
        linear = all(is_linear(value) for value in lowering.derived.values())
        concave = all(
            len(each := e.observation.predictors) == 1 and each[0].link in e.family.concave_links
            for e in self.equations
        )
        return lowering.joint_prior(unimodal=concave and linear and not heavy)


def _check_keys(priors: Iterable[str], known: Sequence[str]) -> None:
    """Refuse a misspelt key before the scan. Levels are checked once they are known."""
    for key in priors:
        if not is_known(key, known):
            raise unknown_key(key, known)


def regression(
    builder: Builder, equations: Sequence[Equation], priors: Mapping[str, Prior]
) -> Model:
    names = [parameter.name for parameter in builder.parameters.values()]
    if not builder.scope.unfitted:
        _check_keys(priors, builder.known_keys)
    return Model(
        parameters=tuple(builder.parameters.values()),
        latent=Regression(equations, priors, frozenset(names)),
        observations=tuple(equation.observation for equation in equations),
        plates=builder.plates,
        missing=builder.missing,
        checks=tuple(builder.checks),
        columns=frozenset(builder.scope.columns),
        weight=equations[0].weight,
        rescaled=equations[0].rescaled,
        unfitted=tuple(builder.scope.unfitted.values()),
        notes=(*(note for e in equations for note in e.notes), *builder.scope.notes),
    )
