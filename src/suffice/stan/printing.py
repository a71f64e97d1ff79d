"""Expressions as Stan statements, for one element of a plate at a time."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

from suffice.errors import ModelError
from suffice.expr.nodes import ROWS, Call, Const, Dot, Expr, Gather, Param, Scatter, Sum
from suffice.expr.operations import OPERATIONS, kind_of
from suffice.families.in_stan import Argument, Category, Named
from suffice.stan.data import DataBlock
from suffice.stan.spellings import spelling
from suffice.stan.text import braced, indented, number

_INFIX = {
    "or": ("||", 1),
    "and": ("&&", 2),
    "eq": ("==", 3),
    "lt": ("<", 4),
    "le": ("<=", 4),
    "add": ("+", 5),
    "sub": ("-", 5),
    "mul": ("*", 6),
    "div": ("/", 6),
}
_OPERATORS = {*_INFIX, "neg", "not", "where"}
_PREFIX, _ATOM = 7, 8


@dataclass(frozen=True, slots=True)
class Code:
    text: str
    precedence: int = _ATOM
    integer: bool = False  # Stan would round a quotient of two of these.

    def within(self, precedence: int) -> str:
        return self.text if self.precedence >= precedence else f"({self.text})"

    def as_test(self) -> "Code":
        return self if self.integer else Code(f"{self.within(5)} != 0", 3, True)


@dataclass
class StanPrinter:
    """What the statements of one program share."""

    data: DataBlock
    variables: dict[Expr, str] = field(default_factory=dict)  # Scalars, or whole vectors.
    spelt: dict[Expr, Named | Expr] = field(default_factory=dict)
    hints: dict[Expr, str] = field(default_factory=dict)  # These get a variable, by this name.
    called: set[str] = field(default_factory=set)
    prelude: list[str] = field(default_factory=list)  # It must run before what has been printed.
    _padded: dict[Expr, str] = field(default_factory=dict)

    def calling(self, call: Named) -> Expr:
        """An expression that stands for a call on each cell."""
        self.spelt[node := Param(f"call #{len(self.spelt)}", ROWS)] = call
        return node

    def meaning(self, node: Expr) -> Named | Expr | None:
        if node in self.variables or not node.varies:
            return None
        if node not in self.spelt and isinstance(node, Call):
            if (found := spelling(node)) is not None:
                self.spelt[node] = found
            elif node.op not in _OPERATORS:
                if (definition := OPERATIONS[node.op].definition) is None:
                    raise ModelError(f"Stan has no function for {node.op}. Rewrite the model.")
                self.spelt[node] = definition(*node.args)
        return self.spelt.get(node)

    def children(self, node: Expr, branches: bool = True) -> Sequence[Expr]:
        if (meaning := self.meaning(node)) is not None:
            return meaning.exprs() if isinstance(meaning, Named) else [meaning]
        if node in self.variables or not node.varies:
            return ()
        if isinstance(node, Call):
            return node.args if branches or node.op != "where" else node.args[:1]
        return [node.value] if isinstance(node, Scatter) and not node.index.plate else ()

    def loop(
        self, plate: str | None, write: Callable[["Statements"], None], index: str = "i"
    ) -> list[str]:
        write(scope := Statements(self, index))
        if plate is None:
            return ["{", *indented(scope.lines), "}"] if scope.live else scope.lines
        return braced(f"for ({index} in 1:{self.data.size(plate)})", scope.lines)

    def define(self, name: str, expr: Expr) -> list[str]:
        if isinstance(expr, Scatter) and expr.index.plate:
            size, places = self.data.size(expr.into), self.data.places(expr.index)
            added = f"{name}[{places}[i]] += {self.whole(expr.value)}[i];"
            adding = braced(f"for (i in 1:{self.data.size(expr.index.plate)})", [added])
            return [f"vector[{size}] {name} = zeros_vector({size});", *adding]
        target = name if expr.plate is None else f"{name}[i]"
        lines = self.loop(expr.plate, lambda s: s.lines.append(f"{target} = {s.text(expr)};"))
        if expr.plate is not None:
            return [f"vector[{self.data.size(expr.plate)}] {name};", *lines]
        return [f"real {lines[0]}"] if len(lines) == 1 else [f"real {name};", *lines]

    def whole(self, expr: Expr) -> str:
        """The name of a variable that holds all of a value."""
        if not expr.varies:
            return self.data.known(expr)
        if expr not in self.variables:
            name = self.data.names.fresh(
                f"by_{self.data.title(expr.plate)}" if expr.plate else "whole"
            )
            lines = self.define(name, expr)
            self.prelude += lines
            self.variables[expr] = name
        return self.variables[expr]

    def indexable(self, expr: Expr) -> str:
        """`whole`, with a 0 in front, if the plate leaves out a reference level."""
        assert expr.plate is not None
        name = self.whole(expr)
        if not self.data.has_reference(expr.plate):
            return name
        if expr not in self._padded:
            padded = self._padded[expr] = self.data.names.fresh(f"{name}_all")
            size = self.data.size(expr.plate)
            self.prelude.append(f"vector[{size} + 1] {padded} = append_row(0, {name});")
        return self._padded[expr]


@dataclass
class Statements:
    """A branch's work stays inside it, since a NaN that is not used still spoils a gradient."""

    printer: StanPrinter
    index: str
    lines: list[str] = field(default_factory=list)
    live: set[str] = field(default_factory=set)
    _codes: dict[Expr, Code] = field(default_factory=dict)

    def inner(self) -> "Statements":
        return replace(self, lines=[], live=set(self.live), _codes=dict(self._codes))

    def text(self, expr: Expr) -> str:
        return self.codes([expr])[0].text

    def _order(self, roots: Iterable[Expr], branches: bool) -> list[Expr]:
        done: dict[Expr, None] = {}
        stack = list(roots)[::-1]
        while stack:
            node = stack[-1]
            children = () if node in self._codes else self.printer.children(node, branches)
            if waiting := [child for child in children if child not in done]:
                stack += reversed(waiting)
            else:
                done[stack.pop()] = None
        return [node for node in done if node not in self._codes]

    def codes(self, roots: Sequence[Expr]) -> list[Code]:
        """Whatever they need first is added to the lines."""
        printer, every = self.printer, self._order(roots, branches=True)
        uses = Counter([*roots, *(child for node in every for child in printer.children(node))])
        hints: dict[Expr, str] = {}
        for node in every:
            if isinstance(call := printer.meaning(node), Named):
                last = zip(reversed(call.arguments), reversed(call.hints), strict=False)
                hints |= {value: hint for value, hint in last if isinstance(value, Expr)}
        hints |= printer.hints
        for node in self._order(roots, branches=False):
            code = self._code(node)
            if " " in code.text and (node in hints or uses[node] > 1):
                name = self._local(hints.get(node, "t"))
                self.lines.append(f"{'int' if code.integer else 'real'} {name} = {code.text};")
                code = Code(name, integer=code.integer)
            self._codes[node] = code
        return [self._codes[root] for root in roots]

    def _local(self, wanted: str) -> str:
        self.live.add(name := self.printer.data.names.local(wanted, self.live))
        return name

    def _element(self, name: str, plate: str | None) -> str:
        return name if plate is None else f"{name}[{self.index}]"

    def place(self, index: Expr, into: str | int) -> str:
        if index.varies:
            raise ModelError(
                "Stan cannot use a parameter as an index. Sum it out with marginalize."
            )
        if index.plate is None:
            return str(int(self.printer.data.evaluate(index)[0]) + 1)
        return f"{self.printer.data.index(index, into)}[{self.index}]"

    def _code(self, node: Expr) -> Code:
        printer = self.printer
        if (meaning := printer.meaning(node)) is not None:
            return self._call(meaning) if isinstance(meaning, Named) else self._codes[meaning]
        match printer.data.written_out(node):
            case Const(value):
                text = number(value)
                return Code(text, _PREFIX if value < 0 else _ATOM, text.lstrip("-").isdigit())
            case _ if isinstance(node, Param) or node in printer.variables or not node.varies:
                whole = node.plate is not None and kind_of(node) == "boolean" and not node.varies
                return Code(self._element(printer.whole(node), node.plate), integer=whole)
            case Gather(value, index) if value.plate:
                return Code(f"{printer.indexable(value)}[{self.place(index, value.plate)}]")
            case Sum(Call("mul", (a, b))) if a.plate and b.plate:
                return Code(f"dot_product({printer.whole(a)}, {printer.whole(b)})")
            case Sum(value) if value.plate:
                return Code(f"sum({printer.whole(value)})")
            case Sum(value, over):
                return Code(f"{printer.data.size(over)} * {printer.whole(value)}", 6)
            case Dot(matrix, value, over, into, False):
                row = f"{printer.data.matrix(matrix, into, over)}[{self.index}]"
                return Code(f"{row} * {printer.whole(value)}", 6)
            case Scatter(value, Const(k)):
                return Code(
                    f"{self.index} == {int(k) + 1} ? {self._codes[value].within(1)} : 0.0", 0
                )
            case Scatter():
                return Code(self._element(printer.whole(node), node.plate))
            case Call("where", (test, a, b)):
                return self._choice(self._codes[test].as_test(), a, b)
            case Call(op, args):
                return _operator(op, [self._codes[arg] for arg in args])
        raise ModelError(f"Stan has no form of this model's {type(node).__name__}. Rewrite it.")

    def _argument(self, argument: Argument) -> str:
        match argument:
            case Category(value, count):
                return self.place(value, count)
            case str():
                return f"{argument}[{self.index}]"
            case Expr():
                return self._codes[argument].text
        elements = ", ".join(self._codes[element].text for element in argument)
        return f"[{elements}]'" if argument else "zeros_vector(0)"

    def _call(self, call: Named) -> Code:
        self.printer.called.add(call.function)
        first, *others = map(self._argument, call.arguments)
        bar = call.function.endswith(("_lpdf", "_lpmf", "_lcdf", "_lccdf"))
        inside = f"{first} | {', '.join(others)}".strip() if bar else ", ".join([first, *others])
        return Code(f"{call.function}({inside})", integer=call.function == "is_nan")

    def _choice(self, test: Code, a: Expr, b: Expr) -> Code:
        name, scopes = self._local("t"), (self.inner(), self.inner())
        yes, no = scopes[0].codes([a])[0], scopes[1].codes([b])[0]
        if not (scopes[0].lines or scopes[1].lines):
            self.live.remove(name)
            text = f"{test.within(1)} ? {yes.within(1)} : {no.within(1)}"
            return Code(text, 0, yes.integer and no.integer)
        self.lines += [
            f"real {name};",
            *braced(f"if ({test.text})", [*scopes[0].lines, f"{name} = {yes.text};"])[:-1],
            *braced("} else", [*scopes[1].lines, f"{name} = {no.text};"]),
        ]
        return Code(name)


def _operator(op: str, args: list[Code]) -> Code:
    if op in ("and", "or", "not"):
        args = [arg.as_test() for arg in args]
    if op in ("neg", "not"):
        return Code(("-" if op == "neg" else "!") + args[0].within(_ATOM), _PREFIX, args[0].integer)
    (sign, level), (a, b) = _INFIX[op], args
    if op == "div" and a.integer and b.integer:
        a = Code(f"1.0 * {a.within(_PREFIX)}", level)
    left = a.within(5 if level in (3, 4) else level)
    return Code(
        f"{left} {sign} {b.within(level + 1)}", level, level < 5 or (a.integer and b.integer)
    )
