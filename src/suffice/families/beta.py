"""The beta."""

from dataclasses import dataclass

from numpy.random import Generator

from suffice.expr import functions as f
from suffice.expr import tails
from suffice.expr.arrays import Array
from suffice.expr.nodes import ONE, Call, Expr
from suffice.families.distribution import COUNT, Distribution, Piece, Values
from suffice.families.domains import FRACTION, POSITIVE
from suffice.families.in_stan import Named
from suffice.families.links import POSITIVE_LINKS, PROBABILITY_LINKS
from suffice.families.registry import PRIORS, PROGRAM_FAMILIES, Argument, Family, register


@dataclass(frozen=True)
class Beta(Distribution):
    a: Expr
    b: Expr
    support = FRACTION
    domains = (POSITIVE, POSITIVE)
    in_stan = "beta"

    def roughly(self) -> tuple[Expr, Expr]:
        variance = (1 + 0.5 / self.a) / self.a + (1 + 0.5 / self.b) / self.b
        return f.log(self.a) - f.log(self.b), f.sqrt(variance)

    def log_density(self, y: Expr) -> Expr:
        return self._from_logs(f.log(y), f.log(1 - y), ONE)

    def _from_logs(self, logs: Expr, complements: Expr, count: Expr) -> Expr:
        return (self.a - 1) * logs + (self.b - 1) * complements - count * f.log_beta(self.a, self.b)

    def pieces(self, y: Expr) -> list[Piece]:
        density = self._from_logs(f.total(f.log(y)), f.total(f.log(1 - y)), COUNT)
        rule = "Sufficient statistics: the number of rows, Σ log y and Σ log(1 - y)"
        return [Piece(density, rule, optional_sums=(y, y * y))]

    def stan_sufficient(self, y: Expr) -> Named:
        sums = f.total(f.log(y)), f.total(f.log(1 - y)), COUNT
        return Named("sufficient_beta_lpdf", (*sums, self.a, self.b), ("alpha", "beta"))

    def draw(self, rng: Generator, value: Values) -> Array:
        return rng.beta(value.above_zero(self.a), value.above_zero(self.b))

    def log_tail(self, y: Expr, upper: bool) -> Expr:
        return tails.log_beta_tail(self.a, self.b, f.log(y) - f.log(1 - y), upper)

    def mean(self) -> Expr:
        match self.a:
            case Call("mul", (mu, phi)) if self.b is (1 - mu) * phi:
                return mu
        return self.a / (self.a + self.b)

    def variance(self) -> Expr:
        return self.mean() * (1 - self.mean()) / (self.a + self.b + 1)

    def kurtosis(self) -> Expr:
        return 3 + 6 / f.minimum(self.a, self.b)

    def size_biased(self) -> "Beta":
        return Beta(self.a + 1, self.b)


ARGUMENTS = (
    Argument("mu", PROBABILITY_LINKS, FRACTION),
    Argument("phi", POSITIVE_LINKS, POSITIVE, "gamma(0.01, 0.01)", rough=1),
)
BETA = register(Family("beta", lambda mu, phi: Beta(mu * phi, (1 - mu) * phi), ARGUMENTS))
PRIORS["beta"] = Beta
PROGRAM_FAMILIES["Beta"] = lambda concentration1, concentration0: Beta(
    concentration1, concentration0
)
