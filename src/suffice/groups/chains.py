"""Run chains on threads, for longer where their draws are too alike."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from tempfile import TemporaryFile
from typing import Protocol

import numpy as np

from suffice.errors import counted
from suffice.expr.arrays import Array
from suffice.expr.nodes import Expr, Param
from suffice.inference.convergence import is_short, thin_out
from suffice.inference.posterior import Posterior
from suffice.inference.run import Run, terms_of
from suffice.inference.settings import Settings
from suffice.inference.stages import Stages
from suffice.threads import in_parallel

_AT_ONCE = 0.3  # Seconds of one chain, by its estimated cost, between chances to be interrupted.
_MOST_THINNING = 16
_MOST_IN_MEMORY = 2**26  # Values. More than this go to a temporary file.


class Chain(Protocol):
    def advance(self, adapting: bool) -> dict[str, float]:
        """One iteration, and its statistics."""

    @property
    def state(self) -> Array: ...


@dataclass
class Chains:
    """`nodes` lie end to end at the start of a chain's state."""

    posterior: Posterior
    nodes: Sequence[Param]
    chains: Sequence[Chain]
    seconds: float  # For an iteration.
    clock: Stages

    def _in_turns(
        self, count: int, each: int, work: Callable[[int, range], None], done: int, total: int
    ) -> None:
        step = max(int(_AT_ONCE / (self.seconds * each)), 1)
        for start in range(done, done + count, step):
            turn = range(start, min(start + step, done + count))
            list(in_parallel(lambda k: work(k, turn), range(len(self.chains))))  # noqa: B023
            if progress := self.clock.progress:
                progress(turn.stop, total)

    def warm_up(self, count: int) -> Array:
        """Each chain's mean state over the second half."""
        sums = np.zeros((len(self.chains), len(self.chains[0].state)))

        def work(k: int, turn: range) -> None:
            for number in turn:
                self.chains[k].advance(adapting=True)
                if number >= count // 2:
                    sums[k] += self.chains[k].state

        self._in_turns(count, 1, work, 0, count)
        return sums / max(count - count // 2, 1)

    def _natural(self, exprs: Sequence[Expr], states: Array) -> Array:
        bindings = self.posterior.bindings
        ends = np.cumsum([bindings.sizes[node.plate] for node in self.nodes])
        known = dict(zip(self.nodes, np.split(states, ends, axis=1), strict=False))
        parts = bindings.evaluate_all(exprs, known)
        return np.hstack([np.broadcast_to(x, (len(states), x.shape[-1])) for x in parts])

    def sample(self, settings: Settings, warmup: int, name: str) -> Run:
        posterior, draws, thinning = self.posterior, settings.draws, 1
        (terms, exprs), stats = terms_of(posterior), dict[str, Array]()
        values = _room((len(self.chains), draws, terms[-1].span.stop))
        run = Run(settings, "", terms, values, stats, posterior.priors, posterior.notes)
        width = sum(posterior.bindings.sizes[node.plate] for node in self.nodes)

        def work(k: int, turn: range) -> None:
            chain, states = self.chains[k], np.empty((len(turn), width))
            for number, state in zip(turn, states, strict=True):
                *_, last = (chain.advance(adapting=False) for _ in range(thinning))
                state[:] = chain.state[:width]
                for key, value in last.items():
                    own = stats.get(key)
                    if own is None:
                        own = stats.setdefault(key, np.zeros(values.shape[:2], type(value)))
                    own[k, number] = value
            values[k, turn.start : turn.stop] = self._natural(exprs, states)

        self._in_turns(draws, 1, work, 0, draws)
        while (short := is_short(values, run.per_level)) and thinning < _MOST_THINNING:
            thinning, kept = 2 * thinning, thin_out([values, *stats.values()])
            self._in_turns(draws - kept, thinning, work, kept, draws)
        thinned = f", keeping 1 in {thinning} of {thinning * draws:,}" if thinning > 1 else ""
        lengths = f"{counted(len(self.chains), 'chain')} of {warmup:,} + {draws:,}{thinned}"
        return replace(
            run, description=f"{name}: {lengths}, seed {settings.seed}.", converged=not short
        )


def _room(shape: tuple[int, int, int]) -> Array:
    if np.prod(shape) <= _MOST_IN_MEMORY:
        return np.empty(shape)
    with TemporaryFile() as file:
        return np.asarray(np.memmap(file, float, "w+", shape=shape))
