"""A predictor's design matrix, worked out from the cells: its means, spreads and collinearity."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from itertools import accumulate

import numpy as np

from suffice.collapsing.comoments import average_and_variance
from suffice.collapsing.layout import Layout
from suffice.collapsing.levels import Levels
from suffice.collapsing.matrix import BlockMatrix, Indexed, inverse_cholesky
from suffice.expr.arrays import Array
from suffice.expr.nodes import ONE, Expr
from suffice.model.plates import Plate
from suffice.model.predictors import Block

_CHUNK = 2**21  # Entries of the dense design that exist at one time.
_MANY_COLUMNS = 150
_MOST_QR_WORK = 3e7
_ROUNDING = 4e-15  # Relative to a column's size, a spread below this is no spread.
_COLLINEAR = 1e-11


def contrasts(levels: Levels, plate: Plate) -> Array:
    """levels × coefficients. Along a summed axis, the last level is minus the sum of the rest."""
    blocks = [
        np.r_[np.eye(len(labels)), -np.ones((int(axis.summed), len(labels)))]
        for axis, labels in zip(plate.axes, levels.coordinates(plate), strict=True)
    ]
    return reduce(np.kron, blocks)


@dataclass(frozen=True)
class Columns:
    """One block's columns. Each level has its own, unless a `coding` gives a row for each level."""

    start: int
    size: int
    position: Array  # Each cell's level. Just past the last, all the columns are zero.
    coding: Array | None
    values: Array  # Of the numeric part: its mean in each cell, or at each of the `codes`.
    root: Array | None  # The scatter within each cell, under co-moments.
    plain: bool  # It is one numeric column, on no plate.
    overall: tuple[float, float]  # The mean and variance of the numeric part.
    codes: Array | None = None  # Which of a few values each cell has, as in a spline of an age.
    indicator: bool = False  # The numeric part is 1.

    @cached_property
    def mean(self) -> Array:
        return self.values if self.codes is None else self.values.take(self.codes)

    def at(self, cells: Array) -> Array:
        return self.values[cells if self.codes is None else self.codes[cells]]

    @property
    def span(self) -> slice:
        return slice(self.start, self.start + self.size)

    @property
    def levels(self) -> int:
        return self.size if self.coding is None else len(self.coding)

    def by_level(self, values: Array) -> Array:
        if self.plain:
            return np.sum(values, keepdims=True)
        return np.bincount(self.position, values, self.levels + 1)[: self.levels]

    def coded(self, by_level: Array) -> Array:
        return by_level if self.coding is None else np.asarray(by_level @ self.coding)

    def sums(self, values: Array) -> Array:
        return self.coded(self.by_level(values))

    def times(self, coefficients: Array) -> Array:
        effects = coefficients if self.coding is None else self.coding @ coefficients
        return np.asarray(np.append(effects, 0)[self.position] * self.mean)

    @property
    def scatter(self) -> Array:
        return np.zeros(len(self.mean)) if self.root is None else np.sum(self.root**2, axis=1)


class Design:
    """`by_level` holds the same blocks as the rows read them."""

    def __init__(
        self, layout: Layout, blocks: Sequence[Block], by_level: Sequence[Block], weight: Expr
    ) -> None:
        self.layout, self.blocks, self.weight = layout, blocks, weight
        self.weights, levels = layout.weights(weight), layout.levels
        sizes = [layout.bindings.sizes[block.parameter.node.plate] for block in blocks]
        *starts, self.width = accumulate(sizes, initial=0)
        self.labels = [x for block in blocks for x in levels.variable(block.parameter).labels]
        zeros = np.zeros(len(self.weights), dtype=np.intp)
        plain = [b.numeric for b, read in zip(blocks, by_level, strict=True) if not read.plate]
        tabled: dict[Expr, tuple[Array, Array, Array]] = {}
        for own, table, codes in layout.values.tables(plain if not layout.plan.moments else ()):
            weights = np.bincount(codes, self.weights, len(table))
            tabled |= {x: (values, weights, codes) for x, values in zip(own, table.T, strict=True)}
        layout.values.remember(block.numeric for block in blocks if block.numeric not in tabled)

        def columns(block: Block, read: Block, start: int, size: int) -> Columns:
            if read.plate is None and block.numeric in tabled:
                values, weights, codes = tabled[block.numeric]
                overall = average_and_variance(weights, values, None)
                return Columns(start, size, zeros, None, values, None, True, overall, codes)
            position = layout.values(read.plate.position).astype(np.intp) if read.plate else zeros
            coding = contrasts(levels, block.plate) if block.plate and read is not block else None
            made = partial(Columns, start, size, position, coding, plain=read.plate is None)
            if block.numeric is ONE:
                return made(layout.values(ONE), None, overall=(1.0, 0.0), indicator=True)
            spread = layout.spread(block.numeric, weight)
            return made(*spread, overall=average_and_variance(self.weights, *spread))

        self.columns = list(map(columns, blocks, by_level, starts, sizes))
        self.mean, self.sd = np.zeros(self.width), np.zeros(self.width)
        total = self.weights.sum()
        for c in self.columns:
            if c.plain:
                self.mean[c.span], self.sd[c.span] = c.overall[0], np.sqrt(c.overall[1])
                continue
            first = c.sums(self.weights if c.indicator else self.weights * c.mean)
            mean = first / total
            if c.coding is None:
                inside = first if c.indicator else c.sums(self.weights)
                outside = total - inside if c.size > 1 or c.position.any() else 0.0
                if c.indicator:
                    squares = inside * (1 - mean) ** 2
                else:
                    gaps = c.mean - np.append(mean, 0)[c.position]
                    squares = c.sums(self.weights * gaps**2 + c.scatter)
                squares += outside * mean**2
            else:  # The column has both signs, so nothing cancels.
                raw = c.by_level(self.weights * c.mean**2 + c.scatter)
                squares = raw @ c.coding**2 - total * mean**2
            self.mean[c.span], self.sd[c.span] = mean, np.sqrt(np.maximum(squares, 0) / total)
        self.constant = self.sd <= _ROUNDING * np.sqrt(len(self.weights)) * np.abs(self.mean)

    def rows(self, cells: Array) -> Array:
        """These cells' rows of the design, at their means."""
        return self._dense(cells, [c.at(cells)[:, None] for c in self.columns])

    def _dense(self, cells: Array, values: Sequence[Array | None]) -> Array:
        depth = max((v.shape[1] for v in values if v is not None), default=1)
        dense = np.zeros((len(cells), depth, self.width))
        for c, value in zip(self.columns, values, strict=True):
            inside = np.flatnonzero(c.position[cells] < c.levels)
            position = c.position[cells[inside]]
            if value is not None and c.coding is None:
                dense[inside, :, c.start + position] = value[inside]
            elif value is not None and c.coding is not None:
                dense[inside, :, c.span] = value[inside, :, None] * c.coding[position, None]
        return dense.reshape(len(cells) * depth, self.width)

    def times(self, coefficients: Array) -> Array:
        return np.asarray(sum(c.times(coefficients[c.span]) for c in self.columns))

    def means_by(self, own: Columns, c: Columns) -> Array:
        """The means of some columns over the rows of each level of others."""
        pairs = own.position * (c.levels + 1) + c.position
        sums = np.bincount(pairs, self.weights * c.mean, own.size * (c.levels + 1))
        sizes = np.maximum(own.sums(self.weights), 1e-300)
        return c.coded(sums.reshape(own.size, -1)[:, : c.levels] / sizes[:, None])

    def chunks(self, cells: Array) -> Iterator[Array]:
        size = max(_CHUNK // (self.width + 1), self.width)
        return (cells[start : start + size] for start in range(0, len(cells), size))

    def triangle(
        self, weights: Array, centre: Array, extra: tuple[Array, Array | None] | None = None
    ) -> Array:
        """A square root of the centred rows' cross-products, with any `extra` column last."""
        width, cells = self.width + (extra is not None), np.flatnonzero(weights)
        if len(cells) * width**2 > _MOST_QR_WORK:
            root = self._root_by_blocks(weights, cells, centre, extra[0] if extra else None)
        else:
            between = self.rows(cells) - centre
            between = between if extra is None else np.c_[between, extra[0][cells]]
            root = np.linalg.qr(between * np.sqrt(weights[cells, None]), mode="r")
        scatter = None if extra is None else extra[1]
        if all(c.root is None for c in self.columns):
            norm = 0 if scatter is None else np.linalg.norm(scatter[cells])
            return np.r_[root, norm * np.eye(1, width, width - 1)]
        scattered = [c.root is not None for c in self.columns for _ in range(c.size)]
        varying = np.flatnonzero([*scattered, extra is not None])
        inner = np.zeros((0, len(varying)))
        for some in self.chunks(cells):
            roots = [None if c.root is None else c.root[some] for c in self.columns]
            within = self._dense(some, roots)
            if extra is not None:
                last = np.zeros(len(within)) if scatter is None else scatter[some].ravel()
                within = np.c_[within, last]
            inner = np.linalg.qr(np.r_[inner, within[:, varying]], "r")
        spread = np.zeros((len(inner), width))
        spread[:, varying] = inner
        return np.r_[root, spread]

    def _root_by_blocks(
        self, weights: Array, cells: Array, centre: Array, extra: Array | None
    ) -> Array:
        used = slice(None) if len(cells) == len(weights) else cells
        plain = [c for c in self.columns if c.plain and c.codes is None]
        others = [c for c in self.columns if not c.plain]
        codes = {id(c.codes): c.codes for c in self.columns if c.codes is not None}
        numeric, places = [c.mean[used] for c in plain], [c.start for c in plain]
        centres = centre[places]
        if extra is not None:
            numeric, places = [*numeric, extra[used]], [*places, self.width]
            centres = np.append(centres, 0)
        indexed = []
        for shared in codes.values():
            own = [c for c in self.columns if c.codes is shared]
            table = np.transpose([c.values - centre[c.start] for c in own])
            indexed.append(Indexed(shared[used], len(table), None, table))
            places += [c.start for c in own]
        indexed += [
            Indexed(c.position[used], c.levels, None if c.indicator else c.mean[used])
            for c in others
        ]
        matrix = BlockMatrix(len(cells), numeric, centres, indexed)
        mapping, first = np.zeros((matrix.width, self.width + (extra is not None))), 1 + len(places)
        mapping[np.arange(1, first), places] = 1
        for c in others:
            mapping[0, c.span] = -centre[c.span]
            mapping[first : (first := first + c.levels), c.span] = c.coded(np.eye(c.levels))
        return matrix.root(weights[used], mapping)

    @cached_property
    def centre(self) -> Array:
        """The means of the columns that an intercept lets be centred, and 0 for the others."""
        centre = np.where(self.constant, 0, self.mean)
        for block, c in zip(self.blocks, self.columns, strict=True):
            if block.level:
                centre[c.span] = 0
        return centre

    @cached_property
    def slopes(self) -> Array:
        """The columns that vary, less one of any levels that stand in for an intercept."""
        varying = ~self.constant
        for block, c in zip(self.blocks, self.columns, strict=True):
            if block.level:
                varying[c.start + np.argmax(self.mean[c.span])] = False
        return np.flatnonzero(varying)

    @cached_property
    def standardised(self) -> Array:
        """A square root of the correlations of the `slopes`."""
        triangle = self.triangle(self.weights, self.mean)[:, self.slopes]
        return np.asarray(triangle / (self.sd[self.slopes] * np.sqrt(self.weights.sum())))

    @cached_property
    def _tolerance(self) -> float:
        sizes = np.abs(self.mean[self.slopes]) / self.sd[self.slopes]
        return float(max(_COLLINEAR, _ROUNDING * sizes.max(initial=0)))

    def null_space(self, among: Array | None = None) -> Array:
        """Rows: combinations of the standardised `slopes`, or of some, that never vary."""
        root = self.standardised if among is None else self.standardised[:, among]
        if self._inverse is not None:
            return np.zeros((0, root.shape[1]))
        values, vectors = self._decomposed if among is None else _decompose(root)
        return np.asarray(vectors[values <= self._tolerance])

    @cached_property
    def _inverse(self) -> Array | None:
        return inverse_if_sound(self.standardised)

    @cached_property
    def _decomposed(self) -> tuple[Array, Array]:
        return _decompose(self.standardised)

    @cached_property
    def collinear(self) -> Array:
        found = np.zeros(self.width, dtype=bool)
        found[self.slopes] = np.sum(self.null_space() ** 2, axis=0) > 1e-12
        return found

    @cached_property
    def inflation(self) -> Array:
        """Each column's variance inflation factor, or 1 where it is exactly collinear."""
        factors = np.ones(self.width)
        if self._inverse is not None:
            factors[self.slopes] = np.sum(self._inverse**2, axis=1)
            return np.maximum(factors, 1.0)
        values, vectors = self._decomposed
        sound = values > self._tolerance
        factors[self.slopes] = np.sum((vectors[sound] / values[sound, None]) ** 2, axis=0)
        return np.where(self.collinear, 1.0, np.maximum(factors, 1.0))


def inverse_if_sound(root: Array) -> Array | None:
    """For many columns, the quick way to show that none is near a combination of the others."""
    return inverse_cholesky(root.T @ root, 1e-7) if root.shape[1] > _MANY_COLUMNS else None


def _decompose(root: Array) -> tuple[Array, Array]:
    """As many singular values as there are columns, and the vectors that go with them."""
    square = np.concatenate([root, np.zeros((max(root.shape[1] - len(root), 0), root.shape[1]))])
    if not square.size:
        return np.zeros(0), np.zeros((0, 0))
    _, values, vectors = np.linalg.svd(square, full_matrices=False)
    return values, vectors
