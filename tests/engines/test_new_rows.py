"""Every engine validates, totals and keeps the rows that NumPy does."""

import numpy as np
import pyarrow as pa
from numpy.testing import assert_allclose
from scipy import special, stats

import suffice as sf


def test_an_engine_answers_for_new_rows(engine, rng):
    g, x, e = rng.choice(["a", "it's"], 600), rng.normal(size=600), rng.uniform(0.5, 2, 600)
    y, ids = rng.poisson(e * np.exp(0.3 * x)), 2**60 + np.arange(600)
    columns = {"g": g, "x": x, "e": e, "y": y, "id": ids}
    old, new = (
        {k: pa.array(v[half]) for k, v in columns.items()} for half in np.split(np.arange(600), 2)
    )
    fit = sf.fit(
        "y ~ g + x + offset(log(e))",
        engine.data(old),
        family="poisson",
        chains=1,
        draws=200,
        seed=1,
    )
    p = {name: values.values.reshape(-1, 1) for name, values in fit.idata["posterior"].items()}
    means = e * np.exp(p["Intercept"] + p["g"] * (g != "a") + p["x"] * x)
    logs, new = stats.poisson.logpmf(y, means), engine.data(new)
    assert_allclose(
        fit.validate(new).elpd, np.sum(special.logsumexp(logs[:, 300:], axis=0) - np.log(200))
    )
    assert_allclose(fit.total(new, draws=True).iloc[0], means[:, 300:].sum(axis=1))
    assert fit.total(new, "g", "predictive")["sd"].gt(fit.total(new, "g")["sd"]).all()
    assert_allclose(fit.slopes("x", data=new)["mean"], np.mean(p["x"] * means[:, 300:]))
    assert_allclose(
        fit.best("g")["mean"]["a"], np.mean((means / np.exp(p["g"] * (g != "a")))[:, :300])
    )
    spread, left = means[:, 300:].var(axis=1), (y - means)[:, 300:].var(axis=1)
    assert_allclose(fit.r2(new)["mean"], np.mean(spread / (spread + left)))
    found = fit.predict(new, keep="id").sort_values("id")
    assert found["id"].tolist() == ids[300:].tolist()
    assert_allclose(found["mean"], means[:, 300:].mean(axis=0))
    assert_allclose(fit.to_arviz()["log_likelihood"]["y"].sum(), logs[:, :300].sum())
