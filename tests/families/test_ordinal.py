"""The ordinal families, with every link, category-specific effects and a formula for disc."""

import math

import numpy as np
import pandas as pd
import pytest
from families.oracles import ORDINAL, ordinal_shares
from support import assert_recovers, native_likelihood, numeric_gradient

import suffice as sf

CUTS = {"threshold[0]": -0.9, "threshold[1]": -0.1, "threshold[2]": 0.8}


def rows(rng, size):
    columns = {"x": rng.normal(size=size), "g": rng.choice(["a", "b"], size)}
    return pd.DataFrame(columns | {"w": rng.integers(1, 4, size), "y": np.arange(size) % 4})


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
@pytest.mark.parametrize("family", ORDINAL)
def test_the_likelihood_and_its_gradient(family, link, rng):
    t, specific = rows(rng, 60), family != "cumulative"
    model = sf.formula(f"y | weights(w) ~ x{' + cs(g)' * specific}", family, link, disc="~ g + x")
    values = CUTS | {"x": 0.4, "disc_g[b]": -0.3, "disc_x": 0.1}
    values |= {f"g[b, {k}]": 0.5 - 0.3 * k for k in range(3) if specific}

    def by_row(at):
        x, b = t["x"].to_numpy(), (t["g"] == "b").to_numpy()
        disc = np.exp(at["disc_g[b]"] * b + at["disc_x"] * x)
        etas = [at["x"] * x + at.get(f"g[b, {k}]", 0) * b for k in range(3)]
        edges = [disc * (at[cut] - eta) for cut, eta in zip(CUTS, etas, strict=True)]
        return math.fsum(t["w"] * np.log(ordinal_shares(family, link, edges)[t["y"], t.index]))

    assert sf.log_likelihood(model, t, values) == pytest.approx(by_row(values), rel=1e-10)
    value, gradient = native_likelihood(model, t, values)
    assert value == pytest.approx(by_row(values), rel=1e-10)
    assert gradient == pytest.approx(numeric_gradient(by_row, values), rel=1e-6, abs=1e-6)


def test_thresholds_out_of_order_and_a_column_far_from_zero(rng):
    t = rows(rng, 30_000).assign(year=lambda t: 2020 + t["x"], site=rng.integers(8, size=30_000))
    slopes = [0.5, -0.4, 0.0]
    truth = {f"year[{k}]": slope for k, slope in enumerate(slopes)} | {"g[b]": 0.3}
    truth |= {f"threshold[{k}]": 2020 * slopes[k] + cut for k, cut in enumerate([-0.5, -1.5, 0.2])}
    model = sf.formula("y ~ g + cs(year)", "sratio")
    fit = sf.fit(model, sf.simulate(model, t, truth, seed=1), seed=1)
    assert_recovers(fit, truth)
    assert fit.certificate is not None
    assert list(fit.effects(dpar="cs")["mean"]) == pytest.approx(slopes, abs=0.1)


def test_disc_has_a_reference_level_and_group_effects(rng):
    t = rows(rng, 6_000).assign(x=lambda t: t["x"].round(), item=rng.integers(6, size=6_000))
    truth = CUTS | {"x": 0.7, "disc_g[b]": -0.5}
    t = sf.simulate(sf.formula("y ~ x", "cumulative", disc="~ 0 + g"), t, truth, seed=1)
    fit = sf.fit("y ~ x + (1 | item)", t, family="cumulative", disc="~ g", seed=1)
    assert_recovers(fit, truth)
    disc = fit.predict({"g": ["a", "b"]}, dpar="disc")["mean"]
    assert list(disc) == pytest.approx([1, math.exp(-0.5)], abs=0.05)
