"""The nodes of the expression language, which carries models, queries and derivatives alike.

A value is a scalar or lies on one plate: the rows, a table of cells, the levels of a factor.
Nodes are interned, so equal expressions are one object and comparing or hashing them is O(1).
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from threading import Lock
from typing import Any, Literal
from weakref import WeakValueDictionary

type Kind = Literal["real", "integer", "boolean", "text", "date"]
type Operand = Expr | float

ROWS = "rows"

_nodes: WeakValueDictionary[tuple[Any, ...], Any] = WeakValueDictionary()
_lock = Lock()


class _Interned(type):
    def __call__(cls, *fields: Any) -> Any:
        key = (cls, *fields)
        node = _nodes.get(key)
        if node is None:
            node = super().__call__(*fields)
            with _lock:
                node = _nodes.setdefault(key, node)
        return node


class Rules:
    """The operators simplify, by rules that are written in terms of these nodes."""

    call: Callable[..., Expr]  # Set by the package, once both are loaded.


def build(op: str, *args: Operand) -> Expr:
    return Rules.call(op, *args)


class Expr(metaclass=_Interned):
    """`varies` says whether the value depends on a parameter. Truth is 1 and falsehood 0."""

    args: tuple[Expr, ...] = ()
    plate: str | None = None
    varies: bool = False

    def _derive(self, args: tuple[Expr, ...], plate: str | None) -> None:
        self.__dict__.update(args=args, plate=plate, varies=any(arg.varies for arg in args))

    def __reduce__(self) -> tuple[Any, ...]:
        """Unpickled, a node must be interned like any other."""
        return type(self), tuple(
            getattr(self, name) for name in getattr(self, "__match_args__", ())
        )

    def __add__(self, other: Operand) -> Expr:
        return build("add", self, other)

    def __radd__(self, other: float) -> Expr:
        return build("add", other, self)

    def __sub__(self, other: Operand) -> Expr:
        return build("sub", self, other)

    def __rsub__(self, other: float) -> Expr:
        return build("sub", other, self)

    def __mul__(self, other: Operand) -> Expr:
        return build("mul", self, other)

    def __rmul__(self, other: float) -> Expr:
        return build("mul", other, self)

    def __truediv__(self, other: Operand) -> Expr:
        return build("div", self, other)

    def __rtruediv__(self, other: float) -> Expr:
        return build("div", other, self)

    def __pow__(self, other: Operand) -> Expr:
        return build("pow", self, other)

    def __neg__(self) -> Expr:
        return build("neg", self)

    def __lt__(self, other: Operand) -> Expr:
        return build("lt", self, other)

    def __le__(self, other: Operand) -> Expr:
        return build("le", self, other)

    def __gt__(self, other: Operand) -> Expr:
        return build("lt", other, self)

    def __ge__(self, other: Operand) -> Expr:
        return build("le", other, self)

    def __and__(self, other: Expr) -> Expr:
        return build("and", self, other)

    def __or__(self, other: Expr) -> Expr:
        return build("or", self, other)

    def __invert__(self) -> Expr:
        return build("not", self)


@dataclass(frozen=True, eq=False)
class Const(Expr):
    """A number. It is an `int` only where a float would round it, as with a 64-bit id."""

    value: float


@dataclass(frozen=True, eq=False)
class Text(Expr):
    value: str


@dataclass(frozen=True, eq=False)
class Data(Expr):
    """Known values: a column of the table if the plate is ROWS, and otherwise a bound array."""

    name: str
    on: str | None
    kind: Kind

    def __post_init__(self) -> None:
        self._derive((), self.on)


@dataclass(frozen=True, eq=False)
class Param(Expr):
    name: str
    on: str | None

    def __post_init__(self) -> None:
        self.__dict__.update(plate=self.on, varies=True)


@dataclass(frozen=True, eq=False, repr=False)
class Call(Expr):
    """An elementwise operation. Build one with `call`, which simplifies it."""

    op: str
    operands: tuple[Expr, ...]

    def __post_init__(self) -> None:
        plates = {arg.plate for arg in self.operands} - {None}
        if self.op in ("total", "lookup"):  # These differ from row to row, whatever they are of.
            plates.add(ROWS)
        if len(plates) > 1:
            raise ValueError(f"{self.op} joins the plates {plates}")
        self._derive(self.operands, plates.pop() if plates else None)


@dataclass(frozen=True, eq=False, repr=False)
class Gather(Expr):
    """value[index]. The position just past the plate's end reads 0, as a reference level must."""

    value: Expr
    index: Expr

    def __post_init__(self) -> None:
        self._derive((self.value, self.index), self.index.plate)


@dataclass(frozen=True, eq=False, repr=False)
class Sum(Expr):
    """The sum of a value over a plate."""

    value: Expr
    over: str

    def __post_init__(self) -> None:
        self._derive((self.value,), None)


@dataclass(frozen=True, eq=False, repr=False)
class Scatter(Expr):
    """The sums of a value by index, on the plate `into`: the transpose of Gather."""

    value: Expr
    index: Expr
    into: str

    def __post_init__(self) -> None:
        self._derive((self.value, self.index), self.into)


@dataclass(frozen=True, eq=False, repr=False)
class Dot(Expr):
    """A known dense matrix, or its transpose, times a value on the plate `over`."""

    matrix: Data
    value: Expr
    over: str
    into: str
    transposed: bool
    symmetric: bool = False

    def __post_init__(self) -> None:
        self._derive((self.value,), self.into)


@dataclass(frozen=True, eq=False, repr=False)
class Stack(Expr):
    """Scalars as the elements of a plate, so that a product with many of them is one Dot."""

    elements: tuple[Expr, ...]
    into: str

    def __post_init__(self) -> None:
        self._derive(self.elements, self.into)


ZERO: Expr = Const(0.0)
ONE: Expr = Const(1.0)
FALSE, TRUE = ZERO, ONE


def const(value: Operand) -> Expr:
    if isinstance(value, Expr):
        return value
    return Const(value if isinstance(value, int) and abs(value) > 2**53 else float(value) + 0.0)


def walk(roots: Iterable[Expr], stop: Callable[[Expr], bool] | None = None) -> list[Expr]:
    """Every node once, arguments first. A node that meets `stop` is listed but not entered."""
    order: list[Expr] = []
    seen: set[Expr] = set()
    stack: list[tuple[Expr | None, Iterator[Expr]]] = [(None, iter(list(roots)))]
    while stack:
        for node in stack[-1][1]:
            if node not in seen:
                seen.add(node)
                if not (stop and stop(node)) and node.args:
                    stack.append((node, iter(node.args)))
                    break
                order.append(node)
        else:
            if (done := stack.pop()[0]) is not None:
                order.append(done)
    return order


def columns_of(*roots: Expr) -> list[Data]:
    return [node for node in walk(roots) if isinstance(node, Data) and node.plate == ROWS]


def params_of(*roots: Expr) -> list[Param]:
    return [node for node in walk(roots, lambda n: not n.varies) if isinstance(node, Param)]
