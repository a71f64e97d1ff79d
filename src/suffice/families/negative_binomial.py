"""The negative binomial, by its mean and shape, and the geometric."""

from dataclasses import dataclass

from numpy.random import Generator

from suffice.expr import functions as f
from suffice.expr import tails
from suffice.expr.arrays import Array
from suffice.expr.nodes import ONE, ZERO, Expr
from suffice.families.average import averaged
from suffice.families.binomial import odds, probability
from suffice.families.distribution import COUNT, Distribution, Piece, Values, summed
from suffice.families.domains import COUNTS, NONNEGATIVE, POSITIVE
from suffice.families.in_stan import Named
from suffice.families.links import COUNT_LINKS, POSITIVE_LINKS
from suffice.families.registry import ADVICE, PROGRAM_FAMILIES, Advice, Argument, Family, register


@dataclass(frozen=True)
class NegativeBinomial(Distribution):
    """The variance is mu + mu² / shape."""

    mu: Expr
    shape: Expr
    support = COUNTS
    domains = (NONNEGATIVE, POSITIVE)
    robust_mean = True

    def log_density(self, y: Expr) -> Expr:
        # A Poisson plus a correction in 1 / shape. A difference of lgammas would be all noise
        # on data with no overdispersion, where the shape runs to 1e10.
        return self._in_mean(y, ONE) + f.log_rising(self.shape, y) - f.lgamma(y + 1)

    def fading(self) -> list[Expr]:
        return [self.shape]

    def _in_mean(self, events: Expr, count: Expr) -> Expr:
        spread = (events + count * self.shape) * f.log1p(self.mu / self.shape)
        return f.xlogy(events, self.mu) - spread

    def pieces(self, y: Expr) -> list[Piece]:
        # Only the second piece reads y, and it does not read the mean, so each is cheap.
        return [
            Piece(self._in_mean(f.total(y), COUNT) - f.total(f.lgamma(y + 1))),
            Piece(summed(f.log_rising(self.shape, y)), optional_sums=(y * y,)),
        ]

    def stan_sufficient(self, y: Expr) -> Named:
        arguments = f.total(y), f.total(f.lgamma(y + 1)), COUNT, self.mu, self.shape
        return Named("sufficient_neg_binomial_lpdf", arguments, ("mu", "phi"))

    @property
    def always_zero(self) -> bool:
        return self.mu is ZERO

    def draw(self, rng: Generator, value: Values) -> Array:
        return rng.poisson(rng.gamma(value(self.shape), value(self.mu / self.shape)))

    def log_tail(self, y: Expr, upper: bool) -> Expr:
        return tails.log_beta_tail(self.shape, y + 1, f.log(self.shape) - f.log(self.mu), upper)

    def mean(self) -> Expr:
        return self.mu

    def variance(self) -> Expr:
        return self.mu + self.mu**2 / self.shape

    def kurtosis(self) -> Expr:
        return 3 + 6 / self.shape

    def size_biased(self) -> "NegativeBinomial":
        return NegativeBinomial(self.mu + self.mu / self.shape, self.shape + 1)


def _brms(mu: Expr, shape: Expr, rate: Expr = ONE, precision: Expr = ONE) -> Distribution:
    units = rate * precision  # A sum of independent units, so the shape scales with the mean.
    return averaged(NegativeBinomial(mu * units, shape * units), precision)


NEGBINOMIAL = register(
    Family(
        "negbinomial",
        _brms,
        (
            Argument("mu", COUNT_LINKS, POSITIVE),
            Argument("shape", POSITIVE_LINKS, POSITIVE, "inv_gamma(0.4, 0.3)", rough=1),
        ),
        measure="count",
        additions=("rate", "precision"),
        concave_links=("log",),
    )
)
PROGRAM_FAMILIES["NegativeBinomial"] = lambda total_count, probs=None, logits=None: (
    NegativeBinomial(total_count * odds(probability(probs, logits)), total_count)
)
PROGRAM_FAMILIES["Geometric"] = lambda probs=None, logits=None: NegativeBinomial(
    odds(1 - probability(probs, logits)), ONE
)
ADVICE["negbinomial"] = Advice(with_zeros="zero_inflated_negbinomial or hurdle_negbinomial")
