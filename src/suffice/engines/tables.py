"""Tables in memory: pandas, Polars, Arrow and dicts of arrays, a column at a time as Arrow."""

import sys
from collections.abc import Callable, Mapping, Sequence, Sized
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from suffice.engines.columns import column_of_type, levels_of
from suffice.errors import DataError, listing
from suffice.model.plates import level_label
from suffice.model.schema import Column, LazySchema

if TYPE_CHECKING:
    import pandas as pd


def is_instance(data: object, module: str, *classes: str) -> bool:
    """Without importing the library: if it is not loaded, this is not one of its objects."""
    loaded = sys.modules.get(module)
    return loaded is not None and isinstance(data, tuple(getattr(loaded, c) for c in classes))


def _to_arrow(values: Any) -> tuple[pa.ChunkedArray, tuple[str, ...] | None]:
    """A column, and the order of its levels if it declares one."""
    if is_instance(getattr(values, "dtype", None), "pandas", "CategoricalDtype"):
        coded = getattr(values, "cat", values)
        levels = tuple(map(level_label, coded.categories))
        codes = pa.array(coded.codes, mask=(coded.codes < 0).__array__())
        values = pa.DictionaryArray.from_arrays(codes, pa.array(levels, pa.string()), ordered=True)
        return pa.chunked_array([values]), levels
    if is_instance(values, "polars", "Series"):
        declared = (
            tuple(values.dtype.categories) if is_instance(values.dtype, "polars", "Enum") else None
        )
        return pa.chunked_array([values.to_arrow()]), declared
    if getattr(values, "dtype", None) is np.dtype(float) and not np.isnan(np.asarray(values)).any():
        values = pa.array(values, from_pandas=False)  # Arrow's own search for NaN is far slower.
    elif not isinstance(values, pa.Array | pa.ChunkedArray):
        try:
            values = pa.array(values, from_pandas=True)
        except OverflowError:  # Whole numbers past 2^63.
            values = pa.array(values, pa.decimal128(38, 0), from_pandas=True)
    column = values if isinstance(values, pa.ChunkedArray) else pa.chunked_array([values])
    if pa.types.is_float16(column.type):
        return column.cast(pa.float32()), None
    if pa.types.is_null(column.type):
        return column.cast(pa.float64()), None
    if not (pa.types.is_dictionary(column.type) and column.type.ordered):
        return column, None
    return column, tuple(dict.fromkeys(x for chunk in column.chunks for x in levels_of(chunk)))


class Table(LazySchema):
    """A schema that converts only the columns asked for, so an odd one elsewhere does no harm."""

    listed: list[str]

    def __init__(
        self, description: str, names: Sequence[object], fetch: Callable[[int], Any]
    ) -> None:
        self.description, self.listed, self._fetch = description, list(map(str, names)), fetch
        self._converted: dict[str, tuple[pa.ChunkedArray, tuple[str, ...] | None]] = {}

    def _convert(self, name: str) -> tuple[pa.ChunkedArray, tuple[str, ...] | None]:
        if name not in self._converted:
            if self.listed.count(name) > 1:
                raise DataError(f'the data have several columns called "{name}". Rename them.')
            try:
                self._converted[name] = _to_arrow(self._fetch(self.listed.index(name)))
            except (pa.ArrowException, TypeError, OverflowError) as error:
                raise DataError(
                    f'column "{name}" must be a flat list of values of one type: {error}.'
                ) from None
        return self._converted[name]

    def __getitem__(self, name: str) -> Column:
        if name not in self.listed:
            raise KeyError(name)
        column, levels = self._convert(name)
        return replace(column_of_type(column.type), levels=levels)

    @property
    def rows(self) -> int | None:
        first = self._fetch(0) if self.listed else None
        return len(first) if isinstance(first, Sized) and getattr(first, "ndim", True) else None

    def column(self, name: str) -> pa.ChunkedArray:
        return self._convert(name)[0]

    def thinned(self, step: int) -> "Table":
        """Rows from all over it, without converting the others."""
        return Table(self.description, self.listed, lambda i: self._fetch(i)[::step])

    def replacing(self, columns: Mapping[str, Any]) -> "Table":
        """With these columns added, or in place of those of the same names."""
        names = [*self.listed, *(name for name in columns if name not in self.listed)]
        return Table(
            self.description,
            names,
            lambda i: columns[names[i]] if names[i] in columns else self._fetch(i),
        )

    def arrow(self, spelling: Mapping[str, str]) -> pa.Table:
        """These columns, renamed."""
        columns = {name: self._convert(name)[0] for name in spelling}
        if len({len(column) for column in columns.values()}) > 1:
            lengths = listing(f'"{name}" ({len(column):,})' for name, column in columns.items())
            raise DataError(f"the columns must be equally long, but these differ: {lengths}.")
        return pa.table({spelling[name]: column for name, column in columns.items()})


def in_memory(data: Any) -> Table | None:
    if isinstance(data, Table):
        return data
    if is_instance(data, "pandas", "DataFrame"):
        return Table("a pandas DataFrame", list(data.columns), lambda i: data.iloc[:, i])
    if is_instance(data, "polars", "DataFrame"):
        return Table("a Polars DataFrame", data.columns, data.to_series)
    if isinstance(data, Mapping):
        return Table("a dict of arrays", list(data), list(data.values()).__getitem__)
    if isinstance(data, pa.RecordBatchReader):  # It can be read only once.
        data = data.read_all()
    if isinstance(data, pa.Table | pa.RecordBatch):
        return Table("an Arrow table", data.column_names, data.column)
    return None


def table_of(data: Any) -> Table:
    table = in_memory(data)
    assert table is not None
    return table


def with_columns(data: Any, columns: Mapping[str, pa.Array]) -> Any:
    """A copy of a table in memory, of its own type, with these columns set."""
    if is_instance(data, "polars", "DataFrame"):
        return data.with_columns(sys.modules["polars"].Series(n, c) for n, c in columns.items())
    if isinstance(data, Mapping):
        arrays = {n: c.to_numpy(zero_copy_only=False, writable=True) for n, c in columns.items()}
        return {**data, **arrays}
    if is_instance(data, "pandas", "DataFrame"):
        copy = data.copy()
        for name, column in columns.items():
            copy[name] = column.to_pandas().array
        return copy
    return pa.table(dict(zip(data.column_names, data.columns, strict=True)) | dict(columns))


def as_frame(table: pa.Table) -> "pd.DataFrame":
    """Whole numbers and truth values stay so, even where some are missing."""
    import pandas as pd

    frame: pd.DataFrame = table.to_pandas(ignore_metadata=True)
    for place, column in enumerate(table.columns):
        if column.null_count and column_of_type(column.type).kind in ("integer", "boolean"):
            frame.isetitem(place, pd.arrays.ArrowExtensionArray(column))
    return frame
