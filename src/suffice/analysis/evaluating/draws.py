"""A fit's draws, by the parameters that a model's expressions read."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from suffice.errors import DataError
from suffice.expr.arrays import Array
from suffice.expr.nodes import Expr, Gather, Param, params_of, walk
from suffice.model.model import GroupMixture
from suffice.results.origin import Origin

if TYPE_CHECKING:
    from suffice.analysis.evaluating.new_levels import NewLevels
    from suffice.api.fit import Fit
    from suffice.groups.on_demand import OnDemand

_MOST_WORK = 4e7  # Cells × draws.
_FEWEST = 400


def class_of(number: int, mixture: GroupMixture) -> Param:
    return Param(f"the class in mixture {number}", mixture.plate)


@dataclass(frozen=True)
class Draws:
    values: Array  # draws × labels
    columns: Mapping[Expr, slice]  # Where each variable's elements are among the labels.
    classes: Mapping[Expr, Array]  # draws × groups
    numbers: Array  # Which of the fit's draws each is, or -1 for a point that was not drawn.
    origin: Origin
    new_levels: NewLevels | None = None
    on_demand: OnDemand | None = None
    shifts: Array | None = None  # As the run has them, with its loadings by variable.
    loadings: Mapping[Expr, Array] = field(default_factory=dict)

    @classmethod
    def of(cls, fit: Fit, new_levels: NewLevels | None = None) -> Draws:
        origin, values = fit.origin, fit.run.values.reshape(-1, fit.run.values.shape[-1])
        classes: dict[Expr, Array] = {
            class_of(k, mixture): fit.classes[k] for k, mixture in enumerate(origin.model.mixtures)
        }
        loadings, start = dict[Expr, Array](), 0
        if fit.on_demand and fit.run.loadings is not None:
            for own in fit.on_demand.variables:
                loadings[own.node] = fit.run.loadings[start : (start := start + own.size)]
        return cls(
            values, fit.columns, classes, np.arange(len(values)), origin, new_levels, fit.on_demand,
            fit.run.shifts, loadings,
        )  # fmt: skip

    @property
    def sizes(self) -> Mapping[str | None, int]:
        return self.origin.bindings.sizes

    def read_by_likelihood(self) -> Array:
        """The places of those labels."""
        others = {node for own in self.origin.parameters.fields for node in own.hyperparameters}
        return np.r_[tuple(span for node, span in self.columns.items() if node not in others)]

    @property
    def has_many_levels(self) -> bool:
        """Too many for their draws to be remembered."""
        return self.on_demand is not None and not self.on_demand.is_few

    def level_gathers(self, exprs: Iterable[Expr]) -> list[Gather]:
        """Where the rows read levels that are drawn on demand."""
        nodes = self.on_demand.nodes if self.on_demand else ()
        gathers = (node for node in walk(exprs) if isinstance(node, Gather))
        return [node for node in gathers if not set(walk([node.value])).isdisjoint(nodes)]

    def __len__(self) -> int:
        return len(self.values)

    def thinned(self, count: int) -> Draws:
        if count >= len(self):
            return self
        chosen = np.linspace(0, len(self) - 1, count).astype(int)
        classes = {node: drawn[chosen] for node, drawn in self.classes.items()}
        return replace(
            self, values=self.values[chosen], classes=classes, numbers=self.numbers[chosen]
        )

    def affordable(self) -> Draws:
        """For a sum over all the rows, which must draw every level that is not held."""
        if self.on_demand is None:
            return self
        return self.thinned(max(int(_MOST_WORK / len(self.on_demand.layout.cells)), _FEWEST))

    def at(self, points: Array) -> Draws:
        """Other values of the labels, with each group in the class of the first draw."""
        classes = {node: drawn[[0] * len(points)] for node, drawn in self.classes.items()}
        return replace(self, values=points, classes=classes, numbers=np.full(len(points), -1))

    def centred(self, others: int = 0) -> Draws:
        """The posterior mean, and then a few of the draws."""
        few = self.thinned(others)
        points = self.at(np.r_[self.values.mean(axis=0, keepdims=True), few.values])
        return replace(points, numbers=np.r_[-1, few.numbers])

    def evaluate(self, expr: Expr, chosen: slice | Array) -> Array:
        """Some of the draws × the elements of any expression of the parameters."""
        values = self.origin.bindings.evaluate(
            expr, {p: self.whole(p, chosen) for p in params_of(expr)}
        )
        return np.broadcast_to(values, (len(self.numbers[chosen]), values.shape[-1]))

    def whole(self, node: Param, chosen: slice | Array) -> Array:
        if node in self.classes:
            return self.classes[node][chosen].astype(float)
        if node in self.columns:
            return self.values[chosen, self.columns[node]]
        if self.on_demand and node in self.on_demand.nodes:
            return self._held(node, np.arange(self.sizes[node.plate]), chosen)
        return self.evaluate(self.origin.parameters.derived[node], chosen)

    def _held(self, node: Param, positions: Array, chosen: slice | Array) -> Array:
        if self.on_demand and node in self.on_demand.nodes:
            numbers = self.numbers[chosen]
            drawn = self.on_demand.gather(node, positions, self.values[chosen], numbers)
            if self.shifts is not None and node in self.loadings:
                shifts = np.where(numbers[:, None] < 0, 0, self.shifts[numbers])
                drawn += shifts @ self.loadings[node][positions].T
            return drawn
        # Indexing reads only these columns, where take() would first copy them all.
        return np.ascontiguousarray(self.whole(node, chosen)[:, positions])

    def gather(self, node: Param, positions: Array, span: slice) -> Array:
        """The elements at some positions: 0 for a reference level, and beyond it the new levels."""
        if node in self.classes:
            return self.classes[node][span].take(positions, axis=1).astype(float)
        size = self.sizes[node.plate]
        values = self._held(node, np.minimum(positions, size - 1), span)
        if positions.max() >= size:
            values[:, positions == size] = 0
            if (new := positions > size).any():
                assert self.new_levels is not None
                numbers = positions[new] - size - 1
                values[:, new] = self.new_levels.effects(node, numbers, self.numbers[span])
        return values


def typical_numbers(values: Array, count: int) -> list[int]:
    """From each of so many stretches of draws × values, the draw that is nearest the means."""
    squares = (values - values.mean(axis=0)) ** 2
    distances = np.sum(squares / np.maximum(squares.mean(axis=0), 1e-300), axis=1)
    stretches = np.array_split(np.arange(len(values)), min(count, len(values)))
    return [int(own[np.argmin(distances[own])]) for own in stretches]


def require_inside(index: Array, size: int, name: str) -> None:
    if (outside := ~((index >= 0) & (index < size) & (index == np.floor(index)))).any():
        raise DataError(
            f"{name} takes whole numbers from 0 to {size - 1} as its index, "
            f"not {index[outside][0]:g}. Leave those rows out, or enlarge the set and fit again."
        )
