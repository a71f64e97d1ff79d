"""Adjust a fit's draws for clusters, survey weights or a wrong variance, and say what was done."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from suffice.analysis.robust.coordinates import Coordinates
from suffice.analysis.robust.sandwich import Sandwich
from suffice.analysis.robust.scores import RowScores
from suffice.analysis.robust.summing import NoRows, Summing
from suffice.analysis.rows.reading import Reader
from suffice.collapsing.layout import Layout
from suffice.collapsing.row_model import NotApplicable
from suffice.errors import DataError, ModelError, counted, listing
from suffice.expr.nodes import Data, columns_of
from suffice.threads import one_thread

if TYPE_CHECKING:
    from suffice.api.fit import Fit

_FROM_ROWS = 'Fit the table itself, or cells that were collapsed with strategy="counts".'


def _finding(layout: Layout, sandwich: Sandwich, cluster: Sequence[Data]) -> str:
    pairs = zip(cluster, sandwich.clusters, strict=True)
    units = listing(f"{own.clusters:,} clusters by {column.name}" for column, own in pairs)
    causes = ["the survey weights"] if layout.model.rescaled else []
    if cluster:
        causes.append(units)
    elif not causes:
        causes.append("the variance that the rows have")
    return f"The intervals allow for {' and '.join(causes)}."


def _remarks(
    space: Coordinates, sandwich: Sandwich, cluster: Sequence[Data]
) -> tuple[list[str], list[str]]:
    notes, problems = list[str](), list[str]()
    for column, sums in zip(cluster, sandwich.clusters, strict=True):
        if alone := round(space.scores.layout.cells.rows - sums.rows):
            notes.append(
                f"In {counted(alone, 'row')}, {column.name} is missing. Each of those counts as a "
                "cluster of its own."
            )
        lonely = sandwich.at.fixed & (sums.counts == 1)
        indices = [leaf.index for leaf in space.scores.leaves if lonely[leaf.columns].any()]
        if factors := [own.name for own in columns_of(*indices)]:
            (notes if factors == [column.name] else problems).append(
                f"Some levels of {listing(factors)} lie in a single {column.name}, so their "
                "effects cannot be told from that cluster's own, and keep the model's intervals. "
                f"To compare them as samples of clusters, add (1 | {column.name}) to the model."
            )
    if sandwich.directions.means:
        notes.append(
            "A grouping has too many levels, or too few independent rows or clusters in each, to "
            "adjust them one by one. Its levels follow the adjusted parameters, and otherwise keep "
            "the model's spread, except in their mean."
        )
    return notes, problems


def _adjusted(fit: Fit, layout: Layout) -> Fit:
    reader, run = Reader(fit, None, True), fit.run
    cluster = [reader.column(name, "cluster=") for name in run.settings.cluster]
    scores = RowScores(layout)
    space = Coordinates(scores, reader.draws)
    sandwich = Sandwich(space, Summing(scores, reader), cluster)
    notes, problems = _remarks(space, sandwich, cluster)
    run = replace(
        sandwich.adjusted(run),
        settings=replace(run.settings, robust=True),
        notes=(*run.notes, *notes),
        problems=(*run.problems, *problems),
    )
    diagnostics = fit.diagnostics.widened(run.widening, _finding(layout, sandwich, cluster))
    return replace(fit, run=run, diagnostics=diagnostics)


def adjusted(fit: Fit, layout: Layout) -> Fit:
    """An adjustment that was asked for is made or refused. One made unasked never costs the fit."""
    settings = fit.run.settings
    try:
        with one_thread(), np.errstate(all="ignore"):
            return _adjusted(fit, layout)
    except NotApplicable as error:
        lacks_rows = isinstance(error, NoRows)
        if settings.robust or settings.cluster:
            option = "cluster=" if settings.cluster else "robust=True"
            raise (DataError if lacks_rows else ModelError)(
                f"{option} cannot adjust this fit, since {error}. "
                + (_FROM_ROWS if lacks_rows else "Leave it out.")
            ) from None
        cause = "the survey weights" if layout.model.rescaled else "the spread that the rows have"
        problem = (
            f"The intervals do not allow for {cause}, and are likely too narrow, since "
            f"{error}. {_FROM_ROWS if lacks_rows else 'To accept that, pass robust=False.'}"
        )
        return replace(fit, run=replace(fit.run, problems=(*fit.run.problems, problem)))
