"""Draws of derived quantities as tables."""

import pandas as pd

from suffice.expr.arrays import Array
from suffice.results.views import STATISTICS, summarise

__all__ = ["STATISTICS", "as_table", "summarise"]


def as_table(
    draws: Array, index: pd.Index, prob: float, keep_draws: bool, discrete: bool = False
) -> pd.DataFrame:
    if keep_draws:
        return pd.DataFrame(draws, index, pd.RangeIndex(draws.shape[1], name="draw"))
    return pd.DataFrame(summarise(draws, prob, discrete), index, list(STATISTICS))
