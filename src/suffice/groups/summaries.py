"""Means, sds and intervals of levels that are drawn on demand, mostly without drawing them.

Given one draw of the rest, a level has a centre and a spread, and about the shape that it has at
the posterior mean. Its posterior is the mixture of those. A shape is a skewness and a kurtosis,
whose quantiles follow from the series of Cornish and Fisher (1938).
"""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from scipy.special import ndtr, ndtri, softmax

from suffice.expr.arrays import Array
from suffice.expr.nodes import Expr, Param
from suffice.expr.separation import degree
from suffice.groups.marginal import at_nodes, rule
from suffice.groups.on_demand import OnDemand, Request
from suffice.threads import in_parallel

_FEW, _MANY = 24, 1_000  # Draws of the rest: at first, and for levels that those move much.
_MOVED = 0.05  # The share of a level's variance that counts as much.
_NODES = {1: 21, 2: 9}
_AT_ONCE = 2**18
_MOST_SKEWED = 1.0  # Past this the quantiles need draws.

# What to add to some of the elements, by their places among those asked for, at rows of values.
type Plus = Callable[[Array, Array], Array | float]


def _split(source: OnDemand, k: int, effects: Array) -> dict[Expr, Array]:
    nodes = source.nest.groupings[k].nodes
    return dict(zip(nodes, np.split(effects, len(nodes), axis=-1), strict=True))


def _centre_and_variance(source: OnDemand, request: Request, values: Array) -> tuple[Array, Array]:
    """Each is rows of values × elements."""
    given, bound = source.given(values), request.levels.bound
    if not bound[0].conditional.is_gaussian:
        placed = bound[0].follow(given, request.levels.anchors[0])
        points = [placed.centre, *(placed.centre + placed.columns.swapaxes(0, 1))]
        found = [_split(source, 0, x.reshape(len(values), -1)) for x in points]
    else:
        found = []
        for unit in None, *source.nest.nodes:
            known, effects = given, dict[Expr, Array]()
            for k, own in reversed(list(enumerate(bound))):
                z = np.repeat(
                    [1.0 * (node is unit) for node in own.conditional.nodes], own.shape[1]
                )
                drawn = own(own.conditional.drawing, known, 0 * z, z)
                known, effects = np.hstack([known, drawn]), effects | _split(source, k, drawn)
            found.append(effects)
    centre, *others = (request(effects, values) for effects in found)
    return centre, np.asarray(sum((x - centre) ** 2 for x in others))


def _shape(source: OnDemand, request: Request) -> Sequence[Array]:
    """The mean, variance, skewness and excess kurtosis of (level - centre) / spread."""
    own, values = request.levels.bound[0], source.centre
    if own.conditional.is_gaussian:
        return list(np.array([0.0, 1.0, 0.0, 0.0]))
    (given,), (anchors,) = source.given(values), request.levels.anchors
    nodes = rule(_NODES[own.shape[0]], own.shape[0])
    effects, shares, _ = at_nodes(own, given, own.place(given, anchors), *nodes)
    centre, variance = _centre_and_variance(source, request, values)
    z = (request(_split(source, 0, effects), values) - centre) / np.sqrt(variance)
    shares = shares[:, request.places]
    gaps = z - (mean := np.sum(shares * z, axis=0))
    second, third, fourth = (
        np.sum(shares := shares * gaps ** (1 + (not k)), axis=0) for k in range(3)
    )
    return mean, second, third / second**1.5, fourth / second**2 - 3


def _series(z: Array, skewness: Array, kurtosis: Array) -> Array:
    """The standardised quantile where a normal has z."""
    bend = kurtosis * (z**3 - 3 * z) / 24 - skewness**2 * (2 * z**3 - 5 * z) / 36
    return np.asarray(z + skewness * (z * z - 1) / 6 + bend)


def _of_mixture(
    ends: Array, shares: Array, means: Array, sds: Array, skewness: Array, kurtosis: Array
) -> Array:
    """Its quantiles, by Newton's method from near them. The series is turned around."""
    for _ in range(3):
        x = ((ends[:, None] - means) / sds).clip(-4, 4)
        z = 2 * x - _series(x, skewness, kurtosis) + skewness**2 * x * (x * x - 1) / 18
        density = np.mean(np.exp(-z * z / 2) / sds, axis=1) / math.sqrt(math.tau)
        ends = ends - (ndtr(z).mean(axis=1) - shares) / density
    return ends


def _summarise(
    source: OnDemand,
    node: Param,
    positions: Array,
    values: Array,
    prob: float,
    exp: bool,
    added: Array | float,
) -> Array:
    """elements × (mean, sd, lower, upper, how much the draws of the rest decide, skewness)"""
    request = source.prepare(node, positions)
    offset, width, skewness, kurtosis = _shape(source, request)
    centres, variances = _centre_and_variance(source, request, values)
    sds = np.sqrt(variances)
    means, sds = centres + added + offset * sds, np.sqrt(width) * sds
    mean, within = means.mean(axis=0), np.mean(sds * sds, axis=0)
    sd, shares = np.sqrt(within + means.var(axis=0)), (1 + prob * np.array([[-1], [1]])) / 2
    ends = mean + sd * _series(ndtri(shares), skewness, kurtosis)
    if len(values) > _FEW:
        ends = _of_mixture(ends, shares, means, sds, skewness, kurtosis)
    moved = np.maximum(1 - within / sd**2, sds.std(axis=0) / sd / 2)
    if exp:  # By nodes for a standard normal, carried through the series.
        nodes, weights = rule(7, 1)
        standard = _series(nodes, skewness, kurtosis)
        weights = softmax(weights - nodes[:, 0] ** 2 / 2)
        first, second = np.zeros((2, len(mean)))
        for z, weight in zip(standard, weights, strict=True):
            ratios = np.expm1(means - mean + sds * z)
            first = first + weight * ratios.mean(axis=0)
            second = second + weight * np.mean(ratios**2, axis=0)
        mean, sd, ends = (
            np.exp(mean) * (1 + first),
            np.exp(mean) * np.sqrt(second - first**2),
            np.exp(ends),
        )
    return np.stack([mean, sd, *ends, moved, skewness + 0 * mean], axis=1)


def _evenly(values: Array, count: int) -> Array:
    return values[np.linspace(0, len(values) - 1, min(count, len(values))).astype(int)]


def _in_runs(chosen: Array, draws: int) -> list[Array]:
    return [x for x in np.array_split(chosen, len(chosen) * draws // _AT_ONCE + 1) if len(x)]


def summarise_levels(
    source: OnDemand,
    node: Param,
    positions: Array,
    prob: float,
    exp: bool,
    of_draws: Callable[[Array], Array],
    plus: Plus,
) -> Array:
    """elements × (mean, sd, lower, upper). `of_draws` gives the same from elements × draws."""
    nest, order = source.nest, source.in_order(node, positions)
    table, first = np.full((len(positions), 6), np.nan), nest.conditionals[0]

    def fill(values: Array, chosen: Array) -> None:
        added = plus(values, chosen)
        table[chosen] = _summarise(source, node, positions[chosen], values, prob, exp, added)

    linear = degree(source.prepare(node, positions[:1]).value, nest.nodes) <= 1
    if linear and (first.is_gaussian or len(first.nodes) in _NODES):
        few, many = _evenly(source.values, _FEW), _evenly(source.values, _MANY)
        list(
            in_parallel(
                partial(fill, few + (source.centre - few.mean(axis=0))), _in_runs(order, _FEW)
            )
        )
        list(in_parallel(partial(fill, many), _in_runs(order[~(table[order, 4] < _MOVED)], _MANY)))
    for chosen in _in_runs(
        order[~(np.abs(table[order, 5]) < _MOST_SKEWED)], len(source.values) // 8
    ):
        drawn = (source.draws(node, positions[chosen]) + plus(source.values, chosen)).T
        table[chosen, :4] = of_draws(np.exp(drawn) if exp else drawn)
    return table[:, :4]
