"""Sums of scores that the cells can give, with no pass over the rows."""

from collections.abc import Iterable, Iterator
from functools import cache
from itertools import cycle

import numpy as np

from suffice.analysis.evaluating.evaluation import RowValues
from suffice.analysis.robust import in_numpy
from suffice.analysis.robust.scores import Coefficients, RowScores, Sums
from suffice.collapsing.keys import follows_from, is_given, keys_in
from suffice.collapsing.layout import Layout
from suffice.collapsing.sums import Product, cell_totals, factors_of, joined, product
from suffice.errors import listing
from suffice.expr import functions as f
from suffice.expr.arrays import Bindings
from suffice.expr.nodes import ONE, ROWS, Call, Expr, Param
from suffice.expr.separation import expanded
from suffice.expr.text import show
from suffice.families.distribution import COUNT

_ROUNDING = 1e-11  # A square that is less than this share of its terms has too few digits left.
_MOST_LEAVES = 12  # Past this, multiplying out every pair takes longer than a pass would.


def _are_rows(scores: RowScores) -> bool:
    plain = scores.layout.plan.plain_keys
    return all(is_given(plain, key) for key in keys_in(*scores.exprs))


class _Polynomials:
    """Summands as Σ coefficient × product, where the keys fix the coefficients."""

    def __init__(self, layout: Layout) -> None:
        self._keys, self.form = layout.plan.plain_keys, cache(self._form)
        self.is_known = cache(lambda node: follows_from(self._keys, node))
        self.totals = cache(lambda factors: cell_totals(layout, product(factors)))

    def _terms(self, node: Expr) -> Iterable[tuple[Product, Expr]]:
        match node:
            case _ if self.is_known(node):
                return [((), node)]
            case Call("times", (a, b)):
                return self.form(a * b).items()
            case Call("div", (a, b)) if self.is_known(b):
                return [(factors, c / b) for factors, c in self.form(a).items()]
            case Call("log", (Call("mul" | "div" as op, (a, b)),)) if node.varies:
                return self.form(f.log(a) + (1 if op == "mul" else -1) * f.log(b)).items()
        if node.varies:  # No sum can stand for it. Its columns are named in its place.
            columns = sorted(show(key) for key in keys_in(node) if not self.is_known(key))
            return [((Param(f"each row's {name}", ROWS),), ONE) for name in columns or ["values"]]
        return [((node,), ONE)]

    def _form(self, expr: Expr) -> dict[Product, Expr]:
        return expanded(expr, lambda node: not self.is_known(node), self._terms, joined)

    def lacking(self, summands: Iterable[Expr]) -> Iterator[Product]:
        products = (factors for x in summands for factors in self.form(x))
        return (
            factors
            for factors in products
            if any(factor.varies for factor in factors) or self.totals(factors) is None
        )


def row_sums(scores: RowScores, coefficients: Coefficients, squared: bool) -> Sums | None:
    layout = scores.layout
    every, counts = RowValues(layout.values.known, len(layout.cells)), layout.cells.counts
    if _are_rows(scores):
        return in_numpy.row_sums(scores, coefficients, [in_numpy.Entries(every, counts)])
    polynomials, indices = _Polynomials(layout), [leaf.index for leaf in scores.leaves]
    if len(indices) > _MOST_LEAVES or not all(map(polynomials.is_known, indices)):
        return None
    summands = scores.summands(squared)
    if any(polynomials.lacking([*scores.slopes, *summands])):
        return None
    positions, totals = list(map(every.value, indices)), []
    known = {**every.known, **scores.known(coefficients, positions)}
    for summand, (a, b) in zip(summands, cycle(scores.pairs)):
        form = polynomials.form(summand)
        values = Bindings({None: 1, ROWS: every.size}).evaluate_all(form.values(), known)
        terms = np.array([x * polynomials.totals(own) for own, x in zip(form, values, strict=True)])
        if a == b and not abs(terms.sum()) >= _ROUNDING * np.abs(terms).sum():
            return None
        totals.append(terms.sum(axis=0))
    copies = counts if layout.model.rescaled else layout.values(COUNT)
    return scores.assembled(counts.sum(), scores.columns(positions), copies, totals)


def lacking(scores: RowScores) -> str:
    """What the squared scores need, and the cells do not hold."""
    layout, words = scores.layout, dict[str, None]()
    for factors in _Polynomials(layout).lacking(scores.power * s * s for s in scores.scores):
        if columns := [factor.name for factor in factors if isinstance(factor, Param)]:
            words |= dict.fromkeys(columns)
        else:
            summand = product(joined(factors, factors_of(layout.model.weight)))
            words[f"the sum of {show(summand)}"] = None
    return listing(sorted(words, key=len), 6) or "the sums of the products of their terms"
