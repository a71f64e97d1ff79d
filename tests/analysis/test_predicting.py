import numpy as np
import pandas as pd
import polars as pl
import pytest
from analysis.catalogue import QUICK, Draws, col, expit, fitted, law_of, table
from numpy.testing import assert_allclose
from scipy import stats
from support import program

import suffice as sf
from suffice.analysis.rows import batches


def test_links_and_single_parameters():
    t, fit = table(), fitted("zero_inflated_poisson")
    p = Draws(fit)
    eta, zi = p.eta(t) + np.log(col(t, "e")), p["zi_Intercept"] + p.at("zi_g", t["g"])
    assert_allclose(fit.predict(t, "link", draws=True).T, eta)
    assert_allclose(fit.predict(t, "link", dpar="zi", draws=True).T, zi)
    assert_allclose(fit.predict(t, dpar="mu", draws=True).T, np.exp(eta))
    assert_allclose(fit.predict(t[["g"]], dpar="zi", draws=True).T, expit(zi))


def test_a_program_has_links_and_parameters_too():
    t, fit = table(), fitted("zip program")
    p = Draws(fit)
    eta = p.at("level", t["k"]) + p["slope"] * col(t, "x")
    assert_allclose(fit.predict(t, "link", draws=True).T, eta)
    assert_allclose(fit.predict(t, dpar="zero_prob", draws=True).T, expit(-p.at("gate", t["k"])))


def test_one_of_several_observes():
    model = program(
        "sample a <- Normal(loc=0.0, scale=5.0)",
        "sample b <- Normal(loc=0.0, scale=5.0)",
        "observe count : Row <- Poisson(rate=exp(a))",
        "observe size : Row <- Exponential(rate=exp(-b))",
    )
    t = table()
    fit = sf.fit(sf.program(model), t, **QUICK)
    p = Draws(fit)
    assert_allclose(fit.predict(t[:3], response="size")["mean"], np.exp(p["b"]).mean())
    assert_allclose(fit.average(response="count")["mean"], np.exp(p["a"]).mean())
    with pytest.raises(sf.ModelError, match=r"observes count and size. Choose one, with response="):
        fit.predict(t)
    assert set(fit.check().table.index.get_level_values("response")) == {"count", "size"}
    both = stats.poisson.logpmf(col(t, "count"), np.exp(p["a"]))
    both += stats.expon.logpdf(col(t, "size"), scale=np.exp(p["b"]))
    assert_allclose(fit.loo().elpd, -np.log(np.exp(-both).mean(axis=0)).sum(), atol=0.2)


def test_a_group_is_predicted_in_the_class_that_its_rows_show():
    model = program(
        "sample low <- LogNormal(loc=0.0, scale=0.5)",
        "sample gap <- LogNormal(loc=2.0, scale=0.5)",
        "let rates = [low, low + gap]",
        "marginalize z : Class <- Categorical(probs=[0.5, 0.5]) [over=Site]",
        "    observe y : Row <- Poisson(rate=rates[z]) [via=site]",
        objects="object Class : FinSet 2\nobject Site : FinSet 7",
    )
    site = np.repeat(np.arange(6), 50)
    t = {"site": site, "y": np.random.default_rng(0).poisson(np.where(site % 2, 9, 1))}
    fit = sf.fit(sf.program(model), t, **QUICK)
    assert_allclose(fit.predict({"site": [0, 1, 6]})["mean"], [1, 9, 5], rtol=0.15)
    assert fit.check().ok
    for refused in fit.loo, lambda: sf.compare({"a": fit, "b": fit}):
        with pytest.raises(sf.ModelError, match="independent given the parameters"):
            refused()


def test_terms_keep_what_they_learnt():
    t = table()
    fit = sf.fit("real ~ scale(e) + ns(x, 3) + poly(n, 2) + cut(size, 3)", t, **QUICK)
    assert_allclose(fit.predict(t[5:7]), fit.predict(t)[5:7], rtol=1e-12)
    fit = sf.fit("real ~ scale(e)", t, **QUICK)
    p = Draws(fit)
    expected = p["Intercept"] + p["scale(e)"] * (7 - t["e"].mean()) / t["e"].std()
    assert_allclose(fit.predict({"e": [7]}, draws=True).T, expected)


def test_rows_keep_their_order_and_index_across_batches(monkeypatch):
    fit, t = fitted("gaussian"), table().sample(frac=1, random_state=0)
    whole = fit.predict(t)
    assert whole.index.equals(t.index)
    assert_allclose(whole["mean"], law_of("gaussian", t).means.mean(axis=0))
    monkeypatch.setattr(batches, "_SORTED_TOGETHER", 100)
    assert [len(part) for part in fit.predict_batches(t)] == [100, 100, 40]
    assert_allclose(fit.predict(pl.from_pandas(t)), whole, rtol=1e-12)


def test_a_missing_value_gives_a_missing_prediction():
    new = {"g": ["a", None, "b", "c"], "x": [0, 0, np.nan, 1], "real": [None] * 4}
    for kind in "mean", "predictive":
        missing = fitted("gaussian").predict(new, kind).isna()
        assert missing.all(axis=1).tolist() == missing.any(axis=1).tolist() == [0, 1, 1, 0]
    assert fitted("gaussian").predict({"g": [None], "x": [1.0]}).isna().all(axis=None)
    assert fitted("gaussian").predict(table()[:0]).shape == (0, 4)


def test_a_column_of_whole_numbers_may_later_hold_fractions(tmp_path):
    fit = sf.fit("real ~ floor(n) + n", table().assign(n=lambda t: t["n"]), **QUICK)
    p = Draws(fit)
    expected = (p["Intercept"] + 2 * p["floor(n)"] + 2.5 * p["n"]).mean()
    assert_allclose(fit.predict({"n": [2.5, np.nan]})["mean"], [expected, np.nan])
    (tmp_path / "late.csv").write_text("n\n" + "3\n" * 300_000 + "2.5\n")
    found = fit.predict(tmp_path / "late.csv")
    assert len(found) == 300_001
    assert_allclose(found["mean"].iloc[-1], expected)
    assert_allclose(fit.average(data=tmp_path / "late.csv")["mean"], found["mean"].mean())


def test_predictive_intervals_are_those_of_the_family():
    t = pd.DataFrame({"y": np.random.default_rng(0).poisson(20, 100_000)})
    fit = sf.fit("y ~ 1", t, family="poisson", seed=1)
    (row,) = fit.predict(t[:1], "predictive", prob=0.9).to_dict("records")
    assert_allclose([row["lower"], row["upper"]], stats.poisson(20).interval(0.9), atol=1)
    drawn = fit.predict(t[:2], "predictive", draws=True)
    assert abs(np.corrcoef(drawn)[0, 1]) < 0.06
    assert drawn.equals(fit.predict(t[:2], "predictive", draws=True))
    assert not drawn.equals(fit.predict(t[:2], "predictive", draws=True, seed=2))


def test_rate_scales_the_shape_and_an_offset_does_not():
    """brms 1808: mean 1 per unit, shape 2 and exposure 4 give a variance of 6, or of 12."""
    t = {"y": np.random.default_rng(0).negative_binomial(2, 2 / 3, 100_000), "e": np.ones(100_000)}
    for text, variance in ("y | rate(e) ~ 1", 6), ("y ~ offset(log(e))", 12):
        fit = sf.fit(text, t, family="negbinomial", seed=1)
        drawn = fit.predict({"e": [4.0] * 20}, "predictive", draws=True).to_numpy()
        assert_allclose([drawn.mean(), drawn.var()], [4, variance], rtol=0.04)


def test_new_levels_share_an_effect_with_their_own_rows_only(monkeypatch):
    """brms 956."""
    fit = sf.fit("real ~ 1 + (1 | site)", table().astype({"site": str}), seed=1)
    p, new = Draws(fit), {"site": ["X", "X", "Y", "3"]}
    with pytest.raises(sf.DataError, match=r'site at the level "X" and "Y".*new_levels=True'):
        fit.predict(new)
    monkeypatch.setattr(batches, "_SORTED_TOGETHER", 1)
    effects = fit.predict(new, new_levels=True, draws=True).to_numpy().T - p["Intercept"]
    x, again, y, _ = (effects / p["1|site_sigma"]).T
    assert_allclose(x, again)
    assert_allclose(effects[:, [3]], p["1|site[3]"], atol=1e-12)
    assert abs(np.corrcoef(x, y)[0, 1]) < 0.06
    assert min(stats.kstest(z, "norm").pvalue for z in (x, y)) > 0.001


@pytest.mark.parametrize(
    "slope, column, values", [("x", "x", [0, 1]), ("other", "other", ["north", "south"])]
)
def test_new_levels_follow_the_correlations(slope, column, values):
    fit = sf.fit(f"real ~ 1 + (1 + {slope} | site)", table(), **QUICK)
    p, name = Draws(fit), slope if slope == "x" else "other[south]"
    new = {"site": np.repeat(np.arange(100, 150), 2), column: values * 50}
    drawn = fit.predict(new, new_levels=True, draws=True).to_numpy().T
    sd, r = (
        p["x|site_sigma" if slope == "x" else "other|site_sigma[south]"],
        p[f"site_cor[Intercept, {name}]"],
    )
    first = (drawn[:, ::2] - p["Intercept"]) / p["1|site_sigma"]
    second = ((drawn[:, 1::2] - drawn[:, ::2]) / sd - r * first) / np.sqrt(1 - r**2)
    assert_allclose(np.cov(first.ravel(), second.ravel()), np.eye(2), atol=0.04)


def test_a_new_pair_of_known_levels_is_new():
    t = table().query("not (g == 'a' and other == 'south')")
    fit = sf.fit("real ~ (1 | g:other)", t, **QUICK)
    found = fit.predict({"g": ["b"], "other": ["south"]}, draws=True).T
    assert_allclose(found, Draws(fit)["Intercept"] + Draws(fit)["1|g:other[b:south]"])
    with pytest.raises(sf.DataError, match='g:other at the level "a:south"'):
        fit.predict({"g": ["a"], "other": ["south"]})


@pytest.mark.parametrize(
    "name, new, options, error, words",
    [
        ("gaussian", {"g": ["bb"], "x": [0]}, {"new_levels": True}, sf.DataError, 'g at the level "bb".*Did you mean "b"'),
        ("gaussian", {"g": ["a"], "X": [0]}, {}, sf.DataError, 'no column "x".*Did you mean "X"'),
        ("gaussian", {"g": ["a"], "x": ["one"]}, {}, sf.DataError, '"x".*other text'),
        ("gaussian", {"g": ["a"], "x": [np.inf]}, {}, sf.DataError, "must be finite"),
        ("poisson", {"g": ["a"], "e": [-1.0]}, {}, sf.DataError, "must be finite"),
        ("zip program", {"k": [3], "x": [0]}, {}, sf.DataError, "from 0 to 2.*such as 3"),
        ("zip program", {"k": [0.5], "x": [0]}, {}, sf.DataError, "from 0 to 2.*such as 0.5"),
        ("gaussian", {"g": ["a"]}, {"kind": "median"}, sf.ModelError, 'no kind "median"'),
        ("gaussian", {"g": ["a"]}, {"dpar": "sigm"}, sf.ModelError, 'Did you mean "sigma"'),
        ("gaussian", {"g": ["a"]}, {"dpar": "sigma", "kind": "link"}, sf.ModelError, 'no formula for "sigma"'),
        ("gaussian", {"g": ["a"]}, {"prob": 95}, sf.ModelError, "between 0 and 1"),
    ],
)  # fmt: skip
def test_refusals(name, new, options, error, words):
    with pytest.raises(error, match=words):
        fitted(name).predict(new, **options)


@pytest.mark.slow
def test_a_smooth_is_summarised_by_its_moments_where_its_sum_is_normal():
    rng = np.random.default_rng(0)
    t = pd.DataFrame({"x": rng.uniform(0, 4, 40_000).round(1)})
    fit = sf.fit("y ~ s(x)", t.assign(y=rng.normal(np.sin(t["x"]))), seed=1)
    new = pd.DataFrame({"x": np.linspace(0, 4, 2_500)})
    found, drawn = fit.predict(new), fit.predict(new, draws=True).to_numpy()
    gaps = (found["upper"] - np.quantile(drawn, 0.975, axis=1)) / drawn.std(axis=1)
    # The draws' own quantile has an error of 0.05 sd. Rows that agree to the digit used them.
    assert np.abs(gaps).max() < 0.2 and np.mean(np.abs(gaps) > 1e-9) > 0.5
    assert_allclose(found["mean"], drawn.mean(axis=1), atol=1e-9)
