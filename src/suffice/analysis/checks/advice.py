"""What a failed check means for a family, and what to try, in plain words."""

import math

from suffice.errors import counted
from suffice.families.distribution import Distribution
from suffice.families.registry import ADVICE, Advice
from suffice.model.model import Model, Observation


def _advice(observed: Observation) -> Advice:
    return ADVICE.get(observed.family, Advice())


def family_words(observed: Observation) -> str:
    return _advice(observed).spoken or f"a {observed.family}"


def _trying(other: str | None, otherwise: str = "another family, or more terms") -> str:
    return f"try {other or otherwise}."


def about_mean(observed: float, expected: float) -> str:
    digits = 3 + max(int(math.log10(abs(expected / (observed - expected)) + 1)), 0)
    return f"the mean is {observed:.{digits}g}, where the model expects {expected:.{digits}g}"


def widening_cures(observed: Observation, tested: Distribution) -> bool:
    """Wider intervals are a cure only if the wrong variance leaves the estimates right."""
    return tested.robust_mean and observed.distribution.censoring is None


def too_narrow(observed: Observation, tested: Distribution, adjusted: bool) -> str:
    if adjusted and widening_cures(observed, tested):
        return "The intervals allow for that, but predictions of single rows do not."
    if adjusted:
        return "The intervals allow for that, but the estimates themselves may be off."
    if widening_cures(observed, tested):
        return "As it is, the intervals are too narrow. To keep the family, pass robust=True."
    return "As it is, the intervals are too narrow."


def about_variance(observed: Observation, ratio: float) -> str:
    counts = observed.distribution.discrete
    subject, advice = f"the {'counts' if counts else 'values'}", _advice(observed)
    if ratio > 1:
        return (
            f"{subject} vary {ratio:,.1f} times more than {family_words(observed)} allows: "
            + _trying(advice.heavier)
        )
    return (
        f"{subject} vary only {ratio:.2f} times as much as {family_words(observed)} expects: "
        + _trying(advice.lighter, "binomial, if they have a limit" if counts else "another family")
    )


def in_others(count: int) -> str:
    return f" (and it fails in {counted(count, 'other group')})" if count else ""


def for_level(observed: Observation, too_high: bool) -> str:
    return "try another family or link, or wider priors."


def for_zeros(observed: Observation, too_many: bool) -> str:
    if too_many:
        return _trying(_advice(observed).with_zeros)
    return _trying(None, "a hurdle family, or trunc(lb = 1) if a zero is never recorded")


def for_tails(observed: Observation, too_many: bool) -> str:
    return _trying(_advice(observed).heavier if too_many else _advice(observed).lighter)


def for_group(model: Model, dpars: tuple[str, ...] | None, group: str) -> str:
    """What would let a statistic, which those `dpars` move, differ between a factor's levels."""
    names = [name for observed in model.observations for name, _ in observed.arguments]
    if dpar := next((name for name in dpars or () if name in names), None):
        return f'try {dpar}="~ {group}".'
    if dpars is not None:
        return f"try an interaction with {group}, or another family."
    if group in (factor.name for axis in model.axes for factor in axis.factors):
        return f"{group} has a term already, so try an interaction with it, or another family."
    return f"try a term in {group}, or an interaction with it."
