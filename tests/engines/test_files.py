"""Files as people save them: each gives the clean table's likelihood, or an error with the way out."""

import bz2
import csv
import gzip
import struct
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy import stats

import suffice as sf
from suffice.engines import columns, session
from suffice.engines.files import table as files
from suffice.engines.opening import open_data

rng, N = np.random.default_rng(3), 48
TABLE = pd.DataFrame(
    {
        "day": pd.Timestamp("2024-01-05") + pd.to_timedelta(rng.integers(80, size=N), "D"),
        "city": np.resize(["Oslo", "São Paulo", "Zürich"], N),
        "price": rng.lognormal(7, 1, N).round(2),
        "member": rng.random(N) < 0.5,
        "change": rng.normal(size=N).round(2),
        "visits": rng.poisson(4, N),
    }
)
MODEL = sf.formula("visits ~ city + log(price) + member + change + month(day)")
VALUES = {"Intercept": 1, "city[São Paulo]": 0.5, "city[Zürich]": -1, "log(price)": 0.3, "member": 0.7, "change": 0.2, "month(day)": 0.1, "sigma": 2}  # fmt: skip
LATE = 30_000  # Rows, which is past every sample that is taken of a file.


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def text(table=TABLE, **options):
    return table.to_csv(index=False, **options)


def lines(table=TABLE, **options):
    return table.assign(day=table["day"].dt.strftime("%F")).to_json(orient="records", **{"lines": True} | options)  # fmt: skip


def spelt(**formats):
    return TABLE.assign(**{name: TABLE[name].map(spell) for name, spell in formats.items()})


def inserted(line, at):
    rows = text().splitlines()
    return "\n".join([*rows[:at], line, *rows[at:], ""])


def saved(content, name="shop.csv"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


def assert_clean(data, table=TABLE, dropped=0):
    mean = 1 + table["city"].map({"Oslo": 0, "São Paulo": 0.5, "Zürich": -1})
    mean += 0.3 * np.log(table["price"]) + 0.7 * table["member"] + 0.2 * table["change"]
    expected = stats.norm.logpdf(table["visits"], mean + 0.1 * table["day"].dt.month, 2).sum()
    cells = sf.collapse(MODEL, data)
    assert (cells.rows, cells.dropped) == (len(table), dropped)
    # The same decimals are read, so only rounding may separate the two.
    assert sf.log_likelihood(MODEL, cells, VALUES) == pytest.approx(expected, rel=1e-11)


def european(number):
    return f"{number:,.2f}".translate(str.maketrans(",.", ".,"))


SAME = {
    "plain": text(),
    "tabs": text(sep="\t"),
    "decimal commas": text(sep=";", decimal=","),
    "points between thousands": text(spelt(price=european, change=european), sep=";"),
    "commas between thousands": text(spelt(price="{:,.2f}".format)),
    "Excel's UTF-8": "\ufeffsep=;\r\n" + text(sep=";", lineterminator="\r\n"),
    "mixed line ends": text().replace("\n", "\r\n", 9),
    "a title": "Visits in 2024\n\n" + text().rstrip(),
    "a padded title and group names": "Visits,,,,,\nExported,2024-04-01,,,,\nWhen,Who,,,,\n" + text(),
    "empty lines": inserted("\n   ", 9) + "\n\n",
    "spaces around everything": text().replace(",", " , "),
    "no-break spaces": text().replace("São Paulo", "\u00a0São\u00a0Paulo", 3),
    "padding of other kinds": text().replace("Oslo", "Oslo\0", 2).replace("Zürich", "Zürich\t", 2),
    "accents as macOS stores them": text().replace("ü", "u\u0308", 5),
    "quotes around everything": text(quoting=csv.QUOTE_ALL),
    "row names": TABLE.to_csv(),
    "a separator after every row": text(lineterminator=",\n"),
    "capitals": text(TABLE.rename(columns=str.upper)).replace("True", "TRUE"),
    "a typographic minus": text(spelt(change=lambda x: str(x).replace("-", "−"))),
    "day first": text(date_format="%d.%m.%Y"),
    "month first": text(date_format="%m/%d/%Y %I:%M %p"),
    "as Stata prints dates": text(date_format="%d%b%Y").replace("Jan", "jan"),
    "year first, in the afternoon": text(date_format="%Y/%m/%d 01:30:00 PM"),
    "a title of several lines": '"Visits\nby day",,,,,\n' + text(),
    "a title with quotes": 'Visits, "all" of them\n\n' + text(),
    "a wrapped name": text(TABLE.assign(**{"depth\n(cm)": 1}), lineterminator="\r\n"),
    "R's row names": TABLE.to_csv(index_label=False, quoting=csv.QUOTE_NONNUMERIC),
    "an unnamed column": text(TABLE.assign(**{"": "a", "z": 1})),
    "names that are years": "Source,survey\n\n" + text(TABLE.assign(**{"2000": 1, "2010": 2})),
    "months by name": text(date_format="%d %b %Y"),
}  # fmt: skip


@pytest.mark.parametrize("name", SAME)
def test_a_way_of_saving_gives_the_clean_result(name):
    assert_clean(saved(SAME[name]))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("shop.TSV.gz", gzip.compress(text(sep="\t").encode())),
        ("shop.csv.bz2", bz2.compress(text().encode())),
        ("shop.jsonl", lines()),
        ("shop.json", lines(lines=False)),
        ("shop [1]*.txt", text()),
    ],
    ids=lambda value: value[:14] if str(value).startswith("shop") else "",
)
def test_a_format_gives_the_clean_result(name, content):
    saved("x\n1\n", "shop 1.txt")  # A glob would match it.
    assert_clean(saved(content, name))


def test_an_archive_of_one_table_is_read():
    with zipfile.ZipFile("shop.zip", "w") as archive:
        archive.writestr("export/shop.csv", text())
        archive.writestr("__MACOSX/._shop.csv", "x")
    assert_clean("shop.zip")
    with zipfile.ZipFile("shop.zip", "a") as archive:
        archive.writestr("more.csv", text())
    with pytest.raises(sf.DataError, match="must hold one table"):
        sf.collapse(MODEL, "shop.zip")


def test_missing_values_and_rows_of_bare_separators_are_counted():
    content = text(TABLE.assign(price=TABLE["price"].mask(TABLE.index < 2)), na_rep="NA")
    assert_clean(saved(content.replace("NA", " NA ", 1) + ",,,,,\n"), TABLE[2:], dropped=3)


def test_a_quoted_na_is_namibia():
    cells = sf.collapse("y ~ g", saved('g,y\n"NA",1\nNO,2\nNA,3\nNO,5\n'))
    assert (cells.keys["g"].to_pylist(), cells.dropped) == (["NA", "NO"], 1)


FEW_DAYS = TABLE.assign(day=pd.to_datetime(np.resize(["2024-01-02", "2024-03-04"], N)))
THOUSANDS = TABLE.assign(price=1.125 + np.arange(N) / 4, change=1)
SETTLED = {  # The content, the table that it holds, and the option that the error must name.
    "cp1252": (text().encode("cp1252"), TABLE, {"encoding": "cp1252"}),
    "utf-16": (text(sep="\t").encode("utf-16"), TABLE, {"encoding": "utf-16"}),
    "day or month": (text(FEW_DAYS, date_format="%d/%m/%Y"), FEW_DAYS, {"dates": "%d/%m/%Y"}),
    "decimals or thousands": (text(THOUSANDS, sep=";", decimal=","), THOUSANDS, {"decimal": ","}),
    "another word for missing": (inserted("2024-01-09,Oslo,n/a,True,0,1", 5), TABLE, {"missing": "n/a"}),
    "two-digit years": (text(date_format="%d/%m/%y"), TABLE, {"dates": "%d/%m/%y"}),
    "aligned columns": (TABLE.assign(city='"' + TABLE["city"] + '"').to_string(index=False), TABLE, {"delimiter": " "}),
    "totals": (inserted(f"2024-01-09,Oslo,{TABLE['price'].sum():.1f},True,0,1", N + 1), TABLE, {"totals": "drop"}),
    "a table above": ("a,b,c,d,e,f\n1,2,3,4,5,6\n\n" + text(), TABLE, {"skip": 3}),
    "an unusual separator": (text(sep="^"), TABLE, {"delimiter": "^"}),
}  # fmt: skip


@pytest.mark.parametrize("name", SETTLED)
def test_the_error_names_the_option_that_settles_it(name):
    content, table, options = SETTLED[name]
    with pytest.raises(sf.DataError, match=f"--{next(iter(options))} "):
        sf.collapse(MODEL, saved(content))
    assert_clean(sf.csv("shop.csv", **options), table, dropped=int("missing" in options))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (inserted("2024-01-09,Oslo,about 5,True,0,1", 5), r'"price" holds numbers.* 1 row, such as "about 5"'),
        (text(spelt(price="{} kg".format)), r'"price" holds numbers.*kg'),
        (inserted('2024-01-09,Oslo,"5,5",True,0,1', 5), '"5,5". Write them all one way'),
        (text(spelt(change=lambda x: f"({-x})" if x < 0 else x)), "minus sign in front"),
        (inserted(",,EUR,,%,count", 1), '"(EUR|count|%)"'),
        (inserted("2024-02-30,Oslo,5,True,0,1", 5), "impossible date"),
        (inserted("2024-01-09,Oslo,5,True,0,1,9", 5), "line 6 .* has more"),
        (text()[:-9], "line 49 .* cut short"),
        (inserted('2024-01-09,"Oslo,5,True,0,1', 5), "line 6 .* opens a quote"),
        (inserted("Total,,99999,,1.5,200", N + 1), "totals"),
        (text() + text(), "repeats its header"),
        (text().replace("change", "price"), 'several columns called "price"'),
        (text(TABLE[:0]), "empty below its header"),
        ("", "is empty"),
    ],
    ids=lambda value: value if 0 < len(value) < 70 else "",
)  # fmt: skip
def test_no_row_is_misread_or_skipped_silently(content, message):
    with pytest.raises(sf.DataError, match=message):
        sf.collapse(MODEL, saved(content))


@pytest.mark.parametrize(
    ("last", "levels", "total"),
    [
        ('"7",0.4', [7, 8], 0.4),
        ("07,1", ["07", "7", "8"], 1),
        ("1600000000000000001,1", [7, 8, 1600000000000000001], 1),
    ],
    ids=["quotes and decimals", "a leading zero", "a long id"],
)
def test_what_first_appears_late_is_read_as_if_it_came_first(last, levels, total):
    cells = sf.collapse("y ~ factor(g)", saved("g,y\n" + "7,1\n8,3\n" * LATE + last))
    assert cells.keys["g"].to_pylist() == levels
    found = cells.to_pandas()
    assert found["rows"] @ found["mean(y)"] == pytest.approx(4 * LATE + total, rel=1e-13)


def test_a_late_word_among_numbers_is_an_error_and_not_a_factor():
    rows = "".join(f"{i / 8},1\n" for i in range(LATE))
    with pytest.raises(sf.DataError, match=r'"x" holds numbers.* 1 row, such as "unknown"'):
        sf.collapse("y ~ x", saved(f"x,y\n{rows}unknown,2\n"))
    with pytest.raises(sf.DataError, match=r'30,000 different numbers, but also "unknown"'):
        sf.collapse("y ~ x", pd.read_csv("shop.csv", dtype={"x": str}))


def test_a_column_can_be_kept_as_text():
    cells = sf.collapse("y ~ g", sf.csv(saved("g,y\n1.0,1\n1.00,2\n1.0,4\n"), text="g"))
    assert cells.keys["g"].to_pylist() == ["1.0", "1.00"]


def test_levels_that_differ_only_in_case_or_spaces_are_pointed_out():
    content = text().replace("Oslo", "OSLO", 4).replace("o P", "o  P", 4)
    shown = str(sf.fit("visits ~ city", saved(content), "laplace", seed=1))
    assert '"OSLO" / "Oslo" and "São  Paulo" / "São Paulo"' in shown


def test_names_that_differ_only_in_case_stay_apart():
    saved("x,X,y\n1,10,1\n2,30,3\n4,20,2\n", "a.csv")
    assert sf.collapse("y ~ X", "a.csv").to_pandas()["mean(X)"].tolist() == [20]
    with pytest.raises(sf.DataError, match='Did you mean "x" or "X"'):
        sf.collapse("y ~ xx", "a.csv")
    assert list(sf.collapse("Y ~ .", saved("x,y\n1,1\n2,3\n4,2\n")).schema) == ["x", "Y"]


@pytest.mark.parametrize("data", ["days", "days/**/*.csv*", ["days/1.csv", "days"]], ids=str)
def test_text_files_whose_layout_drifts(data):
    saved(text(TABLE[:16]), "days/1.csv")
    saved(text(TABLE.iloc[16:32, ::-1].rename(columns=str.title), sep=";"), "days/2.csv")
    saved(gzip.compress(text(TABLE[32:].assign(note="new")).encode()), "days/late/3.csv.gz")
    saved(text(TABLE[:0]), "days/holiday.csv")
    saved("Sales by day.", "days/README.md")
    assert_clean(data)


def test_parquet_files_whose_order_and_types_drift():
    table = TABLE.assign(change=np.where(TABLE.index < 16, 1, TABLE["change"]))
    table[:16].astype({"change": "int8", "city": "category"}).to_parquet("1.parquet")
    table.iloc[16:32, ::-1].astype({"visits": float}).to_parquet("2.parquet")
    table[32:].astype({"price": str}).rename(columns=str.upper).to_parquet("3.parquet")
    assert_clean("*.parquet", table)


def test_a_file_that_lacks_a_column_has_its_rows_reported():
    TABLE[:40].to_parquet("1.parquet")
    TABLE[40:].drop(columns="price").to_parquet("2.parquet")
    assert sf.collapse(MODEL, "*.parquet").dropped_by == {"price": 8}


def test_hive_partitions_give_columns():
    TABLE.to_parquet("shop", partition_cols=["city", "member"])
    saved("", "shop/_SUCCESS")
    assert_clean("shop")


def test_nan_in_parquet_is_missing_though_its_statistics_hide_it():
    pq.write_table(pa.table({"x": [1.0, np.nan, 1.0], "y": [1, 2, 4]}), "a.parquet")
    assert sf.collapse("y ~ x", "a.parquet", family="poisson").dropped_by == {"x": 1}
    assert sf.collapse("y ~ 1", "a.parquet", where="x < 5").rows == 2


@pytest.mark.parametrize(
    ("name", "whole"),
    [
        ("shop.parquet", TABLE.to_parquet()),
        ("shop.csv.gz", gzip.compress(text(pd.concat([TABLE] * 1000)).encode(), 1)),
        ("shop.csv.zst", pa.compress(text(pd.concat([TABLE] * 1000)).encode(), "zstd", asbytes=True)),
        ("shop.jsonl.gz", gzip.compress(lines().encode())),
        ("shop.jsonl", lines().encode()),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)  # fmt: skip
def test_a_truncated_file_gives_no_partial_result(name, whole):
    for lost in 6, len(whole) // 50:
        with pytest.raises(sf.DataError, match=name):
            sf.collapse(MODEL, saved(whole[:-lost], name))


@pytest.mark.parametrize(
    ("files", "data", "message"),
    [
        (["shop.csv"], "shops.csv", 'Did you mean "shop.csv"'),
        (["shop.rds"], "shop.rds", "binary .rds file.*Save it as Parquet or CSV"),
        (["shop.xlsx"], "shop.xlsx", "as a spreadsheet"),
        (["shop.dta"], "shop.dta", "as Stata"),
        (["shop.sas7bdat"], "shop.sas7bdat", "as SAS"),
        (["all/a.csv", "all/a.csv.bak"], "all", "a.csv.bak"),
        (["all/a.csv", "all/_b.csv"], "all", "_b.csv"),
        (["all/a.csv", "all/a (1).csv"], "all/*", r"a \(1\).csv. looks like a copy"),
        (["all/y=1/a.csv", "all/_delta_log/0.json"], "all/*/*.csv", "deleted rows"),
        (["all/a.csv", "all/b.jsonl"], "all", "the files mix"),
        (["all/a.csv", "all/_delta_log/0.json"], "all", "deleted rows"),
        ([], "s3://key:secret@bucket/a.parquet", "^s3:// is not a file on this machine[^@]*$"),
    ],
)
def test_a_path_that_cannot_be_read_says_why(files, data, message):
    for name in files:
        saved(text(), name)
    with pytest.raises(sf.DataError, match=message):
        sf.collapse(MODEL, data)


@pytest.mark.parametrize(
    "options", [{"delimiter": ";;"}, {"decimal": "x"}, {"skip": -1}, {"encoding": "ansii"}], ids=str
)
def test_a_faulty_option_is_named(options):
    with pytest.raises(sf.ModelError, match=next(iter(options))):
        sf.csv("shop.csv", **options)


def test_several_missing_codes_are_named_and_a_number_matches_however_written():
    saved("y,x\n" + "".join(f"{i},{x}\n" for i, x in enumerate([0, 1, ".", 1, ".a", 0, "-9.00"])))
    with pytest.raises(sf.DataError, match=r'missing=\["\.", "\.a"\]'):
        sf.collapse("y ~ x", "shop.csv")
    assert sf.collapse("y ~ x", sf.csv("shop.csv", missing=[".", ".a", -9])).dropped == 3


def with_totals(table, label):
    return pd.concat([table, table.sum().to_frame().T.assign(g=label)])


@pytest.mark.parametrize("rows", [4, 30])
@pytest.mark.parametrize("layout", ["last", "first", "footnote", "packed", "subtotals", "rounded", "in a folder"])  # fmt: skip
def test_totals_are_found_by_their_arithmetic(layout, rows):
    i = np.arange(rows)
    table = pd.DataFrame({"g": [f"r{k}" for k in i], "y": i % 7 + 1, "x": i / 3})
    whole = with_totals(table, "Сумма")
    if layout == "subtotals":
        parts = with_totals(table[: rows // 2], "A"), with_totals(table[rows // 2 :], "B")
        whole = pd.concat([*parts, whole[-1:]])
    content = text(whole[::-1] if layout == "first" else whole.astype({"x": float}), float_format="%.1f" if layout == "rounded" else None)  # fmt: skip
    content += ",,\nSource: survey,,\n" if layout == "footnote" else ""
    name = saved(gzip.compress(content.encode()), "shop.csv.gz") if layout == "packed" else saved(content)  # fmt: skip
    if layout == "in a folder":
        name = [name, saved(text(table[:0]), "none.csv")]
    with pytest.raises(sf.DataError, match="holds totals"):
        sf.collapse("y ~ x", name)
    assert sf.collapse("y ~ x", sf.csv(name, totals="drop")).rows == rows
    assert sf.collapse("y ~ x", sf.csv(name, totals="keep")).rows == len(whole)


@pytest.mark.parametrize("grand", [True, False])
@pytest.mark.parametrize("block", [3, 100, 5000])
def test_subtotals_of_signed_amounts_are_found(block, grand):
    table = pd.DataFrame({"g": "sale", "y": np.random.default_rng(1).normal(20, 90, 3 * block).round(2)})  # fmt: skip
    parts = [with_totals(table[k * block : (k + 1) * block], "Subtotal") for k in range(3)]
    saved(text(pd.concat(parts + [with_totals(table, "Total")[-1:]] * grand), float_format="%.2f"))
    with pytest.raises(sf.DataError, match="holds totals"):
        sf.collapse("y ~ 1", "shop.csv")
    assert sf.collapse("y ~ 1", sf.csv("shop.csv", totals="drop")).rows == len(table)


@pytest.mark.parametrize("last", ["Total,0.31", "Average:,0.31\n,"])
def test_a_last_row_that_is_called_a_total_need_not_add_up(last):
    saved(f"g,y\na,0.2\nb,0.5\nc,0.3\n{last}\n")
    with pytest.raises(sf.DataError, match=r"row 4 .* holds totals"):
        sf.collapse("y ~ 1", "shop.csv")
    assert sf.collapse("y ~ 1", sf.csv("shop.csv", totals="drop")).rows == 3
    assert sf.collapse("y ~ 1", saved("g,y\ntotal,0.2\npartial,0.6\ntotal,0.3\n")).rows == 3


def test_a_header_repeated_among_words_is_no_level():
    with pytest.raises(sf.DataError, match="repeats its header"):
        sf.collapse("y ~ g", saved("g,y\na,u\nb,v\na,w\n" * 2), family="categorical")


@pytest.mark.slow
def test_ordinary_rows_are_not_taken_for_totals():
    draws = np.random.default_rng(0)
    for rows in 3, 5, 8, 12, 20, 50, 200:
        for _ in range(6):
            columns = draws.poisson([0.1, 1, 5], (rows, 3)), draws.integers(-2, 3, (rows, 1))
            table = pd.DataFrame(np.hstack(columns), columns=list("abcy"))
            assert sf.collapse("y ~ a + b + c", saved(text(table))).rows == rows


def test_a_large_file_is_tallied_or_spooled_with_the_same_result(monkeypatch):
    monkeypatch.setattr(files, "_LARGE", 0)
    monkeypatch.setattr(files, "_SMALL", 0)
    for module in columns, session:
        monkeypatch.setattr(module, "IN_MEMORY", 0)
    assert_clean(saved(text()))
    many = pd.concat([TABLE] * 20)
    assert_clean(saved(text(many)), many)
    assert open_data("shop.csv", ["city", "visits"]).stored.tally.rows < N
    fit = sf.fit("visits ~ city", "shop.csv", family="poisson", seed=1)
    assert fit.check(by="member") is not None and len(fit.predict("shop.csv")) == len(many)
    for line, message in (("many", 'in 2 rows, such as "many"'), (many["visits"].sum(), "totals")):
        extra = f"2024-01-09,Oslo,5,True,0,{line}\n" * (2 if line == "many" else 1)
        with pytest.raises(sf.DataError, match=message):
            sf.collapse("visits ~ city", saved(text(many) + extra))


def test_a_query_in_stages_counts_every_row_of_a_file_that_is_tallied(monkeypatch):
    monkeypatch.setattr(files, "_LARGE", 0)
    monkeypatch.setattr(files, "_SMALL", 0)
    x = np.arange(4_000) % 20
    path = saved(text(pd.DataFrame({"x": x, "y": x % 3})))
    assert open_data(path, ["x", "y"]).stored.tally.rows == 20
    cells = sf.collapse("y ~ bs(x, df = 6)", path)
    (held,) = cells.moments.values()
    assert cells.rows == len(x)
    assert np.sum(held.root[0, :, -1] ** 2) == pytest.approx(np.var(x % 3) * len(x), rel=1e-12)


def test_a_folder_loses_no_table_and_doubles_none():
    saved(text(TABLE[:16]), "all/jan.csv")
    saved(text(TABLE[16:32]), "all/feb.txt")
    saved(text(TABLE[32:]), "elsewhere/mar.csv")
    Path("all/linked").symlink_to("../elsewhere")
    saved(text(TABLE[:9]), "all/_temporary/0/part.csv")
    for data in "all", "all/**/*", "all/*":
        assert_clean(data)
    saved(gzip.compress(text(TABLE[:16]).encode()), "all/jan.csv.gz")
    with pytest.raises(sf.DataError, match=r"jan.csv.gz. looks like a copy"):
        sf.collapse(MODEL, "all")


def test_other_programs_files_open_by_path():
    TABLE.to_feather("shop.feather")
    TABLE.to_stata("shop.dta", write_index=False, version=118)
    with pd.ExcelWriter("shop.xlsx") as book:
        TABLE.to_excel(book, sheet_name="Visits", index=False, startrow=2, startcol=1)
        book.sheets["Visits"]["B1"] = "Visits in 2024"
    for name in "shop.feather", "shop.dta", "shop.xlsx":
        assert_clean(name)
    with pd.ExcelWriter("shop.xlsx", mode="a") as book:
        TABLE[:9].to_excel(book, sheet_name="Some", index=False)
    with pytest.raises(sf.DataError, match='--sheet "Visits"'):
        sf.collapse(MODEL, "shop.xlsx")
    assert_clean(sf.csv("shop.xlsx", sheet="Some"), TABLE[:9])
    with pytest.raises(sf.DataError, match="binary file"):
        sf.collapse(MODEL, saved(b"SQLite format 3\0\x10\0", "shop"))


def test_a_sheet_of_notes_and_an_empty_row_are_passed_over():
    with pd.ExcelWriter("shop.xlsx") as book:
        pd.DataFrame({"Read me": ["Exported in April"]}).to_excel(book, sheet_name="Notes", index=False)  # fmt: skip
        TABLE.to_excel(book, sheet_name="Visits", index=False)
        book.sheets["Visits"].insert_rows(9)
    assert_clean("shop.xlsx")


@pytest.mark.parametrize("name", ["shop.xlsx", "shop.json"])
def test_a_decimal_comma_leaves_real_numbers_alone(name):
    table = pd.DataFrame({"x": ["1,500", "2,250", "5,250"], "y": [1.125, 2.375, 5.5]})
    table.to_excel("shop.xlsx", index=False)
    table.assign(y=[1.125, 2.125, 5.75]).to_json("shop.json", orient="records")
    found = sf.collapse("y ~ x", sf.csv(name, decimal=",")).to_pandas()
    assert (found["mean(x)"][0], found["mean(y)"][0]) == pytest.approx((3, 3), rel=1e-14)
    with pytest.raises(sf.DataError, match="--decimal"):
        sf.collapse("y ~ x", name)


def test_nested_json_passes_through_a_simulation():
    saved('{"x": 1, "tags": ["a"]}\n{"x": 2, "tags": []}\n', "shop.jsonl")
    made = sf.simulate("y ~ x", "shop.jsonl", {"Intercept": 0, "x": 1, "sigma": 1}, seed=1)
    assert made["tags"].tolist() == ['["a"]', "[]"]


def test_empty_text_in_stata_is_missing():
    table = pd.DataFrame({"g": ["a", "", "b", "a"], "y": [1, 2, 7, 3]})
    table.assign(h=pd.Categorical(list("zzxx"), list("zx"))).to_stata("a.dta", write_index=False)
    cells = sf.collapse("y ~ g + h", "a.dta")
    assert (cells.dropped_by, cells.schema["h"].levels) == ({"g": 1}, ("z", "x"))


def test_a_measurement_with_one_label_in_stata_is_no_factor():
    table = pd.DataFrame({"age": [*range(20, 80), 99], "y": np.arange(61) % 4})
    table.to_stata("a.dta", write_index=False, value_labels={"age": {99: "refused"}})
    with pytest.raises(sf.DataError, match='60 different numbers, but also "refused"'):
        sf.fit("y ~ age", "a.dta")


def test_a_loaded_fit_opens_its_parquet_file_again():
    TABLE.to_parquet("shop.parquet")
    fit = sf.fit("visits ~ city", "shop.parquet", "laplace", family="poisson", seed=1)
    fit.save("fit.nc")
    pd.testing.assert_frame_equal(sf.Fit.load("fit.nc").average(by="member"), fit.average(by="member"))  # fmt: skip


def test_a_sas_transport_file_opens_by_path():
    def record(*fields):
        return b"".join(fields).ljust(80)

    def banner(name, digits=b"0" * 30):
        return record(b"HEADER RECORD*******%-8sHEADER RECORD!!!!!!!" % name, digits)

    def ibm(k):  # A whole number from 0 to 15, in IBM's floating point.
        return bytes([0x41 if k else 0, k << 4]) + bytes(6)

    when, columns = b"01JAN24:00:00:00", [(1, 8, b"y", 0), (2, 8, b"g", 8)]
    names = b"".join(struct.pack(">4h8s40s8s3h2s8s2hi52s", kind, 0, size, k, name.ljust(8), b"", b"", 0, 0, 0, b"", b"", 0, 0, at, b"") for k, (kind, size, name, at) in enumerate(columns))  # fmt: skip
    content = b"".join([
        banner(b"LIBRARY"), record(b"SAS     SAS     SASLIB  9.4     Linux".ljust(64), when), record(when),
        banner(b"MEMBER", b"000000000000000001600000000140"), banner(b"DSCRPTR"),
        record(b"SAS     SHOP    SASDATA 9.4     Linux".ljust(64), when), record(when),
        banner(b"NAMESTR", b"0000000002" + b"0" * 20), names.ljust(320), banner(b"OBS"),
        b"".join(ibm(k) + (b"a", "é".encode())[k % 2].ljust(8) for k in range(10)),
    ])  # fmt: skip
    cells = sf.collapse("y ~ g", saved(content, "shop.xpt")).to_pandas()
    assert dict(zip(cells["g"], cells["mean(y)"], strict=True)) == {"a": 4, "é": 5}
    assert sf.collapse("y ~ 1", "shop.xpt", where="y > 0").rows == 9


@pytest.mark.parametrize("ordered", [True, False])
def test_a_file_gives_the_levels_of_its_data_frame_only_if_it_declares_them(ordered):
    levels = ("low", "mid", "high")
    table = pd.DataFrame({"g": pd.Categorical(["high", "low", "mid"] * 4, levels, ordered), "y": range(12)})  # fmt: skip
    table.to_parquet("a.parquet", row_group_size=1)
    table.to_feather("a.feather")
    table.to_parquet("lost.parquet", use_dictionary=False)
    pl.from_pandas(table).cast({"g": pl.Enum(levels)}).write_parquet("enum.parquet")
    for name in "a.parquet", "a.feather", "enum.parquet":
        assert sf.collapse("y ~ g", name).schema["g"].levels == levels
    assert sf.collapse("y ~ g", "lost.parquet").schema["g"].levels is None


@pytest.mark.parametrize("form", ["({})", "{}-"])
def test_a_short_column_of_mostly_accountants_negatives_is_no_factor(form, tmp_path):
    values = [form.format(k / 8) if k < 19 else str(k / 8) for k in range(1, 31)]
    (path := tmp_path / "t.csv").write_text("y,x\n" + "".join(f"{len(x)},{x}\n" for x in values))
    with pytest.raises(sf.DataError, match="any minus sign in front"):
        sf.collapse("y ~ x", path)
