"""The geometry of a posterior with group effects, which has no usable joint mode in its sds.

Two steps take turns: Newton's method on everything else, given the hyperparameters; then the
hyperparameters that do best with the rest spread about that point (a variational EM).
"""

from functools import partial

import numpy as np
from numpy.random import Generator

from suffice.expr import functions as f
from suffice.expr import triangles
from suffice.expr.arrays import Array
from suffice.expr.curvature import Curvature
from suffice.expr.nodes import Expr, Sum
from suffice.expr.rewrites import substitute
from suffice.expr.separation import without_constants
from suffice.expr.vectors import with_vectors
from suffice.inference import mode
from suffice.inference.geometry.basins import in_the_best_basin
from suffice.inference.geometry.chained import Chained
from suffice.inference.geometry.elimination import Elimination, Fixed, Partition
from suffice.inference.geometry.recentring import Recentring
from suffice.inference.geometry.whitening import (
    Geometry,
    impossible,
    runaway,
    starting,
)
from suffice.inference.posterior import Effects, Posterior

_FEW_LEVELS = 48
# Sparse crossing with a finer grouping can leave many ridges, which only a rotation finds.
_FEW_COARSE_EFFECTS = 300
_ROUNDS = 15
_NEWTON_STEPS = 60
_REACH = 3  # Of a step, in scales. Further out a share can reach 0, and have no curvature left.


def _rotatable(effects: Effects) -> bool:
    return effects.log_prior is None and not any(x.plate for row in effects.factor for x in row)


class _Search:
    def __init__(self, posterior: Posterior) -> None:
        self.bindings = posterior.bindings.copy()
        sizes = self.bindings.sizes
        spreads = posterior.spreads
        # Scales such as sigma would be biased at the joint mode, so they count as hyperparameters.
        self.hyper = [
            u for u in posterior.unknowns if u.node in spreads or (u.bounded and not u.node.plate)
        ]
        nodes = {unknown.node for unknown in self.hyper}
        fixed = [unknown for unknown in posterior.unknowns if unknown.node not in nodes]
        effects = sorted(posterior.effects, key=lambda e: sizes[e.plate])
        few = self.few = [
            e
            for e in effects
            if e.tied == "by rows"
            or (
                _rotatable(e)
                and (
                    sizes[e.plate] <= _FEW_LEVELS
                    or (
                        e.plate != effects[-1].plate
                        and sizes[e.plate] * len(e.nodes) <= _FEW_COARSE_EFFECTS
                    )
                )
            )
        ]
        self.fixed = [unknown.node for unknown in fixed]
        self.chain: list[Effects | None] = [
            *few,
            *([None] if fixed else []),
            *(e for e in effects if e not in few),
        ]
        params = [
            *(u.node for u in self.hyper),
            *(n for e in self.chain for n in (e.nodes if e else self.fixed)),
        ]
        self.density = posterior.log_density
        density = without_constants(self.density)
        self.spans = self.bindings.spans(params)
        self.derivatives: Chained | Curvature
        if posterior.outer:
            self.derivatives = Chained(posterior, params)
        else:
            (joined,), vectors = with_vectors([density], params, own := self.bindings.copy())
            self.derivatives = Curvature(joined, vectors, own)
        self.objective = density + f.add_all(
            Sum(f.add_all(-0.5 * w * w for w in triangles.solve(e.factor, e.nodes)), e.plate)
            for e in effects
        )
        (self.density,), self._joined = with_vectors([self.density], self.fixed, self.bindings)
        starts = posterior.start()
        self.x = np.concatenate([starts[param] for param in params])
        self._scales = np.full(len(self.x), np.inf)
        for unknown in fixed:
            self._scales[self.spans[unknown.node]] = unknown.scale

    def _known(self, x: Array) -> dict[Expr, Array]:
        return {param: x[span] for param, span in self.spans.items()}

    def value(self, x: Array) -> float:
        return float(self.bindings.evaluate(self.objective, self._known(x))[0])

    def _block(self, effects: Effects | None) -> Partition:
        nodes, spans = effects.nodes if effects else self.fixed, self.spans
        span = slice(spans[nodes[0]].start, spans[nodes[-1]].stop)
        if effects is None:
            return Partition(span)
        factor = np.zeros((self.bindings.sizes[effects.plate], len(nodes), len(nodes)))
        for a, row in enumerate(effects.factor):
            for b, entry in enumerate(self.bindings.evaluate_all(row, self._known(self.x))):
                factor[:, a, b] = entry
        return Partition(span, factor, sparse=effects not in self.few, alike=_rotatable(effects))

    def recentre(self) -> tuple[Recentring, float]:
        gradient, hessian = self.derivatives(self.x)
        if not (np.isfinite(gradient).all() and np.isfinite(hessian.sum())):
            raise impossible()
        elimination = Elimination([self._block(e) for e in self.chain], self.x, gradient, -hessian)
        change = Recentring(self.bindings.copy(), self.x.copy(), self.spans)
        for unknown in self.hyper:
            change.keep(unknown.node)
        for effects, conditional in zip(self.chain, elimination.conditionals, strict=True):
            if isinstance(conditional, Fixed):
                change.fixed([self.fixed, self._joined], conditional)
            elif effects is not None:
                change.varying(effects, conditional)
        return change, elimination.gain

    def centre(self, change: Recentring, hyper: Array) -> Array:
        """Where z = 0 leads, which is Newton's step."""
        x = np.r_[hyper, self.x[len(hyper) :]]
        known = self._known(x) | {
            z: np.zeros(change.bindings.sizes[z.plate]) for z in change.params
        }
        exprs = [change.values.get(param, param) for param in self.spans]
        return np.concatenate(change.bindings.evaluate_all(exprs, known))

    def move(self, goal: Array) -> float:
        """Toward the goal. It gives what that gained."""
        value, reach = self.value(self.x), np.max(np.abs(goal - self.x) / self._scales)
        for length in 0.4 ** np.arange(30) / max(reach / _REACH, 1):
            if (gain := self.value(tried := self.x + length * (goal - self.x)) - value) > 0:
                self.x = tried
                return gain
        return 0.0

    def settle(self, hyper: Array) -> Recentring:
        for _ in range(_NEWTON_STEPS):
            change, gain = self.recentre()
            if gain < 0.3 + 1e-3 * len(self.x):
                break
            # Among kinks, the slope never vanishes.
            if self.move(self.centre(change, hyper)) <= (0.01 if gain < len(self.x) else 0):
                break
        return change


def multilevel_geometry(posterior: Posterior, rng: Generator) -> Geometry:
    if not posterior.unimodal:
        posterior = in_the_best_basin(posterior, rng)
    search = _Search(posterior)
    start, scale, labels = starting(posterior, search.hyper)
    count = len(start)
    signs = rng.choice([-1.0, 1.0], len(search.x) - count)
    peak = mode.Mode(start, np.diag(0.1 * scale), 0.0)
    for _ in range(_ROUNDS):
        change = search.settle(peak.point)
        density = substitute(search.density + change.density, change.values)
        geometry = Geometry(
            density, [u.node for u in search.hyper], change.params, change.bindings, change.values
        )

        def spread(
            points: Array, reach: float = 1.0, geometry: Geometry = geometry
        ) -> tuple[Array, Array]:
            points = points.reshape(-1, count) if count else np.zeros((1, 0))
            both = [
                geometry.kernel(np.c_[points, np.tile(z, (len(points), 1))])
                for z in (reach * signs, -reach * signs)
            ]
            return (both[0][0] + both[1][0]) / 2, (both[0][1] + both[1][1])[:, :count] / 2

        # Effects with little data can leave the support, or overflow, one sd out.
        centre = spread(peak.point, 0.0)[0][0]
        reach = next(
            (r for r in (1.0, 0.3, 0.1) if spread(peak.point, r)[0][0] > centre - 20 * len(signs)),
            0.0,
        )
        if not count:
            peak = mode.Mode(start, np.zeros((0, 0)), spread(start, reach)[0][0])
            break
        previous = peak
        peak = mode.newton(partial(spread, reach=reach), peak.point, peak.matrix, limit=8)
        if not np.abs((peak.point - start) / scale).max() < 30:
            raise runaway(labels, np.abs(peak.point - start) / scale)
        if np.abs(peak.point - previous.point).max() < 0.02 or peak.distance(previous.point) < 0.5:
            break
        goal = search.centre(change, peak.point)
        search.x[:count] = peak.point
        search.move(goal)
    geometry.modes = [peak]
    geometry.kernel.whiten(peak.point, peak.matrix)
    return geometry
