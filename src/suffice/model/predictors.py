"""A linear predictor, as a sum of blocks."""

from dataclasses import dataclass

from suffice.expr import functions as f
from suffice.expr.nodes import ONE, Expr, Gather, Param
from suffice.model.plates import Plate


@dataclass(frozen=True, slots=True)
class Parameter:
    """Its elements are labelled name[before, the plate's levels, after], or name if none."""

    node: Param
    name: str
    before: tuple[str, ...] = ()
    after: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Curve:
    """A function of some numbers, whose blocks mean something only together."""

    name: str
    variables: tuple[Expr, ...]
    ranges: tuple[tuple[float, float], ...]
    by: Expr = ONE  # A number that multiplies it.


@dataclass(frozen=True, slots=True)
class Block:
    """A coefficient for each level of a plate, or just one, times a number from each row."""

    parameter: Parameter
    numeric: Expr = ONE
    plate: Plate | None = None
    indicator: bool = True  # The numeric part is only ever 0 or 1.
    level: bool = False  # It is the intercept, or the levels that stand in for one.
    grouped: bool = False  # The levels of the plate's last axis come from a population.
    curve: Curve | None = None
    index: Expr | None = None  # A place in the parameter that the row gives, as a time does.

    @property
    def value(self) -> Expr:
        node = self.parameter.node
        if self.index is not None:
            return Gather(node, self.index) * self.numeric
        return (self.plate.pick(node) if self.plate else node) * self.numeric


@dataclass(frozen=True, slots=True)
class Predictor:
    """Of one of a family's arguments or, if that has one for each category, of one of those."""

    name: str
    link: str
    blocks: tuple[Block, ...]
    offset: Expr
    category: str | None = None
    form: Expr | None = None  # A function of other predictors, in place of any blocks.

    @property
    def value(self) -> Expr:
        if self.form is not None:
            return self.form
        fixed = f.add_all(block.value for block in self.blocks if not block.grouped)
        return fixed + f.add_all(b.value for b in self.blocks if b.grouped) + self.offset
