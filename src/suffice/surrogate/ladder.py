"""Sample ever finer surrogates, until one is certified or its draws can be resampled."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from suffice.collapsing.row_model import NotApplicable
from suffice.inference.posterior import Posterior
from suffice.inference.run import Sampled
from suffice.inference.settings import Settings
from suffice.inference.stages import Stages
from suffice.surrogate.certificate import MOST_DEVIATION, MOST_ERROR
from suffice.surrogate.checking import Verdict, check, errors_at
from suffice.surrogate.expansion import LADDER, Expansion, Method
from suffice.surrogate.resampling import resampled
from suffice.surrogate.search import Search, SearchFailed, with_likelihood


@dataclass(frozen=True, slots=True)
class Climbed:
    sampled: Sampled
    expansion: Expansion
    verdict: Verdict  # If it did not pass, the draws were resampled.


def climb(
    method: Method, posterior: Posterior, settings: Settings, clock: Stages, local: bool
) -> Climbed:
    """Only where the rows are `local` is it worth resampling what a finer one might mend."""
    search, rng, why = Search(method, posterior), np.random.default_rng(settings.seed), ""
    for fineness in LADDER:
        try:
            expansion = search.converge(fineness)
            sampled = Sampled(with_likelihood(search.posterior, expansion), settings, rng, clock)
        except SearchFailed as error:
            why = str(error)
            continue
        clock.begin("certify")
        if (verdict := check(method, expansion, sampled, rng)).passed:
            return Climbed(sampled, expansion, verdict)
        why = (
            f"the finest surrogate was off by an sd of {verdict.error:.2g} and at worst by "
            f"{verdict.worst:.2g}, where the limits are {MOST_ERROR} and {MOST_DEVIATION}"
        )
        if expansion.is_finest or (fineness is LADDER[-1] and local):
            errors = partial(errors_at, method, expansion, sampled, "weighted the draws")
            if (draws := resampled(errors, sampled, rng)) is None:
                break
            sampled.draws = draws
            return Climbed(sampled, expansion, verdict)
        clock.begin("surrogate")
    raise NotApplicable(why)
