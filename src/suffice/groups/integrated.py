"""Sample the parameters that are left when a nest of groupings is integrated out.

NUTS runs on a quadratic for the integral. That is certified, or else its draws are resampled by
the integral itself, or else the integral is sampled directly.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from suffice.collapsing.row_model import NotApplicable
from suffice.errors import DataError, counted
from suffice.expr.arrays import Array
from suffice.groups.chains import Chains
from suffice.groups.expansion import Integrated, Peak, search
from suffice.groups.hamiltonian import Hamiltonian, Spot
from suffice.groups.nest import Nest
from suffice.groups.quadratic import quadratic_at
from suffice.inference.approximate import pareto_k
from suffice.inference.posterior import Posterior
from suffice.inference.run import Run, Sampled
from suffice.inference.settings import Settings
from suffice.inference.stages import Stages
from suffice.surrogate.certificate import MOST_ERROR
from suffice.surrogate.checking import RANDOM_DRAWS, Verdict, choose
from suffice.surrogate.resampling import MOST_SPREAD, resampled

RESAMPLED = " The draws of a surrogate were resampled by the integral."
_WARMUP = 200
_CHECKED, _BEYOND = 4, 1.2
_QUICK = 0.02  # Seconds for a value. A slower integral has so many levels that it is nearly normal.
_SLOW = 0.1
_DIRECT = 8  # What a draw of the integral itself costs, in values.


@dataclass
class _Chain:
    density: Integrated
    here: Spot
    step: Hamiltonian
    rng: Generator
    visited: list[Array]

    @property
    def state(self) -> Array:
        return self.here.point

    def advance(self, adapting: bool) -> dict[str, float]:
        self.here, stats = self.step.step(
            lambda x: _spot(self.density, x), self.here, self.rng, adapting
        )
        self.visited.append(self.here.point)
        return stats


def _spot(density: Integrated, point: Array) -> Spot:
    (value,), (gradient,) = density(point)
    return Spot(point, value, gradient)


class _Refined(Exception):
    """The nodes were too few, and the sampling must start again with more."""


def _require_accurate(density: Integrated, found: Peak, points: Array) -> None:
    """At the draws furthest out, more nodes, and nodes laid afresh, must give the same integral."""
    if (marginal := density.marginal).exact:
        return
    distances = np.linalg.norm(np.linalg.solve(found.matrix, (points - found.centre).T), axis=0)
    scales = points[:, density.scales]
    ends = points[np.r_[scales.argmin(axis=0), scales.argmax(axis=0)]]
    # Too few nodes can wall the draws in, so look a little past those with the extreme scales.
    beyond = found.centre + _BEYOND * (ends - found.centre)
    given = np.r_[[found.centre], beyond, points[np.argsort(-distances)[:_CHECKED]]][
        :, density.places
    ]

    def is_accurate() -> bool:
        afresh = marginal.values(given) - [marginal.follow(x)[0][0] for x in given]
        return bool(np.ptp(afresh) < 4 * MOST_ERROR) and marginal.is_accurate(given, 4 * MOST_ERROR)

    if not is_accurate():
        marginal.refine()
        while not is_accurate():
            marginal.refine()
        raise _Refined


def _require_affordable(
    density: Integrated, settings: Settings, values: int, budget: float
) -> None:
    if settings.chains * settings.draws * values * density.marginal.seconds > budget:
        raise NotApplicable("the integral is not close enough to a quadratic")


def _verdict(errors: Callable[[Array], Array], chosen: Array, slow: bool) -> Verdict:
    """Twelve draws show an sd under a quarter of the true one less than once in 100,000 times."""
    if slow:
        few = Verdict.of(errors(np.r_[chosen[:12], chosen[RANDOM_DRAWS:]]), 12)
        if few.passed and few.error < MOST_ERROR / 4:
            return few
    return Verdict.of(errors(chosen))


def _by_surrogate(
    density: Integrated,
    found: Peak,
    settings: Settings,
    budget: float,
    rng: Generator,
    clock: Stages,
) -> tuple[Run, Verdict | None, str] | None:
    posterior, fitted = density.posterior, quadratic_at(density, found)
    bindings = posterior.bindings.copy()
    quadratic = replace(
        posterior,
        bindings=bindings,
        log_likelihood=posterior.log_likelihood + fitted.written(density, bindings),
        resumed={node: found.centre[span] for node, span in density.spans.items()},
        whitening=None if posterior.effects else found.matrix,
        unimodal=True,
    )
    sampled = Sampled(quadratic, settings, rng, clock)
    clock.begin("certify")

    def located(draws: Array) -> Array:
        return sampled.geometry.constrain(density.nodes, draws, overwrite=False)

    def errors(draws: Array) -> Array:
        points = located(draws)
        return np.asarray(density.marginal.values(points[:, density.places]) - fitted(points))

    chosen = choose(quadratic, sampled.geometry, sampled.draws.points, rng)
    if (verdict := _verdict(errors, chosen, density.marginal.seconds > _SLOW)).passed:
        if density.marginal.seconds < _QUICK:
            _require_accurate(density, found, located(chosen))
        return sampled.labelled(), verdict, ""
    if settings.method == "laplace":  # It is judged against the integral, not the quadratic.
        (points,), (logs,) = sampled.draws.points, sampled.draws.stats["lp"]
        logs = logs + errors(points)
        k = pareto_k(logs + np.sum(points**2, axis=1) / 2)
        sampled.draws = replace(sampled.draws, stats={"lp": logs[None]}, pareto_k=k)
        return sampled.labelled(), None, ""
    if not verdict.error < MOST_SPREAD:
        return None
    _require_accurate(density, found, located(chosen))
    _require_affordable(density, settings, 1, budget)
    if (draws := resampled(errors, sampled, rng)) is None:
        return None
    sampled.draws = draws
    return sampled.labelled(), None, RESAMPLED


def _directly(
    density: Integrated,
    found: Peak,
    settings: Settings,
    budget: float,
    rng: Generator,
    clock: Stages,
) -> Run:
    if density.posterior.effects or not settings.has_chains:
        raise NotApplicable("the integral is far from any quadratic")
    _require_affordable(density, settings, _DIRECT, budget)
    clock.begin("sample")
    members = []
    for own in rng.spawn(settings.chains):
        away = found.matrix @ own.uniform(-2, 2, len(found.centre))
        while not np.isfinite((start := _spot(density, found.centre + away)).value):
            away /= 2
        members.append(
            _Chain(
                density,
                start,
                Hamiltonian(found.matrix, found.centre, density.scales),
                own,
                [start.point],
            )
        )
    chains = Chains(
        density.posterior, density.nodes, members, _DIRECT * density.marginal.seconds, clock
    )
    warmup = settings.warmup or _WARMUP
    chains.warm_up(warmup // 2)
    visited = np.concatenate([chain.visited[warmup // 10 :] for chain in members])
    _require_accurate(density, found, visited)
    # The curvature at the mode knows nothing of a long tail.
    z = np.linalg.solve(found.matrix, (visited - visited.mean(axis=0)).T)
    covariance = (z @ z.T + 10 * len(z) * np.eye(len(z))) / (z.shape[1] + 10 * len(z))
    for chain in members:
        chain.step = replace(
            chain.step, matrix=found.matrix @ np.linalg.cholesky(covariance), adapted=0
        )
    chains.warm_up(warmup - warmup // 2)
    run = chains.sample(settings, warmup, "Hamiltonian Monte Carlo")
    _require_accurate(density, found, np.concatenate([chain.visited for chain in members]))
    return run


def sample_integrated(
    kept: Posterior, nest: Nest, settings: Settings, budget: float, clock: Stages
) -> tuple[Run, Verdict | None]:
    """`kept` is the posterior without the nest. It gives up a way that should pass the `budget`."""
    rng, (levels, like) = np.random.default_rng(settings.seed), nest.patterns()
    with np.errstate(all="ignore"):
        posterior = replace(kept, bindings=nest.bindings, log_likelihood=nest.rest)
        density, found = search(posterior, nest, levels, np.bincount(like).astype(float), rng)
        made = None
        while made is None:
            try:
                with suppress(DataError):  # A quadratic may have no mode where the integral has.
                    made = _by_surrogate(density, found, settings, budget, rng, clock)
                made = made or (_directly(density, found, settings, budget, rng, clock), None, "")
            except _Refined:
                clock.begin("integrate")
                found = density.expand(found.centre, found.matrix, 1.0)
        run, verdict, more = made
    marginal = density.marginal
    how = "exactly" if marginal.exact else f"on {marginal.nodes} nodes"
    alike = f", as {counted(len(levels), 'pattern')}" if len(levels) < nest.size else ""
    count = sum(nest.bindings.sizes[grouping.plate] for grouping in nest.groupings)
    return described(run, settings, count, how + alike, more), verdict


def described(run: Run, settings: Settings, levels: int, how: str, more: str) -> Run:
    return replace(
        run,
        settings=replace(settings, method="integrated") if settings.has_chains else settings,
        description=f"{counted(levels, 'level')} integrated out {how}. {run.description}{more}",
    )
