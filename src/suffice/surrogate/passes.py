"""Sums over all the rows: through the native kernel if they are local, and otherwise in SQL."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import batched

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from suffice.collapsing.keys import in_sql, spellable
from suffice.collapsing.query import Lookup, Query, numbers
from suffice.collapsing.row_model import NotApplicable
from suffice.compile.kernel import Function
from suffice.engines.engine import changed
from suffice.engines.source import Source
from suffice.engines.stream import stream
from suffice.expr import functions as f
from suffice.expr.arrays import Array
from suffice.expr.nodes import ONE, ROWS, TRUE, ZERO, Data, Expr, Gather, Scatter, Sum, const, walk
from suffice.expr.rewrites import substitute, transform
from suffice.surrogate.expansion import Point
from suffice.surrogate.frame import STRATUM, Frame, Rows
from suffice.threads import in_parallel

_BATCH = 65_536
_SAMPLE = 32_768
_MOST_SQL_SUMS = 200  # In one query. Postgres allows 1,664 columns, and the stages need room too.
_CELL = Data("the cell of a row", ROWS, "integer")
_CELLS = "cells of a batch"


@dataclass(frozen=True, slots=True)
class Work:
    """What to sum. A cell is a stratum's rows with one value of `binning`, from 0 to `bins` - 1."""

    by_cell: Sequence[Expr]
    overall: Sequence[Expr]
    binning: Expr = ZERO
    bins: int = 1
    sampled: Sequence[Expr] = ()  # Too slow for every row, so summed over a sample. Local only.


@dataclass(frozen=True, slots=True)
class Totals:
    stratum: Array
    bin: Array
    counts: Array
    by_cell: Array  # points × summands × cells
    overall: Array  # points × summands
    sampled: Array  # At the first point, weighted to stand for all the rows.


@dataclass
class Passes:
    frame: Frame
    source: Source
    reasons: list[str] = field(default_factory=list)  # One for each pass made.
    _checksums: Array | None = None

    def __post_init__(self) -> None:
        layout = self.frame.layout
        self._keys = tuple(key.column for key in layout.plan.keys)
        self._usable = self.source.usable(layout.model)
        # Each key in turn narrows a row down to one of the combinations seen so far.
        self._ladder: list[tuple[pa.Array, Array]] = []
        joint = np.zeros(self.frame.strata, dtype=np.int64)
        for values in layout.cells.keys.values():
            known = values.unique()
            seen, joint = np.unique(
                joint * len(known) + np.asarray(pc.index_in(values, known)), return_inverse=True
            )
            self._ladder.append((known, seen))
        self._strata = np.argsort(joint)

    @property
    def share(self) -> float:
        """The chance that a row has, for each unit of its weight, of being in the sample."""
        layout = self.frame.layout
        weight = layout.cells.total_weight * layout.rescaling
        return np.inf if layout.cells.rows <= _SAMPLE else _SAMPLE / weight

    def _over_sample(self, summands: Sequence[Expr], rows: Rows, point: Point) -> Array:
        if not summands:
            return np.zeros(0)
        (weights,) = self.frame.evaluate([self.frame.weight], rows, point)
        chances = np.minimum(self.share * weights, 1)
        kept = np.random.default_rng(0).random(len(chances)) < chances
        values = self.frame.evaluate(list(summands), {i: x[kept] for i, x in rows.items()}, point)
        with np.errstate(all="ignore"):
            return np.asarray(np.array(values) @ (weights / chances)[kept])

    def _stratum(self, table: pa.Table) -> Array:
        joint = np.zeros(len(table), dtype=np.int64)
        for column, (known, seen) in zip(table.columns, self._ladder, strict=False):
            codes = pc.index_in(column.cast(known.type), known)
            wanted = joint * len(known) + np.asarray(codes.fill_null(0))
            joint = np.minimum(np.searchsorted(seen, wanted), len(seen) - 1)
            if codes.null_count or (seen[joint] != wanted).any():
                raise changed()
        return np.asarray(self._strata[joint])

    def _query(self, inputs: Iterable[Expr], only: Expr = TRUE) -> Query:
        fetched = tuple(self.frame.every_input[i] for i in inputs if i not in self.frame.keyed)
        return Query(self._keys, fetched, self._usable & only, grouped=False)

    def _rows(self, inputs: Iterable[Expr], table: pa.Table) -> Rows:
        stratum, keyed = self._stratum(table), self.frame.keyed
        columns = map(numbers, table.columns[len(self._keys) + 1 :])
        return {STRATUM: stratum} | {
            i: keyed[i][stratum] if i in keyed else next(columns) for i in inputs
        }

    def fetch(self, most: int, only: Expr = TRUE) -> Rows:
        """The first rows that meet a condition on the inputs."""
        query = self._query(self.frame.inputs, substitute(only, self.frame.inputs))
        return self._rows(self.frame.inputs, self.source.engine.run(replace(query, head=most)))

    def sum(self, work: Work, points: Sequence[Point], reason: str) -> Totals:
        """It also repeats the counts and a few sums, to notice a table that has changed."""
        watched = [
            x for x in (*self.frame.terms, *self.frame.responses) if x not in self.frame.keyed
        ]
        own = len(work.overall)
        work = replace(work, overall=[*work.overall, ONE, *(x * x for x in watched)])
        if self.source.engine.local:
            parts = [self._streamed(work, points)]
        else:
            step = max(_MOST_SQL_SUMS // (len(work.by_cell) + len(work.overall)), 1)
            parts = [self._in_engine(work, some) for some in batched(points, step)]
        self.reasons += [reason] * len(parts)
        for part in parts:
            self._checksums = part.overall[0, own:] if self._checksums is None else self._checksums
            counts = np.bincount(part.stratum, part.counts, self.frame.strata)
            if (counts != self.frame.layout.cells.counts).any() or not np.allclose(
                part.overall[0, own:], self._checksums, 1e-10, 0
            ):
                raise changed()
        by_cell = np.concatenate([p.by_cell for p in parts])
        overall = np.concatenate([p.overall for p in parts])
        return replace(parts[0], by_cell=by_cell, overall=overall[:, :own])

    def _streamed(self, work: Work, points: Sequence[Point]) -> Totals:
        frame, space = self.frame, self.frame.strata * work.bins
        binning, *summands = frame.opened([work.binning, *work.by_cell, *work.overall])
        read = walk([binning, *summands, *work.sampled])
        inputs = [node for node in read if node in frame.every_input]
        sums: list[Expr] = [Scatter(s, _CELL, _CELLS) for s in summands[: len(work.by_cell)]]
        sums += [Sum(s, ROWS) for s in summands[len(work.by_cell) :]]
        results = [(total, None) for total in sums]
        nodes = [coordinate.node for coordinate in frame.coordinates]
        x = np.array([np.concatenate([point[node] for node in nodes]) for point in points])

        def reduce(table: pa.Table) -> tuple[Array, Array, Array, Array]:
            rows = self._rows(inputs, table)
            bindings = frame.bindings(rows)
            ids = rows[STRATUM] * work.bins + bindings.evaluate(binning, points[0]).astype(np.intp)
            cells, ids = (
                np.unique(ids, return_inverse=True)
                if space > _BATCH // 8
                else (np.arange(space), ids)
            )
            bindings.sizes[_CELLS], bindings.arrays[_CELL] = len(cells), ids
            return (
                cells,
                np.bincount(ids, minlength=len(cells)),
                Function(nodes, results, bindings, "many points" if len(x) > 1 else "once")(x),
                self._over_sample(work.sampled, rows, points[0]),
            )

        counts, overall = np.zeros(space), np.zeros((len(points), len(work.overall)))
        by_cell = np.zeros((len(points), len(work.by_cell), space))
        sampled = np.zeros(len(work.sampled))

        batches = stream(self.source.engine, self._query(inputs), _BATCH)
        for cells, tally, summed, of_sample in in_parallel(reduce, batches):
            counts[cells] += tally
            sampled += of_sample
            own = summed[:, : -len(work.overall)]
            by_cell[:, :, cells] += own.reshape(*by_cell.shape[:2], len(cells))
            overall += summed[:, -len(work.overall) :]
        found = np.flatnonzero(counts)
        return Totals(
            found // work.bins,
            found % work.bins,
            counts[found],
            by_cell[:, :, found],
            overall,
            sampled,
        )

    def _in_engine(self, work: Work, points: Sequence[Point]) -> Totals:
        frame = self.frame
        lookup = Lookup(frame.layout.cells.keys.values())
        inputs = {
            i: value if in_sql(value) else lookup(frame.keyed[i])
            for i, value in frame.every_input.items()
        }
        exprs, spelt = frame.opened([work.binning, *work.by_cell, *work.overall]), []
        for point in points:
            known = {
                Gather(n, STRATUM) if n.plate else n: lookup(v) if n.plate else const(float(v[0]))
                for n, v in point.items()
            }
            spelt.append(transform(exprs, (inputs | known).get))
        # SQL would skip a row whose value is undefined, where the kernel gives no sum at all.
        sums = tuple(f.call("coalesce", summand, -np.inf) for own in spelt for summand in own[1:])
        if not spellable(*sums):
            raise NotApplicable("this engine cannot compute the family's derivatives")
        query = lookup.given_to(Query((*self._keys, spelt[0][0]), sums, self._usable))
        result = self.source.engine.run(replace(query, staged=True))
        stratum = self._stratum(result)
        bins = np.nan_to_num(numbers(result.column(len(self._keys)))).astype(np.intp)
        order = np.lexsort((bins, stratum))
        found = np.array(
            [numbers(column)[order] for column in result.columns[len(self._keys) + 2 :]]
        )
        found, split = found.reshape(len(points), len(exprs) - 1, len(order)), len(work.by_cell)
        return Totals(
            stratum[order],
            bins[order],
            numbers(result["n"])[order],
            found[:, :split],
            found[:, split:].sum(axis=2),
            np.zeros(0),
        )
