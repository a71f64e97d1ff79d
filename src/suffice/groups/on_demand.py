"""Draws of the levels that a run does not hold, from their conditional given each of its draws.

A gaussian's is exact at once. Any other starts from the normal on the level's anchors, and takes
Metropolis-Hastings steps until its start is forgotten. The random numbers are hashes of the seed,
the level and the draw, so an answer does not depend on what else is asked.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache
from threading import RLock

import numpy as np
from scipy.special import ndtri

from suffice.collapsing.codes import mixed
from suffice.collapsing.layout import Layout
from suffice.expr.arrays import Array, Bindings
from suffice.expr.nodes import Expr, Param, params_of
from suffice.groups.anchors import DEEP, Anchors, Bound
from suffice.groups.conditional import NEWTON, SIZES
from suffice.groups.groupings import groupings_of
from suffice.groups.nest import Nest, Part
from suffice.groups.tables import Table, indexed
from suffice.inference.binding import bind_given
from suffice.inference.run import Run, Series
from suffice.threads import in_parallel

_BITS = 16
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_AT_ONCE = 2**15  # Levels × draws.
_REMEMBERED, _MOST_KNOWN = 256, 2**24
_PILOT_LEVELS, _PILOT_DRAWS, _PILOT_STEPS = 400, 32, 6
_FORGOTTEN = 1e-3  # The chance that is left, for the slowest levels, of being still at the start.
_MOST_STEPS = 60


@cache
def _quantiles() -> tuple[Array, Array]:
    """Of a standard normal and a standard exponential."""
    shares = (np.arange(2**_BITS) + 0.5) / 2**_BITS
    return ndtri(shares), -np.log(shares)


def _noise(streams: Array, numbers: Array) -> Iterator[tuple[Array, Array]]:
    """Without end: normals and exponentials, each draws × streams. A negative draw has none."""
    (normals, exponentials), drawn = _quantiles(), numbers >= 0
    counters = streams + (numbers.astype(np.uint64)[:, None] << np.uint64(8)) * _GOLDEN
    while True:
        counters += _GOLDEN
        words = mixed(counters).view(np.uint16).reshape(*counters.shape, -1)
        for k in 0, 2:
            z, thresholds = normals.take(words[..., k]), exponentials.take(words[..., k + 1])
            z[~drawn], thresholds[~drawn] = 0, np.inf
            yield z, thresholds


@dataclass(frozen=True, eq=False)
class Levels:
    """Some outermost levels, ready to be drawn."""

    part: Part
    bound: list[Bound]
    anchors: list[Anchors]
    streams: list[Array]

    def draw(
        self, k: int, given: Array, numbers: Array, steps: int, counting: bool = False
    ) -> tuple[Array, Array]:
        """One grouping's effects, draws × (components × levels), and each level's rejections."""
        own, anchors, noise = self.bound[k], self.anchors[k], _noise(self.streams[k], numbers)
        conditional, effects, levels = own.conditional, anchors.centre.ravel(), own.shape[1]
        if conditional.is_gaussian:
            return own(conditional.drawing, given, effects, next(noise)[0]), np.zeros(levels)
        curvature, rejected, count = anchors.curvature.ravel(), np.zeros(levels), len(effects)
        here, always = own(conditional.standing, given, effects, curvature), np.full(levels, 1e300)
        # Newton's step, and then a draw from the normal there.
        for z in 0 * effects, next(noise)[0]:
            here = own(conditional.stepping, given, here, curvature, z, always, NEWTON)
        for step, (z, thresholds) in zip(range(steps), noise, strict=False):
            sizes = np.where(numbers[:, None] < 0, NEWTON, SIZES[step % len(SIZES)])
            before, more = here[:, :levels], (curvature, z, thresholds[:, :levels], sizes)
            here = own(conditional.stepping, given, here, *more)
            if counting and step in (0, 2, 4):
                rejected += np.mean(here[:, :levels] == before, axis=0) / 3
        return here[:, :count], rejected


class OnDemand:
    def __init__(self, layout: Layout, run: Run) -> None:
        self.layout, self._run, self._lock = layout, run, RLock()
        every = layout.prior.parameters.variables
        self.variables = [variable for variable in every if variable.name in run.on_demand]
        self.nodes, self._columns = {v.node for v in self.variables}, run.columns(every)
        self.values = run.values.reshape(-1, run.values.shape[-1])
        self._request = lru_cache(8)(
            lambda node, key: self.prepare(node, np.frombuffer(key, np.intp))
        )
        # The same levels are asked for again for each effect, and each value of a contrast.
        self._recent: dict[tuple[Levels, bytes, bytes], dict[Expr, Array]] = {}
        self._levels = lru_cache(4)(self._levels_of)
        # A few thousand levels are drawn only once, since each may have many cells.
        shapes = {variable.node: (len(self.values), variable.size) for variable in self.variables}
        self.is_few = sum(map(math.prod, shapes.values())) <= _MOST_KNOWN
        self._known = {
            x: (np.zeros(s), np.zeros(s, bool)) for x, s in shapes.items() if self.is_few
        }

    @cached_property
    def _model(self) -> tuple[Nest, dict[Expr, Expr]]:
        posterior = bind_given(self.layout, self.nodes)
        nest = Nest(groupings_of(posterior), posterior.log_likelihood, posterior.bindings)
        return nest, {node: posterior.natural[node] for node in self.nodes}

    @property
    def nest(self) -> Nest:
        with self._lock:
            return self._model[0]

    def given(self, values: Array) -> Array:
        return np.hstack([values[:, self._columns[node]] for node in self.nest.given])

    @cached_property
    def centre(self) -> Array:
        return np.asarray(self.values.mean(axis=0, keepdims=True))

    def levels(self, outermost: Array) -> Levels:
        nest, seed = self.nest, self._run.settings.seed
        part, (given,) = nest.take(outermost), self.given(self.centre)
        bound = [Bound(conditional, part.bindings) for conditional in nest.conditionals]
        anchors = [b.unsettled() if b.conditional.is_gaussian else b.settle(given) for b in bound]
        keys = iter(np.random.SeedSequence([seed, 1]).generate_state(len(nest.nodes), np.uint64))
        streams = [
            np.concatenate([mixed(mixed(levels.astype(np.uint64) + next(keys))) for _ in own.nodes])
            for own, levels in zip(nest.groupings, part.levels, strict=True)
        ]
        return Levels(part, bound, anchors, streams)

    def _levels_of(self, outermost: bytes) -> Levels:
        return self.levels(np.frombuffer(outermost, np.intp))

    @cached_property
    def steps(self) -> int:
        """By how often the slowest of a sample of the levels reject."""
        nest = self.nest
        if nest.conditionals[0].is_gaussian:
            return 0
        numbers = np.linspace(0, len(self.values) - 1, _PILOT_DRAWS).astype(int)
        chosen = np.unique(np.linspace(0, nest.size - 1, _PILOT_LEVELS).astype(np.intp))
        _, rejected = self.levels(chosen).draw(
            0, self.given(self.values[numbers]), numbers, _PILOT_STEPS, True
        )
        slow = np.clip(2 * np.quantile(rejected, 0.95), 0.01, 0.95)
        return min(math.ceil(math.log(_FORGOTTEN) / math.log(slow)), _MOST_STEPS)

    def effects(self, levels: Levels, values: Array, numbers: Array) -> dict[Expr, Array]:
        """Each of the nest's nodes, draws × levels."""
        given, found = self.given(values), dict[Expr, Array]()
        for k, grouping in reversed(list(enumerate(self.nest.groupings))):
            drawn, _ = levels.draw(k, given, numbers, self.steps)
            found |= zip(grouping.nodes, np.split(drawn, len(grouping.nodes), axis=1), strict=True)
            given = np.hstack([given, drawn]) if k else given
        return found

    def _wanted(self, node: Param, positions: Array) -> tuple[Table, Bindings, dict[str, Array]]:
        """Some elements of a variable, and the level of each grouping that each is made of."""
        nest, bindings = self.nest, self.nest.bindings.copy()
        table = indexed(self._model[1][node], positions, nest.groupings, bindings)
        wanted = {plate: bindings.arrays[x].astype(np.intp) for plate, x in table.levels.items()}
        return table, bindings, wanted

    def outermost(self, node: Param, positions: Array) -> Array:
        """The outermost level that each of some elements lies in."""
        return self.nest.outermost(*next(iter(self._wanted(node, positions)[2].items())))

    def in_order(self, node: Param, positions: Array) -> Array:
        """An order that keeps together the elements of one outermost level."""
        return np.argsort(self.outermost(node, positions), kind="stable")

    def prepare(self, node: Param, positions: Array) -> "Request":
        nest, (table, bindings, wanted) = self.nest, self._wanted(node, positions)
        outermost = np.unique(np.concatenate([nest.outermost(*pair) for pair in wanted.items()]))
        levels = self._levels(outermost.tobytes())
        for grouping, own in zip(nest.groupings, levels.part.levels, strict=True):
            if index := table.levels.get(grouping.plate):
                order = np.argsort(own)
                places = order[np.searchsorted(own, wanted[grouping.plate], sorter=order)]
                bindings.arrays[index], bindings.sizes[grouping.plate] = places, len(own)
        shared: dict[Expr, slice] = {
            p: self._columns[p] for p in params_of(table.value) if p not in nest.nodes
        }
        return Request(table.value, bindings, levels, shared, places)

    def request(self, node: Param, positions: Array) -> "Request":
        with self._lock:
            _ = self.steps
            return self._request(node, positions.astype(np.intp).tobytes())

    def gather(self, node: Param, positions: Array, values: Array, numbers: Array) -> Array:
        """Rows of the run's values × some elements of a variable.

        At a row whose number is negative, which is not one of the draws, they are at their mode.
        """
        if node not in self._known:
            return self._drawn(node, positions, values, numbers)
        (held, done), drawn = self._known[node], np.flatnonzero(numbers >= 0)
        if (missing := ~done[np.ix_(numbers[drawn], positions)]).any():
            rows, own = drawn[missing.any(axis=1)], np.unique(positions[missing.any(axis=0)])
            held[places := np.ix_(numbers[rows], own)] = self._drawn(
                node, own, values[rows], numbers[rows]
            )
            done[places] = True
        found = held[np.ix_(numbers, positions)]
        if (others := numbers < 0).any():
            found[others] = self._drawn(node, positions, values[others], numbers[others])
        return found

    def _drawn(self, node: Param, positions: Array, values: Array, numbers: Array) -> Array:
        request, found = self.request(node, positions), np.empty((len(values), len(positions)))
        step = _AT_ONCE // sum(map(len, request.levels.streams)) + 1
        if request.levels.bound[0].is_wide:
            step = -(-step // DEEP) * DEEP

        def fill(start: int) -> None:
            rows, own = values[start : start + step], numbers[start : start + step]
            key = request.levels, own.tobytes(), rows[own < 0].tobytes()
            if (effects := self._recent.get(key)) is None:
                effects = self.effects(request.levels, rows, own)
                with self._lock:
                    if step > 1:
                        self._recent[key] = effects
                    if len(self._recent) > _REMEMBERED:
                        del self._recent[next(iter(self._recent))]
            found[start : start + step] = request(effects, rows)

        list(in_parallel(fill, range(0, len(values), step)))
        return found

    def draws(self, node: Param, positions: Array) -> Array:
        return self.gather(node, positions, self.values, np.arange(len(self.values)))


@dataclass(frozen=True)
class Request:
    """Some elements of a variable, by the effects of some levels."""

    value: Expr
    bindings: Bindings
    levels: Levels
    shared: dict[Expr, slice]
    places: Array  # Of each element among the outermost levels that it reads.

    def __call__(self, effects: dict[Expr, Array], values: Array) -> Array:
        known = effects | {node: values[:, span] for node, span in self.shared.items()}
        return self.bindings.evaluate(self.value, known)


def with_levels_held(run: Run, levels: OnDemand) -> Run:
    terms, parts, end = list(run.terms), [levels.values], run.values.shape[-1]
    for name in run.on_demand:
        members = [variable for variable in levels.variables if variable.name == name]
        indices = [index for member in members for index in member.indices or ()]
        terms.append(Series(name, indices, slice(end, end := end + len(indices)), True))
        parts += [levels.draws(v.node, np.arange(v.size)) for v in members]
    values = np.hstack(parts).reshape(*run.values.shape[:2], -1)
    return replace(run, terms=terms, values=values, on_demand=())
