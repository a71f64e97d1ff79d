"""Numbers in memory, which need not pass through DuckDB."""

import numpy as np
import pyarrow as pa
import pytest

import suffice as sf

X = np.array([-0.0, np.nan, 2.5, 0.0, 7.0])


@pytest.mark.parametrize("column", [X.copy(), pa.array(X), pa.array(X, from_pandas=True)])
def test_held_rows_drop_nan_and_keep_no_sign_of_zero(column):
    table = {"x": column, "g": list("abcab"), "y": np.arange(5.0)}
    cells = sf.collapse("y ~ x + g", table, strategy="rows")
    rows = cells.to_pandas()
    assert cells.dropped_by == {"x": 1}
    assert rows["x"].tolist() == [0, 2.5, 0, 7] and not np.signbit(rows["x"]).any()
    assert rows["g"].tolist() == list("acab") and rows["y"].tolist() == [0, 2, 3, 4]


def test_held_rows_outlast_a_change_to_the_table():
    table = {"x": np.arange(4.0), "y": np.arange(4.0) % 3}
    cells = sf.collapse("y ~ x", table, strategy="rows")
    table["x"][:] = 9
    assert cells.to_pandas()["x"].tolist() == [0, 1, 2, 3]


def test_an_odd_column_that_is_not_read_does_no_harm():
    table = {"odd": [{}, 1], "x": np.arange(4.0), "y": np.arange(4.0) % 3}
    assert sf.collapse("y ~ x", table, strategy="rows").rows == 4


def test_columns_of_unlike_lengths_are_refused():
    with pytest.raises(sf.DataError, match="equally long"):
        sf.collapse("y ~ x", {"y": np.arange(4.0), "x": np.arange(5.0)}, strategy="rows")
