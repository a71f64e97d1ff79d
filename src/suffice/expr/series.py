"""Operations that are sums of as many terms as it takes, each given by the log of one term."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement

from suffice.expr import functions as f
from suffice.expr.nodes import Expr, Operand

type Order = tuple[int, ...]  # The arguments in which a sum is differentiated, sorted.

_MOST_DERIVATIVES = 3


@dataclass(frozen=True, slots=True)
class Series:
    """log S, where S = Σ exp(log_term(k, *args)) over k = first, first + step, and so on.

    The terms must rise to one peak and then fall. Where the first argument is not positive
    nothing is summed and the result is 0, so a row that does not need the sum does not pay for it.
    """

    name: str
    arity: int
    log_term: Callable[..., Expr]
    grid: Callable[..., tuple[Operand, Operand]]  # The first k and the step, given the arguments.

    def __call__(self, *args: Operand) -> Expr:
        return f.call(self.name, *args)

    def _named(self, order: Order) -> str:
        return f"{self.name} slope {' '.join(map(str, sorted(order)))}" if order else self.name

    def operations[T](self, operation: Callable[..., T]) -> dict[str, T]:
        """One for log S, and one for each derivative of S over S."""

        def of(order: Order) -> T:
            def partials(out: Expr, *args: Expr) -> Sequence[Operand]:
                slopes = [f.call(self._named((i,)), *args) for i in range(self.arity)]
                if not order:
                    return slopes
                further = (f.call(self._named((*order, i)), *args) for i in range(self.arity))
                return [a - out * slope for a, slope in zip(further, slopes, strict=True)]

            rule = partials if len(order) < _MOST_DERIVATIVES else None
            return operation(None, rule, batched=True, series=self, order=order)

        return {
            self._named(order): of(order)
            for count in range(_MOST_DERIVATIVES + 1)
            for order in combinations_with_replacement(range(self.arity), count)
        }
