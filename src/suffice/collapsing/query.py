"""The one kind of question that an engine is asked: keys, a count and sums."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import batched

import numpy as np
import pyarrow as pa

from suffice.expr import functions as f
from suffice.expr.arrays import Array
from suffice.expr.nodes import ROWS, TRUE, Data, Expr, columns_of, walk
from suffice.expr.operations import kind_of
from suffice.expr.rewrites import transform

MOST_SUMS = 1_350  # Postgres allows a query 1,664 columns, keys included.
_FLAGS_PER_KEY = 30


@dataclass(frozen=True, slots=True)
class Query:
    """Its result has the columns key_0, key_1, ..., n, sum_0, sum_1, ..., in no set order."""

    keys: tuple[Expr, ...] = ()
    sums: tuple[Expr, ...] = ()
    where: Expr = TRUE
    grouped: bool = True  # If not, each row is its own cell.
    head: int | None = None  # Use only this many of the rows that pass `where`.
    limit: int | None = None  # Return no more cells than this.
    # Count the distinct rows first, and compute everything from those. The result is the same.
    distinct_first: bool = False
    lookup: pa.Table | None = None  # The leading keys, then the values that lookup(i) reads.
    lookup_keys: int = 0
    staged: bool = (
        False  # Compute each shared part once, in nested queries. The result is the same.
    )
    compensated: bool = True  # If not, an engine need not carry along the rounding of its sums.
    then: tuple["Query", ...] = ()  # Each reads the result of the one before, and the last answers.

    @property
    def last(self) -> "Query":
        return self.then[-1] if self.then else self

    def columns(self) -> list[str]:
        return [column.name for column in columns_of(*self.keys, *self.sums, self.where)]


def stages(query: Query) -> list[Query]:
    """The query as a chain, in which each reads the result of the one before."""
    roots = [*query.keys, *query.sums]
    order = walk(roots)
    uses = Counter(arg for node in order for arg in node.args)
    level: dict[Expr, int] = {}
    for node in order:
        shared = uses[node] > 1 and node.plate is not None and bool(node.args)
        level[node] = max((level[arg] for arg in node.args), default=0) + shared
    chain, ready = [replace(query, staged=False)], dict[Expr, Expr]()
    for stage in range(1, max(level.values()) + 1):
        done = {node for node in order if level[node] <= stage}
        handed = [n for n in walk(roots, done.__contains__) if n in done and n.plate]
        # The keys of the first stage must still start with those that the lookup is joined on.
        keys = [*query.keys[: query.lookup_keys], *(n for n in handed if kind_of(n) != "real")]
        sums = [node for node in handed if kind_of(node) == "real"]
        keys = keys if stage == 1 else keys[query.lookup_keys :]
        own = [tuple(transform(part, ready.get)) for part in (keys, sums)]
        chain[-1:] = (
            replace(chain[-1], keys=own[0], sums=own[1], grouped=False, limit=None),
            Query(),
        )
        ready = {n: Data(f"key_{i}", ROWS, kind_of(n)) for i, n in enumerate(keys)}
        ready |= {n: Data(f"sum_{i}", ROWS, "real") for i, n in enumerate(sums)}
    last_keys, last_sums = (tuple(transform(part, ready.get)) for part in (query.keys, query.sums))
    chain[-1] = replace(
        chain[-1], keys=last_keys, sums=last_sums, grouped=query.grouped, limit=query.limit
    )
    return chain


def numbers(column: pa.Array | pa.ChunkedArray) -> Array:
    """As floats, with NaN for a missing value."""
    return np.asarray(column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))


def flag_keys(tests: Sequence[Expr]) -> list[Expr]:
    """Keys that are 0 for a sound row, and otherwise have a bit set for each test it fails."""
    return [f.call("flags", *batch) for batch in batched(tests, _FLAGS_PER_KEY)]


def read_flags(keys: Sequence[pa.ChunkedArray], count: int) -> list[Array]:
    """For each test, whether each cell failed it."""
    flags = []
    for key in keys:
        words = np.asarray(key.cast(pa.int32(), safe=False))
        seen, none = np.bitwise_or.reduce(words), np.zeros(len(words), dtype=bool)
        flags += [words >> i & 1 == 1 if seen >> i & 1 else none for i in range(_FLAGS_PER_KEY)]
    return flags[:count]


class Lookup:
    """Numbers for each cell, which a query can read in each of that cell's rows."""

    def __init__(self, keys: Iterable[pa.Array]) -> None:
        self._columns: dict[str, pa.Array | Array] = {f"key_{i}": k for i, k in enumerate(keys)}
        self._keys = len(self._columns)

    def __call__(self, values: Array) -> Expr:
        position = len(self._columns) - self._keys
        self._columns[f"value_{position}"] = np.ascontiguousarray(values, dtype=float)
        return f.call("lookup", position)

    def given_to(self, query: Query) -> Query:
        if len(self._columns) == self._keys:
            return query
        return replace(query, lookup=pa.table(self._columns), lookup_keys=self._keys)
