"""Cells, or rows, as the values of their keys."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from suffice.collapsing.keys import follows_from, is_op
from suffice.collapsing.query import numbers
from suffice.expr.arrays import Array, Bindings
from suffice.expr.nodes import ROWS, TRUE, Expr, walk
from suffice.expr.operations import kind_of
from suffice.threads import in_parallel

_PART = 32_768
_FEWEST_IN_PIECES = 3  # Columns that share a test.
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
        return _among(chosen, [expr], self.known)[0]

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


def _among(chosen: Array, exprs: list[Expr], known: Mapping[Expr, Array]) -> list[Array]:
    read = {x: known[x][chosen] for x in walk(exprs, known.__contains__) if x in known}
    values = Bindings({None: 1, ROWS: len(chosen)}).evaluate_all(exprs, read)
    return [np.broadcast_to(own, len(chosen)) for own in values]


def _in_parts(exprs: list[Expr], known: Mapping[Expr, Array]) -> Array:
    """exprs × entries, a part that fits the cache at a time."""
    found = np.empty((len(exprs), size := len(next(iter(known.values())))))

    def fill(start: int) -> None:
        part = {node: values[start : start + _PART] for node, values in known.items()}
        evaluate_together(exprs, part, found[:, start : start + _PART])

    list(in_parallel(fill, range(0, size, _PART)))
    return found


def evaluate_together(exprs: Sequence[Expr], known: Mapping[Expr, Array], out: Array) -> Array:
    """Into exprs × entries. Of a spline's columns, each entry computes only its own piece."""
    size, given, alike = out.shape[1], dict(known), defaultdict(list)
    for node in walk(exprs, lambda n: n in known or is_op(n, "where")):
        if node not in known and is_op(node, "where"):
            alike[node.args[0]].append(node)
    for choices in alike.values():
        if len(choices) >= _FEWEST_IN_PIECES:
            given |= zip(choices, _in_pieces(choices, known, size), strict=True)
    values = Bindings({None: 1, ROWS: size}).evaluate_all(exprs, given)
    for row, own in zip(out, values, strict=True):
        row[:] = own
    return out


def _in_pieces(choices: list[Expr], known: Mapping[Expr, Array], size: int) -> Array:
    """Follow the tests that these share, setting aside the entries that pass each."""
    found, left = np.empty((len(choices), size)), np.arange(size)
    while len(left):
        tests = [x.args[0] if is_op(x, "where") and x not in known else None for x in choices]
        ((test, count),) = Counter(filter(None, tests)).most_common(1) or [(TRUE, 0)]
        if count < _FEWEST_IN_PIECES:
            found[:, left] = _among(left, choices, known)
            break
        passed, choices = (
            [x.args[side] if own is test else x for x, own in zip(choices, tests, strict=True)]
            for side in (1, 2)
        )
        if (holds := _among(left, [test], known)[0] != 0).any():
            found[:, left[holds]] = _among(left[holds], passed, known)
            left = left[~holds]
    return found
