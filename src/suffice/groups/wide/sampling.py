"""Sample what is left when a grouping is integrated out beside many coefficients."""

import numpy as np

from suffice.collapsing.row_model import NotApplicable
from suffice.groups.integrated import RESAMPLED, described
from suffice.groups.wide.separation import Separated
from suffice.groups.wide.surrogate import IntegratedCells
from suffice.inference.posterior import Posterior
from suffice.inference.run import Run
from suffice.inference.settings import Settings
from suffice.inference.stages import Stages
from suffice.surrogate.checking import Verdict
from suffice.surrogate.ladder import climb


def seconds_beside(cells: int, levels: int, width: int) -> float:
    """A few expansions, each with a cross-product of the levels, and a dense sampler."""
    return 1 + 5e-6 * cells + width**2 * (4e-6 + 6e-10 * levels + 3e-9 * width)


def sample_beside(
    kept: Posterior, whole: Separated, settings: Settings, clock: Stages
) -> tuple[Run, Verdict | None]:
    """`kept` is the posterior without the grouping."""
    method = IntegratedCells(whole)
    with np.errstate(all="ignore"):
        found = climb(method, kept, settings, clock, local=True)
    sampled, passed = found.sampled, found.verdict.passed
    scales = sampled.geometry.constrain(whole.entries, sampled.draws.points, overwrite=False)
    if not method.has_room_for(scales.reshape(-1, len(whole.entries))):
        raise NotApplicable("an sd has too long a tail for a surrogate")
    levels, how = kept.bindings.sizes[whole.grouping.plate], f"on {method.nodes} nodes"
    run = described(sampled.labelled(), settings, levels, how, "" if passed else RESAMPLED)
    return run, found.verdict if passed else None
