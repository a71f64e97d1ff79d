"""Claims about the parameters, written in the language of formulas and judged draw by draw."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from suffice.analysis.estimates.summaries import as_table
from suffice.analysis.evaluating.draws import Draws
from suffice.collapsing.keys import follows_from
from suffice.errors import ModelError, suggestion
from suffice.expr.arrays import Array, Bindings
from suffice.expr.nodes import ROWS, Data, Expr
from suffice.expr.operations import kind_of
from suffice.language.syntax import Node, parse
from suffice.language.values import Scope
from suffice.model.labels import as_array
from suffice.model.schema import Column
from suffice.results.views import check_prob

if TYPE_CHECKING:
    from suffice.api.fit import Fit

_QUOTED = r"`(?:[^`\\]|\\.)+`"


def _draws_of(fit: Fit, draws: Draws, label: str) -> Array | None:
    if label in fit.run.labels:
        return draws.values[:, fit.run.labels.index(label)]
    for variable in fit.on_demand.variables if fit.on_demand else ():
        if label.startswith(f"{variable.name}[") and label.endswith("]"):
            index = label[len(variable.name) + 1 : -1]
            if (place := as_array(variable.indices or ()).index(index).as_py()) >= 0:
                return draws.gather(variable.node, np.array([place]), slice(None))[:, 0]
    return None


def _parsed(text: object) -> Node:
    if isinstance(text, str) and (
        bare := re.search(r"[\w.|:]+\[[^]]*]", re.sub(_QUOTED, "", text))
    ):
        raise ModelError(f"a label with brackets goes in backticks: write `{bare[0]}`.")
    node = parse(text, "the hypothesis")
    while node.kind == "brackets":
        (node,) = node.children
    if node.kind == "binary" and node.value in ("==", "!="):
        raise node.error(
            "a parameter is never exactly equal to a number, so the answer would not depend on the "
            "data. Ask which is larger, or whether they are close, as in abs(a - b) < 0.01."
        )
    return node


def _judged(fit: Fit, draws: Draws, text: str) -> tuple[Array, float]:
    """Its value in each draw, and the share of them in which it holds, if it is a claim."""
    node = _parsed(text)
    found = {name: _draws_of(fit, draws, name) for name in node.names()}
    known: dict[Expr, Array] = {Data(n, ROWS, "real"): x for n, x in found.items() if x is not None}
    scope = Scope({name: Column("real") for name, x in found.items() if x is not None})
    for part in node.walk():
        if part.kind in ("name", "quoted") and found[part.value] is None:
            try:
                scope.constant(part)
            except ModelError:
                hint = suggestion(part.value, fit.run.labels[:5_000], "labels")
                raise part.error(f'the fit has no parameter "{part.value}". {hint}') from None
    claim = value = scope.number(node)
    if node.kind == "binary" and node.value in ("<", "<=", ">", ">="):
        value = scope.number(node.children[0]) - scope.number(node.children[1])
    if scope.unfitted or not known or not follows_from(known, claim):
        raise node.error("a hypothesis is arithmetic and comparisons of the fit's parameters.")
    values, truths = Bindings({None: 1, ROWS: len(draws)}).evaluate_all([value, claim], known)
    if undefined := int(np.isnan(values).sum()):
        raise node.error(
            f"this is not a number in {undefined:,} of the {len(draws):,} draws, as the log or the "
            "root of a negative value is not. Write it so that it is defined for them all."
        )
    share = float(truths.mean()) if kind_of(claim) == "boolean" else np.nan
    return np.broadcast_to(values, len(draws)), share


def hypothesis(fit: Fit, texts: str | Sequence[str], prob: float, keep_draws: bool) -> pd.DataFrame:
    check_prob(prob)
    every: list[Any] = list(texts) if isinstance(texts, list | tuple) and texts else [texts]
    draws = Draws.of(fit)
    values, shares = zip(*(_judged(fit, draws, text) for text in every), strict=True)
    table = as_table(np.array(values), pd.Index(every, name="hypothesis"), prob, keep_draws)
    return table if keep_draws else table.assign(p_true=shares)
