"""Shapes that are hard to expand in: free to run to infinity, or tangled with the mean."""

import numpy as np
import pytest
from scipy import special, stats
from support import assert_converged, assert_matches, grid_moments

import suffice as sf
from suffice.fitting.outlook import Outlook
from suffice.surrogate.search import Search
from suffice.surrogate.strata import ByStrata

SIZE = 30_000
X = np.random.default_rng(0).normal(size=SIZE)


def test_a_negative_binomial_of_poisson_counts_against_a_grid():
    y = np.random.default_rng(1).poisson(np.exp(0.2 * X))
    priors = {"Intercept": "constant(0)", "shape": "lognormal(3, 3)"}
    fit = sf.fit("y ~ x", {"x": X - X.mean(), "y": y}, family="negbinomial", priors=priors, seed=1)
    slopes, logs = np.linspace(0.17, 0.23, 13), np.linspace(2, 16, 29)

    def density(slope, log):
        mean, shape = np.exp(slope * (X - X.mean())), np.exp(log)
        return stats.nbinom.logpmf(y, shape, shape / (shape + mean)).sum() - (log - 3) ** 2 / 18

    grid = np.array([[density(slope, log) for log in logs] for slope in slopes])
    drawn = fit.idata["posterior"]
    assert fit.certificate
    for values, axis in (drawn["x"], slopes[:, None]), (np.log(drawn["shape"]), logs):
        mean, sd = grid_moments(axis, grid)
        assert abs(values.mean() - mean) < 0.12 * sd and abs(values.std() / sd - 1) < 0.1


@pytest.mark.parametrize(
    ("family", "response"),
    [("student", "size"), ("hurdle_negbinomial", "events"), ("beta_binomial", "wins | trials(n)")],
)
def test_each_such_family_keeps_its_surrogate(family, response):
    rng = np.random.default_rng(2)
    rows = {"x": X, "n": np.full(SIZE, 10), "wins": rng.binomial(10, special.expit(0.3 * X))}
    rows |= {"size": rng.normal(0.3 * X), "events": rng.poisson(np.exp(0.3 * X))}
    fit = sf.fit(f"{response} ~ x", rows, family=family, seed=1)
    slope = fit.summary().loc["x"]
    assert_converged(fit)
    assert fit.certificate and abs(slope["mean"] - 0.3) < 4 * slope["sd"]


def test_strata_reach_the_mode_by_damped_steps_alone(monkeypatch):
    follow, kinds = Search._follow, []

    def wary(search, expansion, _):
        kinds.append(type(expansion))
        return follow(search, expansion, len(kinds) < 3)

    rng = np.random.default_rng(3)
    rows = {"x": X, "y": 0.3 * X + 2 * rng.standard_t(4, SIZE)}
    expected = sf.fit("y ~ x", rows, family="student", strategy="exact", seed=2).summary()
    monkeypatch.setattr(Outlook, "strata_are_cheap", lambda _: True)
    monkeypatch.setattr(Search, "_follow", wary)
    fit = sf.fit("y ~ x", rows, family="student", seed=1)
    assert fit.certificate and set(kinds) == {ByStrata}
    assert_matches(fit, dict(expected[["mean", "sd"]].iterrows()))
