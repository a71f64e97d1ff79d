"""A baseline hazard: its intervals, and the random walk that smooths it.

Knots lie at quantiles of the event times, closer at both ends, where a hazard changes most for each
event. What is left of the coefficients' bias then falls as the square of their number.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from suffice.errors import DataError
from suffice.expr import functions as f
from suffice.expr.nodes import Expr, Gather, Param, Scatter
from suffice.expr.text import number
from suffice.families.cox import Baseline
from suffice.families.domains import POSITIVE
from suffice.formulas.priors.defaults import Defaults, Side, sd_prior
from suffice.formulas.priors.lowering import Lowering
from suffice.formulas.priors.structured import structured
from suffice.model.markov import Structure, random_walk
from suffice.model.plates import Plate
from suffice.model.schema import Summaries
from suffice.model.sites import Variable

MAX_INTERVALS = 200
_MOST_CHOSEN = 60
_MOST_HAZARDS = 2_000  # Over all the strata.
_MANY_TIMES = 2_000  # With more distinct ones, ties change nothing.


def step_of(rows: Summaries, time: Expr) -> float:
    """What all the times are multiples of, or else 0."""
    times = np.array(rows.distinct(time, _MANY_TIMES), dtype=float)
    times = times[(times > 0) & np.isfinite(times)]
    if not 0 < len(times) < _MANY_TIMES:
        return 0.0
    for rough in np.diff(times, prepend=0).min(), 1.0:
        counts = np.rint(times / rough)
        step = float(f"{times[-1] / max(counts[-1], 1):.12g}")
        if counts[-1] < 1e6 and np.abs(times / step - counts).max() < 1e-3:
            return step
    return 0.0


def intervals_for(rows: Summaries, event: Expr, strata: Expr | None) -> int:
    (events,) = rows.sums([event])
    count = 1 if strata is None else len(rows.distinct(strata, _MOST_HAZARDS))
    wanted = min(1.2 * math.cbrt(events / count), _MOST_CHOSEN, 400 / count)
    return max(round(wanted), 3) if events else 0


def cuts_at(rows: Summaries, times: Expr, shares: Sequence[float], step: float) -> list[float]:
    """Round numbers near these quantiles of the event times, and below the last."""
    *cuts, last = rows.quantiles(times, [*shares, 1])
    gaps = np.diff([0, *cuts, last])
    units = 10 ** np.floor(np.log10(np.minimum(gaps[:-1], gaps[1:]).clip(min=1e-9 * abs(last)) / 4))
    units = np.full(len(cuts), step) if step else units
    rounded = {float(f"{x:.12g}") for x in np.rint(cuts / units) * units}
    return sorted(x for x in rounded if 0 < x < last - step / 2)


def spans(cuts: Sequence[float]) -> list[str]:
    ends = ["0", *map(number, cuts), "Inf"]
    return [f"{low} to {high}" for low, high in pairwise(ends)]


@dataclass(frozen=True, eq=False)
class SmoothedBaseline:
    """Each stratum's log hazards are a random walk about 0, and all share one sd."""

    side: Side
    baseline: Baseline
    strata: Plate | None

    def declare(self, lowering: Lowering) -> None:
        own, bindings, name = self.baseline, lowering.bindings, self.side.prefixed("bhaz")
        levels = (
            [(x,) for x in lowering.levels.coordinates(self.strata)[0]] if self.strata else [()]
        )
        indices = [", ".join((*at, span)) for at in levels for span in spans(own.knots)]
        if len(indices) > _MOST_HAZARDS:
            raise DataError(
                f"{len(levels):,} strata would need {len(indices):,} baseline hazards; the limit "
                f"is {_MOST_HAZARDS:,}. Lower df in bhaz(), or give them a frailty, as in (1 | g)."
            )
        bindings.sizes[own.log_hazards.plate] = len(indices)
        bindings.sizes[own.log_wholes.plate] = len(levels) * len(own.periods)
        sd = lowering.scalar(f"{name}_sigma", (), POSITIVE)
        lowering.variables.append(variable := Variable(own.log_hazards, name, indices))
        lowering.terms[self] = sd, variable.labels, len(levels)
        self._accumulate(lowering, len(levels))

    def _accumulate(self, lowering: Lowering, strata: int) -> None:
        own, bindings = self.baseline, lowering.bindings
        starts, plate = np.array([0, *own.knots]), own.log_hazards.plate
        size, firsts = len(starts), np.arange(strata)[:, None]
        period = np.searchsorted(own.periods, np.arange(size), "right") - 1
        hazards = f.exp(own.log_hazards)
        meaning = "widths", "Of the baseline's intervals. The last one's is never read."
        widths = np.tile(np.diff(starts, append=starts[-1] + 1), strata)
        accrued = hazards * bindings.data(widths, plate, meaning)
        later, earlier = np.nonzero(np.tril(period[:, None] == period, -1))
        meaning = "halves", "From each interval's start to its middle."
        reaches: Expr = bindings.data(np.tile(own.middles - starts, strata), plate, meaning)
        if len(later):
            pairs = bindings.plate("pairs", strata * len(later))
            into, read = (
                bindings.data((size * firsts + x).ravel(), pairs) for x in (later, earlier)
            )
            reaches += Scatter(Gather(accrued, read), into, str(plate)) / hazards
        lowering.derived[own.log_reaches] = f.log(reaches)
        if len(own.periods) > 1:
            places = bindings.data((len(own.periods) * firsts + period).ravel(), plate)
            wholes = Scatter(accrued, places, str(own.log_wholes.plate))
            lowering.derived[own.log_wholes] = f.log(wholes)

    def complete(self, lowering: Lowering, defaults: Defaults) -> None:
        from scipy import sparse

        sd, labels, strata = lowering.terms[self]
        walk = random_walk(size := len(labels) // strata, 1)
        each = (sparse.block_diag([x] * strata, format="csr") for x in (walk.precision, walk.free))
        typical = math.sqrt(max(size / 6, 1))
        lowering.steps += lowering.sites(sd, [sd_prior(1.0)], 0.5 / typical, 1.0)
        structured(lowering, self.baseline.log_hazards, labels, sd, Structure(*each), typical)


def vectors(name: str) -> tuple[Param, Param, Param]:
    """A baseline's, on plates whose sizes wait for the strata."""
    plate = f"intervals of {name}"
    return (
        Param(name, plate),
        Param(f"{name}_reach", plate),
        Param(f"{name}_whole", f"periods of {name}"),
    )
