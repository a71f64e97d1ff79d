"""How much of each penalised basis the data use."""

from dataclasses import replace

import numpy as np

from suffice.collapsing.layout import Layout
from suffice.expr.arrays import Array
from suffice.expr.nodes import Expr, params_of
from suffice.expr.rewrites import substitute
from suffice.inference.run import Run

_FEWEST_DRAWS = 100
_SIGNAL = (
    25  # The mean square, in posterior sds, of the roughest coefficients of too small a basis.
)


def with_bases_checked(run: Run, layout: Layout) -> Run:
    """A coefficient counts as 1 less its variance over its prior's, given the hyperparameters."""
    parameters = layout.parameters if layout.model.curves else None
    draws = run.values.reshape(-1, run.values.shape[-1])
    if parameters is None or layout.model.prior_only or len(draws) < _FEWEST_DRAWS:
        return run
    known: dict[Expr, Array] = {
        n: draws[:, s] for n, s in run.columns(parameters.variables).items()
    }
    notes, problems = [], []
    for basis in parameters.bases:
        scale = substitute(basis.scale, dict[Expr, Expr](parameters.derived.items()))
        own = known[basis.node]
        logs = np.hstack([draws[:, :0], *(np.log(known[p]) for p in params_of(scale))])
        logs -= logs.mean(axis=0)
        guides = np.c_[np.ones(len(logs)), logs, logs**2]
        standard = own / layout.bindings.evaluate(scale, known)
        residuals = standard - guides @ np.linalg.lstsq(guides, standard)[0]
        used = basis.free + max(np.sum(1 - residuals.var(axis=0)), 0)
        size = basis.free + own.shape[1]
        notes.append(f"{basis.name} has {used:.1f} effective degrees of freedom, of {size}.")
        roughest = own[:, -max(own.shape[1] // 5, 1) :]
        if np.mean(roughest.mean(axis=0) ** 2 / roughest.var(axis=0)) > _SIGNAL:
            problems.append(
                f"The data need the roughest functions that {basis.name} has, so it may miss "
                "finer ones. Raise k."
            )
    return replace(run, notes=(*run.notes, *notes), problems=(*run.problems, *problems))
