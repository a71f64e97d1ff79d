"""A design matrix as blocks, whose cost follows its terms and not its columns.

Numeric terms are one dense block, multiplied by BLAS. A factor is an indexed block, in which a row
holds one level and perhaps a number. So is a spline of a variable with few values, such as an age,
whose columns are held once for each value. The rows lie in chunks, which all the cores share.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np

from suffice.expr.arrays import Array
from suffice.threads import in_parallel

_CHUNK = 32_000
_LEAST_CHUNK, _MOST_VALUES = 4_000, 2_000_000
_TILE = 60_000  # Values, few enough to stay in it.
_FEW_GROUPS, _FEW_COLUMNS = 24, 3
_MOST_JOINED = 330  # Levels. The sums for a pair of such blocks still stay in the cache.
_LARGE, _HARMLESS = 100, 1e-3  # Rows of a square matrix, and posterior sds.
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

    def among(self, rows: slice | Array) -> "Indexed":
        numeric = None if self.numeric is None else self.numeric[rows]
        return replace(self, index=self.index[rows], numeric=numeric)

    def joined(self, other: "Indexed") -> "Indexed":
        """One block with the columns of both, and a level for each pair of their levels."""
        a, b = (x.coded(np.eye(x.levels + 1, x.levels)) for x in (self, other))
        coding = np.c_[a.repeat(len(b), axis=0), np.tile(b, (len(a), 1))]
        return Indexed(self.index * len(b) + other.index, len(coding) - 1, None, coding[:-1])

    def coded(self, by_level: Array) -> Array:
        """From levels to columns, along the last axis."""
        return by_level if self.coding is None else np.asarray(by_level @ self.coding)

    def weighted(self, weights: Array) -> Array:
        return weights if self.numeric is None else weights * self.numeric

    def sums(self, values: Array) -> Array:
        return np.bincount(self.index, self.weighted(values), self.levels + 1)[:-1]

    def cross(self, values: Array, weights: Array | None = None) -> Array:
        """From any × rows to any × its columns."""
        if len(values) <= _FEW_COLUMNS:
            sums = [self.sums(own if weights is None else own * weights) for own in values]
            return self.coded(np.stack(sums))
        size = len(self.index)
        entries = self.weighted(np.ones(size) if weights is None else weights)
        if self.levels <= _FEW_GROUPS and not values.flags.f_contiguous:  # It saves a transpose.
            return self.coded(values @ (entries * np.equal.outer(range(self.levels), self.index)).T)
        from scipy.sparse import csc_array

        members = csc_array((entries, self.index, np.arange(size + 1)), (self.levels + 1, size))
        return self.coded((members @ values.T)[:-1].T)

    def sums_by(self, groups: Array, count: int, values: Array) -> Array:
        """groups × columns"""
        pairs, size = groups * (self.levels + 1) + self.index, count * (self.levels + 1)
        return self.coded(
            np.bincount(pairs, self.weighted(values), size).reshape(count, -1)[:, :-1]
        )


@dataclass(frozen=True)
class Chunk:
    dense: Array  # columns × rows
    indexed: Sequence[Indexed]

    @cached_property
    def spans(self) -> list[slice]:
        """The columns of each indexed block."""
        ends = accumulate((block.width for block in self.indexed), initial=len(self.dense))
        return [slice(*pair) for pair in pairwise(ends)]

    def times(self, coefficients: Array) -> Array:
        """From any × columns to any × rows."""
        values = coefficients[..., : len(self.dense)] @ self.dense
        for block, span in zip(self.indexed, self.spans, strict=True):
            own = coefficients[..., span]
            effects = np.zeros((*own.shape[:-1], block.levels + 1))
            effects[..., :-1] = own if block.coding is None else own @ block.coding.T
            values += block.weighted(effects.take(block.index, axis=-1))
        return np.asarray(values)

    def sums(self, values: Array) -> Array:
        """From draws × rows to draws × columns."""
        return np.hstack([values @ self.dense.T, *(block.cross(values) for block in self.indexed)])

    def _dense_cross(self, weights: Array, other: "Chunk") -> Array:
        total, sign = np.zeros((len(self.dense), len(other.dense))), _one_sign(weights)
        symmetric = other is self and sign  # BLAS halves the work for that form.
        scales = np.sqrt(sign * weights) if symmetric else weights
        for rows in _tiles(*self.dense.shape):
            scaled = self.dense[:, rows] * scales[rows]
            total += scaled @ (scaled if symmetric else other.dense[:, rows]).T
        return sign * total if symmetric else total

    def cross(self, weights: Array, other: "Chunk") -> Array:
        """Its transpose, times the weights, times the other."""
        if other is self and len(weights) > _LEAST_CHUNK and (joined := self._joined) is not None:
            columns = np.argsort(joined[1])
            return joined[0]._cross(weights, joined[0])[np.ix_(columns, columns)]
        return self._cross(weights, other)

    @cached_property
    def _joined(self) -> tuple["Chunk", Array] | None:
        """With small factors joined, since each pair of blocks takes a pass; and its columns."""
        blocks = [(b, np.r_[span]) for b, span in zip(self.indexed, self.spans, strict=True)]
        kept = [pair for pair in blocks if pair[0].numeric is not None]
        plain = sorted(
            (pair for pair in blocks if pair[0].numeric is None), key=lambda pair: pair[0].levels
        )
        while plain:
            block, columns = plain.pop()
            while plain and (block.levels + 1) * (plain[0][0].levels + 1) <= _MOST_JOINED:
                small, more = plain.pop(0)
                block, columns = block.joined(small), np.r_[columns, more]
            kept.append((block, columns))
        if len(kept) == len(blocks):
            return None
        columns = np.concatenate([np.arange(len(self.dense)), *(own for _, own in kept)])
        return Chunk(self.dense, [block for block, _ in kept]), columns

    def _cross(self, weights: Array, other: "Chunk") -> Array:
        if len(other.dense) < len(self.dense):
            return other._cross(weights, self).T
        by_level = (block.cross(self.dense, weights) for block in other.indexed)
        top = np.hstack([self._dense_cross(weights, other), *by_level])
        found = np.pad(top, [(0, sum(block.width for block in self.indexed)), (0, 0)])
        for a, (block, span) in enumerate(zip(self.indexed, self.spans, strict=True)):
            own = block.weighted(weights)
            left = top[:, span] if other is self else block.cross(other.dense, weights)
            found[span, : len(other.dense)] = left.T
            for b, (second, columns) in enumerate(zip(other.indexed, other.spans, strict=True)):
                if other is self and b < a:
                    found[span, columns] = found[columns, span].T
                elif second is block and block.coding is None:
                    np.fill_diagonal(found[span, columns], block.sums(own))
                elif second is block and block.coding is not None:
                    found[span, columns] = block.coded(block.coding.T * block.sums(own))
                else:
                    pairs = second.sums_by(block.index, block.levels + 1, own)[:-1]
                    found[span, columns] = block.coded(pairs.T).T
        return found

    def grouped(self, groups: Array, count: int, weights: Array) -> Array:
        """groups × columns"""
        dense = Indexed(groups, count).cross(self.dense, weights).T
        return np.hstack(
            [dense, *(block.sums_by(groups, count, weights) for block in self.indexed)]
        )


def _tiles(columns: int, rows: int) -> list[slice]:
    step = max(_TILE // columns, 500)
    return [slice(start, start + step) for start in range(0, rows, step)]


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


def rounded(matrix: Array, harm: Callable[[Array], float]) -> Array:
    """A large one in single precision, which a kernel reads in half the time, if that is harmless.

    `harm` takes the change, and gives its effect on a posterior in sds.
    """
    if len(matrix) < _LARGE:
        return matrix
    with np.errstate(over="ignore"):
        single = matrix.astype(np.float32).astype(float)
    return single if np.isfinite(single).all() and harm(single - matrix) < _HARMLESS else matrix


def chunk_rows(size: int, width: int, numeric: int) -> int:
    """A chunk's cross-products are a dense matrix, which must not cost more than its rows. And on
    short columns, threads spend their time waiting for the GIL. At a power of two, the columns
    would contend for the same lines of the cache."""
    long = max(min(3.5 * _CHUNK, _MOST_VALUES / (numeric + 1)), min(width**2 / 16, 2 * _CHUNK))
    pairs = math.ceil(size / (2 * max(long, _CHUNK)))  # So that two cores have as much to do.
    return max(size // (2 * pairs or 1), _LEAST_CHUNK) // 16 * 16 + 24


class BlockMatrix:
    """A column of ones, then the `numeric` columns less their `centres`, then the `indexed`."""

    def __init__(
        self,
        size: int,
        numeric: Sequence[Array],
        centres: Array,
        indexed: Sequence[Indexed],
        step: int = 0,
    ) -> None:
        """Matrices that are to be multiplied need the same `step`, the rows of a chunk."""
        self.size, self.width = size, 1 + len(numeric) + sum(block.width for block in indexed)
        self.factors = [block for block in indexed if block.coding is None]  # They must be last.
        self._step = step or chunk_rows(size, self.width, len(numeric))
        self.numeric, self._centres, self.indexed = numeric, centres, indexed
        self._by_row = bool(indexed) and len(numeric) >= _FEW_COLUMNS  # As sums by level read it.
        self._kept: dict[int, Chunk] = {}

    @property
    def runs(self) -> list[slice]:
        """The rows of each chunk."""
        return [slice(k, min(k + self._step, self.size)) for k in range(0, self.size, self._step)]

    def among(self, rows: slice | Array) -> Chunk:
        size = rows.stop - rows.start if isinstance(rows, slice) else len(rows)
        dense = np.empty((1 + len(self.numeric), size))
        dense[0] = 1
        for column, values, centre in zip(dense[1:], self.numeric, self._centres, strict=True):
            np.subtract(values[rows], centre, out=column)
        if self._by_row:
            by_column, dense = dense, np.empty_like(dense, order="F")
            for tile in _tiles(*dense.shape):
                dense[:, tile] = by_column[:, tile]
        return Chunk(dense, [block.among(rows) for block in self.indexed])

    def chunk(self, rows: slice) -> Chunk:
        """For one of many passes. Fresh memory costs more than a copy, but less than turning it."""
        if not self._by_row:
            return self.among(rows)
        return self._kept.get(rows.start) or self._kept.setdefault(rows.start, self.among(rows))

    def _total(self, work: Callable[[Chunk, Array], Array], weights: Array) -> Array:
        return np.asarray(sum(in_parallel(lambda x: work(self.among(x), weights[x]), self.runs)))

    def grouped(self, groups: Array, count: int, weights: Array) -> Array:
        """The weighted sum of each group's rows."""

        def work(rows: slice) -> tuple[Array, Array]:
            present = np.bincount(groups[rows], minlength=count) > 0
            own = (np.cumsum(present) - 1)[groups[rows]]
            return present, self.chunk(rows).grouped(own, int(present.sum()), weights[rows])

        sums = np.zeros((count, self.width))
        for present, part in in_parallel(work, self.runs):
            sums[present] += part
        return sums

    def root(self, weights: Array, mapping: Array) -> Array:
        """R, where R'R is the weighted cross-products of the matrix times `mapping`.

        Cross-products square the condition number, so that they cannot tell year² from a line in
        year. The directions in which they are weak are therefore measured again, on the rows.
        """
        from scipy.sparse import csr_array

        crossed, turned = self._total(lambda c, w: c.cross(w, c), weights), csr_array(mapping.T)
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
            leak = self._total(lambda c, w: c.sums(c.times(faint) * w), weights) @ strong.T
            faint = faint - leak / values[~weak] @ strong
            squares = self._total(lambda c, w: (x := c.times(faint)) * w @ x.T, weights)
            values[weak], turn = np.linalg.eigh(squares)
            vectors[:, weak] = vectors[:, weak] @ turn
        root[:, used] = np.sqrt(values.clip(min=0))[:, None] * vectors.T * scales[used]
        return root
