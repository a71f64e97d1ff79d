"""Totals over a table, expected and predictive, against sums over its rows."""

import numpy as np
import pandas as pd
import pytest
from analysis.catalogue import CASES, QUICK, SHAPES, Draws, col, fitted, law_of, table
from numpy.testing import assert_allclose
from scipy import stats

import suffice as sf


def assert_standard(z):
    """Four standard errors, of the mean and the sd of so many normal values."""
    assert (
        abs(np.mean(z)) < 4 / np.size(z) ** 0.5 and abs(np.std(z) - 1) < 4 / (2 * np.size(z)) ** 0.5
    )


@pytest.mark.parametrize("name", SHAPES)
def test_expected_totals(name):
    t, means = table()[:90], law_of(name).means
    assert_allclose(fitted(name).total(draws=True).T.squeeze(), means.sum(axis=1), rtol=1e-9)
    sums = [
        np.einsum("dr...,r->...d", means[:, :90], t["w"] * (t["other"] == x))
        for x in ("north", "south")
    ]
    found = fitted(name).total(t, "other", weights="w", draws=True)
    assert_allclose(found, np.reshape(sums, found.shape), rtol=1e-9)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("copies", [1, 1_000])
def test_a_new_total_has_the_noise_of_its_rows(name, copies):
    """One copy of each row is drawn row by row, and a thousand by their moments."""
    t, fit = table()[:60].assign(copies=copies), fitted(name)
    means, drawn = law_of(name, t).means, fit.predict(t, "predictive", draws=True).to_numpy().T
    found = fit.total(t, kind="predictive", weights="copies", draws=True).to_numpy()
    if means.ndim == 3:
        means, drawn, found = means[:, :, 1], drawn == "1", found[1:2]
    gaps = (found[0] - copies * means.sum(axis=1)) / copies**0.5
    expected = np.sum((drawn - means) ** 2, axis=1).mean() ** 0.5
    # Four standard errors of 400 draws, which for the sd allows for a kurtosis of 6.
    assert abs(gaps.mean()) < 0.2 * expected and abs(gaps.std() / expected - 1) < 0.22


@pytest.mark.parametrize("events", [0.3, 5, 1e4])
def test_the_total_of_very_many_rare_counts_is_a_poisson(events):
    fit, size = fitted("poisson"), 120_000
    e = np.random.default_rng(0).uniform(0, events / size, size)
    t = pd.DataFrame({"g": "a", "e": e, "half": np.arange(size) % 2})
    found = fit.total(t, "half", "predictive", draws=True).to_numpy()
    rates = np.exp(Draws(fit)["Intercept"]).T * np.bincount(t["half"], e)[:, None]
    assert (found % 1 == 0).all() and (found >= 0).all()
    law, jitter = stats.poisson(rates), np.random.default_rng(1).random(found.shape)
    assert (
        stats.kstest((law.cdf(found - 1) + jitter * law.pmf(found)).ravel(), "uniform").pvalue
        > 1e-3
    )


def test_a_row_that_dwarfs_the_others_keeps_its_own_shape():
    fit = sf.fit("size ~ offset(log(e))", table(), family="lognormal", **QUICK)
    t, p = pd.DataFrame({"e": np.r_[np.linspace(1, 2, 30_000), 1e12]}), Draws(fit)
    found = fit.total(t, kind="predictive", draws=True).to_numpy().T
    assert_standard((np.log(found / 1e12) - p["Intercept"]) / p["sigma"])


def test_a_weight_that_is_the_rows_precision_multiplies_it():
    t, fit = table().assign(n=lambda t: 50 * t["n"]), fitted("average")
    counts = law_of("average", t).means @ col(t, "n")
    found = fit.total(t, kind="predictive", weights="n", draws=True).to_numpy()[0]
    assert_standard((found - counts) / counts**0.5)


def test_a_total_is_repeatable_and_ends_on_counts():
    fit, t = fitted("poisson"), table()
    found = fit.total(t, "g", "predictive")
    assert found.equals(fit.total(t, "g", "predictive")) and (
        found[["lower", "upper"]] % 1 == 0
    ).all(axis=None)
    assert not found.equals(fit.total(t, "g", "predictive", seed=2))
    with pytest.raises(sf.ModelError, match='no kind "link"'):
        fit.total(kind="link")


@pytest.mark.slow
def test_many_new_levels_each_add_their_own_noise():
    fit, size = fitted("multilevel"), 110_000
    t = pd.DataFrame({"g": "a", "x": 0.0, "site": 100 + np.arange(size)})
    found, p = fit.total(t, new_levels=True, draws=True).to_numpy().T, Draws(fit)
    law = stats.lognorm(p["1|site_sigma"], scale=np.exp(p["Intercept"]))
    assert_standard((found - size * law.mean()) / (size * law.var()) ** 0.5)
