"""Nine regressions on three public tables, and the cells that one would make of them by hand."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd


@dataclass(frozen=True)
class Regression:
    name: str
    file: str
    family: str
    response: str
    terms: tuple[str, ...]
    groups: tuple[str, ...] = ()
    exposure: str | None = None
    sigma: str | None = None

    @property
    def formula(self) -> str:
        offset = [f"offset(log({self.exposure}))"] if self.exposure else []
        terms = [*self.terms, *(f"(1 | {group})" for group in self.groups), *offset]
        return f"{self.response} ~ {' + '.join(terms)}"

    @property
    def options(self) -> dict[str, Any]:
        """The same priors stand in stan/cells.stan and pymc_peer.py."""
        wide, narrow = "normal(0, 50)", "normal(0, 10)"
        priors = {"Intercept": wide, "b": narrow} | ({"sd": narrow} if self.groups else {})
        if self.sigma:
            priors |= {"sigma_Intercept": wide, "sigma_b": narrow}
        priors |= {"gaussian": {"sigma": wide}, "gamma": {"shape": wide}}.get(self.family, {})
        return {"family": self.family, "priors": priors, "sigma": self.sigma and f"~ {self.sigma}"}

    @property
    def columns(self) -> list[str]:
        """The terms' names in `rows`."""
        return [term.replace("(", "_").rstrip(")") for term in self.terms]

    def rows(self, folder: Path) -> pd.DataFrame:
        """With every term worked out, and the response as y."""
        table = pd.read_parquet(folder / self.file)
        response, _, limit = self.response.removeprefix("I(").rstrip(")").partition(" > ")
        y = table[response].astype(float)
        rows = pd.DataFrame({"y": (y > float(limit)).astype(int) if limit else y})
        for term, name in zip(self.terms, self.columns, strict=True):
            function, _, column = term.rstrip(")").rpartition("(")
            values = np.log(table[column].astype(float)) if function == "log" else table[column]
            numeric = function != "factor" and pd.api.types.is_numeric_dtype(values)
            rows[name] = values.astype(float if numeric else "category")
        rows = rows.assign(**{group: table[group].astype("category") for group in self.groups})
        rows["exposure"] = table[self.exposure] if self.exposure else 1.0
        return rows.assign(y=np.log(y) if self.family == "lognormal" else rows.y)[
            y.notna()
        ].dropna()

    def cells(self, rows: pd.DataFrame) -> pd.DataFrame:
        """One GROUP BY over the predictors."""
        logs = np.log(rows.y) if self.family == "gamma" else 0.0
        groups = rows.assign(logs=logs).groupby([*self.columns, *self.groups], observed=True)
        cells = groups.agg(n=("y", "size"), y=("y", "sum"), exposure=("exposure", "sum"))
        spread = groups.logs.sum() if self.family == "gamma" else groups.y.var(ddof=0) * cells.n
        return cells.assign(spread=spread).reset_index()


_LATE, _CROSSED = "I(arr_delay > 15)", ("carrier", "dest")
_FLIGHTS, _POLICIES, _DIAMONDS = "flights.parquet", "fremtpl2freq.parquet", "diamonds.parquet"
REGRESSIONS = [
    Regression(
        "Late flights, factors",
        _FLIGHTS,
        "bernoulli",
        _LATE,
        ("carrier", "origin", "factor(month)"),
    ),
    Regression("Late flights, distance", _FLIGHTS, "bernoulli", _LATE, ("log(distance)", "origin")),
    Regression("Late flights, crossed", _FLIGHTS, "bernoulli", _LATE, ("origin",), _CROSSED),
    Regression(
        "Delays, three numbers",
        _FLIGHTS,
        "gaussian",
        "arr_delay",
        ("dep_delay", "air_time", "distance", "origin"),
    ),
    Regression("Delays, crossed", _FLIGHTS, "gaussian", "arr_delay", ("origin",), _CROSSED),
    Regression(
        "Claims, factors",
        _POLICIES,
        "poisson",
        "ClaimNb",
        ("Area", "VehBrand", "VehGas", "Region"),
        exposure="Exposure",
    ),
    Regression(
        "Claims, five numbers",
        _POLICIES,
        "poisson",
        "ClaimNb",
        ("VehPower", "VehAge", "DrivAge", "BonusMalus", "log(Density)"),
        exposure="Exposure",
    ),
    Regression(
        "Diamonds, gamma", _DIAMONDS, "gamma", "price", ("log(carat)", "cut", "color", "clarity")
    ),
    Regression(
        "Diamonds, lognormal", _DIAMONDS, "lognormal", "price", ("log(carat)", "cut"), sigma="cut"
    ),
]
