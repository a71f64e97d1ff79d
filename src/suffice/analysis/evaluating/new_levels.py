"""Effects for levels of a group that the fit never saw, drawn from the group's population."""

from __future__ import annotations

from hashlib import blake2b
from typing import TYPE_CHECKING

import numpy as np

from suffice.analysis.evaluating.draws import Draws
from suffice.collapsing.codes import mixed
from suffice.errors import DataError
from suffice.expr.arrays import Array
from suffice.expr.nodes import Param

if TYPE_CHECKING:
    from suffice.api.fit import Fit


def normals(streams: Array, counters: Array) -> Array:
    """counters × streams. Any part of a stream can be had alone, so batches need share nothing."""
    from scipy.special import ndtri

    steps = counters.astype(np.uint64)[:, None] * np.uint64(0x9E3779B97F4A7C15)
    bits = mixed(streams + steps) >> np.uint64(12)
    return np.asarray(ndtri((bits + 0.5) / 2.0**52))


def hashed(*words: object) -> int:
    return int.from_bytes(blake2b(repr(words).encode(), digest_size=8).digest())


class NewLevels:
    """A level's effect depends on its label, the draw and the seed, and on nothing else."""

    def __init__(self, fit: Fit, seed: int) -> None:
        self._seed, self._draws = seed, Draws.of(fit)
        self._fields = {c.node: own for own in fit.origin.parameters.fields for c in own.components}
        self._numbers: dict[str | None, dict[tuple[int, object], int]] = {}
        self._arrays: dict[str | None, tuple[Array, Array]] = {}

    def count(self) -> int:
        """How many have been met."""
        return sum(map(len, self._numbers.values()))

    def number(self, plate: str, runs: Array, labels: list[object]) -> Array:
        """A number for each pair of a run of the plate and a new level."""
        known = self._numbers.setdefault(plate, {})
        pairs = zip(runs.tolist(), labels, strict=True)
        numbers = np.array([known.setdefault(pair, len(known)) for pair in pairs])
        old = self._arrays.get(plate, (np.zeros(0, dtype=int), np.zeros(0, dtype=np.uint64)))
        added = list(known)[len(old[0]) :]
        streams = np.array([hashed(self._seed, label) for _, label in added], dtype=np.uint64)
        self._arrays[plate] = (
            np.concatenate([old[0], np.array([run for run, _ in added], dtype=int)]),
            np.concatenate([old[1], streams]),
        )
        return numbers

    def effects(self, node: Param, numbers: Array, draws: Array) -> Array:
        """draws × numbers. They are 0 at a point that is not one of the fit's draws."""
        if node not in self._fields:
            raise DataError(
                f"a level is not in the matrix of {node.name}. Fit again with it there."
            )
        field, (runs, streams) = self._fields[node], (a[numbers] for a in self._arrays[node.plate])
        streams = mixed(streams ^ np.uint64(hashed(field.components[0].node.name)))
        drawn = [
            normals(streams, draws * field.normals_needed + k) for k in range(field.normals_needed)
        ]
        effects = field.effects(lambda expr: self._draws.evaluate(expr, draws), drawn)
        own = [x for x, c in zip(effects, field.components, strict=True) if c.node is node]
        chosen: Array = np.take_along_axis(np.stack(own), runs[None, None], axis=0)[0]
        return np.asarray(np.where(draws[:, None] < 0, 0.0, chosen))
