"""Sample a posterior with large groupings by updating them in blocks."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import cycle, repeat

import numpy as np
from numpy.random import Generator

from suffice.collapsing.row_model import NotApplicable
from suffice.expr.arrays import Array
from suffice.groups.blocks import Blocks
from suffice.groups.chains import Chains
from suffice.groups.conditional import SIZES
from suffice.groups.hamiltonian import Hamiltonian
from suffice.inference import mode
from suffice.inference.geometry.basins import in_the_best_basin
from suffice.inference.geometry.whitening import starting
from suffice.inference.posterior import Posterior
from suffice.inference.run import Run
from suffice.inference.settings import Settings
from suffice.inference.stages import Stages
from suffice.threads import in_parallel

WARMUP = 100
_ROUNDS = 25
_MOST_STEPS, _REJECTED = 4, 0.12
_MANY_CELLS, _JUDGED, _INDEPENDENT = 30_000, 150, 0.65  # The last is 1 less an autocorrelation.
_OTHER_SIZES = 0.15  # The share of first steps that are not drawn afresh.


def seconds_for_a_sweep(cells: float, groupings: int, terms: int) -> float:
    return 1e-4 * (groupings + 1) + 2 * (groupings + 1) * cells * (3 + terms / 3) * 1e-9


@dataclass
class _Chain:
    blocks: Blocks
    now: Array
    shared: Hamiltonian
    rng: Generator
    steps: list[int]  # For each grouping, in a sweep.
    rejections: list[Array]  # Of each level's first step in a sweep, while adapting.
    adapted: int = 0
    visited: list[Array] = field(default_factory=list)  # The shared parameters, while adapting.
    resting: Iterator[bool] = field(default_factory=lambda: repeat(False))  # For each sweep.
    stats: dict[str, float] = field(default_factory=dict)

    @property
    def state(self) -> Array:
        return self.blocks.effects(self.now)

    def advance(self, adapting: bool) -> dict[str, float]:
        blocks, now, rng = self.blocks, self.now, self.rng
        self.adapted += adapting
        for k, (own, span) in enumerate(zip(blocks.bound, blocks.spans, strict=True)):
            conditional, given, here = own.conditional, blocks.given(k, now), now[span]
            z, curvature = rng.standard_normal(len(here)), blocks.anchors[k].curvature.ravel()
            if conditional.is_gaussian:
                now[span] = own(conditional.drawing, *given, here, z)
                continue
            here = own(conditional.standing, *given, here, curvature)
            levels = own.shape[1]
            first = 1 + 2 * rng.integers(4) if rng.random() < _OTHER_SIZES else 0
            for step in range(self.steps[k]):
                size = SIZES[(2 * rng.integers(4) + 1) if step % 2 else 0 if step else first]
                noise = rng.standard_normal(len(z)) if step else z, rng.standard_exponential(levels)
                here = own(conditional.stepping, *given, here, curvature, *noise, size)
                if adapting and not step and not first:
                    self.rejections[k] += here[:levels] == now[span][:levels]
            now[span] = here[: len(z)]
        if next(self.resting):
            return self.stats | {"n_steps": 0}
        density = partial(blocks.spot, blocks.standard(now))
        start = density(_point(blocks, now))
        end, self.stats = self.shared.step(density, start, rng, adapting)
        if end is not start:
            now[: blocks.dim], now[blocks.dim :] = end.point[: blocks.dim], end.rest
        if adapting:
            self.visited.append(now[: blocks.dim].copy())
        return self.stats


def _mix_at_once(members: list[_Chain], draws: int) -> bool:
    """Whether the last draws of the shared parameters were all but independent."""
    x = np.array([chain.visited[-draws:] for chain in members])
    jumps = np.mean(np.diff(x, axis=1) ** 2, axis=(0, 1)) / (2 * x.var(axis=(0, 1)))
    return bool(x.shape[0] * draws >= _JUDGED and jumps.min() > _INDEPENDENT)


def _point(blocks: Blocks, state: Array) -> Array:
    return np.concatenate([state[: blocks.dim], np.zeros(blocks.shifts)])


def _state(blocks: Blocks, standard: Array, point: Array) -> Array:
    return np.r_[point[: blocks.dim], blocks.spot(standard, point).rest]


def _whitening(blocks: Blocks, states: list[Array], matrix: Array) -> Array:
    def curvature(state: Array) -> Array:
        density, point = partial(blocks.density, blocks.standard(state)), _point(blocks, state)
        return mode.curvature_at(density, point, density(point)[1][0], matrix)

    return np.asarray(
        matrix @ mode.whiten(np.mean(list(in_parallel(curvature, states)), axis=0))[0]
    )


def _of_shared(blocks: Blocks, matrix: Array) -> Array:
    """What whitens x, of what whitens x and c."""
    return np.linalg.qr(matrix[: blocks.dim].T, mode="r").T


def _approach(blocks: Blocks, posterior: Posterior, rng: Generator) -> tuple[Array, Array]:
    """Anchor the levels, then climb in x with them spread about their anchors, and repeat."""
    x, scale, _ = starting(posterior, posterior.unknowns)
    centre = np.r_[x, np.zeros(blocks.spans[-1].stop - len(x))]
    matrix = np.diag(0.01 * np.r_[scale, np.ones(blocks.shifts)])
    noise = rng.choice([-1.0, 1.0], len(centre) - len(x))
    for turn in range(_ROUNDS):
        centre = blocks.lay(blocks.effects(centre), _of_shared(blocks, matrix), most=12)
        point = _point(blocks, centre)
        for reach in 1.0, 0.3, 0.0:  # One sd out may leave the support.
            density = partial(blocks.density, reach * noise)
            if np.isfinite(before := density(point)[0][0]):
                break
        else:
            raise NotApplicable("no start was found at which the data are possible")
        for _ in range(1 if turn else 2):
            matrix = _whitening(blocks, [_state(blocks, reach * noise, point)], matrix)
        # The coordinates hold only nearby, so no round may change a scale without bound.
        reached = mode.climb(density, point, matrix, least=0.5)
        assert reached is not None
        reached = point + (reached - point) / max(
            np.abs((reached - point)[: len(x)] / scale).max() / 2, 1
        )
        centre = _state(blocks, 0 * noise, reached)
        if turn and density(reached)[0][0] - before < len(point) / 2 + 1:
            break
    return centre, matrix


def sample_in_blocks(
    posterior: Posterior, kept: Posterior, settings: Settings, clock: Stages
) -> Run:
    """`kept` has the variables whose draws are to be held."""
    rng = np.random.default_rng(settings.seed)
    blocks = Blocks(posterior)
    with np.errstate(all="ignore"):
        begun = posterior if posterior.unimodal else in_the_best_basin(posterior, rng)
        centre, matrix = _approach(blocks, begun, rng)
        members, steps = [], [1] * len(blocks.bound)
        for own in rng.spawn(settings.chains):
            standard = own.standard_normal(len(centre) - blocks.dim)
            point, away = _point(blocks, centre), matrix @ own.uniform(-2, 2, len(matrix))
            while not np.isfinite(blocks.spot(standard, point + away).value) and standard.any():
                standard, away = np.round(standard / 2, 6), away / 2
            members.append(
                _Chain(
                    blocks,
                    _state(blocks, standard, point + away),
                    Hamiltonian(matrix, point, blocks.scales),
                    own,
                    steps,
                    [np.zeros(n) for _, n in blocks.shapes],
                )
            )
        clock.begin("sample")
        held = len(blocks.nodes) - len(blocks.groupings[-1].nodes) * (
            kept.effects != posterior.effects
        )
        seconds = seconds_for_a_sweep(blocks.cells, len(blocks.bound), len(blocks.shared))
        chains = Chains(kept, blocks.nodes[:held], members, seconds, clock)
        warmup = settings.warmup or WARMUP
        mean, states = chains.warm_up(warmup // 2).mean(axis=0), [chain.state for chain in members]
        blocks.lay(mean if warmup > 1 else states[0], _of_shared(blocks, matrix), most=12)
        for chain, state in zip(members, states, strict=True):
            chain.now = blocks.state(state)
        judged = members[: 4 if blocks.dim <= mode.MANY else 1]
        matrix = _whitening(blocks, [chain.now for chain in judged], matrix)
        for chain in members:
            chain.shared = replace(chain.shared, matrix=matrix, centre=blocks.centre, adapted=0)
            chain.adapted, chain.rejections = 0, [0 * x for x in chain.rejections]
        chains.warm_up(warmup - warmup // 2)
        for k in range(len(steps)):  # A level that often rejects needs more than one try.
            rates = sum(chain.rejections[k] for chain in members) / sum(c.adapted for c in members)
            steps[k] = min(1 + int(np.quantile(rates, 0.99) / _REJECTED), _MOST_STEPS)
        # They then outrun the levels, and their move costs nearly half of a sweep.
        if blocks.cells > _MANY_CELLS and _mix_at_once(members, warmup - warmup // 2):
            for chain in members:
                chain.resting = cycle((False, True))
        return chains.sample(replace(settings, method="blocked"), warmup, "Updated in blocks")
