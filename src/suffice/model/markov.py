"""Normal priors on a vector whose elements lean on their neighbours."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import Generator

from suffice.expr import functions as f
from suffice.expr.arrays import Array, Bindings
from suffice.expr.nodes import ZERO, Data, Dot, Expr, Gather, Scatter
from suffice.families.distribution import Distribution, Values

_PROBED = 300  # Elements of a component, whose variances stand for all.


@dataclass(frozen=True)
class Autoregressive(Distribution):
    """Stationary, with this sd. `previous` is the place before each, or any for the first."""

    sd: Expr
    rho: Expr
    previous: Expr
    later: Expr  # 0 for the first, and 1 for the others.

    def log_density(self, y: Expr) -> Expr:
        rho = self.later * self.rho
        scale = self.sd * f.sqrt(1 - rho * rho)
        return f.log_normal_density((y - rho * Gather(y, self.previous)) / scale) - f.log(scale)

    def roughly(self) -> tuple[Expr, Expr]:
        return ZERO, self.sd

    def draw(self, rng: Generator, value: Values) -> Array:
        from scipy.signal import lfilter

        rho = value(self.rho)[0]
        steps = rng.normal(0, value(self.sd) * np.sqrt(1 - value(self.later) * rho**2))
        return np.asarray(lfilter([1], [1, -rho], steps))


@dataclass(frozen=True)
class InCosines(Distribution):
    """The same, for the series' coefficients on cosines, which are nearly independent."""

    series: Autoregressive
    cosines: Data  # An orthogonal matrix.
    turns: Expr  # The cosine of each one's frequency.

    def values(self, y: Expr) -> Expr:
        return Dot(self.cosines, y, str(y.plate), str(y.plate), False)

    def log_density(self, y: Expr) -> Expr:
        return self.series.log_density(self.values(y))

    def roughly(self) -> tuple[Expr, Expr]:
        sd, rho = self.series.sd, self.series.rho
        return ZERO, sd * f.sqrt((1 - rho * rho) / (1 + rho * rho - 2 * rho * self.turns))

    def draw(self, rng: Generator, value: Values) -> Array:
        from scipy.fft import dct

        return np.asarray(dct(self.series.draw(rng, value), norm="ortho"))


@dataclass(frozen=True, eq=False)
class Structure:
    """A sparse precision Q, for an sd of 1, and the orthonormal columns that it leaves free.

    Along those the vector is standard normal, as independent effects would be. That makes the
    prior proper, and keeps the vector's mean within sd / √size of 0.
    """

    precision: Any
    free: Any

    def root(self) -> Array:
        """Of the covariance."""
        values, vectors = np.linalg.eigh((self.precision + self.free @ self.free.T).toarray())
        return np.asarray(vectors / np.sqrt(values))

    def quadratic(self, y: Expr, bindings: Bindings) -> Expr:
        """On y's plate, the terms of y'Qy and of the squares along what is free."""

        def times(matrix: Any, x: Expr, into: str) -> Expr:
            entries = matrix.tocoo()
            own = bindings.plate("entries", entries.nnz)
            products = bindings.data(entries.data, own) * Gather(x, bindings.data(entries.col, own))
            return Scatter(products, bindings.data(entries.row, own), into)

        pulled = times(self.precision, y, plate := str(y.plate))
        if self.free.shape[1]:
            along = times(self.free.T, y, bindings.plate("constraints", self.free.shape[1]))
            pulled += times(self.free, along, plate)
        return y * pulled


@dataclass(frozen=True)
class Structured(Distribution):
    """Up to a constant. `squares` is its `Structure.quadratic` in the one vector that it is for."""

    sd: Expr
    squares: Expr
    typical: float  # The sd of an element, over `sd`.
    structure: Structure

    def log_density(self, y: Expr) -> Expr:
        return -self.squares / (2 * self.sd * self.sd) - f.log(self.sd)

    def roughly(self) -> tuple[Expr, Expr]:
        return ZERO, self.sd * self.typical

    def arguments(self) -> list[Expr]:
        return [self.sd]

    def draw(self, rng: Generator, value: Values) -> Array:
        return np.asarray(self.structure.root() @ rng.normal(0, value(self.sd)))


def random_walk(size: int, order: int) -> Structure:
    """A second-order walk's trend has the spread that its steps would give."""
    from scipy import sparse

    weights = np.diff(np.eye(order + 1), order, axis=0)[0]
    steps = sparse.diags_array(list(weights), offsets=range(order + 1), shape=(size - order, size))
    free = np.linalg.qr(np.vander(np.linspace(-1, 1, size), order, increasing=True)).Q
    return Structure(steps.T @ steps, sparse.csr_array(free / [1, size**2 / 10][:order]))


def intrinsic(weights: Any) -> Structure:
    """Each element is normal about its neighbours' mean (Besag 1974).

    Each connected component is scaled so that its variances have a geometric mean of 1, and an
    island is standard normal (Freni-Sterrantino, Ventrucci and Rue 2018).
    """
    from scipy import sparse
    from scipy.sparse.csgraph import connected_components, laplacian
    from scipy.sparse.linalg import splu

    count, component = connected_components(weights, directed=False)
    precision = sparse.csc_array(laplacian(weights))
    sizes = np.bincount(component)
    scales = np.ones(count)
    for k in np.flatnonzero(sizes > 1):
        members = np.flatnonzero(component == k)[1:]  # The first is held at 0.
        solve, size = splu(precision[members][:, members].tocsc()).solve, int(sizes[k])
        probed = np.unique(np.linspace(0, size - 2, min(_PROBED, size - 1)).astype(int))
        own = solve(1.0 * (np.arange(size - 1)[:, None] == probed))[probed, np.arange(len(probed))]
        means = solve(np.ones(size - 1)) / size
        variances = np.r_[own - 2 * means[probed], 0] + means.sum() / size
        scales[k] = np.exp(np.log(variances).mean())
    free = sparse.csr_array((sizes[component] ** -0.5, (np.arange(len(component)), component)))
    return Structure(sparse.diags_array(scales[component]) @ precision, free)
