"""How well fits predict the rows of another table, from one scan.

Up to some number of distinct rows, each is scored at every draw. Beyond that, all are scored at
the posterior mean, and a sample of them corrects the sums, as in cross-validation.
"""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from suffice.analysis.checks import outcomes
from suffice.analysis.checks.calibration import Tally
from suffice.analysis.checks.differences import Differences, Estimates
from suffice.analysis.evaluating import responses
from suffice.analysis.evaluating.draws import Draws
from suffice.analysis.evaluating.evaluation import Evaluation, RowValues, evaluate
from suffice.analysis.evaluating.quadrature import Quadrature
from suffice.analysis.rows.copies import Copies
from suffice.analysis.rows.reading import Reader, holds_rows_of
from suffice.analysis.rows.streams import number_column, usable_rows
from suffice.collapsing.keys import keys_in
from suffice.errors import ModelError, SufficeWarning, counted, printable
from suffice.expr import functions as f
from suffice.expr.arrays import Array
from suffice.expr.nodes import ROWS, Data, Expr, const
from suffice.results.views import check_prob
from suffice.threads import in_parallel

_ENTRIES = 2**15  # That are evaluated at one time, at a few draws.
_PROBES = 2  # Draws, which show the rows that the posterior mean scores worst.
_DRAWS_AT_NODES = 200
_MOST_BINS = 1_000


@dataclass(frozen=True, eq=False, repr=False)
class Validation:
    """How well a model predicts a table's rows. A figure that does not apply is NaN.

    Attributes:
        response: What the calibration counts.
        elpd: The log predictive density, summed over the rows. Higher is better.
        se: Its standard error, from the variation among the rows.
        deviance: The mean over the rows of their deviance at the predicted mean. Lower is better.
        gini: How far the predictions put the response's large values last: twice the area between
            the Lorenz curve and the diagonal. For a binary response, 2 `auc` - 1.
        auc: For a binary response, or the mean over the categories of each against the rest.
        calibration: For bins of equal exposure, from the lowest predictions to the highest: `rows`,
            `exposure`, and the `expected` and `observed` rates, the latter from `lower` to `upper`.
        lorenz: The running shares of the `exposure` and of the `observed` response, in that order.
        rows: How many were scored. A frequency weight counts as copies.
        subsampling_se: The error in `elpd` from scoring only a sample at every draw; 0 if none.
    """

    response: str
    elpd: float
    se: float
    deviance: float
    gini: float
    auc: float
    calibration: pd.DataFrame
    lorenz: pd.DataFrame
    rows: float
    subsampling_se: float

    def __repr__(self) -> str:
        named = {"Mean deviance": self.deviance, "AUC": self.auc, "Gini": self.gini}
        figures = [f"{name} {x:.5g}." for name, x in named.items() if not math.isnan(x)]
        first = f"elpd {self.elpd:,.1f} (se {self.se:,.1f}) on {counted(round(self.rows), 'row')}."
        lines = [" ".join([first, *figures])]
        if self.subsampling_se >= 0.05:
            lines.append(f"Sampling the rows adds an error of {self.subsampling_se:.2g} to elpd.")
        if len(self.calibration):
            formats = {"rows": "{:,.0f}".format, "exposure": "{:,.6g}".format}
            lines += [
                "",
                self.calibration.to_string(float_format="{:.4g}".format, formatters=formats),
            ]
        return printable("\n".join(lines))


def _averaged(exprs: Sequence[Expr], block: RowValues, draws: Draws) -> Array:
    """exprs × rows, over the draws. The first is a logarithm, and so is its mean."""
    evaluation = Evaluation(exprs, block, draws)

    def sums(span: slice) -> Array:
        logs, *others = evaluation(span)
        most = np.nan_to_num(logs.max(axis=0), neginf=0)
        first = most + np.log(np.exp(logs - most).sum(axis=0))
        return np.array([first, *(values.sum(axis=0) for values in others)])

    parts = in_parallel(sums, evaluation.spans())
    totals = next(parts)
    for part in parts:
        totals[0] = np.logaddexp(totals[0], part[0])
        totals[1:] += part[1:]
    return np.r_[totals[:1] - math.log(len(draws)), totals[1:] / len(draws)]


class _Scorer:
    """Of one fit. A row's values are its log density, what each outcome predicts, its deviance."""

    def __init__(self, reader: Reader, response: str | None, per: Data | None) -> None:
        self.reader, every = reader, responses.observations(reader.model)
        self._every = every if response is None else [responses.observation(reader.model, response)]
        self._outcomes = outcomes.outcomes(self._every[0], per) if len(self._every) == 1 else []
        # Correlated responses are scored together, each given those before it.
        scored = self._every if response or reader.model.mixtures else reader.model.observations
        self._exprs = [f.add_all(o.distribution.log_density(o.y) for o in scored)]
        self._spans = []
        for outcome in self._outcomes:
            self._spans.append(slice(len(self._exprs), len(self._exprs) + len(outcome.predicted)))
            self._exprs += outcome.predicted
        self._means: list[Expr] = [Data(f"mean #{s.start}", ROWS, "real") for s in self._spans]
        deviance = outcomes.deviance(self._every[0], self._means) if self._means else None
        self._deviance, self._probes = deviance or const(math.nan), reader.draws.centred(_PROBES)
        self.reads = [*self._exprs, *(x for o in self._outcomes for x in (o.observed, o.exposure))]
        self._quadrature = Quadrature.over(self._exprs, reader.model, reader.draws)
        self.restart()

    def restart(self) -> None:
        self._tallies, self._deviances, self._mass = list(map(Tally, self._outcomes)), 0.0, 0.0

    def _with_deviance(self, block: RowValues, values: Array) -> Array:
        """Any parameter that it reads beside the mean is at its posterior mean."""
        means = {mean: values[s.start] for mean, s in zip(self._means, self._spans, strict=True)}
        rows = RowValues({**block.known, **means}, block.size)
        return np.r_[values, evaluate([self._deviance], rows, self._probes.thinned(1))[0]]

    def _integrated(self, block: RowValues, draws: Draws) -> Array:
        """Over levels that are drawn on demand, whose own draws would be slow and noisy."""
        quadrature = self._quadrature
        assert quadrature is not None
        share, (density, *others) = len(quadrature) * quadrature.share, self._exprs
        exprs = [density + f.log(share), *(share * expr for expr in others)]
        return self._with_deviance(block, _averaged(exprs, block, quadrature.of(draws)))

    def roughly(self, block: RowValues) -> tuple[Array, Array]:
        """The values at the posterior mean, and the log density there and at the probes."""
        quadrature, order = self._quadrature, np.arange(block.size)
        count = 1 if self.reader.draws.on_demand else 1 + _PROBES

        def part(entries: Array) -> tuple[Array, Array]:
            rows = block.take(entries)
            if quadrature:
                return (values := self._integrated(rows, self._probes.thinned(1))), values[:1]
            found = Evaluation(self._exprs, rows, self._probes)(slice(count))
            return self._with_deviance(rows, np.array([x[0] for x in found])), found[0]

        if quadrature:  # A level's rows go together.
            order = block.value(quadrature.index).argsort(kind="stable")
        runs = np.array_split(order, block.size // (_ENTRIES // (3 if quadrature else 1)) + 1)
        values = np.empty((len(self._exprs) + 1, block.size))
        probed = np.empty((1 + _PROBES, block.size))
        for entries, found in zip(runs, in_parallel(part, runs), strict=True):
            values[:, entries], probed[:, entries] = found
        return values, probed

    def exactly(self, block: RowValues, is_sample: bool) -> Array:
        if self._quadrature and is_sample:
            return self._integrated(block, self.reader.draws.thinned(_DRAWS_AT_NODES))
        return self._with_deviance(block, _averaged(self._exprs, block, self.reader.draws))

    def add(self, block: RowValues, values: Array, count: Array, weight: Array) -> None:
        mass = count * weight
        self._deviances += float(mass @ np.where(mass > 0, values[-1], 0))
        self._mass += float(mass.sum())
        for tally, span in zip(self._tallies, self._spans, strict=True):
            tally.add(block, values[span], count, weight)

    def figures(
        self, block: RowValues, rough: Array, corrections: Array, bins: int, prob: float
    ) -> dict[str, Any]:
        """A sample's entries each add their corrections to the sums of the values."""
        found = [
            tally.result(bins, prob, block, rough[span], corrections[span.start])
            for tally, span in zip(self._tallies, self._spans, strict=True)
        ]
        made, labels = [x for x in found if x], responses.labels(self._every[0])
        is_timed = any(outcome.score for outcome in self._outcomes)
        gini = float(np.mean([x.gini for x in made])) if made else math.nan

        def joined(tables: list[pd.DataFrame]) -> pd.DataFrame:
            if labels and tables:
                return pd.concat(tables, keys=labels, names=["category"])
            return tables[0] if tables else pd.DataFrame()

        return {
            "response": "events" if is_timed else ", ".join(o.name for o in self._every),
            "deviance": float(self._deviances + corrections[-1].sum()) / self._mass,
            "gini": gini,
            "auc": (1 + gini) / 2 if made and self._outcomes[0].is_binary else math.nan,
            "calibration": joined([x.table for x in made]),
            "lorenz": joined([x.lorenz for x in made]),
        }


def validate_together(
    readers: Sequence[Reader],
    response: str | None = None,
    per: str | None = None,
    bins: int = 10,
    prob: float = 0.95,
    subsample: int | None = None,
) -> tuple[list[Validation], Estimates]:
    """On the rows of the first reader's table that all of them can use."""
    check_prob(prob)
    if not (isinstance(bins, Integral) and 1 <= bins <= _MOST_BINS):
        raise ModelError(f"bins must be a whole number from 1 to {_MOST_BINS:,}, not {bins!r}.")
    exposure, copies = number_column(readers[0], per, "per="), Copies(readers[0])
    scorers = [_Scorer(reader, response, exposure) for reader in readers]
    differences = Differences(readers, subsample)
    keys = [*keys_in(*(expr for scorer in scorers for expr in scorer.reads)), *copies.keys]
    with np.errstate(all="ignore"):
        for batch in usable_rows(readers, keys, copies.summands, amounts=[exposure]):
            count, weight, probed = copies.count(batch), copies.weight(batch), []
            for scorer in scorers:
                values, logs = scorer.roughly(block := scorer.reader.block(batch, scorer.reads))
                scorer.add(block, values, count, weight)
                probed.append(logs * weight)
            differences.add(batch, np.array(probed), count)
        sample, chances = differences.sample()
        count, weight = copies.count(sample), copies.weight(sample)
        figures, scores = [], []
        for scorer in scorers:
            block = scorer.reader.block(sample, scorer.reads)
            rough, exact = scorer.roughly(block)[0], scorer.exactly(block, not differences.complete)
            gaps = np.nan_to_num(exact - rough, posinf=0, neginf=0) * (count * weight / chances)
            if differences.complete:
                scorer.restart()
                scorer.add(block, exact, count, weight)
            figures.append(
                scorer.figures(block, rough, gaps * (not differences.complete), bins, prob)
            )
            scores.append([rough[0] * weight, exact[0] * weight])
    rough, exact = np.swapaxes(scores, 0, 1)
    estimates = differences.estimates(rough, exact, count)
    return [
        Validation(**own, **estimates.of(k), rows=differences.rows) for k, own in enumerate(figures)
    ], estimates


def validate(
    reader: Reader,
    response: str | None,
    per: str | None,
    bins: int,
    prob: float,
    subsample: int | None,
) -> Validation:
    (result,), _ = validate_together([reader], response, per, bins, prob, subsample)
    fit = reader.fit
    alike = result.rows in (fit.cells.rows, fit.cells.total_weight)
    if alike and not reader.model.prior_only and holds_rows_of(fit, reader.source.engine):
        warnings.warn(
            "These are the rows that were fitted, so the figures flatter the model. Pass rows that "
            "it has not seen, or use loo().",
            SufficeWarning,
            stacklevel=3,
        )
    return result
