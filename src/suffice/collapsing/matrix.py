"""A design matrix as blocks, whose cost follows its terms and not its columns.

Numeric terms are one dense block, multiplied by BLAS. A factor is an indexed block, in which a row
holds one level and perhaps a number. So is a spline of a variable with few values, such as an age,
whose columns are held once for each value. The rows lie in chunks, which all the cores share.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np

from suffice.expr.arrays import Array
from suffice.threads import in_parallel

_CHUNK = 32_768
_FEW_GROUPS, _FEW_COLUMNS = 24, 3
_WEAK = 1e-7  # Of an eigenvalue of the scaled cross-products, below which it has few digits left.


@dataclass(frozen=True, slots=True)
class Indexed:
    index: Array  # An index of `levels` is a reference level, which has no column.
    levels: int
    numeric: Array | None = None
    coding: Array | None = None  # levels × columns, unless each level is a column.

    @property
    def width(self) -> int:
        return self.levels if self.coding is None else self.coding.shape[1]

    def among(self, rows: slice) -> "Indexed":
        numeric = None if self.numeric is None else self.numeric[rows]
        return replace(self, index=self.index[rows], numeric=numeric)

    def coded(self, by_level: Array) -> Array:
        """From levels to columns, along the last axis."""
        return by_level if self.coding is None else np.asarray(by_level @ self.coding)

    def weighted(self, weights: Array) -> Array:
        return weights if self.numeric is None else weights * self.numeric

    def sums(self, values: Array) -> Array:
        return np.bincount(self.index, self.weighted(values), self.levels + 1)[:-1]

    def sums_by(self, groups: Array, count: int, values: Array) -> Array:
        """groups × columns"""
        pairs, size = groups * (self.levels + 1) + self.index, count * (self.levels + 1)
        return self.coded(
            np.bincount(pairs, self.weighted(values), size).reshape(count, -1)[:, :-1]
        )


@dataclass(frozen=True)
class Chunk:
    rows: slice
    dense: Array  # columns × rows
    indexed: Sequence[Indexed]

    @cached_property
    def spans(self) -> list[slice]:
        """The columns of each indexed block."""
        ends = accumulate((block.width for block in self.indexed), initial=len(self.dense))
        return [slice(*pair) for pair in pairwise(ends)]

    def times(self, coefficients: Array) -> Array:
        """From draws × columns to draws × rows."""
        values = coefficients[:, : len(self.dense)] @ self.dense
        for block, span in zip(self.indexed, self.spans, strict=True):
            own = coefficients[:, span]
            padded = np.c_[
                own if block.coding is None else own @ block.coding.T, np.zeros(len(own))
            ]
            values += block.weighted(padded.take(block.index, axis=1))
        return np.asarray(values)

    def sums(self, values: Array) -> Array:
        """From draws × rows to draws × columns."""
        return np.hstack([values @ self.dense.T, *(_by_column(b, values) for b in self.indexed)])

    def _scaled(self, weights: Array) -> Array:
        """The dense columns times the weights, laid out for `_by_column`."""
        many = self.indexed and len(self.dense) > _FEW_COLUMNS
        return np.asarray(np.multiply(self.dense, weights, order="F" if many else "K"))

    def cross(self, weights: Array, other: "Chunk") -> Array:
        """Its transpose, times the weights, times the other."""
        if other is self and not self.indexed and (sign := _one_sign(weights)):
            scaled = self.dense * np.sqrt(sign * weights)
            return np.asarray(sign * (scaled @ scaled.T))  # BLAS halves the work for this form.
        top = other.sums(self._scaled(weights))
        found = np.pad(top, [(0, sum(block.width for block in self.indexed)), (0, 0)])
        scaled = None if other is self or not self.indexed else other._scaled(weights)
        for a, (block, span) in enumerate(zip(self.indexed, self.spans, strict=True)):
            own = block.weighted(weights)
            left = top[:, span] if scaled is None else _by_column(block, scaled)
            found[span, : len(other.dense)] = left.T
            for b, (second, columns) in enumerate(zip(other.indexed, other.spans, strict=True)):
                if other is self and b < a:
                    found[span, columns] = found[columns, span].T
                elif second is block and block.coding is None:
                    np.fill_diagonal(found[span, columns], block.sums(own))
                elif second is block:
                    found[span, columns] = block.coded(block.coded(np.diag(block.sums(own))).T)
                else:
                    pairs = second.sums_by(block.index, block.levels + 1, own)[:-1]
                    found[span, columns] = block.coded(pairs.T).T
        return found

    def grouped(self, groups: Array, count: int, weights: Array) -> Array:
        """groups × columns"""
        dense = _by_column(Indexed(groups, count, weights), self.dense).T
        return np.hstack(
            [dense, *(block.sums_by(groups, count, weights) for block in self.indexed)]
        )


def _by_column(block: Indexed, values: Array) -> Array:
    """From any × rows to any × its columns."""
    if len(values) <= _FEW_COLUMNS:
        return block.coded(np.stack([block.sums(own) for own in values]))
    from scipy.sparse import csc_array

    size = len(block.index)
    entries = block.weighted(np.ones(size)), block.index, np.arange(size + 1)
    members = csc_array(entries, (block.levels + 1, size))
    few = block.levels <= _FEW_GROUPS and not values.flags.f_contiguous  # It saves a transpose.
    return block.coded(((members.toarray() if few else members) @ values.T)[:-1].T)


def _one_sign(values: Array) -> int:
    return 1 if values.min() >= 0 else -1 if values.max() <= 0 else 0


def inverse_cholesky(products: Array, weakest: float) -> Array | None:
    """U, where U U' is the inverse; or None if an eigenvalue may be below `weakest`.

    It is a tenth of the work of the eigenvectors, which only such a matrix needs.
    """
    from scipy.linalg.lapack import dpotrf, dtrtri

    upper, failed = dpotrf(products)
    inverse = None if failed else np.asarray(dtrtri(upper)[0])
    return inverse if inverse is not None and np.sum(inverse**2) * weakest < 1 else None


class BlockMatrix:
    """A column of ones, then the `numeric` columns less their `centres`, then the `indexed`."""

    def __init__(
        self,
        size: int,
        numeric: Sequence[Array],
        centres: Array,
        indexed: Sequence[Indexed],
        widest: int = 0,
    ) -> None:
        """Matrices that are to be multiplied need the same `widest`, which sizes their chunks."""
        self.size, self.width = size, 1 + len(numeric) + sum(block.width for block in indexed)
        self.factors = [block for block in indexed if block.coding is None]  # They must be last.
        # Each chunk's cross-products are a dense matrix, which must not cost more than its rows.
        self._step = step = int(np.clip((widest or self.width) ** 2 // 128 * 8, _CHUNK, 65_536))

        def chunk(start: int) -> Chunk:
            rows = slice(start, min(start + step, size))
            dense = np.empty((1 + len(numeric), rows.stop - start))
            dense[0] = 1
            for column, values, centre in zip(dense[1:], numeric, centres, strict=True):
                np.subtract(values[rows], centre, out=column)
            return Chunk(rows, dense, [block.among(rows) for block in indexed])

        self._chunk = chunk

    @cached_property
    def chunks(self) -> list[Chunk]:
        """Until these are asked for, each pass builds its own and lets them go."""
        return list(self.each(lambda chunk: chunk))

    def each[T](self, work: Callable[[Chunk], T]) -> Iterator[T]:
        if "chunks" in vars(self):
            return in_parallel(work, self.chunks)
        return in_parallel(lambda start: work(self._chunk(start)), range(0, self.size, self._step))

    def total(self, work: Callable[[Chunk], Array]) -> Array:
        return np.asarray(sum(self.each(work)))

    def grouped(self, groups: Array, count: int, weights: Array) -> Array:
        """The weighted sum of each group's rows."""

        def work(chunk: Chunk) -> tuple[Array, Array]:
            present = np.bincount(groups[chunk.rows], minlength=count) > 0
            own = (np.cumsum(present) - 1)[groups[chunk.rows]]
            return present, chunk.grouped(own, int(present.sum()), weights[chunk.rows])

        sums = np.zeros((count, self.width))
        for present, part in self.each(work):
            sums[present] += part
        return sums

    def root(self, weights: Array, mapping: Array) -> Array:
        """R, where R'R is the weighted cross-products of the matrix times `mapping`.

        Cross-products square the condition number, so that they cannot tell year² from a line in
        year. The directions in which they are weak are therefore measured again, on the rows.
        """
        from scipy.sparse import csr_array

        crossed, turned = self.total(lambda c: c.cross(weights[c.rows], c)), csr_array(mapping.T)
        products = turned @ (turned @ crossed).T
        scales = np.sqrt(products.diagonal().clip(min=0))
        used, root = np.flatnonzero(scales), np.zeros((np.count_nonzero(scales), len(scales)))
        scaled = products[np.ix_(used, used)] / np.outer(scales[used], scales[used])
        if len(used) and inverse_cholesky(scaled, _WEAK) is not None:
            root[:, used] = np.linalg.cholesky(scaled, upper=True) * scales[used]
            return root
        values, vectors = np.linalg.eigh(scaled)
        if (weak := values < _WEAK).any():
            basis = (mapping[:, used] / scales[used] @ vectors).T
            faint, strong = basis[weak], basis[~weak]
            leak = self.total(lambda c: c.sums(c.times(faint) * weights[c.rows])) @ strong.T
            faint = faint - leak / values[~weak] @ strong
            squares = self.total(lambda c: (x := c.times(faint)) * weights[c.rows] @ x.T)
            values[weak], turn = np.linalg.eigh(squares)
            vectors[:, weak] = vectors[:, weak] @ turn
        root[:, used] = np.sqrt(values.clip(min=0))[:, None] * vectors.T * scales[used]
        return root
