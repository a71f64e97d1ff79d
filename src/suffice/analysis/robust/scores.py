"""A row's score and curvature, in the coefficients that the row reads."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import accumulate, combinations_with_replacement

import numpy as np
from scipy import sparse

from suffice.analysis.robust.jacobians import Sparse
from suffice.collapsing.layout import Layout
from suffice.collapsing.row_model import linear_predictors
from suffice.expr import functions as f
from suffice.expr.arrays import Array
from suffice.expr.derivatives import differentiable, gradient
from suffice.expr.nodes import ONE, ROWS, ZERO, Expr, Gather, Param, walk
from suffice.expr.rewrites import transform

type Pair = tuple[int, int]
type Coefficients = Sequence[Array]  # For each leaf, the value of each of its columns.


@dataclass(frozen=True, slots=True)
class Leaf:
    """A scalar, or a vector of which each row reads one element.

    It has a column for each element. A vector has one more, for the rows of a reference level.
    """

    node: Param  # It stands for the row's own element.
    value: Expr
    index: Expr  # ZERO, for a scalar.
    columns: slice


@dataclass(frozen=True, slots=True)
class Sums:
    """Over some rows, by the leaves' columns."""

    rows: float
    curvature: Sparse
    squares: Sparse  # Σ s s', over independent rows.
    counts: Array  # How many independent rows read each column.

    def __add__(self, other: "Sums") -> "Sums":
        return Sums(*(getattr(self, own.name) + getattr(other, own.name) for own in fields(self)))


@dataclass(frozen=True, slots=True)
class ClusterSums:
    """Over the rows that have a cluster. Either `scores` or `squares` is given."""

    rows: float
    clusters: int
    counts: Array  # How many clusters read each column.
    scores: Sparse | None = None  # clusters × columns
    squares: Sparse | None = None


def _reads_draws(node: Expr) -> bool:
    return node.varies and (node.plate != ROWS or isinstance(node, Gather))


class RowScores:
    """With η a row's linear predictors, x their slopes in the leaves and l its log density:

        score = Σ x[k] dl/dη[k],    curvature = -Σ x[k] x[m]' d²l/dη[k]dη[m].

    The curvature leaves out the second derivatives of η, whose terms have a mean of zero.
    """

    def __init__(self, layout: Layout) -> None:
        self.layout, model = layout, layout.model
        slots: dict[Expr, Expr] = {n: own.slot for n, own in linear_predictors(model).items()}
        read = list(filter(_reads_draws, walk(slots, lambda n: not n.varies or _reads_draws(n))))
        parts = [
            (n.value, n.index) if isinstance(n, Gather) and n.plate else (n, ZERO) for n in read
        ]
        widths = (layout.bindings.sizes[value.plate] + (i is not ZERO) for value, i in parts)
        ends = list(accumulate(widths, initial=0))
        self.leaves = [
            Leaf(Param(f"leaf #{k}", ROWS), value, index, slice(ends[k], ends[k + 1]))
            for k, (value, index) in enumerate(parts)
        ]
        self.width, nodes = ends[-1], [leaf.node for leaf in self.leaves]
        predictors = differentiable(transform(slots, dict(zip(read, nodes, strict=True)).get))
        self.design = [gradient(predictor, nodes) for predictor in predictors]

        laws = ((o.distribution.substituted(slots), o.y) for o in model.observations)
        (density,) = differentiable([f.add_all(law.log_density(y) for law, y in laws)])
        inputs = list(slots.values())
        first = differentiable(gradient(density, inputs))
        opened = dict(zip(inputs, predictors, strict=True)).get
        self.slopes = transform(first, opened)
        self.bends = {
            (k, m): -bend
            for k, slope in enumerate(first)
            for m, bend in enumerate(transform(gradient(slope, inputs), opened))
            if bend is not ZERO
        }
        self.kinked = any((k, k) not in self.bends for k in range(len(inputs)))
        # A frequency weight makes copies of a row. A survey weight multiplies one row's score.
        self.weight = model.weight * layout.rescaling
        self.copies = ONE if model.rescaled else model.weight
        self.power = self.weight if model.rescaled else ONE

    @property
    def exprs(self) -> list[Expr]:
        """All that is read of a row."""
        design, indices = (x for own in self.design for x in own), (x.index for x in self.leaves)
        return [*self.slopes, *self.bends.values(), *design, *indices, self.weight]

    @cached_property
    def scores(self) -> list[Expr]:
        return [
            f.add_all(slope * x for slope, x in zip(self.slopes, column, strict=True))
            for column in zip(*self.design, strict=True)
        ]

    @cached_property
    def pairs(self) -> list[Pair]:
        return list(combinations_with_replacement(range(len(self.leaves)), 2))

    def curvature(self, a: int, b: int) -> Expr:
        x = self.design
        return f.add_all(bend * x[k][a] * x[m][b] for (k, m), bend in self.bends.items())

    def columns(self, indices: Sequence[Array]) -> list[Array]:
        """The column that each entry reads of each leaf."""
        pairs = zip(self.leaves, indices, strict=True)
        return [leaf.columns.start + index.astype(np.intp) for leaf, index in pairs]

    def known(self, coefficients: Coefficients, indices: Sequence[Array]) -> dict[Expr, Array]:
        return {
            leaf.node: values if leaf.index is ZERO else values[index.astype(np.intp)]
            for leaf, values, index in zip(self.leaves, coefficients, indices, strict=True)
        }

    def _symmetric(self, columns: Sequence[Array], sums: Mapping[Pair, Array]) -> Sparse:
        """From each entry's sum for each pair of leaves."""
        both = [*sums.items(), *(((b, a), x) for (a, b), x in sums.items() if a != b)]
        places = [np.concatenate([columns[pair[side]] for pair, _ in both]) for side in (0, 1)]
        values = np.concatenate([x for _, x in both])
        return sparse.csr_array((values, tuple(places)), shape=(self.width, self.width))

    def counts(self, columns: Sequence[Array], copies: Array) -> Array:
        return np.sum([np.bincount(own, copies, self.width) for own in columns], axis=0)

    def summands(self, squared: bool) -> list[Expr]:
        """The curvatures and then the squares, by pair. Each is to be summed with the weights."""
        s = self.scores
        squares = (self.power * s[a] * s[b] if squared else ZERO for a, b in self.pairs)
        return [*(self.curvature(a, b) for a, b in self.pairs), *squares]

    def assembled(
        self, rows: float, columns: Sequence[Array], copies: Array, totals: Sequence[Array]
    ) -> Sums:
        """From each entry's totals of the summands."""
        curvature, squares = (
            self._symmetric(columns, dict(zip(self.pairs, own, strict=False)))
            for own in (totals, totals[len(self.pairs) :])
        )
        return Sums(rows, curvature, squares, self.counts(columns, copies))
