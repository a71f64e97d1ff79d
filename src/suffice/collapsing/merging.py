"""Add up the cells of several tables, to get those of all their rows."""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from suffice.collapsing.batches import FEW_ROWS, CellBatch, refuse_repeats
from suffice.collapsing.codes import canonical, combine, encode, refuse_many
from suffice.collapsing.comoments import CoMoments, pool_roots
from suffice.collapsing.outline import not_exact
from suffice.errors import DataError, listing
from suffice.expr.arrays import Array
from suffice.expr.text import show
from suffice.model.schema import Column, joined_column

if TYPE_CHECKING:
    from suffice.collapsing.cells import Cells

# Two batches whose statistics agree in this many different numbers are the same rows.
_DISTINCTIVE = 12
_LARGE, _DISTINCTIVE_IF_LARGE = 1_000_000, 4  # Sums of so many rows differ by hundreds.
_AGAIN = "Collapse both with the same model and strategy."


def require_exact(cells: Cells, verb: str) -> None:
    if cells.strategy == "surrogate":
        raise not_exact(cells.strategy, verb)


def fingerprinted(cells: Cells) -> tuple[CellBatch, ...]:
    """Its batches, each with a fingerprint that the same rows would get again."""
    if len(cells.batches) != 1 or cells.batches[0].fingerprint:
        return cells.batches
    (batch,) = cells.batches
    optional = set(map(show, cells.signature.optional))
    sums = [total for name, total in cells.totals.items() if name not in optional]
    sums += [moments.mean.ravel() for moments in cells.moments.values()]
    # In single precision, because an engine may add in another order each time.
    with np.errstate(over="ignore"):
        numbers = np.concatenate([cells.counts, *sums]).astype(np.float32)
    digest = hashlib.sha256(numbers.tobytes())
    for key in cells.keys.values():
        digest.update(repr(key[:10_000].to_pylist()).encode())
    distinct = len(np.unique(np.r_[numbers[:10_000], numbers[-10_000:]]))
    enough = _DISTINCTIVE if cells.rows < _LARGE else _DISTINCTIVE_IF_LARGE
    distinctive = distinct >= enough and cells.rows >= FEW_ROWS
    likeness = batch.likeness if isinstance(batch.likeness, str) else batch.likeness()
    mark = digest.hexdigest()[:32]
    return (replace(batch, likeness=likeness, fingerprint=mark, distinctive=distinctive),)


def refuse_unlike(first: Cells, other: Cells) -> None:
    if first.strategy != other.strategy:
        raise DataError(
            f'cells of the strategies "{first.strategy}" and "{other.strategy}" do not add up. '
            f"{_AGAIN}"
        )
    for name in first.schema.keys() & other.schema.keys():
        kinds = {first.schema[name].kind, other.schema[name].kind}
        if len(kinds) > 1 and kinds != {"integer", "real"}:
            raise DataError(
                f'column "{name}" is of the kinds {listing(sorted(map(str, kinds)))} in cells that '
                "are to be added up. Give it one type, and collapse again."
            )
    # Whole numbers are spared some checks, which they would have passed.
    checks = all(c.kind == other.schema.get(name, c).kind for name, c in first.schema.items())
    for ours, theirs, which in (first, other, "second"), (other, first, "first"):
        for reason in ours.signature.lacks(theirs.signature, checks):
            raise DataError(
                f"these cells were made for different models. As for the {which}, {reason}. "
                f"{_AGAIN}"
            )


def stacked_keys(name: str, keys: list[pa.Array]) -> pa.Array:
    types = {key.type for key in keys}
    common = pa.float64() if pa.float64() in types else pa.decimal128(38, 0)
    try:
        return canonical(pa.concat_arrays([k.cast(common) if len(types) > 1 else k for k in keys]))
    except pa.ArrowException:
        raise DataError(
            f"{name} holds whole numbers in some of the cells that a float would round, and "
            "floats in others. Store it as whole numbers everywhere, and collapse again."
        ) from None


def _pooled_moments(held: CoMoments, first: Array, pools: Array) -> CoMoments:
    """Chan, Golub and LeVeque's update (1979), on square roots so that nothing cancels."""
    weight = np.bincount(pools, held.weight)
    gaps = held.mean - held.mean[first][pools]
    shift = np.stack([np.bincount(pools, held.weight * gap) for gap in gaps.T], 1) / weight[:, None]
    between = np.sqrt(held.weight)[:, None] * (gaps - shift[pools])
    root = pool_roots(np.concatenate([held.root, between[:, None]], axis=1), pools, len(first))
    return CoMoments(held.terms, weight, held.mean[first] + shift, root)


def pooled(cells: Cells) -> Cells:
    """With the cells of equal keys made one, in the order that a scan gives."""
    first, pools = combine(map(encode, cells.keys.values()), len(cells))
    if cells.keys:
        table = pa.table({str(i): key.take(first) for i, key in enumerate(cells.keys.values())})
        order = np.asarray(pc.sort_indices(table, [(n, "ascending") for n in table.column_names]))
        first, pools = first[order], np.argsort(order)[pools]
    counts = np.zeros(len(first), dtype=np.int64)
    np.add.at(counts, pools, cells.counts)
    return replace(
        cells,
        keys={name: key.take(first) for name, key in cells.keys.items()},
        counts=counts,
        totals={name: np.bincount(pools, total) for name, total in cells.totals.items()},
        moments={name: _pooled_moments(m, first, pools) for name, m in cells.moments.items()},
    )


def _joined(held: list[CoMoments]) -> CoMoments:
    arrays = zip(*((m.weight, m.mean, m.root) for m in held), strict=True)
    return CoMoments(held[0].terms, *map(np.concatenate, arrays))


def joint_filter(batches: Sequence[CellBatch]) -> str | None:
    """One filter that keeps the rows of them all."""
    filters = list({batch.condition: batch.where for batch in batches}.values())
    if len(filters) == 1 or None in filters:
        return None if None in filters else filters[0]
    return " | ".join(f"({text})" for text in filters)


def _column(name: str, columns: list[Column]) -> Column:
    joined = joined_column(name, columns)
    assert joined is not None
    return joined


def merge(parts: Sequence[Cells], allow_overlap: bool = False) -> Cells:
    first = parts[0]
    if len(parts) == 1:
        return first
    for part in parts:
        require_exact(part, "added up")
        if part.tied:
            raise DataError(
                f"these cells do not add up: each worked out {part.tied[0]} from its own rows, and "
                "the result is inside its sums. State the constants in the formula, as in "
                "I((x - 50) / 10), cut(x, c(0, 10, 20)) or ns(x, knots = 5, Boundary.knots = "
                "c(0, 9)), and collapse again."
            )
    for part in parts[1:]:
        refuse_unlike(first, part)
    by_part = list(map(fingerprinted, parts))
    if not allow_overlap:
        refuse_repeats(by_part)
    batches = [batch for own in by_part for batch in own]
    dropped_by = sum((Counter(part.dropped_by) for part in parts), Counter[str]())
    checks = frozenset(check for part in parts for check in part.signature.checks)
    shared = tuple(t for t in first.signature.totals if all(p.signature.holds(t) for p in parts))
    optional = first.signature.optional.intersection(shared)
    names = [name for name in first.totals if all(name in part.totals for part in parts)]
    stacked = replace(
        first,
        keys={name: stacked_keys(name, [p.keys[name] for p in parts]) for name in first.keys},
        counts=np.concatenate([part.counts for part in parts]),
        totals={name: np.concatenate([p.totals[name] for p in parts]) for name in names},
        moments={name: _joined([p.moments[name] for p in parts]) for name in first.moments},
        signature=replace(first.signature, totals=shared, optional=optional, checks=checks),
        schema={name: _column(name, [p.schema[name] for p in parts]) for name in first.schema},
        sources=tuple(dict.fromkeys(source for part in parts for source in part.sources)),
        where=joint_filter(batches),
        notes=tuple(dict.fromkeys(note for part in parts for note in part.notes)),
        # One batch may have seen only zeros of a response of 0 and 1.
        learnt={
            n: max((p.learnt.get(n, v) for p in parts), key=len) for n, v in first.learnt.items()
        },
        dropped=sum(part.dropped for part in parts),
        dropped_by=dict(dropped_by),
        sql=parts[-1].sql,
        passes=tuple(dict.fromkeys(reason for part in parts for reason in part.passes)),
        batches=tuple(batches),
        unknown=tuple(dict.fromkeys(name for part in parts for name in part.unknown)),
    )
    merged = stacked if first.strategy == "rows" else pooled(stacked)
    refuse_many(merged.keys, len(merged))
    return merged
