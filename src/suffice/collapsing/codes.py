"""The values of keys: in one type, as codes, and within a limit."""

from collections.abc import Iterable, Mapping
from contextlib import suppress

import numpy as np
import pyarrow as pa

from suffice.errors import DataError
from suffice.expr.arrays import Array

MAX_CELLS = 20_000_000


def canonical(key: pa.Array | pa.ChunkedArray) -> pa.Array:
    """One type for each kind of key, whichever engine or file it came from."""
    if isinstance(key, pa.ChunkedArray):
        key = key.chunk(0) if key.num_chunks == 1 else key.combine_chunks()
    types = pa.types
    if types.is_integer(key.type) or types.is_decimal(key.type):
        try:
            return key.cast(pa.int64())
        except pa.ArrowInvalid:
            return key.cast(pa.decimal128(38, 0))
    if types.is_large_string(key.type) or types.is_string_view(key.type):
        return key.cast(pa.string())
    return key.cast(pa.timestamp("us"), safe=False) if types.is_temporal(key.type) else key


def narrow(key: pa.Array) -> pa.Array:
    """Whole numbers in few bytes, for rows that are held by the million."""
    for kind in (pa.int8(), pa.int32()) if key.type == pa.int64() else ():
        with suppress(pa.ArrowInvalid):
            return key.cast(kind)
    return key


class TooManyCells(DataError):
    pass


def refuse_many(
    keys: Mapping[str, pa.Array | pa.ChunkedArray], cells: int, limit: int | None = None
) -> None:
    if cells > (limit := limit or MAX_CELLS):
        sizes = {name: len(values[:1_000_000].unique()) for name, values in keys.items()}
        most = max(sizes, key=sizes.__getitem__, default="the strategy")
        raise TooManyCells(
            f"there would be over {limit:,} cells, the limit. {most} is most to blame, "
            f"with {sizes.get(most, 0):,} values or more. Round it, cut() it or leave it out, and "
            'use strategy="exact" or "auto".'
        )


def encode(values: pa.Array) -> Array:
    """Equal values get equal codes."""
    return np.asarray(values.dictionary_encode(null_encoding="encode").indices, dtype=np.int64)


def combine(codes: Iterable[Array], size: int) -> tuple[Array, Array]:
    """The first place of each distinct combination, and which combination each place has."""
    columns = iter(codes)
    joint = next(columns, np.zeros(size, dtype=np.int64)).astype(np.int64, copy=False)
    for column in columns:
        count = int(column.max(initial=0)) + 1
        if (int(joint.max(initial=0)) + 1) * count >= 2**62:
            joint = np.unique(joint, return_inverse=True)[1]
        joint = joint * count + column
    if joint.min(initial=0) >= 0 and (span := int(joint.max(initial=0)) + 1) <= size:  # No sort.
        places = np.full(span, size)
        np.minimum.at(places, joint, np.arange(size))
        return places[places < size], (np.cumsum(places < size) - 1).take(joint)
    _, first, inverse = np.unique(joint, return_index=True, return_inverse=True)
    return first, inverse


def mixed(x: Array) -> Array:
    """SplitMix64's output function (Steele, Lea and Flood 2014)."""
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.asarray(x ^ (x >> np.uint64(31)))
