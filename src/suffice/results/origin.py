"""What a fit remembers of its data: enough to read new rows, and to know its own again."""

import math
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from suffice.collapsing.codes import combine
from suffice.collapsing.keys import follows_from, in_sql
from suffice.collapsing.layout import Layout
from suffice.collapsing.levels import CellCodes, Levels
from suffice.collapsing.outline import Outline
from suffice.collapsing.sums import cell_totals
from suffice.expr import functions as f
from suffice.expr.arrays import Array, Bindings
from suffice.expr.nodes import ONE, Data, Expr, columns_of
from suffice.expr.text import show
from suffice.model.labels import as_array, packed
from suffice.model.model import Model, Spec
from suffice.model.plates import Axis
from suffice.model.schema import Learnt, Schema
from suffice.model.sites import Parameters
from suffice.scanning.reduction import Collapsed


@dataclass(frozen=True, slots=True)
class AxisLevels:
    labels: Sequence[str]
    parts: list[Sequence[str]]  # If it has several factors, each one's label at each level.


def axis_name(axis: Axis) -> str:
    return " × ".join(factor.name for factor in axis.factors)


@dataclass(frozen=True, slots=True)
class Fingerprint:
    """Sums over the fitted rows, each row scaled by a number that its keys decide.

    The scaling makes the sums move when values change places between rows.
    """

    marks: Sequence[str]  # The keys that decide the scaling.
    sums: Mapping[str, Sequence[float]]  # By summand: the sum, and the size of its terms.


def marks_of(model: Model) -> dict[str, Expr]:
    """What a fingerprint's marks may be, by name."""
    responses = columns_of(*(o.y for o in model.every_observation()))
    whole = [c for c in numeric_columns(model) if c.kind != "real" and c not in responses]
    positions = {name: plate.position for name, plate in model.plates.items() if plate.axes}
    return positions | {show(column): column for column in whole}


def summands_of(model: Model) -> dict[str, Expr]:
    """What a fingerprint's summands may be, by name."""
    columns, responses = numeric_columns(model), [o.y for o in model.every_observation()]
    candidates = [ONE, *columns, *responses, *map(f.log, columns)]
    return {show(summand): summand for summand in candidates if in_sql(summand)}


def numeric_columns(model: Model) -> list[Data]:
    return [c for c in columns_of(*model.missing.values()) if c.kind not in ("text", "date")]


def scaling(marks: Iterable[Array], size: int) -> Array:
    angle = np.zeros(size)
    for k, mark in enumerate(marks):
        angle += math.sqrt(k + 2) * mark
    angle[np.isnan(angle)] = 0
    np.sin(angle.clip(-sys.float_info.max, sys.float_info.max, out=angle), out=angle)
    return np.add(np.divide(angle, 2, out=angle), 1, out=angle)


def _fingerprint(layout: Layout) -> Fingerprint:
    keys, sums = layout.plan.plain_keys, {}
    marks = {name: m for name, m in marks_of(layout.model).items() if follows_from(keys, m)}
    scale = scaling(map(layout.values, marks.values()), len(layout.cells.counts)) / layout.rescaling
    # A signed column can sum to nothing, and still be rounded as its spread is.
    spreads = {
        term: math.sqrt(held.weight.sum() * np.sum(held.root[:, :, k] ** 2))
        for held in layout.cells.moments.values()
        for k, term in enumerate(held.terms)
    }
    covered: set[Data] = set()
    for name, summand in summands_of(layout.model).items():
        if summand is not ONE and covered.issuperset(columns_of(summand)):
            continue
        if (totals := cell_totals(layout, summand)) is not None:
            signed = float(scale @ totals)
            sums[name] = signed, float(scale @ np.abs(totals, out=totals)) + spreads.get(name, 0)
            del totals
            covered.update(columns_of(summand))
    return Fingerprint(list(marks), sums)


def _axis_levels(levels: CellCodes, axis: Axis) -> AxisLevels:
    labels, codes = levels.of_axis(axis)
    if len(axis.factors) == 1:
        return AxisLevels(labels, [])
    first = combine([codes], len(codes))[0]
    parts = [
        packed(as_array(names).take(own[first]))
        for names, own in map(levels.of_factor, axis.factors)
    ]
    return AxisLevels(labels, parts)


@dataclass(frozen=True)
class Origin:
    """All of it but the spec and its model is plain JSON."""

    spec: Spec
    schema: Schema
    learnt: Learnt
    axes: Mapping[str, AxisLevels]
    outline: Outline
    fingerprint: Fingerprint
    resolved: Model | None = None

    @classmethod
    def of(cls, spec: Spec, collapsed: Collapsed, size: int | None) -> "Origin":
        """`size` is that of the surrogate, if there is one."""
        layout = collapsed.layout
        axes = {axis_name(axis): axis for axis in layout.model.axes}
        levels = {name: _axis_levels(layout.codes, axis) for name, axis in axes.items()}
        cells = layout.cells
        return cls(
            spec, cells.schema, collapsed.learnt, levels, cells.outline(size), _fingerprint(layout),
            layout.model,
        )  # fmt: skip

    def __reduce__(self) -> tuple[Any, ...]:
        return Origin, (
            self.spec,
            self.schema,
            self.learnt,
            self.axes,
            self.outline,
            self.fingerprint,
        )

    @cached_property
    def model(self) -> Model:
        return self.resolved or self.spec.resolve(self.schema, self.learnt)

    @cached_property
    def levels(self) -> Levels:
        return Levels(self.model.plates, lambda axis: self.axes[axis_name(axis)].labels)

    @cached_property
    def _declared(self) -> tuple[Parameters, Bindings]:
        bindings = Bindings(
            {None: 1, **{n: self.levels.size(p) for n, p in self.model.plates.items()}}
        )
        return self.model.latent.declare(self.levels, bindings), bindings

    @property
    def parameters(self) -> Parameters:
        return self._declared[0]

    @property
    def bindings(self) -> Bindings:
        """The plates' sizes, and the data of the derived parameters."""
        return self._declared[1]
