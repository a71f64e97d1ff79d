"""Factor a Gaussian approximation into a chain of blocks, each given those before it.

The blocks run: hyperparameters, groupings of few levels, fixed effects, groupings of many levels.
Few levels come before the fixed effects because their sd is uncertain and the intercept's spread
follows it; many levels come after, because each can then be handled alone.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from suffice.collapsing.matrix import inverse_cholesky
from suffice.expr.arrays import Array
from suffice.inference.mode import MANY, definite

type Matrix = Any  # Dense, or a SciPy sparse array.

_PINNED = 30  # The precision of an effect, over that of its prior.
_MOST_FILL = 20_000_000


@dataclass(frozen=True, slots=True)
class Partition:
    """A span of the parameters. For effects, the components lie one after another."""

    span: slice
    factor: Array | None = None  # levels × k × k, of the effects' prior covariance.
    sparse: bool = False  # Too many levels to rotate, or a prior that does not allow it.
    alike: bool = True  # The levels have one normal prior, which a rotation leaves as it is.


@dataclass(frozen=True, slots=True)
class Fixed:
    """The change in the fixed effects is step - slopes @ (earlier changes) + root @ z."""

    step: Array
    slopes: Array
    root: Array


@dataclass(frozen=True, slots=True)
class Ridge:
    """Crossed groupings can trade their means, which no level's own information shows."""

    direction: Array  # k × levels: a shift of every level, as a unit vector in z.
    stretch: float
    variance: float  # What the mean has beyond the levels' own.


@dataclass(frozen=True, slots=True)
class Varying:
    """What the data say of each level: precision `information`, and pull - coupling @ changes."""

    information: Array  # levels × k × k
    pull: Array  # k × levels
    coupling: Matrix
    basis: Array | None = None  # If set, a "level" is a column of this.
    ridge: Ridge | None = None
    rotated: bool = True  # If not, the basis is a triangle with a unit diagonal.


def _inverse_root(matrix: Array) -> Array:
    diagonal = np.abs(matrix.diagonal())
    scales = 1 / np.sqrt(diagonal.clip(min=1e-300))
    scaled = matrix * scales * scales[:, None]
    if len(scaled) > MANY and (root := inverse_cholesky(scaled, 1e-13)) is not None:
        return np.asarray(scales[:, None] * root)
    values, vectors = np.linalg.eigh(scaled)
    roots = np.sqrt(np.abs(values).clip(min=1e-15))
    return np.asarray(scales[:, None] * (vectors / roots) @ vectors.T)


def _by_level(matrix: Matrix, levels: int) -> Array:
    parts = range(0, matrix.shape[0], levels)
    blocks = [[matrix[a : a + levels, b : b + levels].diagonal() for b in parts] for a in parts]
    return np.array(blocks).transpose(2, 0, 1)


def _lumped(matrix: Matrix, levels: int) -> Array:
    """Where rows read several levels, each takes on what it shares with the others.

    Its own information alone would leave a shift of them all far too wide.
    """
    own, parts = _by_level(matrix, levels), range(0, matrix.shape[0], levels)
    if matrix[:levels, :levels].sum() < 1.01 * abs(own[:, 0, 0].sum()):
        return own
    sums = [[matrix[a : a + levels, b : b + levels].sum(axis=1) for b in parts] for a in parts]
    return np.asarray(np.transpose(sums, (2, 0, 1)) + np.transpose(sums, (2, 1, 0))) / 2


def _block_diagonal(blocks: Array) -> Matrix:
    level, a, b = np.indices(blocks.shape).reshape(3, -1)
    return sparse.csr_array((blocks.ravel(), (a * len(blocks) + level, b * len(blocks) + level)))


def _prior_precision(factor: Array) -> Array:
    inverse = 1 / factor if factor.shape[-1] == 1 else np.linalg.inv(factor)
    return np.asarray(inverse.transpose(0, 2, 1) @ inverse)


def _in_turn(own: Array, precision: Array, centre: Array, slopes: Array) -> Varying:
    """Where scales differ and move apart, no rotation serves. So each effect that the data pin down
    takes up what it can of those that they inform less. The others must be free to shrink."""
    rest = own + np.diag(precision.ravel() + 1e-12 * own.diagonal())
    root, left = np.zeros_like(own), np.ones(len(own), dtype=bool)
    while (pinned := left * rest.diagonal() / precision.ravel()).max() > _PINNED:
        k = int(pinned.argmax())
        root[:, k] = left * rest[:, k] / np.sqrt(rest[k, k])
        rest, left[k] = rest - np.outer(root[:, k], root[:, k]), False
    root[left, left] = np.sqrt(rest[left, left])
    pivots = root.diagonal()
    scale, information = pivots[:, None] * root.T, np.abs(pivots[:, None, None] ** 2 - precision)
    basis = np.linalg.inv(root.T / pivots[:, None])
    return Varying(information, (scale @ centre)[None], scale @ slopes, basis, rotated=False)


class Elimination:
    """Integrate the blocks out from the last to the first. `gain` is Newton's decrement."""

    def __init__(
        self, blocks: list[Partition], x: Array, gradient: Array, information: Matrix
    ) -> None:
        self._large = [block for block in blocks if block.sparse]
        information = sparse.csr_array(information) if self._large else information
        self._x, self._gradient, self._information, self.gain = x, gradient.copy(), information, 0.0
        self._shared = min((block.span.start for block in self._large), default=len(x))
        # The information about shifting all of a block's first component at once.
        self._along = {
            b.span.start: float(information[_first(b), _first(b)].sum()) for b in self._large
        }
        found: list[Fixed | Varying] = []
        for block in reversed(blocks):
            if not block.sparse and sparse.issparse(self._information):
                self._information = self._information.toarray()
            handle = (
                self._many if block.sparse else self._fixed if block.factor is None else self._few
            )
            found.append(handle(block))
        self.conditionals = found[::-1]

    def _remove(self, span: slice, root: Array, pull: Array) -> tuple[Array, Array]:
        """Take out a dense block, and give its Newton step and its slopes on the earlier ones."""
        coupling, pull = root.T @ self._information[span, : span.start], root.T @ pull
        self._information = self._information[: span.start, : span.start] - coupling.T @ coupling
        self._gradient[: span.start] -= coupling.T @ pull
        self.gain += float(pull @ pull)
        return root @ pull, root @ coupling

    def _fixed(self, block: Partition) -> Fixed:
        root = _inverse_root(self._information[block.span, block.span])
        return Fixed(*self._remove(block.span, root, self._gradient[block.span]), root)

    def _few(self, block: Partition) -> Varying:
        """In the eigenvectors of the information, each ridge is a level that has none."""
        assert block.factor is not None
        span, (levels, k, _) = block.span, block.factor.shape
        precision, effects = _prior_precision(block.factor), self._x[span]
        prior, own = _block_diagonal(precision).toarray(), definite(self._information[span, span])
        step, slopes = self._remove(
            span, _inverse_root(own + prior), self._gradient[span] - prior @ effects
        )
        if not block.alike:
            return _in_turn(own, precision, effects + step, slopes)
        parts = own.reshape(k, levels, k, levels)
        basis = np.linalg.eigh(sum(parts[a, :, a] / precision[0, a, a] / 4**a for a in range(k)))[1]
        turn = np.kron(np.eye(k), basis)
        information = definite(_by_level(turn.T @ own @ turn, levels))
        scale = _block_diagonal(information + precision) @ turn.T
        return Varying(
            information, (scale @ (effects + step)).reshape(k, levels), scale @ slopes, basis
        )

    def _many(self, block: Partition) -> Varying:
        assert block.factor is not None
        span, (levels, k, _) = block.span, block.factor.shape
        precision, effects = _prior_precision(block.factor), self._x[span]
        information = definite(_lumped(self._information[span, span], levels))
        total = information + precision
        inverse = _block_diagonal(1 / total if k == 1 else np.linalg.inv(total))
        ridge = self._ridge(block, total, precision)
        ones = np.repeat(np.eye(k)[0], levels) * np.sqrt(ridge.variance if ridge else 0)
        pull = self._gradient[span] - _block_diagonal(precision) @ effects
        step = inverse @ pull + ones * (ones @ pull)
        coupling = self._information[span, : span.start]
        self.gain += float(pull @ step)
        self._gradient[: span.start] -= coupling.T @ step
        self._large.pop()
        self._information = self._information[: span.start, : span.start] - self._explained(
            coupling, inverse, ones
        )
        pull = _block_diagonal(total) @ (effects + step)
        return Varying(information, pull.reshape(k, levels), coupling, ridge=ridge)

    def _ridge(self, block: Partition, total: Array, precision: Array) -> Ridge | None:
        assert block.factor is not None
        apart = float(total[:, 0, 0].sum())
        together = max(self._along[block.span.start], 0) + float(precision[:, 0, 0].sum())
        if apart < 1.5 * together:
            return None
        factor = block.factor
        root = np.linalg.cholesky(factor.transpose(0, 2, 1) @ total @ factor)
        direction = (root.transpose(0, 2, 1) @ np.linalg.inv(factor))[:, :, 0].T
        return Ridge(
            direction / np.linalg.norm(direction),
            np.sqrt(apart / together),
            1 / together - 1 / apart,
        )

    def _explained(self, coupling: Matrix, inverse: Matrix, ones: Array) -> Matrix:
        """coupling.T @ (inverse + ones ones.T) @ coupling, less its parts dense in levels."""
        shared, slopes, through = self._shared, inverse @ coupling, coupling.T @ ones
        top = coupling[:, :shared].T @ slopes
        if through.any():
            top = top + sparse.csr_array(np.outer(through[:shared], through))
        grid = [[top[:, :shared], *(top[:, b.span] for b in self._large)]]
        for block in self._large:
            moved = coupling[:, _first(block)].sum(axis=1)
            self._along[block.span.start] -= float(moved @ (inverse @ moved) + (moved @ ones) ** 2)
            cells = [
                self._between(block, other, coupling[:, block.span], slopes[:, other.span])
                for other in self._large
            ]
            grid.append([top[:, block.span].T, *cells])
        return sparse.block_array(grid, format="csr")

    def _between(self, block: Partition, other: Partition, left: Matrix, right: Matrix) -> Matrix:
        assert block.factor is not None
        if block is not other:
            cheap = np.diff(left.indptr).astype(float) @ np.diff(right.indptr) <= _MOST_FILL
            return left.T @ right if cheap else sparse.csr_array((left.shape[1], right.shape[1]))
        parts = [
            slice(a, a + len(block.factor)) for a in range(0, left.shape[1], len(block.factor))
        ]
        sums = [[left[:, a].multiply(right[:, b]).sum(axis=0) for b in parts] for a in parts]
        return _block_diagonal(np.array(sums).transpose(2, 0, 1))


def _first(block: Partition) -> slice:
    assert block.factor is not None
    return slice(block.span.start, block.span.start + len(block.factor))
