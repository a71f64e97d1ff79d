"""What smooths and Gaussian processes share: columns whose coefficients are shrunk towards 0."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from suffice.errors import DataError
from suffice.expr.arrays import Array
from suffice.expr.nodes import ONE, ZERO, Dot, Expr, Gather, Param, const
from suffice.expr.operations import kind_of
from suffice.expr.rewrites import bare
from suffice.families.distribution import Distribution
from suffice.families.domains import POSITIVE
from suffice.families.normal import Normal
from suffice.formulas.builder import Builder
from suffice.formulas.priors.defaults import Defaults, Side, sd_prior, slope_prior
from suffice.formulas.priors.lowering import Lowering
from suffice.formulas.priors.spelling import Prior
from suffice.formulas.variables import read_variable
from suffice.language.syntax import Node
from suffice.model.plates import Axis, Plate
from suffice.model.predictors import Block, Curve, Parameter
from suffice.model.schema import Summaries
from suffice.model.sites import Shrunk, Site, Variable

MAX_BASIS = 400  # Columns of one term, times the levels of any `by`.


@dataclass(frozen=True, slots=True)
class Hyper:
    """A positive parameter of the shrinkage. With no `prior` it is an sd of the predictor."""

    name: str
    priors_class: str
    index: str = ""
    prior: Prior | None = None
    start: float = 0.0


@dataclass(frozen=True, slots=True)
class Basis:
    """The columns' coefficients are shrunk @ u + free @ b + level * a, where u has sds of `scale`.

    `scale` takes the hyperparameters, and a function that binds a number for each element of u.
    """

    columns: Sequence[Expr]
    shrunk: Array
    free: Array
    hypers: Sequence[Hyper]
    scale: Callable[[Sequence[Expr], Callable[[Array], Expr]], Expr]
    centred: bool = True  # It averages 0, so that under a numeric `by` it needs a level.


@dataclass(frozen=True)
class Call:
    """A term such as s(x, z, k = 5): its variables, and its options by name."""

    builder: Builder
    side: Side
    node: Node
    variables: Sequence[Node]
    values: Sequence[Expr]
    options: Mapping[str, Node]

    @classmethod
    def read(cls, builder: Builder, side: Side, node: Node, most: int, *options: str) -> "Call":
        variables = node.unnamed
        if not 0 < len(variables) <= most:
            raise node.error(f"{node.value}() takes 1 to {most} variables, and options by name.")
        values = [builder.number(variable) for variable in variables]
        if any(value.plate is None for value in values) or len(set(values)) < len(values):
            raise node.error(f"each variable of {node.value}() must read a column, and differ.")
        return cls(builder, side, node, variables, values, node.options(*options))

    @property
    def name(self) -> str:
        by = f":{self.options['by'].label}" if "by" in self.options else ""
        return self.side.prefixed(
            f"{self.node.value}({', '.join(v.label for v in self.variables)}){by}"
        )

    def for_each(self, option: str) -> Sequence[Node | None]:
        """An option that is one value for all the variables, or c() of one for each."""
        if (given := self.options.get(option)) is None or not given.calls("c"):
            return [given] * len(self.variables)
        if len(given.children) != len(self.variables):
            raise given.error(f"give one {option} for all the variables, or one for each.")
        return given.children

    def choice(self, option: Node | None, choices: Sequence[str]) -> str:
        if option is not None and option.value not in choices:
            raise option.error(f"choose among {', '.join(map(repr, choices))}.")
        return choices[0] if option is None else option.value

    def fitted(self, k: int, learn: Callable[[Summaries], list[float]]) -> Array | None:
        own = replace(self.node, children=(self.variables[k],))
        name = f"{self.node.label}, along {self.variables[k].label}"
        found = self.builder.scope.fitted(own, self.values[k], learn, name)
        return None if found is None else np.array(found)

    def require_size(self, columns: int) -> None:
        if columns > MAX_BASIS:
            raise self.node.error(
                f"this has {columns:,} basis functions; the limit is {MAX_BASIS}. Lower k."
            )

    def blocks(self, basis: Basis | None, spans: Sequence[Array | None]) -> list[Block]:
        """With no basis yet, the variables stand in for it."""
        builder, side, by, plate = self.builder, self.side, ONE, None
        if "by" in self.options:
            variable = builder.use(read_variable(builder.scope, self.options["by"]))
            if variable.factor:
                plate = builder.plate([Axis((variable.factor,))])
            elif variable.basis or kind_of(by := variable.columns[0]) == "date":
                raise self.options["by"].error("by must be a factor, or one number.")
        if basis and basis.centred and by is not ONE:
            free = np.pad(basis.free, [(0, 1), (0, 1)])
            free[-1, -1] = 1
            basis = replace(
                basis,
                columns=[*basis.columns, ONE],
                shrunk=np.pad(basis.shrunk, [(0, 1), (0, 0)]),
                free=free,
            )
        ranges = tuple((float(x[0]), float(x[-1])) for x in spans if x is not None)
        curve = Curve(self.name, tuple(self.values), ranges, by)
        columns = basis.columns if basis else self.values
        parameters = [
            builder.parameter(self.name, plate, [str(k)], side.after) for k in range(len(columns))
        ]
        if basis:
            builder.terms.append(Penalised(side, curve, basis, plate, parameters))
            builder.keys += [
                f"{self.name}_{name}" for name in ("linear", *(h.name for h in basis.hypers))
            ]
            builder.keys += [
                key for h in basis.hypers for key in (h.priors_class, side.prefixed(h.priors_class))
            ]
        pairs = zip(parameters, columns, strict=True)
        return [Block(p, bare(column * by), plate, False, curve=curve) for p, column in pairs]


@dataclass(frozen=True, slots=True)
class _Level:
    hypers: list[Param]
    free: Param | None
    shrunk: Shrunk
    labels: Sequence[str]


@dataclass(frozen=True, eq=False)
class Penalised:
    """Each level of a factor `by` has its own coefficients, and its own shrinkage."""

    side: Side
    curve: Curve
    basis: Basis
    plate: Plate | None
    parameters: Sequence[Parameter]

    def declare(self, lowering: Lowering) -> None:
        basis, bindings = self.basis, lowering.bindings
        levels = [(x,) for x in lowering.levels.coordinates(self.plate)[0]] if self.plate else [()]
        size = len(basis.columns)
        if size * len(levels) > 5 * MAX_BASIS:
            raise DataError(
                f"{self.curve.name} has {size} basis functions for each of {len(levels):,} levels; "
                f"the limit is {5 * MAX_BASIS:,} in all. Lower k, or join some levels."
            )
        plate, total = bindings.plate("columns", size * len(levels)), ZERO
        lowering.terms[self] = made = [
            self._level(lowering, (*at, *self.side.after)) for at in levels
        ]
        for k, level in enumerate(made):
            for node, matrix in (level.shrunk.node, basis.shrunk), (level.free, basis.free):
                if node is not None:
                    placed = np.pad(matrix, [(k * size, (len(levels) - k - 1) * size), (0, 0)])
                    meaning = f"mix_{node.name}", "The columns' coefficients, by the basis's."
                    total += Dot(
                        bindings.data(placed, None, meaning), node, str(node.plate), plate, False
                    )
        lowering.derived[whole := lowering.param(f"columns_{self.curve.name}", plate)] = total
        for k, parameter in enumerate(self.parameters):
            places = (
                bindings.data(k + size * np.arange(len(levels)), self.plate.name)
                if self.plate
                else const(k)
            )
            lowering.derived[parameter.node] = Gather(whole, places)

    def _level(self, lowering: Lowering, at: tuple[str, ...]) -> _Level:
        basis, name, bindings = self.basis, self.curve.name, lowering.bindings

        def vector(suffix: str, size: int) -> Variable:
            node = lowering.param(f"{name}{suffix}", bindings.plate("basis", size))
            return Variable(
                node, f"{name}{suffix}", [", ".join((*at, str(k))) for k in range(size)]
            )

        hypers, free = [], None
        if count := basis.free.shape[1]:
            free = (variable := vector("_linear", count)).node
            lowering.declare(variable, f"b_{name}", [variable.name])
        for hyper in basis.hypers:
            after = (*at, hyper.index) if hyper.index else at
            classes = self.side.prefixed(hyper.priors_class), hyper.priors_class
            hypers.append(lowering.scalar(f"{name}_{hyper.name}", after, POSITIVE, *classes))
        lowering.variables.append(variable := vector("", basis.shrunk.shape[1]))
        scale = basis.scale(hypers, lambda values: bindings.data(values, variable.node.plate))
        label = f"{name}[{', '.join(at)}]" if at else name
        lowering.bases.append(shrunk := Shrunk(label, variable.node, scale, count))
        return _Level(hypers, free, shrunk, variable.labels)

    def complete(self, lowering: Lowering, defaults: Defaults) -> None:
        unit = defaults.scale(self.side).s
        if self.curve.by is not ONE:
            unit /= defaults.spread(self.curve.by, self.curve.name)
        for level in lowering.terms[self]:
            if level.free:
                priors = [slope_prior(unit)] * level.shrunk.free
                lowering.steps += lowering.sites(level.free, priors, 0.0, unit)
            for node, hyper in zip(level.hypers, self.basis.hypers, strict=True):
                start = hyper.start or unit / 2
                lowering.steps += lowering.sites(
                    node, [hyper.prior or sd_prior(unit)], start, 2 * start
                )
            prior: Distribution = Normal(ZERO, level.shrunk.scale)
            lowering.steps.append(
                Site(level.shrunk.node, level.labels, prior, *prior.bounds(), tied="by rows")
            )
