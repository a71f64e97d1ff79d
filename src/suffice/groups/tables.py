"""A likelihood as tables of cells, in which each cell reads one level of each grouping."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from suffice.collapsing.row_model import NotApplicable
from suffice.compile import runs
from suffice.expr import functions as f
from suffice.expr.arrays import Array, Bindings
from suffice.expr.nodes import (
    ZERO,
    Call,
    Data,
    Dot,
    Expr,
    Gather,
    Param,
    Scatter,
    Sum,
    params_of,
    walk,
)
from suffice.expr.rewrites import rebuild, transform
from suffice.expr.separation import degree, without_constants
from suffice.groups.groupings import Grouping

ENTANGLED = "a row reads several levels of one grouping, so the levels are not independent"


@dataclass(frozen=True)
class Table:
    plate: str
    value: Expr  # It reads a grouping's effects only as Gather(node, levels[its plate]).
    levels: Mapping[str, Data]

    @cached_property
    def columns(self) -> list[Data]:
        """The arrays that have an entry, or a row, for each cell."""
        nodes = [
            n for n in walk([self.value], lambda n: n.plate != self.plate) if n.plate == self.plate
        ]
        matrices = [node.matrix for node in nodes if isinstance(node, Dot)]
        return [*(node for node in nodes if isinstance(node, Data)), *matrices]

    def lay_out(self, plate: str, cells: Array, counts: Array, bindings: Bindings) -> None:
        """Keep just these cells, which are sorted by their level of a plate, in runs of those."""
        index, before = self.levels[plate], dict(bindings.arrays)
        places, fillers = runs.lay_out(index, counts, bindings)
        rows = np.pad(cells, (0, 1)).take(places)
        ends = {own: bindings.sizes[name] for name, own in self.levels.items()}
        for column in (column for column in self.columns if column is not index):
            bindings.arrays[column] = before[column].take(rows, axis=0)
            if column in ends:
                bindings.arrays[column][fillers] = ends[column]


class _Flattener:
    def __init__(self, plate: str, groupings: Sequence[Grouping], bindings: Bindings) -> None:
        self.plate, self.bindings = plate, bindings
        self.nodes = {node for grouping in groupings for node in grouping.nodes}
        self.reads: dict[str, list[Gather]] = defaultdict(list)

    def _entangled(self, value: Expr) -> bool:
        return not self.nodes.isdisjoint(params_of(value))

    def at(self, value: Expr, index: Expr) -> Expr:
        """value[index], with the indexing moved in until it meets the effects themselves."""
        bindings, size = self.bindings, self.bindings.sizes[value.plate]
        if value.plate is None:
            return self.flat(value)
        if not value.varies:
            return bindings.data(bindings.evaluate(Gather(value, index)), self.plate)
        if value in self.nodes:
            self.reads[value.plate].append(Gather(value, index))
        if value in self.nodes or not self._entangled(value):
            return Gather(value, index)
        places = bindings.evaluate(index).astype(np.intp)
        match value:
            case Call(op, args):
                inside = rebuild(value, tuple(self.at(arg, index) for arg in args))
                if places.max() < size or (op == "add" and all(arg.plate for arg in args)):
                    return inside
                return f.where(bindings.data(places < size, self.plate), inside, 0.0)
            case Gather(source, inner):
                composed = np.r_[bindings.evaluate(inner), bindings.sizes[source.plate]]
                return self.at(source, bindings.data(composed[places], self.plate))
            case Scatter(source, inner) if source.plate:
                targets = bindings.evaluate(inner).astype(np.intp)
                inverse = np.full(size + 1, len(targets))
                inverse[targets] = np.arange(len(targets))
                if np.count_nonzero(inverse[:size] < len(targets)) == len(targets):
                    return self.at(source, bindings.data(inverse[places], self.plate))
        raise NotApplicable(ENTANGLED)

    def flat(self, value: Expr) -> Expr:
        def replace(node: Expr) -> Expr | None:
            if node.plate == self.plate and isinstance(node, Call | Gather):
                return self.at(node.value, node.index) if isinstance(node, Gather) else None
            if self._entangled(node) or (node.plate and isinstance(node, Scatter | Param)):
                raise NotApplicable(ENTANGLED)
            return node

        return transform([value], replace)[0]

    def table(self, value: Expr) -> Table:
        """Each effect is read at the cell's one level, and masked where it was not read before."""
        bindings, levels, masked = self.bindings, {}, dict[Expr, Expr]()
        for plate, reads in self.reads.items():
            size, indices = bindings.sizes[plate], list(dict.fromkeys(r.index for r in reads))
            own = dict(zip(indices, bindings.evaluate_all(indices), strict=True))
            level = reduce(np.minimum, own.values())
            if len(own) > 1 and any(((x != level) & (x < size)).any() for x in own.values()):
                raise NotApplicable(ENTANGLED)
            levels[plate] = bindings.data(level if level.max() < size else level % size, self.plate)
            for read in reads:
                masked[read] = Gather(read.value, levels[plate])
                if not (inside := own[read.index] < size).all():
                    masked[read] *= bindings.data(inside, self.plate)
        return Table(self.plate, transform([value], masked.get)[0], levels)


def indexed(value: Expr, places: Array, groupings: Sequence[Grouping], bindings: Bindings) -> Table:
    """Some elements of a vector that is made of the effects."""
    own = _Flattener(plate := bindings.plate("places", len(places)), groupings, bindings)
    return own.table(own.at(value, bindings.data(places, plate)))


def tables_of(
    log_likelihood: Expr, groupings: Sequence[Grouping], bindings: Bindings
) -> tuple[list[Table], Expr]:
    """Up to a constant, it is the sum over these tables plus a rest that reads no effects."""
    nodes = {node for grouping in groupings for node in grouping.nodes}
    tables, rest, pending = [], [], [without_constants(log_likelihood)]
    while pending:
        match addend := pending.pop():
            case _ if nodes.isdisjoint(params_of(addend)):
                rest.append(addend)
            case Call("add", args):
                pending += reversed(args)
            case Sum(value, over):
                own = _Flattener(over, groupings, bindings)
                tables.append(own.table(own.flat(value)))
            case _:
                raise NotApplicable(ENTANGLED)
    return tables, f.add_all(rest)


def parents(tables: Sequence[Table], inner: str, outer: str, bindings: Bindings) -> Array | None:
    """The level of the outer grouping that holds each of the inner's, if they are nested."""
    pairs = [
        (bindings.arrays[t.levels[inner]].astype(np.intp), bindings.arrays[t.levels[outer]])
        for t in tables
        if inner in t.levels and outer in t.levels
    ]
    found = np.zeros(bindings.sizes[inner], dtype=np.intp)
    for children, own in pairs:
        found[children] = own
    return (
        found if pairs and all((found[children] == own).all() for children, own in pairs) else None
    )


def is_gaussian(tables: Sequence[Table], groupings: Sequence[Grouping]) -> bool:
    """Whether these groupings' effects are jointly normal, given everything else."""
    nodes = {node for grouping in groupings for node in grouping.nodes}
    normal = all(grouping.excess is ZERO for grouping in groupings)
    return normal and all(degree(table.value, nodes) <= 2 for table in tables)
