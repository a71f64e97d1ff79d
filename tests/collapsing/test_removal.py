"""Cells less a batch, against the log-likelihood of the rows that stay, by SciPy."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import suffice as sf


def day(seed, size=400, levels="abc"):
    rng = np.random.default_rng(seed)
    t = pd.DataFrame({"g": rng.choice(list(levels), size), "x": rng.normal(seed, 1, size)})
    t["e"], t["k"] = rng.uniform(0.5, 2, size), rng.integers(3, size=size)
    return t.assign(count=rng.poisson(t["e"]), y=2 * t["x"] + rng.normal(size=size))


VALUES = {"Intercept": 0.1, "g[b]": 0.2, "g[c]": -0.1}
MODELS = {
    "counts": (sf.formula("count ~ g + offset(log(e))", "poisson"), {}, lambda t, eta: stats.poisson.logpmf(t["count"], t["e"] * np.exp(eta))),
    "moments": (sf.formula("y | precision(e) ~ g + x"), {"x": 1.9, "sigma": 1.2}, lambda t, eta: stats.norm.logpdf(t["y"], eta + 1.9 * t["x"], 1.2 / t["e"] ** 0.5)),
    "zeros": (sf.formula("count ~ g", "hurdle_poisson"), {"hu": 0.3}, lambda t, eta: np.where(t["count"], np.log(0.7) + stats.poisson.logpmf(t["count"], np.exp(eta)) - stats.poisson.logsf(0, np.exp(eta)), np.log(0.3))),
}  # fmt: skip


@pytest.mark.parametrize("strategy", ["exact", "counts", "rows"])
@pytest.mark.parametrize("name", MODELS)
def test_a_batch_comes_out_with_its_levels(name, strategy, tmp_path):
    model, values, density = MODELS[name]
    days = [day(1), day(2, levels="acz"), day(3, 5)]
    first, bad, last = (sf.collapse(model, t, strategy=strategy) for t in days)
    (first + bad + last).save(tmp_path / "cells.parquet")
    left = sf.Cells.load(tmp_path / "cells.parquet") - sf.collapse(
        model, days[1].copy(), strategy=strategy
    )
    for cells, t in (left, pd.concat(days[::2])), (left + bad - bad - last, days[0]):
        expected = density(t, 0.1 + t["g"].map({"a": 0, "b": 0.2, "c": -0.1})).sum()
        assert cells.rows == len(t)
        assert_allclose(sf.log_likelihood(model, cells, VALUES | values), expected, rtol=1e-11)


def test_a_tiny_residual_and_cells_of_one_row_survive():
    model, values = sf.formula("y ~ x", sigma="~ 0 + g"), {"Intercept": 1e6, "x": 2.0}
    good, bad = (
        t.assign(y=1e6 + 2 * t["x"] + 1e-4 * t["e"]) for t in (day(1, levels="ab"), day(2))
    )
    good.loc[0, "g"] = "c"
    cells = sf.collapse(model, good) + sf.collapse(model, bad) - sf.collapse(model, bad)
    found = sf.log_likelihood(model, cells, values | {f"sigma_g[{g}]": np.log(1e-4) for g in "abc"})
    # A double holds 1e6 to 1e-10, which is a millionth of these residuals.
    assert_allclose(found, stats.norm.logpdf(good["y"], 1e6 + 2 * good["x"], 1e-4).sum(), rtol=1e-6)


def test_a_fit_of_what_is_left_reads_only_those_files(tmp_path):
    model, paths = MODELS["counts"][0], [tmp_path / f"{k}.parquet" for k in range(2)]
    for k, path in enumerate(paths):
        day(k).assign(e=lambda t: t["e"].mask(t.index < 3)).to_parquet(path)
    good, bad = (sf.collapse(model, path) for path in paths)
    left = good + bad - bad
    assert (left.sources, left.dropped, left.dropped_by) == (good.sources, 3, {"e": 3})
    assert sf.fit(model, left, draws=100, seed=1).loo().rows == 397


@pytest.mark.parametrize(
    "text, family, column", [("y ~ g + x", "gaussian", "y"), ("e ~ g", "gamma", "e")]
)
def test_a_batch_that_rounded_the_others_away_is_refused(text, family, column):
    model = sf.formula(text, family)
    bad = sf.collapse(model, day(2).assign(**{column: lambda t: t[column] * 1e15}))
    with pytest.raises(sf.DataError, match="lost to rounding"):
        sf.collapse(model, day(1)) + bad - bad


def test_anything_but_an_added_batch_is_refused():
    model = MODELS["counts"][0]
    a, b, c = (sf.collapse(model, day(k)) for k in range(3))
    for take, words in [
        (lambda: a + b - c, "not among the batches"),
        (lambda: a + b - b - b, "not among the batches"),
        (lambda: a + b - sf.collapse(model, day(1)[:100]), "not among the batches"),
        (lambda: a + b - (a + b), "no rows"),
        (lambda: a + b - sf.collapse(MODELS["zeros"][0], day(1)), "different models"),
        (lambda: a - day(0), "only cells"),
    ]:
        with pytest.raises(sf.DataError, match=words):
            take()
    assert (a + b + c - (c + a)).rows == 400
