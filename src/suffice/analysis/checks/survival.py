"""The Kaplan-Meier curves of a censored response, beside those that the model expects.

The model's curve is made from the hazards of the rows that are still at risk, so censoring may
depend on the predictors. With H(t) = -log P(Y > t), a row is expected to have had H(min(y, t))
events by t. What it had, less that, has mean 0 and a variance of the number expected.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from suffice.analysis.checks.replicates import Replicates
from suffice.analysis.evaluating.evaluation import RowValues, evaluate
from suffice.collapsing.codes import combine
from suffice.expr.arrays import Array
from suffice.expr.nodes import ROWS, Data, const, walk
from suffice.families.censored import INTERVAL, LEFT, NONE, RIGHT, Censored
from suffice.families.distribution import Distribution
from suffice.families.truncation import Truncated, log_tail
from suffice.model.model import Observation

_SHARES = np.arange(1, 25) / 24.5  # Of the events, that come before each time.
_VALUES, _FEWEST_DRAWS = 2**18, 4  # Rows × draws.
_CERTAIN = 1e6  # A cumulative hazard, in place of infinity.
_LOW, _HIGH = (Data(f"the {end} end of a response", ROWS, "real") for end in ("low", "high"))


@dataclass(frozen=True, slots=True)
class Survival:
    """Of one group. The arrays after the first two run over the `times`."""

    steps: tuple[Array, Array]  # Where the Kaplan-Meier curve falls, and to what.
    last: float  # The latest time at which a row is at risk.
    times: Array
    observed: Array  # Missing once no row is at risk, as the next two are.
    expected: Array
    sd: Array  # Of -log(observed), if the model is right.
    events: Array
    expected_events: Array
    events_variance: Array


@dataclass(frozen=True, slots=True)
class _Spans:
    """Each row's response lies above `low`, and up to `high`. Under a density they are equal."""

    low: Array
    high: Array  # Infinite if it is censored on the right.
    is_vague: Array  # It is censored on the left or in an interval.
    entry: Array  # A truncated row is at risk only from here.

    @classmethod
    def of(cls, law: Censored, y: Array, block: RowValues) -> "_Spans":
        code, start = block.value(law.code), law.bounds()[0]
        low = np.where(code == LEFT, -np.inf, y - law.spacing * (code == NONE))
        high = np.where(code == RIGHT, np.inf, y)
        if law.end is not None:
            high = np.where(code == INTERVAL, block.value(law.end), high)
        if law.inner.has_point_mass and not law.discrete:  # At zero.
            zero = (code == NONE) & (y == 0)
            low, high = np.where(zero, -np.inf, low), np.where(zero, np.finfo(float).tiny, high)
        entry = block.value(const(-np.inf) if start.varies else start)
        if not law.discrete:  # A row that enters at a time was not at risk of that time's events.
            entry = np.where(entry < high, np.nextafter(entry, np.inf), entry)
        return cls(low, high, np.isin(code, (LEFT, INTERVAL)) & (high < np.inf), entry)

    @property
    def exit(self) -> Array:
        return np.where(self.high < np.inf, self.high, self.low)


def _times(spans: _Spans, weights: Array) -> Array:
    """Round numbers that share out the events, and that avoid the ties of a rounded response."""
    exits, ended = spans.exit, spans.high < np.inf
    own = weights * ended if ended.any() and not spans.is_vague.any() else weights
    times = np.unique(np.quantile(exits, _SHARES, weights=own, method="inverted_cdf"))
    exact = spans.low == spans.high
    if not exact.any() and len(np.unique(exits)) < len(exits) / 2:  # Counts, or visits.
        return times
    if len(times) > 1:
        places = 1 - np.floor(np.log10(np.gradient(times)))
        times = np.array([round(t, int(p)) for t, p in zip(times.tolist(), places, strict=True)])
    if not exact.any():
        return np.unique(times)
    seen, rounding = np.unique(exits[exact]), 1e-12 * np.abs(times)
    first, after = (np.searchsorted(seen, times + side * rounding, "right") for side in (-1, 1))
    tied = (first < after) | np.isin(times, seen)
    return np.unique(np.where(tied, (times + seen[np.minimum(after, len(seen) - 1)]) / 2, times))


def _accrued(hazard: Array, low: Array, high: Array, ended: Array) -> tuple[Array, Array]:
    """Each row's events by a time, and its expected events, from H there and at its span's ends.

    Inside its span, H(y) follows a unit exponential that is cut off at the end.
    """
    inside, mass = np.clip(hazard, low, high) - low, -np.expm1(low - high)
    spread = ended & (mass > 1e-8)
    share = -np.expm1(-inside) / mass
    stay = share - (1 - mass) * inside / mass
    return np.where(spread, share, 0), np.minimum(hazard, low) + np.where(spread, stay, 0)


def _by_row(
    sample: Replicates, law: Distribution, spans: _Spans, times: Array
) -> tuple[Array, Array, Array]:
    """times × rows: the events so far, those expected, and how far each row was at risk.

    The last is the events expected of it in a step, over its chance of one from the step's start.
    """
    block = sample.block
    draws = sample.draws.thinned(max(_VALUES // block.size, _FEWEST_DRAWS))

    def hazards(of: Distribution, at: Sequence[Data | float], rows: RowValues) -> list[Array]:
        found = evaluate([-log_tail(of, const(t), upper=True) for t in at], rows, draws)
        return [np.nan_to_num(own, nan=_CERTAIN, posinf=_CERTAIN) for own in found]

    ends = RowValues({**block.known, _LOW: spans.low, _HIGH: spans.exit}, block.size)
    low, high = hazards(law, [_LOW, _HIGH], ends)
    read = (node for node in walk(law.arguments(), block.known.__contains__) if node in block.known)
    codes = (np.unique(block.known[node], return_inverse=True)[1] for node in read)
    first, alike = combine(codes, block.size)
    found, before, so_far = np.zeros((3, len(times), block.size)), np.zeros(1), np.zeros(1)
    own = from_start = hazards(law, times.tolist(), block.take(first))
    if isinstance(law, Truncated) and (spans.entry != spans.entry[0]).any():
        earliest = replace(law, low=const(spans.entry.min()))
        from_start = hazards(earliest, times.tolist(), block.take(first))
    for k, whole in enumerate(from_start):
        hazard = own[k][:, alike]
        share, expected = _accrued(hazard, low, np.maximum(high, low), spans.high < np.inf)
        chance = -np.expm1(before - whole)[:, alike]
        found[0, k] = np.where(spans.high <= times[k], 1, share.mean(axis=0))
        found[1, k] = expected.mean(axis=0)
        found[2, k] = np.mean((expected - so_far) / np.where(chance > 0, chance, np.inf), axis=0)
        before, so_far = whole, expected
    return found[0], found[1], found[2]


def _kaplan_meier(
    exits: Array, ended: Array, weights: Array, entries: Array, entered: Array
) -> tuple[Array, Array]:
    """`entered` is the weight that joins at each of the `entries`."""
    times, which = np.unique(exits, return_inverse=True)
    events, leaving = np.bincount(which, weights * ended), np.bincount(which, weights)
    order = np.argsort(entries)
    late = np.r_[np.cumsum(entered[order][::-1])[::-1], 0]
    at_risk = np.cumsum(leaving[::-1])[::-1] - late[np.searchsorted(entries[order], times, "right")]
    falls = events > 0
    return times[falls], np.cumprod(1 - events[falls] / np.maximum(at_risk, events)[falls])


def _steps(
    spans: _Spans, rows: Array, weights: Array, times: Array, events: Array
) -> tuple[Array, Array]:
    """A vague row's event is shared out over its span, as the model would have it."""
    vague, own = rows[spans.is_vague[rows]], weights[rows]
    early = np.diff(events[:, vague], axis=0, prepend=0) * weights[vague]
    early *= times[:, None] < spans.high[vague]
    rest = own.copy()
    rest[spans.is_vague[rows]] -= early.sum(axis=0)
    middles = np.r_[times[0], (times[1:] + times[:-1]) / 2]
    return _kaplan_meier(
        np.r_[spans.exit[rows], middles],
        np.r_[spans.high[rows] < np.inf, np.ones(len(times))],
        np.r_[rest.clip(min=0), early.sum(axis=1)],
        spans.entry[rows],
        own,
    )


def survival(sample: Replicates, observed: Observation, groups: Sequence[Array]) -> list[Survival]:
    """Each group is some of the sample's rows."""
    law, weights = observed.distribution, sample.weights
    assert isinstance(law, Censored)
    spans = _Spans.of(law, sample.block.value(observed.y), sample.block)
    times = _times(spans, weights)
    with np.errstate(all="ignore"):
        events, expected, at_risk = _by_row(sample, law.inner, spans, times)
    exits = spans.exit

    def of_group(rows: Array) -> Survival:
        own, due = weights[rows], expected[:, rows]
        variance = due @ (own * sample.units[rows] + sample.sampling_variances[rows])
        size, last = at_risk[:, rows] @ own, exits[rows].max(initial=-np.inf)
        size[size <= 0] = np.inf
        staying = (1 - np.diff(due @ own, prepend=0) / size).clip(min=1e-300)
        sd = np.sqrt(np.cumsum(np.diff(variance, prepend=0).clip(min=0) / (size**2 * staying)))
        steps = _steps(spans, rows, weights, times, events)
        seen = np.r_[1, steps[1]][np.searchsorted(steps[0], times, "right")]
        curves = np.where((times <= last) | (seen == 0), [seen, np.cumprod(staying), sd], np.nan)
        return Survival(
            steps, last, times, curves[0], curves[1], curves[2],
            events[:, rows] @ own, due @ own, variance,
        )  # fmt: skip

    with np.errstate(all="ignore"):
        return list(map(of_group, groups))
