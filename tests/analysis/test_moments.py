"""Means and variances, truncated or not, against sums and integrals of SciPy's densities."""

from functools import cache

import numpy as np
import pytest
from families.oracles import asym_laplace, skew_normal, tweedie, with_ends
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

from suffice.expr.arrays import Bindings
from suffice.expr.nodes import const
from suffice.families import registry as _registry
from suffice.families.distribution import Values
from suffice.families.truncation import Truncated

INF = np.inf


def family(name, **arguments):
    return _registry.FAMILIES[name].build(**{k: const(v) for k, v in arguments.items()})


def moments(distribution):
    return [Bindings().evaluate(e).item() for e in (distribution.mean(), distribution.variance())]


def with_zeros(chance, law, hurdle):
    scale = (1 - chance) / (law.sf(0) if hurdle else 1)
    return lambda k: chance * (k == 0) + scale * law.pmf(k) * ((k > 0) | (not hurdle))


NEGATIVE = stats.nbinom(2, 2 / 6)
COUNTS = {
    "poisson": ({"mu": 4}, stats.poisson(4).pmf),
    "negbinomial": ({"mu": 4, "shape": 2}, NEGATIVE.pmf),
    "binomial": ({"mu": 0.4, "trials": 9}, stats.binom(9, 0.4).pmf),
    "beta_binomial": ({"mu": 0.4, "phi": 5, "trials": 9}, stats.betabinom(9, 2, 3).pmf),
    "zero_inflated_poisson": ({"mu": 4, "zi": 0.3}, with_zeros(0.3, stats.poisson(4), False)),
    "hurdle_negbinomial": ({"mu": 4, "shape": 2, "hu": 0.3}, with_zeros(0.3, NEGATIVE, True)),
}


@pytest.mark.parametrize("name", COUNTS)
@pytest.mark.parametrize("low, high", [(1, INF), (-INF, 5), (0, 1), (2.5, 7)])
def test_truncated_counts(name, low, high):
    arguments, mass = COUNTS[name]
    k = np.arange(max(np.ceil(low), 0), min(high, 400) + 1)
    mean = np.average(k, weights=mass(k))
    found = moments(Truncated(family(name, **arguments), const(low), const(high)))
    assert_allclose(found, [mean, np.average((k - mean) ** 2, weights=mass(k))], rtol=1e-9)


def integrated(density, low, high, masses=()):
    mass, first, second = (
        integrate.quad(lambda y, k=k: y**k * density(y), low, high, epsabs=1e-13, epsrel=1e-11)[0]
        + sum(y**k * density(y) for y in masses if low <= y <= high)
        for k in range(3)
    )
    return first / mass, second / mass - (first / mass) ** 2


CONTINUOUS = {
    "gaussian": ({"mu": 0.5, "sigma": 2}, stats.norm(0.5, 2)),
    "student": ({"mu": 0.5, "sigma": 2, "nu": 5}, stats.t(5, 0.5, 2)),
    "lognormal": ({"mu": 0.2, "sigma": 0.7}, stats.lognorm(0.7, scale=np.exp(0.2))),
    "gamma": ({"mu": 2, "shape": 3}, stats.gamma(3, scale=2 / 3)),
    "exponential": ({"mu": 2}, stats.expon(scale=2)),
    "beta": ({"mu": 0.4, "phi": 5}, stats.beta(2, 3)),
    "weibull": ({"mu": 2, "shape": 2}, stats.weibull_min(2, scale=2 / special.gamma(1.5))),
    "inverse.gaussian": ({"mu": 2, "shape": 3}, stats.invgauss(2 / 3, scale=3)),
    "skew_normal": (SLANTED := {"mu": 0.5, "sigma": 2, "alpha": -3}, skew_normal(**SLANTED)),
    "asym_laplace": (KINKED := {"mu": 0.5, "sigma": 2, "quantile": 0.8}, asym_laplace(**KINKED)),
}


@pytest.mark.parametrize("name", CONTINUOUS)
@pytest.mark.parametrize("low, high", [(0.3, INF), (-INF, 0.8), (0.2, 0.7)])
def test_truncated_densities(name, low, high):
    arguments, law = CONTINUOUS[name]
    least, most = law.support()
    found = moments(Truncated(family(name, **arguments), const(low), const(high)))
    assert_allclose(found, integrated(law.pdf, max(low, least), min(high, most)), rtol=1e-7)


@pytest.mark.parametrize("low, high", [(0.3, INF), (-INF, 0.8), (0.2, 0.7), (0, 1)])
@pytest.mark.parametrize(
    ("name", "arguments", "oracle", "masses"),
    [
        ("tweedie", {"mu": 0.8, "phi": 0.6, "power": 1.3}, tweedie, [0]),
        ("zero_one_inflated_beta", {"mu": 0.4, "phi": 5, "zoi": 0.3, "coi": 0.2}, with_ends, [0, 1]),
    ],
)  # fmt: skip
def test_truncated_densities_with_masses(name, arguments, oracle, masses, low, high):
    law, ends = oracle(**arguments), (max(low, 0), min(high, 1 if 1 in masses else 30))
    found = moments(Truncated(family(name, **arguments), const(low), const(high)))
    assert_allclose(found, integrated(cache(lambda y: np.exp(law.logpdf(y))), *ends, masses), 1e-7)


def logit_normal(y):
    return stats.norm(0.5, 2).pdf(special.logit(y)) / (y * (1 - y))


PROGRAMS = [
    ("Gumbel", {"loc": 1, "scale": 2}, stats.gumbel_r(1, 2).pdf, -40, INF),
    ("Laplace", {"loc": 0, "scale": 2}, stats.laplace(0, 2).pdf, -INF, INF),
    ("Logistic", {"loc": 1, "scale": 2}, stats.logistic(1, 2).pdf, -INF, INF),
    ("Uniform", {"low": 1, "high": 4}, stats.uniform(1, 3).pdf, 1, 4),
    ("Pareto", {"scale": 2, "alpha": 5}, stats.pareto(5, scale=2).pdf, 2, INF),
    ("HalfNormal", {"scale": 2}, stats.norm(0, 2).pdf, 0, INF),
    ("HalfStudentT", {"df": 5, "scale": 2}, stats.t(5, 0, 2).pdf, 0, INF),
    ("InverseGamma", {"concentration": 5, "rate": 2}, stats.invgamma(5, scale=2).pdf, 0, INF),
    ("LogitNormal", {"mu": 0.5, "sigma": 2}, logit_normal, 0, 1),
    (
        "Kumaraswamy",
        {"concentration1": 2, "concentration0": 3},
        lambda y: y * (1 - y * y) ** 2,
        0,
        1,
    ),
    ("ContinuousBernoulli", {"logits": -2}, lambda y: np.exp(-2 * y), 0, 1),
    ("ContinuousBernoulli", {"logits": 0.05}, lambda y: np.exp(0.05 * y), 0, 1),
]


@pytest.mark.parametrize("name, arguments, density, low, high", PROGRAMS)
def test_families_of_programs(name, arguments, density, low, high):
    distribution = _registry.PROGRAM_FAMILIES[name](**{k: const(v) for k, v in arguments.items()})
    assert_allclose(moments(distribution), integrated(density, low, high), rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize("mu, shape", [(0.01, 2), (40, 0.2)])
def test_draws_beyond_a_hurdle(mu, shape):
    distribution = family("hurdle_negbinomial", mu=mu, shape=shape, hu=0.001)
    values = Values(lambda e: np.repeat(Bindings().evaluate(e), 20_000))
    drawn = distribution.draw(np.random.default_rng(1), values)
    law, edges = stats.nbinom(shape, shape / (shape + mu)), np.array([1, 2, 10, 64, 65, 200])
    seen = (drawn[drawn > 0, None] > edges).mean(axis=0)
    assert_allclose(seen, law.sf(edges) / law.sf(0), atol=4 * 0.5 / np.sqrt(20_000))


def assert_bounds_the_fourth_moment(distribution, exact):
    """Too low would raise false alarms, and far too high would miss true ones."""
    assert 0.98 < Bindings().evaluate(distribution.fourth_moment()).item() / exact < 8


@pytest.mark.parametrize("name", COUNTS)
@pytest.mark.parametrize("low", [-INF, 1, 6])
def test_fourth_moments_of_counts(name, low):
    arguments, mass = COUNTS[name]
    law, k = family(name, **arguments), np.arange(max(low, 0), 400)
    exact = np.average((k - np.average(k, weights=mass(k))) ** 4, weights=mass(k))
    assert_bounds_the_fourth_moment(
        Truncated(law, const(low), const(INF)) if low > 0 else law, exact
    )


@pytest.mark.parametrize(
    "name, arguments, law",
    [
        ("gamma", {"mu": 3, "shape": 0.3}, stats.gamma(0.3, scale=10)),
        ("lognormal", {"mu": 1, "sigma": 1.2}, stats.lognorm(1.2, scale=np.e)),
        ("weibull", {"mu": 2, "shape": 0.5}, stats.weibull_min(0.5)),
        ("student", {"mu": 2, "sigma": 3, "nu": 5}, stats.t(5, 2, 3)),
        ("beta", {"mu": 0.05, "phi": 4}, stats.beta(0.2, 3.8)),
        ("frechet", {"mu": special.gamma(0.8), "nu": 5}, stats.invweibull(5)),
    ],
)
def test_fourth_moments_of_densities(name, arguments, law):
    exact = (3 + law.stats("k")) * law.var() ** 2
    assert_bounds_the_fourth_moment(family(name, **arguments), exact)
