"""A prediction for each row of a table."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from suffice.analysis.estimates.normal import NormalSummary
from suffice.analysis.estimates.summaries import STATISTICS, summarise
from suffice.analysis.estimates.typical import Groups, typical
from suffice.analysis.evaluating import responses
from suffice.analysis.evaluating.draws import Draws
from suffice.analysis.evaluating.evaluation import RowValues, evaluate, replicate
from suffice.analysis.rows.batches import Batch, each_row, fewest
from suffice.analysis.rows.kept import Kept
from suffice.analysis.rows.reading import Reader
from suffice.collapsing.codes import combine, encode
from suffice.collapsing.keys import keys_in
from suffice.collapsing.query import flag_keys
from suffice.collapsing.row_model import NotApplicable
from suffice.errors import ModelError
from suffice.expr.arrays import Array
from suffice.expr.nodes import TRUE, Expr
from suffice.model.model import Observation
from suffice.threads import in_parallel

_CHUNK = 2**19  # Rows × draws that are summarised at one time.
_MANY_ROWS = 2_048  # Distinct ones, past which a normal posterior is summarised without its draws.


@dataclass(frozen=True, slots=True)
class _Target:
    reads: tuple[Expr, ...]
    categories: tuple[str, ...]
    compute: Callable[[RowValues, np.random.Generator], list[Array]]  # Each is draws × rows.
    random: bool = False
    discrete: bool = False
    coded: bool = False  # It gives the number of a category, and not a value for each.


def _target(
    observed: Observation, draws: Draws, kind: str, dpar: str | None, times: Sequence[float]
) -> _Target:
    if kind == "predictive":
        if dpar is not None:
            raise ModelError('kind="predictive" draws the response itself, so it takes no dpar.')
        law, labels = observed.distribution, responses.categories(observed)
        inner = law.uncensored
        return _Target(
            tuple(inner.arguments()),
            responses.labels(observed),
            lambda block, rng: list(
                replicate(inner, block, draws, rng).reshape(-1, len(draws), block.size)
            ),
            random=True,
            discrete=inner.discrete,
            coded=bool(labels),
        )
    if times:
        quantity = responses.surviving(observed, times)
    elif kind == "link":
        quantity = responses.link(observed, dpar)
    elif kind != "mean":
        raise ModelError(f'there is no kind "{kind}". Choose "mean", "link" or "predictive".')
    elif dpar is None:
        quantity = responses.expected(observed)
    else:
        quantity = responses.argument(observed, dpar)
    return _Target(
        quantity.exprs, quantity.categories, lambda block, _: evaluate(quantity.exprs, block, draws)
    )


@dataclass(frozen=True)
class Prediction:
    reader: Reader
    kind: str
    dpar: str | None
    response: str | None
    prob: float
    keep_draws: bool
    seed: int
    groups: Groups = True
    keep: str | Sequence[str] | None = None
    times: Sequence[float] = ()  # If there are any, it is of the chances of outliving them.

    @property
    def _stream(self) -> list[int]:
        """Responses share their random numbers only if they are correlated by those."""
        every = responses.observations(self.reader.model)
        own = [k for k, o in enumerate(every) if o.name == self.response and not o.marginal]
        return [self.seed, *filter(None, own[:1])]

    def _columns(self, target: _Target) -> pd.Index:
        count, labels = len(self.reader.draws), list(target.categories)
        if self.keep_draws and (target.coded or not labels):
            return pd.RangeIndex(count, name="draw")
        if self.keep_draws:
            return pd.MultiIndex.from_product([labels, range(count)], names=["category", "draw"])
        if labels:
            return pd.MultiIndex.from_product([STATISTICS, labels], names=[None, "category"])
        return pd.Index(STATISTICS)

    def _table(self, target: _Target, block: RowValues, rng: np.random.Generator) -> Array:
        values = [np.ascontiguousarray(part.T) for part in target.compute(block, rng)]
        if self.keep_draws:
            return np.hstack(values)
        if target.coded:
            values = [1.0 * (values[0] == k) for k in range(len(target.categories))]
        tables = [summarise(part, self.prob, target.discrete) for part in values]
        return np.stack(tables, axis=2).reshape(block.size, -1)

    def _rows(self, target: _Target, batch: Batch, number: int) -> Array:
        first = which = np.arange(len(batch))
        if not (target.random and self.keep_draws):  # Then equal rows have equal answers.
            first, which = combine(map(encode, batch.keys.values()), len(batch))
        block = self.reader.block(batch.take(first), target.reads)
        # Each part is set up afresh, at a cost for each of the keys that it reads.
        step = max(_CHUNK * (1 + min(len(block.known) // 8, 7)) // len(self.reader.draws), 1)

        table, left = np.empty((block.size, len(self._columns(target)))), np.arange(block.size)
        if block.size > _MANY_ROWS and not (self.keep_draws or target.random):
            with suppress(NotApplicable), np.errstate(all="ignore"):
                found, normal = NormalSummary(target.reads, self.reader.draws)(block, self.prob)
                table, left = found.reshape(block.size, -1), np.flatnonzero(~normal)
        for gather in self.reader.draws.level_gathers(target.reads)[:1]:  # Each is then drawn once.
            left = left[block.value(gather.index)[left].argsort(kind="stable")]

        def part(start: int) -> Array:
            rows = left[start : start + step]
            rng = np.random.default_rng([*self._stream, number, start])
            return self._table(target, block.take(rows), rng)

        if len(left):
            table[left] = np.concatenate(list(in_parallel(part, range(0, len(left), step))))
        return np.asarray(table[which])

    def frames(self) -> Iterator[pd.DataFrame]:
        """A batch at a time. There is always one, if only an empty one."""
        reader = self.reader
        observed = responses.observation(reader.model, self.response)
        target = _target(
            typical(reader, observed, self.groups), reader.draws, self.kind, self.dpar, self.times
        )
        reader.require(target.reads)
        columns, checks = self._columns(target), reader.checks(target.reads)
        (incomplete,) = flag_keys([reader.complete(target.reads)])
        read = [incomplete, *keys_in(*target.reads), *reader.check_keys(checks)]
        kept, start = Kept(reader, self.keep, columns), 0
        batches = each_row(reader.source.engine, [*read, *kept.keys], (), TRUE)
        for number, whole in enumerate(batches):
            batch = Batch({key: whole.exact(key) for key in fewest(read)}, whole.rows, {})
            table, usable = np.full((len(batch), len(columns)), np.nan), batch(incomplete) == 0
            if usable.any():
                reader.enforce(checks, sound := batch.take(usable))
                table[usable] = self._rows(target, sound, number)
            index = pd.RangeIndex(start, start := start + len(batch))
            yield kept.beside(pd.DataFrame(self._labelled(target, table), index, columns), whole)
        if not start:
            yield kept.beside(pd.DataFrame(np.zeros((0, len(columns))), columns=columns), None)

    def _labelled(self, target: _Target, table: Array) -> Any:
        if not (target.coded and self.keep_draws):
            return table
        labels = np.array([*target.categories, None], dtype=object)
        return labels[np.nan_to_num(table, nan=-1).astype(int)]
