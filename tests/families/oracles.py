"""Each family as SciPy has it. Every test that runs over the families reads this one table."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
from scipy import integrate, special, stats

INVERSES = {
    "identity": lambda x: x,
    "log": np.exp,
    "inverse": lambda x: 1 / x,
    "1/mu^2": lambda x: x**-0.5,
    "logitm1": lambda x: 1 + special.expit(x),
    "sqrt": np.square,
    "softplus": lambda x: np.log1p(np.exp(x)),
    "squareplus": lambda x: (x + np.sqrt(x**2 + 4)) / 2,
    "logit": special.expit,
    "probit": stats.norm.cdf,
    "probit_approx": lambda x: special.expit(0.07056 * x**3 + 1.5976 * x),
    "cloglog": lambda x: 1 - np.exp(-np.exp(x)),
    "cauchit": stats.cauchy.cdf,
    "softit": lambda x: np.log1p(np.exp(x)) / (1 + np.log1p(np.exp(x))),
}


# A value that each parameter can take, where 1.7 will not do.
USUAL = {"zi": 0.3, "hu": 0.3, "zoi": 0.3, "coi": 0.4, "quantile": 0.3, "nu": 4.0, "power": 1.4}


def log_density(frozen, y):
    return frozen.logpmf(y) if hasattr(frozen, "pmf") else frozen.logpdf(y)


class Call(NamedTuple):
    """A family as a program calls it, with parameters named a, b and c."""

    text: str
    values: tuple
    law: Callable  # SciPy's version, from those values.
    sufficient: bool  # Whether its rows collapse to sums.


@dataclass
class Oracle:
    """A family in formulas, if it has a response, and in programs, if it has calls."""

    # A column of the catalogue's table: real, size (positive), share (in 0 to 1), count, yes, grade,
    # hits (of some trials); or spend, sparse, few or part, which are size, count, hits and share with more
    # zeros; whole, which is part with ones too; or votes, which is several columns of counts.
    response: str = ""
    link: str = ""  # The default for mu.
    law: Callable | None = None  # SciPy's version, from brms's parameters, before any added zeros.
    zeros: str = ""  # The parameter that adds them: zi or hu.
    terms: str = "g"  # The right side of the catalogue's formula.
    fixed: dict = field(default_factory=dict)  # Parameters that the catalogue does not estimate.
    calls: Sequence[Call] = ()

    @property
    def has_trials(self):
        return self.response in ("hits", "few")

    def frozen(self, trials=None, **arguments):
        arguments.pop(self.zeros, None)
        return self.law(**arguments, **({"trials": trials} if self.has_trials else {}))

    def mean(self, **arguments):
        inner = self.frozen(**arguments)
        kept = 1 - arguments[self.zeros] if self.zeros else 1
        return kept * inner.mean() / (inner.sf(0) if self.zeros == "hu" else 1)

    def log_density(self, y, **arguments):
        inner, chance = self.frozen(**arguments), arguments.get(self.zeros)
        with np.errstate(divide="ignore", invalid="ignore"):
            density = log_density(inner, y)
        if self.zeros == "zi" and hasattr(inner, "pmf"):
            return np.log(chance * (y == 0) + (1 - chance) * np.exp(density))
        if self.zeros:
            above = np.log1p(-chance) + density - np.log(inner.sf(0))
            return np.where(y == 0, np.log(chance), above)
        return density


def lognormal(mu, sigma):
    return stats.lognorm(sigma, 0, np.exp(mu))


def gamma(mu, shape):
    return stats.gamma(shape, 0, mu / shape)


def binomial(mu, trials):
    return stats.binom(trials, mu)


def poisson(mu):
    return stats.poisson(mu)


def negbinomial(mu, shape):
    return stats.nbinom(shape, shape / (shape + mu))


def beta(mu, phi):
    return stats.beta(mu * phi, (1 - mu) * phi)


def skew_normal(mu, sigma, alpha):
    mean, variance = stats.skewnorm.stats(alpha)
    return stats.skewnorm(alpha, mu - sigma * mean / np.sqrt(variance), sigma / np.sqrt(variance))


def asym_laplace(mu, sigma, quantile):
    kappa, scale = np.sqrt(quantile / (1 - quantile)), sigma / np.sqrt(quantile * (1 - quantile))
    return stats.laplace_asymmetric(kappa, mu, scale)


def tweedie(mu, phi, power):
    """A Poisson number of gamma amounts, summed by brute force."""
    count, scale = mu ** (2 - power) / (phi * (2 - power)), phi * (power - 1) * mu ** (power - 1)
    shape, most = (2 - power) / (power - 1), int(3 * np.max(count)) + 40

    def mixed(method, y):
        return sum(stats.poisson.pmf(j, count) * method(y, j * shape, 0, scale) for j in range(1, most))  # fmt: skip

    def cdf(y):
        return np.exp(-count) + mixed(stats.gamma.cdf, y)

    def ppf(p):
        """Roughly, and among the positive values."""
        low, high, p = 0 * mu, 100 * mu, p + (1 - p) * np.exp(-count)
        for _ in range(12):
            short = cdf(middle := (low + high) / 2) < p
            low, high = np.where(short, middle, low), np.where(short, high, middle)
        return high

    return SimpleNamespace(
        logpdf=lambda y: np.where(y == 0, -count, np.log(mixed(stats.gamma.pdf, y + (y == 0)))),
        cdf=cdf,
        ppf=ppf,
        mean=lambda: mu,
        rvs=lambda size, random_state: random_state.gamma(random_state.poisson(count, size) * shape, scale),
    )  # fmt: skip


def with_ends(mu, phi, zoi, coi):
    inner, zero, one = beta(mu, phi), zoi * (1 - coi), zoi * coi

    def rvs(size, random_state):
        u = random_state.uniform(size=size)
        return np.where(u < zoi, u > zero, inner.rvs(size, random_state=random_state).clip(1e-99))

    return SimpleNamespace(
        logpdf=lambda y: np.log(np.select([y == 0, y == 1], [zero, one], (1 - zoi) * inner.pdf(np.where(y % 1, y, 0.5)))),
        cdf=lambda y: zero + (1 - zoi) * inner.cdf(y),
        ppf=inner.ppf,
        mean=lambda: one + (1 - zoi) * mu,
        rvs=rvs,
    )  # fmt: skip


def discrete(pmf):
    masses = pmf(np.arange(400))
    return stats.rv_discrete(values=(np.arange(400), masses / masses.sum()))


def mapped(inner, forward, back, slope):
    return SimpleNamespace(
        logpdf=lambda y: inner.logpdf(back(y)) + np.log(slope(y)),
        cdf=lambda y: inner.cdf(back(y)),
        rvs=lambda **options: forward(inner.rvs(**options)),
    )


def folded(inner):
    return SimpleNamespace(
        logpdf=lambda y: inner.logpdf(y) + math.log(2),
        cdf=lambda y: 2 * inner.cdf(y) - 1,
        rvs=lambda **options: np.abs(inner.rvs(**options)),
    )


def continuous_bernoulli(probs):
    mass = integrate.quad(lambda y: probs**y * (1 - probs) ** (1 - y), 0, 1)[0]
    return SimpleNamespace(
        logpdf=lambda y: y * np.log(probs) + (1 - y) * np.log1p(-probs) - np.log(mass),
        cdf=lambda y: (probs**y * (1 - probs) ** (1 - y) + probs - 1) / (2 * probs - 1),
        rvs=stats.uniform().rvs,
    )


def normal_mixture(w, m):
    parts = [(w / (w + 2), stats.norm(m, 1)), (2 / (w + 2), stats.norm(3, 0.5))]
    return SimpleNamespace(
        logpdf=lambda y: np.log(sum(share * part.pdf(y) for share, part in parts)),
        cdf=lambda y: sum(share * part.cdf(y) for share, part in parts),
        rvs=stats.norm(1, 2).rvs,
    )


def categories(p):
    return stats.rv_discrete(values=(np.arange(len(p)), np.array(p) / np.sum(p)))


def ordinal_shares(family, link, edges):
    """Of each category, given disc × (threshold - predictor) for each threshold."""
    cdf, one = INVERSES[link], np.ones_like(edges[0])
    if family == "cumulative":
        return np.diff([0 * one, *map(cdf, edges), one], axis=0)
    up = [1 - cdf(edge) if family == "sratio" else cdf(-edge) for edge in edges]
    down = [1 - chance for chance in up]
    after = [down[k:] if family == "acat" else down[k : k + 1] for k in range(len(edges) + 1)]
    shares = np.array([np.prod([one, *up[:k], *own], axis=0) for k, own in enumerate(after)])
    return shares / shares.sum(axis=0)


ORDINAL = "cumulative", "sratio", "cratio", "acat"
ORACLES = {
    "gaussian": Oracle("real", "identity", lambda mu, sigma: stats.norm(mu, sigma), terms="g + x", calls=[
        Call("Normal(loc=a, scale=b)", (1.2, 0.7), stats.norm, True),
    ]),
    "student": Oracle("real", "identity", lambda mu, sigma, nu: stats.t(nu, mu, sigma), terms="g + x", calls=[
        Call("StudentT(df=a, loc=b, scale=c)", (3.5, 1.2, 0.7), stats.t, False),
        Call("StudentT(df=a, loc=b, scale=c)", (60, 1.2, 0.7), stats.t, False),
    ]),
    "lognormal": Oracle("size", "identity", lognormal, terms="g + x", calls=[
        Call("LogNormal(loc=a, scale=b)", (0.4, 0.7), lambda a, b: stats.lognorm(b, 0, np.exp(a)), True),
    ]),
    "gamma": Oracle("size", "log", gamma, calls=[
        Call("Gamma(concentration=a, rate=b)", (0.6, 1.7), lambda a, b: stats.gamma(a, 0, 1 / b), True),
        Call("Gamma(concentration=a, rate=b)", (45, 1.7), lambda a, b: stats.gamma(a, 0, 1 / b), True),
    ]),
    "exponential": Oracle("size", "log", lambda mu: stats.expon(0, mu), calls=[
        Call("Exponential(rate=a)", (1.7,), lambda a: stats.expon(0, 1 / a), True),
    ]),
    "weibull": Oracle("size", "log", lambda mu, shape: stats.weibull_min(shape, 0, mu / special.gamma(1 + 1 / shape)), calls=[
        Call("Weibull(scale=a, concentration=b)", (2, 1.4), lambda a, b: stats.weibull_min(b, 0, a), False),
    ]),
    # With nu left free, the catalogue's sizes put it near 1, where the variance is infinite.
    "frechet": Oracle("size", "log", lambda mu, nu: stats.invweibull(nu, 0, mu / special.gamma(1 - 1 / nu)), fixed={"nu": 5}),
    "beta": Oracle("share", "logit", beta, calls=[
        Call("Beta(concentration1=a, concentration0=b)", (0.8, 12), stats.beta, True),
    ]),
    "bernoulli": Oracle("yes", "logit", lambda mu: stats.bernoulli(mu), terms="g + x", calls=[
        Call("Bernoulli(probs=a)", (0.3,), stats.bernoulli, True),
        Call("Bernoulli(logits=a)", (0.3,), lambda a: stats.bernoulli(special.expit(a)), True),
    ]),
    "binomial": Oracle("hits", "logit", binomial, calls=[
        Call("Binomial(total_count=12, probs=a)", (0.3,), lambda a: stats.binom(12, a), True),
    ]),
    "beta_binomial": Oracle("hits", "logit", lambda mu, phi, trials: stats.betabinom(trials, mu * phi, (1 - mu) * phi), calls=[
        Call("BetaBinomial(total_count=12, concentration1=a, concentration0=b)", (2, 9), lambda a, b: stats.betabinom(12, a, b), False),
    ]),
    "poisson": Oracle("count", "log", poisson, calls=[
        Call("Poisson(rate=a)", (3.2,), stats.poisson, True),
    ]),
    "negbinomial": Oracle("count", "log", negbinomial, calls=[
        Call("NegativeBinomial(total_count=a, probs=b)", (2.5, 0.6), lambda a, b: stats.nbinom(a, 1 - b), False),
        Call("NegativeBinomial(total_count=a, logits=b)", (12.5, 0.2), lambda a, b: stats.nbinom(a, special.expit(-b)), False),
    ]),
    "zero_inflated_poisson": Oracle("sparse", "log", poisson, zeros="zi", calls=[
        Call("ZeroInflatedPoisson(zero_prob=a, rate=b)", (0.3, 2), lambda a, b: discrete(lambda k: a * (k == 0) + (1 - a) * stats.poisson.pmf(k, b)), True),
    ]),
    "zero_inflated_negbinomial": Oracle("sparse", "log", negbinomial, zeros="zi"),
    "zero_inflated_binomial": Oracle("few", "logit", binomial, zeros="zi"),
    "hurdle_poisson": Oracle("sparse", "log", poisson, zeros="hu", calls=[
        Call("HurdlePoisson(zero_prob=a, rate=b)", (0.3, 0.8), lambda a, b: discrete(lambda k: np.where(k, (1 - a) * stats.poisson.pmf(k, b) / -np.expm1(-b), a)), True),
    ]),
    "hurdle_negbinomial": Oracle("sparse", "log", negbinomial, zeros="hu"),
    "hurdle_gamma": Oracle("spend", "log", gamma, zeros="hu"),
    "hurdle_lognormal": Oracle("spend", "identity", lognormal, zeros="hu", terms="g + x"),
    "zero_inflated_beta": Oracle("part", "logit", beta, zeros="zi"),
    "zero_one_inflated_beta": Oracle("whole", "logit", with_ends),
    "tweedie": Oracle("spend", "log", tweedie),
    "inverse.gaussian": Oracle("size", "1/mu^2", lambda mu, shape: stats.invgauss(mu / shape, 0, shape)),
    "skew_normal": Oracle("real", "identity", skew_normal, terms="g + x"),
    "asym_laplace": Oracle("real", "identity", asym_laplace, terms="g + x", fixed={"quantile": 0.6}),
    # These have a predictor or a threshold for each class, so the catalogue spells out their laws.
    "cumulative": Oracle("grade", calls=[
        Call("OrderedLogistic(predictor=a, cutpoints=[b, 0.5, c])", (0.3, -1, 2), lambda a, b, c: categories(np.diff([0, *special.expit(np.array([b, 0.5, c]) - a), 1])), False),
    ]),
    "sratio": Oracle("grade"),
    "cratio": Oracle("grade"),
    "acat": Oracle("grade"),
    "multinomial": Oracle("votes"),
    "categorical": Oracle("grade", calls=[
        Call("Categorical(probs=[a, b, 1])", (0.5, 2), lambda a, b: categories([a, b, 1]), False),
        Call("Categorical(logits=[a, b, 0])", (0.5, -1), lambda a, b: categories(np.exp([a, b, 0])), False),
    ]),
    # Only programs have the rest.
    "cauchy": Oracle(calls=[Call("Cauchy(loc=a, scale=b)", (1.2, 0.7), stats.cauchy, False)]),
    "laplace": Oracle(calls=[Call("Laplace(loc=a, scale=b)", (1.2, 0.7), stats.laplace, False)]),
    "logistic": Oracle(calls=[Call("Logistic(loc=a, scale=b)", (1.2, 0.7), stats.logistic, False)]),
    "gumbel": Oracle(calls=[Call("Gumbel(loc=a, scale=b)", (1.2, 0.7), stats.gumbel_r, False)]),
    "half_normal": Oracle(calls=[Call("HalfNormal(scale=a)", (0.7,), lambda a: stats.halfnorm(0, a), True)]),
    "half_cauchy": Oracle(calls=[Call("HalfCauchy(scale=a)", (0.7,), lambda a: stats.halfcauchy(0, a), False)]),
    "half_student_t": Oracle(calls=[Call("HalfStudentT(df=a, scale=b)", (4, 0.7), lambda a, b: folded(stats.t(a, 0, b)), False)]),
    "logit_normal": Oracle(calls=[Call("LogitNormal(mu=a, sigma=b)", (0.4, 0.7), lambda a, b: mapped(stats.norm(a, b), special.expit, special.logit, lambda y: 1 / y / (1 - y)), True)]),
    "truncated_normal": Oracle(calls=[
        Call("TruncatedNormal(mu=a, sigma=b, low=0, high=2)", (0.4, 0.7), lambda a, b: stats.truncnorm(-a / b, (2 - a) / b, a, b), True),
        Call("TruncatedNormal(mu=a, sigma=b, low=40, high=41)", (0.4, 0.9), lambda a, b: stats.truncnorm((40 - a) / b, (41 - a) / b, a, b), True),
    ]),
    "uniform": Oracle(calls=[Call("Uniform(low=a, high=b)", (-1, 2), lambda a, b: stats.uniform(a, b - a), False)]),
    "inverse_gamma": Oracle(calls=[Call("InverseGamma(concentration=a, rate=b)", (3, 1.7), lambda a, b: stats.invgamma(a, 0, b), True)]),
    "chi2": Oracle(calls=[Call("Chi2(df=a)", (3.3,), stats.chi2, True)]),
    "pareto": Oracle(calls=[Call("Pareto(scale=a, alpha=b)", (2, 0.4), lambda a, b: stats.pareto(b, 0, a), False)]),
    "kumaraswamy": Oracle(calls=[Call("Kumaraswamy(concentration1=a, concentration0=b)", (2, 3), lambda a, b: mapped(stats.beta(1, b), lambda x: x ** (1 / a), lambda y: y**a, lambda y: a * y ** (a - 1)), False)]),
    "continuous_bernoulli": Oracle(calls=[
        Call("ContinuousBernoulli(probs=a)", (0.8,), continuous_bernoulli, True),
        Call("ContinuousBernoulli(logits=a)", (-0.03,), lambda a: continuous_bernoulli(special.expit(a)), True),
    ]),
    "geometric": Oracle(calls=[
        Call("Geometric(probs=a)", (0.3,), lambda a: stats.geom(a, -1), True),
        Call("Geometric(logits=a)", (-0.3,), lambda a: stats.geom(special.expit(a), -1), True),
    ]),
    "mixture_normal": Oracle(calls=[Call("MixtureNormal(weights=[a, 2], loc=[b, 3], scale=[1, 0.5])", (0.7, -1), normal_mixture, False)]),
}  # fmt: skip
REGRESSIONS = [name for name, oracle in ORACLES.items() if oracle.law]
CALLS = [call for oracle in ORACLES.values() for call in oracle.calls]
