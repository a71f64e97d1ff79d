"""The average response as one or two predictors run over their ranges, the rest as observed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np

from suffice.analysis.estimates.averaging import Averaging
from suffice.analysis.estimates.counterfactuals import Setting, require_seen, typed
from suffice.analysis.estimates.questions import Question
from suffice.analysis.plotting.grids import Grid, grid_of
from suffice.analysis.rows.batches import Batch
from suffice.analysis.rows.grouping import grown
from suffice.analysis.rows.reservoir import Reservoir
from suffice.errors import ModelError
from suffice.expr.arrays import Array
from suffice.expr.nodes import ONE
from suffice.model.plates import level_label

MOST_LINES = 12
_DRAWS, _ROWS, _AT_THE_MEAN = 400, 1_000, 30_000  # Enough for the eye.
_PAIRS = 40_000  # Of a row and a point of the grid, past which fewer rows have every draw.
_POINTS_A_SIDE = 21


@dataclass(frozen=True, slots=True)
class Curves:
    response: str
    grids: Sequence[Grid]  # Two make a surface.
    # By category, if there are any, and group: an axis for each grid, and one for the draws.
    lines: dict[tuple[str, str], Array]
    conditions: str


def _fixed(question: Question, at: Mapping[str, Any] | None) -> list[Setting]:
    if not (at is None or isinstance(at, Mapping)):
        raise ModelError(f'at= takes columns and their values, as in {{"age": 40}}, not {at!r}.')
    settings = []
    for name, value in (at or {}).items():
        column = question.predictor(name)
        settings.append(Setting(column, typed(column, value), question.reader.declared(column)))
        require_seen(question.reader, column, [settings[-1].value])
        settings[-1].check(question.reader)
    return settings


class Effect:
    """What one plot needs. `known` is a sample of the rows, if there is one, for their ranges."""

    def __init__(
        self,
        question: Question,
        names: str | Sequence[str],
        at: Mapping[str, Any] | None = None,
        known: Batch | None = None,
    ) -> None:
        listed = names if isinstance(names, list | tuple) else [names]
        columns, self._fixed = list(map(question.predictor, listed)), _fixed(question, at)
        if len(columns) not in (1, 2):
            raise ModelError('an effect is of one column or two, as in effect(["x", "z"]).')
        reader, sums = question.reader, question.sums(question.expected.exprs)
        every = [*columns, *(setting.column for setting in self._fixed)]
        if len(set(every)) < len(every) or sums.per in columns:
            raise ModelError("a column that is plotted can be named only once, and not in per=.")
        grids = [grid_of(reader, column, known) for column in columns]
        self._grids = sorted(grids, key=lambda grid: len(grid.values) <= MOST_LINES)
        self._is_surface = len(grids) == 2 and len(self._grids[1].values) > MOST_LINES
        if self._is_surface and not all(grid.is_ordered for grid in grids):
            raise ModelError(
                f"two columns must both be numbers or dates, or one must have up to {MOST_LINES} "
                "levels. Plot one, and state the other in at=."
            )
        if self._is_surface:
            self._grids = [grid.thinned(_POINTS_A_SIDE) for grid in grids]
        pairs = product(*(grid.settings for grid in self._grids))
        # A column that is set is the same in every row, so it divides the average afterwards.
        self._divisor = next((s.value for s in self._fixed if s.column is sums.per), None)
        per = sums.per if self._divisor is None else ONE
        self.question = question
        self.sums = replace(sums, per=per, scenarios=[(*own, *self._fixed) for own in pairs])

    def curves(self, sample: Batch | None) -> Curves:
        question, grids = self.question, self._grids
        most = int(np.clip(_PAIRS / len(self.sums.scenarios), _ROWS / 4, _ROWS))
        averaging = Averaging(self.sums, question.reader.draws.thinned(_DRAWS), most)
        averages = averaging.averages(None if sample is None else [sample]) / (self._divisor or 1)
        averages = averages.reshape(*(len(grid.values) for grid in grids), *averages.shape[1:])
        parts = {"": averages}
        if len(grids) == 2 and not self._is_surface:
            parts = {_words([s]): averages[:, k] for k, s in enumerate(grids[1].settings)}
        lines, categories = {}, question.expected.categories
        for words, own in parts.items():
            for group, label in zip(*question.grouping.names(), strict=True):
                for k, category in enumerate(categories or [""]):
                    lines[category, ", ".join(filter(None, (words, label)))] = own[..., k, group, :]
        shares = categories and not question.observed.columns
        title = f"{question.dpar or ('share' if shares else 'mean')} of {question.observed.name}"
        title = f"{question.observed.name} per {question.per}" if question.per else title
        return Curves(title, grids[: 1 + self._is_surface], lines, _words(self._fixed))


def _words(settings: Sequence[Setting]) -> str:
    return ", ".join(f"{s.column.name} = {level_label(s.value)}" for s in settings)


def sample_for(effects: Sequence[Effect]) -> Batch | None:
    """Rows that stand for the table in all of these, from one scan. They must share their by=.

    There is none where each of many levels has its own draws, since all their rows are needed.
    """
    first, *others = (effect.sums for effect in effects)
    if first.reader.draws.has_many_levels and not first.grouping.factors:
        return None
    reservoir, totals = Reservoir(_AT_THE_MEAN, 0), np.zeros(0)
    for batch in first.batches(others):
        groups, weights = first.grouping.numbers(batch), batch.total(first.weight * ONE)
        if (count := len(first.grouping)) > MOST_LINES:
            raise ModelError(f"by= makes over {MOST_LINES} lines. Choose a coarser column.")
        totals = grown(totals, count) + np.bincount(groups, weights, count)
        reservoir.add(batch, weights * totals.sum() / np.maximum(totals[groups], 1e-300))
    sample, chances = reservoir.sample()
    return None if first.reader.draws.has_many_levels else sample.scaled(1 / chances)
