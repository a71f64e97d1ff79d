"""Density, distribution and quantile functions for JAX, accurate far into the tails.

The names and the conventions at the edges are R's. Every function broadcasts, works under `jit`
and `vmap`, and can be differentiated to any order. An invalid argument gives NaN.
"""

from suffice.dist._binomial import dbinom, pbinom, qbinom
from suffice.dist._gamma import dgamma, pgamma, qgamma
from suffice.dist._negative_binomial import dnbinom, pnbinom, qnbinom
from suffice.dist._normal import dnorm, pnorm, qnorm
from suffice.dist._poisson import dpois, ppois, qpois
from suffice.dist._sufficient import (
    sufficient_gamma,
    sufficient_multi_normal,
    sufficient_normal,
    sufficient_poisson,
)

__all__ = [
    "dbinom",
    "dgamma",
    "dnbinom",
    "dnorm",
    "dpois",
    "pbinom",
    "pgamma",
    "pnbinom",
    "pnorm",
    "ppois",
    "qbinom",
    "qgamma",
    "qnbinom",
    "qnorm",
    "qpois",
    "sufficient_gamma",
    "sufficient_multi_normal",
    "sufficient_normal",
    "sufficient_poisson",
]
