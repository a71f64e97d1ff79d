"""The groups that by= asks for, found as the batches go by."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from suffice.analysis.rows.batches import Batch
from suffice.analysis.rows.reading import Reader
from suffice.collapsing.codes import combine, encode
from suffice.collapsing.keys import in_sql, keys_in
from suffice.errors import ModelError
from suffice.expr.arrays import Array
from suffice.expr.nodes import Data, Expr, Gather, columns_of, walk
from suffice.expr.operations import kind_of
from suffice.expr.text import show
from suffice.model.model import Observation
from suffice.model.plates import Factor, level_label

ALL_ROWS = "all rows"
_SMALL = 50  # Levels.
_MOST_FACTORS = 12


def model_factors(reader: Reader) -> dict[str, Factor]:
    return {factor.name: factor for axis in reader.model.axes for factor in axis.factors}


def small_factors(reader: Reader) -> list[Factor]:
    """The factors that are worth a look, in the model's order. A program's are its indices.

    None reads a response, since rows that are chosen by their response fit no model of it.
    """
    model, origin = reader.model, reader.origin
    observations = model.every_observation()
    sizes = {
        axis.factors[0]: len(origin.levels.labels(axis))
        for axis in model.axes
        if len(axis.factors) == 1
    }
    for node in walk(a for o in observations for a in o.distribution.arguments()):
        if isinstance(node, Gather) and isinstance(node.index, Data):
            sizes[Factor(node.index.name, node.index)] = origin.bindings.sizes[node.value.plate]
    for term in model.numeric_terms():
        if kind_of(term) == "boolean":
            sizes.setdefault(Factor(term.name if isinstance(term, Data) else show(term), term), 2)
    responses = set(columns_of(*(o.y for o in observations)))
    small = [factor for factor, size in sizes.items() if size <= _SMALL]
    return [factor for factor in small if responses.isdisjoint(columns_of(factor.value))][
        :_MOST_FACTORS
    ]


def factors_named(reader: Reader, by: str | Sequence[str] | None) -> list[Factor]:
    """Each name is one of the model's factors, as the formula spells it, or any column."""
    if by is not None and not isinstance(by, Sequence):
        raise ModelError(f"by= takes the name of a column, or a list of them, not {by!r}.")
    known, factors = {f.name: f for f in small_factors(reader)} | model_factors(reader), []
    for name in dict.fromkeys([by] if isinstance(by, str) else by or ()):
        if name not in known:
            column = reader.column(name, "by=")
            declared = reader.declared(column)
            known[name] = Factor(name, column, declared.levels, column=declared)
        factors.append(known[name])
    return factors


class Grouping:
    """A missing value makes a group of its own. With no factors, all rows are one group."""

    def __init__(self, factors: Sequence[Factor]) -> None:
        self.factors = factors
        self._numbers: dict[tuple[Any, ...], int] = {}

    def __len__(self) -> int:
        return len(self._numbers)

    @property
    def keys(self) -> list[Expr]:
        values = [factor.value for factor in self.factors]
        return [key for value in values for key in ([value] if in_sql(value) else keys_in(value))]

    @property
    def term(self) -> str:
        return ":".join(factor.name for factor in self.factors)

    def is_read_by(self, observed: Observation) -> bool:
        read = columns_of(*observed.distribution.arguments())
        return set(columns_of(*self.keys)) <= set(read)

    def numbers(self, batch: Batch) -> Array:
        """Each entry's group. Groups are numbered as they are met."""
        columns = [batch.exact(factor.value) for factor in self.factors]
        first, which = combine(map(encode, columns), len(batch))
        found = list(zip(*(c.take(first).to_pylist() for c in columns), strict=True)) or [()]
        return np.array([self._numbers.setdefault(x, len(self._numbers)) for x in found])[which]

    def in_order(self) -> tuple[Array, list[tuple[Any, ...]]]:
        """The groups' numbers and their levels, in each factor's own order."""
        ranks, shown = [], []
        for k, factor in enumerate(self.factors):
            values = sorted({levels[k] for levels in self._numbers} - {None})
            labels = [level_label(factor.level(value)) for value in values]
            order = {label: rank for rank, label in enumerate(factor.order or ())}
            pairs = sorted(zip(values, labels, strict=True), key=lambda p: order.get(p[1], np.inf))
            ranks.append({value: rank for rank, (value, _) in enumerate(pairs)})
            shown.append({value: factor.level(value) for value in values})
        groups = sorted(
            self._numbers, key=lambda x: [r.get(v, np.inf) for r, v in zip(ranks, x, strict=True)]
        )
        levels = [tuple(s.get(v) for s, v in zip(shown, x, strict=True)) for x in groups]
        return np.array([self._numbers[x] for x in groups]), levels

    def names(self) -> tuple[Array, list[str]]:
        """The groups' numbers in order, and words such as "g = a"."""
        order, levels = self.in_order()
        pairs = (zip(self.factors, own, strict=True) for own in levels)
        names = [
            ", ".join(f"{f.name} = {'missing' if v is None else level_label(v)}" for f, v in own)
            for own in pairs
        ]
        return order, names

    def members(self, batch: Batch) -> dict[str, Array]:
        """The entries of each group that has some, by its words and in order."""
        numbers = self.numbers(batch)
        ends = np.cumsum(np.bincount(numbers, minlength=len(self)))
        entries = np.split(np.argsort(numbers, kind="stable"), ends[:-1])
        return {name: entries[k] for k, name in zip(*self.names(), strict=True) if len(entries[k])}


def grown(totals: Array, count: int) -> Array:
    """With zeros for the groups met since, along the last axis."""
    return np.pad(totals, [(0, 0)] * (totals.ndim - 1) + [(0, count - totals.shape[-1])])
