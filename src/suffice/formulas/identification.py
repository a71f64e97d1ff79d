"""Name what the data cannot decide, and refuse a model whose priors do not decide it either."""

import numpy as np

from suffice.collapsing.codes import combine
from suffice.collapsing.comoments import average_and_variance
from suffice.collapsing.layout import Layout
from suffice.errors import DataError, counted, listing
from suffice.expr.arrays import Array
from suffice.expr.nodes import ONE, ZERO, Expr
from suffice.expr.text import number
from suffice.families.links import LINKS
from suffice.formulas.design import Design
from suffice.formulas.priors.defaults import Defaults, Side
from suffice.formulas.priors.spelling import CONSTANT, Prior
from suffice.formulas.separation import separating
from suffice.model.plates import Plate
from suffice.model.predictors import Block

_NAMED = 5
_STILL = "The priors still identify the model, but"
_FLAT = "With flat priors the model is not identified."


def _verdict(problem: str, identified: bool, consequence: str, way_out: str) -> str:
    if not identified:
        raise DataError(f"{problem} {_FLAT} {way_out}, or give proper priors.")
    return f"{problem} {_STILL} {consequence}."


def check_columns(design: Design, flat: Array, anchored: bool) -> list[str]:
    """Constant, empty and collinear columns. An `anchored` predictor has some kind of intercept."""
    notes, empty = [], []
    for term, c in zip(design.blocks, design.columns, strict=True):
        for k in c.start + np.flatnonzero(design.constant[c.span]):
            if term.plate and not design.mean[k]:
                empty.append(k)
            elif not term.level and (anchored or not design.mean[k]):
                raise DataError(
                    f"{design.labels[k]} is {number(float(f'{design.mean[k]:.12g}'))} in every row "
                    "used, so its effect cannot be estimated. Leave it out of the formula."
                )
    if empty:
        problem = (
            f"No row informs {listing(design.labels[k] for k in empty)}: an empty interaction cell."
        )
        outcome = "such a coefficient only repeats its prior"
        notes.append(_verdict(problem, not flat[empty].any(), outcome, "Merge some levels"))
    if anchored:
        collinear = design.collinear
        stuck = design.null_space(flat[design.slopes])
    else:  # Columns that add up to a constant are then an intercept, and no fault.
        collinear = _collinear_at_zero(design, design.slopes)
        stuck = np.flatnonzero(_collinear_at_zero(design, design.slopes[flat[design.slopes]]))
    if collinear.any():
        names = listing(design.labels[k] for k in np.flatnonzero(collinear))
        problem = f"Collinear terms: one of {names} is a combination of the others and a constant."
        outcome = "they alone split the effect among these terms"
        notes.append(_verdict(problem, not len(stuck), outcome, "Drop one of them"))
    return notes


def _collinear_at_zero(design: Design, columns: Array) -> Array:
    found = np.zeros(design.width, dtype=bool)
    null = design.null_space(np.isin(design.slopes, columns))
    if len(null):
        levels = null @ (design.mean[columns] / design.sd[columns])
        if np.linalg.norm(levels) > 1e-8:
            null = np.linalg.svd(levels[None])[2][1:] @ null
        found[columns] = np.sum(null**2, axis=0) > 1e-12
    return found


def _level_names(layout: Layout, term: Block, chosen: Array) -> list[str]:
    assert term.plate is not None
    axes = [(axis.factors[0].name, *layout.codes.of_axis(axis)) for axis in term.plate.axes]
    return [
        ", ".join(f"{name} = {labels[codes[c]]}" for name, labels, codes in axes) for c in chosen
    ]


def _level_groups(design: Design) -> list[tuple[Block, Array, Array]]:
    """For each term made of factors alone: a cell from each level, and each cell's level."""
    codes, cells = design.layout.codes, len(design.weights)
    return [
        (term, *combine((codes.of_axis(axis)[1] for axis in term.plate.axes), cells))
        for term in design.blocks
        if term.plate and term.indicator and term.numeric.plate is None
    ]


def _separated_levels(design: Design, signs: Array) -> list[str]:
    named = []
    for term, first, level in _level_groups(design):
        cells = first[np.abs(np.bincount(level, signs)) == np.bincount(level)]
        for name, cell in zip(_level_names(design.layout, term, cells), cells, strict=True):
            named.append(f"{name} ({'no' if signs[cell] < 0 else 'only'} events)")
    return named


def check_separation(
    design: Design, events: Array, others: Array | None, flat: Array, unbounded: bool
) -> list[str]:
    """`others` counts the failures, if any can occur. An `unbounded` link runs to infinity."""
    signs = -1.0 * (events <= 0) if others is None else 1.0 * (others <= 0) - (events <= 0)
    # A surrogate's strata hold only the means of the numeric terms, which separate nothing.
    unbounded = unbounded and all(c.root is None for c in design.columns)
    stuck = separating(design, signs, np.flatnonzero(flat)) if unbounded and flat.any() else None
    if signs.min() == 1 or signs.max() == -1:
        problem = f"The data hold {'no' if signs[0] < 0 else 'only'} events: perfect separation."
    elif named := _separated_levels(design, signs):
        problem = f"Perfect separation at {listing(named, _NAMED)}."
    elif (
        unbounded and (direction := separating(design, signs, np.arange(design.width))) is not None
    ):
        used = np.abs(direction) > 1e-6 * np.abs(direction).max()
        names = [design.labels[k] for k in np.flatnonzero(used & ~design.constant)]
        problem = f"Perfect separation: {listing(names)} can predict some outcomes exactly."
    else:
        return []
    outcome = "they alone limit how large these effects can be"
    return [_verdict(problem, stuck is None, outcome, "Merge levels or drop a term")]


def check_residuals(
    design: Design, name: str, y: Expr, offset: Expr, used: Array, stated: bool
) -> None:
    """A free sigma would shrink for ever on a response that the predictor fits exactly."""
    layout, weights = design.layout, design.weights * used
    mean, root = layout.spread(y, design.weight)
    shift, shift_root = layout.spread(offset, design.weight)
    size = np.sqrt(
        weights @ np.where(used, mean, 0) ** 2 + (0 if root is None else np.sum(root**2))
    )
    if root is not None and shift_root is not None:
        root = root - shift_root
    anchored = any(term.level for term in design.blocks)
    centre = average_and_variance(weights, mean - shift, None)[0] if anchored else 0.0
    centres = design.centre if anchored else np.zeros(design.width)
    triangle = design.triangle(weights, centres, (mean - shift - centre, root))
    columns = triangle[:, :-1] / np.maximum(np.linalg.norm(triangle[:, :-1], axis=0), 1e-300)
    slopes, _, rank, _ = np.linalg.lstsq(columns, triangle[:, -1], rcond=1e-13)
    rows = int(layout.cells.counts[used].sum())
    exact = np.linalg.norm(triangle[:, -1] - columns @ slopes) <= 1e-15 * (
        size + np.abs(slopes).sum()
    )
    if exact and not (stated and rows <= rank):
        raise DataError(
            f"the terms fit {name} exactly in all {counted(rows, 'row')}, so there is no residual "
            "variance for sigma to estimate. Drop a term that gives the response away, add rows, "
            "or fix sigma, as in sigma=1."
        )


def _unvarying(design: Design, y: Expr, used: Array, level: Array) -> tuple[Array, Array]:
    """For each level, whether it has several rows, and whether y is the same in all of them."""
    mean, root = design.layout.spread(y, design.weight)
    scatter = 0.0 if root is None else np.sum(root**2, axis=1)
    weights, values = design.weights * used, np.where(used, mean, 0)
    centres = np.bincount(level, weights * values) / np.maximum(np.bincount(level, weights), 1e-300)
    squares = np.bincount(level, weights * (values - centres[level]) ** 2 + scatter * used)
    several = np.bincount(level, design.layout.cells.counts * used) > 1
    return several, squares <= 1e-30 * np.bincount(level, weights * values**2)


def check_spreads(design: Design, name: str, y: Expr, used: Array) -> None:
    """Refuse a level of a factor in sigma's own formula at which the response never varies."""
    for term, first, level in _level_groups(design):
        if (still := np.logical_and(*_unvarying(design, y, used, level))).any():
            levels = listing(_level_names(design.layout, term, first[still]))
            raise DataError(
                f"{name} never varies at {levels}, so sigma has no residual variance to estimate "
                "there. Merge or drop that level."
            )


def check_within(design: Design, name: str, y: Expr, used: Array, group: Plate) -> list[str]:
    """Refuse a response that belongs to the groups, and is only repeated on their rows."""
    several, still = _unvarying(design, y, used, design.layout.codes.of_axis(group.axes[0])[1])
    grouping = ":".join(factor.name for factor in group.axes[0].factors)
    if several.any() and still.all():
        raise DataError(
            f"{name} never varies within a level of {grouping}, so sigma has no residual "
            "variance to estimate. Keep one row for each level, and drop the group term."
        )
    if several.any() or design.layout.weights().max() > 1:
        return []
    return [
        f"Each level of {grouping} has one row, so the data can hardly tell its sd from sigma. "
        "Drop the group term, or give the rows' known errors with se()."
    ]


def identify(
    design: Design, defaults: Defaults, side: Side, flat: Array, anchored: bool, sigma: Prior | None
) -> list[str]:
    """Every check that suits a predictor. `sigma` is the prior stated for that parameter."""
    layout = design.layout
    response = defaults.response
    family = defaults.family
    used = defaults.used
    observed, notes = defaults.observation, check_columns(design, flat, anchored)
    if observed.distribution.censoring is not None or not used.any():
        return notes
    name, y, predictor = observed.name, response.value, defaults.predictor(side)
    # With known errors, each row has some variance whatever sigma is.
    free_sigma = dict(observed.arguments).get("sigma", ZERO).varies and not response.has_errors
    free_sigma &= sigma is None or sigma.name != CONSTANT
    counts = family.measure in ("count", "events") and family.zeros != "hurdle"
    if predictor.name == "mu" and counts and design.width:
        events = layout.spread(y, response.weight)[0]
        failures = layout.spread(response.per, response.weight)[0] - events
        others = failures if family.measure == "events" else None
        notes += check_separation(design, events, others, flat, LINKS[side.link].unitless)
    elif predictor.name == "mu" and free_sigma and side.link == "identity":
        check_residuals(design, name, y, predictor.offset, used, sigma is not None)
        for block in predictor.blocks:
            if (
                block.grouped
                and block.plate
                and len(block.plate.axes) == 1
                and block.numeric is ONE
            ):
                notes += check_within(design, name, y, used, block.plate)
    elif predictor.name == "sigma" and free_sigma:
        check_spreads(design, name, y, used)
    return notes
