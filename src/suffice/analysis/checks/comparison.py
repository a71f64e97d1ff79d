"""Rank several fits: by leaving out each of their own rows, or by the rows of another table."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from suffice.analysis.checks.differences import Estimates
from suffice.analysis.checks.loo import Loo, cross_validate, row_density
from suffice.analysis.checks.replicates import as_counts
from suffice.analysis.checks.validation import Validation, validate_together
from suffice.analysis.rows.reading import OtherRows, Reader, holds_rows_of
from suffice.analysis.rows.sources import open_rows
from suffice.collapsing.keys import is_op
from suffice.engines.source import Source
from suffice.errors import DataError, ModelError, listing
from suffice.expr.nodes import Const, columns_of
from suffice.expr.text import show
from suffice.families.censored import NONE
from suffice.families.distribution import Distribution
from suffice.model.model import Model

if TYPE_CHECKING:
    from suffice.api.fit import Fit

_REFUSAL = "only fits of the same rows can be compared by leaving them out, but"
_WAY_OUT = (
    "Fit them all to the rows that every one of them can use, or pass rows that none of them has "
    "seen, as data=."
)


def _measure(distribution: Distribution) -> str:
    """Whatever else must agree, for two scores of one response to be in the same units."""
    law, censoring = distribution.uncensored, distribution.censoring
    if law.discrete or (isinstance(censoring, Const) and censoring.value != NONE):
        kind = " by a probability"
    else:
        kind = " by a mass at zero and a density" if law.has_point_mass else " by a density"
    return kind if censoring is None else f"{kind}, censored by {show(censoring)}"


def _modelled(model: Model) -> str:
    words = []
    for o in map(as_counts, model.observations):
        coded = is_op(o.y, "position") or is_op(o.y, "code")
        words.append(show(columns_of(o.y)[0] if coded else o.y) + _measure(o.distribution))
    weighted = f" with the weights {show(model.weight)}" if columns_of(model.weight) else ""
    return listing(sorted(words), 100) + weighted + (", rescaled" if model.rescaled else "")


def _common_table(fits: Sequence[Fit]) -> Source:
    needed, gone = {name for fit in fits for name in fit.origin.schema}, None
    for fit in fits:
        try:
            source = Reader.of_fitted(fit).source
        except DataError as error:
            gone = error
            continue
        if all(map(source.engine.schema.get, needed)):
            return source
    raise gone or DataError(
        "no one table that these models were fitted to has all their columns, so their rows "
        "cannot be paired. Pass a table that has them, as data=."
    )


def _left_out(
    fits: Mapping[str, Fit], table: Source | None, subsample: int | None
) -> tuple[list[Loo], Estimates]:
    for fit in fits.values():
        row_density(fit.origin.model, "compare")
    if len({fit.cells.rows for fit in fits.values()}) > 1:
        sizes = listing(f'"{name}" has {fit.cells.rows:,}' for name, fit in fits.items())
        raise DataError(f"{_REFUSAL} {sizes}. {_WAY_OUT}")
    engine = (table or _common_table(list(fits.values()))).engine
    readers = [
        Reader(fit, open_rows([fit], engine, fit.cells.where), True) for fit in fits.values()
    ]
    try:
        return cross_validate(readers, subsample)
    except OtherRows as other:
        raise DataError(
            f"{_REFUSAL} no one table matches them all: {other.reason}. {_WAY_OUT} "
            "If the table has changed since, pass the original."
        ) from None


def compare(
    fits: Mapping[str, Fit], data: object, subsample: int | None, new_levels: bool
) -> pd.DataFrame:
    modelled = {name: _modelled(fit.origin.model) for name, fit in fits.items()}
    if len(set(modelled.values())) > 1:
        raise ModelError(
            "only scores of the same response, in the same units, can be compared, but "
            f"{listing(f'"{name}" models {what}' for name, what in modelled.items())}. "
            "Model the same column in each: for log(y), use the lognormal family on y. A density "
            "changes with the response's units and a probability does not, so use families that "
            "are all discrete or all continuous, or judge each fit by check()."
        )
    table = None if data is None else open_rows(list(fits.values()), data)
    results: Sequence[Loo | Validation]
    if table is None or any(holds_rows_of(fit, table.engine) for fit in fits.values()):
        results, estimates = _left_out(fits, table, subsample)
        before, after = ["p_loo"], ["high_k"]
    else:
        seeds = [fit.run.settings.seed if new_levels else None for fit in fits.values()]
        readers = [Reader(x, table, False, s) for x, s in zip(fits.values(), seeds, strict=True)]
        results, estimates = validate_together(readers, subsample=subsample)
        before, after = [], ["deviance", "gini"]
    best = int(np.argmax([result.elpd for result in results]))
    ranks = pd.DataFrame(
        {
            **{name: [getattr(r, name) for r in results] for name in ("elpd", "se", *before)},
            "elpd_diff": [result.elpd - results[best].elpd for result in results],
            "se_diff": estimates.se[:, best],
            "subsampling_se": estimates.subsampling_se[:, best],
            **{name: [getattr(r, name) for r in results] for name in after},
        },
        index=pd.Index(list(fits), name="model"),
    )
    return ranks.sort_values("elpd", ascending=False, kind="stable")
