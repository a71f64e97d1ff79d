"""Each grouping as a block of independent levels, and a move that carries them all along.

Blocks that are updated in turn would creep along the ridges between them, so each is written in
coordinates that leave it nearly independent of the rest (compare Papaspiliopoulos, Stumpf-Fétizon
and Zanella 2023). A grouping nested in another is held as w = u - R (its parents' u), where R is
how it responds to them. The shared parameters x move with every ξ fixed, where

    w = S(x) (S(x)' (b + G (x - x̄)) + ξ + V c)

is the normal near w's conditional, G says how that responds to x, and c shifts whole groupings
against each other. R, G and V come from differences. Poor ones cost speed, and never accuracy.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate, pairwise

import numpy as np

from suffice.collapsing.matrix import rounded
from suffice.collapsing.row_model import NotApplicable
from suffice.compile.kernel import Function
from suffice.expr import functions as f
from suffice.expr.arrays import Array, Bindings
from suffice.expr.derivatives import differentiable, gradient
from suffice.expr.nodes import Data, Dot, Expr, Gather, Param, Scatter, Sum, const, params_of
from suffice.expr.rewrites import transform
from suffice.groups.anchors import Bound
from suffice.groups.conditional import Conditional, Spread
from suffice.groups.groupings import groupings_of
from suffice.groups.hamiltonian import Spot
from suffice.groups.tables import Table, is_gaussian, parents, tables_of
from suffice.inference.posterior import Posterior
from suffice.threads import in_parallel

_SWEEPS = 3  # That find how crossed groupings share a response.
_FEW_COLUMNS = 8
_NUDGE = 1e-4
_AT_ONCE = 2**22  # Values.


class _Matrix:
    """Levels × some of the moves, times those. A few columns join the loop over the levels."""

    def __init__(self, columns: Sequence[int], away: Param, plate: str, bindings: Bindings) -> None:
        self._columns, self._bindings = list(columns), bindings
        if len(columns) > _FEW_COLUMNS:
            self._nodes, own = [bindings.data(())], bindings.plate("moves", len(columns))
            chosen = Gather(away, bindings.data(columns, own))
            self.product: Expr = Dot(self._nodes[0], chosen, own, plate, False)
        else:
            self._nodes = [bindings.data((), plate) for _ in columns]
            pairs = zip(self._nodes, columns, strict=True)
            self.product = f.add_all(node * Gather(away, const(k)) for node, k in pairs)

    def bind(self, by_move: Array) -> None:
        own = by_move[self._columns]
        arrays = [rounded(own, lambda _: 0).T] if len(own) > _FEW_COLUMNS else own
        self._bindings.arrays |= zip(self._nodes, arrays, strict=True)


class Blocks:
    """The coarsest grouping is first. A state is x and then each grouping's w, end to end."""

    def __init__(self, posterior: Posterior) -> None:
        self.groupings = groupings = groupings_of(posterior)[::-1]
        self.bindings = bindings = posterior.bindings.copy()
        self.shared = [unknown.node for unknown in posterior.unknowns]
        self.nodes = [*self.shared, *(node for g in groupings for node in g.nodes)]
        if not set(params_of(posterior.log_prior)) <= set(self.shared) or not self.shared:
            raise NotApplicable("a prior or a score reads the effects")
        for grouping in groupings:
            if not set(params_of(grouping.log_prior)) <= {*self.shared, *grouping.nodes}:
                raise NotApplicable("the prior of one grouping reads the effects of another")
        self._tables, rest = tables_of(posterior.log_likelihood, groupings, bindings)
        self.cells = sum(bindings.sizes[table.plate] for table in self._tables)
        self.shapes = [(len(g.nodes), bindings.sizes[g.plate]) for g in groupings]
        self.dim = sum(bindings.sizes[node.plate] for node in self.shared)
        starts = accumulate((bindings.sizes[node.plate] for node in self.shared), initial=0)
        self.scales = [
            k
            for u, k in zip(posterior.unknowns, starts, strict=False)
            if u.bounded and not u.node.plate
        ]
        ends = accumulate((a * b for a, b in self.shapes), initial=self.dim)
        self.spans = [slice(*pair) for pair in pairwise(ends)]
        self._nest()
        self.bound = [
            Bound(self._conditional(k), self._in_runs(k), "often") for k in range(len(groupings))
        ]
        self.bindings = self.bound[-1].bindings.copy()
        self.anchors = [own.unsettled() for own in self.bound]
        self._write_move(posterior.log_prior + rest)

    def _nest(self) -> None:
        """Find which grouping lies in which, and write each one's effects by the w."""
        self._parents: dict[tuple[int, int], Data] = {}
        self._responses: dict[tuple[int, int], Array] = {}  # Inner's components × outer's × levels
        self._carried: list[Param] = []
        self._effects: dict[Expr, Expr] = {}
        for k, inner in enumerate(self.groupings):
            self._effects |= {node: node for node in inner.nodes}
            for j, outer in enumerate(self.groupings[:k]):
                if (
                    found := parents(self._tables, inner.plate, outer.plate, self.bindings)
                ) is None:
                    continue
                index = self._parents[k, j] = self.bindings.data(found, inner.plate)
                self._responses[k, j] = np.zeros((len(inner.nodes), len(outer.nodes), len(found)))
                for node in inner.nodes:
                    for above in outer.nodes:
                        self._carried.append(
                            own := Param(f"{node.name} by {above.name}", inner.plate)
                        )
                        self._effects[node] += own * Gather(self._effects[above], index)
        self.carried = self._end_to_end()

    def _in_runs(self, k: int) -> Bindings:
        own, plate = self.bindings.copy(), self.groupings[k].plate
        for table in (table for table in self._tables if plate in table.levels):
            levels = own.arrays[table.levels[plate]].astype(np.intp)
            counts = np.bincount(levels, minlength=own.sizes[plate])
            table.lay_out(plate, np.argsort(levels, kind="stable"), counts, own)
        return own

    def _end_to_end(self) -> Array:
        return np.concatenate([np.zeros(0), *map(np.ravel, self._responses.values())])

    def _by_w(self, expr: Expr) -> Expr:
        return transform([expr], self._effects.get)[0]

    def _conditional(self, k: int) -> Conditional:
        grouping, terms = self.groupings[k], []
        inside = {self.groupings[i].plate: (i, p) for (i, j), p in self._parents.items() if j == k}
        for table in self._tables:
            if level := table.levels.get(grouping.plate):
                terms.append(Scatter(table.value, level, grouping.plate))
            elif plate := next((plate for plate in table.levels if plate in inside), None):
                own = Scatter(table.value, table.levels[plate], plate)
                terms.append(Scatter(own, inside[plate][1], grouping.plate))
        terms += [
            Scatter(self.groupings[i].log_prior, p, grouping.plate) for i, p in inside.values()
        ]
        given = [*self._carried, *(node for node in self.nodes if node not in grouping.nodes)]
        gaussian = is_gaussian(
            self._tables, [grouping, *(self.groupings[i] for i, _ in inside.values())]
        )
        effects = [self._effects[node] for node in grouping.nodes]
        return Conditional(grouping, self._by_w(f.add_all(terms)), given, gaussian, effects)

    def given(self, k: int, state: Array) -> tuple[Array, Array, Array]:
        return self.carried, state[..., : self.spans[k].start], state[..., self.spans[k].stop :]

    def _given(self, k: int, states: Array) -> Array:
        carried, *rest = self.given(k, states)
        return np.concatenate(
            [np.broadcast_to(carried, (*states.shape[:-1], len(carried))), *rest], -1
        )

    def _carry(self, state: Array, sign: int) -> Array:
        moved = state.copy()
        for (k, j), response in self._responses.items():
            outer = (moved if sign > 0 else state)[self.spans[j]].reshape(self.shapes[j])
            index = self.bindings.arrays[self._parents[k, j]].astype(np.intp)
            moved[self.spans[k]] += sign * np.sum(response * outer[:, index], axis=1).ravel()
        return moved

    def effects(self, state: Array) -> Array:
        """The state with each u in place of its w."""
        return self._carry(state, 1) if self._responses else state

    def state(self, effects: Array) -> Array:
        return self._carry(effects, -1)

    def _write_move(self, outside: Expr) -> None:
        bindings, groupings = self.bindings, self.groupings
        self.shifts = sum(len(g.nodes) for g in groupings) * (len(groupings) > 1)
        plate = bindings.plate("moves", self.dim + self.shifts)
        away, moved, standard = Param("away", plate), dict[Expr, Expr](), list[Expr]()
        self._matrices: list[tuple[_Matrix, _Matrix]] = []
        held, volume = list[Param](), list[Expr]()
        owners = [k for k, g in enumerate(groupings) for _ in g.nodes][: self.shifts]
        for k, own in enumerate(bound.conditional for bound in self.bound):
            shifts = [
                self.dim + s for s, j in enumerate(owners) if j == k or (k, j) in self._parents
            ]
            g, v = (
                [_Matrix(columns, away, own.plate, bindings) for _ in own.nodes]
                for columns in (range(self.dim), shifts)
            )
            pulls, spread = own.vector("pull"), Spread(own.grouping.factor, own.curvature)
            centre = spread.transposed_times([b + m.product for b, m in zip(pulls, g, strict=True)])
            inside = [c + x + m.product for c, x, m in zip(centre, own.nodes, v, strict=True)]
            moved |= zip(own.nodes, spread.times(inside), strict=True)
            standard += [x - m for x, m in zip(spread.solve(own.nodes), centre, strict=True)]
            volume.append(Sum(spread.log_volume, own.plate))
            held += [*own.held, *pulls]
            self._matrices += zip(g, v, strict=True)
        joint = f.add_all(map(self._total, self._tables))
        joint += f.add_all(Sum(g.log_prior, g.plate) for g in groupings)
        (joint,) = transform([self._by_w(joint)], moved.get)
        (density,) = differentiable([joint + outside + f.add_all(volume)])
        slopes = zip(gradient(density, inputs := [*self.shared, away]), inputs, strict=True)
        self._inputs = [*self._carried, *held, away, *self.nodes]
        self._results = (
            [(x, None) for x in standard],
            [
                (density, None),
                *((x, p.plate) for x, p in slopes),
                *((x, None) for x in moved.values()),
            ],
        )

    def _total(self, table: Table) -> Expr:
        if (level := table.levels.get(plate := self.groupings[-1].plate)) is None:
            return Sum(table.value, table.plate)
        ones = self.bindings.data(np.ones(self.bindings.sizes[plate]), plate)  # None for a filler.
        return Sum(ones * Scatter(table.value, level, plate), plate)

    def _target(self, k: int, states: Array) -> tuple[Array, Array]:
        """Where Newton's step from its anchors leads a grouping, and the slope there."""
        placed = self.bound[k].place(self._given(k, states), self.anchors[k])
        return placed.centre, placed.slope

    def _settle(self, state: Array, most: int) -> Array:
        for k in reversed(range(len(self.bound))):
            start = replace(self.anchors[k], centre=state[self.spans[k]].reshape(self.shapes[k]))
            self.anchors[k] = self.bound[k].settle(self._given(k, state), start, most, lazily=False)
            state[self.spans[k]] = self.anchors[k].centre.ravel()
            for j in (j for i, j in reversed(self._responses) if i == k):
                size, levels = self.shapes[j]
                nudged = np.tile(state, (size + 1, 1))
                step = _NUDGE * (np.abs(state[self.spans[j]]).max() or 1)
                nudged[1:, self.spans[j]] += step * np.repeat(np.eye(size), levels, axis=1)
                targets, effects = self._target(k, nudged)[0], self.effects(state)
                self._responses[k, j] += (targets[1:] - targets[0]).swapaxes(0, 1) / step
                self.carried, state = self._end_to_end(), self.state(effects)
                for i, (span, shape) in enumerate(zip(self.spans, self.shapes, strict=True)):
                    self.anchors[i] = replace(
                        self.anchors[i], centre=state[span].reshape(shape).copy()
                    )
        return state

    def _response(self, state: Array, steps: Array) -> Array:
        """Each row of steps in x × the change in each effect's slope, once the others respond."""
        nudged = np.tile(state, (len(steps), 1))
        nudged[:, : self.dim] += steps
        changes = np.zeros_like(nudged)
        before = [self._target(k, state) for k in range(len(self.bound))]
        for _ in range(_SWEEPS if len(self.bound) > 1 else 1):
            for k, span in enumerate(self.spans):
                centre, slope = self._target(k, nudged)
                nudged[:, span] = state[span] + (centre - before[k][0]).reshape(len(steps), -1)
                changes[:, span] = (slope - before[k][1]).reshape(len(steps), -1)
        return changes

    def lay(self, effects: Array, matrix: Array, most: int) -> Array:
        """Fit the coordinates about these effects, given what whitens x. Return the centre."""
        state = self._settle(self.state(effects), most)
        self.centre = state[: self.dim].copy()
        steps = np.array_split(
            0.01 * matrix.T, min(self.dim * len(state) // _AT_ONCE + 1, self.dim)
        )
        changes = np.concatenate(list(in_parallel(partial(self._response, state), steps)))
        responses = np.linalg.solve(0.01 * matrix.T, changes)
        shifts, runs = np.zeros((self.shifts, len(state))), list[slice]()
        for span, (size, levels) in zip(self.spans, self.shapes, strict=True):
            runs += [
                slice(span.start + a * levels, span.start + (a + 1) * levels) for a in range(size)
            ]
        for shift, run in zip(shifts, runs, strict=False):
            shift[run] = 1
            shift[:] = self.state(shift)
        held = []
        for k, (span, anchors) in enumerate(zip(self.spans, self.anchors, strict=True)):
            columns = self.bound[k].place(self._given(k, state), anchors).columns
            inverse = np.linalg.inv(columns.T) if len(columns) > 1 else 1 / columns.T
            pulls = np.einsum("lab,lac,cl->bl", inverse, inverse, anchors.centre)
            own = shifts[:, span].reshape(-1, *self.shapes[k])
            shifts[:, span] = np.einsum("lab,sbl->sal", inverse, own).reshape(
                -1, span.stop - span.start
            )
            held += [anchors.curvature.ravel(), pulls.ravel()]
        by_move = np.r_[responses, shifts]
        for run, matrices in zip(runs, self._matrices, strict=True):
            for one in matrices:
                one.bind(by_move[:, run])
        self._held = np.concatenate([self.carried, *held])
        self._standardise, self._move = (
            Function(self._inputs, r, self.bindings, "often") for r in self._results
        )
        return state

    def standard(self, state: Array) -> Array:
        """ξ"""
        away = np.concatenate([state[: self.dim] - self.centre, np.zeros(self.shifts)])
        return self._standardise(self._held, away, state)

    def spot(self, standard: Array, point: Array) -> Spot:
        """At x and c, with the w that they lead to."""
        dim, x = self.dim, point[: self.dim]
        found = self._move(self._held, x - self.centre, point[dim:], x, standard)
        slope = found[1 + dim : (end := 1 + dim + len(point))]
        slope[:dim] += found[1 : 1 + dim]
        return Spot(point, float(found[0]), slope, found[end:])

    def density(self, standard: Array, points: Array) -> tuple[Array, Array]:
        spots: Sequence[Spot] = [self.spot(standard, point) for point in np.atleast_2d(points)]
        values, slopes = np.array([s.value for s in spots]), np.array([s.gradient for s in spots])
        return np.where(np.isfinite(values + slopes.sum(axis=1)), values, -np.inf), slopes
