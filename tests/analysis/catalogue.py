"""Named models of one table, each beside its row-by-row law in SciPy."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial
from inspect import signature

import numpy as np
import pandas as pd
from families.oracles import (
    INVERSES,
    ORACLES,
    REGRESSIONS,
    log_density,
    negbinomial,
    ordinal_shares,
)
from scipy import special, stats
from support import program

import suffice as sf

ROWS = 240
QUICK = {"chains": 2, "draws": 200, "warmup": 200, "seed": 1}
expit = special.expit


@cache
def table():
    rng = np.random.default_rng(8)
    t = pd.DataFrame({"g": rng.choice(["a", "b", "c"], ROWS), "x": rng.normal(size=ROWS)})
    t["k"] = t["g"].map({"a": 0, "b": 1, "c": 2})
    t["other"] = rng.choice(["north", "south"], ROWS)
    t["e"], t["n"] = rng.uniform(0.5, 2, ROWS), rng.integers(2, 9, ROWS)
    t["w"], t["site"] = rng.integers(1, 4, ROWS), rng.integers(0, 8, ROWS)
    eta = 0.5 + 0.3 * t["k"] + 0.3 * t["x"] + rng.normal(0, 0.3, 8)[t["site"]]
    kept = rng.random(ROWS) < 0.7
    t["count"] = rng.poisson(np.exp(eta) * t["e"] * rng.gamma(4, 1 / 4, ROWS))
    t["sparse"], t["some"] = t["count"] * kept, t["count"] + 1
    t["real"] = eta + rng.standard_t(8, ROWS)
    t["size"] = rng.gamma(3, np.exp(eta) / 3)
    t["spend"], t["share"] = t["size"] * kept, rng.beta(2 * np.exp(eta), 4)
    t["hits"] = rng.binomial(t["n"], t["share"])
    t["misses"], t["few"] = t["n"] - t["hits"], t["hits"] * kept
    t["rate"], t["yes"] = t["count"] / t["n"], np.where(rng.random(ROWS) < expit(eta - 1), "y", "n")
    t["grade"] = np.digitize(eta + rng.logistic(size=ROWS), [0, 1.5])
    t["over"], t["time"] = 1 * (t["size"] > 4), np.minimum(t["size"], 4)
    t["part"] = t["share"] * kept
    t["whole"] = np.where(rng.random(ROWS) < 0.1, 1, t["part"])
    return t


class Draws(dict):
    """Each label's draws as a column, to broadcast against the rows."""

    def __init__(self, fit):
        values = fit.run.values.reshape(-1, len(fit.run.labels))
        super().__init__({label: values[:, [k]] for k, label in enumerate(fit.summary().index)})

    def at(self, term, levels, after=""):
        zero = 0 * next(iter(self.values()))
        return np.hstack([self.get(f"{term}[{level}{after}]", zero) for level in levels])

    def eta(self, t):
        fixed = self.get("Intercept", 0) + self.at("g", t["g"])
        return fixed + self.get("x", 0) * t["x"].to_numpy()


@dataclass
class Law:
    means: np.ndarray
    log_density: Callable


def plain(law, scale=1):
    return Law(law.mean() / scale, lambda y: log_density(law, np.round(y * scale, 12)))


def family_law(family, **arguments):
    oracle = ORACLES[family]
    return Law(oracle.mean(**arguments), lambda y: oracle.log_density(y, **arguments))


def shares(chances):
    chances = np.stack(np.broadcast_arrays(*chances), axis=-1)
    return Law(chances, lambda y: np.log(chances[:, np.arange(len(y)), y]))


def ordered(family, link, p, t):
    disc = np.exp(p.at("disc_other", t["other"]))
    etas = [p.eta(t) + p.get(f"x[{k}]", 0) * col(t, "x") for k in range(2)]
    edges = [disc * (p[f"threshold[{k}]"] - eta) for k, eta in enumerate(etas)]
    return shares(ordinal_shares(family, link, edges))


def unordered(p, t):
    logits = [p[f"Intercept[{k}]"] + p.at("g", t["g"], f", {k}") for k in (1, 2)]
    return shares(special.softmax([0 * logits[0], *logits], axis=0))


def mu(p, t):
    return np.exp(p.eta(t))


def col(t, name):
    return t[name].to_numpy()


def censored(p, t):
    law = ORACLES["weibull"].law(mu(p, t), p["shape"])
    return Law(law.mean(), lambda y: np.where(col(t, "over"), law.logsf(y), law.logpdf(y)))


def above_zero(law):
    return Law(law.mean() / law.sf(0), lambda y: law.logpmf(y) - law.logsf(0))


def bounded(p, t):
    a = (-6 - p.eta(t)) / p["sigma"], (7 - p.eta(t)) / p["sigma"]
    first = (stats.norm.pdf(a[0]) - stats.norm.pdf(a[1])) / (
        stats.norm.cdf(a[1]) - stats.norm.cdf(a[0])
    )
    return Law(p.eta(t) + p["sigma"] * first, stats.truncnorm(*a, p.eta(t), p["sigma"]).logpdf)


def multilevel(p, t):
    eta = p.eta(t) + p.at("1|site", t["site"]) + p.at("x|site", t["site"]) * col(t, "x")
    return plain(stats.poisson(np.exp(eta)))


ZIP = program(
    "sample gate : K <- Normal(loc=0.0, scale=2.0)",
    "sample level : K <- Normal(loc=0.0, scale=2.0)",
    "sample slope <- Normal(loc=0.0, scale=2.0)",
    "let rate = exp(level[k] + slope * x)",
    "marginalize z : Row <- ContinuousBernoulli(probs=sigmoid(gate[k]))",
    "    observe sparse : Row <- Poisson(rate=z * rate)",
)
NESTED = program(
    "sample centre <- Normal(loc=0.0, scale=2.0)",
    "sample spread <- HalfNormal(scale=1.0)",
    "sample z : K <- Normal(loc=0.0, scale=1.0)",
    "let level = centre + spread * z",
    "observe count : Row <- Poisson(rate=exp(level[k]) * e)",
)


@dataclass
class Case:
    text: str
    law: Callable
    options: dict = field(default_factory=dict)
    y: str = ""

    @property
    def model(self):
        return (
            sf.program(self.text)
            if "program" in self.text
            else sf.formula(self.text, **self.options)
        )

    def response(self, t):
        y = t[self.y or self.text.split()[0]]
        return (y == "y").to_numpy() if y.name == "yes" else y.to_numpy()


def case(text, family, law, y="", **options):
    return Case(text, law, {"family": family, **options}, y)


def regression(family):
    """The family with its default link, and one value for each of its other parameters."""
    oracle = ORACLES[family]

    def law(p, t):
        names = {*signature(oracle.law).parameters, oracle.zeros} - {"mu", "trials", ""}
        others = {name: p[name] for name in names - set(oracle.fixed)} | oracle.fixed
        return family_law(family, mu=INVERSES[oracle.link](p.eta(t)), trials=col(t, "n"), **others)

    text = f"{oracle.response}{' | trials(n)' * oracle.has_trials} ~ {oracle.terms}"
    return case(text, family, law, **oracle.fixed)


# A case that has a family's name replaces that family's plain regression.
CASES = {family: regression(family) for family in REGRESSIONS} | {
    "sigma": case("real ~ g + x", "gaussian", lambda p, t: plain(stats.norm(p.eta(t), np.exp(p["sigma_Intercept"] + p.at("sigma_g", t["g"])))), sigma="~ g"),
    "precision": case("real | precision(e) ~ g + x", "gaussian", lambda p, t: plain(stats.norm(p.eta(t), p["sigma"] / np.sqrt(col(t, "e"))))),
    "poisson": case("count ~ g + offset(log(e))", "poisson", lambda p, t: plain(stats.poisson(mu(p, t) * col(t, "e")))),
    "average": case("rate | precision(n) ~ g", "poisson", lambda p, t: plain(stats.poisson(mu(p, t) * col(t, "n")), col(t, "n"))),
    "negbinomial": case("count | rate(e) ~ g + x", "negbinomial", lambda p, t: plain(negbinomial(mu(p, t) * col(t, "e"), p["shape"] * col(t, "e")))),
    "binomial": case("cbind(hits, misses) ~ g", "binomial", lambda p, t: plain(stats.binom(col(t, "n"), expit(p.eta(t)))), "hits"),
    "cumulative": case("grade ~ g + x", "cumulative", partial(ordered, "cumulative", "logit")),
    "sratio": case("grade ~ g + cs(x)", "sratio", partial(ordered, "sratio", "cloglog"), link="cloglog"),
    "cratio": case("grade ~ g + x", "cratio", partial(ordered, "cratio", "probit"), link="probit", disc="~ other"),
    "acat": case("grade ~ g + cs(x)", "acat", partial(ordered, "acat", "logit")),
    "categorical": case("grade ~ g", "categorical", unordered),
    "zero_inflated_poisson": case("sparse ~ g + offset(log(e))", "zero_inflated_poisson", lambda p, t: family_law("zero_inflated_poisson", mu=mu(p, t) * col(t, "e"), zi=expit(p["zi_Intercept"] + p.at("zi_g", t["g"]))), zi="~ g"),
    "hurdle_poisson": case("sparse ~ g + offset(log(e))", "hurdle_poisson", lambda p, t: family_law("hurdle_poisson", mu=mu(p, t) * col(t, "e"), hu=p["hu"])),
    "censored": case("time | cens(over) ~ g", "weibull", censored),
    "truncated": case("real | trunc(lb = -6, ub = 7) ~ g + x", "gaussian", bounded),
    "truncated count": case("some | trunc(lb = 1) ~ g", "poisson", lambda p, t: above_zero(stats.poisson(mu(p, t)))),
    "multilevel": case("count ~ g + x + (1 + x | site)", "poisson", multilevel),
    "zip program": Case(ZIP, lambda p, t: family_law("zero_inflated_poisson", mu=np.exp(p.at("level", t["k"]) + p["slope"] * col(t, "x")), zi=expit(-p.at("gate", t["k"]))), y="sparse"),
    "nested program": Case(NESTED, lambda p, t: plain(stats.poisson(np.exp(p["centre"] + p["spread"] * p.at("z", t["k"])) * col(t, "e"))), y="count"),
}  # fmt: skip
# One of each structure, for the tests in which the family's own density plays little part.
SHAPES = "sigma", "bernoulli", "binomial", "cumulative", "categorical", "hurdle_gamma", "censored", "multilevel", "zip program"  # fmt: skip


@cache
def fitted(name):
    return sf.fit(CASES[name].model, table(), **QUICK)


def law_of(name, t=None):
    return CASES[name].law(Draws(fitted(name)), table() if t is None else t)
