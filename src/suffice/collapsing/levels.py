"""The levels that the cells hold, and where each cell lies on the plates made of them."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from suffice.collapsing.codes import combine
from suffice.collapsing.spelling import near_twins, refuse_stray_words
from suffice.errors import DataError, TooFewValues, listing
from suffice.expr.arrays import Array
from suffice.expr.nodes import ONE, Data, Expr
from suffice.expr.text import reads_back, show
from suffice.model.labels import Labels, as_array, joined, packed
from suffice.model.plates import Axis, Factor, Plate
from suffice.model.predictors import Block, Parameter
from suffice.model.sites import Variable

MAX_COEFFICIENTS = 2_000
MAX_EFFECTS = 50_000_000


@dataclass
class CellCodes:
    """The levels that some cells hold, worked out on demand from each factor's value in each."""

    values: Callable[[Factor], pa.Array]
    notes: list[str] = field(default_factory=list)
    _factors: dict[Factor, tuple[Sequence[str], Array]] = field(default_factory=dict)
    _axes: dict[tuple[Factor, ...], tuple[Sequence[str], Array]] = field(default_factory=dict)

    def of_factor(self, factor: Factor) -> tuple[Sequence[str], Array]:
        """The labels in order, and each cell's code."""
        if factor not in self._factors:
            encoded = self.values(factor).dictionary_encode()
            labels, ranks = self._arranged(factor, encoded.dictionary)
            self._factors[factor] = labels, ranks[np.asarray(encoded.indices)]
            if pa.types.is_string(encoded.dictionary.type):
                self.notes += near_twins(factor, encoded.dictionary)
        return self._factors[factor]

    def _arranged(self, factor: Factor, values: pa.Array) -> tuple[Sequence[str], Array]:
        """The labels in order, and each value's place among them."""
        plain = pa.types.is_string(values.type) or pa.types.is_integer(values.type)
        if plain and not (factor.labels or factor.order or factor.reference is not None):
            order, ranks = np.asarray(pc.sort_indices(values)), np.empty(len(values), np.intp)
            ranks[order] = np.arange(len(values))
            return packed(values.take(order).cast(pa.string())), ranks
        found = values.to_pylist()
        # Python orders text by code point, which is the byte order of UTF-8.
        arranged = factor.arrange(sorted(found))
        if factor.complete and factor.order:
            places = {label: place for place, label in enumerate(factor.order)}
            if strays := [f'"{label}"' for label in arranged if label not in places]:
                raise DataError(
                    f"{factor.name} has levels that {factor.complete} lacks: {listing(strays)}. "
                    f"Its rows and columns are labelled {listing(factor.order, 3)}."
                )
            by_value = {value: places[label] for label, value in arranged.items()}
            return list(factor.order), np.array([by_value[value] for value in found])
        rank = {value: code for code, value in enumerate(arranged.values())}
        if absent := [label for label in factor.order or () if label not in arranged]:
            first = factor.order and factor.order[0] in absent and factor.reference is None
            self.notes.append(
                f"{factor.name} has no rows at {listing(absent)}, left out of its levels."
                + (f" The first level is now {next(iter(arranged))}." if first else "")
            )
        return packed(as_array(list(arranged))), np.array([rank[value] for value in found])

    def of_axis(self, axis: Axis) -> tuple[Sequence[str], Array]:
        """The labels and codes of the combinations that occur, any reference level included."""
        if len(axis.factors) == 1:
            return self.of_factor(axis.factors[0])
        if axis.factors not in self._axes:
            parts = [self.of_factor(factor) for factor in axis.factors]
            first, codes = combine((codes for _, codes in parts), len(parts[0][1]))
            columns = [as_array(names).take(own[first]) for names, own in parts]
            labels = joined(":", *columns)
            if len(as_array(labels).unique()) < len(labels):  # The levels hold colons of their own.
                rows = zip(*(column.to_pylist() for column in columns), strict=True)
                labels = [":".join(map(repr, row)) for row in rows]
            self._axes[axis.factors] = labels, codes
        return self._axes[axis.factors]


@dataclass(frozen=True)
class Levels:
    """The shapes and labels of a model's plates."""

    plates: Mapping[str, Plate]
    labels: Callable[[Axis], Sequence[str]]  # Any reference level included.

    def coordinates(self, plate: Plate) -> list[Sequence[str]]:
        """The labels along each axis."""
        if plate.size is not None:
            return [packed(pa.array(np.arange(plate.size)).cast(pa.string()))]
        return [axis.kept(self.labels(axis)) for axis in plate.axes]

    def size(self, plate: Plate) -> int:
        return plate.size or math.prod(map(len, self.coordinates(plate)))

    def positions(self, plate: Plate, codes: Sequence[Array]) -> Array:
        """From the codes along each axis. A reference level lies just past the end."""
        position, reference = np.zeros(1, dtype=np.int64), np.zeros(1, dtype=bool)
        for axis, own in zip(plate.axes, codes, strict=True):
            position = position * (len(self.labels(axis)) - axis.contrast) + own - axis.contrast
            reference = reference | (own < axis.contrast)
        return np.where(reference, self.size(plate), position)

    def indices(self, parameter: Parameter) -> Sequence[str]:
        """What stands in the brackets of each element's label: nothing, for a plain scalar."""
        name = parameter.node.plate
        axes = [] if name is None else self.coordinates(self.plates[name])
        if any(isinstance(axis, Labels) for axis in axes):
            places = np.indices(list(map(len, axes))).reshape(len(axes), -1)
            columns = [as_array(axis).take(own) for axis, own in zip(axes, places, strict=True)]
            return joined(", ", *parameter.before, *columns, *parameter.after)
        return [", ".join((*parameter.before, *at, *parameter.after)) for at in product(*axes)]

    def variable(self, parameter: Parameter) -> Variable:
        plain = parameter.node.plate is None and not parameter.before and not parameter.after
        return Variable(parameter.node, parameter.name, None if plain else self.indices(parameter))

    def check(self, blocks: Sequence[Block]) -> None:
        """That each factor has levels enough, and that there are not too many in all."""
        fixed: dict[str, dict[Expr, int]] = defaultdict(dict)  # Each term's parameters' sizes.
        for block in blocks:
            axes, size = (block.plate.axes, self.size(block.plate)) if block.plate else ((), 1)
            for axis in axes:
                labels = self.labels(axis)
                if not block.grouped:
                    refuse_stray_words(axis.factors[0], labels)
                if block.grouped and axis is axes[-1]:
                    _require_two(axis.factors[-1], labels, "it has no groups to vary over")
                elif axis.contrast or axis.factors[0].summed:
                    _require_two(axis.factors[0], labels, "it has nothing to compare")
            if not block.grouped:
                fixed[block.parameter.name][block.parameter.node] = size
        sizes = {name: sum(own.values()) for name, own in fixed.items()}
        if sum(sizes.values()) > MAX_COEFFICIENTS:
            name = max(sizes, key=sizes.__getitem__)
            raise DataError(
                f"the formula has {sum(sizes.values()):,} coefficients, {sizes[name]:,} of them "
                f"for {name}; the limit is {MAX_COEFFICIENTS:,}. "
                f"{_way_to_fewer([b for b in blocks if b.parameter.node in fixed[name]])}."
            )


def _way_to_fewer(term: Sequence[Block]) -> str:
    block, columns = term[0], len({block.numeric for block in term})
    fewer = "Lower k" if block.curve else "Give it fewer columns"
    if not (block.plate and block.plate.axes):
        return f"{fewer}, or leave out some terms" if columns > 1 else "Leave out some terms"
    group = ":".join(factor.name for axis in block.plate.axes for factor in axis.factors)
    if columns > 1:
        return f"{fewer}, or join some levels of {group}"
    effect = "1" if block.numeric is ONE else f"0 + {_as_term(block.numeric)}"
    return (
        f"Use group effects, ({effect} | {group}), or if it is a number stored as text, convert it"
    )


def _as_term(value: Expr) -> str:
    if isinstance(value, Data):
        return show(value)
    return f"I({show(value)})" if reads_back(value) else "..."


def _require_two(factor: Factor, labels: Sequence[str], role: str) -> None:
    if len(labels) < 2:
        raise TooFewValues(
            f'{factor.name} has only one level, "{labels[0]}", in the rows used, so {role}. '
            "Leave it out of the formula, or widen the filter."
        )
