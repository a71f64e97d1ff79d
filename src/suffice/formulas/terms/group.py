"""Group effects: (x | g), (x || g), (x |id| g) and (x | gr(g, dist = "student"))."""

from dataclasses import dataclass, field, replace
from itertools import product

from suffice.errors import ModelError
from suffice.families.domains import POSITIVE
from suffice.families.student import NU
from suffice.formulas.algebra import Expander, key_of
from suffice.formulas.builder import Builder
from suffice.formulas.priors.defaults import Defaults, Side, sd_prior
from suffice.formulas.priors.lowering import Lowering
from suffice.formulas.terms.membership import Memberships
from suffice.language.syntax import Node
from suffice.model.fields import Component, Field
from suffice.model.plates import Axis, Plate
from suffice.model.predictors import Block
from suffice.model.sites import Variable

MAX_CORRELATED = 12
MAX_EFFECTS_PER_LEVEL = 40


@dataclass(frozen=True, slots=True)
class _Population:
    """Terms with the same `id` share one, whichever formulas they stand in."""

    grouping: str
    id: str | None
    correlated: bool
    student: bool


def _population(builder: Builder, bar: Node) -> tuple[Node, Node, _Population]:
    (left, right), correlated, given = bar.children, bar.value == "|", {}
    if right.calls("gr"):
        given = right.arguments("x", "cor", "id", "dist")
        right = given["x"]
    elif right.calls("mm"):
        given = right.keywords
    correlated &= builder.scope.flag(given.get("cor"), True)
    if left.kind == "binary" and left.value == "|":
        if "id" in given:
            raise given["id"].error("this term has an id between its bars already. Keep one.")
        left, given["id"] = left.children
    if "id" in given and given["id"].children:
        raise given["id"].error("between the bars comes a short name, as in (1 |p| g).")
    if "dist" in given and given["dist"].value not in ("gaussian", "student"):
        raise given["dist"].error('dist must be "gaussian" or "student".')
    student = "dist" in given and given["dist"].value == "student"
    shared = given["id"].value if "id" in given else None
    return left, right, _Population(key_of(right), shared, correlated, student)


def group_effects(builder: Builder, side: Side, bar: Node) -> list[Block]:
    left, right, population = _population(builder, bar)
    effects, nesting = Expander(), Expander()
    terms, groupings = effects.expand(left), nesting.expand(right)
    if groupings.intercept is not None or groupings.offsets or groupings.bars:
        raise right.error("after the bar come grouping columns: g, a:b or a/b.")
    if terms.offsets or terms.bars or not (coded := builder.coded(effects, terms)):
        raise left.error("before the bar come the effects that vary, such as 1 or 1 + x.")
    if any(v.factor and v.factor.summed for _, parts in coded for v, _ in parts):
        raise left.error(
            "sum contrasts cannot vary by group. Give each level its own, (0 + f | g)."
        )
    earlier = [t for t in builder.terms if isinstance(t, GroupEffects) and population.id]
    earlier = [term for term in earlier if term.population.id == population.id]
    if any(term.population != population for term in earlier):
        raise bar.error(f'terms that share "{population.id}" must be the same after the last bar.')
    blocks = []
    for keys in nesting.ordered(groupings):
        nodes, several = [nesting.variables[key] for key in keys], None
        if len(nodes) == 1 and nodes[0].calls("mm"):
            several = Memberships.read(builder, nodes[0])
            name, axis = several.name, several.axes[0]
        else:
            axis = Axis(tuple(map(builder.factor, nodes)))
            name = ":".join(factor.name for factor in axis.factors)
        plate = builder.plate([axis])
        if (term := next((t for t in earlier if t.plate == plate), None)) is None:
            term = GroupEffects(name if population.id else side.prefixed(name), plate, population)
            builder.terms.append(term)
        for effect, parts in coded:
            for block in builder.blocks(f"{effect if parts else 1}|{name}", parts, side, axis):
                own = several.blocks(builder, block) if several else [block]
                blocks += own
                term.members.append((side, effect, own[0]))
                builder.keys.append(f"{block.parameter.name}_sigma")
        builder.keys += [f"{term.name}_cor", f"{term.name}_df", "sd", "cor", "df"]
    builder.keys += map(side.prefixed, ("sd", "cor", "df"))
    return blocks


@dataclass(frozen=True, eq=False)
class GroupEffects:
    name: str
    plate: Plate
    population: _Population
    members: list[tuple[Side, str, Block]] = field(default_factory=list)  # With each effect's name.

    def _components(self, lowering: Lowering) -> list[tuple[Component, str]]:
        """Each with the name that it has among the correlations."""
        found, levels = [], lowering.levels
        for side, effect, block in self.members:
            parameter = block.parameter
            assert block.plate is not None
            lowering.variables.append(levels.variable(parameter))
            for run, at in enumerate(product(*levels.coordinates(block.plate)[:-1])):
                name, own = effect, (*parameter.before, *at)
                index = ", ".join((*own, *side.after))
                if self.population.id:
                    name, own = side.prefixed(effect), (*own, *side.after)
                if own:
                    name += f"[{', '.join(own)}]"
                sd = lowering.param(f"sd_{self.name}_{name}")
                variable = Variable(sd, f"{parameter.name}_sigma", [index] if index else None)
                classes = lowering.stated.classes(side.prefixed("sd"), "sd")
                keys = [variable.name, parameter.name, *classes]
                lowering.declare(variable, lowering.symbols[sd], keys, POSITIVE)
                found.append((Component(parameter.node, run, sd), name))
            lowering.symbols[parameter.node] = (
                f"r_{self.name}_{side.prefixed(effect) if self.population.id else effect}"
            )
        return found

    def declare(self, lowering: Lowering) -> None:
        components, names = zip(*self._components(lowering), strict=True)
        correlated, df = self.population.correlated, None
        if len(names) > (MAX_CORRELATED if correlated else MAX_EFFECTS_PER_LEVEL):
            raise ModelError(
                f"{len(names)} effects vary by {self.name}; the limit is {MAX_CORRELATED} with | "
                f"and {MAX_EFFECTS_PER_LEVEL} with ||. For a factor f, write (1 | g) + (1 | g:f)."
            )
        after = () if self.population.id else self.members[0][0].after
        rows = [
            [
                Variable(lowering.param("cor"), f"{self.name}_cor", [", ".join((a, b, *after))])
                for a in names[:k]
            ]
            for k, b in enumerate(names if correlated and len(names) > 1 else ())
        ]
        lowering.variables += [variable for row in rows for variable in row]
        if self.population.student:
            variable = Variable(df := lowering.param("df"), f"{self.name}_df", after or None)
            if any(v.labels == variable.labels for v in lowering.variables if not v.node.plate):
                raise ModelError(
                    f"two Student terms would both have {variable.name}. Join them in one, as in "
                    '(1 + x || gr(g, dist = "student")).'
                )
            keys = [
                variable.name,
                *lowering.stated.classes(self.members[0][0].prefixed("df"), "df"),
            ]
            lowering.declare(variable, f"df_{self.name}", keys, NU.domain)
        correlations = tuple(tuple(variable.node for variable in row) for row in rows)
        lowering.fields[self] = Field(self.name, self.plate.name, components, correlations, df)

    def complete(self, lowering: Lowering, defaults: Defaults) -> None:
        own = lowering.fields[self]
        for side, _, block in self.members:
            unit = defaults.of(side).scale(side).s
            if not block.indicator:
                unit /= defaults.of(side).spread(block.numeric, block.parameter.name)
            for sd in (c.sd for c in own.components if c.node is block.parameter.node):
                lowering.steps += lowering.sites(sd, [sd_prior(unit)], unit / 2, unit)
        if own.correlations:
            classes = lowering.stated.classes(self.members[0][0].prefixed("cor"), "cor")
            lowering.correlate(self.name, own.correlations, f"{self.name}_cor", *classes)
        if own.df:
            rough = defaults.rough(NU)
            lowering.steps += lowering.sites(own.df, [defaults.scalar(NU)], rough, rough)
        informed = defaults.is_well_informed(self.plate.position)
        lowering.steps.append(replace(own, well_informed=informed))
