"""A large grouping beside many coefficients is integrated out on their block matrices."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from support import assert_converged, assert_matches, program

import suffice as sf
from suffice.groups import choice
from suffice.groups.groupings import groupings_of
from suffice.groups.wide import scales
from suffice.groups.wide.separation import Separated
from suffice.groups.wide.surrogate import IntegratedCells
from suffice.inference.binding import bind
from suffice.scanning.reduction import collapse
from suffice.surrogate.expansion import LADDER


def table(levels=400, rows=6, sd=0.8):
    """Of the factor's levels some are rare, and `land` is constant within each group."""
    rng = np.random.default_rng(0)
    g = rng.permutation(np.repeat(np.arange(levels), rng.integers(1, 2 * rows, levels)))
    shares, size = 0.7 ** np.arange(14), len(g)
    kind, land = rng.choice(14, size, p=shares / shares.sum()), rng.integers(5, size=levels)[g]
    made = pd.DataFrame({"g": g, "kind": kind.astype(str), "land": land.astype(str)})
    made = made.assign(x=rng.normal(size=size), h=rng.integers(25, size=size))
    eta = (
        0.4 * made.x + rng.normal(0, 0.3, 14)[kind] + 0.2 * land + rng.normal(0, sd, levels)[g] - 1
    )
    slopes, n = rng.normal(0, 0.5, levels)[g] * made.x, np.where(g < 2, 1_000_000, 1)
    return made.assign(
        n=n,
        w=rng.integers(1, 4, size),
        wins=rng.binomial(n, special.expit(eta)),
        yes=rng.binomial(1, special.expit(eta)),
        events=rng.poisson(np.exp(eta)) * (kind != 11),
        crossed=rng.poisson(np.exp(eta + np.sin(3 * made.x) + rng.normal(0, 0.4, 25)[made.h])),
        size=rng.normal(eta + slopes),
        spread=rng.normal(eta, np.exp(0.3 * made.x)),
        grade=np.digitize(eta + rng.logistic(size=size), [-1, 0, 1]),
    )


def test_the_integral_and_its_derivatives_against_plain_quadrature():
    rows = table(levels=60)
    layout = collapse(
        sf.formula("yes ~ x + (1 | g)", family="bernoulli"), rows, None, "rows"
    ).layout
    posterior = bind(layout, scored=False)
    method = IntegratedCells(Separated(layout, posterior, groupings_of(posterior)[0]))
    method.nodes, z = 21, np.linspace(-9, 9, 361)

    def exact(x):
        eta = (x[0] + x[1] * (rows.x - rows.x.mean())).to_numpy()[:, None] + x[2] * z
        logs = stats.bernoulli.logpmf(rows[["yes"]], special.expit(eta))
        by_level = pd.DataFrame(logs).groupby(rows.g).sum() + stats.norm.logpdf(z)
        return np.sum(special.logsumexp(by_level, axis=1) + np.log(z[1] - z[0]))

    x, steps = np.array([-0.7, 0.3, 0.9]), 1e-3 * np.eye(3)
    made = method.expand({method.node: x}, LADDER[0], {method.node: x[None]})
    slopes = [(exact(x + a) - exact(x - a)) / 2e-3 for a in steps]
    bends = [
        [(exact(x + a + b) - exact(x + a - b) - exact(x - a + b) + exact(x - a - b)) / 4e-6 for b in steps]
        for a in steps
    ]  # fmt: skip
    np.testing.assert_allclose(made.exact, exact(x), rtol=1e-9)
    np.testing.assert_allclose(made.gradient, slopes, rtol=1e-4)
    np.testing.assert_allclose(made.hessian, bends, rtol=1e-4)
    points = x + np.random.default_rng(1).normal(0, 0.15, (5, 3))
    gaps = method.values({method.node: points}, "") - [exact(point) for point in points]
    assert np.ptp(gaps) < 1e-6
    np.testing.assert_allclose(method.gradients({method.node: x[None]}, "")[method.node][0], slopes, rtol=1e-4)  # fmt: skip


FIXED = "x + kind + land"
CASES = {
    "binary": (f"yes ~ {FIXED} + (1 | g)", {"family": "bernoulli"}, {}),
    "no events": (f"events | weights(w) ~ {FIXED} + (1 | g)", {"family": "poisson"}, {}),
    "an sd near 0": (f"yes ~ {FIXED} + (1 | g)", {"family": "bernoulli"}, {"sd": 0}),
    "an sd of 2": (f"yes ~ {FIXED} + (1 | g)", {"family": "bernoulli"}, {"sd": 2, "levels": 800}),
    "a million trials": (f"wins | trials(n) ~ {FIXED} + (1 | g)", {"family": "binomial"}, {}),
    "slopes": (f"size ~ {FIXED} + (x | g)", {}, {}),
    "a formula for sigma": (f"spread ~ {FIXED} + (1 | g)", {"sigma": "~ x"}, {}),
    "thresholds": (f"grade ~ {FIXED} + (1 | g)", {"family": "cumulative"}, {}),
    "others beside": ("crossed ~ s(x) + kind + (1 | h) + (1 | g)", {"family": "poisson"}, {}),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_it_agrees_with_nuts(case, monkeypatch):
    text, options, shape = CASES[case]
    monkeypatch.delattr(choice, "sample_integrated")  # So that nothing else can serve.
    fits = [
        sf.fit(text, table(**shape), "integrated", draws=2000, seed=1, **options),
        sf.fit(text, table(**shape), "nuts", strategy="exact", draws=2000, seed=2, **options),
    ]
    assert_converged(fits[0])
    ours, theirs = (
        pd.DataFrame(fit.run.values.reshape(8000, -1), columns=fit.run.labels) for fit in fits
    )
    theirs, shares = theirs[ours.columns], [0.25, 0.5, 0.75]
    low, _, high = quartiles = theirs.quantile(shares).to_numpy()
    assert (abs(ours.quantile(shares) - quartiles) / (high - low)).max().max() < 0.15
    correlations = [x.corrwith(x["1|g_sigma"], method="spearman") for x in (ours, theirs)]
    assert abs(correlations[0] - correlations[1]).max() < 0.12


def test_the_priors_alone_take_nothing_from_the_rows():
    options = {"family": "bernoulli", "prior_only": True, "priors": {"b": "normal(0, 1)"}}
    fit = sf.fit(f"yes ~ {FIXED} + (1 | g)", table(levels=500, rows=12), seed=1, **options)
    assert_matches(fit, {"x": (0, 1), "kind[1]": (0, 1)})


@pytest.mark.slow
def test_a_program_that_scales_standard_effects(monkeypatch):
    text = program(
        "sample a : J <- Normal(loc=0.0, scale=2.0)", "sample s <- HalfNormal(scale=2.0)",
        "sample u : K <- Normal(loc=0.0, scale=1.0)", "let rate = exp(a[kind] + s * u[g])",
        "observe events : Row <- Poisson(rate=rate)", objects="object K : FinSet 410\nobject J : FinSet 14",
    )  # fmt: skip
    model, rows = sf.program(text), table().astype({"kind": int})
    monkeypatch.delattr(choice, "sample_integrated")
    expected = sf.fit(model, rows, "nuts", strategy="exact", draws=2500, seed=2).summary()
    labels = ["a[0]", "a[9]", "s", "u[0]", "u[409]"]
    fit = sf.fit(model, rows, "integrated", draws=2000, seed=1)
    assert_matches(fit, {label: expected.loc[label, ["mean", "sd"]] for label in labels})


def test_an_sd_whose_draws_near_the_wall_takes_another_way(monkeypatch):
    def another(*_):
        raise InterruptedError

    monkeypatch.setattr(scales, "_REACH", 0.2)
    monkeypatch.setattr(choice, "sample_integrated", another)
    with pytest.raises(InterruptedError):
        sf.fit(f"yes ~ {FIXED} + (1 | g)", table(), "integrated", family="bernoulli", seed=1)
