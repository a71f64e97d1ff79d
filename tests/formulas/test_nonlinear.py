"""Non-linear formulas, against SciPy's least squares and the values that made the data."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats
from support import assert_matches, assert_recovers

import suffice as sf

WIDE = {"top_b": "normal(3, 10)", "half_b": "lognormal(0, 2)"}


def saturating(rng, n, x):
    g = rng.integers(2, size=n)
    return pd.DataFrame(
        {"x": x, "g": np.array(["a", "b"])[g], "y": rng.normal((3 + g) * x / (1.5 + x), 0.5)}
    )


@pytest.mark.parametrize("doses", [5, 10**9])
def test_the_posterior_is_that_of_least_squares(rng, doses):
    table = saturating(rng, 40_000, 8 * rng.integers(1, doses + 1, 40_000) / doses)
    fit = sf.fit(
        "y ~ top * x / (half + x)", table, nl=True, top="~ g", half="~ 1", priors=WIDE, seed=1
    )
    best, covariance = optimize.curve_fit(
        lambda x, a, b, half: (a + b * x[1]) * x[0] / (half + x[0]),
        [table.x, table.g == "b"],
        table.y,
    )
    labels = "top_Intercept", "top_g[b]", "half_Intercept"
    assert_matches(
        fit, dict(zip(labels, zip(best, np.sqrt(covariance.diagonal()), strict=True), strict=True))
    )
    assert len(fit.cells) == 10 if doses == 5 else fit.certificate
    new = pd.DataFrame({"x": [1.5], "g": ["b"]})
    assert fit.predict(new)["mean"][0] == pytest.approx(2, abs=0.02)
    assert fit.predict(new[["g"]], kind="link", dpar="top")["mean"][0] == pytest.approx(4, abs=0.05)


def test_the_likelihood_takes_the_link_and_a_fixed_parameter(rng):
    x, y = rng.normal(size=200), rng.integers(2, size=200)
    model = sf.formula(
        "y ~ guess + (1 - guess) * inv_logit(eta)",
        "bernoulli",
        "identity",
        nl=True,
        guess=0.25,
        eta="~ x",
    )
    got = sf.log_likelihood(model, {"x": x, "y": y}, {"eta_Intercept": 0.3, "eta_x": -1})
    assert got == pytest.approx(
        stats.bernoulli.logpmf(y, 0.25 + 0.75 * special.expit(0.3 - x)).sum()
    )


def test_curves_that_vary_by_group_get_a_surrogate_and_are_saved(rng, tmp_path):
    g, t = rng.integers(60, size=20_000), rng.uniform(0, 5, 20_000)
    own = rng.multivariate_normal([0, 0], [[0.25, 0.045], [0.045, 0.0225]], 60)
    table = pd.DataFrame({"g": g, "t": t})
    table["y"] = rng.normal((3 + own[g, 0]) * -np.expm1(-np.exp(own[g, 1] - 0.5) * t), 0.3)
    fit = sf.fit(
        "y ~ a * (1 - exp(-exp(k) * t))", table, nl=True, a="~ (1 |p| g)", k="~ (1 |p| g)",
        priors={"a_b": "normal(2, 3)", "k_b": "normal(0, 1)"}, seed=1,
    )  # fmt: skip
    assert fit.certificate
    assert_recovers(
        fit,
        {
            "a_Intercept": 3,
            "k_Intercept": -0.5,
            "k_1|g_sigma": 0.15,
            "g_cor[a_Intercept, k_Intercept]": 0.6,
        },
    )
    fit.save(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(
        sf.Fit.load(tmp_path / "fit.nc").predict(table[:5]), fit.predict(table[:5])
    )


@pytest.mark.parametrize(
    ("text", "options", "words"),
    [
        ("y ~ top * x / (half + x)", {}, 'nl=True, top="~ 1"'),
        ("y ~ a * x^b", {}, "nl=True"),
        ("y ~ a * exp(x)", {"a": "~ 1"}, "nl=True"),
        ("y ~ a * x", {"nl": True}, "give a formula for each parameter"),
        ("y ~ a * x + c", {"nl": True, "a": "~ 1"}, 'c="~ 1"'),
        ("y ~ a * x", {"nl": True, "a": "~ 1", "c": "~ 1"}, "names no such parameter"),
        ("y ~ a * x", {"nl": True, "a": "~ 1"}, "a_Intercept needs a prior"),
        ("y ~ scale(a) * x", {"nl": True, "a": "~ 1"}, "cannot take a parameter"),
        ("y ~ a * log(x - 1)", {"nl": True, "a": "~ 1"}, "must be finite"),
    ],
)
def test_a_slip_is_named(rng, text, options, words):
    with pytest.raises(sf.SufficeError, match=words):
        sf.fit(text, saturating(rng, 50, rng.uniform(0, 2, 50)), **options)
