"""A rating table: the coefficient of each level of each term, base levels included."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from suffice.analysis.estimates.summaries import as_table, summarise
from suffice.analysis.estimates.whole import Addends, addends_of
from suffice.analysis.evaluating import responses
from suffice.analysis.evaluating.draws import Draws
from suffice.analysis.evaluating.evaluation import RowValues, evaluate
from suffice.collapsing.keys import is_op
from suffice.errors import ModelError
from suffice.expr import functions as f
from suffice.expr.arrays import Array
from suffice.expr.nodes import ONE, ZERO, Expr
from suffice.expr.operations import kind_of
from suffice.memory import require_memory
from suffice.model.model import Observation
from suffice.model.predictors import Block, Curve, Parameter
from suffice.results.views import STATISTICS, level_statistics

if TYPE_CHECKING:
    from suffice.api.fit import Fit

_MULTIPLICATIVE = ("log", "logit", "cloglog", "logm1")
_POINTS = {1: 120, 2: 20, 3: 8}  # At most, along each variable of a curve.
_CHUNK = 2**21


def _of_predictors(observed: Observation, dpar: str, exp: bool) -> list[Block]:
    predictors = responses.predictors(observed, dpar)
    if predictors[0].form is not None:  # A non-linear formula has its parameters' terms.
        if exp:
            raise ModelError("the effects in a non-linear formula do not multiply. Leave exp out.")
        predictors = [p for p in observed.predictors if p.name not in dict(observed.arguments)]
    link, value = predictors[0].link, observed.scaling.value if observed.scaling else ZERO
    on_logs = link == "identity" and dpar == "mu" and (is_op(value, "log") or is_op(value, "log1p"))
    if exp and not (link in _MULTIPLICATIVE or on_logs):
        raise ModelError(
            f"under the {link} link the effects on {dpar} do not multiply, so exp=True would mean "
            'nothing. Leave it out, or use contrast(..., scale="ratio").'
        )
    # Each membership of an mm() reads the same effects.
    return [b for p in predictors for b in p.blocks if not (b.plate and b.plate.like)]


def _levels(fit: Fit, parameter: Parameter) -> Iterator[tuple[str, bool]]:
    """Each level's label, and whether it has a coefficient."""
    levels, name = fit.origin.levels, parameter.node.plate
    if name is None or not (axes := levels.plates[name].axes):
        own = [
            v.indices for v in fit.origin.parameters.variables if v.node is parameter.node and name
        ]
        yield from ((index, True) for index in (own and own[0]) or levels.indices(parameter))
        return
    for at in product(*(enumerate(levels.labels(axis)) for axis in axes)):
        free = all(k >= axis.contrast for (k, _), axis in zip(at, axes, strict=True))
        yield ", ".join((*parameter.before, *(label for _, label in at), *parameter.after)), free


def _steps(value: Expr, low: float, high: float, most: int) -> Array:
    """Each whole number, or else round numbers."""
    sizes = np.outer(10.0 ** np.arange(-1, 2), [1, 2, 5]).ravel() * 10 ** np.floor(
        np.log10((high - low) / most)
    )
    step = max(sizes[sizes >= (high - low) / most][0], kind_of(value) == "integer")
    return np.asarray(
        step * np.arange(np.ceil(low / step - 1e-9), np.floor(high / step + 1e-9) + 1)
    )


def _along(
    fit: Fit, curve: Curve, blocks: list[Block], draws: Draws
) -> tuple[pd.MultiIndex, Array]:
    """A curve's values on a grid, at each level of any factor that it is by."""
    most, plate = _POINTS[len(curve.variables)], blocks[0].plate
    axes = [_steps(x, *ends, most) for x, ends in zip(curve.variables, curve.ranges, strict=True)]
    nodes, names = list(curve.variables), [[f"{x:z.10g}" for x in axis] for axis in axes]
    if plate:
        names.insert(0, list(fit.origin.levels.coordinates(plate)[0]))
        nodes, axes = [plate.position, *nodes], [np.arange(len(names[0]), dtype=float), *axes]
    grid = np.array(list(product(*axes)))
    known = {curve.by: np.ones(len(grid))} | dict(zip(nodes, grid.T, strict=True))
    known.pop(ONE, None)
    (values,) = evaluate([f.add_all(b.value for b in blocks)], RowValues(known, len(grid)), draws)
    rows = [(curve.name, ", ".join((*at, *blocks[0].parameter.after))) for at in product(*names)]
    return pd.MultiIndex.from_tuples(rows, names=["term", "level"]), values.T


def _of_parameter(
    fit: Fit, parameter: Parameter, others: Addends, exp: bool, prob: float, keep_draws: bool
) -> pd.DataFrame:
    """Each level's coefficient, plus its element of each of the `others`."""
    draws, (labels, free) = Draws.of(fit), zip(*_levels(fit, parameter), strict=True)
    positions = np.where(free, np.cumsum(free) - 1, sum(free))
    index = pd.MultiIndex.from_arrays(
        [[parameter.name] * len(labels), labels], names=["term", "level"]
    )
    if keep_draws:
        what = f"{len(draws):,} draws of the {len(labels):,} levels of {parameter.name}"
        require_memory(2 * len(draws) * len(labels), what, "Leave draws out, or select from idata.")

    def added(at: Draws, chosen: Array) -> Array | float:
        return sum(at.gather(node, places[chosen], slice(None)) for node, places in others)

    undrawn, left = draws.on_demand.nodes if draws.on_demand else set(), np.arange(len(labels))
    table = np.empty((len(labels), len(draws) if keep_draws else len(STATISTICS)))
    if parameter.node in undrawn and not keep_draws:
        inside = np.flatnonzero(free)
        if undrawn.isdisjoint(node for node, _ in others):
            table[inside] = level_statistics(
                fit, parameter.node, positions[inside], prob, exp,
                lambda values, chosen: added(draws.at(values), inside[chosen]),
            )  # fmt: skip
            left = np.setdiff1d(left, inside)
        draws = draws if len(left) < len(labels) else draws.affordable()
    for start in range(0, len(left), step := _CHUNK // len(draws) + 1):
        chosen = left[start : start + step]
        values = added(draws, chosen) + np.zeros((len(draws), len(chosen)))
        if (positions[chosen] < sum(free)).any():
            values += draws.gather(parameter.node, positions[chosen], slice(None))
        values = np.exp(values.T) if exp else values.T
        table[chosen] = values if keep_draws else summarise(values, prob)
    columns = pd.RangeIndex(len(draws), name="draw") if keep_draws else pd.Index(STATISTICS)
    return pd.DataFrame(table, index, columns)


def effects(
    fit: Fit, exp: bool, whole: bool, dpar: str, response: str | None, prob: float, keep_draws: bool
) -> pd.DataFrame:
    model, draws = fit.origin.model, Draws.of(fit)
    if whole and not model.predictors:
        raise ModelError(
            "a program does not say which of its parameters add up, so whole=True is for formulas. "
            'Use predict(kind="link"), or hypothesis() with the sum that you mean.'
        )
    chosen = model.observations if response is None else [responses.observation(model, response)]
    having = [o for o in chosen if any(p.name == dpar for p in o.predictors)] or chosen[:1]
    blocks = [b for o in having if o.predictors for b in _of_predictors(o, dpar, exp)]
    plain = [block for block in blocks if not block.curve]
    parts = [(b.parameter, addends_of(fit.origin, b, plain) if whole else []) for b in plain]
    tables = [
        _of_parameter(fit, parameter, others, exp, prob, keep_draws)
        for parameter, others in (parts if blocks else [(p, []) for p in model.parameters])
    ]
    for curve, after in dict.fromkeys((b.curve, b.parameter.after) for b in blocks if b.curve):
        index, values = _along(
            fit, curve, [b for b in blocks if (b.curve, b.parameter.after) == (curve, after)], draws
        )
        tables.append(as_table(np.exp(values) if exp else values, index, prob, keep_draws))
    return pd.concat(tables)
