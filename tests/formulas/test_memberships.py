"""mm() and mo() in interactions, against plain NumPy and closed forms."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import assert_matches, assert_recovers

import suffice as sf


def pupils(rng, n, schools):
    """The last school is only ever a second one."""
    first, second = rng.integers(schools - 1, size=n), rng.integers(schools, size=n)
    return pd.DataFrame(
        {
            "g": first,
            "h": second,
            "v": rng.uniform(1, 3, n),
            "w": rng.uniform(0, 1, n),
            "x": rng.normal(size=n),
        }
    )


def test_memberships_have_the_posterior_of_a_ridge_regression(rng):
    table, rows = pupils(rng, 400, 12), np.arange(400)
    design = np.zeros((400, 12))
    np.add.at(design, (rows, table.g), table.v / (table.v + table.w))
    np.add.at(design, (rows, table.h), table.w / (table.v + table.w))
    table["y"] = rng.normal(design @ rng.normal(size=12))
    fit = sf.fit(
        "y ~ 0 + (1 | mm(g, h, weights = cbind(v, w)))",
        table,
        sigma=1,
        priors={"sd": "constant(1)"},
        seed=1,
    )
    covariance = np.linalg.inv(design.T @ design + np.eye(12))
    moments = zip(covariance @ design.T @ table.y, np.sqrt(covariance.diagonal()), strict=True)
    assert_matches(fit, {f"1|mm(g, h)[{k}]": own for k, own in enumerate(moments)})
    new = {"g": [99, 99], "h": [99, 98], "v": [1, 1], "w": [1, 1]}
    np.testing.assert_allclose(fit.predict(new, new_levels=True)["sd"], [1, 0.5**0.5], rtol=0.06)
    assert len(fit.effects()) == 12


def test_slopes_vary_by_membership_in_a_large_table(rng):
    table, own = pupils(rng, 20_000, 100), rng.normal(0, [0.6, 0.3], (100, 2))
    mean = (own[table.g] + own[table.h]) / 2
    table["y"] = rng.normal(mean[:, 0] + (0.2 + mean[:, 1]) * table.x)
    fit = sf.fit("y ~ x + (x | mm(g, h))", table, seed=1)
    assert_recovers(fit, {"x": 0.2, "1|mm(g, h)_sigma": 0.6, "x|mm(g, h)_sigma": 0.3})


def test_a_monotonic_effect_meets_a_number_and_a_factor(rng):
    n = 30_000
    k, f, x = rng.integers(4, size=n), rng.integers(3, size=n), rng.normal(size=n)
    shares = np.array([[0.2, 0.3, 0.5], [0.6, 0.2, 0.2], [0.1, 0.1, 0.8], [0.3, 0.4, 0.3]])
    slopes = np.array([0.5, 0.4, -0.3, 0.2])
    curves = 3 * slopes[:, None] * np.c_[np.zeros(4), shares.cumsum(axis=1)]
    mean = curves[0, k] + np.where(f > 0, curves[f, k], 0) + curves[3, k] * x
    table = {"k": k, "f": np.array(["a", "b", "c"])[f], "x": x, "y": rng.normal(mean)}
    values = {"Intercept": 0, "sigma": 1}
    for name, level, slope, own in zip(
        ["mo(k)", "mo(k):f", "mo(k):f", "mo(k):x"], ["", "b", "c", ""], slopes, shares, strict=True
    ):
        values[f"{name}[{level}]" if level else name] = slope
        values |= {f"{name}_simo[{level}{', ' * bool(level)}{j + 1}]": s for j, s in enumerate(own)}
    text = "y ~ mo(k) + mo(k):f + mo(k):x"
    assert sf.log_likelihood(text, table, values) == pytest.approx(
        stats.norm.logpdf(table["y"], mean).sum()
    )
    assert_recovers(sf.fit(text, table, seed=1), values)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("x ~ (1 | mm(g))", "two or more columns"),
        ("x ~ (1 | mm(g, h, weights = v))", "a weight for each of the 2"),
        ("x ~ (1 | mm(g, h, weights = cbind(v, -w)))", "none below 0"),
        ("x ~ mo(g):mo(h)", "a term of its own"),
    ],
)
def test_a_slip_is_named(rng, text, words):
    with pytest.raises(sf.SufficeError, match=words):
        sf.fit(text, pupils(rng, 50, 5))
