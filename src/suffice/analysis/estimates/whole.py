"""The terms that a level departs from: with them, its effect is its own intercept or slope."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from suffice.expr.arrays import Array
from suffice.expr.nodes import Expr, Param
from suffice.model.labels import as_array
from suffice.model.plates import Axis
from suffice.model.predictors import Block
from suffice.results.origin import Origin, axis_name

type Addends = list[tuple[Param, Array]]  # Each with its element for every level.


def _labels(origin: Origin, axis: Axis) -> dict[Expr, pa.Array]:
    """Each factor's own, at each level of the axis."""
    levels = origin.axes[axis_name(axis)]
    parts = zip(axis.factors, levels.parts or [levels.labels], strict=True)
    return {factor.value: as_array(labels) for factor, labels in parts}


def _codes(own: dict[Expr, pa.Array], known: dict[Expr, pa.Array]) -> Array:
    """Where each row of `own` is among those of `known`, or -1."""
    joined = [pc.binary_join_element_wise(*(x[v] for v in known), "\0") for x in (own, known)]
    return np.asarray(pc.index_in(joined[0], value_set=joined[1]).fill_null(-1), dtype=np.int64)


def addends_of(origin: Origin, block: Block, blocks: list[Block]) -> Addends:
    """Those that multiply the same number, and whose factors are among this block's own."""
    levels, axes = origin.levels, block.plate.axes if block.plate else ()
    sizes = [len(levels.labels(axis)) for axis in axes]
    count = int(np.prod(sizes)) if axes else origin.bindings.sizes[block.parameter.node.plate]
    own = {
        value: labels.take(codes)
        for axis, codes in zip(axes, np.indices(sizes).reshape(len(axes), count), strict=True)
        for value, labels in _labels(origin, axis).items()
    }
    found: Addends = []
    for other in blocks if axes or block.index is not None else ():
        alike = other.numeric is block.numeric and other.parameter.after == block.parameter.after
        if other is block or not alike or other.index is not None:
            continue
        if (plate := other.plate) is None:
            found.append((other.parameter.node, np.zeros(count, dtype=np.intp)))
        elif all(factor.value in own for axis in plate.axes for factor in axis.factors):
            codes = [_codes(own, _labels(origin, axis)) for axis in plate.axes]
            found.append((other.parameter.node, levels.positions(plate, codes)))
    return found
