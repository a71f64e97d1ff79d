"""A Hamiltonian step for parameters whose density is close to a known normal.

A kick of tan(ε/2), a drift of sin ε and another kick turn a standard normal through exactly ε,
wherever its centre is. So one gradient, at ε = π/2, makes an independent draw from it. The further
the density is from normal, the more steps share that quarter turn.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from suffice.expr.arrays import Array

_TURN = math.pi / 2
_NORMAL = 1.3  # Below this angle the density is not normal, and the steps are varied.
_WIDE = 0.2  # The sd of the log of a scale.
_MOST_STEPS = 32
_ACCEPTANCE = 0.9  # High, since a chain sticks in the tails long before its mean falls.


@dataclass(frozen=True, slots=True)
class Spot:
    point: Array
    value: float
    gradient: Array
    rest: Array | None = None  # Whatever moves with the point.


@dataclass
class Hamiltonian:
    matrix: Array  # It whitens the density.
    centre: Array
    scales: Sequence[int]  # The coordinates that are logs.
    angle: float = _TURN
    adapted: int = 0

    def _leap(self, density: Callable[[Array], Spot], here: Spot, rng: Generator) -> Spot:
        """A scale that may be near 0 has a long tail in its log, which a step in itself crosses."""
        for k in self.scales:
            if (sd := math.sqrt(self.matrix[k] @ self.matrix[k])) > _WIDE:
                point = here.point.copy()
                size = sd * math.exp(self.centre[k] + rng.uniform(-0.3, 1))
                point[k] = np.log(abs(np.exp(point[k]) + size * rng.standard_normal()))
                there = density(point)
                odds = there.value - here.value - point[k] + here.point[k]
                here = there if odds + rng.standard_exponential() > 0 else here
        return here

    def step(
        self, density: Callable[[Array], Spot], start: Spot, rng: Generator, adapting: bool
    ) -> tuple[Spot, dict[str, float]]:
        angle = self.angle * (1 if self.angle > _NORMAL else rng.uniform(0.5, 1.2))
        steps = min(max(round(_TURN / angle), 1), _MOST_STEPS)
        kick, drift, here = math.tan(angle / 2), math.sin(angle), start
        momentum = rng.standard_normal(len(start.point))
        before = start.value - momentum @ momentum / 2
        for _ in range(steps):
            momentum = momentum + kick * (here.gradient @ self.matrix)
            here = density(here.point + drift * (self.matrix @ momentum))
            momentum = momentum + kick * (here.gradient @ self.matrix)
            if not math.isfinite(gain := here.value - momentum @ momentum / 2 - before):
                gain = -math.inf
                break
        chance = math.exp(min(gain, 0))
        if adapting:
            self.adapted += 1
            change = 1.5 * (chance - _ACCEPTANCE) / (self.adapted + 10) ** 0.6
            self.angle = min(self.angle * math.exp(change), _TURN)
        here = self._leap(density, here if rng.random() < chance else start, rng)
        return here, {
            "lp": here.value,
            "acceptance_rate": chance,
            "n_steps": steps,
            "step_size": angle,
        }
