"""The names by which formulas, priors and programs ask for a distribution."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal

from suffice.expr.arrays import Array
from suffice.families.distribution import Distribution, Flat
from suffice.families.domains import POSITIVE, REAL, Domain
from suffice.families.links import POSITIVE_LINKS

type Builder = Callable[..., Distribution]
type Measure = Literal[
    "value", "log", "count", "events", "ordinal", "category", "columns", "hazard"
]


@dataclass(frozen=True, slots=True)
class Sample:
    """The response over all the rows, and the parameters that the model fixes."""

    mean: float
    sd: float
    precision: float  # The mean of precision(w).
    fixed: Mapping[str, float]


@dataclass(frozen=True, slots=True)
class Argument:
    """One of a family's parameters, as a formula sees it. The first link is the default."""

    name: str
    links: tuple[str, ...]
    domain: Domain = REAL
    prior: str = ""  # The default when it has no formula. Empty if it is scaled to the data.
    rough: float | None = None  # A typical value. None if the data supply one.
    intercept_prior: str = ""  # Replaces the usual default for its formula's intercept.
    per_precision: bool = False  # It is multiplied by precision(w), whose units are arbitrary.
    # For one in odd units, a typical value. Its default prior is a wide lognormal about that.
    from_data: Callable[[Sample], float] | None = None
    anchored: bool = False  # It is `rough` unless it has a formula, and that has no intercept.


SIGMA = Argument("sigma", POSITIVE_LINKS, POSITIVE)


@dataclass(frozen=True, slots=True)
class Thresholds:
    # Where they lie if the predictor is 0, given the categories' shares and the link.
    rough: Callable[[Array, Callable[[float], float]], list[float]]
    ordered: bool = False


@dataclass(frozen=True, slots=True)
class Family:
    """A brms family. `build` takes the arguments, and any `additions` given, by name."""

    name: str
    build: Builder
    arguments: tuple[Argument, ...]
    # How the mean response is estimated, for the default priors.
    measure: Measure = "value"
    additions: tuple[str, ...] = ()  # Of trials, se, rate and precision.
    concave_links: tuple[str, ...] = ()  # With these, and no other formula, there is one mode.
    zeros: Literal["", "inflated", "hurdle"] = ""  # A hurdle's zeros say nothing of mu.
    working: bool = False  # It stands for a loss, and is not believed, so its intervals are robust.
    thresholds: Thresholds | None = None

    @property
    def two_valued(self) -> bool:
        return self.measure == "events" and "trials" not in self.additions


FAMILIES: dict[str, Family] = {}
PRIORS: dict[str, Builder] = {"flat": Flat}  # Positional arguments, in Stan's order.
PROGRAM_FAMILIES: dict[str, Builder] = {}  # Keyword arguments, under QVR's names.


def register(family: Family) -> Family:
    FAMILIES[family.name] = family
    return family


@dataclass(frozen=True, slots=True)
class Advice:
    """What to try in place of a family, if the rows vary more or less, or have more zeros."""

    heavier: str | None = None
    lighter: str | None = None
    with_zeros: str | None = None
    spoken: str | None = None  # With its article, if that is not "a" and its name.


ADVICE: dict[str, Advice] = {}  # By a family's name, in a formula or in a program.
