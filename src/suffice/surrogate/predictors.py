"""A model's cells as block matrices, one for each linear predictor, and a density in those."""

from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass, replace

import numpy as np

from suffice.collapsing.keys import follows_from, is_op, totals_in
from suffice.collapsing.layout import Layout
from suffice.collapsing.matrix import BlockMatrix, Indexed, chunk_rows
from suffice.collapsing.row_model import Linear, NotApplicable, bending, by_index, to_expand
from suffice.expr import functions as f
from suffice.expr.arrays import Array, Bindings
from suffice.expr.derivatives import differentiable
from suffice.expr.nodes import (
    ONE,
    ROWS,
    TRUE,
    ZERO,
    Call,
    Data,
    Dot,
    Expr,
    Gather,
    Param,
    Stack,
    Sum,
    columns_of,
    params_of,
    walk,
)
from suffice.expr.operations import kind_of
from suffice.expr.rewrites import transform
from suffice.expr.separation import is_row_data
from suffice.families.distribution import COUNT, Distribution

MAX_WIDTH = 2_500
_BINS = 12  # Of a column that several terms read, as a spline's do.
_UNCONSTRAINED: dict[str, Callable[[Expr], Expr]] = {
    "exp": f.log,
    "sigmoid": lambda p: f.log(p) - f.log(1 - p),
}
_MOST_BENDING = 3
_SAMPLED = 4_096


@dataclass(frozen=True, slots=True)
class Slot:
    """One linear predictor, less its offset: the matrix times a span of the coordinates."""

    node: Param
    matrix: BlockMatrix
    span: slice


class Predictors:
    """`value` gives the coordinates, which are all the matrices' coefficients end to end.

    `density` is that of one cell, by the slots and by stand-ins for its data, the `inputs`.
    """

    def __init__(
        self,
        layout: Layout,
        natural: Mapping[Expr, Expr],
        left_out: Set[Expr] = frozenset(),
        further: Sequence[Expr] = (),
    ) -> None:
        """`natural` gives each parameter by the sampler's unknowns.

        Blocks that read a parameter which is `left_out` are set `apart`, each with its slot and its
        coefficients. Each `further` scalar gets a slot, which no cell reads.
        """
        self.apart: list[tuple[Param, Indexed, Expr]] = []
        self.layout, model, bindings = layout, layout.model, layout.bindings
        linear = to_expand(model)
        self._bending = bending(model, linear)
        shifted: dict[Expr, Expr] = {node: x.meaning + x.offset for node, x in linear.items()}
        for node, x in linear.items():  # The likelihood is nearer to quadratic in log sigma.
            value = None if x.reciprocal else natural.get(node)
            if isinstance(value, Call) and value.op in _UNCONSTRAINED:
                shifted[node] = f.call(value.op, x.slot)
                linear[node] = replace(x, base=_UNCONSTRAINED[value.op](node))
        self.laws = [o.distribution.substituted(shifted) for o in model.observations]
        density = f.add_all(
            self._density(law, o.y) for law, o in zip(self.laws, model.observations, strict=True)
        )
        if not linear or not set(params_of(density)) <= {x.slot for x in linear.values()}:
            raise NotApplicable("its arguments are not functions of linear predictors")
        residual = self.laws[0].residual(model.observations[0].y) if len(self.laws) == 1 else None
        read = [density, residual] if residual else [density]
        data = [node for node in walk(read, is_row_data) if is_row_data(node)]
        terms = [term for x in linear.values() for term in x.slopes]
        if not all(follows_from(layout.values.known, x) for x in (*data, *terms)):
            raise NotApplicable("its cells hold sums that no linear predictor reads")
        stand_ins: dict[Expr, Expr] = {
            x: Data(f"input #{k}", ROWS, "real") for k, x in enumerate(data)
        }
        self.density, *rest = differentiable(transform(read, stand_ins.get))
        self.residual = rest[0] if rest else None
        self.inputs = {stand_ins[x]: np.ascontiguousarray(layout.values(x)) for x in data}
        self.slots: list[Slot] = []
        widest = sum(bindings.sizes[parameter.node.plate] for parameter in model.parameters)
        self._step = chunk_rows(len(layout.values), widest, len(terms))
        more = [Linear(Param(f"further #{k}", ROWS), x, ZERO, {}) for k, x in enumerate(further)]
        parts = [part for x in (*linear.values(), *more) for part in self._add(x, left_out)]
        pairs = zip(self.slots, linear.values(), strict=False)
        self.positive = [slot.span.start for slot, x in pairs if x.reciprocal]  # Coordinates.
        self.nodes = tuple(slot.node for slot in self.slots)
        self.width = self.slots[-1].span.stop
        self.node = Param("the coordinates", plate := bindings.plate("coordinates", self.width))
        sizes = [bindings.sizes[part.plate] for part in parts]
        places = np.split(np.arange(self.width), np.cumsum(sizes)[:-1])
        self.value = f.add_all(
            bindings.spread(x, own, plate) for x, own in zip(parts, places, strict=True)
        )
        self.groupings = self._groupings(terms)

    def _density(self, law: Distribution, y: Expr) -> Expr:
        if self.layout.plan.strategy != "exact":
            return COUNT * law.log_density(y)
        pieces, known = law.pieces(y), self.layout.values.known
        if any(piece.squares for piece in pieces):
            raise NotApplicable("its cells hold cross-products")
        density = f.add_all(
            p.density if p.when is TRUE else f.where(p.when, p.density, 0.0) for p in pieces
        )
        fixed = {
            f.total(x): f.times(COUNT, x) for x in totals_in(density) if f.total(x) not in known
        }
        return transform([density], fixed.get)[0]

    def _add(self, linear: Linear, left_out: Set[Expr]) -> list[Expr]:
        """Make its slot, and give its coefficients as vectors."""
        values, bindings = self.layout.values, self.layout.bindings
        scalars: dict[Expr, Expr] = {}
        values.remember(term for term, slope in linear.slopes.items() if slope.plate)
        indexed, vectors = [], []
        for term, coefficient in {ONE: linear.base, **linear.slopes}.items():
            for index, part in by_index(coefficient).items():
                if index is None:
                    scalars[term] = part
                    continue
                numeric = None if term is ONE else values(term)
                block = Indexed(values(index).astype(np.intp), bindings.sizes[part.plate], numeric)
                if left_out.isdisjoint(params_of(part)):
                    indexed.append(block)
                    vectors.append(part)
                else:
                    self.apart.append((linear.slot, block, part))
        base, start = scalars.pop(ONE, ZERO), self.slots[-1].span.stop if self.slots else 0
        if (stop := start + 1 + len(scalars) + sum(block.levels for block in indexed)) > MAX_WIDTH:
            raise NotApplicable(f"it has over {MAX_WIDTH:,} coefficients and group effects")
        tables = list(values.tables(scalars))
        dense = [term for term in scalars if not any(term in own for own, *_ in tables)]
        values.remember(dense)
        numeric_columns, step = [values(term) for term in dense], len(values) // _SAMPLED + 1
        centres = np.array([x[::step].mean() for x in numeric_columns])
        means = [table[codes[::step]].mean(axis=0) for _, table, codes in tables]
        indexed[:0] = [
            Indexed(codes, len(table), None, table - mean)
            for (_, table, codes), mean in zip(tables, means, strict=True)
        ]
        if scalars:
            ordered = [scalars[term] for own in (dense, *(t[0] for t in tables)) for term in own]
            slopes = Stack(tuple(ordered), plate := bindings.plate("slopes", len(scalars)))
            base += Sum(bindings.data(np.concatenate([centres, *means]), plate) * slopes, plate)
            vectors.insert(0, slopes)
        matrix = BlockMatrix(len(values), numeric_columns, centres, indexed, self._step)
        self.slots.append(Slot(linear.slot, matrix, slice(start, stop)))
        return [base, *vectors]

    def _groupings(self, terms: list[Expr]) -> list[Array]:
        """Each cell's level of each factor, and its bin of each column that several terms read.

        A level that has a slope is split in three by the number that the slope multiplies.
        """
        found = [
            self.layout.values(term).astype(np.intp) for term in terms if kind_of(term) == "boolean"
        ]
        for block in (block for slot in self.slots for block in slot.matrix.factors):
            found.append(block.index)
            if (numeric := block.numeric) is not None:
                ends = numeric.mean() + np.array([-0.7, 0.7]) * numeric.std()
                found[-1] = 3 * block.index + np.digitize(numeric, ends)
        read = [columns[0] for term in terms if len(columns := columns_of(term)) == 1]
        for column in dict.fromkeys(read):
            if read.count(column) > 1 and column in self.layout.values.known:
                x = self.layout.values(column)
                found.append(((x - x.min()) * (_BINS / (np.ptp(x) or 1))).astype(np.intp))
        return found

    @property
    def unitless(self) -> Array:
        """The coordinates of each intercept and level, whose curvature says how informed it is."""
        firsts = [s.span.stop - sum(b.levels for b in s.matrix.factors) for s in self.slots]
        pairs = zip(self.slots, firsts, strict=True)
        return np.concatenate([np.r_[s.span.start, first : s.span.stop] for s, first in pairs])

    def branches(self) -> list[Array]:
        """The inputs that choose between forms of the density, and so cannot be averaged; and bins
        of those that an argument is curved in."""
        chosen = [node.args[0] for node in walk([self.density]) if is_op(node, "where")]
        chosen += [node.index for node in walk([self.density]) if isinstance(node, Gather)]
        curved = [self.layout.values(x) for x in self._bending[:_MOST_BENDING]]
        shares = np.linspace(0, 1, _BINS // max(len(curved), 1) + 1)[1:-1]
        bins = [np.digitize(x, np.quantile(x[:: len(x) // _SAMPLED + 1], shares)) for x in curved]
        return [*bins, *(values for node, values in self.inputs.items() if node in chosen)]

    def among(self, start: int, stop: int, bindings: Bindings) -> Expr:
        plate = bindings.plate("columns", stop - start)
        return Gather(self.node, bindings.data(np.arange(start, stop), plate))

    def dense_product(self, slot: int, matrix: Array, plate: str, bindings: Bindings) -> Expr:
        """Some rows of a slot's leading columns, less the first, times their coordinates."""
        if matrix.shape[1] == 1:
            return ZERO
        start = self.slots[slot].span.start
        slopes = self.among(start + 1, start + matrix.shape[1], bindings)
        return Dot(bindings.data(matrix[:, 1:]), slopes, str(slopes.plate), plate, False)

    def effects(self, slot: int, bindings: Bindings) -> list[Expr]:
        """For each of a slot's indexed blocks, what each level adds."""
        matrix, found = self.slots[slot].matrix, []
        end = self.slots[slot].span.start + 1 + len(matrix.numeric)
        for block in matrix.indexed:
            own = self.among(end, end := end + block.width, bindings)
            if block.coding is not None:
                levels = bindings.plate("levels", block.levels)
                own = Dot(bindings.data(block.coding), own, str(own.plate), levels, False)
            found.append(own)
        return found

    def inputs_of(self, rows: slice | Array) -> Mapping[Expr, Array]:
        return {node: values[rows] for node, values in self.inputs.items()}
