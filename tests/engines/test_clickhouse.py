"""The query printed for ClickHouse, run on chdb in a session that is not in UTC."""

import io
import itertools
import math
import sys
from collections import Counter
from decimal import Decimal
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from engines.test_agreement import (
    DERIVED,
    EXTREME,
    ONE_NUMBER,
    ORDINARY,
    RULES,
    TABLE,
    TWO_NUMBERS,
    assert_agrees,
    regression,
)
from families.oracles import ORACLES
from scipy import special

import suffice as sf
from suffice.collapsing.query import Query, numbers
from suffice.engines.dialects import printer_for
from suffice.engines.sql import table_named
from suffice.expr.nodes import ROWS, Call, Data, Text, const
from suffice.families.registry import FAMILIES

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="chdb has no build for Windows")
ROW = Data("row", ROWS, "integer")


@pytest.fixture(scope="module")
def clickhouse(tmp_path_factory):
    from chdb.session import Session

    session, folder = Session(), tmp_path_factory.mktemp("clickhouse")
    session.query("SET session_timezone = 'America/New_York'")
    names = (f"table_{i}" for i in itertools.count())

    def store(columns, select="*"):
        name = next(names)
        pq.write_table(pa.table(columns), path := folder / f"{name}.parquet")
        session.query(f"CREATE TABLE {name} ENGINE = Memory AS SELECT {select} FROM file('{path}')")
        return name

    def fetch(sql):
        return pq.read_table(io.BytesIO(session.query(sql, "Parquet").bytes()))

    def each_row(name, keys=(), sums=()):
        query = Query((ROW, *keys), tuple(sums), grouped=False)
        found = fetch(printer_for("clickhouse").text(query, table_named(name)))
        return found.sort_by("key_0").drop_columns(["key_0", "n"]).columns

    def collapse(model, name, sample, **options):
        return sf.Cells.from_table(model, fetch(sf.sql(model, sample, "clickhouse", name, **options)))  # fmt: skip

    yield SimpleNamespace(session=session, store=store, each_row=each_row, collapse=collapse)
    session.close()


def counts(cells):
    keys = zip(*(cells.keys[name].to_pylist() for name in sorted(cells.keys)), strict=True)
    return dict(zip(keys, cells.counts, strict=True))


@pytest.mark.slow
def test_every_family_and_rule(clickhouse):
    name, sample = clickhouse.store(TABLE), pd.DataFrame(TABLE).head(20)
    cases = [(regression(f), "exact") for f in FAMILIES if f in ORACLES]
    cases += [case for rule, case in RULES.items() if rule not in ("lessons", "time at risk")]
    lives = "I(size + e) | cens(cut > 0) + trunc(lb = e) + bhaz(knots = c(1, 2, 4)) ~ g"
    for model, strategy in *cases, (sf.formula(lives, "cox"), "exact"):
        assert_agrees(model, clickhouse.collapse(model, name, sample, strategy=strategy))


@pytest.mark.parametrize("grid", [ORDINARY, EXTREME], ids=["ordinary", "extreme"])
def test_every_operation_gives_what_ieee_754_says(clickhouse, grid):
    left, right = map(np.array, zip(*itertools.product(grid, grid), strict=True))
    a, b = Data("a", ROWS, "real"), Data("b", ROWS, "real")
    deep, deep_values = a, left
    with np.errstate(all="ignore"):
        cases = {Call(op, (a,)): oracle(left) for op, oracle in ONE_NUMBER.items()}
        cases |= {Call(op, (a, b)): oracle(left, right) for op, oracle in TWO_NUMBERS.items()}
        for _ in range(8):  # Written out, each template would multiply the length of the query.
            deep, deep_values = Call("fmod", (b, deep)), np.fmod(right, deep_values)
        cases[deep] = deep_values
    name = clickhouse.store({"a": left, "b": right, "row": np.arange(len(left))})
    wrong = [
        (expr.op, left[i], right[i], numbers(column)[i], expected[i])
        for (expr, expected), column in zip(cases.items(), clickhouse.each_row(name, sums=cases), strict=True)
        # Some units in the last place; near a function's zeros, in absolute terms.
        for i in np.flatnonzero(~np.isclose(numbers(column), expected, 1e-13, 1e-14, True))[:3]
    ]  # fmt: skip
    assert not wrong, "\n".join(map(str, wrong))


def test_derived_operations_and_missing_arguments(clickhouse):
    values = [0.0, 1e-9, 0.1, 7.3, -7.0, 2.0**60, None]
    left, right = zip(*itertools.product(values, values[1:]), strict=True)
    name = clickhouse.store({"a": left, "b": right, "row": np.arange(len(left))})
    x, y, a, b = np.array(left, float), np.array(right, float), *(Data(n, ROWS, "real") for n in "ab")  # fmt: skip
    with np.errstate(all="ignore"):
        oracles = {"times": np.where(x == 0, 0, x * y), "mod": np.mod(x, y), "logaddexp": np.logaddexp(x, y), "xlogy": np.where(y >= 0, special.xlogy(x, y), np.nan)}  # fmt: skip
        assert set(oracles) == DERIVED
        cases = {Call(op, (a, b)): expected for op, expected in oracles.items()}
        cases |= {Call("fmod", (a, b)): np.fmod(x, y), Call("tanh", (a,)): np.tanh(x)}
        cases |= {Call("fmod", (a, const(d))): np.fmod(x, d) for d in (7, 0.1)}
    for (expr, expected), found in zip(cases.items(), clickhouse.each_row(name, sums=cases), strict=True):  # fmt: skip
        np.testing.assert_allclose(numbers(found), expected, rtol=1e-13, err_msg=expr.op)


MOMENTS = pd.DatetimeIndex(
    [
        *("1901-02-03 04:05:06", "1945-07-01 22:30", "1969-12-31 23:59:59.5", "1970-01-01"),
        *("2024-11-03 05:30", "2024-11-03 06:30", "2024-03-31 01:00", "2107-06-30 23:00:00.000001"),
        *pd.date_range("1930-01-01", "2036-01-01", periods=200).floor("s").astype(str),
    ]
).as_unit("us")


def parts_of(times):
    days = (times - pd.Timestamp("1970")) / pd.Timedelta(days=1)
    return {"year": times.year, "month": times.month, "day": times.day, "weekday": times.day_of_week + 1, "hour": times.hour, "days": days}  # fmt: skip


@pytest.mark.parametrize(
    ("stored", "unit", "years"),
    [
        ("toDateTime64(at, 6, 'Asia/Tokyo')", "us", (1900, 2200)),
        ("toDateTime64(at, 9)", "us", (1900, 2200)),
        ("toDateTime(at, 'Asia/Kolkata')", "s", (1971, 2100)),
        ("toDate32(at, 'UTC')", "D", (1900, 2200)),
        ("toDate(at, 'UTC')", "D", (1971, 2100)),
    ],
)
def test_every_part_of_every_type_of_time(clickhouse, stored, unit, years):
    times = MOMENTS[(MOMENTS.year >= years[0]) & (MOMENTS.year < years[1])].floor(unit)
    rows = {"at": times.tz_localize("UTC"), "row": np.arange(len(times))}
    name, t = clickhouse.store(rows, f"row, {stored} AS t"), Data("t", ROWS, "date")
    for zone in "UTC", "Europe/Berlin", "America/New_York", "Asia/Kathmandu", "-03:30":
        local = times.tz_localize("UTC").tz_convert(zone).tz_localize(None)
        time = t if zone == "UTC" else Call("local", (t, Text(zone)))
        expected = parts_of(local)
        whole, *parts = clickhouse.each_row(name, [time, *(Call(p, (time,)) for p in expected)])
        assert whole.cast(pa.timestamp("us")).to_pylist() == list(local), zone
        for (part, values), found in zip(expected.items(), parts, strict=True):
            np.testing.assert_allclose(numbers(found), values, rtol=1e-15, err_msg=f"{zone} {part}")


def test_a_zoned_column_keeps_its_clocks_in_terms_and_filters(clickhouse):
    t = MOMENTS.tz_localize("UTC").tz_convert("Europe/Berlin").append(pd.DatetimeIndex([None], tz="Europe/Berlin"))  # fmt: skip
    rows = pd.DataFrame({"t": t, "y": np.arange(len(t)) % 7.0})
    model = 'y ~ factor(weekday(t)) + factor(hour(t, tz = "Asia/Tokyo"))'
    cells = clickhouse.collapse(model, clickhouse.store(rows), rows[:9], where='t < "1970-01-01 01:00"')  # fmt: skip
    kept = t[t < pd.Timestamp("1970-01-01 01:00", tz="Europe/Berlin")]
    pairs = zip(kept.tz_convert("Asia/Tokyo").hour, kept.day_of_week + 1, strict=True)
    assert counts(cells) == Counter(pairs)


TYPED = {
    "y": [1.0, 2, 4, math.nan, None, 3, 5, 8],
    "x": [-7.3, 0.0, -0.0, 1, 2.5, math.nan, None, 1e19],
    "n": pa.array([-7, 100, -128, 1, None, 3, 0, 127], pa.int8()),
    "key_0": pa.array([2**64 - 1, 2**64 - 2, 0, 1, 2, None, 7, 7], pa.uint64()),
    "t": [True, False, True, True, True, None, False, False],
    "money": pa.array(map(Decimal, ["0.3", "1.1", "2", "3", "4", "5", "0.3", "-1"]), pa.decimal128(18, 6)),
    "single": np.float32([0.1, 0.2, 0.3, 3, 4, 5, 0.2, 1e20]),
    "g": ["a", "A", "b", "a", "b", "a", None, "B"],
    "day": pa.array([-9000, -1, 0, 1, 2, None, 20000, -1], pa.date32()),
}  # fmt: skip


@pytest.mark.parametrize(
    ("model", "where"),
    [
        ("y ~ factor(x) + t + g + factor(day)", None),
        ("y ~ factor(n %% 3) + factor(n %% -200) + factor(n %/% 2) + factor(x %% 0.1)", None),
        ("y ~ (1 | key_0) + factor(key_0 %% 10)", "key_0 > 0 | is.na(x)"),
        ("y ~ factor(ifelse(t, key_0, n)) + factor(coalesce(n, key_0))", None),
        ("y ~ I(x > 0) + I(!t) + factor(ifelse(x > 0, n, 0.5))", 'g < "b" | is.na(g)'),
        ("y ~ cut(money, c(-5, 0.3, 9)) + factor(pmax(n, 0))", "single <= 0.2 | money %in% c(2, -1)"),
        ('y ~ factor(ifelse(t, g, "other")) + factor(coalesce(x, 9))', "!(n %in% c(3, 100))"),
        ("y ~ factor(weekday(day)) + factor(as.numeric(day) %% 7)", 'day %in% c("1969-12-31", "1945-05-12")'),
        ("y ~ g", "!(x > 0)"),
    ],
)  # fmt: skip
def test_types_and_missing_values_give_the_cells_that_duckdb_gives(clickhouse, model, where):
    rows = pa.table(TYPED)
    name = clickhouse.store(rows, "* REPLACE (toLowCardinality(g) AS g)")
    found, expected = clickhouse.collapse(model, name, rows, where=where), sf.collapse(model, rows, where)  # fmt: skip
    assert (counts(found), found.dropped_by) == (counts(expected), expected.dropped_by)


def test_names_and_levels_stay_text(clickhouse):
    levels = ["'; DROP TABLE t; --", "a\\", "\\'", '"', "{x:String}", "{a}", "", " a", "a", "A", "日本\n語\t", "\\N", "NULL"]  # fmt: skip
    column = "g \"'; {0} \\n %s ${x}.y 語\\"
    rows = pa.table({"user": np.arange(len(levels)) * 1.0, column: levels})
    quoted = ", ".join('"' + v.replace("\\", "\\\\").replace('"', '\\"') + '"' for v in levels[:-1])
    name = "`" + column.replace("\\", "\\\\") + "`"
    cells = clickhouse.collapse(f"user ~ {name}", clickhouse.store(rows), rows, where=f"{name} %in% c({quoted})")  # fmt: skip
    frame = cells.to_pandas()
    assert dict(zip(frame.iloc[:, 0], frame["mean(user)"], strict=True)) == pytest.approx(
        {level: i for i, level in enumerate(levels[:-1])}
    )


def test_its_csv_export_reads_back(clickhouse, tmp_path):
    rows, model = pa.table(TYPED), "y ~ factor(x) + t + g + factor(day) + factor(n)"
    query = sf.sql(model, rows, "clickhouse", clickhouse.store(rows))
    settings = "SETTINGS format_csv_null_representation = ''"
    (path := tmp_path / "result.csv").write_bytes(clickhouse.session.query(f"{query} {settings}", "CSVWithNames").bytes())  # fmt: skip
    assert counts(sf.Cells.from_table(model, path)) == counts(sf.collapse(model, rows))
