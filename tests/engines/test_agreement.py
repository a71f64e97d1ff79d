"""One suite for DuckDB, Postgres and Spark: the same likelihood, or the same error."""

import math
from datetime import UTC, date, datetime
from decimal import Decimal
from itertools import product

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from families.oracles import ORACLES, USUAL
from scipy import interpolate, special, stats
from support import program

import suffice as sf
from suffice.collapsing.query import Query, numbers
from suffice.engines.opening import open_data
from suffice.expr.nodes import ROWS, Call, Data, const
from suffice.expr.operations import OPERATIONS
from suffice.families.registry import FAMILIES
from suffice.scanning import scan
from suffice.scanning.reduction import collapse

rng, N = np.random.default_rng(6), 300
TABLE = {
    "g": rng.choice(["a", "b", "c"], N),
    "h": rng.integers(5, size=N),
    "x": np.where(np.arange(N) == 7, np.nan, rng.normal(size=N)),
    "e": rng.uniform(0.5, 2, N),
    "w": rng.integers(3, size=N),
    "real": rng.normal(1, 2, N),
    "size": rng.gamma(2, 1, N),
    "spend": rng.gamma(2, 1, N) * rng.integers(2, size=N),
    "count": rng.poisson(6, N) * rng.integers(2, size=N),
    "hits": rng.integers(4, size=N),
    "share": rng.beta(2, 3, N),
    "won": rng.choice(["no", "yes"], N),
    "cut": rng.integers(-1, 2, N),
}
# The responses that this table has under another name than the catalogue's.
COLUMNS = {"sparse": "count", "yes": "won", "grade": "hits", "part": "I(hits / 4)", "whole": "I(hits / 3)", "votes": "cbind(hits, h, count)"}  # fmt: skip
MIXTURE = """object Row : FinSet 9
program p : Row -> Real 1
    sample a <- Normal(loc=0, scale=1)
    observe count : Row <- Poisson(rate=exp(a) * e)
    observe real : Row <- Normal(loc=a * x, scale=1)
    return a
"""
RULES = {
    "exposure": (sf.formula("count ~ g + offset(log(e))", family="poisson"), "exact"),
    "zero split": (sf.formula("count ~ g + offset(log(e))", family="zero_inflated_poisson"), "exact"),
    "co-moments": (sf.formula("real ~ g * x + log(e) + (1 + x | h)", sigma="~ g"), "exact"),
    "weights": (sf.formula("size | weights(w) ~ x + I(e > 1)", family="lognormal"), "exact"),
    "censoring": (sf.formula("size | cens(cut) ~ g", family="lognormal"), "exact"),
    "lessons": (sf.formula("real ~ scale(x) + ns(e, df = 2)"), "exact"),
    "spline": (sf.formula("real ~ g + bs(e, knots = c(0.8, 1.2, 1.6), Boundary.knots = c(0.5, 2))"), "exact"),
    "time at risk": (sf.formula("I(size + e) | cens(cut > 0) + trunc(lb = e) + bhaz(gr = g, df = 4) ~ tve(h, df = 2)", "cox"), "exact"),
    "responses": (sf.formula("mvbind(real, log(size)) ~ g + x"), "exact"),
    "program": (sf.program(MIXTURE), "exact"),
    "counts": (sf.formula("count ~ g + cut(e, c(0, 1, 2))", family="poisson"), "counts"),
    "rows": (sf.formula("real ~ g + x"), "rows"),
}  # fmt: skip


def regression(family):
    oracle = ORACLES[family]
    left = COLUMNS.get(oracle.response, oracle.response)
    return sf.formula(f"{'hits | trials(h + 3)' if oracle.has_trials else left} ~ g", family=family)


def values_for(model):
    layout = collapse(model, TABLE, None, "exact").layout
    labels = [label for variable in layout.parameters.variables for label in variable.labels]
    return {label: USUAL.get(label, 0.2 + 0.01 * i) for i, label in enumerate(labels)}


def assert_agrees(model, cells):
    values = values_for(model)
    by_row = sf.collapse(model, TABLE, strategy="rows")
    assert (cells.rows, cells.dropped_by) == (by_row.rows, by_row.dropped_by)
    # The algebra is exact, so only rounding may separate the two.
    expected = pytest.approx(sf.log_likelihood(model, by_row, values), rel=1e-11)
    assert sf.log_likelihood(model, cells, values) == expected, model


def test_every_family(engine, monkeypatch):
    # As for a big table, whose distinct rows are counted first. The rules' test does without.
    monkeypatch.setattr(scan, "_repeats_itself", lambda query, engine: True)
    data = engine.data(TABLE)
    for family in (name for name in FAMILIES if name in ORACLES):
        model = regression(family)
        assert_agrees(model, cells := sf.collapse(model, data))
        assert len(cells) == len(sf.collapse(model, TABLE)), family


def test_every_rule(engine):
    data = engine.data(TABLE)
    for model, strategy in RULES.values():
        assert_agrees(model, sf.collapse(model, data, strategy=strategy))


@pytest.mark.parametrize("rule", ["zero split", "co-moments", "spline", "counts"])
def test_the_printed_query_reads_back(engine, rule):
    (model, strategy), sample = RULES[rule], pd.DataFrame(TABLE).head(5)
    text = sf.sql(model, sample, engine.name, engine.store(TABLE), strategy=strategy)
    assert_agrees(model, sf.Cells.from_table(model, engine.fetch(text)))


def test_a_query_rolls_events_up_to_users(engine):
    rollup = f"SELECT h, count(*) AS events FROM {engine.store(TABLE)} GROUP BY h; -- per user"
    found = sf.log_likelihood("events ~ 1", sf.query(engine.connection, rollup), {"Intercept": 4}, family="poisson")  # fmt: skip
    expected = stats.poisson.logpmf(np.bincount(TABLE["h"]), math.exp(4)).sum()
    assert found == pytest.approx(expected, rel=1e-12)
    for wrong in (
        sf.query(engine.connection, "SELECT nothing"),
        sf.table(engine.connection, "nowhere"),
    ):
        with pytest.raises(sf.DataError, match=r"nothing|nowhere"):
            sf.collapse("events ~ 1", wrong)


def test_cells_far_apart_take_a_second_pass(engine):
    ids = 1_600_000_000_000_000_000 + TABLE["h"] % 2
    names = np.where(TABLE["h"] % 2, 'it\'s "a\\b"', "NULL")
    days = (TABLE["h"] % 2).astype("datetime64[D]")
    noise = np.round(rng.normal(size=N) * 1024) / 1024
    table = {"id": ids, "name": names, "day": days, "y": 1e9 * (TABLE["h"] % 2) + noise}
    model = sf.formula("y ~ factor(id) + (1 | name) + (1 | day)")
    cells = sf.collapse(model, engine.data(table))
    assert "further pass" in cells.explain()
    expected = pd.Series(noise).groupby(ids).var() * (np.bincount(ids % 2) - 1)
    assert list(cells.to_pandas().sort_values("id")["centred(y, y)"]) == pytest.approx(list(expected), rel=1e-12)  # fmt: skip
    assert sorted(cells.keys["id"].to_pylist()) == sorted(set(ids))


ORDINARY = [0.0, 1.0, -1.0, 2.0, -2.5, 0.1, 0.5, 7.3, -7.0, 8.0, 2.0**29, 800.0, -800.0, 1e19, math.inf, -math.inf, math.nan]  # fmt: skip
EXTREME = [0.0, -3.0, 0.5, 1e-200, -1e-200, 1e200, -1e200, 1.7e308, -1.7e308, math.inf, math.nan]
ONE_NUMBER = {
    **{name: getattr(np, name) for name in ("exp", "expm1", "log", "log1p", "log2", "log10", "sqrt", "abs")},
    **{name: getattr(np, name) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "floor", "ceil", "trunc", "sign")},
    **{"atan": np.arctan, "asinh": np.arcsinh, "neg": np.negative, "round": np.rint, "sigmoid": special.expit},
    **{"lgamma": lambda x: np.where(x == -np.inf, np.inf, special.gammaln(x)), "softplus": lambda x: np.logaddexp(0, x)},
}  # fmt: skip
TWO_NUMBERS = {
    **{"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide, "pow": np.power},
    **{"fmod": np.fmod, "min": np.minimum, "max": np.maximum},
}
# These are written in terms of the others, and softplus() covers log1p_unit() on its range.
DERIVED = {"times", "xlogy", "logaddexp", "mod"}


@pytest.mark.parametrize("grid", [ORDINARY, EXTREME], ids=["ordinary", "extreme"])
def test_every_operation_gives_what_ieee_754_says_and_never_raises(engine, grid):
    computed = {
        n for n, op in OPERATIONS.items() if op.in_sql and op.evaluate and op.kind == "real"
    }
    assert computed - {"where", "log1p_unit", "number"} == {*ONE_NUMBER, *TWO_NUMBERS, *DERIVED}
    left, right = map(np.array, zip(*product(grid, grid), strict=True))
    a, b, row = Data("a", ROWS, "real"), Data("b", ROWS, "real"), Data("row", ROWS, "integer")
    deep, deep_values = a, left
    with np.errstate(all="ignore"):
        cases = {Call(op, (a,)): oracle(left) for op, oracle in ONE_NUMBER.items()}
        cases |= {Call(op, (a, b)): oracle(left, right) for op, oracle in TWO_NUMBERS.items()}
        cases |= {Call("fmod", (a, const(d))): np.fmod(left, d) for d in (7, 0.1)}
        for _ in range(8):  # Written out, each guard would multiply the length of the query.
            deep, deep_values = Call("log", (b / deep,)), np.log(right / deep_values)
        cases[deep] = deep_values
    sums = (*cases, *(Call(op, (a, b)) for op in DERIVED))
    source = open_data(engine.data({"a": left, "b": right, "row": np.arange(len(left))}))
    found = source.run(Query((row,), sums, grouped=False)).sort_by("key_0")
    wrong = [
        (expr.op, left[i], right[i], numbers(column)[i], expected[i])
        for (expr, expected), column in zip(cases.items(), found.columns[2:], strict=False)
        # Some units in the last place; near a function's zeros, in absolute terms.
        for i in np.flatnonzero(~np.isclose(numbers(column), expected, 1e-13, 1e-14, True))[:3]
    ]
    assert not wrong, "\n".join(map(str, wrong))


def test_a_log_factorial_of_whole_numbers(engine):
    counts = np.array([-(2**62), -3, -1, 0, 1, 2, 254, 255, 256, 2**40, 2**63 - 1])
    k = Data("k", ROWS, "integer")
    query = Query((k,), (Call("lgamma", (k + 1,)),), grouped=False)
    found = open_data(engine.data({"k": counts})).run(query).sort_by("key_0")
    assert numbers(found["sum_0"]) == pytest.approx(special.gammaln(counts + 1.0), rel=1e-13)


def test_what_is_not_finite_gives_one_error(engine):
    data = engine.data({"y": [1.0, 2, 3, 4], "x": [0.0, -1, 1e200, 2], "k": [1, 0, 2, 3]})
    for text, message in [
        ("y ~ log(abs(x))", r"log\(abs\(x\)\) is otherwise in 1 of 4 rows, such as -inf"),
        ("y ~ sqrt(x)", "1 of 4 rows, such as NaN"),
        ("y ~ I(1 / k)", "1 of 4 rows, such as inf"),
        ("y ~ I(x * x)", "1 of 4 rows, such as inf"),
        ("y ~ x", "squares of x or y overflow"),
    ]:
        with pytest.raises(sf.DataError, match=message):
            sf.collapse(text, data)


def test_nan_is_missing_and_narrow_types_do_not_overflow(engine):
    table = {
        "y": [1.0, 2, 4, math.nan, None, 3],
        "small": pa.array([30_000, -7, 2, 1, 1, 3], pa.int16()),
        "money": pa.array(map(Decimal, ["999999999999.5", "1", "2", "3", "4", "5"]), pa.decimal128(18, 6)),
        "single": np.float32([0.1, 1e20, 2, 3, 4, 5]),
        "flag": [True, False, True, True, True, None],
        "zero": [0.0, -0.0, 0.0, 1, 1, 1],
    }  # fmt: skip
    text = "y ~ I(small * small) + I(small %/% 2) + I(money * money) + I(single * single) + flag + factor(zero)"
    cells = sf.collapse(text, engine.data(table), where="y < 100 | is.na(y)")
    assert (cells.rows, cells.dropped, cells.dropped_by) == (3, 3, {"y": 2, "flag": 1})
    means = cells.to_pandas().filter(like="mean(").mul(cells.counts, axis=0).sum()
    assert means["mean(small * small)"] == pytest.approx(9e8 + 53, rel=1e-12)
    assert means["mean(money * money)"] == pytest.approx(999999999999.5**2, rel=1e-12)
    assert means["mean(single * single)"] == pytest.approx(float(np.float32(1e20)) ** 2, rel=1e-12)
    assert set(map(repr, cells.keys["zero"].to_pylist())) == {"0.0"}


def test_times_are_taken_in_utc_whatever_the_session_says(engine):
    # In New York the clocks went back at 06:00 UTC on that Sunday, so 01:30 came twice.
    moments = [datetime(2024, 11, 3, 5, 30), datetime(2024, 11, 3, 6, 30), datetime(2025, 1, 1, 2)]
    table = {
        "y": [1.0, 2, 3],
        "naive": moments,
        "zoned": [moment.replace(tzinfo=UTC) for moment in moments],
        "day": [moment.date() for moment in moments],
    }
    source = open_data(engine.data(table))
    columns = [Data(name, ROWS, "date") for name in ("naive", "zoned", "day")]
    parts = ("year", "month", "day", "weekday", "hour", "days")
    query = Query((*columns, *(Call(part, (c,)) for c in columns for part in parts)))
    found = sorted(zip(*source.run(query).to_pydict().values(), strict=True))

    def of(t):
        return (
            t.year,
            t.month,
            t.day,
            t.isoweekday(),
            t.hour,
            t.replace(tzinfo=UTC).timestamp() / 86400,
        )

    midnights = [datetime.combine(moment.date(), datetime.min.time()) for moment in moments]
    assert found == [(t, t, m, *of(t), *of(t), *of(m), 1) for t, m in zip(moments, midnights, strict=True)]  # fmt: skip
    where = f'zoned > "2024-11-03 06:00" & day < "{date(2025, 1, 1)}"'
    assert sf.collapse("y ~ 1", source, where).to_pandas()["mean(y)"].tolist() == [2]


def test_names_and_levels_stay_text(engine):
    levels = ["'; DROP TABLE t; --", "a\\", '"', "%s %(x)s", "${env:HOME}", "{x}", "", " a", "a", "A", "日本\n語", "NULL"]  # fmt: skip
    name = "g \"'; {0} %s ${x}.y 語"
    data = engine.data({"user": np.arange(len(levels)) * 1.0, name: levels})
    quoted = ", ".join('"' + v.replace("\\", "\\\\").replace('"', '\\"') + '"' for v in levels[:-1])
    cells = sf.collapse(f"user ~ `{name}`", data, f'`{name}` %in% c({quoted}) & `{name}` != "B"')
    frame = cells.to_pandas()
    assert dict(zip(frame.iloc[:, 0], frame["mean(user)"], strict=True)) == pytest.approx(
        {level: i for i, level in enumerate(levels[:-1])}
    )


def test_a_zone_is_chosen_in_the_term_and_otherwise_noted(engine):
    moments = pd.date_range("2024-03-30", periods=60, freq="h", tz="UTC")
    data = engine.data({"t": moments, "y": np.arange(60.0) % 7})
    for zone in "Europe/Berlin", "+05:30", "UTC":
        cells = sf.collapse(f'y ~ factor(hour(t, tz = "{zone}"))', data, 'weekday(t, tz = "Asia/Tokyo") == 7')  # fmt: skip
        hours = moments[moments.tz_convert("Asia/Tokyo").day_of_week == 6].tz_convert(zone).hour
        found = dict(zip(next(iter(cells.keys.values())).to_pylist(), cells.counts, strict=True))
        assert found == hours.value_counts().to_dict()
    assert "taken in UTC" in str(sf.fit("y ~ hour(t)", data, method="laplace").notes)


def test_constants_compare_as_the_column_holds_them(engine):
    digits = ["0.1", "0.2", "0.3", "1.1", "123456.7"]
    wide = pa.array(map(Decimal, digits), pa.decimal128(38, 20))
    data = engine.data({"x": np.float32(digits), "d": wide, "y": [1.0, 2, 4, 8, 16]})
    for where, rows in ("{0} <= 0.2", 2), ("{0} %in% c(0.3, 1.1, 123456.7)", 3), ("-{0} < -0.1", 4):
        assert [sf.collapse("y ~ 1", data, where.format(c)).rows for c in "xd"] == [rows, rows]
    assert list(sf.collapse("y ~ cut(x, c(0, 0.2, 1e6))", data).counts) == [2, 3]


def test_long_ids_and_bytes_never_merge(engine):
    ids = [1234567890123456000 + k % 3 for k in range(6)]
    table = {
        "id": pa.array(map(Decimal, ids), pa.decimal128(38, 9)),
        "mixed": pa.array([*map(Decimal, ids[:5]), Decimal("0.5")], pa.decimal128(38, 9)),
        "b": ["é".encode(), b"\xff", b"a\0"] * 2,
        "y": np.arange(6.0),
    }
    data = engine.data(table)
    assert sf.collapse("y ~ (1 | id)", data).keys["id"].to_pylist() == ids[:3]
    assert sf.collapse("y ~ 1", data, f"id == {ids[1]}").rows == 2
    assert sf.collapse("y ~ b", data).keys["b"].to_pylist() == ["\\x6100", "\\xff", "é"]
    for text, where in ("y ~ (1 | mixed)", None), ("y ~ 1", f"mixed == {ids[1]}"):
        with pytest.raises(sf.DataError, match=r'"mixed".*would merge'):
            sf.collapse(text, data, where)


def test_text_compares_by_bytes_whatever_its_collation(engine):
    collation = {"duckdb": "NOCASE", "spark": "UTF8_LCASE", "postgres": '"und-x-icu"'}[engine.name]
    name = engine.store({"g": ["a", "A", "b"] * 2, "y": np.arange(6.0)})
    data = sf.query(engine.connection, f"SELECT g COLLATE {collation} AS g, y FROM {name}")
    assert len(sf.collapse("y ~ g", data)) == 3
    assert [sf.collapse("y ~ 1", data, where).rows for where in ('g == "a"', 'g < "a"')] == [2, 2]


def assert_scatter(cells, columns, groups=None):
    """The last cell holds these columns' means and centred cross-products, in whatever order."""
    (held,) = cells.moments.values()
    rows = columns if groups is None else columns[groups == groups.max()]
    gaps, order = rows - rows.mean(axis=0), np.argsort(rows.mean(axis=0))
    own = np.argsort(held.mean[-1])
    assert np.allclose(held.mean[-1, own], rows.mean(axis=0)[order], rtol=0, atol=1e-12)
    root = held.root[-1][:, own]
    assert np.allclose(root.T @ root, gaps[:, order].T @ gaps[:, order], rtol=0, atol=1e-10)


@pytest.mark.parametrize(("df", "groups"), [(5, 1), (5, 3), (14, 3), (50, 1)])
@pytest.mark.parametrize("noise", [1, 1e-7])
def test_a_spline_is_written_out_at_most_once(engine, df, groups, noise):
    draws = np.random.default_rng(1)
    x, z, g = draws.uniform(size=900), draws.normal(size=900), np.arange(900) % groups
    knots = np.r_[[x.min()] * 3, np.quantile(x, np.linspace(0, 1, df - 1)), [x.max()] * 3]
    basis = interpolate.BSpline.design_matrix(x, knots, 3).toarray()[:, 1:] * z[:, None]
    y = basis @ np.arange(df) / df + noise * draws.normal(size=900)
    table = {"x": np.r_[x, np.nan], "z": np.r_[z, 1], "g": np.r_[g, 0], "y": np.r_[y, 1]}
    text = f"y ~ bs(x, df = {df}):z" + " + factor(g)" * (groups > 1)
    cells = sf.collapse(text, engine.data(table))
    assert_scatter(cells, np.c_[basis, y], g)
    assert cells.dropped == 1
    assert any("own fit" in reason for reason in cells.passes) == (noise < 1)
    # A piece of a column is a CASE, and a column has under df pieces.
    fetched = df == 50 or (df == 14 and engine.name == "duckdb")
    assert cells.sql.count("CASE") < (10 if fetched else 10 + df**2)


@pytest.mark.parametrize(("count", "noise"), [(46, 1), (47, 1), (49, 1), (49, 1e-7), (50, 1)])
def test_any_number_of_predictors_is_summed_or_fetched(engine, count, noise):
    values = np.random.default_rng(2).normal(size=(200, count + 1))
    values[:, -1] = values[:, :-1].mean(axis=1) + noise * values[:, -1]
    *names, _ = table = {f"x{k}": column for k, column in enumerate(values.T)}
    cells = sf.collapse(f"x{count} ~ {' + '.join(names)}", engine.data(table))
    assert_scatter(cells, values)
    assert ("SUM(" in cells.sql.upper()) == (count < 50 and engine.name != "duckdb")


def test_the_sums_of_several_responses_count_together(engine):
    values = np.random.default_rng(2).normal(size=(200, 74))
    table = {f"x{k}": column for k, column in enumerate(values.T)}
    means = (" + ".join(f"a * x{k}" for k in range(start, 72, 2)) for start in (0, 1))
    lines = (f"observe x{72 + k} : Row <- Normal(loc={mean}, scale=1)" for k, mean in enumerate(means))  # fmt: skip
    model = sf.program(program("sample a <- Normal(loc=0, scale=1)", *lines))
    fitted = 0.1 * values[:, :72].reshape(200, 36, 2).sum(axis=1)
    expected = stats.norm.logpdf(values[:, 72:], fitted).sum()
    assert sf.log_likelihood(model, engine.data(table), {"a": 0.1}) == pytest.approx(expected, rel=1e-11)  # fmt: skip
