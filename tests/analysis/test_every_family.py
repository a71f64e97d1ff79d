"""Each analysis of each family, against SciPy and ArviZ over the rows, from the same draws."""

import warnings

import arviz as az
import numpy as np
import pytest
import xarray as xr
from analysis.catalogue import CASES, ROWS, SHAPES, Draws, fitted, law_of, table
from families.oracles import ORACLES
from numpy.testing import assert_allclose

import suffice as sf
from suffice.families.registry import FAMILIES

every_case = pytest.mark.parametrize("name", CASES)
ROUNDING = 1e-9  # Both sides are exact, and differ only in the order of their arithmetic.


def test_the_catalogue_has_every_family():
    """A response of several columns, and a Cox model, have these tests in files of their own."""
    scalar = {
        name for name, family in FAMILIES.items() if family.measure not in ("columns", "hazard")
    }
    assert {case.options.get("family") for case in CASES.values()} >= scalar


@every_case
def test_predictions(name):
    means, found = law_of(name).means, fitted(name).predict(table(), prob=0.8)
    assert_allclose(found["mean"], means.mean(axis=0), rtol=ROUNDING)
    assert_allclose(found["sd"], means.std(axis=0, ddof=1), rtol=1e-7)
    assert_allclose(found["lower"], np.quantile(means, 0.1, axis=0), rtol=ROUNDING)
    assert_allclose(found["upper"], np.quantile(means, 0.9, axis=0), rtol=ROUNDING)


@every_case
def test_new_responses_scatter_about_the_mean(name):
    means, drawn = law_of(name).means, fitted(name).predict(table(), "predictive", draws=True)
    if means.ndim == 3:
        means, drawn = means[:, :, 1], drawn == "1"
    errors = drawn.to_numpy() - means.T
    assert abs(errors.mean()) < 4 * errors.std() / np.sqrt(errors.size)


@every_case
def test_averages(name):
    t, fit, means = table(), fitted(name), law_of(name).means
    assert_allclose(fit.average(draws=True).T.squeeze(), means.mean(axis=1), rtol=ROUNDING)
    for by in "g", "other":
        expected = [means[:, t[by] == level].mean(axis=(0, 1)) for level in sorted(set(t[by]))]
        assert_allclose(fit.average(by)["mean"], np.ravel(expected), rtol=ROUNDING)
    some = t[:50]
    expected = np.average(means[:, :50], axis=1, weights=some["w"]) / np.average(
        some["e"], weights=some["w"]
    )
    found = fit.average(data=some, weights="w", per="e", draws=True)
    assert_allclose(found.T.squeeze(), expected, rtol=ROUNDING)


@every_case
def test_contrasts(name):
    a, b, c = (
        law_of(name, table().assign(g=g, k=k)).means.mean(axis=1) for k, g in enumerate("abc")
    )
    column = "k" if "program" in name else "g"
    found = fitted(name).contrast(column)
    assert_allclose(found["mean"], np.ravel([(x - a).mean(axis=0) for x in (b, c)]), atol=ROUNDING)
    assert_allclose(found["p_gain"], np.ravel([(x > a).mean(axis=0) for x in (b, c)]))
    found = fitted(name).contrast(column, 2 if column == "k" else "c", "ratio")
    assert_allclose(found["sd"], np.ravel([(x / c).std(axis=0, ddof=1) for x in (a, b)]), rtol=1e-7)


@every_case
def test_loo_matches_arviz_on_the_rows(name):
    fit = fitted(name).unadjusted  # Robust intervals play no part in it.
    pointwise = CASES[name].law(Draws(fit), table()).log_density(CASES[name].response(table()))
    rows = xr.Dataset({"y": (("chain", "draw", "row"), pointwise.reshape(2, -1, ROWS))})
    tree = xr.DataTree.from_dict(
        {"posterior": fit.idata["posterior"].to_dataset(), "log_likelihood": rows}
    )
    with warnings.catch_warnings(action="ignore"):
        expected = az.loo(tree, pointwise=True)
    found = fit.loo()
    wanted = [expected.elpd, expected.se, expected.p]
    assert_allclose([found.elpd, found.se, found.p_loo], wanted, rtol=0, atol=0.01 * ROWS / 1000)
    assert found.rows == ROWS and found.subsampling_se == 0
    assert found.pareto_k.max() <= expected.pareto_k.max() + 1e-6
    assert found.high_k == (expected.pareto_k > expected.good_k).sum()


@every_case
def test_checks_report_the_rows_and_the_model(name):
    t, means, found = table(), law_of(name).means, fitted(name).check(by="other").table
    y, north = CASES[name].response(t), t["other"] == "north"
    statistic = "mean"
    if name == "censored":  # No row is censored before the last event, so its curve is a share.
        statistic = found.index[3][1]
        time, p = float(statistic.split()[-1]), Draws(fitted(name))
        y, means = y > time, ORACLES["weibull"].law(means, p["shape"]).sf(time)
    if name == "asym_laplace":  # Only its quantile is to be believed.
        row = found.loc["other = north", "below mu"]
        below = y < Draws(fitted(name).unadjusted).eta(t)
        assert_allclose(
            [row["observed"], row["expected"]], [below[:, north].mean(), 0.6], atol=0.01
        )
        return
    if means.ndim == 3:
        statistic, y, means = 'share of "1"', y == 1, means[:, :, 1]
    if name == "average":  # It is checked as the count that it stands for.
        y, means = y * t["n"], means * t["n"].to_numpy()
    row = found.loc["other = north", statistic]
    assert_allclose(row["observed"], y[north].mean(), rtol=ROUNDING)
    # The check uses half of the draws.
    assert abs(row["expected"] - means[:, north].mean()) < 0.3 * means[:, north].mean(axis=1).std()
    assert row["lower"] < row["expected"] < row["upper"]


@pytest.mark.parametrize("name", SHAPES)
def test_a_saved_fit_answers_alike(name, tmp_path):
    fit = fitted(name)
    fit.save(tmp_path / "fit.nc")
    loaded = sf.Fit.load(tmp_path / "fit.nc")
    assert repr(loaded) == repr(fit) and loaded.to_dict() == fit.to_dict()
    assert loaded.predict(table()[:20]).equals(fit.predict(table()[:20]))
    assert loaded.loo(table(), subsample=100).elpd == fit.loo(subsample=100).elpd
