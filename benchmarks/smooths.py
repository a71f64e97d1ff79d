"""Smooths beside mgcv's bam, and structured effects beside our own fit without them."""

import warnings
from functools import partial

import numpy as np
import pandas as pd
from page import beside, publish, table
from r_peer import in_r
from timing import forget_kernels, medians

import suffice as sf

TARIFF = "claims ~ s(age) + s(car) + s(bonus) + town + fuel + brand + region + offset(years)"


def policies(size: int = 680_000) -> pd.DataFrame:
    """Shaped like a motor portfolio: skewed whole numbers, rare levels and few claims."""
    rng = np.random.default_rng(1)
    rows = pd.DataFrame(
        {
            "age": 18 + rng.gamma(4, 7, size).astype(int).clip(max=80),
            "car": rng.gamma(1.5, 5, size).astype(int),
            "bonus": 50 + rng.exponential(25, size).astype(int) * (rng.random(size) < 0.4),
            "town": rng.normal(6, 2, size).round(2),
            "east": rng.random(size).round(3),
            "north": rng.random(size).round(3),
            "years": np.log(rng.uniform(0.05, 1, size).round(2)),
        }
    )
    eta = np.exp((18 - rows["age"]) / 6) - rows["car"] / 40 + np.log(rows["bonus"] / 50)
    eta += 0.04 * rows["town"] + 0.3 * np.sin(5 * rows["east"]) * rows["north"] + rows["years"]
    for name, count in ("fuel", 2), ("brand", 11), ("region", 22):
        codes = (count * rng.random(size) ** 2).astype(int)
        rows[name] = pd.Categorical.from_codes(codes, [f"{name} {k}" for k in range(count)])
        eta += rng.normal(0, 0.15, count)[codes]
    return rows.assign(claims=rng.poisson(np.exp(eta - 2.8)))


def fitted(text: str, rows: pd.DataFrame, family: str = "poisson", **options: object) -> sf.Fit:
    forget_kernels()
    fit = sf.fit(text, rows, family=family, seed=1, **options)
    assert not any("R-hat" in problem or "effective" in problem for problem in fit.problems), fit
    return fit


def beside_bam(name: str, text: str, rows: pd.DataFrame) -> list[str]:
    (theirs,) = in_r(rows, f"bam({text}, poisson, d, discrete = TRUE)")
    (ours,) = medians([partial(fitted, text, rows)], 3)
    return beside(name, ours, "`bam`", theirs)


def structured() -> list[list[str]]:
    rng, size = np.random.default_rng(2), 10**7
    north, east = np.divmod(np.arange(3000), 50)
    neighbours = 1 * (abs(north[:, None] - north) + abs(east[:, None] - east) == 1)
    days = np.convolve(rng.normal(0, 0.06, 3849), 0.9 ** np.arange(200), "valid")
    rows = pd.DataFrame(
        {"area": rng.integers(3000, size=size), "day": rng.integers(3650, size=size)}
    )
    rows["plan"] = pd.Categorical.from_codes(rng.integers(3, size=size), list("abc"))
    areas = 0.3 * np.sin(north / 7) * np.cos(east / 5) + rng.normal(0, 0.03, 3000)
    lines = []
    for name, term, effects in (
        ("An ICAR of 3,000 areas", "car(W, gr = area)", areas[rows["area"]]),
        ("An AR(1) of 3,650 days", "(1 | ar1(day))", days[rows["day"]]),
    ):
        rows["y"] = rng.poisson(np.exp(0.1 * rows["plan"].cat.codes + effects - 1))
        whole = partial(fitted, f"y ~ plan + {term}", rows, data2={"W": neighbours})
        ours, plain = medians([whole, partial(fitted, "y ~ plan", rows)], 1)
        lines.append(beside(name, ours, "Our fit without it,", plain))
    return lines


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    rows = policies()
    lines = [
        beside_bam("A tariff with three smooths", TARIFF, rows),
        beside_bam("A tariff and a surface of 50", f"{TARIFF} + s(east, north, k = 50)", rows),
        *structured(),
    ]
    publish("smooths", table(["Model", "`sf.fit`", "Peer", "Ratio"], lines))
