"""The data block: whatever a program reads that no parameter changes, named and described."""

from itertools import product
from typing import Any

import numpy as np

from suffice.collapsing.keys import is_op, totals_in
from suffice.collapsing.layout import Layout
from suffice.errors import listing
from suffice.expr import functions as f
from suffice.expr.arrays import Array, Bindings
from suffice.expr.nodes import ONE, ROWS, Expr, Text, const
from suffice.expr.operations import kind_of
from suffice.expr.text import show
from suffice.families.distribution import COUNT
from suffice.model.plates import Axis, Plate
from suffice.stan.text import Names, comment

CELLS = "C"


class DataBlock:
    """`hints` gives a name and a description to values that their own text would not explain."""

    def __init__(self, layout: Layout, names: Names) -> None:
        self.layout, self.names = layout, names
        self.values: dict[str, Any] = {CELLS: len(layout.cells)}
        self.levels: dict[str, list[str]] = {}
        self._sizes = [f"int<lower=1> {CELLS};  // The number of cells."]
        self._lines: list[str] = []
        self._named: dict[object, str] = {("size", ROWS): CELLS}
        weight = layout.model.weight
        self._weighted = "" if weight is ONE else f", weighted by {show(weight)}"
        self.hints: dict[Expr, tuple[str, str]] = {
            COUNT: ("n", f"The number of rows in each cell{self._weighted}.")
        }

    @property
    def lines(self) -> list[str]:
        return [*self._sizes, *self._lines]

    def add(self, kind: str, wanted: str, value: Any, meaning: str) -> str:
        if (key := (kind, meaning, np.asarray(value).tobytes())) not in self._named:
            name = self._named[key] = self.names.fresh(wanted)
            self.values[name] = value
            self._lines.append(f"{kind} {name};  {comment(meaning)}")
        return self._named[key]

    def _axes(self, plate: str) -> tuple[Axis, ...]:
        return self.layout.model.plates.get(plate, Plate(plate)).axes

    def title(self, plate: str) -> str:
        names = [factor.name for axis in self._axes(plate) for factor in axis.factors]
        return ":".join(names) or plate.partition(" #")[0].split()[-1]

    def has_reference(self, plate: str) -> bool:
        return any(axis.contrast for axis in self._axes(plate))

    def size(self, plate: str) -> str:
        if (key := ("size", plate)) not in self._named:
            name = self._named[key] = self.names.fresh(f"N_{self.title(plate)}")
            self.values[name] = self.layout.bindings.sizes[plate]
            less = ", less the reference" if self.has_reference(plate) else ""
            meaning = comment(f"The number of levels of {self.title(plate)}{less}.")
            self._sizes.append(f"int<lower=1> {name};  {meaning}")
        return self._named[key]

    def evaluate(self, expr: Expr) -> Array:
        """A cell that never uses a value may have none, and gets 0."""
        if expr.plate != ROWS:
            return np.array(self.layout.bindings.evaluate(expr))
        known = self.layout.values
        fixed = {
            f.total(summand): known(f.times(COUNT, summand))
            for summand in totals_in(expr)
            if f.total(summand) not in known.known
        }
        values = Bindings({None: 1, ROWS: len(known.rows)}).evaluate(expr, known.known | fixed)
        return np.where(np.isnan(values), 0.0, values)

    def _described(self, expr: Expr) -> tuple[str, str]:
        if found := self.hints.get(expr) or self.layout.bindings.meanings.get(expr):
            return found
        if expr.plate != ROWS:
            return "known", "Numbers that the model states."
        if is_op(expr, "total"):
            text = show(expr.args[0])
            return f"sum_{text}", f"The sum of {text} over a cell's rows{self._weighted}."
        text = show(expr)
        if kind_of(expr) == "boolean":
            return f"if_{text}", f"Whether {text}."
        if totals_in(expr):
            return text.replace("total(1)", "n").replace("total(", "sum("), f"{text}, in each cell."
        return f"x_{text}", f"{text}, in each cell."

    def written_out(self, expr: Expr) -> Expr:
        """A number that has no name of its own goes into the code."""
        unnamed = not (expr.varies or expr.plate or expr in self.layout.bindings.meanings)
        return const(float(self.evaluate(expr)[0])) if unnamed else expr

    def known(self, expr: Expr) -> str:
        if expr not in self._named:
            (wanted, meaning), values = self._described(expr), self.evaluate(expr)
            held: Any
            if expr.plate is None:
                kind, held = "real", float(values[0])
            elif kind_of(expr) == "boolean":
                kind = f"array[{self.size(expr.plate)}] int<lower=0, upper=1>"
                held = values.astype(int)
            else:
                kind, held = f"vector[{self.size(expr.plate)}]", values
            self._named[expr] = self.add(kind, wanted, held, meaning)
        return self._named[expr]

    def matrix(self, expr: Expr, rows: str, columns: str) -> str:
        kind = f"matrix[{self.size(rows)}, {self.size(columns)}]"
        wanted, meaning = self._described(expr)
        return self.add(kind, wanted, self.layout.bindings.arrays[expr], meaning)

    def places(self, expr: Expr) -> str:
        """Of a shorter vector's elements in a longer one, from 1."""
        kind = f"array[{self.size(str(expr.plate))}] int"
        codes = self.evaluate(expr).astype(int) + 1
        return self.add(kind, "places", codes, "Where some elements stand in their whole vector.")

    def _labels(self, plate: str) -> list[str]:
        if plate not in self.layout.model.plates:
            return list(map(str, range(self.layout.bindings.sizes[plate])))
        own, levels = self.layout.model.plates[plate], self.layout.levels
        if len(own.axes) == 1:
            return list(levels.labels(own.axes[0]))
        reference = ["any reference level"] if self.has_reference(plate) else []
        return [*reference, *map(", ".join, product(*levels.coordinates(own)))]

    def index(self, expr: Expr, into: str | int) -> str:
        """A place on a plate, or among so many categories, from 1. A reference level is first."""

        if (expr, into) not in self._named:
            assert expr.plate is not None
            plate, codes = into, self.evaluate(expr).astype(int)
            if is_op(expr, "position") and isinstance(name := expr.args[0], Text):
                plate, title = name.value, self.title(name.value)
            else:
                title = show(expr)
            labels = self._labels(plate) if isinstance(plate, str) else [*map(str, range(plate))]
            upper = self.size(into) if isinstance(into, str) else str(into)
            if isinstance(into, str) and self.has_reference(into):
                codes, upper = (codes + 1) % len(labels), f"{upper} + 1"
            shown = listing((f"{k} = {label}" for k, label in enumerate(labels, 1)), 12)
            kind = f"array[{self.size(expr.plate)}] int<lower=1, upper={upper}>"
            made = self.add(kind, f"level_{title}", codes + 1, f"{title}: {shown}.")
            self.levels[made] = list(labels)
            self._named[expr, into] = made
        return self._named[expr, into]
