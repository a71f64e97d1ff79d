"""From a model and its data, or cells made earlier, to the model laid over its cells."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from suffice.collapsing.cells import Cells
from suffice.collapsing.layout import Layout
from suffice.collapsing.outline import Outline, not_exact
from suffice.collapsing.plan import Plan, Strategy, make_plan
from suffice.engines.engine import changed
from suffice.engines.opening import saved_cells
from suffice.engines.source import Source, open_source
from suffice.errors import ColumnError, DataError, ModelError
from suffice.model.model import Model
from suffice.model.schema import Learnt, Schema
from suffice.scanning.constants import FromCells, FromRows, NoUsableRows, can_wait
from suffice.scanning.scan import scan


class Resolvable(Protocol):
    def resolve(self, schema: Schema, learnt: Learnt) -> Model: ...

    def names(self) -> Collection[str] | None: ...


@dataclass(frozen=True, slots=True)
class Collapsed:
    layout: Layout
    learnt: Learnt  # Every fitted constant, from the cells or from the rows.
    source: Source | None  # Where the rows are, if that is known.


@dataclass
class Planner:
    """It resolves a model once, and again only when a constant has been fitted."""

    spec: Resolvable
    schema: Schema
    # What the rows gave for each constant, with the passes that it took and the rows that they saw.
    fitted: dict[str, tuple[Any, int, set[int]]] = field(default_factory=dict)
    _models: dict[str, Model] = field(default_factory=dict)
    _plans: dict[tuple[str, Strategy], Plan] = field(default_factory=dict)

    def plan(self, learnt: Learnt, strategy: Strategy) -> Plan:
        if (key := repr(learnt)) not in self._models:
            self._models[key] = self.spec.resolve(self.schema, dict(learnt))
        if (key, strategy) not in self._plans:
            self._plans[key, strategy] = make_plan(self._models[key], strategy)
        return self._plans[key, strategy]


@dataclass
class Prepared:
    """A plan, after whatever constants cannot wait for its cells."""

    plan: Plan
    learnt: dict[str, Any] = field(default_factory=dict)
    tied: list[str] = field(default_factory=list)  # Those that other rows would change.
    passes: list[str] = field(default_factory=list)
    counts: set[int] = field(default_factory=set)  # Of the usable rows, in each pass.


def prepare(
    planner: Planner, source: Source, strategy: Strategy, keys_only: bool = False
) -> Prepared:
    """With `keys_only`, after just those that would change the keys."""
    done = Prepared(planner.plan({}, strategy))
    while urgent := [
        c
        for c in done.plan.model.unfitted
        if not (c.keeps_keys if keys_only else can_wait(done.plan, c))
    ]:
        constant = min([*urgent[0].inner, urgent[0]], key=lambda c: len(c.inner))
        if constant.name not in planner.fitted:
            rows = FromRows(source, done.plan.model)
            try:
                planner.fitted[constant.name] = constant.learn(rows), rows.passes, rows.counts
            except NoUsableRows:
                scan(planner.plan(done.learnt, "counts"), source)
                raise DataError(f"{constant.name} has no finite values to learn from.") from None
        done.learnt[constant.name], passes, counts = planner.fitted[constant.name]
        done.tied += [] if constant.checked else [constant.name]
        done.passes += [f"worked out {constant.name}"] * passes
        done.counts |= counts
        done.plan = planner.plan(done.learnt, strategy)
    return done


def _for_another(reason: object) -> DataError:
    return DataError(
        f"these cells were made for another model, so collapse the rows for this one: {reason}"
    )


def lay_over(planner: Planner, cells: Cells, source: Source | None = None) -> Collapsed:
    """Cells serve any model with the same plan, and no other."""
    learnt = dict(cells.learnt)
    strategy: Any = cells.strategy
    while True:
        try:
            plan = planner.plan(learnt, strategy)
        except ColumnError as error:
            raise _for_another(error) from None
        if (waiting := plan.model.unfitted) and not can_wait(plan, waiting[0]):
            raise _for_another(f"{waiting[0].name} must be worked out from the rows.")
        if reason := next(cells.signature.lacks(plan.signature()), None):
            # Cells that keep every column as a key serve too, as format 1 had for many terms.
            plan = planner.plan(learnt, "counts")
            if not plan.model.numeric_terms() or any(cells.signature.lacks(plan.signature())):
                raise _for_another(f"{reason}.")
        if not waiting:
            return Collapsed(Layout(plan.within(cells.signature.holds), cells), learnt, source)
        summaries = FromCells(plan, cells)
        ready = [waiting[0], *(c for c in waiting[1:] if not c.inner and can_wait(plan, c))]
        learnt |= {constant.name: constant.learn(summaries) for constant in ready}


def scan_cells(
    planner: Planner, source: Source, strategy: Strategy, most: int | None = None
) -> Cells:
    done = prepare(planner, source, strategy)
    cells = scan(done.plan, source, most)
    if done.counts - {cells.rows}:
        raise changed()
    passes = *source.engine.rereads, *done.passes, *cells.passes
    return replace(cells, learnt=done.learnt, tied=tuple(done.tied), passes=passes)


def cells_of(
    spec: Resolvable, data: object, where: str | None, strategy: Strategy
) -> tuple[Planner, Cells, Source | None]:
    data = saved_cells(data) or data
    if isinstance(data, Outline):
        raise not_exact(data.strategy, "used here")
    if isinstance(data, Cells):
        if where is not None:
            raise ModelError("where= cannot filter cells. Pass it to collapse(), with the rows.")
        return Planner(spec, data.schema), data, None
    source = open_source(data, where, spec.names())
    planner = Planner(spec, source.engine.schema)
    return planner, scan_cells(planner, source, strategy), source


def collapse(spec: Resolvable, data: object, where: str | None, strategy: Strategy) -> Collapsed:
    return lay_over(*cells_of(spec, data, where, strategy))
