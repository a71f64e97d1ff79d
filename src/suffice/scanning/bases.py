"""The columns of a spline are long to write as SQL, and quick to work out from its variable."""

from collections.abc import Sequence

import numpy as np

from suffice.collapsing.keyed import evaluate_together
from suffice.collapsing.keys import follows_from, written_sizes
from suffice.expr.arrays import Array
from suffice.expr.nodes import Expr, walk
from suffice.expr.rewrites import bare
from suffice.model.model import Model

SHORT = 40  # Nodes of a term, written out.


class Bases:
    """Some values, as what an engine is `asked` for and what NumPy makes of that.

    Whatever a check reads stays with the engine, so NumPy decides nothing of an undefined value.
    """

    def __init__(self, model: Model, values: Sequence[Expr]) -> None:
        checked = {bare(check.value) for check in model.checks if check.value.plate}
        sizes = written_sizes(values)
        self.values = tuple(values)
        self.derived = [
            x for x in values if sizes[x] > SHORT and x not in checked and follows_from(checked, x)
        ]
        variables = [x for x in walk(self.derived, checked.__contains__) if x in checked]
        self.asked = (*(x for x in values if x not in self.derived), *variables)

    def __call__(self, answers: Array) -> Array:
        """From asked × rows to values × rows."""
        if not self.derived:
            return answers
        known = {x: own for x, own in zip(self.asked, answers, strict=True) if x.plate}
        return evaluate_together(self.values, known, np.empty((len(self.values), answers.shape[1])))
