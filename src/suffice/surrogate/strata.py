"""A surrogate by strata: rows grouped by their factors, and by bins of the linear predictors.

Each pass streams the table, or is a query, so this suits any number of rows and any engine.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from suffice.collapsing.keys import spellable
from suffice.collapsing.layout import Layout
from suffice.collapsing.row_model import NotApplicable
from suffice.engines.source import Source
from suffice.errors import listing
from suffice.expr import functions as f
from suffice.expr.arrays import Array, Bindings
from suffice.expr.nodes import FALSE, ONE, ZERO, Expr, Param, Sum, walk
from suffice.expr.rewrites import transform
from suffice.expr.separation import is_row_data, without_constants
from suffice.expr.text import show
from suffice.families.dispersion import Moment
from suffice.surrogate.binning import bins_of, outliers
from suffice.surrogate.expansion import PILOT, Expansion, Fineness, Point
from suffice.surrogate.frame import STRATA, STRATUM, Coordinate, Frame, Rows
from suffice.surrogate.passes import Passes, Work

type Pair = tuple[Coordinate, Coordinate]

ROWS_IN_A_STRATUM = 6  # With fewer on average, strata would save nothing.


@dataclass(frozen=True, kw_only=True)
class ByStrata(Expansion):
    frame: Frame
    rows: Rows
    weights: Array
    gradient: Mapping[Coordinate, Array] = field(default_factory=dict)  # At the point, as is:
    hessian: Mapping[Pair, Array] = field(default_factory=dict)
    # What the rows leave unexplained of the gradient and of the Hessian.
    linear: Mapping[Coordinate, Array] = field(default_factory=dict)
    quadratic: Mapping[Pair, Array] = field(default_factory=dict)
    # The sums of the frame's tests at the point, and what sampling multiplies their variances by.
    tested: Mapping[tuple[int, Moment], tuple[list[float], float]] = field(default_factory=dict)

    def correction(self, bindings: Bindings) -> Expr:
        steps = {c: c.node - bindings.data(self.point[c.node], c.node.plate) for c in self.linear}
        parts: dict[str | None, Expr] = {None: ZERO, STRATA: ZERO}
        for a, step in steps.items():
            pulls = {None: ZERO, STRATA: ZERO} | {
                a.node.plate: bindings.data(self.linear[a], a.node.plate)
            }
            for b in (b for b in steps if (a, b) in self.quadratic):
                plate = a.node.plate or b.node.plate
                pulls[plate] += (
                    bindings.data(self.quadratic[a, b] / (1 + (a is b)), plate) * steps[b]
                )
            parts = {plate: part + step * pulls[plate] for plate, part in parts.items()}
        return parts[None] + f.summed_over(parts[STRATA], STRATA)

    def of_rows(self, bindings: Bindings) -> Expr:
        plate, own = bindings.plate("cells", len(self.counts)), self.frame.bindings(self.rows)

        def placed(node: Expr) -> Expr | None:
            return bindings.data(own.evaluate(node), plate) if is_row_data(node) else None

        (density,) = transform(self.frame.opened([self.frame.density]), placed)
        return Sum(bindings.data(self.weights, plate) * density, plate)

    @property
    def can_be_damped(self) -> bool:
        return len(self.frame.predictors) > 1 and not self.is_damped

    def damped(self) -> Self:
        """A quadratic alone, with no term across coordinates, so that it falls every way."""
        quadratic = {(a, b): -np.abs(h) * (a is b) for (a, b), h in self.hessian.items()}
        return replace(
            self, weights=0 * self.weights, constant=self.exact, linear=self.gradient,
            quadratic=quadratic, is_damped=True,
        )  # fmt: skip

    def rule(self) -> str:
        keys = f"{listing(self.layout.cells.keys)} and " if self.layout.cells.keys else ""
        return f"the rows are grouped by {keys}bins of the linear predictors"

    def table(self) -> dict[str, Any]:
        frame, strata = self.frame, self.rows[STRATUM]
        keys = {name: values.take(strata) for name, values in self.layout.cells.keys.items()}
        means = {
            f"mean({show(x)})": self.rows[i]
            for i, x in frame.inputs.items()
            if i not in frame.keyed
        }
        return keys | {"rows": self.counts.astype(int)} | means

    def distance(self, point: Point) -> float:
        steps = {node: point[node] - self.point[node] for node in point}
        terms = (
            (2 - (a is b)) * np.sum(h * steps[a.node] * steps[b.node])
            for (a, b), h in self.hessian.items()
        )
        return abs(float(sum(terms)))


def _coordinates(frame: Frame) -> dict[Param, Expr]:
    return {c.node: c.value for c in frame.coordinates}


def _as_they_are(frame: Frame, rows: Rows) -> ByStrata:
    return ByStrata(
        layout=frame.layout,
        coordinates=_coordinates(frame),
        counts=np.ones(len(rows[STRATUM])),
        frame=frame,
        rows=rows,
        weights=frame.evaluate([frame.weight], rows, {})[0],
    )


def _averaging_weight(frame: Frame) -> Expr:
    """How a cell averages its rows.

    With one predictor, weights by curvature let a cell carry all of the rows' curvature in its
    stratum's base. The quadratic then leaves the bases alone, even that of a level with no events.
    """
    slots = [slot for slot, within in frame.within.items() if within is not ZERO]
    return f.absolute(frame.curvatures[slots[0], slots[0]]) + 1e-200 if len(slots) == 1 else ONE


def _pooled(frame: Frame, strata: Array, values: Array, *coordinates: Coordinate) -> Array:
    if any(c.node.plate for c in coordinates):
        return np.bincount(strata, values, frame.strata)
    return np.array([np.sum(values)])


def _test_summands(passes: Passes) -> tuple[list[Expr], list[Expr]]:
    """Those to sum over all the rows, and those to sum over a sample. One of the lists is empty."""
    frame = passes.frame
    tests = list(frame.tests.values())
    if not passes.source.engine.local:
        tests = [summands for summands in tests if spellable(*summands)]
    every = list(dict.fromkeys(x for summands in tests for x in summands))
    slow = any(o.distribution.drawn_slowly for o in frame.layout.model.observations)
    return ([], every) if slow and passes.source.engine.local else (every, [])


def expand(
    passes: Passes, point: Point, fineness: Fineness, pilot: Rows, outlying: Expr = FALSE
) -> ByStrata:
    """One pass, and one more to fetch any outlying rows."""
    frame, weight = passes.frame, passes.frame.weight
    binning, bins = bins_of(frame, fineness, pilot, point)
    averaging = _averaging_weight(frame)
    averaged = [i for i in frame.inputs if i not in frame.keyed]
    derivatives = {
        (c,): d for c, d in zip(frame.coordinates, frame.first, strict=True)
    } | frame.second
    local = [key for key in derivatives if any(c.node.plate for c in key)]
    shared = [key for key in derivatives if key not in local]
    extra_sums, sampled = _test_summands(passes)
    work = Work(
        [
            weight,
            *(weight * averaging * x for x in (ONE, *averaged)),
            *(weight * derivatives[key] for key in local),
        ],
        [weight * x for x in (frame.density, *(derivatives[key] for key in shared), *extra_sums)],
        f.where(outlying, bins, binning),
        bins + 1,
        sampled,
    )
    totals = passes.sum(work, [point], "expanded the likelihood about a point near its mode")
    (mass, curvature_weight, *sums), (value, *overall) = totals.by_cell[0], totals.overall[0]
    exact = {key: np.atleast_1d(x) for key, x in zip(shared, overall, strict=False)}
    summed = dict(
        zip([*extra_sums, *sampled], [*overall[len(shared) :], *totals.sampled], strict=True)
    )
    tested = {
        key: ([float(summed[x]) for x in own], 1 + 1 / passes.share if sampled else 1.0)
        for key, own in frame.tests.items()
        if summed.keys() >= set(own)
    }
    exact |= {
        key: _pooled(frame, totals.stratum, x, *key)
        for key, x in zip(local, sums[len(averaged) :], strict=True)
    }

    rows: Rows = {STRATUM: totals.stratum} | {i: x[totals.stratum] for i, x in frame.keyed.items()}
    rows |= {i: total / curvature_weight for i, total in zip(averaged, sums, strict=False)}
    weights = np.clip(curvature_weight / frame.evaluate([averaging], rows, point)[0], 0, 4 * mass)
    counts, apart = totals.counts, totals.bin == bins
    if 0 < (many := int(counts[apart].sum())) <= 4 * fineness.exact_rows:
        kept = _as_they_are(frame, passes.fetch(many, outlying))
        passes.reasons.append("fetched the rows of high leverage")
        rows = {key: np.r_[x[~apart], kept.rows[key]] for key, x in rows.items()}
        counts, weights = np.r_[counts[~apart], kept.counts], np.r_[weights[~apart], kept.weights]

    density, *own = frame.evaluate([frame.density, *derivatives.values()], rows, point)
    rest = {
        key: exact[key] - _pooled(frame, rows[STRATUM], weights * x, *key)
        for key, x in zip(derivatives, own, strict=True)
    }
    sound = all(np.isfinite(x).all() for x in rest.values())
    return ByStrata(
        layout=frame.layout, coordinates=_coordinates(frame), counts=counts, point=point,
        frame=frame, rows=rows, weights=weights,
        exact=float(value) if sound else -np.inf,
        gradient={c: exact[c,] for c in frame.coordinates},
        hessian={pair: exact[pair] for pair in frame.second},
        constant=float(value - weights @ density),
        linear={c: rest[c,] for c in frame.coordinates},
        quadratic={pair: rest[pair] for pair in frame.second},
        tested=tested,
    )  # fmt: skip


def _each(points: Point) -> list[Point]:
    return [dict(zip(points, values, strict=True)) for values in zip(*points.values(), strict=True)]


class Strata:
    def __init__(self, layout: Layout, source: Source) -> None:
        if len(layout.cells) > max(layout.cells.rows / ROWS_IN_A_STRATUM, 1):
            raise NotApplicable("its factors alone leave nearly a cell for each row")
        for law, y in ((o.distribution, o.y) for o in layout.model.observations):
            if (z := law.residual(y)) and f.absolute(z) in walk([law.log_density(y)]):
                raise NotApplicable("its density has a kink, which strata would average away")
        self.layout, self.frame = layout, Frame(layout)
        self.passes = Passes(self.frame, source)
        self.coordinates: Mapping[Param, Expr] = _coordinates(self.frame)
        self.reasons = self.passes.reasons

    @cached_property
    def _pilot(self) -> Rows:
        """Chosen by a hash of their values that any engine has, so their order plays no part."""
        head, rng = self.passes.fetch(PILOT), np.random.default_rng(0)
        if self.layout.cells.rows <= PILOT:
            return head
        inputs = [x for x in self.frame.inputs if x not in self.frame.keyed]
        inputs = [x for x in inputs if np.isfinite(head[x]).all()]  # Not log y, beside a hurdle.
        mixed = f.add_all(
            x * (rng.uniform(1e3, 1e4) / (float(np.std(head[x])) or 1)) for x in inputs
        )
        rows = self.passes.fetch(2 * PILOT, mixed - f.floor(mixed) < PILOT / self.layout.cells.rows)
        self.reasons.append("drew rows from all over the table")
        return rows if len(rows[STRATUM]) > PILOT / 8 else head

    def pilot(self, unimodal: bool) -> Expansion:
        return _as_they_are(self.frame, self._pilot)

    def expand(self, point: Point, fineness: Fineness, probes: Point) -> Expansion:
        sds = {node: x.std(axis=0) for node, x in probes.items()}
        outlying = outliers(self.frame, fineness, self._pilot, sds) if probes else FALSE
        return expand(self.passes, point, fineness, self._pilot, outlying)

    def finish(
        self, expansion: ByStrata, mode: Point, fineness: Fineness, probes: Point
    ) -> Expansion:
        return expansion.capped(probes)

    def values(self, points: Point, reason: str) -> Array:
        work = Work([], [self.frame.weight * without_constants(self.frame.density)])
        return self.passes.sum(work, _each(points), reason).overall[:, 0]

    def gradients(self, points: Point, reason: str) -> Point:
        frame = self.frame
        slopes = {
            c.node: frame.weight * x for c, x in zip(frame.coordinates, frame.first, strict=True)
        }
        local, shared = [n for n in slopes if n.plate], [n for n in slopes if not n.plate]
        work = Work([slopes[n] for n in local], [slopes[n] for n in shared])
        exact = self.passes.sum(work, _each(points), reason)
        found: Point = {node: exact.by_cell[:, k] for k, node in enumerate(local)}
        return found | {node: exact.overall[:, k : k + 1] for k, node in enumerate(shared)}
