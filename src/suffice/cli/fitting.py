"""`suffice fit` and `suffice explain`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from typer import Option

import suffice
from suffice.cli.data import DataOptions
from suffice.cli.options import AsJson, ModelOptions, PriorOnly, Progress, Seed, Strategy
from suffice.cli.saved import show
from suffice.errors import printable


@dataclass(frozen=True)
class InferenceOptions:
    method: Annotated[str, Option(help="auto, nuts, hmc, integrated, blocked, svi or laplace.")] = (
        "auto"
    )
    chains: Annotated[int, Option(help="How many chains.")] = 4
    draws: Annotated[int, Option(help="Draws kept from each chain.")] = 1000
    warmup: Annotated[int | None, Option(help="Draws for tuning. By default 100 to 1000.")] = None
    seed: Seed = None
    strategy: Annotated[str, Option(help="auto, exact, counts or rows.")] = "auto"
    prior_only: PriorOnly = False
    cluster: Annotated[
        list[str] | None, Option(help="Rows that share this column may be dependent. Up to twice.")
    ] = None
    robust: Annotated[
        bool | None, Option(help="Allow for a wrong variance. [default: with survey weights]")
    ] = None
    target_accept: Annotated[float | None, Option(help="NUTS: raise it against divergences.")] = (
        None
    )
    max_tree_depth: Annotated[int | None, Option(help="NUTS. [default: 10]")] = None
    guide: Annotated[str | None, Option(help="SVI: full-rank or mean-field.")] = None
    steps: Annotated[int | None, Option(help="SVI. [default: until it converges]")] = None
    learning_rate: Annotated[float | None, Option(help="SVI: the first step size.")] = None
    particles: Annotated[int | None, Option(help="SVI: draws for each step.")] = None
    progress: Progress = None


def _check_outputs(output: Path | None, report: Path | None) -> None:
    """Before the fit, so that it is not lost to a slip in a name."""
    from suffice.writing import REPORT, SAVED_FIT

    if output is not None:
        SAVED_FIT.check(output)
    if report is not None:
        from suffice.analysis.plotting.plots import require_matplotlib

        REPORT.check(report)
        require_matplotlib()


def fit(
    model_options: ModelOptions,
    data_options: DataOptions,
    inference: InferenceOptions,
    as_json: AsJson = False,
    output: Annotated[
        Path | None, Option("--output", "-o", help="Save the fit as this netCDF file.")
    ] = None,
    report: Annotated[Path | None, Option(help="Write an HTML report to this file.")] = None,
) -> None:
    """Fit a model and print its posterior."""
    _check_outputs(output, report)
    model, where = model_options.build(), data_options.where
    result = suffice.fit(model, data_options.open(), where=where, **vars(inference))
    show(result, as_json)
    if output is not None:
        result.save(output)
    if report is not None:
        result.report(report)


def explain(
    model_options: ModelOptions,
    data_options: DataOptions,
    strategy: Strategy = "exact",
    sql: Annotated[bool, Option("--sql", help="Print the query too.")] = False,
) -> None:
    """Collapse the rows, and say which rules applied and what keeps the cells many."""
    model = model_options.build()
    cells = suffice.collapse(model, data_options.open(), data_options.where, strategy)
    print(printable(cells.explain() + (f"\n\n{cells.sql}" if sql else "")))
