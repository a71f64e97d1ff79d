"""A surrogate without keys, for models of many terms or factors, made from cells held in memory.

No column splits the rows. Each lies in one pool, that of its least informed level, and the pool is
scored at its mean row, weighted by curvature. Rows that are furthest from quadratic stay as they
are. What is left of the cubic remainder is mostly linear in the posterior, so that part is added.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import combinations_with_replacement
from typing import Any, Self

import numpy as np

from suffice.collapsing.codes import combine
from suffice.collapsing.matrix import Chunk
from suffice.collapsing.row_model import NotApplicable
from suffice.compile.kernel import evaluate_natively
from suffice.expr import functions as f
from suffice.expr.arrays import Array, Bindings
from suffice.expr.derivatives import differentiable, gradient
from suffice.expr.nodes import ONE, ROWS, TRUE, Dot, Expr, Gather, Param, Sum, const
from suffice.expr.rewrites import substitute
from suffice.families.distribution import COUNT, Squares
from suffice.surrogate.at_draws import AtDraws
from suffice.surrogate.certificate import MOST_ERROR
from suffice.surrogate.expansion import LADDER, Expansion, Fineness, Point
from suffice.surrogate.pools import MeanRows, Pools, least_informed, pooled, with_margins
from suffice.surrogate.predictors import Predictors
from suffice.surrogate.resampling import MOST_SPREAD
from suffice.threads import in_parallel

_PILOT = 4_096
_PAIRS = 16
_GOOD = 0.7  # Of the limit. So few pairs put an error out by a fifth.
_INFORMED = 50  # A level with this curvature is near enough to quadratic for the search.
_BINNED_POOLS, _BINS = 1_000, (8, 200)  # To aim for, and the residual's least and most bins.
_FEWEST_ROWS = 32  # With fewer, the kernel would be compiled again as a plain loop.


@dataclass(frozen=True, kw_only=True)
class Keyless(Expansion):
    predictors: Predictors
    pools: Pools
    rows: list[MeanRows]  # For each slot.
    gradient: Array  # At the point, as are the Hessian and the weights that average a pool.
    hessian: Array
    averaging: Array
    linear: Array  # What the pools leave unexplained of those.
    quadratic: Array
    is_damped: bool = False

    def of_rows(self, bindings: Bindings) -> Expr:
        x, pools = self.predictors.node, self.pools
        chosen = np.resize(np.arange(len(pools.weights)), max(len(pools.weights), _FEWEST_ROWS))
        plate = bindings.plate("pools", len(chosen))
        values: dict[Expr, Expr] = {
            n: bindings.data(v[chosen], plate) for n, v in pools.inputs.items()
        }
        for slot, rows in zip(self.predictors.slots, self.rows, strict=True):
            values[slot.node] = (
                bindings.data(self.point[x][slot.span])
                if self.is_damped and slot.matrix.width == 1
                else rows.times(x, slot.span.start, chosen, plate, bindings)
            )
        weights = np.pad(pools.weights, (0, len(chosen) - len(pools.weights)))
        return Sum(
            bindings.data(weights, plate) * substitute(self.predictors.density, values), plate
        )

    def correction(self, bindings: Bindings) -> Expr:
        x = self.predictors.node
        plate, step = str(x.plate), x - bindings.data(self.point.get(x, 0 * self.linear), x.plate)
        pull = Dot(bindings.data(self.quadratic / 2), step, plate, plate, False, True)
        return Sum(step * bindings.data(self.linear, plate), plate) + Sum(step * pull, plate)

    def distance(self, point: Point) -> float:
        step = point[self.predictors.node] - self.point[self.predictors.node]
        return abs(float(step @ self.hessian @ step))

    def damped(self) -> Self | None:
        """Within a predictor, pools never have more curvature than their rows. Across predictors,
        or in a shape, they may, and the quadratic that makes up for it then rises without end.
        So here each predictor has its own quadratic, and the pools hold the shapes fixed."""
        slots = self.predictors.slots
        if len(slots) == 1 or self.is_damped:
            return None
        linear, quadratic = self.gradient.copy(), np.diag(-np.abs(self.hessian.diagonal()))
        for span in (slot.span for slot in slots if slot.matrix.width > 1):
            linear[span], quadratic[span, span] = self.linear[span], self.quadratic[span, span]
        return replace(self, linear=linear, quadratic=quadratic, is_damped=True)

    def rule(self) -> str:
        return "the rows are grouped by their least informed level, or kept as they are"

    def table(self) -> dict[str, Any]:
        """With each predictor at the mode."""
        x, pairs = (
            self.point[self.predictors.node],
            zip(self.predictors.slots, self.pools.means, strict=True),
        )
        means = {
            slot.node.name: matrix @ x[slot.span] for slot, matrix in pairs if matrix.shape[1] > 1
        }
        return {"rows": self.counts.astype(int), **means}

    @cached_property
    def fitted(self) -> dict[Expr, Array]:
        """Each predictor in each cell, at the point."""
        x = self.point[self.predictors.node][None]
        return {
            slot.node: np.concatenate([c.times(x[:, slot.span])[0] for c in slot.matrix.chunks])
            for slot in self.predictors.slots
        }


@dataclass(frozen=True, kw_only=True)
class Gaussian(Keyless):
    """With one sigma the sum of squares is a quadratic, and this is exact.

    With r = sigma over its value at the point, the log-likelihood is
    constant - mass log r + (-squares / 2 + the linear and quadratic terms) / r².
    """

    scale: Expr  # By the coordinates.
    mass: float
    squares: float

    def log_likelihood(self, bindings: Bindings) -> Expr:
        ratio = self.scale / bindings.data(bindings.evaluate(self.scale, self.point))
        fit = (self.correction(bindings) - bindings.data(self.squares / 2)) / ratio**2
        return (
            fit
            - bindings.data(self.mass) * f.log(ratio)
            + bindings.data(self.exact + self.squares / 2)
        )

    def rule(self) -> str:
        return "the rows are summed into the cross-products of all the terms"

    def damped(self) -> None:
        return None


class HeldCells:
    def __init__(self, predictors: Predictors) -> None:
        self.layout, self.reasons, self.predictors = predictors.layout, list[str](), predictors
        self.slots, self.node = self.predictors.slots, self.predictors.node
        self.coordinates: Mapping[Param, Expr] = {self.node: self.predictors.value}
        density, nodes = self.predictors.density, [slot.node for slot in self.slots]
        first = differentiable(gradient(density, nodes))
        self._pairs = list(combinations_with_replacement(range(len(nodes)), 2))
        second = [gradient(first[a], [nodes[b]])[0] for a, b in self._pairs]
        self._derivatives = [density, *first, *second]
        self._wide = [k for k, slot in enumerate(self.slots) if slot.matrix.width > 1]
        self._all_chunks = list(zip(*(slot.matrix.chunks for slot in self.slots), strict=True))
        self._at_draws = AtDraws(predictors)

    def _chunks(self, k: int) -> list[Chunk]:
        return list(self._all_chunks[k])

    def _each(self, work: Any) -> Any:
        return in_parallel(work, range(len(self._all_chunks)))

    def _bindings(self, inputs: Mapping[Expr, Array], size: int) -> Bindings:
        return Bindings({None: 1, ROWS: size}, dict(inputs))

    def _sums(
        self, chunks: list[Chunk], derivatives: Array, x: Array
    ) -> tuple[float, Array, Array]:
        """The value, gradient and Hessian, from each row's own in the predictors."""
        value, first, second = np.split(derivatives, [1, 1 + len(chunks)])
        hessian = np.empty((len(x), len(x)))
        for (a, b), weights in zip(self._pairs, second, strict=True):
            block = chunks[a].cross(weights, chunks[b])
            hessian[self.slots[a].span, self.slots[b].span] = block
            hessian[self.slots[b].span, self.slots[a].span] = block.T
        slopes = [chunk.sums(own[None])[0] for chunk, own in zip(chunks, first, strict=True)]
        return float(value.sum()), np.concatenate(slopes), hessian

    def _rowwise(self, chunks: list[Chunk], inputs: Mapping[Expr, Array], x: Array) -> Array:
        """Each row's density, then its first and second derivatives in the predictors."""
        etas = [
            chunk.times(x[None, slot.span]) for chunk, slot in zip(chunks, self.slots, strict=True)
        ]
        bindings, nodes = (
            self._bindings(inputs, size := etas[0].shape[1]),
            [s.node for s in self.slots],
        )
        found = evaluate_natively(self._derivatives, nodes, bindings, np.hstack(etas), ROWS)
        return found.reshape(-1, size)

    def _averaging(self, derivatives: Array) -> Array:
        """With one predictor, a pool can then carry all its rows' curvature along its own level."""
        if len(self._wide) != 1:
            return np.ones(derivatives.shape[1])
        place = 1 + len(self.slots) + self._pairs.index((self._wide[0], self._wide[0]))
        return np.asarray(np.abs(derivatives[place]) + 1e-200)

    @cached_property
    def _branches(self) -> Array:
        codes = [np.unique(x, return_inverse=True)[1] for x in self.predictors.branches()]
        return combine(codes, len(self.layout.cells) if codes else 1)[1]

    def _residuals(self, x: Array) -> Array:
        residual, nodes = self.predictors.residual, [slot.node for slot in self.slots]
        assert residual is not None

        def work(k: int) -> Array:
            chunks = self._chunks(k)
            etas = [c.times(x[None, s.span]) for c, s in zip(chunks, self.slots, strict=True)]
            bindings = self._bindings(self.predictors.of_chunk(chunks[0].rows), etas[0].shape[1])
            return evaluate_natively([residual], nodes, bindings, np.hstack(etas), ROWS).ravel()

        return np.concatenate(list(self._each(work)))

    def _bins(self, point: Point, groups: int) -> Array:
        """Pools of like residuals keep the likelihood of a shape, however far from quadratic."""
        if self.predictors.residual is None:
            return np.zeros(1, np.intp)
        place = np.arcsinh(np.nan_to_num(self._residuals(point[self.node])))
        count = np.clip(_BINNED_POOLS // groups, *_BINS)
        return np.asarray((place - place.min()) * (count / (np.ptp(place) or 1)), dtype=np.intp)

    def _mean_rows(self, pools: Pools) -> list[MeanRows]:
        pairs = zip(pools.means, self.slots, strict=True)
        return [
            MeanRows(means, slot.matrix.factors, pools.weights * (pools.counts > 0))
            for means, slot in pairs
            if len(means)
        ]

    def _with_pools(self, made: Keyless, kept: Array) -> Keyless:
        """`kept` are the rows that stay as they are. With none, it need only lead to the mode."""
        x, groups = made.point[self.node], least_informed(self.predictors.groupings, made.averaging)
        bins = self._bins(made.point, int(np.count_nonzero(np.bincount(groups))))
        splits = self._branches * (bins.max() + 1) + bins
        groups = groups * (splits.max() + 1) + splits
        groups[kept] = groups.max() + 1 + np.arange(len(kept))
        present = np.bincount(groups) > 0
        groups = (np.cumsum(present) - 1)[groups]
        pools, most = (
            pooled(self.predictors, groups, int(present.sum()), made.averaging),
            4.0 * np.bincount(groups),
        )
        if len(kept) and len(self._wide) == 1 and not splits.any():
            indexed = self.slots[self._wide[0]].matrix.factors
            pools = with_margins(pools, self._wide[0], indexed, groups, made.averaging)
            most = np.pad(
                most, (0, len(pools.weights) - len(most)), constant_values=4.0 * len(groups)
            )
        rows = self._mean_rows(pools)
        chunks = [Chunk(slice(None), m.matrix.T, ()) for m in rows]
        own = self._rowwise(chunks, pools.inputs, x)
        weights = np.clip(pools.weights / self._averaging(own), -most, most)
        value, slopes, hessian = self._sums(chunks, own * weights, x)
        sound = (
            np.isfinite(made.hessian - hessian).all() and np.isfinite(made.gradient - slopes).all()
        )
        return replace(
            made,
            pools=replace(pools, weights=weights),
            rows=rows,
            counts=pools.counts,
            exact=made.exact if sound else -np.inf,
            constant=made.exact - value,
            linear=made.gradient - slopes,
            quadratic=made.hessian - hessian,
        )

    def _bare(self, pools: Pools) -> Keyless:
        zeros = np.zeros((self.predictors.width,) * 2)
        return Keyless(
            layout=self.layout, coordinates=self.coordinates, counts=pools.counts,
            predictors=self.predictors, pools=pools, rows=self._mean_rows(pools),
            gradient=zeros[0], hessian=zeros, averaging=pools.weights, linear=zeros[0],
            quadratic=zeros,
        )  # fmt: skip

    def pilot(self, unimodal: bool) -> Expansion | None:
        if unimodal:
            return None
        size = len(self.layout.cells)
        count = min(size, _PILOT)
        groups = np.minimum(np.random.default_rng(0).permutation(size), count)
        return self._bare(pooled(self.predictors, groups, count, np.ones(size)))

    @cached_property
    def _squares(self) -> Squares | None:
        """Of a normal response that has one predictor, and one scale."""
        (law, *others), observed = self.predictors.laws, self.layout.model.observations[0]
        piece, *rest = law.pieces(observed.y)
        if others or rest or len(self._wide) != 1 or not piece.squares or piece.when is not TRUE:
            return None
        mean, scale = self.slots[self._wide[0]].node, piece.squares.scale
        scalars: dict[Expr, Expr] = {
            s.node: Gather(self.node, const(s.span.start)) for s in self.slots if s.node is not mean
        }
        scale = substitute(scale, scalars)
        linear = gradient(differentiable([piece.squares.mean])[0], [mean])[0] is ONE
        return replace(piece.squares, scale=scale) if linear and scale.plate is None else None

    def _quadratic(self, point: Point, settled: bool) -> Keyless:
        x = point[self.node]

        def work(k: int) -> tuple[float, Array, Array, Array]:
            chunks = self._chunks(k)
            derivatives = self._rowwise(chunks, self.predictors.of_chunk(chunks[0].rows), x)
            return *self._sums(chunks, derivatives, x), self._averaging(derivatives)

        value, slopes, hessian, averaging = 0.0, 0 * x, np.zeros((len(x), len(x))), []
        for part in self._each(work):
            value, slopes, hessian = value + part[0], slopes + part[1], hessian + part[2]
            averaging.append(part[3])
        if not settled:  # Far from the mode, the curvature between a mean and a scale misleads.
            slot_of = np.repeat(np.arange(len(self.slots)), [s.matrix.width for s in self.slots])
            hessian *= slot_of[:, None] == slot_of
        # A pool of no weight gives the kernel the form that it will need.
        one = Pools(
            [np.eye(1, slot.matrix.width) for slot in self.slots],
            {node: values[:1] for node, values in self.predictors.inputs.items()},
            np.zeros(1),
            np.array([self.layout.cells.rows]),
        )
        return replace(
            self._bare(one),
            point=point,
            exact=value if np.isfinite(value + hessian.sum()) else -np.inf,
            constant=value,
            gradient=slopes,
            linear=slopes,
            hessian=hessian,
            quadratic=hessian,
            averaging=np.concatenate(averaging),
        )

    def expand(self, point: Point, fineness: Fineness, probes: Point) -> Expansion:
        made = self._quadratic(point, settled=bool(probes))
        if self._squares:
            return self._gaussian(made, self._squares)
        # Of each intercept and level. A slope's depends on its units.
        own = [
            np.r_[s.span.start, s.span.stop - sum(b.levels for b in s.matrix.factors) : s.span.stop]
            for s in self.slots
        ]
        curvatures = np.abs(made.hessian.diagonal()[np.concatenate(own)])
        informed = curvatures[curvatures > 0].min(initial=np.inf) > _INFORMED
        return (
            made
            if (informed and self.predictors.residual is None) or made.exact == -np.inf
            else self._with_pools(made, np.zeros(0, np.intp))
        )

    def _gaussian(self, made: Keyless, squares: Squares) -> Gaussian:
        own = np.zeros(self.predictors.width)
        own[self.slots[self._wide[0]].span] = 1
        bindings, values = (
            self._bindings(self.layout.values.known, len(self.layout.cells)),
            made.fitted,
        )
        residuals = bindings.evaluate(
            COUNT * squares.weight * (squares.y - squares.mean) ** 2, values
        )
        scale = made.bindings().evaluate(squares.scale, made.point).item()
        quadratic = {"linear": made.gradient * own, "quadratic": made.hessian * np.outer(own, own)}
        return Gaussian(
            **{field.name: getattr(made, field.name) for field in fields(made)} | quadratic,
            scale=squares.scale,
            mass=float(self.layout.values(COUNT).sum()),
            squares=float(residuals.sum()) / scale**2,
        )

    def values(self, points: Point, reason: str) -> Array:
        return self._at_draws.values(points[self.node])

    def gradients(self, points: Point, reason: str) -> Point:
        return {self.node: self._at_draws.gradients(points[self.node])}

    def _to_keep(
        self, remainders: Array, mode: Point, fineness: Fineness, probes: Point
    ) -> Iterator[Array]:
        """Ever more rows to stay as they are."""
        count, most = fineness.exact_rows // 4, min(LADDER[-1].exact_rows, len(remainders) // 4)
        ranks = -np.nan_to_num(remainders, nan=np.inf)
        worst = np.argpartition(ranks, most)[:most]
        worst = worst[np.argsort(ranks[worst])]
        yield worst[: min(count, most)]
        while count < most:
            count *= 8
            yield worst[: min(count, most)]

    def finish(
        self, expansion: Keyless, mode: Point, fineness: Fineness, probes: Point
    ) -> Expansion:
        """The skew term is the mean, over the posterior, of the gradient of the error (by Stein's
        lemma, the error's best linear part). Pairs of opposite draws estimate it."""
        if isinstance(expansion, Gaussian) or not self._wide:
            return expansion
        centre = mode[self.node]
        steps = probes[self.node][:_PAIRS] - centre
        values, slopes, remainders = self._at_draws.probe(centre, steps)
        points: Point = {self.node: centre + np.r_[steps, -steps]}
        tried: list[tuple[float, Keyless]] = []
        for kept in self._to_keep(remainders, mode, fineness, probes):
            made = self._with_pools(expansion, kept)
            bindings = made.bindings()
            (own,) = gradient(differentiable([made.log_likelihood(bindings)])[0], [self.node])
            made = replace(
                made, linear=made.linear + slopes - bindings.evaluate(own, points).mean(axis=0)
            )
            tried.append((float(np.std(values - made.at(points))), made))
            if not (least := min(error for error, _ in tried)) > _GOOD * MOST_ERROR:
                break
            in_doubt = 0.8 * MOST_ERROR < least < 2 * MOST_ERROR
            if len(tried) > 1 and tried[-1][0] > 0.8 * tried[-2][0] and not in_doubt:
                break  # The error is spread over all the rows.
        # More rows take longer to sample, so they must earn their place.
        error, made = next(
            pair for pair in tried if not pair[0] > max(1.15 * least, _GOOD * MOST_ERROR)
        )
        if not error < MOST_SPREAD:  # It would not be worth sampling.
            raise NotApplicable(
                f"the finest surrogate was off by an sd of {error:.2g}, for a limit of {MOST_ERROR}"
            )
        return made.capped(probes)
