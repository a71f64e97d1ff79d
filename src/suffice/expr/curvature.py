"""A sparse Hessian, by pushing Jacobians forward through the gradient's expression.

A node's Jacobian is a few sparse matrices, each with its rows rescaled, so elementwise
operations touch only the scales. Nothing is ever dense in the size of a plate.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from suffice.expr.arrays import Array, Bindings
from suffice.expr.derivatives import differentiable, gradient, partials
from suffice.expr.nodes import ZERO, Call, Dot, Expr, Gather, Param, Scatter, Stack, Sum, walk

type Matrix = Any  # A SciPy sparse array, or a dense one where every plate is small.
type Jacobian = dict[Expr, Array]  # The row scales for each node's basic matrix.

_DENSE = 0.02  # The share of entries from which BLAS is the faster.
_SMALL = 2**19  # Entries of a Jacobian, below which sparse ones cost more to set up than they save.
_MOST_ENTRIES = 50_000_000


def _product(a: Array, b: Array) -> Array:
    """Zero wins, as a branch not taken may have an infinite slope."""
    product = a * b
    return product if np.isfinite(product.sum()) else np.where((a == 0) | (b == 0), 0.0, product)


class Curvature:
    """The gradient and Hessian of a scalar, in the parameters laid end to end."""

    def __init__(self, output: Expr, params: Sequence[Param], bindings: Bindings) -> None:
        self.params, self.bindings = params, bindings
        self._gradient = differentiable(gradient(differentiable([output])[0], params))
        self.spans = bindings.spans(params)
        self.size = sum(bindings.sizes[param.plate] for param in params)
        self._order = [n for n in walk(self._gradient, lambda n: not n.varies) if n.varies]
        self._small = (
            self.size * max((bindings.sizes[n.plate] for n in self._order), default=1) < _SMALL
        )
        self._partials: dict[Expr, list[tuple[Expr, Expr]]] = {
            node: [
                (a, p)
                for a, p in zip(node.args, partials(node), strict=True)
                if a.varies and p is not ZERO
            ]
            for node in self._order
            if isinstance(node, Call)
        }

    def values(self, x: Array) -> dict[Param, Array]:
        return {param: x[span] for param, span in self.spans.items()}

    def __call__(self, x: Array) -> tuple[Array, Matrix]:
        wanted = [*self._gradient, *(p for pairs in self._partials.values() for _, p in pairs)]
        wanted += [node.index for node in self._order if isinstance(node, Gather | Scatter)]
        known = dict(zip(wanted, self.bindings.evaluate_all(wanted, self.values(x)), strict=True))
        self._bases: dict[Expr, Matrix] = {}
        self._gathered: dict[Expr, Matrix] = {}
        jacobians: dict[Expr, Jacobian] = {}
        uses = Counter([*self._gradient, *(arg for node in self._order for arg in node.args)])
        with np.errstate(all="ignore"):
            for node in self._order:
                jacobian = jacobians[node] = {}
                for arg, slope in self._partials.get(node, ()):
                    for base, scales in jacobians[arg].items():
                        jacobian[base] = jacobian.get(base, 0) + _product(known[slope], scales)
                if not isinstance(node, Call):
                    self._bases[node] = self._base(node, jacobians, known)
                    jacobian[node] = np.ones(1)
                for arg in node.args:
                    uses[arg] -= 1
                    if not uses[arg]:
                        jacobians.pop(arg, None)
            sizes = [self.bindings.sizes[p.plate] for p in self.params]
            pairs = list(zip(self._gradient, sizes, strict=True))
            rows = [self._collect(jacobians.get(g, {}), np.arange(n), n) for g, n in pairs]
        slopes = np.concatenate([np.broadcast_to(known[g], n) for g, n in pairs])
        return slopes, sparse.csr_array(self._stacked(rows))

    def _stacked(self, rows: Sequence[Matrix]) -> Matrix:
        return np.vstack(rows) if self._small else sparse.vstack(rows, "csr")

    def _collect_dense(self, jacobian: Jacobian, targets: Array, size: int) -> Array:
        rows = np.zeros((len(targets), self.size))
        for node, scales in jacobian.items():
            rows += _product(np.reshape(scales, (-1, 1)), self._bases[node])
        total = np.zeros((size + 1, self.size))
        if (np.diff(targets) > 0).all():
            total[targets] = rows
            return total[:size]
        adding = (np.ones(len(targets)), targets, np.arange(len(targets) + 1))
        return np.asarray(sparse.csc_array(adding, (size + 1, len(targets))) @ rows)[:size]

    def _collect(self, jacobian: Jacobian, targets: Array, size: int) -> Matrix:
        """The Jacobian's rows, added up by target. A target of `size` is dropped."""
        if self._small:
            return self._collect_dense(jacobian, targets, size)
        total, places = sparse.csr_array((size + 1, self.size)), np.arange(len(targets) + 1)
        for node, scales in jacobian.items():
            base, scales = self._bases[node], np.broadcast_to(scales, targets.shape)
            if node.plate is not None:
                adding = sparse.csc_array(
                    (scales, targets, places), (size + 1, len(targets)), copy=True
                )
            elif size * base.nnz <= _MOST_ENTRIES:  # Past this it is left out, being dense.
                adding = sparse.csc_array(np.bincount(targets, scales, size + 1)[:, None])
            else:
                continue
            adding.eliminate_zeros()
            base.eliminate_zeros()
            part = adding.tocsr() @ base
            total = total + part if total.nnz else part
        return total[:size]

    def _base(
        self, node: Expr, jacobians: Mapping[Expr, Jacobian], known: Mapping[Expr, Array]
    ) -> Matrix:
        sizes = self.bindings.sizes
        match node:
            case Param():
                eye = np.eye if self._small else partial(sparse.eye_array, format="csr")
                return eye(sizes[node.plate], self.size, k=self.spans[node].start)
            case Gather(value, index):
                if value not in self._gathered:
                    size = sizes[value.plate]
                    self._gathered[value] = self._collect(
                        jacobians[value], np.arange(size), size + 1
                    )
                return self._gathered[value][known[index].astype(np.intp)]
            case Sum(value, over):
                return self._collect(jacobians[value], np.zeros(sizes[over], np.intp), 1)
            case Scatter(value, index, into):
                return self._collect(jacobians[value], known[index].astype(np.intp), sizes[into])
            case Stack(elements):
                rows = (
                    self._collect(jacobians.get(x, {}), np.zeros(1, np.intp), 1) for x in elements
                )
                return self._stacked(list(rows))
            case Dot(matrix, value, over, _, transposed):
                weights = (
                    self.bindings.arrays[matrix].T if transposed else self.bindings.arrays[matrix]
                )
                inner = self._collect(jacobians[value], np.arange(sizes[over]), sizes[over])
                if self._small:
                    return weights @ inner
                used = np.flatnonzero(np.bincount(inner.indices, minlength=self.size))
                if inner.nnz < _DENSE * len(used) * sizes[over]:
                    return (sparse.csr_array(weights) @ inner).tocsr()
                own = sparse.csr_array(weights @ inner[:, used].toarray())
                return sparse.csr_array(
                    (own.data, used[own.indices], own.indptr), (len(weights), self.size)
                )
        raise TypeError(node)
