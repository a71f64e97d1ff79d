"""`suffice summary`, `predict`, `total` and `validate`, on a fit that `suffice fit -o` saved."""

import json
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import suffice
from suffice.cli.data import DataOptions
from suffice.cli.options import AsJson, TableOutput
from suffice.errors import ModelError, SufficeWarning, printable

Saved = Annotated[Path, Argument(help="A fit, from suffice fit -o or fit.save().")]
Response = Annotated[str | None, Option(help="Which response, if the model has several.")]
NewLevels = Annotated[
    bool, Option("--new-levels", help="Draw unseen levels of a group from its population.")
]
Prob = Annotated[float, Option(help="The probability of the interval.")]
FitSeed = Annotated[int | None, Option(help="[default: the fit's]")]


@contextmanager
def _warnings_shown() -> Iterator[None]:
    with warnings.catch_warnings(record=True, action="always", category=SufficeWarning) as caught:
        yield
    for warning in caught:
        print(f"Warning: {printable(str(warning.message))}", file=sys.stderr)


def show(fit: "suffice.Fit", as_json: bool) -> None:
    print(json.dumps(fit.to_dict(), indent=2, allow_nan=False) if as_json else fit)


def summary(
    fit: Saved,
    as_json: AsJson = False,
    as_csv: Annotated[bool, Option("--csv", help="Print every parameter as CSV instead.")] = False,
) -> None:
    """Print a saved fit."""
    if as_json and as_csv:
        raise ModelError("--json and --csv cannot both be given. Keep one.")
    result = suffice.Fit.load(fit)
    if as_csv:
        from suffice.cli import tables

        tables.write([tables.from_frame(result.summary().reset_index(names="parameter"))], None)
    else:
        show(result, as_json)


def predict(
    fit: Saved,
    data_options: DataOptions,
    kind: Annotated[str, Option(help="mean, link or predictive.")] = "mean",
    dpar: Annotated[str | None, Option(help="A parameter of the family, such as sigma.")] = None,
    keep: Annotated[
        list[str] | None,
        Option(help="Copy this column, such as an id. Repeat it for more.", metavar="COLUMN"),
    ] = None,
    groups: Annotated[
        bool, Option(help="Use each row's own group effects, or else the typical group's.")
    ] = True,
    response: Response = None,
    new_levels: NewLevels = False,
    prob: Prob = 0.95,
    seed: FitSeed = None,
    output: TableOutput = None,
) -> None:
    """Predict for each row of a table, in order."""
    from suffice.cli import tables

    data = data_options.every_row("predict")
    tables.check_output(output)
    frames = suffice.Fit.load(fit).predict_batches(
        data, kind, dpar=dpar, response=response, groups=groups, keep=keep,
        new_levels=new_levels, prob=prob, seed=seed,
    )  # fmt: skip
    tables.write(map(tables.from_frame, frames), output)


def total(
    fit: Saved,
    data_options: DataOptions,
    by: Annotated[
        list[str] | None, Option(help="Group by this. Repeat it for more.", metavar="COLUMN")
    ] = None,
    kind: Annotated[str, Option(help="mean, or predictive for the noise too.")] = "mean",
    weights: Annotated[
        str | None, Option(help="How many rows each stands for.", metavar="COLUMN")
    ] = None,
    response: Response = None,
    new_levels: NewLevels = False,
    prob: Prob = 0.95,
    seed: FitSeed = None,
    output: TableOutput = None,
) -> None:
    """Sum the predictions over the rows of a table."""
    from suffice.cli import tables

    data = data_options.every_row("total")
    tables.check_output(output)
    with _warnings_shown():
        table = suffice.Fit.load(fit).total(
            data, by, kind, weights=weights, response=response,
            new_levels=new_levels, prob=prob, seed=seed,
        )  # fmt: skip
    named = table.rename_axis([name or "response" for name in table.index.names])
    tables.write([tables.from_frame(named.reset_index(allow_duplicates=True))], output)


def validate(
    fit: Saved,
    data_options: DataOptions,
    per: Annotated[
        str | None, Option(help="The exposure. [default: the model's]", metavar="COLUMN")
    ] = None,
    bins: Annotated[int, Option(help="Of the calibration table.")] = 10,
    response: Response = None,
    new_levels: NewLevels = False,
    prob: Prob = 0.95,
    seed: FitSeed = None,
) -> None:
    """Score the rows of a table that were not fitted."""
    data = data_options.every_row("validate")
    with _warnings_shown():
        result = suffice.Fit.load(fit).validate(
            data, per=per, bins=bins, response=response, new_levels=new_levels, prob=prob, seed=seed
        )
    print(result)
