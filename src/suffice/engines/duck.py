"""DuckDB, the engine for files, tables in memory and its own relations."""

import math
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from hashlib import sha256
from typing import Any
from uuid import uuid4

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from suffice.collapsing.query import Query
from suffice.engines.columns import column_of_type
from suffice.engines.engine import BATCH, Engine, InDatabase, digest, result_schema
from suffice.engines.session import identifier, interruptibly, reading, session
from suffice.engines.sql import UTF8_IN_HEX, Printer, Sql, table_named, verbatim
from suffice.engines.tables import Table, in_memory
from suffice.errors import DataError, SufficeError
from suffice.expr.nodes import ROWS, Data, Expr
from suffice.model.schema import UNKNOWN_ZONE, Column
from suffice.threads import in_parallel

_LOOKUP = "suffice_lookup"
HASHED = 1 << 20  # Values. A larger table is known by a sample of its rows.
_VARIED = 12  # With fewer distinct rows, two tables can hold the same ones by design.

type Result = tuple[duckdb.DuckDBPyConnection, duckdb.DuckDBPyRelation]  # Yet to be run.


def _distinct_names(names: list[str]) -> dict[str, str]:
    """DuckDB ignores case, and would read x for X."""
    folded = [name.lower() for name in names]
    safe = len(set(folded)) == len(folded) and all(name and "\0" not in name for name in names)
    return {name: name if safe else f"column_{i}" for i, name in enumerate(names)}


class _DuckDB(Engine):
    local = compensated = True
    copies: str | None = None  # A column that says how many rows each stands for.

    @abstractmethod
    def _result(self, query: Query) -> AbstractContextManager[Result]: ...

    def _text(
        self, query: Query, source: Sql, spelling: Mapping[str, str], lookup: str | None
    ) -> str:
        decoded = []
        for name in query.columns():
            if self.stored[name].stored == "bytes":
                column = identifier(spelling[name])
                digits = f"lower(hex({column}))"
                decoded.append(
                    f"CASE WHEN regexp_matches({digits}, '{UTF8_IN_HEX}') THEN decode({column}) "
                    f"ELSE '\\x' || {digits} END AS {column}"
                )
        if decoded:
            source = verbatim(
                f"SELECT * REPLACE ({', '.join(decoded)}) FROM {source.sql('duckdb')}"
            )
        return Printer(spelling, self.copies).text(query, source, lookup)

    def execute(self, query: Query) -> pa.Table:
        with self._result(query) as (connection, result):
            return interruptibly(connection, result.to_arrow_table)

    def stream(self, query: Query) -> Iterator[pa.RecordBatch]:
        with self._result(query) as (connection, result):
            reader = interruptibly(connection, lambda: result.to_arrow_reader(BATCH))
            while (batch := interruptibly(connection, lambda: next(reader, None))) is not None:
                yield batch


class InArrow(_DuckDB):
    @abstractmethod
    def arrow(self, spelling: Mapping[str, str]) -> pa.Table | pa.RecordBatchReader:
        """These columns, renamed. It is called afresh for each query."""

    def in_place(self, spelling: Mapping[str, str]) -> str | None:
        """SQL for the same, if DuckDB can read them itself."""
        return None

    def everything(self) -> pa.Table:
        with reading(self.sources[0]):
            return pa.table(self.arrow({name: name for name in self.stored}))

    def sql(self, query: Query) -> str:
        spelling = _distinct_names(query.columns())
        select = self.in_place(spelling)
        source = verbatim(select) if select else table_named("data")
        return self._text(query, source, spelling, _LOOKUP)

    @property
    def description(self) -> str:
        return self.sources[0]

    @contextmanager
    def _result(self, query: Query) -> Iterator[Result]:
        spelling = _distinct_names(query.columns())
        failures: list[Exception] = []  # DuckDB would wrap them in an error of its own.

        def watched(reader: pa.RecordBatchReader) -> Iterator[pa.RecordBatch]:
            try:
                yield from reader
            except SufficeError as error:
                failures.append(error)
                raise

        try:
            with reading(self.description), session() as connection:
                if query.lookup is not None:
                    connection.register(_LOOKUP, query.lookup)
                if not self.in_place(spelling):
                    rows = self.arrow(spelling or _distinct_names(list(self.stored)[:1]))
                    if isinstance(rows, pa.RecordBatchReader):
                        rows = pa.RecordBatchReader.from_batches(rows.schema, watched(rows))
                    connection.register("data", rows)
                yield connection, connection.sql(self.sql(query))
        except DataError as error:
            raise (failures or [error])[0] from None


def rows_digest(engine: Engine) -> str:
    """Of all that can be read of a small table. Order counts only if few rows are distinct."""
    columns = []
    for name in sorted(engine.stored, key=str.casefold):
        with suppress(DataError):
            if kind := engine.stored[name].kind:
                columns.append(Data(name, ROWS, "real" if kind == "integer" else kind))
    # The same rows must match once they have been through a text file, which may round them.
    values = [
        f"CASE WHEN key_{k} = floor(key_{k}) THEN key_{k} ELSE try(key_{k}::FLOAT) END"
        if column.kind == "real"
        else f"key_{k}"
        for k, column in enumerate(columns)
    ]
    with session() as connection:
        connection.register("data", engine.execute(Query(tuple(columns), grouped=False)))
        hashed = f"SELECT hash({', '.join(values) or 0}) AS h FROM data"
        hashes = connection.sql(hashed).fetchnumpy()["h"]
    varied = len(np.unique(hashes)) >= _VARIED
    return sha256((np.sort(hashes) if varied else hashes).tobytes()).hexdigest()[:32]


def _as_key(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """A copy, as SQL would give it: NaN is missing, and -0 is 0."""
    copy = pc.add(column, 0.0)
    spoilt = math.isnan(pc.sum(copy, min_count=0).as_py())
    return pc.if_else(pc.is_nan(copy), None, copy) if spoilt else copy


class InMemory(InArrow):
    def __init__(self, table: Table) -> None:
        self.stored = self._table = table
        self.sources = (table.description,)

    @property
    def size(self) -> int | None:
        return self._table.rows

    def arrow(self, spelling: Mapping[str, str]) -> pa.Table:
        return self._table.arrow(spelling)

    def _plain(self, query: Query, exprs: Sequence[Expr]) -> dict[int, pa.ChunkedArray]:
        """Where every row is wanted, a column of numbers need not go through DuckDB and back."""
        limit = None if (query.limit or 0) > (self.size or 0) else query.limit
        if replace(query, keys=(), sums=(), limit=limit) != Query(grouped=False):
            return {}
        self.arrow({name: name for name in query.columns()})  # They must be equally long.
        columns = {
            k: self._table.column(x.name)
            for k, x in enumerate(exprs)
            if isinstance(x, Data) and x.kind == "real"
        }
        return {k: column for k, column in columns.items() if column.type == pa.float64()}

    def stream(self, query: Query) -> Iterator[pa.RecordBatch]:
        if len(plain := self._plain(query, query.sums)) < 2:
            yield from super().stream(query)
            return
        plain.popitem()  # DuckDB needs one to count the rows by.
        rest = tuple(x for k, x in enumerate(query.sums) if k not in plain)
        names, done = result_schema(query).names, 0
        for batch in super().stream(replace(query, sums=rest)):
            columns = batch.columns
            for k, column in plain.items():
                columns.insert(len(query.keys) + 1 + k, column.slice(done, len(batch)))
            done += len(batch)
            yield from pa.table(columns, names=names).to_batches()

    def execute(self, query: Query) -> pa.Table:
        plain = self._plain(query, query.keys)
        if len(plain) < 2:
            return super().execute(query)
        plain.popitem()  # DuckDB needs one to count the rows by.
        rest = tuple(key for k, key in enumerate(query.keys) if k not in plain)
        columns = super().execute(replace(query, keys=rest)).columns
        for place, column in zip(plain, in_parallel(_as_key, plain.values()), strict=True):
            columns.insert(place, column)
        return pa.table(columns, names=result_schema(query).names)

    def likeness(self) -> str | None:
        values = (self.size or 0) * len(self._table)
        with suppress(DataError, TypeError):  # A column that the model does not read may be odd.
            if values <= HASHED:
                return rows_digest(self)
            sample = self._table.thinned(16 * values // HASHED)
            return digest(self.size, rows_digest(InMemory(sample)))
        return None


class InRelation(_DuckDB):
    """A relation can be read only through the connection that made it."""

    def __init__(self, relation: duckdb.DuckDBPyRelation, what: str = "a DuckDB relation") -> None:
        self.sources, self._spelling = (what,), _distinct_names(relation.columns)
        renamed = [
            f"#{relation.columns.index(name) + 1} AS {identifier(alias)}"
            for name, alias in self._spelling.items()
        ]
        with reading(what):
            self._original, self._relation = relation, relation.project(", ".join(renamed))
            empty = self._relation.limit(0).to_arrow_table()
        described = zip(self._spelling, empty.schema.types, self._relation.types, strict=True)
        self.stored = {
            name: _column(*types) for name, *types in described if relation.columns.count(name) == 1
        }

    def sql(self, query: Query) -> str:
        return self._text(query, table_named("data"), self._spelling, None)

    def likeness(self) -> str:
        return digest(self._original.sql_query())

    def everything(self) -> pa.Table:
        with reading(self.sources[0]):
            return self._original.to_arrow_table()

    @contextmanager
    def _result(self, query: Query) -> Iterator[Result]:
        name = f"suffice_{uuid4().hex}"
        sql = self._text(query, table_named(name), self._spelling, None)
        with reading(self.sources[0]):
            result = self._relation.query(name, sql)
            assert result is not None
            yield result._con, result  # DuckDB has no public way from a relation to its connection.


def _column(exported: pa.DataType, own: Any) -> Column:
    column = column_of_type(exported)
    if own.id == "enum":
        return replace(column, levels=tuple(dict(own.children)["values"]))
    return replace(column, zone=UNKNOWN_ZONE) if column.zone else column  # It is the session's.


def _in_database(data: InDatabase) -> Engine:
    connection, what = data.connection, data.described("DuckDB")
    with reading(what):
        if data.table is None:
            kinds = [statement.type for statement in connection.extract_statements(data.select)]
            if kinds != [duckdb.StatementType.SELECT]:
                raise DataError("query() takes one SELECT, and runs no other statement.")
            return InRelation(connection.sql(data.select), what)
        engine = InRelation(connection.table(data.table), what)
        files = "SELECT path FROM duckdb_databases() WHERE database_name = current_database()"
        ((path,),) = connection.sql(files).fetchall()
    engine.origins = (f"duckdb {path}/{data.table.lower()}",) if path else ()
    return engine


def engine_for(data: Any) -> Engine | None:
    if isinstance(data, duckdb.DuckDBPyRelation):
        return InRelation(data)
    if isinstance(data, InDatabase) and isinstance(data.connection, duckdb.DuckDBPyConnection):
        return _in_database(data)
    return None if (table := in_memory(data)) is None else InMemory(table)
