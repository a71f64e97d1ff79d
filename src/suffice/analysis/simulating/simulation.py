"""Draw a model's responses for the rows of a table."""

from collections import ChainMap
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.random import Generator

from suffice.analysis.simulating.parameters import completed, from_priors
from suffice.collapsing.layout import Layout
from suffice.collapsing.query import Query, numbers
from suffice.engines.tables import Table
from suffice.errors import DataError, ModelError
from suffice.expr.arrays import Array
from suffice.expr.nodes import (
    ONE,
    ROWS,
    ZERO,
    Call,
    Const,
    Data,
    Expr,
    Text,
    columns_of,
    const,
    walk,
)
from suffice.expr.rewrites import substitute
from suffice.expr.text import show
from suffice.families.distribution import Distribution, Piece, Values
from suffice.model.model import GroupMixture, Model, Observation, Scaling, Spec
from suffice.model.schema import Column, Learnt, Schema
from suffice.model.values import given_values
from suffice.scanning.reduction import collapse

type Step = tuple[tuple[Observation, ...], GroupMixture | None]

_INVERSES: dict[str, Callable[[Array], Array]] = {
    "log": np.exp,
    "log1p": np.expm1,
    "log2": np.exp2,
    "log10": lambda x: 10.0**x,
}


@dataclass(frozen=True)
class _Reading(Distribution):
    """Stands in for an observation, so that the planner fetches what it reads and no more."""

    values: tuple[Expr, ...]

    def pieces(self, y: Expr) -> list[Piece]:
        return [Piece(ZERO, keys=self.values)]


def _steps(model: Model) -> list[Step]:
    """Each response as its versions, one for each class, after any response that it reads."""
    steps: list[Step] = [((o,), None) for o in model.observations]
    steps += [(alike, m) for m in model.mixtures for alike in zip(*m.classes, strict=True)]
    ordered = []
    while steps:
        pending = set(columns_of(*(alike[0].y for alike, _ in steps)))
        ready = [step for step in steps if pending.isdisjoint(columns_of(*_reads(step[0])))]
        if not ready and not model.predictors:
            raise ModelError("a response cannot be simulated from arguments that read it.")
        ordered.append(steps.pop(steps.index((ready or steps)[0])))
    return ordered


def _reads(alike: tuple[Observation, ...]) -> list[Expr]:
    read = [argument for o in alike for argument in o.distribution.uncensored.arguments()]
    return [*read, alike[0].via or ZERO]


def _given(alike: tuple[Observation, ...]) -> list[Expr]:
    """Categories are known only from the response's own column."""
    return [*_reads(alike), *([alike[0].y] if alike[0].categories else [])]


def _responses(observations: Iterable[Observation]) -> set[Data]:
    return set(columns_of(*(o.y for o in observations if not o.categories)))


def _reading(observed: Observation, reads: list[Expr]) -> Observation:
    scaling = observed.scaling and (observed.scaling if observed.categories else Scaling(ONE))
    law = _Reading(tuple(reads))
    return replace(observed, y=ZERO, distribution=law, via=None, scaling=scaling)


@dataclass
class _Unobserved:
    """A model with only one of its responses, whose values are not read."""

    spec: Spec
    step: int

    def names(self) -> Collection[str] | None:
        return self.spec.names()

    def whole(self, schema: Schema, learnt: Learnt) -> Model:
        stand_ins = {
            name: Column("boolean") for name in self.spec.responses() if name not in schema
        }
        return self.spec.resolve(ChainMap(stand_ins, schema), learnt)  # type: ignore[arg-type]

    def resolve(self, schema: Schema, learnt: Learnt) -> Model:
        model = self.whole(schema, learnt)
        alike, _ = _steps(model)[self.step]
        reads = _given(alike)
        # The priors of a formula's other responses are scaled to what those read.
        others = [o for o in model.observations if o.scaling and o is not alike[0]]
        read = set(columns_of(*reads, *(x for o in others for x in _given((o,)))))
        if lacking := [column.name for column in read if column.name not in schema]:
            raise DataError(
                f'to simulate, the table must already hold "{lacking[0]}", which gives the '
                "categories or the number of trials. Fill it with any valid values."
            )
        unfitted = [
            x for x in model.unfitted if not x.checked or read.issuperset(columns_of(x.subject))
        ]
        for constant in unfitted:
            if lacking := [x.name for x in columns_of(constant.subject) if x.name not in schema]:
                raise DataError(
                    f'{constant.name} would be learnt from "{lacking[0]}", which the table lacks. '
                    "To simulate, state it in the formula, as in bhaz(knots = c(1, 5))."
                )
        if others:
            read -= _responses(alike[0] for alike, _ in _steps(model)[self.step :])
        readings = [
            _reading(o, _given((o,)) if others else reads)
            for o in (model.observations if others else alike[:1])
        ]
        return replace(
            model,
            observations=tuple(readings),
            mixtures=(),
            missing={k: v for k, v in model.missing.items() if read.issuperset(columns_of(v))},
            checks=tuple(c for c in model.checks if read.issuperset(columns_of(c.holds))),
            unfitted=tuple(unfitted),
            weight=ONE,
            rescaled=False,
        )


def _draw(
    layout: Layout,
    observation: Observation,
    values: dict[Expr, Array],
    among: Array,
    rng: Generator,
) -> Array:
    bindings, known = layout.bindings.copy(), {**layout.values.known, **values}
    bindings.sizes[ROWS] = len(layout.cells)
    value = Values(lambda e: np.broadcast_to(bindings.evaluate(e, known), len(among))[among])
    try:
        if any(np.isnan(value(argument)).any() for argument in _reads((observation,))):
            raise ValueError("an argument is not a number")
        return observation.distribution.draw(rng, value)
    except ValueError as error:
        raise ModelError(
            f"{observation.name} cannot be drawn at these values ({error}). Check that every rate, "
            "scale and probability stays in its range, or use tighter priors."
        ) from None


def _columns(
    layout: Layout, observation: Observation, drawn: Array, usable: Array
) -> dict[str, pa.Array]:
    def full(values: Array) -> pa.Array:
        return pa.array(values).take(pa.array(np.cumsum(usable) - 1, mask=~usable))

    y, columns = observation.y, {}
    code = observation.distribution.censoring
    if code and code is not ZERO:  # The draws are of the response itself.
        for flag, value in _uncensored(code).items():
            columns[flag.name] = full(np.full(len(drawn), value))
    if observation.columns:
        pairs = enumerate(observation.distribution.columns())
        return {count.name: full(drawn[:, k]) for k, (_, count) in pairs if isinstance(count, Data)}
    if observation.categories:
        (column, *_) = columns_of(y)
        examples = np.unique(layout.values(y), return_index=True)[1]
        return {column.name: layout.values.exact(column).take(full(examples[drawn]))}
    match y, observation.failures:
        case Data(name), Data() as failures:  # The trials stay as they were.
            left = (layout.values(y) + layout.values(failures)).astype(np.int64) - drawn
            return {name: full(drawn), failures.name: full(left)}
        case Call(op, (Data(name),)), _ if op in _INVERSES:
            return columns | {name: full(_INVERSES[op](drawn))}
    return columns | {observation.name: full(drawn)}


def _uncensored(code: Expr) -> dict[Data, Any]:
    """A value of the column that marks censoring, with which every row is seen as it was drawn."""
    flags = columns_of(code)
    for flag in flags if len(flags) == 1 else ():
        words = [node.value for node in walk([code]) if isinstance(node, Text)]
        numbers = [node.value for node in walk([code]) if isinstance(node, Const)]
        for value in [*words, "none"] if flag.kind == "text" else [0, 1, *numbers]:
            fixed = Text(value) if isinstance(value, str) else const(value)
            if substitute(code, {flag: fixed}) is ZERO:
                return {flag: bool(value) if flag.kind == "boolean" else value}
    raise ModelError(
        f"simulate draws responses that are not censored, and cannot make cens({show(code)}) "
        "say so. Simulate without cens(), and censor the draws yourself."
    )


def simulate(
    spec: Spec, table: Table, given: Any, seed: int | None
) -> tuple[dict[str, pa.Array], dict[str, Any] | None]:
    """The columns that were drawn, and the parameters at which they were."""
    rng = np.random.default_rng(seed)
    model = _Unobserved(spec, 0).whole(table, {})
    # A response that another formula reads is 0 until it is drawn.
    read = set(columns_of(*_reads(model.observations))) if len(model.scalings) > 1 else set()
    waiting = read & _responses(model.observations)
    drawn_columns = {x.name: pa.array(np.zeros(table.rows or 0)) for x in waiting}
    classes: dict[GroupMixture, Array] = {}
    labelled: dict[str, Any] | None = None
    for step in range(len(_steps(model))):
        unobserved = _Unobserved(spec, step)
        collapsed = collapse(unobserved, table.replacing(drawn_columns), None, "rows")
        layout, source = collapsed.layout, collapsed.source
        assert source is not None
        if labelled is None:
            labelled = from_priors(layout, rng) if given is None else completed(layout, given, rng)
        values = given_values(layout.parameters, layout.bindings, labelled)
        alike, mixture = _steps(unobserved.whole(source.engine.schema, collapsed.learnt))[step]
        chosen = np.zeros(len(layout.cells), dtype=np.intp)
        if mixture is not None and alike[0].via is not None:
            weights = np.exp(
                np.concatenate(layout.bindings.evaluate_all(mixture.log_weights, values))
            )
            if mixture not in classes:
                classes[mixture] = rng.choice(
                    len(weights), layout.bindings.sizes[mixture.plate], p=weights / weights.sum()
                )
            chosen = classes[mixture][layout.values(alike[0].via).astype(np.intp)]
        parts = [_draw(layout, o, values, chosen == k, rng) for k, o in enumerate(alike)]
        drawn = np.concatenate(parts)[np.argsort(np.argsort(chosen, kind="stable"))]
        usable = np.ones(len(drawn), dtype=bool)
        if layout.cells.dropped:
            flags = source.engine.run(Query((source.usable(layout.model),), grouped=False))
            usable = numbers(flags["key_0"]) == 1
        drawn_columns |= _columns(layout, alike[0], drawn, usable)
    return drawn_columns, labelled
