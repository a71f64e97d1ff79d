"""Compile a posterior in coordinates where it is roughly a standard normal."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.random import Generator

from suffice.collapsing.matrix import rounded
from suffice.compile.kernel import Kernel
from suffice.errors import DataError, listing
from suffice.expr import functions as f
from suffice.expr.arrays import Array, Bindings
from suffice.expr.nodes import Call, Expr, Param
from suffice.expr.rewrites import transform
from suffice.expr.separation import without_constants
from suffice.expr.vectors import with_vectors
from suffice.inference import mode
from suffice.inference.geometry.chained import Chained
from suffice.inference.posterior import Posterior, Unknown
from suffice.threads import product

_CHUNK = 2**20  # Values transformed at one time.
_CHAINED = 120  # Parameters.
_STARTS, _SEARCHED = (4, 16), 5 * 10**8  # The last is starts × parameters × values read.
_STEPS, _LOCAL_STEPS, _DEAR_STEPS = 200, 25, 8
_NEARLY_NORMAL = 0.4  # The mean error of any one slope, whose own size is about 0.8.


@dataclass
class Geometry:
    """`density` is over `params`; `values` gives the posterior's own parameters by those."""

    density: Expr
    dense: Sequence[Param]
    others: Sequence[Param]
    bindings: Bindings
    values: Mapping[Expr, Expr] = field(default_factory=dict)
    modes: list[mode.Mode] = field(default_factory=list)
    rivals: list[mode.Mode] = field(default_factory=list)  # Other modes, of too little mass.

    def __post_init__(self) -> None:
        bindings = self.bindings.copy()
        (density,), dense = with_vectors([without_constants(self.density)], self.dense, bindings)
        self.kernel = Kernel(density, dense, self.others, bindings)

    def evaluate(
        self, exprs: Sequence[Expr], points: Array, given: Mapping[Any, Array] | None = None
    ) -> list[Array]:
        """Expressions of the posterior's parameters, at rows of the kernel's coordinates."""
        kernel, params = self.kernel, [*self.dense, *self.others]
        whitened = kernel.centre + product(points[:, : kernel.dense], kernel.matrix.T)
        ends = list(accumulate(self.bindings.sizes[p.plate] for p in params))
        columns = np.split(np.c_[whitened, points[:, kernel.dense :]], ends[:-1], axis=1)
        known = {**dict(zip(params, columns, strict=True)), **(given or {})}
        return self.bindings.evaluate_all(transform(exprs, self.values.get), known)

    def constrain(self, exprs: Sequence[Expr], points: Array, overwrite: bool) -> Array:
        """`evaluate`, side by side. With `overwrite`, there is only ever one copy of the draws."""
        rows = points.reshape(-1, points.shape[-1])
        sizes = [self.bindings.sizes[expr.plate] for expr in exprs]
        out = (
            rows if overwrite and sum(sizes) == rows.shape[1] else np.empty((len(rows), sum(sizes)))
        )
        step = max(_CHUNK // sum(sizes), 1)
        for chunk in (slice(start, start + step) for start in range(0, len(rows), step)):
            parts = zip(self.evaluate(exprs, rows[chunk]), sizes, strict=True)
            out[chunk] = np.hstack([np.broadcast_to(p, (len(rows[chunk]), n)) for p, n in parts])
        return out.reshape(*points.shape[:-1], -1)

    def constant(self) -> float:
        """What the kernel leaves out of the log density in its own coordinates."""
        origin = np.zeros((1, self.kernel.dim))
        whole = self.evaluate([self.density], origin)[0].item()
        return float(whole - self.kernel(origin)[0][0] + np.linalg.slogdet(self.kernel.matrix)[1])

    def round_whitening(self) -> None:
        """Any matrix near the right one will do."""
        kernel = self.kernel
        z = np.random.default_rng(0).standard_normal(kernel.dense)
        matrix = rounded(
            kernel.matrix, lambda gap: np.abs(np.linalg.solve(kernel.matrix, gap @ z)).max()
        )
        kernel.whiten(kernel.centre, matrix)

    def is_nearly_normal(self) -> bool:
        """Whether, at a standard normal's draws, the gradient is near that normal's own.

        A shift is allowed for, such as that of a scale's mean from its mode.
        """
        z = np.random.default_rng(0).standard_normal((16, self.kernel.dim))
        values, gradients = self.kernel(np.r_[z, -z])
        if len(self.modes) > 1 or not np.isfinite(values).all():
            return False
        errors = gradients + np.r_[z, -z]
        return bool(np.abs(errors - errors.mean(axis=0)).mean(axis=0).max() < _NEARLY_NORMAL)

    def starts(self) -> list[Callable[[int], Array]]:
        """For each mode, a function from a seed to a point a little further out than its draws."""
        kernel = self.kernel

        def near(peak: mode.Mode) -> Callable[[int], Array]:
            def start(seed: int) -> Array:
                rng = np.random.default_rng(seed)
                point = rng.uniform(-2, 2, kernel.dim)
                while True:
                    chosen = point.copy()
                    if peak is not self.modes[0]:
                        moved = peak.point - kernel.centre + peak.matrix @ point[: kernel.dense]
                        chosen[: kernel.dense] = np.linalg.solve(kernel.matrix, moved)
                    if kernel(chosen)[0][0] > floor or not np.abs(point).max() > 1e-6:
                        return chosen
                    point *= rng.uniform(-0.7, 0.7)

            floor = peak.value - 10 * kernel.dim - 20
            return start

        return [near(peak) for peak in self.modes]


def starting(posterior: Posterior, unknowns: Sequence[Unknown]) -> tuple[Array, Array, list[str]]:
    """Their starts, scales and labels, end to end."""
    starts = posterior.start()
    start = np.concatenate([np.zeros(0), *(starts[unknown.node] for unknown in unknowns)])
    scale = np.concatenate([np.zeros(0), *(unknown.scale for unknown in unknowns)])
    return start, scale, [label for unknown in unknowns for label in unknown.labels]


class NoMode(DataError):
    pass


def impossible() -> NoMode:
    return NoMode(
        "the data are impossible at every parameter value tried. Check that the priors' bounds "
        "allow them, and that every rate, scale and probability stays in its range."
    )


def runaway(labels: Sequence[str], distance: Array) -> NoMode:
    far = np.nan_to_num(distance, nan=np.inf)
    names = listing((labels[k] for k in np.flatnonzero(far >= 0.3 * far.max()).tolist()), 5)
    return NoMode(
        f"the posterior has no mode: it keeps rising as {names} runs to its limit. The data leave "
        "no variance for it, or do not bound it. Give it a tighter prior, or simplify the model."
    )


def without_kink(node: Expr) -> Expr | None:
    """A rule that rounds a kink off over its width."""
    match node:
        case Call("kink", (x, width)):
            return f.sqrt(x * x + width * width)
    return None


def flat_geometry(posterior: Posterior, rng: Generator) -> Geometry:
    """With no group effects: whitened by the curvature at the heaviest mode."""
    geometry = Geometry(
        posterior.log_density, [u.node for u in posterior.unknowns], [], posterior.bindings
    )
    kernel, (start, scale, labels) = geometry.kernel, starting(posterior, posterior.unknowns)
    chained = posterior.outer and len(start) > _CHAINED
    known = Chained(posterior, geometry.dense) if chained else None
    if not known and len(start) > mode.MANY:  # Differences across kinks would never settle.
        (smooth,) = transform([geometry.density], without_kink)
        if smooth is not geometry.density:
            kernel = Geometry(smooth, [], geometry.dense, geometry.bindings).kernel
    if (begin := mode.finite_start(kernel, start, scale, rng)) is None:
        raise impossible()
    guess = np.diag(0.1 * scale) if posterior.whitening is None else posterior.whitening
    local = posterior.unimodal and posterior.outer  # A surrogate that holds only near its point.
    steps = _STEPS if not local else _LOCAL_STEPS if len(start) <= mode.MANY else _DEAR_STEPS
    modes = [mode.newton(kernel, begin, guess, steps, known)]
    if not (posterior.unimodal and (local or posterior.resumed or modes[0].found)):
        starts = int(np.clip(_SEARCHED // (kernel.reads * len(start)), *_STARTS))
        modes, geometry.rivals = mode.search(kernel, modes[0], begin, scale, rng, starts, known)
    if not modes[0].found:
        distance = np.abs(modes[0].point - begin) / scale
        if not distance.max() < 15:
            raise runaway(labels, distance)
        # A peak on the edge of the support has no curvature to go by, but can still be sampled.
        modes = [mode.Mode(modes[0].point, np.diag(0.1 * scale), modes[0].value, found=False)]
    geometry.modes = modes
    geometry.kernel.whiten(modes[0].point, modes[0].matrix)
    return geometry


def nearby_geometry(posterior: Posterior, whitening: Array) -> Geometry:
    """For a posterior much like one that this matrix whitened. Only its mode is found again."""
    geometry = Geometry(
        posterior.log_density, [u.node for u in posterior.unknowns], [], posterior.bindings
    )
    with np.errstate(all="ignore"):
        point = mode.ascend(geometry.kernel, starting(posterior, posterior.unknowns)[0], whitening)
    geometry.modes = [mode.Mode(point, whitening, geometry.kernel(point)[0][0])]
    geometry.kernel.whiten(point, whitening)
    return geometry
