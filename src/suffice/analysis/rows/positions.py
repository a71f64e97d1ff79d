"""Where the rows of a table lie on a fit's plates, found by the labels of their levels."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from suffice.analysis.evaluating.new_levels import NewLevels
from suffice.analysis.rows.batches import Batch
from suffice.collapsing.codes import combine
from suffice.errors import DataError, listing, suggestion
from suffice.expr.arrays import Array
from suffice.expr.nodes import Expr, Text
from suffice.expr.operations import kind_of
from suffice.model.labels import Labels
from suffice.model.model import Model
from suffice.model.plates import Axis, Factor, Plate, level_label
from suffice.results.origin import Origin, axis_name


class Unseen(DataError):
    """A level that the fit has no parameter for."""

    def __init__(self, reason: str, way_out: str = "") -> None:
        super().__init__(f"{reason}. {way_out}")
        self.reason = reason


def _labels(factor: Factor, values: pa.Array) -> tuple[list[str], Array]:
    encoded = values.dictionary_encode(null_encoding="encode")
    found = encoded.dictionary.to_pylist()
    labels = [level_label(None if value is None else factor.level(value)) for value in found]
    return labels, np.asarray(encoded.indices, dtype=np.intp)


def _levels(axis: Axis, batch: Batch) -> tuple[list[tuple[str, ...]], Array]:
    """The combinations of labels that occur, and which of them each entry has."""
    parts = [_labels(factor, batch.exact(factor.value)) for factor in axis.factors]
    if len(parts) == 1:
        return [(label,) for label in parts[0][0]], parts[0][1]
    first, which = combine((codes for _, codes in parts), len(batch))
    columns = ([names[c] for c in own[first]] for names, own in parts)
    return list(zip(*columns, strict=True)), which


class Positions:
    """Without `new_levels`, a level that the fit never saw is an error."""

    def __init__(self, origin: Origin, model: Model, new_levels: NewLevels | None) -> None:
        self.origin, self.model, self._new_levels = origin, model, new_levels
        self._codes: dict[str, dict[tuple[str, ...], int]] = {}
        self._last: dict[Expr, tuple[list[pa.Array], Array]] = {}  # Positions, with their keys.

    def __call__(self, position: Expr, batch: Batch) -> Array:
        name, *values = position.args
        assert isinstance(name, Text)
        # A contrast asks again for the same rows, with one column changed.
        keys = list(map(batch.exact, values))
        seen, found = self._last.get(position, ([], np.zeros(0)))
        if list(map(id, keys)) != list(map(id, seen)):
            found = self._on_plate(self.model.plates[name.value], batch).astype(float)
        self._last[position] = keys, found
        return found

    def _known(self, axis: Axis) -> dict[tuple[str, ...], int]:
        if (name := axis_name(axis)) not in self._codes:
            levels = self.origin.axes[name]
            combinations = zip(*levels.parts or [levels.labels], strict=True)
            self._codes[name] = {labels: code for code, labels in enumerate(combinations)}
        return self._codes[name]

    def _plain_codes(self, axis: Axis, batch: Batch) -> Array | None:
        """Without a string in Python for each, if there are many ids and all of them are known."""
        labels, (factor, *others) = self.origin.axes[axis_name(axis)].labels, axis.factors
        if others or factor.labels or not isinstance(labels, Labels):
            return None
        if kind_of(factor.value) not in ("integer", "text") or len(batch) < len(labels) / 100:
            return None
        codes = pc.index_in(batch.exact(factor.value).cast(pa.string()), value_set=labels.array)
        return None if codes.null_count else np.asarray(codes, dtype=np.int64)

    def _on_plate(self, plate: Plate, batch: Batch) -> Array:
        """A new level lies past the reference level's place, by its number."""
        levels, codes = self.origin.levels, []
        for axis in plate.axes:
            if (plain := self._plain_codes(axis, batch)) is not None:
                codes.append(plain)
                continue
            (found, which), known = _levels(axis, batch), self._known(axis)
            codes.append(np.array([known.get(labels, -1) for labels in found])[which])
            if (codes[-1] < 0).any() and not (self._new_levels and self._is_group(plate, axis)):
                raise self._unseen(plate, axis, [x for x in found if x not in known])
        position, size = levels.positions(plate, [c.clip(min=0) for c in codes]), levels.size(plate)
        if self._new_levels and len(new := np.flatnonzero((codes[-1] < 0) & (position < size))):
            runs = position[new] // len(known)
            first, pair = combine((runs, which[new]), len(new))
            labels: list[object] = [found[k] for k in which[new[first]]]
            position[new] = (
                size
                + 1
                + self._new_levels.number(plate.like or plate.name, runs[first], labels)[pair]
            )
        return position

    def _is_group(self, plate: Plate, axis: Axis) -> bool:
        grouped = {block.grouped for block in self.model.blocks if block.plate == plate}
        return grouped == {True} and axis is plate.axes[-1]

    def _unseen(self, plate: Plate, axis: Axis, found: list[tuple[str, ...]]) -> DataError:
        name, labels = ":".join(f.name for f in axis.factors), sorted(map(":".join, found))
        way_out = (
            "To draw the effect of a new level from the group's population, pass new_levels=True."
            if self._is_group(plate, axis)
            else "Leave those rows out, or fit again with them. "
            + suggestion(labels[0], self.origin.axes[axis_name(axis)].labels[:5000], "levels")
        )
        quoted = listing((f'"{label}"' for label in labels), 5)
        return Unseen(f"the fit never saw {name} at the level {quoted}", way_out)
