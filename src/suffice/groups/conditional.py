"""The effects of a grouping given everything else, under which its levels are independent.

With l a level's log-likelihood, LL' its prior covariance and H a curvature that stands for -l'',
the conditional is near a normal of covariance SS', where S = L R'⁻¹ and RR' = I + L'HL.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from suffice.expr import functions as f
from suffice.expr import triangles
from suffice.expr.derivatives import differentiable, gradient
from suffice.expr.nodes import ONE, ZERO, Expr, Param, Sum
from suffice.expr.rewrites import transform
from suffice.expr.separation import split_reading, summed_beforehand
from suffice.expr.triangles import Triangle, dot
from suffice.groups.groupings import Grouping

type Vector = Sequence[Expr]

_LEAST_PIVOT = 0.5  # A likelihood that is convex somewhere may widen the prior only so much.
# The a, b and c of successive steps: afresh; wide, for a long tail; short, for a steep one.
_STEPS = [(1, 1), (0.6, 1.6), (1, 1), (0.3, 0.7), (1, 1), (0, 2.5), (1, 1), (0.03, 0.25)]
SIZES = np.c_[_STEPS, np.full(len(_STEPS), 3.0)]
NEWTON = np.array([1, 1, 1e300])


@dataclass(frozen=True, slots=True)
class Routine:
    inputs: Sequence[Param]
    results: Sequence[tuple[Expr, str | None]]


def _plus(a: Vector, b: Vector, times: Expr | float = 1.0) -> list[Expr]:
    return [x + times * y for x, y in zip(a, b, strict=True)]


def _units(size: int) -> list[list[Expr]]:
    return [[ONE if a == b else ZERO for a in range(size)] for b in range(size)]


class Spread:
    """S, by its products."""

    def __init__(self, factor: Triangle, curvature: Triangle) -> None:
        self._factor, self._curvature, size = factor, curvature, len(factor)
        columns = [triangles.times(factor, unit) for unit in _units(size)]
        self._root: list[list[Expr]] = []
        for a in range(size):
            *row, pivot = triangles.transposed_times(factor, self.bent(columns[a]))[: a + 1]
            below = triangles.solve(self._root, row)
            self._root.append(
                [*below, f.sqrt(f.maximum(1 + pivot - dot(below, below), _LEAST_PIVOT))]
            )
        self.shrinkage = f.add_all(f.log(row[-1]) for row in self._root)  # log |L| - log |S|
        self.log_volume = f.add_all(f.log(row[-1]) for row in factor) - self.shrinkage

    def bent(self, x: Vector) -> list[Expr]:
        """Hx"""
        places = range(len(x))
        return [dot([self._curvature[max(a, b)][min(a, b)] for b in places], x) for a in places]

    def times(self, z: Vector) -> list[Expr]:
        return triangles.times(self._factor, triangles.transposed_solve(self._root, z))

    def transposed_times(self, slope: Vector) -> list[Expr]:
        return triangles.solve(self._root, triangles.transposed_times(self._factor, slope))

    def solve(self, x: Vector) -> list[Expr]:
        return triangles.transposed_times(self._root, triangles.solve(self._factor, x))

    @property
    def columns(self) -> list[list[Expr]]:
        return [self.times(unit) for unit in _units(len(self._factor))]


class Conditional:
    """Each routine takes the `given` first, and then the effects, component by component."""

    def __init__(
        self,
        grouping: Grouping,
        likelihood: Expr,
        given: Sequence[Param],
        is_gaussian: bool,
        effects: Vector | None = None,
    ) -> None:
        """The grouping's nodes may stand for its `effects` less something that is given."""
        self.grouping, self.given, self.is_gaussian = grouping, given, is_gaussian
        self.nodes, self.plate = grouping.nodes, grouping.plate
        self._effects = effects or self.nodes
        excess, prior = self._at(self._effects, grouping.excess, grouping.log_prior)
        self.log_density = likelihood + prior
        (self._likelihood,) = differentiable([likelihood + excess])
        self.slope = differentiable(gradient(self._likelihood, self.nodes))
        self.curvature = [self.vector(f"curvature {k}")[: k + 1] for k in range(len(self.nodes))]
        self.held = [entry for row in self.curvature for entry in row]
        self.spread = Spread(grouping.factor, self.curvature)

    def vector(self, name: str) -> list[Param]:
        return [Param(f"{name} of {node.name}", self.plate) for node in self.nodes]

    def _at(self, effects: Vector, *exprs: Expr) -> list[Expr]:
        return transform(exprs, dict[Expr, Expr](zip(self.nodes, effects, strict=True)).get)

    def _routine(self, inputs: Sequence[Param], results: Vector) -> Routine:
        return Routine([*self.given, *self.nodes, *inputs], [(x, self.plate) for x in results])

    def _pull(self, spread: Spread, slope: Vector) -> list[Expr]:
        """S' times the slope of the log density, prior included."""
        factor = self.grouping.factor
        prior = triangles.transposed_solve(factor, triangles.solve(factor, self._effects))
        return spread.transposed_times(_plus(slope, prior, -1.0))

    @cached_property
    def exact_spread(self) -> Spread:
        """If it is gaussian."""
        rows = [
            [-summed_beforehand(x) for x in gradient(g, self.nodes[: a + 1])]
            for a, g in enumerate(self.slope)
        ]
        return Spread(self.grouping.factor, rows)

    @cached_property
    def integral(self) -> Expr:
        """If it is gaussian, the log of each level's likelihood, averaged over its prior."""
        pull = self.exact_spread.transposed_times(self.slope)
        value = self._likelihood + dot(pull, pull) / 2 - self.exact_spread.shrinkage
        return self._at([ZERO] * len(self.nodes), value)[0]

    @cached_property
    def integrating(self) -> tuple[Routine, Routine]:
        """From the given and each level's count: the sum of the integrals, and that with its
        gradient."""
        count = Param("count", self.plate)
        (total,) = differentiable([Sum(count * self.integral, self.plate)])
        inputs = [*self.given, count]
        return Routine(inputs, [(total, None)]), Routine(
            inputs, [(total, None), *self._gradient(total)]
        )

    def _gradient(self, total: Expr) -> list[tuple[Expr, str | None]]:
        return list(zip(gradient(total, self.given), (p.plate for p in self.given), strict=True))

    @cached_property
    def scoring(self) -> Routine:
        return self._routine([], [self.log_density])

    @cached_property
    def differentiating(self) -> Routine:
        """From a weight for each level, the gradient in the given of the weighted log densities."""
        weight = Param("weight", self.plate)
        (total,) = differentiable([Sum(f.times(weight, self.log_density), self.plate)])
        return Routine([*self.given, *self.nodes, weight], self._gradient(total))

    @cached_property
    def placing(self) -> Routine:
        """From H: where Newton's step leads, the slope of l, the columns of S, and log |S|."""
        spread = self.exact_spread if self.is_gaussian else self.spread
        centre = _plus(self.nodes, spread.times(self._pull(spread, self.slope)))
        entries = [entry for column in spread.columns for entry in column]
        return self._routine(self.held, [*centre, *self.slope, *entries, spread.log_volume])

    @cached_property
    def probing(self) -> Routine:
        """From H: a better one, by the slopes one sd to each side, which a kink cannot fool.

        Then Newton's step by their mean, also in the prior's sds; its squared length in the
        conditional's; and how the log of the volume changes.
        """
        size, columns = len(self.nodes), self.spread.columns
        ahead, behind = (
            [self._at(_plus(self.nodes, column, sign), *self.slope) for column in columns]
            for sign in (1.0, -1.0)
        )
        falls = [
            [(b[a] - g[a]) / 2 for g, b in zip(ahead, behind, strict=True)] for a in range(size)
        ]
        inverse = [self.spread.solve(unit) for unit in _units(size)]
        curvature = [
            [(dot(falls[a], inverse[b]) + dot(falls[b], inverse[a])) / 2 for b in range(a + 1)]
            for a in range(size)
        ]
        spread = Spread(self.grouping.factor, curvature)
        slope = [f.add_all(g[a] for g in (*ahead, *behind)) / (2 * size) for a in range(size)]
        step = spread.times(pull := self._pull(spread, slope))
        results = [
            *(entry for row in curvature for entry in row),
            *step,
            *triangles.solve(self.grouping.factor, step),
            dot(pull, pull),
            self.spread.shrinkage - spread.shrinkage,
        ]
        return self._routine(self.held, results)

    @cached_property
    def drawing(self) -> Routine:
        """If it is gaussian: from standard normals, a draw."""
        z, spread = self.vector("noise"), self.exact_spread
        move = spread.times(_plus(z, self._pull(spread, self.slope)))
        return self._routine(z, _plus(self.nodes, move))

    @cached_property
    def standing(self) -> Routine:
        """From H, where a chain stands: the effects, their log density, and S' times its slope."""
        value, _ = split_reading(self.log_density, set(self.nodes))
        here = [*self.nodes, value, *self._pull(self.spread, self.slope)]
        return self._routine(self.held, here)

    @cached_property
    def stepping(self) -> Routine:
        """From where a chain stands, H, standard normals z, a standard exponential and the numbers
        a, b and c: where it stands after a Metropolis-Hastings step.

        It proposes u + S (a S' slope + b z). If b² = a (2 - a), a normal conditional accepts that
        always, and a = 1 draws from it afresh. S' slope is cut off at ±c, or a chain in a steep
        tail would overshoot at every try.
        """
        value, threshold = Param("value", self.plate), Param("threshold", self.plate)
        pull, z = self.vector("pull"), self.vector("noise")
        a, b, c = (Param(name, None) for name in ("drift", "width", "reach"))

        def cut(slopes: Vector) -> list[Expr]:
            return [f.maximum(f.minimum(x, c), -c) for x in slopes]

        move = _plus([b * x for x in z], cut(pull), a)
        proposed = _plus(self.nodes, self.spread.times(move))
        there = self._at(proposed, *(x for x, _ in self.standing.results))
        undoing = _plus(move, cut(there[-len(z) :]), a)
        odds = there[len(z)] - value + (dot(z, z) - dot(undoing, undoing) / (b * b)) / 2
        here = zip(there, [*self.nodes, value, *pull], strict=True)
        moved = [f.where(odds + threshold > 0, new, old) for new, old in here]
        return self._routine([value, *pull, *self.held, *z, threshold, a, b, c], moved)
