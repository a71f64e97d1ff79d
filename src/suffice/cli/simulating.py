"""`suffice simulate`."""

from typing import Annotated, Any

from typer import Option

from suffice.cli.data import DataOptions
from suffice.cli.options import ModelOptions, Seed, TableOutput, number_or_text, pairs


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
    seed: Seed = None,
    output: TableOutput = None,
) -> None:
    """Draw a model's responses for the rows of a table."""
    from suffice.api.simulating import simulated_table
    from suffice.cli import tables

    data = data_options.every_row("simulate")
    tables.check_output(output)
    values: dict[str, Any] = {
        label: list(map(number_or_text, text.split(",")))
        for label, text in pairs(value, "--value", "x=0.5").items()
    }
    as_text = not tables.is_parquet(output)
    table, as_written = simulated_table(model_options.build(), data, values or None, seed, as_text)
    tables.write([table], output, as_written)
