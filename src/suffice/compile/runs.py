"""Lay cells out so that a kernel reads and sums their levels a whole vector at a time.

Each level's cells are cut into runs. Runs of like length lie side by side, one in each lane, so the
lanes of a vector belong to neighbouring runs. A lookup by level is then one load, and a sum one
addition, where each would otherwise take one for each lane.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from suffice.expr.arrays import Array, Bindings
from suffice.expr.nodes import Data, Expr, Gather, Scatter, walk
from suffice.expr.rewrites import rebuild

LANES = 8
_LONGEST = 48


@dataclass(frozen=True, eq=False)
class Runs(Data):
    """Each cell's run, in one word for each vector: its first lane's run, and then a bit for each
    lane that is no filler."""


def _nodes(index: Data) -> tuple[Runs, Data]:
    """Each cell's run, and each run's level."""
    name = f"runs of {index.name}"
    return Runs(name, index.plate, "integer"), Data(f"levels of {name}", name, "integer")


def lay_out(index: Data, counts: Array, bindings: Bindings) -> tuple[Array, Array]:
    """For cells that are sorted by an index, with so many at each level: which is to lie in each
    place, and whether that place is a filler. The index is bound to match."""
    pieces = -(-counts // _LONGEST)
    levels = np.repeat(np.arange(len(counts)), pieces)
    before = (np.arange(len(levels)) - (np.cumsum(pieces) - pieces)[levels]) * _LONGEST
    starts, lengths = (np.cumsum(counts) - counts)[levels] + before, counts[levels] - before
    order = np.argsort((_LONGEST - lengths).clip(min=0).astype(np.uint8), kind="stable")
    spare = (0, -len(order) % LANES if len(order) else LANES)
    starts, lengths = (np.pad(x[order], spare).reshape(-1, LANES) for x in (starts, lengths))
    levels, depths = np.pad(levels[order], spare, constant_values=len(counts)), lengths[:, 0]
    vectors = np.repeat(np.arange(len(depths)), depths := depths.clip(1, _LONGEST))
    steps = (np.arange(len(vectors)) - (np.cumsum(depths) - depths)[vectors])[:, None]
    fillers = (steps >= lengths.take(vectors, axis=0)).ravel()
    own = (LANES * vectors[:, None] + np.arange(LANES)).ravel()
    runs, of_runs = _nodes(index)
    bindings.sizes |= {index.plate: len(own), of_runs.plate: len(levels)}
    bindings.arrays[runs] = own[::LANES] << LANES | np.packbits(~fillers, bitorder="little")
    bindings.arrays[of_runs] = levels
    bindings.arrays[index] = np.where(fillers, len(counts), levels.take(own))
    return np.where(fillers, 0, (starts.take(vectors, axis=0) + steps).ravel()), fillers


def laid_out(bindings: Bindings) -> frozenset[str]:
    return frozenset(node.name for node in bindings.arrays if isinstance(node, Runs))


@lru_cache(maxsize=32)
def through_runs(roots: Sequence[Expr], laid: frozenset[str]) -> list[Expr]:
    """The same values, by way of the runs of any index that is laid out."""
    done: dict[Expr, Expr] = {}
    for node in walk(roots, lambda n: not n.varies):
        new = done[node] = rebuild(node, tuple(done[x] for x in node.args)) if node.varies else node
        if node.varies and isinstance(new, Gather | Scatter) and isinstance(new.index, Data):
            runs, levels = _nodes(new.index)
            if runs.name in laid and isinstance(new, Gather):
                done[node] = Gather(Gather(new.value, levels), runs)
            elif runs.name in laid and isinstance(new, Scatter):
                done[node] = Scatter(Scatter(new.value, runs, runs.name), levels, new.into)
    return [done[root] for root in roots]
