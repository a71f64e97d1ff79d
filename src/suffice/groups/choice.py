"""Choose how to sample a posterior over exact cells, by what each way should cost."""

import math
from contextlib import suppress
from dataclasses import replace

from suffice.collapsing.keys import is_op
from suffice.collapsing.layout import Layout
from suffice.collapsing.row_model import NotApplicable
from suffice.errors import ModelError
from suffice.expr.nodes import params_of, walk
from suffice.groups.anchors import WIDE
from suffice.groups.blocked import WARMUP, sample_in_blocks, seconds_for_a_sweep
from suffice.groups.groupings import Grouping, groupings_of, with_tied_shared
from suffice.groups.integrated import sample_integrated
from suffice.groups.nest import Nest
from suffice.groups.on_demand import OnDemand, with_levels_held
from suffice.groups.wide.sampling import sample_beside, seconds_beside
from suffice.groups.wide.separation import Separated
from suffice.inference.binding import scored_by
from suffice.inference.geometry.whitening import NoMode
from suffice.inference.posterior import Posterior
from suffice.inference.run import Run
from suffice.inference.settings import Settings
from suffice.inference.stages import Stages
from suffice.surrogate.certificate import Certificate
from suffice.surrogate.checking import Verdict

_FEW_LEVELS = 100
_LONGER = 3  # Chains in blocks may have to run on.
_MOST_BESIDE = 300  # Effects of a grouping that stays among the parameters.
_MOST_TIED, _FEW_CELLS = 100, 200_000
_MOST_HELD = 2**22  # Draws of the levels. Past this they are drawn on demand.
_MOST_DRAWN = 10**8  # Cells × draws, past which drawing them all would outlast the fit.


def _without(posterior: Posterior, groupings: list[Grouping]) -> Posterior:
    """It keeps the variables that these groupings leave alone."""
    plates, nodes = {g.plate for g in groupings}, {node for g in groupings for node in g.nodes}
    if not nodes.isdisjoint(
        params_of(
            posterior.log_prior,
            *(g.log_prior for g in groupings_of(posterior) if g.plate not in plates),
        )
    ):
        raise NotApplicable("a prior or a score reads the effects")
    variables = []
    for variable in posterior.variables:
        if nodes.isdisjoint(params_of(posterior.natural[variable.node])):
            variables.append(variable)
        elif variable.node not in posterior.owners or posterior.owners[variable.node] not in plates:
            raise NotApplicable("other parameters are made of the effects")
    others = tuple(own for own in posterior.effects if own.plate not in plates)
    return replace(posterior, variables=variables, effects=others)


def _nest(posterior: Posterior, every: bool) -> tuple[Posterior, Nest]:
    first, *others = groupings_of(posterior)
    sizes = posterior.bindings.sizes
    large = [
        first,
        *(
            g
            for g in others
            if not g.tied and (every or sizes[g.plate] * len(g.nodes) > _MOST_BESIDE)
        ),
    ]
    return _without(posterior, large), Nest(large, posterior.log_likelihood, posterior.bindings)


def _seconds_to_integrate(layout: Layout, nest: Nest) -> float:
    """A curvature takes two gradients a parameter, and a certificate two more values."""
    width, terms = sum(nest.bindings.sizes[node.plate] for node in nest.given), len(nest.given)
    passes = 6 if nest.conditionals[-1].is_gaussian else 11 ** len(nest.groupings[0].nodes) / 1.5
    return float((100 + 10 * width) * passes * len(layout.cells) * (3 + terms / 3) * 1e-9)


def _seconds_in_blocks(layout: Layout, posterior: Posterior, settings: Settings) -> float:
    """Each level follows each shared parameter, by a response that takes a few passes to find."""
    groupings, terms = groupings_of(posterior), len(posterior.unknowns)
    cells, every = len(layout.cells), sum(map(len, posterior.start().values()))
    shared = sum(len(unknown.start) for unknown in with_tied_shared(posterior).unknowns)
    sweep = seconds_for_a_sweep(cells, len(groupings), terms) + 1e-9 * shared * every
    return sweep * settings.chains * (settings.draws + WARMUP) + 2e-7 * shared * cells


def _beside_many(
    layout: Layout, posterior: Posterior, settings: Settings, clock: Stages
) -> tuple[Run, Verdict | None]:
    """Integrate the largest grouping out, with any others among the coefficients."""
    grouping, sizes = groupings_of(posterior)[0], posterior.bindings.sizes
    kept = _without(posterior, [grouping])
    width, levels = sum(map(len, kept.start().values())), sizes[grouping.plate]
    if width < WIDE or levels < _FEW_LEVELS:
        raise NotApplicable("differences of gradients are as quick")
    budget = _seconds_in_blocks(layout, posterior, settings)
    if settings.method == "auto" and seconds_beside(len(layout.cells), levels, width) > budget:
        raise NotApplicable("blocks are quicker")
    if settings.method == "laplace":
        raise NotApplicable("its Gaussian is judged against the integral, not a surrogate")
    clock.begin("integrate")
    return sample_beside(kept, Separated(layout, posterior, grouping), settings, clock)


def _run(
    layout: Layout, posterior: Posterior, settings: Settings, clock: Stages
) -> tuple[Run, Verdict | None]:
    """`posterior` has no likelihood yet."""
    method, draws = settings.method, settings.chains * settings.draws
    if all(grouping.tied for grouping in groupings_of(posterior)):
        raise NotApplicable("the model has no group effects")
    if method != "blocked" and not layout.model.prior_only:
        with suppress(NotApplicable, NoMode):
            return _beside_many(layout, posterior, settings, clock)
    posterior = scored_by(layout, posterior)
    is_small = method == "auto" and len(layout.cells) < _FEW_CELLS
    if is_small and any(is_op(node, "kink") for node in walk([posterior.log_likelihood])):
        raise NotApplicable("a density with a kink suits neither quadrature nor blocks")
    if method != "blocked":
        budget = _LONGER * _seconds_in_blocks(layout, posterior, settings)
        budget = budget if method == "auto" else math.inf
        try:
            kept, nest = _nest(posterior, every=method == "laplace")
            if _seconds_to_integrate(layout, nest) < budget:
                clock.begin("integrate")
                return sample_integrated(kept, nest, settings, budget, clock)
        except NotApplicable:
            if method != "auto":
                raise
    tied = sum(posterior.bindings.sizes[g.plate] for g in groupings_of(posterior) if g.tied)
    if is_small and tied > _MOST_TIED:
        raise NotApplicable("blocks would mix slowly beside so many effects that are tied")
    kept = posterior = with_tied_shared(posterior)
    largest = groupings_of(posterior)[0]
    if draws * len(largest.nodes) * posterior.bindings.sizes[largest.plate] > _MOST_HELD:
        with suppress(NotApplicable):
            largest.require_one_population()
            kept = _without(posterior, [largest])
    clock.begin("compile")
    return sample_in_blocks(posterior, kept, settings, clock), None


def run_with_groups(
    layout: Layout, posterior: Posterior, settings: Settings, clock: Stages
) -> tuple[Run, Certificate | None]:
    """Under method="auto" it raises NotApplicable, where NUTS must take over."""
    try:
        run, verdict = _run(layout, posterior, settings, clock)
    except NotApplicable as error:
        if settings.method == "auto":
            raise
        lead = (
            "Laplace suits group effects only where they can be integrated out, unlike these"
            if settings.method == "laplace"
            else f'method="{settings.method}" cannot fit this model'
        )
        raise ModelError(f"{lead}: {error}. Leave method out.") from None
    clock.begin("summarise")
    held = {term.name for term in run.terms}
    others = [variable for variable in posterior.variables if variable.name not in held]
    run = replace(run, on_demand=tuple(dict.fromkeys(variable.name for variable in others)))
    count = sum(variable.size for variable in others)
    draws = run.values.shape[0] * run.values.shape[1]
    if 0 < count * draws <= _MOST_HELD and len(layout.cells) * draws <= _MOST_DRAWN:
        run = with_levels_held(run, OnDemand(layout, run))
    passes = len(layout.cells.passes) + 1
    return run, Certificate(verdict.error, verdict.draws, passes) if verdict else None
