"""Hamiltonian Monte Carlo for many parameters whose posterior is close to a standard normal.

A kick of tan(ε/2), a drift of sin ε and another kick turn a standard normal through exactly ε, so
only what is not normal limits the step. And a quarter turn makes an independent draw, where NUTS
goes on for half a turn or more to find that out. That takes a fraction of NUTS's gradients.
"""

import math
from dataclasses import dataclass, replace
from functools import partial
from itertools import batched

import numpy as np
from numpy.random import Generator

from suffice.expr.arrays import Array
from suffice.inference.convergence import TOLERATED_DIVERGENCES, is_short, thin_out
from suffice.inference.target import Progress, RawDraws, Target
from suffice.threads import cores, in_parallel

WARMUP = 100
TURN = math.pi / 2
_WINDOWS, _RESCALED = 10, (3, 6)
_QUICK_STRETCH, _MOST_STRETCH = 2.5, 4.0
_ACCEPTANCE = 0.9
_FEW_STEPS, _MOST_STEPS = 18, 32  # With more than the first, NUTS is as quick.
_SHARED = 400_000  # Values read for a gradient. With fewer, threads would wait on each other.
_DIVERGENT = 1000  # An error in the energy, as in Stan.
_AT_ONCE, _READS = 100, 1e9  # Draws, and values read, between chances to be interrupted.
_THINNINGS = 1, 2, 4
_GUESS = 30  # The draws that the whitening counts for, against those of the warm-up.


@dataclass(frozen=True, slots=True)
class _Tuning:
    angle: float
    length: float
    scales: Array


@dataclass
class _Team:
    """Chains that step together, each with its own random numbers."""

    target: Target
    rngs: list[Generator]
    points: Array
    values: Array
    gradients: Array

    def advance(self, tuning: _Tuning, shares: Array) -> dict[str, Array]:
        """One draw for each share of a turn. Everything has an axis of chains, then of draws."""
        shape = len(shares), self.target.dim
        momenta = np.stack([rng.standard_normal(shape) for rng in self.rngs], axis=1)
        slacks = np.stack([rng.standard_exponential(len(shares)) for rng in self.rngs], axis=1)
        kinetic = np.sum(momenta * momenta, axis=2) / 2
        lengths = tuning.length * shares
        counts = np.ceil(lengths / tuning.angle).clip(max=_MOST_STEPS).astype(int)
        angles = np.minimum(lengths / counts, tuning.angle)
        points, gradients = np.empty((2, *momenta.shape))
        values, errors = np.empty((2, *slacks.shape))
        for k, (momentum, angle) in enumerate(zip(momenta, angles, strict=True)):
            kick, drift = math.tan(angle / 2) * tuning.scales, math.sin(angle) * tuning.scales
            point, push = self.points, kick * self.gradients
            for _ in range(counts[k]):
                momentum += push
                value, gradient = self.target.run(point := point + drift * momentum)
                momentum += (push := kick * gradient)
            errors[k] = self.values - kinetic[k] - value + np.vecdot(momentum, momentum) / 2
            for c in np.flatnonzero(errors[k] < slacks[k]):
                self.points[c], self.values[c], self.gradients[c] = point[c], value[c], gradient[c]
            points[k], values[k], gradients[k] = self.points, self.values, self.gradients
        errors[np.isnan(errors)] = np.inf
        found = {
            "points": points,
            "gradients": gradients,
            "lp": values,
            "energy": kinetic - values,
            "diverging": errors > _DIVERGENT,
            "acceptance_rate": np.exp(-errors.clip(min=0)),
            "n_steps": np.broadcast_to(counts[:, None], values.shape),
            "step_size": np.broadcast_to(angles[:, None], values.shape),
        }
        return {name: x.swapaxes(0, 1) for name, x in found.items()}


def _advance(teams: list[_Team], tuning: _Tuning, count: int, rng: Generator) -> dict[str, Array]:
    work = partial(_Team.advance, tuning=tuning, shares=rng.uniform(0.7, 1.3, count))
    parts = list(in_parallel(work, teams))
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _tuned(teams: list[_Team], count: int, rng: Generator) -> _Tuning:
    """Along a normal coordinate the slope follows the point exactly, so noise moves no scale."""
    tuning, seen = _Tuning(0.6, TURN, np.ones(teams[0].target.dim)), []
    for window in range(_WINDOWS):
        seen.append(found := _advance(teams, tuning, -(-count // _WINDOWS), rng))
        # The share rejected grows about as the square of the angle.
        ratio = (1 - _ACCEPTANCE) / max(1 - found["acceptance_rate"].mean(), 0.02)
        pace = 0.5 if window < _WINDOWS / 2 else 0.25
        tuning = replace(tuning, angle=min(found["step_size"].max() * ratio**pace, 1.3 * TURN))
        if window in _RESCALED:
            x, g = (np.hstack([own[name] for own in seen[1:]]) for name in ("points", "gradients"))
            x, g = ((y - y.mean(axis=(0, 1))).reshape(-1, y.shape[-1]) for y in (x, g))
            xx, gg, xg = (np.vecdot(a, b, axis=0) + _GUESS for a, b in ((x, x), (g, g), (x, -g)))
            stretch = np.max(np.sqrt(xx * gg) / xg.clip(min=_GUESS))  # The widest sd, in scales.
            tuning = _Tuning(tuning.angle, TURN * min(stretch, _MOST_STRETCH), (xx / gg) ** 0.25)
    return tuning


def sample(
    target: Target,
    starts: Array,
    *,
    draws: int,
    warmup: int,
    rng: Generator,
    only_if_quick: bool,
    progress: Progress | None = None,
) -> RawDraws | None:
    """From a start for each chain. Where the draws are too alike it runs longer, and thins them.

    They do not depend on the number of cores.
    """
    rngs, threads = rng.spawn(len(starts)), cores() if target.reads > _SHARED else 1
    teams = [
        _Team(target, [rngs[k] for k in own], starts[list(own)], *target(starts[list(own)]))
        for own in batched(range(len(starts)), -(-len(starts) // threads))
    ]
    tuning, held = _tuned(teams, warmup, rng), dict[str, Array]()
    if only_if_quick and tuning.length > min(_FEW_STEPS * tuning.angle, _QUICK_STRETCH * TURN):
        return None

    def fill(first: int, thinning: int) -> None:
        count = min(_AT_ONCE, _READS / target.reads * tuning.angle / tuning.length)
        for done in range(first, draws, step := math.ceil(count / thinning)):
            found = _advance(teams, tuning, thinning * min(step, draws - done), rng)
            del found["gradients"]
            for name, x in found.items():
                if name not in held:
                    held[name] = np.empty((len(x), draws, *x.shape[2:]), x.dtype)
                held[name][:, done : done + step] = x[:, thinning - 1 :: thinning]
            if progress:
                progress(min(done + step, draws), draws)

    for thinning in _THINNINGS:
        fill(thin_out(held.values()) if held else 0, thinning)
        if held["diverging"].mean() > TOLERATED_DIVERGENCES:
            break
        if not is_short(held["points"], np.ones(target.dim, dtype=bool)):
            return RawDraws(held.pop("points"), held)
    return None if only_if_quick else RawDraws(held.pop("points"), held)
