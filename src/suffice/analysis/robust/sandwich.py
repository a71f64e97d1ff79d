"""The open-faced sandwich (Shaby 2014).

With H the log posterior's curvature and W the variance of its slope, each draw is mapped linearly
about the mean, so that a covariance of H⁻¹ becomes H⁻¹ W H⁻¹.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from suffice.analysis.robust import spread
from suffice.analysis.robust.coordinates import Coordinates, Point
from suffice.analysis.robust.directions import directions, measurable
from suffice.analysis.robust.jacobians import Sparse
from suffice.analysis.robust.scores import ClusterSums, Sums
from suffice.analysis.robust.summing import Summing
from suffice.collapsing.row_model import NotApplicable
from suffice.errors import DataError, counted
from suffice.expr.arrays import Array
from suffice.expr.nodes import ZERO, Data
from suffice.inference.run import Run

FEWEST_CLUSTERS = 10
_POINTS, _ROWS = 4, 1_000_000  # With group effects: the most draws to score, and rows to spend.
_UNMEASURED = 1e-3  # Of the model's variance. A direction with less has no clusters to vary over.
_AGREEMENT = 0.7  # The least share of the draws' precision that a curvature may have.
_DRAWS_FOR_EACH = 20
_VAGUE = 0.3  # The sd of a logarithm or a logit.


@dataclass(frozen=True, slots=True)
class _Measured:
    """At one point."""

    at: spread.Expansion
    clustered: Sequence[tuple[ClusterSums, Sums | None]]  # By each column, and then by both.

    def spread(self, basis: Sparse, rows: float) -> Array:
        if not self.clustered:
            return spread.by_row(self.at, basis, rows)
        # Rows that share both columns were counted twice (Cameron, Gelbach and Miller 2011).
        terms = zip((1, 1, -1), self.clustered, strict=False)
        return np.sum([sign * spread.by_cluster(self.at, basis, *own) for sign, own in terms], 0)


def _require_clusters(name: str, clusters: int, scalars: int) -> None:
    if clusters < (fewest := max(FEWEST_CLUSTERS, scalars + 1)):
        raise DataError(
            f'column "{name}" makes {counted(clusters, "cluster")}, and it takes {fewest} to '
            f"measure how this model's scores vary among them. Leave cluster= out, and add "
            f"(1 | {name}) to the model."
        )


def _expansion(
    space: Coordinates, summing: Summing, point: Point, squared: bool
) -> spread.Expansion:
    slopes, fixed = space.slopes(point), np.zeros(space.scores.width, dtype=bool)
    for leaf in space.scores.leaves:
        has_effects = slopes[leaf.columns, space.shared :].nnz
        fixed[leaf.columns] = leaf.index is not ZERO and not has_effects
    sums = summing.by_row(space.coefficients(point), squared)
    laws = [o.distribution for o in space.scores.layout.model.observations]
    discrete = any(law.discrete or law.has_point_mass for law in laws)
    return spread.Expansion(slopes, sums, *space.prior(point), space.levels(), fixed, discrete)


def _measure(
    space: Coordinates, summing: Summing, cluster: Sequence[Data], point: Point
) -> _Measured:
    by_cluster = partial(summing.by_cluster, space.coefficients(point), each=bool(space.effects))
    scalars, clustered = sum(leaf.index is ZERO for leaf in space.scores.leaves), []
    for column in cluster:
        clustered.append(by_cluster([column]))
        _require_clusters(column.name, clustered[-1][0].clusters, scalars)
    if len(cluster) == 2:
        clustered.append(by_cluster(cluster))
    return _Measured(_expansion(space, summing, point, not cluster), clustered)


def _stretch(curvature: Array, varies: Array) -> Array:
    """T, for which T H⁻¹ T' = H⁻¹ W H⁻¹. It is symmetric where H is the identity."""
    scale = 1 / np.sqrt(np.abs(np.diag(curvature)).clip(min=1e-300))
    root = np.linalg.cholesky(scale[:, None] * curvature * scale).T / scale
    inverse = np.linalg.inv(root * scale) * scale[:, None]
    ratios, vectors = np.linalg.eigh(inverse.T @ varies @ inverse)
    ratios[ratios < _UNMEASURED] = 1
    return np.asarray(inverse @ (vectors * np.sqrt(ratios)) @ vectors.T @ root)


def _as_drawn(
    curvature: Array, varies: Array, positions: Array, kinked: bool
) -> tuple[Array, Array]:
    """H and W, except along directions where the draws are narrower than H says.

    That happens at a kink in the density, and for a parameter that the rows bound on one side only.
    The scores at the latter's mean say nothing of that bound, so it is never narrowed.
    """
    if len(positions) < _DRAWS_FOR_EACH * len(curvature):
        return curvature, varies
    centred = positions / math.sqrt(len(positions) - 1)
    root = np.linalg.qr(centred, mode="r")  # The covariance is root' root.
    ratios, vectors = np.linalg.eigh(root @ curvature @ root.T)
    # Marchenko-Pastur's edge.
    by_chance = (1 - math.sqrt(2 * len(curvature) / len(positions))) ** 2
    short = ratios < _AGREEMENT * by_chance
    # A basis may have more coefficients than its values reveal, and the others have no draws.
    scale = np.sqrt(np.abs(np.diag(curvature)) + np.abs(np.diag(varies)))
    lifted = np.linalg.lstsq(root * scale, vectors[:, short], rcond=1e-8)[0] * scale[:, None]
    if not kinked:
        along = root.T @ vectors[:, short]
        varies = varies + lifted * (1 - np.diag(along.T @ varies @ along)).clip(min=0) @ lifted.T
    return curvature + lifted * (1 - ratios[short]) @ lifted.T, varies


class Sandwich:
    """`at` is the expansion about the mean, and `clusters` has the sums by each column."""

    def __init__(self, space: Coordinates, summing: Summing, cluster: Sequence[Data]) -> None:
        self._space, self._held = space, space.is_held()
        centre, count = space.centre(), min(_ROWS // space.scores.layout.cells.rows + 1, _POINTS)
        points = space.typical(count) if space.effects else [centre]
        found = [_measure(space, summing, cluster, point) for point in points]
        self._centre = centre
        # Directions that depended on a draw of the effects would be correlated with its scores.
        self.at, kinked = found[0].at, space.scores.kinked
        if space.effects:
            self.at = at = _expansion(space, summing, centre, kinked)
            if kinked:  # No row shows a curvature, but the model expects its squared score.
                self.at = replace(at, sums=replace(at.sums, curvature=at.sums.squares))
        self.clusters = [own for own, _ in found[0].clustered[: len(cluster)]]
        counts = np.min([own.counts for own in self.clusters] or [self.at.sums.counts], axis=0)
        self.directions = directions(self.at, measurable(self.at, counts, self._held))
        basis, rows = self.directions.basis, counts[space.scores.leaves[0].columns].sum()
        self._curvature = np.mean([spread.form(own.at.curvature, basis) for own in found], axis=0)
        self._spread = np.mean([own.spread(basis, rows) for own in found], axis=0)
        if not (np.isfinite(self._curvature).all() and np.isfinite(self._spread).all()):
            raise NotApplicable("some row's density has no finite slope at the posterior mean")
        self._own = int(self.directions.measured.sum())
        means = (self._held[places].all() for places in self.directions.means)
        self._movable = np.array([*[True] * self._own, *means], dtype=bool)

    def _shifts(self, positions: Array, seed: int) -> tuple[Array | None, Array | None]:
        """Levels that are drawn on demand cannot be stretched, so their means are shifted.

        A shift is its regression on the adjusted positions, plus noise for whatever variance the
        levels' own draws do not bring.
        """
        held, others = np.flatnonzero(self._movable), np.flatnonzero(~self._movable)
        if not len(others):
            return None, None
        scale = 1 / np.sqrt(np.abs(np.diag(self._curvature)))
        own = np.linalg.pinv(scale[:, None] * self._curvature * scale, hermitian=True)
        wanted = own @ (scale[:, None] * self._spread * scale) @ own
        slopes = np.linalg.lstsq(wanted[np.ix_(held, held)], wanted[np.ix_(held, others)])[0]
        lacking = (wanted - own)[np.ix_(others, others)] - wanted[np.ix_(others, held)] @ slopes
        variances, axes = np.linalg.eigh(lacking)
        noise = np.random.default_rng([seed, 2]).standard_normal((len(positions), len(others)))
        shifts = positions / scale[held] @ slopes + noise * np.sqrt(variances.clip(min=0)) @ axes.T
        loadings = self._space.undrawn_slopes(self._centre) @ self.directions.basis[:, others]
        return shifts * scale[others], loadings.toarray()

    def _positions(self) -> Array:
        """draws × directions, about their mean. The directions are orthogonal in the curvature."""
        space, curvature = self._space, self.at.curvature
        means = self.directions.basis[:, self._own + np.flatnonzero(self._movable[self._own :])]
        weights = (curvature @ means).toarray()[self._held]
        weights = weights @ np.linalg.inv(spread.form(curvature, means))
        vectors = (space.vectors(free) for _, free in space.held())
        measured = self.directions.measured[self._held]
        positions = np.vstack([np.hstack([x[:, measured], x @ weights]) for x in vectors])
        return np.asarray(positions - positions.mean(axis=0))

    def adjusted(self, run: Run) -> Run:
        space, positions, movable = self._space, self._positions(), np.flatnonzero(self._movable)
        curvature, varies = (x[np.ix_(movable, movable)] for x in (self._curvature, self._spread))
        # The scores of a scale that the rows hardly determine say little, and must not narrow it.
        vague = np.flatnonzero(space.is_bounded() & (positions[:, : space.shared].std(0) > _VAGUE))
        varies[vague, vague] = np.maximum(varies[vague, vague], curvature[vague, vague])
        try:
            stretch = _stretch(*_as_drawn(curvature, varies, positions, space.scores.kinked))
        except np.linalg.LinAlgError:
            raise NotApplicable("its posterior has no smooth peak, and too few draws") from None
        moves = positions @ (stretch - np.eye(len(movable))).T
        basis = self.directions.basis[self._held][:, movable]
        values = np.empty_like(space.draws.values)
        for span, free in space.held():
            values[span] = space.labelled(span, free, space.vectors(free) + moves[span] @ basis.T)
        shifts, loadings = self._shifts(positions + moves, run.settings.seed)
        values = values.reshape(run.values.shape)
        return replace(run, values=values, unadjusted=run.values, shifts=shifts, loadings=loadings)
