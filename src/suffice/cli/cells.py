"""`suffice collapse`, `suffice merge` and `suffice sql`."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import suffice
from suffice.cli.data import DataOptions
from suffice.cli.options import ModelOptions, Progress, Strategy
from suffice.errors import ModelError, printable

Output = Annotated[Path, Option("--output", "-o", help="The Parquet file to save the cells in.")]


def collapse(
    model_options: ModelOptions,
    data_options: DataOptions,
    output: Output,
    strategy: Strategy = "exact",
    summed: Annotated[
        bool, Option("--summed", help="DATA holds the result of suffice sql, or counts and sums.")
    ] = False,
    progress: Progress = None,
) -> None:
    """Collapse the rows and save the cells, to merge or to fit later."""
    from suffice.collapsing.storage import SAVED_CELLS

    SAVED_CELLS.check(output)
    model, where = model_options.build(), data_options.where
    if not summed:
        cells = suffice.collapse(model, data_options.open(), where, strategy, progress=progress)
    elif where is None and strategy == "exact":
        cells = suffice.Cells.from_table(model, data_options.open())
    else:
        raise ModelError("--where and --strategy act on rows. Pass them to suffice sql instead.")
    cells.save(output)
    print(printable("\n".join([cells.headline(), *cells.omissions()])))


def merge(
    files: Annotated[list[str], Argument(help="Files of saved cells, folders, or globs.")],
    output: Output,
    allow_overlap: Annotated[
        bool, Option("--allow-overlap", help="Add them even if they seem to share rows.")
    ] = False,
    minus: Annotated[
        list[str] | None,
        Option(help="Take out these cells, which were added. Repeat it for more.", metavar="FILE"),
    ] = None,
) -> None:
    """Add up saved cells, to get those of all their rows."""
    from suffice.collapsing import merging
    from suffice.engines.files.paths import find

    parts = [suffice.Cells.load(path) for pattern in files for path in find(pattern)]
    cells = merging.merge(parts, allow_overlap)
    for path in (path for pattern in minus or () for path in find(pattern)):
        cells -= suffice.Cells.load(path)
    cells.save(output)
    print(cells.headline())


def sql(
    model_options: ModelOptions,
    data_options: DataOptions,
    dialect: Annotated[
        str, Option(help="duckdb, postgres, spark, clickhouse, or an untested one.")
    ] = "duckdb",
    strategy: Strategy = "exact",
) -> None:
    """Print the query that collapses --table, given a few of its rows as DATA."""
    from suffice.engines.dialects import UNTESTED

    is_file = "://" not in data_options.data
    sample = replace(data_options, table=None) if is_file else data_options
    model, name = model_options.build(), data_options.table or "data"
    print(suffice.sql(model, sample.open(), dialect, name, data_options.where, strategy))
    if dialect.lower() in UNTESTED:
        print(f"Note: suffice is not tested on {dialect}.", file=sys.stderr)
