"""Sums over a sample of the levels that are drawn on demand, against NumPy over all their draws."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats
from support import program

import suffice as sf

pytestmark = pytest.mark.slow
USERS = 13_000


@cache
def table():
    rng = np.random.default_rng(3)
    user = np.repeat(np.arange(USERS), rng.geometric(0.4, USERS))
    user = np.r_[user, np.zeros(4_000, dtype=int)]  # One that no sample may miss.
    t = pd.DataFrame(
        {"user": user, "home": user, "b": user % 2, "day": rng.integers(3, size=len(user))}
    )
    t["visit"] = 2 * user + rng.integers(2, size=len(t))
    eta = rng.normal(0, 0.7, USERS)[user] + 0.1 * t["b"] + 0.2 * t["day"]
    t["count"] = rng.poisson(np.exp(eta - 1))
    return t.assign(
        size=np.exp(eta + rng.normal(0, 0.5, 2 * USERS)[t["visit"]] + rng.normal(0, 0.5, len(t)))
    )


PROGRAM = program(
    "sample Intercept <- Normal(loc=0.0, scale=2.0)",
    "sample effect <- Normal(loc=0.0, scale=2.0)",
    "sample spread <- HalfNormal(scale=1.0)",
    "sample z : K <- Normal(loc=0.0, scale=1.0)",
    "let level = Intercept + spread * z",
    "observe count : Row <- Poisson(rate=exp(level[user] + effect * b))",
    objects=f"object K : FinSet {USERS}",
)
MODELS = {
    "counts": (sf.formula("count ~ b + (1 | user)", "poisson"), lambda p, t: p("Intercept") + p("b") * t["b"].values + p("1|user", t["user"])),
    "slopes": (sf.formula("count ~ b + (day | user)", "poisson"), lambda p, t: p("Intercept") + p("b") * t["b"].values + p("1|user", t["user"]) + p("day|user", t["user"]) * t["day"].values),
    "nested": (sf.formula("size ~ b + (1 | user) + (1 | visit)", "lognormal"), lambda p, t: p("Intercept") + p("b") * t["b"].values + p("1|user", t["user"]) + p("1|visit", t["visit"]) + p("sigma") ** 2 / 2),
    "program": (sf.program(PROGRAM), lambda p, t: p("Intercept") + p("effect") * t["b"].values + p("spread") * p("z", t["user"])),
}  # fmt: skip


@cache
def fitted(name):
    fit = sf.fit(MODELS[name][0], table(), chains=1, draws=400, seed=1)
    assert fit.run.on_demand
    held = {term: values.values[0] for term, values in fit.idata["posterior"].items()}

    def draws(term, levels=None):
        return (
            held[term][:, None]
            if levels is None
            else held[term][:, np.unique(table()[levels.name]).searchsorted(levels)]
        )

    return fit, lambda t: np.exp(MODELS[name][1](draws, t))


def assert_alike(found, expected):
    """Each has 400 draws with noise of its own: four standard errors of the mean and the sd."""
    spread = expected.std(axis=-1)
    assert (np.abs(found.mean(axis=-1) - expected.mean(axis=-1)) < 0.28 * spread).all()
    assert_allclose(found.std(axis=-1), spread, rtol=0.2)


@pytest.mark.parametrize("name", MODELS)
def test_totals_and_contrasts(name):
    (fit, means), t = fitted(name), table()
    every = means(t)
    expected = np.array([every[:, t["day"] == day].sum(axis=1) for day in range(3)])
    assert_alike(fit.total(by="day", draws=True).to_numpy(), expected)
    gains = (means(t.assign(b=1)) - means(t.assign(b=0))).mean(axis=1)
    assert_alike(fit.contrast("b", draws=True).to_numpy(), gains[None])


def test_new_levels_beside_the_fits_own():
    (fit, means), t = fitted("counts"), table()
    new = t[:300].assign(user=lambda t: -1 - t["user"])
    expected = means(t).sum(axis=1) + fit.predict(new, new_levels=True, draws=True).sum().to_numpy()
    assert_alike(
        fit.total(pd.concat([t, new]), new_levels=True, draws=True).to_numpy(), expected[None]
    )


@pytest.mark.parametrize("name", ["counts", "program"])
def test_a_holdout_of_the_same_levels(name):
    (fit, means), t = fitted(name), table()[::2].assign(count=lambda t: t["count"].values[::-1] % 3)
    logs = stats.poisson.logpmf(t["count"], means(t))
    found, density = fit.validate(t), np.exp(logs)
    # Beside quadrature, a mean of 400 draws has noise, and its logarithm a bias of half its variance.
    noise = density.var(axis=0) / density.mean(axis=0) ** 2 / 400
    expected = np.sum(special.logsumexp(logs, axis=0) - np.log(400) + noise / 2)
    assert abs(found.elpd - expected) < 4 * np.hypot((2 * noise.sum()) ** 0.5, found.subsampling_se)


def test_a_levels_whole_effect_and_a_claim_about_it():
    (fit, means), t = fitted("counts"), pd.DataFrame({"user": [0, 5, 9], "b": 0})
    found, rates = fit.effects(exp=True, whole=True).loc["1|user"].iloc[[0, 5, 9]], means(t)
    assert (np.abs(found["mean"] - rates.mean(axis=0)) < 0.2 * rates.std(axis=0)).all()
    assert_allclose(found["sd"], rates.std(axis=0), rtol=0.2)
    claim = fit.hypothesis("exp(Intercept + `1|user[5]`) > 0", draws=True)
    assert_allclose(claim.iloc[0], rates[:, 1])
