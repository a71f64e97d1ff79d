"""Sums and averages over all the rows, at every draw, without evaluating every pair."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from suffice.analysis.estimates.sums import Sums
from suffice.analysis.evaluating.draws import Draws
from suffice.analysis.rows.batches import Batch
from suffice.analysis.rows.grouping import grown
from suffice.analysis.rows.reservoir import Reservoir, chances_of
from suffice.collapsing.keys import is_op
from suffice.expr.arrays import Array
from suffice.expr.nodes import ONE, Expr, Gather, Param, Text, params_of

EXACT_UP_TO = 100_000  # Distinct rows that are evaluated at every draw.
SAMPLE = 20_000
# A sample of m rows adds about (parameters / m) of the posterior variance to the result's.
_ROWS_PER_PARAMETER = 100
_ROWS_PER_GROUP = 1_000
_LEVELS, _LEVELS_PER_GROUP = 3_000, 500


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


class Averaging:
    """Its results are scenarios × quantities × groups × draws, with the groups as first met."""

    def __init__(self, sums: Sums, draws: Draws, most: int | None = None) -> None:
        """`most` is how many entries or levels to evaluate at every draw, for a rough answer."""
        self.sums, self.draws, self._most = sums, draws, most
        self._weights, self._below = _Running(sums, ONE), _Running(sums, sums.per)
        self._seed = sums.reader.fit.run.settings.seed

    def totals(self, batches: Iterable[Batch] | None = None) -> Array:
        gathers = self.sums.level_gathers(self.draws)
        batches = self.sums.batches() if batches is None else batches
        if not gathers:
            totals = self._from_entries(batches)
        elif (read := self._sampled_by(gathers)) is None:
            totals = self._exactly(batches)
        else:
            totals = self._from_levels(batches, read)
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
        reservoir, probed = (
            Reservoir(max(most or EXACT_UP_TO, enough), self._seed),
            draws.centred(3),
        )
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
        totals = self._plus(exact, sums.by_group(sample, 1 / chances, draws))
        if reservoir.complete:
            return totals
        return self._plus(base, totals - sums.by_group(sample, 1 / chances, draws.centred()))

    @property
    def _levels(self) -> int:
        """How many to sample."""
        by_parameters = _ROWS_PER_PARAMETER // 2 * self.draws.values.shape[1]
        by_groups = _LEVELS_PER_GROUP * len(self.sums.grouping)
        return max(self._most or _LEVELS, by_parameters, by_groups)

    def _sampled_by(self, gathers: list[Gather]) -> Gather | None:
        """One that reaches every row's level, if a sample of the levels is possible and pays."""
        from suffice.analysis.evaluating.quadrature import Quadrature

        source, plates = self.draws.on_demand, self.sums.reader.model.plates
        assert source is not None
        is_set = any(source.nodes.intersection(params_of(x)) for x in self.sums.staged.changed)
        if is_set or self.draws.classes:
            return None
        if not Quadrature.serves(source) or source.nest.size < 4 * self._levels:
            return None

        def has_reference(node: Gather) -> bool:
            name = node.index.args[0] if is_op(node.index, "position") else None
            return isinstance(name, Text) and any(a.contrast for a in plates[name.value].axes)

        direct = [node for node in gathers if isinstance(node.value, Param)]
        if whole := [node for node in direct if not has_reference(node)]:
            return whole[0]
        # A program may gather from a function of the levels, as in (centre + spread * z)[k].
        value, index = gathers[0].args
        own = [p for p in params_of(value) if p in source.nodes and p.plate == value.plate]
        return Gather(own[0], index) if own and not direct else None

    def _from_levels(self, batches: Iterable[Batch], read: Gather) -> Array:
        """Where each of many levels has its own draws, and it would take too long to make them.

        A level's sum g is its mean m given the other parameters, which quadrature finds, and noise
        that is independent of any other level's. With a sample of levels that each stand for w,

            total = Σ_all m(centre) + Σ_sample w (m(draw) - m(centre)) + Σ_sample √w (g - m(draw)),

        where the root gives the noise the variance that it has over all the levels.
        """
        from suffice.analysis.evaluating.quadrature import Quadrature

        sums, draws, source = self.sums, self.draws, self.draws.on_demand
        node = read.value
        assert source is not None and isinstance(node, Param)
        quadrature = Quadrature(source, read)
        means = replace(sums, factor=quadrature.share)
        centre, every = quadrature.of(draws.centred()), quadrature.of(draws)

        def seen_and_new(batch: Batch) -> tuple[Batch, Array, Batch]:
            """The entries of the fit's levels, each one's level, and the other entries."""
            positions = sums.reader.block(batch, [read]).value(read.index).astype(np.intp)
            seen = (positions >= 0) & (positions < draws.sizes[node.plate])
            own = batch if seen.all() else batch.take(seen)
            return own, source.outermost(node, positions[seen]), batch.take(~seen)

        base: Array | float = 0.0
        sizes, parts = np.zeros(source.nest.size), []
        for whole in batches:
            batch, levels, new = seen_and_new(whole)
            if len(new):
                base = self._plus(base, self._exactly([new]))
            if len(batch):
                weights, shares = self._see(batch)
                own, amounts, _ = means.roughly(batch, centre)
                base = self._plus(base, own[:, :, None])
                amounts = weights + amounts * (weights.sum() / (amounts.sum() or 1))
                sizes += np.bincount(levels, amounts / shares + 1e-300, len(sizes))
        if not sizes.any():
            return np.asarray(base)
        chances = chances_of(sizes, self._levels, self._seed)
        for batch, levels, _ in map(seen_and_new, sums.batches(again=True)):
            kept = np.flatnonzero(chances[levels])
            parts.append((batch.take(kept), 1 / chances[levels[kept]]))
        sample, stands = parts[0][0], np.concatenate([own for _, own in parts])
        for batch, _ in parts[1:]:
            sample = sample.joined(batch)
        totals = sums.by_group(sample, np.sqrt(stands), draws)
        moved = means.by_group(sample, stands - np.sqrt(stands), every)
        totals += moved.reshape(*sums.shape, len(draws), len(quadrature), -1).sum(axis=3)
        totals -= means.by_group(sample, stands, centre).sum(axis=2, keepdims=True)
        return self._plus(base, totals)
