"""What the model and the first rows foretell of the cost of each way to fit it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa

from suffice.collapsing.codes import MAX_CELLS
from suffice.collapsing.keys import keys_in
from suffice.collapsing.plan import Plan, Strategy
from suffice.collapsing.query import Query, numbers
from suffice.collapsing.row_model import NotApplicable, row_model
from suffice.engines.source import Source
from suffice.expr.nodes import Expr, Gather, walk
from suffice.fitting import costs
from suffice.model.schema import Learnt
from suffice.scanning.reduction import Planner, prepare
from suffice.surrogate.strata import ROWS_IN_A_STRATUM

QUICK_CELLS = 10_000  # Up to here, sampling takes no longer than a surrogate's passes would.
MANY_LEVELS = 200  # From here, a grouping is integrated out or updated as a block.
MOST_RICH, _RICH = 2_000, 500  # Levels, and rows for each, that a surrogate serves well.
_HEAD, _SHORT_HEAD = 131_072, 16_384
_MOST_HELD = 50_000_000  # Values. Past this, streaming is preferred for the memory that it saves.
_FEW_ROWS = 1_000_000
_FEW_TERMS = 10
_MOST_MOMENTS = 200  # Each term of a co-moment is compiled on its own; a matrix of rows is not.
_CURVE_COLUMNS = 12  # For each of its variables.
_BASIS_COLUMNS = 4  # Those that a term such as a spline may turn out to have, beyond its stand-in.


@dataclass(frozen=True)
class Outlook:
    planner: Planner
    source: Source

    @cached_property
    def _learnt(self) -> Learnt:
        return prepare(self.planner, self.source, "exact", keys_only=True).learnt

    def plan(self, strategy: Strategy) -> Plan:
        """With its true keys, though other constants may still have stand-ins."""
        return self.planner.plan(self._learnt, strategy)

    def _head(self, keys: Sequence[Expr], rows: int = _HEAD, limit: int | None = None) -> pa.Table:
        """The cells that the first rows make."""
        query = Query(tuple(keys), (), self.source.where, head=rows, limit=limit)
        return self.source.engine.run(query)

    def _kinds(self, keys: Sequence[Expr]) -> float:
        """Among K equally likely cells, n rows would repeat about n² / 2K times."""
        seen = min(self.source.engine.size or _SHORT_HEAD, _SHORT_HEAD)
        repeats = seen - len(self._head(keys[:_FEW_TERMS], seen))
        return seen**2 / (2 * repeats) if repeats else math.inf

    @cached_property
    def quick_cells(self) -> int:
        """A cell costs the more, the more terms it has."""
        plan = self.plan("exact")
        terms = len(plan.keys) + sum(len(moments.terms) for moments in plan.moments)
        return QUICK_CELLS * 2 * _FEW_TERMS // max(terms, 2 * _FEW_TERMS)

    @cached_property
    def holds_curves(self) -> bool:
        """Whether to hold the rows for a model of curves, whose columns make slow SQL."""
        model, engine = self.plan("exact").model, self.source.engine
        columns = _CURVE_COLUMNS * sum(len(curve.variables) for curve in model.curves)
        return engine.local and 0 < columns * (engine.size or 0) <= 4 * _MOST_HELD

    @property
    def _moment_terms(self) -> int:
        return max((len(moments.terms) for moments in self.plan("exact").moments), default=0)

    def is_crowded(self) -> bool:
        """Whether the first rows already show too many cells, or the model too many co-moments."""
        size, plan, terms = self.source.engine.size, self.plan("exact"), self._moment_terms
        if (
            terms > _MOST_MOMENTS
            and self.source.engine.local
            and terms * (size or 0) <= 4 * _MOST_HELD
        ):
            return True
        if terms and self.holds_curves:
            return True
        if size is not None and size <= self.quick_cells:
            return False
        keys = [key.column for key in plan.keys]
        trials = [keys[:_FEW_TERMS], keys] if len(keys) > _FEW_TERMS else [keys] if keys else []
        return any(
            len(self._head(some, limit=self.quick_cells + 1)) > self.quick_cells for some in trials
        )

    def strata_are_cheap(self) -> bool:
        """Whether they should take less time than a surrogate without keys."""
        try:
            plan = self.plan("surrogate")
        except NotApplicable:
            return False
        if not self.source.engine.local or plan.model.prior_only:
            return True
        if self.holds_curves:
            return False
        model, size, keys = plan.model, self.source.engine.size, [k.column for k in plan.keys]
        terms = row_model(model).terms
        shaped = any(o.distribution.residual(o.y) for o in model.observations)
        if shaped and (size or 0) <= MAX_CELLS:  # Strata cannot pool the rows by their residuals.
            return False
        count = len(terms) + sum(_BASIS_COLUMNS for c in model.unfitted if c.subject in terms)
        if size and self._kinds(keys) > min(size, max(size / 2, 2 * _SHORT_HEAD)):
            return False
        head = self._head(keys)
        levels = {
            key: len(column.unique()) for key, column in zip(keys, head.columns, strict=False)
        }
        indices = {
            node.index
            for node in walk(a for o in model.observations for a in o.distribution.arguments())
            if isinstance(node, Gather)
        }
        width = count + sum(
            math.prod(levels.get(key, 1) for key in keys_in(index)) for index in indices
        )
        seen = int(numbers(head["n"]).sum())
        rows = size or (seen if seen < _HEAD else 10 * _HEAD)
        strata = len(head) * (rows / max(seen, 1) if len(head) > seen / 4 else 1)
        if strata > rows / ROWS_IN_A_STRATUM:
            return False
        if rows * (count + len(keys) + 4) > _MOST_HELD and strata < rows / 100:
            return True
        slots = sum(bool(own.base.plate or own.slopes) for own in row_model(model).predictors)
        strata_cost = costs.by_strata(rows, strata, count + max(slots - 1, 0), width)
        return strata_cost < costs.keyless(rows, width, count)

    def strategy_to_hold(self) -> Strategy:
        """The rows themselves, where so few are alike that grouping them would only take time."""
        plan, size = self.plan("exact"), self.source.engine.size
        if size is not None and size <= MAX_CELLS:
            kinds = self._kinds([key.column for key in plan.keys])
            if plan.moments or kinds > (min(size, _SHORT_HEAD) if size < _FEW_ROWS else size):
                return "rows"
        return "counts" if plan.moments else "exact"

    def moments_suit_levels(self) -> bool:
        """Whether each cell of a large grouping can afford the model's co-moments."""
        plan, size = self.plan("exact"), self.source.engine.size or math.inf
        terms = self._moment_terms
        if not (terms and self.can_hold_rows):
            return terms > 0
        if terms > _FEW_TERMS or plan.model.curves:
            return False
        return self._kinds([key.column for key in plan.keys]) < size

    @property
    def can_hold_rows(self) -> bool:
        return (self.source.engine.size or math.inf) <= MAX_CELLS

    def has_many_levels(self, method: str) -> bool:
        """Whether a grouping is likely to make a surrogate's strata cost more than they save."""
        model = self.plan("exact").model
        plates = {
            b.plate for b in model.blocks if b.grouped and b.plate and not b.plate.is_complete
        }
        if method in ("integrated", "blocked") or (method == "laplace" and plates):
            return True
        if method != "auto" or model.prior_only:
            return False
        vectors = [] if model.predictors else [p.node.plate for p in model.parameters]
        sizes = [model.plates[name].size or 0 for name in vectors if name]
        most = max([0, *sizes, *(len(self._head(keys_in(plate.position))) for plate in plates)])
        rich = most < MOST_RICH and (self.source.engine.size or math.inf) > _RICH * most
        return most >= MANY_LEVELS and not rich
