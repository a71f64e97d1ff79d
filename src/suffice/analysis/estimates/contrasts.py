"""Averages as the rows are, and with a column set to each of its levels."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from suffice.analysis.estimates.averaging import Averaging
from suffice.analysis.estimates.counterfactuals import (
    MOST_VALUES,
    Setting,
    levels_of,
    require_seen,
    typed,
)
from suffice.analysis.estimates.interactions import InteractionTest
from suffice.analysis.estimates.questions import Question
from suffice.analysis.rows.reading import Reader
from suffice.errors import ModelError
from suffice.expr.arrays import Array
from suffice.expr.nodes import Data


def average(question: Question) -> pd.DataFrame:
    averages = Averaging(question.sums(question.expected.exprs), question.draws).averages()
    return question.table(averages, question.observed.name)


def _values(
    reader: Reader, column: Data, reference: Any, values: Iterable[Any] | None
) -> list[Any]:
    """The reference, and then the values to set against it."""
    if values is None:
        if (found := levels_of(reader, column)) is None:
            raise ModelError(
                f'column "{column.name}" has over {MOST_VALUES} values, so say which to compare, '
                "as in values=[0, 1]."
            )
    else:
        listed = [values] if isinstance(values, str) or not isinstance(values, Iterable) else values
        found = [typed(column, value) for value in listed]
        if reference is None and len(found) == 1:
            found = [*(levels_of(reader, column) or [])[:1], *found]
    first = found[:1] if reference is None else [typed(column, reference)]
    require_seen(reader, column, [*first, *found])
    if len(every := list(dict.fromkeys([*first, *found]))) < 2:
        raise ModelError(
            "a contrast needs a reference and another value. Give reference= and values=."
        )
    return every


def _at_each_level(
    question: Question, name: str, reference: Any, values: Iterable[Any] | None, is_ratio: bool
) -> tuple[list[Any], Array]:
    """The levels, the reference first, and levels × categories × groups × draws."""
    reader, column = question.reader, question.predictor(name)
    if (sums := question.sums(question.expected.exprs)).per is column:
        raise ModelError(f'"{name}" cannot both be set and be what the rate is per. Drop per=.')
    levels = _values(reader, column, reference, values)
    settings = [Setting(column, value, reader.declared(column)) for value in levels]
    for setting in settings:
        setting.check(reader)
    test = InteractionTest(reader, question.observed, settings, question.grouping)
    sums = replace(sums, reader=test.reader, scenarios=[(setting,) for setting in settings])
    averages = Averaging(sums, question.draws).averages()
    test.enforce(is_ratio)
    return levels, averages


def _share(holds: Array, values: Array) -> Array:
    return np.where(np.isnan(values).any(axis=1), np.nan, holds.mean(axis=1))


def contrast(
    question: Question, name: str, reference: Any, values: Iterable[Any] | None, scale: str
) -> pd.DataFrame:
    if scale not in ("difference", "ratio"):
        raise ModelError(f'there is no scale "{scale}". Choose "difference" or "ratio".')
    levels, averages = _at_each_level(question, name, reference, values, scale == "ratio")
    with np.errstate(all="ignore"):
        gains = averages[1:] - averages[0]
        effects = gains if scale == "difference" else averages[1:] / averages[0]
    table = question.table(effects, name, levels[1:])
    if not question.keep_draws:
        table["p_gain"] = _share((gains := question.flat(gains)) > 0, gains)
    table.attrs["reference"] = levels[0]
    return table


def best(question: Question, name: str, values: Iterable[Any] | None, lowest: bool) -> pd.DataFrame:
    levels, averages = _at_each_level(question, name, None, values, True)
    table = question.table(averages, name, levels)
    if not question.keep_draws:
        losses = np.abs(averages - (averages.min(axis=0) if lowest else averages.max(axis=0)))
        wins = (losses == 0) / np.maximum(np.sum(losses == 0, axis=0), 1)  # A tie is shared.
        table["p_best"] = _share(question.flat(wins), losses := question.flat(losses))
        table["expected_loss"] = losses.mean(axis=1)
    return table
