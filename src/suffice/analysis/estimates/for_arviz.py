"""A fit with ArviZ's groups that have an entry for each row."""

import re
import warnings
from collections.abc import Sequence
from itertools import chain
from numbers import Integral
from typing import Any

import numpy as np
import xarray as xr

from suffice.analysis.estimates.priors import Priors
from suffice.analysis.evaluating import responses
from suffice.analysis.evaluating.evaluation import evaluate, replicate
from suffice.analysis.rows.batches import Batch
from suffice.analysis.rows.copies import Copies
from suffice.analysis.rows.kept import as_stored
from suffice.analysis.rows.reading import Reader, scan_together
from suffice.collapsing.keys import keys_in
from suffice.errors import ModelError, SufficeWarning
from suffice.expr.arrays import Array
from suffice.expr.nodes import Expr, columns_of
from suffice.memory import require_memory
from suffice.results import views
from suffice.threads import in_parallel

_CHUNK = 2**19  # Rows × draws.


def _name(column: str) -> str:
    return re.sub("^row_*$", r"\g<0>_", views.arviz_name(column))


def _some_rows(reader: Reader, keys: Sequence[Expr], numbers: Array) -> Batch:
    """The rows with these numbers in the table's order, where each copy of a row has its own."""
    copies, passed, found = Copies(reader), 0.0, None
    for batch in scan_together([reader], [*keys, *copies.keys], in_order=True):
        ends = passed + np.cumsum(copies.count(batch))
        own = numbers[(numbers >= passed) & (numbers < ends[-1])]
        chosen, passed = batch.take(np.searchsorted(ends, own, "right")), ends[-1]
        found = chosen if found is None else found.joined(chosen)
    assert found is not None
    return found


def to_arviz(reader: Reader, most: int, seed: int) -> xr.DataTree:
    if not (isinstance(most, Integral) and most > 0):
        raise ModelError(f"rows must be a whole number from 1, not {most!r}.")
    fit, model, judged = reader.fit, reader.model, reader.unadjusted
    every, shape = responses.observations(model), fit.run.values.shape[:2]
    count = fit.cells.rows if model.rescaled else round(fit.cells.total_weight)
    numbers = np.sort(np.random.default_rng(seed).choice(count, min(most, count), replace=False))
    size = len(numbers) * len(reader.draws)
    what = f"{len(reader.draws):,} draws for each of {len(numbers):,} rows"
    require_memory(2 * len(every) * size, what, "Lower rows=.")
    reads = [expr for o in every for expr in (o.y, *o.distribution.arguments())]
    predictors = [c for c in columns_of(*reads) if c not in columns_of(*(o.y for o in every))]
    batch = _some_rows(reader, [*keys_in(*reads), *predictors], numbers)
    block, weights = reader.block(batch, reads), Copies(reader).weight(batch)
    columns = list(map(responses.by_column, every))
    logs = np.empty((len(every), len(reader.draws), len(numbers)))
    drawn = [np.empty((len(own), *logs.shape[1:])) for own in columns]

    def fill(rows: Array) -> None:
        some, rng = block.take(rows), np.random.default_rng([seed, 6, rows[0]])
        for k, observed in enumerate(every):
            law = observed.distribution
            (own,) = evaluate([law.log_density(observed.y)], some, judged.draws)
            logs[k][:, rows] = own * weights[rows]
            drawn[k][:, :, rows] = replicate(law.uncensored, some, reader.draws, rng)

    runs = np.array_split(np.arange(len(numbers)), min(size // _CHUNK + 1, len(numbers)))
    list(in_parallel(fill, runs))
    groups: dict[str, dict[str, Any]] = {"log_likelihood": {}, "posterior_predictive": {}}
    groups["observed_data"], dims = {}, ("chain", "draw", "row")
    for observed, own in zip(every, logs, strict=True):
        groups["log_likelihood"][_name(observed.name)] = dims, own.reshape(*shape, -1)
    for observed, new in zip(chain(*columns), chain(*drawn), strict=True):
        name, y = _name(observed.name), block.value(observed.y)
        kind = np.int64 if observed.distribution.discrete and not (y % 1).any() else np.float64
        groups["posterior_predictive"][name] = (
            dims,
            new.reshape(*shape, -1).astype(kind, copy=False),
        )
        groups["observed_data"][name] = "row", y.astype(kind)
    groups["constant_data"] = {
        _name(c.name): (
            "row", as_stored(batch.exact(c), reader.declared(c)).to_numpy(zero_copy_only=False)
        )
        for c in predictors
    }  # fmt: skip
    priors = Priors(judged).log_densities().items()
    groups["log_prior"] = {views.arviz_name(n): (dims[:2], x.reshape(shape)) for n, x in priors}
    tree, sizes = views.idata(fit, held_only=True), {"rows": count, "rows_sampled": len(numbers)}
    axes = dict(zip(dims, (*map(np.arange, shape), numbers), strict=True))
    for group, variables in groups.items():
        if dataset := xr.Dataset(variables, attrs=sizes):
            tree[group] = dataset.assign_coords({dim: axes[str(dim)] for dim in dataset.dims})
    if len(numbers) < count:
        warnings.warn(
            f"The groups by row hold a random {len(numbers):,} of the {count:,} rows. So az.loo "
            "sums over those alone, and az.psense can judge the prior but not the likelihood. "
            "Raise rows=, or use fit.loo().",
            SufficeWarning,
            stacklevel=3,
        )
    return tree
