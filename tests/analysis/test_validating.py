"""Scores of rows that were not fitted, against NumPy and SciPy over those rows."""

import numpy as np
import pandas as pd
import pytest
from analysis.catalogue import CASES, QUICK, Draws, col, fitted, law_of, table
from numpy.testing import assert_allclose
from scipy import special, stats

import suffice as sf

ROUNDING = 1e-9


def holdout():
    return table().sample(150, random_state=0).reset_index(drop=True)


def log_mean(logs):
    return special.logsumexp(logs, axis=0) - np.log(len(logs))


def gini(y, rate, exposure):
    sums = pd.DataFrame({"y": y, "e": exposure}).groupby(rate).sum()
    x, y = (np.r_[0, sums[name].cumsum() / sums[name].sum()] for name in ("e", "y"))
    return 1 - 2 * np.trapezoid(y, x)


def auc(y, score):
    return stats.mannwhitneyu(score[y], score[~y]).statistic / (y.sum() * (~y).sum())


def poisson(y, mean):
    return 2 * (special.xlogy(y, y / mean) - y + mean)


@pytest.mark.parametrize("name", CASES)
def test_the_log_predictive_density(name):
    t = holdout()
    scores = log_mean(law_of(name, t).log_density(CASES[name].response(t)))
    found = fitted(name).validate(t)
    assert_allclose(
        [found.elpd, found.se], [scores.sum(), scores.std(ddof=1) * 150**0.5], rtol=1e-7
    )
    assert (found.rows, found.subsampling_se) == (150, 0) and "elpd" in repr(found)


def binomial(y, n, mean):
    return 2 * (special.xlogy(y, y / mean) + special.xlogy(n - y, (n - y) / (n - mean)))


def negbinomial(y, mean, shape):
    return 2 * (special.xlogy(y, y / mean) - (y + shape) * np.log((y + shape) / (mean + shape)))


def tweedie(y, mean, p):
    return 2 * (
        y ** (2 - p) / (1 - p) / (2 - p) - y * mean ** (1 - p) / (1 - p) + mean ** (2 - p) / (2 - p)
    )


DEVIANCES = {
    "gaussian": lambda y, m, t, p: (y - m) ** 2,
    "sigma": lambda y, m, t, p: (y - m) ** 2,
    "precision": lambda y, m, t, p: t["e"] * (y - m) ** 2,
    "poisson": lambda y, m, t, p: poisson(y, m),
    "nested program": lambda y, m, t, p: poisson(y, m),
    "average": lambda y, m, t, p: t["n"] * poisson(y, m),
    "bernoulli": lambda y, m, t, p: binomial(1 * y, 1, m),
    "binomial": lambda y, m, t, p: binomial(y, t["n"], m),
    "gamma": lambda y, m, t, p: 2 * (np.log(m / y) + y / m - 1),
    "exponential": lambda y, m, t, p: 2 * (np.log(m / y) + y / m - 1),
    "negbinomial": lambda y, m, t, p: negbinomial(y, m, p["shape"].mean() * t["e"]),
    "inverse.gaussian": lambda y, m, t, p: (y - m) ** 2 / (m**2 * y),
    "tweedie": lambda y, m, t, p: tweedie(y, m, p["power"].mean()),
    "cumulative": lambda y, m, t, p: -2 * np.log(m[np.arange(len(y)), y]),
    "zero_inflated_poisson": lambda y, m, t, p: np.full(len(y), np.nan),
}


@pytest.mark.parametrize("name", DEVIANCES)
def test_the_deviance_is_the_textbooks(name):
    t = holdout()
    y, means = CASES[name].response(t), law_of(name, t).means.mean(axis=0)
    expected = np.mean(np.asarray(DEVIANCES[name](y, means, t, Draws(fitted(name)))))
    assert_allclose(fitted(name).validate(t).deviance, expected, rtol=ROUNDING)


def test_rates_are_ranked_and_binned_by_their_exposure():
    t = holdout()
    y, e, means = col(t, "count"), col(t, "e"), law_of("negbinomial", t).means.mean(axis=0)
    found, order = fitted("negbinomial").validate(t, bins=4), np.argsort(means / e)
    assert_allclose(found.gini, gini(y, means / e, e), rtol=ROUNDING)
    bins = (4 * (np.cumsum(e[order]) - e[order] / 2) / e.sum()).astype(int)
    rows, exposure, expected, observed = (
        np.bincount(bins, x[order]) for x in (0 * e + 1, e, means, y)
    )
    wanted = np.c_[rows, exposure, expected / exposure, observed / exposure]
    assert_allclose(found.calibration.iloc[:, :4], wanted, rtol=ROUNDING)
    assert (found.calibration.eval("lower < observed < upper")).all() and np.isnan(found.auc)
    by_row = fitted("negbinomial").validate(t.assign(one=1), per="one")
    assert_allclose(by_row.gini, gini(y, means, 0 * e + 1), rtol=ROUNDING)


def test_rows_of_one_rate_tie_whatever_their_exposure():
    t = holdout()
    found = fitted("poisson").validate(t)
    assert len(found.calibration) == 3
    rate = np.exp(Draws(fitted("poisson")).eta(t)).mean(axis=0)
    assert_allclose(found.gini, gini(col(t, "count"), rate, col(t, "e")), rtol=ROUNDING)


def test_the_area_under_the_curve_counts_trials_and_averages_categories():
    t = holdout()
    found, means = fitted("bernoulli").validate(t), law_of("bernoulli", t).means.mean(axis=0)
    assert_allclose(found.auc, expected := auc(col(t, "yes") == "y", means), rtol=ROUNDING)
    assert_allclose(found.gini, 2 * expected - 1, rtol=ROUNDING)
    chances = special.expit(Draws(fitted("binomial")).eta(t)).mean(axis=0).round(12)
    hits = np.concatenate([np.arange(n) < k for k, n in zip(t["hits"], t["n"], strict=True)])
    assert_allclose(fitted("binomial").validate(t).auc, auc(hits, chances.repeat(t["n"])))
    shares, found = law_of("cumulative", t).means.mean(axis=0), fitted("cumulative").validate(t)
    assert_allclose(found.auc, np.mean([auc(col(t, "grade") == k, shares[:, k]) for k in range(3)]))
    assert found.calibration.index.names == ["category", "bin"]
    assert np.isnan(fitted("gaussian").validate(t).gini)  # A signed response has no Lorenz curve.


def test_censored_times_are_events_against_cumulative_hazards():
    t = holdout()
    found = fitted("censored").validate(t).calibration
    hazards = -law_of("censored", t.assign(over=1)).log_density(col(t, "time")).mean(axis=0)
    totals = found["exposure"] @ found[["observed", "expected"]]
    assert_allclose(totals, [(1 - t["over"]).sum(), hazards.sum()], rtol=ROUNDING)


def test_a_frequency_weight_is_copies_of_a_row():
    fit, t = sf.fit("count | weights(w) ~ g + x", table(), family="poisson", **QUICK), holdout()
    weighted, copied = (
        fit.validate(t),
        fit.validate(t.loc[t.index.repeat(t["w"])].drop(columns="w")),
    )
    for name in "elpd", "se", "deviance", "gini", "rows":
        assert_allclose(getattr(weighted, name), getattr(copied, name), rtol=ROUNDING)
    assert_allclose(weighted.calibration, copied.calibration, rtol=ROUNDING)


def test_many_distinct_rows_are_scored_with_no_visible_error():
    rng, size = np.random.default_rng(0), 300_000  # Over one batch, and in the order of its rates.
    t = pd.DataFrame(
        {"x": np.sort(rng.normal(size=size)), "e": rng.uniform(0.1, 1, size), "g": "a"}
    )
    t["y"] = rng.poisson(t["e"] * np.exp(0.5 * t["x"]))
    options = {"family": "poisson", "chains": 1, "draws": 50, "warmup": 200, "seed": 1}
    fit = sf.fit("y ~ x + offset(log(e))", t[::200], **options)
    p, y, e = Draws(fit), col(t, "y"), col(t, "e")
    means = e * np.exp(p["Intercept"] + p["x"] * col(t, "x"))
    found, mean = fit.validate(t), means.mean(axis=0)
    logs = y * np.log(means) - means - special.gammaln(y + 1)
    assert abs(found.elpd - log_mean(logs).sum()) < 4 * found.subsampling_se < 0.1 * found.se
    assert_allclose(found.deviance, poisson(y, mean).mean(), rtol=1e-4)
    assert_allclose(found.gini, gini(y, col(t, "x"), e), atol=1e-5)
    ends = np.cumsum(found.calibration["rows"]).round().astype(int)
    expected = [mean[a:b].sum() / e[a:b].sum() for a, b in zip([0, *ends], ends, strict=False)]
    assert_allclose(found.calibration["expected"], expected, rtol=1e-3)


def test_fits_are_ranked_by_a_holdout_with_paired_errors():
    t = holdout().assign(x=lambda t: t["x"].mask(t.index < 5))
    pooled = sf.fit("count ~ offset(log(e))", table()[:100], family="poisson", **QUICK)
    with pytest.warns(sf.SufficeWarning, match="leaves out 5 rows"):
        found = sf.compare({"pooled": pooled, "full": fitted("negbinomial")}, data=t)
    t = t[5:]
    full = log_mean(law_of("negbinomial", t).log_density(col(t, "count")))
    rate = np.exp(Draws(pooled)["Intercept"]) * col(t, "e")
    gaps = log_mean(stats.poisson.logpmf(col(t, "count"), rate)) - full
    assert found.index.tolist() == ["full", "pooled"] and "p_loo" not in found
    expected = [gaps.sum(), gaps.std(ddof=1) * len(t) ** 0.5]
    assert_allclose(found.loc["pooled", ["elpd_diff", "se_diff"]], expected, rtol=ROUNDING)


def test_a_new_level_is_scored_over_its_population():
    t, fit = holdout().assign(site=99), fitted("multilevel")
    with pytest.raises(sf.DataError, match="new_levels=True"):
        fit.validate(t)
    rates = fit.predict(t, new_levels=True, draws=True).to_numpy().T
    expected = log_mean(stats.poisson.logpmf(col(t, "count"), rates)).sum()
    assert_allclose(fit.validate(t, new_levels=True).elpd, expected, rtol=ROUNDING)


def test_the_fitted_rows_are_known_for_what_they_are():
    with pytest.warns(sf.SufficeWarning, match="rows that were fitted"):
        fitted("poisson").validate(table())


@pytest.mark.parametrize(
    "name, change, options, words",
    [
        ("poisson", lambda t: t.drop(columns="count"), {}, 'no column "count"'),
        ("poisson", lambda t: t.assign(count=-1), {}, "needs counts"),
        ("poisson", lambda t: t.assign(count=np.nan), {}, "no rows are left"),
        ("poisson", lambda t: t[:0], {}, "no rows are left"),
        ("poisson", lambda t: None, {}, "use loo"),
        ("poisson", lambda t: t, {"bins": 0}, "bins must"),
        ("poisson", lambda t: t, {"per": "x"}, "0 or more"),
        ("bernoulli", lambda t: t.assign(yes="maybe"), {}, "here n and y"),
        ("cumulative", lambda t: t.assign(grade=7), {}, "7"),
    ],
)
def test_refusals(name, change, options, words):
    with pytest.raises(sf.SufficeError, match=words):
        fitted(name).validate(change(holdout()), **options)
