"""Groupings that lie one inside the next, so that each outermost level stands on its own."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise

import numpy as np
from scipy.sparse import csc_array

from suffice.collapsing.codes import mixed
from suffice.collapsing.row_model import NotApplicable
from suffice.expr import functions as f
from suffice.expr.arrays import Array, Bindings
from suffice.expr.nodes import Expr, Param, Scatter, params_of
from suffice.groups.conditional import Conditional
from suffice.groups.groupings import Grouping
from suffice.groups.tables import Table, is_gaussian, parents, tables_of
from suffice.threads import in_parallel

_LANES = 8
_CHUNK = 100_000  # Cells: enough to repay binding them, and few enough to stay in the cache.


def _interleaved(count: int) -> Array:
    """An order in which neighbours come from far apart, so that their sums do not wait on each
    other. It runs past the count, to fill the kernel's last vector."""
    return np.arange(_LANES * max(-(-count // _LANES), 1)).reshape(_LANES, -1).T.ravel()


class _Members:
    def __init__(self, owners: Array, size: int) -> None:
        ends = np.arange(len(owners) + 1, dtype=np.int32)
        parts = np.ones(len(owners), dtype=np.int8), owners.astype(np.int32), ends
        by_owner = csc_array(parts, (size, len(owners))).tocsr()
        self._members, self._starts = by_owner.indices, by_owner.indptr
        self.counts = np.diff(self._starts)

    def of(self, owners: Array) -> tuple[Array, Array]:
        """Their members, and the place among them of each one's owner."""
        counts = self.counts[owners]
        shifts = np.repeat(self._starts[owners] - (np.cumsum(counts) - counts), counts)
        return self._members[shifts + np.arange(len(shifts))], np.repeat(
            np.arange(len(owners)), counts
        )


@dataclass(frozen=True, slots=True)
class Part:
    """Some of the outermost levels, with all that lies inside them."""

    bindings: Bindings
    levels: list[Array]  # Of each grouping.


class Nest:
    """The innermost grouping is first. All but the last must have a gaussian conditional."""

    def __init__(
        self, groupings: Sequence[Grouping], log_likelihood: Expr, bindings: Bindings
    ) -> None:
        for grouping in groupings:
            grouping.require_one_population()
        self.groupings, self.bindings = groupings, bindings.copy()
        self.tables, self.rest = tables_of(log_likelihood, groupings, self.bindings)
        self._parents = []
        for inner, outer in pairwise(g.plate for g in groupings):
            if (found := parents(self.tables, inner, outer, self.bindings)) is None:
                raise NotApplicable("the large groupings are crossed")
            self._parents.append(self.bindings.data(found, inner))
        self.nodes = [node for grouping in groupings for node in grouping.nodes]
        read = params_of(*(t.value for t in self.tables), *(g.log_prior for g in groupings))
        self.given: list[Param] = [node for node in read if node not in self.nodes]
        if {node.plate for node in self.given} & {grouping.plate for grouping in groupings}:
            raise NotApplicable("the levels have other parameters beside their effects")
        gaussian = is_gaussian(self.tables, groupings)
        if self._parents and not gaussian:
            raise NotApplicable("only a gaussian integrates over nested groupings exactly")
        self.conditionals: list[Conditional] = []
        for k, grouping in enumerate(groupings):
            own = f.add_all(
                Scatter(table.value, table.levels[grouping.plate], grouping.plate)
                for table in self.tables
                if self._depth(table) == k
            )
            if k:
                own += Scatter(self.conditionals[-1].integral, self._parents[k - 1], grouping.plate)
            outer_nodes = [node for g in groupings[:k:-1] for node in g.nodes]
            self.conditionals.append(
                Conditional(grouping, own, [*self.given, *outer_nodes], gaussian)
            )
        self.size = bindings.sizes[groupings[-1].plate]

    def _depth(self, table: Table) -> int:
        return next(k for k, g in enumerate(self.groupings) if g.plate in table.levels)

    @cached_property
    def _members(self) -> tuple[list[_Members], list[_Members]]:
        """The cells of each table by their innermost level, and each grouping's by the next's."""
        arrays, sizes = self.bindings.arrays, self.bindings.sizes
        plates = [grouping.plate for grouping in self.groupings]
        own = [(t, plates[self._depth(t)]) for t in self.tables]
        return (
            [_Members(arrays[table.levels[plate]], sizes[plate]) for table, plate in own],
            [
                _Members(arrays[p], sizes[plate])
                for p, plate in zip(self._parents, plates[1:], strict=True)
            ],
        )

    def outermost(self, plate: str, levels: Array) -> Array:
        depth = [grouping.plate for grouping in self.groupings].index(plate)
        for parent in self._parents[depth:]:
            levels = self.bindings.arrays[parent][levels].astype(np.intp)
        return levels

    @cached_property
    def cells(self) -> Array:
        """In each outermost level."""
        total = np.zeros(self.size)
        for table, members in zip(self.tables, self._members[0], strict=True):
            plate, counts = self.groupings[self._depth(table)].plate, members.counts
            total += np.bincount(self.outermost(plate, np.arange(len(counts))), counts, self.size)
        return total

    def take(self, outermost: Array) -> Part:
        own, (cells, children) = self.bindings.copy(), self._members
        levels, above = [outermost], list[Array]()
        for parent, members in zip(self._parents[::-1], children[::-1], strict=True):
            inner, owners = members.of(levels[0])
            levels, above = [inner, *levels], [owners, *above]
            own.arrays[parent] = owners.astype(float)
        for grouping, chosen in zip(self.groupings, levels, strict=True):
            own.sizes[grouping.plate] = len(chosen)
        for table, members in zip(self.tables, cells, strict=True):
            depth = self._depth(table)
            chosen, level = members.of(levels[depth])
            if not above:
                table.lay_out(self.groupings[0].plate, chosen, members.counts[outermost], own)
                continue
            order = np.minimum(_interleaved(len(chosen)), len(chosen))
            rows = np.r_[chosen, chosen[:1].sum()][order]  # A filler has no level.
            own.sizes[table.plate] = len(order)
            indices = {table.levels.get(g.plate): k for k, g in enumerate(self.groupings)}
            for column in table.columns:
                if column not in indices:
                    own.arrays[column] = self.bindings.arrays[column].take(rows, axis=0)
            for k in range(depth, len(levels)):
                level = above[k - 1][level] if k > depth else level
                if index := table.levels.get(self.groupings[k].plate):
                    own.arrays[index] = np.r_[level, float(len(levels[k]))][order]
        return Part(own, levels)

    def chunks(self, outermost: Array) -> Iterator[slice]:
        """Runs of these levels with about the same number of cells."""
        marks = np.cumsum(self.cells[outermost] + 1) // _CHUNK
        ends = [0, *(np.flatnonzero(np.diff(marks)) + 1).tolist(), len(outermost)]
        return (slice(*pair) for pair in pairwise(ends))

    def patterns(self) -> tuple[Array, Array]:
        """One level with each distinct set of cells, and which of those each level is like.

        They are told apart by a 64-bit hash.
        """
        every = np.arange(self.size)
        if self._parents:
            return every, every
        hashes = np.zeros(self.size, dtype=np.uint64)
        for number, table in enumerate(self.tables):
            starts = range(0, self.bindings.sizes[table.plate], _CHUNK)
            for levels, found in in_parallel(partial(self._hashes, table, number), starts):
                np.add.at(hashes, levels, found)
        _, first, like = np.unique(hashes, return_index=True, return_inverse=True)
        order = np.argsort(first)
        return first[order], np.argsort(order)[like]

    def _hashes(self, table: Table, number: int, start: int) -> tuple[Array, Array]:
        """The level and the hash of each cell in a chunk."""
        arrays = {c: self.bindings.arrays[c][start : start + _CHUNK] for c in table.columns}
        levels = arrays.pop(table.levels[self.groupings[0].plate]).astype(np.intp)
        found = mixed(np.full(len(levels), number + 1, dtype=np.uint64))
        for column in (column for array in arrays.values() for column in np.atleast_2d(array.T)):
            found = mixed(found + column.view(np.uint64))
        return levels, found
