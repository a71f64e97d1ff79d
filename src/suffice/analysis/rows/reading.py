"""Read a table as a fit would: with its levels, its centring and its knots."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from suffice.analysis.evaluating.draws import Draws
from suffice.analysis.evaluating.evaluation import RowValues
from suffice.analysis.evaluating.new_levels import NewLevels
from suffice.analysis.rows.batches import Batch, distinct, each_row
from suffice.analysis.rows.positions import Positions, Unseen
from suffice.analysis.rows.sources import PASS_DATA, SourceGone, open_rows, own_source
from suffice.collapsing.keys import in_sql, is_given, is_op, keys_in
from suffice.collapsing.query import Query, flag_keys, read_flags
from suffice.engines.source import Source
from suffice.errors import ColumnError, DataError, listing, suggestion
from suffice.expr import functions as f
from suffice.expr.nodes import ROWS, Data, Expr, columns_of, walk
from suffice.model.model import Model, RowCheck, subject
from suffice.model.plates import level_label
from suffice.model.schema import Column, Schema
from suffice.results.origin import marks_of, scaling, summands_of

if TYPE_CHECKING:
    from suffice.api.fit import Fit


def named_column(schema: Schema, name: object, role: str) -> Data:
    if not isinstance(name, str) or schema.get(name) is None:
        raise ColumnError(
            f'the data have no column "{name}" for {role}. ' + suggestion(name, schema, "columns")
        )
    if (kind := schema[name].kind) is None:
        raise DataError(f'column "{name}" holds neither numbers, text nor dates. Convert it.')
    return Data(name, ROWS, kind)


class Reader:
    """If `fitted`, the table should hold the fit's own rows, and every scan checks that it does."""

    def __init__(
        self, fit: Fit, source: Source | None, fitted: bool, new_levels: int | None = None
    ) -> None:
        """`new_levels` is the seed for their effects, if they are allowed."""
        self.fit, self.origin, self.fitted, self._given = fit, fit.origin, fitted, source
        self._new_levels = None if new_levels is None else NewLevels(fit, new_levels)
        self.given = source is not None
        self.model = self._resolved()
        self._positions = Positions(self.origin, self.model, self._new_levels)

    @classmethod
    def of_fitted(cls, fit: Fit, data: object = None, new_levels: int | None = None) -> Reader:
        source = None if data is None else open_rows([fit], data, fit.cells.where)
        return cls(fit, source, True, new_levels)

    @cached_property
    def source(self) -> Source:
        return self._given or own_source(self.fit)

    @cached_property
    def unadjusted(self) -> Reader:
        """To judge the model by its own rows, which takes its own posterior."""
        own = self.fit.unadjusted
        return self if own is self.fit else Reader(own, self._given, self.fitted)

    @property
    def admits_new_levels(self) -> bool:
        return self._new_levels is not None

    @cached_property
    def draws(self) -> Draws:
        return Draws.of(self.fit, self._new_levels)

    def _resolved(self) -> Model:
        """A column of whole numbers may hold fractions now, and must be read as it is."""
        schema, now = dict(self.origin.schema), self._given.engine.schema if self._given else {}
        for name, column in schema.items():
            if column.kind == "integer" and (found := now.get(name)) and found.kind == "real":
                schema[name] = replace(column, kind="real")
        same = schema == self.origin.schema
        return self.origin.model if same else self.origin.spec.resolve(schema, self.origin.learnt)

    def column(self, name: object, role: str) -> Data:
        """One that the model reads, or any other of the table's."""
        for column in columns_of(*self.model.missing.values()):
            if column.name == name:
                return column
        return named_column(self.source.engine.schema, name, role)

    def declared(self, column: Data) -> Column:
        known = self.origin.schema
        return (
            known[column.name] if column.name in known else self.source.engine.schema[column.name]
        )

    def require(self, exprs: Iterable[Expr]) -> None:
        """That the table has the columns."""
        schema = self.source.engine.schema
        for column in columns_of(*exprs):
            if (found := schema.get(column.name)) is None:
                raise ColumnError(
                    f'the data have no column "{column.name}", which the model reads. '
                    + suggestion(column.name, schema, "columns")
                )
            if found.kind is None:
                raise DataError(f'column "{column.name}" now holds no plain values. Convert it.')

    def complete(self, exprs: Iterable[Expr]) -> Expr:
        """Whether a row has every value that these need."""
        read = {column.name: column for column in columns_of(*exprs)}
        absent = [self.model.missing.get(name, f.missing(column)) for name, column in read.items()]
        return ~f.any_of(absent)

    def checks(self, exprs: Iterable[Expr]) -> list[RowCheck]:
        read = set(columns_of(*exprs))
        checks = {c.holds: c for c in reversed(self.model.checks) if c.holds.plate == ROWS}
        return [c for c in reversed(checks.values()) if read.issuperset(columns_of(c.holds))]

    def check_keys(self, checks: Sequence[RowCheck]) -> list[Expr]:
        """What a batch must hold for `enforce`."""
        in_numpy = [check.holds for check in checks if not in_sql(check.holds)]
        return [*flag_keys([c.holds for c in checks if in_sql(c.holds)]), *keys_in(*in_numpy)]

    def enforce(self, checks: Sequence[RowCheck], batch: Batch) -> None:
        tests = [check.holds for check in checks if in_sql(check.holds)]
        flags = read_flags([batch.exact(key) for key in flag_keys(tests)], len(tests))
        failed = dict(zip(tests, flags, strict=True))
        for check in checks:
            wrong = failed[check.holds] if in_sql(check.holds) else batch(check.holds) != 1
            if wrong.any():
                shown = is_given(batch.keys, check.value)
                example = batch.exact(check.value)[int(np.argmax(wrong))] if shown else None
                raise unmet(check, example and example.as_py())

    def block(self, batch: Batch, exprs: Iterable[Expr]) -> RowValues:
        known = dict(batch.known)
        for node in walk(exprs, lambda node: is_op(node, "position")):
            if is_op(node, "position"):
                known[node] = self._positions(node, batch)
        return RowValues(known, len(batch))

    def scan(self, keys: Sequence[Expr], summands: Sequence[Expr] = ()) -> Iterator[Batch]:
        """The fit's own rows. It raises, at the latest when they end, if they are not."""
        return scan_together([self], keys, summands)


def unmet(check: RowCheck, example: object) -> DataError:
    shown = "" if example is None else f", such as {level_label(example)}"
    return DataError(
        f"{check.need}, but {subject(check.value)} is otherwise in some of these rows{shown}. "
        "Correct them, or leave them out."
    )


class _Fingerprinter:
    """Takes a fit's fingerprint again, from the batches that pass by."""

    def __init__(self, reader: Reader) -> None:
        self.reader, model, self._stored = reader, reader.model, reader.origin.fingerprint
        marks, summands = marks_of(reader.origin.model), summands_of(model)
        positions = marks_of(model)
        self.marks = [
            positions.get(name) or self._column(marks[name]) for name in self._stored.marks
        ]
        self.summands = {name: model.weight * summands[name] for name in self._stored.sums}
        self.rows, self._sums = 0, dict.fromkeys(self.summands, 0.0)

    def _column(self, mark: Expr) -> Expr:
        assert isinstance(mark, Data)
        return self.reader.column(mark.name, "the model")

    def see(self, batch: Batch) -> None:
        block = self.reader.block(batch, self.marks)
        scale = scaling(map(block.value, self.marks), len(batch))
        self.rows += int(batch.rows.sum())
        for name, summand in self.summands.items():
            self._sums[name] += float(scale @ batch.total(summand))

    def difference(self) -> str | None:
        if self.rows != (rows := self.reader.fit.cells.rows):
            return f"it has {self.rows:,} usable rows, not {rows:,}"
        moved = [
            name
            for name, (total, size) in self._stored.sums.items()
            if not abs(self._sums[name] - total) <= 1e-10 * size
        ]
        if "1" in moved:
            return "its rows are shared differently among the levels"
        return f"its values of {listing(moved)} differ" if moved else None


class OtherRows(DataError):
    """A table does not hold the rows that a model was fitted to."""

    def __init__(self, reason: str, given: bool = True) -> None:
        verdict = "is not the one that was fitted" if given else "has changed since the fit"
        super().__init__(f"the table {verdict}: {reason}. {PASS_DATA}")
        self.reason = reason


@contextmanager
def _own_rows(reader: Reader) -> Iterator[None]:
    try:
        yield
    except Unseen as error:
        raise OtherRows(error.reason, reader.given) from None
    except DataError as error:
        if reader.given or isinstance(error, SourceGone | OtherRows):
            raise
        raise DataError(f"the fit's source is gone or has changed: {error} {PASS_DATA}") from None


def scan_together(
    readers: Sequence[Reader],
    keys: Sequence[Expr],
    summands: Sequence[Expr] = (),
    in_order: bool = False,
) -> Iterator[Batch]:
    """One scan of the first reader's table, in which every fit should find the same rows."""
    first, takers = readers[0], [_Fingerprinter(reader) for reader in readers]
    with _own_rows(first):
        usable = [reader.source.usable(reader.model) for reader in readers]
        for reader, condition in zip(readers, usable, strict=True):
            reader.require([condition])
        everyone = flag_keys([f.all_of(usable)]) if len(set(usable)) > 1 else []
        keys = [*keys, *keys_in(*(m for w in takers for m in w.marks)), *everyone]
        summands = [*summands, *(s for w in takers for s in w.summands.values())]
        read = each_row if in_order else distinct
        for batch in read(first.source.engine, keys, summands, f.any_of(usable)):
            if any(batch(key).any() for key in everyone):
                raise OtherRows("the models leave out different rows of it")
            for taker in takers:
                taker.see(batch)
            yield batch
    for taker in takers:
        if reason := taker.difference():
            raise OtherRows(reason, taker.reader.given)


def holds_rows_of(fit: Fit, data: object) -> bool:
    """Whether a table's rows are those that were fitted, under the fit's own filter."""
    try:
        reader = Reader.of_fitted(fit, data)
        reader.require([usable := reader.source.usable(reader.model)])
        if reader.source.engine.run(Query(where=usable))["n"].to_pylist() != [fit.cells.rows]:
            return False
        for _ in reader.scan([]):
            pass
    except DataError:
        return False
    return True
