"""The beta-binomial."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from suffice.expr import functions as f
from suffice.expr.arrays import Array
from suffice.expr.nodes import Expr
from suffice.families.beta import ARGUMENTS
from suffice.families.binomial import Binomial, Successes
from suffice.families.distribution import Values
from suffice.families.domains import COUNTS, FRACTION, POSITIVE
from suffice.families.registry import PROGRAM_FAMILIES, Family, register


@dataclass(frozen=True)
class BetaBinomial(Successes):
    """A binomial whose probability is a beta with mean `mu` and a + b = `phi`."""

    mu: Expr
    phi: Expr
    domains = (COUNTS, FRACTION, POSITIVE)

    def fading(self) -> list[Expr]:
        return [self.phi]

    def log_density(self, y: Expr) -> Expr:
        # A binomial plus a correction that vanishes, without cancelling, as phi grows.
        successes = f.log_rising(self.mu * self.phi, y)
        failures = f.log_rising((1 - self.mu) * self.phi, self.trials - y)
        correction = successes + failures - f.log_rising(self.phi, self.trials)
        return Binomial(self.trials, self.mu).log_density(y) + correction

    def draw(self, rng: Generator, value: Values) -> Array:
        chance = rng.beta(*(value.above_zero(x * self.phi) for x in (self.mu, 1 - self.mu)))
        return rng.binomial(value(self.trials).astype(np.int64), chance)

    def log_tail(self, y: Expr, upper: bool) -> Expr:
        a, b = self.mu * self.phi, (1 - self.mu) * self.phi
        if upper:  # Over y successes is at most trials - y - 1 failures.
            return f.call("log_beta_binomial_cdf", b, a, self.trials, self.trials - y - 1)
        return f.call("log_beta_binomial_cdf", a, b, self.trials, y)

    def mean(self) -> Expr:
        return self.trials * self.mu

    def variance(self) -> Expr:
        return self.mean() * (1 - self.mu) * (self.phi + self.trials) / (self.phi + 1)

    def kurtosis(self) -> Expr:
        return 3 + 6 / (self.phi * f.minimum(self.mu, 1 - self.mu))

    def size_biased(self) -> "BetaBinomial":
        return BetaBinomial(
            self.trials - 1, (self.mu * self.phi + 1) / (self.phi + 1), self.phi + 1
        )


def _program(total_count: Expr, concentration1: Expr, concentration0: Expr) -> BetaBinomial:
    phi = concentration1 + concentration0
    return BetaBinomial(total_count, concentration1 / phi, phi)


register(Family("beta_binomial", BetaBinomial, ARGUMENTS, "events", ("trials",)))
PROGRAM_FAMILIES["BetaBinomial"] = _program
