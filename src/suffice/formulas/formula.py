"""A formula with its family, links and priors."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np

from suffice.errors import ColumnError, ModelError, listing, suggestion
from suffice.expr import functions as f
from suffice.expr.nodes import ONE, TRUE, Expr, const
from suffice.families.distribution import Distribution
from suffice.families.links import LINKS
from suffice.families.registry import FAMILIES, Argument
from suffice.formulas.algebra import Expander
from suffice.formulas.builder import SPECIAL_GROUPINGS, SPECIAL_TERMS, Builder
from suffice.formulas.categories import in_categories
from suffice.formulas.family_names import family_named
from suffice.formulas.hazards import proportional_hazards
from suffice.formulas.matrices import read_matrices
from suffice.formulas.nonlinear import HINT, looks_nonlinear, nonlinear
from suffice.formulas.priors.spelling import Prior, parse_prior
from suffice.formulas.regression import Equation, regression
from suffice.formulas.response import Response, split_left
from suffice.formulas.right_side import predictor
from suffice.formulas.terms.scalar import scalar
from suffice.language import vocabulary
from suffice.language.respelling import respelt
from suffice.language.syntax import Node, parse
from suffice.language.values import FUNCTIONS, Scope
from suffice.model.model import Model, Observation, Scaling, checks_from
from suffice.model.predictors import Predictor
from suffice.model.schema import Learnt, Schema

_KNOWN = {
    *FUNCTIONS,
    *vocabulary.TERMS,
    *vocabulary.ADDITIONS,
    *vocabulary.OTHERS,
    *SPECIAL_TERMS,
    *SPECIAL_GROUPINGS,
}


def _parse_formula(text: object, what: str, terms: bool = True) -> Node:
    try:
        node = parse(text, what)
        for part in node.walk():
            if part.kind == "call" and part.value.removeprefix("resp_") not in _KNOWN:
                raise vocabulary.unknown_function(part, FUNCTIONS)
    except ModelError as error:
        ours = respelt(text, _KNOWN) if isinstance(text, str) else ""
        raise type(error)(f"{error}{ours}") from None
    if terms and node.value == "~" and node.kind in ("unary", "binary"):
        Expander().expand(node.children[-1])
    return node


def parse_priors(priors: Mapping[str, str] | None) -> dict[str, Prior]:
    if priors is not None and not isinstance(priors, Mapping):
        raise ModelError('priors must be a dict, such as {"b": "normal(0, 1)"}.')
    return {str(key): parse_prior(prior, str(key)) for key, prior in (priors or {}).items()}


def free_columns(schema: Schema, formulas: Sequence["Formula"]) -> list[str]:
    """Those that a dot stands for."""
    taken = {name for formula in formulas for name in formula.left_names()}
    respelt = {name.casefold() for name in taken if name not in schema}  # As files allow.
    return [name for name in schema if name not in taken and name.casefold() not in respelt]


class Formula:
    """A regression in brms's notation. Make one with `suffice.formula`."""

    def __init__(
        self,
        text: str,
        family: str = "gaussian",
        link: str | None = None,
        priors: Mapping[str, str] | None = None,
        center: bool = True,
        data2: Mapping[str, Any] | None = None,
        nl: bool = False,
        **options: Any,
    ) -> None:
        self._matrices = read_matrices(data2)
        self.text, self.family, self.center = text, family_named(family, text), bool(center)
        node = _parse_formula(text, "the formula", terms=False)
        if (node.kind, node.value) != ("binary", "~"):
            raise node.error('a formula needs a response, a tilde and terms, as in "y ~ x".')
        self._left = split_left(node.children[0], self.family)
        self._arguments = [
            a for a in self.family.arguments if a.name != "sigma" or self._left.has_free_sigma
        ]
        self._options = {
            key: value.item() if isinstance(value, np.generic) else value
            for key, value in options.items()
            if value is not None
        }
        self._sides: dict[str, Node | float] = {"mu": (right := node.children[1])}
        own = {argument.name for argument in self._arguments}
        named = [key for key in self._options if key in right.names() and key not in own]
        self._nonlinear = {key: self._side(Argument(key, ())) for key in named if nl}
        self._check_options(bool(nl), named)
        if not nl:
            with self._suggesting_nl(right.names()):
                Expander().expand(right)
        self._sides |= {a.name: self._side(a) for a in self._arguments if a.name in self._options}
        self._links = {
            a.name: self._link(a, link if a.name == "mu" else self._options.get(f"link_{a.name}"))
            for a in self._arguments
        }
        self.priors = parse_priors(priors)
        self._stated = {str(key): prior for key, prior in (priors or {}).items()}

    @contextmanager
    def _suggesting_nl(self, names: Sequence[str]) -> Iterator[None]:
        """For an error that these names may have caused, by being meant as parameters."""
        try:
            yield
        except (ModelError, ColumnError) as error:
            side = self._sides["mu"]
            assert isinstance(side, Node)
            if self._nonlinear and names:
                hint = f'If {names[0]} is a parameter, give it a formula: {names[0]}="~ 1".'
            elif likely := [name for name in names if looks_nonlinear(side, name)]:
                hint = HINT.format(likely[0])
            else:
                raise
            raise type(error)(f"{error}\n{hint}") from None

    def _check_options(self, nl: bool, named: Sequence[str]) -> None:
        """Those that are `named` stand in the formula."""
        names = [argument.name for argument in self._arguments[1:]]
        known = [*names, *(f"link_{name}" for name in names), *self._nonlinear]
        everyone = {a.name for family in FAMILIES.values() for a in family.arguments[1:]}
        if named and not nl:
            raise ModelError(f'there is no option "{named[0]}". {HINT.format(named[0])}')
        if nl and not any(isinstance(side, Node) for side in self._nonlinear.values()):
            raise ModelError(
                "with nl=True, give a formula for each parameter that the formula names, as in "
                '"y ~ a * exp(b * x)", nl=True, a="~ 1", b="~ 1".'
            )
        for key in (key for key in self._options if key not in known):
            if key == "rescor":
                raise ModelError("rescor= is for several responses, as in mvbind(u, v) ~ x.")
            if hint := vocabulary.renamed_option(key, self._options[key], names):
                raise ModelError(f"this {self.family.name} model has no {key}. {hint}")
            if key.removeprefix("link_") in everyone - set(names):
                raise ModelError(
                    f"this {self.family.name} model has no {key.removeprefix('link_')}, so {key}= "
                    f"does not apply. Besides its mean it has {listing(names) or 'no parameter'}."
                )
            options = ["family", "link", "priors", "center", "chains", "draws", "warmup"]
            hint = vocabulary.OPTIONS.get(key) or suggestion(key, options + known, "options")
            if nl and str(self._options[key]).lstrip().startswith("~"):
                hint = "The formula names no such parameter."
            raise ModelError(f'there is no option "{key}". {hint}')

    def _side(self, argument: Argument) -> Node | float:
        given = self._options[argument.name]
        if isinstance(given, int | float):
            if argument.domain.holds(const(given)) is not TRUE:
                raise ModelError(f"{argument.name} takes {argument.domain.words}, not {given}.")
            return float(given)
        node = _parse_formula(given, f"the formula for {argument.name}")
        if node.value != "~" or node.kind not in ("unary", "binary"):
            raise node.error(f'write {argument.name}="~ {node.label}", or give a fixed number.')
        if node.kind == "binary" and node.children[0].label != argument.name:
            raise node.error(f"only {argument.name}, or nothing, can stand before this tilde.")
        return node.children[-1]

    def _link(self, argument: Argument, link: object) -> str:
        if link is not None and link not in argument.links:
            whose = self.family.name if argument.name == "mu" else argument.name
            links = listing(dict.fromkeys(argument.links), most=20)
            raise ModelError(f'{whose} has no link "{link}". Its links are {links}.')
        return str(link or argument.links[0])

    def recipe(self) -> dict[str, Any]:
        options: dict[str, Any] = {
            "family": self.family.name,
            "link": self._links["mu"],
            "center": self.center,
        }
        if self._nonlinear:
            options["nl"] = True
        if self._matrices:
            options["data2"] = {name: asdict(own) for name, own in self._matrices.items()}
        return {"formula": self.text, "options": options | self._options | {"priors": self._stated}}

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(Formula, **self.recipe()["options"]), (self.text,)

    @property
    def response(self) -> str:
        return self._left.response.label

    def responses(self) -> list[str]:
        return self._left.response.names()

    def left_names(self) -> list[str]:
        nodes = self._left.response, *self._left.additions.values()
        return [name for node in nodes for name in node.names()]

    def _right_names(self) -> list[str]:
        sides = (self._sides | self._nonlinear).items()
        return [
            name
            for key, side in sides
            for name in (side.names() if isinstance(side, Node) else ())
            if key != "mu" or name not in self._nonlinear
        ]

    def names(self) -> set[str] | None:
        found = {*self.left_names(), *self._right_names()}
        return None if "." in found else found

    def describe(self) -> str:
        lines = [" ".join(self.text.split())]
        lines += [
            f"{name} ~ {side.label}" if isinstance(side, Node) else f"{name} = {side:g}"
            for name, side in [*self._nonlinear.items(), *list(self._sides.items())[1:]]
        ]
        links = [
            f"{n} = {k}" for n, k in self._links.items() if isinstance(self._sides.get(n), Node)
        ]
        return f"{'; '.join(lines)}\nFamily: {self.family.name} (links: {', '.join(links)})"

    def __repr__(self) -> str:
        return f"Formula: {self.describe()}"

    def resolve(self, schema: Schema, learnt: Learnt) -> Model:
        builder = Builder(Scope(schema, learnt), free_columns(schema, [self]), self.center)
        return regression(builder, [self.equation(builder, "")], self.priors)

    def equation(self, shared: Builder, response: str) -> Equation:
        """Its parameters, terms and checks are added to the builder's."""
        builder = replace(shared, center=self.center, matrices=self._matrices, response=response)
        terms, parameters = len(builder.terms), len(builder.parameters)
        outcome = Response(builder, self._left, self.family)
        predictors: list[Predictor] = []
        values: dict[str, Expr] = {}
        schema, scaling = builder.scope.schema, None
        with self._suggesting_nl([name for name in self._right_names() if not schema.get(name)]):
            if self.family.measure == "hazard":
                predictors, distribution, scaling = proportional_hazards(
                    builder, outcome, self._terms
                )
                values["mu"] = f.exp(predictors[0].value)
            else:
                build, arguments = self.family.build, self._arguments
                if outcome.categories or outcome.columns:
                    predictors, build = in_categories(
                        builder, outcome, self._terms, self._links["mu"]
                    )
                    arguments = arguments[1:]
                for argument in arguments:
                    values[argument.name] = self._value(builder, argument, predictors)
                distribution = build(**values, **outcome.known)
        if scaling is None:
            distribution = outcome.observed(distribution)
            scaling = self._scaling(outcome, distribution)
        if len(builder.parameters) == parameters:
            raise ModelError(f'"{self.text}" has no parameter to estimate. Add a term, or a 1.')
        requirements = distribution.argument_requirements()
        if not outcome.categories:
            requirements += distribution.support_requirements(outcome.y)
        builder.checks += checks_from(self.family.name, requirements)
        observation = Observation(
            self.response, outcome.y, distribution, self.family.name, None, outcome.categories,
            tuple(values.items()), tuple(predictors), outcome.failures, scaling,
            working=self.family.working, columns=outcome.columns,
        )  # fmt: skip
        return Equation(
            response, self.family, observation, builder.terms[terms:], outcome.weight,
            outcome.rescaled, outcome.notes,
        )  # fmt: skip

    @property
    def _terms(self) -> Node:
        """The right-hand side, for a family that takes it only as terms."""
        if self._nonlinear:
            raise ModelError(f"{self.family.name} cannot have a non-linear formula.")
        node = self._sides["mu"]
        assert isinstance(node, Node)
        return node

    def _value(self, builder: Builder, argument: Argument, predictors: list[Predictor]) -> Expr:
        """An argument in each row. Any predictors that it has are added to the list."""
        node, link = self._sides.get(argument.name), self._links[argument.name]
        if node is None and argument.anchored:
            node = argument.rough
        if not isinstance(node, Node):
            return scalar(builder, argument) if node is None else const(node)
        side = builder.side(argument, link)
        if argument.name == "mu" and self._nonlinear:
            own = nonlinear(builder, side, node, self._nonlinear)
        else:
            own = [predictor(builder, side, node)]
        predictors += own
        return LINKS[link].inverse(own[0].value)

    def _scaling(self, outcome: Response, distribution: Distribution) -> Scaling:
        y, known = outcome.y, outcome.known
        squares = [piece.squares for piece in distribution.pieces(y) if piece.squares]
        return Scaling(
            value=f.log(y) if self.family.measure == "log" else y,
            per=known.get("trials", ONE) * known.get("rate", ONE),
            weight=squares[0].weight if squares else known.get("precision", ONE),
            when=~f.equal(y, 0) if self.family.zeros == "hurdle" else TRUE,
            has_errors="se" in known,
            counts=outcome.counts,
        )
