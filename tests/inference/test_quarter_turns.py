"""The sampler for wide posteriors, against closed forms."""

import numpy as np
import pandas as pd
import pytest
from scipy import special
from support import assert_converged, assert_matches, program

import suffice as sf
from suffice.inference import quarter_turns

LEVELS = 160
COUNTS = np.random.default_rng(0).poisson(np.geomspace(1, 300, LEVELS))
RATES = sf.program(
    program(
        "sample rate : K <- Gamma(concentration=2, rate=0.5)",
        "observe y : Row <- Poisson(rate=rate[k])",
        objects=f"object K : FinSet {LEVELS}",
    )
)
TABLE = {"k": np.arange(LEVELS), "y": COUNTS}


def test_skewed_rates_have_their_conjugate_posterior_out_to_the_tails():
    fit = sf.fit(RATES, TABLE, seed=1, draws=4000)
    assert "HMC: 4 chains" in str(fit) and fit.run.stats["n_steps"].mean() < 7
    assert_converged(fit)
    shapes = 2 + COUNTS
    assert_matches(fit, {f"rate[{k}]": (a / 1.5, a**0.5 / 1.5) for k, a in enumerate(shapes)})
    shares = special.gammainc(shapes, 1.5 * fit.run.values)[..., :40]  # Of the most skewed.
    assert [np.mean(shares < 0.01), np.mean(shares > 0.99)] == pytest.approx([0.01] * 2, rel=0.1)


def test_the_draws_do_not_depend_on_the_threads(monkeypatch):
    def draws(threads):
        monkeypatch.setattr(quarter_turns, "cores", lambda: threads)
        monkeypatch.setattr(quarter_turns, "_SHARED", 0)
        return sf.fit(RATES, TABLE, "hmc", chains=3, draws=150, seed=2).run.values

    np.testing.assert_array_equal(draws(1), draws(2))


@pytest.mark.parametrize("options", [{"method": "nuts"}, {"target_accept": 0.9}])
def test_nuts_serves_whoever_asks_for_it_or_sets_its_options(options):
    assert "NUTS: 1 chain" in str(sf.fit(RATES, TABLE, chains=1, draws=100, seed=1, **options))


def test_chains_that_never_mix_run_longer_and_then_give_way_to_nuts(monkeypatch):
    judged = []
    monkeypatch.setattr(quarter_turns, "is_short", lambda x, _: judged.append(x.copy()) or True)
    assert "NUTS: 4 chains" in str(sf.fit(RATES, TABLE, draws=101, seed=1))
    assert len(judged) == 3
    np.testing.assert_array_equal(judged[1][:, :50], judged[0][:, 2::2])


def test_many_numbers_under_unlike_priors_have_the_posterior_of_ridge_regression():
    rng, width = np.random.default_rng(1), 40
    table = pd.DataFrame(rng.normal(3, 1, (300, width))).add_prefix("x")
    x, y = np.c_[np.ones(300), table], rng.normal(size=300)
    priors = {"b": "normal(0, 0.1)", "x7": "constant(0)", "x20": "normal(0, 0.02)"}
    priors["Intercept"] = "normal(0, 1e3)"
    fit = sf.fit("y ~ .", table.assign(y=y), "hmc", sigma=1, priors=priors, seed=1)
    sds = np.r_[1e3, np.full(width, 0.1)]
    sds[[8, 21]] = 1e-9, 0.02
    covariance = np.linalg.inv(x.T @ x + np.diag(sds**-2))
    moments = zip(covariance @ x.T @ y, np.sqrt(covariance.diagonal()), strict=True)
    expected = dict(zip(["Intercept", *table], moments, strict=True))
    assert_matches(fit, {label: own for label, own in expected.items() if label != "x7"})
