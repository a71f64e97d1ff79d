"""Each limit in docs/limits.md is refused at once, with its figure and the way out."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import program

import suffice as sf
from suffice.collapsing import codes
from suffice.engines.files.engine import InFiles

PAGE = (Path(__file__).parents[2] / "docs" / "limits.md").read_text()
N = 2_500
TABLE = {"y": np.arange(N) % 4, "id": np.arange(N), "g": np.arange(N) % 3, "t": np.arange(N) % 250}
TABLE |= {f"x{i}": np.sin(np.arange(N) * (i + 1.0)) for i in range(41)}


def summed(count):
    return " + ".join(f"x{i}" for i in range(count))


@pytest.mark.parametrize(
    ("attempt", "figure", "advice"),
    [
        (lambda: sf.formula("y ~ x" + " + x" * 25_000), "100,000", "characters"),
        (lambda: sf.formula("y ~ " + "exp(" * 101 + "x" + ")" * 101), "100", "as a column"),
        (lambda: sf.formula(f"y ~ ({summed(20)})^3"), "1,000", "Cross fewer"),
        (lambda: sf.program("#" * 200_001), "200,000", "characters"),
        (lambda: sf.program(program("sample a <- Normal(loc=" + "exp(" * 101 + "1" + ")" * 101 + ", scale=1)")), "100", "with let"),
        (lambda: sf.fit("y ~ factor(id)", TABLE), "2,000", "(1 | factor(id))"),
        (lambda: sf.collapse("y ~ x0:factor(id)", TABLE), "2,000", "(0 + x0 | factor(id))"),
        (lambda: sf.collapse("y ~ s(x0, by = factor(t))", TABLE), "2,000", "2,250 of them for s(x0):factor(t); the limit is 2,000. Lower k, or join some levels of factor(t)."),
        (lambda: sf.collapse("y ~ ns(x0, df = 9):factor(t)", TABLE), "2,000", "fewer columns, or join some levels of factor(t)."),
        (lambda: sf.fit("id ~ 1", TABLE, family="categorical"), "100", "categories"),
        (lambda: sf.fit(f"y ~ ({summed(12)} | g)", TABLE), "12", "with ||"),
        (lambda: sf.fit(f"y ~ ({summed(40)} || g)", TABLE), "40", "(1 | g:f)"),
    ],
)  # fmt: skip
def test_a_limit_is_stated_on_the_page_and_in_the_error(attempt, figure, advice):
    with pytest.raises(sf.SufficeError) as caught:
        attempt()
    assert f" {figure}" in str(caught.value)
    assert advice in str(caught.value)
    assert f"| {figure} |" in PAGE


def test_too_many_cells_name_the_column_before_the_whole_table_is_grouped(monkeypatch, tmp_path):
    assert f"| {codes.MAX_CELLS:,} |" in PAGE
    monkeypatch.setattr(codes, "MAX_CELLS", 1_000)
    i, asked, run = np.arange(100_000), [], InFiles.run
    pq.write_table(pa.table({"y": i % 3, "g": i % 2, "price": i / 7}), tmp_path / "a.parquet")
    monkeypatch.setattr(InFiles, "run", lambda self, query: asked.append(query) or run(self, query))
    with pytest.raises(sf.DataError, match=r"over 1,000 cells.* price is most to blame"):
        sf.collapse("y ~ factor(g) + price", tmp_path / "a.parquet", family="poisson")
    assert all(query.head is not None for query in asked)


def test_the_limit_on_cells_holds_for_their_sum(monkeypatch):
    monkeypatch.setattr(codes, "MAX_CELLS", 1_000)
    first, second = (
        sf.collapse("y ~ (1 | id)", TABLE, where) for where in ("id < 900", "id >= 1600")
    )
    with pytest.raises(sf.DataError, match="id is most to blame"):
        first + second
