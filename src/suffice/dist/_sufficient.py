"""The log-likelihood of many rows that share their parameters, from a few sums over them."""

import math
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import solve_triangular

from suffice.dist._arguments import Values, as_widest_floats, as_widest_unbroadcast
from suffice.dist._arithmetic import SQRT_TWO_PI, divide, first_of
from suffice.dist._derivatives import Elementwise


def sufficient_poisson(lam: Values, *, n: Values, total: Values, sum_lgamma: Values) -> Array:
    """The sum of `dpois(y, lam, log=True)` over n rows.

    `total` is Σ y, and `sum_lgamma` is Σ lgamma(y + 1).
    """
    return _poisson(*as_widest_floats(lam=lam, n=n, total=total, sum_lgamma=sum_lgamma))


def sufficient_normal(
    mu: Values, sigma: Values, *, n: Values, mean: Values, centred_squares: Values
) -> Array:
    """The sum of `dnorm(y, mu, sigma, log=True)` over n rows.

    `mean` is the rows' mean, and `centred_squares` is Σ (y - mean)². From a raw sum of squares that
    is Σ y² - n mean², which loses 2 log₁₀(|mean| / sd) digits: centre the rows first if you can.
    """
    return _normal(
        *as_widest_floats(mu=mu, sigma=sigma, n=n, mean=mean, centred_squares=centred_squares)
    )


def sufficient_multi_normal(
    mu: Values, cholesky: Values, *, n: Values, mean: Values, centred_products: Values
) -> Array:
    """The sum of the multivariate normal log densities of n rows.

    `cholesky` is the lower factor of the covariance, `mean` is the rows' mean, and
    `centred_products` is Σ (y - mean)(y - mean)ᵀ. Axes before a vector's or a matrix's broadcast.
    """
    given = {"mu": mu, "cholesky": cholesky, "n": n, "mean": mean, "products": centred_products}
    density: Array = _multi_normal(*as_widest_unbroadcast(**given))
    return density


def sufficient_gamma(
    shape: Values, rate: Values, *, n: Values, total: Values, sum_log: Values
) -> Array:
    """The sum of `dgamma(y, shape, rate, log=True)` over n rows.

    `total` is Σ y, and `sum_log` is Σ log y.
    """
    return _gamma(*as_widest_floats(shape=shape, rate=rate, n=n, total=total, sum_log=sum_log))


@Elementwise
def _poisson(lam: Array, n: Array, total: Array, sum_lgamma: Array) -> Array:
    return first_of(
        (~((lam >= 0) & (n >= 0) & (total >= 0)), jnp.nan),
        (n == 0, 0),
        ((lam == jnp.inf) | ((lam == 0) & (total > 0)), -jnp.inf),
        otherwise=jnp.where(lam == 0, 0, total * jnp.log(lam)) - n * lam - sum_lgamma,
    )


@Elementwise
def _normal(mu: Array, sigma: Array, n: Array, mean: Array, centred_squares: Array) -> Array:
    z = divide(mean - mu, sigma)
    spread = divide(divide(centred_squares, sigma), sigma)
    return first_of(
        (jnp.isnan(mu) | ~((sigma >= 0) & (n >= 0)), jnp.nan),
        (n == 0, 0),  # The mean of no rows may well be NaN.
        (jnp.isnan(mean) | ~(centred_squares >= 0), jnp.nan),
        ((sigma == 0) & (mean == mu) & (centred_squares == 0), jnp.inf),
        ((sigma == 0) | (sigma == jnp.inf) | jnp.isinf(z), -jnp.inf),
        otherwise=-n * (jnp.log(sigma) + math.log(SQRT_TWO_PI) + 0.5 * z * z) - 0.5 * spread,
    )


@jax.jit
@partial(jnp.vectorize, signature="(k),(k,k),(),(k),(k,k)->()")
def _multi_normal(mu: Array, cholesky: Array, n: Array, mean: Array, products: Array) -> Array:
    gap = jnp.where(n == 0, 0, mean - mu)  # The mean of no rows may well be NaN.
    inverse = solve_triangular(cholesky, jnp.eye(len(mu), dtype=mu.dtype), lower=True)
    squares = n * jnp.sum((inverse @ gap) ** 2) + jnp.sum(inverse @ products * inverse)
    normaliser = jnp.sum(jnp.log(cholesky.diagonal() * SQRT_TWO_PI))
    return jnp.where(n >= 0, -n * normaliser - squares / 2, jnp.nan)


@Elementwise
def _gamma(shape: Array, rate: Array, n: Array, total: Array, sum_log: Array) -> Array:
    # A row at 0 makes sum_log infinite, and is harmless to an exponential.
    powers = jnp.where((shape == 1) & jnp.isinf(sum_log), 0, (shape - 1) * sum_log)
    return first_of(
        (~((shape >= 0) & (rate >= 0) & (rate < jnp.inf) & (n >= 0) & (total >= 0)), jnp.nan),
        (n == 0, 0),
        ((shape == 0) | (shape == jnp.inf) | (rate == 0), -jnp.inf),
        otherwise=n * (shape * jnp.log(rate) - lax.lgamma(shape)) + powers - rate * total,
    )
