"""Levels that are drawn on demand, put at the nodes of a quadrature over their conditional.

Each point of the other parameters becomes several draws, one for each node. A function of a row,
times its level's `share` and summed over those, is its mean over the level's conditional.
"""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache
from typing import Any, cast

import numpy as np
from scipy.special import softmax

from suffice.analysis.evaluating.draws import Draws
from suffice.expr.arrays import Array
from suffice.expr.nodes import Expr, Gather, Param
from suffice.groups.marginal import at_nodes, rule
from suffice.groups.on_demand import Levels, OnDemand

_NODES = {1: 11, 2: 7}  # For each effect, by how many effects a row reads.


class Quadrature:
    """It stands in for a fit's `OnDemand`. A draw's node is the last of its values."""

    def __init__(self, source: OnDemand, read: Gather) -> None:
        """`read` must reach the level of every row."""
        assert isinstance(read.value, Param)
        self._source, self._read, size = source, read.value, len(source.nest.nodes)
        self._share = Param("the share of a node", read.value.plate)
        self.share, self.nodes = Gather(self._share, read.index), {*source.nodes, self._share}
        self._rule = rule(_NODES[size], size)
        self._at = lru_cache(16)(self._effects)

    def __len__(self) -> int:
        return len(self._rule[0])

    @staticmethod
    def serves(source: OnDemand) -> bool:
        return len(source.nest.nodes) in _NODES

    def of(self, draws: Draws) -> Draws:
        nodes = np.tile(np.arange(len(self)), len(draws))
        return replace(
            draws,
            values=np.c_[draws.values.repeat(len(self), axis=0), nodes],
            numbers=draws.numbers.repeat(len(self)),
            on_demand=cast(Any, self),
        )

    def _effects(self, levels: Levels, point: bytes) -> tuple[dict[Expr, Array], Array]:
        """Each effect, and each outermost level's shares, as nodes × levels."""
        nest, (nodes, logs) = self._source.nest, self._rule
        (given,), found = self._source.given(np.frombuffer(point)[None]), dict[Expr, Array]()
        if not nest.conditionals[0].is_gaussian:
            (own,), (anchors,) = levels.bound, levels.anchors
            effects, shares, _ = at_nodes(own, given, own.follow(given, anchors), nodes, logs)
            parts = np.split(effects, len(nest.nodes), axis=1)
            return dict(zip(nest.nodes, parts, strict=True)), shares
        given = np.tile(given, (len(nodes), 1))
        for own in reversed(levels.bound):  # A gaussian's are linear in standard normals.
            params = own.conditional.nodes
            z = nodes[:, [nest.nodes.index(node) for node in params]].repeat(own.shape[1], axis=1)
            drawn = own(own.conditional.drawing, given, 0 * z, z)
            found |= zip(params, np.split(drawn, len(params), axis=1), strict=True)
            given = np.hstack([given, drawn])
        return found, softmax(logs - np.sum(nodes**2, axis=1) / 2)[:, None]

    def gather(self, node: Param, positions: Array, values: Array, numbers: Array) -> Array:
        request = self._source.request(self._read if node is self._share else node, positions)
        points, nodes = values[:, :-1], values[:, -1].astype(np.intp)
        found = np.empty((len(values), len(positions)))
        for rows in np.split(np.arange(len(values)), np.flatnonzero(nodes[1:] == 0) + 1):
            effects, shares = self._at(request.levels, points[rows[0]].tobytes())
            if node is self._share:
                own = shares[nodes[rows]]
                found[rows] = own if own.shape[1] == 1 else own[:, request.places]
            else:
                chosen = {effect: x[nodes[rows]] for effect, x in effects.items()}
                found[rows] = request(chosen, points[rows])
        return found
