"""The `suffice` command. Each subcommand loads the library only when it runs."""

import atexit
import gc
import io
import os
import sys
import warnings
from collections.abc import Callable

import typer

from suffice.cli import cells, exporting, fitting, saved, simulating
from suffice.cli.data import without_passwords
from suffice.cli.options import expanding
from suffice.errors import SufficeError, SufficeWarning, printable

_COMMANDS: tuple[Callable[..., None], ...] = (
    *(fitting.fit, fitting.explain, cells.collapse, cells.merge, cells.sql),
    *(
        simulating.simulate,
        saved.summary,
        saved.predict,
        saved.total,
        saved.validate,
        exporting.stan,
    ),
)


def make_app(with_families: bool = True) -> typer.Typer:
    """Without the families' options, it need not load NumPy."""
    arguments: list[str] = []
    if with_families:
        from suffice.families.registry import FAMILIES

        arguments = sorted({a.name for family in FAMILIES.values() for a in family.arguments[1:]})
    app = typer.Typer(
        help="Bayesian models of big tables, sampled from their sufficient statistics.",
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    for command in _COMMANDS:
        app.command()(expanding(command, arguments))
    return app


def main() -> None:
    # Imports make a million objects and little garbage, and would be searched for it many times.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    warnings.simplefilter("ignore", SufficeWarning)  # The printed fit carries them.
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper) and stream.isatty():
            stream.reconfigure(errors="backslashreplace")  # A level may be in any script.
        elif isinstance(stream, io.TextIOWrapper):  # A program will read it, whatever the locale.
            stream.reconfigure(encoding="utf-8", errors="backslashreplace", newline="\n")
    try:
        make_app(sys.argv[1:] not in ([], ["--help"]))(without_passwords(sys.argv[1:]))
    except Exception as error:
        if os.environ.get("SUFFICE_TRACEBACK"):
            raise
        message = str(error)
        if not isinstance(error, SufficeError | OSError | MemoryError):
            message = f"{error!r}. This is a fault in suffice; SUFFICE_TRACEBACK=1 shows where."
        print(f"Error: {printable(message) or 'out of memory.'}", file=sys.stderr)
        sys.exit(1)
