"""Effects over time and space, and shrinkage priors, against closed forms and glmmTMB."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import linalg, sparse, special, stats
from support import assert_converged, assert_matches, grid_moments

import suffice as sf


def posterior(covariance, places, y):
    """The means and sds of effects that rows read, with a noise of sd 1."""
    gain = covariance[:, places] @ np.linalg.inv(
        covariance[np.ix_(places, places)] + np.eye(len(y))
    )
    return gain @ y, np.sqrt(np.diag(covariance - gain @ covariance[places]))


def assert_close(found, mean, sd):
    assert np.all(np.abs(found["mean"] - mean) < 0.12 * sd)
    assert np.allclose(found["sd"], sd, rtol=0.08)


@pytest.mark.parametrize("steps", [30, pytest.param(450, marks=pytest.mark.slow)])
def test_an_ar1_with_a_gap_and_its_forecast(steps):
    rng = np.random.default_rng(0)
    day = np.repeat(np.r_[0:10, 15:steps], 2)
    rows = {
        "day": pd.Timestamp("2024-02-20") + pd.to_timedelta(day, "D"),
        "y": rng.normal(np.sin(day / 4)),
    }
    priors = {"sd": "constant(0.9)", "ar1(day)_rho": "constant(0.7)"}
    fit = sf.fit("y ~ 0 + (1 | ar1(day))", rows, sigma=1, priors=priors, seed=1)
    at = np.array([-2, 0, 12, 20, steps - 1, steps, steps + 5])
    mean, sd = posterior(linalg.toeplitz(0.81 * 0.7 ** np.arange(steps + 8)), day + 2, rows["y"])
    assert_close(
        fit.predict({"day": pd.Timestamp("2024-02-20") + pd.to_timedelta(at, "D")}),
        mean[at + 2],
        sd[at + 2],
    )
    assert "1|ar1(day)[2024-03-01]" in fit.summary().index


@pytest.mark.parametrize("family", ["poisson", "negbinomial"])
def test_an_ar1_of_counts_is_close_to_glmmtmbs(family):
    folder = Path(__file__).parents[1] / "r"
    rows = pd.read_csv(folder / "series.csv")
    theirs = json.loads((folder / "series.json").read_text())[family]
    fit = sf.fit(f"{family} ~ x + (1 | ar1(day))", rows, family=family, seed=1)
    own = fit.summary().loc[["Intercept", "x", "1|ar1(day)_sigma", "ar1(day)_rho"]]
    assert np.all(np.abs(own["mean"] - theirs["estimates"]) < 0.5 * own["sd"])
    # Theirs is a mode, which for counts lies a little above the mean.
    found = fit.predict(rows[:60], kind="link")
    assert np.all(np.abs(found["mean"] - theirs["mean"]) < 0.2 * found["sd"])
    assert np.allclose(found["sd"], theirs["sd"], rtol=0.08)


@pytest.mark.parametrize("order", [1, 2])
def test_a_random_walk_is_whittakers_smoother(order):
    rng = np.random.default_rng(order)
    t = np.repeat(np.arange(25), 3)
    y = rng.normal(np.sin(t / 4))
    priors = {"sd": "constant(0.2)", "Intercept": "flat"}
    fit = sf.fit(f"y ~ (1 | rw{order}(t))", {"t": t + 1990, "y": y}, sigma=1, priors=priors, seed=1)
    steps, design = np.diff(np.eye(28), order, axis=0), np.eye(28)[t]
    covariance = np.linalg.inv(design.T @ design + steps.T @ steps / 0.04)
    assert_close(
        fit.predict({"t": np.arange(28) + 1990}),
        covariance @ design.T @ y,
        np.sqrt(np.diag(covariance)),
    )


def neighbours(side):
    """A square grid, a separate pair and an island."""
    row, column = np.divmod(np.arange(side * side), side)
    return linalg.block_diag(
        abs(row[:, None] - row) + abs(column[:, None] - column) == 1, [[0, 1], [1, 0]], 0
    )


def icar_covariance(weights, sizes):
    parts = []
    for start, size in zip(np.cumsum([0, *sizes]), sizes, strict=False):
        own = weights[start : start + size, start : start + size]
        inverse = np.linalg.pinv(np.diag(own.sum(axis=1)) - own, hermitian=True, rcond=1e-9)
        parts.append(inverse / (stats.gmean(inverse.diagonal()) if size > 1 else 1) + 1 / size)
    return linalg.block_diag(*parts)


@pytest.mark.parametrize("side", [4, pytest.param(21, marks=pytest.mark.slow)])
def test_an_icar_with_components_an_island_and_an_area_with_no_rows(side):
    weights, size = neighbours(side), side * side + 3
    area = np.repeat(np.arange(1, size), 3)
    y = np.random.default_rng(0).normal(np.sin(area / 5))
    options = {
        "data2": {"W": sparse.csr_array(weights)},
        "priors": {"sd": "constant(0.8)"},
        "draws": 2000,
    }
    fit = sf.fit("y ~ 0 + car(W, gr = area)", {"area": area, "y": y}, sigma=1, seed=1, **options)
    mean, sd = posterior(0.64 * icar_covariance(weights, [side * side, 2, 1]), area, y)
    at = np.array([0, 5, size - 3, size - 1])
    assert_close(fit.predict({"area": at}), mean[at], sd[at])


def test_bym2_against_quadrature_and_after_saving(tmp_path):
    weights, names = neighbours(5), [f"a{k}" for k in range(28)]
    area = np.repeat(np.arange(28), 4)
    y = np.random.default_rng(1).normal(np.sin(area // 5) + 0.4 * np.cos(area * 7))
    frame = pd.DataFrame(weights, names, names).iloc[::-1]
    options = {"data2": {"W": frame}, "priors": {"sd": "normal(0, 1)"}, "sigma": 1, "draws": 2000}
    fit = sf.fit(
        'y ~ 0 + car(W, gr = area, type = "bym2")',
        {"area": np.take(names, area), "y": y},
        seed=1,
        **options,
    )
    sds, shares = np.meshgrid(np.linspace(0.05, 2, 40), np.linspace(0.0125, 0.9875, 40))
    icar, means = icar_covariance(weights, [25, 2, 1]), y.reshape(28, 4).mean(axis=1)

    @np.vectorize
    def log_density(sd, rho):
        covariance = sd**2 * (rho * icar + (1 - rho) * np.eye(28)) + np.eye(28) / 4
        return stats.multivariate_normal(cov=covariance).logpdf(means) - sd**2 / 2

    logs = log_density(sds, shares)
    assert_matches(
        fit,
        {"car(area)_sigma": grid_moments(sds, logs), "car(area)_rho": grid_moments(shares, logs)},
    )
    fit.save(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(
        sf.Fit.load(tmp_path / "fit.nc").predict({"area": names}), fit.predict({"area": names})
    )


def test_levels_with_a_known_covariance():
    covariance, g = linalg.toeplitz(2 * 0.6 ** np.arange(8)), np.arange(14) % 7
    y = np.random.default_rng(2).normal(g / 3)
    options = {"data2": {"A": covariance}, "priors": {"sd": "constant(0.5)"}}
    fit = sf.fit("y ~ 0 + (1 | gr(g, cov = A))", {"g": g, "y": y}, sigma=1, seed=1, **options)
    assert_close(fit.predict({"g": range(8)}), *posterior(covariance / 4, g, y))


def horseshoe(rng, size):
    raw, slab = (
        abs(rng.standard_cauchy((size, 1)) * rng.standard_cauchy((size, 3))),
        8 / rng.gamma(2, size=(size, 1)),
    )
    return slab * raw**2 / (slab + raw**2)


def r2d2(rng, size):
    share = rng.beta(1, 1, (size, 1))
    return share / (1 - share) * rng.dirichlet([0.5] * 3, size)


@pytest.mark.parametrize(("prior", "variances"), [("horseshoe()", horseshoe), ("R2D2()", r2d2)])
def test_shrinkage_against_importance_sampling(prior, variances):
    """With orthogonal predictors, each coefficient is a normal mean given its variance."""
    rng = np.random.default_rng(3)
    design = np.tile(linalg.hadamard(4)[:, 1:], (10, 1)) * [1, 10, 0.1]
    y = rng.normal(design @ [0.8, 0.02, 0])
    rows = pd.DataFrame(design, columns=list("uvw")).assign(y=y)
    fit = sf.fit("y ~ u + v + w", rows, sigma=1, priors={"b": prior}, draws=2500, seed=1)
    units = design.std(axis=0)
    estimates, drawn = design.T @ y / 40 / units, variances(rng, 400_000) * y.var()
    weights = special.softmax(stats.norm.logpdf(estimates, 0, np.sqrt(drawn + 1 / 40)).sum(axis=1))
    kept = drawn / (drawn + 1 / 40)
    mean = weights @ kept * estimates
    sd = np.sqrt(weights @ (kept / 40 + (kept * estimates - mean) ** 2))
    assert_converged(fit)
    assert_matches(fit, dict(zip("uvw", zip(mean / units, sd / units, strict=True), strict=True)))


@pytest.mark.parametrize(
    ("term", "matrix", "cause"),
    [
        ("car(W, gr = g)", np.triu(np.ones((5, 5))), "not symmetric"),
        ("car(W, gr = g)", np.ones((3, 3)), 'levels that W lacks: "3" and "4"'),
        ("car(W, gr = g)", -np.ones((5, 5)), "negative weight"),
        ("car(V, gr = g)", np.ones((5, 5)), 'data2={"V"'),
        ("(1 | gr(g, cov = W))", np.ones((5, 5)), "not positive definite"),
        ("(1 | ar1(g / 2))", np.eye(5), "needs whole numbers or days"),
        ("(1 | rw1(g * 100000))", np.eye(5), "the limit is 50,000"),
        ("(y | rw1(g))", np.eye(5), "only an intercept"),
    ],
)
def test_a_faulty_term_names_its_cause(term, matrix, cause):
    with pytest.raises(sf.SufficeError, match=cause):
        sf.fit(f"y ~ {term}", {"g": np.arange(20) % 5, "y": np.arange(20.0)}, data2={"W": matrix})
