"""Find the modes of a density, and its curvature there.

Newton's method runs in the coordinates that the last curvature whitens. Differences of gradients
are then always taken across a fraction of a posterior sd, whether that is 1e9 or 1e-9.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.random import Generator

from suffice.collapsing.matrix import inverse_cholesky
from suffice.expr.arrays import Array
from suffice.inference.target import Density
from suffice.threads import cores, in_parallel, product

type Hessian = Callable[[Array], tuple[Array, Array]]  # With the gradient before it.

MANY = 150  # Parameters, past which a curvature costs as much as a whole climb.
_WEAKEST = 1e-10  # An eigenvalue of correlations below this has few digits left.
_LEAST_MASS = 0.01
DIFFERENCE = 0.05  # In posterior sds.
_MOST_STRETCH = 100.0  # How far one step may widen a direction that shows no curvature.


@dataclass(frozen=True)
class Mode:
    """Near it, point + matrix @ z has the density of a standard normal z."""

    point: Array
    matrix: Array
    value: float
    found: bool = True

    @property
    def log_mass(self) -> float:
        return self.value + float(np.linalg.slogdet(self.matrix)[1])

    @cached_property
    def _inverse(self) -> Array:
        return np.linalg.inv(self.matrix)

    def distance(self, point: Array) -> float:
        return float(np.linalg.norm(self._inverse @ (point - self.point)))


def curvature_at(density: Density, point: Array, gradient: Array, matrix: Array) -> Array:
    """Minus the Hessian in whitened coordinates."""
    steps = np.full(len(point), DIFFERENCE)
    rows, pending = np.zeros_like(matrix), np.arange(len(point))
    for _ in range(12):
        moves = matrix.T[pending] * steps[pending, None]
        points = np.concatenate([point + moves, point - moves])
        parts = np.array_split(points, cores() if len(points) > 2 * MANY else 1)
        values, gradients = map(np.concatenate, zip(*in_parallel(density, parts), strict=True))
        inside = np.isfinite(values).reshape(2, -1)
        ahead, behind = np.where(
            inside[:, :, None], gradients.reshape(2, len(pending), -1), gradient
        )
        span = steps[pending] * np.maximum(inside.sum(axis=0), 1)
        rows[pending] = product(behind - ahead, matrix) / span[:, None]
        # A step across many sds says little about this point, so try a shorter one.
        reach = steps[pending] * np.sqrt(np.abs(rows[pending, pending]))
        retry = ~inside.any(axis=0) | ~(reach < 1)
        steps[pending] *= np.where(
            inside.any(axis=0) & (reach < 1e3), 0.1 / np.maximum(reach, 1), 1e-3
        )
        if not len(pending := pending[retry]):
            break
    return np.asarray(np.nan_to_num((rows + rows.T) / 2, posinf=1e100, neginf=-1e100))


def ascend(density: Density, point: Array, matrix: Array) -> Array:
    """Uphill by gradients alone (L-BFGS), each of which costs far less than a curvature."""
    from scipy.optimize import minimize

    (start,), _ = density(point)

    def loss(z: Array) -> tuple[float, Array]:
        (value,), (gradient,) = density(point + matrix @ z)
        return (start - value, -gradient @ matrix) if np.isfinite(value) else (1e100, 0 * z)

    options = {"maxfun": len(point) // 2, "gtol": 1e-4, "ftol": 1e-12}
    found = minimize(loss, np.zeros(len(point)), jac=True, method="L-BFGS-B", options=options)
    return np.asarray(point + matrix @ found.x) if found.fun < 0 else point


def definite(matrices: Array) -> Array:
    """Far from the mode the curvature can be negative; its size is still a guide."""
    if matrices.shape[-1] == 1:
        return np.abs(matrices)
    values, vectors = np.linalg.eigh(matrices)
    mended = (vectors * np.abs(values)[..., None, :]) @ vectors.swapaxes(-1, -2)
    return np.where((values[..., :1] < 0)[..., None], mended, matrices)


def whiten(curvature: Array) -> tuple[Array, Array]:
    """A matrix that whitens the curvature's magnitude, and the sign of each direction's."""
    diagonal = np.abs(curvature.diagonal())
    scales = 1 / np.sqrt(diagonal.clip(min=1.0))
    scaled = curvature * scales * scales[:, None]
    if (
        len(scaled) > MANY
        and (root := inverse_cholesky(scaled, _MOST_STRETCH**-2 / len(scaled))) is not None
    ):
        return scales[:, None] * root, np.ones(len(scaled))
    values, vectors = np.linalg.eigh(scaled)
    root = vectors / np.sqrt(np.maximum(np.abs(values), _MOST_STRETCH**-2))
    return scales[:, None] * root, values


def _by_hessian(hessian: Array, guess: Array) -> tuple[Array, Array]:
    """As `whiten`. Only a curvature that is weak or negative somewhere needs the guess."""
    scales = 1 / np.sqrt(-hessian.diagonal())
    if np.isfinite(scales).all():
        root = inverse_cholesky(hessian * -scales * scales[:, None], _WEAKEST)
        if root is not None:
            return scales[:, None] * root, np.ones(len(root))
    root, signs = whiten(np.nan_to_num(-product(guess.T, product(hessian, guess))))
    return product(guess, root), signs


def _line_search(
    density: Density, point: Array, value: float, step: Array, slope: float
) -> tuple[Array, float, Array] | None:
    best, length = None, 1.0
    for _ in range(50):
        (reached,), (gradient,) = density(point + length * step)
        if reached > (best[1] if best else value + 1e-4 * length * slope):
            best = point + length * step, float(reached), gradient
            # Far from the mode the density can keep rising well past Newton's step.
            if length < 1 or gradient @ step < 0.25 * slope or length > 1e6:
                break
            length *= 2
        elif best:
            break
        else:
            length *= 0.3
    return best


def newton(
    density: Density, point: Array, matrix: Array, limit: int, known: Hessian | None = None
) -> Mode:
    """`matrix` is a guess at the posterior's scale. A saddle is left along its rising direction."""
    (value,), (gradient,) = density(point)
    stalls = 0

    def finished(matrix: Array) -> Array:
        """For many parameters, only a sampler that keeps the whole matrix needs it symmetric."""
        return matrix if len(matrix) > MANY else symmetric(matrix)

    for turn in range(limit):
        with np.errstate(all="ignore"):
            if len(point) > MANY and (turn or known is None):
                (value,), (gradient,) = density(point := ascend(density, point, matrix))
            if known is None:
                root, signs = whiten(curvature_at(density, point, gradient, matrix))
                matrix, settled = (
                    product(matrix, root),
                    np.abs(np.log((root**2).sum(0))).max() < 0.5,
                )
            else:
                (matrix, signs), settled = _by_hessian(known(point)[1], matrix), True
            step = gradient @ matrix
            gain = float(step @ step)
            if not (np.isfinite(matrix).all() and np.isfinite(gain)):
                break
            if gain < 1e-4 and settled and signs[0] > 0:
                return Mode(point + matrix @ step, finished(matrix), value + gain / 2)
            if signs[0] < 0 and gain < 1:
                step[0] += np.copysign(1, step[0])
            moved = _line_search(density, point, value, matrix @ step, gain)
        if moved is None or moved[1] - value < 1e-7:
            stalls += 1
        # With many parameters each turn is dear, and so small a gain moves none of them far.
        if len(point) > MANY and (moved is None or moved[1] - value < 0.01) and signs[0] > 0:
            stalls += 3
        if stalls > 6:  # Rounding, a kink or the support's edge: this is as near as can be had.
            return Mode(point, finished(matrix), value, found=signs[0] > _MOST_STRETCH**-2)
        if moved is not None:
            point, value, gradient = moved
    return Mode(point, matrix, value, found=False)


def symmetric(matrix: Array) -> Array:
    """The same covariance, with each whitened coordinate as near as can be to one parameter.

    The sampler's diagonal adaptation can then mend a parameter whose posterior is skewed.
    """
    sds = np.linalg.norm(matrix, axis=1, keepdims=True)
    if len(matrix) > MANY:  # The square root of the correlations is faster, if it keeps its digits.
        values, vectors = np.linalg.eigh((scaled := matrix / sds) @ scaled.T)
        if values[0] > 1e-10 * values[-1]:
            return np.asarray(sds * (vectors * np.sqrt(values)) @ vectors.T)
    left, _, right = np.linalg.svd(matrix / sds)
    return np.asarray(matrix @ right.T @ left.T)


def finite_start(density: Density, start: Array, scale: Array, rng: Generator) -> Array | None:
    """The start if the density is finite there, or else a random point near it where it is."""
    for reach in (0.0, *np.geomspace(0.1, 30, 40)):
        points = start + reach * scale * rng.uniform(-1, 1, (1 if reach == 0 else 25, len(start)))
        values, _ = density(points)
        if np.isfinite(values).any():
            return np.asarray(points[np.argmax(values)])
    return None


def climb(
    density: Density, point: Array, matrix: Array, known: Sequence[Mode] = (), least: float = 1e-3
) -> Array | None:
    """Cheap quasi-Newton steps (BFGS) uphill. None if they lead to a mode already known."""
    (value,), (gradient,) = density(point)
    inverse = matrix @ matrix.T
    for _ in range(300 if np.isfinite(value) else 0):
        step = inverse @ gradient
        slope = float(gradient @ step)
        if not slope > least or not (moved := _line_search(density, point, value, step, slope)):
            break
        change, turn = moved[0] - point, gradient - moved[2]
        point, value, gradient = moved
        if any(mode.distance(point) < 1 for mode in known):
            return None
        if (bend := change @ turn) > 0:
            image = inverse @ turn
            other = (change * (bend + turn @ image) / (2 * bend) - image) / bend
            inverse += np.c_[change, other] @ np.stack([other, change])
    return point if np.isfinite(value) else None


def search(
    density: Density,
    first: Mode,
    start: Array,
    scale: Array,
    rng: Generator,
    starts: int,
    known: Hessian | None = None,
) -> tuple[list[Mode], list[Mode]]:
    """The modes that dispersed starts find, heaviest first: those of some mass, and the rest."""
    modes, lesser = [first], []
    for i in range(starts):
        centre = start if i % 2 else first.point
        point = centre + scale * rng.uniform(-2, 2, len(start))
        with np.errstate(all="ignore"):
            top = climb(density, point, first.matrix, modes)
        # Only a top that could hold some of the mass is worth the cost of its curvature.
        best = max(mode.value for mode in modes)
        if top is not None and first.found and density(top)[0][0] < best - 10 * len(start) - 30:
            lesser.append(Mode(top, first.matrix, float(density(top)[0][0])))
        elif top is not None:
            mode = newton(density, top, first.matrix if first.found else np.diag(scale), 60, known)
            if mode.found and all(
                min(m.distance(mode.point), mode.distance(m.point)) > 2 for m in modes if m.found
            ):
                modes.append(mode)
    modes = sorted([m for m in modes if m.found] or modes, key=lambda mode: -mode.log_mass)
    masses = np.exp([mode.log_mass - modes[0].log_mass for mode in modes])
    heavy = int(np.sum(~(masses <= _LEAST_MASS * masses.sum())))
    return modes[:heavy], [*modes[heavy:], *lesser]
