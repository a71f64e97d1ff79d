"""From a model over its cells to labelled draws."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import cycle

import numpy as np

from suffice.errors import DataError, ModelError, counted, listing
from suffice.expr.arrays import Array
from suffice.expr.nodes import Expr
from suffice.inference import approximate, nuts, quarter_turns
from suffice.inference.convergence import TOLERATED_DIVERGENCES
from suffice.inference.geometry.low_rank import with_low_rank
from suffice.inference.geometry.whitening import Geometry, flat_geometry
from suffice.inference.posterior import Posterior
from suffice.inference.settings import Settings
from suffice.inference.stages import Stages
from suffice.inference.target import RawDraws
from suffice.memory import require_memory
from suffice.model.sites import Variable

_TARGET_ACCEPT = 0.8
_CAREFUL_ACCEPT = 0.97  # For a second run, if the first diverged and the user set no target.
_WIDE = 350  # Parameters.
_COSTLY = 50_000  # Values read for a gradient, from which it pays to take fewer steps from Python.
_WARMUP, _BRIEF_WARMUP = 1000, 200


@dataclass(frozen=True, slots=True)
class Series:
    """Neighbouring labels that share a name: name[index], or the name alone if no `indices`."""

    name: str
    indices: Sequence[str] | None
    span: slice
    per_level: bool


@dataclass(frozen=True)
class Run:
    settings: Settings
    description: str
    terms: Sequence[Series]
    values: Array  # chains × draws × labels
    stats: Mapping[str, Array]
    priors: Mapping[str, str]
    notes: Sequence[str]
    problems: Sequence[str] = ()
    losses: Array | None = None
    pareto_k: float | None = None
    converged: bool = True
    on_demand: Sequence[str] = ()  # The names of the variables that are not among the terms.
    unadjusted: Array | None = None  # The posterior's own values, if `values` were adjusted.
    # Then shifts @ loadings.T is added to what is drawn on demand: draws × k, and elements × k.
    shifts: Array | None = None
    loadings: Array | None = None

    @cached_property
    def widening(self) -> Array:
        """For each label, the sd of its values over that of the posterior's own."""
        if self.unadjusted is None:
            return np.ones(self.values.shape[-1])
        now, before = self.values.std(axis=(0, 1)), self.unadjusted.std(axis=(0, 1))
        return np.asarray(np.divide(now, before, out=np.ones(len(now)), where=before > 0))

    @cached_property
    def labels(self) -> list[str]:
        return [
            term.name if term.indices is None else f"{term.name}[{index}]"
            for term in self.terms
            for index in term.indices or [""]
        ]

    def columns(self, variables: Sequence[Variable]) -> dict[Expr, slice]:
        """Where each one's draws are, unless it is drawn on demand."""
        terms, found = {term.name: term for term in self.terms}, dict[Expr, slice]()
        for variable in (v for v in variables if v.name not in self.on_demand):
            term, wanted = terms[variable.name], list(variable.indices or [""])
            first = (held := list(term.indices or [""])).index(wanted[0])
            if held[first : first + len(wanted)] != wanted:
                raise ValueError("its draws are not those of its model")
            found[variable.node] = slice(
                term.span.start + first, term.span.start + first + len(wanted)
            )
        return found

    @cached_property
    def per_level(self) -> Array:
        return np.repeat(
            [t.per_level for t in self.terms], [t.span.stop - t.span.start for t in self.terms]
        )


def terms_of(posterior: Posterior) -> tuple[list[Series], list[Expr]]:
    named: dict[str, list[Variable]] = {}
    for variable in sorted(posterior.variables, key=lambda v: v.node in posterior.per_level):
        named.setdefault(variable.name, []).append(variable)
    terms, start = [], 0
    for name, members in named.items():
        indices = [index for member in members for index in member.indices or [""]]
        if len(set(indices)) < len(indices) or ("" in indices and len(members) > 1):
            raise ModelError(
                f'two parameters would both be called "{name}". Rename the column or its levels.'
            )
        plain = members[0].indices is None
        terms.append(
            Series(
                name,
                None if plain else indices,
                slice(start, start + len(indices)),
                members[0].node in posterior.per_level,
            )
        )
        start += len(indices)
    return terms, [
        posterior.natural[member.node] for members in named.values() for member in members
    ]


def _turn(
    geometry: Geometry, settings: Settings, rng: np.random.Generator, clock: Stages
) -> tuple[RawDraws, str] | None:
    """Unless it was asked for, it gives way to NUTS at any sign of trouble."""
    forced, starts = settings.method == "hmc", geometry.starts()
    for_nuts = settings.method == "nuts" or settings.target_accept or settings.max_tree_depth
    if not forced and (for_nuts or len(starts) > 1 or geometry.kernel.reads < _COSTLY):
        return None
    seeds = rng.integers(2**63, size=settings.chains).tolist()
    warmup = settings.warmup or quarter_turns.WARMUP
    draws = quarter_turns.sample(
        geometry.kernel,
        np.array([start(seed) for start, seed in zip(cycle(starts), seeds)]),
        draws=settings.draws,
        warmup=warmup,
        rng=rng,
        only_if_quick=not forced,
        progress=clock.progress,
    )
    if draws is None:
        return None
    return draws, f"HMC: {counted(settings.chains, 'chain')} of {warmup:,} + {settings.draws:,}"


def _sample(geometry: Geometry, settings: Settings, clock: Stages) -> tuple[RawDraws, str]:
    seed = int(np.random.SeedSequence(settings.seed).generate_state(1, np.uint64)[0])
    warmup = settings.warmup or (_BRIEF_WARMUP if geometry.is_nearly_normal() else _WARMUP)
    for accept in (
        (settings.target_accept,) if settings.target_accept else (_TARGET_ACCEPT, _CAREFUL_ACCEPT)
    ):
        draws = None  # Free the first run's before the second's are made.
        draws = nuts.sample(
            geometry.kernel,
            geometry.starts(),
            chains=settings.chains,
            draws=settings.draws,
            warmup=warmup,
            seed=seed,
            target_accept=float(accept),
            max_tree_depth=settings.max_tree_depth or 10,
            progress=clock.progress,
        )
        if draws.stats["diverging"].mean() <= TOLERATED_DIVERGENCES:
            break
    assert draws is not None
    chains = counted(settings.chains, "chain")
    aim = f", target_accept {accept}" if accept != _TARGET_ACCEPT else ""
    return draws, f"NUTS: {chains} of {warmup:,} + {settings.draws:,}{aim}"


def _approximate(
    geometry: Geometry, settings: Settings, rng: np.random.Generator, clock: Stages
) -> tuple[RawDraws, str]:
    count = counted(settings.draws, "draw")
    if settings.method == "laplace":
        if not geometry.modes[0].found:
            raise DataError(
                'the posterior has no smooth peak to put a Gaussian on. Use method="nuts".'
            )
        return approximate.laplace(geometry.kernel, settings.draws, rng), f"Laplace: {count}"
    guide = settings.guide or "full-rank"
    draws = approximate.svi(
        geometry.kernel,
        rng,
        full_rank=guide == "full-rank",
        draws=settings.draws,
        steps=settings.steps,
        learning_rate=settings.learning_rate,
        particles=settings.particles,
        progress=clock.progress,
    )
    assert draws.losses is not None
    return draws, f"SVI ({guide}): {counted(len(draws.losses), 'step')}, {count}"


def _several_modes(geometry: Geometry, posterior: Posterior, has_chains: bool) -> list[str]:
    if len(modes := geometry.modes) < 2:
        return []
    masses = np.exp([mode.log_mass - modes[0].log_mass for mode in modes])
    shares = listing(f"{share:.0%}" for share in masses / masses.sum())
    labels = [label for unknown in posterior.unknowns for label in unknown.labels]
    apart = np.abs(modes[1].point - modes[0].point) / np.linalg.norm(modes[0].matrix, axis=1)
    names = listing((labels[k] for k in np.argsort(-apart) if apart[k] >= min(2, apart.max())), 4)
    covered = (
        "The chains were shared among them, whatever their mass"
        if has_chains
        else "Only the first is covered"
    )
    return [
        f"The posterior has {len(modes)} modes, with about {shares} of its mass, which differ in "
        f"{names}. {covered}. If they only swap labels, use priors that tell the classes apart."
    ]


def geometry_of(posterior: Posterior, rng: np.random.Generator) -> Geometry:
    if not posterior.effects:
        return flat_geometry(posterior, rng)
    from suffice.inference.geometry.multilevel import multilevel_geometry  # It loads SciPy.

    return multilevel_geometry(posterior, rng)


def require_method(posterior: Posterior, settings: Settings) -> None:
    if posterior.effects and settings.method == "laplace":
        raise ModelError(
            "Laplace does not suit a model with group effects or smooths: their joint mode puts "
            "the sds near zero, whatever the data say. It serves only where all of them can be "
            'integrated out. Leave method out, or use "svi".'
        )


def require_room(settings: Settings, parameters: int) -> None:
    draws = settings.draws * (settings.chains if settings.has_chains else 1)
    require_memory(
        2 * draws * parameters,
        f"{draws:,} draws of {parameters:,} parameters",
        "Ask for fewer draws"
        + (
            ", or leave method out, so that levels are drawn on demand."
            if settings.method != "auto"
            else "."
        ),
    )


class Sampled:
    """Draws that are still in the kernel's coordinates."""

    def __init__(
        self, posterior: Posterior, settings: Settings, rng: np.random.Generator, clock: Stages
    ) -> None:
        self.posterior, self.settings, self._clock = posterior, settings, clock
        require_method(posterior, settings)
        self._terms, self._exprs = terms_of(posterior)
        require_room(settings, self._terms[-1].span.stop)
        self.geometry = geometry_of(posterior, rng)
        clock.begin("sample")
        if settings.has_chains:
            found = self._by_chains(rng)
        else:
            found = _approximate(self.geometry, settings, rng, clock)
        self.draws, self._description = found

    def _by_chains(self, rng: np.random.Generator) -> tuple[RawDraws, str]:
        """Quarter turns are longest under an exact whitening, and give it up only if it is dear."""
        kernel, settings = self.geometry.kernel, self.settings
        if dear := kernel.dense > _WIDE and kernel.reads < 2.5 * kernel.dense**2:
            self.geometry = with_low_rank(self.geometry)
        self.geometry.round_whitening()
        turned = _turn(self.geometry, settings, rng, self._clock)
        if not (turned or dear):
            self.geometry = with_low_rank(self.geometry)
        self.settings = replace(settings, method="hmc" if turned else "nuts")
        return turned or _sample(self.geometry, settings, self._clock)

    def labelled(self) -> Run:
        """The labelled draws are written over the raw ones, so call this once."""
        self._clock.begin("summarise")
        draws, geometry, posterior = self.draws, self.geometry, self.posterior
        return Run(
            self.settings,
            f"{self._description}, seed {self.settings.seed}.",
            self._terms,
            geometry.constrain(self._exprs, draws.points, overwrite=True),
            draws.stats,
            posterior.priors,
            posterior.notes,
            _several_modes(geometry, posterior, self.settings.has_chains),
            None if draws.losses is None else draws.losses - geometry.constant(),
            draws.pareto_k,
            draws.converged,
        )


def run(posterior: Posterior, settings: Settings, clock: Stages) -> Run:
    return Sampled(posterior, settings, np.random.default_rng(settings.seed), clock).labelled()
