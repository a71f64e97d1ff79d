"""A motor tariff: choose a model on a year that it has not seen, and cost next year's book.

The portfolio is simulated. Young drivers claim twice as often, and large cars cost 1.5 times more.
"""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import suffice as sf

POLICIES = 60_000


def policies(year: int) -> pd.DataFrame:
    rng = np.random.default_rng(year)
    table = pd.DataFrame({"policy": np.arange(POLICIES), "age": rng.integers(18, 85, POLICIES)})
    table["area"] = rng.choice(["city", "rural", "town"], POLICIES)
    table["car"] = rng.choice(["large", "small"], POLICIES, p=[0.3, 0.7])
    table["years"] = rng.integers(1, 5, POLICIES) / 4
    rate = 0.1 * (1 + np.exp((18 - table["age"]) / 8)) * np.where(table["area"] == "rural", 0.7, 1)
    table["claims"] = rng.poisson(rate * table["years"])
    table["cost"] = rng.gamma(2 * table["claims"], np.where(table["car"] == "large", 1_500, 1_000))
    return table


def analyse(past: Path, recent: Path, book: Path) -> None:
    rest = "area + car + offset(log(years))"
    terms = {"smooth": f"s(age) + {rest}", "straight": f"age + {rest}"}
    fits = {n: sf.fit(f"claims ~ {t}", past, family="poisson", seed=1) for n, t in terms.items()}
    ranks = sf.compare(fits, data=recent)
    frequency = fits[ranks.index[0]]
    print(ranks.to_string(), frequency.validate(recent), sep="\n\n")
    print("\nRelativities of frequency:", frequency.effects(exp=True), sep="\n")
    print("\nClaims a year:", frequency.average(by="area", per="years"), sep="\n")
    print("\nNext year's claims:", frequency.total(book, by="area", kind="predictive"), sep="\n")

    # A Tweedie is a Poisson number of gamma amounts, so it gives the cost in one model.
    cost = sf.fit(f"cost ~ ns(age, df = 3) + {rest}", past, family="tweedie", power=1.33, seed=2)
    print("\n", cost.validate(recent, bins=5), sep="")
    print("\nPure premiums:", cost.predict(book, keep="policy").head(), sep="\n")
    expected = cost.total(book).loc["cost", "mean"]
    reserve = cost.total(book, kind="predictive", prob=0.99).loc["cost", "upper"]
    print(f"\nExpect to pay {expected:,.0f}. To cover 199 years in 200, hold {reserve:,.0f}.")


with TemporaryDirectory() as folder:
    files = [Path(folder, f"{year}.parquet") for year in (2024, 2025, 2026)]
    policies(2024).to_parquet(files[0])
    policies(2025).to_parquet(files[1])
    policies(2026).drop(columns=["claims", "cost"]).assign(years=1.0).to_parquet(files[2])
    analyse(*files)
