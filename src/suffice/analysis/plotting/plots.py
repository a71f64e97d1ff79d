"""The plots that a fit offers. Each returns a Matplotlib figure."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import numpy as np

from suffice.analysis.checks.outcomes import is_binary
from suffice.analysis.checks.replicates import Replicates, is_censored, sample_rows
from suffice.analysis.checks.survival import survival
from suffice.analysis.checks.validation import Validation, validate_together
from suffice.analysis.estimates.priors import Priors
from suffice.analysis.estimates.questions import Question
from suffice.analysis.evaluating import responses
from suffice.analysis.plotting import of_effects, of_parameters, of_rows
from suffice.analysis.plotting.canvas import INTERVAL, footnote
from suffice.analysis.plotting.curves import Effect, sample_for
from suffice.analysis.plotting.histograms import Bins, Densities, quantiles
from suffice.analysis.rows.batches import Batch
from suffice.analysis.rows.grouping import ALL_ROWS, Grouping, factors_named, small_factors
from suffice.analysis.rows.reading import Reader
from suffice.analysis.rows.sources import open_rows
from suffice.errors import ModelError, SufficeError, counted, listing, suggestion
from suffice.expr.arrays import Array
from suffice.model.model import Observation
from suffice.model.sites import Variable
from suffice.model.values import by_label
from suffice.results.views import check_prob

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from suffice.api.fit import Fit

type Names = str | Sequence[str] | None
type Truth = Mapping[str, Any] | None

_MOST_GROUPS, _MOST_CURVES = 24, 10
_REPLICATES = 40
_SCORED = 2_000  # Rows at every draw, for the calibration of a fit's own.


def require_matplotlib() -> None:
    if find_spec("matplotlib") is None:
        raise SufficeError(
            'plots need Matplotlib. Install suffice with its plot extra, or run "pip install '
            'matplotlib".'
        )


def _largest(sample: Replicates, grouping: Grouping, count: int) -> tuple[dict[str, Array], str]:
    """The sample's rows in each of the largest groups, which keep their order, and a footnote."""
    members = grouping.members(sample.batch)
    kept = sorted(members, key=lambda name: -sample.weights[members[name]].sum())[:count]
    left = max(len(grouping), len(members)) - len(kept)
    note = f"Not drawn: {counted(left, 'smaller group')} of {grouping.term}." if left else ""
    return {name: rows for name, rows in members.items() if name in kept}, note


def data_figure(sample: Replicates, observed: Observation, grouping: Grouping) -> Figure:
    members, note = _largest(
        sample, grouping, _MOST_CURVES if is_censored(observed) else _MOST_GROUPS
    )
    if is_censored(observed):
        curves = zip(members, survival(sample, observed, list(members.values())), strict=True)
        named = {name or ALL_ROWS: curve for name, curve in curves}
        return footnote(of_rows.survival(observed.name, named), note)
    y = sample.responses(observed)
    bins, groups = Bins.of(sample, observed, y), {}
    for label, rows in members.items():
        own, weights = y[:, rows], sample.weights[rows]
        groups[label] = bins.count(own, weights), quantiles(own, weights, INTERVAL)
    return footnote(of_rows.data(observed.name, bins, groups), note)


def rootogram_figure(sample: Replicates, observed: Observation) -> Figure:
    bins = Bins.of(sample, observed, y := sample.responses(observed))
    seen, expected = (bins.count(v, sample.weights) for v in (y, sample.simulated(observed)))
    return of_rows.rootogram(observed.name, bins, seen, expected)


def density_figure(sample: Replicates, observed: Observation) -> Figure:
    found = Densities.of(sample, observed, _REPLICATES)
    return footnote(of_rows.density(observed.name, found), found.note)


def calibrated(
    reader: Reader, response: str | None, per: str | None = None, bins: int = 10, prob: float = 0.95
) -> Validation:
    observed = responses.observation(reader.model, response)
    size = _SCORED if reader.fitted else None
    (result,), _ = validate_together([reader], observed.name, per, bins, prob, size)
    if not len(result.calibration):
        raise ModelError(
            f"these rows of {observed.name} have no mean, or hide their values otherwise than by "
            "censoring on the right, so they have no calibration. Use plot.data()."
        )
    return result


def _on_own_rows(figure: Figure, fit: Fit) -> Figure:
    note = (
        "These are the rows that were fitted. Where groups have few rows, their effects have seen "
        "these responses, which makes the points too steep even if the model is right."
    )
    return footnote(figure, note if fit.origin.parameters.fields or fit.on_demand else "")


def own_calibration_figure(reader: Reader, response: str | None) -> Figure:
    return _on_own_rows(of_rows.calibration(calibrated(reader, response)), reader.fit)


def effect_figure(effect: Effect, sample: Batch | None) -> Figure:
    curves = effect.curves(sample)
    note = f"At {curves.conditions}." if curves.conditions else ""
    return footnote(of_effects.effect(curves, effect.question.prob), note)


def known_values(fit: Fit, truth: Truth) -> dict[str, float]:
    if truth is None:
        return {}
    variables = fit.on_demand.variables if fit.on_demand else ()
    return by_label([*fit.run.labels, *(x for v in variables for x in v.labels)], truth)


class Plots:
    """`terms` are names of terms, or labels. `truth` gives known values by label, to be marked."""

    def __init__(self, fit: Fit) -> None:
        require_matplotlib()
        self._fit = fit

    def _chosen(
        self, terms: Names, most: int, each: int, among: Container[str] | None = None
    ) -> dict[str, tuple[str, Array]]:
        """Each label's term, and its chains × draws. By default, a few of each shared term."""
        run, source = self._fit.run, self._fit.on_demand
        every = [(term, k) for term in run.terms for k in range(term.span.start, term.span.stop)]
        every = [(term, k) for term, k in every if among is None or run.labels[k] in among]
        shared = [pair for pair in every if not pair[0].per_level] or every
        # The first of every term comes before the second of any, so that no sd is crowded out.
        few = sorted(shared, key=lambda pair: pair[1] - pair[0].span.start)[:most]
        few = [(term, k) for term, k in few if k < term.span.start + each]
        held = sorted(few, key=lambda pair: pair[1]) if terms is None else []
        undrawn: list[tuple[Variable, int]] = []
        for name in dict.fromkeys([terms] if isinstance(terms, str) else terms or ()):
            found = [(t, k) for t, k in every if name in (t.name, run.labels[k])]
            levels = [
                (variable, k)
                for variable in (source.variables if source else ())
                if name.startswith(variable.name)
                for k, label in enumerate(variable.labels)
                if name in (variable.name, label)
            ]
            if not (found or levels):
                hint = suggestion(name, [*(t.name for t in run.terms), *run.on_demand], "terms")
                raise ModelError(f'the fit has no term "{name}". {hint}')
            held, undrawn = held + found, undrawn + levels
        if not 0 < (count := len(held) + len(undrawn)) <= 4 * most:
            raise ModelError(
                f"this plot holds from 1 to {4 * most} parameters, not {count:,}. "
                "Name the labels that you want."
            )
        chosen = {run.labels[k]: (term.name, run.values[:, :, k]) for term, k in held}
        for variable, k in undrawn:
            assert source is not None
            drawn = source.draws(variable.node, np.array([k])).reshape(run.values.shape[:2])
            chosen[variable.labels[k]] = variable.name, drawn
        return chosen

    def _omitted(self, figure: Figure, terms: Names, shown: Iterable[str]) -> Figure:
        """With a footnote that names whatever the default choice leaves out."""
        run, source, drawn, parts = self._fit.run, self._fit.on_demand, set(shown), []
        for term in run.terms:
            labels = run.labels[term.span]
            if left := sum(label not in drawn for label in labels):
                share = "all " if left == len(labels) else f"{left:,} of "
                parts.append(f"{term.name} ({share}{len(labels):,})" if labels[1:] else labels[0])
        parts += [f"{v.name} (all {v.size:,})" for v in (source.variables if source else ())]
        note = f"Not drawn: {listing(parts, 12)}. To see one, name it in terms=."
        return footnote(figure, note if parts and terms is None else "")

    def _stacked(self, terms: Names, most: int, each: int) -> tuple[list[str], Array]:
        chosen = self._chosen(terms, most, each)
        return list(chosen), np.stack([draws for _, draws in chosen.values()], axis=2)

    def posterior(self, terms: Names = None, truth: Truth = None) -> Figure:
        """A panel for each term, with a histogram and intervals for each of its levels."""
        panels = dict[str, dict[str, Any]]()
        for label, (name, draws) in (chosen := self._chosen(terms, 24, 6)).items():
            panels.setdefault(name, {})[label] = draws.ravel()
        return self._omitted(
            of_parameters.posterior(panels, known_values(self._fit, truth)), terms, chosen
        )

    def prior(self, terms: Names = None, truth: Truth = None, data: Any = None) -> Figure:
        """Each parameter's posterior beside its prior, if that depends on no other parameter."""
        labels = self._fit.run.labels if terms is None else list(self._chosen(terms, 12, 2))
        found = Priors(Reader.of_fitted(self._fit, data)).marginals(labels)
        if not found or (terms is not None and len(found) < len(labels)):
            raise ModelError(
                f"{listing([x for x in labels if x not in found], 4)} cannot be drawn beside a "
                "prior: it is shared with other parameters, or depends on them. Name an sd or a "
                "coefficient, or fit with prior_only=True to see what the priors imply."
            )
        chosen = labels if terms is not None else list(self._chosen(None, 9, 2, found))
        figure = of_parameters.prior({x: found[x] for x in chosen}, known_values(self._fit, truth))
        return self._omitted(figure, terms, chosen)

    def forest(self, terms: Names = None, truth: Truth = None, prob: float = 0.95) -> Figure:
        check_prob(prob)
        labels, values = self._stacked(terms, 60, 60)
        figure = of_parameters.forest(labels, values, known_values(self._fit, truth), prob)
        return self._omitted(figure, terms, labels)

    def trace(self, terms: Names = None) -> Figure:
        if not (run := self._fit.run).settings.has_chains:
            raise ModelError(f"{run.settings.method} runs no chains to trace. Use posterior().")
        labels, values = self._stacked(terms, 10, 4)
        figure = of_parameters.trace(labels, values, run.stats.get("diverging"))
        return self._omitted(figure, terms, labels)

    def losses(self) -> Figure:
        if self._fit.losses is None:
            raise ModelError('only a fit with method="svi" has losses. For NUTS, use trace().')
        return of_parameters.losses(self._fit.losses)

    def data(self, by: Names = None, data: Any = None, *, response: str | None = None) -> Figure:
        """The response in each group: by default, at each level of the model's first factor.

        A censored response is drawn as Kaplan-Meier curves, beside those that the model expects.
        """
        reader = Reader.of_fitted(self._fit, data)
        grouping = Grouping(small_factors(reader)[:1] if by is None else factors_named(reader, by))
        observed = responses.one_column(reader.model, response)
        sample = sample_rows(reader, [observed], [grouping], self._fit.run.settings.seed)
        return data_figure(sample, observed, grouping)

    def _beside_replicates(
        self, draw: Callable[[Replicates, Observation], Figure], data: Any, response: str | None
    ) -> Figure:
        reader = Reader.of_fitted(self._fit, data)
        observed = responses.one_column(reader.model, response)
        if is_censored(observed):
            return self.data(data=data, response=response)
        if is_binary(observed):
            return own_calibration_figure(reader, response)
        seed = self._fit.run.settings.seed
        return draw(sample_rows(reader, [observed], [Grouping(())], seed), observed)

    def rootogram(self, data: Any = None, *, response: str | None = None) -> Figure:
        """How often each value occurs, hung from how often the model expects it.

        A censored response gets the curves of `data` instead, and a binary one its `calibration`.
        """
        return self._beside_replicates(rootogram_figure, data, response)

    def density(self, data: Any = None, *, response: str | None = None) -> Figure:
        """The response's density, over those of some of the model's replicates of it.

        A censored response gets the curves of `data` instead, and a binary one its `calibration`.
        """
        return self._beside_replicates(density_figure, data, response)

    def _validated(
        self, draw: Callable[[Validation], Figure], data: Any, response: str | None
    ) -> Figure:
        if data is None:
            return _on_own_rows(draw(calibrated(Reader.of_fitted(self._fit), response)), self._fit)
        if not isinstance(data, Validation):
            data = calibrated(Reader(self._fit, open_rows([self._fit], data), False), response)
        if not len(data.calibration):
            raise ModelError(f"this validation of {data.response} has no calibration to draw.")
        return draw(data)

    def calibration(self, data: Any = None, *, response: str | None = None) -> Figure:
        """Observed against expected, in bins of the predictions.

        `data` is any table, or a result of `Fit.validate`. By default, it is the rows fitted.
        """
        return self._validated(of_rows.calibration, data, response)

    def lift(self, data: Any = None, *, response: str | None = None) -> Figure:
        """The same bins in order, beside the Lorenz curve. `data` is as for `calibration`."""
        return self._validated(of_rows.lift, data, response)

    def effect(
        self,
        column: str | Sequence[str],
        by: str | None = None,
        data: Any = None,
        *,
        at: Mapping[str, Any] | None = None,
        per: str | None = None,
        dpar: str | None = None,
        response: str | None = None,
        prob: float = 0.95,
    ) -> Figure:
        """The average response with a column set to each of its values in every row.

        Args:
            column: Or two. They make a surface, or a line for each level if one has few.
            by: A column whose groups of rows, as observed, each get a line.
            at: Values that other columns are set to in every row.
            per: A column whose total divides the response's, to give a rate.
            dpar: One of the family's parameters, such as ``"sigma"``, in place of the response.
        """
        reader = Reader.of_fitted(self._fit, data)
        effect = Effect(Question(reader, by, None, per, response, prob, dpar=dpar), column, at)
        return effect_figure(effect, sample_for([effect]))
