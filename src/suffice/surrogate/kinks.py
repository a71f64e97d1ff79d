"""A surrogate without keys for a density with a kink, such as quantile regression's.

On either side of its kink a row's density is linear in the predictor. So the rows that no draw
moves across can be pooled by side, with no loss, and only a thin band about the fit stays as it is
(Portnoy and Koenker 1997). Newton's method needs a curvature, so the search rounds the kink off.
"""

import math
from collections.abc import Iterator, Mapping
from copy import copy
from dataclasses import replace

import numpy as np

from suffice.collapsing.keys import is_op
from suffice.collapsing.layout import Layout
from suffice.collapsing.row_model import NotApplicable
from suffice.expr import functions as f
from suffice.expr.arrays import Array
from suffice.expr.nodes import Expr, walk
from suffice.expr.rewrites import substitute, transform
from suffice.inference.geometry.whitening import without_kink
from suffice.surrogate.expansion import LADDER, Expansion, Fineness, Point
from suffice.surrogate.held import HeldCells
from suffice.surrogate.keyless import Keyless
from suffice.surrogate.parts import Part, each_part
from suffice.surrogate.predictors import Predictors

_ROUNDING = 3.0  # Its half width, in posterior sds of a typical row's predictor.
_BANDS = 3.5, 5.0, 8.0  # Their half widths, in posterior sds of each row's own.
_FEW = 100  # A level with fewer rows has too few near the kink to tell that sd.


def held_cells(layout: Layout, natural: Mapping[Expr, Expr]) -> HeldCells:
    predictors = Predictors(layout, natural)
    residual = predictors.residual
    (predictors.density,) = transform(
        [predictors.density], lambda node: f.absolute(node.args[0]) if is_op(node, "kink") else None
    )
    if residual is not None and f.absolute(residual) in walk([predictors.density]):
        return Kinked(predictors, residual)
    return HeldCells(predictors)


class Kinked(HeldCells):
    def __init__(self, predictors: Predictors, residual: Expr) -> None:
        if predictors.layout.cells.rows < _FEW * predictors.width:
            raise NotApplicable("with so few rows for each coefficient, most lie near the kink")
        super().__init__(predictors)
        self._residual = residual
        width = _ROUNDING * math.sqrt(predictors.width / predictors.layout.weights().sum())

        def with_kink(kink: Expr) -> Predictors:
            own = copy(predictors)
            own.density, own.residual = substitute(own.density, {f.absolute(residual): kink}), None
            return own

        self._sampled = with_kink(kink := f.call("kink", residual, width))
        self._rounded = HeldCells(with_kink(*transform([kink], without_kink)))

    def pilot(self, unimodal: bool) -> Expansion | None:
        return self._rounded.pilot(unimodal=False)

    def expand(self, point: Point, fineness: Fineness, probes: Point) -> Expansion:
        return self._rounded.expand(point, fineness, probes)

    def finish(
        self, expansion: Keyless, mode: Point, fineness: Fineness, probes: Point
    ) -> Expansion:
        made = super().finish(self._quadratic(mode, settled=True), mode, fineness, probes)
        assert isinstance(made, Keyless)
        return replace(made, predictors=self._sampled)

    def _bins(self, point: Point, groups: int) -> Array:
        return 1 * (self._residuals(point[self.node]) > 0)

    def _to_keep(
        self, remainders: Array, mode: Point, fineness: Fineness, probes: Point
    ) -> Iterator[Array]:
        def in_sds(part: Part) -> Array:
            found = part.evaluate([self._residual], np.r_[[mode[self.node]], probes[self.node]])
            return np.asarray(np.abs(found[0]) / np.sqrt(np.mean((found[1:] - found[0]) ** 2, 0)))

        distances = np.concatenate(list(each_part(self.predictors, in_sds)))
        for levels in self.predictors.groupings:
            distances[np.bincount(levels, self.layout.weights())[levels] < _FEW] = 0
        # Group effects are certified by slopes, which jump for any row that crosses.
        grouped = any(block.grouped for block in self.layout.model.blocks)
        first = max(LADDER.index(fineness), grouped)
        return (np.flatnonzero(~(distances > band)) for band in _BANDS[first:])
