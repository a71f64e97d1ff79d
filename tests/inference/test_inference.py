"""NUTS, SVI and Laplace, and what a Fit says about them."""

import os
import signal
import subprocess
import sys
import time

import arviz as az
import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy import special, stats
from support import assert_converged, assert_matches

import suffice as sf
from suffice.inference import nuts
from suffice.inference.approximate import pareto_k
from suffice.inference.convergence import diagnose

RNG = np.random.default_rng(0)
X = RNG.normal(size=50)
TABLE = {
    "x": X,
    "z": X + 0.5 * RNG.normal(size=50),
    "y": RNG.normal(X),
    "g": np.resize(list("abc"), 50),
}
LINEAR = sf.formula("y ~ 0 + x + z", sigma=1, priors={"b": "normal(0, 2)"})
DESIGN = np.c_[TABLE["x"], TABLE["z"]]
PRECISION = DESIGN.T @ DESIGN + np.eye(2) / 4
MEAN = np.linalg.solve(PRECISION, DESIGN.T @ TABLE["y"])


def normal_posterior(sds):
    return dict(zip("xz", zip(MEAN, sds, strict=True), strict=True))


@pytest.mark.parametrize("rates", [(2, 10), (200, 150)])
@pytest.mark.parametrize("strategy", ["exact", "counts", "rows"])
def test_two_poisson_rates_have_their_conjugate_posterior(rates, strategy):
    y = RNG.poisson(np.repeat(rates, 300))
    model = sf.formula("y ~ 0 + g", "poisson", "identity", {"b": "exponential(1)"})
    fit = sf.fit(model, {"y": y, "g": np.repeat(["A", "B"], 300)}, strategy=strategy, seed=1)
    exact = [stats.gamma(part.sum() + 1, 0, 1 / 301) for part in (y[:300], y[300:])]
    assert_converged(fit)
    assert_matches(fit, {f"g[{k}]": (d.mean(), d.std()) for k, d in zip("AB", exact, strict=True)})


@pytest.mark.parametrize("method", ["nuts", "svi", "laplace"])
def test_every_method_is_exact_for_a_normal_posterior(method):
    fit = sf.fit(LINEAR, TABLE, method=method, seed=1, draws=3000)
    assert_matches(fit, normal_posterior(np.sqrt(np.diag(np.linalg.inv(PRECISION)))))
    assert not fit.problems
    assert ("R-hat" in str(fit)) == fit.summary()["r_hat"].notna().all() == (method == "nuts")
    assert ("Pareto k" in str(fit)) == (method != "nuts")


def test_svi_is_not_called_poor_where_it_has_the_posterior():
    rng, rows = np.random.default_rng(0), 3000
    x = rng.normal(size=rows)
    line = stats.linregress(x, y := rng.normal(1 + 2 * x))
    sigma = np.std(y - line.intercept - line.slope * x, ddof=2)
    expected = {
        "Intercept": (line.intercept, line.intercept_stderr),
        "x": (line.slope, line.stderr),
        "sigma": (sigma, sigma / np.sqrt(2 * rows)),
    }
    cells = sf.collapse("y ~ x", {"x": x, "y": y})
    for seed in range(20):
        fit = sf.fit("y ~ x", cells, method="svi", seed=seed, draws=4000)
        assert_matches(fit, expected)
        assert not fit.problems


@pytest.mark.parametrize("posterior", [stats.norm(0, 4), stats.t(3, 0, 0.8), stats.cauchy(0, 0.6)])
def test_a_normal_that_is_too_narrow_or_too_light_has_the_pareto_k_of_arviz(posterior):
    points = stats.norm.ppf((np.arange(4000) + 0.3) / 4000)
    ratios = posterior.logpdf(points) - stats.norm.logpdf(points)
    assert (
        0.7 < pareto_k(ratios) == pytest.approx(array_stats.psislw(-ratios, r_eff=1)[1], rel=1e-8)
    )


def test_the_last_losses_are_minus_the_log_evidence():
    fit = sf.fit(LINEAR, TABLE, method="svi", seed=1)
    evidence = stats.multivariate_normal.logpdf(
        TABLE["y"], np.zeros(50), np.eye(50) + 4 * DESIGN @ DESIGN.T
    )
    assert fit.losses[0] > fit.losses[-1] == pytest.approx(-evidence, abs=0.01)


def test_a_mean_field_guide_has_the_conditional_sds_and_admits_it():
    with pytest.warns(sf.SufficeWarning, match="Pareto k.*Use NUTS"):
        fit = sf.fit(LINEAR, TABLE, method="svi", guide="mean-field", seed=1, draws=3000)
    assert_matches(fit, normal_posterior(np.diag(PRECISION) ** -0.5))
    evidence = stats.multivariate_normal.logpdf(
        TABLE["y"], np.zeros(50), np.eye(50) + 4 * DESIGN @ DESIGN.T
    )
    gap = (np.log(np.diag(PRECISION)).sum() - np.linalg.slogdet(PRECISION)[1]) / 2
    assert fit.losses[-100:].mean() == pytest.approx(gap - evidence, abs=0.15)


def test_svi_moves_from_the_mode_to_the_best_normal_of_a_skewed_posterior():
    # The log of a Gamma(2, 4) rate. The best normal has variance 1/2, and Laplace's is not at its mean.
    fit = sf.fit(
        "y ~ 1",
        {"y": [0, 1, 1, 0]},
        "svi",
        family="poisson",
        priors={"Intercept": "flat"},
        seed=1,
        draws=20_000,
    )
    assert_matches(fit, {"Intercept": (np.log(2 / 4) - 1 / 4, 0.5**0.5)}, shift=0.06, spread=1.05)


def test_svi_with_many_correlated_parameters():
    rng = np.random.default_rng(1)
    table = {"y": rng.poisson(30, 3000), "g": np.arange(3000) % 150}
    fit = sf.fit(
        "y ~ factor(g)", table, "svi", family="poisson", priors={"b": "flat"}, seed=1, draws=4000
    )
    totals = np.bincount(table["g"], table["y"])
    expected = (
        special.digamma(totals[7]) - special.digamma(totals[0]),
        np.sqrt(1 / totals[0] + 1 / totals[7]),
    )
    assert_matches(fit, {"factor(g)[7]": expected})
    assert not fit.problems


def test_svi_takes_its_settings():
    fit = sf.fit(LINEAR, TABLE, method="svi", steps=7, learning_rate=0.01, particles=1, seed=1)
    assert len(fit.losses) == 7
    assert "had not converged" in str(fit)


def test_nuts_takes_its_settings_and_reports_under_the_names_of_arviz():
    fit = sf.fit("y ~ x + z + g", TABLE, seed=1, target_accept=0.99, max_tree_depth=2)
    recorded = fit.idata["sample_stats"]
    assert {"diverging", "acceptance_rate", "energy", "lp", "step_size", "n_steps"} <= set(recorded)
    assert recorded["acceptance_rate"].mean() > 0.97
    assert recorded["tree_depth"].max() == 2
    assert "Raise max_tree_depth" in str(fit)
    assert "acceptance rate 0.9" in str(fit)


def test_failed_diagnostics_say_what_to_do():
    with pytest.warns(sf.SufficeWarning, match="effective draws.*Raise draws"):
        sf.fit("y ~ x", TABLE, seed=1, draws=20)
    wall = sf.fit(
        "y ~ 0 + g",
        {"y": [0, 0, 3, 4], "g": list("aabb")},
        family="poisson",
        link="identity",
        seed=1,
    )
    assert "diverged" in " ".join(wall.problems)


def test_the_summary_and_the_diagnostics_are_those_of_arviz():
    fit = sf.fit("y ~ x * g", TABLE, seed=1, draws=301, max_tree_depth=1)
    theirs = az.summary(fit.idata, ci_prob=0.9, ci_kind="eti", round_to="none")
    tails = az.ess(fit.idata, method="tail", prob=(0.05, 0.95)).dataset
    theirs["ess_tail"] = np.concatenate([np.ravel(values) for values in tails.values()])
    ours = fit.summary(prob=0.9)
    assert list(ours.index) == list(theirs.index)
    for column in "mean", "sd", "ess_bulk", "ess_tail", "r_hat", "mcse_mean":
        np.testing.assert_allclose(ours[column], theirs[column], rtol=0.01)
    np.testing.assert_allclose(ours["lower"], theirs["eti90_lb"])


def test_r_hat_sees_chains_that_differ_in_place_or_in_spread():
    x = RNG.normal(size=(3, 4, 500))
    x[1, 0] += 1
    x[2, 0] *= 3
    assert list(diagnose(x.transpose(1, 2, 0), np.arange(3))[:, 3] > 1.05) == [False, True, True]


@pytest.mark.parametrize("text", ["y ~ x + g", "y ~ x + (1 | g)"])
def test_the_same_seed_gives_the_same_draws_on_any_number_of_threads(monkeypatch, text):
    def draws(threads, seed):
        monkeypatch.setattr(nuts, "cores", lambda: threads)
        return sf.fit(text, TABLE, seed=seed, draws=100, warmup=100).idata["posterior"]["x"].values

    np.testing.assert_array_equal(draws(1, 5), draws(4, 5))
    assert not np.array_equal(draws(1, 5), draws(1, 6))


def test_a_fit_prints_what_it_was_made_from():
    fit = sf.fit("y ~ x + g", TABLE | {"x": np.r_[np.nan, X[1:]]}, seed=1)
    for shown in str(fit), fit._repr_html_().replace("&gt;", ">"):
        for part in (
            "49 rows -> 3 cells (exact)",
            "Dropped 1 row",
            "g[c]",
            "student_t(5, 0,",
            "R-hat",
            "Seconds: collapse",
            "All diagnostics pass",
        ):
            assert part in shown
    assert fit.certificate is None
    assert fit.idata["posterior"]["g"].dims == ("chain", "draw", "g_dim")


def test_importing_loads_no_heavy_library():
    code = (
        "import sys, suffice; print({'numpy', 'pandas', 'duckdb', 'jax', 'llvmlite'} & "
        "set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.slow
@pytest.mark.parametrize(
    "work",
    [
        "sf.fit('y ~ x', {'y': [1, 3, 2, 5], 'x': [1, 2, 3, 4]}, warmup=10**8)",
        "sf.collapse('y ~ 1', duckdb.sql('SELECT i % 7 AS y FROM range(10000000000000) "
        "t(i)'), family='poisson')",
    ],
)
def test_ctrl_c_stops_work_that_would_take_hours(work):
    code = (
        "import duckdb, suffice as sf\nsf.fit('y ~ 1', {'y': [1, 3, 2]}, "
        "draws=500)\nprint(flush=True)\n"
        f"try:\n    {work}\nexcept KeyboardInterrupt:\n    print('stopped')"
    )
    restore = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    with subprocess.Popen(
        [sys.executable, "-c", code], stdout=subprocess.PIPE, text=True, preexec_fn=restore
    ) as child:
        try:
            child.stdout.readline()
            time.sleep(1)
            os.kill(child.pid, signal.SIGINT)
            assert (child.communicate(timeout=20)[0], child.returncode) == ("stopped\n", 0)
        finally:
            child.kill()


@pytest.mark.parametrize("side", ["factor(g)", "0 + factor(g)"])
def test_hundreds_of_fixed_levels_have_the_posterior_of_least_squares(side):
    rng = np.random.default_rng(0)
    g = np.repeat(np.arange(200), rng.integers(2, 60, 200))
    x = rng.normal(g / 50)
    y = rng.normal(rng.normal(size=200)[g] + x)
    first = np.ones(len(g)) if side[0] == "f" else g == 0
    design = np.c_[first, g[:, None] == np.arange(1, 200), x]
    covariance = np.linalg.inv(design.T @ design)
    labels = [
        "Intercept" if side[0] == "f" else "factor(g)[0]",
        *(f"factor(g)[{k}]" for k in range(1, 200)),
        "x",
    ]
    priors = dict.fromkeys(["b", labels[0]], "flat")
    fit = sf.fit(f"y ~ {side} + x", {"y": y, "g": g, "x": x}, sigma=1, priors=priors, seed=1)
    exact = zip(covariance @ design.T @ y, np.sqrt(np.diag(covariance)), strict=True)
    assert_matches(fit, dict(zip(labels, exact, strict=True)))
    assert fit.idata["sample_stats"]["n_steps"].mean() < 20


@pytest.mark.parametrize("draws", [400, 401])
@pytest.mark.parametrize("stay", [0, 0.1, 0.9])
def test_diagnostics_of_chains_that_repeat_their_draws_are_arvizs(draws, stay):
    fresh = RNG.random((4, draws, 3)) >= stay
    last = np.maximum.accumulate(fresh * np.arange(draws)[:, None], axis=1)
    x = np.take_along_axis(RNG.normal(size=fresh.shape), last, axis=1)
    expected = [[az.ess(own, method="bulk"), az.rhat(own)] for own in x.transpose(2, 0, 1)]
    np.testing.assert_allclose(diagnose(x, np.arange(3))[:, [1, 3]], expected, rtol=2e-3)
