"""What the questions about a population of rows share: its groups, its weights and the table."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

import pandas as pd

from suffice.analysis.estimates.summaries import as_table
from suffice.analysis.estimates.sums import Sums
from suffice.analysis.evaluating import responses
from suffice.analysis.evaluating.draws import Draws
from suffice.analysis.rows.grouping import Grouping, factors_named
from suffice.analysis.rows.reading import Reader
from suffice.analysis.rows.streams import number_column
from suffice.errors import ColumnError, suggestion
from suffice.expr.arrays import Array
from suffice.expr.nodes import ONE, Data, Expr, columns_of
from suffice.model.model import Observation
from suffice.results.views import check_prob

type By = str | Sequence[str] | None


@dataclass(frozen=True)
class Question:
    reader: Reader
    by: By = None
    weights: str | None = None
    per: str | None = None
    response: str | None = None
    prob: float = 0.95
    keep_draws: bool = False
    dpar: str | None = None  # One of the family's parameters, in place of the expected response.

    def __post_init__(self) -> None:
        check_prob(self.prob)

    @cached_property
    def observed(self) -> Observation:
        return responses.observation(self.reader.model, self.response)

    @cached_property
    def expected(self) -> responses.Quantity:
        if self.dpar is not None:
            return responses.argument(self.observed, self.dpar)
        return responses.expected(self.observed)

    @cached_property
    def grouping(self) -> Grouping:
        return Grouping(factors_named(self.reader, self.by))

    @cached_property
    def draws(self) -> Draws:
        return self.reader.draws if self.keep_draws else self.reader.draws.affordable()

    def sums(self, exprs: Sequence[Expr]) -> Sums:
        weights = number_column(self.reader, self.weights, "weights=")
        per = number_column(self.reader, self.per, "per=") or ONE
        return Sums(self.reader, exprs, self.grouping, weights, per)

    def predictor(self, name: object) -> Data:
        read = {column.name: column for column in columns_of(*self.expected.exprs)}
        if not isinstance(name, str) or name not in read:
            raise ColumnError(
                f'the expected response does not read a column "{name}", so setting it would '
                f"change nothing. {suggestion(name, read, 'columns that it reads')}"
            )
        return read[name]

    def flat(self, values: Array) -> Array:
        """A table's rows × draws, from scenarios × quantities × groups × draws."""
        order = self.grouping.in_order()[0]
        return values[:, :, order].transpose(2, 0, 1, 3).reshape(-1, values.shape[-1])

    def table(
        self, values: Array, name: str, levels: Sequence[Any] | None = None, discrete: bool = False
    ) -> pd.DataFrame:
        """`levels` are those of the column `name` in each scenario. Else it names a lone row."""
        names = [factor.name for factor in self.grouping.factors]
        axes: list[list[tuple[Any, ...]]] = [self.grouping.in_order()[1]]
        if levels is not None:
            names = [*(f"{own} as observed" if own == name else own for own in names), name]
            axes.append([(level,) for level in levels])
        if labels := responses.labels(self.observed):
            names.append("category")
            axes.append([(label,) for label in labels])
        rows, index = [sum(parts, ()) for parts in product(*axes)], pd.Index([name])
        if len(names) > 1:
            index = pd.MultiIndex.from_tuples(rows, names=names)
        elif names:
            index = pd.Index([row[0] for row in rows], name=names[0])
        return as_table(self.flat(values), index, self.prob, self.keep_draws, discrete)
