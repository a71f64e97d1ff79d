"""The Laplace, which Stan calls the double exponential."""

import math
from dataclasses import dataclass

from numpy.random import Generator

from suffice.expr import functions as f
from suffice.expr.arrays import Array
from suffice.expr.nodes import Expr
from suffice.families.distribution import LocationScale, Values
from suffice.families.registry import PRIORS, PROGRAM_FAMILIES


@dataclass(frozen=True)
class Laplace(LocationScale):
    in_stan = "double_exponential"

    def log_density(self, y: Expr) -> Expr:
        return -f.absolute(self.residual(y)) - f.log(2 * self.scale)

    def residual(self, y: Expr) -> Expr:
        return (y - self.loc) / self.scale

    def draw(self, rng: Generator, value: Values) -> Array:
        return rng.laplace(value(self.loc), value(self.scale))

    def log_tail(self, y: Expr, upper: bool) -> Expr:
        z = (y - self.loc if upper else self.loc - y) / self.scale
        return f.where(z > 0, -z - math.log(2), f.log1p(-f.exp(z) / 2))

    def variance(self) -> Expr:
        return 2 * self.scale**2


PRIORS["double_exponential"] = PROGRAM_FAMILIES["Laplace"] = Laplace
