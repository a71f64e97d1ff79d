"""Whether a contrast differs by a column that the model does not read, and so cannot allow for.

The rows are summed by that column and by the one that is set, in the contrast's own scan. In each
such cell, Σz / Σx is how far the rows are from the fit: for a ratio z is y and x its fitted mean,
and for a difference z is the residual and x is 1. If the model's effect holds everywhere, then two
cells of one group are as far apart as the same two cells of all the rows.
"""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from suffice.analysis.estimates import residuals as r
from suffice.analysis.estimates.counterfactuals import Setting, typed
from suffice.analysis.estimates.residuals import ResidualSums, SummingReader
from suffice.analysis.evaluating import responses
from suffice.analysis.rows.batches import distinct
from suffice.analysis.rows.grouping import Grouping, model_factors
from suffice.analysis.rows.reading import Reader
from suffice.collapsing.query import Query, numbers
from suffice.errors import DataError, ModelError, SufficeWarning, listing
from suffice.expr import functions as f
from suffice.expr.arrays import Array
from suffice.expr.nodes import Expr, columns_of
from suffice.families.dispersion import what_rows_show
from suffice.model.model import Observation
from suffice.model.plates import Factor, level_label

_FALSE_ALARMS = 1e-4  # Low, since rows that repeat a user make any difference look surer.
_FEWEST_ROWS = 20
_SHARE_OF_EFFECT, _SHARE_OF_MEAN = 0.1, 0.005  # A difference under either does not matter.
_HEAD = 65_536


def _misfit(sums: Array, is_ratio: bool) -> tuple[Array, Array, Array]:
    """Σx, Σz / Σx, and the sum of the squares of z less that many times x."""
    size = sums[r.M] if is_ratio else sums[r.WEIGHT]
    level = (sums[r.Y] if is_ratio else sums[r.Y] - sums[r.M]) / size
    a, b = (level, 0) if is_ratio else (1, level)  # What is left is y - a m - b.
    squares = sums[r.YY] - 2 * a * sums[r.YM] + a * a * sums[r.MM]
    squares += b * (b * sums[r.ONES] - 2 * (sums[r.ONE_Y] - a * sums[r.ONE_M]))
    return size, level, np.maximum(squares, 1e-13 * sums[r.YY])


def _gaps(one: Array, other: Array, is_ratio: bool) -> tuple[Array, Array]:
    """By group: how far the rows' effect is from the model's, and the sd of that."""
    (n, a, own), (m, b, others), (both, level, pooled) = (
        _misfit(sums, is_ratio) for sums in (one, other, one + other)
    )
    overall = [_misfit(sums.sum(axis=1), is_ratio)[1] for sums in (one, other)]
    # The first fails with few events, and the second with unequal variances.
    variance = np.maximum(own / n**2 + others / m**2, np.abs(pooled / both * (1 / n + 1 / m)))
    # A group that has met no rare or large value yet is no steadier than the other groups.
    usual = np.nansum(pooled) / np.abs(both).sum()
    variance = np.maximum(variance, usual * np.abs(1 / n + 1 / m))
    if is_ratio:
        return (a / overall[0] - b / overall[1]) / level, np.sqrt(variance) / np.abs(level)
    return (a - overall[0]) - (b - overall[1]), np.sqrt(variance)


def _plainest(one: Array, other: Array, is_ratio: bool, tests: int) -> tuple[int, float] | None:
    """The group whose effect most plainly differs, and by how many sds."""
    from scipy.special import chdtrc

    gaps, sds = _gaps(one, other, is_ratio)
    fitted, base = (sums[r.M] / sums[r.WEIGHT] for sums in (one, other))
    scatter = np.sqrt(_misfit(one + other, False)[2] / (one + other)[r.ONES])
    effect = np.log(np.abs(fitted / base)) if is_ratio else fitted - base
    unit = 1 if is_ratio else np.minimum(np.abs(base), scatter)
    z = (np.abs(gaps) - np.maximum(_SHARE_OF_EFFECT * np.abs(effect), _SHARE_OF_MEAN * unit)) / sds
    tested = (np.minimum(one[r.ROWS], other[r.ROWS]) >= _FEWEST_ROWS) & np.isfinite(z)
    z, count = np.where(tested, z.clip(min=0), 0), int(tested.sum())
    # One group may differ much, or many a little.
    chance = min(chdtrc(count, z @ z), count * chdtrc(1, z.max() ** 2)) if count else 1
    return (int(z.argmax()), float(z.max())) if 2 * tests * chance < _FALSE_ALARMS else None


def _pairs(observed: Observation) -> list[tuple[Expr, Expr]]:
    """Each response and its mean. A censored row counts as what the model expects of it."""
    quantity = responses.expected(observed)
    if quantity.categories:
        return [(f.equal(observed.y, k), chance) for k, chance in enumerate(quantity.exprs)]
    if observed.distribution.censoring is None:
        return [(observed.y, quantity.exprs[0])]
    if (shown := what_rows_show(observed.distribution, observed.y)) is None:
        return []
    return [(f.add_all(f.where(s.when, s.value, 0.0) for s in shown), quantity.exprs[0])]


def _cut(reader: Reader, settings: Sequence[Setting], usable: Expr) -> float | None:
    """About the middle of the column that is set, if it is a number and no factor."""
    column = settings[0].column
    is_factor = any(factor.value is column for factor in model_factors(reader).values())
    if is_factor or column.kind not in ("integer", "real"):
        return None
    head = reader.source.engine.run(Query((column,), (), usable, head=_HEAD))
    values, rows = numbers(head.column(0)), numbers(head["n"])
    if len(values) < 2:  # The table is sorted by it.
        values, rows = np.array([s.value for s in settings], dtype=float), np.ones(len(settings))
    mean = float(np.average(values, weights=rows))
    return round(mean, 2 - int(np.floor(np.log10(np.abs(values - mean).mean()))))


@dataclass(frozen=True, slots=True)
class _Difference:
    """A group in which the rows plainly give another effect than the model does."""

    sds: float
    words: str
    grouping: Grouping


class InteractionTest:
    """Give `reader` to whatever scans the rows for the contrast, and then call `enforce`."""

    def __init__(
        self, reader: Reader, observed: Observation, settings: Sequence[Setting], by: Grouping
    ) -> None:
        self.reader, self._observed, self._settings = reader, observed, settings
        self._column, model = settings[0].column, reader.model
        self._residuals: ResidualSums | None = None
        read = set(columns_of(*responses.expected(observed).exprs, observed.y))
        unread = [factor for factor in by.factors if read.isdisjoint(columns_of(factor.value))]
        self._unread = [] if model.prior_only else unread
        if not self._unread or not (pairs := _pairs(observed)):
            return
        columns = columns_of(*(expr for pair in pairs for expr in pair), model.weight)
        if not all(reader.source.engine.schema.get(column.name) for column in columns):
            return
        self._usable = reader.source.usable(model) if reader.fitted else reader.complete(columns)
        self._cut, name = _cut(reader, settings, self._usable), self._column.name
        own = Factor(name, self._column, column=reader.declared(self._column))
        classes = Grouping([own if self._cut is None else Factor(name, self._column > self._cut)])
        groupings = [Grouping([factor]) for factor in unread]
        if len(by.factors) > 1:
            groupings.append(Grouping(by.factors))
        self._residuals = ResidualSums(reader, pairs, classes, groupings)
        self.reader = SummingReader(self._residuals)

    def _compared(self, classes: Grouping) -> Iterator[tuple[int, int, str]]:
        """Pairs of classes, by number and then in words."""
        (order, levels), name = classes.in_order(), self._column.name
        if self._cut is not None:
            if len(order) == 2:
                yield order[1], order[0], f"{name} > {level_label(self._cut)} against the rest"
            return
        found = {typed(self._column, level): k for k, (level,) in zip(order, levels, strict=True)}
        reference, *others = (setting.value for setting in self._settings)
        for value in others:
            if value in found and reference in found:
                words = f"{name} = {level_label(value)} against {level_label(reference)}"
                yield found[value], found[reference], words

    def _differences(self, residuals: ResidualSums, is_ratio: bool) -> Iterator[_Difference]:
        compared = list(self._compared(residuals.classes))
        labels = [f' in "{label}"' for label in responses.labels(self._observed)] or [""]
        tests = len(compared) * len(residuals.by) * len(labels)
        for grouping, every in zip(residuals.by, residuals.sums, strict=True):
            for label, sums in zip(labels, every, strict=True):
                for a, b, rows in compared:
                    if not (found := _plainest(sums[:, a], sums[:, b], is_ratio, tests)):
                        continue
                    group, sds = found
                    one, other = (s[[r.Y, r.M]] / s[r.WEIGHT] for s in sums[:, [a, b], group].T)
                    seen, expected = one / other if is_ratio else one - other
                    words = (
                        f"Where {dict(zip(*grouping.names(), strict=True))[group]}, the rows with "
                        f"{rows} show a {'ratio' if is_ratio else 'difference'} of "
                        f"{seen:.3g}{label}, and the model expects {expected:.3g}."
                    )
                    yield _Difference(sds, words, grouping)

    def _has_summed(self, residuals: ResidualSums) -> bool:
        """Another table than the fit's own, or a contrast from the cells, needs a scan for it."""
        if len(residuals.classes):
            return True
        engine = residuals.reader.source.engine
        try:
            for batch in distinct(engine, residuals.keys, residuals.summands, self._usable):
                residuals.see(batch)
        except DataError:  # Its response, or the column that is set, is not as in the fit.
            if residuals.reader.fitted:
                raise
            return False
        return len(residuals.classes) > 0

    def enforce(self, is_ratio: bool) -> None:
        name, unread = self._column.name, [factor.name for factor in self._unread]
        if not unread:
            return
        if self._residuals is None or not self._has_summed(self._residuals):
            untested = (
                f"The model does not read {listing(unread, last='or')}, so it cannot show that the "
                f"effect of {name} differs by it, and these rows cannot test whether it does."
            )
            warnings.warn(untested, SufficeWarning, stacklevel=4)
            return
        with np.errstate(all="ignore"):
            found = list(self._differences(self._residuals, is_ratio))
        if found:
            worst = min(found, key=lambda x: (len(x.grouping.factors), -x.sds))
            names = [factor.name for factor in worst.grouping.factors if factor.name != name]
            raise ModelError(
                f"the effect of {name} differs by {listing(names)}, which the model does not allow "
                f"for. {worst.words} Add the interaction {' * '.join([name, *names])} to the "
                "model, or leave out by=."
            )
