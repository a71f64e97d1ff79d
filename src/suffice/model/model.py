"""The model of one row."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

from suffice.errors import ModelError
from suffice.expr.arrays import Bindings
from suffice.expr.nodes import ONE, TRUE, ZERO, Const, Data, Expr
from suffice.expr.rewrites import bare
from suffice.expr.text import show
from suffice.families.distribution import Distribution, Requirement
from suffice.model.plates import Axis, Plate
from suffice.model.predictors import Block, Curve, Parameter, Predictor
from suffice.model.schema import FittedConstant, Learnt, Schema
from suffice.model.sites import JointPrior, Parameters

if TYPE_CHECKING:
    from suffice.collapsing.layout import Layout
    from suffice.collapsing.levels import Levels


@dataclass(frozen=True, slots=True)
class Scaling:
    """What priors that take their scale from the data need to know of the response.

    Σ weight * value / Σ weight * per, over the rows that meet `when`, estimates its mean.
    """

    value: Expr
    per: Expr = ONE
    weight: Expr = ONE
    when: Expr = TRUE
    has_errors: bool = False  # Each row has a known variance, beside any that is estimated.
    counts: tuple[Expr, ...] = ()  # In each category, if a row can be in several.


@dataclass(frozen=True, slots=True)
class Observation:
    """Where `arguments` and `predictors` are not stated, they are read off the distribution."""

    name: str
    y: Expr
    distribution: Distribution
    family: str
    via: Expr | None = None  # Each row's group, inside a GroupMixture.
    categories: tuple[str, ...] = ()  # The labels of a response that is coded from 0.
    arguments: tuple[tuple[str, Expr], ...] = ()  # Each one's value in a row, past its link.
    predictors: tuple[Predictor, ...] = ()
    failures: Data | None = None  # The column that holds the trials less y, if one does.
    scaling: Scaling | None = None
    marginal: Distribution | None = None  # If `distribution` is given the earlier responses.
    working: bool = False  # Its likelihood stands for a loss, and is not believed.
    columns: tuple[str, ...] = ()  # Their labels, if its distribution has several.


@dataclass(frozen=True, slots=True)
class GroupMixture:
    """All the rows of a group follow the same one of several classes, which is summed out."""

    plate: str
    log_weights: tuple[Expr, ...]
    classes: tuple[tuple[Observation, ...], ...]


@dataclass(frozen=True, slots=True)
class RowCheck:
    """Every row must meet `holds`; `need` says so, and `value` is shown from a row that fails."""

    holds: Expr
    value: Expr
    need: str
    way_out: str = ""


class Latent(Protocol):
    """What generates a likelihood's parameters. Its shapes wait on the levels, and its scales on
    the cells."""

    def declare(self, levels: "Levels", bindings: Bindings) -> Parameters: ...

    def complete(self, layout: "Layout", observed: bool) -> JointPrior:
        """Unless the response is `observed`, nothing is checked against it."""


@dataclass(frozen=True, slots=True)
class Model:
    parameters: tuple[Parameter, ...]
    latent: Latent
    observations: tuple[Observation, ...]
    plates: Mapping[str, Plate]
    missing: Mapping[str, Expr]  # The rows to drop, by the column that is to blame.
    checks: tuple[RowCheck, ...]
    columns: frozenset[str]  # All that its text names, whether or not they matter.
    mixtures: tuple[GroupMixture, ...] = ()
    score: Expr = ZERO  # Added to the log density once.
    weight: Expr = ONE  # Each row counts this many times.
    rescaled: bool = False  # The weights are scaled to a mean of 1.
    prior_only: bool = False  # The rows give levels and scales, and no likelihood.
    unfitted: tuple[FittedConstant, ...] = ()  # Until these are known, the model holds stand-ins.
    notes: tuple[str, ...] = field(default=())

    def every_observation(self) -> list[Observation]:
        mixed = [o for mixture in self.mixtures for group in mixture.classes for o in group]
        return [*self.observations, *mixed]

    @property
    def axes(self) -> list[Axis]:
        return [axis for plate in self.plates.values() for axis in plate.axes]

    @property
    def predictors(self) -> list[Predictor]:
        return [predictor for o in self.observations for predictor in o.predictors]

    @property
    def blocks(self) -> list[Block]:
        return [block for predictor in self.predictors for block in predictor.blocks]

    @property
    def curves(self) -> list[Curve]:
        return list(dict.fromkeys(block.curve for block in self.blocks if block.curve))

    def numeric_terms(self) -> list[Expr]:
        return list(dict.fromkeys(b.numeric for b in self.blocks if b.numeric is not ONE))

    @property
    def scalings(self) -> list[Scaling]:
        return [o.scaling for o in self.observations if o.scaling]

    def scaling_sums(self) -> list[Expr]:
        """What must be summed for the priors to take their scales."""
        return [
            bare(scaling.weight * value)
            for o in self.observations
            if (scaling := o.scaling)
            for value in (
                *(ONE, scaling.value, scaling.per, *scaling.counts),
                *(p.offset for p in o.predictors),
            )
        ]


@runtime_checkable
class Spec(Protocol):
    """A formula or a program: text that becomes a Model once the columns are known."""

    def resolve(self, schema: Schema, learnt: Learnt) -> Model: ...

    def responses(self) -> list[str]:
        """The columns that it models."""

    def names(self) -> Collection[str] | None:
        """Every name in its text that may be a column, or None if it reads them all."""

    def describe(self) -> str: ...

    def recipe(self) -> dict[str, Any]:
        """The text and options from which it was made, as plain JSON values."""


@dataclass(frozen=True)
class PriorOnly:
    """A model without its likelihood."""

    whole: Spec

    def resolve(self, schema: Schema, learnt: Learnt) -> Model:
        return replace(self.whole.resolve(schema, learnt), prior_only=True)

    def responses(self) -> list[str]:
        return self.whole.responses()

    def names(self) -> Collection[str] | None:
        return self.whole.names()

    def describe(self) -> str:
        return f"{self.whole.describe()}\nPrior only: the likelihood is left out."

    def recipe(self) -> dict[str, Any]:
        return self.whole.recipe() | {"prior_only": True}


def subject(value: Expr) -> str:
    return f'column "{value.name}"' if isinstance(value, Data) else show(value)


def checks_from(family: str, requirements: list[Requirement]) -> list[RowCheck]:
    """Checks on the rows. A requirement that reads no column is settled here and now."""
    checks = []
    for requirement in requirements:
        need = f"{family} needs {requirement.words}"
        if requirement.holds is ZERO:
            raise ModelError(f"{need}, not {show(requirement.value)}.")
        if not isinstance(requirement.holds, Const) and not requirement.holds.varies:
            checks.append(RowCheck(requirement.holds, requirement.value, need))
    return checks
