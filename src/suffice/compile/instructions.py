"""LLVM instructions as text, on doubles or vectors of them, with exp and log written inline.

libm's exp and log take one number at a time, and would make up most of a cell's cost.
"""

import math
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import count

import numpy as np

from suffice.compile.jit import scipy_symbol
from suffice.expr.operations import FROM_SCIPY

_INSTRUCTIONS = {"add": "fadd", "sub": "fsub", "mul": "fmul", "div": "fdiv"}
_COMPARISONS = {"lt": "olt", "le": "ole", "eq": "oeq"}
_INTRINSICS = {"sqrt": "sqrt", "abs": "fabs", "floor": "floor"}
_LIBM = (
    *("exp", "expm1", "log", "log1p", "log2", "log10", "pow", "fmod", "erf", "erfc"),
    *("sin", "cos", "tan", "asin", "acos", "atan"),
    *("sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
)
PRIMITIVES = frozenset(
    (*_INSTRUCTIONS, *_COMPARISONS, *_INTRINSICS, *_LIBM, "neg", "and", "or", "not", "where")
) | {"finite", "missing", "log1p_unit", *FROM_SCIPY}

# log 2 in two parts. The first has 21 trailing zero bits, so its product with an exponent is exact.
_LN2_HIGH = math.floor(math.log(2) * 2**32) / 2**32
_LN2_LOW = 1.9082149292705877e-10
_ROUNDER = 1.5 * 2**52  # Adding it leaves the nearest integer in the low bits.
_MANTISSA_BITS, _BIAS = 52, 1023
_ROOT_HALF = struct.unpack("<q", struct.pack("<d", math.sqrt(0.5)))[0]
_EXP = tuple(1 / math.factorial(n) for n in range(2, 15))
_ATANH = tuple(2 / (2 * n + 1) for n in range(1, 18))
_EXP_RANGE = -708.0, 709.4  # Where 2^k stays a normal number.


@cache
def _economised(series: tuple[float, ...], low: float, high: float, count: int) -> list[float]:
    """So many coefficients, which between these ends are as good as a longer series (Lanczos)."""
    own = np.array(series)
    while len(own) > count:
        top = (
            np.polynomial.Chebyshev.basis(len(own) - 1, [low, high])
            .convert(kind=np.polynomial.Polynomial)
            .coef
        )
        own = (own - own[-1] / top[-1] * top)[:-1]
    return list(map(float, own))


@dataclass
class Function:
    """The body of one LLVM function, and the declarations that it needs."""

    lines: list[str] = field(default_factory=list)
    declarations: dict[str, None] = field(default_factory=dict)
    numbers: Iterator[int] = field(default_factory=count)

    def name(self) -> str:
        return f"%v{next(self.numbers)}"

    def emit(self, instruction: str) -> str:
        name = self.name()
        self.lines.append(f"{name} = {instruction}")
        return name


class Lanes:
    """Arithmetic on `width` numbers at once, in straight-line code. Repeated work is shared."""

    def __init__(self, function: Function, width: int) -> None:
        self.function, self.width = function, width
        self.real, self.integer, self.bit = (
            scalar if width == 1 else f"<{width} x {scalar}>" for scalar in ("double", "i64", "i1")
        )
        self._done: dict[str, str] = {}
        self._truths: dict[str, str] = {}

    def emit(self, instruction: str) -> str:
        if instruction not in self._done:
            self._done[instruction] = self.function.emit(instruction)
        return self._done[instruction]

    def constant(self, value: float) -> str:
        bits = f"0x{struct.pack('>d', value).hex()}"
        return bits if self.width == 1 else f"splat (double {bits})"

    def _operand(self, value: str | float) -> str:
        return value if isinstance(value, str) else self.constant(value)

    def splat(self, scalar: str) -> str:
        if self.width == 1:
            return scalar
        first = self.emit(f"insertelement {self.real} poison, double {scalar}, i32 0")
        mask = f"<{self.width} x i32> zeroinitializer"
        return self.emit(f"shufflevector {self.real} {first}, {self.real} poison, {mask}")

    def split(self, vector: str) -> list[str]:
        if self.width == 1:
            return [vector]
        return [
            self.emit(f"extractelement {self.real} {vector}, i32 {i}") for i in range(self.width)
        ]

    def join(self, scalars: Sequence[str]) -> str:
        vector = "poison"
        for i, scalar in enumerate(scalars if self.width > 1 else ()):
            vector = self.emit(f"insertelement {self.real} {vector}, double {scalar}, i32 {i}")
        return vector if self.width > 1 else scalars[0]

    def total(self, vector: str) -> str:
        if self.width == 1:
            return vector
        name = f"llvm.vector.reduce.fadd.v{self.width}f64"
        self.function.declarations[f"declare double @{name}(double, {self.real})"] = None
        return self.emit(f"call reassoc double @{name}(double -0.0, {self.real} {vector})")

    def arithmetic(self, op: str, a: str | float, b: str | float) -> str:
        return self.emit(
            f"{_INSTRUCTIONS[op]} contract {self.real} {self._operand(a)}, {self._operand(b)}"
        )

    def compare(self, predicate: str, a: str, b: str | float) -> str:
        return self.emit(f"fcmp {predicate} {self.real} {a}, {self._operand(b)}")

    def select(self, test: str, a: str | float, b: str | float) -> str:
        yes, no = self._operand(a), self._operand(b)
        return self.emit(f"select {self.bit} {test}, {self.real} {yes}, {self.real} {no}")

    def _call(self, name: str, kind: str, args: Sequence[str], *flags: int) -> str:
        signature = ", ".join([kind] * len(args) + ["i32"] * len(flags))
        given = ", ".join([*(f"{kind} {arg}" for arg in args), *(f"i32 {flag}" for flag in flags)])
        self.function.declarations[f"declare {kind} @{name}({signature}) nounwind memory(none)"] = (
            None
        )
        return self.emit(f"call {kind} @{name}({given})")

    def _intrinsic(self, name: str, *args: str | float) -> str:
        suffix = "f64" if self.width == 1 else f"v{self.width}f64"
        return self._call(f"llvm.{name}.{suffix}", self.real, [self._operand(arg) for arg in args])

    def _fma(self, a: str | float, b: str | float, c: str | float) -> str:
        return self._intrinsic("fmuladd", a, b, c)

    def _bits(self, op: str, a: str, b: int) -> str:
        operand = str(b) if self.width == 1 else f"splat (i64 {b})"
        return self.emit(f"{op} {self.integer} {a}, {operand}")

    def _as_integer(self, x: str) -> str:
        return self.emit(f"bitcast {self.real} {x} to {self.integer}")

    def _as_real(self, x: str) -> str:
        return self.emit(f"bitcast {self.integer} {x} to {self.real}")

    def _truth(self, x: str) -> str:
        return self._truths.get(x) or self.compare("une", x, 0.0)

    def _number(self, truth: str) -> str:
        x = self.select(truth, 1.0, 0.0)
        self._truths[x] = truth
        return x

    def apply(self, op: str, args: Sequence[str]) -> str:
        """One of the PRIMITIVES."""
        x = args[0]
        if op in _INSTRUCTIONS:
            return self.arithmetic(op, *args)
        if op in _COMPARISONS:
            return self._number(self.compare(_COMPARISONS[op], *args))
        if op in _INTRINSICS:
            return self._intrinsic(_INTRINSICS[op], x)
        match op:
            case "neg":
                return self.emit(f"fneg {self.real} {x}")
            case "and" | "or":
                return self._number(
                    self.emit(f"{op} {self.bit} {self._truth(x)}, {self._truth(args[1])}")
                )
            case "not":
                return self._number(
                    self.emit(f"icmp eq {self.bit} {self._truth(x)}, zeroinitializer")
                )
            case "where":
                return self.select(self._truth(x), *args[1:])
            case "finite":
                return self._number(self.compare("olt", self._intrinsic("fabs", x), math.inf))
            case "missing":
                return self._number(self.compare("uno", x, 0.0))
            case "exp" | "expm1" if self.width > 1:
                return self._exp(x, less_one=op == "expm1")
            case "log1p_unit":
                return self._log1p_unit(x) if self.width > 1 else self.apply("log1p", args)
            case "log" if self.width > 1:
                return self._log(x, None)
            case "log1p" if self.width > 1:
                # Goldberg (1991): carry what the sum rounded off.
                u = self.arithmetic("add", x, 1.0)
                lost = self.arithmetic("sub", x, self.arithmetic("sub", u, 1.0))
                return self._log(u, self.arithmetic("div", lost, u))
        lanes = zip(*map(self.split, args), strict=True)
        if op in FROM_SCIPY:  # Cython's functions end with a flag, which these ignore.
            return self.join([self._call(scipy_symbol(op), "double", lane, 0) for lane in lanes])
        return self.join([self._call(op, "double", lane) for lane in lanes])

    def _polynomial(self, x: str, coefficients: Sequence[float]) -> str:
        """Estrin's scheme, whose steps do not wait on each other as Horner's do."""
        terms: list[str | float] = list(coefficients)
        while len(terms) > 1:
            pairs = [terms[i : i + 2] for i in range(0, len(terms), 2)]
            terms = [
                self._fma(pair[1], x, pair[0]) if len(pair) == 2 else pair[0] for pair in pairs
            ]
            x = self.arithmetic("mul", x, x)
        return self._operand(terms[0])

    def _exp(self, x: str, less_one: bool) -> str:
        """x = k log 2 + r with |r| < 0.35, where a polynomial is exact to rounding."""
        shifted = self._fma(x, 1 / math.log(2), _ROUNDER)
        k = self.arithmetic("sub", shifted, _ROUNDER)
        r = self._fma(k, -_LN2_LOW, self._fma(k, -_LN2_HIGH, x))
        tail = self._polynomial(r, _economised(_EXP, -0.347, 0.347, 10))
        small = self._fma(self.arithmetic("mul", r, r), tail, r)
        power = self._bits(
            "shl", self._bits("add", self._as_integer(shifted), _BIAS), _MANTISSA_BITS
        )
        scale = self._as_real(power)
        value = self._fma(scale, small, self.arithmetic("sub", scale, 1.0) if less_one else scale)
        value = self.select(self.compare("ogt", x, _EXP_RANGE[1]), math.inf, value)
        return self.select(self.compare("olt", x, _EXP_RANGE[0]), -1.0 if less_one else 0.0, value)

    def _log1p_unit(self, x: str) -> str:
        """2 atanh(s) for s = x / (2 + x), which is at most 1/3."""
        s = self.arithmetic("div", x, self.arithmetic("add", x, 2.0))
        z = self.arithmetic("mul", s, s)
        series = self._polynomial(z, _economised(_ATANH, 0, 1 / 9, 10))
        return self._fma(s, self._fma(z, series, self.apply("neg", [x])), x)

    def _log(self, x: str, carry: str | None) -> str:
        """x = 2^k (1 + f) with 1 + f within √2 of 1; then log(1 + f) = 2 atanh(f / (2 + f))."""
        tiny = self.compare("olt", x, 2.0**-1022)
        normal = self.select(tiny, self.arithmetic("mul", x, 2.0**54), x)
        bits = self._bits("add", self._as_integer(normal), (_BIAS << _MANTISSA_BITS) - _ROOT_HALF)
        exponent = self._bits("or", self._bits("lshr", bits, _MANTISSA_BITS), (_BIAS + 52) << 52)
        offset = self.select(tiny, 2.0**52 + _BIAS + 54, 2.0**52 + _BIAS)
        k = self.arithmetic("sub", self._as_real(exponent), offset)
        mantissa = self._bits("add", self._bits("and", bits, 2**_MANTISSA_BITS - 1), _ROOT_HALF)
        f = self.arithmetic("sub", self._as_real(mantissa), 1.0)
        s = self.arithmetic("div", f, self.arithmetic("add", f, 2.0))
        z = self.arithmetic("mul", s, s)
        series = self._polynomial(z, _economised(_ATANH[:11], 0, 0.0295, 7))
        low = self._fma(k, _LN2_LOW, carry or 0.0)
        rest = self._fma(s, self._fma(z, series, self.apply("neg", [f])), low)
        value = self._fma(k, _LN2_HIGH, self.arithmetic("add", f, rest))
        value = self.select(self.compare("olt", x, math.inf), value, x)
        edge = self.select(self.compare("oeq", x, 0.0), -math.inf, math.nan)
        return self.select(self.compare("ogt", x, 0.0), value, edge)
