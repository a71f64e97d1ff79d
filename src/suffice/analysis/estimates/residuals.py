"""Sums of a response and of its fitted mean, by group, that ride in some other scan."""

from collections.abc import Iterator, Sequence
from itertools import combinations_with_replacement

import numpy as np

from suffice.analysis.evaluating.evaluation import evaluate
from suffice.analysis.rows.batches import Batch
from suffice.analysis.rows.grouping import Grouping, grown
from suffice.analysis.rows.reading import Reader
from suffice.collapsing.keys import in_sql, keys_in
from suffice.collapsing.sums import multiplied_out, product
from suffice.expr.arrays import Array
from suffice.expr.nodes import ONE, ZERO, Expr

# The sums, of a response y and its mean m. The products that follow WEIGHT are weighted as for a
# variance, which is by the square of a survey weight.
ROWS, WEIGHT, Y, M, ONES, YY, YM, MM, ONE_Y, ONE_M = range(10)
_MOST_PRODUCTS = 8  # Of summands. With more, the mean is taken to be constant within an entry.

type _Form[T] = dict[Expr, T]  # {summand: coefficient}


def _form(expr: Expr) -> _Form[Expr]:
    """An engine adds up the summands, so their columns need not be keys."""
    form: _Form[Expr] = {}
    for factors, coefficient in multiplied_out(expr).items():
        summand, rest = product(filter(in_sql, factors)), (x for x in factors if not in_sql(x))
        form[summand] = form.get(summand, ZERO) + coefficient * product(rest)
    return form


class ResidualSums:
    """For each grouping in `by`, `sums` is (y, m) pairs × the ten sums × classes × groups."""

    def __init__(
        self, reader: Reader, pairs: list[tuple[Expr, Expr]], classes: Grouping, by: list[Grouping]
    ) -> None:
        self.reader, self.classes, self.by = reader, classes, by
        self._forms = [_form(expr) for pair in pairs for expr in pair]
        self._coefficients = [c for form in self._forms for c in form.values()]
        weight, own = reader.model.weight, list(dict.fromkeys(s for x in self._forms for s in x))
        square = weight * weight if reader.model.rescaled else weight
        few = own if len(own) <= _MOST_PRODUCTS else [s for form in self._forms[::2] for s in form]
        twos = [*((ONE, s) for s in (ONE, *own)), *combinations_with_replacement(few, 2)]
        self._products = {frozenset((a, b)): square * a * b for a, b in twos}
        self.summands = [*(weight * s for s in (ONE, *own)), *self._products.values()]
        self.keys = [*keys_in(*self._coefficients), *(k for g in (classes, *by) for k in g.keys)]
        self.sums = [np.zeros((len(pairs), ONE_M + 1, 0, 0)) for _ in by]

    def _cross(self, batch: Batch, a: Expr, b: Expr) -> Array:
        if (two := frozenset((a, b))) in self._products:
            return batch.total(self._products[two])
        size, first, second = (self._cross(batch, ONE, x) for x in (ONE, a, b))
        return np.asarray(first * second / np.where(size, size, 1))

    def _by_entry(self, batch: Batch) -> Iterator[list[Array]]:
        reader, weight = self.reader, self.reader.model.weight
        block = reader.block(batch, self._coefficients)
        values = iter(evaluate(self._coefficients, block, reader.draws.centred()))
        forms = [{summand: next(values)[0] for summand in form} for form in self._forms]
        zero, one = np.zeros(len(batch)), {ONE: np.ones(1)}

        def total(form: _Form[Array]) -> Array:
            return sum((c * batch.total(weight * s) for s, c in form.items()), zero)

        def cross(first: _Form[Array], second: _Form[Array]) -> Array:
            terms = ((a, b, c * d) for a, c in first.items() for b, d in second.items())
            return sum((c * self._cross(batch, a, b) for a, b, c in terms), zero)

        rows = batch.rows if reader.model.rescaled else total(one)
        for y, mean in zip(forms[::2], forms[1::2], strict=True):
            crossed = (one, one), (y, y), (y, mean), (mean, mean), (one, y), (one, mean)
            yield [rows, total(one), total(y), total(mean), *(cross(*two) for two in crossed)]

    def see(self, batch: Batch) -> None:
        with np.errstate(all="ignore"):
            classes, values = self.classes.numbers(batch), list(self._by_entry(batch))
        for k, grouping in enumerate(self.by):
            groups = grouping.numbers(batch)
            shape = len(self.classes), len(grouping)
            cells = classes * shape[1] + groups
            found = [[np.bincount(cells, x, shape[0] * shape[1]) for x in own] for own in values]
            before = grown(grown(self.sums[k], shape[1]).swapaxes(2, 3), shape[0]).swapaxes(2, 3)
            self.sums[k] = before + np.reshape(found, before.shape)


class SummingReader(Reader):
    """The reader of some `ResidualSums`, whose scans gather those too."""

    def __init__(self, residuals: ResidualSums) -> None:
        vars(self).update(vars(residuals.reader))
        self._residuals = residuals

    def scan(self, keys: Sequence[Expr], summands: Sequence[Expr] = ()) -> Iterator[Batch]:
        own = self._residuals
        if len(own.classes):  # An earlier scan has gathered them.
            yield from super().scan(keys, summands)
            return
        for batch in super().scan([*keys, *own.keys], [*summands, *own.summands]):
            own.see(batch)
            yield batch
