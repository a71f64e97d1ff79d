"""All of a formula's terms as a generative model."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from suffice.collapsing.layout import Layout
from suffice.collapsing.levels import Levels
from suffice.expr.arrays import Bindings
from suffice.expr.nodes import Expr
from suffice.expr.separation import is_linear
from suffice.families.registry import Family
from suffice.formulas.builder import Builder
from suffice.formulas.priors.defaults import Defaults
from suffice.formulas.priors.lowering import Lowering, Term
from suffice.formulas.priors.spelling import Prior
from suffice.formulas.priors.stated import Stated, is_known, unknown_key
from suffice.model.model import Model, Observation
from suffice.model.sites import JointPrior, Parameters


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
