"""Rough CPU-seconds for each way to fit a model. Only their ratios matter.

The constants were fitted by eye to benchmarks/random_models.py.
"""

_GRADIENTS = 20_000  # For a posterior close to normal.
SET_UP_FOR_GROUPS = 6.0  # Below this, NUTS over every level is as quick, and mixes better.
PATIENCE = 200.0  # For NUTS, where blocks have not converged.
ROW_IN_CELLS = 12  # To integrate a gaussian's row costs as much as so many cells × coefficients.


def exact(cells: float, terms: int) -> float:
    return _GRADIENTS * cells * (3 + 0.5 * terms) * 1e-9


def _checked(width: float) -> float:
    """The draws of a certificate."""
    return 64 + min(2 * width, 400)


def by_strata(rows: float, strata: float, terms: int, width: float) -> float:
    """Each pair of terms is a sum of its own, to compile and then to add up in each pass.

    A gradient also gathers each stratum's coordinates, and scores its quadratic.
    """
    cells = strata * min(max(4_000 / max(strata, 1), 2), 8)
    passes = rows * (400 + 8 * terms**2 + _checked(width) * (3 + terms / 2)) * 1e-9
    return 0.3 + 0.006 * terms**2 + passes + 3 * exact(cells, 2 * terms) + _dense(width)


def _dense(width: float) -> float:
    """A gradient takes three dense products, and a search for the mode a few factorisations."""
    return _GRADIENTS * width**2 * 0.3e-9 + width**3 * 3e-9


def keyless(rows: float, width: float, terms: int) -> float:
    passes = rows * (1_000 + 25 * terms + _checked(width) * (4 + terms / 20)) * 1e-9
    return 0.3 + passes + _dense(width)


def by_levels(cells: float) -> float:
    """NUTS over every level of a large grouping."""
    return 12 * exact(cells, 12)
