"""Certified surrogates, against NUTS on all the rows or against quadrature."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from support import assert_matches, assert_recovers, grid_moments, program

import suffice as sf
from suffice.compile.kernel import Kernel
from suffice.engines import duck
from suffice.fitting import outlook
from suffice.inference.binding import bind
from suffice.inference.geometry.chained import Chained
from suffice.inference.target import RawDraws
from suffice.scanning.reduction import collapse
from suffice.surrogate import held, resampling, strata
from suffice.surrogate.expansion import LADDER
from suffice.surrogate.predictors import Predictors
from suffice.surrogate.search import Search, with_likelihood

N = 12_000
RNG, RNG2 = np.random.default_rng(0), np.random.default_rng(1)
ROWS = pd.DataFrame(
    {
        **{
            "x": RNG.normal(size=N),
            "z": RNG.lognormal(0, 0.5, N),
            "year": RNG.uniform(2015, 2025, N),
        },
        **{"e": RNG.uniform(0.1, 2, N), "w": RNG.integers(1, 4, N), "k": np.arange(N) % 2},
        **{
            "g": RNG.choice(list("abc"), N),
            "s": RNG.integers(0, 80, N),
            "t": RNG.standard_t(1.5, N),
        },
    }
)
ETA = (0.3 * ROWS.x - 0.4 * ROWS.z + 0.05 * (ROWS.year - 2020) + 0.2 * (ROWS.g == "b")).to_numpy()
EFFECT = RNG.normal(0, 0.4, (2, 80))[:, ROWS.s]
ZIP = program(
    *(f"sample {name} : K <- Normal(loc=0, scale=5)" for name in ("az", "bz", "ar", "br")),
    "marginalize on : Row <- ContinuousBernoulli(probs=sigmoid(az[k] + bz[k] * x))\n"
    "    observe y : Row <- Poisson(rate=on * exp(ar[k] + br[k] * x))",
    objects="object K : FinSet 2",
)
SIDE = "x + z + year + g"


def logit(eta):
    return RNG.logistic(size=N) < eta


def inflated(rate):
    return RNG.poisson(rate) * logit(0.5 + 0.3 * ROWS.x)


USUAL = {
    "poisson": (
        sf.formula(f"y | weights(w) ~ {SIDE} + offset(log(e))", "poisson"),
        RNG.poisson(ROWS.e * np.exp(ETA)),
    ),
    "logit": (sf.formula("y ~ g * x + poly(z, 2) + year", "bernoulli"), logit(ETA)),
    "negbinomial": (
        sf.formula(f"y ~ {SIDE}", "negbinomial"),
        RNG.negative_binomial(2, 2 / (2 + np.exp(ETA + 1))),
    ),
    "gamma": (sf.formula(f"y ~ {SIDE}", "gamma"), RNG.gamma(3, np.exp(ETA))),
    "tweedie": (
        sf.formula("y | precision(w) ~ x + g", "tweedie"),
        RNG2.gamma(RNG2.poisson(0.1 * ROWS.w * np.exp(ETA / 2)), np.exp(ETA / 2) / ROWS.w),
    ),
    "quantile": (
        sf.formula(f"y ~ {SIDE}", "asym_laplace", quantile=0.8),
        ETA + RNG2.gamma(2, ROWS.z),
    ),
    "slight skew": (sf.formula("y ~ x", "skew_normal"), 0.3 * ROWS.x + RNG2.gamma(400, 0.05, N)),
    "zip program": (sf.program(ZIP), inflated(np.exp(0.7 + 0.5 * ROWS.x))),
    "zi formula": (
        sf.formula("y ~ x + z", "zero_inflated_poisson", zi="~ x"),
        inflated(np.exp(ETA + 1.5)),
    ),
    "sigma formula": (
        sf.formula(f"y ~ {SIDE}", sigma="~ x + g"),
        RNG.normal(ETA, np.exp(0.3 * ROWS.x)),
    ),
    "hurdle": (
        sf.formula("y ~ x + z", "hurdle_lognormal", hu="~ x"),
        RNG.lognormal(ETA) * logit(ROWS.x),
    ),
    "ordinal": (
        sf.formula("y ~ x + z", "cumulative"),
        np.digitize(ETA + RNG.logistic(size=N), [-1, 0, 1]),
    ),
    "censored": (
        sf.formula("pmin(y, 1) | cens(y > 1) ~ x + z", "weibull"),
        RNG.weibull(2, N) * np.exp(ETA),
    ),
    "groups": (sf.formula("y ~ x + z + (1 | s)", "bernoulli"), logit(ETA + EFFECT[0])),
    "group slopes": (
        sf.formula("y ~ x + (x | s)", "poisson"),
        RNG.poisson(np.exp(1 + EFFECT[0] + EFFECT[1] * ROWS.x / 2)),
    ),
}
LIGHT = {"b": "normal(0, 5)"}  # Under a t prior, the draws could not pin an sd down to 8%.
HARD = {
    "heavy tails": (sf.formula("y ~ x + t", "bernoulli"), logit(0.3 * ROWS.t)),
    "no events": (
        sf.formula("y ~ x + z + g", "poisson", priors=LIGHT),
        RNG.poisson(np.exp(ETA)) * (ROWS.g != "c"),
    ),
    "rare indicator": (
        sf.formula("y ~ x + I(s == 0)", "bernoulli", priors=LIGHT),
        logit(ETA) & (ROWS.s != 0),
    ),
    "near separation": (sf.formula("y ~ x + z", "bernoulli"), logit(300 * ROWS.x)),
    "strong prior": (
        sf.formula("y ~ x + z", "poisson", priors={"x": "normal(-1, 0.01)"}),
        RNG.poisson(np.exp(ETA)),
    ),
    "sorted rows": (sf.formula("y ~ x + z", "bernoulli"), np.sort(logit(ETA))),
}


@pytest.mark.parametrize("size", [1_500, N])
def test_a_kink_leaves_group_effects_a_geometry(size):
    table = ROWS.assign(y=ETA + EFFECT[0] + RNG2.normal(size=N))[:size].query("s < 75")
    options = {"family": "asym_laplace", "quantile": 0.7, "draws": 150, "warmup": 200, "chains": 1}
    fit = sf.fit("y ~ x + (1 | s)", table, seed=1, robust=False, **options)
    assert fit.run.stats["n_steps"].mean() < 64


def in_order(strata_first):
    def fit(model, table, **options):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(outlook.Outlook, "strata_are_cheap", lambda self: strata_first)
            return sf.fit(model, table, **options)

    return fit


by_strata, without_keys = in_order(True), in_order(False)


def compare(model, y, draws=1000):
    table = ROWS.assign(y=y)
    fits = [fit(model, table, seed=1, draws=2500, warmup=300) for fit in (by_strata, without_keys)]
    exact = sf.fit(model, table, seed=2, draws=draws, warmup=200, strategy="exact").summary()
    shared = exact.loc[[label for label in exact.index if "|s[" not in label or "[0]" in label]]
    for fit in fits:
        assert_matches(fit, dict(shared[["mean", "sd"]].iterrows()))
    return fits


@pytest.mark.parametrize("name", USUAL)
@pytest.mark.slow
def test_a_surrogate_has_the_posterior_of_all_the_rows(name):
    for fit in compare(*USUAL[name]):
        assert fit.certificate.error <= 0.05
        assert fit.certificate.draws > 64
        assert len(fit.cells) == len(fit.cells.to_pandas()) < N / 3
        assert "Certified" in str(fit)
        assert fit.cells.to_pandas()["rows"].sum() == fit.cells.rows == N


@pytest.mark.parametrize("name", HARD)
@pytest.mark.slow
def test_a_hard_case_is_certified_or_exact(name):
    for fit in compare(*HARD[name], draws=3000):  # A skewed posterior's sd needs more of them.
        assert fit.certificate.error <= 0.05 if fit.certificate else "no surrogate c" in str(fit).lower()  # fmt: skip


@pytest.mark.slow
def test_rare_levels_and_the_sparse_tail_of_a_spline():
    rng, size = np.random.default_rng(3), 16_000
    table = pd.DataFrame({name: rng.geometric(0.3, size).clip(max=20) for name in "ab"})
    table["c"], table["v"] = rng.integers(6, size=size), rng.lognormal(0, 0.7, size)
    eta = -1 + 0.3 * np.log(table["v"]) + 0.1 * table["c"] - 0.05 * table["a"]
    table["y"] = rng.poisson(np.exp(eta)) * (table["b"] != 15)  # That level has no events.
    model = sf.formula("y ~ factor(a) + factor(b) + C(c, sum) + ns(v, df = 4)", "poisson", priors={"b": "normal(0, 2)"})  # fmt: skip
    fit = sf.fit(model, table, seed=1, draws=2500)
    assert "least informed level" in fit.cells.explain() and fit.certificate.error <= 0.05
    exact = sf.fit(model, table, seed=2, warmup=300, strategy="exact").summary()
    assert_matches(fit, dict(exact[["mean", "sd"]].iterrows()), shift=0.12, spread=1.1)


@pytest.mark.slow
def test_a_table_too_short_for_its_width_is_resampled_to_the_exact_posterior():
    rng = np.random.default_rng(5)
    table = pd.DataFrame(rng.normal(size=(4_000, 90))).add_prefix("x")
    table["y"] = rng.logistic(size=4_000) < table @ rng.normal(0, 0.1, 90) - 1
    fit = sf.fit("y ~ .", table, family="bernoulli", seed=1, draws=2500)
    assert fit.certificate is None and "resampled by the exact likelihood" in str(fit)
    exact = sf.fit("y ~ .", table, family="bernoulli", seed=2, draws=2500, strategy="exact")
    assert_matches(fit, dict(exact.summary()[["mean", "sd"]].iterrows()))


@pytest.mark.slow
def test_thin_levels_do_not_lead_the_search_for_a_shape_astray():
    rng, size = np.random.default_rng(6), 13_000
    shares = rng.lognormal(0, 1, 200)
    a, b = rng.choice(200, size, p=shares / shares.sum()), rng.integers(60, size=size)
    x = rng.normal(size=size)
    mean = np.exp(0.5 * x - 0.5 + rng.normal(0, 0.2, 200)[a] + rng.normal(0, 0.2, 60)[b])
    table = {"a": a, "b": b, "x": x, "y": rng.negative_binomial(2, 2 / (2 + mean))}
    fit = sf.fit("y ~ x + factor(a) + factor(b)", table, family="negbinomial", seed=1)
    assert "no surrogate can stand in" not in str(fit)
    found = fit.summary().loc[["x", "shape"]]
    assert (abs(found["mean"] - [0.5, 2]) < 3 * found["sd"]).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    "family, terms, options",
    [
        ("sratio", "cs(z) + mo(rank) + (1 | g)", {}),
        ("skew_normal", "z", {"sigma": "~ x"}),
        ("asym_laplace", "s(z)", {"quantile": 0.8, "robust": False}),
        ("beta", "z + s(year)", {}),
    ],
)
def test_several_predictors_beside_a_factor_lead_the_search_to_the_mode(family, terms, options):
    rng, size = np.random.default_rng(7), 40_000
    table = ROWS.sample(size, replace=True, random_state=1).assign(rank=rng.integers(6, size=size))
    table["x"], table["a"] = rng.normal(size=size), rng.integers(130, size=size)
    eta = 0.5 * table["x"] + rng.normal(0, 0.2, 130)[table["a"]]
    stays = rng.logistic(size=(3, size)) < np.asarray(eta + 0.2 * np.sqrt(table["rank"]))
    table["y"] = {
        "sratio": stays.cumprod(axis=0).sum(axis=0),
        "beta": rng.beta(9 * special.expit(eta), 9 * special.expit(-eta)),
    }.get(family, eta + stats.skewnorm.rvs(3, size=size, random_state=rng))
    fit = without_keys(f"y ~ x + factor(a) + {terms}", table, family=family, seed=1, **options)
    assert fit.certificate or "resampled" in str(fit)
    assert fit.run.stats["n_steps"].mean() < 32
    assert_recovers(fit, {"x": 0.5})


@pytest.mark.parametrize("family", ["gaussian", "beta", "negbinomial"])
def test_the_hessian_by_the_chain_rule_is_that_of_the_sampled_density(family):
    y = {"beta": special.expit(ETA + ROWS.t.clip(-2, 2)), "gaussian": ETA + ROWS.t.clip(-2, 2)}
    table = ROWS.assign(y=y.get(family, USUAL["negbinomial"][1]))
    collapsed = collapse(sf.formula("y ~ x + z + factor(s)", family), table, None, "rows")
    posterior = bind(collapsed.layout, scored=False)
    method = held.HeldCells(Predictors(collapsed.layout, posterior.natural))
    assert [slot.matrix.width for slot in method.slots if slot.matrix.width > 1] == [82]
    search = Search(method, posterior)
    expansion = search.converge(LADDER[0])
    posterior = with_likelihood(search.posterior, expansion)
    nodes, starts = [unknown.node for unknown in posterior.unknowns], posterior.start()
    x = np.concatenate([starts[node] for node in nodes]) + 0.02
    kernel, steps = (
        Kernel(posterior.log_density, [], nodes, posterior.bindings),
        np.eye(len(x)) / 1e5,
    )
    slope, hessian = Chained(posterior, nodes)(x)
    np.testing.assert_allclose(slope, kernel(x)[1][0], rtol=1e-7, atol=1e-7)
    differences = (kernel(x + steps)[1] - kernel(x - steps)[1]) * 1e5 / 2
    np.testing.assert_allclose(hessian, differences, rtol=1e-4, atol=1e-2)


@pytest.mark.parametrize("fit", [by_strata, without_keys])
def test_a_pilot_that_is_far_out_in_one_slope_does_not_ruin_the_start(monkeypatch, fit):
    def misled(self, pilot, scant, start=Search._start_from):
        start(self, pilot, scant)
        value, at = pilot.at(self.point), type(pilot).at
        self.point = {node: x - 6 * np.sign(x) for node, x in self.point.items()}
        monkeypatch.setattr(type(pilot), "at", lambda e, p: value if e is pilot else at(e, p))

    monkeypatch.setattr(Search, "_start_from", misled)
    table = ROWS.assign(y=np.random.default_rng(2).wald(np.exp(ETA), 2))
    found = fit(f"y ~ {SIDE}", table, family="inverse.gaussian", link="log", seed=1)
    assert found.certificate.error <= 0.05
    assert_recovers(found, {"x": 0.3, "z": -0.4, "shape": 2})


@pytest.mark.parametrize("shift, trusted", [(0.4, True), (1.0, False)])
def test_resampling_moves_normal_draws_to_a_shifted_normal(shift, trusted):
    rng = np.random.default_rng(0)
    draws = RawDraws(rng.normal(size=(4, 10_000, 1)), {"lp": np.zeros((4, 10_000))})
    sampled = SimpleNamespace(draws=draws, settings=SimpleNamespace(has_chains=True))
    found = resampling.resampled(lambda x: shift * x[:, 0], sampled, rng)
    assert (found is not None) == trusted
    if trusted:
        assert [found.points.mean(), found.points.std()] == pytest.approx([shift, 1], abs=0.02)


@pytest.mark.parametrize("factors", [0, 4])
def test_a_wide_gaussian_has_the_posterior_of_least_squares(factors):
    rng, size = np.random.default_rng(4), 20_000
    numbers = pd.DataFrame(rng.normal(1e3, 1, (size, 70))).add_prefix("x")
    levels = pd.DataFrame(rng.integers(9, size=(size, factors)).astype(str)).add_prefix("g")
    design = np.c_[np.ones(size), pd.get_dummies(levels, drop_first=True) if factors else numbers.iloc[:, :0], numbers - 1e3].astype(float)  # fmt: skip
    y = design @ rng.normal(size=design.shape[1]) + rng.normal(0, 1e-3, size)
    fit = sf.fit("y ~ .", levels.join(numbers).assign(y=y), seed=1, draws=1500)
    slopes, (squares,), *_ = np.linalg.lstsq(design, y)
    sigma = np.sqrt(squares / (size - len(slopes)))
    sds = sigma * np.sqrt(np.linalg.inv(design.T @ design).diagonal())
    expected = dict(zip(fit.summary().index[1:-1], zip(slopes[1:], sds[1:], strict=True), strict=True))  # fmt: skip
    assert_matches(fit, expected | {"sigma": (sigma, sigma / np.sqrt(2 * size))})
    assert fit.certificate.error < 1e-3 if factors else len(fit.cells) == 1


@pytest.mark.parametrize("fit", [by_strata, without_keys])
@pytest.mark.slow
def test_first_rows_that_favour_another_mode(fit):
    rng, size = np.random.default_rng(0), 150_000
    x, share = rng.normal(size=size), np.where(np.arange(size) < 20_000, 0.5, 0.66)
    table = {"x": x, "y": x + 50 * (rng.random(size) > share) + rng.normal(size=size)}
    assert abs(fit("y ~ x", table, family="student", seed=1).summary()["mean"]["Intercept"]) < 0.2


def test_group_effects_do_not_hide_the_best_mode():
    rng = np.random.default_rng(0)
    table = {"g": rng.integers(10, size=2000), "y": np.where(rng.random(2000) < 0.75, rng.normal(size=2000), 999).round(1)}  # fmt: skip
    fit = sf.fit("y ~ (1 | g)", table, family="student", seed=1, draws=200, warmup=200)
    assert abs(fit.summary()["mean"]["Intercept"]) < 0.2


def test_many_rows_are_predicted_as_their_draws_would_have_it():
    model, y = HARD["no events"]
    fit = sf.fit(model, ROWS.assign(y=y), seed=1)
    found, draws = fit.predict(ROWS[:3000]), fit.predict(ROWS[:3000], draws=True).to_numpy()
    expected = np.c_[draws.mean(axis=1), draws.std(axis=1), *np.quantile(draws, [0.025, 0.975], axis=1)]  # fmt: skip
    gaps, skewed = np.abs(found.to_numpy() - expected) / expected[:, [1]], ROWS.g[:3000] == "c"
    assert gaps[skewed].max() < 1e-3 < gaps[~skewed].max()  # The draws serve that level alone.
    assert (gaps.max(axis=0) < [0.01, 0.01, 0.2, 0.2]).all()


@pytest.mark.parametrize("name", ["ordinal", "zi formula", "hurdle", "zip program"])
def test_so_are_means_of_several_predictors(name):
    model, y = USUAL[name]
    fit, rows = sf.fit(model, ROWS.assign(y=y), seed=1), ROWS[:2100]
    found = fit.predict(rows).to_numpy().reshape(len(rows), 4, -1)
    draws = fit.predict(rows, draws=True).to_numpy().reshape(len(rows), found.shape[2], -1)
    expected = [draws.mean(axis=2), draws.std(axis=2), *np.quantile(draws, [0.025, 0.975], axis=2)]
    gaps = np.abs(found.swapaxes(0, 1) - expected) / expected[1]
    assert np.median(gaps[2:]) > 1e-3  # The draws did not serve.
    # Each end has an error of 0.05 sd from the lattice, and as much from the draws.
    assert (gaps.max(axis=(1, 2)) < [0.02, 0.02, 0.3, 0.3]).all()
    assert np.sqrt(np.mean(gaps[2:] ** 2)) < 0.1


@pytest.mark.slow
def test_a_table_sorted_by_its_response_still_gets_a_surrogate():
    rng = np.random.default_rng(0)
    x = rng.normal(size=40_000)
    y = rng.negative_binomial(1, 1 / (1 + np.exp(0.3 * x - 0.5)))
    table = pd.DataFrame({"x": x, "y": y}).sort_values("y", kind="stable")
    fit = by_strata("y ~ x", table, family="negbinomial", seed=1, chains=2)
    assert fit.certificate.error <= 0.05
    assert "further passes expanded" in fit.cells.explain()
    found = fit.summary().loc[["Intercept", "x", "shape"]]
    assert (abs(found["mean"] - [-0.5, 0.3, 1]) < 4 * found["sd"]).all()


def quadrature(x, y, intercepts, slopes, powers):
    """With flat priors. Σ log(1 + e^η) is a series in e^η, of which a Poisson has the first term."""
    a, b = np.meshgrid(intercepts, slopes)
    density = a * y.sum() + b * (x @ y)
    for k in range(1, powers + 1):
        sums = np.array([special.logsumexp(k * slope * x) for slope in slopes])
        density += (-1) ** k / k * np.exp(np.minimum(k * a + sums[:, None], 50))
    return {"Intercept": grid_moments(a, density), "x": grid_moments(b, density)}, special.softmax(
        density
    ).sum(axis=1)


FLAT = {"priors": {"Intercept": "flat", "b": "flat"}, "seed": 1, "draws": 5000}


@pytest.mark.parametrize("family", ["poisson", "bernoulli"])
@pytest.mark.slow
def test_thirty_events_in_a_million_rows(family):
    rng = np.random.default_rng(1)
    x, y = rng.normal(size=10**6), np.zeros(10**6)
    y[rng.choice(10**6, 30, False, special.softmax(0.7 * x))] = 1
    fit = sf.fit("y ~ x", {"x": x, "y": y}, family=family, **FLAT)
    assert fit.certificate.error <= 0.05
    assert_matches(
        fit,
        quadrature(
            x,
            y,
            np.linspace(-13, -9.5, 60),
            np.linspace(-0.3, 1.7, 30),
            1 + (family == "bernoulli"),
        )[0],
    )


@pytest.mark.slow
def test_one_extreme_row():
    rng = np.random.default_rng(2)
    x, y = np.r_[rng.normal(size=N), 1000], np.r_[rng.poisson(1, N), 0]
    slopes = np.arange(-0.06, 0.005, 1e-4) + 5e-5
    expected, masses = quadrature(x, y, np.linspace(-0.06, 0.06, 60), slopes, 1)
    fit = sf.fit("y ~ x", {"x": x, "y": y}, family="poisson", **FLAT)
    assert_matches(fit, expected)
    assert float((fit.idata["posterior"]["x"] > 0).mean()) == pytest.approx(
        masses[slopes > 0].sum(), rel=0.4
    )


@pytest.mark.parametrize("name", ["poisson", "groups"])
@pytest.mark.slow
def test_the_certificate_rejects_a_spoilt_surrogate(monkeypatch, name):
    expand = strata.expand

    def spoilt(*arguments):
        made = expand(*arguments)
        (slope, *_) = (c for c in made.linear if c.term.plate)
        return replace(
            made,
            linear={
                **made.linear,
                slope: made.linear[slope] + 0.3 * np.sqrt(-made.hessian[slope, slope]),
            },
        )

    def spoilt_keyless(*arguments, finish=held.HeldCells.finish):
        made = finish(*arguments)
        return replace(made, linear=made.linear + 0.3 * np.sqrt(-made.hessian.diagonal()))

    monkeypatch.setattr(strata, "expand", spoilt)
    monkeypatch.setattr(held.HeldCells, "finish", spoilt_keyless)
    model, rows = USUAL[name][0], ROWS.assign(y=USUAL[name][1])
    fit = sf.fit(model, rows, seed=1, draws=90, warmup=100)  # Too few to resample.
    assert (fit.certificate, fit.cells.strategy) == (None, "exact")
    assert "the finest surrogate was off by an sd of" in str(fit)

    mended = sf.fit(model, rows, seed=1)
    assert mended.certificate is None and "resampled by the exact likelihood" in str(mended)
    assert mended.loo().elpd < 0 and len(mended.average()) == 1
    monkeypatch.undo()
    ours, sound = mended.summary(), sf.fit(model, rows, seed=1).summary()
    assert (abs(ours["mean"] - sound["mean"]) < 0.15 * sound["sd"]).all()


@pytest.fixture(scope="module")
def fitted():
    return sf.fit(USUAL["logit"][0], ROWS.assign(y=USUAL["logit"][1]), seed=1)


def test_a_surrogate_serves_its_own_model_and_nothing_else(fitted, tmp_path):
    model, cells = fitted.model, fitted.cells
    again = sf.fit(model, cells, seed=3)
    assert again.certificate == fitted.certificate
    assert_matches(again, dict(fitted.summary()[["mean", "sd"]].iterrows()))
    other = sf.formula(model.text, "bernoulli", priors={"b": "normal(0, 0.01)"})
    for misuse in (
        lambda: sf.fit(other, cells),
        lambda: cells + cells,
        lambda: cells.save(tmp_path / "cells"),
    ):
        with pytest.raises(sf.DataError, match="surrogate"):
            misuse()


def test_the_likelihood_of_a_table_stays_exact():
    table, model = ROWS.assign(y=USUAL["poisson"][1]), sf.formula("y ~ x + z", "poisson")
    fit = sf.fit(model, table, seed=1)
    near = dict(fit.summary()["mean"])
    for values, gap in (near, (0, 0.01)), (near | {"z": 0.5}, (1, np.inf)):
        exact = stats.poisson.logpmf(
            table.y, np.exp(values["Intercept"] + values["x"] * table.x + values["z"] * table.z)
        ).sum()
        assert sf.log_likelihood(model, table, values) == pytest.approx(exact, rel=1e-12)
        assert gap[0] <= abs(sf.log_likelihood(model, fit.cells, values) - exact) < gap[1]


def test_the_same_seed_gives_the_same_draws(fitted):
    assert (
        sf.fit(fitted.model, ROWS.assign(y=USUAL["logit"][1]), seed=1)
        .summary()
        .equals(fitted.summary())
    )


@pytest.mark.parametrize("name", ["poisson", "sigma formula", "groups"])
@pytest.mark.slow
def test_passes_in_sql_give_the_same_posterior(monkeypatch, name):
    model, table = USUAL[name][0], ROWS.assign(y=USUAL[name][1])
    expected = sf.fit(model, table, seed=1, draws=3000).summary()[["mean", "sd"]][:8]
    monkeypatch.setattr(duck.InMemory, "local", False)
    monkeypatch.setattr(duck.InMemory, "batches", None)
    fit = sf.fit(model, table, seed=1, draws=3000)
    assert fit.certificate.error <= 0.05
    assert_matches(fit, dict(expected.iterrows()))


@pytest.mark.parametrize(
    "change",
    [lambda t: t[1:], lambda t: t.assign(z=t.z + (t.index == 9)), lambda t: t.replace("c", "d")],
)
def test_a_table_that_changes_between_passes(monkeypatch, tmp_path, change):
    table, path, expand = ROWS.assign(y=USUAL["gamma"][1]), tmp_path / "rows.parquet", strata.expand
    table.to_parquet(path)

    def then_change(*arguments):
        made = expand(*arguments)
        change(table).to_parquet(path, index=False)
        return made

    monkeypatch.setattr(strata, "expand", then_change)
    with pytest.raises(sf.DataError, match="changed"):
        by_strata(USUAL["gamma"][0], path)


def test_few_cells_stay_exact_and_many_never_do():
    x = np.r_[np.zeros(140_000), RNG.normal(size=110_000)]  # The first rows are all alike.
    table = {"x": x, "y": RNG.poisson(np.exp(0.2 * x))}
    assert sf.fit("y ~ round(x, 2)", table, family="poisson", seed=1).certificate is None
    assert sf.fit("y ~ x", table, family="poisson", seed=1).certificate.error <= 0.05


@pytest.mark.slow
def test_where_it_does_not_apply_the_fit_says_why():
    text = program("sample a <- HalfNormal(scale=9)", "observe z : Row <- Uniform(low=0, high=a)")
    fit = sf.fit(sf.program(text), ROWS, seed=1, draws=50, warmup=50)
    assert fit.certificate is None
    assert "a parameter bounds the response" in str(fit)


@pytest.mark.parametrize("values", [60, 10**6])
def test_splines_of_few_values_or_many_have_the_posterior_of_newtons_method(rng, values):
    """Few values are held as a table. One spline also lies in the formula of a second parameter."""
    n = 120_000
    age, x, g = rng.integers(values, size=n) / values, rng.normal(size=n), rng.integers(40, size=n)
    powers = np.c_[age, age**2, age**3]
    y = rng.normal(powers @ [1, -2, 1.5] + 0.3 * x + g / 40, np.exp(0.5 * age - 0.3 * age**3))
    cubic = "age + I(age^2) + I(age^3)"
    fit = sf.fit(
        f"y ~ {cubic} + x + factor(g)",
        {"age": age, "x": x, "g": g, "y": y},
        sigma=f"~ {cubic} + x",
        seed=1,
    )
    design, spread = np.c_[powers, x, np.eye(40)[g]], np.c_[np.ones(n), powers, x]
    logs = np.zeros(5)
    for _ in range(12):
        scaled = design / np.exp(spread @ logs)[:, None]
        best = np.linalg.solve(scaled.T @ scaled, scaled.T @ (y / np.exp(spread @ logs)))
        squares = ((y - design @ best) / np.exp(spread @ logs)) ** 2
        logs += np.linalg.solve(2 * spread.T @ spread, spread.T @ (squares - 1))
    sds = [np.sqrt(np.linalg.inv(x.T @ x).diagonal()) for x in (scaled, spread * 2**0.5)]
    assert fit.certificate
    assert_matches(fit, {"I(age^2)": (best[1], sds[0][1]), "sigma_I(age^3)": (logs[3], sds[1][3])})
