"""Write a table to a file, in the format that its name asks for, or as CSV to stdout."""

import sys
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.compute as pc

from suffice.engines.files.formats import CODECS, SUFFIXES, UNREAD, extension
from suffice.engines.tables import as_frame
from suffice.errors import ModelError
from suffice.writing import NEW_FILE

if TYPE_CHECKING:
    import pandas as pd

# What a spreadsheet would run: anything that starts like a formula, short of a signed number.
_FORMULA = r"^\s*([=@]|[+-].*[^\d.,\seE+-]|[+-].*\d\s*[+-])"


def is_parquet(path: Path | None) -> bool:
    return path is not None and SUFFIXES.get(extension(path)) == "Parquet"


def check_output(path: Path | None) -> None:
    if path is None:
        return
    format_ = SUFFIXES.get(extension(path), "CSV")
    packed_parquet = format_ == "Parquet" and path.suffix.lower() in CODECS
    if (
        format_ not in ("CSV", "Parquet")
        or packed_parquet
        or path.suffix.lower() in (*UNREAD, ".zip")
    ):
        raise ModelError(f'cannot write "{path}". Name a .parquet, .csv, .tsv or .csv.gz file.')
    NEW_FILE.check(path)


def _inert(text: Any) -> Any:
    """With the apostrophe that tells a spreadsheet to leave text as it is."""
    text = text.cast(pa.string())
    marked = pc.binary_join_element_wise("'", text, "")
    return pc.if_else(pc.match_substring_regex(text, _FORMULA), marked, text)


def _is_text(stored: pa.DataType) -> bool:
    stored = stored.value_type if pa.types.is_dictionary(stored) else stored
    return stored in (pa.string(), pa.large_string(), pa.string_view())


def _csv(table: pa.Table, delimiter: str, header: bool, as_written: bool) -> str:
    if not as_written:
        columns = [_inert(c) if _is_text(c.type) else c for c in table.columns]
        table = pa.table(columns, names=_inert(pa.array(table.column_names)).to_pylist())
    return as_frame(table).to_csv(sep=delimiter, header=header, index=False, lineterminator="\n")


def from_frame(frame: "pd.DataFrame") -> pa.Table:
    """With one plain name for each column, such as mean[agree]."""
    names = [f"{c[0]}[{c[1]}]" if isinstance(c, tuple) else str(c) for c in frame.columns.tolist()]
    return pa.Table.from_pandas(frame.set_axis(names, axis=1), preserve_index=False)


def write(parts: Iterable[pa.Table], path: Path | None, as_written: bool = False) -> None:
    """Text that came `as_written` in a CSV file goes back as it was."""
    if path is None:
        for number, part in enumerate(parts):
            sys.stdout.write(_csv(part, ",", not number, as_written))
        return
    with NEW_FILE.writing(path) as file, ExitStack() as finishing:
        if is_parquet(path):
            from pyarrow.parquet import ParquetWriter

            writer = None
            for part in parts:
                writer = writer or finishing.enter_context(ParquetWriter(file, part.schema))
                writer.write_table(part.cast(writer.schema))
            return
        codec = CODECS.get(path.suffix.lower())
        delimiter = "\t" if extension(path) in (".tsv", ".tab") else ","
        for number, part in enumerate(parts):
            text = _csv(part, delimiter, not number, as_written).encode()
            file.write(_packed(text, codec) if codec else text)


def _packed(data: bytes, codec: str) -> pa.Buffer:
    """Each of these formats lets a file hold several packed parts, end to end."""
    sink = pa.BufferOutputStream()
    with pa.CompressedOutputStream(sink, codec) as packing:
        packing.write(data)
    return sink.getvalue()
