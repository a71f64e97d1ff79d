"""Random models, each with a table that it describes."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy import stats
from scipy.special import expit, softmax

MOST_VALUES = 30_000_000
NORTH, EAST = np.divmod(np.arange(100), 10)
NEIGHBOURS = 1 * (abs(NORTH[:, None] - NORTH) + abs(EAST[:, None] - EAST) == 1)


@dataclass(frozen=True)
class Kind:
    """A family: its draws given the predictor, and its name in glum, if it has one."""

    draw: Callable[[Generator, np.ndarray], np.ndarray]
    in_glum: str | None = None
    extras: tuple[str, ...] = ()
    options: dict[str, Any] = field(default_factory=dict)
    response: str = "y"
    additions: tuple[str, ...] = ()


def _grades(rng: Generator, eta: np.ndarray) -> np.ndarray:
    return np.digitize(eta + rng.logistic(size=len(eta)), [-1.5, -0.5, 0.5])


def _shares(rng: Generator, eta: np.ndarray, zeros: float, ones: float) -> np.ndarray:
    inside, u = rng.beta(5 * expit(eta), 5 * expit(-eta)).clip(1e-9, 1 - 1e-9), rng.random(len(eta))
    return np.select([u < zeros, u > 1 - ones], [0, 1], inside)


def _lives(rng: Generator, eta: np.ndarray) -> np.ndarray:
    life, watched = rng.weibull(1.5, len(eta)) * np.exp(eta), rng.uniform(0.5, 3, len(eta))
    return np.c_[np.minimum(life, watched), life > watched]


def _votes(rng: Generator, eta: np.ndarray) -> np.ndarray:
    return rng.multinomial(5, softmax(np.outer(eta, [0, 1, -0.5]), axis=1))


KINDS = {
    "gaussian": Kind(lambda rng, eta: rng.normal(eta), "normal", ("sigma formula",)),
    "bernoulli": Kind(lambda rng, eta: rng.binomial(1, expit(eta)), "binomial"),
    "poisson": Kind(lambda rng, eta: rng.poisson(np.exp(eta)), "poisson", ("offset",)),
    "gamma": Kind(lambda rng, eta: rng.gamma(2, np.exp(eta) / 2), "gamma"),
    "negbinomial": Kind(
        lambda rng, eta: rng.negative_binomial(2, 2 / (2 + np.exp(eta))), "negative.binomial(0.5)"
    ),
    "tweedie": Kind(
        lambda rng, eta: rng.gamma(rng.poisson(np.exp(eta / 2) / 4), 4 * np.exp(eta / 2)),
        "tweedie(1.5)",
        ("offset", "phi formula"),
        {"power": 1.5},
    ),
    "inverse.gaussian": Kind(
        lambda rng, eta: rng.wald(np.exp(eta), 2), "inverse.gaussian", options={"link": "log"}
    ),
    "skew_normal": Kind(
        lambda rng, eta: eta + stats.skewnorm.rvs(3, size=len(eta), random_state=rng),
        extras=("sigma formula",),
    ),
    "asym_laplace": Kind(lambda rng, eta: rng.normal(eta), options={"quantile": 0.8}),
    "zero_inflated_beta": Kind(lambda rng, eta: _shares(rng, eta, 0.2, 0), extras=("zi formula",)),
    "zero_one_inflated_beta": Kind(
        lambda rng, eta: _shares(rng, eta, 0.1, 0.1), extras=("zoi formula",)
    ),
    "cumulative": Kind(_grades, extras=("disc formula",)),
    **dict.fromkeys(("sratio", "cratio", "acat"), Kind(_grades, extras=("cs()", "disc formula"))),
    "student": Kind(lambda rng, eta: eta + rng.standard_t(4, len(eta)), extras=("sigma formula",)),
    "zero_inflated_poisson": Kind(
        lambda rng, eta: rng.poisson(np.exp(eta + 1)) * (rng.random(len(eta)) > 0.3),
        extras=("zi formula", "offset"),
    ),
    **dict.fromkeys(("weibull", "cox"), Kind(_lives, additions=("cens(y1)",))),
    "multinomial": Kind(_votes, response="cbind(y, y1, y2)"),
}
# Ours, and the nearest that glum has. Each reads columns of its own.
TERMS = {
    "group effects": ("(1 | member)", ""),
    "s()": ("s(smooth)", "bs(smooth, df=9)"),
    "gp()": ("gp(wavy)", "bs(wavy, df=12)"),
    "mo()": ("mo(rank)", "C(rank)"),
    "ar1()": ("(1 | ar1(day))", "C(day)"),
    "te()": ("te(north, east)", "bs(north, df=5):bs(east, df=5)"),
    "car()": ("car(W, gr = area)", "C(area)"),
    "mm()": ("(1 | mm(first, second))", ""),
    "cs()": ("cs(special)", "special"),
}


@dataclass(frozen=True)
class Case:
    seed: int
    family: str
    rows: int
    numbers: int
    factors: tuple[int, ...]
    splines: int
    extras: tuple[str, ...]
    source: str
    members: int = 2  # The levels of its group effects.

    def __str__(self) -> str:
        parts = [self.family, f"{self.rows:,} rows", f"{self.numbers} numbers"]
        parts += [f"factors of {'+'.join(map(str, self.factors))}"] if self.factors else []
        parts += [f"{self.splines} splines"] if self.splines else []
        extras = (x.replace("group", f"{self.members:,} group") for x in self.extras)
        return ", ".join([*parts, *extras, self.source])

    @property
    def kind(self) -> Kind:
        return KINDS[self.family]

    def terms(self, in_glum: bool) -> str:
        terms = [f"bs(x{k}, df=5)" if k < self.splines else f"x{k}" for k in range(self.numbers)]
        terms += [f"g{k}" for k in range(len(self.factors))]
        if "interaction" in self.extras:
            terms.append(f"x{self.numbers - 1}:g{int(np.argmin(self.factors))}")
        terms += [TERMS[extra][in_glum] for extra in self.extras if extra in TERMS]
        return " + ".join(filter(None, terms))

    @property
    def formula(self) -> str:
        additions = " + ".join([*self.kind.additions, *["weights(w)"] * ("weights" in self.extras)])
        response = " | ".join(filter(None, [self.kind.response, additions]))
        offset = " + offset(log(e))" if "offset" in self.extras else ""
        return f"{response} ~ {self.terms(in_glum=False)}{offset}"

    @property
    def options(self) -> dict[str, Any]:
        sides = {x.split()[0]: "~ x0" for x in self.extras if x.endswith(" formula")}
        sides |= {"priors": {"b": "horseshoe()"}} if "horseshoe" in self.extras else {}
        sides |= {"data2": {"W": NEIGHBOURS}} if "car()" in self.extras else {}
        return {"family": self.family, **self.kind.options, **sides}


def draw(seed: int) -> Case:
    rng = np.random.default_rng(seed)

    def between(low: float, high: float) -> int:
        return round(np.exp(rng.uniform(np.log(low), np.log(high))))

    family = str(rng.choice(list(KINDS)))
    numbers, factors = between(1, 300), tuple(between(2, 500) for _ in range(rng.integers(9)))
    rows = between(max(1e3, 20 * (numbers + sum(factors))), 1e7)
    rows = min(rows, MOST_VALUES // (numbers + len(factors)))
    extras = ["sorted", "weights", *(["interaction"] if factors else []), *KINDS[family].extras]
    chosen = [extra for extra in extras if rng.random() < 0.25]
    chosen += [x for x in (*TERMS, "horseshoe") if x != "cs()" and rng.random() < 0.07]
    splines = min(int(rng.choice([0, 0, 1, 3])), numbers)
    source, members = str(rng.choice(["pandas", "parquet", "csv"])), between(5, rows / 10)
    return Case(seed, family, rows, numbers, factors, splines, tuple(chosen), source, members)


def _term(name: str, case: Case, rng: Generator) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """The columns that it reads, and its effect."""
    x, z = rng.random((2, case.rows)).round(4)
    sizes = case.members, 6, 60, len(NEIGHBOURS), 50
    member, rank, day, area, first = (np.floor(x * (n - 1e-9)).astype(int) for n in sizes)
    days = np.convolve(rng.normal(0, 0.1, 60), 0.7 ** np.arange(20))
    second, shared = rng.integers(50, size=case.rows), rng.normal(0, 0.15, 50)
    return {
        "group effects": ({"member": member}, rng.normal(0, 0.3, case.members)[member]),
        "s()": ({"smooth": x}, 0.4 * np.sin(5 * x)),
        "gp()": ({"wavy": x}, 0.3 * np.cos(9 * x)),
        "mo()": ({"rank": rank}, 0.2 * np.sqrt(rank)),
        "ar1()": ({"day": day}, days[day]),
        "te()": ({"north": x, "east": z}, 0.4 * np.sin(4 * x * z)),
        "car()": ({"area": area}, 0.3 * np.sin(NORTH / 3 + EAST / 4)[area]),
        "mm()": ({"first": first, "second": second}, shared[first] + shared[second]),
        "cs()": ({"special": x}, 0.3 * x),
    }[name]


def rows_of(case: Case) -> pd.DataFrame:
    rng, size = np.random.default_rng(case.seed), case.rows
    rows = pd.DataFrame(rng.normal(size=(size, case.numbers)).round(4)).add_prefix("x")
    eta = rows.to_numpy() @ rng.normal(0, 0.5 / np.sqrt(case.numbers), case.numbers) - 0.5
    columns = {"w": rng.integers(1, 4, size), "e": rng.uniform(0.2, 1, size).round(2)}
    for k, levels in enumerate(case.factors):
        shares = rng.lognormal(0, 1, levels)
        codes = rng.choice(levels, size, p=shares / shares.sum())
        columns[f"g{k}"] = pd.Categorical.from_codes(codes, [f"L{j}" for j in range(levels)])
        eta += rng.normal(0, 0.2, levels)[codes]
    for own, effect in (_term(x, case, rng) for x in case.extras if x in TERMS):
        columns |= own
        eta += effect
    y = case.kind.draw(rng, eta + (np.log(columns["e"]) if "offset" in case.extras else 0))
    columns |= dict(zip(("y", "y1", "y2"), np.atleast_2d(y.T), strict=False))
    rows = rows.join(pd.DataFrame(columns))
    return rows.sort_values("x0", ignore_index=True) if "sorted" in case.extras else rows
