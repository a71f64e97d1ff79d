"""Every elementwise operation, in one table: its value, its derivatives and how it collapses.

An operation with a `definition` needs nothing more: a target that cannot spell it expands the
definition, and so does differentiation when `partials` is missing.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from suffice.expr import compound, skewed, tails
from suffice.expr import functions as f
from suffice.expr.nodes import Call, Const, Data, Expr, Kind, Operand, Text, const
from suffice.expr.series import Order, Series


@dataclass(frozen=True, slots=True)
class Operation:
    # On float arrays. With no definition or series either, only an engine can compute it.
    evaluate: Callable[..., Any] | None
    partials: Callable[..., Sequence[Operand]] | None = None  # Given the result, then the args.
    definition: Callable[..., Expr] | None = None
    kind: Kind = "real"
    coarse: bool = False  # It takes few values, so it makes a better key than its columns do.
    in_sql: bool = True  # Every engine can compute it; if not, it is computed on the cells.
    batched: bool = False  # A kernel hands a whole plate of arguments to `evaluate`.
    series: Series | None = None  # Or to a native loop that sums this, or its derivative.
    order: Order = ()
    linear: bool = False  # In its arguments after the first, so that rows can be summed through it.

    @property
    def on_floats(self) -> bool:
        return bool(self.evaluate or self.definition or self.series)


def _special(name: str) -> Callable[..., Any]:
    return lambda *args: getattr(import_module("scipy.special"), name)(*args)


def _flat(_: Expr, *args: Expr) -> Sequence[Operand]:
    return [0.0] * len(args)


def _test(evaluate: Callable[..., Any]) -> Operation:
    return Operation(lambda *args: 1.0 * evaluate(*args), _flat, kind="boolean", coarse=True)


def _steps(evaluate: Callable[..., Any], definition: Callable[..., Expr] | None) -> Operation:
    return Operation(evaluate, _flat, definition, coarse=True)


def _smooth(
    evaluate: Callable[..., Any], slope: Callable[[Expr, Expr], Expr], in_sql: bool = True
) -> Operation:
    return Operation(evaluate, lambda out, x: [slope(out, x)], in_sql=in_sql)


def _sigmoid(x: Expr) -> Expr:
    small = f.exp(-f.absolute(x))
    return f.where(x < 0, small, 1.0) * (1 / (1 + small))


def _logistic(x: Expr, wins: Expr, losses: Expr) -> Expr:
    rest = f.call("log1p_unit", f.exp(-f.absolute(x)))
    return f.where(x < 0, wins, -losses) * x - (wins + losses) * rest


def _logistic_slope(x: Expr, wins: Expr, losses: Expr) -> Expr:
    trials, small = wins + losses, f.exp(-f.absolute(x))
    lesser = trials * (small / (1 + small))
    return f.where(x < 0, wins, -losses) + f.where(x < 0, -lesser, lesser)


def _logaddexp(a: Expr, b: Expr) -> Expr:
    gap = f.where(f.equal(a, b), 0.0, f.absolute(a - b))  # Equal infinities have no difference.
    return f.maximum(a, b) + f.call("log1p_unit", f.exp(-gap))


def _logaddexp_values(a: Any, b: Any) -> Any:
    """NumPy's own takes one number at a time."""
    return np.maximum(a, b) + np.log1p(np.exp(np.fmin(-np.abs(a - b), 0.0)))


def _logaddexp_partials(_: Expr, a: Expr, b: Expr) -> Sequence[Operand]:
    gap = f.where(f.equal(a, b), 0.0, a - b)
    return [f.sigmoid(gap), f.sigmoid(-gap)]


def _log_ndtr(x: Expr) -> Expr:
    tail = 0.5 * f.call("erfc", f.absolute(x) * math.sqrt(0.5))
    # erfc underflows near -38. Abramowitz and Stegun 26.2.12 is exact to rounding below -30.
    series = f.polynomial(1 / (x * x), [1, -1, 3, -15, 105, -945, 10395, -135135])
    far = f.log_normal_density(x) + f.log(series / -x)
    return f.where(x < -30, far, f.where(x < 0, f.log(tail), f.log1p(-tail)))


def _round(x: Expr) -> Expr:
    tie = f.equal(x - f.floor(x), 0.5)
    nearest = f.floor(x) + (x - f.floor(x) > 0.5)
    return f.where(tie, 2 * f.floor(x / 2 + 0.5), nearest)


def _interval(x: Expr, *ends: Expr, first: int = 0) -> Expr:
    if not ends:
        return const(first)
    half = len(ends) // 2
    above = _interval(x, *ends[half + 1 :], first=first + half + 1)
    return f.where(x <= ends[half], _interval(x, *ends[:half], first=first), above)


FROM_SCIPY = ("gammainc", "gammaincc", "betainc", "betaincc", "owens_t")
_SERIES = compound.AT_OWN_MEAN, compound.BELOW, compound.ABOVE, skewed.FAR_TAIL
_ROOT_PI = math.sqrt(math.pi)

OPERATIONS: dict[str, Operation] = {
    "add": Operation(np.add, lambda _, a, b: [1.0, 1.0]),
    "sub": Operation(np.subtract, lambda _, a, b: [1.0, -1.0]),
    "mul": Operation(np.multiply, lambda _, a, b: [b, a]),
    "div": Operation(np.divide, lambda out, a, b: [1 / b, -(out * (1 / b))]),
    # A truth value as the number 0 or 1.
    "number": Operation(lambda x: x, lambda _, x: [1.0], lambda x: x),
    "neg": Operation(np.negative, lambda _, x: [-1.0]),
    "pow": Operation(np.power, lambda out, a, b: [b * a ** (b - 1), f.times(out, f.log(a))]),
    # A product in which a zero on the left wins, even over an infinity.
    "times": Operation(
        lambda a, b: np.where(a == 0, 0.0, a * b),
        lambda _, a, b: [b, a],
        lambda a, b: f.where(f.equal(a, 0), 0.0, a * b),
    ),
    "xlogy": Operation(
        lambda a, b: np.where((a == 0) & (b >= 0), 0.0, a * np.log(b)),
        lambda _, a, b: [f.log(b), f.times(a, 1 / b)],
        lambda a, b: f.where(f.equal(a, 0) & (b >= 0), 0.0, a * f.log(b)),
    ),
    "sqrt": _smooth(np.sqrt, lambda out, x: 0.5 / out),
    "abs": _smooth(np.abs, lambda _, x: f.call("sign", x)),
    # |x|, with the curvature that it would have if rounded off over a width, for a sampler's
    # geometry. Its value and slope are exact.
    "kink": Operation(
        None, lambda _, x, width: [f.call("kink slope", x, width), 0.0], lambda x, _: f.absolute(x)
    ),
    "kink slope": Operation(
        None,
        lambda _, x, width: [width**2 / f.sqrt(x * x + width**2) ** 3, 0.0],
        lambda x, _: f.call("sign", x),
        in_sql=False,
    ),
    "exp": _smooth(np.exp, lambda out, x: out),
    "expm1": _smooth(np.expm1, lambda _, x: f.exp(x)),
    "log": _smooth(np.log, lambda _, x: 1 / x),
    "log1p": _smooth(np.log1p, lambda _, x: 1 / (1 + x)),
    # The same from 0 to 1, where a kernel can do it in half the time.
    "log1p_unit": Operation(np.log1p, definition=f.log1p),
    "log2": _smooth(np.log2, lambda _, x: 1 / (x * math.log(2))),
    "log10": _smooth(np.log10, lambda _, x: 1 / (x * math.log(10))),
    "sin": _smooth(np.sin, lambda _, x: f.call("cos", x)),
    "cos": _smooth(np.cos, lambda _, x: -f.call("sin", x)),
    "tan": _smooth(np.tan, lambda out, x: 1 + out * out),
    "asin": _smooth(np.arcsin, lambda _, x: 1 / f.sqrt(1 - x * x), in_sql=False),
    "acos": _smooth(np.arccos, lambda _, x: -1 / f.sqrt(1 - x * x), in_sql=False),
    "atan": _smooth(np.arctan, lambda _, x: 1 / (1 + x * x)),
    "sinh": _smooth(np.sinh, lambda _, x: f.call("cosh", x)),
    "cosh": _smooth(np.cosh, lambda _, x: f.call("sinh", x)),
    "tanh": _smooth(np.tanh, lambda out, x: 1 - out * out),
    "asinh": _smooth(np.arcsinh, lambda _, x: 1 / f.sqrt(x * x + 1)),
    "acosh": _smooth(np.arccosh, lambda _, x: 1 / f.sqrt(x * x - 1), in_sql=False),
    "atanh": _smooth(np.arctanh, lambda _, x: 1 / (1 - x * x), in_sql=False),
    "erf": _smooth(_special("erf"), lambda _, x: 2 / _ROOT_PI * f.exp(-x * x), in_sql=False),
    "erfc": _smooth(_special("erfc"), lambda _, x: -2 / _ROOT_PI * f.exp(-x * x), in_sql=False),
    "erfinv": Operation(_special("erfinv"), in_sql=False),
    "digamma": Operation(_special("digamma"), in_sql=False),
    # The definition holds for positive arguments, which is where families use it.
    "lgamma": Operation(
        _special("gammaln"),
        definition=lambda x: (x - 0.5) * f.log(x) - x + f.LOG_ROOT_TAU + f.stirling(x),
    ),
    "sigmoid": Operation(
        lambda x: 1 / (1 + np.exp(-x)), lambda out, x: [out * f.sigmoid(-x)], _sigmoid
    ),
    "softplus": Operation(
        lambda x: np.maximum(x, 0.0) + np.log1p(np.exp(-np.abs(x))),
        lambda _, x: [f.sigmoid(x)],
        lambda x: f.maximum(x, 0.0) + f.call("log1p_unit", f.exp(-f.absolute(x))),
    ),
    # wins log σ(x) + losses log σ(-x), and its slope in x, in fewer steps than the two terms take.
    "logistic": Operation(
        None,
        lambda _, x, *n: [f.call("logistic_slope", x, *n), -f.softplus(-x), -f.softplus(x)],
        _logistic,
        linear=True,
    ),
    "logistic_slope": Operation(
        None,
        lambda _, x, a, b: [
            -(a + b) * (f.sigmoid(x) * f.sigmoid(-x)),
            f.sigmoid(-x),
            -f.sigmoid(x),
        ],
        _logistic_slope,
        linear=True,
    ),
    "logaddexp": Operation(_logaddexp_values, _logaddexp_partials, _logaddexp),
    "ndtr": Operation(
        _special("ndtr"),
        lambda _, x: [f.exp(f.log_normal_density(x))],
        lambda x: 0.5 * f.call("erfc", -x * math.sqrt(0.5)),
        in_sql=False,
    ),
    "ndtri": Operation(
        _special("ndtri"),
        lambda out, p: [f.exp(-f.log_normal_density(out))],
        in_sql=False,
        batched=True,
    ),
    "log_ndtr": Operation(
        _special("log_ndtr"),
        lambda out, x: [f.exp(f.log_normal_density(x) - out)],
        _log_ndtr,
        in_sql=False,
    ),
    **{name: Operation(_special(name), in_sql=False) for name in FROM_SCIPY},
    **tails.operations(partial(Operation, in_sql=False)),
    "log_skew_normal_cdf": Operation(None, skewed.log_cdf_partials, skewed.log_cdf, in_sql=False),
    **{
        name: operation
        for series in _SERIES
        for name, operation in series.operations(partial(Operation, in_sql=False)).items()
    },
    # A NaN on the left of min or max comes through, so that an invalid argument is not hidden.
    "min": Operation(
        np.minimum, lambda _, a, b: [a <= b, b < a], lambda a, b: f.where(b < a, b, a), coarse=True
    ),
    "max": Operation(
        np.maximum, lambda _, a, b: [b <= a, a < b], lambda a, b: f.where(a < b, b, a), coarse=True
    ),
    "floor": _steps(np.floor, None),
    "ceil": _steps(np.ceil, lambda x: -f.floor(-x)),
    "trunc": _steps(np.trunc, lambda x: f.where(x < 0, -f.floor(-x), f.floor(x))),
    "round": _steps(np.rint, _round),
    "sign": _steps(np.sign, lambda x: f.where(x > 0, 1.0, f.where(x < 0, -1.0, x))),
    # The remainder with the sign of its left side, then with the sign of its right (R's %%).
    "fmod": Operation(np.fmod, lambda _, a, b: [1.0, -f.call("trunc", a / b)], coarse=True),
    "mod": Operation(
        np.mod,
        definition=lambda a, b: (r := f.call("fmod", a, b)) + f.where(r * b < 0, b, 0.0),
        coarse=True,
    ),
    # interval(x, *ends): how many of some rising constants lie below x.
    "interval": Operation(
        lambda x, *ends: 1.0 * np.searchsorted(np.ravel(ends), x), _flat, _interval, "integer", True
    ),
    # pick(k, *constants): the one at place k.
    "pick": Operation(
        lambda k, *values: np.ravel(values)[np.nan_to_num(k).astype(np.intp)], _flat, in_sql=False
    ),
    "lt": _test(np.less),
    "le": _test(np.less_equal),
    "eq": _test(np.equal),
    "and": _test(np.logical_and),
    "or": _test(np.logical_or),
    "not": _test(np.logical_not),
    "finite": _test(np.isfinite),
    "missing": _test(np.isnan),
    "where": Operation(
        lambda test, a, b: np.where(test != 0, a, b),
        lambda _, test, a, b: [0.0, ~~test, ~test],
    ),
    "coalesce": Operation(None, coarse=True),
    "in": Operation(None, kind="boolean", coarse=True),
    # code(x, *levels): which of the levels x is, from 0. first(*tests): the first to hold.
    "code": Operation(None, kind="integer", coarse=True),
    "first": Operation(None, kind="integer", coarse=True),
    "date": Operation(None, kind="date"),  # From ISO text.
    # local(time, zone): the time on that zone's clocks.
    "local": Operation(None, kind="date"),
    "days": Operation(None, coarse=True),  # Since 1970.
    **{
        part: Operation(None, kind="integer", coarse=True)
        for part in ("year", "month", "day", "weekday", "hour")
    },
    # The sum of its argument over the rows of a cell.
    "total": Operation(None, in_sql=False),
    # masked(test, x): x where the test holds, and otherwise missing.
    "masked": Operation(None, coarse=True),
    # flags(*tests): bit i is set unless test i holds.
    "flags": Operation(None, kind="integer"),
    # lookup(i): column i of the query's lookup table, at this row's keys.
    "lookup": Operation(None),
    # position(plate, *factors): where a row's levels lie on a plate, once the levels are known.
    "position": Operation(None, kind="integer", in_sql=False),
}


def kind_of(expr: Expr) -> Kind:
    match expr:
        case Data(kind=kind):
            return kind
        case Text():
            return "text"
        case Const(value):
            return "integer" if float(value).is_integer() else "real"
        case Call("where", (_, a, b)) | Call("coalesce", (a, b)):
            first, second = kind_of(a), kind_of(b)
            return first if first == second or first in ("text", "date") else "real"
        case Call("masked", (_, x)):
            return kind_of(x)
        case Call(op):
            return OPERATIONS[op].kind
    return "real"
