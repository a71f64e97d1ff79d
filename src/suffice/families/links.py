"""Link functions, under brms's names."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from suffice.expr import functions as f
from suffice.expr.nodes import Expr


@dataclass(frozen=True, slots=True)
class Link:
    inverse: Callable[[Expr], Expr]
    forward: Callable[[float], float]  # Used only to place default priors and starting values.
    unitless: bool = False  # Whether a change of 1 means the same on any data.


def _logit(p: float) -> float:
    return math.log(p / (1 - p))


def _softplus_link(x: float) -> float:
    return x + math.log(-math.expm1(-x))


def _probit_approx_link(p: float) -> float:
    roots = np.roots([0.07056, 0, 1.5976, -_logit(p)])
    return float(roots[np.argmin(np.abs(roots.imag))].real)


LINKS = {
    "identity": Link(lambda x: x, lambda x: x),
    "log": Link(f.exp, math.log, unitless=True),
    "logm1": Link(lambda x: 1 + f.exp(x), lambda x: math.log(x - 1), unitless=True),
    "logitm1": Link(lambda x: 1 + f.sigmoid(x), lambda x: _logit(x - 1), unitless=True),
    "1/mu^2": Link(lambda x: 1 / f.sqrt(x), lambda x: 1 / x**2),
    "inverse": Link(lambda x: 1 / x, lambda x: 1 / x),
    # A negative root is outside the link's range, and would mirror every mode.
    "sqrt": Link(lambda x: f.exp(2 * f.log(x)), math.sqrt),
    "softplus": Link(f.softplus, _softplus_link),
    "squareplus": Link(lambda x: f.exp(f.call("asinh", x / 2)), lambda x: x - 1 / x),
    "logit": Link(f.sigmoid, _logit, unitless=True),
    "probit": Link(f.ndtr, NormalDist().inv_cdf, unitless=True),
    # Stan's Phi_approx, from Bowling et al. (2009).
    "probit_approx": Link(
        lambda x: f.sigmoid(0.07056 * x**3 + 1.5976 * x), _probit_approx_link, unitless=True
    ),
    "cloglog": Link(
        lambda x: -f.expm1(-f.exp(x)), lambda p: math.log(-math.log1p(-p)), unitless=True
    ),
    "cauchit": Link(
        lambda x: 0.5 + f.call("atan", x) / math.pi,
        lambda p: math.tan(math.pi * (p - 0.5)),
        unitless=True,
    ),
    "softit": Link(
        lambda x: f.sigmoid(f.log(f.softplus(x))),
        lambda p: _softplus_link(p / (1 - p)),
        unitless=True,
    ),
}

POSITIVE_LINKS = ("log", "identity", "softplus", "squareplus")
COUNT_LINKS = (*POSITIVE_LINKS, "sqrt")
PROBABILITY_LINKS = (
    *("logit", "probit", "probit_approx", "cloglog"),
    *("cauchit", "softit", "identity", "log"),
)
