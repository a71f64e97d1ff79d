"""Levels that are drawn on demand, put at the nodes of a quadrature over their conditional.

Each point of the other parameters becomes several draws, one for each node. A function of a row,
times its level's `share` and summed over those, is its mean over the level's conditional.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, cast

import numpy as np
from scipy.special import softmax

from suffice.analysis.evaluating.draws import Draws
from suffice.collapsing.keys import is_op
from suffice.expr import functions as f
from suffice.expr.arrays import Array
from suffice.expr.nodes import ROWS, Expr, Gather, Param, Text, params_of, walk
from suffice.groups.marginal import at_nodes, rule
from suffice.groups.on_demand import Levels, OnDemand
from suffice.model.model import Model

_NODES = {1: 11, 2: 7}  # For each effect, by how many effects a row reads.


class Quadrature:
    """It stands in for a fit's `OnDemand`. A draw's node is the last of its values."""

    def __init__(self, source: OnDemand, node: Param, index: Expr, levels: int) -> None:
        """Every row reads the `node` at its `index`."""
        self._source, self.node, self.index, size = source, node, index, len(source.nest.nodes)
        self._share = Param("the share of a node", node.plate)
        # A row of a new level is the same at every node, so any level's shares will do.
        self.share = Gather(self._share, f.minimum(index, levels - 1))
        self.nodes = {*source.nodes, self._share}
        self._rule = rule(_NODES[size], size)
        self._at = lru_cache(16)(self._effects)

    def __len__(self) -> int:
        return len(self._rule[0])

    @classmethod
    def over(cls, exprs: Sequence[Expr], model: Model, draws: Draws) -> Quadrature | None:
        """If these read levels that are drawn on demand, with few enough effects for a row."""
        source = draws.on_demand
        if source is None or draws.classes or len(source.nest.nodes) not in _NODES:
            return None

        def has_reference(index: Expr) -> bool:
            name = index.args[0] if is_op(index, "position") else None
            return isinstance(name, Text) and any(a.contrast for a in model.plates[name.value].axes)

        # A program may gather from a function of the levels, as in (centre + spread * z)[k].
        for read in (n for n in walk(exprs) if isinstance(n, Gather) and n.plate == ROWS):
            for node in params_of(read.value):
                is_own = node in source.nodes and node.plate == read.value.plate
                if is_own and not has_reference(read.index):
                    return cls(source, node, read.index, draws.sizes[node.plate])
        return None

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
        request = self._source.request(self.node if node is self._share else node, positions)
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
