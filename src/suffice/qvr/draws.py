"""The right-hand side of <-: a family, its keyword arguments and its options."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass

from lark import Token

from suffice.errors import ModelError, listing, suggestion
from suffice.expr import functions as f
from suffice.expr.nodes import ROWS, Expr, Scatter, const
from suffice.families.binomial import probability
from suffice.families.categorical import Categorical
from suffice.families.distribution import Distribution
from suffice.families.mixture import Mixture
from suffice.families.normal import Normal
from suffice.families.ordinal import cumulative
from suffice.families.registry import PROGRAM_FAMILIES
from suffice.qvr import subset, values
from suffice.qvr.expressions import ProgramScope, Syntax
from suffice.qvr.values import Set, Value, Vector, combine, describe, elements, size


def _normalised(weights: Value, name: str) -> Value:
    elements(weights, name)
    total = values.REDUCTIONS["sum"](weights)
    assert isinstance(total, Expr)
    return values.relative(Expr.__truediv__, weights, total)


def _categorical(probs: Value | None = None, logits: Value | None = None) -> Categorical:
    if probs is not None and logits is None:
        logs = combine(f.log, _normalised(probs, "probs"))
    elif logits is not None and probs is None:
        elements(logits, "logits")
        logs = values.REDUCTIONS["log_softmax"](logits)
    else:
        raise ModelError("give either probs= or logits=, and not both.")
    return Categorical(tuple(elements(logs, "Categorical")))


def _ordered(predictor: Value, cutpoints: Value) -> Distribution:
    if not isinstance(predictor, Expr):
        raise ModelError("predictor must be a scalar or one number per row. Index the plate.")
    return cumulative(predictor, elements(cutpoints, "cutpoints"), f.sigmoid)


def _mixture(weights: Value, loc: Value, scale: Value) -> Distribution:
    shares = elements(_normalised(weights, "weights"), "weights")
    parts = [
        [v] * len(shares) if isinstance(v, Expr) else elements(v, "MixtureNormal")
        for v in (loc, scale)
    ]
    if {len(part) for part in parts} != {len(shares)}:
        raise ModelError("weights, loc and scale must be vectors over one plate.")
    return Mixture(tuple(shares), tuple(map(Normal, *parts)))


def _gate(probs: Expr | None = None, logits: Expr | None = None) -> tuple[Expr, ...]:
    chance = probability(probs, logits)
    return 1 - chance, chance


_OF_VECTORS: dict[str, Callable[..., Distribution]] = {
    "Categorical": _categorical,
    "OrderedLogistic": _ordered,
    "MixtureNormal": _mixture,
}
_GATES: dict[str, Callable[..., tuple[Expr, ...]]] = {
    "Bernoulli": _gate,
    "ContinuousBernoulli": _gate,
    "RelaxedBernoulli": lambda temperature, probs=None, logits=None: _gate(probs, logits),
}


@dataclass(frozen=True, slots=True)
class Draw:
    scope: ProgramScope
    name: Token
    plate: Syntax
    family: Token
    nodes: dict[str, Syntax]
    options: dict[str, Syntax]  # Each option's own syntax.

    @classmethod
    def read(cls, scope: ProgramScope, node: Syntax, *allowed: str) -> "Draw":
        name, plate, family, *arguments, options = node.children
        if family not in (known := [*PROGRAM_FAMILIES, *_OF_VECTORS, *_GATES, "Dirichlet"]):
            hint = subset.FAMILIES.get(family) or suggestion(family, known, "families")
            construct = "calling a program" if family in scope.programs else f"the family {family}"
            raise scope.outside(family, construct, hint)
        nodes = {}
        for argument in arguments:
            keyword, value = argument.children
            if keyword is None:
                raise scope.error(
                    value, f"{family} takes its arguments by keyword, as in name=value."
                )
            if keyword in nodes:
                raise scope.error(keyword, f"{keyword} is given twice.")
            nodes[keyword] = value
        return cls(scope, name, plate, family, nodes, read_options(scope, options, *allowed))

    def option(self, name: str) -> Token | None:
        if name not in self.options:
            return None
        value = self.options[name].children[1]
        if hasattr(value, "children"):
            raise self.scope.outside(self.options[name], f"a list in {name}", "Give one name.")
        if not isinstance(value, Token) or value.type != "NAME":
            raise self.scope.error(self.options[name], f"{name} needs a name.")
        return value

    def arguments(self, build: Callable[..., object]) -> dict[str, Value]:
        wanted = inspect.signature(build).parameters
        for keyword in self.nodes:
            if keyword not in wanted:
                message = f'{self.family} has no argument "{keyword}". It takes {listing(wanted)}.'
                raise self.scope.error(keyword, message)
        required = [keyword for keyword, p in wanted.items() if p.default is p.empty]
        if lacking := [keyword for keyword in required if keyword not in self.nodes]:
            raise self.scope.error(self.family, f"{self.family} needs {listing(lacking)}.")
        return {str(keyword): self.scope.value(node) for keyword, node in self.nodes.items()}

    def flat(self, build: Callable[..., object], plate: Set | None, rows: bool) -> dict[str, Expr]:
        """Arguments that are scalars, or lie on the step's own plate."""
        found = {}
        for keyword, value in self.arguments(build).items():
            with self.scope.pointing(self.nodes[keyword]):
                found[keyword] = on_plate(value, plate)
                if found[keyword].plate == ROWS and not rows:
                    raise ModelError(subset.READS_A_COLUMN)
        return found

    def distribution(self, plate: Set | None = None, rows: bool = True) -> Distribution:
        with self.scope.pointing(self.family):
            if self.family in _OF_VECTORS:
                return _OF_VECTORS[self.family](**self.arguments(_OF_VECTORS[self.family]))
            if self.family not in PROGRAM_FAMILIES:
                step = "sample" if self.family == "Dirichlet" else "marginalize"
                raise ModelError(f"{self.family} can only follow {step}.")
            build = PROGRAM_FAMILIES[self.family]
            return build(**self.flat(build, plate, rows))

    def weights(self) -> tuple[Expr, ...]:
        """The probability of each value of a marginalized variable."""
        with self.scope.pointing(self.family):
            if self.family == "Categorical":
                return _categorical(**self.arguments(_categorical)).probabilities()
            if self.family not in _GATES:
                raise ModelError(
                    f"marginalize cannot sum out a {self.family}, only a "
                    f"{listing([*_GATES, 'Categorical'], last='or')}."
                )
            return _GATES[self.family](**self.flat(_GATES[self.family], None, True))


def on_plate(value: Value, plate: Set | None) -> Expr:
    if isinstance(value, Expr):
        return value
    if plate is None or size(value) != plate.size or value.set not in (plate, None):
        own, target = describe(value), f"the plate {plate.name}" if plate else "this step"
        raise ModelError(f"{own} does not fit {target}. Pick from it with an index, as in v[i].")
    if isinstance(value, Vector):
        return value.expr
    parts = elements(value, "this argument")
    if rows := [part for part in parts if part.plate]:
        return rows[0]  # The caller refuses whatever reads a column.
    return f.add_all(Scatter(part, const(k), plate.plate) for k, part in enumerate(parts))


def read_options(scope: ProgramScope, options: Syntax, *allowed: str) -> dict[str, Syntax]:
    found = {}
    for option in options.children if options else ():
        name = option.children[0]
        if name not in allowed or name in found:
            takes = f"{listing(allowed, last='or')}, once" if allowed else "none"
            raise scope.outside(name, f"the option {name} here", f"This step takes {takes}.")
        found[str(name)] = option
    return found
