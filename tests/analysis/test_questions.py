"""Hypotheses, slopes, choices, R², whole effects and typical groups, against NumPy over the rows."""

import numpy as np
import pandas as pd
import pytest
from analysis.catalogue import CASES, QUICK, Draws, col, fitted, law_of, table
from numpy.testing import assert_allclose

import suffice as sf

ROUNDING = 1e-9


def test_a_hypothesis_is_its_left_side_less_its_right():
    fit, p = fitted("multilevel"), Draws(fitted("multilevel"))
    texts = [
        "exp(`g[c]` + x) > 2.5",
        "`1|site[3]` <= x / pi",
        "x > 0.3 & `g[b]` > 0.3",
        "x / `g[c]`",
    ]
    both = (p["x"] > 0.3) & (p["g[b]"] > 0.3)
    values = [
        np.exp(p["g[c]"] + p["x"]) - 2.5,
        p["1|site[3]"] - p["x"] / np.pi,
        both,
        p["x"] / p["g[c]"],
    ]
    assert_allclose(fit.hypothesis(texts, draws=True), np.hstack(values).T, rtol=ROUNDING)
    shares = [np.mean(values[0] > 0), np.mean(values[1] <= 0), both.mean(), np.nan]
    assert_allclose(fit.hypothesis(texts)["p_true"], shares)
    program = fitted("zip program")
    assert_allclose(program.hypothesis("slope > 0")["mean"], Draws(program)["slope"].mean())


@pytest.mark.parametrize("name", ["gaussian", "bernoulli", "cumulative", "lognormal", "truncated", "multilevel", "zip program"])  # fmt: skip
def test_a_slope_is_the_average_derivative(name):
    t, step = table(), 1e-5
    up, down = (law_of(name, t.assign(x=t["x"] + h)).means for h in (step, -step))
    slopes = (up - down) / (2 * step)
    expected = [slopes[:, t["other"] == x].mean(axis=(0, 1)) for x in ("north", "south")]
    # A central difference errs by about the square of its step.
    assert_allclose(fitted(name).slopes("x", by="other")["mean"], np.ravel(expected), rtol=1e-6)


@pytest.mark.parametrize("terms", ["ns(x, df = 3):g", "s(x) + I(x > 0)", "poly(x, 2) + log(x + 9)", "te(x, e, k = 3)"])  # fmt: skip
def test_slopes_of_curves_are_those_of_their_predictions(terms):
    t, step = table(), 1e-6
    fit = sf.fit(f"count ~ {terms}", t, family="poisson", chains=1, draws=20, warmup=50, seed=1)
    up, down = (fit.predict(t.assign(x=t["x"] + h), draws=True).mean() for h in (step, -step))
    assert_allclose(fit.slopes("x", draws=True).iloc[0], (up - down) / (2 * step), rtol=1e-5)


def test_a_slope_in_a_whole_number_or_a_date_is_for_one_unit():
    t = table().assign(day=lambda t: pd.Timestamp("2024-01-01") + pd.to_timedelta(t["site"], "D"))
    fit = sf.fit("real ~ I(n / 2) + as.numeric(day)", t, **QUICK)
    assert_allclose(fit.slopes("n")["mean"], Draws(fit)["I(n / 2)"].mean() / 2)
    assert_allclose(fit.slopes("day")["mean"], Draws(fit)["as.numeric(day)"].mean())


@pytest.mark.parametrize("lowest", [False, True])
def test_the_best_level_and_what_each_choice_would_lose(lowest):
    t, sign = table(), -1 if lowest else 1
    arms = np.array([law_of("bernoulli", t.assign(g=g)).means.mean(axis=1) for g in "abc"])
    found = fitted("bernoulli").best("g", lowest=lowest)
    assert found.index.tolist() == ["a", "b", "c"]
    assert_allclose(found["mean"], arms.mean(axis=1), rtol=ROUNDING)
    assert_allclose(found["p_best"], np.bincount((sign * arms).argmax(axis=0), minlength=3) / 400)
    assert_allclose(found["expected_loss"], ((sign * arms).max(axis=0) - sign * arms).mean(axis=1))


def test_levels_that_the_model_cannot_tell_apart_share_the_chance():
    fit = sf.fit('real ~ I(g == "a")', table(), **QUICK)
    found = fit.best("g")["p_best"]
    assert found["b"] == found["c"] and found.sum() == pytest.approx(1)


@pytest.mark.parametrize("name", ["gaussian", "poisson", "bernoulli", "multilevel", "zip program"])
def test_r2(name):
    for data, t in (None, table()), (table()[:70], table()[:70]):
        means, y = law_of(name, t).means, CASES[name].response(t)
        expected = means.var(axis=1) / (means.var(axis=1) + (y - means).var(axis=1))
        assert_allclose(fitted(name).r2(data, draws=True).iloc[0], expected, rtol=1e-8)


def test_r2_of_a_response_far_from_zero():
    t = table().assign(real=lambda t: t["real"] + 1e9)
    fit = sf.fit("real ~ g + x", t, **QUICK)
    means = Draws(fit).eta(t)
    expected = means.var(axis=1) / (means.var(axis=1) + (col(t, "real") - means).var(axis=1))
    assert_allclose(fit.r2(draws=True).iloc[0], expected, rtol=1e-5)  # 1e9 leaves seven digits.


def test_a_whole_effect_adds_what_the_level_departs_from():
    fit = sf.fit("real ~ g * x + (1 + x | site) + (1 | site:other)", table(), **QUICK)
    found, p = fit.effects(whole=True, draws=True), Draws(fit)
    for row, parts in [
        (("g", "a"), ["Intercept"]),
        (("g", "c"), ["Intercept", "g[c]"]),
        (("x", ""), ["x"]),
        (("g:x", "b"), ["x", "g:x[b]"]),
        (("x|site", "4"), ["x", "x|site[4]"]),
        (("1|site:other", "2:south"), ["Intercept", "1|site[2]", "1|site:other[2:south]"]),
    ]:
        assert_allclose(found.loc[row], sum(p[label] for label in parts).ravel(), rtol=ROUNDING)


def test_the_typical_group_needs_no_column_for_it():
    t, fit = (
        table(),
        sf.fit("count ~ g + x + (x | site) + (1 | other)", table(), family="poisson", **QUICK),
    )
    eta = Draws(fit).eta(t)
    assert_allclose(fit.predict(t[["g", "x"]], groups=False, draws=True).T, np.exp(eta))
    found = fit.predict(t.assign(site=99), "link", groups=["other"], draws=True)
    assert_allclose(found.T, eta + Draws(fit).at("1|other", t["other"]))
    assert_allclose(fit.predict(t, dpar="mu", groups=False, draws=True).T, np.exp(eta))


def test_a_programs_typical_group_lies_at_its_populations_centre():
    fit = fitted("nested program")
    found = fit.predict({"e": [2.0]}, groups=False, draws=True)
    assert_allclose(found.T, 2 * np.exp(Draws(fit)["centre"]))
    fixed = fitted("zip program")  # Its levels come from no population.
    assert fixed.predict(table(), groups=False).equals(fixed.predict(table()))


def test_kept_columns_come_through_as_they_were():
    t = pd.DataFrame({"g": ["a", None, "c"], "x": [0.5, 1, 2], "id": [2**60 + 1, 7, 7]}, [5, 3, 9])
    t["code"], t["at"] = (
        ["007", None, "=1"],
        pd.date_range("2024-03-30", periods=3, tz="Europe/Oslo"),
    )
    names = ["id", "code", "at", "x"]
    found = fitted("gaussian").predict(t, keep=names)
    pd.testing.assert_frame_equal(found[names], t[names], check_dtype=False)
    assert found.iloc[:, 4:].equals(fitted("gaussian").predict(t))
    assert fitted("cumulative").predict(t, keep="id")["id"].tolist() == t["id"].tolist()
    assert fitted("gaussian").predict(t[:0], keep="id").columns[0] == "id"


@pytest.mark.parametrize(
    "ask, words",
    [
        (lambda fit: fit.hypothesis("g[c] > 0"), "write `g\\[c\\]`"),
        (lambda fit: fit.hypothesis("X > 0"), 'no parameter "X". Did you mean "x"'),
        (lambda fit: fit.hypothesis("x == 0"), "never exactly equal"),
        (lambda fit: fit.hypothesis("log(x - 9) > 0"), "not a number in 400"),
        (lambda fit: fit.hypothesis("1 > 0"), "arithmetic and comparisons"),
        (lambda fit: fit.hypothesis("scale(x) > 0"), "arithmetic and comparisons"),
        (lambda fit: fit.hypothesis(3), "must be text"),
        (lambda fit: fit.slopes("g"), "no slope"),
        (lambda fit: fit.slopes("site"), "no slope"),
        (lambda fit: fit.best("x"), "say which to compare"),
        (lambda fit: fit.predict(table(), groups="sight"), 'Did you mean "site"'),
        (lambda fit: fit.predict(table(), groups=None), "groups takes"),
        (lambda fit: fit.predict(table(), keep="ID"), 'no column "ID" for keep='),
        (lambda fit: fit.predict(table().assign(mean=1), keep="mean"), 'own column "mean"'),
        (lambda _: fitted("cumulative").r2(), "no variance"),
        (lambda _: fitted("zip program").effects(whole=True), "for formulas"),
    ],
)
def test_refusals(ask, words):
    with pytest.raises(sf.ModelError, match=words):
        ask(fitted("multilevel"))


def test_a_long_predictor_beside_a_shift_that_reads_no_row():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.normal(size=(300, 6)), columns=[*"abcdey"])
    fit = sf.fit("y ~ a + b + c + d + e", rows, family="skew_normal", **QUICK)
    draws = Draws(fit)
    means = np.ravel(draws["Intercept"].mean()) + sum(draws[x].mean() * rows[x] for x in "abcde")
    assert_allclose(fit.predict(rows)["mean"], means, atol=1e-10)
    assert fit.loo().elpd == pytest.approx(-300 * 1.42, abs=40)  # A standard normal's entropy.
