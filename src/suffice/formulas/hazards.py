"""A Cox model's formula, with bhaz() on the left and any tve() on the right."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from suffice.errors import DataError
from suffice.expr import functions as f
from suffice.expr.nodes import ONE, ZERO, Expr
from suffice.expr.operations import kind_of
from suffice.expr.text import number
from suffice.families.censored import NONE
from suffice.families.cox import HAZARD, Baseline, Hazards, at_risk
from suffice.families.distribution import Distribution
from suffice.formulas import baseline
from suffice.formulas.algebra import Expander
from suffice.formulas.bases import numbers, whole_number
from suffice.formulas.builder import SPECIAL_TERMS, Builder
from suffice.formulas.priors.defaults import Defaults, Side, slope_prior
from suffice.formulas.priors.lowering import Lowering
from suffice.formulas.response import Response
from suffice.formulas.right_side import predictor
from suffice.language.syntax import Node
from suffice.model.model import Scaling
from suffice.model.plates import Axis
from suffice.model.predictors import Block, Predictor
from suffice.model.schema import Summaries
from suffice.model.sites import is_infinite

_PERIODS, _MOST_PERIODS = 4, 12


@dataclass(frozen=True)
class _Times:
    """What is learnt of the event times. Until then each has a stand-in."""

    builder: Builder
    node: Node
    y: Expr
    event: Expr

    def _fitted(self, what: str, learn: Any) -> Any:
        name, node = f"the {what} of {self.node.label}", replace(self.node, value=what)
        return self.builder.scope.fitted(node, self.y, learn, name, keeps_keys=False)

    def stated(self, node: Node, step: float, most: int) -> list[float]:
        knots = np.array(numbers(self.builder.scope, node))
        if not (
            0 < len(knots) < most and (np.diff(knots, prepend=0) > 0).all() and knots[-1] < np.inf
        ):
            raise node.error(f"knots must be from 1 to {most - 1} times that rise, above 0.")
        if step and np.abs(knots / step - np.rint(knots / step)).max() > 1e-3:
            raise node.error(f"times are counted in steps of {number(step)}, so knots must be too.")
        return list(map(float, knots))

    def step(self, given: dict[str, Node]) -> float:
        if "step" in given:
            if not 0 <= (step := self.builder.scope.constant(given["step"])) < np.inf:
                raise given["step"].error("step is what the times are rounded up to, or 0.")
            return float(step)
        if "knots" in given:  # Then nothing is learnt, so that the cells of any rows add up.
            whole = all(x.is_integer() for x in numbers(self.builder.scope, given["knots"]))
            return float(whole and kind_of(self.y) == "integer")
        return float(self._fitted("step", lambda rows: baseline.step_of(rows, self.y)) or 0)

    def _cuts(self, rows: Summaries, shares: Sequence[float], step: float) -> list[float]:
        return baseline.cuts_at(rows, f.call("masked", self.event, self.y), shares, step)

    def knots(self, given: dict[str, Node], step: float, strata: Expr | None) -> list[float]:
        if "knots" in given:
            return self.stated(given["knots"], step, baseline.MAX_INTERVALS)
        df = whole_number(self.builder.scope, given.get("df"), 2, baseline.MAX_INTERVALS)

        def learn(rows: Summaries) -> list[float]:
            if not (count := baseline.intervals_for(rows, self.event, strata)):
                raise DataError("cox needs events, and every row is censored. Check cens().")
            angles = np.pi * np.arange(1, df or count) / (df or count)
            if not (cuts := self._cuts(rows, list(np.sin(angles / 2) ** 2), step)):
                raise DataError(
                    f"nearly all the events share one value of {self.node.label}, which leaves no "
                    'baseline hazard to estimate. Use family="bernoulli", or bhaz(knots = c(...)).'
                )
            return cuts

        return list(self._fitted("knots", learn) or [1.0])

    def edges(self, calls: Sequence[Node], step: float) -> list[float]:
        """Between the periods."""
        each = [call.arguments("x", "df", "knots") for call in calls]
        options = {
            (key, node.label): node for own in each for key, node in own.items() if key != "x"
        }
        if len(options) > 1:
            raise calls[-1].error("all tve() terms share their periods. Give df or knots once.")
        given = {key: node for (key, _), node in options.items()}
        if "knots" in given:
            return self.stated(given["knots"], step, _MOST_PERIODS)
        count = whole_number(self.builder.scope, given.get("df"), 2, _MOST_PERIODS, _PERIODS)
        shares = [k / count for k in range(1, count)]
        return list(self._fitted("periods", lambda rows: self._cuts(rows, shares, step)) or [])


@dataclass(frozen=True, eq=False)
class _Changing:
    """One period's coefficients."""

    side: Side
    blocks: list[Block]

    def declare(self, lowering: Lowering) -> None:
        for own in (block.parameter for block in self.blocks):
            keys = [own.name, *lowering.stated.classes(self.side.prefixed("b"))]
            lowering.declare(lowering.levels.variable(own), f"b_{own.node.name}", keys)

    def complete(self, lowering: Lowering, defaults: Defaults) -> None:
        for block in self.blocks:
            own, unit = block.parameter, 1.0
            if not block.indicator:
                unit /= defaults.spread(block.numeric, own.name)
            priors = [slope_prior(unit)] * lowering.bindings.sizes[own.node.plate]
            lowering.steps += lowering.sites(own.node, priors, 0.0, unit)


def _centred(builder: Builder, call: Node, block: Block) -> Block:
    """About 0, a number's changing effect would be taken for a change in the baseline."""
    if block.indicator:
        return block
    name, x = f"the mean of {block.parameter.name}{block.parameter.before}", block.numeric
    mean = builder.scope.fitted(
        replace(call, value=name), x, lambda rows: float(np.divide(*rows.sums([x, ONE]))), name
    )
    return replace(block, numeric=x - (mean or 0))


def _changes(builder: Builder, calls: Sequence[Node], span: str) -> Predictor:
    side, blocks = builder.side(HAZARD, "log", span), []
    for call in calls:
        expansion = Expander()
        terms = expansion.expand(inner := call.arguments("x", "df", "knots")["x"])
        if terms.bars or terms.offsets or terms.intercept is not None:
            raise inner.error("tve() takes numbers, factors and their interactions.")
        for name, coded in builder.coded(expansion, terms)[1:]:
            if any(own.name == side.prefixed(name) for own in builder.parameters.values()):
                raise call.error(f"this is the whole effect of {name}, so drop the term {name}.")
            if any(variable.factor and variable.factor.summed for variable, _ in coded):
                raise inner.error("sum contrasts cannot change with time. Use the factor itself.")
            blocks += [
                _centred(builder, call, x) for x in builder.blocks(f"tve({name})", coded, side)
            ]
    builder.terms.append(_Changing(side, blocks))
    return Predictor("tve", "log", tuple(blocks), ZERO, span)


def _only_in_cox(_: Builder, side: Side, call: Node) -> list[Block]:
    if side.argument is not HAZARD:
        raise call.error('tve() needs family="cox". Elsewhere, write an interaction with time.')
    return []


def _with_strata(node: Node, strata: Node) -> Node:
    """Each stratum has a level of its own, as a factor gives it."""
    factor = replace(strata, kind="call", value="factor", children=(strata,))
    signed = (replace(x, kind="sign", value="+", children=(x,)) for x in (node, factor))
    return replace(node, kind="sum", children=tuple(signed))


def proportional_hazards(
    builder: Builder, outcome: Response, node: Node
) -> tuple[list[Predictor], Distribution, Scaling]:
    left, side, y = outcome.left, builder.side(HAZARD, "log"), outcome.y
    code, end = outcome.censoring()
    entry, last = outcome.truncation()
    entry = ZERO if is_infinite(entry) else entry
    if end is not None or not is_infinite(last):
        raise left.response.error(
            'cox takes right censoring and late entry, trunc(lb = ). For more, use "weibull".'
        )
    call, strata = left.additions.get("bhaz"), None
    given = call.arguments("df", "gr", "knots", "step", required=0) if call else {}
    expansion = Expander(builder.others)
    terms = expansion.expand(node)
    if "gr" in given:
        strata = builder.plate([Axis((builder.factor(given["gr"]),))])
        alone = [expansion.variables[key] for p in terms.products if len(p) == 1 for key in p]
        if any(x.label == given["gr"].label for x in alone):
            raise given["gr"].error("each stratum has its own level already. Drop it on the right.")
        node = _with_strata(node, given["gr"])
    calls = [x for x in expansion.variables.values() if x.calls("tve")]
    times = _Times(builder, left.response, y, event := f.equal(code, NONE))
    step = times.step(given)
    knots = times.knots(given, step, strata.axes[0].factors[0].value if strata else None)
    edges = times.edges(calls, step) if calls else []
    knots = sorted({*knots, *edges})
    periods = (0, *(knots.index(edge) + 1 for edge in edges))
    own = Baseline(tuple(knots), periods, step, *baseline.vectors(side.prefixed("bhaz")))
    main = predictor(builder, side, node)
    changes = [_changes(builder, calls, span) for span in baseline.spans(edges) if calls]
    builder.terms.append(baseline.SmoothedBaseline(side, own, strata))
    builder.keys.append(side.prefixed("bhaz_sigma"))
    if step:
        outcome.notes.append(
            f"{left.response.label} is counted in steps of {number(step)}, so each event is "
            "taken to have happened during the step that ends at its time."
        )
    changed = tuple(p.value for p in changes) or (ZERO,)
    law = Hazards(main.value, changed, strata.position if strata else ZERO, own)
    return [main, *changes], at_risk(law, y, code, entry), Scaling(event, y - entry)


SPECIAL_TERMS["tve"] = _only_in_cox
