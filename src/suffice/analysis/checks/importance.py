"""Each row's leave-one-out density, by importance sampling (Vehtari, Gelman and Gabry 2017)."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from suffice.analysis.evaluating.draws import Draws
from suffice.analysis.evaluating.evaluation import Evaluation, RowValues
from suffice.expr.arrays import Array
from suffice.expr.nodes import Expr
from suffice.inference.psis import smoothed
from suffice.threads import in_parallel

if TYPE_CHECKING:
    from suffice.api.fit import Fit

# Smoothing moves a score by about the sd of the log weights over the number of draws. Below this,
# which is an sd of 0.1 at 4,000 draws, plain weights do.
_PLAIN_UP_TO = 2.5e-5
_ALWAYS_SMOOTHED = 20  # The most influential rows, so that there is a Pareto k to report.
_SHARES = 16  # Of the draws. A fixed number, so that the sums do not depend on the threads.
_CHUNK = 2**19


@dataclass(frozen=True, slots=True)
class Scores:
    left_out: Array  # log p(y | the other rows)
    fitted: Array  # log p(y | all the rows)
    pareto_k: Array  # NaN where the weights needed no smoothing.


def relative_efficiency(fit: Fit) -> float:
    """As ArviZ has it: the parameters' mean ESS for a mean, over the number of draws."""
    chains, draws, _ = fit.run.values.shape
    errors = fit.diagnostics.table[:, 0]
    checked = np.flatnonzero(errors > 0)
    if chains == 1 or not len(checked):
        return 1.0
    variances = fit.run.values[:, :, checked].var(axis=(0, 1), ddof=1)
    return float(np.mean(variances / errors[checked] ** 2) / (chains * draws))


def _log_sum(x: Array) -> Array:
    most = x.max(axis=-1, keepdims=True)
    return np.asarray(most[..., 0] + np.log(np.exp(x - most).sum(axis=-1)))


def _plain(
    density: Expr, block: RowValues, draws: Draws, power: Array
) -> tuple[Array, Array, Array]:
    """Both densities with plain weights, and about the variance of the log weights."""
    evaluation, weighted = Evaluation([density], block, draws), bool((power != 1).any())
    (origin,), spans = evaluation(slice(0, 1))[0], evaluation.spans()

    def sums(share: int) -> Array:
        totals = np.zeros((4 if weighted else 2, block.size))
        for span in spans[share::_SHARES]:
            gap = evaluation(span)[0] - origin
            if weighted:
                totals += [np.exp(c * gap).sum(axis=0) for c in (power, -power, 1, 1 - power)]
            else:
                totals[0] += np.exp(gap, out=gap).sum(axis=0)
                totals[1] += np.reciprocal(gap, out=gap).sum(axis=0)
        return totals

    with np.errstate(all="ignore"):
        logs: Any = np.log(sum(in_parallel(sums, range(min(_SHARES, len(spans))))) / len(draws))
        fitted, above = logs[2:] if weighted else (logs[0], 0)
        return origin + above - logs[1], origin + fitted, logs[0] + logs[1]


def score(density: Expr, block: RowValues, draws: Draws, power: Array, efficiency: float) -> Scores:
    """`power` is how many times each row counts in the likelihood."""
    left_out, fitted, variance = _plain(density, block, draws, power)
    rough = ~(variance < min(_PLAIN_UP_TO * len(draws), 0.1) ** 2)
    rough[np.argsort(-variance)[:_ALWAYS_SMOOTHED]] = True
    pareto_k, chosen = np.full(block.size, np.nan), np.flatnonzero(rough)
    parts = min(len(chosen) * len(draws) // _CHUNK + 1, len(chosen))

    def smooth(rows: Array) -> None:
        logs = np.ascontiguousarray(
            Evaluation([density], block.take(rows), draws, parts)(slice(None))[0].T
        )
        weights, pareto_k[rows] = smoothed(-power[rows, None] * logs, efficiency)
        left_out[rows] = _log_sum(weights + logs) - _log_sum(weights)
        fitted[rows] = _log_sum(logs) - np.log(len(draws))

    list(in_parallel(smooth, np.array_split(chosen, parts)))
    return Scores(left_out, fitted, pareto_k)
