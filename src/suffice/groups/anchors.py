"""A normal close to each level's conditional, on which nodes and proposals are laid."""

from dataclasses import dataclass

import numpy as np

from suffice.compile.kernel import Function, Use
from suffice.expr.arrays import Array, Bindings
from suffice.expr.nodes import ROWS
from suffice.groups.conditional import Conditional, Routine

WIDE = 14  # Parameters beside a grouping, from which a cell's cost lies in its lookups.
DEEP = 16  # Rows of inputs that then share those.
_MOST_STEPS = 60
_CLOSE = 0.15  # In the conditional's sds, and in the log of its volume.


@dataclass(frozen=True, slots=True)
class Anchors:
    centre: Array  # components × levels
    curvature: Array  # Its lower triangle × levels


@dataclass(frozen=True, slots=True)
class Placed:
    """Any leading axis is that of the given."""

    centre: Array  # components × levels
    slope: Array
    columns: Array  # components × components × levels
    log_volume: Array  # levels


class Bound:
    """A conditional over the levels of some bindings. Its routines compile when first called."""

    def __init__(self, conditional: Conditional, bindings: Bindings, use: Use = "once") -> None:
        self.conditional, self.bindings, self._use = conditional, bindings, use
        self.shape = len(conditional.nodes), bindings.sizes[conditional.plate]
        self._functions: dict[tuple[int, Use], Function] = {}
        shared = (node for node in conditional.given if node.plate != ROWS)
        self.is_wide = sum(bindings.sizes[node.plate] for node in shared) >= WIDE

    def __call__(self, routine: Routine, *parts: Array) -> Array:
        deep = self.is_wide and any(part.ndim > 1 and len(part) >= DEEP / 2 for part in parts)
        use: Use = "many points" if deep else self._use
        if (key := (id(routine), use)) not in self._functions:
            self._functions[key] = Function(routine.inputs, routine.results, self.bindings, use)
        return self._functions[key](*parts)

    def unsettled(self) -> Anchors:
        return Anchors(np.zeros(self.shape), np.zeros((len(self.conditional.held), self.shape[1])))

    def place(self, given: Array, anchors: Anchors, start: Array | None = None) -> Placed:
        """By Newton's step from the anchors, or from another start."""
        start = anchors.centre.ravel() if start is None else start
        (size, levels), rows = self.shape, given.shape[:-1]
        found = self(self.conditional.placing, given, start, anchors.curvature.ravel())
        centre, slope, columns, volume = np.split(
            found.reshape(*rows, -1, levels), [size, 2 * size, size * (size + 2)], axis=-2
        )
        return Placed(centre, slope, columns.reshape(*rows, size, size, levels), volume[..., 0, :])

    def follow(self, given: Array, anchors: Anchors) -> Placed:
        """A level with many rows can move by many of its own sds, which takes two steps."""
        first = self.place(given, anchors).centre
        return self.place(given, anchors, first.reshape(*given.shape[:-1], -1))

    def settle(
        self,
        given: Array,
        start: Anchors | None = None,
        most: int = _MOST_STEPS,
        lazily: bool = True,
    ) -> Anchors:
        """What a level ends at depends on no other. `lazily`, one that is close stays put."""
        start, (size, levels) = start or self.unsettled(), self.shape
        centre, curvature, held = start.centre, start.curvature, len(start.curvature)
        radius, share = np.full(levels, 2.0), np.ones(levels)  # Of a step, and of a new curvature.
        last, grew, moving = np.zeros(self.shape), np.zeros(levels), np.ones(levels, dtype=bool)
        diagonal = np.cumsum(np.arange(size) + 1) - 1
        for turn in range(most):
            found = self(self.conditional.probing, given, centre.ravel(), curvature.ravel())
            found = found.reshape(-1, levels)
            if (lost := moving & ~np.isfinite(found.sum(axis=0))).any():  # Probe closer in.
                found[:, lost], found[-1, lost] = 0, 1
                found[diagonal[:, None], lost] = 9 * np.abs(curvature[diagonal][:, lost]) + 1
            bend, step, scaled, (length, growth) = np.split(found, [held, held + size, -2])
            far = moving & ((length > _CLOSE**2) | (np.abs(growth) > _CLOSE))
            moving = far if lazily and not turn else moving
            reach = np.sqrt(np.sum(scaled * scaled, axis=0))
            turned = np.sum(scaled * last, axis=0) < 0
            radius = np.where(turned, np.sqrt(np.sum(last * last, axis=0)) / 2, radius)
            cut = np.minimum(radius / np.maximum(reach, 1e-300), 1)
            share = np.where(
                (growth * grew < 0) & (np.abs(growth) > np.abs(grew) / 2), share / 2, share
            )
            centre = np.where(moving, centre + cut * step, centre)
            curvature = np.where(moving, curvature + share * (bend - curvature), curvature)
            radius, last, grew = np.where(turned, radius, 2 * radius), cut * scaled, growth
            if not (moving := far).any():
                break
        return Anchors(centre, curvature)
