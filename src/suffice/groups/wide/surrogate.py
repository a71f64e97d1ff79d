"""A surrogate without keys for the integral.

Its pools and kept rows are those of the plain model in which each level has its mean effects. They
are scored where the levels' response leaves them, so that a coefficient which the levels can absorb
hardly moves them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from itertools import pairwise

import numpy as np

from suffice.collapsing.matrix import rounded
from suffice.collapsing.row_model import NotApplicable
from suffice.expr.arrays import Array, Bindings
from suffice.expr.nodes import Dot, Expr, Gather, Sum, const
from suffice.expr.rewrites import substitute
from suffice.groups.marginal import NODES, rule
from suffice.groups.wide.at_draws import IntegralAtDraws
from suffice.groups.wide.runs import Levels, Normals, Rule, in_runs
from suffice.groups.wide.scales import Scales
from suffice.groups.wide.separation import Separated
from suffice.surrogate.at_draws import AtDraws
from suffice.surrogate.expansion import Expansion, Fineness, Point
from suffice.surrogate.held import HeldCells
from suffice.surrogate.keyless import Keyless
from suffice.surrogate.parts import Sums
from suffice.surrogate.search import SearchFailed
from suffice.threads import in_parallel

_LADDERS = NODES | {3: (3, 5, 7, 9)}
_PAIRS, _WIDER, _ACCURATE = 8, 2, 0.02  # More nodes must change so little, so far out.
_VAGUE = 5  # A level with less curvature ranges too far for a cubic.
_NEAR = 50  # Times the posterior's own spread, in squared sds.


@dataclass(frozen=True, kw_only=True)
class _Integrated(Keyless):
    response: Array  # From a step in the coordinates to the step that the rows feel.
    scales: Scales
    count: int  # Of the scales.
    turns: Sequence[Array] = ()  # For each, a quadratic form that its step multiplies.

    def of_rows(self, bindings: Bindings) -> Expr:
        x, width = self.predictors.node, self.predictors.width
        plate, centre = str(x.plate), bindings.data(self.point[x], x.plate)
        felt = centre + Dot(bindings.data(self.response), x - centre, plate, plate, False)
        scales = [Gather(x, const(k)) for k in range(width - self.count, width)]
        rows = substitute(super().of_rows(bindings), {x: felt})
        return rows + self.scales.written(scales, bindings)

    def sums(self, x: Array) -> Sums:
        centre, own = self.point[self.predictors.node], slice(-self.count, None)
        value, slopes, hessian = super().sums(centre + self.response @ (x - centre))
        slopes, hessian = slopes @ self.response, self.response.T @ hessian @ self.response
        more = self.scales.sums(x[own])
        slopes[own] += more[1]
        hessian[own, own] += more[2]
        return value + more[0], slopes, hessian

    def correction(self, bindings: Bindings) -> Expr:
        x, total = self.predictors.node, super().correction(bindings)
        plate, step = str(x.plate), x - bindings.data(self.point[x], x.plate)
        for k, turn in enumerate(self.turns, self.predictors.width - self.count):
            pull = Dot(bindings.data(turn / 2), step, plate, plate, False, True)
            total += Gather(step, const(k)) * Sum(step * pull, plate)
        return total

    def _derivatives(self, x: Array) -> tuple[Array, Array]:
        (slopes, hessian), step = super()._derivatives(x), x - self.point[self.predictors.node]
        for k, turn in enumerate(self.turns, len(x) - self.count):
            pull = turn @ step
            slopes, hessian = slopes + step[k] * pull, hessian + step[k] * turn
            slopes[k] += step @ pull / 2
            hessian[k] += pull
            hessian[:, k] += pull
        return slopes, hessian


def _response(held: Array, released: Array, spans: Sequence[slice]) -> Array:
    """In each slot, the regression of the rows less their levels' response on the rows."""
    found = np.eye(len(held))
    for span in spans:
        own = -held[span, span]
        own = own + np.diag(1e-8 * np.abs(own.diagonal()) + 1e-100)  # Columns may be aliased.
        found[span, span] -= np.linalg.solve(own, released[span, span])
    return rounded(np.nan_to_num(found), lambda _: 0)  # The quadratic makes up for it.


class IntegratedCells(HeldCells):
    def __init__(self, whole: Separated) -> None:
        if len(whole.effects) not in _LADDERS:
            raise NotApplicable(f"{len(whole.effects)} effects a level are too many for quadrature")
        super().__init__(whole.predictors)
        self._whole, self._ladder = whole, _LADDERS[len(whole.effects)]
        self._runs = list(in_runs(whole, self.layout.bindings.sizes[whole.grouping.plate]))
        self._squares, self._best, self.nodes = None, -np.inf, self._ladder[1]
        self._last: _Integrated | None = None

    def _rule(self, nodes: int) -> Rule:
        return rule(nodes, len(self._whole.effects))

    def _integral(self, nodes: int) -> IntegralAtDraws:
        assert self._last is not None
        x = self._last.point[self.node]
        return IntegralAtDraws(self._whole, self._runs, x, self._rule(nodes))

    def _sums(self, x: Array) -> tuple[float, Array, Array, Array]:
        def work(run: Levels) -> tuple[float, Array, Array, Array]:
            own = run.expand(x, self._rule(self.nodes))
            averaging[run.cells] = self._averaging(own.rowwise)
            return own.value, own.gradient, own.held, own.released

        averaging, (held, released) = np.empty(self._whole.size), np.zeros((2, len(x), len(x)))
        value, slopes = 0.0, np.zeros(len(x))
        for part in in_parallel(work, self._runs):
            value, slopes = value + part[0], slopes + part[1]
            held, released = held + part[2], released + part[3]
        self._response = _response(held, released, [slot.span for slot in self.slots])
        return value, slopes, held + released, averaging

    def _quadratic(self, point: Point, settled: bool) -> Keyless:
        made, whole, self._last = super()._quadratic(point, settled), self._whole, None
        if made.exact == -np.inf:
            return made
        parts = ([getattr(run.normals, x.name) for run in self._runs] for x in fields(Normals))
        normals = Normals(*(np.concatenate(own, axis=-1) for own in parts))
        self.predictors, self._best = whole.given(normals.mean), max(self._best, made.exact)
        bare = self._bare(np.zeros(0, np.intp))
        made = replace(made, predictors=self.predictors, pools=bare.pools, kept=bare.kept)
        self._last = _Integrated(
            **{field.name: getattr(made, field.name) for field in fields(made)},
            response=self._response,
            scales=Scales(whole, normals, point[self.node]),
            count=len(whole.scales),
        )
        return self._last

    def values(self, points: Point, reason: str) -> Array:
        """From a point that is worse than an earlier one, the nodes could not follow far."""
        x, last = points[self.node], self._last
        if last is not None:
            steps = x - last.point[self.node]
            far = np.abs(np.vecdot(steps @ last.hessian, steps)).max() > _NEAR * (x.shape[1] + 10)
            if not far:
                return self._integral(self.nodes).values(x)
            if last.exact == self._best:
                proper = self._whole.factor_at(x).diagonal(0, 1, 2).min(axis=1) > 0
                return np.where(proper, self._integral(self.nodes).values(x), -np.inf)
        found = in_parallel(lambda run: run.integrals(x, self._rule(self.nodes)), self._runs)
        return np.asarray(sum(found))

    def gradients(self, points: Point, reason: str) -> Point:
        return {self.node: self._integral(self.nodes).with_gradients(points[self.node])[1]}

    def has_room_for(self, scales: Array) -> bool:
        return self._last is not None and self._last.scales.has_room_for(scales)

    def _choose_nodes(self, centre: Array, steps: Array) -> None:
        """The fewest that give what more do. If the search had too few, it must go on."""
        points = centre + _WIDER * np.r_[steps, -steps]
        values, searched = dict[int, Array](), self.nodes

        def gap(a: int, b: int) -> float:
            values.update({n: self._integral(n).values(points) for n in {a, b} - set(values)})
            return float(np.std(values[a] - values[b]))

        steady = (
            a
            for (a, b), (_, c) in pairwise(pairwise(self._ladder))
            if gap(a, b) < _ACCURATE / 4 or (gap(a, b) < _ACCURATE and gap(b, c) < _ACCURATE)
        )
        self.nodes = next(steady, 0)
        if not self.nodes:
            raise NotApplicable("more nodes keep moving the integral")
        if self.nodes > searched and gap(self.nodes, searched) > 1:
            raise SearchFailed("the search had too few nodes")

    def _turn(self, made: _Integrated, k: int, step: float) -> Array:
        """How the Hessian changes with a scale. A term in several scales is met once for each."""
        x, own = made.point[self.node].copy(), slice(-made.count, None)
        x[k] += step
        change, scales = self._sums(x)[2] - made.hessian, np.arange(len(x)) >= len(x) - made.count
        change[own, own] -= made.scales.sums(x[own])[2]
        levels = self.predictors.unitless[: -made.count]
        vague = levels[np.abs(made.hessian.diagonal()[levels]) < _VAGUE]
        change[vague], change[:, vague] = 0, 0
        return rounded(change / (step * (1.0 + scales + scales[:, None])), lambda _: 0)

    def finish(
        self, expansion: Keyless, mode: Point, fineness: Fineness, probes: Point
    ) -> Expansion:
        """A coefficient that the levels can absorb is the less certain, the more they vary."""
        assert isinstance(expansion, _Integrated)
        sds = probes[self.node].std(axis=0)
        turns = [self._turn(expansion, k, sds[k]) for k in range(-expansion.count, 0)]
        return super().finish(replace(expansion, turns=turns), mode, fineness, probes)

    def _probe(self, centre: Array, steps: Array) -> tuple[Array, Array, Array]:
        self._choose_nodes(centre, steps[:_PAIRS])
        points = centre + np.r_[steps, -steps]
        values, slopes = self._integral(self.nodes).with_gradients(points)
        *_, remainders = AtDraws(self.predictors).probe(centre, steps @ self._response.T)
        return values, slopes.mean(axis=0), remainders
