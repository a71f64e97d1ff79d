"""The path of every fit: exact cells where they sample quickly, or else a certified surrogate."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from suffice.collapsing.cells import Cells
from suffice.collapsing.codes import TooManyCells
from suffice.collapsing.layout import Layout
from suffice.collapsing.outline import Outline
from suffice.collapsing.plan import Strategy
from suffice.collapsing.row_model import NotApplicable, linear_predictors
from suffice.engines.opening import saved_cells
from suffice.engines.source import Source, open_source
from suffice.errors import DataError
from suffice.expr.nodes import Expr
from suffice.fitting import costs
from suffice.fitting.outlook import MANY_LEVELS, MOST_RICH, Outlook
from suffice.fitting.smoothness import with_bases_checked
from suffice.inference.binding import bind, scored_by
from suffice.inference.posterior import Posterior
from suffice.inference.run import Run, Sampled, require_method, run
from suffice.inference.settings import Settings
from suffice.inference.stages import Stages
from suffice.memory import MANY_ROWS, release_unused, reusing_memory
from suffice.model.model import Spec
from suffice.scanning.reduction import Collapsed, Planner, collapse, lay_over, scan_cells
from suffice.surrogate.certificate import Certificate
from suffice.surrogate.expansion import Method
from suffice.surrogate.kinks import held_cells
from suffice.surrogate.ladder import climb
from suffice.surrogate.strata import Strata
from suffice.surrogate.surrogate import Surrogate
from suffice.threads import one_thread

MANY_CELLS = 100_000  # Past here, a surrogate is always tried.
_FEW_CELLS = 1_000
_RESAMPLED = (
    "No surrogate could be certified, so the draws of one were resampled by the exact likelihood "
    "of all the rows."
)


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
        posterior = bind(layout, scored=False)
        if (
            method in ("integrated", "blocked")
            or (method == "laplace" and not all(effects.tied for effects in posterior.effects))
            or (method == "auto" and _has_many_levels(posterior, len(layout.cells)))
        ):
            from suffice.groups.choice import run_with_groups  # It loads SciPy.

            try:
                found, certificate = run_with_groups(layout, posterior, settings, clock)
                affordable = (
                    method == "auto" and costs.by_levels(len(layout.cells)) < costs.PATIENCE
                )
                if affordable and found.settings.method == "blocked" and not found.converged:
                    raise NotApplicable("updating them in blocks mixed too slowly")
                return Outcome(collapsed, found, None, certificate)
            except NotApplicable as error:
                why.append(f"NUTS sampled every level, since {error}.")
                clock.begin("compile")
        found = run(scored_by(layout, posterior), settings, clock)
        return Outcome(collapsed, replace(found, notes=(*found.notes, *why)))


@dataclass(frozen=True)
class _Driver:
    spec: Spec
    source: Source
    planner: Planner
    settings: Settings
    clock: Stages

    @cached_property
    def outlook(self) -> Outlook:
        return Outlook(self.planner, self.source)

    def collapse(self, strategy: Strategy, most: int | None = None) -> Collapsed:
        cells = scan_cells(self.planner, self.source, strategy, most)
        return lay_over(self.planner, cells, self.source)

    def direct(self, collapsed: Collapsed) -> Outcome:
        return over_cells(collapsed, self.settings, self.clock)

    def by_strata(self) -> Outcome:
        exact, strata = self.outlook.plan("exact"), self.outlook.plan("surrogate")
        if {key.value for key in exact.keys} <= {key.value for key in strata.keys}:
            raise NotApplicable("they differ only in factors and categories")
        collapsed = self.collapse("surrogate")
        if collapsed.layout.model.prior_only:  # That pass has given the priors all that they need.
            return self.direct(collapsed)
        return self.by_surrogate(collapsed, lambda layout, _: Strata(layout, self.source))

    def by_surrogate(
        self, collapsed: Collapsed, kind: Callable[[Layout, Mapping[Expr, Expr]], Method]
    ) -> Outcome:
        layout, clock = collapsed.layout, self.clock
        clock.begin("surrogate")
        require_method(posterior := bind(layout, scored=False), self.settings)
        levels = sum(layout.bindings.sizes[e.plate] for e in posterior.effects if not e.tied)
        if self.settings.method == "auto" and levels > 5 * MOST_RICH and self.outlook.can_hold_rows:
            raise NotApplicable("NUTS would have to sample every level")  # The first rows hid them.
        method = kind(layout, posterior.natural)
        found = climb(method, posterior, self.settings, clock, self.source.engine.local)
        run, verdict = found.sampled.labelled(), found.verdict
        if not verdict.passed:
            return Outcome(collapsed, replace(run, notes=(*run.notes, _RESAMPLED)))
        further = (*layout.cells.passes, *method.reasons)
        surrogate = Surrogate(
            **vars(layout.cells.outline(len(found.expansion.counts))),
            collapsed=collapsed,
            passes=further,
            recipe=self.spec.recipe(),
            expansion=found.expansion,
            posterior=found.sampled.posterior,
            certificate=Certificate(verdict.error, verdict.draws, len(further) + 1),
        )
        return Outcome(collapsed, run, surrogate, surrogate.certificate)

    def cells_for_levels(self) -> Collapsed:
        """Beside many coefficients, a grouping is sooner integrated out of the rows themselves."""
        if self.outlook.moments_suit_levels():
            layout = (collapsed := self.collapse("exact")).layout
            fixed = (block.plate for block in layout.model.blocks if not block.grouped)
            width = sum(layout.levels.size(plate) if plate else 1 for plate in fixed)
            quick = len(layout.cells) * width < costs.ROW_IN_CELLS * layout.cells.rows
            if quick or not self.outlook.can_hold_rows:
                return collapsed
        return self.collapse(self.outlook.strategy_to_hold())

    def choose(self) -> Outcome:
        if self.outlook.has_many_levels(self.settings.method):
            with suppress(TooManyCells):
                return self.direct(self.cells_for_levels())
        if not self.outlook.is_crowded():
            with suppress(TooManyCells):
                collapsed = self.collapse("exact", MANY_CELLS)
                if len(collapsed.layout.cells) <= self.outlook.quick_cells:
                    return self.direct(collapsed)
        strata_first, why = self.outlook.strata_are_cheap(), ""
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
        if len(outcome.collapsed.layout.cells) <= self.outlook.quick_cells:
            return outcome
        notes = *outcome.run.notes, f"The cells are exact, and many: {why}."
        return replace(outcome, run=replace(outcome.run, notes=notes))

    def keyless(self) -> Outcome:
        linear_predictors(self.outlook.plan("exact").model)  # It may refuse, before any pass.
        collapsed = self.collapse(self.outlook.strategy_to_hold())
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
    with reusing_memory():
        outcome = _fit(spec, data, where, strategy, settings, clock)
    if len(outcome.collapsed.layout.cells) > MANY_ROWS:
        release_unused()
    return replace(outcome, run=with_bases_checked(outcome.run, outcome.collapsed.layout))
