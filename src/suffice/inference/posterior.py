"""A posterior over unconstrained parameters."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from suffice.expr.arrays import Array, Bindings
from suffice.expr.nodes import ZERO, Expr, Param, params_of
from suffice.expr.rewrites import substitute, transform
from suffice.expr.triangles import Triangle
from suffice.model.sites import Variable


@dataclass(frozen=True, slots=True)
class Unknown:
    """Unconstrained values, with where a search should start and how far it might roam."""

    node: Param
    labels: Sequence[str]
    start: Array
    scale: Array
    bounded: bool = False


@dataclass(frozen=True, slots=True)
class Effects:
    """Vectors on one plate whose elements are `factor` @ (standard normals), level by level.

    Where that is only roughly so, `log_prior` is their true log density on the plate.
    """

    nodes: tuple[Param, ...]
    factor: Triangle
    log_prior: Expr | None = None
    tied: str | None = None  # As its site is.

    @property
    def plate(self) -> str:
        assert self.nodes[0].plate is not None
        return self.nodes[0].plate


@dataclass(frozen=True, slots=True)
class Outer:
    """A likelihood as a function of one vector, in which it can give its gradient and Hessian."""

    coordinates: Expr
    derivatives: Callable[[Array], tuple[Array, Array]]


@dataclass(frozen=True, slots=True)
class Posterior:
    bindings: Bindings
    log_likelihood: Expr
    log_prior: Expr  # With the Jacobians, and without the effects' own.
    natural: Mapping[Expr, Expr]  # The model's parameters, by the unknowns.
    unknowns: tuple[Unknown, ...]
    effects: tuple[Effects, ...]
    variables: Sequence[Variable]
    per_level: Collection[Expr]  # Group effects, which a printed Fit leaves out.
    priors: Mapping[str, str]
    notes: tuple[str, ...]
    unimodal: bool
    owners: Mapping[Expr, str] = field(default_factory=dict)  # The plate of a vector of effects.
    resumed: Mapping[Expr, Array] = field(default_factory=dict)  # Starts from an earlier search.
    whitening: Array | None = None  # And the matrix that whitened the unknowns there.
    outer: Outer | None = None

    @property
    def log_density(self) -> Expr:
        return self.log_likelihood + self.log_prior

    @property
    def spreads(self) -> set[Param]:
        """The unknowns that set the scales of the effects."""
        return set(params_of(*(x for e in self.effects for row in e.factor for x in row)))

    def holding(self, values: Mapping[Expr, Expr]) -> "Posterior":
        """Given these values of some unknowns, or of all the effects."""
        likelihood, prior, *natural = transform(
            [self.log_likelihood, self.log_prior, *self.natural.values()], values.get
        )
        outer = self.outer
        return replace(
            self,
            log_likelihood=likelihood,
            log_prior=prior,
            natural=dict(zip(self.natural, natural, strict=True)),
            unknowns=tuple(u for u in self.unknowns if u.node not in values),
            effects=tuple(e for e in self.effects if e.nodes[0] not in values),
            outer=outer and replace(outer, coordinates=substitute(outer.coordinates, values)),
        )

    def pooled(self) -> "Posterior":
        """With every effect at 0."""
        still: dict[Expr, Expr] = {node: ZERO for e in self.effects for node in e.nodes}
        spreads = self.spreads
        return self.holding(still | self.at_start(u for u in self.unknowns if u.node in spreads))

    def at_start(self, unknowns: Iterable[Unknown]) -> dict[Expr, Expr]:
        return {u.node: self.bindings.data(u.start, u.node.plate) for u in unknowns}

    def start(self) -> dict[Expr, Array]:
        starts: dict[Expr, Array] = {unknown.node: unknown.start for unknown in self.unknowns}
        starts |= {n: np.zeros(self.bindings.sizes[e.plate]) for e in self.effects for n in e.nodes}
        return starts | dict(self.resumed)
