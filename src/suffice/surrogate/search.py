"""Move the point of expansion to the mode. Each step goes to the mode of the last surrogate."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from suffice.collapsing.row_model import NotApplicable
from suffice.expr.arrays import Array
from suffice.expr.nodes import Expr
from suffice.expr.rewrites import substitute, transform
from suffice.inference.geometry.whitening import Geometry, NoMode, nearby_geometry
from suffice.inference.mode import MANY
from suffice.inference.posterior import Posterior
from suffice.inference.run import geometry_of
from suffice.surrogate.expansion import Expansion, Fineness, Method, Point

_MOST_STEPS = 14
_PROBES = 32
_PILOT_ROWS = 20
_LARGE_FACTOR = 12
_LENGTHS = 1, 2, 1.6, 1.3, 0.85, 0.7, 0.5, 0.35, 0.25, 0.15, 0.08, 0.03, 0.01, 3e-3, 1e-3, 1e-4
_FAR = 20  # Times the posterior's own spread, in squared sds.


class SearchFailed(NotApplicable):
    """A finer surrogate may yet do better."""


def coordinates_of(method: Method | Expansion, posterior: Posterior) -> list[Expr]:
    """By the posterior's unknowns."""
    return transform(method.coordinates.values(), posterior.natural.get)


def locate(method: Method, posterior: Posterior, geometry: Geometry, points: Array) -> Point:
    """The coordinates at rows of the kernel's own, with an axis for those rows first."""
    values = geometry.evaluate(coordinates_of(method, posterior), points)
    return {
        node: np.broadcast_to(x, (len(points), method.layout.bindings.sizes[node.plate]))
        for node, x in zip(method.coordinates, values, strict=True)
    }


def with_likelihood(posterior: Posterior, expansion: Expansion) -> Posterior:
    bindings = posterior.bindings.copy()
    values: dict[Expr, Expr] = dict(
        zip(expansion.coordinates, coordinates_of(expansion, posterior), strict=True)
    )
    likelihood = substitute(expansion.log_likelihood(bindings), values)
    outer = expansion.outer(list(values.values()))
    return replace(posterior, bindings=bindings, log_likelihood=likelihood, outer=outer)


class Search:
    """`posterior` starts its own searches from the latest mode."""

    def __init__(self, method: Method, posterior: Posterior) -> None:
        self.method, self.posterior, self.rng = method, posterior, np.random.default_rng(0)
        bindings = posterior.bindings
        start = bindings.evaluate_all(coordinates_of(method, posterior), posterior.start())
        self.safe: Point = {
            node: np.broadcast_to(x, bindings.sizes[node.plate])
            for node, x in zip(method.coordinates, start, strict=True)
        }
        self.point, self.probes, self.settled = self.safe, dict[Expr, Array](), False
        self._floor = -np.inf  # Below this log-likelihood, the pilot has misled.
        if pilot := method.pilot(posterior.unimodal):
            with suppress(SearchFailed):  # So few rows may have no mode.
                self._start_from(pilot, sum(map(len, start)))
                each = float(pilot.at(self.point)) / pilot.counts.sum()
                self._floor = (each - max(abs(each), 1)) * method.layout.cells.rows
        # From here on the surrogate holds only near its point, so no other mode is looked for.
        self.posterior = replace(posterior, resumed=self.posterior.resumed, unimodal=True)

    def _start_from(self, pilot: Expansion, width: int) -> None:
        """With scant rows for each coefficient, effects and large factors are left out. If the rows
        are scant even so, the only mode is a worse start than none."""
        before, most = self.posterior, len(pilot.counts) / _PILOT_ROWS
        if width > most and before.effects:
            self.posterior = before.pooled()
            width = sum(map(len, self.posterior.start().values()))
            if not width:
                return
        for unknown in sorted(self.posterior.unknowns, key=lambda u: -len(u.start))[:-1]:
            if width > most and len(unknown.start) > _LARGE_FACTOR:
                self.posterior = self.posterior.holding(before.at_start([unknown]))
                width -= len(unknown.start)
        if not self._move(pilot).rivals and width > most:
            self.posterior, self.point, self.probes = before, self.safe, {}

    def _best(self, geometry: Geometry) -> Array:
        """The mode, in the kernel's coordinates. Rivals are compared on all the rows."""
        if len(geometry.modes) > 1:
            raise NotApplicable("the posterior has several modes")
        kernel = geometry.kernel
        if not geometry.rivals:
            return np.zeros((1, kernel.dim))
        points = np.array([peak.point for peak in (*geometry.modes, *geometry.rivals)])
        points = np.linalg.solve(kernel.matrix, (points - kernel.centre).T).T
        located = locate(self.method, self.posterior, geometry, points)
        values = self.method.values(located, "compared rival modes")
        return np.asarray(points[[np.nanargmax(values)]])

    def _move(self, expansion: Expansion, rough: bool = False) -> Geometry:
        """To its mode. If `rough`, the scales may stay those of the last."""
        posterior, whitening = with_likelihood(self.posterior, expansion), self.posterior.whitening
        self.rough = (
            rough and not posterior.effects and whitening is not None and len(whitening) > MANY
        )
        try:
            if self.rough and whitening is not None:
                geometry = nearby_geometry(posterior, whitening)
            else:
                geometry = geometry_of(posterior, self.rng)
        except NoMode:
            raise SearchFailed("no mode was found to expand it about") from None
        best = self._best(geometry)
        points = best + np.r_[0 * best, self.rng.standard_normal((_PROBES, best.size))]
        located = locate(self.method, self.posterior, geometry, points)
        self.point = {node: x[0] for node, x in located.items()}
        self.probes = {node: x[1:] for node, x in located.items()}
        nodes = list(self.posterior.start())
        found = dict(zip(nodes, map(np.ravel, geometry.evaluate(nodes, best)), strict=True))
        whitening = geometry.kernel.matrix if geometry.modes[0].found else None
        self.posterior = replace(self.posterior, resumed=found, whitening=whitening)
        return geometry

    def _along_the_step(self, before: Posterior) -> bool:
        """Go to the best of many points on the line from the last safe one, unless that is here.

        All of them take one pass, which is cheaper than an expansion's.
        """
        line = {n: x + np.outer(_LENGTHS, self.point[n] - x) for n, x in self.safe.items()}
        values = self.method.values(line, "searched along a step")
        best = np.argmax(np.nan_to_num(values, nan=-np.inf, posinf=-np.inf))
        self.point = {node: x[best] for node, x in line.items()}
        if best:
            length, ends = _LENGTHS[best], self.posterior.start()
            resumed = {n: x + length * (ends[n] - x) for n, x in before.start().items()}
            self.posterior = replace(self.posterior, resumed=resumed, whitening=None)
        return bool(best)

    def _expand(self, fineness: Fineness) -> Expansion:
        """What a pilot hardly determines, such as a spline's tail, can ruin the rows that it lacks.
        The search then starts on the way back to the model's own start."""
        expansion = self.method.expand(self.point, fineness, self.probes if self.settled else {})
        if self.settled or self.point is self.safe or not expansion.exact < self._floor:
            return expansion
        self._floor = -np.inf
        moved = self._along_the_step(replace(self.posterior, resumed={}))
        return self.method.expand(self.point, fineness, {}) if moved else expansion

    def _follow(self, expansion: Expansion, wary: bool) -> Expansion:
        """Move to its mode, or else to that of a safer one. Return the one that led."""
        before = self.posterior
        if not (wary and expansion.can_be_damped):
            try:
                self._move(expansion, rough=True)
                lost = expansion.exact - float(expansion.at(self.point))
                if lost < abs(expansion.exact) or not expansion.can_be_damped:
                    return expansion
            except SearchFailed:
                if not expansion.can_be_damped:
                    raise
        self.posterior = before
        self._move(guide := expansion.damped(), rough=True)
        return guide

    def converge(self, fineness: Fineness) -> Expansion:
        """Newton's method on all the rows, with each surrogate as the local model.

        `far` is the step's squared length in posterior sds. A step has overshot if the exact
        log-likelihood delivers under a quarter of the gain that the last surrogate promised. It is
        then damped or halved, and long steps that are in doubt are searched along. The
        shortfall estimates the third derivative, cubic = 6 |exact - promised| / far^1.5, and
        expanding a step away from the mode errs by about cubic * far. The search ends when that is
        negligible, when the step is under one sd, or when steps within the posterior's own spread
        (far < dim) have stopped shrinking.
        """
        last: Expansion | None = None
        far, before, wary, searched = np.inf, self.posterior, False, False
        dim = sum(x.size for x in self.posterior.start().values())
        for _ in range(_MOST_STEPS):
            expansion = self._expand(fineness)
            point = self.point
            promised = -np.inf if last is None else float(last.at(point))
            gain = 0.0 if last is None else promised - last.exact
            slack = max(0.75 * abs(gain), 1 + 0.05 * far)
            least = min(promised - slack, last.exact) if last and searched else promised - slack
            if not (expansion.exact > least and np.isfinite(expansion.exact)):
                self.posterior, wary = before, True
                if last and last.can_be_damped:
                    self._move(last := last.damped(), rough=True)
                    far = last.distance(self.point)
                elif searched or far < _FAR * dim:
                    self.point = {node: (x + self.safe[node]) / 2 for node, x in point.items()}
                if searched := not searched and far >= _FAR * dim:
                    self._along_the_step(before)
                continue
            before = self.posterior
            guide = self._follow(expansion, searched or (wary and far > dim))
            cubic = 6 * abs(expansion.exact - promised) / max(far, 1) ** 1.5 if last else np.inf
            cubic = max(cubic, self.method.layout.cells.rows**-0.5)
            previous, far = far, expansion.distance(self.point)
            near = (
                far < 0.5
                or cubic * far < 0.01
                or (bool(self.posterior.effects) and far < 0.05 * dim)
                or (previous / 2 < far < dim)
            )
            if self.settled and near:
                if self.rough:
                    self._move(guide)
                return self.method.finish(expansion, self.point, fineness, self.probes)
            erred = abs(expansion.exact - promised) > 0.1 * abs(gain) if last else guide.is_damped
            last, self.safe, self.settled = guide, point, True
            if searched := erred and far >= _FAR * dim:
                self._along_the_step(before)
                far = expansion.distance(self.point)
        raise SearchFailed("the search for the mode did not settle")
