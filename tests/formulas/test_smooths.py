"""Smooths and Gaussian processes, against mgcv and closed forms."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import interpolate
from support import assert_converged

import suffice as sf

FOLDER = Path(__file__).parents[1] / "r"
ROWS, MGCV = pd.read_csv(FOLDER / "smooths.csv"), json.loads((FOLDER / "smooths.json").read_text())


def assert_curve(found, mean, sd, shift=0.1, spread=0.08):
    assert np.all(np.abs(found["mean"] - mean) < shift * np.asarray(sd))
    assert np.allclose(found["sd"], sd, rtol=spread)


@pytest.mark.slow
@pytest.mark.parametrize("text", MGCV)
def test_curves_are_close_to_mgcvs(text):
    """The knots and the treatment of the smoothness differ, so they agree only within their errors."""
    fit = sf.fit(text, ROWS, family="poisson" if text.startswith("count") else "gaussian", seed=1)
    found, expected = fit.predict(ROWS[:40], kind="link"), pd.DataFrame(MGCV[text])
    assert_converged(fit)
    assert np.sqrt(np.mean(((found["mean"] - expected["mean"]) / expected["sd"]) ** 2)) < 0.4
    # mgcv's errors given the smoothness are too small, and its correction is large near a bound.
    assert np.median(found["sd"] / expected["conditional"]) > 0.85
    assert np.median(found["sd"] / expected["sd"]) < 1.25  # With ti(), 40,000 draws give 1.203.


def test_a_smooth_that_is_not_shrunk_is_least_squares_on_its_knots_and_goes_on_linearly():
    knots, at = [0, 1, 2.5, 4, 6], np.array([-3, -1, 0, 0.7, 3, 6, 8.0])
    priors = {"sds": "constant(1000)", "s(x)_linear": "flat", "Intercept": "flat"}
    fit = sf.fit("level ~ s(x, knots = c(0, 1, 2.5, 4, 6))", ROWS, sigma=0.5, priors=priors, seed=1)
    spline = interpolate.CubicSpline(knots, np.eye(5), bc_type="natural")
    inside, design = at.clip(0, 6), spline(ROWS.x)
    new, inverse = (
        spline(inside) + (at - inside)[:, None] * spline(inside, 1),
        np.linalg.inv(design.T @ design),
    )
    mean, sd = new @ inverse @ design.T @ ROWS.level, 0.5 * np.sqrt(np.diag(new @ inverse @ new.T))
    assert_curve(fit.predict({"x": at}), mean, sd)
    assert "s(x) has 4.0 effective degrees of freedom, of 4." in fit.notes


KERNELS = {
    "exp_quad": lambda r: np.exp(-r * r / 2),
    "matern52": lambda r: (1 + 5**0.5 * r + 5 * r * r / 3) * np.exp(-(5**0.5) * r),
    "matern32": lambda r: (1 + 3**0.5 * r) * np.exp(-(3**0.5) * r),
    "exponential": lambda r: np.exp(-r),
}


@pytest.mark.parametrize(
    "kernel", [pytest.param(k, marks=[pytest.mark.slow] * (k != "exp_quad")) for k in KERNELS]
)
def test_a_gaussian_process_against_its_closed_form(kernel):
    rows, at = ROWS[:60], np.linspace(0.5, 5.5, 6)
    priors = {"sdgp": "constant(0.8)", "lscale": "constant(1.2)"}
    text = (
        f"level ~ 0 + gp(x, cov = '{kernel}', c = 2, k = {200 if kernel == 'exponential' else 40})"
    )
    fit = sf.fit(text, rows, sigma=1, priors=priors, seed=1)
    every = np.r_[at, rows.x]
    prior = 0.64 * KERNELS[kernel](np.abs(every[:, None] - every) / 1.2)
    gain = prior[:6, 6:] @ np.linalg.inv(prior[6:, 6:] + np.eye(60))
    assert_curve(
        fit.predict({"x": at}),
        gain @ rows.level,
        np.sqrt(np.diag(prior[:6, :6] - gain @ prior[6:, :6])),
    )


def test_effects_give_the_curve_and_a_saved_fit_predicts_it(tmp_path):
    rows = ROWS.assign(age=np.floor(ROWS.x * 10.1).astype(int))
    fit = sf.fit("count ~ s(age)", rows, family="poisson", seed=1)
    fit.save(tmp_path / "fit.nc")
    links = sf.Fit.load(tmp_path / "fit.nc").predict({"age": range(61)}, kind="link", draws=True)
    expected = np.exp(links - fit.idata["posterior"]["Intercept"].values.ravel()).mean(axis=1)
    assert np.allclose(
        fit.effects(exp=True).loc["s(age)"].loc[list(map(str, range(61))), "mean"], expected
    )
    assert "s(age)[3]" not in str(fit) and "s(age)_sd" in str(fit)


def test_too_small_a_basis_is_a_problem():
    x = np.linspace(0, 6, 5000)
    rows = {"x": x, "y": np.random.default_rng(0).normal(np.sin(3 * x))}
    small, enough = (sf.fit(f"y ~ s(x, k = {k})", rows, seed=1).problems for k in (7, 20))
    assert any("Raise k" in problem for problem in small) and not enough


def test_stated_knots_let_cells_add_up():
    model = sf.formula("level ~ s(x, k = 5, knots = c(0, 6))")
    added = sf.collapse(model, ROWS[:700]) + sf.collapse(model, ROWS[700:])
    whole = sf.fit(model, ROWS, seed=1).predict(ROWS[:5])
    assert_curve(sf.fit(model, added, seed=2).predict(ROWS[:5]), whole["mean"], whole["sd"])


@pytest.mark.slow
def test_a_smooth_beside_users_who_are_integrated_out():
    rng = np.random.default_rng(1)
    user, x = rng.integers(3000, size=12_000), rng.uniform(0, 6, 12_000).round(1)
    rows = {
        "user": user,
        "x": x,
        "y": rng.poisson(np.exp(np.sin(x) + rng.normal(0, 0.5, 3000)[user])),
    }
    ours, theirs = (
        sf.fit("y ~ s(x) + (1 | user)", rows, family="poisson", method=m, seed=1)
        for m in ("auto", "nuts")
    )
    assert ours.run.settings.method == "integrated"
    expected = theirs.predict(at := {"user": [1] * 3, "x": [1, 3, 5]}, kind="link")
    assert_curve(ours.predict(at, kind="link"), expected["mean"], expected["sd"])


@pytest.mark.parametrize(
    ("term", "cause"),
    [
        ("s(round(x))", "needs 10 distinct values, and there are 7. Give k = 7"),
        ("s(x, bs = 're')", r"\(1 \| x\)"),
        ("s(x, bs = 'ds')", "choose among 'tp'"),
        ("s(x, knots = c(3, 1))", "knots must rise"),
        ("te(x, z, k = 30)", "900 basis functions; the limit is 400"),
        ("te(x, z, k = c(4, 5, 6))", "one for each"),
        ("s(f)", "a number is needed"),
        ("s(x):z", "a term of its own"),
        ("gp(x, c = 0.5)", "c must be over 1"),
    ],
)
def test_a_faulty_term_names_its_cause(term, cause):
    with pytest.raises(sf.SufficeError, match=cause):
        sf.fit(f"level ~ {term}", ROWS)
