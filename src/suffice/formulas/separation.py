"""Search a design for coefficients that predict some outcomes exactly."""

import numpy as np

from suffice.expr.arrays import Array
from suffice.formulas.design import Design, inverse_if_sound

_WIDE = 120  # Columns, past which a linear programme takes seconds, and soon minutes.
_NARROW, _NEWTON_STEPS = 20, 15


def separating(design: Design, signs: Array, columns: Array) -> Array | None:
    """Coefficients whose predictor, not 0 throughout, never goes against a cell's sign."""
    sizes = np.where(design.constant, np.abs(design.mean), design.sd)
    columns = columns[sizes[columns] > 0]
    if not signs.any():
        return None
    # With an intercept to hand, centred columns span the same predictors and are better scaled.
    anchored = any(
        t.level and np.isin(range(c.start, c.span.stop), columns).all()
        for t, c in zip(design.blocks, design.columns, strict=True)
    )
    centre = design.centre if anchored else np.zeros(design.width)
    basis = np.eye(design.width)[:, columns] / sizes[columns]
    if (signs == 0).any() and len(columns):
        root = design.triangle(1.0 * (signs == 0), centre)[:, columns] / sizes[columns]
        if inverse_if_sound(root / max(np.linalg.norm(root, axis=0).max(), 1)) is not None:
            return None
        _, values, vectors = np.linalg.svd(root)
        basis = basis @ vectors[np.sum(values > 1e-9 * max(values[0], 1)) :].T
    if not basis.size:
        return None
    if basis.shape[1] > _WIDE:
        direction = _by_newton(design, signs, centre, basis)
    else:
        direction = _by_programming(design, signs, centre, basis, basis.shape[1] <= _NARROW)
    return None if direction is None else direction * sizes


def _pull(design: Design, values: Array, centre: Array) -> Array:
    sums = np.concatenate([c.sums(values * c.mean) for c in design.columns])
    return np.asarray(sums - values.sum() * centre)


def _by_newton(design: Design, signs: Array, centre: Array, basis: Array) -> Array | None:
    """Minimise the sum of w = exp(-margin), whose steps come to follow any separating direction.

    If a step adds m to the margins, the signed rows weighted by w (1 - m) sum to 0. Where all those
    weights are positive, nothing separates (Stiemke's lemma).
    """
    point, margins = np.zeros(design.width), np.zeros(len(signs))
    ridge = 1e-12 * len(signs) * np.eye(basis.shape[1])
    for _ in range(_NEWTON_STEPS):
        weights = np.abs(signs) * np.exp(-margins)
        root = design.triangle(weights, centre) @ basis
        pull = _pull(design, signs * weights, centre)
        step = basis @ np.linalg.solve(root.T @ root + ridge, pull @ basis)
        gains = signs * (design.times(step) - centre @ step)
        if gains.max() < 0.9:
            return None
        if gains.min() > -1e-7:
            return np.asarray(step)
        length = 2 / max(-gains.min(), 2)
        point, margins = point + length * step, margins + length * gains
        if margins.min() >= 0:
            return np.asarray(point)
    return _by_programming(design, signs, centre, basis, patient=True)


def _by_programming(
    design: Design, signs: Array, centre: Array, basis: Array, patient: bool
) -> Array | None:
    """One round usually decides. Rare levels take many, where Newton's method is quicker."""
    from scipy.optimize import linprog

    pull = _pull(design, signs, centre)
    edge = np.flatnonzero(signs)
    active = edge[:: len(edge) // 500 + 1]
    for _ in range(30):  # Add the cells that the last answer got wrong, until there are none.
        rows = signs[active, None] * ((design.rows(active) - centre) @ basis)
        result = linprog(-(pull @ basis) / len(edge), -rows, np.zeros(len(rows)), bounds=(-1, 1))
        if result.x is None or -result.fun * len(edge) < 1e-4:
            return None
        direction = basis @ result.x
        margins = signs * (design.times(direction) - centre @ direction)
        if margins.min() > -1e-7:
            return np.asarray(direction)
        if not patient:
            return _by_newton(design, signs, centre, basis)
        active = np.union1d(active, np.argpartition(margins, min(200, len(margins) - 1))[:200])
    return None
