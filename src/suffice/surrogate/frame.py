"""A model's rows in the coordinates that a surrogate is expanded in.

The rows fall into strata, one for each combination of keys. Within a stratum a predictor is a base
plus slopes on centred terms, and those few numbers are the coordinates. Whatever the parameters
are, the likelihood depends on them only through the coordinates.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement

import numpy as np

from suffice.collapsing.comoments import average_and_variance
from suffice.collapsing.keys import follows_from, in_sql
from suffice.collapsing.layout import Layout
from suffice.collapsing.row_model import row_model
from suffice.expr import functions as f
from suffice.expr.arrays import Array, Bindings
from suffice.expr.derivatives import differentiable, gradient
from suffice.expr.nodes import ONE, ROWS, ZERO, Data, Expr, Gather, Param, walk
from suffice.expr.rewrites import transform
from suffice.expr.separation import is_row_data
from suffice.families.dispersion import Moment, moment_tests
from suffice.surrogate.expansion import Point

STRATA = "strata"
STRATUM = Data("the stratum of a row", ROWS, "integer")

type Rows = dict[Expr, Array]  # STRATUM and each input, for some rows.


@dataclass(frozen=True, slots=True)
class Coordinate:
    node: Param  # A scalar, or one number for each stratum.
    value: Expr  # The same, by the model's parameters.
    slot: Param
    term: Expr  # ONE, or an input.


class Frame:
    """`inputs` maps each stand-in for row data to what it stands for.

    `every_input` adds those that only the `tests` of the mean and the variance read.
    """

    def __init__(self, layout: Layout) -> None:
        self.layout, self.strata = layout, len(layout.cells.counts)
        layout.bindings.sizes[STRATA] = self.strata
        rows = row_model(layout.model)
        self._stand_ins: dict[Expr, Expr] = {}
        self.coordinates: list[Coordinate] = []
        self.within: dict[Expr, Expr] = {}  # The part of each predictor that varies in a stratum.
        self.predictors: dict[Expr, Expr] = {}
        for linear in rows.predictors:
            centres = {term: self._centre(term) for term in linear.slopes}
            base = linear.base + f.add_all(
                slope * centres[term] for term, slope in linear.slopes.items()
            )
            level = self._coordinate(linear.slot, base, ONE)
            slopes = [
                self._coordinate(linear.slot, s, self._reading(t - centres[t]))
                for t, s in linear.slopes.items()
            ]
            self.within[linear.slot] = f.add_all(slopes) + self._reading(linear.offset)
            self.predictors[linear.slot] = level + self.within[linear.slot]
        self.terms = list(dict.fromkeys(c.term for c in self.coordinates if c.term is not ONE))
        self.bending = [self._reading(x) for x in rows.bending]
        self.weight = self._reading(layout.model.weight) * layout.rescaling
        self.responses = [self._reading(o.y) for o in layout.model.observations]
        (self.density,) = differentiable([self._reading(rows.density)])
        self.inputs = {stand_in: value for value, stand_in in self._stand_ins.items()}
        keys = layout.plan.plain_keys
        self.tests: dict[tuple[int, Moment], list[Expr]] = {}  # By the observation's number.
        for k, (law, o) in enumerate(zip(rows.laws, layout.model.observations, strict=True)):
            for moment, tests in moment_tests(law, o.y).items():
                summands = tests[0].of_any_row() if tests else []
                data = filter(is_row_data, walk(summands, is_row_data))
                if summands and all(in_sql(x) or follows_from(keys, x) for x in data):
                    self.tests[k, moment] = list(map(self._reading, summands))
        self.every_input = {stand_in: value for value, stand_in in self._stand_ins.items()}
        self.keyed = {
            s: layout.values(v) for s, v in self.every_input.items() if follows_from(keys, v)
        }

    def _centre(self, term: Expr) -> float:
        scaling = self.layout.model.observations[0].scaling
        weight = scaling.weight if scaling else ONE
        return average_and_variance(
            self.layout.weights(weight), self.layout.spread(term, weight)[0], None
        )[0]

    def _reading(self, expr: Expr) -> Expr:
        def stand_in(node: Expr) -> Expr | None:
            fresh = Data(f"input #{len(self._stand_ins)}", ROWS, "real")
            return self._stand_ins.setdefault(node, fresh) if is_row_data(node) else None

        return transform([expr], stand_in)[0]

    def _coordinate(self, slot: Param, value: Expr, term: Expr) -> Expr:
        def placed(node: Expr) -> Expr | None:
            return (
                self.layout.bindings.data(self.layout.values(node), STRATA)
                if is_row_data(node)
                else None
            )

        node = Param(f"coordinate #{len(self.coordinates)}", STRATA if value.plate else None)
        self.coordinates.append(Coordinate(node, transform([value], placed)[0], slot, term))
        return (Gather(node, STRATUM) if node.plate else node) * term

    @cached_property
    def slopes(self) -> dict[Expr, Expr]:
        """The row density's derivative in each predictor."""
        slots = list(self.predictors)
        return dict(zip(slots, differentiable(gradient(self.density, slots)), strict=True))

    @cached_property
    def curvatures(self) -> dict[tuple[Expr, Expr], Expr]:
        slots = list(self.predictors)
        return {
            (a, b): second
            for k, a in enumerate(slots)
            for b, second in zip(slots[k:], gradient(self.slopes[a], slots[k:]), strict=True)
        }

    @cached_property
    def first(self) -> list[Expr]:
        """The row density's derivative in each coordinate."""
        return [self.slopes[c.slot] * c.term for c in self.coordinates]

    @cached_property
    def second(self) -> dict[tuple[Coordinate, Coordinate], Expr]:
        pairs = combinations_with_replacement(self.coordinates, 2)
        found = {(a, b): self.curvatures[a.slot, b.slot] * a.term * b.term for a, b in pairs}
        return {pair: second for pair, second in found.items() if second is not ZERO}

    def opened(self, exprs: list[Expr]) -> list[Expr]:
        """By the coordinates, in place of the predictors."""
        return transform(exprs, self.predictors.get)

    def bindings(self, rows: Rows) -> Bindings:
        return Bindings({None: 1, ROWS: len(rows[STRATUM]), STRATA: self.strata}, dict(rows))

    def evaluate(self, exprs: list[Expr], rows: Rows, point: Point) -> list[Array]:
        values = self.bindings(rows).evaluate_all(self.opened(exprs), point)
        return [np.broadcast_to(value, len(rows[STRATUM])) for value in values]
