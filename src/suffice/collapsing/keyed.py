"""Cells, or rows, as the values of their keys."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from suffice.collapsing.keys import follows_from
from suffice.collapsing.query import numbers
from suffice.expr.arrays import Array, Bindings
from suffice.expr.nodes import ROWS, Expr, walk
from suffice.expr.operations import kind_of
from suffice.threads import in_parallel

_PART = 32_768
_FEWEST_IN_TABLE, _MOST_IN_TABLE = 3, 256  # Columns, and values.


@dataclass(frozen=True)
class Keyed:
    """Each entry stands for `rows` rows of the table, which agree on the keys."""

    keys: Mapping[Expr, pa.Array]
    rows: Array

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def known(self) -> dict[Expr, Array]:
        return {k: numbers(v) for k, v in self.keys.items() if kind_of(k) not in ("text", "date")}

    def __call__(self, expr: Expr) -> Array:
        """Of anything that follows from the keys."""
        for held in self.known, self._remembered:
            if expr in held:
                return held[expr]
        values = Bindings({None: 1, ROWS: len(self)}).evaluate(expr, self.known)
        return np.broadcast_to(values, len(self))

    def among(self, chosen: Array, expr: Expr) -> Array:
        """The same for some entries, at no cost for the others."""
        read = (node for node in walk([expr], self.known.__contains__) if node in self.known)
        known = {node: self.known[node][chosen] for node in read}
        values = Bindings({None: 1, ROWS: len(chosen)}).evaluate(expr, known)
        return np.broadcast_to(values, len(chosen))

    @cached_property
    def _remembered(self) -> dict[Expr, Array]:
        return {}

    def _by_keys(self, exprs: Iterable[Expr]) -> dict[tuple[Expr, ...], list[Expr]]:
        alike = defaultdict(list)
        for expr in dict.fromkeys(exprs):
            if follows_from(self.known, expr):
                read = tuple(n for n in walk([expr], self.known.__contains__) if n in self.known)
                alike[read].append(expr)
        return alike

    @cached_property
    def _encoded(self) -> dict[Expr, tuple[Array, Array] | None]:
        return {}

    def _few_values(self, key: Expr, *others: Expr) -> tuple[Array, Array] | None:
        """The distinct values of one key, if they are few, and which each entry has."""
        if not others and key not in self._encoded:
            self._encoded[key] = None
            if len(np.unique(self.known[key][:_PART])) < _PART / 4:
                encoded = pa.array(self.known[key]).dictionary_encode()
                self._encoded[key] = (
                    np.asarray(encoded.dictionary),
                    np.asarray(encoded.indices, np.intp),
                )
        return None if others else self._encoded[key]

    def tables(self, exprs: Iterable[Expr]) -> Iterator[tuple[list[Expr], Array, Array]]:
        """Each set of these that reads one key of few values, its values × exprs, and the codes."""
        for read, own in self._by_keys(exprs if len(self) > _PART else ()).items():
            found = self._few_values(*read) if read and len(own) >= _FEWEST_IN_TABLE else None
            if found and len(found[0]) <= _MOST_IN_TABLE:
                yield own, _in_parts(own, {read[0]: found[0]}).T, found[1]

    def remember(self, exprs: Iterable[Expr]) -> None:
        """Work out together, and keep, those of these that follow from the keys.

        The columns of a spline share most of their work, and its variable often has few values.
        """
        wanted = [x for x in exprs if x.args and x not in self._remembered and len(self) > _PART]
        for read, own in self._by_keys(wanted).items():
            found = self._few_values(*read) if read and len(own) > 1 else None
            known = {read[0]: found[0]} if found else {node: self.known[node] for node in read}
            for expr, values in zip(own, _in_parts(own, known), strict=True):
                self._remembered[expr] = values.take(found[1]) if found else values

    def exact(self, expr: Expr) -> pa.Array:
        """With its own type, so that text stays text and a 64-bit id keeps its last digits."""
        if expr in self.keys:
            return self.keys[expr]
        values = self(expr) + 0.0
        return pa.array(values != 0 if kind_of(expr) == "boolean" else values, from_pandas=True)


def _in_parts(exprs: list[Expr], known: Mapping[Expr, Array]) -> Array:
    """exprs × entries, a part that fits the cache at a time."""
    found = np.empty((len(exprs), size := len(next(iter(known.values())))))

    def fill(start: int) -> None:
        part = {node: values[start : start + _PART] for node, values in known.items()}
        bindings = Bindings({None: 1, ROWS: min(_PART, size - start)})
        for row, values in zip(found, bindings.evaluate_all(exprs, part), strict=True):
            row[start : start + _PART] = values

    list(in_parallel(fill, range(0, size, _PART)))
    return found
