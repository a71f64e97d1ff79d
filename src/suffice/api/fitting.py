"""Collapsing and fitting."""

import math
import secrets
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from suffice.analysis.checks.dispersion import with_dispersion_checked
from suffice.analysis.rows.reading import named_column
from suffice.api.fit import Fit
from suffice.api.models import as_model
from suffice.collapsing.cells import Cells
from suffice.collapsing.likelihood import log_likelihood as likelihood_of
from suffice.collapsing.merging import fingerprinted
from suffice.collapsing.outline import Outline
from suffice.collapsing.plan import check_strategy
from suffice.engines.engine import Engine
from suffice.engines.opening import open_data, saved_cells
from suffice.engines.source import names_read
from suffice.errors import DataError, ModelError, SufficeWarning, TooFewValues, listing
from suffice.fitting.driver import fit_data
from suffice.inference.settings import Settings
from suffice.inference.stages import stages
from suffice.model.model import PriorOnly, Spec
from suffice.model.values import given_values
from suffice.results.diagnostics import check_approximation, check_chains
from suffice.results.origin import Origin
from suffice.scanning import reduction
from suffice.surrogate.surrogate import Surrogate


def collapse(
    model: Spec | str,
    data: Any,
    where: str | None = None,
    strategy: Any = "exact",
    progress: bool | None = None,
    **formula_options: Any,
) -> Cells:
    """Reduce a table to the cells from which the model has the same likelihood.

    Args:
        model: A model, or a formula's text.
        data: A path, glob or folder; a pandas, Polars or Arrow table; a dict of arrays; a DuckDB
            relation; a Spark DataFrame; or the result of `csv`, `table` or `query`.
        where: Keep only the rows that meet this condition, such as ``'x > 0 & g != "a"'``.
        strategy: ``"exact"`` for the fewest cells, ``"counts"`` for distinct rows with their
            counts, or ``"rows"`` to collapse nothing.
        progress: Whether to show progress on stderr. By default, only on a terminal.
    """
    check_strategy(strategy, "auto")
    chosen: Any = "exact" if strategy == "auto" else strategy
    spec = as_model(model, formula_options)
    with stages(progress) as clock:
        clock.begin("collapse")
        planner, cells, _ = reduction.cells_of(spec, data, where, chosen)
    with suppress(TooFewValues):  # One day's rows may hold one level.
        reduction.lay_over(planner, cells)
    return replace(cells, batches=fingerprinted(cells))  # So that they keep no hold on the table.


def _with_clusters(spec: Spec, data: Any, where: str | None, cluster: Sequence[str]) -> Engine:
    """The table, once it is known to have those columns, so that no sampling is lost to a slip."""
    if isinstance(saved_cells(data) or data, Cells | Outline):
        raise DataError(
            f"cluster= needs each row's {listing(cluster)}, and cells have summed over the rows. "
            "Fit the table itself."
        )
    names = spec.names()
    engine = open_data(data, names_read(None if names is None else {*names, *cluster}, where))
    for name in cluster:
        named_column(engine.schema, name, "cluster=")
    return engine


def fit(
    model: Spec | str,
    data: Any,
    method: str = "auto",
    chains: int = 4,
    draws: int = 1000,
    warmup: int | None = None,
    seed: int | None = None,
    where: str | None = None,
    strategy: Any = "auto",
    progress: bool | None = None,
    *,
    cluster: str | Sequence[str] | None = None,
    robust: bool | None = None,
    prior_only: bool = False,
    target_accept: float | None = None,
    max_tree_depth: int | None = None,
    guide: str | None = None,
    steps: int | None = None,
    learning_rate: float | None = None,
    particles: int | None = None,
    **formula_options: Any,
) -> Fit:
    """The posterior of a model, given a table or its cells.

    Args:
        model: A model, or a formula's text followed by the options of `formula`.
        data: Anything that `collapse` takes, or its result.
        method: ``"auto"`` is NUTS, unless a gradient is costly or a grouping has many levels.
            ``"nuts"``, ``"hmc"``, ``"integrated"`` and ``"blocked"`` force a choice. ``"svi"`` and
            ``"laplace"`` are approximations.
        draws: For each chain; for an approximation, in all.
        warmup: For each chain. By default 1,000, or 200 where the posterior is so near the
            Gaussian at its mode that only the step size is left to learn. Outside NUTS, 100.
        seed: On one machine, the same seed and cells give the same draws.
        where: As for `collapse`.
        strategy: One of `collapse`'s, or ``"auto"``: exact cells where they sample quickly, and
            otherwise a surrogate that is certified against all the rows.
        progress: Whether to show progress on stderr. By default, only on a terminal.
        cluster: A column, or two, such as a user's id. The intervals then allow for any dependence
            among the rows that share a value. With survey weights, it names the sampling unit.
        robust: Make the intervals allow for the variance that the rows have, whatever the family
            says. By default, only with survey weights, and for quantile regression.
        prior_only: Leave out the likelihood. The rows still give the levels and the priors' scales.
        target_accept: By default 0.8, with a second run at 0.97 if the first diverges.
        max_tree_depth: By default 10.
        guide: For SVI, ``"full-rank"`` (the default) or ``"mean-field"``.
        steps, learning_rate, particles: For SVI, which by default runs until it converges.

    A failed diagnostic raises a `SufficeWarning`, and is listed in `Fit.problems`.
    """
    spec = as_model(model, formula_options, prior_only)
    check_strategy(strategy, "auto")
    settings = Settings(
        method, chains, draws, warmup, secrets.randbelow(2**31) if seed is None else seed,
        target_accept, max_tree_depth, guide, steps, learning_rate, particles,
        robust, () if cluster is None else cluster,
    )  # fmt: skip
    if isinstance(spec, PriorOnly) and (settings.robust or settings.cluster):
        raise ModelError("prior_only leaves no likelihood for robust= or cluster= to adjust.")
    with stages(progress) as clock:
        if settings.cluster:
            clock.begin("collapse")
            data = _with_clusters(spec, data, where, settings.cluster)
        outcome = fit_data(spec, data, where, strategy, settings, clock)
        collapsed, result, surrogate = outcome.collapsed, outcome.run, outcome.surrogate
        if result.pareto_k is None:
            diagnostics = check_chains(result.values, result.labels, result.per_level, result.stats)
        else:
            diagnostics = check_approximation(result.values, result.pareto_k, result.converged)
        origin = Origin.of(spec, collapsed, surrogate.size if surrogate else None)
        layout = collapsed.layout
        made = Fit(
            origin, result, diagnostics, surrogate or layout.cells, clock.timings,
            outcome.certificate, None, layout, collapsed.source,
        )  # fmt: skip
        doubted = layout.model.rescaled or any(o.working for o in layout.model.observations)
        by_default = robust is None and doubted and not layout.model.prior_only
        if robust or settings.cluster or by_default:
            from suffice.analysis.robust.adjusting import adjusted  # It loads SciPy.

            clock.begin("adjust")
            made = adjusted(made, layout)
        clock.begin("")
    made = with_dispersion_checked(made, layout)
    if made.problems:
        warnings.warn(" ".join(made.problems), SufficeWarning, stacklevel=2)
    return made


def log_likelihood(
    model: Spec | str,
    data: Any,
    values: Mapping[str, Any],
    where: str | None = None,
    **formula_options: Any,
) -> float:
    """The log-likelihood of all the rows, with every constant, at values given by label."""
    spec = as_model(model, formula_options)
    if isinstance(data, Surrogate) and where is None:
        data.require_model(spec)
        layout = data.collapsed.layout
        return data.log_likelihood(given_values(layout.parameters, layout.bindings, values))
    layout = reduction.collapse(spec, data, where, "exact").layout
    if layout.cells.unknown:
        raise DataError(
            f"these cells lack the sum of {layout.cells.unknown[0]}. The posterior does not need "
            "it, but the log-likelihood does: give it to from_table()."
        )
    given = given_values(layout.parameters, layout.bindings, values)
    total = layout.bindings.evaluate(likelihood_of(layout), given).item()
    if math.isnan(total):
        raise ModelError(
            "at these values a rate, a scale or a probability is outside its range, so there is "
            "no likelihood. Check their signs and the links."
        )
    return float(total)
