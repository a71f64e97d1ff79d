"""Sums and averages over all the rows, at every draw, without evaluating every pair."""

import math
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from suffice.analysis.estimates.sums import Sums
from suffice.analysis.evaluating.draws import Draws
from suffice.analysis.evaluating.quadrature import Quadrature
from suffice.analysis.rows.batches import Batch
from suffice.analysis.rows.grouping import grown
from suffice.analysis.rows.reservoir import Reservoir, chances_of
from suffice.expr.arrays import Array
from suffice.expr.nodes import ONE, Expr, params_of

EXACT_UP_TO = 100_000  # Distinct rows × quantities that are evaluated at every draw.
SAMPLE = 20_000
# A sample of m rows adds about (parameters / m) of the posterior variance to the result's.
_ROWS_PER_PARAMETER = 100
_ROWS_PER_GROUP = 1_000
_LEVELS, _LEVELS_PER_GROUP = 3_000, 500
_PART = 2**20  # Entries. The cells come as one batch, and may be as many as the rows.
_BENT, _BENT_PER_GROUP, _MOST_WEIGHTS = 1_000, 250, 2**23
_CHECKED, _MISSED = 32, 0.12  # Draws, and the share of a sum's sd that they may show is missed.
_BEND = 0.03  # Of a sum's sd, which adds a thousandth to its variance.


@dataclass
class _Running:
    """The weighted sum of something in each group."""

    sums: Sums
    summand: Expr

    def __post_init__(self) -> None:
        self.totals = np.zeros(0)

    def add(self, batch: Batch, groups: Array) -> Array:
        own, count = batch.total(self.sums.weight * self.summand), len(self.sums.grouping)
        self.totals = grown(self.totals, count) + np.bincount(groups, own, count)
        return own


def _at_every_draw(function: Callable[[Draws], Array], draws: Draws) -> Array:
    """A function whose third axis is the draws, from a few of them if a parabola in each
    parameter passes through those. Many levels make a posterior narrow, so it usually does."""
    gaps = draws.values - draws.values.mean(axis=0)
    gaps /= np.maximum(gaps.std(axis=0), 1e-300)
    if (count := 3 * (2 * gaps.shape[1] + 1)) < len(draws) / 2:
        terms, few = np.c_[np.ones(len(gaps)), gaps, gaps**2], draws.thinned(count)
        values = np.moveaxis(function(few), 2, 0)
        flat, known = values.reshape(count, -1), terms[np.searchsorted(draws.numbers, few.numbers)]
        slopes = np.linalg.lstsq(known, np.nan_to_num(flat - flat[0]))[0]
        if (np.std(flat - known @ slopes, axis=0) <= _BEND * flat.std(axis=0)).all():
            every: Array = (flat[0] + terms @ slopes).reshape(-1, *values.shape[1:])
            return np.moveaxis(every, 0, 2)
    return function(draws)


class Averaging:
    """Its results are scenarios × quantities × groups × draws, with the groups as first met."""

    def __init__(self, sums: Sums, draws: Draws, most: int | None = None) -> None:
        """`most` is how many entries or levels to evaluate at every draw, for a rough answer."""
        self.sums, self.draws, self._most = sums, draws, most
        self._weights, self._below = _Running(sums, ONE), _Running(sums, sums.per)
        self._seed = sums.reader.fit.run.settings.seed

    def totals(self, batches: Iterable[Batch] | None = None) -> Array:
        batches = self.sums.batches() if batches is None else batches
        as_held = self._most and not self.draws.has_many_levels
        if as_held or not self.draws.level_gathers(self.sums.staged.observed):
            totals = self._from_entries(batches)
        elif quadrature := self._quadrature():
            totals = self._from_levels(batches, quadrature)
        else:
            totals = self._exactly(batches)
        return totals.swapaxes(2, 3)

    def averages(self, batches: Iterable[Batch] | None = None) -> Array:
        """Σ weight × quantity / Σ weight × per"""
        totals = self.totals(batches)
        with np.errstate(all="ignore"):
            return np.asarray(totals / self._below.totals[:, None])

    def _see(self, batch: Batch) -> tuple[Array, Array]:
        """Each entry's weight, and its group's share of all the weight so far."""
        groups = self.sums.grouping.numbers(batch)
        self.sums.require_room(self.draws)
        self._below.add(batch, groups)
        own, weights = self._weights.add(batch, groups), self._weights.totals
        return own, np.maximum(weights[groups] / (weights.sum() or 1), 1e-12)

    def _plus(self, totals: Array | float, more: Array) -> Array:
        count = len(self.sums.grouping)
        before = grown(totals, count) if isinstance(totals, np.ndarray) else totals
        return np.asarray(before + grown(more, count))

    def _exactly(self, batches: Iterable[Batch]) -> Array:
        totals: Array | float = 0.0
        for batch in batches:
            self._see(batch)
            totals = self._plus(totals, self.sums.by_group(batch, np.ones(len(batch)), self.draws))
        return np.asarray(totals)

    def _from_entries(self, batches: Iterable[Batch]) -> Array:
        """Past some number of distinct rows, all of them are evaluated at the posterior mean, and
        a sample of them gives each draw's departure from that."""
        sums, draws, most = self.sums, self.draws, self._most
        enough = _ROWS_PER_PARAMETER * draws.values.shape[1]
        enough = enough if most is None else min(enough // 10, 4 * most)
        exact_up_to = max(EXACT_UP_TO // len(sums.exprs), SAMPLE)
        reservoir = Reservoir(max(most or exact_up_to, enough), self._seed)
        probed = draws.centred(3)
        base: Array | float = 0.0
        exact: Array | float = 0.0
        for batch in batches:
            weights, shares = self._see(batch)
            enough = max(enough, min(_ROWS_PER_GROUP, most or SAMPLE) * len(sums.grouping))
            reservoir.capacity = max(reservoir.capacity, enough)
            centre, _, departures = sums.roughly(batch, probed, len(probed) - 1)
            if draws.new_levels and _ROWS_PER_PARAMETER * draws.new_levels.count() > SAMPLE:
                # Each new level has draws of its own, so no sample can stand for many of them.
                exact = self._plus(exact, sums.by_group(batch, np.ones(len(batch)), draws))
                continue
            base = self._plus(base, centre[:, :, None])
            sizes = departures + (weights > 0) * (0.2 * departures.mean() + 1e-300)
            reservoir.add(batch, sizes / shares)
        if not reservoir.seen:
            return np.asarray(exact)
        if not reservoir.complete:
            reservoir.shrink(max(most or SAMPLE, enough))
        sample, chances = reservoir.sample()
        totals = self._plus(exact, self._by_tangents(sample, 1 / chances, reservoir.complete))
        if reservoir.complete:
            return totals
        return self._plus(base, totals - sums.by_group(sample, 1 / chances, draws.centred()))

    def _by_tangents(self, sample: Batch, stands: Array, complete: bool) -> Array:
        """`by_group`, which is mostly linear in the parameters. A few entries give the rest, if
        some draws of them all show that it is enough."""
        sums, draws, count = self.sums, self.draws, len(self.sums.grouping)
        few = max(self._most // 4 if self._most else _BENT, _BENT_PER_GROUP * count)
        checked = draws.thinned(_CHECKED)
        is_quick = complete and len(sample) * math.prod(sums.shape) <= EXACT_UP_TO
        is_large = len(sample) * max(count * len(sums.exprs), sums.staged.copies) > _MOST_WEIGHTS
        if is_quick or is_large or len(sample) < 8 * few or len(draws) < 10 * _CHECKED:
            return sums.by_group(sample, stands, draws)
        groups, probed = sums.grouping.numbers(sample), draws.centred(6)
        _, amounts, departures = sums.roughly(sample, probed, len(probed) - 1)
        sizes = stands * departures**2 / (amounts + 0.1 * amounts.mean() + 1e-300)
        sizes /= np.bincount(groups, sizes)[groups] + 1e-300
        chances = chances_of(sizes + 0.3 / np.bincount(groups)[groups], few, self._seed + 1)
        kept, others = np.flatnonzero(chances), stands.copy()
        others[kept] -= (own := stands[kept] / chances[kept])
        with suppress(NotImplementedError), np.errstate(all="ignore"):
            totals = sums.tangents(sample, others, draws)
            places = np.searchsorted(draws.numbers, checked.numbers)
            missed = sums.by_group(sample, others, checked) - totals[:, :, places]
            totals += sums.by_group(sample.take(kept), own, draws) + missed.mean(2, keepdims=True)
            # Scenarios are compared, so their differences must hold too.
            errors, spreads = (np.r_[x, x[1:] - x[0]].std(axis=2) for x in (missed, totals))
            if (errors <= _MISSED * spreads + 1e-12 * np.abs(totals).max()).all():
                return totals
        return sums.by_group(sample, stands, draws)

    @property
    def _levels(self) -> int:
        """How many to sample."""
        by_parameters = _ROWS_PER_PARAMETER // 2 * self.draws.values.shape[1]
        by_groups = _LEVELS_PER_GROUP * len(self.sums.grouping)
        return max(self._most or max(_LEVELS, by_parameters), by_groups)

    def _quadrature(self) -> Quadrature | None:
        """If a sample of the levels is possible, and pays."""
        source, staged = self.draws.on_demand, self.sums.staged
        assert source is not None
        if (
            source.nodes.intersection(params_of(*staged.changed))
            or source.nest.size < 4 * self._levels
        ):
            return None
        return Quadrature.over(staged.observed, self.sums.reader.model, self.draws)

    def _from_levels(self, batches: Iterable[Batch], quadrature: Quadrature) -> Array:
        """Where each of many levels has its own draws, and it would take too long to make them.

        A level's sum g is its mean m given the other parameters, which quadrature finds, and noise
        that is independent of any other level's. With a sample of levels that each stand for w,

            total = Σ_all m(centre) + Σ_sample w (m(draw) - m(centre)) + Σ_sample √w (g - m(draw)),

        where the root gives the noise the variance that it has over all the levels.
        """
        sums, draws, source = self.sums, self.draws, self.draws.on_demand
        assert source is not None
        node, index = quadrature.node, quadrature.index
        means = replace(sums, factor=quadrature.share)
        centre = quadrature.of(draws.centred())

        def levels_of(batch: Batch) -> Array:
            """Each entry's, or -1 for one that the fit never saw."""
            positions = sums.reader.block(batch, [index]).value(index).astype(np.intp)
            seen = (positions >= 0) & (positions < draws.sizes[node.plate])
            return np.where(seen, source.outermost(node, positions * seen), -1)

        base: Array | float = 0.0
        sizes, parts = np.zeros(source.nest.size), []
        for whole in batches:
            levels = levels_of(whole)
            new, seen = np.split(np.argsort(levels, kind="stable"), [np.sum(levels < 0)])
            if len(new):
                base = self._plus(base, self._exactly([whole.take(new)]))
            for entries in (seen[k : k + _PART] for k in range(0, len(seen), _PART)):
                weights, shares = self._see(batch := whole.take(entries))
                own, amounts, _ = means.roughly(batch, centre)
                base = self._plus(base, own[:, :, None])
                amounts = weights + amounts * (weights.sum() / (amounts.sum() or 1))
                sizes += np.bincount(levels[entries], amounts / shares + 1e-300, len(sizes))
        if not sizes.any():
            return np.asarray(base)
        chances = np.r_[chances_of(sizes, self._levels, self._seed), 0]
        for batch in sums.batches(again=True):
            kept = np.flatnonzero(own := chances[levels_of(batch)])
            parts.append((batch.take(kept), 1 / own[kept]))
        sample, stands = parts[0][0], np.concatenate([own for _, own in parts])
        for batch, _ in parts[1:]:
            sample = sample.joined(batch)
        totals = sums.by_group(sample, np.sqrt(stands), draws)

        def moved(some: Draws) -> Array:
            at_nodes = means.by_group(sample, stands - np.sqrt(stands), quadrature.of(some))
            return np.asarray(at_nodes.reshape(*sums.shape, len(some), len(quadrature), -1).sum(3))

        totals += _at_every_draw(moved, draws)
        totals -= means.by_group(sample, stands, centre).sum(axis=2, keepdims=True)
        return self._plus(base, totals)
