"""Effects over time: (1 | ar1(t)), (1 | rw1(t)) and (1 | rw2(t)).

There is one for each step from the first time to the last, whether or not it has rows.
"""

from dataclasses import dataclass, replace
from datetime import date, timedelta
from functools import partial

import numpy as np

from suffice.errors import DataError, TooFewValues
from suffice.expr import functions as f
from suffice.expr.nodes import ONE, Expr, const
from suffice.expr.operations import kind_of
from suffice.families.domains import POSITIVE
from suffice.formulas.builder import SPECIAL_GROUPINGS, Builder
from suffice.formulas.priors.defaults import Defaults, Side, sd_prior
from suffice.formulas.priors.lowering import Lowering
from suffice.formulas.priors.spelling import Prior
from suffice.formulas.priors.structured import autoregressive, structured
from suffice.language.syntax import Node
from suffice.model.markov import random_walk
from suffice.model.model import RowCheck
from suffice.model.plates import Plate
from suffice.model.predictors import Block, Parameter
from suffice.model.schema import Summaries
from suffice.model.sites import Recurrence, Variable

MAX_STEPS = 50_000
_CORRELATION = replace(POSITIVE, low=-1.0, high=1.0, words="values between -1 and 1")


def _span(rows: Summaries, time: Expr, label: str) -> list[float]:
    first, last = rows.quantiles(time, [0, 1])
    if last - first < 2:
        raise TooFewValues(f"{label} needs three steps of time or more. Use factor() instead.")
    if last - first >= MAX_STEPS:
        raise DataError(
            f"{label} would have {last - first + 1:,.0f} steps; the limit is {MAX_STEPS:,}. "
            "Count time in a larger unit, or use s()."
        )
    return [float(np.floor(first)), float(np.ceil(last))]


def series(builder: Builder, side: Side, node: Node) -> list[Block]:
    given = node.arguments("time")["time"]
    dated = kind_of(builder.scope.value(given)) == "date"
    time = builder.number(replace(node, value="as.numeric", children=(given,)) if dated else given)
    way_out = "Count time in whole steps, as floor() does, or use s() for a smooth trend."
    builder.checks.append(
        RowCheck(f.whole(time), time, f"{node.label} needs whole numbers or days", way_out)
    )
    span = builder.scope.fitted(
        node, time, partial(_span, time=time, label=node.label), keeps_keys=False
    )
    first, last = map(int, span or (0, 2))
    name = side.prefixed(f"1|{node.label}")
    plate = Plate(f"steps of {name}{side.after}", size=last - first + 1)
    builder.plates[plate.name] = plate
    parameter = builder.parameter(name, plate, after=side.after)
    steps = range(first, last + 1)
    labels = [str(date(1970, 1, 1) + timedelta(k) if dated else k) for k in steps]
    builder.terms.append(Series(side, node.value, side.prefixed(node.label), parameter, labels))
    builder.keys += [f"{name}_sigma", side.prefixed(f"{node.label}_rho"), "sd", side.prefixed("sd")]
    return [Block(parameter, index=time - first)]


@dataclass(frozen=True, eq=False)
class Series:
    side: Side
    kind: str
    name: str
    parameter: Parameter
    labels: list[str]

    def declare(self, lowering: Lowering) -> None:
        after = self.side.after
        node = self.parameter.node
        classes = (self.side.prefixed("sd"), "sd")
        sd = lowering.scalar(f"{self.parameter.name}_sigma", after, POSITIVE, *classes)
        rho = (
            lowering.scalar(f"{self.name}_rho", after, _CORRELATION) if self.kind == "ar1" else None
        )
        indices = [", ".join((label, *after)) for label in self.labels]
        lowering.variables.append(variable := Variable(node, self.parameter.name, indices))
        lowering.terms[self] = sd, rho, variable.labels
        lags = (rho,) if rho else (ONE,) if self.kind == "rw1" else (const(2), const(-1))
        lowering.series[node] = Recurrence(lags, sd * f.sqrt(1 - rho * rho) if rho else sd)

    def complete(self, lowering: Lowering, defaults: Defaults) -> None:
        (sd, rho, labels), node = lowering.terms[self], self.parameter.node
        size, unit = len(labels), defaults.scale(self.side).s
        variance = {"ar1": 1, "rw1": size / 6, "rw2": size**3 / 420}[self.kind]
        typical = max(variance, 1) ** 0.5
        lowering.steps += lowering.sites(sd, [sd_prior(unit)], unit / typical / 2, unit)
        if rho:
            lowering.steps += lowering.sites(rho, [Prior("uniform", (-1, 1))], 0.5, 1.0)
            autoregressive(lowering, node, labels, sd, rho)
        else:
            structured(
                lowering, node, labels, sd, random_walk(size, 1 + (self.kind == "rw2")), typical
            )


SPECIAL_GROUPINGS.update(dict.fromkeys(("ar1", "rw1", "rw2"), series))
