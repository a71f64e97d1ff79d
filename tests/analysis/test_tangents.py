"""Averages over many distinct rows take a gradient in place of most rows × draws."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import suffice as sf
from suffice.analysis.estimates import averaging, sums


@cache
def fitted():
    rng, size = np.random.default_rng(0), 14_000
    rows = pd.DataFrame({"x": rng.normal(size=size), "z": rng.normal(size=size)})
    rows = rows.assign(arm=rng.choice(["a", "b"], size), g=rng.choice(list("pqrstuvw"), size))
    rows["y"] = rng.binomial(1, expit(rows.x * (1 + (rows.arm == "b")) - 0.5 * rows.z - 1))
    return sf.fit("y ~ x * arm + z + g", rows, family="bernoulli", draws=250, seed=1), rows


def chances(arm):
    """draws × rows"""
    fit, rows = fitted()
    b = pd.DataFrame(fit.run.values.reshape(1000, -1), columns=fit.run.labels)
    columns = {"Intercept": 1, "x": rows.x, "z": rows.z, "arm[b]": arm, "x:arm[b]": rows.x * arm}
    design = pd.DataFrame(columns | {f"g[{level}]": rows.g == level for level in "qrstuvw"})
    return expit(b[design.columns].to_numpy() @ design.to_numpy(float).T)


@pytest.mark.parametrize("trusted", [True, False])
def test_each_draw_is_that_of_all_the_rows(trusted, monkeypatch):
    fit, rows = fitted()
    monkeypatch.setattr(averaging, "EXACT_UP_TO", 0)
    monkeypatch.setattr(averaging, "_MISSED", averaging._MISSED * trusted)
    work, by_group = [], sums.Sums.by_group
    monkeypatch.setattr(
        sums.Sums, "by_group", lambda *x: work.append(len(x[1]) * len(x[3])) or by_group(*x)
    )
    observed, is_b = chances(rows.arm == "b"), (rows.arm == "b").to_numpy()
    pairs = [
        (fit.contrast("arm", draws=True), [np.mean(chances(1) - chances(0), axis=1)]),
        (fit.average("arm", draws=True), [observed[:, own].mean(1) for own in (~is_b, is_b)]),
    ]
    for found, expected in pairs:
        gaps = np.abs(found.to_numpy() - expected).max(axis=1) / np.std(expected, axis=1)
        assert gaps.max() < (0.05 if trusted else 1e-9)
    assert (max(work) < len(rows) * 100) == trusted
