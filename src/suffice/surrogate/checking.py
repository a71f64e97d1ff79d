"""Compare a surrogate with the exact likelihood of all the rows, at its posterior's own draws."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from suffice.expr import functions as f
from suffice.expr.arrays import Array
from suffice.expr.derivatives import differentiable, gradient
from suffice.expr.nodes import Param
from suffice.expr.rewrites import transform
from suffice.inference.geometry.whitening import Geometry
from suffice.inference.posterior import Posterior
from suffice.inference.run import Sampled
from suffice.surrogate.certificate import MOST_DEVIATION, MOST_ERROR
from suffice.surrogate.expansion import Expansion, Method, Point
from suffice.surrogate.search import coordinates_of, locate

RANDOM_DRAWS = 64
_MOST_EXTREMES = 400
_FEW_EFFECTS = 200  # So few may well pass as a whole, which is the stricter test.
_VALUES = 2**18  # Draws × the largest plate, at one time.
_REASON = "checked the surrogate against the exact likelihood"


@dataclass(frozen=True, slots=True)
class Verdict:
    error: float
    worst: float  # The largest deviation at any draw checked.
    draws: int

    @property
    def passed(self) -> bool:
        return self.error <= MOST_ERROR and self.worst <= MOST_DEVIATION

    @classmethod
    def of(cls, errors: Array, count: int = RANDOM_DRAWS) -> "Verdict":
        """From exact - surrogate at the draws that `choose` gave, of which `count` are random."""
        random = errors[:count]
        worst = np.abs(errors - np.median(random)).max()
        return cls(float(random.std(ddof=1)), float(worst), len(errors))


def choose(posterior: Posterior, geometry: Geometry, draws: Array, rng: Generator) -> Array:
    """Random draws, then the most extreme of each coefficient."""
    draws = draws.reshape(-1, draws.shape[-1])
    random = draws[rng.permutation(len(draws))[:RANDOM_DRAWS]]
    lacking = rng.standard_normal((RANDOM_DRAWS - len(random), draws.shape[1]))
    nodes = [v.node for v in posterior.variables if v.node not in posterior.per_level]
    shared = [posterior.natural[node] for node in nodes or [posterior.variables[0].node]]
    values = geometry.constrain(shared, draws, overwrite=False)
    ends = np.c_[values.argmin(axis=0), values.argmax(axis=0)]
    # The numeric terms, which the surrogate approximates, come before the levels of factors.
    scalars = np.repeat(
        [e.plate is None for e in shared], [geometry.bindings.sizes[e.plate] for e in shared]
    )
    extremes = list(dict.fromkeys(np.r_[ends[scalars], ends[~scalars]].ravel()))[:_MOST_EXTREMES]
    return np.concatenate([random, lacking, draws[extremes]])


def errors_at(
    method: Method, expansion: Expansion, sampled: Sampled, reason: str, draws: Array
) -> Array:
    points = locate(method, sampled.posterior, sampled.geometry, draws)
    return np.asarray(method.values(points, reason) - expansion.at(points))


def _by_block(
    method: Method,
    expansion: Expansion,
    posterior: Posterior,
    geometry: Geometry,
    draws: Array,
    points: Point,
) -> Verdict:
    """With group effects the total error grows with the levels, though none of them is harmed.

    So each block of the whitened coordinates is judged by the error's gradient in it, whose root
    mean square bounds the error's sd given the other blocks (the Gaussian Poincaré inequality).
    """
    nodes = list(method.coordinates)
    own = expansion.bindings()
    exact = method.gradients(points, _REASON)
    ours = gradient(differentiable([expansion.log_likelihood(own)])[0], nodes)
    gaps = {node: Param(f"the error's slope in {node.name}", node.plate) for node in nodes}
    values = transform(coordinates_of(method, posterior), geometry.values.get)
    pulled = f.add_all(
        f.summed_over(gap * value, gap.plate)
        for gap, value in zip(gaps.values(), values, strict=True)
    )
    whitened = gradient(differentiable([pulled])[0], [*geometry.dense, *geometry.others])
    grouped = {effects.plate for effects in posterior.effects}
    squares, step = [], max(_VALUES // max(geometry.bindings.sizes.values()), 1)
    for some in (slice(start, start + step) for start in range(0, len(draws), step)):
        slopes = own.evaluate_all(ours, {node: x[some] for node, x in points.items()})
        given = {gaps[n]: exact[n][some] - slope for n, slope in zip(nodes, slopes, strict=True)}
        count, split = len(draws[some]), len(geometry.dense)
        parts = [
            np.broadcast_to(x, (count, x.shape[-1]))
            for x in geometry.evaluate(whitened, draws[some], given)
        ]
        dense = np.hstack([np.zeros((count, 0)), *parts[:split]]) @ geometry.kernel.matrix
        blocks: dict[str | None, Array] = {None: np.sum(dense**2, axis=1, keepdims=True)}
        for param, x in zip(geometry.others, parts[split:], strict=True):
            plate = param.plate if param.plate in grouped else None
            blocks[plate] = blocks.get(plate, 0) + (
                x**2 if plate else np.sum(x**2, axis=1, keepdims=True)
            )
        squares += list(np.hstack(list(blocks.values())))
    error = np.sqrt(np.mean(squares[:RANDOM_DRAWS], axis=0).max())
    return Verdict(float(error), float(np.sqrt(np.max(squares))), len(draws))


def check(method: Method, expansion: Expansion, sampled: Sampled, rng: Generator) -> Verdict:
    posterior, geometry = sampled.posterior, sampled.geometry
    chosen = choose(posterior, geometry, sampled.draws.points, rng)
    if sum(posterior.bindings.sizes[e.plate] for e in posterior.effects) <= _FEW_EFFECTS:
        verdict = Verdict.of(errors_at(method, expansion, sampled, _REASON, chosen))
        if verdict.passed or all(effects.tied for effects in posterior.effects):
            return verdict
    points = locate(method, posterior, geometry, chosen)
    return _by_block(method, expansion, posterior, geometry, chosen, points)
