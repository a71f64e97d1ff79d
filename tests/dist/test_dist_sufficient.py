"""Each sufficient density equals the sum of its rows' log densities."""

import math

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

from suffice import dist

quick = settings(max_examples=30, deadline=None, derandomize=True, database=None)
positive = st.floats(0.01, 100)


def assert_is_sum(got, by_row):
    # The algebra is exact, so only rounding of the terms, up to 1e4 a row, separates the two.
    assert float(got) == pytest.approx(math.fsum(by_row), rel=1e-12, abs=1e-11 * len(by_row))


@quick
@given(st.lists(st.integers(0, 500), max_size=30), positive)
def test_poisson(rows, lam):
    y = np.array(rows, float)
    sums = {"n": len(y), "total": y.sum(), "sum_lgamma": special.gammaln(y + 1).sum()}
    assert_is_sum(dist.sufficient_poisson(lam, **sums), stats.poisson.logpmf(y, lam))


@quick
@given(st.lists(st.floats(-50, 50), min_size=1, max_size=30), st.floats(-50, 50), positive)
def test_normal(rows, mu, sigma):
    y = np.array(rows)
    sums = {"n": len(y), "mean": y.mean(), "centred_squares": len(y) * y.var()}
    assert_is_sum(dist.sufficient_normal(mu, sigma, **sums), stats.norm.logpdf(y, mu, sigma))


@quick
@given(st.lists(positive, max_size=30), positive, positive)
def test_gamma(rows, shape, rate):
    y = np.array(rows)
    sums = {"n": len(y), "total": y.sum(), "sum_log": np.log(y).sum()}
    by_row = stats.gamma.logpdf(y, shape, scale=1 / rate)
    assert_is_sum(dist.sufficient_gamma(shape, rate, **sums), by_row)


def test_normal_far_from_zero():
    y = 1e9 + np.array([-1.0, 0.5, 2, 0.5])
    got = dist.sufficient_normal(1e9, 1.5, n=4, mean=y.mean(), centred_squares=4 * y.var())
    assert_is_sum(got, stats.norm.logpdf(y, 1e9, 1.5))


def test_scores():
    poisson = jax.grad(lambda lam: dist.sufficient_poisson(lam, n=4, total=10, sum_lgamma=3))
    normal = jax.grad(lambda *a: dist.sufficient_normal(*a, n=4, mean=3, centred_squares=8), (0, 1))
    gamma = jax.grad(lambda *a: dist.sufficient_gamma(*a, n=4, total=10, sum_log=3), (0, 1))
    assert poisson(2.0) == 1
    np.testing.assert_allclose(normal(1.0, 2.0), [2, 1], rtol=1e-14)
    by_shape = 4 * (math.log(2) - special.digamma(3)) + 3
    np.testing.assert_allclose(gamma(3.0, 2.0), [by_shape, -4], rtol=1e-13)


def test_edges():
    def zeros(lam):
        return dist.sufficient_poisson(lam, n=4, total=0, sum_lgamma=0)

    assert jax.value_and_grad(zeros)(0.0) == (0, -4)
    assert dist.sufficient_poisson(0, n=4, total=1, sum_lgamma=0) == -np.inf
    assert dist.sufficient_normal(0, 1, n=0, mean=np.nan, centred_squares=0) == 0
    assert np.isnan(zeros(-1))
    assert np.isnan(dist.sufficient_normal(0, -1, n=2, mean=0, centred_squares=1))
    assert np.isnan(dist.sufficient_normal(0, 1, n=2, mean=0, centred_squares=-1))
    assert np.isnan(dist.sufficient_gamma(-1, 1, n=2, total=1, sum_log=0))


def test_multi_normal(rng):
    root, mu = np.tril(rng.uniform(0.5, 1, (3, 3))), rng.normal(size=3)
    groups = rng.normal(size=(2, 40, 3))
    got = dist.sufficient_multi_normal(
        mu,
        root,
        n=40,
        mean=groups.mean(axis=1),
        centred_products=[39 * np.cov(y.T) for y in groups],
    )
    for own, y in zip(got, groups, strict=True):
        assert_is_sum(own, stats.multivariate_normal(mu, root @ root.T).logpdf(y))
    empty = {"n": 0, "mean": np.full(3, np.nan), "centred_products": np.zeros((3, 3))}
    assert dist.sufficient_multi_normal(mu, root, **empty) == 0
