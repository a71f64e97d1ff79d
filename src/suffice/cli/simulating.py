"""`suffice simulate`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from suffice.cli.data import DataOptions
from suffice.cli.options import ModelOptions, number_or_text, pairs
from suffice.errors import ModelError


def simulate(
    model_options: ModelOptions,
    data_options: DataOptions,
    value: Annotated[
        list[str] | None,
        Option(
            help="Such as 'x=0.5' or 'rate=2,10'. [default: from the priors]",
            metavar="LABEL=NUMBER",
        ),
    ] = None,
    seed: Annotated[int | None, Option(help="Makes the draws repeatable.")] = None,
    output: Annotated[
        Path | None,
        Option("--output", "-o", help="A .parquet or .csv file. [default: CSV on stdout]"),
    ] = None,
) -> None:
    """Draw a model's responses for the rows of a table."""
    from suffice.api.simulating import simulated_table
    from suffice.cli import tables

    if data_options.where is not None:
        raise ModelError("simulate draws a response for every row, so it takes no --where.")
    tables.check_output(output)
    values: dict[str, Any] = {
        label: list(map(number_or_text, text.split(",")))
        for label, text in pairs(value, "--value", "x=0.5").items()
    }
    as_text = not tables.is_parquet(output)
    model, data = model_options.build(), data_options.open()
    table, as_written = simulated_table(model, data, values or None, seed, as_text)
    tables.write([table], output, as_written)
