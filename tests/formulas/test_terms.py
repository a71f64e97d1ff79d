"""Each kind of term and prior has the posterior that it should, and works in every later stage."""

import pickle
from itertools import product

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats
from support import assert_converged, assert_matches, assert_recovers, grid_moments, program

import suffice as sf

rng = np.random.default_rng(5)
N = 600
TABLE = pd.DataFrame(
    {
        "g": rng.integers(12, size=N),
        "f": rng.choice(list("abc"), N, p=[0.6, 0.3, 0.1]),
        "h": rng.choice(list("uv"), N),
        "k": rng.integers(4, size=N),
        "x": rng.normal(1, 1, N),
    }
)
TABLE["y"] = TABLE["x"] + (TABLE["f"] == "b") + rng.normal(size=12)[TABLE["g"]] + rng.normal(size=N)
STATED = {"Intercept": "normal(0, 1)", "b": "normal(0, 1)", "sigma": "exponential(1)"}
MODELS = {
    "shared": sf.formula("y ~ (1 + x |p| g)", sigma="~ (1 |p| g)", priors={"Intercept": "normal(0, 1)", "sigma_Intercept": "normal(0, 1)", "sd": "normal(0, 1)"}),
    "student": sf.formula('y ~ x + (1 + x | gr(g, dist = "student"))', priors=STATED | {"sd": "normal(0, 1)", "df": "gamma(9, 1)"}),
    "constants": sf.formula("y ~ x + f + (1 | g)", priors=STATED | {"x": "constant(1)", "f[c]": "constant(0.5)", "sd": "constant(0.7)"}),
    "bounded": sf.formula("y ~ x + f", priors=STATED | {"x": "normal(0, 1) T[6, ]", "f[b]": "normal(0, 1) T[, 0]"}),
    "sum": sf.formula("y ~ C(f, sum) * h + C(f, sum):x", priors=STATED),
    "monotonic": sf.formula("y ~ x + mo(k)", priors=STATED | {"simo": "dirichlet(2, 1, 1)"}),
}  # fmt: skip


@pytest.mark.parametrize("name", MODELS)
def test_it_is_simulated_fitted_saved_and_predicted(name, tmp_path):
    drawn = sf.simulate(MODELS[name], TABLE.drop(columns="y"), seed=2)
    fit, truth = sf.fit(MODELS[name], drawn, seed=1), drawn.attrs["parameters"]
    assert set(truth) == set(fit.summary().index)
    assert_recovers(fit, truth, sds=4.5)
    fit.save(tmp_path / "fit.nc")
    new = drawn[:9].assign(g=[0, 1, 2, 99, 99, 98, 3, 4, 5])
    expected = fit.predict(new, new_levels=True)
    for again in sf.Fit.load(tmp_path / "fit.nc"), pickle.loads(pickle.dumps(fit)):
        assert_allclose(again.predict(new, new_levels=True), expected, rtol=1e-12)
    # The first draw's predictions give SciPy the likelihood of that draw.
    first = dict(zip(fit.run.labels, fit.run.values[0, 0], strict=True))
    mu, sigma = (fit.predict(drawn, dpar=dpar, draws=True)[0] for dpar in ("mu", "sigma"))
    rows = stats.norm(mu, sigma).logpdf(drawn["y"]).sum()
    assert sf.log_likelihood(MODELS[name], drawn, first) == pytest.approx(rows, rel=1e-9)
    assert np.isfinite(fit.loo().elpd)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.slow
def test_the_prior_alone_is_what_simulation_draws(name):
    fit = sf.fit(MODELS[name], TABLE, prior_only=True, seed=1)
    table = TABLE.drop(columns="y").drop_duplicates(["g", "f"])
    simulated = [sf.simulate(MODELS[name], table, seed=s).attrs["parameters"] for s in range(120)]  # fmt: skip
    draws = pd.DataFrame(fit.run.values.reshape(-1, len(fit.run.labels)), columns=fit.run.labels)
    for label, own in pd.DataFrame(simulated).drop(columns="Intercept").items():
        assert stats.ks_2samp(own, draws[label][::4]).pvalue > 1e-4, label


def test_the_prior_alone_has_its_closed_form_on_many_distinct_rows(tmp_path):
    table = {"x": rng.normal(size=30_000), "y": rng.poisson(3, 30_000)}
    priors = {"x": "normal(3, 2) T[3, ]", "Intercept": "normal(1, 0.5)"}
    fit = sf.fit("y ~ x", table, family="poisson", priors=priors, center=False, prior_only=True, seed=1)  # fmt: skip
    assert_matches(fit, {"x": (stats.halfnorm(3, 2).mean(), stats.halfnorm(3, 2).std()), "Intercept": (1, 0.5)})  # fmt: skip
    fit.save(tmp_path / "fit.nc")
    assert len(fit.cells) == 1 and "Prior only" in repr(sf.Fit.load(tmp_path / "fit.nc"))
    with pytest.raises(sf.ModelError, match="only the prior"):
        fit.loo()
    steps = "sample a <- Normal(loc=2.0, scale=3.0)", "observe y : Row <- Poisson(rate=exp(a))"
    assert_matches(
        sf.fit(sf.program(program(*steps)), table, prior_only=True, seed=1), {"a": (2, 3)}
    )


def test_a_constant_is_an_offset_and_bounds_cut_the_posterior():
    x, z = TABLE["x"], TABLE["k"] - 1.5
    priors = {"x": "constant(2)", "z": "normal(0, 1) T[0.02, 0.1]", "Intercept": "constant(-1)"}
    fit = sf.fit("y ~ x + z", TABLE.assign(z=z), sigma=2, priors=priors, seed=1)
    grid = np.linspace(0.02, 0.1, 2001)
    logs = [stats.norm(2 * x - 1 + b * z, 2).logpdf(TABLE["y"]).sum() - b**2 / 2 for b in grid]
    assert list(fit.summary().index) == ["z"] and fit.priors == {"z": priors["z"]}
    assert_matches(fit, {"z": grid_moments(grid, np.array(logs))})
    assert fit.effects()["mean"]["x"].item() == 2


def test_sum_contrasts_give_least_squares_on_their_matrix():
    f, h, x = (np.asarray(TABLE[name]) for name in "fhx")
    coded = {k: 1.0 * (f == k) - (f == "c") for k in "ab"}
    columns = {"Intercept": np.ones(N), "h[v]": h == "v", "x": x}
    for k, column in coded.items():
        columns |= {f"C(f, sum)[{k}]": column, f"C(f, sum):h[{k}, v]": column * (h == "v")}
        columns |= {f"C(f, sum):x[{k}]": column * x}
    design = np.column_stack(list(columns.values()))
    covariance = np.linalg.inv(design.T @ design)
    exact = zip(covariance @ design.T @ TABLE["y"], np.sqrt(covariance.diagonal()), strict=True)
    fit = sf.fit("y ~ C(f, sum) * (h + x)", TABLE, sigma=1, priors={"b": "flat", "Intercept": "flat"}, seed=1)  # fmt: skip
    assert_matches(fit, dict(zip(columns, exact, strict=True)))
    effects = fit.effects()["mean"]["C(f, sum)"]
    assert list(effects.index) == ["a", "b", "c"] and effects.sum() == pytest.approx(0, abs=1e-12)
    default = sf.fit("y ~ C(f, sum):x", TABLE, method="laplace", seed=1).priors
    assert set(default) >= {f"C(f, sum):x[{k}]" for k in "abc"}  # With no margin, each has its own.


def test_student_effects_have_the_posterior_of_quadrature():
    y, noise = np.r_[rng.normal(0, 0.5, 14), 9.0], 0.6
    priors = {"sd": "normal(0, 2)", "g_df": "constant(3)"}
    fit = sf.fit('y ~ 0 + (1 | gr(g, dist = "student"))', {"y": y, "g": np.arange(15)}, sigma=noise, priors=priors, seed=1, draws=2000)  # fmt: skip
    sds, u = np.linspace(0.05, 3, 300), np.linspace(-6, 14, 4001)
    joint = stats.t(3, 0, sds[:, None, None]).pdf(u) * stats.norm(u, noise).pdf(y[:, None])
    logs = np.log(joint.sum(axis=2)).sum(axis=1) - sds**2 / 8
    last = special.softmax(logs) @ (joint[:, -1] / joint[:, -1].sum(axis=1, keepdims=True))
    assert_matches(fit, {"1|g_sigma": grid_moments(sds, logs), "1|g[14]": grid_moments(u, np.log(last))})  # fmt: skip
    new = fit.predict({"g": [99]}, new_levels=True, draws=True).to_numpy()[0]
    assert stats.kstest(new / fit.idata["posterior"]["1|g_sigma"].values.ravel(), stats.t(3).cdf).pvalue > 1e-3  # fmt: skip


def test_a_new_level_is_correlated_across_parameters():
    g, effects = np.repeat(np.arange(300), 30), rng.multivariate_normal([0, 0], [[1, 0.32], [0.32, 0.16]], 300)  # fmt: skip
    table = {"g": g, "y": rng.normal(effects[g, 0], np.exp(effects[g, 1]))}
    fit = sf.fit("y ~ (1 |p| g)", table, sigma='~ (1 | gr(g, id = "p"))', seed=1)
    assert_recovers(fit, {"g_cor[Intercept, sigma_Intercept]": 0.8, "sigma_1|g_sigma": 0.4})
    mu, sigma = (fit.predict({"g": [-1]}, "link", dpar=dpar, new_levels=True, draws=True).to_numpy()[0] for dpar in ("mu", "sigma"))  # fmt: skip
    assert np.corrcoef(mu, sigma)[0, 1] == pytest.approx(fit.summary()["mean"]["g_cor[Intercept, sigma_Intercept]"], abs=0.04)  # fmt: skip


def test_correlations_follow_the_lkj_prior():
    fit = sf.fit("y ~ (f + x | g)", TABLE, priors={"cor": "lkj(2)"}, prior_only=True, seed=1)
    labels = [label for label in fit.summary().index if label.startswith("g_cor")]
    assert len(labels) == 6  # Each is beta(eta + size / 2 - 1) on (-1, 1).
    assert_matches(fit, dict.fromkeys(labels, (0, stats.beta(3, 3, -1, 2).std())))


def test_a_monotonic_effect_has_the_posterior_of_quadrature():
    k = np.repeat([0, 1, 2], 8)
    y = rng.normal(np.array([0, 0.3, 1.0])[k])
    priors = {"b": "normal(0, 1)", "simo": "dirichlet(2, 3)", "Intercept": "constant(0)"}
    fit = sf.fit("y ~ mo(k)", {"y": y, "k": k}, sigma=1, priors=priors, seed=1, draws=2000)
    slope, share = np.array(
        list(product(np.linspace(-1, 2, 150), np.linspace(0.002, 0.998, 150)))
    ).T
    means = 2 * slope[:, None] * np.c_[0 * share, share, 1 + 0 * share][:, k]
    logs = stats.norm(means).logpdf(y).sum(axis=1) - slope**2 / 2 + stats.beta(2, 3).logpdf(share)
    assert_converged(fit)
    assert_matches(fit, {"mo(k)": grid_moments(slope, logs), "mo(k)_simo[1]": grid_moments(share, logs)})  # fmt: skip


def test_an_ordinal_link_need_not_be_symmetric():
    values = {"x": 0.4, "threshold[0]": -1.0, "threshold[1]": 0.2, "threshold[2]": 1.5}
    model = sf.formula("k ~ x", "cumulative", "cloglog")
    edges = np.r_[-np.inf, -1.0, 0.2, 1.5, np.inf] - 0.4 * TABLE[["x"]].to_numpy()
    chances = np.diff(stats.gumbel_l.cdf(edges))[np.arange(N), TABLE["k"]]
    assert sf.log_likelihood(model, TABLE, values) == pytest.approx(np.log(chances).sum())
    predicted = sf.fit(model, TABLE, method="laplace", seed=1).predict(TABLE[:5])["mean"]
    assert_allclose(predicted.sum(axis=1), 1)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("y ~ (1 |p| g) + (1 |p| f)", {}, "must be the same after the last bar"),
        ('y ~ (1 | gr(g, dist = "cauchy"))', {}, 'must be "gaussian" or "student"'),
        ('y ~ (1 |p| gr(g, id = "q"))', {}, "an id between its bars already"),
        (
            'y ~ (1 | gr(g, dist = "student")) + (0 + x | gr(g, dist = "student"))',
            {},
            "both have g_df. Join them",
        ),
        ("y ~ (1 | gr(g, by = f))", {}, '"by" does not fit'),
        ("y ~ (C(f, sum) | g)", {}, "sum contrasts cannot vary by group"),
        ("y ~ C(f, helmert)", {}, "sum or treatment"),
        ("y ~ x", {"priors": {"x": "normal(0, 1) T[2, 1]"}}, "lower must be below the upper"),
        ("y ~ x", {"priors": {"x": "exponential(1) T[, -1]"}}, "gives no mass"),
        ("y ~ x", {"priors": {"sigma": "constant(-1)"}}, "positive numbers"),
        ("y ~ 1", {"sigma": 1, "priors": {"Intercept": "constant(1)"}}, "nothing to estimate"),
        ("y ~ x", {"priors": {"x": "flat"}, "prior_only": True}, "proper priors.* x is flat"),
        ("y ~ mo(k)", {"priors": {"simo": "dirichlet(1, 2)"}}, "has 3 steps"),
        ("y ~ mo(f)", {}, "order of the levels"),
    ],
)
def test_refusals(text, options, message):
    with pytest.raises(sf.SufficeError, match=message):
        sf.fit(text, TABLE, **options)


@pytest.mark.parametrize("prior", ["beta(1, 1)", "uniform(0, 1)", "flat T[0, 1]"])
def test_a_flat_prior_between_two_bounds_is_proper(prior):
    model = sf.formula("k ~ 1", "zero_inflated_poisson", priors={"Intercept": "normal(0, 1)", "zi": prior})  # fmt: skip
    assert_matches(sf.fit(model, TABLE, prior_only=True, seed=1), {"zi": (0.5, 12**-0.5)})
    drawn = [sf.simulate(model, TABLE[:2], seed=s).attrs["parameters"]["zi"] for s in range(60)]
    assert stats.kstest(drawn, "uniform").pvalue > 1e-3


@pytest.mark.parametrize(
    ("prior", "law", "low", "high"),
    [
        ("logistic(1, 2)", stats.logistic(1, 2), 30, np.inf),
        ("double_exponential(1, 2)", stats.laplace(1, 2), -np.inf, -20),
        ("inv_gamma(3, 2)", stats.invgamma(3, scale=2), 40, 90),
        ("uniform(0, 9000)", stats.uniform(0, 9000), 1, 2),
    ],
)
def test_a_prior_is_drawn_between_bounds_that_hold_little_of_it(prior, law, low, high):
    bounds = ", ".join(str(end) if np.isfinite(end) else "" for end in (low, high))
    model = sf.formula("y ~ 0 + factor(i)", sigma=1, priors={"b": f"{prior} T[{bounds}]"})
    drawn = sf.simulate(model, pd.DataFrame({"i": range(300)}), seed=1).attrs["parameters"]
    shares = (law.cdf(list(drawn.values())) - law.cdf(low)) / (law.cdf(high) - law.cdf(low))
    assert stats.kstest(shares, "uniform").pvalue > 1e-3


def test_a_report_goes_on_when_the_prior_is_too_wide_to_draw_responses_from(tmp_path):
    fit = sf.fit("k ~ 1", TABLE, family="poisson", priors={"Intercept": "normal(0, 100)"}, prior_only=True, seed=1)  # fmt: skip
    fit.report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "Not checked: the response cannot be drawn" in page and "<h2>Parameters" in page
    assert repr(sf.fit(fit.model, TABLE, prior_only=True, seed=1)).count("Prior only") == 1


def test_degrees_of_freedom_take_a_prior_by_their_formula():
    term, priors = '(1 | gr(g, dist = "student"))', {"sigma_df": "gamma(9, 1)"}
    fit = sf.fit(f"y ~ {term}", TABLE, sigma=f"~ {term}", priors=priors, prior_only=True, seed=1)
    assert (fit.priors["g_df"], fit.priors["sigma_g_df"]) == ("gamma(2, 0.1)", "gamma(9, 1)")
