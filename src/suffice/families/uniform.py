"""The uniform."""

from dataclasses import dataclass

from numpy.random import Generator

from suffice.expr import functions as f
from suffice.expr.arrays import Array
from suffice.expr.nodes import Expr
from suffice.families.distribution import Bounded, Requirement, Values, order_requirements, within
from suffice.families.domains import REAL
from suffice.families.registry import PRIORS, PROGRAM_FAMILIES


@dataclass(frozen=True)
class Uniform(Bounded):
    low: Expr
    high: Expr
    domains = (REAL, REAL)
    in_stan = "uniform"

    def log_density(self, y: Expr) -> Expr:
        return within(self.low, y, self.high, -f.log(self.high - self.low))

    def bounds(self) -> tuple[Expr, Expr]:
        return self.low, self.high

    def argument_requirements(self) -> list[Requirement]:
        return super().argument_requirements() + order_requirements(self.low, self.high)

    def draw(self, rng: Generator, value: Values) -> Array:
        return rng.uniform(value(self.low), value(self.high))

    def log_tail(self, y: Expr, upper: bool) -> Expr:
        return f.log((self.high - y if upper else y - self.low) / (self.high - self.low))

    def mean(self) -> Expr:
        return (self.low + self.high) / 2

    def variance(self) -> Expr:
        return (self.high - self.low) ** 2 / 12


PRIORS["uniform"] = PROGRAM_FAMILIES["Uniform"] = Uniform
