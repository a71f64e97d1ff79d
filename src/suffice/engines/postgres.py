"""Postgres, through psycopg. Each query runs read-only, in a transaction that is rolled back."""

import math
import re
import sys
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, ClassVar

import pyarrow as pa

from suffice.collapsing.codes import canonical
from suffice.collapsing.query import MOST_SUMS, Query
from suffice.engines.columns import column_of_type
from suffice.engines.engine import BATCH, Engine, InDatabase, digest, result_schema
from suffice.engines.guarded import WHOLE_REMAINDER, Guarded, constant
from suffice.engines.session import identifier
from suffice.engines.sql import DATE_PARTS, UTF8_IN_HEX, Printer, Sql, cast, raw, verbatim
from suffice.engines.tables import is_instance, table_of
from suffice.errors import DataError, suggestion
from suffice.expr.nodes import Kind
from suffice.model.schema import UNKNOWN_ZONE, Column

if TYPE_CHECKING:  # Its SQL can be printed without it.
    from psycopg import Connection, Cursor

_COLUMNS = {
    **dict.fromkeys(("int2", "int4", "int8"), Column("integer")),
    **dict.fromkeys(("text", "varchar", "bpchar", "char", "name", "citext"), Column("text")),
    **dict.fromkeys(("uuid", "inet"), Column("text")),
    "bytea": Column("text", stored="bytes"),
    "float4": Column("real", stored="float32"),
    "float8": Column("real"),
    "date": Column("date", stored="day"),
    "timestamp": Column("date"),
    "timestamptz": Column("date", zone=UNKNOWN_ZONE),
    "bool": Column("boolean"),
}
# How a column of these types is read, where {c} is its name.
_READINGS = {
    "numeric": "nullif({c}, 'NaN')",
    "bytea": f"CASE WHEN encode({{c}}, 'hex') ~ '{UTF8_IN_HEX}' THEN convert_from({{c}}, 'UTF8') "
    "ELSE E'\\\\x' || encode({c}, 'hex') END",
}
# Compiling a long expression takes the server longer than it saves.
_SETTINGS = (
    "SET LOCAL transaction_read_only = on; SET LOCAL jit = off; SET LOCAL client_encoding = 'UTF8'"
)
_TYPE = """SELECT typname, ARRAY(SELECT enumlabel::text FROM pg_catalog.pg_enum
    WHERE enumtypid = t.oid ORDER BY enumsortorder) FROM pg_catalog.pg_type t WHERE oid = %s"""
_TABLES = """SELECT nspname::text, relname::text FROM pg_catalog.pg_class c
    JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace WHERE relkind IN ('r','v','m','p','f')"""

_LARGEST = f"{sys.float_info.max!r}"
_LOG_LARGEST = f"{math.log(sys.float_info.max)!r}e0"
_FINITE = "abs({a}) < {inf} AND abs({b}) < {inf}"
_POWER_DOMAIN = (
    "CASE WHEN {a} = 0e0 AND {b} < 0e0 THEN {inf} "
    "WHEN {a} < 0e0 AND {a} > -{inf} AND floor({b}) <> {b} THEN {nan} "
    "WHEN {a} = -{inf} AND floor({b}) <> {b} THEN power({inf}, {b})"
)


def _ranged(sign: str, size: str, infinity: str, start: str = "CASE") -> str:
    """The operation, unless its result, whose logarithm is `size`, is out of range."""
    return (
        f"{start} WHEN NOT ({_FINITE} AND {{a}} <> 0e0 AND abs({{b}}) > 0e0) THEN {sign} "
        f"WHEN {size} > {_LOG_LARGEST} - 1e-12 THEN {infinity} * {{inf}} "
        f"WHEN {size} < -745e0 THEN 0e0 ELSE {sign} END"
    )


def _sum(sign: str) -> str:
    return (
        f"CASE WHEN NOT ({_FINITE} AND abs({{a}}) > 1e0 AND abs({{b}}) > 1e0) "
        f"THEN {{a}} {sign} {{b}} "
        f"WHEN abs({{a}} / 2 {sign} {{b}} / 2) > {_LARGEST} / 2 THEN sign({{a}}) * {{inf}} "
        f"ELSE {{a}} {sign} {{b}} END"
    )


class PostgresPrinter(Guarded):
    """Postgres also raises where a result overflows or underflows.

    Guarding every sum and product against that is slow, so it is done only when `careful`.
    """

    dialect = "postgres"
    functions: ClassVar[Mapping[str, str]] = {**Printer.functions, "pow": "power"}
    templates: ClassVar[Mapping[str, str]] = {
        **Guarded.templates,
        **{
            name: f"CASE WHEN abs({{a}}) = {{inf}} THEN {{nan}} ELSE {name}({{a}}) END"
            for name in ("sin", "cos", "tan")
        },
        "exp": f"CASE WHEN {{a}} > {_LOG_LARGEST} THEN {{a}} * {{inf}} "
        "WHEN {a} < -745e0 THEN 0e0 ELSE exp({a}) END",
        "pow": f"{_POWER_DOMAIN} ELSE power({{a}}, {{b}}) END",
    }
    spellings: Mapping[str, str] = {
        **Printer.spellings,
        "as_text": '{a}::text COLLATE "C"',
        # The epoch of a plain date or timestamp is taken as in UTC.
        "in_utc": "CASE WHEN isfinite({a}) "
        "THEN to_timestamp(date_part('epoch', {a})) AT TIME ZONE 'UTC' END",
        "in_zone": "timezone({b}, timezone('UTC', {a}))",
        "days": "date_part('epoch', {a}) / 86400e0::float8",
        **{part: f"CAST(date_part('{part}', {{a}}) AS INT)" for part in DATE_PARTS},
        "weekday": "CAST(date_part('isodow', {a}) AS INT)",
    }
    _ranged: ClassVar[Mapping[str, str]] = {
        "add": _sum("+"),
        "sub": _sum("-"),
        "mul": _ranged("{a} * {b}", "ln(abs({a})) + ln(abs({b}))", "sign({a}) * sign({b})"),
        "div": _ranged(
            "{a} / {b}",
            "ln(abs({a})) - ln(abs({b}))",
            "sign({a}) * sign({b})",
            Guarded.templates["div"].split(" ELSE")[0],
        ),
        "pow": _ranged(
            "power({a}, {b})",
            "sign({b}) * least(greatest(abs({b}), 1e-100), 1e300) * ln(abs({a}))",
            "power(sign({a}), {b})",
            _POWER_DOMAIN,
        ),
    }
    _TYPES: ClassVar[Mapping[Kind, str]] = {
        "real": "float8",
        "integer": "numeric",
        "boolean": "boolean",
        "text": "text",
        "date": "timestamp",
    }

    def __init__(self, careful: bool = False) -> None:
        super().__init__()
        self.careful = careful

    def float(self, value: float) -> Sql:
        spelt = super().float(value)
        return cast(spelt, "DOUBLE") if math.isfinite(value) else spelt  # 1e0 is a numeric.

    def let(self, values: list[str], body: Callable[..., str]) -> str:
        # OFFSET 0 keeps the planner from writing the values out again.
        named = ", ".join(f"{value} AS v{i}" for i, value in enumerate(values))
        inner = body(*(f"v.v{i}" for i in range(len(values))))
        return f"(SELECT {inner} FROM (SELECT {named} OFFSET 0) AS v)"

    def fenced(self, select: Sql) -> Sql:
        return select.offset(0, copy=False)

    def template(self, op: str, args: list[Sql]) -> str | None:
        return (self.careful and self._ranged.get(op)) or super().template(op, args)

    def apply(self, op: str, args: list[Sql]) -> Sql:
        return self._remainder(args) if op == "fmod" else super().apply(op, args)

    def _remainder(self, args: list[Sql]) -> Sql:
        """Postgres has none for floats. Floats do for a whole divisor, and numeric for the rest."""
        whole = (divisor := constant(args[1])) and divisor.is_integer()
        small = WHOLE_REMAINDER if whole else ""
        # A double is exactly its 53 bits times a power of two, which numeric holds without loss.
        bits = "('x' || encode(float8send(abs({x})), 'hex'))::bit(64)::int8"
        exact = (
            f"((({bits} & {2**52 - 1}) + ({bits} >= {2**52})::int * {2**52})::numeric "
            f"* 2::numeric ^ (greatest({bits} >> 52, 1) - 1))"
        )
        scaled = " % ".join(exact.replace("{x}", name) for name in ("{a}", "{b}"))
        template = (
            "CASE WHEN {a} IS NULL OR {b} IS NULL THEN NULL "
            "WHEN {b} = 0e0 OR {b} = {nan} OR NOT abs({a}) < {inf} THEN {nan} "
            f"WHEN abs({{a}}) < abs({{b}}) THEN {{a}} {small} ELSE sign({{a}}) * "
            f"(({scaled}) * {5**1074}e-1074)::float8 END"
        )
        return raw(self.fill(template, *map(self.spelt, args)))

    def sum(self, summand: Sql) -> Sql:
        if not self.careful:
            return super().sum(summand)
        shrunk = self.apply("mul", [summand, self.float(2.0**-50)])
        total = f"sum({self.spelt(shrunk)})"
        return raw(
            f"CASE WHEN abs({total}) > {sys.float_info.max / 2**50!r} THEN {total} * 'Infinity' "
            f"ELSE {total} * {2**50} END"
        )

    def string(self, text: str) -> Sql:
        """The same whatever standard_conforming_strings is."""
        escaped = text.replace("\\", "\\\\").replace("'", "''")
        return raw(f"E'{escaped}'") if "\\" in text else super().string(text)

    def matches(self, key: Sql, listed: Sql, kind: Kind) -> Sql:
        # IS NOT DISTINCT FROM would compare every row with every cell.
        sides = (f"ARRAY[{self.spelt(side)}::{self._TYPES[kind]}]" for side in (key, listed))
        return raw(" = ".join(sides))

    def literals(self, table: pa.Table) -> Sql:
        def element(value: object) -> str:
            escaped = str(value).replace("\\", "\\\\").replace('"', '\\"')
            return "NULL" if value is None else f'"{escaped}"'

        def array(column: pa.ChunkedArray) -> str:
            elements = self.string("{" + ",".join(map(element, column.to_pylist())) + "}")
            kind = column_of_type(column.type).kind or "text"
            return f"{self.spelt(elements)}::{self._TYPES[kind]}[]"

        arrays, names = ", ".join(map(array, table.columns)), ", ".join(table.column_names)
        return verbatim(f"SELECT * FROM unnest({arrays}) AS v({names})")


def _connect(url: str) -> "Connection[Any]":
    """libpq's messages quote the parts of a URL, and a password can be mistaken for any of them."""
    if find_spec("psycopg") is None:
        raise DataError('Postgres needs psycopg. Run: pip install "psycopg[binary]"')
    import psycopg

    problem = "the URL is not valid. Percent-encode any @, /, ?, # or % in the user or password"
    userinfo = re.match(r"[^/]*//([^?]*@|[^=]*@|)", url)
    try:
        password = str(psycopg.conninfo.conninfo_to_dict(url).get("password") or "")
        if userinfo and not re.search(r"[@/?#]", userinfo[1][:-1]):
            try:
                return psycopg.connect(url, autocommit=True)
            except psycopg.Error as error:
                problem = str(error).strip().splitlines()[0].rstrip(".")
                problem = problem.replace(password, "***") if password else problem
    except psycopg.Error:
        pass
    raise DataError(f"cannot connect to Postgres: {problem}.")  # Here it has no context to show.


def _column(field: Any, stored: str, labels: list[str]) -> Column:
    if stored == "numeric":  # With no precision, it holds numbers of any length.
        scale = 1 if field.scale is None else field.scale
        return column_of_type(pa.decimal256(min(field.precision or 76, 76), scale))
    return Column("text", tuple(labels)) if labels else _COLUMNS.get(stored, Column(None))


class _OutOfRange(DataError):
    pass


class Postgres(Engine):
    def __init__(self, data: InDatabase) -> None:
        self._connection, self.sources = data.connection, (data.described("Postgres"),)
        if isinstance(data.connection, str):
            self._connection = _connect(data.connection)
            weakref.finalize(self, self._connection.close)
        with self._cursor() as cursor:
            info = self._connection.info
            self._database = f"postgres {info.host}:{info.port}/{info.dbname}"
            if data.table is None:
                self._from = f"({data.select}\n)"
                described = f"SELECT * FROM {self._from} AS t LIMIT 0"
            else:
                self._from = ".".join(map(identifier, name := self._find(cursor, data.table)))
                described = f"SELECT (NULL::{self._from}).* LIMIT 0"  # It needs no privilege.
                self.origins = (f"{self._database}/{'.'.join(name)}",)
            # Asked for a binary result, the server refuses text that holds a second statement.
            cursor.execute(described, binary=True)
            fields = cursor.description or []
            types = {
                oid: cursor.execute(_TYPE, [oid], prepare=False).fetchall()[0]
                for oid in {f.type_code for f in fields}
            }
        names = [field.name for field in fields]
        self._types = {field.name: types[field.type_code][0] for field in fields}
        self.stored = {
            field.name: _column(field, *types[field.type_code])
            for field in fields
            if names.count(field.name) == 1
        }

    def likeness(self) -> str:
        return digest(self._database, self._from)

    def everything(self) -> pa.Table:
        with self._cursor() as cursor:
            rows = cursor.execute(f"SELECT * FROM {self._from} AS t", prepare=False).fetchall()
            names = [field.name for field in cursor.description or []]
        table = table_of({name: [row[k] for row in rows] for k, name in enumerate(names)})
        return table.arrow({name: name for name in names})

    @staticmethod
    def _find(cursor: "Cursor[Any]", table: str) -> tuple[str, str]:
        """By SQL's rules, or else letter for letter."""
        spellings = [table] if re.fullmatch(r'(\w+|"[^"]+")(\.(\w+|"[^"]+")){0,2}', table) else []
        spellings.append(identifier(table))
        if table.count(".") == 1:
            spellings.append(".".join(map(identifier, table.split("."))))
        for spelling in spellings:
            cursor.execute(f"{_TABLES} AND c.oid = to_regclass(%s)", [spelling])
            if found := cursor.fetchone():
                return found[0], found[1]
        cursor.execute(f"{_TABLES} AND nspname !~ '^(pg_|information_schema)' LIMIT 5000")
        known = [name if schema == "public" else f"{schema}.{name}" for schema, name in cursor]
        raise DataError(f'there is no table "{table}". {suggestion(table, known, "tables")}')

    @contextmanager
    def _cursor(self) -> Iterator["Cursor[Any]"]:
        import psycopg

        connection = self._connection
        if connection.info.transaction_status == psycopg.pq.TransactionStatus.INERROR:
            raise DataError("the connection's transaction has failed. Call rollback() first.")
        try:
            # Inside the caller's transaction this is a savepoint. On Ctrl-C, psycopg cancels.
            with (
                connection.transaction(force_rollback=True),
                psycopg.Cursor(connection, row_factory=psycopg.rows.tuple_row) as cursor,
            ):
                cursor.execute(_SETTINGS, prepare=False)
                yield cursor
        except psycopg.Error as error:
            reason = (error.diag.message_primary or str(error)).strip().splitlines()[0].rstrip(".")
            if connection.closed:
                reason = f"the connection is lost ({reason}). Connect and try again"
            kind = _OutOfRange if error.sqlstate == "22003" else DataError
            raise kind(f"cannot read {self.sources[0]}: {reason}.") from None

    def sql(self, query: Query, careful: bool = False) -> str:
        columns = [
            (_READINGS.get(self._types[name], "{c}") + " AS {c}").format(c=identifier(name))
            for name in query.columns()
        ]
        source = verbatim(f"SELECT {', '.join(columns) or 1} FROM {self._from} AS t")
        return PostgresPrinter(careful).text(query, source)

    def _fetch(self, query: Query, careful: bool) -> pa.Table:
        schema, batches = result_schema(query), []
        with self._cursor() as cursor:
            cursor.execute(self.sql(query, careful), prepare=False, binary=True)
            while rows := cursor.fetchmany(BATCH):
                columns = [pa.array(values) for values in zip(*rows, strict=True)]
                batches.append(pa.record_batch(columns, schema.names).cast(schema))
        table = pa.Table.from_batches(batches, schema)
        return pa.table(list(map(canonical, table.columns)), names=table.column_names)

    def execute(self, query: Query) -> pa.Table:
        if len(query.sums) > MOST_SUMS:
            raise DataError(
                f"this model needs {len(query.sums):,} sums, and the limit on Postgres is "
                f"{MOST_SUMS:,}. Use fewer continuous predictors, or export the table to Parquet."
            )
        try:
            return self._fetch(query, careful=False)
        except _OutOfRange:
            self.rereads += ("allowed for numbers too large or too small for a double",)
            return self._fetch(query, careful=True)


def engine_for(data: Any) -> Engine | None:
    if not isinstance(data, InDatabase):
        return None
    is_url = isinstance(data.connection, str) and re.match("postgres(ql)?://", data.connection)
    is_open = is_instance(data.connection, "psycopg", "Connection")
    return Postgres(data) if is_url or is_open else None
