"""A surrogate: a few weighted rows, plus the quadratic that makes them exact to second order.

It is a function of a few coordinates, which are in turn expressions of the model's parameters.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, Self

import numpy as np

from suffice.collapsing.layout import Layout
from suffice.compile.kernel import Function
from suffice.compile.series import summed_natively
from suffice.expr import functions as f
from suffice.expr.arrays import Array, Bindings
from suffice.expr.nodes import Expr, Param
from suffice.inference.posterior import Outer
from suffice.threads import cores, in_parallel

type Point = dict[Expr, Array]  # A value for each coordinate. Any axis before the last holds draws.

PILOT = 16_384
_COMPILED = 150_000  # Draws × rows, from which a kernel repays its compiling.


@dataclass(frozen=True, slots=True)
class Fineness:
    cells: int  # To aim for, over all the strata.
    bins: tuple[int, int]  # The least and the most in one stratum.
    grid: bool  # Split by each term and the response too, and not only by the predictors.
    exact_rows: int
    leverage: (
        float  # A row stays exact if one term can move its predictor by this, in posterior sd.
    )


LADDER = (
    Fineness(4_000, (2, 8), False, 500, 0.25),
    Fineness(3_000, (8, 3_000), True, 3_000, 0.1),
    Fineness(30_000, (32, 30_000), True, 20_000, 0.05),
)


@dataclass(frozen=True, kw_only=True)
class Expansion(ABC):
    layout: Layout
    coordinates: Mapping[Param, Expr]
    counts: Array  # How many of the table's rows each of its own stands for.
    point: Point = field(default_factory=dict)
    exact: float = 0.0  # The log-likelihood at the point.
    constant: float = 0.0  # What its rows leave unexplained of that.
    ceiling: float = 1e300  # Always there, so that the search and the sampler share a kernel.
    is_damped: bool = False
    is_finest: bool = False  # Trying again would give no better one.

    @abstractmethod
    def of_rows(self, bindings: Bindings) -> Expr:
        """The log-likelihood of its own rows."""

    @abstractmethod
    def correction(self, bindings: Bindings) -> Expr:
        """The linear and quadratic terms that those leave unexplained."""

    @abstractmethod
    def distance(self, point: Point) -> float:
        """From the point of expansion, squared, in the likelihood's own sds."""

    @abstractmethod
    def rule(self) -> str:
        """How it was made, in words."""

    @abstractmethod
    def table(self) -> dict[str, Any]:
        """Its rows, by column."""

    def log_likelihood(self, bindings: Bindings) -> Expr:
        """By the coordinates. Its data are added to the bindings."""
        rows, correction = self.of_rows(bindings), self.correction(bindings)
        # Far away the quadratic might rise for ever. Under a ceiling the posterior is proper.
        correction -= f.softplus(correction - bindings.data(self.ceiling))
        return rows + correction + bindings.data(self.constant)

    def bindings(self) -> Bindings:
        return Bindings(dict(self.layout.bindings.sizes), summing=summed_natively)

    def at(self, points: Point) -> Array:
        bindings = self.bindings()
        value, (first, *_) = self.log_likelihood(bindings), points.values()
        if first.ndim < 2 or len(first) * len(self.counts) < _COMPILED:
            return bindings.evaluate(value, points)[..., 0]
        function = Function(list(self.coordinates), [(value, None)], bindings, "many points")
        parts = np.array_split(np.hstack([points[node] for node in self.coordinates]), cores())
        return np.concatenate(list(in_parallel(function, parts)))[:, 0]

    def outer(self, coordinates: Sequence[Expr]) -> Outer | None:
        """Its own derivatives, if it has a quick way to them."""
        return None

    @property
    def can_be_damped(self) -> bool:
        return False

    def damped(self) -> Self:
        """One that takes a safer step."""
        return self

    def capped(self, draws: Point) -> Self:
        """With a ceiling far above anything that these draws reach."""
        bindings = self.bindings()
        reached = bindings.evaluate(self.correction(bindings), draws)
        return replace(self, ceiling=float(max(reached.max(), 0) + 20 * reached.std() + 50))


class Method(Protocol):
    """A way to make surrogates for one table, and to get its exact likelihood."""

    layout: Layout
    coordinates: Mapping[Param, Expr]
    reasons: list[str]  # One for each time that it has read the table.

    def pilot(self, unimodal: bool) -> Expansion | None:
        """Rows from all over the table, each as it is, unless the search needs none."""

    def expand(self, point: Point, fineness: Fineness, probes: Point) -> Expansion:
        """`probes` are draws near the point, or none while the posterior's scale is unknown."""

    def finish(self, expansion: Any, mode: Point, fineness: Fineness, probes: Point) -> Expansion:
        """Its own last expansion, made ready for sampling."""

    def values(self, points: Point, reason: str) -> Array:
        """The exact log-likelihood at each, less one constant."""

    def gradients(self, points: Point, reason: str) -> Point: ...
