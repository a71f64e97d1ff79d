"""Turn the terms' parameters into variables, and then into sites under their priors."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from suffice.collapsing.levels import Levels
from suffice.errors import ModelError
from suffice.expr import functions as f
from suffice.expr.arrays import Array, Bindings
from suffice.expr.nodes import TRUE, ZERO, Expr, Gather, Param, const
from suffice.families.domains import REAL, Domain
from suffice.families.registry import PRIORS
from suffice.formulas.priors.defaults import Defaults
from suffice.formulas.priors.spelling import CONSTANT, LKJ, Prior
from suffice.formulas.priors.stated import Stated
from suffice.model.fields import Correlations, Field
from suffice.model.sites import (
    CorrelationMatrix,
    JointPrior,
    Parameters,
    Recurrence,
    Shrunk,
    Site,
    Step,
    Variable,
)


class Term(Protocol):
    """What a kind of term does, after it has given a predictor its blocks."""

    def declare(self, lowering: "Lowering") -> None:
        """Its variables, given the levels."""

    def complete(self, lowering: "Lowering", defaults: Defaults) -> None:
        """Its sites, given the cells."""


@dataclass(frozen=True, slots=True)
class _Declared:
    stated: list[Prior | None]
    domain: Domain
    places: Array  # Of the elements that no constant() fixes.
    estimated: Variable | None  # Those elements, if there are any.


@dataclass
class Lowering:
    levels: Levels
    bindings: Bindings
    stated: Stated
    variables: list[Variable] = field(default_factory=list)
    fields: dict[object, Field] = field(default_factory=dict)  # By the term that has each.
    terms: dict[object, Any] = field(default_factory=dict)  # What each declared, to complete.
    series: dict[Expr, Recurrence] = field(default_factory=dict)
    bases: list[Shrunk] = field(default_factory=list)
    derived: dict[Param, Expr] = field(default_factory=dict)  # By the variables.
    symbols: dict[Param, str] = field(default_factory=dict)
    steps: list[Step] = field(default_factory=list)
    values: dict[Param, Expr] = field(default_factory=dict)  # Variables, by the sites.
    described: dict[str, str] = field(default_factory=dict)
    scaled: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    _declared: dict[Param, _Declared] = field(default_factory=dict)

    def param(self, symbol: str, plate: str | None = None) -> Param:
        self.symbols[node := Param(f"{symbol} #{len(self.symbols)}", plate)] = symbol
        return node

    def declare(
        self, variable: Variable, symbol: str, keys: Sequence[str], domain: Domain = REAL
    ) -> None:
        """Each element takes the prior stated for its label, or for the first of the `keys`."""
        node, labels = variable.node, variable.labels
        stated = [self.stated.find(label, *keys) for label in labels]
        fixed = {k: p.arguments[0] for k, p in enumerate(stated) if p and p.name == CONSTANT}
        for k, value in fixed.items():
            if domain.holds(const(value)) is not TRUE:
                raise ModelError(f"{labels[k]} takes {domain.words}, so cannot be {stated[k]}.")
        places = np.setdiff1d(np.arange(len(labels)), list(fixed))
        self.symbols[node] = symbol
        if fixed:
            values = [fixed.get(k, 0.0) for k in range(len(labels))]
            self.derived[node] = self._known(values, node.plate, symbol, "The constants in")
        if fixed and variable.indices and len(places):
            free = self.param(f"{symbol}_free", self.bindings.plate("free", len(places)))
            variable = Variable(free, variable.name, [variable.indices[k] for k in places.tolist()])
            self.derived[node] += self.bindings.spread(free, places, node.plate)
        self._declared[node] = _Declared(stated, domain, places, variable if len(places) else None)
        if len(places):
            self.variables.append(variable)

    def scalar(self, name: str, after: Sequence[str], domain: Domain, *classes: str) -> Param:
        """Declare one, which may take its prior from any of these classes."""
        variable = Variable(self.param(name), name, [", ".join(after)] if after else None)
        self.declare(variable, name, [name, *self.stated.classes(*classes)], domain)
        return variable.node

    def stated_for(self, node: Param) -> list[Prior | None]:
        return self._declared[node].stated

    def _known(self, values: Sequence[float], plate: str | None, symbol: str, role: str) -> Expr:
        """As data, so that the same kernel serves other values."""
        if len(set(values)) > 1:
            return self.bindings.data(values, plate, (f"prior_{symbol}", f"{role} {symbol}."))
        plain = values[0] in (0, 1) or math.isinf(values[0])
        return const(values[0]) if plain else self.bindings.data(values[0])

    def sites(
        self,
        node: Param,
        defaults: Sequence[Prior],
        start: Array | float,
        scale: Array | float,
        shift: Expr = ZERO,
        guessed: bool = True,
    ) -> list[Site]:
        """The priors apply to the variable plus `shift`. Those of one family make one site.

        Unless `guessed`, they are a better guide than `start` and `scale`.
        """
        declared = self._declared[node]
        if (variable := declared.estimated) is None:
            return []
        labels, plate, symbol = variable.labels, variable.node.plate, self.symbols[variable.node]
        priors = [declared.stated[k] or defaults[k] for k in declared.places]
        guess = np.array([np.broadcast_to(x, len(defaults)) for x in (start, scale)])
        ends = [p.support(label, declared.domain) for p, label in zip(priors, labels, strict=True)]
        self.described |= zip(labels, map(str, priors), strict=True)
        self.scaled += [labels[i] for i, k in enumerate(declared.places) if not declared.stated[k]]
        alike = defaultdict(list)
        for i, (prior, (low, high)) in enumerate(zip(priors, ends, strict=True)):
            alike[prior.name, math.isinf(low), math.isinf(high)].append(i)
        sites, parts = [], []
        for (family, *_), chosen in alike.items():
            own = variable.node
            if len(alike) > 1:
                own = self.param(f"{symbol}_{family}", self.bindings.plate(family, len(chosen)))
            elif shift is not ZERO:
                own = self.param(f"{symbol}_centred", plate)
            rows = [(*ends[i], *priors[i].arguments) for i in chosen]
            low_end, high_end, *arguments = (
                self._known(column, own.plate, symbol, "A bound or an argument of the prior on")
                for column in zip(*rows, strict=True)
            )
            starts, scales = guess[:, declared.places[chosen]]
            law, own_labels = PRIORS[family](*arguments), [labels[i] for i in chosen]
            sites.append(
                Site(own, own_labels, law, low_end, high_end, (starts, scales) if guessed else None)
            )
            parts.append(self.bindings.spread(own, chosen, plate))
        if shift.plate not in (None, plate):
            shift = Gather(shift, self.bindings.data(declared.places, plate))
        if parts != [variable.node]:
            self.values[variable.node] = f.add_all(parts) - shift
        return sites

    def correlate(self, name: str, nodes: Correlations, *keys: str) -> None:
        """Give some variables the LKJ prior that is stated for the first of the `keys`."""
        prior = self.stated.find(*keys, joint=LKJ) or Prior(LKJ, (1,))
        variables = {variable.node: variable for variable in self.variables}
        labels = [[variables[node].labels[0] for node in row] for row in nodes]
        self.described |= {label: str(prior) for row in labels for label in row}
        self.steps.append(CorrelationMatrix(name, nodes, labels, *prior.arguments))

    def parameters(self) -> Parameters:
        return Parameters(
            self.variables, list(self.fields.values()), self.derived, self.bases, self.series
        )

    def joint_prior(self, unimodal: bool) -> JointPrior:
        return JointPrior(
            self.parameters(), self.steps, self.described, self.values, self.symbols,
            self.notes, self.scaled, unimodal,
        )  # fmt: skip
