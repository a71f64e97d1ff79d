"""A fit's draws as a summary, as ArviZ's groups, as JSON and as an overview."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from suffice.errors import ModelError
from suffice.expr.arrays import Array
from suffice.expr.nodes import Param
from suffice.inference.convergence import COLUMNS
from suffice.results import report

if TYPE_CHECKING:
    import xarray as xr

    from suffice.api.fit import Fit
    from suffice.groups.summaries import Plus

STATISTICS = ("mean", "sd", "lower", "upper")
_MOST_PRINTED = 60
_DIMENSIONS = ("summary", "column", "sample", "quantile", "plot_axis", "ci_bound")


def variable_name(name: str) -> str:
    """A name that xarray and netCDF accept. `urllib.parse.unquote` gives the original back."""
    unsafe = r"/|%(?=[0-9A-Fa-f]{2})|_(?=dim$)|^c(?=hain$)|^d(?=raw$)|^\.(?=\.?$)|[\x00-\x1f]"
    return re.sub(unsafe, lambda found: f"%{ord(found[0]):02X}", name)


def arviz_name(name: str) -> str:
    """With an underscore after any name that ArviZ has for a dimension."""
    return re.sub(rf"^({'|'.join(_DIMENSIONS)})_*$", r"\g<0>_", variable_name(name))


def check_prob(prob: object) -> None:
    if not (isinstance(prob, float) and 0 < prob < 1):
        raise ModelError(f"prob must lie between 0 and 1, such as 0.95, not {prob!r}.")


def summarise(draws: Array, prob: float, discrete: bool = False) -> Array:
    """quantities × STATISTICS, from quantities × draws. A discrete interval ends on values."""
    count, ordered = draws.shape[1], np.sort(draws, axis=1)
    ends = []
    with np.errstate(all="ignore"):
        for share in (1 - prob) / 2, (1 + prob) / 2:
            if discrete:
                ends.append(ordered[:, max(int(np.ceil(share * count - 1e-9)) - 1, 0)])
                continue
            below, part = divmod(share * (count - 1), 1)
            low, high = ordered[:, int(below)], ordered[:, min(int(below) + 1, count - 1)]
            ends.append(np.where(low == high, low, low + part * (high - low)))
        spread = ordered.std(axis=1, ddof=min(count - 1, 1))
        table = np.stack([ordered.mean(axis=1), spread, *ends], axis=1)
    return np.where(np.isnan(ordered[:, -1:]), np.nan, table)


def statistics_of(fit: Fit, chosen: Array, prob: float) -> dict[str, Array]:
    check_prob(prob)
    draws = fit.run.values.reshape(-1, len(fit.run.labels))
    chunks = np.array_split(chosen, min(len(chosen) * len(draws) // 2**21 + 1, len(chosen)))
    table = np.concatenate([summarise(draws.T[chunk], prob) for chunk in chunks])
    columns = [*table.T, *fit.diagnostics.table[chosen].T]
    return dict(zip((*STATISTICS, *COLUMNS), columns, strict=True))


def summary(fit: Fit, prob: float) -> tuple[list[str], dict[str, Array]]:
    """Every label, and its statistics."""
    labels, found = fit.run.labels, statistics_of(fit, np.arange(len(fit.run.labels)), prob)
    if (source := fit.on_demand) is None:
        return labels, found
    tables = [level_statistics(fit, v.node, np.arange(v.size), prob) for v in source.variables]
    table = np.concatenate(tables)
    columns = [*table.T, *np.full((len(COLUMNS), len(table)), np.nan)]
    return [*labels, *(label for v in source.variables for label in v.labels)], {
        name: np.r_[held, more] for (name, held), more in zip(found.items(), columns, strict=True)
    }


def level_statistics(
    fit: Fit,
    node: Param,
    positions: Array,
    prob: float,
    exp: bool = False,
    plus: Plus = lambda *_: 0.0,
) -> Array:
    """Of a variable that is drawn on demand: elements × STATISTICS."""
    from suffice.groups.summaries import summarise_levels

    assert fit.on_demand is not None
    return summarise_levels(
        fit.on_demand, node, positions, prob, exp, partial(summarise, prob=prob), plus
    )


def idata(fit: Fit, held_only: bool = False) -> xr.DataTree:
    """For ArviZ: one variable for each term, with its levels as coordinates."""
    import xarray as xr

    chains, draws, _ = fit.run.values.shape
    axes: dict[str, Any] = {"chain": np.arange(chains), "draw": np.arange(draws)}
    variables, levels = {}, {}
    arrays: list[tuple[str, Sequence[str] | None, Any]] = [
        (term.name, term.indices, fit.run.values[:, :, term.span]) for term in fit.run.terms
    ]
    if fit.on_demand and not held_only:
        from suffice.results.lazy_arrays import lazy_terms

        arrays += lazy_terms(fit.on_demand, (chains, draws))
    for term, indices, values in arrays:
        name = arviz_name(term)
        if indices is None:
            variables[name] = (tuple(axes), values[:, :, 0])
        else:
            variables[name] = ((*axes, f"{name}_dim"), values)
            levels[f"{name}_dim"] = (
                np.array(indices, dtype=object)
                if fit.origin.model.predictors
                else np.arange(len(indices))
            )
    stats = {name: (tuple(axes), values) for name, values in fit.run.stats.items()}
    made_by = {"inference_library": "suffice", "method": fit.run.settings.method}
    return xr.DataTree.from_dict(
        {
            "posterior": xr.Dataset(variables, axes | levels, made_by),
            "sample_stats": xr.Dataset(stats, axes, made_by),
        }
    )


def to_dict(fit: Fit) -> dict[str, Any]:
    """The summary and all that is printed around it, as plain JSON values."""
    labels, statistics = summary(fit, 0.95)
    rows = {
        label: {name: _finite(column[k]) for name, column in statistics.items()}
        for k, label in enumerate(labels)
    }
    cells, stats = fit.cells, fit.run.stats
    return {
        "model": fit.model.recipe(),
        "rows": cells.rows,
        "cells": len(cells),
        "strategy": cells.strategy,
        "dropped": cells.dropped,
        "dropped_by": dict(cells.dropped_by),
        "where": cells.where,
        "method": fit.run.settings.method,
        "seed": fit.run.settings.seed,
        "summary": rows,
        "priors": dict(fit.priors),
        "timings": fit.timings,
        "divergences": int(stats["diverging"].sum()) if "diverging" in stats else None,
        "certificate": fit.certificate and asdict(fit.certificate),
        "pareto_k": _finite(fit.pareto_k),
        "notes": list(fit.notes),
        "problems": list(fit.problems),
        **({"widening": fit.widening} if fit.widening else {}),
    }


def overview(fit: Fit) -> report.Overview:
    shared = np.flatnonzero(~fit.run.per_level)
    shown = (shared if len(shared) else np.arange(len(fit.run.labels)))[:_MOST_PRINTED]
    if len(shared) > _MOST_PRINTED:  # The scales and sds come last, and matter most.
        shown = np.r_[shared[: _MOST_PRINTED - 10], shared[-10:]]
    labels = [fit.run.labels[k] for k in shown]
    undrawn = (
        [v for v in fit.origin.parameters.variables if v.name in fit.run.on_demand]
        if fit.run.on_demand
        else []
    )
    hidden = len(fit.run.labels) - len(shown) + sum(v.size for v in undrawn)
    seconds = ", ".join(f"{stage} {time:.2f}" for stage, time in fit.timings.items())
    return report.Overview(
        heading=[*fit.model.describe().splitlines(), fit.cells.headline(), *fit.cells.omissions()],
        labels=labels,
        statistics=statistics_of(fit, shown, 0.95),
        priors=[fit.priors.get(label, "") for label in labels],
        footing=[
            *([f"{hidden:,} more parameters are in summary()."] if hidden else []),
            f"{fit.run.description} {' '.join(fit.diagnostics.findings)}".strip(),
            *([str(fit.certificate)] if fit.certificate else []),
            *(["All diagnostics pass."] if not fit.problems else []),
            f"Seconds: {seconds}.",
        ],
        notes=fit.notes,
        problems=fit.problems,
        widening=fit.widening,
    )


def _finite(value: float | None) -> float | None:
    return float(value) if value is not None and np.isfinite(value) else None
