"""A Tweedie model of a million policies' claim costs, beside glum's point estimate.

Run: python benchmarks/tweedie.py
"""

import warnings

import numpy as np
import pandas as pd
from glum import GeneralizedLinearRegressor, TweedieDistribution
from page import beside, figure, publish, table
from timing import forget_kernels, medians

import suffice as sf

ROWS, POWER, PHI = 1_000_000, 1.5, 300.0
FACTORS = {"region": 22, "brand": 11, "area": 6, "fuel": 2}
NUMBERS = "age", "vehicle_age", "bonus", "density"
MODELS = {"Tweedie, factors and numbers": [*FACTORS, *NUMBERS], "Tweedie, factors": [*FACTORS]}


def policies() -> pd.DataFrame:
    """About one in 20 has a claim. `cost` is for each year of exposure."""
    rng = np.random.default_rng(1)
    rows = pd.DataFrame(rng.normal(size=(ROWS, len(NUMBERS))), columns=NUMBERS)
    eta = 5 + rows.to_numpy() @ rng.normal(0, 0.15, len(NUMBERS))
    for name, levels in FACTORS.items():
        shares = rng.lognormal(0, 0.7, levels)
        codes = rng.choice(levels, ROWS, p=shares / shares.sum())
        rows[name] = pd.Categorical.from_codes(codes, [f"L{k}" for k in range(levels)])
        eta += rng.normal(0, 0.15, levels)[codes]
    exposure, mu = np.minimum(rng.uniform(0.02, 1.3, ROWS), 1).round(2), np.exp(eta)
    claims = rng.poisson(exposure * mu ** (2 - POWER) / (PHI * (2 - POWER)))
    total = rng.gamma(claims * (2 - POWER) / (POWER - 1), PHI * (POWER - 1) * mu ** (POWER - 1))
    return rows.assign(exposure=exposure, cost=total.round(2) / exposure)


def measure(name: str, rows: pd.DataFrame) -> list[str]:
    terms, found = MODELS[name], {}

    def glum() -> None:
        model = GeneralizedLinearRegressor(
            family=TweedieDistribution(POWER), link="log", alpha=0, drop_first=True
        )
        found["glum"] = model.fit(rows[terms], rows["cost"], sample_weight=rows["exposure"])

    def ours(power: float | None) -> None:
        forget_kernels()
        text = f"cost | precision(exposure) ~ {' + '.join(terms)}"
        found[power] = sf.fit(text, rows, family="tweedie", power=power, seed=1)

    peer, fixed, free = medians([glum, lambda: ours(POWER), lambda: ours(None)], 3)
    summary = found[POWER].summary()
    labels = [label.replace("[T.", "[") for label in found["glum"].feature_names_]
    gap = np.abs((summary["mean"][labels] - found["glum"].coef_) / summary["sd"][labels]).max()
    return [*beside(name, fixed, "glum", peer), f"{gap:.2f} sd", f"{figure(free)} s"]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    header = "Model", "`sf.fit`", "Peer", "Ratio", "Largest gap", "With `power` estimated"
    made = policies()
    publish("tweedie", table(header, [measure(name, made) for name in MODELS]))
