"""A logit on 1e7 rows of 10 continuous predictors, beside a point estimate by pandas and glum."""

from statistics import median

import numpy as np
import pandas as pd
from page import WORK, beside, publish, table
from timing import afresh, peak_megabytes, timed

import suffice as sf

ROWS, NAMES = 10_000_000, [f"x{k}" for k in range(10)]
PATH = WORK / "logit.parquet"


def write() -> None:
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.normal(size=(ROWS, len(NAMES))), columns=NAMES)
    eta = rows @ np.linspace(-0.5, 0.5, len(NAMES)) - 1
    rows.assign(y=rng.binomial(1, 1 / (1 + np.exp(-eta)))).to_parquet(PATH)


def ours() -> tuple[float, float, pd.DataFrame]:
    sf.fit("y ~ 1", {"y": [0, 1]}, family="bernoulli")  # So that imports are not timed.
    seconds, fit = timed(sf.fit, f"y ~ {' + '.join(NAMES)}", PATH, family="bernoulli", seed=1)
    return seconds, peak_megabytes(), fit.summary().loc[NAMES]


def in_glum() -> tuple[float, float, np.ndarray]:
    from glum import GeneralizedLinearRegressor

    def estimate() -> np.ndarray:
        rows = pd.read_parquet(PATH)
        return (
            GeneralizedLinearRegressor(family="binomial", alpha=0, gradient_tol=1e-6)
            .fit(rows[NAMES], rows.y)
            .coef_
        )

    seconds, slopes = timed(estimate)
    return seconds, peak_megabytes(), slopes


if __name__ == "__main__":
    if not PATH.exists():
        afresh(write)
    runs = [(*afresh(ours), *afresh(in_glum)) for _ in range(3)]
    summary, slopes = runs[0][2::3]
    assert (np.abs(summary["mean"] - slopes) < 0.1 * summary["sd"]).all()
    own, memory, peer, its = (median(run[k] for run in runs) for k in (0, 1, 3, 4))
    line = beside("Logit, 10 numbers, 1e7 rows", own, "glum", peer)
    line += [f"{memory:,.0f} MB", f"{its:,.0f} MB"]
    header = "Model", "`sf.fit`", "Peer", "Ratio", "Our peak memory", "The peer's"
    publish("logit", table(header, [line]))
