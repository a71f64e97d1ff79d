"""Leave-one-out cross-validation. What is left out is a row, never a cell."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from suffice.analysis.checks.differences import Differences, Estimates
from suffice.analysis.checks.importance import relative_efficiency, score
from suffice.analysis.evaluating import responses
from suffice.analysis.evaluating.evaluation import evaluate
from suffice.analysis.rows.batches import Batch
from suffice.analysis.rows.copies import Copies
from suffice.analysis.rows.reading import Reader, scan_together
from suffice.collapsing.keys import is_op, keys_in
from suffice.errors import ModelError, counted
from suffice.expr import functions as f
from suffice.expr.arrays import Array
from suffice.expr.nodes import Data, Expr
from suffice.expr.text import show
from suffice.model.model import Model

if TYPE_CHECKING:
    from suffice.api.fit import Fit

_FEWEST_DRAWS = 100


@dataclass(frozen=True, eq=False, repr=False)
class Loo:
    """How well a model predicts a row that it has not seen, summed over the rows.

    Attributes:
        elpd: The expected log predictive density. Higher is better.
        se: Its standard error, from the variation among the rows.
        p_loo: The effective number of parameters.
        rows: How many rows were left out in turn. A frequency weight counts as copies.
        subsampling_se: The error in `elpd` from scoring only a sample of the rows; 0 if none.
        high_k: How many rows have a Pareto k too high for their score to be trusted.
        pointwise: For each distinct row scored: its values, `rows`, `elpd` and `pareto_k`.
    """

    elpd: float
    se: float
    p_loo: float
    rows: float
    subsampling_se: float
    high_k: int
    pointwise: pd.DataFrame

    @property
    def pareto_k(self) -> pd.Series[float]:
        """For each distinct row scored. It is missing where plain weights were enough."""
        return self.pointwise.iloc[:, -1]

    def __repr__(self) -> str:
        lines = [
            f"elpd {self.elpd:,.1f} (se {self.se:,.1f}), p_loo {self.p_loo:,.1f}, "
            f"leaving out each of {self.rows:,.0f} rows."
        ]
        if self.subsampling_se:
            lines.append(
                f"Estimated from a sample of {len(self.pointwise):,} distinct rows, "
                f"which adds an error of {self.subsampling_se:.2g}."
            )
        if self.high_k:
            lines.append(
                f"Warning: Pareto k is too high in {counted(self.high_k, 'row')}, up to "
                f"{self.pareto_k.max():.2f}, so elpd is likely too high. Such a row decides some "
                "parameter almost alone: see pointwise, and try a heavier-tailed family."
            )
        elif self.pareto_k.notna().any():
            lines.append(f"The largest Pareto k is {self.pareto_k.max():.2f}, which is good.")
        return "\n".join(lines)


def row_density(model: Model, purpose: str) -> Expr:
    if model.prior_only:
        raise ModelError(f"{purpose} needs a posterior, and this fit has only the prior.")
    if model.mixtures:
        raise ModelError(
            f"{purpose} needs rows that are independent given the parameters, and under "
            "marginalize with over= the rows of a group share a class. Judge it with check()."
        )
    return f.add_all(o.distribution.log_density(o.y) for o in model.observations)


def _pointwise(sample: Batch, **columns: Array) -> pd.DataFrame:
    keys = {k.name if isinstance(k, Data) else show(k): v for k, v in sample.keys.items()}
    shown = pd.DataFrame({name: values.to_pandas() for name, values in keys.items()})
    return pd.concat([shown, pd.DataFrame(columns)], axis=1)


def cross_validate(
    readers: Sequence[Reader], subsample: int | None, response: str | None = None
) -> tuple[list[Loo], Estimates]:
    readers = [reader.unadjusted for reader in readers]
    differences = Differences(readers, subsample)
    densities, copies = [row_density(r.model, "loo") for r in readers], Copies(readers[0])
    if response is not None:
        alone = [responses.observation(reader.model, response) for reader in readers]
        densities = [o.distribution.log_density(o.y) for o in alone]
    if (fewest := min(len(reader.draws) for reader in readers)) < _FEWEST_DRAWS:
        raise ModelError(f"loo needs {_FEWEST_DRAWS} draws or more, not {fewest}. Raise draws.")
    probes = [reader.draws.centred(4) for reader in readers]

    def probed(batch: Batch) -> Array:
        parts = zip(readers, densities, probes, strict=True)
        values = np.array([evaluate([d], r.block(batch, [d]), at)[0] for r, d, at in parts])
        return np.asarray(values * copies.weight(batch))

    for batch in scan_together(readers, [*keys_in(*densities), *copies.keys]):
        differences.add(batch, probed(batch), copies.count(batch))
    sample, chances = differences.sample()
    count, power = copies.count(sample), copies.weight(sample)
    scores = [
        score(d, r.block(sample, [d]), r.draws, power, relative_efficiency(r.fit))
        for r, d in zip(readers, densities, strict=True)
    ]
    exact, weights = np.array([s.left_out * power for s in scores]), count / chances
    estimates = differences.estimates(probed(sample)[:, 0], exact, count)
    read = {key: values for key, values in sample.keys.items() if not is_op(key, "flags")}
    results = []
    for k, (reader, own) in enumerate(zip(readers, scores, strict=True)):
        limit = min(1 - 1 / math.log10(len(reader.draws)), 0.7)  # Vehtari et al. (2024).
        columns = {"rows": count, "elpd": exact[k], "pareto_k": own.pareto_k}
        results.append(
            Loo(
                **estimates.of(k),
                p_loo=float((own.fitted - own.left_out) @ (weights * power)),
                rows=differences.rows,
                high_k=round(weights[own.pareto_k > limit].sum()),
                pointwise=_pointwise(Batch(read, sample.rows, {}), **columns),
            )
        )
    return results, estimates


def loo(fit: Fit, data: object, subsample: int | None, response: str | None = None) -> Loo:
    return cross_validate([Reader.of_fitted(fit, data)], subsample, response)[0][0]
