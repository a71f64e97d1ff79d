"""The integral at many draws near the last expansion, as one expression.

A level's nodes lie on the normal that it had there, moved by Newton's step to the draw.
"""

from collections.abc import Sequence

import numpy as np

from suffice.expr import functions as f
from suffice.expr.arrays import Array
from suffice.expr.nodes import ROWS, ZERO, Data, Expr, Gather, Scatter, Sum
from suffice.expr.rewrites import transform
from suffice.expr.separation import reading, split_reading
from suffice.expr.triangles import dot, solve
from suffice.groups.conditional import Spread
from suffice.groups.wide.runs import Levels, Rule
from suffice.groups.wide.separation import LEVEL, Separated
from suffice.surrogate.at_draws import AtDraws, Results
from suffice.threads import in_parallel

_MOST_PAIRS = 130_000  # Past this, a gradient at a vector of draws would take fresh memory.
_NODES, _PAIRS = "each level's nodes", "each cell's nodes"
_OWNER, _LOGS = Data("the node's level", _NODES, "integer"), Data("log weight", _NODES, "real")
_CELL, _NODE = (Data(name, _PAIRS, "integer") for name in ("the pair's cell", "the pair's node"))


class IntegralAtDraws(AtDraws):
    def __init__(self, whole: Separated, runs: Sequence[Levels], x: Array, rule: Rule) -> None:
        super().__init__(whole.predictors, whole.density)
        self._whole, self._runs, self._x, self._rule = whole, runs, x, rule
        plate, places = whole.grouping.plate, range(len(whole.effects))
        self._middle = Data("the level's middle node", plate, "integer")
        self._pulls = [Data(f"pull {a}", plate, "real") for a in places]
        self._standard = [Data(f"standard node {a}", _NODES, "real") for a in places]
        self._curvature = [[Data(f"bend {a} {b}", plate, "real") for b in places] for a in places]
        self._bends = [
            [Data(f"bend {a} in {x}", ROWS, "real") for x in whole.slots] for a in places
        ]

    def _total(self, density: Expr) -> Expr:
        whole, plate = self._whole, self._whole.grouping.plate
        density, rest = split_reading(density, set(whole.effects))
        if density is ZERO:
            return super()._total(rest)
        etas = list(self._etas.values())
        grouping = whole.grouping_by(etas[len(whole.slots) :])
        spread = Spread(grouping.factor, self._curvature)
        pulls = [
            pull
            + Scatter(f.add_all(h * x for h, x in zip(bends, etas, strict=False)), LEVEL, plate)
            for pull, bends in zip(self._pulls, self._bends, strict=True)
        ]
        effects: list[Expr] = [
            Gather(centre, _OWNER) for centre in spread.times(spread.transposed_times(pulls))
        ]
        for z, column in zip(self._standard, spread.columns, strict=True):
            moves = (z * (Gather(x, _OWNER) if x.plate else x) for x in column)
            effects = [x + move for x, move in zip(effects, moves, strict=True)]
        joint = Scatter(self._by_pair(density, effects), _NODE, _NODES) + _LOGS
        standard = solve(grouping.factor, effects)
        joint -= dot(standard, standard) / 2
        top = Gather(joint, self._middle)
        mass = Scatter(f.exp(joint - Gather(top, _OWNER)), _OWNER, plate)
        return Sum(f.log(mass) + top - spread.shrinkage, plate) + super()._total(rest)

    def _by_pair(self, density: Expr, effects: Sequence[Expr]) -> Expr:
        """Whatever reads no effect is computed once for each cell."""
        own: dict[Expr, Expr] = dict(zip(self._whole.effects, effects, strict=True))
        moving = reading(density, own)

        def replace(node: Expr) -> Expr | None:
            if node in moving:
                return Gather(own[node], _NODE) if node in own else None
            (value,) = transform([node], self._etas.get)
            return Gather(value, _CELL) if value.plate else value

        return transform([density], replace)[0]

    def _summed(self, results: Results, draws: Array) -> Array:
        nodes, logs = self._rule
        each = np.arange(count := len(logs))

        def work(run: Levels) -> Array:
            part, levels = run.part, np.arange(run.count)
            bindings, etas = run.bindings(part), part.etas(self._x)[: len(self._whole.slots)]
            bindings.sizes |= {_NODES: count * run.count, _PAIRS: count * len(part)}
            known = bindings.arrays
            known[_OWNER], known[_CELL] = levels.repeat(count), np.arange(len(part)).repeat(count)
            known[_NODE] = (count * run.level[:, None] + each).ravel()
            known[_LOGS], known[self._middle] = (
                np.tile(logs, run.count),
                count * levels + count // 2,
            )
            known |= zip(self._standard, np.tile(nodes.T, run.count), strict=True)
            for a, bends in enumerate(run.bends):
                now = np.bincount(run.level, np.sum(bends * etas, axis=0), run.count)
                known[self._pulls[a]] = run.normals.pull[a] - now
                known |= zip(self._bends[a], bends, strict=True)
                known |= zip(self._curvature[a], run.normals.curvature[a], strict=True)
            is_bulky = len(results) > 1 and count * len(part) > _MOST_PAIRS
            return self._function(part, results, bindings, "once" if is_bulky else "many points")(
                draws
            )

        return np.asarray(sum(in_parallel(work, self._runs)))
