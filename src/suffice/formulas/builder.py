"""Gather the parts of a Model while its formulas are read. Factors are coded as R codes them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from itertools import product

from suffice.errors import ModelError
from suffice.expr import functions as f
from suffice.expr.nodes import ONE, Call, Expr, Param, columns_of, walk
from suffice.expr.rewrites import bare
from suffice.families.registry import Argument
from suffice.formulas.algebra import Expander, Terms
from suffice.formulas.matrices import Labelled
from suffice.formulas.priors.defaults import Side
from suffice.formulas.priors.lowering import Term
from suffice.formulas.variables import Covariate, defined, read_factor, read_variable
from suffice.language.syntax import Node
from suffice.language.values import Scope
from suffice.model.model import RowCheck
from suffice.model.plates import Axis, Factor, Plate
from suffice.model.predictors import Block, Parameter

INTERCEPT = "Intercept"

# A term's variables, each with whether it is a contrast.
type Coded = Sequence[tuple[Covariate, bool]]


@dataclass
class Builder:
    scope: Scope
    others: Sequence[str]  # The columns that a dot stands for.
    center: bool
    matrices: Mapping[str, Labelled] = field(default_factory=dict)  # From data2.
    response: str = ""  # The one whose formula is being read, if there are several.
    parameters: dict[str, Parameter] = field(default_factory=dict)
    plates: dict[str, Plate] = field(default_factory=dict)
    missing: dict[str, Expr] = field(default_factory=dict)
    checks: list[RowCheck] = field(default_factory=list)
    terms: list[Term] = field(default_factory=list)
    keys: list[str] = field(default_factory=list)  # That may take a prior, beside the parameters.

    @property
    def known_keys(self) -> list[str]:
        return [*(parameter.name for parameter in self.parameters.values()), *self.keys]

    def side(self, argument: Argument, link: str, category: str | None = None) -> Side:
        return Side(argument, link, category, self.response)

    def require(self, value: Expr, when: Expr = ONE) -> None:
        """Drop the rows where the value is missing because a column is."""
        seeing = [n for n in walk([value]) if isinstance(n, Call) and n.op in _SEE_MISSING]
        seen = set(columns_of(*seeing))
        for column in columns_of(value):
            absent = f.missing(column) & (f.missing(value) if column in seen else ONE) & when
            self.missing[column.name] = self.missing.get(column.name, absent) | absent

    def number(self, node: Node) -> Expr:
        value = self.scope.number(node)
        self.require(value)
        self.checks.append(defined(value))
        return value

    def use(self, variable: Covariate) -> Covariate:
        self.require(variable.source)
        self.checks += variable.checks
        return variable

    def factor(self, node: Node) -> Factor:
        """Whatever the type of its values."""
        factor = self.use(read_factor(self.scope, node)).factor
        assert factor is not None
        return factor

    def parameter(
        self,
        name: str,
        plate: Plate | None = None,
        before: Sequence[str] = (),
        after: Sequence[str] = (),
    ) -> Parameter:
        key = name + "".join(f"[{part}]" for part in (*before, *after))
        if key in self.parameters and plate and "|" in name:
            raise ModelError(
                f'two group terms both hold "{key}". Drop one. A slope brings an intercept with '
                "it, unless it is written (0 + x | g)."
            )
        if key in self.parameters:
            raise ModelError(
                f'two parameters would both be called "{key}". If a term is repeated, drop one; '
                f"if a column has that name, write it inside I(), as in I({name})."
            )
        node = Param(key, plate.name if plate else None)
        parameter = self.parameters[key] = Parameter(node, name, tuple(before), tuple(after))
        return parameter

    def plate(self, axes: Sequence[Axis]) -> Plate:
        for plate in self.plates.values():
            if plate.axes == tuple(axes):
                return plate
        plate = Plate(f"levels {len(self.plates)}", tuple(axes))
        return self.plates.setdefault(plate.name, plate)

    def coded(self, expansion: Expander, terms: Terms) -> list[tuple[str, Coded]]:
        ordered = expansion.ordered(terms)
        intercept = terms.intercept is not False
        if not intercept and INTERCEPT not in self.scope.schema:  # brms's `0 + Intercept`.
            rest = [p for p in ordered if [expansion.variables[k].label for k in p] != [INTERCEPT]]
            intercept, ordered = len(rest) < len(ordered), rest
        for call in (expansion.variables[key] for keys in ordered for key in keys):
            if call.calls(*SPECIAL_TERMS):
                raise call.error(f"{call.value}() must be a term of its own, outside any other.")
        variables = {
            key: self.use(read_variable(self.scope, expansion.variables[key]))
            for key in dict.fromkeys(key for keys in ordered for key in keys)
        }
        coded: list[tuple[str, Coded]] = [(INTERCEPT, [])] if intercept else []
        for i, keys in enumerate(ordered):
            parts = []
            for key in keys:
                # A factor is a contrast if the rest of its term is inside an earlier term.
                margin = set(keys) - {key}
                contrast = not margin or any(margin <= set(other) for other in ordered[:i])
                if contrast and variables[key].factor and not intercept:
                    contrast, intercept = False, True  # Its levels stand in for the intercept.
                parts.append((variables[key], contrast))
            coded.append((":".join(variables[key].name for key in keys), parts))
        return coded

    def blocks(
        self, name: str, coded: Coded, side: Side, grouping: Axis | None = None
    ) -> list[Block]:
        """One for each product of the numeric columns, on the plate of the factors."""
        numeric = [v for v, contrast in coded if v.columns and (contrast or not v.factor)]
        axes = [
            Axis((v.factor,), contrast) for v, contrast in coded if v.factor and v not in numeric
        ]
        if grouping:
            axes.append(grouping)
        plate, blocks = self.plate(axes) if axes else None, []
        for chosen in product(*(range(len(v.columns)) for v in numeric)):
            picks = list(zip(numeric, chosen, strict=True))
            value = bare(reduce(Expr.__mul__, (v.columns[i] for v, i in picks), ONE))
            # A basis is still a stand-in when the rows are checked, and is finite where they are.
            if len(picks) > 1:
                sources = (v.source if v.basis else v.columns[i] for v, i in picks)
                self.checks.append(defined(reduce(Expr.__mul__, sources)))
            before = [str(i) for v, i in picks if v.basis]
            indicator = all(v.factor for v in numeric)
            parameter = self.parameter(side.prefixed(name), plate, before, side.after)
            blocks.append(Block(parameter, value, plate, indicator, grouped=bool(grouping)))
        return blocks


_SEE_MISSING = ("missing", "coalesce")

# By the function that names it, a kind of term that stands alone. Each file in terms/ adds its own.
SPECIAL_TERMS: dict[str, Callable[[Builder, Side, Node], list[Block]]] = {}
# The same for what may stand after a bar, as in (1 | ar1(t)). None leaves a plain grouping.
SPECIAL_GROUPINGS: dict[str, Callable[[Builder, Side, Node], list[Block] | None]] = {}
