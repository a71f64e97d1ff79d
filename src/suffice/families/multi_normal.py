"""Normal responses whose residuals are correlated.

Their density is that of each given those before it, which is a regression on their residuals.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from suffice.expr import functions as f
from suffice.expr import triangles
from suffice.expr.arrays import Array
from suffice.expr.nodes import ONE, ZERO, Expr
from suffice.expr.separation import split_product
from suffice.families.distribution import Values
from suffice.families.normal import Normal


@dataclass(frozen=True)
class Margin(Normal):
    """One of them alone. Generators in the same state give draws with the right correlations."""

    loadings: tuple[Expr, ...]  # Its row of the Cholesky factor of the correlations.

    def draw(self, rng: Generator, value: Values) -> Array:
        loc = value(self.loc)
        noise = sum(value(x) * rng.standard_normal(loc.shape) for x in self.loadings)
        return np.asarray(loc + value(self.scale) * noise)


def in_turn(laws: Sequence[Normal], ys: Sequence[Expr], root: triangles.Triangle) -> list[Normal]:
    """Each response's law given the earlier ones. Any precision must be the same for all."""
    scales = [split_product(law.scale)[1] for law in laws]
    units = ([ONE if j == k else ZERO for j in range(len(laws))] for k in range(len(laws)))
    inverse = [triangles.solve(root, unit) for unit in units]  # By columns.
    made = []
    for j, law in enumerate(laws):
        slopes = (-root[j][j] * inverse[k][j] * scales[j] / scales[k] for k in range(j))
        pull = f.add_all(slope * (ys[k] - laws[k].loc) for k, slope in enumerate(slopes))
        made.append(Normal(law.loc + pull, law.scale * root[j][j]))
    return made
