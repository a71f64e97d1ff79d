"""What can be asked of a model's responses, as expressions of a row."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from suffice.analysis.evaluating.draws import class_of
from suffice.errors import ModelError, listing, suggestion
from suffice.expr import functions as f
from suffice.expr.nodes import Call, Expr, Gather, const
from suffice.expr.separation import is_linear
from suffice.expr.text import show
from suffice.families.mixture import Mixture
from suffice.families.truncation import Truncated, log_tail
from suffice.model.model import Model, Observation
from suffice.model.predictors import Predictor

_INVERSE_LINKS = ("exp", "sigmoid", "ndtr", "softplus")


@dataclass(frozen=True, slots=True)
class Quantity:
    """One number for each row or, with `categories`, one for each of those."""

    exprs: tuple[Expr, ...]
    categories: tuple[str, ...] = ()


def observations(model: Model) -> list[Observation]:
    """Inside a group mixture, a row follows the class that its group has in each draw."""
    found = [replace(o, distribution=o.marginal) if o.marginal else o for o in model.observations]
    for number, mixture in enumerate(model.mixtures):
        for alike in zip(*mixture.classes, strict=True):
            assert alike[0].via is not None
            drawn = Gather(class_of(number, mixture), alike[0].via)
            weights = tuple(f.equal(drawn, k) for k in range(len(alike)))
            either = Mixture(weights, tuple(observation.distribution for observation in alike))
            found.append(replace(alike[0], distribution=either))
    return found


def by_column(observed: Observation) -> list[Observation]:
    """Each column of a response that has several, as a response of its own."""
    pairs = zip(observed.columns, observed.distribution.columns(), strict=True)
    own = [
        replace(observed, name=name, y=y, distribution=law, columns=()) for name, (law, y) in pairs
    ]
    return own or [observed]


def observation(model: Model, response: str | None) -> Observation:
    named = {o.name: o for o in reversed(observations(model))}
    if response is None and len(named) > 1:
        raise ModelError(
            f"the model observes {listing(reversed(named))}. Choose one, with response=."
        )
    if response is not None:
        named |= {own.name: own for o in named.values() for own in by_column(o)}
    if response is not None and response not in named:
        hint = suggestion(response, named, "responses")
        raise ModelError(f'the model has no response "{response}". {hint}')
    return named[response or next(iter(named))]


def categories(observed: Observation) -> tuple[str, ...]:
    return observed.categories or tuple(map(str, range(len(observed.distribution.probabilities()))))


def labels(observed: Observation) -> tuple[str, ...]:
    """Of its expectations, if it has several."""
    return categories(observed) or observed.columns


def one_column(model: Model, response: str | None) -> Observation:
    if (observed := observation(model, response)).columns:
        raise ModelError(f"choose one of {listing(observed.columns, last='or')}, with response=.")
    return observed


def expected(observed: Observation) -> Quantity:
    if names := categories(observed):
        return Quantity(observed.distribution.probabilities(), names)
    if observed.columns:
        return Quantity(
            tuple(expected(own).exprs[0] for own in by_column(observed)), observed.columns
        )
    if (mean := observed.distribution.mean()) is None:
        other = "survival(), or " if observed.distribution.censoring is not None else ""
        raise ModelError(f'{observed.family} has no mean to give. Use {other}kind="predictive".')
    return Quantity((mean,))


def surviving(observed: Observation, times: Sequence[float]) -> Quantity:
    """The chance of outliving each time, for a life that is followed from its start."""
    law = observed.distribution.uncensored
    law = law.inner if isinstance(law, Truncated) else law
    if categories(observed) or law.log_tail(const(times[0]), upper=True) is None:
        raise ModelError(f"{observed.family} has no survival curve. Use a family of lifetimes.")
    tails = (f.exp(log_tail(law, const(time), upper=True)) for time in times)
    return Quantity(tuple(tails), tuple(show(const(time)) for time in times))


def _named(arguments: dict[str, Expr], name: str) -> Expr:
    if name not in arguments:
        hint = suggestion(name, arguments, "values of dpar")
        raise ModelError(f'the model has no dpar "{name}". {hint}')
    return arguments[name]


def argument(observed: Observation, name: str) -> Quantity:
    if (observed.categories or observed.columns) and name == "mu":
        return link(observed, name)
    stated = observed.arguments or observed.categories
    arguments = dict(observed.arguments) if stated else observed.distribution.named_arguments()
    return Quantity((_named(arguments, name),))


def predictors(observed: Observation, name: str) -> list[Predictor]:
    if not (found := [p for p in observed.predictors if p.name == name]):
        known = dict.fromkeys(p.name for p in observed.predictors)
        raise ModelError(
            f'there is no formula for "{name}", so no linear predictor; only {listing(known)} has '
            'one. For its value, use kind="mean".'
        )
    return found


def link(observed: Observation, name: str | None) -> Quantity:
    if observed.predictors:
        found = predictors(observed, name or "mu")
        return Quantity(
            tuple(p.value for p in found),
            tuple(p.category for p in found if p.category is not None),
        )
    arguments = observed.distribution.named_arguments()
    first = next((n for n in arguments if n in ("loc", "mu")), None)
    name = name or first or next((n for n, value in arguments.items() if value.varies), "")
    value = _named(arguments, name)
    if isinstance(value, Call) and value.op in _INVERSE_LINKS:
        return Quantity(value.args)
    if not is_linear(value):
        raise ModelError(
            f"{name} is not exp, sigmoid or softplus of a predictor, so it has no link. "
            f'For its value, use kind="mean" with dpar="{name}".'
        )
    return Quantity((value,))
