"""The share of the response's variance that the model explains, in each draw."""

import numpy as np
import pandas as pd

from suffice.analysis.estimates.averaging import Averaging
from suffice.analysis.estimates.questions import Question
from suffice.collapsing.keys import in_sql
from suffice.collapsing.query import Query, numbers
from suffice.errors import ModelError
from suffice.expr import functions as f
from suffice.expr.nodes import ZERO, Expr


def _near_the_mean(question: Question) -> float:
    """Squares are taken about it, so that a response far from zero keeps its digits."""
    reader, y = question.reader, question.observed.y
    if question.observed.distribution.discrete or not in_sql(y):
        return 0.0
    reader.require([y])
    where = reader.source.usable(reader.model) if reader.fitted else reader.complete([y])
    head = reader.source.engine.run(Query((y,), (), where, head=100))
    return float(np.median(numbers(head.column(0)))) if len(head) else 0.0


def _square(value: Expr) -> Expr:
    """The absolute value keeps it from being multiplied out into sums that would cancel."""
    return f.absolute(value) ** 2


def r2(question: Question) -> pd.DataFrame:
    """var(mean) / (var(mean) + var(y - mean)), over the rows (Gelman et al. 2019)."""
    observed, law = question.observed, question.observed.distribution
    if question.expected.categories:
        raise ModelError("categories have no variance to explain. Judge the fit by validate().")
    (mean,) = question.expected.exprs
    if law.censoring is None:
        residuals = [observed.y - mean, _square(observed.y - mean)]
    elif (variance := law.variance()) is not None:  # A censored row shows no residual.
        residuals = [ZERO, variance]
    else:
        raise ModelError(f"a censored {observed.family} has no variance to explain. Use loo().")
    fitted = mean - _near_the_mean(question)
    sums = question.sums([fitted, _square(fitted), *residuals])
    (moments,) = Averaging(sums, question.draws).averages()
    explained, left = np.maximum(moments[1::2] - moments[::2] ** 2, 0)
    with np.errstate(all="ignore"):
        return question.table((explained / (explained + left))[None, None], "r2")
