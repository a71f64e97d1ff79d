"""The groups that ArviZ gets, against SciPy over the rows, and ArviZ's own work on them."""

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pytest
from analysis.catalogue import CASES, QUICK, SHAPES, Draws, col, fitted, law_of, table
from numpy.testing import assert_allclose
from scipy import stats

import suffice as sf

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")


def only(group):
    (values,) = group.data_vars.values()
    return values.values.reshape(-1, values.shape[-1])


@pytest.mark.parametrize("name", SHAPES)
def test_the_groups_by_row_are_in_the_tables_order(name):
    tree, y = fitted(name).to_arviz(), CASES[name].response(table())
    assert_allclose(only(tree["log_likelihood"]), law_of(name).log_density(y), rtol=1e-7)
    assert_allclose(only(tree["observed_data"])[0], y)
    assert only(tree["posterior_predictive"]).shape == (400, 240)


def test_a_large_table_is_sampled_with_a_warning():
    t = table()
    with pytest.warns(sf.SufficeWarning, match="a random 50 of the 240 rows"):
        tree = fitted("poisson").to_arviz(rows=50)
    rows = tree["observed_data"]["row"].values
    assert len(set(rows)) == 50 and (tree["constant_data"]["g"].values == col(t, "g")[rows]).all()
    expected = law_of("poisson").log_density(col(t, "count"))[:, rows]
    assert_allclose(only(tree["log_likelihood"]), expected)


def test_a_weighted_row_has_its_copies():
    fit = sf.fit("count | weights(w) ~ g", table(), family="poisson", **QUICK)
    tree = fit.to_arviz()
    assert_allclose(only(tree["observed_data"])[0], col(table(), "count").repeat(table()["w"]))
    assert_allclose(az.loo(tree).elpd, fit.loo().elpd, atol=0.01)


def test_the_log_prior_is_of_the_centred_intercept_and_a_loaded_fit_has_it(tmp_path):
    t, priors = (
        table().assign(x=lambda t: t["x"] + 5),
        {"Intercept": "normal(1, 2)", "x": "normal(0, 0.05)"},
    )
    t.to_parquet(tmp_path / "rows.parquet")
    fit = sf.fit("real ~ x + (1 | site)", tmp_path / "rows.parquet", priors=priors, **QUICK)
    fit.save(tmp_path / "fit.nc")
    p, tree = Draws(fit), sf.Fit.load(tmp_path / "fit.nc").to_arviz()
    found = tree["log_prior"]
    assert set(found.data_vars) == {"Intercept", "x", "sigma", "1|site_sigma"}
    centred = stats.norm.logpdf(p["Intercept"] + p["x"] * t["x"].mean(), 1, 2)
    assert_allclose(found["Intercept"].values.ravel(), centred.ravel())
    assert_allclose(found["x"].values.ravel(), stats.norm.logpdf(p["x"], 0, 0.05).ravel())
    assert_allclose(found["sigma"], fit.to_arviz()["log_prior"]["sigma"])
    assert "conflict" in az.psense_summary(tree, var_names="x")["diagnosis"]["x"]


@pytest.mark.slow
def test_predictors_may_have_the_names_of_arvizs_dimensions(tmp_path):
    t = table().rename(columns={"x": "summary", "g": "column", "e": "sample", "count": "row"})
    fit = sf.fit("row ~ summary + column + sample", t, family="poisson", **QUICK)
    tree = fit.to_arviz()
    assert len(az.summary(tree)) == len(az.summary(fit.idata)) == len(az.psense_summary(tree)) == 5
    assert np.isfinite(az.loo(tree).elpd)
    for plot in az.plot_forest, az.plot_dist, az.plot_trace_dist, az.plot_ppc_rootogram:
        plot(tree, backend="matplotlib")
    fit.save(tmp_path / "fit.nc")
    assert len(az.summary(az.from_netcdf(tmp_path / "fit.nc"))) == 5
    assert sf.Fit.load(tmp_path / "fit.nc").summary().equals(fit.summary())
    plt.close("all")
