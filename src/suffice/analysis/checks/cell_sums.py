"""Sums over the rows of expressions that read the parameters, made from the cells alone."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from suffice.collapsing.keys import is_given, keys_in
from suffice.collapsing.layout import Layout
from suffice.collapsing.plan import Moments
from suffice.collapsing.sums import cell_totals, multiplied_out, product
from suffice.expr.arrays import Array
from suffice.expr.nodes import ONE, TRUE, ZERO, Expr
from suffice.expr.separation import linear_terms
from suffice.families.dispersion import Summand
from suffice.families.distribution import COUNT

type Evaluator = Callable[[list[Expr], Array], list[Array]]  # In some cells, draws × cells.

_ROUNDING = 1e-13  # A square that is less than this share of its terms has no digits left.


@dataclass(frozen=True, slots=True)
class _Recipe:
    """How a summand's sums follow from the values of some expressions of the keys."""

    exprs: list[Expr]
    sums: Callable[[list[Array]], Array | None]


class CellSums:
    """Over some cells, in which the same keys are blank."""

    def __init__(self, layout: Layout, cells: Array) -> None:
        self.layout, self.cells = layout, cells
        self._keys = {
            key.value
            for key in layout.plan.keys
            if key.when is TRUE or layout.values.among(cells, key.when).all()
        }

    def _is_known(self, *exprs: Expr) -> bool:
        return all(is_given(self._keys, key) for key in keys_in(*exprs))

    def _from_keys(self, summand: Summand) -> _Recipe | None:
        if not self._is_known(summand.expr):
            return None
        counts = self.layout.values(COUNT)[self.cells]
        return _Recipe([summand.expr], lambda values: values[0] * counts)

    def _from_moments(self, summand: Summand, moments: Moments) -> _Recipe | None:
        factor = ONE if summand.weight is moments.weight else summand.weight / moments.weight
        if not self._is_known(factor):
            return None
        level, slopes = ZERO, dict[int, Expr]()
        for term, slope in linear_terms(summand.value).items():
            if self._is_known(term):
                level += term * slope
            elif term in moments.terms:
                slopes[moments.terms.index(term)] = slope
            else:
                return None
        if not self._is_known(level, *slopes.values()):
            return None
        held, places = self.layout.cells.moments[moments.name], list(slopes)

        def sums(values: list[Array]) -> Array:
            scale, mean, *own = values
            scatter = np.zeros(1)
            if own:
                stacked = np.stack(own, axis=2)
                mean = mean + np.sum(stacked * held.mean[self.cells][:, places], axis=2)
            if own and summand.power == 2:
                roots = held.root[self.cells][:, :, places]
                scatter = np.sum((roots @ stacked.transpose(1, 2, 0)) ** 2, axis=1).T
            total = held.weight[self.cells] * mean**summand.power + scatter
            return np.asarray(scale * total * self.layout.rescaling)

        return _Recipe([factor, level, *slopes.values()], sums)

    def _from_totals(self, summand: Summand) -> _Recipe | None:
        form = multiplied_out(summand.expr)
        if not self._is_known(*form.values()):
            return None
        totals = []
        for factors in form:
            if (total := cell_totals(self.layout, product(factors), self.cells)) is None:
                return None
            totals.append(total)

        def sums(values: list[Array]) -> Array | None:
            terms = [total * value for total, value in zip(totals, values, strict=True)]
            found, size = np.sum(terms, axis=0), np.abs(terms).sum()
            return None if summand.power == 2 and found.sum() < _ROUNDING * size else found

        return _Recipe(list(form.values()), sums)

    def _recipe(self, summand: Summand) -> _Recipe | None:
        found = self._from_keys(summand)
        for moments in self.layout.plan.moments:
            found = found or self._from_moments(summand, moments)
        return found or self._from_totals(summand)

    def __call__(self, summands: Iterable[Summand], evaluate: Evaluator) -> dict[Summand, Array]:
        """Draws × cells, for those of the summands whose sums the cells can give."""
        recipes = {s: recipe for s in dict.fromkeys(summands) if (recipe := self._recipe(s))}
        exprs = list(dict.fromkeys(e for recipe in recipes.values() for e in recipe.exprs))
        values = dict(zip(exprs, evaluate(exprs, self.cells), strict=True))
        sums = {s: recipe.sums([values[e] for e in recipe.exprs]) for s, recipe in recipes.items()}
        return {summand: own for summand, own in sums.items() if own is not None}
