"""Rough CPU-seconds for each way to fit a model. Only their ratios matter.

The constants were fitted by eye to benchmarks/random_models.py.
"""

_GRADIENTS = 20_000  # For a posterior close to normal.
SET_UP_FOR_GROUPS = 6.0  # Below this, NUTS over every level is as quick, and mixes better.
PATIENCE = 200.0  # For NUTS, where blocks have not converged.
ROW_IN_CELLS = 12  # To integrate a gaussian's row costs as much as so many cells × coefficients.
_CHECKED = 64  # Draws, and two more for each coefficient.


def exact(cells: float, terms: int) -> float:
    return _GRADIENTS * cells * (3 + 0.5 * terms) * 1e-9


def by_strata(rows: float, strata: float, terms: int) -> float:
    """Each pair of terms is a sum of its own, to compile and then to add up in each pass.

    A gradient also gathers each stratum's coordinates, and scores its quadratic.
    """
    cells = strata * min(max(4_000 / max(strata, 1), 2), 8)
    passes = rows * (400 + 8 * terms**2 + (_CHECKED + 2 * terms) * (3 + terms / 2)) * 1e-9
    return 0.3 + 0.006 * terms**2 + passes + 3 * exact(cells, 2 * terms)


def keyless(rows: float, width: float, terms: int) -> float:
    """A gradient takes three dense products, and a search for the mode a few factorisations."""
    passes = rows * (1_000 + 25 * terms + min(_CHECKED + 2 * width, 464) * (4 + terms / 20)) * 1e-9
    return 0.3 + passes + _GRADIENTS * width**2 * 0.3e-9 + width**3 * 3e-9


def by_levels(cells: float) -> float:
    """NUTS over every level of a large grouping."""
    return 12 * exact(cells, 12)
