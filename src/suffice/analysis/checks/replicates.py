"""A weighted sample of the fit's rows, and responses drawn afresh for them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from suffice.analysis.evaluating.draws import Draws
from suffice.analysis.evaluating.evaluation import RowValues, replicate
from suffice.analysis.rows.batches import Batch
from suffice.analysis.rows.copies import Copies
from suffice.analysis.rows.grouping import Grouping, grown
from suffice.analysis.rows.reading import Reader
from suffice.analysis.rows.reservoir import Reservoir
from suffice.collapsing.keys import keys_in
from suffice.errors import ModelError
from suffice.expr.arrays import Array
from suffice.expr.nodes import Expr
from suffice.model.model import Observation

_ROWS, _DRAWS = 10_000, 200
_SLOW_ROWS, _SLOW_DRAWS = 2_000, 100  # Where draws come from inverting a tail.
_CENSORED_ROWS = 50_000  # Their curves need no draws of the response.
_ROWS_PER_GROUP = 20
_MOST_GROUPS = 2_000


def as_counts(observed: Observation) -> Observation:
    """An average of counts is checked as the count that it stands for."""
    law, y = observed.distribution.as_total(observed.y)
    return replace(observed, y=y, distribution=law)


def is_censored(observed: Observation) -> bool:
    return observed.distribution.censoring is not None


def reads(observations: Sequence[Observation]) -> list[Expr]:
    return [e for o in observations for e in (o.y, *o.distribution.arguments())]


@dataclass(frozen=True)
class Replicates:
    """With few enough rows, each is here once and every weight is the row's own."""

    reader: Reader
    observations: Sequence[Observation]
    batch: Batch
    weights: Array  # How much of the table each stands for.
    units: Array  # The weight of one of the rows that it stands for.
    sampling_variances: Array  # What its being sampled adds to a sum's, over its value squared.
    draws: Draws
    rng: np.random.Generator

    @cached_property
    def block(self) -> RowValues:
        return self.reader.block(self.batch, reads(self.observations))

    def simulated(self, observed: Observation, count: int = _DRAWS) -> Array:
        """draws × rows"""
        return replicate(observed.distribution, self.block, self.draws.thinned(count), self.rng)

    def responses(self, observed: Observation) -> Array:
        """1 × rows"""
        return self.block.value(observed.y)[None]


def sample_rows(
    reader: Reader,
    observations: Sequence[Observation],
    groupings: Sequence[Grouping],
    seed: int,
    see: Callable[[Batch, Array, list[Array]], None] = lambda *_: None,
) -> Replicates:
    """One scan. `see` gets each batch, its entries' weights, and their groups."""
    slow = any(o.distribution.drawn_slowly for o in observations)
    wanted, draws = (_SLOW_ROWS, _SLOW_DRAWS) if slow else (_ROWS, _DRAWS)
    if any(map(is_censored, observations)):
        wanted = _CENSORED_ROWS
    copies, reservoir = Copies(reader), Reservoir(wanted, seed)
    totals = [np.zeros(0) for _ in groupings]

    def importance(numbers: list[Array]) -> Array:
        """The inverse of a level's share, so that small groups are sampled as well as large."""
        parts = (t.mean() / t[own] for t, own in zip(totals, numbers, strict=True))
        return np.asarray(sum(parts))

    keys = [*keys_in(*reads(observations)), *copies.keys, *(k for g in groupings for k in g.keys)]
    for batch in reader.scan(keys):
        weights = copies.count(batch) * copies.weight(batch)
        numbers = [grouping.numbers(batch) for grouping in groupings]
        if (groups := sum(map(len, groupings))) > _MOST_GROUPS:
            raise ModelError(f"by= makes over {_MOST_GROUPS:,} groups. Choose a coarser column.")
        for k, (grouping, own) in enumerate(zip(groupings, numbers, strict=True)):
            totals[k] = grown(totals[k], len(grouping)) + np.bincount(own, weights, len(grouping))
        see(batch, weights, numbers)
        reservoir.capacity = max(wanted, _ROWS_PER_GROUP * groups)
        reservoir.add(batch, weights * importance(numbers))
    sample, chances = reservoir.sample()
    count, units = copies.count(sample), copies.weight(sample)
    weights = count * units / chances
    repeats = np.maximum(np.rint(count), 1)
    if repeats.sum() > 2 * wanted:
        sizes = weights * importance([grouping.numbers(sample) for grouping in groupings])
        repeats = np.clip(np.rint(sizes * wanted / sizes.sum()), 1, repeats)
    rows = np.repeat(np.arange(len(sample)), repeats.astype(int))
    return Replicates(
        reader,
        observations,
        sample.take(rows),
        (weights / repeats)[rows],
        units[rows],
        (weights**2 * (1 - chances) / repeats)[rows],
        reader.draws.thinned(draws),
        np.random.default_rng([seed, 3]),
    )
