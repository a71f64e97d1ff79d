"""Many numbers, many factors and splines, beside the point estimates of glum and bam."""

import warnings
from functools import partial

import numpy as np
import pandas as pd
from glum import GeneralizedLinearRegressor
from page import beside, publish, table
from r_peer import in_r
from scipy.special import expit
from smooths import TARIFF, fitted, policies
from timing import medians

ROWS, LEVELS = 300_000, (3, 12, 16, 20, 31, 100)
IN_GLUM = {"gaussian": "gaussian", "bernoulli": "binomial"}
SPLINES = {
    "s(age)": "ns(age, df = 6)",
    "s(car)": "ns(car, df = 4)",
    "s(bonus)": "ns(bonus, knots = c(60, 80, 100))",
}


def beside_glum(name: str, terms: pd.DataFrame, y: np.ndarray, family: str) -> list[str]:
    model = GeneralizedLinearRegressor(family=IN_GLUM[family], alpha=0, drop_first=True)
    own = partial(fitted, f"y ~ {' + '.join(terms)}", terms.assign(y=y), family)
    ours, theirs = medians(
        [own, lambda: model.fit(terms, y).covariance_matrix(terms, y, robust=False)], 3
    )
    found = own().predict(terms[:500], kind="link")
    estimate = model.set_params(gradient_tol=1e-7).fit(terms, y).linear_predictor(terms[:500])
    assert np.mean(((found["mean"] - estimate) / found["sd"]) ** 2) < 0.1
    return beside(name, ours, "glum", theirs)


def numbers_and_factors(rng: np.random.Generator) -> list[list[str]]:
    numbers = pd.DataFrame(rng.normal(size=(ROWS, 100))).add_prefix("x")
    mean = numbers.to_numpy() @ rng.normal(0, 0.05, 100)
    codes = {f"f{size}": (size * rng.random(ROWS) ** 2).astype(int) for size in LEVELS}
    odds = sum(rng.normal(0, 0.3, own.max() + 1)[own] for own in codes.values())
    factors = pd.DataFrame(codes).astype("category")
    return [
        beside_glum("Gaussian, 100 numbers", numbers, rng.normal(mean), "gaussian"),
        beside_glum("Logit, 100 numbers", numbers, rng.binomial(1, expit(mean - 1)), "bernoulli"),
        beside_glum("Logit, six factors", factors, rng.binomial(1, expit(odds - 1)), "bernoulli"),
    ]


def splines() -> list[list[str]]:
    rows, text, bam = policies(), TARIFF, f"bam({TARIFF}, poisson, d, discrete = TRUE)"
    for smooth, spline in SPLINES.items():
        text = text.replace(smooth, spline)
    fitting = partial(fitted, text, rows, "poisson")
    ours, scoring = medians([fitting, partial(fitting().predict, rows[:100_000])], 3)
    (predicting,) = in_r(rows, "predict(g, d[1:100000, ], se.fit = TRUE)", before=f"g <- {bam}")
    return [
        beside("Poisson, three splines", ours, "`bam`", *in_r(rows, bam)),
        beside("Predicting 100,000 rows", scoring, "`bam`", predicting),
    ]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    lines = numbers_and_factors(np.random.default_rng(1)) + splines()
    publish("wide", table(["Model", "suffice", "Peer", "Ratio"], lines))
