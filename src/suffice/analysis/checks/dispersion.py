"""The check that every fit makes unasked: are its mean and its variance those of the rows?

Its sums ride in the first query, or in a surrogate's own passes, so this reads no rows.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from suffice.analysis.checks import advice
from suffice.analysis.checks.cell_sums import CellSums, Evaluator
from suffice.analysis.checks.features import mean_matters
from suffice.analysis.evaluating import responses
from suffice.analysis.evaluating.draws import Draws
from suffice.analysis.evaluating.evaluation import RowValues, evaluate
from suffice.collapsing.keys import follows_from
from suffice.collapsing.layout import Layout
from suffice.collapsing.sums import cell_totals
from suffice.errors import listing
from suffice.expr.arrays import Array, Bindings
from suffice.expr.nodes import ROWS, Expr, columns_of
from suffice.families.dispersion import Moment, MomentTest, Summand, moment_tests
from suffice.families.distribution import COUNT
from suffice.model.model import Observation
from suffice.surrogate.keyless import Keyless
from suffice.surrogate.strata import ByStrata
from suffice.surrogate.surrogate import Surrogate

if TYPE_CHECKING:
    from suffice.api.fit import Fit

_TOLERATED = 1.25  # At this ratio of variances, intervals are a tenth too narrow.
_SDS = 4.0
_SDS_OF_THE_ROWS = 3.0  # By the rows' own variance, which one far outlier cannot pass.
# Of many cells, a sample is tested. It is smaller if their effects have yet to be drawn.
_FEWEST_CELLS, _MOST_CELLS = 2**14, 2**16
_SHARE, _SHARE_ON_DEMAND = 1 / 8, 1 / 100
_VALUES = 2**15  # Cells × draws.
_FEWEST_DRAWS, _MOST_DRAWS = 2, 16  # If the model is right, any draw fits as the truth does.

_NO_FORMULA = "this family has no formula for that"
_NO_SUMS = "the cells do not hold the sums for that"
_NO_LIMIT = "the fitted tails are too heavy for that"


@dataclass(frozen=True, slots=True)
class _Totals:
    test: MomentTest
    sums: Sequence[float]  # Of the test's summands.
    inflation: float  # Of the variances that they give, by a sample or by survey weights.


type _Outcome = _Totals | str  # Or why there are none.


def _sample(fit: Fit, layout: Layout, observed: Observation) -> tuple[Array, Array, float]:
    """Some cells, how many each stands for, and how much that adds to the variance of a sum."""
    weights = layout.values(COUNT)
    wanted = int(len(weights) * (_SHARE_ON_DEMAND if fit.on_demand else _SHARE))
    if len(weights) <= (size := min(max(wanted, _FEWEST_CELLS), _MOST_CELLS)):
        return np.arange(len(weights)), np.ones(len(weights)), 1.0
    share = size / weights.sum()
    if not set(columns_of(observed.y)) & set(columns_of(*layout.values.keys)):
        stands_for = len(weights) / size
        cells = np.random.default_rng(0).choice(len(weights), size, replace=False)
        return np.sort(cells), np.full(size, stands_for), stands_for
    # How large a cell is depends on its response, so this must be as a sample of rows would be.
    cells = np.flatnonzero(np.random.default_rng(0).random(len(weights)) < share * weights)
    return cells, np.maximum(1 / (share * weights[cells]), 1), 1 + 1 / share


def _at_draws(fit: Fit, layout: Layout) -> Evaluator:
    terms = max((len(moments.terms) for moments in layout.plan.moments), default=1)
    count = min(max(_VALUES // (terms * len(layout.cells)), _FEWEST_DRAWS), _MOST_DRAWS)
    draws, every = Draws.of(fit).thinned(count), RowValues(layout.values.known, len(layout.cells))
    return lambda exprs, cells: evaluate(exprs, every.take(cells), draws)


def _at_mode(expansion: Keyless, layout: Layout) -> Evaluator:
    every = RowValues(layout.values.known, len(layout.cells))

    def values(exprs: list[Expr], cells: Array) -> list[Array]:
        known = {**every.take(cells).known, **expansion.fitted(cells)}
        found = Bindings({None: 1, ROWS: len(cells)}).evaluate_all(exprs, known)
        return [np.broadcast_to(value, (1, len(cells))) for value in found]

    return values


def _from_cells(
    fit: Fit,
    layout: Layout,
    observed: Observation,
    tests: Mapping[Moment, list[MomentTest]],
    evaluator: Evaluator,
) -> dict[Moment, list[_Totals]]:
    """For each test whose sums the cells can give."""
    cells, stands_for, inflation = _sample(fit, layout, observed)
    wanted: dict[Expr, list[Summand]] = {}
    for test in (test for own in tests.values() for test in own):
        for when, own in test.summands.items():
            wanted.setdefault(when, []).extend(own)
    held: dict[tuple[Expr, Summand], float] = {}
    for when, summands in wanted.items():
        if not follows_from(layout.values.keys, when):
            continue
        if not (met := layout.values.among(cells, when) != 0).any():
            held |= {(when, summand): 0.0 for summand in summands}
            continue
        for summand, sums in CellSums(layout, cells[met])(summands, evaluator).items():
            held[when, summand] = float(sums.mean(axis=0) @ stands_for[met])

    def totals(test: MomentTest) -> _Totals | None:
        keys = [[(when, summand) for summand in own] for when, own in test.summands.items()]
        if not all(key in held for own in keys for key in own):
            return None
        sums = [sum(held[key] for key in alike) for alike in zip(*keys, strict=True)]
        return _Totals(test, sums, inflation)

    return {moment: list(filter(None, map(totals, own))) for moment, own in tests.items()}


def _design_effect(layout: Layout) -> float:
    """Kish's, by which unequal survey weights add to the variance of a sum."""
    squares = cell_totals(layout, layout.model.weight) if layout.model.rescaled else None
    return 1.0 if squares is None else float(squares.sum() / layout.cells.total_weight)


def _outcomes(
    fit: Fit, layout: Layout, number: int, observed: Observation
) -> dict[Moment, _Outcome]:
    expansion = fit.cells.expansion if isinstance(fit.cells, Surrogate) else None
    if isinstance(expansion, Keyless):
        tests = moment_tests(expansion.predictors.laws[number], observed.y)
        found = _from_cells(fit, layout, observed, tests, _at_mode(expansion, layout))
    else:
        tests = moment_tests(observed.distribution, observed.y)
        if isinstance(expansion, ByStrata):
            found = {
                moment: [_Totals(tests[moment][0], *totals)]
                for (k, moment), totals in expansion.tested.items()
                if k == number
            }
        else:
            found = _from_cells(fit, layout, observed, tests, _at_draws(fit, layout))
    outcomes: dict[Moment, _Outcome] = {}
    for moment, own in tests.items():
        sound = [totals for totals in found.get(moment, ()) if np.isfinite(totals.sums).all()]
        if sound:
            inflation = sound[0].inflation * _design_effect(layout)
            outcomes[moment] = replace(sound[0], inflation=inflation)
        else:
            outcomes[moment] = _NO_LIMIT if found.get(moment) else _NO_SUMS if own else _NO_FORMULA
    return outcomes


def _wrong_mean(observed: Observation, totals: _Totals) -> str | None:
    squares, variances, size, fitted, gap, noise = totals.sums
    if not variances > 0:
        return None
    limit = max(_SDS, _SDS_OF_THE_ROWS * math.sqrt(max(squares, 0) / variances))
    if abs(gap) <= limit * math.sqrt(noise * totals.inflation):
        return None
    seen, expected = (fitted + gap) / size, fitted / size
    if not mean_matters(totals.test.law, seen, expected, math.sqrt(variances / size)):
        return None
    counted = ", counting its categories from 0" if responses.categories(observed) else ""
    return (
        f"In {observed.name}{counted}, {advice.about_mean(seen, expected)}, so its predictions and "
        f"averages are off: {advice.for_level(observed, gap > 0)}"
    )


def _wrong_variance(totals: _Totals) -> float | None:
    """The rows' variance over the fitted one, if it is beyond chance and large enough to matter."""
    squares, variances, noise = totals.sums
    if not variances > 0:
        return None
    ratio, sd = max(squares / variances, 0), math.sqrt(max(noise, 0) * totals.inflation) / variances
    # A sum of squares is skewed, and its cube root nearly normal (Wilson and Hilferty 1931).
    unlikely = 3 * abs(math.cbrt(ratio) - 1) > _SDS * sd
    return ratio if unlikely and not 1 / _TOLERATED < ratio < _TOLERATED else None


def _untested(observed: Observation, outcomes: Mapping[Moment, _Outcome]) -> list[str]:
    return [
        f"The fitted {listing(moments)} of {observed.name} could not be tested against the rows', "
        f"because {why}. Run check()."
        for why in (_NO_FORMULA, _NO_SUMS, _NO_LIMIT)
        if (moments := [moment for moment, outcome in outcomes.items() if outcome is why])
    ]


def with_dispersion_checked(fit: Fit, layout: Layout) -> Fit:
    """Too little variation only widens the intervals, so it is a note and not a problem."""
    notes, problems = [], []
    observations = [] if layout.model.prior_only else responses.observations(layout.model)
    for number, observed in enumerate(observations):
        if observed.working:
            notes.append(
                f"The mean and variance of {observed.name} were not tested, since "
                f"{advice.family_words(observed)} serves only to fit mu. For that, pass "
                'dpar="mu" to predict().'
            )
            continue
        with np.errstate(all="ignore"):
            outcomes = _outcomes(fit.unadjusted, layout, number, observed)
        notes += _untested(observed, outcomes)
        mean, variance = outcomes["mean"], outcomes.get("variance")
        if isinstance(mean, _Totals) and (words := _wrong_mean(observed, mean)):
            problems.append(words)
        if isinstance(variance, _Totals) and (ratio := _wrong_variance(variance)) is not None:
            words = f"In {observed.name}, {advice.about_variance(observed, ratio)}"
            if ratio > 1:
                law, adjusted = variance.test.law, fit.run.unadjusted is not None
                cured = adjusted and advice.widening_cures(observed, law)
                words += f" {advice.too_narrow(observed, law, adjusted)}"
                (notes if cured else problems).append(words)
            else:
                notes.append(words)
    if not (notes or problems):
        return fit
    run = fit.run
    run = replace(run, notes=(*run.notes, *notes), problems=(*problems, *run.problems))
    return replace(fit, run=run)
