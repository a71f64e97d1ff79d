"""A change of variables under which a multilevel posterior is close to a standard normal.

Each block is drawn from its approximate conditional, given the earlier blocks and the current
sds. A level rich in data is thereby centred and a thin one is not, and the intercept carries its
group effects with it. The Jacobian is exact, so a poor approximation costs speed, never accuracy.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy import sparse

from suffice.expr import functions as f
from suffice.expr import triangles
from suffice.expr.arrays import Array, Bindings
from suffice.expr.nodes import ZERO, Dot, Expr, Gather, Param, Scatter, Sum
from suffice.inference.geometry.elimination import Fixed, Matrix, Varying
from suffice.inference.posterior import Effects

_DENSE_SHARE = 0.12  # A sparse entry costs about as much as eight dense ones.


@dataclass
class Recentring:
    """Built block by block, about the point `x`."""

    bindings: Bindings
    x: Array
    spans: dict[Param, slice]
    values: dict[Expr, Expr] = field(default_factory=dict)  # The old parameters, by the new.
    params: list[Param] = field(default_factory=list)
    density: Expr = ZERO  # The effects' priors, and the Jacobian.
    _changes: list[tuple[slice, Expr]] = field(default_factory=list)

    def _new(self, plate: str) -> Param:
        self.params.append(Param(f"z #{len(self.params)}", plate))
        return self.params[-1]

    def keep(self, node: Param, value: Expr | None = None) -> None:
        span = self.spans[node]
        self._changes.append((span, (value or node) - self.bindings.data(self.x[span], node.plate)))

    def _map(self, matrix: Matrix, value: Expr, plate: str) -> Expr:
        entries, data = sparse.coo_array(matrix), self.bindings.data
        entries.eliminate_zeros()
        if not entries.nnz:
            return ZERO
        if value.plate is None:
            return data(entries.toarray()[:, 0], plate) * value
        if value.plate == plate and (entries.row == entries.col).all():
            return data(entries.diagonal(), plate) * value
        if entries.nnz >= _DENSE_SHARE * entries.shape[0] * entries.shape[1]:
            return Dot(data(entries.toarray()), value, value.plate, plate, False)
        own = self.bindings.plate("entries", entries.nnz)
        products = data(entries.data, own) * Gather(value, data(entries.col, own))
        return Scatter(products, data(entries.row, own), plate)

    def _through(self, matrix: Matrix, plate: str) -> Expr:
        """matrix @ (the changes in all the earlier blocks)"""
        return f.add_all(
            self._map(matrix[:, span], change, plate) for span, change in self._changes
        )

    def fixed(self, spellings: Sequence[Sequence[Param]], conditional: Fixed) -> None:
        """Each spelling is some parameters that make up the block, end to end."""
        data, size = self.bindings.data, len(conditional.step)
        plate, start = self.bindings.plate("fixed", size), self.spans[spellings[0][0]].start
        change = Dot(data(conditional.root), self._new(plate), plate, plate, False)
        shifted = change + data(conditional.step, plate) - self._through(conditional.slopes, plate)
        value = data(self.x[start : start + size], plate) + shifted
        for nodes in spellings:
            ends = np.cumsum([self.bindings.sizes[node.plate] for node in nodes])
            for node, places in zip(nodes, np.split(np.arange(size), ends), strict=False):
                self.values[node] = Gather(value, data(places, node.plate))
        self._changes.append((slice(start, start + size), shifted))
        self.density += data(np.linalg.slogdet(conditional.root)[1])

    def varying(self, effects: Effects, conditional: Varying) -> None:
        """Level by level, the effects are u = F w, where F is the prior's factor.

        The data contribute the precision J and the linear term p. So w has the precision
        R R' = I + F' J F and the mean (R R')⁻¹ F' p, and is written w = R'⁻¹ (R⁻¹ F' p + z).
        The log Jacobian from z to w is -Σ log diag R.
        """
        plate, factor, data = effects.plate, effects.factor, self.bindings.data
        levels, k, _ = conditional.information.shape
        z: list[Expr] = [self._new(plate) for _ in range(k)]
        moved = [
            self._through(conditional.coupling[a * levels : (a + 1) * levels], plate)
            for a in range(k)
        ]
        pull = [data(conditional.pull[a], plate) - moved[a] for a in range(k)]
        entries = {
            (a, b): data(conditional.information[:, a, b], plate)
            for a in range(k)
            for b in range(a + 1)
        }
        half = [
            triangles.transposed_times(factor, [entries[max(a, b), min(a, b)] for b in range(k)])
            for a in range(k)
        ]
        inner = [triangles.transposed_times(factor, [row[b] for row in half]) for b in range(k)]
        root = triangles.cholesky(
            [[inner[a][b] + float(a == b) for b in range(a + 1)] for a in range(k)]
        )
        shift = [ZERO] * k
        if ridge := conditional.ridge:
            along = [data(row, plate) for row in ridge.direction]
            amount = data(ridge.stretch - 1) * Sum(triangles.dot(along, z), plate)
            z = [part + amount * unit for part, unit in zip(z, along, strict=True)]
            shift[0] = -data(ridge.variance) * Sum(moved[0], plate) if moved[0].plate else ZERO
            self.density += data(np.log(ridge.stretch))
        mean = triangles.solve(root, triangles.transposed_times(factor, pull))
        w = triangles.transposed_solve(root, [m + part for m, part in zip(mean, z, strict=True)])
        w = [a + b for a, b in zip(w, triangles.solve(factor, shift), strict=True)]
        basis = None if conditional.basis is None else data(conditional.basis)
        for node, value in zip(effects.nodes, triangles.times(factor, w), strict=True):
            self.values[node] = Dot(basis, value, plate, plate, False) if basis else value
            self.keep(node, self.values[node])
        if not conditional.rotated:
            w = triangles.solve(factor, [self.values[node] for node in effects.nodes])
        if effects.log_prior is None:
            prior = f.add_all(map(f.log_normal_density, w))
        else:
            prior = effects.log_prior + f.add_all(f.log(row[-1]) for row in factor)
        self.density += Sum(prior - f.add_all(f.log(row[-1]) for row in root), plate)
