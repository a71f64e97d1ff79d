"""Spark. The query runs on the executors, and only its result is collected."""

import re
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING, Any, ClassVar
from uuid import uuid4

import pyarrow as pa

from suffice.collapsing.query import Query
from suffice.engines.columns import column_of_type
from suffice.engines.engine import Engine, InDatabase, digest
from suffice.engines.guarded import Guarded
from suffice.engines.progress import run_cancellable
from suffice.engines.sql import Sql, raw, table_named
from suffice.errors import DataError, SufficeError
from suffice.model.schema import UNKNOWN_ZONE, Column

if TYPE_CHECKING:  # Its SQL can be printed without it.
    from pyspark.sql import DataFrame, SparkSession

_COLUMNS = {
    **dict.fromkeys(("byte", "short", "integer", "long"), Column("integer")),
    **dict.fromkeys(("double", "void"), Column("real")),
    **dict.fromkeys(("string", "varchar", "char"), Column("text")),
    "binary": Column("text", stored="bytes"),
    "float": Column("real", stored="float32"),
    "date": Column("date", stored="day"),
    "timestamp_ntz": Column("date"),
    "timestamp": Column("date", zone=UNKNOWN_ZONE),
    "boolean": Column("boolean"),
}


def _in_floats(template: str) -> str:
    """Spark's floor and ceil give a BIGINT, which overflows."""
    floored = template.replace("floor({a})", "(rint({a}) - int(rint({a}) > {a}))")
    return floored.replace("ceil({a})", "(rint({a}) + int(rint({a}) < {a}))")


class SparkPrinter(Guarded):
    dialect = "spark"
    functions: ClassVar[Mapping[str, str]] = {**Guarded.functions, "log1p_unit": "log1p"}
    templates: ClassVar[Mapping[str, str]] = {
        **{op: _in_floats(template) for op, template in Guarded.templates.items()},
        **{op: _in_floats(f"{op}({{a}})") for op in ("floor", "ceil")},
        "fmod": "CASE WHEN {b} = 0e0 THEN {a} * {nan} ELSE {a} % {b} END",
        "pow": "CASE WHEN {a} = 1e0 AND {b} IS NOT NULL OR {a} = -1e0 AND abs({b}) = {inf} "
        "THEN 1e0 ELSE pow({a}, {b}) END",
    }

    spellings: Mapping[str, str] = {
        **Guarded.spellings,
        "as_text": "CAST({a} AS STRING) COLLATE UTF8_BINARY",
        "timestamp": "CAST({a} AS TIMESTAMP_NTZ)",
        # convert_timezone() goes by way of local time, and so loses an hour each autumn.
        "in_utc": "CASE WHEN typeof({a}) = 'timestamp' THEN timestampadd(MICROSECOND, "
        "unix_micros(CAST({a} AS TIMESTAMP_LTZ)), TIMESTAMP_NTZ '1970-01-01') "
        "ELSE CAST({a} AS TIMESTAMP_NTZ) END",
        "in_zone": "convert_timezone('UTC', {b}, {a})",
        "days": "timestampdiff(MICROSECOND, TIMESTAMP_NTZ '1970-01-01', {a}) / 1e6 / 86400e0",
        "weekday": "weekday({a}) + 1",
    }

    def let(self, values: list[str], body: Callable[..., str]) -> str:
        inner = body(*(f"v[{i}]" for i in range(len(values))))
        return f"transform(array(array({', '.join(values)})), v -> {inner})[0]"

    def string(self, text: str) -> Sql:
        """Spark would put a variable's value in place of ${name}, and may not undo escapes."""
        if text.isprintable() and not {"$", "\\", "'"} & set(text):
            return super().string(text)
        return raw(f"CAST(X'{text.encode().hex()}' AS STRING)")


def _column(stored: Any) -> Column:
    if stored.typeName() == "decimal":
        return column_of_type(pa.decimal128(stored.precision, stored.scale))
    return _COLUMNS.get(stored.typeName(), Column(None))


def _decoded(alias: str) -> str:
    digits = f"lower(hex(`{alias}`))"
    return (
        f"CASE WHEN is_valid_utf8(`{alias}`) AND NOT contains(`{alias}`, X'00') "
        f"THEN CAST(`{alias}` AS STRING) ELSE concat(char(92), 'x', {digits}) END AS `{alias}`"
    )


@contextmanager
def _failing(what: str) -> Iterator[None]:
    """A failure in the JVM reaches Python as any of a dozen types, with its stack in the text."""
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas")
            yield
    except (SufficeError, MemoryError):
        raise
    except Exception as error:
        lines = [line.strip() for line in str(error).splitlines() if line.strip()] or [repr(error)]
        causes = [line for line in lines if line.startswith(("Caused by", ": org."))]
        reason = causes[-1] if causes else lines[0]
        reason = re.sub(r"(?i)(password=|://[^:/\s]+:)[^&;@\s]+", r"\1***", reason)
        raise DataError(f"Spark cannot read {what}: {reason[:600].strip(': .')}.") from None


def _share_done(spark: "SparkSession") -> float:
    with suppress(Exception):  # Spark Connect has no tracker, and a bar is not worth a failure.
        tracker = spark.sparkContext.statusTracker()
        stages = [s for s in map(tracker.getStageInfo, tracker.getActiveStageIds()) if s]
        return sum(s.numCompletedTasks for s in stages) / sum(s.numTasks for s in stages)
    return 0


class Spark(Engine):
    def __init__(
        self,
        frame: "DataFrame",
        what: str,
        origins: tuple[str, ...] = (),
        select: str | None = None,
    ) -> None:
        if frame.isStreaming:
            raise DataError("a stream has no end. Collapse each batch, and add up the cells.")
        self.sources, self.origins, self._select = (what,), origins, select
        names = frame.columns
        columns = [_column(field.dataType) for field in frame.schema]
        self.stored = {n: c for n, c in zip(names, columns, strict=True) if names.count(n) == 1}
        # By position, because Spark ignores case and reads dots and ${...} in a name.
        plain = len({name.lower() for name in names if name.isidentifier()}) == len(names)
        aliases = names if plain else [f"column_{i}" for i in range(len(names))]
        self._original, self._spelling = frame, dict(zip(names, aliases, strict=True))
        pairs = zip(aliases, columns, strict=True)
        read = [_decoded(alias) if c.stored == "bytes" else f"`{alias}`" for alias, c in pairs]
        self._frame = frame.toDF(*aliases).selectExpr(*read)

    def likeness(self) -> str:
        with _failing(self.sources[0]):
            return digest(self._select or self._original.semanticHash())

    def everything(self) -> pa.Table:
        with _failing(self.sources[0]):
            return self._original.toArrow()

    def sql(self, query: Query) -> str:
        return SparkPrinter(self._spelling).text(query, table_named("data"), "lookup")

    def execute(self, query: Query) -> pa.Table:
        from pyspark import inheritable_thread_target
        from pyspark.sql.pandas.types import from_arrow_schema

        spark, name = self._frame.sparkSession, f"suffice_{uuid4().hex}"
        sql = SparkPrinter(self._spelling).text(query, table_named(name), f"{name}_lookup")
        # Dropping a view uncaches what it stands for, so it must not be the caller's own plan.
        views = {name: self._frame.selectExpr("*", f"0 AS {name}")}
        with _failing(self.sources[0]), ExitStack() as cleanup:
            if query.lookup is not None:
                schema = from_arrow_schema(query.lookup.schema, prefer_timestamp_ntz=True)
                lookup = spark.createDataFrame(query.lookup, schema)
                views[f"{name}_lookup"] = lookup.hint("broadcast")
            for view, frame in views.items():
                frame.createTempView(view)
                cleanup.callback(spark.catalog.dropTempView, view)
            result = spark.sql(sql)
            # Outside Spark Connect, a session's own tags do not reach the jobs of toArrow().
            context = getattr(spark, "sparkContext", None)
            tag = context.addJobTag if context else spark.addTag
            cancel = context.cancelJobsWithTag if context else spark.interruptTag

            @inheritable_thread_target(spark)  # With the caller's job group and scheduler pool.
            def collect() -> pa.Table:
                tag(name)
                return result.toArrow()

            return run_cancellable(collect, lambda: _share_done(spark), lambda: cancel(name))


def _is_sparks(value: object, kind: str) -> bool:
    modules = ("pyspark.sql", "pyspark.sql.connect.session", "pyspark.sql.connect.dataframe")
    return any(isinstance(value, getattr(sys.modules.get(name), kind, ())) for name in modules)


def engine_for(data: Any) -> Engine | None:
    if _is_sparks(data, "DataFrame"):
        with _failing(what := "a Spark DataFrame"):
            return Spark(data, what)
    if not (isinstance(data, InDatabase) and _is_sparks(data.connection, "SparkSession")):
        return None
    with _failing(what := data.described("Spark")):
        if data.table is None:  # In brackets, so that Spark runs nothing but a SELECT.
            frame = data.connection.sql(f"SELECT * FROM ({data.select}\n)")
            return Spark(frame, what, select=data.select)
        return Spark(data.connection.table(data.table), what, (f"spark {data.table.lower()}",))
