"""`suffice stan`."""

from pathlib import Path
from typing import Annotated

from typer import Exit, Option

import suffice
from suffice.cli.data import DataOptions
from suffice.cli.options import ModelOptions, PriorOnly


def _print_functions(wanted: bool) -> None:
    if wanted:
        from suffice.stan.library import sufficient_densities

        print(sufficient_densities(), end="")
        raise Exit


def stan(
    model_options: ModelOptions,
    data_options: DataOptions,
    output: Annotated[
        Path | None,
        Option(
            "--output",
            "-o",
            help="Write NAME.stan, its data in NAME.json and its levels in NAME.names.json. "
            "[default: print the program]",
            metavar="NAME.stan",
        ),
    ] = None,
    prior_only: PriorOnly = False,
    functions: Annotated[
        bool,
        Option(
            "--functions",
            help="Print only the sufficient densities. It needs no model or data.",
            callback=_print_functions,
            is_eager=True,
        ),
    ] = False,
) -> None:
    """Write a model as a Stan program over its cells."""
    from suffice.stan.export import targets

    if output is not None:
        targets(output)
    program = suffice.to_stan(
        model_options.build(), data_options.open(), data_options.where, prior_only=prior_only
    )
    print(program.code.rstrip() if output is None else "\n".join(map(str, program.save(output))))
