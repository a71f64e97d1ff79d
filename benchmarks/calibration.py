"""Simulation-based calibration: where does the truth rank among the draws?

Parameters and responses are drawn here, with NumPy, so that a fault in `simulate` cannot hide one
in `fit`. If the sampler is right, each rank is uniform.
"""

import sys
import warnings
from collections.abc import Callable

import numpy as np
from page import ROOT, publish, table
from scipy import interpolate, linalg, special, stats

import suffice as sf

KEPT, BINS = 99, 10
LEVEL = 0.01  # For each model, over all its parameters.

type Trial = tuple[object, dict[str, np.ndarray], dict[str, float]]

# With sds of 5, the priors give rates of 1e13 and samples with no events at all.
VISITS = sf.program((ROOT / "examples" / "zero_inflated.qvr").read_text().replace("5.0", "1.0"))
SLOPES = sf.formula(
    "y ~ x + (1 + x | g)",
    "poisson",
    center=False,
    priors={
        "Intercept": "normal(0.5, 0.5)",
        "b": "normal(0, 0.5)",
        "sd": "normal(0, 0.5)",
        "cor": "lkj(2)",
    },
)
SIZES = np.geomspace(2, 20_000, 12).astype(int)


def zero_inflated(rng: np.random.Generator) -> Trial:
    theta, clinic, x = rng.normal(size=(4, 2)), np.arange(400) % 2, rng.normal(size=400)
    a, b, c, d = theta[:, clinic]
    y = rng.binomial(1, special.expit(a + b * x)) * rng.poisson(np.exp(c + d * x))
    labels = [
        f"{part}_{role}[{k}]"
        for part in ("come", "rate")
        for role in ("level", "slope")
        for k in (0, 1)
    ]
    return VISITS, {"clinic": clinic, "x": x, "y": y}, dict(zip(labels, theta.ravel(), strict=True))


def correlated_slopes(rng: np.random.Generator) -> Trial:
    a, b = rng.normal([0.5, 0], 0.5)
    sds = np.abs(rng.normal(0, 0.5, 2))
    rho = 2 * rng.beta(2, 2) - 1
    u = rng.multivariate_normal([0, 0], [[1, rho], [rho, 1]], len(SIZES)) * sds
    g, x = np.repeat(np.arange(len(SIZES)), SIZES), rng.integers(-2, 3, SIZES.sum()) / 2
    y = rng.poisson(np.exp(a + u[g, 0] + (b + u[g, 1]) * x))
    truth = {
        "Intercept": a,
        "x": b,
        "1|g_sigma": sds[0],
        "x|g_sigma": sds[1],
        "g_cor[Intercept, x]": rho,
    }
    for level in 0, len(SIZES) - 1:
        truth |= {f"1|g[{level}]": u[level, 0], f"x|g[{level}]": u[level, 1]}
    return SLOPES, {"g": g, "x": x, "y": y}, truth


def thin_users(rng: np.random.Generator) -> Trial:
    (a, b), sd = rng.normal([-1, 0], 0.5), abs(rng.normal(0, 1.5))
    u, g = rng.normal(0, sd, 200), np.repeat(np.arange(200), 1 + np.arange(200) % 8)
    y = rng.binomial(1, special.expit(a + b * (x := g % 2) + u[g]))
    priors = {"Intercept": "normal(-1, 0.5)", "b": "normal(0, 0.5)", "sd": "normal(0, 1.5)"}
    model = sf.formula("y ~ x + (1 | g)", "bernoulli", center=False, priors=priors)
    truth = {"Intercept": a, "x": b, "1|g_sigma": sd, "1|g[0]": u[0], "1|g[7]": u[7]}
    return model, {"g": g, "x": x, "y": y}, truth


def users_and_pages(rng: np.random.Generator) -> Trial:
    (a, b), sd = rng.normal([-1, 0], 0.5), abs(rng.normal(0, 0.7))
    u, g = rng.normal(0, sd, 300), np.repeat(np.arange(300), 1 + np.arange(300) % 12)
    effects, page = np.r_[0, rng.normal(0, 0.5, 15)], (16 * rng.random(len(g)) ** 2).astype(int)
    y = rng.binomial(1, special.expit(a + b * (x := g % 2) + effects[page] + u[g]))
    priors = {"Intercept": "normal(-1, 0.5)", "b": "normal(0, 0.5)", "sd": "normal(0, 0.7)"}
    model = sf.formula("y ~ x + factor(page) + (1 | g)", "bernoulli", center=False, priors=priors)
    truth = {"Intercept": a, "x": b, "factor(page)[15]": effects[15], "1|g_sigma": sd}
    return model, {"g": g, "x": x, "page": page, "y": y}, truth | {"1|g[11]": u[11]}


def crossed(rng: np.random.Generator) -> Trial:
    (a, b), sds = rng.normal([0, 0], 0.5), np.abs(rng.normal(0, 0.7, 2))
    u, v = rng.normal(0, sds[0], 150), rng.normal(0, sds[1], 50)
    g, h, x = np.arange(800) % 150, rng.permutation(np.arange(800) % 50), rng.normal(size=800)
    priors = {"Intercept": "normal(0, 0.5)", "b": "normal(0, 0.5)", "sd": "normal(0, 0.7)"}
    model = sf.formula("y ~ x + (1 | g) + (1 | h)", "poisson", center=False, priors=priors)
    truth = {"Intercept": a, "x": b, "1|g_sigma": sds[0], "1|h_sigma": sds[1]}
    rows = {"g": g, "h": h, "x": x, "y": rng.poisson(np.exp(a + b * x + u[g] + v[h]))}
    return model, rows, truth | {"1|g[0]": u[0], "1|h[0]": v[0]}


def wiggly(rng: np.random.Generator) -> Trial:
    """Apart from lines, the smooth's covariance is the inverse of its bending, with a mean of 1."""
    spline = interpolate.CubicSpline(range(6), np.eye(6), bc_type="natural")
    fine = np.linspace(0, 5, 2001)
    bends, points = spline(fine, 2), np.linspace(0, 5, 41)
    roughness, mix = linalg.eigh(bends.T @ bends, spline(points).T @ spline(points) / 41)
    (a, b), sd = rng.normal(0, 0.5, 2), abs(rng.normal(0, 0.7))
    rough = mix[:, 2:] @ rng.normal(0, sd / np.sqrt(roughness[2:] * np.sum(1 / roughness[2:])))
    x = rng.uniform(0, 5, 200)
    y = rng.poisson(np.exp(a + b * (x - 2.5) / points.std() + spline(x) @ rough))
    priors = {
        "Intercept": "normal(0, 0.5)",
        "s(x)_linear": "normal(0, 0.5)",
        "sds": "normal(0, 0.7)",
    }
    model = sf.formula("y ~ s(x, knots = 0:5)", "poisson", priors=priors)
    return model, {"x": x, "y": y}, {"Intercept": a, "s(x)_linear[0]": b, "s(x)_sd": sd}


def mapped(rng: np.random.Generator) -> Trial:
    row, column = np.divmod(np.arange(36), 6)
    weights = 1.0 * (abs(row[:, None] - row) + abs(column[:, None] - column) == 1)
    icar = np.linalg.pinv(np.diag(weights.sum(axis=1)) - weights, 1e-9)
    a, sd, rho = rng.normal(1, 0.5), abs(rng.normal(0, 0.7)), rng.random()
    covariance = rho * (icar / stats.gmean(icar.diagonal()) + 1 / 36) + (1 - rho) * np.eye(36)
    u, area = rng.multivariate_normal(np.zeros(36), sd**2 * covariance), np.arange(108) % 36
    priors = {"Intercept": "normal(1, 0.5)", "sd": "normal(0, 0.7)"}
    model = sf.formula(
        'y ~ car(W, gr = area, type = "bym2")', "poisson", priors=priors, data2={"W": weights}
    )
    truth = {"Intercept": a, "car(area)_sigma": sd, "car(area)_rho": rho, "car(area)[0]": u[0]}
    return model, {"area": area, "y": rng.poisson(np.exp(a + u[area]))}, truth


def calibrate(
    name: str, trial: Callable[[np.random.Generator], Trial], trials: int, method: str = "nuts"
) -> list[str]:
    ranks, flagged = [], 0
    for seed in range(trials):
        model, rows, truth = trial(np.random.default_rng([7, seed]))
        fit = sf.fit(model, rows, method=method, seed=seed)
        draws = fit.run.values.reshape(-1, len(fit.run.labels))[:: 4000 // KEPT][:KEPT]
        columns = [fit.run.labels.index(label) for label in truth]
        ranks.append((draws[:, columns] < list(truth.values())).sum(axis=0))
        flagged += bool(fit.problems)
    bins = np.transpose(ranks) * BINS // (KEPT + 1)
    least = min(stats.chisquare(np.bincount(own, minlength=BINS)).pvalue for own in bins)
    covered = np.mean((bins > 0) & (bins < BINS - 1))
    verdict = "passes" if least > LEVEL / len(bins) else "FAILS"
    print(name, least, covered, flagged, file=sys.stderr)
    return [
        name,
        str(trials),
        str(len(bins)),
        f"{least:.3f}",
        f"{covered:.1%}",
        str(flagged),
        verdict,
    ]


if __name__ == "__main__":
    warnings.simplefilter("ignore", sf.SufficeWarning)
    trials = int(sys.argv[1]) if sys.argv[1:] else 300
    lines = [
        calibrate("Zero-inflated Poisson program", zero_inflated, trials),
        calibrate(
            "Poisson, correlated slopes, groups of 2 to 20,000 rows", correlated_slopes, trials
        ),
        calibrate(
            "Logit, 200 levels of 1 to 8 rows, integrated out", thin_users, trials, "integrated"
        ),
        calibrate("Logit, 300 levels beside a factor of 16", users_and_pages, trials, "integrated"),
        calibrate("Poisson, 150 × 50 crossed levels, in blocks", crossed, trials, "blocked"),
        calibrate("Poisson, a smooth", wiggly, trials),
        calibrate("Poisson, BYM2 on 36 areas", mapped, trials),
    ]
    header = (
        "Model",
        "Trials",
        "Parameters",
        "Least p",
        "80% intervals cover",
        "Fits that warned",
        "",
    )
    publish("calibration", table(header, lines))
    sys.exit(any(line[-1] != "passes" for line in lines))
