"""The priors that stand on no other parameter, with the fit's draws of what each is a prior on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from suffice.analysis.rows.reading import OtherRows, Reader
from suffice.collapsing.cells import Cells
from suffice.collapsing.layout import Layout
from suffice.expr import functions as f
from suffice.expr.arrays import Array
from suffice.expr.nodes import Expr, params_of
from suffice.expr.rewrites import transform
from suffice.families.distribution import Values
from suffice.model.fields import correlation_root
from suffice.model.sites import CorrelationMatrix, Simplex, Site
from suffice.scanning.reduction import Planner, collapse, lay_over


def _layout(reader: Reader) -> Layout:
    """Default priors take their scales from the cells, which a loaded fit must make again."""
    fit = reader.fit
    if fit.layout is not None:
        return fit.layout
    if isinstance(fit.cells, Cells):
        return lay_over(Planner(fit.model, fit.cells.schema), fit.cells).layout
    for _ in reader.scan([]):
        pass
    strategy: Any = fit.cells.strategy
    layout = collapse(fit.model, reader.source.engine, reader.source.where_text, strategy).layout
    if layout.cells.rows != fit.cells.rows:
        raise OtherRows("it has other rows", reader.given)
    return layout


@dataclass(frozen=True, slots=True)
class Marginal:
    """One element of a site."""

    priors: "Priors"
    site: Site
    place: int
    draws: Array
    is_shifted: bool  # The prior is not on the label's own value, as with a centred intercept.

    def _value(self, expr: Expr) -> float:
        values = self.priors.bindings.evaluate(expr)
        return float(values[min(self.place, len(values) - 1)])

    def log_density(self, points: Array) -> Array:
        site = self.site
        everywhere = np.repeat(points[:, None], len(site.labels), axis=1)
        logs = self.priors.bindings.evaluate(
            site.prior.log_density(site.node), {site.node: everywhere}
        )
        low, high = (end if x.varies else self._value(x) for x, end in self._bounds)
        inside = (low <= points) & (points <= high)
        return np.where(inside, np.broadcast_to(logs, everywhere.shape)[:, self.place], -np.inf)

    @property
    def _bounds(self) -> list[tuple[Expr, float]]:
        return [(self.site.low, -np.inf), (self.site.high, np.inf)]

    def sample(self, count: int) -> Array:
        """Up to so many draws from the prior. A flat one has none."""
        if self.site.is_flat:
            return np.zeros(0)
        values = Values(lambda expr: np.full(count, self._value(expr)))
        drawn = self.site.prior.draw(np.random.default_rng(0), values)
        return np.asarray(drawn[np.isfinite(self.log_density(drawn))])


class Priors:
    def __init__(self, reader: Reader) -> None:
        layout = _layout(reader)
        self._prior, self.bindings, self._draws = layout.prior, layout.bindings, reader.draws
        variables = self._prior.parameters.variables
        self._columns = reader.fit.run.columns(variables)
        held = [v for v in variables if v.node in self._columns]
        self._names = {label: v.name for v in held for label in v.labels}
        self._labels = {v.node: list(v.labels) for v in held}

    @cached_property
    def _known(self) -> dict[Expr, Array]:
        """The variables, and each site that a variable differs from only by the others."""
        known = {node: self._draws.values[:, span] for node, span in self._columns.items()}
        sites = {site.node: site for site in self._prior.sites()}
        derived = dict[Expr, Expr](self._prior.parameters.derived.items())
        for node, value in self._prior.derived.items():
            while any(p in derived for p in params_of(value)):
                (value,) = transform([value], derived.get)
            unknown = [sites.get(p) for p in params_of(value) if p not in known]
            own, labels = [site for site in unknown if site], self._labels.get(node, [])
            if len(own) < len(unknown) or not {x for s in own for x in s.labels} <= set(labels):
                continue
            zeros = {site.node: np.zeros(len(site.labels)) for site in own}
            gaps = known[node] - self.bindings.evaluate(value, known | zeros)
            places = {label: k for k, label in enumerate(labels)}
            found = {site.node: gaps[:, [places[x] for x in site.labels]] for site in own}
            if np.allclose(self.bindings.evaluate(value, known | found), known[node]):
                known.update(found.items())
        return known

    def _sites(self) -> list[Site]:
        return [
            site
            for site in self._prior.sites()
            if site.node in self._known and not (site.tied or params_of(*site.prior.arguments()))
        ]

    def marginals(self, labels: Sequence[str]) -> dict[str, Marginal]:
        """Of those of the labels that have a prior of their own."""
        places = {x: (site, k) for site in self._sites() for k, x in enumerate(site.labels)}
        first = {
            x: self._known[n][0, k] for n, own in self._labels.items() for k, x in enumerate(own)
        }
        found = {}
        for label in (x for x in labels if x in places):
            site, k = places[label]
            draws = self._known[site.node][:, k]
            found[label] = Marginal(self, site, k, draws, draws[0] != first[label])
        return found

    def _densities(self) -> Iterator[tuple[str, Expr]]:
        for site in self._sites():
            yield site.labels[0], site.prior.log_density(site.node)
        for step in self._prior.steps:
            if isinstance(step, Simplex):
                yield step.labels[0], step.prior.log_density(step.node)
            elif isinstance(step, CorrelationMatrix):
                diagonal = (f.log(row[-1]) for row in correlation_root(step.nodes))
                yield step.labels[-1][0], 2 * (step.eta - 1) * f.add_all(diagonal)

    def log_densities(self) -> dict[str, Array]:
        """By term, for each draw, up to a constant."""
        found: dict[str, Array] = {}
        for label, density in self._densities():
            if label in self._names and all(p in self._known for p in params_of(density)):
                logs = self.bindings.evaluate(density, self._known).sum(axis=-1)
                name = self._names[label]
                found[name] = found.get(name, np.zeros(len(self._draws))) + logs
        return found
