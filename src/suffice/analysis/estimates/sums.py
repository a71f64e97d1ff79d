"""Σ weight × quantity over the entries of a batch, in each group and under each scenario."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Protocol

import numpy as np

from suffice.analysis.estimates.counterfactuals import Scenario
from suffice.analysis.estimates.staging import Staged, StagedRows, Stages
from suffice.analysis.evaluating.draws import Draws
from suffice.analysis.rows.batches import Batch, from_cells
from suffice.analysis.rows.grouping import Grouping
from suffice.analysis.rows.reading import Reader
from suffice.analysis.rows.streams import own_weight, usable_rows
from suffice.collapsing.codes import combine, encode
from suffice.collapsing.keys import follows_from, in_sql, keys_in
from suffice.collapsing.sums import multiplied_out, product
from suffice.errors import ModelError, counted
from suffice.expr.arrays import Array
from suffice.expr.nodes import ONE, ZERO, Data, Expr, columns_of
from suffice.threads import in_parallel

_RUN = 2**22  # Entries × draws, or entries × scenarios.
_ENTRIES = 2**15  # That are evaluated at one time, at a few draws.
_MOST_RESULTS = 10**8


class Rider(Protocol):
    """It sees each batch of a scan that is made for something else."""

    keys: list[Expr]

    def see(self, batch: Batch) -> None: ...


def _terms(expr: Expr, changed: Collection[Data]) -> dict[Expr, Expr]:
    """{summand: coefficient}. An engine adds up the summands, so their columns need not be keys."""
    form = multiplied_out(expr)
    keys, terms = set(keys_in(*form.values())), dict[Expr, Expr]()
    for factors, coefficient in form.items():
        kept = [
            factor
            for factor in factors
            if not in_sql(factor)
            or any(column in changed for column in columns_of(factor))
            or follows_from(keys, factor)
        ]
        summand = product(factor for factor in factors if factor not in kept)
        terms[summand] = terms.get(summand, ZERO) + coefficient * product(kept)
    return terms


@dataclass(frozen=True)
class Sums:
    reader: Reader
    exprs: Sequence[Expr]
    grouping: Grouping
    weights: Data | None = None  # In place of the model's own.
    per: Expr = ONE  # Its weighted sum is wanted too, to divide by.
    scenarios: Sequence[Scenario] = ((),)
    rider: Rider | None = None
    factor: Expr = ONE  # It multiplies every quantity.

    @cached_property
    def _terms(self) -> list[tuple[int, Expr, Expr]]:
        changed = {setting.column for setting in self.scenarios[0]}
        return [
            (k, summand, coefficient * self.factor)
            for k, expr in enumerate(self.exprs)
            for summand, coefficient in _terms(expr, changed).items()
        ]

    @cached_property
    def staged(self) -> Staged:
        return Staged(self.reader, [coefficient for *_, coefficient in self._terms], self.scenarios)

    @cached_property
    def weight(self) -> Expr:
        return self.weights or own_weight(self.reader)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.scenarios), len(self.exprs)

    def batches(self, others: Sequence["Sums"] = (), again: bool = False) -> Iterator[Batch]:
        """From the cells if they hold enough, or else by one scan. They serve the `others` too."""
        reader, rider, every = self.reader, None if again else self.rider, (self, *others)
        keys = [*(key for own in every for key in own.staged.keys), *(rider.keys if rider else ())]
        groups = [key for own in every for key in own.grouping.keys]
        plain = list({ONE: 0, self.per: 0} | {s: 0 for own in every for _, s, _ in own._terms})
        as_fitted = reader.fitted and not reader.given and self.weights is None
        layout = reader.fit.layout if as_fitted else None
        cells = from_cells(layout, [*keys, *groups], plain) if layout else None
        summands, amounts = [self.weight * summand for summand in plain], [self.weights, self.per]
        scan = partial(usable_rows, [reader], keys, summands, groups, amounts, again)
        for batch in scan() if cells is None else [cells]:
            if rider:
                rider.see(batch)
            yield batch

    def require_room(self, draws: Draws) -> None:
        count = len(self.grouping)
        if count * len(self.scenarios) * len(self.exprs) * len(draws) > _MOST_RESULTS:
            raise ModelError(
                f"{count:,} groups or more, at {counted(len(self.scenarios), 'value')}, are too "
                "many to hold the draws of. Choose a coarser by=, or use predict()."
            )

    def _runs(self, batch: Batch, draws: Draws, most: int) -> Iterator[tuple[Array, StagedRows]]:
        """Runs of entries that keep a level's together, so that it is drawn once."""
        staged, gathers = self.staged, draws.level_gathers(self.staged.observed)
        step = _RUN // staged.copies + 1
        for start in range(0, len(batch), step):
            places = np.arange(start, min(start + step, len(batch)))
            rows = staged.rows(batch if len(batch) <= step else batch.take(places))
            order = np.arange(len(places))
            if gathers:
                order = rows.observed.value(gathers[0].index).argsort(kind="stable")
            for run in np.array_split(order, -(-len(order) // most)):
                yield places[run], rows.take(run)

    def _totals(self, batch: Batch) -> list[Array]:
        return [batch.total(self.weight * summand) for _, summand, _ in self._terms]

    def roughly(self, batch: Batch, draws: Draws, probes: int = 0) -> tuple[Array, Array, Array]:
        """At a few draws, of which the last `probes` are not summed.

        It gives scenarios × quantities × groups, summed over the other draws; each entry's size;
        and how far the probes move each entry.
        """
        groups, totals = self.grouping.numbers(batch), self._totals(batch)
        count, summed = len(self.grouping), len(draws) - probes

        def of_run(run: tuple[Array, StagedRows]) -> tuple[Array, Array, Array]:
            entries, rows = run
            own, labels = [total[entries] for total in totals], groups[entries]
            sums, sizes = np.zeros((*self.shape, count)), np.zeros((2, len(entries)))
            for into, parts in zip(sums, self.staged.at(rows, draws)(slice(None)), strict=True):
                values = np.zeros((len(self.exprs), len(draws), len(entries)))
                for (k, _, _), total, part in zip(self._terms, own, parts, strict=True):
                    values[k] += np.where(total == 0, 0, part) * total
                centre = values[:, :summed].sum(axis=1)
                into[:] = [np.bincount(labels, row, count) for row in centre]
                sizes[0] += np.abs(centre).sum(axis=0)
                sizes[1] += np.abs(values[:, summed:] - centre[:, None]).sum(axis=(0, 1))
            return entries, sums, np.nan_to_num(sizes, posinf=0)

        sums, sizes = np.zeros((*self.shape, count)), np.zeros((2, len(batch)))
        most = _ENTRIES // (len(draws) // 16 + 1)
        for entries, own, found in in_parallel(of_run, self._runs(batch, draws, most)):
            sums += own
            sizes[:, entries] = found
        return sums, sizes[0], sizes[1]

    def by_group(self, batch: Batch, factors: Array, draws: Draws) -> Array:
        """scenarios × quantities × draws × groups, with each entry's sums times its factor."""
        from scipy.sparse import csc_array

        def add(stages: Stages, matrices: list[Array], span: slice) -> None:
            for into, parts in zip(values, stages(span), strict=True):
                for (k, _, _), matrix, part in zip(self._terms, matrices, parts, strict=True):
                    if part.shape[1] < matrix.shape[1]:
                        into[k, span] += part * matrix.sum(axis=1)
                    else:
                        into[k, span] += (matrix @ part.T).T

        groups, count = self.grouping.numbers(batch), len(self.grouping)
        first, alike = combine((encode(batch.exact(key)) for key in self.staged.keys), len(batch))
        every = [
            csc_array((total * factors, (groups, alike)), shape=(count, len(first)))
            for total in self._totals(batch)
        ]
        values = np.zeros((*self.shape, len(draws), count))
        most = _RUN // len(draws) + 1 if draws.on_demand else len(first)
        for entries, rows in self._runs(batch.take(first), draws, most):
            stages, matrices = self.staged.at(rows, draws), [m[:, entries].tocsr() for m in every]
            for matrix in matrices:
                matrix.eliminate_zeros()
            list(in_parallel(partial(add, stages, matrices), stages.observed.spans()))
        return values

    def tangents(self, batch: Batch, factors: Array, draws: Draws) -> Array:
        """How `by_group` departs from its mean, to first order. No row is taken through a draw."""
        count, rows = len(self.grouping), self.staged.rows(batch)
        members = np.equal.outer(range(count), self.grouping.numbers(batch)) * factors
        found = self.staged.tangents(rows, draws, [members * own for own in self._totals(batch)])
        values = np.zeros((*self.shape, len(draws), count))
        for (k, _, _), own in zip(self._terms, found.swapaxes(0, 1), strict=True):
            values[:, k] += own
        return values
