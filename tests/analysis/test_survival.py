"""check() and the plots of a censored response."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from analysis.catalogue import QUICK
from numpy.testing import assert_allclose
from scipy import stats

import suffice as sf
from suffice.fitting import outlook


def churn(count, shapes=(0.8, 1.3)):
    rng = np.random.default_rng(0)
    pro = rng.random(count) < 0.5
    t, end = 20 * rng.weibull(np.where(pro, shapes[1], shapes[0])), rng.uniform(1, 36, count)
    return pd.DataFrame(
        {"plan": np.where(pro, "pro", "free"), "t": np.minimum(t, end), "c": 1 * (t > end)}
    )


def kaplan_meier(t):
    return stats.ecdf(stats.CensoredData.right_censored(t["t"], t["c"] == 1)).sf.evaluate


def times_of(table):
    return np.array([float(name.split()[-1]) for name in table.index])


def test_crossing_hazards_fail_until_the_shape_may_differ():
    t = churn(12_000)
    fit = sf.fit("t | cens(c) ~ plan", t, family="weibull", **QUICK)
    checked, means = fit.check(), fit.summary()["mean"]
    assert len(checked.problems) == 1 and 'try shape="~ plan"' in checked.problems[0]
    for plan, own in t.groupby("plan"):
        table = checked.table.loc[f"plan = {plan}"]
        assert_allclose(table["observed"], kaplan_meier(own)(times_of(table)), rtol=1e-9)
        law = stats.weibull_min(means["shape"])
        mean = np.exp(means["Intercept"] + means.get(f"plan[{plan}]", 0))
        # The curve is averaged over a few draws, each of which is about 0.005 off.
        assert_allclose(table["expected"], law.sf(times_of(table) * law.mean() / mean), atol=0.005)
    assert sf.fit("t | cens(c) ~ plan", t, family="weibull", shape="~ plan", **QUICK).check().ok


def test_a_column_outside_the_model_is_named():
    checked = sf.fit("t | cens(c) ~ 1", churn(8_000), family="weibull", **QUICK).check(by="plan")
    assert "try a term in plan" in checked.problems[0]


def test_the_band_is_greenwoods():
    t = churn(4_000, (1, 1))
    table = sf.fit("t | cens(c) ~ 1", t, family="exponential", **QUICK).check().overall
    curve = stats.ecdf(stats.CensoredData.right_censored(t["t"], t["c"] == 1)).sf
    band = curve.confidence_interval()
    width = band.high.evaluate(times_of(table)) - band.low.evaluate(times_of(table))
    assert_allclose(table["upper"] - table["lower"], width, rtol=0.1)


def test_counted_rows_give_the_same_curves():
    t = churn(6_000).assign(t=lambda t: np.ceil(t["t"] * 4) / 4)
    counted = t.value_counts().reset_index(name="w")
    fit = sf.fit("t | cens(c) + weights(w) ~ plan", counted, family="weibull", **QUICK)
    table = fit.check().overall
    assert_allclose(table["observed"], kaplan_meier(t)(times_of(table)), rtol=1e-9)


def on_the_right(y, limit, start):
    return {"y": np.minimum(y, limit), "c": 1 * (y > limit)}


def at_visits(y, limit, start):
    last = np.ceil(limit)
    code = np.where(y > last, 1, np.where(y < 1, -1, 2))
    return {"y": np.clip(np.floor(y), 1, last), "end": np.floor(y) + 1, "c": code}


def late_entry(y, limit, start):
    return on_the_right(np.where(y > start, y, np.nan), start + limit, start) | {"start": start}


SCHEMES = {
    "right": ("cens(c)", on_the_right),
    "left": ("cens(c)", lambda y, *_: {"y": np.maximum(y, 0.5), "c": -1 * (y < 0.5)}),
    "one visit": ("cens(c)", lambda y, limit, _: {"y": limit, "c": np.where(y > limit, 1, -1)}),
    "visits": ("cens(c, end)", at_visits),
    "late entry": ("cens(c) + trunc(lb = start)", late_entry),
}


@pytest.mark.parametrize("scheme", SCHEMES)
def test_censoring_of_each_kind_may_depend_on_the_predictors(scheme):
    rng, count = np.random.default_rng(1), 9_000
    x, (addition, censor) = rng.integers(-2, 3, count) / 2, SCHEMES[scheme]
    y, limit = 3 * np.exp(x) * rng.weibull(2, count), rng.exponential(6 * np.exp(-x))
    t = censor(y, limit, rng.uniform(0, 2, count)) | {"x": x}
    right = sf.fit(f"y | {addition} ~ x", t, family="weibull", **QUICK).check()
    assert right.ok, right
    assert_allclose(right.table["observed"], right.table["expected"], atol=0.025)
    assert not sf.fit(f"y | {addition} ~ x", t, family="exponential", **QUICK).check().ok


def test_censored_counts():
    rng = np.random.default_rng(2)
    limit = rng.integers(2, 9, 20_000)
    for y, ok in (rng.poisson(4, 20_000), True), (rng.negative_binomial(4, 0.5, 20_000), False):
        t = pd.DataFrame({"t": np.minimum(y, limit), "c": 1 * (y > limit)})
        checked = sf.fit("t | cens(c) ~ 1", t, family="poisson", **QUICK).check()
        assert checked.ok == ok
        times = times_of(checked.overall)
        assert_allclose(checked.overall["observed"], kaplan_meier(t)(times), rtol=1e-9)


def test_the_plots_draw_the_curves(tmp_path):
    t = churn(600)
    fit = sf.fit("t | cens(c) ~ plan", t, family="weibull", **QUICK)
    for figure in fit.plot.data(), fit.plot.rootogram():
        steps = [line for line in figure.axes[0].lines if line.get_drawstyle() == "steps-post"]
        for line, (_, own) in zip(steps, t.groupby("plan"), strict=True):
            at, shares = line.get_data()
            assert_allclose(shares[1:], kaplan_meier(own)(at[1:]), rtol=1e-9)
        plt.close(figure)
    fit.report(tmp_path / "fit.html")
    assert "Kaplan-Meier curves of t" in (tmp_path / "fit.html").read_text()


@pytest.mark.parametrize("strategy", ["exact", "auto"])
def test_a_lognormal_interval_may_start_at_zero(strategy, monkeypatch):
    """That is censoring on the left."""
    monkeypatch.setattr(outlook.Outlook, "strata_are_cheap", lambda _: True)
    x = (rng := np.random.default_rng(0)).normal(size=30_000)
    y = np.maximum(rng.lognormal(5 + 0.3 * x), 150)
    options = {"family": "lognormal", "method": "laplace", "strategy": strategy, "seed": 1}
    left = {"x": x, "y": y, "c": np.where(y == 150, "left", "none")}
    spans = {"x": x, "y": y * (y > 150), "c": np.where(y == 150, "interval", "none"), "end": y}
    fit = sf.fit("y | cens(c, end) ~ x", spans, **options)
    expected = sf.fit("y | cens(c) ~ x", left, **options).summary()
    assert (fit.certificate is None) == (strategy == "exact")
    assert (abs(fit.summary()["mean"] - expected["mean"]) < 0.2 * expected["sd"]).all()
