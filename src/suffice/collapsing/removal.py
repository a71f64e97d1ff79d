"""Take batches out of cells that they were added to, to get the cells of the other rows."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from suffice.collapsing.batches import CellBatch
from suffice.collapsing.codes import combine, encode
from suffice.collapsing.comoments import CoMoments
from suffice.collapsing.merging import (
    fingerprinted,
    joint_filter,
    refuse_unlike,
    require_exact,
    stacked_keys,
)
from suffice.errors import DataError, listing
from suffice.expr.arrays import Array

if TYPE_CHECKING:
    from suffice.collapsing.cells import Cells

_ROUNDING = 4 * float(np.finfo(float).eps)
_EXACT_BELOW = 2.0**53  # Whole numbers.
# What rounding may take from a sum: a share of it, and in all a move of the log-likelihood.
_MOST_SHARE, _MOST_MOVE = 1e-7, 0.01


def _not_added(other: Cells) -> DataError:
    return DataError(
        f"the cells of {listing(other.sources, 3) or 'these rows'} are not among the batches that "
        "were added up, so they cannot be taken out. Collapse the very rows that were added, with "
        "the same filter, or collapse the rows that should stay."
    )


def _swamped(name: str) -> DataError:
    return DataError(
        f"in {name}, the batch is so much larger than the other rows that their sums were lost to "
        "rounding when it was added. Add up the other batches again, without it."
    )


def _batches_left(cells: Cells, other: Cells) -> list[CellBatch]:
    left = list(fingerprinted(cells))
    for batch in fingerprinted(other):
        if not (alike := [own for own in left if own.fingerprint == batch.fingerprint]):
            raise _not_added(other)
        left.remove(max(alike, key=lambda own: own.origins == batch.origins))
    if not left:
        raise DataError("taking these cells out would leave no rows.")
    return left


def _places(cells: Cells, other: Cells) -> Array:
    """Where each of the other's cells is. Equal keys, as rows may have, are paired in turn."""
    size, both = len(cells), len(cells) + len(other)
    keys = (stacked_keys(name, [key, other.keys[name]]) for name, key in cells.keys.items())
    codes = combine(map(encode, keys), both)[1]
    ours, theirs = np.argsort(codes[:size], kind="stable"), np.argsort(codes[size:], kind="stable")
    wanted, places = codes[size:][theirs], np.empty(len(other), dtype=np.intp)
    turns = np.arange(len(other)) - np.searchsorted(wanted, wanted)
    places[theirs] = ours[(np.searchsorted(codes[ours], wanted) + turns).clip(max=size - 1)]
    if (codes[places] != codes[size:]).any():
        raise _not_added(other)
    return places


def _total_left(name: str, whole: Array, taken: Array, counts: Array, share: float) -> Array:
    """Each is of the cells that stay."""
    left, lost = whole - taken, _ROUNDING * np.abs(taken)
    lost[(whole % 1 == 0) & (taken % 1 == 0) & (np.abs(whole) < _EXACT_BELOW)] = 0
    left[np.abs(left) <= lost] = 0
    typical = np.abs(left).sum() / counts.sum() or 1.0
    if not (lost <= share * (np.abs(left) + counts * typical))[taken != 0].all():
        raise _swamped(f"the sum of {name}")
    return left


def _downdated(root: Array, rows: Array) -> Array:
    """For each cell, a triangle whose cross-products are those of `root` less those of `rows`.

    In the basis where the root's are the identity, a small residual keeps its digits.
    """
    units = np.linalg.norm(root, axis=1, keepdims=True)
    units[units == 0] = 1
    _, sizes, turn = np.linalg.svd(root / units)
    present = sizes > _ROUNDING * root.shape[1]
    whitened = (rows / units) @ turn.mT * (present / np.where(present, sizes, 1))[:, None]
    shares, axes = np.linalg.eigh(present[:, None] * np.eye(root.shape[1]) - whitened.mT @ whitened)
    shares[shares < 1_000 * _ROUNDING] = 0
    full = np.sqrt(shares)[:, :, None] * axes.mT @ (sizes[:, :, None] * turn) * units
    return np.asarray(np.linalg.qr(full, mode="r"))


def _moments_left(
    whole: CoMoments, taken: CoMoments, places: Array, stays: Array, share: float
) -> CoMoments:
    """The update of Chan, Golub and LeVeque (1979), turned around."""
    weight, mean, root = whole.weight.copy(), whole.mean.copy(), whole.root.copy()
    own = stays[places]
    at, part = places[own], taken.weight[own]
    weight[at] -= part
    if not (weight[at] * share > _ROUNDING * part).all():
        raise _swamped("the weights")
    mean[at] += (part / weight[at])[:, None] * (mean[at] - taken.mean[own])
    between = np.sqrt(weight[at] * part / whole.weight[at])[:, None] * (mean[at] - taken.mean[own])
    rows = np.concatenate([taken.root[own], between[:, None]], axis=1)
    root[at] = _downdated(root[at], rows)
    left = CoMoments(whole.terms, weight[stays], mean[stays], root[stays])
    # The response, which is last, counts by its scatter alone. A predictor may well have none.
    gaps = left.mean.copy()
    gaps[:, -1] -= np.average(gaps[:, -1], weights=left.weight)
    sizes = np.sum(left.root**2, axis=(0, 1)) + left.weight @ gaps**2
    lost = _ROUNDING * np.sum(rows**2, axis=(0, 1))
    if (swamped := lost > share * np.where(sizes > 0, sizes, left.weight.sum())).any():
        raise _swamped(f"the squares of {whole.terms[int(np.argmax(swamped))]}")
    return left


def without(cells: Cells, other: Cells) -> Cells:
    for part in cells, other:
        require_exact(part, "taken apart")
    refuse_unlike(cells, other)
    batches, places = _batches_left(cells, other), _places(cells, other)

    def spread(values: Array) -> Array:
        everywhere = np.zeros(len(cells), dtype=values.dtype)
        everywhere[places] = values
        return everywhere

    counts = cells.counts - spread(other.counts)
    if (counts < 0).any() or not cells.totals.keys() <= other.totals.keys():
        raise _not_added(other)
    stays, share = counts > 0, min(_MOST_SHARE, _MOST_MOVE / counts.sum())
    still_read = {origin for batch in batches for origin in batch.origins}
    is_gone = all(b.origins and still_read.isdisjoint(b.origins) for b in other.batches)
    sources = tuple(source for source in cells.sources if not (is_gone and source in other.sources))
    return replace(
        cells,
        keys={name: key.filter(stays) for name, key in cells.keys.items()},
        counts=counts[stays],
        totals={
            name: _total_left(
                name, total[stays], spread(other.totals[name])[stays], counts[stays], share
            )
            for name, total in cells.totals.items()
        },
        moments={
            name: _moments_left(held, other.moments[name], places, stays, share)
            for name, held in cells.moments.items()
        },
        sources=sources or cells.sources,
        where=joint_filter(batches),
        dropped=max(cells.dropped - other.dropped, 0),
        dropped_by=dict(Counter(cells.dropped_by) - Counter(other.dropped_by)),
        batches=tuple(batches),
    )
