"""Queries for warehouses that cannot be run here.

sqlglot reads each one in its own dialect and writes it again for DuckDB, which runs it. That tests
our arithmetic and our quoting, though not that the warehouse agrees with sqlglot.
"""

import itertools
import math

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import sqlglot
from engines.test_agreement import ONE_NUMBER, RULES, TABLE, TWO_NUMBERS, assert_agrees
from sqlglot import exp

import suffice as sf
from suffice.collapsing.query import Query, numbers
from suffice.engines.dialects import UNTESTED, printer_for
from suffice.engines.dialects.warehouses import WAREHOUSES
from suffice.engines.sql import table_named
from suffice.expr.nodes import ROWS, Call, Data, Text, const

each_warehouse = pytest.mark.parametrize("dialect", WAREHOUSES)
A, B, T = Data("a", ROWS, "real"), Data("b", ROWS, "real"), Data("t", ROWS, "date")
ROWS_AT = pd.DataFrame({"y": [1.0, 2, 4], "x": [0.5, 1, 2], "t": pd.date_range("2024", periods=3, tz="UTC")})  # fmt: skip


def run(sql, dialect, columns):
    connection = duckdb.connect()
    connection.execute("SET TimeZone = 'UTC'")
    connection.execute("CREATE MACRO infinity() AS 'inf'::DOUBLE; CREATE MACRO nan() AS 'nan'::DOUBLE")  # fmt: skip
    connection.execute("CREATE MACRO ieee_divide(a, b) AS a / b")
    connection.execute("CREATE MACRO with_timezone(t, zone) AS timezone(zone, t)")
    connection.register("data", pa.table(columns))
    query = sqlglot.parse_one(sql, dialect)
    for collation in list(query.find_all(exp.Collate)):  # Their names are each warehouse's own.
        collation.replace(collation.this)
    return connection.sql(query.sql("duckdb")).to_arrow_table()


def each_row(dialect, columns, exprs):
    text = printer_for(dialect).text(Query(sums=tuple(exprs), grouped=False), table_named("data"))
    return map(numbers, run(text, dialect, columns).columns[1:])


@each_warehouse
@pytest.mark.parametrize("rule", ["zero split", "spline", "counts"])
def test_the_query_reads_back(dialect, rule):
    model, strategy = RULES[rule]
    text = sf.sql(model, pd.DataFrame(TABLE).head(5), dialect, strategy=strategy)
    assert_agrees(model, sf.Cells.from_table(model, run(text, dialect, TABLE)))


@each_warehouse
def test_every_operation_is_right_or_refused(dialect):
    grid = [0.0, 1.0, -1.0, -2.5, 0.1, 7.3, -14.0, 8.0, 1000.0, 3e15, math.inf, math.nan]
    left, right = map(np.array, zip(*itertools.product(grid, grid), strict=True))
    lacks = WAREHOUSES[dialect].lacks
    with np.errstate(all="ignore"):
        cases = {Call(op, (A,)): f(left) for op, f in ONE_NUMBER.items() if op not in lacks}
        cases |= {Call(op, (A, B)): f(left, right) for op, f in TWO_NUMBERS.items() if op != "fmod"}
        cases |= {Call("fmod", (A, const(d))): np.fmod(left, d) for d in (7, -3)}
        cases[Call("floor", (Call("log10", (A,)),))] = np.floor(np.log10(left))
    for (expr, expected), found in zip(cases.items(), each_row(dialect, {"a": left, "b": right}, cases), strict=True):  # fmt: skip
        # Some units in the last place; near a function's zeros, in absolute terms.
        np.testing.assert_allclose(found, expected, 1e-13, 1e-14, err_msg=expr.op)
    for op in lacks:
        with pytest.raises(sf.ModelError, match=f"{op}.*Add it as a column"):
            sf.sql("y ~ 1", ROWS_AT, dialect, where=f"{op}(x) > 0")


@each_warehouse
@pytest.mark.parametrize("zone", ["UTC", "Europe/Berlin", "-03:30"])
def test_every_part_of_a_time(dialect, zone):
    times = pd.date_range("1950-01-01 23:00", "2030-01-01", periods=101).floor("s").as_unit("us")
    local = times.tz_localize("UTC").tz_convert(zone).tz_localize(None)
    days = (local - pd.Timestamp("1970")) / pd.Timedelta(days=1)
    parts = {"year": local.year, "month": local.month, "day": local.day, "weekday": local.day_of_week + 1, "hour": local.hour, "days": days}  # fmt: skip
    time = T if zone == "UTC" else Call("local", (T, Text(zone)))
    for column in times, times.tz_localize("UTC"):
        found = each_row(dialect, {"t": column}, [Call(part, (time,)) for part in parts])
        for (part, expected), values in zip(parts.items(), found, strict=True):
            np.testing.assert_allclose(values, expected, rtol=1e-15, err_msg=part)


@each_warehouse
def test_names_and_levels_stay_text(dialect):
    levels = ["'; DROP TABLE t; --", "a\\", "\\'", '"', "{a} 1e0", "$$", "", "日本\n語", "\\n", "NULL"]  # fmt: skip
    rows = {"y": np.arange(len(levels)) * 1.0, (name := "g \"'; {0} 2e0 語"): levels}
    quoted = ", ".join('"' + v.replace("\\", "\\\\").replace('"', '\\"') + '"' for v in levels[:-1])
    text = sf.sql(f"y ~ `{name}`", rows, dialect, where=f"`{name}` %in% c({quoted})")
    assert sorted(run(text, dialect, rows)["key_0"].to_pylist()) == sorted(levels[:-1])


@pytest.mark.parametrize("dialect", ["redshift", "snowflake"])
def test_no_float_can_be_taken_for_a_fixed_point_number(dialect):
    text = sf.sql("y ~ 1", ROWS_AT, dialect, where="lgamma(x / 3) > 1e-50", family="poisson")
    literals = [n.this for n in sqlglot.parse_one(text, dialect).find_all(exp.Literal) if n.is_number]  # fmt: skip
    assert literals and all(map(str.isdigit, literals))


@pytest.mark.parametrize("dialect", UNTESTED)
def test_a_query_says_if_it_needs_the_session_in_utc(dialect):
    with_time, without = (sf.sql(model, ROWS_AT, dialect) for model in ("y ~ hour(t)", "y ~ x"))
    assert ("left at UTC" in with_time) == (dialect in ("bigquery", "redshift"))
    assert "left at UTC" not in without


@pytest.mark.parametrize(
    ("dialects", "where", "message"),
    [
        (["bigquery", "redshift", "snowflake"], "x %% 0.5 > 0", "fixed whole number"),
        (["bigquery", "redshift", "snowflake"], "x %% y > 0", "fixed whole number"),
        (WAREHOUSES, 'hour(t, tz = "CET") > 0', "Europe/Berlin"),
        (WAREHOUSES, "lgamma(lgamma(lgamma(x))) > 0", "nested too deeply"),
        (["databricks", "spark"], "`${x}` > 0", "Rename the column"),
    ],
)
def test_what_cannot_be_written_says_why(dialects, where, message):
    for dialect in dialects:
        with pytest.raises(sf.ModelError, match=message):
            sf.sql("y ~ 1", ROWS_AT.assign(**{"${x}": 1.0}), dialect, where=where)
