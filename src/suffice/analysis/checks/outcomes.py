"""What a response and its prediction are set against each other as: amounts over an exposure."""

from dataclasses import dataclass, replace

from suffice.analysis.checks.replicates import as_counts
from suffice.analysis.evaluating import responses
from suffice.expr import functions as f
from suffice.expr.nodes import ONE, ROWS, ZERO, Call, Const, Expr, Param
from suffice.expr.separation import split_product
from suffice.families.binomial import Successes
from suffice.families.censored import NONE, RIGHT
from suffice.families.distribution import Distribution
from suffice.families.truncation import Truncated, log_tail
from suffice.model.model import Observation


@dataclass(frozen=True, slots=True)
class Outcome:
    """Rows are ranked by `score`, or else by expected / exposure."""

    observed: Expr
    expected: Expr
    variance: Expr
    exposure: Expr = ONE
    is_binary: bool = False  # It counts successes, out of the exposure.
    is_signed: bool = False  # It can be negative.
    score: Expr | None = None

    @property
    def predicted(self) -> list[Expr]:
        return [self.expected, self.variance, *([self.score] if self.score else [])]


def with_mean(law: Distribution, mean: Expr) -> Distribution | None:
    """The same law with another mean, if it is an exponential family in that."""
    slot = Param("an argument", ROWS)
    for name, value in vars(law).items() if law.robust_mean else ():
        if isinstance(value, Expr):
            match replace(law, **{name: slot}).mean():
                case Param() as found if found is slot:
                    return replace(law, **{name: mean})
                case Call("mul", (k, found)) if found is slot and not k.varies:
                    return replace(law, **{name: mean / k})
                case Call("div", (k, found)) if found is slot and not k.varies:
                    return replace(law, **{name: k / mean})
    return None


def _dispersion(law: Distribution) -> tuple[Expr, Expr]:
    """(w, φ), where the variance is φ V(mean) / w, w is known in each row, and V(1) is 1."""
    at_one = None if law.discrete else with_mean(law, ONE)
    if at_one is None or (variance := at_one.variance()) is None:
        return ONE, ONE
    known, dispersion = split_product(variance)
    return 1 / known, dispersion


def _addends(expr: Expr) -> list[Expr]:
    match expr:
        case Call("add", (a, b)):
            return [*_addends(a), *_addends(b)]
        case Call("sub", (a, b)):
            return [*_addends(a), *(-term for term in _addends(b))]
    return [expr]


def deviance(observed: Observation, means: list[Expr]) -> Expr | None:
    """A row's, at these values of its `outcomes`' expectations.

    It is 2 φ (log p(y | a mean of y) - log p(y | the mean)), in which φ cancels.
    """
    if responses.categories(observed):
        return -2 * f.add_all(f.xlogy(f.equal(observed.y, k), p) for k, p in enumerate(means))
    if observed.columns:
        counts = zip((y for _, y in observed.distribution.columns()), means, strict=True)
        return 2 * f.add_all(f.xlogy(y, y) - f.xlogy(y, mean) for y, mean in counts)
    counted = as_counts(observed)
    law, y = counted.distribution, counted.y
    precision, dispersion = _dispersion(law)
    saturated, fitted = with_mean(law, y), with_mean(law, means[0] / precision)
    if saturated is None or fitted is None:
        return None
    best, reached = (_addends(own.log_density(y)) for own in (saturated, fitted))
    # What is the same at any mean, such as a Tweedie's series, need not be computed.
    most = f.add_all(term for term in best if term not in reached)
    most = f.where(f.equal(y, 0), 0.0, most) if law.has_point_mass else most
    return 2 * dispersion * (most - f.add_all(term for term in reached if term not in best))


def _trials(law: Distribution) -> Expr | None:
    if isinstance(law, Successes):
        return None if law.trials.varies else law.trials
    return next(filter(None, map(_trials, law.parts(Distribution))), None)


def is_never_negative(law: Distribution) -> bool:
    low = law.bounds()[0]
    inner = law.parts(Distribution)
    if isinstance(low, Const) and low.value >= 0:
        return True
    return bool(inner) and all(map(is_never_negative, inner))


def is_binary(observed: Observation) -> bool:
    return _trials(as_counts(observed).distribution) is ONE


def _events(observed: Observation) -> list[Outcome]:
    """Over the time at risk. A row's cumulative hazard is the number of events to expect of it."""
    law, code, y = observed.distribution.uncensored, observed.distribution.censoring, observed.y
    if law.discrete or not is_never_negative(law) or code is None:
        return []
    # A law with no mean, as Cox's, has its relative hazard as mu.
    whole = law.inner if isinstance(law, Truncated) else law
    score = 1 / mean if (mean := whole.mean()) else dict(observed.arguments).get("mu")
    if score is None:
        return []
    seen, hazard = f.equal(code, NONE), -log_tail(law, y, True)
    # Any other censoring hides when the event came. It makes every sum missing.
    events = f.where(seen | f.equal(code, RIGHT), seen, float("nan"))
    return [Outcome(events, hazard, hazard, y - f.minimum(law.bounds()[0], y), score=score)]


def outcomes(observed: Observation, per: Expr | None) -> list[Outcome]:
    """One for each category, or just one, or none if there is no prediction to judge."""
    if observed.distribution.censoring is not None:
        return _events(observed)
    if responses.categories(observed):
        chances = enumerate(observed.distribution.probabilities())
        return [Outcome(f.equal(observed.y, k), p, p * (1 - p), ONE, True) for k, p in chances]
    if observed.columns:
        return [outcomes(own, per)[0] for own in responses.by_column(observed)]
    counted = as_counts(observed)
    if (mean := (law := counted.distribution).mean()) is None:
        return []
    variance, trials, precision = law.variance() or ZERO, _trials(law), _dispersion(law)[0]
    is_signed = not is_never_negative(law)
    exposure = per or trials or (ONE if is_signed else split_product(mean)[0])
    amounts = precision * counted.y, precision * mean, precision**2 * variance
    return [Outcome(*amounts, precision * exposure, exposure is trials, is_signed)]
