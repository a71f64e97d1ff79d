"""Survival curves: for each row and time, the chance that the response is still to come."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from suffice.analysis.estimates.prediction import Prediction
from suffice.analysis.estimates.summaries import STATISTICS
from suffice.errors import ModelError


def _checked(times: Any) -> list[float]:
    try:
        values = np.atleast_1d(np.asarray(times, dtype=float))
    except (TypeError, ValueError):
        values = np.zeros(0)
    if values.ndim > 1 or not values.size or not np.isfinite(values).all():
        raise ModelError("times must be finite numbers in the response's units, such as [6, 12].")
    return list(dict.fromkeys(values.tolist()))


def survival(prediction: Prediction, times: Any, rows: pd.Index | None) -> pd.DataFrame:
    """`rows` are the table's own labels, if it has any."""
    times = _checked(times)
    wide: Any = pd.concat(replace(prediction, times=times).frames()).to_numpy()
    if prediction.keep_draws:
        columns: pd.Index = pd.RangeIndex(len(prediction.reader.draws), name="draw")
    else:
        columns = pd.Index(STATISTICS)
        wide = wide.reshape(len(wide), len(columns), len(times)).swapaxes(1, 2)
    labels = pd.RangeIndex(len(wide)) if rows is None else rows.to_flat_index()
    levels: list[Any] = [labels, times]
    index: pd.Index = pd.MultiIndex.from_product(levels, names=[labels.name or "row", "time"])
    return pd.DataFrame(wide.reshape(-1, len(columns)), index, columns)
