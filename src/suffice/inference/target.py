"""What the inference methods ask of a log density, and what they give back."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

from suffice.expr.arrays import Array

type Density = Callable[[Array], tuple[Array, Array]]  # Rows of points to values and gradients.
type Progress = Callable[[int, int], None]  # Steps done, of how many.


class Target(Protocol):
    """A density in coordinates where it is roughly a standard normal."""

    dim: int
    dense: int  # The leading coordinates, which a full covariance may cover.
    centre: Array  # Those are centre + matrix @ x[:dense] on the unconstrained scale.
    matrix: Array
    address: int  # Of the C function (dim, x, gradient, &logp, table).
    copy_address: int  # Of a C function (dim, dim, x, out, table) that copies x.
    table: Array
    reads: int  # Values, in one call.

    def __call__(self, points: Array) -> tuple[Array, Array]: ...

    def run(self, points: Array) -> tuple[Array, Array]: ...

    def raise_errors(self) -> None: ...


@dataclass(frozen=True, slots=True)
class RawDraws:
    points: Array  # chains × draws × dim
    stats: dict[str, Array] = field(default_factory=dict)  # chains × draws, under ArviZ's names
    losses: Array | None = None
    pareto_k: float | None = None
    converged: bool = True
