"""The arguments that say where the rows are."""

import re
from dataclasses import dataclass
from typing import Annotated, Any

from typer import Argument, Option

import suffice
from suffice.errors import ModelError

_CSV = ("delimiter", "decimal", "encoding", "skip", "missing", "dates", "text", "totals", "sheet")
_SCHEMES = ("postgresql://", "postgres://")
_urls: dict[str, str] = {}


def without_passwords(words: list[str]) -> list[str]:
    """With a stand-in for each URL, so that no complaint about the arguments can quote one."""

    def hidden(word: str) -> str:
        if not (url := re.match(r"(--[\w-]+=)?[\w+:]+://", word)):
            return word
        _urls[stand_in := f"{url[0]}...{len(_urls) or ''}"] = word
        return stand_in

    return list(map(hidden, words))


@dataclass(frozen=True)
class DataOptions:
    data: Annotated[
        str,
        Argument(help="A file, a folder, a glob in quotes, saved cells, or a postgresql:// URL."),
    ]
    table: Annotated[str | None, Option(help="The database's table or view.", metavar="NAME")] = (
        None
    )
    query: Annotated[str | None, Option(help="A SELECT, instead of --table.", metavar="SQL")] = None
    where: Annotated[
        str | None,
        Option(help="Keep only these rows, as in 'x > 0 & g != \"a\"'.", metavar="CONDITION"),
    ] = None
    delimiter: Annotated[str | None, Option(help="CSV: one character, or tab.")] = None
    decimal: Annotated[str | None, Option(help="CSV: the decimal mark, . or ,")] = None
    encoding: Annotated[str | None, Option(help="CSV: such as cp1252. [default: utf-8]")] = None
    skip: Annotated[int | None, Option(help="CSV: how many lines stand above the names.")] = None
    missing: Annotated[
        list[str] | None,
        Option(help="CSV: what marks a missing value. Repeat it for more. [default: NA]"),
    ] = None
    dates: Annotated[str | None, Option(help="CSV: such as %d/%m/%Y.", metavar="FORMAT")] = None
    text: Annotated[
        list[str] | None, Option(help="CSV: keep this column as text.", metavar="COLUMN")
    ] = None

    totals: Annotated[str | None, Option(help="CSV: drop or keep rows of totals.")] = None
    sheet: Annotated[str | None, Option(help="Which sheet of a workbook.", metavar="NAME")] = None

    def open(self) -> Any:
        given = {name: value for name in _CSV if (value := getattr(self, name)) is not None}
        if self.data.startswith(_SCHEMES):
            if given or (self.table is None) == (self.query is None):
                raise ModelError("a database needs --table or --query, and no option for CSV.")
            url = _urls.get(self.data, self.data)
            if self.table is None:
                return suffice.query(url, str(self.query))
            return suffice.table(url, self.table)
        if self.table is not None or self.query is not None:
            raise ModelError("--table and --query need a postgresql:// URL in place of the file.")
        return suffice.csv(self.data, **given) if given else self.data

    def every_row(self, command: str) -> Any:
        if self.where is not None:
            raise ModelError(f"{command} reads every row, so it takes no --where.")
        return self.open()
