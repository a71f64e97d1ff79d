"""Posterior predictive checks of all the rows, from one scan and a simulation of a few of them.

Every row is scored at the posterior mean. A sample of rows, at many draws, corrects those scores
and shows how far a replicate of the table would stray, once scaled to the table's size.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from suffice.analysis.checks import advice, features
from suffice.analysis.checks.features import LOWER, NON_ZERO, UPPER, VARIANCES, Moments, Statistic
from suffice.analysis.checks.replicates import (
    Replicates,
    as_counts,
    is_censored,
    reads,
    sample_rows,
)
from suffice.analysis.checks.survival_verdict import judge_survival
from suffice.analysis.evaluating import responses
from suffice.analysis.evaluating.draws import Draws
from suffice.analysis.evaluating.evaluation import RowValues, evaluate
from suffice.analysis.rows.batches import Batch
from suffice.analysis.rows.grouping import ALL_ROWS, Grouping, factors_named, grown, small_factors
from suffice.analysis.rows.reading import Reader
from suffice.errors import printable
from suffice.expr.arrays import Array
from suffice.model.model import Observation

_SDS = 4.0  # Many groups are checked at once, so a failure must be far beyond chance.


@dataclass(frozen=True, eq=False, repr=False)
class Check:
    """Whether the data look like the model's replicates of them. Print it for the verdict.

    Attributes:
        problems: Each misfit, and what to try. Empty if there is none.
        table: By group and statistic: `observed`, `expected`, the replicates' 95% range as
            `lower` and `upper`, and `ok`.
        clusters: With cluster=, each parameter's `sd`, its `robust_sd` and their `ratio`; and the
            same for the averages and contrasts that read group effects.
    """

    problems: Sequence[str]
    table: pd.DataFrame
    findings: Sequence[str] = ()
    clusters: pd.DataFrame | None = None
    replicates: Replicates | None = field(default=None, repr=False)

    @property
    def ok(self) -> bool:
        return not self.problems

    @property
    def overall(self) -> pd.DataFrame:
        rows = self.table.index.get_level_values("group") == ALL_ROWS
        return self.table[rows].droplevel("group")

    def verdict(self) -> list[str]:
        passed = ["No check finds a misfit large enough to matter."] if self.ok else []
        return [*self.findings, *passed, *(f"Warning: {problem}" for problem in self.problems)]

    def __repr__(self) -> str:
        table = self.overall.to_string(float_format=lambda x: f"{x:.5g}")
        return printable("\n".join([table, "", *self.verdict()]))


def _moments(statistics: Sequence[Statistic], block: RowValues, draws: Draws) -> Moments:
    exprs = list(dict.fromkeys(e for s in statistics for e in (*s.reads, s.expected) if e))
    return dict(zip(exprs, evaluate(exprs, block, draws), strict=True))


class _Comparison:
    """Of one response. Arrays over groups hold the groupings' groups one after another."""

    def __init__(
        self, reader: Reader, observed: Observation, groupings: Sequence[Grouping]
    ) -> None:
        self.reader, self.observed, self.groupings = reader, observed, groupings
        self.statistics, self._centre = features.statistics_of(observed), reader.draws.centred()
        self._sums = [np.zeros((2 * len(self.statistics) + 1, 0)) for _ in groupings]

    def _at_centre(self, block: RowValues) -> Array:
        """(each statistic's observed and expected value) × rows"""
        values = np.zeros((len(self.statistics), 2, block.size))
        moments = _moments(self.statistics, block, self._centre)
        y = block.value(self.observed.y)
        for own, s in zip(values, self.statistics, strict=True):
            own[0], own[1] = s.of(y[None], moments), moments[s.expected] if s.expected else 0
        return np.nan_to_num(values, posinf=0, neginf=0).reshape(-1, block.size)

    def see(self, batch: Batch, weights: Array, numbers: list[Array]) -> None:
        values = self._at_centre(self.reader.block(batch, reads([self.observed]))) * weights
        for k, (grouping, own) in enumerate(zip(self.groupings, numbers, strict=True)):
            sums = [np.bincount(own, row, len(grouping)) for row in (*values, weights)]
            self._sums[k] = grown(self._sums[k], len(grouping)) + sums

    def results(self, sample: Replicates) -> Iterator[tuple[Statistic, dict[str, Array]]]:
        """Each statistic T in each group: as observed, as expected, and its predictive interval.

        Both means are difference estimates: the exact sum over all rows at the posterior mean,
        plus the sample's weighted mean of (T over the draws) - (T at that mean). The interval's
        variance is var(T(replicate) - T(y)) in the sample, times Σ w u / Σ w² to bring it to the
        table's size (w is a sampled row's weight, u that of one row), plus the sampling variance
        of the two corrections' difference.
        """
        from scipy.sparse import csr_array, vstack

        rows, block = np.arange(len(sample.batch)), sample.block
        entries = [(np.ones(len(rows)), (g.numbers(sample.batch), rows)) for g in self.groupings]
        shapes = [(len(grouping), len(rows)) for grouping in self.groupings]
        members = vstack(list(map(csr_array, entries, shapes))).tocsr()
        mass, (*sums, sizes) = members @ sample.weights, np.hstack(self._sums)

        def average(values: Array) -> Array:
            return np.asarray((members @ (values * sample.weights).T).T / mass)

        # A replicate of the sample scatters more than one of the whole table would.
        narrowing = members @ (sample.weights * sample.units) / (members @ sample.weights**2)
        y, simulated = sample.responses(self.observed), sample.simulated(self.observed)
        moments, centre = _moments(self.statistics, block, sample.draws), self._at_centre(block)
        widening = 1.0
        for k, s in sorted(enumerate(self.statistics), key=lambda pair: pair[1].name != "variance"):
            seen, replicated = s.of(y, moments), s.of(simulated, moments)
            typical = moments[s.expected] if s.expected else replicated
            corrections = [
                seen.mean(axis=0) - centre[2 * k],
                typical.mean(axis=0) - centre[2 * k + 1],
            ]
            observed, expected = (sums[2 * k + j] / sizes + average(corrections[j]) for j in (0, 1))
            deviations = average(replicated - seen)
            deviations -= deviations.mean(axis=0)
            spread, gap = deviations.var(axis=0), corrections[1] - corrections[0]
            first, second, third = (
                members @ (sample.sampling_variances * gap**n) for n in range(3)
            )
            sampling = (third - 2 * average(gap) * second + average(gap) ** 2 * first) / mass**2
            sampling += 0 if s.expected else spread * np.maximum(1 - narrowing, 0) / len(deviations)
            sd = np.sqrt(spread * narrowing + np.maximum(sampling, 0))
            deviations *= np.where(spread > 0, sd / np.sqrt(spread), 0)
            lower, upper = expected + np.quantile(deviations, [0.025, 0.975], axis=0)
            lower = lower if s.name == "mean" else np.maximum(lower, 0)
            # Rows that vary more than they should make every mean stray, which is no new fault.
            excess = (observed - expected) / (widening if s.name == "mean" else 1)
            if s.name == "variance":
                ratio = observed[0] / expected[0]
                widening = np.fmax(ratio, 1) ** 0.5
            furthest = np.where(excess > 0, deviations.max(axis=0), -deviations.min(axis=0))
            unlikely = np.abs(excess) > np.maximum(_SDS * sd, 1.25 * furthest)
            scatter = np.sqrt(average(replicated.var(axis=0)))
            ok = ~(unlikely & self._matters(s, observed, expected, scatter, sizes))
            means = {"observed": observed, "expected": expected}
            yield s, means | {"lower": lower, "upper": upper, "ok": ok}

    def _matters(
        self, s: Statistic, observed: Array, expected: Array, scatter: Array, sizes: Array
    ) -> Array:
        """With 1e8 rows any misfit is beyond chance, so it must also be large."""
        excess, factor = np.abs(observed - expected), np.abs(np.log(observed / expected))
        if s.name in VARIANCES:
            return np.asarray(factor > np.log(1.15))
        if s.name in (UPPER, LOWER):
            return np.asarray((factor > np.log(1.5)) & (excess > 5e-4) & (excess * sizes >= 5))
        if s.is_share:
            return np.asarray(
                (excess > 0.05 * np.minimum(expected, 1 - expected)) & (excess * sizes >= 3)
            )
        return features.mean_matters(self.observed.distribution, observed, expected, scatter)


def _misfit(s: Statistic, observed: float, expected: float) -> str:
    if s.name in VARIANCES:
        return f"the {s.name} is {observed / expected:.2f} times what the model expects"
    if s.rows:
        share = f"{100 * observed:.3g}% of the rows {s.rows}"
        return f"{share}, where the model expects {100 * expected:.3g}%"
    return advice.about_mean(observed, expected)


def _overall(observed: Observation, s: Statistic, seen: float, expected: float) -> str:
    if s.name in VARIANCES:
        among = " where it is not zero" if s.name == NON_ZERO else ""
        return f"In {observed.name}{among}, {advice.about_variance(observed, seen / expected)}"
    hint = s.advise(observed, seen > expected)
    return f"In {observed.name}, {_misfit(s, seen, expected)}: {hint}"


def _judge(comparison: _Comparison, sample: Replicates) -> tuple[pd.DataFrame, list[str]]:
    observed, groupings = comparison.observed, comparison.groupings
    orders, names = zip(*map(Grouping.names, groupings), strict=True)
    starts = np.cumsum([0, *map(len, groupings)])
    order = np.concatenate([start + own for start, own in zip(starts, orders, strict=False)])
    every, frames, problems = [name or ALL_ROWS for own in names for name in own], {}, []
    with np.errstate(all="ignore"):
        results = sorted(
            comparison.results(sample), key=lambda r: comparison.statistics.index(r[0])
        )
    for s, columns in results:
        seen, expected, ok = (columns[name][order] for name in ("observed", "expected", "ok"))
        if not np.isfinite(expected[0]) or (s.name == LOWER and not (seen[0] or expected[0])):
            continue
        frames[s.name] = pd.DataFrame({name: values[order] for name, values in columns.items()})
        if not ok[0]:
            if not (
                s.name == NON_ZERO and "variance" in frames and not frames["variance"]["ok"][0]
            ):
                problems.append(_overall(observed, s, seen[0], expected[0]))
            continue
        for grouping, start, stop in zip(groupings, starts, starts[1:], strict=False):
            if len(failed := start + np.flatnonzero(~ok[start:stop])):
                worst = failed[np.argmax(np.abs(seen - expected)[failed])]
                others = advice.in_others(len(failed) - 1)
                problems.append(
                    f"In {observed.name} where {every[worst]}, "
                    f"{_misfit(s, seen[worst], expected[worst])}{others}: "
                    + advice.for_group(comparison.reader.model, s.dpars, grouping.term)
                )
    by_group = np.arange(len(frames) * len(every)).reshape(len(frames), -1).T.ravel()
    table = pd.concat(frames).iloc[by_group]
    index: Any = [(group, name) for group in every for name in frames]
    return table.set_axis(pd.MultiIndex.from_tuples(index, names=["group", "statistic"])), problems


def check(reader: Reader, by: str | Sequence[str] | None, response: str | None, seed: int) -> Check:
    reader = reader.unadjusted
    model = reader.model
    every = responses.observations(model)
    named = every if response is None else [responses.observation(model, response)]
    observations = [as_counts(own) for observed in named for own in responses.by_column(observed)]
    chosen = [[f] for f in small_factors(reader)] if by is None else [factors_named(reader, by)]
    groupings = [Grouping(()), *(Grouping(factors) for factors in chosen if factors)]
    comparisons = {
        k: _Comparison(reader, observed, groupings)
        for k, observed in enumerate(observations)
        if not is_censored(observed)
    }

    def see(batch: Batch, weights: Array, numbers: list[Array]) -> None:
        for comparison in comparisons.values():
            comparison.see(batch, weights, numbers)

    sample = sample_rows(reader, observations, groupings, seed, see)
    verdicts = [
        _judge(comparisons[k], sample)
        if k in comparisons
        else judge_survival(sample, observed, groupings)
        for k, observed in enumerate(observations)
    ]
    tables, problems = zip(*verdicts, strict=True)
    names = [observed.name for observed in observations]
    table = pd.concat(tables, keys=names, names=["response"]) if len(tables) > 1 else tables[0]
    factors = ", ".join(grouping.term for grouping in groupings[1:])
    findings = [f"Checked over all the rows{(f', and by {factors}' if factors else '')}."]
    if not comparisons:
        entries = len(sample.batch)
        some = f", from a sample of {entries:,} rows" if sample.sampling_variances.any() else ""
        findings.append(f"The response is censored, so its shares are Kaplan-Meier's{some}.")
    return Check([problem for own in problems for problem in own], table, findings, None, sample)
