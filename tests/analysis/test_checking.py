import re

import numpy as np
import pandas as pd
import pytest
from analysis.catalogue import CASES, QUICK, SHAPES, Draws, fitted, table
from numpy.testing import assert_allclose
from scipy import stats
from support import program

import suffice as sf
from suffice.analysis.checks import clusters


def rows(count, seed=0):
    rng = np.random.default_rng(seed)
    t = pd.DataFrame({"g": rng.choice(list("abc"), count), "h": rng.choice(list("uv"), count)})
    t["e"], t["n"] = rng.uniform(0.2, 2, count), rng.integers(5, 20, count)
    return rng, t, t["g"].map({"a": 2.0, "b": 3.0, "c": 5.0}).to_numpy()


def misfits(fit):
    return [problem for problem in (*fit.problems, *fit.notes) if " vary " in problem]


WITHOUT_A_SCALE = "poisson", "average", "exponential", "hurdle_poisson", "zero_inflated_binomial"


@pytest.mark.parametrize("name", sorted({*SHAPES, *WITHOUT_A_SCALE, "student"} - {"censored"}))
def test_data_from_the_model_pass(name):
    values = fitted(name).summary()["mean"].to_dict()
    t = pd.concat([table()] * 8, ignore_index=True)
    fit = sf.fit(CASES[name].model, sf.simulate(CASES[name].model, t, values, seed=1), **QUICK)
    assert not misfits(fit)
    assert not fit.check().problems


def test_a_fit_says_unasked_that_counts_are_overdispersed():
    rng, t, mu = rows(50_000)
    t["y"] = rng.poisson(mu * t["e"] * rng.gamma(2, 1 / 2, len(t)))
    model = sf.formula("y ~ g + offset(log(e))", family="poisson")
    cells = sf.collapse(model, t)
    assert len(cells) == 3 and not cells.passes
    with pytest.warns(sf.SufficeWarning, match="times more than a Poisson allows: try negbinomial"):
        fit = sf.fit(model, cells, **QUICK)
    means = t["e"] * (t.groupby("g")["y"].transform("sum") / t.groupby("g")["e"].transform("sum"))
    ratio = ((t["y"] - means) ** 2).sum() / means.sum()
    assert f"the counts vary {ratio:.1f} times more" in repr(fit)
    variance = fit.check(data=t).overall.loc["variance"]
    assert_allclose(variance["observed"] / variance["expected"], ratio, rtol=1e-3)


UNASKED = [
    ("y ~ g", "poisson", lambda r, t, mu: r.poisson(1e6 * mu + r.normal(0, 2e3, len(t))), "negbinomial"),
    ("y | weights(n) ~ g", "poisson", lambda r, t, mu: r.negative_binomial(2, 2 / (2 + mu)), "negbinomial"),
    ("y | trials(n) ~ g", "binomial", lambda r, t, mu: r.binomial(t["n"], r.beta(mu, 4)), "beta_binomial"),
    ("y ~ g", "exponential", lambda r, t, mu: r.gamma(0.4, mu), "gamma or weibull"),
    ("y ~ g", "zero_inflated_poisson", lambda r, t, mu: r.negative_binomial(3, 1 / (1 + mu)) * (t["h"] == "u"), "zero_inflated_negbinomial"),
    ("y ~ g + offset(log(e))", "zero_inflated_poisson", lambda r, t, mu: r.poisson(t["e"] * r.gamma(1, mu)) * (t["h"] == "u"), "zero_inflated_negbinomial"),
    ("y ~ g + offset(log(e))", "hurdle_poisson", lambda r, t, mu: r.poisson(t["e"] * r.gamma(1, mu)), "hurdle_negbinomial"),
    ("y ~ g", "poisson", lambda r, t, mu: r.binomial(6, mu / 6), "binomial, if they have a limit"),
]  # fmt: skip


@pytest.mark.parametrize("text, family, draw, advice", UNASKED)
@pytest.mark.parametrize("strategy", ["exact", "counts"])
def test_every_family_without_a_scale_is_checked_unasked(text, family, draw, advice, strategy):
    rng, t, mu = rows(4_000)
    fit = sf.fit(text, t.assign(y=draw(rng, t, mu)), family=family, strategy=strategy, **QUICK)
    (said,) = misfits(fit)
    assert f"try {advice}." in said


WRONG = [
    ("y ~ g", "negbinomial", lambda r, t, mu: r.poisson(3 * mu) * (r.random(len(t)) < 0.8), "of the rows are zero.*try zero_inflated_negbinomial"),
    ("y ~ g", "gaussian", lambda r, t, mu: mu + r.standard_t(4, len(t)), "over 3 sds above.*try student"),
    ("y ~ g", "gaussian", lambda r, t, mu: r.normal(0, mu), 'where g = c, the variance is 1.9.*try sigma="~ g"'),
    ("y ~ g", "gamma", lambda r, t, mu: r.lognormal(np.log(mu), 1), "try lognormal"),
    ("y ~ g", "hurdle_lognormal", lambda r, t, mu: r.gamma(1, mu) * (r.random(len(t)) < 0.1), "try hurdle_gamma"),
    ("y ~ g + h", "poisson", lambda r, t, mu: r.poisson(mu * (1 + (t["h"] == "u") * (mu == 2))), "the mean is.*an interaction"),
    ("y ~ g + h", "cumulative", lambda r, t, mu: np.digitize(r.logistic(0, mu), [-2, 2]), 'where g = .*of the rows are "1"'),
    ("y | cens(y >= 8) ~ g", "exponential", lambda r, t, mu: np.minimum(r.gamma(4, mu / 3), 8), "Kaplan-Meier curve has.*another family"),
]  # fmt: skip


@pytest.mark.parametrize("text, family, draw, words", WRONG)
def test_a_wrong_model_is_named_in_plain_words(text, family, draw, words):
    rng, t, mu = rows(60_000)
    fit = sf.fit(text, t.assign(y=draw(rng, t, mu)), family=family, **QUICK)
    checked = fit.check(["g", "h"] if family == "poisson" else None)
    assert not checked.ok and re.search(words, repr(checked)), checked


def test_censored_data_from_the_model_pass():
    rng, t, mu = rows(30_000)
    t["y"] = np.minimum(mu * rng.weibull(1.5, len(t)), 4)
    checked = sf.fit("y | cens(y >= 4) ~ g", t, family="weibull", **QUICK).check()
    assert checked.ok, checked


def test_a_sample_stands_in_for_a_replicate_of_all_the_rows():
    rng, t, mu = rows(300_000)
    t["y"] = rng.poisson(mu * t["e"])
    fit = sf.fit("y ~ g + offset(log(e))", t, family="poisson", **QUICK)
    checked, zero = fit.check(), stats.poisson.pmf(0, mu * t["e"])
    found = checked.overall.loc["zeros"]
    assert checked.ok, checked
    assert_allclose(found["observed"], (t["y"] == 0).mean(), rtol=1e-12)
    assert_allclose(found["expected"], zero.mean(), rtol=0.01)
    sd = np.sqrt(np.sum(zero * (1 - zero))) / len(t)
    assert 0.8 < (found["upper"] - found["lower"]) / (2 * 1.96 * sd) < 1.25


def test_a_misfit_too_small_to_matter_passes_however_many_rows_show_it():
    y = np.arange(30)
    weights = np.rint(1e9 * stats.nbinom.pmf(y, 100, 100 / 103))
    fit = sf.fit("y | weights(w) ~ 1", {"y": y, "w": weights}, family="poisson", **QUICK)
    checked = fit.check()
    assert checked.overall.loc["variance", "observed"] > checked.overall.loc["variance", "upper"]
    assert checked.ok and not misfits(fit)


SEVERAL = {
    "a later response": sf.joint("y ~ g", sf.formula("h ~ g", "categorical")),
    "a truth value": sf.joint(sf.formula("flag ~ g", "bernoulli"), "y ~ g + flag"),
    "an index": sf.program(
        program(
            "sample shares <- Dirichlet(concentration=[1.0, 1.0, 1.0])",
            "sample level : K <- Normal(loc=0.0, scale=5.0)",
            "observe k : Row <- Categorical(probs=shares)",
            "observe y : Row <- Normal(loc=level[k], scale=1.0)",
        )
    ),
}


@pytest.mark.parametrize("name", SEVERAL)
def test_no_response_is_checked_within_its_own_values(name):
    rng, t, _ = rows(3_000)  # Every column is independent of the others, so each model is right.
    t["y"], t["k"] = rng.normal(size=len(t)), rng.integers(0, 3, len(t))
    t["flag"] = rng.random(len(t)) < 0.4
    assert not sf.fit(SEVERAL[name], t, **QUICK).check().problems


def test_thin_group_effects_raise_no_alarm():
    rng, user = np.random.default_rng(0), np.repeat(np.arange(500), 3)
    t = {"user": user, "y": rng.normal(size=500)[user] + rng.normal(size=len(user))}
    checked = sf.fit("y ~ (1 | user)", t, **QUICK).check(cluster="user")
    assert checked.ok, checked


def repeated_users(spread):
    """4,000 users with 10 events each, and no true effect."""
    rng, user = np.random.default_rng(0), np.repeat(np.arange(4_000), 10)
    chance = 1 / (1 + np.exp(1 - rng.normal(0, spread, 4_000)))
    return pd.DataFrame(
        {"user": user, "arm": np.where(user % 2, "B", "A"), "y": rng.random(40_000) < chance[user]}
    )


def sandwich(t, fit, groups):
    p, x = Draws(fit), np.c_[np.ones(len(t)), t["arm"] == "B"]
    chance = 1 / (1 + np.exp(-x @ [p["Intercept"].mean(), p["arm[B]"].mean()]))
    bread = np.linalg.inv(x.T * (chance * (1 - chance)) @ x)
    scores = (
        pd.DataFrame(x * (t["y"] - chance).to_numpy()[:, None]).groupby(groups).sum().to_numpy()
    )
    return np.sqrt(np.diag(bread @ scores.T @ scores @ bread) / np.diag(bread))


def test_repeated_users_make_intervals_too_narrow(monkeypatch):
    t = repeated_users(1.3)
    t["name"] = ("u" + t["user"].astype(str)).where(t["user"] < 2_000)
    fit = sf.fit("y ~ arm", t, family="bernoulli", seed=1)
    checked, expected = fit.check(cluster="user"), sandwich(t, fit, t["user"])
    assert expected.min() > 1.7
    assert_allclose(checked.clusters["ratio"], expected, rtol=0.05)
    assert "times too narrow" in checked.problems[0] and "(1 | user)" in checked.problems[0]
    unnamed = np.where(t["name"].isna(), t.index + 10_000, t["user"])
    assert_allclose(
        fit.check(cluster="name").clusters["ratio"], sandwich(t, fit, unnamed), rtol=0.05
    )
    monkeypatch.setattr(clusters, "_MOST_CLUSTERS", 1_500)
    assert_allclose(fit.check(cluster="user").clusters["ratio"], expected, rtol=0.1)
    assert "too few to measure" in fit.check(cluster="arm").problems[0]


def test_independent_rows_need_no_widening():
    checked = sf.fit("y ~ arm", repeated_users(0), family="bernoulli", seed=1).check(cluster="user")
    assert checked.ok and "widens no interval much" in repr(checked)


def test_clusters_are_not_blamed_for_a_wrong_family():
    t = {"y": np.random.default_rng(0).geometric(0.1, 3_000), "user": np.arange(3_000) // 3}
    checked = sf.fit("y ~ 1", t, family="poisson", **QUICK).check(cluster="user")
    assert checked.clusters["ratio"].item() > 2
    assert "how single rows vary" in checked.problems[-1] and "(1 | user)" not in repr(checked)


def test_clustering_that_hides_in_group_effects():
    model = sf.formula("y ~ arm + (1 | country) + (1 | country:arm)", "bernoulli")
    for spread in 1.3, 0:
        t = repeated_users(spread).assign(country=lambda t: t["user"] // 2 % 12)
        checked = sf.fit(model, t, seed=1).check(cluster="user")
        assert checked.ok == (spread == 0), checked
        # The arms are balanced, so their contrast is that of the model without the countries.
        expected = sandwich(t, sf.fit("y ~ arm", t, family="bernoulli", seed=1), t["user"])[1]
        assert_allclose(checked.clusters["ratio"]["arm = B against A"], expected, rtol=0.1)


@pytest.mark.parametrize("users", [800, 12_000])
@pytest.mark.parametrize("spread", [0, 0.8])
def test_clustering_that_nested_effects_take_up(users, spread):
    rng, user = np.random.default_rng(0), np.repeat(np.arange(users), 4)
    t = pd.DataFrame({"user": user, "home": user // 8, "arm": np.where(user // 8 % 2, "B", "A")})
    effects = rng.normal(0, spread, users)[t["home"]] + rng.normal(size=users)[user]
    t["y"] = rng.normal(effects)
    checked = sf.fit("y ~ arm + (1 | user)", t, seed=1).check(cluster="home")
    # In a balanced table, the estimate is the difference between the means of the homes' means.
    homes = t.groupby(["arm", "home"])["y"].mean().groupby("arm")
    expected = np.sqrt((homes.var() / homes.size()).sum())
    assert_allclose(checked.clusters["robust_sd"]["arm[B]"], expected, rtol=0.1)
    assert checked.ok if spread == 0 else "try (1 | home)" in checked.problems[0]


@pytest.mark.parametrize("groups", ["(1 | user)", "(0 + arm | user)"])
def test_nested_effects_whose_sd_is_near_zero_widen_nothing(groups):
    rng, row = np.random.default_rng(0), np.arange(3_000)
    t = {"y": rng.normal(size=3_000), "arm": rng.choice(["A", "B"], 3_000), "user": row % 300}
    checked = sf.fit(f"y ~ arm + {groups}", t | {"home": row % 150}, seed=1).check(cluster="home")
    # With 150 clusters a ratio has an sd of 0.06, and the sds' draws widen the posterior a little.
    assert_allclose(checked.clusters["ratio"], 1, atol=0.2)
