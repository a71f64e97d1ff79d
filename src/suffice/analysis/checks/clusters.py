"""How much too narrow the intervals are, when rows come in clusters that the model ignores.

This is the infinitesimal jackknife (Giordano and Broderick 2023). A cluster moves a posterior mean
by the covariance of that parameter with the cluster's log-likelihood, which to first order is the
log-likelihood's slope along the parameter's column of the posterior covariance. The same holds for
any function of the parameters, such as a contrast that reads group effects.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from suffice.analysis.checks.checking import Check
from suffice.analysis.checks.loo import row_density
from suffice.analysis.checks.nesting import Nesting
from suffice.analysis.checks.summaries import summaries
from suffice.analysis.evaluating.draws import Draws
from suffice.analysis.rows.copies import Copies
from suffice.analysis.rows.grouping import small_factors
from suffice.analysis.rows.reading import Reader
from suffice.collapsing.keys import keys_in
from suffice.errors import DataError, counted
from suffice.expr.arrays import Array
from suffice.expr.nodes import Data

_MOST_PARAMETERS = 40
_MOST_CLUSTERS = 200_000  # Past this, or this many sums, a random share of them is kept.
_MOST_SUMS = 2**23
_FEWEST_CLUSTERS = 20
_STEP = 0.05  # In posterior sds.
_TOLERATED = 1.15
_CHUNK = 2**20


def _points(draws: Draws, quantities: Array, held: Array) -> tuple[Draws, Array]:
    """The mean, then a step along each quantity's covariances as each half of the draws has them.

    Multiplying what two independent halves say keeps their noise out of the squares. No step moves
    the `held` values, so this also gives each quantity's share of variance that is due to them.
    """
    mean, standard = draws.values.mean(axis=0), quantities / quantities.std(axis=0, ddof=1)
    steps, explained = [], np.zeros(quantities.shape[1])
    halves = (np.array_split(x, 2) for x in (draws.values, standard, held))
    for half, values, given in zip(*halves, strict=True):
        own, given = values - values.mean(axis=0), given - given.mean(axis=0)
        fitted = given @ np.linalg.lstsq(given, own)[0]
        own, explained = own - fitted, explained + fitted.var(axis=0) / 2
        steps.append((own.T @ half - own.sum(axis=0)[:, None] * mean) / (len(half) - 1))
    return draws.at(mean + _STEP * np.vstack([np.zeros_like(mean), *steps])), explained


class _Sums:
    """By cluster, for the clusters whose hash is low enough."""

    def __init__(self, width: int) -> None:
        self.hashes, self.values = np.zeros(0, dtype=np.uint64), np.zeros((0, width))
        self.halvings = 0

    def wants(self, hashes: Array) -> Array:
        return np.asarray(hashes <= np.uint64((2**64 - 1) >> self.halvings))

    def add(self, hashes: Array, values: Array) -> None:
        from scipy.sparse import csr_array

        self.hashes, which = np.unique(np.r_[self.hashes, hashes], return_inverse=True)
        members = csr_array((np.ones(len(which)), (which, np.arange(len(which)))))
        self.values = members @ np.r_[self.values, values]
        while len(self.hashes) > _MOST_CLUSTERS or self.values.size > _MOST_SUMS:
            self.halvings += 1
            kept = self.wants(self.hashes)
            self.hashes, self.values = self.hashes[kept], self.values[kept]


def _ratios(
    reader: Reader, column: Data, quantities: Array, nesting: Nesting
) -> tuple[Array, Array, Array, int]:
    """For each of draws × quantities: the robust sd over the posterior's, by cluster and by row,
    and how many clusters in effect give that. Then about how many there are in all."""
    density, copies = row_density(reader.model, "cluster="), Copies(reader)
    points, explained = _points(reader.draws, quantities, nesting.hyperparameters)
    count = quantities.shape[1]
    sums, alone, by_row = _Sums(2 * count), np.zeros(count), np.zeros(count)
    for batch in reader.scan([column, *keys_in(density), *copies.keys]):
        ids = batch.exact(column)
        known = np.asarray(ids.is_valid())
        hashes = np.zeros(len(batch), dtype=np.uint64)
        hashes[known] = pd.util.hash_array(ids.drop_null().to_numpy(zero_copy_only=False))
        wanted = np.flatnonzero(sums.wants(hashes))
        for rows in np.array_split(wanted, len(wanted) * len(points) // _CHUNK + 1):
            if not len(rows := rows[sums.wants(hashes[rows])]):
                continue
            some = batch.take(rows)
            changes = nesting.changes(reader.block(some, [density]), points)
            slopes = (changes * copies.weight(some) / _STEP).T
            counts, named = copies.count(some), known[rows]
            # A row with no cluster is a cluster of its own.
            products = slopes[:, :count] * slopes[:, count:]
            alone += counts[~named] @ products[~named]
            by_row += counts[named] @ products[named] * 2**sums.halvings
            if named.any():
                sums.add(hashes[rows][named], (slopes * counts[:, None])[named])
    if (clusters := len(sums.hashes)) < 2:
        raise DataError(f'column "{column.name}" has under two values, so it makes no clusters.')
    centred = sums.values - sums.values.mean(axis=0)
    squares = np.sum(centred[:, :count] * centred[:, count:], axis=0) * clusters / (clusters - 1)
    variances = np.add([squares * 2**sums.halvings, by_row], alone)
    ratios, of_rows = np.sqrt(variances.clip(min=0) + explained)
    pulls = (centred[:, :count] + centred[:, count:]) ** 2
    effective = pulls.sum(axis=0) ** 2 / np.maximum(np.sum(pulls**2, axis=0), 1e-300)
    return ratios, of_rows, effective.clip(min=1), clusters * 2**sums.halvings


def with_clusters(check: Check, reader: Reader, column: Data) -> Check:
    reader = reader.unadjusted
    run = reader.fit.run
    read = reader.draws.read_by_likelihood()
    per_level = run.per_level[read]
    shared = read if per_level.all() else read[~per_level]
    shared = np.sort(shared)
    chosen, name = shared[:_MOST_PARAMETERS], column.name
    drawn = {run.labels[k]: reader.draws.values[:, k] for k in chosen}
    nesting = Nesting(reader, row_density(reader.model, "cluster="), column)
    if reader.origin.parameters.fields and check.replicates:
        drawn |= summaries(check.replicates, small_factors(reader), nesting.nodes, _MOST_PARAMETERS)
    quantities = np.column_stack(list(drawn.values()))
    ratios, by_row, effective, clusters = _ratios(reader, column, quantities, nesting)
    sds = quantities.std(axis=0, ddof=1)
    table = pd.DataFrame({"sd": sds, "robust_sd": sds * ratios, "ratio": ratios}, list(drawn))
    findings, problems = list(check.findings), list(check.problems)
    if len(chosen) < len(shared):
        findings.append(f"Clustering was checked for the first {len(chosen)} parameters.")
    grouped = [b.plate.axes[-1].factors for b in reader.model.blocks if b.grouped and b.plate]
    modelled = any(len(factors) == 1 and factors[0].value is column for factors in grouped)
    # About three sds of a ratio, which is rougher if few clusters decide it.
    limit = _TOLERATED + 1.2 / np.sqrt(effective) + 2 / np.sqrt(len(reader.draws))
    # A family that does not fit makes intervals too narrow as well, with no help from clusters.
    blamed = table["ratio"][ratios > limit * np.maximum(by_row, 1)]
    if name in run.settings.cluster:
        findings.append(f"The fit's intervals already allow for rows that share a {name}.")
    elif clusters < _FEWEST_CLUSTERS:
        few = (
            f"{name} has only {counted(clusters, 'value')}, too few to measure what clustering "
            "does to the intervals"
        )
        if modelled:
            findings.append(f"{few}.")
        else:
            problems.append(f"{few}: try (1 | {name}).")
    elif not np.isfinite(ratios).all():
        problems.append(
            f"The effect of clustering by {name} could not be measured, because the posterior "
            "presses against a bound."
        )
    elif len(blamed):
        new = f"(1 | {name}), or one row for each {name}"
        remedy = f"slopes that vary by {name}" if modelled else new
        problems.append(
            f"Allowing for rows that share a {name}, the intervals are up to {blamed.max():.1f} "
            f"times too narrow ({blamed.idxmax()}): try {remedy}, or fit with "
            f'cluster="{name}".'
        )
    elif run.settings.robust:
        findings.append(f"Rows that share a {name} add little to what the intervals allow for.")
    elif len(narrow := table["ratio"][ratios > limit]):
        problems.append(
            f"The intervals are up to {narrow.max():.1f} times too narrow "
            f"({narrow.idxmax()}), more from how single rows vary than from rows that "
            f"share a {name}: try another family, or robust=True."
        )
    else:
        findings.append(
            f"Allowing for rows that share a {name} widens no interval much: "
            f"the largest factor is {ratios.max():.2f}."
        )
    return replace(check, problems=problems, findings=findings, clusters=table)
