"""Check a run, and say in plain words what went wrong and what to do about it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from suffice.errors import counted, listing
from suffice.expr.arrays import Array
from suffice.inference.convergence import COLUMNS, TOLERATED_DIVERGENCES, diagnose, to_check

_R_HAT = 1.01
_ESS = 400
_PARETO_K = 0.7


@dataclass(frozen=True, slots=True)
class Diagnostics:
    table: Array  # parameters × COLUMNS, with NaN for what was not checked.
    findings: tuple[str, ...]
    problems: tuple[str, ...]  # Reasons not to trust the fit as it stands.

    def widened(self, factors: Array, finding: str) -> "Diagnostics":
        """For draws whose sds were multiplied by these factors."""
        table = self.table.copy()
        table[:, COLUMNS.index("mcse_mean")] *= factors
        return Diagnostics(table, (*self.findings, finding), self.problems)

    def narrowed(self, factors: Array) -> "Diagnostics":
        """The inverse of `widened`."""
        return Diagnostics(self.widened(1 / factors, "").table, self.findings[:-1], self.problems)


def _worst(labels: Sequence[str], badness: Array, failing: Array) -> str:
    order = [k for k in np.argsort(-badness) if failing[k]]
    return listing((labels[k] for k in order), 3)


def check_chains(
    values: Array, labels: Sequence[str], per_level: Array, stats: Mapping[str, Array]
) -> Diagnostics:
    chains, draws, count = values.shape
    table, checked = np.full((count, len(COLUMNS)), np.nan), to_check(per_level)
    table[checked] = diagnose(values, checked)
    ess, r_hat = np.fmin(table[:, 1], table[:, 2]), table[:, 3]
    diverged = int(np.sum(stats.get("diverging", 0)))
    divergences = f"; {counted(diverged, 'divergence')}" if "diverging" in stats else ""
    findings = [f"Mean acceptance rate {stats['acceptance_rate'].mean():.2f}{divergences}."]
    problems = []
    if np.isnan(r_hat[checked]).any():
        problems.append(
            "There are too few distinct draws to judge convergence. Raise draws and warmup."
        )
    else:
        findings.insert(
            0, f"Largest R-hat {np.nanmax(r_hat):.3f}; smallest ESS {np.nanmin(ess):,.0f}."
        )
    if len(checked) < count:
        findings.append(
            f"R-hat and ESS cover a sample of {len(checked):,} of the {count:,} parameters."
        )
    # Among hundreds of sound parameters, some pass 1.01 by chance.
    if (unmixed := r_hat > _R_HAT + 0.005 * (len(checked) > 100)).any():
        problems.append(
            f"The chains disagree about {_worst(labels, r_hat, unmixed)} (R-hat over {_R_HAT}). "
            "Raise warmup and draws; if that fails, tighten the priors or simplify the model."
        )
    if (scarce := ess < _ESS).any():
        problems.append(
            f"There are under {_ESS} effective draws of {_worst(labels, -ess, scarce)}, "
            "so the intervals are rough. Raise draws."
        )
    if diverged:
        severe = diverged > TOLERATED_DIVERGENCES * chains * draws
        (problems if severe else findings).append(
            f"{counted(diverged, 'draw')} of {chains * draws:,} diverged"
            + (", so part of the posterior may be missed. " if severe else ", which is few. ")
            + "To be rid of them, set target_accept=0.99, or rule out extreme values by priors."
        )
    if (capped := float(np.mean(stats.get("reached_max_treedepth", 0)))) > 0.01:
        problems.append(
            f"{capped:.0%} of the draws hit the largest tree depth, which slows the sampler. "
            "Raise max_tree_depth, or remove terms that the data cannot tell apart."
        )
    return Diagnostics(table, tuple(findings), tuple(problems))


def check_approximation(values: Array, pareto_k: float, converged: bool) -> Diagnostics:
    """Independent draws have no R-hat to show."""
    table = np.full((values.shape[2], len(COLUMNS)), np.nan)
    if values.shape[1] > 1:
        table[:, 0] = values[0].std(axis=0, ddof=1) / np.sqrt(values.shape[1])
    good = pareto_k <= _PARETO_K
    verdict = f"Pareto k against the true posterior is {pareto_k:.2f}, "
    poor = f'{verdict}over {_PARETO_K}: the approximation is poor. Use NUTS, method="nuts".'
    problems = [] if good else [poor]
    if not converged:
        problems.append(
            "SVI had not converged when it stopped. Raise steps or leave it unset, or use NUTS."
        )
    findings = [f"{verdict}so the approximation is usable."] if good else []
    return Diagnostics(table, tuple(findings), tuple(problems))
