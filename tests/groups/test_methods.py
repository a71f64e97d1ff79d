"""Integrating groupings out, and updating them in blocks, give the posterior of every level."""

import _thread
import signal
import threading
import time
from functools import cache
from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from support import assert_converged, assert_matches, grid_moments, program

import suffice as sf
from suffice.groups import expansion

METHODS = "integrated", "blocked"


def table(levels=150, rows=5, sd=1.0, intercept=-1.0):
    rng = np.random.default_rng(0)
    g = np.repeat(np.arange(levels), rng.integers(1, 2 * rows, levels))
    made = pd.DataFrame({"g": g, "x": rng.normal(size=len(g)), "c": rng.normal(size=levels)[g]})
    made = made.assign(top=g % 15, h=rng.integers(40, size=len(g)), w=rng.integers(1, 4, len(g)))
    eta = intercept + 0.4 * made.x + 0.3 * made.c + sd * rng.normal(size=levels)[g]
    slopes = rng.normal(0, 0.6, levels)[g] * made.x
    others = rng.normal(0, 0.7, 15)[made.top] + rng.normal(0, 0.5, 40)[made.h]
    n = np.where(g < 2, 1_000_000, 1)
    return made.assign(
        n=n,
        wins=rng.binomial(n, special.expit(eta)),
        yes=rng.binomial(1, special.expit(eta)),
        events=rng.poisson(np.exp(eta)),
        sloped=rng.poisson(np.exp(eta + slopes + 2)),
        crossed=rng.binomial(1, special.expit(eta + others)),
        size=rng.normal(eta + slopes),
        exact=rng.normal(eta + others, 0.2),
        wild=eta + 0.5 * rng.standard_t(3, len(g)),
        kinked=rng.laplace(eta, 0.5),
        spread=rng.normal(eta, np.exp(rng.normal(0, 0.4, levels)[g])),
    )


# A formula, its family, the table's shape and the methods that serve it.
CASES = {
    "constant within levels": ("yes ~ x + c + (1 | g)", "bernoulli", {}, METHODS),
    "one row a level": ("events ~ x + (1 | g)", "poisson", {"rows": 1, "intercept": 0.5}, METHODS),
    "no events": ("events ~ x + (1 | g)", "poisson", {"intercept": -2.5, "levels": 300}, METHODS),
    "an sd near 0": ("yes ~ x + (1 | g)", "bernoulli", {"sd": 0}, METHODS),
    "an sd of 4": ("yes ~ x + (1 | g)", "bernoulli", {"sd": 4}, METHODS),
    "a million trials": ("wins | trials(n) ~ x + c + (1 | g)", "binomial", {}, METHODS),
    "weights": ("events | weights(w) ~ x + (1 | g)", "poisson", {}, METHODS),
    "two effects": ("sloped ~ x + (x | g)", "poisson", {}, METHODS),
    "gaussian slopes": ("size ~ x + (x | g)", "gaussian", {}, METHODS),
    "a small grouping beside": ("events ~ x + (1 | g) + (1 | w)", "poisson", {"levels": 400}, METHODS),
    "student rows": ("wild ~ x + (1 | g)", "student", {}, METHODS),
    "nested and crossed": ("crossed ~ x + (1 | top/g) + (1 | h)", "bernoulli", {"rows": 15}, ["blocked"]),
    "tightly so": ("exact ~ x + c + (1 | top/g) + (1 | h)", "gaussian", {}, ["blocked"]),
    "student levels": ('events ~ x + (1 | gr(g, dist = "student"))', "poisson", {"intercept": 1}, METHODS),
}  # fmt: skip


def draws(fit):
    return pd.DataFrame(fit.run.values.reshape(-1, len(fit.run.labels)), columns=fit.run.labels)


@cache
def by_nuts(case):
    text, family, shape, _ = CASES[case]
    options = {"method": "nuts", "strategy": "exact", "draws": 2500, "seed": 2}
    return draws(sf.fit(text, table(**shape), family=family, **options))


@pytest.mark.slow
@pytest.mark.parametrize(("case", "method"), [(c, m) for c, row in CASES.items() for m in row[3]])
def test_each_method_agrees_with_nuts(case, method):
    text, family, shape, _ = CASES[case]
    fit = sf.fit(text, table(**shape), family=family, method=method, draws=2000, seed=1)
    ours, theirs = draws(fit)[by_nuts(case).columns], by_nuts(case)
    assert fit.to_dict()["method"] == method
    assert_converged(fit)
    # Quartiles, since a scale with few levels has too heavy a tail for its sd to be compared.
    low, middle, high = theirs.quantile([0.25, 0.5, 0.75]).to_numpy()
    assert (
        abs(ours.quantile([0.25, 0.5, 0.75]) - np.array([low, middle, high])) / (high - low)
    ).max().max() < 0.15
    correlations = [x.corrwith(x["Intercept"], method="spearman") for x in (ours, theirs)]
    assert abs(correlations[0] - correlations[1]).max() < 0.12


@pytest.mark.parametrize("method", METHODS)
def test_binary_levels_against_plain_quadrature(method):
    rng = np.random.default_rng(3)
    n = rng.integers(1, 7, 400)
    y = rng.binomial(n, special.expit(rng.normal(-1, 1.5, 400)))
    priors = {"Intercept": "normal(0, 2)", "sd": "normal(0, 2)"}
    rows = {"g": np.arange(400), "n": n, "y": y}
    fit = sf.fit(
        "y | trials(n) ~ (1 | g)", rows, family="binomial", priors=priors, method=method, seed=1
    )
    a, s, z = np.ix_(
        np.linspace(-1.8, -0.4, 40), np.linspace(0.8, 2.4, 40), np.linspace(-8, 8, 201)
    )
    pairs, counts = np.unique(np.c_[y, n], axis=0, return_counts=True)
    joint = [stats.binom.pmf(*pair, special.expit(a + s * z)) * stats.norm.pdf(z) for pair in pairs]
    logs = sum(c * np.log(x.sum(2, keepdims=True)) for c, x in zip(counts, joint, strict=True))
    logs = logs - (a * a + s * s) / 8
    expected = {"Intercept": grid_moments(a, logs), "1|g_sigma": grid_moments(s, logs)}
    for level in 0, int(np.argmax(n * (y == 0))):
        own = joint[pairs.tolist().index([y[level], n[level]])]
        expected[f"1|g[{level}]"] = grid_moments(
            s * z, logs + np.log(own / own.sum(2, keepdims=True) + 1e-300)
        )
    assert_matches(fit, expected)


def test_nested_gaussian_groupings_against_their_closed_form():
    rng = np.random.default_rng(4)
    inner = np.repeat(np.arange(960), 2)
    outer = inner // 3
    y = rng.normal(0, 0.8, 320)[outer] + rng.normal(0, 0.6, 960)[inner] + rng.normal(0, 1, 1920)
    priors = {"Intercept": "constant(0)", "sd": "normal(0, 1)"}
    rows = {"y": y, "a": outer, "b": inner}
    fit = sf.fit("y ~ (1 | a) + (1 | b)", rows, sigma=1, priors=priors, method="integrated", seed=1)
    grid = np.array(list(product(np.linspace(0.55, 1.1, 30), np.linspace(0.3, 0.85, 30))))
    design, logs, means, variances = np.c_[np.ones(6), np.eye(3)[inner[:6]]], [], [], []
    for s, t in grid:
        prior = np.diag([s * s, *[t * t] * 3])
        law = stats.multivariate_normal(cov=design @ prior @ design.T + np.eye(6))
        logs.append(law.logpdf(y.reshape(-1, 6)).sum() - (s * s + t * t) / 2)
        covariance = np.linalg.inv(np.linalg.inv(prior) + design.T @ design)
        means.append(covariance @ design.T @ y[:6])
        variances.append(covariance.diagonal())
    weights, means = special.softmax(logs), np.array(means)
    sds = np.sqrt(weights @ (variances + (means - weights @ means) ** 2))
    expected = dict(zip(["1|a[0]", "1|b[0]"], zip(weights @ means, sds, strict=True), strict=False))
    expected |= {
        f"1|{g}_sigma": grid_moments(x, np.array(logs)) for g, x in zip("ab", grid.T, strict=True)
    }
    assert "1,280 levels integrated out exactly" in str(fit)
    assert_matches(fit, expected)


PROGRAMS = {
    "centred": ["sample u : K <- Normal(loc=a, scale=s)", "let eta = u[g] + b * x"],
    "not centred": ["sample u : K <- Normal(loc=0.0, scale=1.0)", "let eta = a + s * u[g] + b * x"],
    "gamma frailties": [
        "sample u : K <- Gamma(concentration=s, rate=s)",
        "let eta = a + log(u[g]) + b * x",
    ],
}


@pytest.mark.slow
@pytest.mark.parametrize(("steps", "method"), list(product(PROGRAMS, METHODS)))
def test_programs(steps, method):
    text = program(
        "sample a <- Normal(loc=0.0, scale=2.0)", "sample b <- Normal(loc=0.0, scale=2.0)", "sample s <- HalfNormal(scale=2.0)",
        *PROGRAMS[steps], "let rate = exp(eta)", "observe events : Row <- Poisson(rate=rate)",
        objects="object K : FinSet 160",
    )  # fmt: skip
    model, rows = sf.program(text), table(intercept=0.5)
    expected = sf.fit(model, rows, method="nuts", strategy="exact", draws=2500, seed=2).summary()
    labels = ["a", "b", "s", "u[0]", "u[7]", "u[159]"]
    fit = sf.fit(model, rows, method=method, draws=2000, seed=1)
    assert_matches(fit, {label: expected.loc[label, ["mean", "sd"]] for label in labels})


@pytest.mark.parametrize(
    ("text", "method"),
    [
        ("yes ~ x + (1 | g)", "integrated"),
        ("yes ~ x + (1 | g) + (1 | other)", "blocked"),
        ("yes ~ x + (1 | top)", "nuts"),
    ],
)
def test_the_method_follows_the_groupings_and_a_seed_fixes_the_draws(text, method):
    rows = table(levels=1200)
    rows["other"] = (rng := np.random.default_rng(1)).integers(400, size=len(rows))
    rows["yes"] |= rng.random(len(rows)) < rows["other"] / 1000
    first, again, other = (
        sf.fit(text, rows, family="bernoulli", draws=600, seed=k) for k in (1, 1, 2)
    )
    assert first.to_dict()["method"] == method
    assert np.array_equal(first.run.values, again.run.values)
    assert not np.array_equal(first.run.values, other.run.values)


def test_laplace_serves_effects_that_are_integrated_out():
    rows, text = table(levels=1500), "events ~ x + (1 | g)"
    expected = sf.fit(text, rows, family="poisson", seed=1).summary().iloc[:5]
    fit = sf.fit(text, rows, family="poisson", method="laplace", draws=4000, seed=1)
    assert not fit.problems
    assert_matches(fit, {label: row[["mean", "sd"]] for label, row in expected.iterrows()}, 0.15)


@pytest.mark.parametrize(
    ("text", "method", "cause"),
    [
        ("yes ~ x", "blocked", "no group effects"),
        ("yes ~ (1 | g) + (1 | h)", "laplace", "crossed"),
        ("yes ~ (x + c | g)", "integrated", "3 effects a level"),
    ],
)
def test_a_method_that_cannot_serve_says_why(text, method, cause):
    with pytest.raises(sf.ModelError, match=f"{cause}.*Leave method out"):
        sf.fit(text, table(), family="bernoulli", method=method)


def test_nuts_over_more_levels_than_memory_holds_is_refused_at_once():
    rows = {"g": np.arange(200_000), "y": np.arange(200_000) % 3}
    with pytest.raises(sf.ModelError, match=r"GB of memory.*drawn on demand"):
        sf.fit("y ~ (1 | g)", rows, family="poisson", method="nuts", strategy="exact", draws=10**6)


def test_an_interrupt_stops_the_chains():
    rows, before = table(levels=1000), threading.active_count()
    options = {"family": "bernoulli", "method": "blocked", "draws": 10}
    sf.fit("yes ~ x + (1 | g) + (1 | h)", rows, **options)
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # A runner may ignore it.
    (timer := threading.Timer(1.5, _thread.interrupt_main)).start()
    try:
        with pytest.raises(KeyboardInterrupt):
            sf.fit("yes ~ x + (1 | g) + (1 | h)", rows, warmup=30_000, **options)
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, handler)
    time.sleep(0.2)
    assert threading.active_count() <= before


def test_levels_of_many_rows_keep_their_surrogate():
    rng = np.random.default_rng(5)
    g, x = rng.integers(220, size=150_000), rng.normal(size=150_000)
    y = rng.poisson(np.exp(0.3 * x + rng.normal(0, 0.5, 220)[g]))
    fit = sf.fit("y ~ x + (1 | g)", {"g": g, "x": x, "y": y}, family="poisson", seed=1)
    assert fit.cells.strategy == "surrogate" and not fit.problems


@pytest.mark.slow
def test_shared_parameters_that_move_in_every_other_sweep_keep_their_posterior():
    rng, size = np.random.default_rng(8), 33_000
    a, b, x = rng.integers(250, size=size), rng.integers(220, size=size), rng.normal(size=size)
    rate = np.exp(0.2 * x + rng.normal(0, 0.5, 250)[a] + rng.normal(0, 0.3, 220)[b])
    table, text = {"a": a, "b": b, "x": x, "y": rng.poisson(rate)}, "y ~ x + (1 | a) + (1 | b)"
    fit = sf.fit(text, table, "blocked", family="poisson", seed=1)
    assert np.mean(fit.run.stats["n_steps"] == 0) == 0.5
    other = sf.fit(text, table, "hmc", family="poisson", seed=2, strategy="exact").summary()
    labels = ["Intercept", "x", "1|a_sigma", "1|b_sigma", "1|a[0]", "1|b[0]"]
    assert_matches(fit, dict(other.loc[labels, ["mean", "sd"]].iterrows()))


def test_the_pilot_of_alternating_arms_holds_both(monkeypatch):
    monkeypatch.setattr(expansion, "_PILOT", 0)
    monkeypatch.setattr(expansion, "_PILOT_EACH", 0)
    pilots, marginal = [], expansion.Marginal
    monkeypatch.setattr(expansion, "Marginal", lambda *x: pilots.append(x[1]) or marginal(*x))
    rng, user = np.random.default_rng(9), np.repeat(np.arange(7_000), 4)
    table = {"user": user, "arm": user % 2, "x": rng.normal(size=len(user))}
    table["y"] = rng.poisson(np.exp(rng.normal(0, 0.5, 7_000)[user]))
    sf.fit("y ~ arm + x + (1 | user)", table, "integrated", family="poisson", seed=1)
    assert len(pilots[1]) == 100 and 0.3 < np.mean(pilots[1] % 2) < 0.7


@pytest.mark.slow
def test_a_median_beside_thin_levels_is_widened_as_theory_says():
    """With normal errors, a median's sd is √(π / 2) times that of its asymmetric Laplace."""
    rng, rows = np.random.default_rng(6), table(levels=300, rows=10)
    rows["y"] = rng.normal(rows.x + rng.normal(size=300)[rows.g])
    fit = sf.fit("y ~ x + c + (1 | g)", rows, family="asym_laplace", quantile=0.5, seed=1)
    widening = dict(zip(fit.run.labels, fit.run.widening, strict=True))
    assert abs(widening["x"] / np.sqrt(np.pi / 2) - 1) < 0.15 and 0.9 < widening["c"] < 1.25
