"""Counts in several columns, against SciPy, and against the same trials one to a row."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats
from support import assert_matches, assert_recovers, native_likelihood, numeric_gradient

import suffice as sf

MODEL = sf.formula("cbind(a, b, c) | trials(n) ~ g", "multinomial")
TRUTH = {"Intercept[b]": 0.3, "g[v, b]": -0.5, "Intercept[c]": -0.8, "g[v, c]": 0.9}
COLUMNS = list("abc")


def chances(t, at):
    second = (t["g"] == "v").to_numpy()
    logits = [at[f"Intercept[{k}]"] + at[f"g[v, {k}]"] * second for k in "bc"]
    return special.softmax(np.stack(np.broadcast_arrays(0, *logits), axis=-1), axis=-1)


def log_density(t, shares):
    return stats.multinomial.logpmf(t[COLUMNS].to_numpy(), t["n"].to_numpy(), shares)


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(3)
    t = pd.DataFrame({"g": rng.choice(["u", "v"], 300), "n": rng.integers(0, 12, 300)})
    t[COLUMNS] = rng.multinomial(t["n"], chances(t, TRUTH))
    return t.assign(w=rng.integers(1, 4, 300), x=rng.normal(size=300))


@pytest.fixture(scope="module")
def fit(table):
    return sf.fit(MODEL, table, seed=1)


def over_draws(fit, t):
    draws = fit.run.values.reshape(-1, len(TRUTH))
    return chances(t, dict(zip(fit.summary().index, draws.T[:, :, None], strict=True)))


@pytest.mark.parametrize(("strategy", "size"), [("exact", 2), ("rows", 300)])
@pytest.mark.parametrize("trials", ["trials(n) + ", ""])
def test_the_likelihood_and_its_gradient(table, strategy, size, trials):
    model = sf.formula(f"cbind(a, b, c) | {trials}weights(w) ~ g", "multinomial")

    def by_row(at):
        return table["w"] @ log_density(table, chances(table, at))

    cells = sf.collapse(model, table, strategy=strategy)
    assert len(cells) == size
    value, gradient = native_likelihood(model, cells, TRUTH)
    assert [value, sf.log_likelihood(model, cells, TRUTH)] == pytest.approx([by_row(TRUTH)] * 2)
    assert gradient == pytest.approx(numeric_gradient(by_row, TRUTH), rel=1e-6, abs=1e-6)


def test_it_has_the_posterior_of_its_trials(fit, table):
    long = table.melt("g", COLUMNS, "y", "copies")
    single = sf.fit("y | weights(copies) ~ g", long, family="categorical", seed=2).summary()
    assert_matches(fit, dict(single[["mean", "sd"]].iterrows()))
    assert not fit.problems and "could not be tested" not in str(fit)


def test_predictions_averages_and_draws(fit, table, tmp_path):
    new = table[["g", "n"]][:20]
    means = over_draws(fit, new).mean(axis=0) * new[["n"]].to_numpy()
    fit.save(tmp_path / "fit.nc")
    assert_allclose(sf.Fit.load(tmp_path / "fit.nc").predict(new)["mean"][COLUMNS], means)
    assert_allclose(fit.predict(new, response="c")["mean"], means[:, 2])
    assert_allclose(fit.average(data=new)["mean"], means.mean(axis=0))
    drawn = fit.predict(new, "predictive", draws=True)
    assert (sum(drawn[k] for k in COLUMNS).to_numpy() == new[["n"]].to_numpy()).all()
    # 4,000 draws of counts whose sd is under 2.
    assert_allclose(fit.predict(new, "predictive")["mean"][COLUMNS], means, atol=0.13)


def test_loo_scores_whole_rows(fit, table):
    scores = log_density(table, over_draws(fit, table))
    plain = np.log(len(scores)) - special.logsumexp(-scores, axis=0)
    assert fit.loo().elpd == pytest.approx(plain.sum(), abs=0.05)  # Smoothing moves it little.


def test_totals_validation_and_arviz(fit, table):
    means = over_draws(fit, table).mean(axis=0) * table[["n"]].to_numpy()
    assert_allclose(fit.total(table)["mean"], means.sum(axis=0))
    drawn = fit.total(table, kind="predictive", draws=True)
    assert (drawn.sum() == table["n"].sum()).all()
    y, found = table[COLUMNS].to_numpy(), fit.validate(table)
    deviance = 2 * (special.xlogy(y, y) - special.xlogy(y, means)).sum(axis=1).mean()
    assert found.deviance == pytest.approx(deviance, rel=1e-3)  # It uses fewer of the draws.
    tree = fit.to_arviz(rows=20)
    assert list(tree["observed_data"]) == list(tree["posterior_predictive"]) == COLUMNS
    assert len(tree["log_likelihood"]) == 1


def test_checks_look_at_each_column(fit, table, tmp_path):
    found = fit.check()
    assert found.ok
    assert_allclose(found.table.loc["b", "all rows", "mean"]["observed"], table["b"].mean())
    fit.report(page := tmp_path / "report.html")
    assert "No plots" not in page.read_text()
    clumped = sf.fit(MODEL, table.assign(**{k: 4 * table[k] for k in "abcn"}), seed=1)
    assert "times more than a multinomial allows" in clumped.problems[0]
    assert not clumped.check().ok


def test_a_simulated_table_is_fitted_by_a_surrogate(rng):
    t = pd.DataFrame({"g": rng.choice(["u", "v"], 30_000), "x": rng.normal(size=30_000), "n": 6})
    model = sf.formula("cbind(a, b, c) | trials(n) ~ g + x", "multinomial")
    truth = TRUTH | {"x[b]": 0.4, "x[c]": -0.2}
    fit = sf.fit(model, sf.simulate(model, t, truth, seed=1), seed=1)
    assert_recovers(fit, truth)
    assert fit.certificate is not None


def test_counts_must_add_up(table):
    with pytest.raises(sf.DataError, match="trials that are the sum of the counts"):
        sf.collapse(MODEL, table.assign(n=table["n"] + 1))
    with pytest.raises(sf.DataError, match=r'counts.*"b".*-1'):
        sf.collapse(MODEL, table.assign(a=table["a"] + table["b"] + 1, b=-1))
