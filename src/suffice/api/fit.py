"""A fitted model, with the questions that can be asked of it.

Each method imports its own work, so that a plain fit loads neither pandas nor Matplotlib.
"""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

from suffice.analysis.rows.reading import Reader
from suffice.analysis.rows.sources import open_rows
from suffice.api.models import from_recipe
from suffice.collapsing.cells import Cells
from suffice.collapsing.layout import Layout
from suffice.collapsing.outline import Outline
from suffice.engines.source import Source
from suffice.errors import ModelError
from suffice.expr.arrays import Array
from suffice.expr.nodes import Expr
from suffice.inference.run import Run
from suffice.inference.settings import checked_seed
from suffice.results import report, views
from suffice.results.classes import draw_classes
from suffice.results.diagnostics import Diagnostics
from suffice.results.origin import Origin
from suffice.results.views import check_prob
from suffice.scanning.reduction import Planner, lay_over
from suffice.surrogate.certificate import Certificate

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

    from suffice.analysis.checks.checking import Check
    from suffice.analysis.checks.loo import Loo
    from suffice.analysis.checks.validation import Validation
    from suffice.analysis.estimates.questions import Question
    from suffice.analysis.plotting.plots import Plots
    from suffice.groups.on_demand import OnDemand


def _question(reader: Reader, *options: Any) -> "Question":
    from suffice.analysis.estimates.questions import Question

    return Question(reader, *options)


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """A posterior, with what it was made from. Print it for an overview.

    In its tables, `lower` and `upper` bound an equal-tailed interval of probability `prob`, and
    `draws=True` gives a column for each draw instead. `seed` defaults to the fit's own.

    Attributes:
        cells: A loaded fit has only their outline: `rows`, `dropped`, `sources` and the like.
        timings: Seconds spent in each stage.
        certificate: None, unless the draws are of a surrogate.
    """

    origin: Origin
    run: Run
    diagnostics: Diagnostics
    cells: Cells | Outline
    timings: dict[str, float]
    certificate: Certificate | None = None
    _classes: list[Array] | None = None
    layout: Layout | None = None  # A loaded fit has neither this nor a source.
    source: Source | None = None

    @property
    def model(self) -> Any:
        return self.origin.spec

    @cached_property
    def columns(self) -> dict[Expr, slice]:
        """Where each variable is among the labels."""
        return self.run.columns(self.origin.parameters.variables)

    @cached_property
    def on_demand(self) -> "OnDemand | None":
        """What draws the levels of a large grouping, whose draws are not held."""
        if not self.run.on_demand:
            return None
        from suffice.groups.on_demand import OnDemand

        assert isinstance(self.cells, Cells)
        layout = self.layout or lay_over(Planner(self.model, self.cells.schema), self.cells).layout
        return OnDemand(layout, self.run)

    @cached_property
    def classes(self) -> list[Array]:
        """For each marginalize with over=, the class of each group: draws × groups."""
        return draw_classes(self.layout, self.run) if self.layout else self._classes or []

    @cached_property
    def unadjusted(self) -> "Fit":
        """The model's own posterior, before `robust=`, `cluster=` or survey weights adjusted it."""
        run = self.run
        if run.unadjusted is None:
            return self
        own = replace(run, values=run.unadjusted, unadjusted=None, shifts=None, loadings=None)
        return replace(self, run=own, diagnostics=self.diagnostics.narrowed(run.widening))

    @property
    def widening(self) -> Mapping[str, float]:
        """What the adjustment multiplied each label's sd by. Empty if there was none."""
        if self.run.unadjusted is None:
            return {}
        return dict(zip(self.run.labels, self.run.widening.tolist(), strict=True))

    @property
    def priors(self) -> Mapping[str, str]:
        """The prior that each label had, defaults included."""
        return self.run.priors

    @property
    def notes(self) -> Sequence[str]:
        """What was noticed about the data and the model, such as collinear terms."""
        return self.run.notes

    @property
    def losses(self) -> Array | None:
        """Under SVI, the negative ELBO at each step."""
        return self.run.losses

    @property
    def pareto_k(self) -> float | None:
        """Under SVI and Laplace, how far the approximation is from the posterior."""
        return self.run.pareto_k

    @property
    def problems(self) -> Sequence[str]:
        """Each failed diagnostic and what to do about it. Empty for a sound fit."""
        return (*self.run.problems, *self.diagnostics.problems)

    def summary(self, prob: float = 0.95) -> "pd.DataFrame":
        """One unrounded row for each parameter; `lower` and `upper` are equal-tailed."""
        import pandas as pd

        labels, statistics = views.summary(self, prob)
        return pd.DataFrame(statistics, index=labels)

    @cached_property
    def idata(self) -> "xr.DataTree":
        """For ArviZ: one variable for each term, with its levels as coordinates."""
        return views.idata(self)

    def to_arviz(
        self, data: Any = None, *, rows: int = 5_000, seed: int | None = None
    ) -> "xr.DataTree":
        """`idata` with the groups by row and the log prior, for ArviZ's checks and sensitivity.

        Args:
            data: The rows that were fitted, if their source is gone or has changed.
            rows: Of a table with more, a random sample of so many is taken, with a warning.
        """
        from suffice.analysis.estimates.for_arviz import to_arviz

        return to_arviz(Reader.of_fitted(self, data), rows, self._seed(seed))

    def to_dict(self) -> dict[str, Any]:
        """The summary and all that is printed around it, as plain JSON values."""
        return views.to_dict(self)

    def __repr__(self) -> str:
        return report.as_text(views.overview(self))

    def _repr_html_(self) -> str:
        return report.as_html(views.overview(self))

    def _seed(self, seed: int | None) -> int:
        given = checked_seed(seed)
        return self.run.settings.seed if given is None else given

    def _reader(self, data: Any, new_levels: bool, seed: int | None) -> Reader:
        source = None if data is None else open_rows([self], data)
        return Reader(self, source, data is None, self._seed(seed) if new_levels else None)

    def __reduce__(self) -> tuple[Any, ...]:
        """With its exact cells, but no hold on its table."""
        cells = self.cells if isinstance(self.cells, Cells) else self.origin.outline
        return Fit, (
            self.origin, self.run, self.diagnostics, cells, self.timings, self.certificate,
            self.classes,
        )  # fmt: skip

    def predict_batches(
        self,
        data: Any,
        kind: str = "mean",
        *,
        dpar: str | None = None,
        response: str | None = None,
        groups: bool | str | Sequence[str] = True,
        keep: str | Sequence[str] | None = None,
        new_levels: bool = False,
        prob: float = 0.95,
        draws: bool = False,
        seed: int | None = None,
    ) -> Iterator["pd.DataFrame"]:
        """As `predict`, a part at a time, for a table whose predictions do not fit in memory."""
        from suffice.analysis.estimates.prediction import Prediction

        check_prob(prob)
        if data is None:
            raise ModelError("predict needs a table of the rows to predict for.")
        reader, seed = self._reader(data, new_levels, seed), self._seed(seed)
        yield from Prediction(
            reader, kind, dpar, response, prob, draws, seed, groups, keep
        ).frames()

    def predict(
        self,
        data: Any,
        kind: str = "mean",
        *,
        dpar: str | None = None,
        response: str | None = None,
        groups: bool | str | Sequence[str] = True,
        keep: str | Sequence[str] | None = None,
        new_levels: bool = False,
        prob: float = 0.95,
        draws: bool = False,
        seed: int | None = None,
    ) -> "pd.DataFrame":
        """A row for each row of `data`, in order. One with a missing value gets missing numbers.

        Args:
            kind: ``"mean"`` for the expected response, ``"link"`` for the linear predictor, or
                ``"predictive"`` for a new response.
            dpar: One of the family's parameters, such as ``"sigma"``, in place of the response.
            response: Which one, if the model has several.
            groups: False for the typical group, without any group effects; or the groupings whose
                effects to keep.
            keep: Columns of `data`, such as ids, to put before the predictions.
            new_levels: Draw the effect of a group's unseen level from the group's population.
        """
        import pandas as pd

        parts = self.predict_batches(
            data, kind, dpar=dpar, response=response, groups=groups, keep=keep,
            new_levels=new_levels, prob=prob, draws=draws, seed=seed,
        )  # fmt: skip
        table = pd.concat(parts, ignore_index=True)
        return table.set_axis(data.index) if isinstance(data, pd.DataFrame) else table

    def survival(
        self,
        data: Any,
        times: float | Iterable[float],
        *,
        response: str | None = None,
        groups: bool | str | Sequence[str] = True,
        new_levels: bool = False,
        prob: float = 0.95,
        draws: bool = False,
        seed: int | None = None,
    ) -> "pd.DataFrame":
        """For each row of `data` and each time, the chance of outliving it, counted from time 0."""
        import pandas as pd

        from suffice.analysis.estimates.prediction import Prediction
        from suffice.analysis.estimates.survival import survival

        check_prob(prob)
        if data is None:
            raise ModelError("survival needs a table of the rows to give curves for.")
        reader, seed = self._reader(data, new_levels, seed), self._seed(seed)
        prediction = Prediction(reader, "mean", None, response, prob, draws, seed, groups)
        return survival(prediction, times, data.index if isinstance(data, pd.DataFrame) else None)

    def average(
        self,
        by: str | Sequence[str] | None = None,
        data: Any = None,
        weights: str | None = None,
        per: str | None = None,
        *,
        response: str | None = None,
        new_levels: bool = False,
        prob: float = 0.95,
        draws: bool = False,
        seed: int | None = None,
    ) -> "pd.DataFrame":
        """The expected response, averaged over the rows. For categories, each one's probability.

        Args:
            by: Columns to group by. They need not be in the model.
            data: Another table to average over, as in post-stratification.
            weights: A column that weights the rows, in place of the model's own weights().
            per: A column whose total divides the response's, to give a rate.
        """
        from suffice.analysis.estimates.contrasts import average

        reader = self._reader(data, new_levels, seed)
        return average(_question(reader, by, weights, per, response, prob, draws))

    def total(
        self,
        data: Any = None,
        by: str | Sequence[str] | None = None,
        kind: str = "mean",
        *,
        weights: str | None = None,
        response: str | None = None,
        new_levels: bool = False,
        prob: float = 0.95,
        draws: bool = False,
        seed: int | None = None,
    ) -> "pd.DataFrame":
        """The response, summed over the rows. For categories, the number of rows in each.

        Args:
            data: The table to sum over. By default, the rows that were fitted.
            kind: ``"mean"`` for the expected total, or ``"predictive"`` for a new one, which has
                the response's own noise too.
            weights: A column that says how many rows each stands for.
        """
        from suffice.analysis.estimates.totals import total

        reader = self._reader(data, new_levels, seed)
        question = _question(reader, by, weights, None, response, prob, draws)
        return total(question, kind, self._seed(seed))

    def contrast(
        self,
        column: str,
        reference: Any = None,
        scale: str = "difference",
        by: str | Sequence[str] | None = None,
        *,
        values: Iterable[Any] | None = None,
        data: Any = None,
        weights: str | None = None,
        per: str | None = None,
        response: str | None = None,
        new_levels: bool = False,
        prob: float = 0.95,
        draws: bool = False,
        seed: int | None = None,
    ) -> "pd.DataFrame":
        """The `average` with a column set to each level in every row, against the reference.

        `p_gain` is the probability that the level's average is the higher.

        Args:
            reference: By default, the first level.
            scale: ``"difference"``, or ``"ratio"``, which is a ratio of averages.
            values: What to set the column to. By default, its levels.
        """
        from suffice.analysis.estimates.contrasts import contrast

        reader = self._reader(data, new_levels, seed)
        question = _question(reader, by, weights, per, response, prob, draws)
        return contrast(question, column, reference, values, scale)

    def best(
        self,
        column: str,
        by: str | Sequence[str] | None = None,
        *,
        lowest: bool = False,
        values: Iterable[Any] | None = None,
        data: Any = None,
        weights: str | None = None,
        per: str | None = None,
        response: str | None = None,
        new_levels: bool = False,
        prob: float = 0.95,
        draws: bool = False,
        seed: int | None = None,
    ) -> "pd.DataFrame":
        """The `average` with a column set to each level in every row, and which level to choose.

        `p_best` is the probability that the level's average is the highest, or the `lowest`.
        `expected_loss` is how far short of the best it falls, on average over the posterior.
        """
        from suffice.analysis.estimates.contrasts import best

        reader = self._reader(data, new_levels, seed)
        question = _question(reader, by, weights, per, response, prob, draws)
        return best(question, column, values, lowest)

    def slopes(
        self,
        column: str,
        by: str | Sequence[str] | None = None,
        *,
        data: Any = None,
        weights: str | None = None,
        per: str | None = None,
        response: str | None = None,
        new_levels: bool = False,
        prob: float = 0.95,
        draws: bool = False,
        seed: int | None = None,
    ) -> "pd.DataFrame":
        """The `average` over the rows of the expected response's derivative in a column."""
        from suffice.analysis.estimates.slopes import slopes

        reader = self._reader(data, new_levels, seed)
        return slopes(_question(reader, by, weights, per, response, prob, draws), column)

    def r2(
        self,
        data: Any = None,
        by: str | Sequence[str] | None = None,
        *,
        response: str | None = None,
        new_levels: bool = False,
        prob: float = 0.95,
        draws: bool = False,
        seed: int | None = None,
    ) -> "pd.DataFrame":
        """Bayesian R²: var(mean) / (var(mean) + var(response - mean)), over the rows."""
        from suffice.analysis.estimates.explained import r2

        reader = self._reader(data, new_levels, seed)
        return r2(_question(reader, by, None, None, response, prob, draws))

    def hypothesis(
        self, text: str | Sequence[str], *, prob: float = 0.95, draws: bool = False
    ) -> "pd.DataFrame":
        """A row for each claim about the parameters, such as ``"exp(`band[c]` + x) > 1.5"``.

        It summarises the left side less the right, and `p_true` is the probability of the claim.
        """
        from suffice.analysis.estimates.hypotheses import hypothesis

        return hypothesis(self, text, prob, draws)

    def effects(
        self,
        exp: bool = False,
        *,
        whole: bool = False,
        dpar: str = "mu",
        response: str | None = None,
        prob: float = 0.95,
        draws: bool = False,
    ) -> "pd.DataFrame":
        """Each level of each term, base levels included. With `exp`, a rating table of factors.

        Args:
            whole: Give a level's own intercept or slope, by adding the terms that it departs from.
        """
        from suffice.analysis.estimates.effects import effects

        check_prob(prob)
        return effects(self, exp, whole, dpar, response, prob, draws)

    def validate(
        self,
        data: Any,
        *,
        per: str | None = None,
        bins: int = 10,
        subsample: int | None = None,
        response: str | None = None,
        new_levels: bool = False,
        prob: float = 0.95,
        seed: int | None = None,
    ) -> "Validation":
        """Score rows that were not fitted: elpd, mean deviance, Gini or AUC, and calibration.

        Args:
            per: The exposure, if it is not the model's own offset, rate or trials.
            bins: How many rows the calibration table has, at most.
            subsample: As for `loo`.
        """
        from suffice.analysis.checks.validation import validate

        if data is None:
            raise ModelError("validate needs rows that were not fitted. For its own, use loo().")
        reader = self._reader(data, new_levels, seed)
        return validate(reader, response, per, bins, prob, subsample)

    def loo(
        self, data: Any = None, *, subsample: int | None = None, response: str | None = None
    ) -> "Loo":
        """Leave-one-out cross-validation, by rows.

        Args:
            data: The rows that were fitted, if their source is gone or has changed.
            subsample: Score at most this many distinct rows. By default, all of up to 50,000, and
                otherwise 5,000; or 2,000, where levels are drawn on demand.
            response: Score this one alone. By default, all of them together.
        """
        from suffice.analysis.checks.loo import loo

        return loo(self, data, subsample, response)

    def check(
        self,
        by: str | Sequence[str] | None = None,
        data: Any = None,
        *,
        cluster: str | None = None,
        response: str | None = None,
        seed: int | None = None,
    ) -> "Check":
        """Posterior predictive checks of the mean, variance, zeros and tails.

        Args:
            by: Columns to group by. By default, each of the model's smaller factors in turn.
            data: The rows that were fitted, if their source is gone or has changed.
            cluster: A column, such as a user's id, whose rows may not be independent.
        """
        from suffice.analysis.checks.checking import check
        from suffice.analysis.checks.clusters import with_clusters

        reader = Reader.of_fitted(self, data)
        column = None if cluster is None else reader.column(cluster, "cluster=")
        checked = check(reader, by, response, self._seed(seed))
        return checked if column is None else with_clusters(checked, reader, column)

    @property
    def plot(self) -> "Plots":
        """The plots, as in ``fit.plot.forest()``. They need the `plot` extra."""
        from suffice.analysis.plotting.plots import Plots

        return Plots(self)

    def report(
        self,
        path: str | os.PathLike[str],
        data: Any = None,
        *,
        truth: Mapping[str, float] | None = None,
    ) -> None:
        """Write one self-contained HTML page: the summary, the checks, LOO and the plots."""
        from suffice.analysis.plotting.page import write_report

        write_report(self, path, data, truth)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a netCDF file that `Fit.load` and ArviZ open.

        It holds no rows and no cells, unless the levels of a large grouping are drawn on demand.
        """
        from suffice.results.saving import save

        save(self, path)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        from suffice.results.saving import load

        return load(cls, from_recipe, path)


def compare(
    fits: Mapping[str, Fit],
    data: Any = None,
    *,
    subsample: int | None = None,
    new_levels: bool = False,
) -> "pd.DataFrame":
    """Rank fits by elpd, best first. Their cells may differ.

    `elpd_diff` is each one's distance from the best, and `se_diff` its standard error.

    Args:
        data: Rows that were not fitted, to rank by `Fit.validate`. With none, or with the rows that
            were fitted, the ranks are by `Fit.loo`.
    """
    from suffice.analysis.checks import comparison

    if not (isinstance(fits, Mapping) and len(fits) > 1):
        raise ModelError('compare needs two or more fits by name, as in {"a": fit, "b": other}.')
    for name, fit in fits.items():
        if not isinstance(fit, Fit):
            raise ModelError(f'"{name}" is a {type(fit).__name__}. Pass the result of fit().')
    return comparison.compare(fits, data, subsample, new_levels)
