"""Which sums over the rows the cells can still give, and how to rewrite a sum so that they can."""

from collections.abc import Iterable
from functools import reduce

import numpy as np

from suffice.collapsing.keys import follows_from
from suffice.collapsing.layout import Layout
from suffice.expr import functions as f
from suffice.expr.arrays import Array
from suffice.expr.nodes import ONE, TRUE, Call, Expr
from suffice.expr.rewrites import bare
from suffice.expr.separation import expanded, reads_both, split_product
from suffice.expr.text import show

type Product = tuple[Expr, ...]  # Functions of the columns, multiplied together.


def product(factors: Iterable[Expr]) -> Expr:
    return reduce(Expr.__mul__, factors, ONE)


def joined(*products: Product) -> Product:
    return tuple(sorted((factor for factors in products for factor in factors), key=show))


def factors_of(data: Expr) -> Product:
    """Equal products give equal tuples, however they were bracketed."""
    if isinstance(data, Call) and data.op == "mul":
        return joined(*map(factors_of, data.args))
    return () if data is ONE else (bare(data),)


def multiplied_out(expr: Expr) -> dict[Product, Expr]:
    """{product: coefficient} with expr = Σ product * coefficient.

    A column stays in a coefficient only where it cannot be parted from a parameter.
    """

    def terms_of(node: Expr) -> list[tuple[Product, Expr]]:
        match node:
            case Call("div", (a, b)) if reads_both(node):
                return [(factors, c / b) for factors, c in multiplied_out(a).items()]
        data, rest = split_product(node)
        return [(factors_of(data), rest)]

    return expanded(expr, reads_both, terms_of, joined)


def cell_totals(layout: Layout, summand: Expr, cells: Array | None = None) -> Array | None:
    """Each cell's weighted sum of a function of the columns, or None if the cells have lost it."""
    plan, values = layout.plan, layout.values
    wanted = slice(None) if cells is None else cells
    held: dict[Product, Array] = {}
    for moments in plan.moments:
        kept = layout.cells.moments[moments.name]
        for k, term in enumerate(moments.terms):
            if moments.when(k) is TRUE:
                total = kept.weight[wanted] * kept.mean[wanted, k] * layout.rescaling
                held[factors_of(moments.weight * term)] = total
    held |= {factors_of(total): values(f.total(total))[wanted] for total in plan.totals}
    factors = factors_of(summand)
    for keys in plan.plain_keys, (), values.keys:  # The last are blank in some cells.
        fixed = [factor for factor in factors if follows_from(keys, factor)]
        free = tuple(factor for factor in factors if factor not in fixed)
        if free in held:
            rest = values(product(fixed)) if cells is None else values.among(cells, product(fixed))
            if np.isfinite(sums := held[free] * rest).all():
                return np.asarray(sums)
    return None
