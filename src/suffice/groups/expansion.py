"""The mode of a posterior whose nest is integrated out."""

from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.random import Generator

from suffice.collapsing.row_model import NotApplicable
from suffice.compile.kernel import Kernel
from suffice.expr import functions as f
from suffice.expr.arrays import Array
from suffice.expr.nodes import Expr, Sum, params_of
from suffice.expr.rewrites import transform
from suffice.groups.groupings import groupings_of
from suffice.groups.marginal import Marginal
from suffice.groups.nest import Nest
from suffice.inference import mode
from suffice.inference.posterior import Posterior

_PILOT = 20_000  # Cells, and so many more for each parameter.
_PILOT_EACH = 200
_LEAST_SHARE = 70  # One cell in so many, so that one step then reaches the mode of them all.
_REACH = 4.0  # Of a round, in the log of a scale, along which the density is straight near 0.
_ROUNDS, _STARTS = 12, 6


class NoPeak(NotApplicable):
    pass


@dataclass(frozen=True, slots=True)
class Peak:
    centre: Array
    matrix: Array  # It whitens the posterior.
    points: Array  # The centre, then a short step along each of some axes, then back along each.
    slopes: Array  # Of the integral there.
    variances: Array  # Of the posterior along those axes, in steps of the matrix that made them.


class Integrated:
    """A density over the `nodes`, end to end. The sds of other groupings are held at their start.

    `posterior` is all but the nest's integral.
    """

    def __init__(self, posterior: Posterior, nest: Nest, marginal: Marginal) -> None:
        self.posterior, self.marginal, others = posterior, marginal, groupings_of(posterior)
        bindings, starts = posterior.bindings.copy(), posterior.start()
        spreads = set(params_of(*(g.log_prior for g in others))) - set(nest.given)
        held: dict[Expr, Expr] = {
            u.node: bindings.data(u.start, u.node.plate)
            for u in posterior.unknowns
            if u.node in spreads
        }
        free = [u for u in posterior.unknowns if u.node not in held]
        self.nodes = [*(u.node for u in free), *(node for g in others for node in g.nodes)]
        sizes = [bindings.sizes[node.plate] for node in self.nodes]
        places = dict(
            zip(self.nodes, np.split(np.arange(sum(sizes)), np.cumsum(sizes)), strict=False)
        )
        self.spans, self.groupings = places, nest.groupings
        self.places = np.concatenate([places[node] for node in nest.given])
        self.scales = [
            int(places[u.node][0])
            for u in free
            if u.bounded and not u.node.plate and u.node in nest.given
        ]
        self.start = np.concatenate([starts[node] for node in self.nodes])
        self.scale = np.ones(len(self.start))
        for unknown in free:
            self.scale[places[unknown.node]] = unknown.scale
        outside = posterior.log_density + f.add_all(Sum(g.log_prior, g.plate) for g in others)
        self.outside = Kernel(transform([outside], held.get)[0], [], self.nodes, bindings)
        self.forget()

    def forget(self) -> None:
        """That any point has been higher than the next."""
        self._best, self._last = -np.inf, (self.start + np.nan, self.start, 0.0)

    def _spread(self, values: Array, slopes: Array) -> tuple[Array, Array]:
        gradients = np.zeros((len(values), len(self.start)))
        gradients[:, self.places] = slopes
        return np.where(np.isfinite(values + slopes.sum(axis=1)), values, -np.inf), gradients

    def integral(self, points: Array) -> tuple[Array, Array]:
        return self._spread(*self.marginal(np.atleast_2d(points)[:, self.places]))

    def __call__(self, points: Array) -> tuple[Array, Array]:
        (values, slopes), (outside, more) = self.integral(points), self.outside(points)
        return values + outside, slopes + more

    def following(self, point: Array) -> tuple[Array, Array]:
        """The same at one point, however far. The nodes stay with the highest point so far."""
        *found, keep = self.marginal.follow(point.ravel()[self.places])
        (values, slopes), (outside, more) = self._spread(*found), self.outside(point)
        if (values + outside)[0] > self._best:
            self._best = (values + outside)[0]
            keep()
        self._last = point.ravel().copy(), slopes[0], values[0]
        return values + outside, slopes + more

    def _nearby(self, start: Array, point: Array) -> tuple[Array, Array]:
        if np.abs(point.ravel() - start)[self.scales].max(initial=0) > _REACH:
            return np.array([-np.inf]), np.zeros((1, len(start)))
        return self.following(point)

    def _noting(
        self, seen: list[tuple[Array, Array]], centre: Array, slope: Array, points: Array
    ) -> tuple[Array, Array]:
        """Near a centre whose slope is known, only the changes in it are needed."""
        given = np.r_[[centre], points][:, self.places]
        values, slopes = self._spread(*self.marginal.roughly(given))
        seen.append((points, slopes := slopes[1:] - slopes[0] + slope))
        return values[1:], slopes

    def expand(self, point: Array, matrix: Array, close: float, cold: bool = False) -> Peak:
        """About a point within a squared distance `close` of the mode."""
        for turn in range(_ROUNDS):
            self.forget()
            reached = (
                point
                if cold and not turn
                else mode.climb(partial(self._nearby, point), point, matrix, least=close / 3)
            )
            if reached is None or not np.array_equal(point := reached, self._last[0]):
                self.forget()
                if reached is None or not np.isfinite(self.following(point)[0][0]):
                    break
            (_, slope, _), (_, (more,)) = self._last, self.outside(point)
            seen: list[tuple[Array, Array]] = []
            curvature = mode.curvature_at(
                partial(self._noting, seen, point, slope), point, slope, matrix
            )
            tether = matrix[self.scales].T @ matrix[self.scales] / _REACH**2
            root, signs = mode.whiten(
                curvature + mode.curvature_at(self.outside, point, more, matrix) + tether
            )
            matrix, gain = matrix @ root, np.sum(((slope + more) @ matrix @ root) ** 2)
            stretches = np.sum(root**2, axis=1)
            if (
                gain < close
                and signs[0] > 0
                and len(seen) == 1
                and np.abs(np.log(stretches)).max() < 4
            ):
                points, slopes = (
                    np.r_[[x], near] for x, near in zip((point, slope), seen[0], strict=True)
                )
                return Peak(point, matrix, points, slopes, stretches)
            if signs[0] < 0:  # Leave a saddle along its rising direction.
                point = point + np.copysign(1, (slope + more) @ matrix[:, 0]) * matrix[:, 0]
        raise NoPeak("the integral has no smooth peak")


def search(
    posterior: Posterior, nest: Nest, levels: Array, counts: Array, rng: Generator
) -> tuple[Integrated, Peak]:
    """First on a sample of the levels that stands for them all, which also chooses the nodes."""
    whole = Integrated(posterior, nest, Marginal(nest, levels, counts))
    wanted = max(_PILOT + _PILOT_EACH * len(whole.start), whole.marginal.cells / _LEAST_SHARE)
    chances = np.minimum(counts * max(wanted / (counts @ nest.cells[levels]), 30 / counts.sum()), 1)
    pilot, close = whole, 1.0
    if (
        whole.marginal.cells > 3 * chances @ nest.cells[levels] > 0
        and whole.marginal.cells > 2 * wanted
    ):
        order = rng.permutation(len(chances))  # Or every 70th user might be in one arm.
        marks = np.floor(np.cumsum(chances[order]) + rng.random())
        chosen = np.sort(order[np.diff(marks, prepend=0) > 0])
        pilot = Integrated(
            posterior, nest, Marginal(nest, levels[chosen], (counts / chances)[chosen])
        )
        close = counts.sum() / len(chosen)
    start = partial(pilot.expand, pilot.start, np.diag(0.01 * pilot.scale), close * 25, cold=True)
    try:
        found = start()
    except NoPeak:  # With too few nodes, the gradient is not quite that of the value.
        pilot.marginal.refine(3)
        found = start()
    if not posterior.unimodal:
        found = _highest(pilot, found, close, rng)
    pilot.marginal.choose_nodes(found.centre[pilot.places], found.matrix[pilot.places].T)
    whole.marginal.take_nodes_of(pilot.marginal)
    if close > _LEAST_SHARE / 2:
        with suppress(NoPeak):
            found = pilot.expand(found.centre, found.matrix, close / 2)
    while True:  # A level that the sample left out may need more.
        try:
            found = whole.expand(found.centre, found.matrix, 1.0)
        except NoPeak:
            if whole.marginal.exact:
                raise
            whole.marginal.refine(2)
            continue
        step = found.matrix @ rng.choice([-1.0, 1.0], len(found.centre))
        if whole.marginal.is_accurate(
            np.array([found.centre + step, found.centre - step])[:, whole.places]
        ):
            return whole, found
        whole.marginal.refine()


def _highest(pilot: Integrated, found: Peak, close: float, rng: Generator) -> Peak:
    """Climb from dispersed starts. The chains could not be shared among modes of like mass."""
    height, best = pilot(found.centre)[0][0], found
    for _ in range(_STARTS):
        start = pilot.start + pilot.scale * rng.uniform(-2, 2, len(pilot.start))
        wide = mode.Mode(best.centre, best.matrix * 10 * np.sqrt(close), height)
        pilot.forget()
        if (top := mode.climb(pilot.following, start, best.matrix, [wide], close)) is None:
            continue
        if pilot.following(top)[0][0] < height - 3 * close * (10 + len(start)):
            continue
        with suppress(NoPeak):
            rival = pilot.expand(top, best.matrix, 25 * close)
            gain = pilot(rival.centre)[0][0] - height
            if wide.distance(rival.centre) > 1 and abs(gain) < 10 * close:
                raise NotApplicable("the posterior may have several modes")
            height, best = (height + gain, rival) if gain > 0 else (height, best)
    pilot.forget()
    pilot.following(best.centre)
    return best
