"""Gaussian approximations: at the mode (Laplace), or fitted by stochastic variational inference.

The target is already whitened at its mode, and each step is a natural gradient with the "sticking
the landing" estimator (Roeder, Wu and Duvenaud 2017), so one step size suits every model.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from suffice.errors import DataError
from suffice.expr.arrays import Array
from suffice.inference.psis import smoothed
from suffice.inference.target import Progress, RawDraws, Target

_MOST_STEPS = 20_000
_WINDOW = 50
_FIRST_SCALE = 0.1  # Of the posterior's, so that the first particles stay where it is finite.
_IMPORTANCE_DRAWS = 4_000
_EVEN = 1.5  # Log ratios no further above their mean have no tail. At k = 0.7 they reach about 5.


@dataclass(frozen=True, slots=True)
class _Guide:
    """x = mean + (frame @ root @ e[:n], scales * e[n:]) for a standard normal e."""

    mean: Array
    frame: Array
    root: Array  # A lower triangle.
    scales: Array

    def points(self, noise: Array) -> Array:
        n = len(self.root)
        return (
            self.mean + np.c_[noise[:, :n] @ (self.frame @ self.root).T, noise[:, n:] * self.scales]
        )

    def log_density(self, noise: Array) -> Array:
        """Less the log determinant of the frame, which never changes."""
        volume = np.log(np.diagonal(self.root)).sum() + np.log(self.scales).sum()
        return np.asarray(-0.5 * np.sum(noise**2 + math.log(math.tau), axis=1) - volume)

    def distance(self, other: "_Guide") -> float:
        """The largest change in a mean, in sds, or in the log of an sd."""
        sds = [np.r_[np.linalg.norm(g.frame @ g.root, axis=1), g.scales] for g in (self, other)]
        changes = np.r_[(self.mean - other.mean) / sds[0], np.log(sds[0] / sds[1])]
        return float(np.quantile(np.abs(changes), 1 if len(changes) < 100 else 0.98))


def pareto_k(log_ratios: Array) -> float:
    """The tail shape of the importance ratios (Vehtari et al. 2024). Above 0.7 they are useless."""
    ratios = log_ratios[np.isfinite(log_ratios)]
    if len(ratios) < 0.99 * len(log_ratios):  # The approximation spills outside the support.
        return math.inf
    # The shape ignores scale, so it would find a heavy tail in ratios that barely differ.
    if ratios.max() - ratios.mean() <= _EVEN:
        return 0.0
    return float(np.nan_to_num(smoothed(ratios[None])[1][0]))  # Tied ratios have no tail.


def _draws(target: Target, guide: _Guide, count: int, rng: Generator) -> tuple[Array, Array, float]:
    points, values, ratios = np.empty((count, target.dim)), np.empty(count), []
    step = max(2**20 // target.dim, 1)
    for start in range(0, max(count, _IMPORTANCE_DRAWS), step):
        noise = rng.standard_normal((min(step, max(count, _IMPORTANCE_DRAWS) - start), target.dim))
        drawn = guide.points(noise)
        density, kept = target(drawn)[0], len(points[start : start + step])
        points[start : start + step], values[start : start + step] = drawn[:kept], density[:kept]
        ratios.append(density - guide.log_density(noise))
    return points[None], values[None], pareto_k(np.concatenate(ratios))


def laplace(target: Target, draws: int, rng: Generator) -> RawDraws:
    identity = np.eye(target.dim)
    guide = _Guide(np.zeros(target.dim), identity, identity, np.zeros(0))
    points, values, k = _draws(target, guide, draws, rng)
    return RawDraws(points, {"lp": values}, pareto_k=k)


def _step(
    target: Target, guide: _Guide, noise: Array, rate: float, full: bool
) -> tuple[_Guide, float]:
    values, gradients = target(guide.points(noise))
    inside, n = np.isfinite(values), len(guide.root)
    if not inside.any():
        return _Guide(guide.mean, guide.frame, guide.root / 2, guide.scales / 2), math.inf
    noise, gradients, loss = (
        noise[inside],
        gradients[inside],
        guide.log_density(noise[inside]) - values[inside],
    )
    spread = guide.frame @ guide.root
    # The gradient of log p - log q in the noise, which is 0 wherever the guide is exact.
    pulls = np.c_[gradients[:, :n] @ spread, gradients[:, n:] * guide.scales] + noise
    growth = np.exp(np.clip(rate * np.mean(pulls * noise, axis=0), -0.3, 0.3))
    turn = np.diag(growth[:n])
    move = gradients.mean(axis=0)
    if full:
        shear = rate * np.tril(pulls[:, :n].T @ noise[:, :n], -1) / len(noise)
        turn += shear / np.maximum(np.linalg.norm(shear, axis=0) / 0.3, 1)
        move = np.r_[spread @ (move[:n] @ spread), move[n:] * guide.scales**2]
    mean = guide.mean + np.clip(rate * move, -0.5, 0.5)
    return _Guide(mean, guide.frame, guide.root @ turn, guide.scales * growth[n:]), float(
        loss.mean()
    )


def svi(
    target: Target,
    rng: Generator,
    *,
    full_rank: bool,
    draws: int,
    steps: int | None,
    learning_rate: float | None,
    particles: int | None,
    progress: Progress | None = None,
) -> RawDraws:
    """Given `steps` it takes that many; otherwise it stops once the averaged guide stands still."""
    n, frame = target.dense, np.eye(target.dense)
    if not full_rank:  # Independent on the unconstrained scale, not in the whitened one.
        frame = np.linalg.inv(target.matrix)
        frame /= np.linalg.norm(frame, axis=0)
    particles = particles or 2 * min(max(8, n // 2), 64)
    rate = learning_rate or min(0.2, particles / (4 * n if full_rank and n else 4))
    guide = _Guide(
        np.zeros(target.dim), frame, _FIRST_SCALE * np.eye(n), np.full(target.dim - n, _FIRST_SCALE)
    )
    losses: list[float] = []
    average, window, converged, limit = guide, _WINDOW, False, steps or _MOST_STEPS
    while len(losses) < limit and not (converged and steps is None):
        length = min(window, limit - len(losses))
        length = limit - len(losses) if limit - len(losses) < 1.5 * window else length
        sums = [np.zeros_like(part) for part in (guide.mean, guide.root, guide.scales)]
        for _ in range(length):
            noise = rng.standard_normal(((particles + 1) // 2, target.dim))
            guide, loss = _step(
                target, guide, np.concatenate([noise, -noise])[:particles], rate, full_rank
            )
            losses.append(loss)
            for total, part in zip(sums, (guide.mean, guide.root, guide.scales), strict=True):
                total += part / length
        previous, average = average, _Guide(sums[0], frame, sums[1], sums[2])
        # Steps too small to go anywhere prove nothing by standing still.
        converged = average.distance(previous) < 0.03 * min(rate * length, 1)
        recent, earlier = np.array(losses[-length:]), np.array(losses[-2 * length : -length])
        if (
            len(earlier)
            and not np.median(earlier) - np.median(recent) > np.std(np.minimum(recent, 1e100)) / 4
        ):
            rate, window = rate * 0.7, int(window * 1.5)  # Only noise is left, so average more.
        if progress:
            progress(len(losses), limit if steps else len(losses) + window)
    if not np.isfinite(losses).any():
        raise DataError('SVI found no values at which the data are possible. Use method="nuts".')
    points, values, k = _draws(target, average, draws, rng)
    frame_volume = np.linalg.slogdet(frame)[1]
    return RawDraws(points, {"lp": values}, np.array(losses) - frame_volume, k, converged)
