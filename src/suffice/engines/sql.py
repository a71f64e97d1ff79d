"""A Query as SQL. Names and text enter only as sqlglot nodes, so they can never become code.

NaN and NULL both mean missing, and as in R they pass through comparisons and choices.
"""

import math
from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import replace
from decimal import Decimal
from functools import reduce
from itertools import count
from typing import Any, ClassVar

import pyarrow as pa
from sqlglot import exp

from suffice.collapsing.keys import is_op
from suffice.collapsing.query import Query, stages
from suffice.errors import ModelError
from suffice.expr import functions as f
from suffice.expr.nodes import TRUE, Call, Const, Data, Expr, Kind, Text, columns_of, walk
from suffice.expr.operations import OPERATIONS, kind_of
from suffice.expr.text import show
from suffice.model.zones import fixed_minutes

type Sql = Any  # A sqlglot node.

_MAX_NODES = 200_000
_INFIX = {"add": exp.Add, "sub": exp.Sub, "mul": exp.Mul, "div": exp.Div, "fmod": exp.Mod}
_COMPARE = {"lt": exp.LT, "le": exp.LTE, "eq": exp.EQ}
_ATOMIC = (exp.Column, exp.Literal, exp.Cast, exp.Anonymous, exp.Case, exp.Paren, exp.Boolean)
DATE_PARTS = ("year", "month", "day", "weekday", "hour")


# Matches the hex digits of bytes that are text: well-formed UTF-8 (RFC 3629) with no NUL.
UTF8_IN_HEX = (
    "^(0[1-9a-f]|[1-7].|(c[2-9a-f]|d.)[89ab].|(e0[ab].|e[1-9a-cef][89ab].|ed[89].)[89ab]."
    "|(f0[9ab].|f[1-3][89ab].|f48.)[89ab].[89ab].)*$"
)


def wrap(node: Sql) -> Sql:
    """sqlglot prints no brackets of its own."""
    return node if isinstance(node, _ATOMIC) else exp.Paren(this=node)


def infix(operator: type[Sql], left: Sql, right: Sql) -> Sql:
    # Without `typed`, sqlglot rewrites a division for what it takes the dialect to need.
    extra = {"typed": True} if operator is exp.Div else {}
    return operator(this=wrap(left), expression=wrap(right), **extra)


def function(name: str, *args: Sql) -> Sql:
    return exp.Anonymous(this=name, expressions=list(args))


def cast(node: Sql, to: str) -> Sql:
    return exp.Cast(this=node, to=exp.DataType(this=exp.DataType.Type[to]))


def case(*branches: tuple[Sql, Sql], default: Sql = None, of: Sql = None) -> Sql:
    ifs = [exp.If(this=test, true=value) for test, value in branches]
    return exp.Case(this=of, ifs=ifs, default=default)


def is_null(node: Sql) -> Sql:
    return exp.Is(this=wrap(node), expression=exp.Null())


def whole(value: int) -> Sql:
    return exp.Literal.number(value)


def table_named(*parts: str, quoted: bool = False) -> Sql:
    """A table, after its catalog and schema if those are given."""
    names = [exp.to_identifier(part, quoted=quoted) for part in reversed(parts)]
    return exp.Table(**dict(zip(("this", "db", "catalog"), names, strict=False)))


def verbatim(select: str) -> Sql:
    """A query that is already text. It may end in a comment."""
    return exp.Subquery(this=exp.Var(this=f"{select}\n"))


def raw(sql: str) -> Sql:
    """SQL that we wrote, around whatever sqlglot printed of the user's text."""
    return exp.Paren(this=exp.Var(this=sql))


def _column(name: str, table: str) -> Sql:
    return exp.Column(this=exp.to_identifier(name, quoted=True), table=exp.to_identifier(table))


def _named(node: Sql, name: str) -> Sql:
    return exp.Alias(this=node, alias=exp.to_identifier(name, quoted=True))


def _aliased(source: Sql, name: str) -> Sql:
    table = exp.Subquery(this=source) if isinstance(source, exp.Select) else source.copy()
    table.set("alias", exp.TableAlias(this=exp.to_identifier(name)))
    return table


class Printer:
    """Spells expressions for DuckDB. Another engine overrides what it spells otherwise."""

    dialect = "duckdb"
    functions: ClassVar[Mapping[str, str]] = {
        **{name: name for name in ("exp", "sqrt", "abs", "floor", "ceil", "log2", "log10", "pow")},
        **{name: name for name in ("sin", "cos", "tan", "atan", "sinh", "cosh", "tanh", "asinh")},
        "lgamma": "lgamma",
        "log": "ln",
    }
    # SQL in the arguments {a} and {b}. A plain time is one with no zone.
    spellings: Mapping[str, str] = {
        "as_text": "CAST({a} AS TEXT) COLLATE C",  # Text that compares by its bytes.
        "timestamp": "CAST({a} AS TIMESTAMP)",  # ISO text, as a plain time.
        # A date or any time, as a plain time in UTC, whatever the session's time zone.
        "in_utc": "make_timestamp(epoch_us({a}))",
        "in_zone": "timezone({b}, make_timestamptz(epoch_us({a})))",  # From UTC to the zone {b}.
        "later": "{a} + INTERVAL '{b}' MINUTE",
        "days": "CAST(epoch({a}) AS DOUBLE) / 86400e0",  # Since 1970, with their fraction.
        **{part: f"{part}({{a}})" for part in DATE_PARTS},
        "weekday": "isodow({a})",  # From 1 for Monday.
    }

    def __init__(
        self, spelling: Mapping[str, str] | None = None, copies: str | None = None
    ) -> None:
        self.copies = copies  # A column that says how many rows each of the source's stands for.
        self.spelling = spelling or {}  # A column's name in the source, where that differs.

    def float(self, value: float) -> Sql:
        if not math.isfinite(value):
            words = "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
            return cast(exp.Literal.string(words), "DOUBLE")
        digits = repr(abs(float(value)))  # Without an exponent it would be a DECIMAL.
        literal = exp.Literal(this=digits if "e" in digits else f"{digits}e0", is_string=False)
        return exp.Neg(this=literal) if value < 0 else literal

    def sum(self, summand: Sql) -> Sql:
        return function("fsum", summand)

    def is_finite(self, value: Sql) -> Sql:
        return function("isfinite", value)

    def spelt(self, node: Sql) -> str:
        return str(wrap(node).sql(self.dialect, copy=False))

    def spell(self, name: str, a: Sql, b: str = "") -> Sql:
        return raw(self.spellings[name].format(a=self.spelt(a), b=b))

    def string(self, text: str) -> Sql:
        return exp.Literal.string(text)

    def zone(self, name: str) -> str:
        return str(self.string(name).sql(self.dialect))

    def without_nan(self, value: Sql) -> Sql:
        return function("nullif", value, self.float(math.nan))

    def matches(self, key: Sql, listed: Sql, kind: Kind) -> Sql:
        """Equality that holds for two missing values, and that the engine can join on by hash."""
        return infix(exp.NullSafeEQ, key, listed)

    def groupable(self, column: Data) -> Sql:
        """The column in whatever form is cheapest to group by, short of merging its values."""
        return _column(self.spelling.get(column.name, column.name), "t")

    def apply(self, op: str, args: list[Sql]) -> Sql:
        """An operation on doubles, which gives what IEEE 754 says it does and never fails."""
        if op in _INFIX:
            return infix(_INFIX[op], *args)
        return function(self.functions[op], *args)

    def log_factorial(self, count: Expr) -> Sql:
        """A list of the first ones is ten times quicker than lgamma, and holds the same bits."""
        listed = exp.Var(this="list_transform(range(1, 257), lambda k: lgamma(k))")
        place = infix(exp.Add, cast(self.value(count), "INT"), whole(1))
        small = exp.Between(this=wrap(self.value(count)), low=whole(0), high=whole(255))
        large = self.apply("lgamma", [self.number(count + 1)])
        return case((small, function("list_extract", listed, place)), default=large)

    def number(self, expr: Expr) -> Sql:
        """As a double, so that nothing overflows, truncates or stays in 32 bits."""
        match expr:
            case Const(value):
                return self.float(value)
            case _ if kind_of(expr) == "boolean":
                return cast(cast(self.value(expr), "INT"), "DOUBLE")
            case _ if kind_of(expr) == "integer":
                return cast(self.value(expr), "DOUBLE")
        return self.value(expr)

    def truth(self, expr: Expr) -> Sql:
        if isinstance(expr, Const):
            return exp.Boolean(this=bool(expr.value))
        if kind_of(expr) == "boolean":
            return self.value(expr)
        return infix(exp.NEQ, self.clean(expr), whole(0))

    def clean(self, expr: Expr) -> Sql:
        """With NULL for NaN, which engines would sort above every number."""
        # A choice cleans its branches. Engines compute NULLIF's argument twice, so doing it again
        # would double the work at each knot of a spline.
        chosen = isinstance(expr, Call) and expr.op == "where"
        if kind_of(expr) != "real" or isinstance(expr, Const) or chosen:
            return self.value(expr)
        return self.without_nan(self.value(expr))

    def alike(self, *exprs: Expr) -> list[Sql]:
        """Values of one type, to compare or to choose among. Whole numbers stay exact."""
        kinds = {kind_of(expr) for expr in exprs}
        mixed = len(kinds) > 1 and kinds.isdisjoint(("text", "date"))

        def spell(expr: Expr) -> Sql:
            if isinstance(expr, Const) and math.isnan(expr.value):
                return exp.Null()
            return self.number(expr) if mixed and kind_of(expr) != "real" else self.clean(expr)

        return list(map(spell, exprs))

    def value(self, expr: Expr) -> Sql:
        """In the type of its kind."""
        match expr:
            case Data(name, _, kind):
                column = _column(self.spelling.get(name, name), "t")
                if kind in ("text", "date"):
                    return self.spell("as_text" if kind == "text" else "in_utc", column)
                return cast(column, "DOUBLE") if kind == "real" else column
            case Const(value):
                return whole(int(value)) if kind_of(expr) == "integer" else self.float(value)
            case Text(text):
                if "\0" in text:
                    raise ModelError("text in a model cannot hold the character NUL.")
                return self.string(text)
            case Call(op, args) if op in _SPELLINGS:
                return _SPELLINGS[op](self, *args)
            case Call(op, args) if op in _COMPARE:
                return infix(_COMPARE[op], *self.alike(*args))
            case Call(op, (date,)) if op in (*DATE_PARTS, "days"):
                return self.spell(op, self.value(date))
            case Call("fmod", (a, Const(divisor))) if (
                kind_of(a) == "integer" and divisor and divisor == int(divisor)
            ):
                return cast(infix(exp.Mod, self.value(a), whole(int(divisor))), "DOUBLE")
            case Call("lgamma", (Call("add", (Data(kind="integer") as count, Const(1))),)):
                return self.log_factorial(count)
            case Call(op, args) if op in _INFIX or op in self.functions:
                return self.apply(op, [self.number(arg) for arg in args])
            case Call(op, args) if definition := OPERATIONS[op].definition:
                return self.number(definition(*args))
        raise ModelError(
            f"{show(expr)} cannot be computed by a database. Add it as a column first."
        )

    def key(self, expr: Expr) -> Sql:
        if kind_of(expr) != "real":
            return self.value(expr)
        return infix(exp.Add, self.clean(expr), self.float(0))  # So that -0 joins 0.

    def literals(self, table: pa.Table) -> Sql:
        """A small table, written out."""
        rows = zip(*(column.to_pylist() for column in table.columns), strict=True)
        tuples = [exp.Tuple(expressions=list(map(self.literal, row))) for row in rows]
        names = [exp.to_identifier(name, quoted=True) for name in table.column_names]
        alias = exp.TableAlias(this=exp.to_identifier("v"), columns=names)
        return exp.select("*").from_(exp.Values(expressions=tuples, alias=alias), copy=False)

    def literal(self, value: object) -> Sql:
        if isinstance(value, Decimal):
            return whole(int(value))
        return self.float(value) if isinstance(value, float) else exp.convert(value)

    def fenced(self, select: Sql) -> Sql:
        """A subquery whose values the optimiser will not compute afresh at each use."""
        return select

    def select(self, query: Query, source: Sql, lookup: str | None = None) -> Sql:
        """`source` is a table or a subquery. The lookup is written out, unless a table is named."""
        if query.staged or query.then:
            own = replace(query, then=())
            first, *later = stages(own) if query.staged else [own]
            nested, plain = self.select(first, source, lookup), copy(self)
            plain.spelling = {}
            for k, stage in enumerate([*later, *query.then]):
                plain.copies = "n" if self.copies and k < len(later) else None
                nested = plain.select(stage, self.fenced(nested))
            return nested
        _check_size(query)
        rows = _aliased(source, "t")
        names = [self.spelling.get(name, name) for name in query.columns()]
        copies = self.copies or next(
            n for i in count() if (n := f"n_{i}") not in map(str.lower, names)
        )
        read = [_column(name, "t") for name in names]
        condition = None if query.where is TRUE else exp.Where(this=self.truth(query.where))
        if query.head is not None:
            kept = [*(c.copy() for c in read), _column(copies, "t") if self.copies else whole(1)]
            inner = exp.Select(expressions=kept, where=condition)
            rows = _aliased(inner.from_(rows, copy=False).limit(query.head, copy=False), "t")
            condition = None
        tally = exp.Count(this=exp.Star()) if query.grouped else whole(1)
        sums = [self.number(summand) for summand in query.sums]
        counting = query.distinct_first and bool(read) and not self.copies
        if counting:
            columns = columns_of(*query.keys, *query.sums, query.where)
            read = [_named(self.groupable(c), n) for c, n in zip(columns, names, strict=True)]
            inner = exp.Select(expressions=[*read, _named(tally, copies)], group=_group(len(read)))
            rows = _aliased(inner.from_(rows, copy=False), "t")
        if self.copies and not query.grouped:  # A later stage will sum them.
            tally = _column(copies, "t")
        elif counting or self.copies:
            tally = cast(
                function("coalesce", exp.Sum(this=_column(copies, "t")), whole(0)), "BIGINT"
            )
            times = cast(_column(copies, "t"), "DOUBLE")
            sums = [self.apply("mul", [times, summand]) for summand in sums]
        outputs = [_named(self.key(key), f"key_{i}") for i, key in enumerate(query.keys)]
        outputs.append(_named(tally, "n"))
        if query.grouped:
            sums = [self.sum(x) if query.compensated else exp.Sum(this=x) for x in sums]
        outputs += [_named(summand, f"sum_{i}") for i, summand in enumerate(sums)]
        select = exp.Select(expressions=outputs, where=condition).from_(rows, copy=False)
        if query.grouped and query.keys:
            select.set("group", _group(len(query.keys)))
        if query.lookup is not None:
            pairs = zip(query.keys[: query.lookup_keys], query.lookup.column_names, strict=False)
            tests = [
                self.matches(self.key(key), _column(name, "l"), kind_of(key)) for key, name in pairs
            ]
            table = _aliased(table_named(lookup) if lookup else self.literals(query.lookup), "l")
            on = _chain(exp.And, tests) if tests else exp.Boolean(this=True)
            select.set("joins", [exp.Join(this=table, side="LEFT", on=on)])
        return select if query.limit is None else select.limit(query.limit, copy=False)

    def text(self, query: Query, source: Sql, lookup: str | None = None) -> str:
        return str(self.select(query, source, lookup).sql(self.dialect, copy=False))


def _group(columns: int) -> Sql:
    # By position: a name could be taken for a column of the source.
    return exp.Group(expressions=[whole(i + 1) for i in range(columns)])


def _chain(operator: type[Sql], parts: list[Sql]) -> Sql:
    return reduce(lambda a, b: operator(this=a, expression=b), map(wrap, parts))


def _check_size(query: Query) -> None:
    """SQL has no shared subexpressions, so a chain of definitions can double at each step."""
    size: dict[Expr, int] = {}
    depth: dict[Expr, int] = {}
    for node in walk([*query.keys, *query.sums, query.where]):
        repeats = 3 if isinstance(node, Call) and node.op in _REPEATING else 1
        size[node] = 1 + repeats * sum(size[arg] for arg in node.args)
        depth[node] = 1 + max((depth[arg] for arg in node.args), default=0)
        if size[node] > _MAX_NODES or depth[node] > 110:
            columns = ", ".join(column.name for column in columns_of(node)[:5])
            raise ModelError(
                f"an expression of {columns} is too long to send as SQL. Add it as a column first."
            )


def _flags(printer: Printer, *tests: Expr) -> Sql:
    bits = [case((printer.truth(t), whole(0)), default=whole(1 << i)) for i, t in enumerate(tests)]
    implied = {~f.missing(test.args[0]) for test in tests if is_op(test, "finite")}
    sound = _chain(exp.And, [printer.truth(test) for test in tests if test not in implied])
    return case((sound, whole(0)), default=_chain(exp.Add, bits))


def _where(printer: Printer, test: Expr, *branches: Expr) -> Sql:
    yes, no = printer.alike(*branches)
    return case((exp.true(), yes), (exp.false(), no), of=wrap(printer.truth(test)))


def _extreme(operator: type[Sql]) -> Callable[[Printer, Expr, Expr], Sql]:
    def spell(printer: Printer, a: Expr, b: Expr) -> Sql:
        test = wrap(infix(operator, *printer.alike(a, b)))
        return case((exp.true(), printer.number(a)), (exp.false(), printer.number(b)), of=test)

    return spell


def _code(printer: Printer, *values: Expr) -> Sql:
    x, *levels = printer.alike(*values)
    return case(*((level, whole(i)) for i, level in enumerate(levels)), of=x)


def _in(printer: Printer, *values: Expr) -> Sql:
    x, *options = printer.alike(*values)
    return exp.In(this=wrap(x), expressions=options)


def _local(printer: Printer, time: Expr, zone: Text) -> Sql:
    if (minutes := fixed_minutes(zone.value)) is None:
        return printer.spell("in_zone", printer.value(time), printer.zone(zone.value))
    return printer.spell("later", printer.value(time), str(minutes))


def _log1p(printer: Printer, x: Expr) -> Sql:
    # Goldberg (1991), theorem 4: the quotient undoes the rounding of 1 + x.
    u = 1 + x
    unchanged = Call("in", (u, TRUE, Const(math.inf)))
    return _where(printer, unchanged, x, Call("log", (u,)) * (x / (u - 1)))


def _expm1(printer: Printer, x: Expr) -> Sql:
    half = x / 2
    small = 2 * Call("sinh", (half,)) * Call("exp", (half,))
    return _where(printer, Call("abs", (x,)) < 1, small, Call("sub", (Call("exp", (x,)), TRUE)))


def _round(printer: Printer, x: Expr) -> Sql:
    definition = OPERATIONS["round"].definition
    assert definition is not None
    return _where(printer, Call("finite", (x,)), definition(x), x)


_REPEATING = {name for name, op in OPERATIONS.items() if op.definition} | {"log1p", "expm1"}
_SPELLINGS: dict[str, Callable[..., Sql]] = {
    "neg": lambda p, x: exp.Neg(this=wrap(p.number(x))),
    "and": lambda p, a, b: infix(exp.And, p.truth(a), p.truth(b)),
    "or": lambda p, a, b: infix(exp.Or, p.truth(a), p.truth(b)),
    "not": lambda p, x: exp.Not(this=wrap(p.truth(x))),
    "finite": lambda p, x: p.is_finite(p.number(x)),
    "missing": lambda p, x: is_null(p.clean(x)),
    "coalesce": lambda p, a, b: function("coalesce", *p.alike(a, b)),
    "masked": lambda p, test, x: case((p.truth(test), p.value(x))),
    "first": lambda p, *tests: case(*((p.truth(t), whole(i)) for i, t in enumerate(tests))),
    "lookup": lambda p, i: _column(f"value_{int(i.value)}", "l"),
    "round": _round,
    "date": lambda p, text: p.spell("timestamp", p.value(text)),
    "local": _local,
    "flags": _flags,
    "where": _where,
    "code": _code,
    "in": _in,
    "min": _extreme(exp.LT),
    "max": _extreme(exp.GT),
    "log1p": _log1p,
    "expm1": _expm1,
}
