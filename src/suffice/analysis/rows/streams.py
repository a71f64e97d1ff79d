"""The rows that an analysis can use, of the fit's own table or of any other."""

import warnings
from collections.abc import Iterator, Sequence

from suffice.analysis.rows.batches import Batch, distinct
from suffice.analysis.rows.reading import Reader
from suffice.collapsing.query import flag_keys
from suffice.errors import DataError, SufficeWarning, counted
from suffice.expr import functions as f
from suffice.expr.nodes import ONE, TRUE, Data, Expr, columns_of
from suffice.model.model import RowCheck


def number_column(reader: Reader, name: str | None, role: str) -> Data | None:
    if name is None:
        return None
    if (column := reader.column(name, role)).kind in ("text", "date"):
        raise DataError(f'{role} needs numbers, and column "{name}" holds {column.kind}.')
    return column


def own_weight(reader: Reader) -> Expr:
    """The model's weights, if the table has them."""
    weight = reader.model.weight
    if reader.fitted or all(reader.source.engine.schema.get(c.name) for c in columns_of(weight)):
        return weight
    return ONE


def usable_rows(
    readers: Sequence[Reader],
    keys: Sequence[Expr],
    summands: Sequence[Expr] = (),
    groups: Sequence[Expr] = (),
    amounts: Sequence[Expr | None] = (),
    quietly: bool = False,
) -> Iterator[Batch]:
    """One scan of the first reader's table, less the rows that lack a value or fail a check.

    `groups` are further keys, which may be missing. `amounts` may not be negative.
    """
    first = readers[0]
    checks = [
        RowCheck(f.finite(x) & (x >= 0), x, "weights and per need numbers that are 0 or more")
        for x in amounts
        if isinstance(x, Data)
    ]
    if first.fitted:
        for batch in first.scan([*keys, *groups, *first.check_keys(checks)], summands):
            first.enforce(checks, batch)
            yield batch
        return
    reads, whole = [*keys, *summands], f.whole(first.model.weight)
    first.require([*reads, *groups])
    checks += {
        c.holds: c for r in readers for c in r.checks(reads) if c.holds is not whole
    }.values()
    (incomplete,) = flag_keys([f.all_of(reader.complete(reads) for reader in readers)])
    keys, kept, dropped = [*keys, *groups, incomplete, *first.check_keys(checks)], False, 0
    for batch in distinct(first.source.engine, keys, summands, TRUE):
        usable = batch(incomplete) == 0
        dropped += int(batch.rows[~usable].sum())
        if usable.any():
            first.enforce(checks, sound := batch if usable.all() else batch.take(usable))
            kept = True
            yield sound
    if not kept:
        raise DataError("no rows are left to use: each has a missing value, if there are any.")
    if dropped and not quietly:
        left_out = f"The answer leaves out {counted(dropped, 'row')} with a missing value."
        warnings.warn(left_out, SufficeWarning, stacklevel=6)
