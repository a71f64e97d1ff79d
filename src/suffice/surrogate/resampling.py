"""Draws of the exact posterior, from those of a surrogate that is close but not certified.

With p coefficients and n rows, what no quadratic can explain has a variance of about p³ / n². So
past some width no surrogate passes. Each draw is then weighted by exp(exact - surrogate), over all
the rows, and repeated in its chain in proportion (Andral, Douc, Marival and Robert 2024).
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.random import Generator

from suffice.expr.arrays import Array
from suffice.inference.approximate import pareto_k
from suffice.inference.run import Sampled
from suffice.inference.target import RawDraws

MOST_SPREAD = 0.6  # The sd of the log weights, at which 70% of the draws are effective.
_MOST_PARETO_K = 0.5  # Up to here the weights have a variance.
_FEWEST_DRAWS = 400  # To judge those two by.


def resampled(
    errors: Callable[[Array], Array], sampled: Sampled, rng: Generator
) -> RawDraws | None:
    """`errors` gives exact - surrogate at raw draws. None, if the weights are too uneven."""
    draws = sampled.draws
    chains, count, _ = draws.points.shape
    if not sampled.settings.has_chains or chains * count < _FEWEST_DRAWS:
        return None
    first, *others = draws.points
    if not (logs := errors(first)).std() <= MOST_SPREAD:
        return None
    logs = np.r_[logs, errors(np.concatenate(others)) if others else []].reshape(chains, count)
    if not logs.std(axis=1).max() <= MOST_SPREAD:
        return None
    if pareto_k(logs.ravel()) > _MOST_PARETO_K:
        return None
    # Systematic resampling keeps each chain's order, so that R-hat and ESS still apply.
    ends = np.exp(logs - logs.max()).cumsum(axis=1)
    marks = (np.arange(count) + rng.random((chains, 1))) / count * ends[:, -1:]
    chosen = np.arange(chains)[:, None], np.array(list(map(np.searchsorted, ends, marks)))
    # The other statistics are those of the sampler's steps, and a divergence must not be lost.
    lp = (draws.stats["lp"] + logs - logs.mean())[chosen]
    return replace(draws, points=draws.points[chosen], stats=draws.stats | {"lp": lp})
