"""The value of an R expression in each row, as in I(), offset() and `where`."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from functools import reduce
from typing import Any

from suffice.errors import ColumnError, TooFewValues, suggestion
from suffice.expr import functions as f
from suffice.expr.nodes import ONE, Call, Const, Data, Expr, Text, columns_of, const, walk
from suffice.expr.operations import kind_of
from suffice.expr.text import quoted
from suffice.language.syntax import Node, parse
from suffice.language.vocabulary import unknown_function
from suffice.model.plates import as_computed
from suffice.model.schema import (
    UNKNOWN_ZONE,
    Column,
    FittedConstant,
    Learnt,
    Schema,
    Summaries,
    long_ids,
    read_column,
)
from suffice.model.zones import fixed_minutes, in_utc

_CONSTANTS = {"TRUE": 1.0, "FALSE": 0.0, "T": 1.0, "F": 0.0, "True": 1.0, "False": 0.0}
_CONSTANTS |= {"true": 1.0, "false": 0.0, "pi": math.pi, "Inf": math.inf, "NA": math.nan}
_ONE_NUMBER = {
    **{name: name for name in ("exp", "expm1", "log1p", "log2", "log10", "sqrt", "abs", "sign")},
    **{name: name for name in ("sin", "cos", "tan", "asin", "acos", "atan", "floor", "trunc")},
    **{name: name for name in ("sinh", "cosh", "tanh", "asinh", "acosh", "atanh", "lgamma")},
    "ceiling": "ceil",
    "as.integer": "trunc",
    "plogis": "sigmoid",
    "inv_logit": "sigmoid",
    "pnorm": "ndtr",
    "qnorm": "ndtri",
}
_ARITHMETIC = {"*": "mul", "/": "div", "^": "pow", "%%": "mod"}
COMPARISONS: dict[str, Callable[[Expr, Expr], Expr]] = {
    "<": Expr.__lt__,
    "<=": Expr.__le__,
    ">": Expr.__gt__,
    ">=": Expr.__ge__,
    "==": f.equal,
    "!=": lambda a, b: ~f.equal(a, b),
}
_DATE_PARTS = ("year", "month", "day", "weekday", "hour")
_KEEPING_VALUES = ("neg", "abs", "min", "max", "where", "coalesce")
_WORDS = {"text": "text", "date": "a date"}


@dataclass
class Scope:
    """The columns and learnt constants that an expression may read."""

    schema: Schema
    learnt: Learnt = field(default_factory=dict)
    unfitted: dict[Node, FittedConstant] = field(default_factory=dict)
    columns: set[str] = field(default_factory=set)
    notes: dict[str, None] = field(default_factory=dict)
    drops_missing: bool = True  # False for a `where`, which meets rows before any is dropped.
    parameters: dict[str, Expr] = field(default_factory=dict)  # Of a non-linear formula.

    def fitted(
        self,
        node: Node,
        subject: Expr,
        learn: Callable[[Summaries], Any],
        name: str | None = None,
        keeps_keys: bool = True,
        checked: bool = False,
    ) -> Any:
        """A constant from the data, or None if it is still to be worked out."""
        if subject.varies:
            raise node.error(f"{node.label} works on columns, and cannot take a parameter.")
        if (name := name or node.label) not in self.learnt:
            inner = tuple(self.unfitted[part] for part in node.walk() if part in self.unfitted)
            self.unfitted[node] = FittedConstant(name, subject, learn, keeps_keys, checked, inner)
        return self.learnt.get(name)

    def value(self, node: Node) -> Expr:
        match node.kind, node.value, node.children:
            case "number", digits, _:
                whole = digits.removesuffix("L")
                return const(int(whole) if whole.isdigit() and len(whole) < 40 else float(whole))
            case "string", text, _:
                return Text(text)
            case "name" | "quoted", name, _ if name in self.parameters:
                return self.parameters[name]
            case "name", name, _ if name in _CONSTANTS and name not in self.schema:
                return const(_CONSTANTS[name])
            case "name" | "quoted", name, _:
                self.columns.add(name)
                return read_column(self.schema, name, node.place)
            case "brackets", _, (inner,):
                return self.value(inner)
            case ("unary" | "sign", "+", (operand,)):
                return self.number(operand)
            case ("unary" | "sign", "-", (operand,)):
                x = self.number(operand)
                return const(-x.value) if isinstance(x, Const) else -x  # Long integers stay exact.
            case "unary", "!", (operand,):
                return ~self.number(operand)
            case "sum", _, terms:
                return f.add_all(map(self.value, terms))
            case "binary", sign, (left, right) if sign != "~":
                return self._binary(node, sign, left, right)
            case "call", name, _ if name in FUNCTIONS:
                return FUNCTIONS[name](self, node)
            case "call", *_:
                raise unknown_function(node, FUNCTIONS)
        raise node.error(f'"{node.label}" cannot stand here.')

    def number(self, node: Node) -> Expr:
        value = self.value(node)
        if words := _WORDS.get(kind_of(value)):
            way_out = {
                "text": f'Compare it, as in {node.label} == "a", or convert the column to numbers.',
                "date": f"Take a part, as in year({node.label}), or as.numeric({node.label}).",
            }[kind_of(value)]
            message = f"{node.label} is {words}, where a number is needed. {way_out}"
            raise ColumnError(node.place.point(message))
        return value

    def constant(self, node: Node) -> float:
        value = Scope({}).value(node) if _is_constant(node) else None
        if not isinstance(value, Const) or math.isnan(value.value):
            raise node.error(f"{node.label} must be a fixed number.")
        return value.value

    def flag(self, node: Node | None, default: bool) -> bool:
        """An option such as raw = TRUE, which may not have been given."""
        return default if node is None else bool(self.constant(node))

    def elements(self, node: Node) -> list[Expr]:
        """The fixed values of c(...), of a range such as 1:5, of seq(), or of one value."""
        match node.kind, node.value, node.children:
            case "call", "c", items:
                return [element for item in items for element in self.elements(item)]
            case "binary", ":", (first, last):
                return self._sequence(node, self.constant(first), self.constant(last), None)
            case "call", "seq", _:
                given = node.arguments("from", "to", "by", required=2)
                step = self.constant(given["by"]) if "by" in given else None
                start, end = self.constant(given["from"]), self.constant(given["to"])
                return self._sequence(node, start, end, step)
        return [Text(node.value) if node.kind == "string" else const(self.constant(node))]

    def _sequence(self, node: Node, first: float, last: float, step: float | None) -> list[Expr]:
        step = math.copysign(1, last - first) if step is None else step
        steps = (last - first) / step if step else math.inf
        if not 0 <= steps <= 10_000:
            raise node.error(f"{node.label} must reach its end, in at most 10,000 steps.")
        return [const(first + i * step) for i in range(int(steps + 1e-10) + 1)]

    def _binary(self, node: Node, sign: str, left: Node, right: Node) -> Expr:
        if sign == "%in%":
            value = self.value(left)
            options = [self.comparable(node, value, x)[1] for x in self.elements(right)]
            among = f.call("in", value, *options) if options else const(0)
            return among if self.drops_missing else among & ~f.missing(value)  # As in R.
        if sign in COMPARISONS:
            a, b = self.comparable(node, self.value(left), self.value(right))
            if sign not in ("==", "!="):
                a, b = self._ranked(node, a, b)
            return COMPARISONS[sign](a, b)
        if sign == ":":
            raise node.error('":" cannot stand inside an expression. To multiply, write *.')
        a, b = self.number(left), self.number(right)
        if sign == "%/%":
            return f.floor(a / b)
        return f.call(_ARITHMETIC.get(sign) or ("and" if "&" in sign else "or"), a, b)

    def column(self, value: Expr) -> Column | None:
        return self.schema[value.name] if isinstance(value, Data) else None

    def declared(self, value: Expr) -> tuple[str, ...] | None:
        return self.schema[value.name].levels if isinstance(value, Data) else None

    def source(self, value: Expr) -> Column | None:
        """The column whose values these are, short of any arithmetic on them."""

        def computed(node: Expr) -> bool:
            return not (isinstance(node, Call) and node.op in _KEEPING_VALUES)

        found = [node for node in walk([value], computed) if isinstance(node, Data)]
        return next((self.schema[c.name] for c in found if c.kind != "boolean"), None)

    def typed_like(self, constant: Expr, value: Expr) -> Expr:
        """A constant as the value's column would hold it: a float32's 0.2 is not a double's."""
        column = self.source(value)
        if column is None or column.kind != "real" or not isinstance(constant, Const):
            return constant
        if column.stored == "decimal" and 2**53 <= abs(constant.value) < math.inf:
            raise long_ids(columns_of(value)[0].name)
        return const(as_computed(constant.value, column))

    def alike(self, node: Node, a: Expr, b: Expr) -> tuple[Expr, Expr]:
        """Two values that can stand in for each other."""
        if any(isinstance(x, Const) and math.isnan(x.value) for x in (a, b)):
            if node.kind == "call":
                return a, b
            raise node.error("nothing compares with NA. To find missing values, write is.na(x).")
        if "date" in (kind_of(a), kind_of(b)):
            a, b = self._dated(node, a, b), self._dated(node, b, a)
        kinds = [_WORDS.get(kind_of(x), "a number") for x in (a, b)]
        if kinds[0] != kinds[1]:
            message = (
                f"{node.label} mixes {kinds[0]} with {kinds[1]}. "
                "Put text, and only text, in quotes."
            )
            raise ColumnError(node.place.point(message))
        return a, b

    def comparable(self, node: Node, a: Expr, b: Expr) -> tuple[Expr, Expr]:
        a, b = self.alike(node, a, b)
        first, second = self.source(a), self.source(b)
        if first and second and (first.zone is None) != (second.zone is None):
            return self.on_clocks(a), self.on_clocks(b)
        return self.typed_like(a, b), self.typed_like(b, a)

    def _dated(self, node: Node, value: Expr, other: Expr) -> Expr:
        """A written date is on the clocks of the column that it is set beside."""
        match value:
            case Text(text) | Call("date", (Text(text),)):
                moment = _moment(node, text)
                zone = None if moment.tzinfo else self._zone(other)
                return f.call("date", Text(in_utc(moment, zone).isoformat(" ")))
        return value

    def _zone(self, time: Expr) -> str | None:
        column = self.source(time)
        if column and column.zone == UNKNOWN_ZONE:
            name = quoted(next(c.name for c in columns_of(time) if c.kind == "date"))
            note = (
                f"The source keeps no time zone for {name}, so it is taken in UTC. To choose, "
                f'write hour({name}, tz = "Europe/Berlin"), or give a written time its offset.'
            )
            self.notes[note] = None
        return column.zone if column else None

    def on_clocks(self, time: Expr, zone: str | None = None) -> Expr:
        """The time in this zone, or by default in its column's own. A day is the same in all."""
        column, zone = self.source(time), zone or self._zone(time)
        if fixed_minutes(zone) == 0 or (column and column.stored == "day"):
            return time
        return f.call("local", time, Text(zone or ""))

    def _ranked(self, node: Node, *sides: Expr) -> list[Expr]:
        """Levels in a declared order compare by that order, not by their spelling."""
        order = next(filter(None, map(self.declared, sides)), None)
        if order is None:
            return list(sides)
        for side in sides:
            if isinstance(side, Text) and side.value not in order:
                raise node.error(
                    f'"{side.value}" is no level. {suggestion(side.value, order, "levels")}'
                )
        return [code_of(side, [Text(level) for level in order]) for side in sides]


def code_of(value: Expr, levels: list[Expr]) -> Expr:
    """Which of the levels the value is, from 0; missing if it is none of them."""
    if value in levels:
        return const(levels.index(value))
    return f.call("code", value, *levels)


def _is_constant(node: Node) -> bool:
    names = [part for part in node.walk() if part.kind in ("name", "quoted")]
    return all(part.kind == "name" and part.value in _CONSTANTS for part in names)


def _moment(node: Node, text: str) -> datetime:
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        raise node.error(f'"{text}" is not a date. Write it as "2024-01-31".') from None


def _only(node: Node) -> Node:
    return node.arguments("x")["x"]


def _several(node: Node) -> tuple[Node, ...]:
    if len(node.children) < 2 or node.keywords:
        raise node.error(f"{node.value}() takes two or more values, without names.")
    return node.children


def _log(scope: Scope, node: Node) -> Expr:
    given = node.arguments("x", "base")
    x = f.log(scope.number(given["x"]))
    return x / f.log(scope.number(given["base"])) if "base" in given else x


def _round(scope: Scope, node: Node) -> Expr:
    given = node.arguments("x", "digits")
    x = scope.number(given["x"])
    digits = scope.constant(given["digits"]) if "digits" in given else 0
    unit = const(10) ** abs(digits)
    if digits <= 0:
        return f.call("round", x / unit) * unit
    # As R does, take whichever neighbouring decimal is nearer as a double: 0.15 is below a tie.
    down, up = f.floor(x * unit) / unit, f.call("ceil", x * unit) / unit
    tie = f.equal(x - down, up - x)
    return f.where(tie, f.call("round", x * unit), f.floor(x * unit) + (up - x < x - down)) / unit


def _logit(scope: Scope, node: Node) -> Expr:
    p = scope.number(_only(node))
    return f.log(p) - f.log1p(-p)


def _is_finite(scope: Scope, node: Node) -> Expr:
    x = scope.number(_only(node))
    return ~f.missing(x) & f.finite(x)


def _ifelse(scope: Scope, node: Node) -> Expr:
    given = node.arguments("test", "yes", "no", required=3)
    branches = scope.alike(node, scope.value(given["yes"]), scope.value(given["no"]))
    return f.where(scope.number(given["test"]), *branches)


def _coalesce(scope: Scope, node: Node) -> Expr:
    values = map(scope.value, _several(node))
    return reduce(lambda a, b: f.call("coalesce", *scope.alike(node, a, b)), values)


def _date_part(scope: Scope, node: Node) -> Expr:
    given = node.arguments("x", "tz")
    value, zone = scope.value(given["x"]), given.get("tz")
    if kind_of(value) != "date":
        need = f"{node.value}() needs a date, which {given['x'].label} is not."
        raise ColumnError(node.place.point(f"{need} Convert the column."))
    if zone and zone.kind != "string":
        raise zone.error('tz takes the name of a zone, as in tz = "Europe/Berlin".')
    return f.call(node.value, scope.on_clocks(value, zone.value if zone else None))


def _as_numeric(scope: Scope, node: Node) -> Expr:
    value = scope.value(_only(node))
    if kind_of(value) == "date":
        return f.call("days", value)
    return f.call("number", scope.number(_only(node)))


def _as_date(scope: Scope, node: Node) -> Expr:
    if not isinstance(text := scope.value(_only(node)), Text):
        raise node.error('as.Date() takes a fixed date, such as "2024-01-31".')
    return f.call("date", Text(in_utc(_moment(node, text.value), None).isoformat(" ")))


def _scale(scope: Scope, node: Node) -> Expr:
    given = node.arguments("x", "center", "scale")
    x = scope.number(given["x"])
    settings = {
        name: (given[name].value in ("TRUE", "T", "True", "true") or scope.constant(given[name]))
        for name in ("center", "scale")
        if name in given
    }

    def learn(rows: Summaries) -> list[float]:
        count, total = rows.sums([ONE, x])
        centre = total / count if settings.get("center", True) is True else settings["center"]
        if settings.get("scale", True) is not True:
            return [centre, settings["scale"] or 1.0]
        spread = math.sqrt(rows.sums([(x - centre) ** 2])[0] / max(count - 1, 1))
        if not spread > 1e-15 * abs(centre):
            raise TooFewValues(
                f"{given['x'].label} is constant, so it cannot be scaled. Leave it out."
            )
        return [centre, spread]

    if len(settings) == 2 and not any(value is True for value in settings.values()):
        return (x - settings["center"]) / (settings["scale"] or 1.0)
    centre, spread = scope.fitted(node, x, learn) or (0.0, 1.0)
    return (x - centre) / spread


FUNCTIONS: dict[str, Callable[[Scope, Node], Expr]] = {
    **dict.fromkeys(_ONE_NUMBER, lambda s, n: f.call(_ONE_NUMBER[n.value], s.number(_only(n)))),
    **dict.fromkeys(_DATE_PARTS, _date_part),
    **dict.fromkeys(("qlogis", "logit"), _logit),
    "I": lambda scope, node: scope.value(_only(node)),
    "is.na": lambda scope, node: f.missing(scope.value(_only(node))),
    "pmin": lambda scope, node: reduce(f.minimum, map(scope.number, _several(node))),
    "pmax": lambda scope, node: reduce(f.maximum, map(scope.number, _several(node))),
    "log": _log,
    "round": _round,
    "ifelse": _ifelse,
    "coalesce": _coalesce,
    "as.numeric": _as_numeric,
    "as.Date": _as_date,
    "scale": _scale,
    "is.finite": _is_finite,
}


def condition(text: str, schema: Schema) -> tuple[Expr, tuple[str, ...]]:
    """The rows that a `where` keeps, and any notes on how it was read."""
    node, scope = parse(text, "where"), Scope(schema, drops_missing=False)
    value = scope.value(node)
    if scope.unfitted:
        raise node.error("where cannot use a term that learns from the data, such as scale().")
    if kind_of(value) != "boolean" and not isinstance(value, Const):
        raise node.error('where must be a condition, such as x > 0 or g == "a".')
    return value, tuple(scope.notes)
