"""Arguments and options that several subcommands share."""

import inspect
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, is_dataclass
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import suffice
from suffice.errors import ModelError

if TYPE_CHECKING:
    from suffice.model.model import Spec

AsJson = Annotated[bool, Option("--json", help="Print JSON, unrounded, instead.")]
PriorOnly = Annotated[bool, Option("--prior-only", help="Leave out the likelihood.")]
Progress = Annotated[bool | None, Option(help="Show progress. [default: on a terminal]")]
Seed = Annotated[int | None, Option(help="Makes the draws repeatable.")]
Strategy = Annotated[str, Option(help="exact, counts or rows.")]
TableOutput = Annotated[
    Path | None,
    Option("--output", "-o", help="A new .parquet or .csv file. [default: CSV on stdout]"),
]


def expanding(command: Callable[..., None], arguments: Sequence[str]) -> Callable[..., None]:
    """Let a command take dataclasses, whose fields Typer sees as its own parameters.

    The field `sides` stands for two options for each of the families' `arguments`.
    """
    own, keyword = inspect.signature(command).parameters, inspect.Parameter.KEYWORD_ONLY
    groups = {
        name: inspect.signature(p.annotation).parameters
        for name, p in own.items()
        if is_dataclass(p.annotation) and isinstance(p.annotation, type)
    }
    options = {name: _side(name) for name in arguments}
    options |= {f"link_{name}": _link(name) for name in arguments}
    sides = [
        inspect.Parameter(name, keyword, default=None, annotation=Annotated[str | None, option])
        for name, option in options.items()
    ]

    @wraps(command)
    def expanded(**given: Any) -> None:
        for name, fields in groups.items():
            if "sides" in fields:
                given["sides"] = {option: given.pop(option) for option in options}
            given[name] = own[name].annotation(**{field: given.pop(field) for field in fields})
        command(**given)

    flat = [
        q for name, p in own.items() for q in (groups[name].values() if name in groups else [p])
    ]
    flat = [q for p in flat for q in (sides if p.name == "sides" else [p.replace(kind=keyword)])]
    expanded.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    expanded.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    return expanded


def pairs(texts: list[str] | None, flag: str, example: str) -> dict[str, str]:
    """KEY=VALUE, split at the last = or ~, since a label may hold one."""
    found = {}
    for text in texts or ():
        if not (parts := re.fullmatch(r"(.+)[=~]([^=~]+)", text, re.DOTALL)):
            raise ModelError(f"{flag} takes a name, = and a value, as in {flag} '{example}'.")
        if (key := parts[1].strip()) in found:
            raise ModelError(f'{flag} is given twice for "{key}". Keep one.')
        found[key] = parts[2].strip()
    return found


def number_or_text(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text


def _side(name: str) -> Any:
    return Option(
        help=f"A formula for {name}, such as '~ group', or a fixed number.", metavar="FORMULA"
    )


def _link(name: str) -> Any:
    return Option(help=f"The link for {name}.", metavar="LINK")


@dataclass(frozen=True)
class ModelOptions:
    model: Annotated[str, Argument(help="A formula, such as 'y ~ x', or a .qvr file.")]
    family: Annotated[str | None, Option(help="By its name in brms. [default: gaussian]")] = None
    link: Annotated[str | None, _link("the mean")] = None
    prior: Annotated[
        list[str] | None,
        Option(help="Such as 'b=normal(0, 1)'. Repeat it for more.", metavar="KEY=PRIOR"),
    ] = None
    center: Annotated[
        bool | None,
        Option(help="Apply the intercept's prior at the predictors' means. [default: center]"),
    ] = None
    sides: dict[str, str | None] | None = None
    nl: Annotated[
        list[str] | None,
        Option(help="A non-linear parameter's formula, such as 'top ~ 0 + g'.", metavar="FORMULA"),
    ] = None
    rescor: Annotated[
        bool | None, Option(help="Correlate the residuals under mvbind(). [default: if gaussian]")
    ] = None
    constant: Annotated[
        list[str] | None, Option(help="A constant that a program takes.", metavar="NAME=NUMBER")
    ] = None

    def build(self) -> "Spec":
        from suffice.api.models import is_program_path

        stated = vars(self) | {"model": None, "sides": None} | (self.sides or {})
        given: dict[str, Any] = {name: value for name, value in stated.items() if value is not None}
        constants = pairs(given.pop("constant", None), "--constant", "scale=2.5")
        numbers: dict[str, Any] = {name: number_or_text(v) for name, v in constants.items()}
        if is_program_path(self.model):
            if given:
                flag = next(iter(given)).replace("_", "-")
                raise ModelError(f"--{flag} is for formulas. A program states its own model.")
            return suffice.load(self.model, **numbers)
        if constants:
            raise ModelError("--constant is for programs. Write the number into the formula.")
        priors = pairs(given.pop("prior", None), "--prior", "b=normal(0, 1)")
        for text in given.pop("nl", ()):
            if not (parts := re.fullmatch(r"([^~]+)(~.+)", text, re.DOTALL)):
                raise ModelError("--nl takes a parameter's formula, as in --nl 'top ~ 1'.")
            given |= {name.strip(): parts[2] for name in parts[1].split("+")} | {"nl": True}
        options: dict[str, Any] = {
            k: number_or_text(v) if isinstance(v, str) else v for k, v in given.items()
        }
        return suffice.formula(self.model, priors=priors, **options)
