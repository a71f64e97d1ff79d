"""The Tweedie with a power between 1 and 2: a Poisson number of gamma amounts, added up."""

import math
from dataclasses import dataclass

from numpy.random import Generator

from suffice.expr import compound, tails
from suffice.expr import functions as f
from suffice.expr.arrays import Array
from suffice.expr.nodes import ONE, ZERO, Expr
from suffice.expr.separation import split_product
from suffice.families.distribution import Distribution, Piece, Values, moment_sums, summed
from suffice.families.domains import NONNEGATIVE, POSITIVE, Domain
from suffice.families.links import COUNT_LINKS, POSITIVE_LINKS
from suffice.families.registry import ADVICE, Advice, Argument, Family, Sample, register
from suffice.families.truncation import log_between

POWERS = Domain("numbers strictly between 1 and 2", 1, 2)
_USUAL_POWER = 1.5


def _raised(x: Expr, power: Expr) -> Expr:
    return f.exp(power * f.log(x))


@dataclass(frozen=True)
class Tweedie(Distribution):
    """The variance is phi mu^power / precision."""

    mu: Expr
    phi: Expr
    power: Expr
    precision: Expr = ONE
    support = NONNEGATIVE
    domains = (POSITIVE, POSITIVE, POWERS, POSITIVE)
    robust_mean = True

    @property
    def _count(self) -> Expr:
        """The mean number of amounts."""
        return self.precision * _raised(self.mu, 2 - self.power) / (self.phi * (2 - self.power))

    @property
    def _shape(self) -> Expr:
        return (2 - self.power) / (self.power - 1)

    @property
    def _scale(self) -> Expr:
        return self.phi * (self.power - 1) * _raised(self.mu, self.power - 1) / self.precision

    def _in_mean(self, mu: Expr, amounts: Expr, exposure: Expr) -> Expr:
        """-y / scale - count, given precision times y, and precision. Both add up over rows."""
        p = self.power
        falling = _raised(mu, 1 - p)
        rising = _raised(mu, 2 - p)
        return -(amounts * falling * (1 / (p - 1)) + exposure * rising * (1 / (2 - p))) * (
            1 / self.phi
        )

    def _normaliser(self, y: Expr) -> Expr:
        """The rest of the log density of a positive y, in which the mean plays no part."""
        log_y = f.log(f.where(y > 0, y, 1.0))
        weight = f.where(y > 0, self.precision, 0.0)  # So that no series is summed for a zero.
        count = weight * f.exp((2 - self.power) * log_y) * (1 / (self.phi * (2 - self.power)))
        return compound.AT_OWN_MEAN(count, self._shape) + (1 + self._shape) * count - log_y

    def log_density(self, y: Expr) -> Expr:
        in_mean = self._in_mean(self.mu, self.precision * y, self.precision)
        return in_mean + f.where(y > 0, self._normaliser(y), 0.0)

    def pieces(self, y: Expr) -> list[Piece]:
        # An offset's powers can be summed only if it is known which they are.
        offset, mu = (ONE, self.mu) if self.power.varies else split_product(self.mu)
        amounts = f.total(self.precision * y * _raised(offset, 1 - self.power))
        exposure = f.total(self.precision * _raised(offset, 2 - self.power))
        rule = (
            "Zero split: the mean reads only Σy and the exposure, and y is a key only where it is "
            "positive, for the series in phi and power"
        )
        sums = moment_sums(y, self.mu)
        return [
            Piece(self._in_mean(mu, amounts, exposure), rule, optional_sums=sums),
            Piece(summed(self._normaliser(y)), when=y > 0),
        ]

    def draw(self, rng: Generator, value: Values) -> Array:
        return rng.gamma(rng.poisson(value(self._count)) * value(self._shape), value(self._scale))

    def log_tail(self, y: Expr, upper: bool) -> Expr:
        return _Enlarged(self._count, self._shape, self._scale, ZERO).log_tail(y, upper)

    def mean(self) -> Expr:
        return self.mu

    def variance(self) -> Expr:
        return self.phi * _raised(self.mu, self.power) / self.precision

    def kurtosis(self) -> Expr:
        return 3 + self.power * (2 * self.power - 1) * self.variance() / self.mu**2

    def moments_between(self, low: Expr, high: Expr) -> tuple[Expr, Expr]:
        """E[Y g(Y)] = mu E g(Y + X), where X is one more amount, chosen by its size."""
        log_mass, shape = log_between(self, low, high), self._shape

        def share(extra: Expr) -> Expr:
            law = _Enlarged(self._count, shape, self._scale, extra)
            return f.exp(log_between(law, low, high) - log_mass)

        mean = self.mu * share(shape + 1)
        square = self.variance() * share(shape + 2) + self.mu**2 * share(2 * shape + 2)
        return mean, square - mean**2

    @property
    def has_point_mass(self) -> bool:
        return True


@dataclass(frozen=True)
class _Enlarged(Distribution):
    """A Tweedie plus a gamma of the same scale and of the shape `extra`, which may be ZERO."""

    count: Expr
    shape: Expr
    scale: Expr
    extra: Expr
    support = NONNEGATIVE

    def log_tail(self, y: Expr, upper: bool) -> Expr:
        inside = (y > 0) & (y < math.inf)
        x = f.where(inside, y, 0.0) / self.scale
        series = compound.ABOVE if upper else compound.BELOW
        some = series(x, self.count, self.shape, self.extra)
        if self.extra is not ZERO:
            return f.logaddexp(some, tails.log_gamma_tail(self.extra, x, upper) - self.count)
        if upper:
            return f.where(y > 0, f.where(inside, some, -math.inf), f.log1mexp(-self.count))
        return f.where(y > 0, f.where(inside, f.logaddexp(some, -self.count), 0.0), -self.count)


def _rough_phi(sample: Sample) -> float:
    power = sample.fixed.get("power", _USUAL_POWER)
    return float(sample.sd**2 * sample.precision / (sample.mean or 1) ** power)


register(
    Family(
        "tweedie",
        Tweedie,
        (
            Argument("mu", COUNT_LINKS, POSITIVE),
            Argument("phi", POSITIVE_LINKS, POSITIVE, from_data=_rough_phi),
            # Nearer to 1 the density has a spike at each multiple of phi, which rounding rewards.
            Argument("power", ("logitm1", "identity"), POWERS, "uniform(1.01, 1.99)", _USUAL_POWER),
        ),
        additions=("precision",),
        concave_links=("log",),
    )
)
ADVICE["tweedie"] = Advice("hurdle_lognormal", None, "hurdle_gamma", "a Tweedie")
