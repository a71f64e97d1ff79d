"""The path of every fit: exact cells where they sample quickly, or else a certified surrogate."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa

from suffice.collapsing.cells import Cells
from suffice.collapsing.codes import MAX_CELLS, TooManyCells
from suffice.collapsing.keys import keys_in
from suffice.collapsing.layout import Layout
from suffice.collapsing.outline import Outline
from suffice.collapsing.plan import Plan, Strategy
from suffice.collapsing.query import Query, numbers
from suffice.collapsing.row_model import NotApplicable, linear_predictors, row_model
from suffice.engines.opening import saved_cells
from suffice.engines.source import Source, open_source
from suffice.errors import DataError
from suffice.expr.nodes import Expr, Gather, walk
from suffice.fitting import costs
from suffice.fitting.smoothness import with_bases_checked
from suffice.inference.binding import bind
from suffice.inference.posterior import Posterior
from suffice.inference.run import Run, Sampled, require_method, run
from suffice.inference.settings import Settings
from suffice.inference.stages import Stages
from suffice.model.model import Spec
from suffice.model.schema import Learnt
from suffice.scanning.reduction import Collapsed, Planner, collapse, lay_over, prepare, scan_cells
from suffice.surrogate.certificate import MOST_DEVIATION, MOST_ERROR, Certificate
from suffice.surrogate.checking import check, errors_at
from suffice.surrogate.expansion import LADDER, Method
from suffice.surrogate.keyless import HeldCells
from suffice.surrogate.kinks import held_cells
from suffice.surrogate.resampling import resampled
from suffice.surrogate.search import Search, SearchFailed, with_likelihood
from suffice.surrogate.strata import Strata
from suffice.surrogate.surrogate import Surrogate
from suffice.threads import one_thread

QUICK_CELLS = 10_000  # Up to here, sampling takes no longer than a surrogate's passes would.
MANY_CELLS = 100_000  # Past here, a surrogate is always tried.
MANY_LEVELS = 200  # From here, a grouping is integrated out or updated as a block.
_MOST_RICH, _RICH = 2_000, 500  # Levels, and rows for each, that a surrogate serves well.
_HEAD, _SHORT_HEAD = 131_072, 16_384
_MOST_HELD = 50_000_000  # Values. Past this, streaming is preferred for the memory that it saves.
_FEW_ROWS = 1_000_000
_FEW_TERMS, _FEW_CELLS = 10, 1_000
_REFINABLE = 1.2  # Times the limit. A surrogate without keys has already chosen its best fineness.
_RESAMPLED = (
    "No surrogate could be certified, so the draws of one were resampled by the exact likelihood "
    "of all the rows."
)
_MOST_MOMENTS = 200  # Each term of a co-moment is compiled on its own; a matrix of rows is not.
_CURVE_COLUMNS = 12  # For each of its variables.
_BASIS_COLUMNS = 4  # Those that a term such as a spline may turn out to have, beyond its stand-in.


@dataclass(frozen=True, slots=True)
class Outcome:
    collapsed: Collapsed
    run: Run
    surrogate: Surrogate | None = None
    certificate: Certificate | None = None


def _has_many_levels(posterior: Posterior, cells: int) -> bool:
    most = max(
        (
            posterior.bindings.sizes[effects.plate]
            for effects in posterior.effects
            if not effects.tied
        ),
        default=0,
    )
    return most >= MANY_LEVELS and costs.by_levels(cells) > costs.SET_UP_FOR_GROUPS


def over_cells(collapsed: Collapsed, settings: Settings, clock: Stages) -> Outcome:
    layout, method, why = collapsed.layout, settings.method, list[str]()
    with one_thread():
        clock.begin("compile")
        posterior = bind(layout)
        if (
            method in ("integrated", "blocked")
            or (method == "laplace" and posterior.effects)
            or (method == "auto" and _has_many_levels(posterior, len(layout.cells)))
        ):
            from suffice.groups.chains import is_short
            from suffice.groups.choice import run_with_groups  # It loads SciPy.

            try:
                found, certificate = run_with_groups(layout, posterior, settings, clock)
                affordable = (
                    method == "auto" and costs.by_levels(len(layout.cells)) < costs.PATIENCE
                )
                if affordable and found.settings.method == "blocked" and is_short(found):
                    raise NotApplicable("updating them in blocks mixed too slowly")
                return Outcome(collapsed, found, None, certificate)
            except NotApplicable as error:
                why.append(f"NUTS sampled every level, since {error}.")
                clock.begin("compile")
        found = run(posterior, settings, clock)
        return Outcome(collapsed, replace(found, notes=(*found.notes, *why)))


@dataclass(frozen=True)
class _Driver:
    spec: Spec
    source: Source
    planner: Planner
    settings: Settings
    clock: Stages

    @cached_property
    def _learnt(self) -> Learnt:
        return prepare(self.planner, self.source, "exact", keys_only=True).learnt

    def plan(self, strategy: Strategy) -> Plan:
        """With its true keys, though other constants may still have stand-ins."""
        return self.planner.plan(self._learnt, strategy)

    def collapse(self, strategy: Strategy, most: int | None = None) -> Collapsed:
        cells = scan_cells(self.planner, self.source, strategy, most)
        return lay_over(self.planner, cells, self.source)

    def direct(self, collapsed: Collapsed) -> Outcome:
        return over_cells(collapsed, self.settings, self.clock)

    def _head(self, keys: Sequence[Expr], rows: int = _HEAD, limit: int | None = None) -> pa.Table:
        """The cells that the first rows make."""
        query = Query(tuple(keys), (), self.source.where, head=rows, limit=limit)
        return self.source.engine.run(query)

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

    def is_crowded(self) -> bool:
        """Whether the first rows already show too many cells, or the model too many co-moments."""
        size, plan = self.source.engine.size, self.plan("exact")
        terms = max((len(moments.terms) for moments in plan.moments), default=0)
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

    def by_strata(self) -> Outcome:
        exact, strata = self.plan("exact"), self.plan("surrogate")
        if {key.value for key in exact.keys} <= {key.value for key in strata.keys}:
            raise NotApplicable("they differ only in factors and categories")
        collapsed = self.collapse("surrogate")
        if collapsed.layout.model.prior_only:  # That pass has given the priors all that they need.
            return self.direct(collapsed)
        return self.by_surrogate(collapsed, lambda layout, _: Strata(layout, self.source))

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
        if rows * (count + len(keys) + 4) > _MOST_HELD and strata < rows / 100:
            return True
        slots = sum(bool(own.base.plate or own.slopes) for own in row_model(model).predictors)
        strata_cost = costs.by_strata(rows, strata, count + max(slots - 1, 0))
        return strata_cost < costs.keyless(rows, width, count)

    def cells_to_hold(self) -> Collapsed:
        """The rows themselves, where so few are alike that grouping them would only take time."""
        plan, size = self.plan("exact"), self.source.engine.size
        if size is not None and size <= MAX_CELLS:
            keys = [key.column for key in plan.keys][:_FEW_TERMS]
            seen = min(size, _SHORT_HEAD)
            repeats = seen - len(self._head(keys, seen))
            # Among K equally likely cells, so many rows would repeat about seen² / 2K times.
            few_alike = 2 * repeats * size < seen**2 or (size < _FEW_ROWS and repeats < seen / 2)
            if plan.moments or few_alike:
                return self.collapse("rows")
        return self.collapse("counts" if plan.moments else "exact")

    def by_surrogate(
        self, collapsed: Collapsed, kind: Callable[[Layout, Mapping[Expr, Expr]], Method]
    ) -> Outcome:
        layout, clock, why = collapsed.layout, self.clock, ""
        clock.begin("surrogate")
        require_method(posterior := bind(layout, scored=False), self.settings)
        levels = sum(layout.bindings.sizes[e.plate] for e in posterior.effects if not e.tied)
        holdable = (self.source.engine.size or math.inf) <= MAX_CELLS
        if self.settings.method == "auto" and levels > 5 * _MOST_RICH and holdable:
            raise NotApplicable("NUTS would have to sample every level")  # The first rows hid them.
        method, rng = kind(layout, posterior.natural), np.random.default_rng(self.settings.seed)
        search = Search(method, posterior)
        for fineness in LADDER:
            try:
                expansion = search.converge(fineness)
                posterior = with_likelihood(search.posterior, expansion)
                sampled = Sampled(posterior, self.settings, rng, clock)
            except SearchFailed as error:
                why = str(error)
                continue
            clock.begin("certify")
            verdict = check(method, expansion, sampled, rng)
            if verdict.passed:
                further = (*layout.cells.passes, *method.reasons)
                surrogate = Surrogate(
                    **vars(layout.cells.outline(len(expansion.counts))),
                    collapsed=collapsed,
                    passes=further,
                    recipe=self.spec.recipe(),
                    expansion=expansion,
                    posterior=posterior,
                    certificate=Certificate(verdict.error, verdict.draws, len(further) + 1),
                )
                return Outcome(collapsed, sampled.labelled(), surrogate, surrogate.certificate)
            why = (
                f"the finest surrogate was off by an sd of {verdict.error:.2g} and at worst by "
                f"{verdict.worst:.2g}, where the limits are {MOST_ERROR} and {MOST_DEVIATION}"
            )
            settled = isinstance(method, HeldCells) and verdict.error > _REFINABLE * MOST_ERROR
            if settled or (fineness is LADDER[-1] and self.source.engine.local):
                errors = partial(errors_at, method, expansion, sampled, "weighted the draws")
                if (draws := resampled(errors, sampled, rng)) is None:
                    break
                sampled.draws = draws
                found = sampled.labelled()
                return Outcome(collapsed, replace(found, notes=(*found.notes, _RESAMPLED)))
            clock.begin("surrogate")
        raise NotApplicable(why)

    def has_many_levels(self) -> bool:
        """Whether a grouping is likely to make a surrogate's strata cost more than they save."""
        model, method = self.plan("exact").model, self.settings.method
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
        rich = most < _MOST_RICH and (self.source.engine.size or math.inf) > _RICH * most
        return most >= MANY_LEVELS and not rich

    def choose(self) -> Outcome:
        if self.has_many_levels():
            with suppress(TooManyCells):
                return self.direct(
                    self.collapse("exact") if self.plan("exact").moments else self.cells_to_hold()
                )
        if not self.is_crowded():
            with suppress(TooManyCells):
                collapsed = self.collapse("exact", MANY_CELLS)
                if len(collapsed.layout.cells) <= self.quick_cells:
                    return self.direct(collapsed)
        strata_first, why = self.strata_are_cheap(), ""
        with one_thread():
            for way in ("strata", "keyless") if strata_first else ("keyless", "strata"):
                self.clock.begin("collapse")
                try:
                    return self.by_strata() if way == "strata" else self.keyless()
                except (NotApplicable, TooManyCells) as error:
                    why = why or f"no surrogate can stand in, since {error}"
        self.clock.begin("collapse")
        try:
            outcome = self.direct(self.collapse("exact"))
        except TooManyCells as error:
            raise DataError(f"{why}; and {error}") from None
        if len(outcome.collapsed.layout.cells) <= self.quick_cells:
            return outcome
        notes = *outcome.run.notes, f"The cells are exact, and many: {why}."
        return replace(outcome, run=replace(outcome.run, notes=notes))

    def keyless(self) -> Outcome:
        linear_predictors(self.plan("exact").model)  # It may refuse, before any pass.
        collapsed = self.cells_to_hold()
        layout = collapsed.layout
        if layout.model.prior_only or (layout.model.curves and len(layout.cells) < _FEW_CELLS):
            return self.direct(collapsed)
        width = sum(layout.bindings.sizes[p.node.plate] for p in layout.model.parameters)
        cells, terms = len(layout.cells), len(layout.model.numeric_terms())
        if costs.keyless(cells, width, terms) > 2 * costs.exact(
            cells, terms + len(layout.model.plates)
        ):
            if layout.model.curves:
                return self.direct(collapsed)
            raise NotApplicable(
                "a quadratic in so many coefficients would cost more than the cells"
            )
        return self.by_surrogate(collapsed, held_cells)


def _fit(
    spec: Spec, data: object, where: str | None, strategy: Any, settings: Settings, clock: Stages
) -> Outcome:
    clock.begin("collapse")
    data = saved_cells(data) or data
    if isinstance(data, Surrogate) and where is None:
        data.require_model(spec)
        with one_thread():
            sampled = Sampled(data.posterior, settings, np.random.default_rng(settings.seed), clock)
            return Outcome(data.collapsed, sampled.labelled(), data, data.certificate)
    if strategy != "auto" or isinstance(data, Cells | Outline):
        collapsed = collapse(spec, data, where, "exact" if strategy == "auto" else strategy)
        return over_cells(collapsed, settings, clock)
    source = open_source(data, where, spec.names())
    return _Driver(spec, source, Planner(spec, source.engine.schema), settings, clock).choose()


def fit_data(
    spec: Spec, data: object, where: str | None, strategy: Any, settings: Settings, clock: Stages
) -> Outcome:
    outcome = _fit(spec, data, where, strategy, settings, clock)
    return replace(outcome, run=with_bases_checked(outcome.run, outcome.collapsed.layout))
