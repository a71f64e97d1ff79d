"""Where to start on a posterior with group effects that may have several modes."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
from numpy.random import Generator

from suffice.expr.nodes import ZERO, Expr
from suffice.expr.rewrites import substitute, transform
from suffice.inference.geometry.whitening import NoMode, flat_geometry
from suffice.inference.posterior import Posterior


def in_the_best_basin(posterior: Posterior, rng: Generator) -> Posterior:
    """Newton's method stays in the basin of its start, so search the model without its effects."""
    still: dict[Expr, Expr] = {node: ZERO for e in posterior.effects for node in e.nodes}
    likelihood, prior = transform([posterior.log_likelihood, posterior.log_prior], still.get)
    spreads = posterior.spreads
    free = tuple(unknown for unknown in posterior.unknowns if unknown.node not in spreads)
    held: dict[Expr, Expr] = {
        u.node: posterior.bindings.data(u.start, u.node.plate)
        for u in posterior.unknowns
        if u.node in spreads
    }
    likelihood, prior = transform([likelihood, prior], held.get)
    pooled = replace(
        posterior, log_likelihood=likelihood, log_prior=prior, unknowns=free, effects=()
    )
    if outer := posterior.outer:
        coordinates = substitute(substitute(outer.coordinates, still), held)
        pooled = replace(pooled, outer=replace(outer, coordinates=coordinates))
    with suppress(NoMode):
        if free and ((geometry := flat_geometry(pooled, rng)).rivals or len(geometry.modes) > 1):
            nodes = [unknown.node for unknown in free]
            best = geometry.evaluate(nodes, np.zeros((1, geometry.kernel.dim)))
            return replace(posterior, resumed=dict(zip(nodes, map(np.ravel, best), strict=True)))
    return posterior
