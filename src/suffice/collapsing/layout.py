"""A model laid over its cells: the value of any expression in each cell, and the checks on them."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np
import pyarrow as pa

from suffice.collapsing.cells import Cells
from suffice.collapsing.keyed import Keyed
from suffice.collapsing.keys import follows_from, is_op
from suffice.collapsing.levels import (
    MAX_EFFECTS,
    CellCodes,
    Levels,
)
from suffice.collapsing.plan import Plan
from suffice.errors import DataError, counted
from suffice.expr import functions as f
from suffice.expr.arrays import Array, Bindings
from suffice.expr.nodes import ONE, TRUE, Expr
from suffice.expr.rewrites import bare
from suffice.expr.text import number, reads_back, show
from suffice.model.model import RowCheck, subject
from suffice.model.plates import Plate
from suffice.model.sites import JointPrior, Parameters


def failure(check: RowCheck, failed: int, rows: int, example: object) -> DataError:
    """The error for rows that fail a check, with one of their values if it is known."""
    if isinstance(example, float):
        example = number(example) if np.isfinite(example) else str(example).replace("nan", "NaN")
    elif isinstance(example, str):
        example = f'"{example}"'
    shown = "" if example is None else f", such as {example}"
    way_out = check.way_out or (
        f"Correct them, choose another model, or leave those rows out with {_filter(check)}."
    )
    return DataError(
        f"{check.need}, but {subject(check.value)} is otherwise in {failed:,} of "
        f"{counted(rows, 'row')}{shown}. {way_out}"
    )


def _filter(check: RowCheck) -> str:
    text = show(check.holds)
    return f"where={text!r}" if len(text) < 120 and reads_back(check.holds) else "where="


def key_values(plan: Plan, keys: Mapping[str, pa.Array], counts: Array) -> Keyed:
    return Keyed({key.value: keys[key.name] for key in plan.keys}, counts)


def failed_checks(plan: Plan, cells: Keyed) -> dict[RowCheck, DataError]:
    found = {}
    for check in plan.cell_checks if len(cells) else ():
        if (failed := cells(check.holds) != 1).any():
            example = float(cells(check.value)[np.argmax(failed)])
            found[check] = failure(
                check, int(cells.rows[failed].sum()), int(cells.rows.sum()), example
            )
    return found


class Layout:
    """`values` gives each key, total and plate position in each cell."""

    def __init__(self, plan: Plan, cells: Cells) -> None:
        self.plan, self.model, self.cells = plan, plan.model, cells
        self.values = values = key_values(plan, cells.keys, cells.counts)
        for error in failed_checks(plan, values).values():
            raise error
        self.codes = codes = CellCodes(lambda factor: values.exact(factor.value))
        self.levels = Levels(self.model.plates, lambda axis: codes.of_axis(axis)[0])
        self.bindings = Bindings()
        self.likelihood: Expr | None = None  # Once its data are bound, which must not be twice.
        for plate in self.model.plates.values():
            self.bindings.sizes[plate.name] = self.levels.size(plate)
        self._check_sizes()
        for plate in self.model.plates.values():
            if plate.axes:
                own = [codes.of_axis(axis)[1] for axis in plate.axes]
                values.known[plate.position] = self._positions(plate, own)
        # Under weights(w, scale = TRUE) every sum shrinks alike.
        self.rescaling = cells.rows / cells.total_weight if self.model.rescaled else 1.0
        for summand in plan.totals:
            total = cells.totals[show(summand)]
            self.values.known[f.total(summand)] = (
                total * self.rescaling if self.model.rescaled else total
            )

    def _positions(self, plate: Plate, codes: list[Array]) -> Array:
        if len(codes) > 1:
            return self.levels.positions(plate, codes).astype(float)
        levels = np.arange(len(self.levels.labels(plate.axes[0])))
        return np.asarray(self.levels.positions(plate, [levels]).astype(float).take(codes[0]))

    def _check_sizes(self) -> None:
        self.levels.check(self.model.blocks)
        total = sum(self.bindings.sizes[p.node.plate] for p in self.model.parameters)
        if total > MAX_EFFECTS:
            raise DataError(f"the model has {total:,} parameters; the limit is {MAX_EFFECTS:,}.")

    @cached_property
    def parameters(self) -> Parameters:
        return self.model.latent.declare(self.levels, self.bindings)

    @cached_property
    def prior(self) -> JointPrior:
        """Of a model that is to be sampled."""
        return self.model.latent.complete(self, observed=not self.model.prior_only)

    def spread(self, value: Expr, weight: Expr = ONE) -> tuple[Array, Array | None]:
        """Each cell's weighted mean of a value and, if it varies there, its column of the root."""
        known, value = self.values, bare(value)
        if follows_from(self.plan.plain_keys, value):
            return self._without_infinities(known(value)), None
        for moments in sorted(self.plan.moments, key=lambda m: m.weight is not weight):
            if value in moments.terms:
                held, k = self.cells.moments[moments.name], moments.terms.index(value)
                mean, root = held.mean[:, k], held.root[:, :, k] * np.sqrt(self.rescaling)
                if (when := moments.when(k)) is not TRUE and follows_from(known.keys, value):
                    mean = np.where(known(when) != 0, mean, known(value))
                elif when is not TRUE and is_op(value, "log"):  # Left out for being 0.
                    mean = np.where(known(when) != 0, mean, -np.inf)
                return self._without_infinities(mean), root
        return known(f.total(weight * value)) / self.weights(weight), None

    def _without_infinities(self, means: Array) -> Array:
        """The log of a censoring limit of 0 says nothing of a scale, and counts as the average."""
        if (finite := ~np.isinf(means)).all():
            return means
        centre = np.average(means[finite], weights=self.cells.counts[finite]) if finite.any() else 0
        return np.where(finite, means, centre)

    def weights(self, weight: Expr = ONE) -> Array:
        """Each cell's total of a weight."""
        if follows_from(self.plan.plain_keys, weight):
            return np.asarray(self.values(f.total(ONE)) * self.values(weight))
        for moments in self.plan.moments:
            if moments.weight is weight:
                return self.cells.moments[moments.name].weight * self.rescaling
        return self.values(f.total(weight))
