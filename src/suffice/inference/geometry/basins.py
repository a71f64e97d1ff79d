"""Where to start on a posterior with group effects that may have several modes."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
from numpy.random import Generator

from suffice.inference.geometry.whitening import NoMode, flat_geometry
from suffice.inference.posterior import Posterior


def in_the_best_basin(posterior: Posterior, rng: Generator) -> Posterior:
    """Newton's method stays in the basin of its start, so search the model without its effects."""
    pooled = posterior.pooled()
    free = pooled.unknowns
    with suppress(NoMode):
        if free and ((geometry := flat_geometry(pooled, rng)).rivals or len(geometry.modes) > 1):
            nodes = [unknown.node for unknown in free]
            best = geometry.evaluate(nodes, np.zeros((1, geometry.kernel.dim)))
            return replace(posterior, resumed=dict(zip(nodes, map(np.ravel, best), strict=True)))
    return posterior
