"""Expressions of a row under many scenarios, with each part computed only as often as it changes.

In exp(s(age) + region[g]) with age set, region[g] is computed once for each row and s(age) once for
each scenario. Only the sum and the exponential are left to be computed for each pair.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from suffice.analysis.estimates.counterfactuals import Scenario, applied, as_batch, within
from suffice.analysis.evaluating.draws import Draws
from suffice.analysis.evaluating.evaluation import Evaluation, RowValues
from suffice.analysis.rows.batches import Batch, fewest
from suffice.analysis.rows.reading import Reader
from suffice.collapsing.keys import is_op, keys_in
from suffice.compile.fusing import Evaluator, evaluator
from suffice.expr import functions as f
from suffice.expr.arrays import Array, Bindings
from suffice.expr.derivatives import differentiable, gradient
from suffice.expr.nodes import ROWS, Call, Data, Expr, Param, Sum, columns_of, walk
from suffice.expr.products import addends
from suffice.expr.rewrites import transform
from suffice.threads import in_parallel

_OBSERVED, _SET = 1, 2  # Bits, for the columns that a part reads.
_BOTH = _OBSERVED | _SET


@dataclass(frozen=True, slots=True)
class StagedRows:
    observed: RowValues
    changed: list[RowValues]  # For each scenario, if some part must be computed for each pair.

    def take(self, chosen: Array) -> "StagedRows":
        return StagedRows(self.observed.take(chosen), [own.take(chosen) for own in self.changed])


class Staged:
    def __init__(
        self, reader: Reader, exprs: Sequence[Expr], scenarios: Sequence[Scenario]
    ) -> None:
        self._reader, self.scenarios = reader, scenarios
        self._set, self._keys = {setting.column for setting in scenarios[0]}, set(keys_in(*exprs))
        self._reads: dict[Expr, int] = {}
        self._slots: dict[int, dict[Expr, Param]] = {_OBSERVED: {}, _SET: {}, _BOTH: {}}
        self._outer = transform(exprs, self._part)
        self.observed, self._moved, self._mixed = (list(own) for own in self._slots.values())
        self.changed = [*self._moved, *self._mixed]
        self._mixed_keys = fewest(keys_in(*self._mixed))
        changed = (within(scenario, key) for scenario in scenarios for key in self._mixed_keys)
        self.keys = fewest([*keys_in(*self.observed), *filter(columns_of, changed)])
        self._settings = reader.block(as_batch(scenarios, keys_in(*self._moved)), self._moved)

    def _read_by(self, expr: Expr) -> int:
        for node in walk([expr], self._reads.__contains__):
            if isinstance(node, Data) and node.plate == ROWS:
                self._reads[node] = _SET if node in self._set else _OBSERVED
            elif node not in self._reads:
                self._reads[node] = sum({self._reads[a] & bit for a in node.args for bit in (1, 2)})
        return self._reads[expr]

    def _part(self, node: Expr) -> Expr | None:
        """A stand-in for each of the largest parts that need not be taken apart."""
        reads = self._read_by(node)
        if not (reads or node.varies):
            return node
        is_plain = isinstance(node, Call) and not (node in self._keys or is_op(node, "position"))
        if reads == _BOTH and is_plain:
            if not (node.varies and (is_op(node, "add") or is_op(node, "sub"))):
                return None
            sums: dict[int, list[Expr]] = {_OBSERVED: [], _SET: [], _BOTH: []}
            for term in addends(node):
                sums[self._read_by(term) or _OBSERVED].append(term)
            parts = [f.add_all(sums[_OBSERVED]), f.add_all(sums[_SET]), *sums[_BOTH]]
            return f.add_all(transform(parts, self._part))
        slots, plate = self._slots[reads or _OBSERVED], None if reads == _SET else node.plate
        return slots.setdefault(node, Param(f"part #{reads}, {len(slots)}", plate))

    @property
    def copies(self) -> int:
        """How many times over `rows` holds each entry."""
        return 1 + len(self.scenarios) if self._mixed else 1

    def rows(self, batch: Batch) -> StagedRows:
        block, scenarios = self._reader.block, self.scenarios if self._mixed else ()
        changed = [block(applied(own, batch, self._mixed_keys), self._mixed) for own in scenarios]
        return StagedRows(block(batch, self.observed), changed)

    def at(self, rows: StagedRows, draws: Draws) -> "Stages":
        sizes = Bindings({None: 1, ROWS: rows.observed.size})
        return Stages(
            Evaluation(self.observed, rows.observed, draws),
            Evaluation(self._moved, self._settings, draws).everything(),
            [Evaluation(self._mixed, own, draws) for own in rows.changed],
            [slot for own in self._slots.values() for slot in own.values()],
            evaluator(self._outer, sizes, len(draws) * len(self.scenarios)),
            len(self.scenarios),
        )

    def tangents(self, rows: StagedRows, draws: Draws, weights: Sequence[Array]) -> Array:
        """How each expression's sums depart from their means, to first order in the parameters.

        Its weights are sums × rows, and the result is scenarios × expressions × draws × sums.
        """
        stages, still = self.at(rows, draws), self.at(rows, draws.centred())
        bindings, count = Bindings({None: 1, ROWS: rows.observed.size}), len(weights[0])
        weight = Data("the weight", ROWS, "real")
        totals = differentiable([Sum(f.times(weight, x), ROWS) for x in self._outer])
        slopes = [gradient(total, stages.slots) for total in totals]
        first, last = len(self.observed), len(self.observed) + len(self._moved)

        def of(scenario: tuple[int, dict[Expr, Array]]) -> list[Array]:
            (k, known), found = scenario, []
            for own, values in zip(slopes, weights, strict=True):
                pulls = bindings.evaluate_all(own, known | {weight: values})
                found.append(stages.observed.tangent(pulls[:first], count))
                for pull, moved in zip(pulls[first:last], stages.moved, strict=True):
                    found[-1] += np.outer(moved[:, k] - moved[:, k].mean(), pull)
                if stages.mixed:
                    found[-1] += stages.mixed[k].tangent(pulls[last:], count)
            return found

        scenarios = enumerate(still.parts(slice(None)))
        return np.array([of(next(scenarios)), *in_parallel(of, scenarios)])  # The first sets up.


@dataclass(frozen=True, slots=True)
class Stages:
    observed: Evaluation
    moved: list[Array]  # Each is draws × scenarios.
    mixed: list[Evaluation]
    slots: list[Param]
    outer: Evaluator
    count: int

    def parts(self, span: slice) -> Iterator[dict[Expr, Array]]:
        """For each scenario, the value of each slot."""
        observed = self.observed.narrow(span)
        for k in range(self.count):
            moved = [values[span, k : k + 1] for values in self.moved]
            parts = [*observed, *moved, *(self.mixed[k](span) if self.mixed else ())]
            yield dict(zip(self.slots, parts, strict=True))

    def __call__(self, span: slice) -> Iterator[list[Array]]:
        """For each scenario and expression: draws × rows, where either may have a length of 1."""
        for values in map(self.outer, self.parts(span)):
            yield [value.reshape(-1, value.shape[-1]) for value in values]
