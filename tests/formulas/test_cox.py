"""Cox models, against stored output of R's survival, and plain NumPy over the episodes."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import assert_converged, assert_matches

import suffice as sf

HERE = Path(__file__).parents[1] / "r"
ANSWERS = json.loads((HERE / "survival.json").read_text())
PLAIN = ["x", "arm"]
CASES = {
    "plain": ("t | cens(c) ~ x + arm", PLAIN),
    "strata": ("t | cens(c) + bhaz(gr = f) ~ x + arm", PLAIN),
    "late": ("t | cens(c) + trunc(lb = entry) ~ x + arm", PLAIN),
    "frailty": ("t | cens(c) ~ x + arm + (1 | g)", PLAIN),
    "ties": ("month | cens(open) ~ x + arm", PLAIN),
    "changing": (
        "t | cens(c) ~ arm + tve(x, knots = c(3, 8))",
        ["arm", "tve(x)[0 to 3]", "tve(x)[3 to 8]", "tve(x)[8 to Inf]"],
    ),
}


@pytest.fixture(scope="module")
def table():
    return pd.read_csv(HERE / "survival.csv")


@pytest.mark.parametrize("name", CASES)
def test_the_coefficients_are_those_of_coxph(table, name):
    (text, labels), answer = CASES[name], ANSWERS[name]
    fit = sf.fit(text, table, family="cox", where="t > entry" if name == "late" else None, seed=1)
    assert_converged(fit)
    expected = dict(zip(labels, zip(answer["mean"], answer["sd"], strict=True), strict=True))
    # Efron's rule for ties is itself an approximation, of the likelihood that we use.
    assert_matches(fit, expected, shift=0.4 if name == "ties" else 0.2)


def test_the_likelihood_is_that_of_split_episodes(table):
    table = table[table.t > table.entry].assign(w=lambda d: 1 + d.g % 3)
    model = sf.formula(
        "t | cens(c) + trunc(lb = entry) + weights(w) + bhaz(gr = f, knots = c(1.5, 6)) "
        "~ x + tve(factor(arm), knots = 3)", "cox",
    )  # fmt: skip
    edges, spans = np.array([0, 1.5, 3, 6, np.inf]), ["0 to 1.5", "1.5 to 3", "3 to 6", "6 to Inf"]
    baseline = np.array([[-0.3, 0, 0.2, 0.5], [0.4, 0.1, 0, -0.2]])
    values = {"Intercept": -2, "x": 0.4, "f[q]": 0.1}
    values |= {"tve(factor(arm))[1, 0 to 3]": 0.7, "tve(factor(arm))[1, 3 to Inf]": 0.2}
    for level, own in zip("pq", baseline, strict=True):
        values |= {f"bhaz[{level}, {span}]": x for span, x in zip(spans, own, strict=True)}
    x, arm, t, entry, q = (
        table.assign(q=table.f == "q")[[c]].to_numpy(float) for c in ("x", "arm", "t", "entry", "q")
    )
    logs = -2 + 0.4 * x + 0.1 * q + arm * [0.7, 0.7, 0.2, 0.2] + baseline[q[:, 0].astype(int)]
    exposed = (np.minimum(t, edges[1:]) - np.maximum(entry, edges[:-1])).clip(min=0)
    events = (edges[:-1] < t) & (t <= edges[1:]) & (table[["c"]].to_numpy() == 0)
    expected = table.w @ (events * logs - exposed * np.exp(logs)).sum(axis=1)
    cells = sf.collapse(model, table[:1000]) + sf.collapse(model, table[1000:])
    for data in table, cells:
        assert sf.log_likelihood(model, data, values | {"bhaz_sigma": 1}) == pytest.approx(expected)


def test_start_stop_rows_are_the_whole_life(table):
    model = sf.formula("t | cens(c) + trunc(lb = start) + bhaz(knots = c(2.5, 7)) ~ arm", "cox")
    whole = table.assign(start=0.0)
    split = pd.concat([whole.assign(t=whole.t / 3, c=1), whole.assign(start=whole.t / 3)])
    values = {"Intercept": -2, "arm": 0.5, "bhaz": [0.1, -0.2, 0.3], "bhaz_sigma": 1}
    assert sf.log_likelihood(model, split, values) == pytest.approx(
        sf.log_likelihood(model, whole, values)
    )


@pytest.mark.parametrize("step", [1, 0.1])
def test_coarse_times_do_not_shrink_the_effect(rng, step):
    """A third leave in each step, where exact times would be out by many sds."""
    arm, end = rng.integers(2, size=200_000), rng.integers(1, 8, 200_000)
    t = np.ceil(rng.exponential(3 * np.exp(-0.5 * arm)))
    rows = {"arm": arm, "t": np.minimum(t, end) * step, "c": t > end}
    fit = sf.fit("t | cens(c) ~ arm", rows, family="cox", seed=1)
    arm = fit.summary().loc["arm"]
    assert abs(arm["mean"] - 0.5) < 3 * arm["sd"] < 0.02
    assert not fit.check().problems


def test_draws_follow_the_hazards_from_each_entry():
    model = sf.formula("t | trunc(lb = start) + bhaz(knots = 2) ~ 1", "cox")
    values = {"Intercept": 0, "bhaz": np.log([0.2, 1]), "bhaz_sigma": 1}
    t = sf.simulate(model, pd.DataFrame({"start": np.ones(5000)}), values, seed=1)["t"]
    hazard = np.where(t < 2, 0.2 * (t - 1), 0.2 + t - 2)
    assert stats.kstest(hazard, "expon").pvalue > 0.01


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("t | cens(-c) ~ x", "an event or right censoring"),
        ("t | trunc(ub = 99) ~ x", "right censoring and late entry"),
        ("t | cens(c) + trunc(lb = entry) ~ x", "times after each row's entry"),
        ("I(month - 1) | cens(c) ~ x", "add one"),
        ("t | cens(c > -1) ~ x", "every row is censored"),
        ("t ~ x + tve(x)", "drop the term x"),
        ("t | bhaz(gr = f) ~ f", "its own level already"),
        ("t | bhaz(knots = c(3, 2)) ~ x", "times that rise"),
        ("month | bhaz(knots = 2.5, step = 1) ~ x", "steps of 1"),
        ("t ~ strata(f)", r"bhaz\(gr = g\)"),
    ],
)
def test_a_slip_is_named(table, text, words):
    with pytest.raises(sf.SufficeError, match=words):
        sf.fit(text, table, family="cox")


def test_the_curve_is_survfits_and_survives_saving(table, tmp_path):
    sf.fit("t | cens(c) ~ x + arm", table, family="cox", seed=1).save(tmp_path / "fit.nc")
    fit, new = (
        sf.Fit.load(tmp_path / "fit.nc"),
        pd.DataFrame({"x": [0.5, None], "arm": 1}, ["a", "b"]),
    )
    got, answer = fit.survival(new, times=[2, 5, 10]), ANSWERS["curve"]
    assert (np.abs(got.loc["a", "mean"] - answer["mean"]) < 0.7 * np.array(answer["sd"])).all()
    np.testing.assert_allclose(got.loc["a", "sd"], answer["sd"], rtol=0.12)
    assert got.loc["b"].isna().all(axis=None)
    drawn = fit.survival(new[:1], times=[2, 5, 10], draws=True)
    np.testing.assert_allclose(drawn.mean(axis=1), got["mean"][:3])


@pytest.mark.parametrize("rows", [3, 3000])
def test_any_lifetime_family_has_curves_from_time_zero(table, rows):
    fit = sf.fit(
        "t | cens(c) + trunc(lb = entry) ~ x", table, family="weibull", where="t > entry", seed=1
    )
    x, posterior = np.linspace(-1, 1, rows), fit.idata["posterior"]
    a, b, shape = (posterior[name].values.reshape(-1, 1) for name in ("Intercept", "x", "shape"))
    law = stats.weibull_min(shape, scale=np.exp(a + b * x[-2:]) / stats.weibull_min(shape).mean())
    got = fit.survival({"x": x}, times=[0, 4])["mean"].to_numpy()[-4:]
    np.testing.assert_allclose(got, np.c_[np.ones(2), law.sf(4).mean(axis=0)].ravel(), rtol=1e-3)
    with pytest.raises(sf.ModelError, match="finite numbers"):
        fit.survival({"x": x}, times=["soon"])
