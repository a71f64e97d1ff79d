"""Find rows of totals by their arithmetic. One would pass for a single enormous observation."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from suffice.collapsing.query import numbers
from suffice.engines.columns import without
from suffice.engines.files.notation import WrittenColumn
from suffice.engines.files.options import Csv
from suffice.engines.files.parts import FilePart
from suffice.expr.arrays import Array

_MANY = 8  # That one value is the sum of this many others is no coincidence.
_TELLING = 1000  # A sum of signed values need not stand out. So many last digits rule out chance.
_LABEL = r"(?i)^ *(grand )?(totals?|average):? *$"
_NEAR = 64  # Rows at each end of a file, which leaves room for notes below a total.
_MOST_WITH_SUBTOTALS = 1 << 20  # A spreadsheet has no more rows.


def _digits(values: Array) -> int:
    """How many decimals they show."""
    return next((d for d in range(7) if (np.round(values, d) == values).all()), 15)


def _is_sum(value: float, others: Array) -> bool:
    """Exactly, or to the rounding of the digits shown where nothing else comes near its size."""
    if len(others) < 2:
        return False
    largest, unit = float(np.abs(others).max()), 10.0 ** -_digits(np.r_[value, others[:1000]])
    slack = unit * np.sqrt(len(others)) if abs(value) > 4 * largest else 0
    telling = abs(value) > largest or abs(value) > _TELLING * unit
    return telling and abs(value - others.sum()) <= slack + 1e-12 * np.abs(others).sum()


def _subtotals(x: Array) -> list[int]:
    """Values that each sum those since the last, down to the end or to a grand total."""
    running, slack = np.r_[0, np.cumsum(x)], 1e-12 * np.abs(x).sum()
    grand = int(abs(3 * x[-1] - running[-1]) <= slack)
    found, row = [len(x) - 1] * grand, len(x) - 1 - grand
    while row >= 0:
        found.append(row)
        for reach in 1 << 6, 1 << 12, row:  # Most blocks are short.
            first = max(row - reach, 0)
            (starts,) = np.nonzero(np.abs(running[row] - running[first:row] - x[row]) <= slack)
            if len(starts):
                break
        else:
            return []
        row = first + int(starts[-1]) - 1
    telling = x.min() > 0 or np.median(np.abs(x[found])) > _TELLING * 10.0 ** -_digits(x[:1000])
    # A column that only repeats each value twice is no evidence.
    enough = len(found) > 1 and len(x) >= max(6, 3 * len(found) - 2 * grand)
    return sorted(found) if telling and enough else []


def _suspects(column: pa.ChunkedArray) -> tuple[list[int], int]:
    """The rows that add up others, and how many values went into them."""
    if len(column) > _MOST_WITH_SUBTOTALS:
        ends = np.nan_to_num(np.r_[numbers(column[:_NEAR]), numbers(column[-_NEAR:])])
        if not _is_share(ends, pc.sum(column).as_py() or 0, 2):
            return [], 0
    x = np.nan_to_num(numbers(column), posinf=0, neginf=0)
    (filled,) = np.nonzero(x)
    if not len(x := x[filled]):
        return [], 0
    rows = [row for row in (len(x) - 1, 0) if _is_sum(x[row], np.delete(x, row))][:1]
    if not rows and len(column) <= _MOST_WITH_SUBTOTALS:
        rows = _subtotals(x)
    return filled[rows].tolist(), len(x) - len(rows)


def _is_share(values: Array, total: float, parts: int) -> bool:
    """Whether any value is about one such part of the total."""
    return bool(((values != 0) & ~(np.abs(parts * values - total) > 0.05 * np.abs(values))).any())


def may_hold_totals(values: pa.ChunkedArray, counts: pa.ChunkedArray, ends: Array) -> bool:
    """From each file's distinct rows: whether one has half of their sum, or a third."""
    x, n = np.nan_to_num(numbers(values), posinf=0, neginf=0), numbers(counts)
    files = zip(np.split(x, ends[:-1]), np.split(n, ends[:-1]), strict=True)
    return any(_is_share(own[times == 1], own @ times, k) for own, times in files for k in (2, 3))


def totals_rows(column: pa.ChunkedArray, part: FilePart) -> list[int]:
    """The places of any rows of totals in one file's column of numbers.

    A sum of few values can be chance, so then the file's other columns must show the row to be
    unlike the others: a blank where they have none, or a word of its own.
    """
    rows, summed = _suspects(column)
    if not rows or summed >= _MANY * len(rows):
        return rows
    for text in part.everything():
        own, others = text[rows[0]].as_py(), np.delete(text.to_numpy(), rows).tolist()
        if own is None and None not in others:
            return rows
        if own and any(map(str.isalpha, own)) and own not in others and len(others) > 2:
            return rows
    return []


def _labelled(columns: Sequence[pa.ChunkedArray]) -> list[int]:
    """The last row, if it alone is called a total: one of rates or averages adds nothing up."""
    for text in (column for column in columns if len(column) > 1):
        named = pc.indices_nonzero(pc.match_substring_regex(text, _LABEL)).to_pylist()
        if named == pc.indices_nonzero(text.is_valid())[-1:].to_pylist() and named:
            later = (column[named[0] + 1 :] for column in columns)
            if all(rest.null_count == len(rest) for rest in later):
                return [int(named[0])]
    return []


def searched(part: FilePart, given: Csv) -> FilePart:
    """The file, read whole. Totals that any column shows are marked or, if so asked, left out."""
    columns, dropping = part.everything(), given.totals == "drop"
    part = part.holding(columns)
    numeric = (
        WrittenColumn("", column, given, part.decimal).numbers(dropping) for column in columns
    )
    found = (totals_rows(values, part) for values in numeric if values is not None)
    rows = next(filter(None, found), None) or _labelled(columns)
    if rows and dropping:
        return part.holding([without(column, rows) for column in columns])
    return replace(part, totals=rows)
