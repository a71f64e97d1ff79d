"""The binder: from a model's sites and its cells to a density over unconstrained parameters."""

import math
from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from suffice.collapsing.layout import Layout
from suffice.collapsing.likelihood import log_likelihood
from suffice.errors import ModelError, listing
from suffice.expr import functions as f
from suffice.expr.arrays import Array
from suffice.expr.nodes import (
    ONE,
    ROWS,
    ZERO,
    Call,
    Const,
    Expr,
    Gather,
    Param,
    Stack,
    Sum,
    params_of,
    walk,
)
from suffice.expr.products import MANY_TERMS
from suffice.expr.rewrites import substitute
from suffice.families.distribution import Distribution
from suffice.inference.posterior import Effects, Posterior, Unknown
from suffice.model.fields import Field
from suffice.model.sites import CorrelationMatrix, JointPrior, Ordered, Simplex, Site, Step

_MOST_DENSE = 300  # A longer vector is handled level by level.
_MOST_TOGETHER = 12  # Components of a field that are solved for jointly, though independent.
_MOST_UNKNOWNS = 3_000
_MOST_PRINTED = 20


def _infinite(bound: Expr) -> bool:
    return isinstance(bound, Const) and math.isinf(bound.value)


def constrain(free: Expr, low: Expr, high: Expr) -> tuple[Expr, Expr]:
    """A value between the bounds, and the log of its derivative."""
    if _infinite(low) and _infinite(high):
        return free, ZERO
    if _infinite(high):
        return low + f.exp(free), free
    if _infinite(low):
        return high - f.exp(free), free
    jacobian = f.log(high - low) - f.softplus(free) - f.softplus(-free)
    return low + (high - low) * f.sigmoid(free), jacobian


def unconstrain(value: Array, scale: Array, low: Array, high: Array) -> tuple[Array, Array]:
    """A start and a scale on the unconstrained side. A value out of bounds is moved inside."""
    margin = np.minimum(0.1 * scale, (high - low) / 2)
    value = np.where(value <= low, low + margin, np.where(value >= high, high - margin, value))
    above = np.log(np.where(np.isfinite(low), value - low, 1.0))
    below = np.log(np.where(np.isfinite(high), high - value, 1.0))
    bounded = np.isfinite(low) | np.isfinite(high)
    start = np.where(np.isfinite(low), above - below, below)
    return np.where(bounded, start, value), np.where(bounded, 1.0, scale)


def _is_plain(prior: Distribution) -> bool:
    return all(isinstance(x, Expr) and not x.varies for x in vars(prior).values())


class _Uses:
    """How the model reads its sites, which shows the vectors that are group effects."""

    def __init__(self, layout: Layout, sites: list[Site]) -> None:
        model = layout.model
        laws = [o.distribution for o in model.every_observation()]
        observed = [argument for law in laws for argument in law.arguments()]
        weights = [weight for mixture in model.mixtures for weight in mixture.log_weights]
        priors = [argument for site in sites for argument in site.prior.arguments()]
        self.roots = [*observed, *weights, *priors, model.score]
        self.users: dict[Expr, list[Expr]] = defaultdict(list)
        for node in walk(self.roots):
            for arg in node.args:
                self.users[arg].append(node)
        indexed = [n.value for n in walk(observed) if isinstance(n, Gather) and n.plate == ROWS]
        # The classes of a mixture need a search for modes, which group effects do not get.
        has_classes = model.mixtures or any(law.has_classes for law in laws)
        self.pooled = set(params_of(*(indexed if has_classes else self.roots)))
        self.spreads = set(params_of(*(site.prior.roughly()[1] for site in sites)))
        self.positive = {site.node for site in sites if site.low is ZERO}

    def multiplier(self, node: Param) -> Expr | None:
        """The one scale by which every use multiplies this vector, as when it is non-centred."""
        found: set[Expr] = set()
        pending: list[Expr] = [node]
        while pending:
            value = pending.pop()
            if value in self.roots:
                return None
            for user in self.users[value]:
                if isinstance(user, Gather):
                    pending.append(user)
                elif isinstance(user, Call) and user.op == "mul":
                    found.update(arg for arg in user.args if arg is not value)
                else:
                    return None
        scale = found.pop() if len(found) == 1 else ONE
        positive = scale in self.positive or (
            isinstance(scale, Call) and scale.op in ("exp", "softplus", "sqrt")
        )
        sound = positive and scale.plate is None and scale.varies and node not in params_of(scale)
        return scale if sound else None


class _Binder:
    def __init__(self, layout: Layout, prior: JointPrior) -> None:
        self.layout, self.bindings, self.prior = layout, layout.bindings, prior
        self.uses = _Uses(layout, prior.sites())
        self.unknowns: list[Unknown] = []
        self.effects: list[Effects] = []
        self.terms: list[Expr] = []  # Of the log density.
        self.values: dict[Expr, Expr] = {}  # Each of the model's parameters, by the unknowns.
        self.starts: dict[Expr, Array] = {}
        self.per_level: set[Expr] = set()
        self.owners: dict[Expr, str] = {}
        self.scalars: dict[type, list[tuple[Distribution, Expr]]] = defaultdict(list)  # Unbounded.

    def known(self, expr: Expr) -> Expr:
        return substitute(expr, self.values) if expr.varies else expr

    def at_start(self, expr: Expr, size: int) -> Array:
        return np.broadcast_to(self.bindings.evaluate(expr, self.starts), size)

    def free(self, plate: str | None, start: Array | float = 0.0) -> Param:
        node = Param(f"free #{len(self.starts) + 1}", plate)
        self.starts[node] = np.broadcast_to(start, self.bindings.sizes[plate])
        return node

    def unknown(
        self, plate: str | None, labels: list[str], start: Array, scale: Array, bounded: bool
    ) -> Param:
        node = self.free(plate, start)
        self.unknowns.append(Unknown(node, labels, start, scale, bounded))
        return node

    def add(self, step: Step) -> None:
        match step:
            case Site():
                self.site(step, bounded=not (_infinite(step.low) and _infinite(step.high)))
            case Ordered(sites):
                for site in sites:
                    self.site(site, bounded=False)
            case Simplex():
                self.simplex(step)
            case CorrelationMatrix():
                partials, values = step.by_partial_correlations()
                for site in partials:
                    self.add(site)
                self.values |= {node: self.known(value) for node, value in values.items()}
            case Field():
                self.field(step)

    def site(self, site: Site, bounded: bool) -> None:
        node, plate, size = site.node, site.node.plate, len(site.labels)
        low, high, offset = self.known(site.low), self.known(site.high), None
        if site.guess:
            start, reach = unconstrain(*site.guess, *(self.at_start(x, size) for x in (low, high)))
            free: Expr = self.unknown(plate, list(site.labels), start, reach, bounded)
        else:
            narrowed = (site.low, site.high) != site.prior.bounds()
            loc, scale = (ZERO, ONE) if narrowed else map(self.known, site.prior.roughly())
            stretch = (self.uses.multiplier(node) if plate and not site.tied else None) or ONE
            nested = (loc.varies or scale.varies or stretch.varies) and node in self.uses.pooled
            if (
                plate
                and node not in self.uses.spreads
                and (nested or site.tied or size > _MOST_DENSE)
            ):
                free = loc + (offset := self.free(plate)) / stretch
            else:
                start = np.nan_to_num(self.at_start(loc, size), nan=0, posinf=0, neginf=0)
                reach = np.nan_to_num(np.abs(self.at_start(scale, size)), nan=1, posinf=1)
                reach = np.clip(reach, 1e-100, 1.5 if bounded else np.inf)
                free = self.unknown(plate, list(site.labels), start, reach, bounded)
        self.values[node], jacobian = constrain(free, low, high)
        if site.guess and not plate and free is self.values[node] and _is_plain(site.prior):
            self.scalars[type(site.prior)].append((site.prior, free))
            return
        density = self.known(site.prior.log_density(node)) + jacobian
        if offset is None:
            self.terms.append(f.summed_over(density, plate))
            return
        exact = None if site.prior.normal_unconstrained else density - f.log(stretch)
        self.effects.append(Effects((offset,), ((scale * stretch,),), exact, site.tied))
        self.owners[node] = self.effects[-1].plate
        if size > _MOST_PRINTED or site.tied:
            self.per_level.add(node)

    def simplex(self, site: Simplex) -> None:
        """By log ratios to the last element."""
        plate, size = site.prior.plate, len(site.labels) - 1
        own = self.bindings.plate("ratios", size)
        free = self.unknown(own, list(site.labels[:-1]), np.zeros(size), np.ones(size), False)
        ratios = self.bindings.spread(free, np.arange(size), plate)
        logs = ratios - f.log(Sum(f.exp(ratios), plate))
        self.values[site.node] = f.exp(logs)
        self.terms.append(self.known(site.prior.log_density(site.node)) + Sum(logs, plate))

    def field(self, field: Field) -> None:
        size = self.bindings.sizes[field.plate]
        nodes = [self.free(field.plate) for _ in field.components]
        for c, node in zip(field.components, nodes, strict=True):
            run = self.bindings.spread(node, c.run * size + np.arange(size), c.node.plate)
            self.values[c.node] = self.values.get(c.node, ZERO) + run
            self.per_level.add(c.node)
            self.owners[c.node] = field.plate
        if field.df is None and len(nodes) > _MOST_TOGETHER:
            pairs = zip(nodes, field.components, strict=True)
            self.effects += [Effects((node,), ((c.sd,),)) for node, c in pairs]
        else:
            exact = field.df and field.log_density(nodes)
            self.effects.append(Effects(tuple(nodes), field.factor, exact))

    def _side_by_side(self, scalars: list[tuple[Distribution, Expr]]) -> Expr:
        """Many scalars under priors of one family share a loop."""
        if len(scalars) < MANY_TERMS:
            return f.add_all(prior.log_density(node) for prior, node in scalars)
        plate = self.bindings.plate("scalars", len(scalars))
        priors, nodes = zip(*scalars, strict=True)
        columns = zip(*(self.bindings.evaluate_all(p.arguments()) for p in priors), strict=True)
        law = type(priors[0])(*(self.bindings.data(np.concatenate(own), plate) for own in columns))
        return Sum(law.log_density(Stack(nodes, plate)), plate)

    def posterior(self) -> Posterior:
        layout, model, known = self.layout, self.layout.model, self.known
        # A multiplier may be sampled after the vector that it scales.
        for node, value in (self.values | self.prior.definitions()).items():
            self.values[node] = known(value)
            read = params_of(value) if node in self.prior.derived else []
            if read and all(x in self.per_level and x.plate == node.plate for x in read):
                self.per_level.add(node)
        effects = [
            Effects(
                e.nodes,
                [list(map(known, row)) for row in e.factor],
                e.log_prior and known(e.log_prior),
                e.tied,
            )
            for e in self.effects
        ]
        notes = dict.fromkeys([*model.notes, *layout.cells.notes])
        return Posterior(
            self.bindings,
            ZERO,
            known(
                model.score
                + f.add_all([*self.terms, *map(self._side_by_side, self.scalars.values())])
            ),
            self.values,
            tuple(self.unknowns),
            tuple(effects),
            self.prior.parameters.variables,
            self.per_level,
            self.prior.described,
            (*notes, *layout.codes.notes, *self.prior.notes),
            self.prior.unimodal,
            self.owners,
        )


def joint_prior(layout: Layout) -> JointPrior:
    """Of a model that is to be sampled."""
    prior = layout.prior
    if not prior.steps:
        raise ModelError("there is nothing to estimate: no sample step, or only constant priors.")
    if layout.model.prior_only and (flat := prior.improper()):
        raise ModelError(f"prior_only needs proper priors, and that of {listing(flat)} is flat.")
    return prior


def bind(layout: Layout, scored: bool = True) -> Posterior:
    """Unless `scored`, it has no likelihood, since a surrogate will bring its own."""
    binder = _Binder(layout, joint_prior(layout))
    for step in binder.prior.steps:
        binder.add(step)
    if (count := sum(len(unknown.labels) for unknown in binder.unknowns)) > _MOST_UNKNOWNS:
        raise ModelError(
            f"{count:,} of the parameters are scales of other parameters, or in short vectors; "
            f"the limit is {_MOST_UNKNOWNS:,}. Let a plate share one scale."
        )
    return scored_by(layout, binder.posterior()) if scored else binder.posterior()


def scored_by(layout: Layout, posterior: Posterior) -> Posterior:
    """With the likelihood of the cells."""
    if layout.model.prior_only:
        return posterior
    return replace(posterior, log_likelihood=substitute(log_likelihood(layout), posterior.natural))


def bind_given(layout: Layout, nodes: Collection[Expr]) -> Posterior:
    """The posterior of some vectors of effects, given all the other variables."""
    binder = _Binder(layout, replace(prior := joint_prior(layout), derived={}))
    for step in prior.steps:
        if (isinstance(step, Site) and step.node in nodes) or (
            isinstance(step, Field) and step.components[0].node in nodes
        ):
            binder.add(step)
    return scored_by(layout, binder.posterior())
