"""How finely to group the rows, and which of them to keep exact, at each level of refinement."""

import math
from statistics import NormalDist

import numpy as np

from suffice.expr import functions as f
from suffice.expr.arrays import Array
from suffice.expr.nodes import FALSE, ONE, ZERO, Expr
from suffice.surrogate.expansion import Fineness, Point
from suffice.surrogate.frame import Frame, Rows

_MOST_BINS = 48
_MOST_SLOTS = 2_000_000  # Strata times bins, most of which may be empty.


def _edges(values: Array, bins: int) -> Array:
    """Evenly spaced in normal scores, since the tails are where a likelihood bends."""
    if len(distinct := np.unique(values)) <= bins:
        return distinct[:-1]
    reach = math.sqrt(2 * math.log(bins)) * (1 - 2 / bins) * 1.2
    shares = [NormalDist().cdf(z) for z in np.linspace(-reach, reach, bins - 1)]
    return np.unique(np.quantile(values, shares, method="lower"))


def bins_of(frame: Frame, fineness: Fineness, pilot: Rows, point: Point) -> tuple[Expr, int]:
    """Each row's bin within its stratum, and how many there can be."""
    axes = [within for within in frame.within.values() if within is not ZERO]
    axes += [x for x in frame.bending if x not in frame.keyed]
    if fineness.grid:
        single = len(frame.terms) == 1  # Then the predictor already splits by that term.
        axes += [x for x in (*frame.responses, *frame.terms * (not single)) if x not in frame.keyed]
    least, most = fineness.bins
    budget = min(
        max(fineness.cells // frame.strata, least), most ** (1 if fineness.grid else len(axes))
    )
    budget = min(budget, max(_MOST_SLOTS // frame.strata, 2))
    values, counts = frame.evaluate(axes, pilot, point), [1] * len(axes)
    limits = [min(len(np.unique(v)), _MOST_BINS) for v in values]
    for size in range(2, _MOST_BINS + 1):
        for k in range(len(axes)):
            if size <= limits[k] and math.prod(counts) // counts[k] * size <= budget:
                counts[k] = size
    binning, bins = ZERO, 1
    for axis, own, count in zip(axes, values, counts, strict=True):
        edges = _edges(own, count).tolist() if count > 1 else []
        binning += bins * f.add_all(axis > edge for edge in edges)
        bins *= len(edges) + 1
    return binning, bins


def outliers(frame: Frame, fineness: Fineness, pilot: Rows, sds: Point) -> Expr:
    """The rows of high leverage, which no quadratic could stand in for."""
    slope_sds: dict[Expr, float] = {}
    for c in frame.coordinates:
        if c.term is not ONE and (sd := float(sds[c.node].max())) > 0:
            slope_sds[c.term] = max(slope_sds.get(c.term, 0), sd)
    if not slope_sds:
        return FALSE
    scores = np.max([np.abs(pilot[term]) * sd for term, sd in slope_sds.items()], axis=0)
    share = min(fineness.exact_rows / frame.layout.cells.rows / 2, 1)
    limit = max(fineness.leverage, float(np.quantile(scores, 1 - share)))
    return f.any_of(f.absolute(term) > limit / sd for term, sd in slope_sds.items())
