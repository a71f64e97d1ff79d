"""Make surrogates without keys from cells that are held in memory."""

from collections.abc import Iterator, Mapping
from dataclasses import fields, replace
from functools import cached_property

import numpy as np

from suffice.collapsing.codes import combine
from suffice.collapsing.matrix import rounded
from suffice.collapsing.row_model import NotApplicable
from suffice.expr.arrays import Array, Bindings
from suffice.expr.derivatives import differentiable, gradient
from suffice.expr.nodes import ONE, ROWS, TRUE, Expr, Gather, Param, const
from suffice.expr.rewrites import substitute
from suffice.families.distribution import COUNT, Squares
from suffice.inference.mode import MANY
from suffice.surrogate.at_draws import AtDraws
from suffice.surrogate.certificate import MOST_ERROR
from suffice.surrogate.expansion import LADDER, Expansion, Fineness, Point
from suffice.surrogate.keyless import Gaussian, Keyless
from suffice.surrogate.parts import Part, curvature_in, each_part
from suffice.surrogate.pools import Kept, Pools, least_informed, pooled, with_margins
from suffice.surrogate.predictors import Predictors
from suffice.surrogate.resampling import MOST_SPREAD

_PILOT = 4_096
_PAIRS = 16
_INSIDE = 0.45  # Of the way to a bound: the longest step of a pair, which may yet be doubled.
_GOOD, _LIKELY = 0.7, 0.95  # Of the limit. So few pairs put an error out by a fifth.
_EVEN = 0.25  # An error at which resampling keeps 94% of the draws.
_FEW_FOR_EACH = 150
_INFORMED = 50  # A level with this curvature is near enough to quadratic for the search.
_BINNED_POOLS, _BINS = 1_000, (8, 200)  # To aim for, and the residual's least and most bins.
_NO_ROWS = np.zeros(0, np.intp)


class HeldCells:
    def __init__(self, predictors: Predictors) -> None:
        self.layout, self.reasons, self.predictors = predictors.layout, list[str](), predictors
        self.slots, self.node = self.predictors.slots, self.predictors.node
        self.coordinates: Mapping[Param, Expr] = {self.node: self.predictors.value}
        self._wide = [k for k, slot in enumerate(self.slots) if slot.matrix.width > 1]
        self._at_draws = AtDraws(predictors)

    def _averaging(self, rowwise: Array) -> Array:
        """With one predictor, a pool can then carry all its rows' curvature along its own level."""
        if len(self._wide) != 1:
            return np.ones(rowwise.shape[1])
        return np.asarray(np.abs(curvature_in(self._wide[0], len(self.slots), rowwise)) + 1e-200)

    @cached_property
    def _branches(self) -> Array:
        codes = [np.unique(x, return_inverse=True)[1] for x in self.predictors.branches()]
        return combine(codes, len(self.layout.cells) if codes else 1)[1]

    def _residuals(self, x: Array) -> Array:
        residual = self.predictors.residual
        assert residual is not None
        parts = each_part(self.predictors, lambda part: part.evaluate([residual], x)[0])
        return np.concatenate(list(parts))

    def _bins(self, point: Point, groups: int) -> Array:
        """Pools of like residuals keep the likelihood of a shape, however far from quadratic."""
        if self.predictors.residual is None:
            return np.zeros(1, np.intp)
        place = np.arcsinh(np.nan_to_num(self._residuals(point[self.node])))
        count = np.clip(_BINNED_POOLS // groups, *_BINS)
        return np.asarray((place - place.min()) * (count / (np.ptp(place) or 1)), dtype=np.intp)

    def _groups(self, made: Keyless) -> tuple[Array, bool]:
        """Each row's pool, and whether anything but its level decides that."""
        groups = least_informed(self.predictors.groupings, made.averaging)
        bins = self._bins(made.point, int(np.count_nonzero(np.bincount(groups))))
        splits = self._branches * (bins.max() + 1) + bins
        return groups * (splits.max() + 1) + splits, bool(splits.any())

    def _with_pools(self, made: Keyless, groups: Array, split: bool, kept: Array) -> Keyless:
        """`kept` are the rows that stay as they are. With none, it need only lead to the mode."""
        x, predictors, sizes = made.point[self.node], self.predictors, np.bincount(groups)
        sizes -= np.bincount(groups[kept], minlength=len(sizes))
        groups, sizes = (np.cumsum(sizes > 0) - 1)[groups], sizes[sizes > 0]
        groups[kept] = len(sizes)
        pools = pooled(predictors, groups, len(sizes), made.averaging)
        if len(kept) and len(self._wide) == 1 and not split:
            pools = with_margins(pools, self._wide[0], groups, made.averaging)
        most = 4.0 * np.pad(sizes, (0, len(pools) - len(sizes)), constant_values=len(groups))
        weights = pools.curvature / self._averaging(pools.part.rowwise(x))
        made = replace(
            made,
            pools=pools,
            kept=(rows := Kept.of(predictors, kept)),
            weights=np.r_[weights.clip(-most, most), np.arange(len(rows)) < len(kept)],
            counts=np.r_[pools.counts, rows.counts],
        )
        value, slopes, hessian = made.sums(x)
        linear, quadratic = made.gradient - slopes, made.hessian - hessian
        return replace(
            made,
            exact=made.exact if np.isfinite(linear.sum() + quadratic.sum()) else -np.inf,
            constant=made.exact - value,
            linear=linear,
            quadratic=quadratic,
        )

    def _bare(self, kept: Array) -> Keyless:
        predictors, zeros = self.predictors, np.zeros((self.predictors.width,) * 2)
        pools, rows = Pools.empty(predictors), Kept.of(predictors, kept)
        return Keyless(
            layout=self.layout, coordinates=self.coordinates, predictors=predictors, pools=pools,
            kept=rows, weights=np.r_[pools.curvature, np.arange(len(rows)) < len(kept)],
            counts=rows.counts if len(kept) else np.array([self.layout.cells.rows]),
            gradient=zeros[0], hessian=zeros, averaging=zeros[0], linear=zeros[0], quadratic=zeros,
        )  # fmt: skip

    def pilot(self, unimodal: bool) -> Expansion | None:
        if unimodal:
            return None
        size = len(self.layout.cells)
        return self._bare(np.sort(np.random.default_rng(0).choice(size, min(size, _PILOT), False)))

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

    def _sums(self, x: Array) -> tuple[float, Array, Array, Array]:
        """The log-likelihood, its gradient and Hessian, and each row's weight in its pool."""

        def work(part: Part) -> tuple[float, Array, Array, Array]:
            rowwise = part.rowwise(x)
            return *part.sums(rowwise), self._averaging(rowwise)

        value, slopes, hessian, averaging = 0.0, 0 * x, np.zeros((len(x), len(x))), []
        for part in each_part(self.predictors, work):
            value, slopes, hessian = value + part[0], slopes + part[1], hessian + part[2]
            averaging.append(part[3])
        return value, slopes, hessian, np.concatenate(averaging)

    def _quadratic(self, point: Point, settled: bool) -> Keyless:
        value, slopes, hessian, averaging = self._sums(point[self.node])
        if not settled:  # Far from the mode, the curvature between a mean and a scale misleads.
            slot_of = np.repeat(np.arange(len(self.slots)), [s.matrix.width for s in self.slots])
            hessian *= slot_of[:, None] == slot_of
        return replace(
            self._bare(_NO_ROWS),
            point=point,
            exact=value if np.isfinite(value + hessian.sum()) else -np.inf,
            constant=value,
            gradient=slopes,
            linear=slopes,
            hessian=hessian,
            quadratic=hessian,
            averaging=averaging,
        )

    def expand(self, point: Point, fineness: Fineness, probes: Point) -> Expansion:
        made = self._quadratic(point, settled=bool(probes))
        if self._squares:
            return self._gaussian(made, self._squares)
        if not probes and made.exact > -np.inf and made.can_be_damped:
            return made.damped()
        curvatures = np.abs(made.hessian.diagonal()[self.predictors.unitless])
        informed = curvatures[curvatures > 0].min(initial=np.inf) > _INFORMED
        return (
            made
            if (informed and self.predictors.residual is None) or made.exact == -np.inf
            else self._with_pools(made, *self._groups(made), _NO_ROWS)
        )

    def _gaussian(self, made: Keyless, squares: Squares) -> Gaussian:
        own = np.zeros(self.predictors.width)
        own[self.slots[self._wide[0]].span] = 1
        bindings = Bindings({None: 1, ROWS: len(self.layout.cells)}, dict(self.layout.values.known))
        etas = each_part(self.predictors, lambda part: part.etas(made.point[self.node]))
        fitted = dict(zip(self.predictors.nodes, np.hstack(list(etas)), strict=True))
        residuals = bindings.evaluate(
            COUNT * squares.weight * (squares.y - squares.mean) ** 2, fitted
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
        return {self.node: self._at_draws.with_gradients(points[self.node])[1]}

    def _probe(self, centre: Array, steps: Array) -> tuple[Array, Array, Array]:
        return self._at_draws.probe(centre, steps)

    def _worth_keeping(self) -> int:
        """More rows would cost the sampler more than resampling by all of them. In nanoseconds,
        a row's gradient takes about 16 + 2 for a factor + 0.7 for a number, for 2.5 a draw."""
        numbers = sum(len(slot.matrix.numeric) for slot in self.slots)
        factors = sum(len(slot.matrix.indexed) for slot in self.slots)
        share = (8 + 0.7 * factors + 0.04 * numbers) / (16 + 2 * factors + 0.7 * numbers) / 2.5
        return int(share * len(self.layout.cells))

    def _to_keep(
        self, remainders: Array, mode: Point, fineness: Fineness, probes: Point
    ) -> Iterator[Array]:
        """Ever more rows to stay as they are."""
        count, most = fineness.exact_rows // 4, min(LADDER[-1].exact_rows, self._worth_keeping())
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
        for k in self.predictors.positive:
            steps[:, k] = steps[:, k].clip(-_INSIDE * centre[k], _INSIDE * centre[k])
        values, slopes, remainders = self._probe(centre, steps)
        points: Point = {self.node: centre + np.r_[steps, -steps]}
        tried: list[tuple[float, Keyless]] = []
        groups, split = self._groups(expansion)
        for kept in self._to_keep(remainders, mode, fineness, probes):
            made = self._with_pools(expansion, groups, split, kept)
            bindings = made.bindings()
            (own,) = gradient(differentiable([made.log_likelihood(bindings)])[0], [self.node])
            made = replace(
                made, linear=made.linear + slopes - bindings.evaluate(own, points).mean(axis=0)
            )
            tried.append((float(np.std(values - made.at(points))), made))
            if not (least := min(error for error, _ in tried)) > _GOOD * MOST_ERROR:
                break
            in_doubt = 0.8 * MOST_ERROR < least < 1.4 * MOST_ERROR
            if len(tried) > 1 and tried[-1][0] > 0.8 * tried[-2][0] and not in_doubt:
                break  # The error is spread over all the rows.
        # More rows take longer to sample, so they must earn their place.
        enough = _EVEN if least > _LIKELY * MOST_ERROR else _GOOD * MOST_ERROR
        error, made = next(pair for pair in tried if not pair[0] > max(1.15 * least, enough))
        if not error < MOST_SPREAD:  # It would not be worth sampling.
            raise NotApplicable(
                f"the finest surrogate was off by an sd of {error:.2g}, for a limit of {MOST_ERROR}"
            )
        # To resample by few rows costs less than to sample many coefficients again.
        few = len(centre) > MANY and len(self.layout.cells) < _FEW_FOR_EACH * len(centre)
        quadratic = rounded(made.quadratic, lambda gap: np.vecdot(steps @ gap, steps).std())
        made = replace(made, quadratic=quadratic)
        return replace(made.capped(probes), is_finest=few or least > _GOOD * MOST_ERROR)
