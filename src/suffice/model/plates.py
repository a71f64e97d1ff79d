"""Plates, whose sizes may wait on the levels that the data turn out to hold."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import numpy as np

from suffice.errors import TooFewValues, suggestion
from suffice.expr.functions import call
from suffice.expr.nodes import Expr, Gather, Param, Text
from suffice.expr.text import number
from suffice.model.schema import Column
from suffice.model.zones import in_utc, on_clocks


@dataclass(frozen=True, slots=True)
class Factor:
    name: str
    value: Expr
    order: tuple[str, ...] | None = None  # Declared, by label. Otherwise the values sort.
    labels: tuple[str, ...] | None = None  # If the value is a code from 0, as under cut().
    reference: str | None = None
    summed: bool = False  # As a contrast, its effects add up to zero.
    column: Column | None = None  # If the value is a bare column, whose type may shape its labels.
    # What gives its `order`, if that lists every level, with rows or not.
    complete: str | None = None

    def level(self, value: Any) -> Any:
        """A value as the table's owner knows it."""
        if self.labels:
            return self.labels[int(value)]
        return value if self.column is None else as_known(value, self.column)

    def arrange(self, values: Sequence[Any]) -> dict[str, Any]:
        """The sorted values that occur, by label, in this factor's order."""
        named = {level_label(self.level(value)): value for value in values}
        if self.reference is not None and self.reference not in named:
            hint = suggestion(self.reference, named, "levels")
            raise TooFewValues(f'{self.name} has no rows at the level "{self.reference}". {hint}')
        first = [label for label in (self.reference, *(self.order or ())) if label in named]
        return {label: named[label] for label in first if label is not None} | named


@dataclass(frozen=True, slots=True)
class Axis:
    """The combinations of these factors that occur. A contrast leaves one of them out."""

    factors: tuple[Factor, ...]
    contrast: bool = False

    @property
    def summed(self) -> bool:
        return self.contrast and self.factors[0].summed

    def kept(self, labels: Sequence[str]) -> Sequence[str]:
        return labels[:-1] if self.summed else labels[self.contrast :]


@dataclass(frozen=True, slots=True)
class Plate:
    """The product of its axes, the last varying fastest, or else `size` numbered elements."""

    name: str
    axes: tuple[Axis, ...] = ()
    size: int | None = None
    like: str | None = None  # Another plate with the same levels, whose effects it reads.

    @property
    def is_complete(self) -> bool:
        return any(factor.complete for axis in self.axes for factor in axis.factors)

    @property
    def position(self) -> Expr:
        """Where each row lies on this plate; just past its end, for a reference level."""
        values = [factor.value for axis in self.axes for factor in axis.factors]
        return call("position", Text(self.name), *values)

    def pick(self, values: Param) -> Expr:
        return Gather(values, self.position)


def level_label(level: object) -> str:
    if isinstance(level, float):
        return number(level)
    if isinstance(level, bytes):  # As every engine spells them.
        with suppress(UnicodeDecodeError):
            if 0 not in level:
                return level.decode()
        return f"\\x{level.hex()}"
    return str(level).removesuffix(" 00:00:00") if not isinstance(level, str) else level


def as_known(value: Any, column: Column) -> Any:
    """A time on the clocks of its column's zone, and a float32 with no digits beyond its own."""
    if column.zone and isinstance(value, datetime):
        return on_clocks(value, column.zone)
    return float(str(np.float32(value))) if column.stored == "float32" else value


def as_computed(value: Any, column: Column) -> Any:
    """The inverse of `as_known`."""
    if isinstance(value, datetime):
        return in_utc(value, column.zone)
    if column.stored == "float32" and abs(value) <= np.finfo(np.float32).max.item():
        return float(np.float32(value))
    return value
