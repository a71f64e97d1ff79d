"""Run a Plan on an engine: normally one pass, in which the checks on the data ride."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import islice, repeat
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from suffice.collapsing import codes
from suffice.collapsing.cells import Cells
from suffice.collapsing.codes import canonical, combine, encode, narrow, refuse_many
from suffice.collapsing.comoments import CoMoments, Sums, count_summands, summands
from suffice.collapsing.keys import written_sizes
from suffice.collapsing.layout import failed_checks, failure, key_values
from suffice.collapsing.plan import Plan
from suffice.collapsing.query import MOST_SUMS, Lookup, Query, flag_keys, numbers, read_flags
from suffice.engines.engine import Engine, changed
from suffice.engines.source import Source
from suffice.errors import DataError, counted, listing
from suffice.expr import functions as f
from suffice.expr.arrays import Array
from suffice.expr.nodes import ONE, TRUE, Expr, columns_of
from suffice.expr.text import show
from suffice.memory import MANY_ROWS, release_unused
from suffice.model.model import RowCheck
from suffice.model.schema import Schema
from suffice.scanning.bases import SHORT, Bases
from suffice.scanning.products import Centring, rows_query, sum_products, terms_of
from suffice.threads import in_parallel

_HEAD = 65_536  # Rows looked at beforehand, to choose between ways of asking the same thing.
_CENTRING_HEAD = 1_000
_FEW_TERMS, _FEW_BY_KEYS = 8, 12  # With keys, BLAS needs the rows sorted.


@dataclass(frozen=True, slots=True)
class Pass:
    """The sound cells of one pass, and the rows that it set aside."""

    keys: dict[str, pa.Array]
    counts: Array
    totals: dict[str, Array]
    sums: list[Sums]
    dropped: int
    dropped_by: dict[str, int]
    failed: dict[RowCheck, int]
    rows: int  # Sound or not, but not dropped.


def _null_keys(plan: Plan) -> dict[Expr, int]:
    """The tests that a key passes or fails for its whole cell, and the key's place."""
    return {f.call("missing", key.column): i for i, key in enumerate(plan.keys)}


def plan_query(
    plan: Plan, where: Expr, centred: Sequence[Sequence[Expr]], exported: bool = False
) -> Query:
    """`centred` holds, for each set of moments, its terms less something near their means.

    A NULL key shows its own rows to be missing, unless an export may spell it as a word.
    """
    model, shown = plan.model, {} if exported else _null_keys(plan)
    tests = [TRUE if absent in shown else ~absent for absent in model.missing.values()]
    tests += [check.holds for check in plan.row_checks]
    sums = [model.weight * summand for summand in plan.totals]
    for moments, terms in zip(plan.moments, centred, strict=bool(centred)):
        sums += summands(model.weight * moments.weight, terms)
    keys = (*(key.column for key in plan.keys), *flag_keys(tests))
    query = Query(keys, tuple(s for s in sums if s is not ONE), where, plan.strategy != "rows")
    # In stages, a long term is written once, and not again in each of its products.
    sizes = written_sizes(every := [term for terms in centred for term in terms])
    return replace(query, staged=sum(sizes[term] for term in every) > SHORT * len(every))


def read_pass(plan: Plan, table: pa.Table, products: Array | None = None) -> Pass:
    """Interpret the result of `plan_query`, whose sums of moments may have been made apart."""
    model, at = plan.model, table.column_names.index("n")
    counts = np.asarray(table["n"].cast(pa.int64()))
    flags = read_flags(
        table.columns[len(plan.keys) : at], len(model.missing) + len(plan.row_checks)
    )
    absent, faults = flags[: len(model.missing)], flags[len(model.missing) :]
    nulls = _null_keys(plan)
    for k, test in enumerate(model.missing.values()):
        if test in nulls and (column := table.column(nulls[test])).null_count:
            absent[k] = absent[k] | np.asarray(column.is_null())
    dropped = reduce(np.logical_or, absent, counts == 0)
    sound = ~reduce(np.logical_or, faults, dropped)
    table, places = table if sound.all() else table.filter(sound), np.flatnonzero(sound)
    # Sorted, the same data give the same cells whatever the number of threads.
    order = [(f"key_{i}", "ascending") for i in range(len(plan.keys))]
    if plan.strategy != "rows" and order:
        table = table.take(ranks := pc.sort_indices(table, order))
        places = places[np.asarray(ranks)]
    kept = counts if len(places) == len(counts) and plan.strategy == "rows" else counts[places]
    columns: Iterator[Array] = map(numbers, table.columns[at + 1 :])

    def read(summand: Expr) -> Array:
        return kept.astype(float) if summand is ONE else next(columns)

    totals = {show(summand): read(model.weight * summand) for summand in plan.totals}
    sums = []
    if products is not None:
        columns = iter(products[places].T) if len(places) else repeat(np.zeros(0))
    for moments in plan.moments:
        terms = len(moments.terms)
        weight = read(model.weight * moments.weight) if products is None else next(columns)
        with np.errstate(all="ignore"):
            sums.append(Sums([weight, *islice(columns, count_summands(terms) - 1)], terms, kept))
    by_column = {
        name: int(counts[flag].sum()) for name, flag in zip(model.missing, absent, strict=True)
    }
    failed = {
        c: int(counts[flag & ~dropped].sum())
        for c, flag in zip(plan.row_checks, faults, strict=True)
    }
    many, own = len(table) > _HEAD, table.columns[: len(plan.keys)]
    keys = in_parallel(canonical, own) if many else map(canonical, own)
    if plan.strategy == "rows" and len(table) > MANY_ROWS:
        keys = map(narrow, keys)
        kept = np.broadcast_to(1, len(kept)) if kept.max() == 1 else kept
    return Pass(
        dict(zip((key.name for key in plan.keys), keys, strict=True)),
        kept,
        totals,
        sums,
        int(counts[dropped].sum()),
        {name: count for name, count in by_column.items() if count},
        {check: count for check, count in failed.items() if count},
        int(counts[~dropped].sum()),
    )


def no_rows(source: Source, dropped_by: dict[str, int]) -> DataError:
    if dropped_by:
        causes = listing(f"{name} ({counted(n, 'row')})" for name, n in dropped_by.items())
        return DataError(
            f"no rows are left: every one has a missing or unused value, in {causes}. "
            "Leave such a column out of the model, or fill it in."
        )
    if source.where_text is not None:
        return DataError(f"no rows are left: none meets where='{source.where_text}'. Widen it.")
    return DataError("no rows are left: the table is empty.")


def _require_sound(plan: Plan, found: Pass, source: Source) -> None:
    """Raise for the first check that failed, in the model's order."""
    errors = failed_checks(plan, key_values(plan, found.keys, found.counts))
    for check in plan.model.checks:
        if check in errors:
            raise errors[check]
        if check in found.failed:
            failing = source.usable(plan.model) & (flag_keys([check.holds])[0] > 0)
            values = source.engine.run(Query((check.value,), (), failing, head=1)).column(0)
            example = values[0].as_py() if len(values) else None
            raise failure(
                check, found.failed[check], found.rows, np.nan if example is None else example
            )
    require_sums(plan, found, source)


def require_sums(plan: Plan, found: Pass, source: Source) -> None:
    if not found.rows:
        raise no_rows(source, found.dropped_by)
    for moments, sums in zip(plan.moments, found.sums, strict=True):
        if not sums.finite:
            terms = listing(map(show, moments.terms), last="or")
            raise DataError(f"the squares of {terms} overflow. Rescale the largest of them.")


def rough_centres(plan: Plan, source: Source) -> list[Array]:
    """For each set of moments, its terms' means in the first rows, or a spline's at the mean."""
    centres = []
    for moments in plan.moments:
        terms = Bases(plan.model, moments.columns)
        sound = source.usable(plan.model) & f.all_of(map(f.finite, terms.asked))
        head = source.engine.run(Query((), terms.asked, sound, head=_CENTRING_HEAD))
        count, *sums = np.nan_to_num(
            [numbers(column)[0] for column in head.columns], posinf=0, neginf=0
        )
        centre = terms(np.array(sums)[:, None] / max(count, 1))[:, 0]
        centres.append(np.nan_to_num(centre, posinf=0, neginf=0))
    return centres


def _repeats_itself(query: Query, engine: Engine) -> bool:
    """Whether the first rows hold so few distinct ones that counting those first will pay."""
    if engine.size is not None and engine.size < 16 * _HEAD:  # Looking would cost the gain.
        return False
    columns = tuple(columns_of(*query.keys, *query.sums, query.where))
    # DuckDB computes a row in less time than it takes to find a group that has left the cache.
    few = _HEAD // (8 if engine.local else 2)
    head = engine.run(Query(columns, head=_HEAD, limit=few))
    return len(head) < few and numbers(head["n"]).sum() == _HEAD


def is_accurate(plan: Plan, found: Pass, compensated: bool = True, strict: bool = True) -> bool:
    values = key_values(plan, found.keys, found.counts)
    for moments, sums in zip(plan.moments, found.sums, strict=True):
        for target in moments.targets:
            keys = [values.keys[key] for key in target.scale_keys if key in values.keys]
            pools, used = combine(map(encode, keys), len(found.counts))[1], values(target.when) != 0
            if not sums.is_accurate(target.place, used, pools, compensated, strict):
                return False
    return True


def _about_each_cell(
    plan: Plan, source: Source, first: Pass, rough: list[CoMoments], slopes: list[Array]
) -> Pass:
    if _by_blas(plan, source):
        names = zip(*(key.to_pylist() for key in first.keys.values()), strict=True)
        places = {name: place for place, name in enumerate(names)}

        def centring(k: int, name: tuple[Any, ...], terms: Array) -> Array:
            place = places.get(name[: len(plan.keys)], 0)
            return np.asarray(slopes[k][place] @ (terms - rough[k].mean[place, :, None]))

        return _products_pass(plan, source, centring, codes.MAX_CELLS)
    lookup, centred = Lookup(first.keys.values()), []
    for moments, held, own in zip(plan.moments, rough, slopes, strict=True):
        gaps = [term - lookup(held.mean[:, k]) for k, term in enumerate(moments.columns)]
        mixed = (
            f.add_all(lookup(own[:, k, j]) * gaps[j] for j in range(k)) for k in range(len(gaps))
        )
        centred.append([gap + rest for gap, rest in zip(gaps, mixed, strict=True)])
    query = lookup.given_to(plan_query(plan, source.where, centred))
    return read_pass(plan, source.engine.run(query))


def _by_blas(plan: Plan, source: Source) -> bool:
    """Whether to fetch the rows of the terms. For a few terms, or many cells, SQL is the faster."""
    terms = max((len(moments.terms) for moments in plan.moments), default=0)
    few = _FEW_BY_KEYS if plan.keys else _FEW_TERMS
    sums = len(plan.totals) + sum(count_summands(len(m.terms)) for m in plan.moments)
    if terms and sums > MOST_SUMS:
        return True
    if terms <= few or not source.engine.local:
        return False
    keys = tuple(key.column for key in plan.keys)
    return not keys or len(source.engine.run(Query(keys, (), source.where, head=_HEAD))) < terms**2


def _products_pass(plan: Plan, source: Source, centring: Centring, most: int) -> Pass:
    query = plan_query(plan, source.where, [])
    return read_pass(plan, *sum_products(plan, source.engine, query, centring, most))


def _refine(plan: Plan, source: Source, first: Pass, rough: list[CoMoments]) -> list[CoMoments]:
    """Sum again, about each cell's own means and fit, so that nothing large is left to cancel."""
    mixings = [sums.mixing() for sums in first.sums]
    second = _about_each_cell(plan, source, first, rough, list(map(np.linalg.inv, mixings)))
    refined = []
    same = second.keys == first.keys and np.array_equal(second.counts, first.counts)
    for sums, held, mixing in zip(second.sums if same else (), rough, mixings, strict=same):
        refined.append(sums.about(held.terms, held.mean, mixing))
        slack = 1e-9 * np.abs(held.mean).max(axis=0) + 1e-9 * np.abs(held.root).max(axis=(0, 1))
        same = same and bool((np.abs(refined[-1].mean - held.mean) <= slack).all())
    if not same:
        raise changed()
    return refined


def columns_read(plan: Plan, schema: Schema) -> Schema:
    # A file's own names may be in another case, and a table to simulate has no response yet.
    read = {name for name in plan.model.columns if schema.get(name)}
    return {name: schema[name] for name in (*schema, *sorted(read)) if name in read}


def about(plan: Plan, centres: list[Array]) -> list[list[Expr]]:
    return [
        [term - float(c) for term, c in zip(moments.columns, centre, strict=True)]
        for moments, centre in zip(plan.moments, centres, strict=True)
    ]


def moments_about(plan: Plan, found: Pass, centres: list[Array]) -> list[CoMoments]:
    return [
        sums.about(tuple(map(show, m.terms)), centre)
        for m, sums, centre in zip(plan.moments, found.sums, centres, strict=True)
    ]


def gather(
    plan: Plan,
    found: Pass,
    moments: list[CoMoments],
    source: Source,
    sql: str,
    schema: Schema | None = None,
) -> Cells:
    return Cells(
        keys=found.keys,
        counts=found.counts,
        totals=found.totals,
        moments={m.name: held for m, held in zip(plan.moments, moments, strict=True)},
        strategy=plan.strategy,
        signature=plan.signature(),
        schema=columns_read(plan, source.engine.schema if schema is None else schema),
        sources=source.engine.sources,
        where=source.where_text,
        dropped=found.dropped,
        dropped_by=found.dropped_by,
        sql=sql,
        rules=plan.rules,
        batches=(source.batch(found.rows),),
        notes=source.notes,
    )


def _run_within_limit(plan: Plan, query: Query, engine: Engine, most: int) -> pa.Table:
    trials = [replace(query, limit=most + 1)]
    if engine.size is not None and engine.size > 4 * most:
        # Where nearly every row is a cell, say so before grouping a billion of them on disk.
        head = engine.run(Query(query.keys, (), query.where, query.grouped, head=_HEAD))
        if len(head) > 0.999 * _HEAD:
            trials.insert(0, replace(query, sums=(), head=2 * most, limit=most + 1))
    for trial in trials:
        table = engine.run(trial)
        refuse_many(
            {key.name: table.column(i) for i, key in enumerate(plan.keys)}, len(table), most
        )
    return table


def scan(plan: Plan, source: Source, most: int | None = None) -> Cells:
    """It gives up past the `most` cells."""
    most = min(most or codes.MAX_CELLS, codes.MAX_CELLS)
    centres = rough_centres(plan, source)
    if _by_blas(plan, source):
        query = rows_query(terms_of(plan), plan_query(plan, source.where, []))
        found = _products_pass(plan, source, lambda k, _, terms: terms - centres[k][:, None], most)
    else:
        query = plan_query(plan, source.where, about(plan, centres))
        if query.grouped and query.sums and not plan.moments:
            query = replace(query, distinct_first=_repeats_itself(query, source.engine))
        found = read_pass(plan, _run_within_limit(plan, query, source.engine, most))
    if len(found.counts) > MANY_ROWS:
        release_unused()
    _require_sound(plan, found, source)
    moments = moments_about(plan, found, centres)
    sql = source.engine.sql(query)
    if is_accurate(plan, found, source.engine.compensated):
        return gather(plan, found, moments, source, sql)
    cells = gather(plan, found, _refine(plan, source, found, moments), source, sql)
    reason = "summed the squares about each cell's own fit, as the first lost too many digits"
    return replace(cells, passes=(reason,))
