"""R's expression syntax, in which formulas, row conditions and priors are all written."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Literal

from lark import Lark, Token, Transformer, UnexpectedInput, UnexpectedToken, v_args

from suffice.errors import ModelError, Place, listing

MAX_LENGTH = 100_000
MAX_DEPTH = 100

_GRAMMAR = r"""
?start: either | either TILDE either -> binary | TILDE either -> unary
?either: both | either OR both -> binary
?both: negation | both AND negation -> binary
?negation: comparison | NOT negation -> unary
?comparison: sum | sum COMPARE sum -> binary
?sum: product ((PLUS | MINUS) product)*
?product: special | product TIMES special -> binary
?special: colon | special SPECIAL colon -> binary
?colon: signed | colon COLON signed -> binary
?signed: power | (PLUS | MINUS) signed -> unary
?power: atom | atom POWER signed -> binary
?atom: (NUMBER | NAME | QUOTED | STRING) -> leaf
     | OPEN either CLOSE -> brackets
     | NAME OPEN (argument ("," argument)*)? CLOSE -> call
?argument: either | NAME "=" either -> keyword

TILDE: "~"
OR: "||" | "|"
AND: "&&" | "&"
NOT: /!(?!=)/
COMPARE.2: "==" | "!=" | "<=" | ">=" | "<" | ">"
PLUS: "+"
MINUS: "-"
TIMES: /\*(?!\*)|\//
SPECIAL: /%(in|\/)?%/
COLON: ":"
POWER: "^" | "**"
OPEN: "("
CLOSE: ")"
NUMBER: /([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?L?/
NAME: /(?!\.[0-9])[A-Za-z_.\x80-\U0010ffff](?<!\s)([A-Za-z0-9_.\x80-\U0010ffff](?<!\s))*/
QUOTED: /`([^`\\]|\\.)+`/s
STRING: /"([^"\\]|\\.)*"|'([^'\\]|\\.)*'/s
%ignore /\s+/
"""


@dataclass(frozen=True, slots=True)
class Node:
    """A sum holds its terms as "sign" nodes, and a call holds "keyword" nodes among its args."""

    kind: Literal[
        "number", "name", "quoted", "string", "unary", "binary", "sum", "sign", "brackets", "call",
        "keyword",
    ]  # fmt: skip
    value: str
    children: tuple["Node", ...]
    source: str
    start: int
    end: int
    depth: int = 1

    @property
    def place(self) -> Place:
        return Place(self.source, self.start)

    @property
    def label(self) -> str:
        """As it was typed, except that a column goes by its own name."""
        if self.kind == "quoted":
            return self.value
        return re.sub(r"\s*\n\s*", " ", self.source[self.start : self.end])

    def error(self, message: str) -> ModelError:
        return self.place.error(message)

    def walk(self) -> Iterator["Node"]:
        yield self
        for child in self.children:
            yield from child.walk()

    def names(self) -> list[str]:
        """Those that may be columns."""
        return [part.value for part in self.walk() if part.kind in ("name", "quoted")]

    def calls(self, *functions: str) -> bool:
        return self.kind == "call" and self.value in functions

    @property
    def unnamed(self) -> list["Node"]:
        """A call's arguments that have no keyword."""
        return [child for child in self.children if child.kind != "keyword"]

    @property
    def keywords(self) -> dict[str, "Node"]:
        return {x.value: x.children[0] for x in self.children if x.kind == "keyword"}

    def options(self, *names: str) -> dict[str, "Node"]:
        """The `keywords`, which must be among these and each given once."""
        named = tuple(child for child in self.children if child.kind == "keyword")
        return replace(self, children=named).arguments(*names, required=0)

    def arguments(self, *names: str, required: int = 1) -> dict[str, "Node"]:
        """A call's arguments by name, matched as R does: keywords first, then in order."""
        given: dict[str, Node] = {}
        usage = f"{self.value}() takes {listing(names)}"
        for child in self.children:
            if child.kind == "keyword":
                if child.value not in names or child.value in given:
                    raise child.error(f'{usage}, once each, so "{child.value}" does not fit.')
                given[child.value] = child.children[0]
        free = [name for name in names if name not in given]
        if len(self.unnamed) > len(free):
            raise self.unnamed[len(free)].error(f"{usage}, and nothing more.")
        given.update(zip(free, self.unnamed, strict=False))
        if lacking := [name for name in names[:required] if name not in given]:
            raise self.error(f"{self.value}() needs {listing(lacking)}.")
        return given


def _join(kind: Any, value: str, children: Sequence[Node], start: int, end: int) -> Node:
    depth = 1 + max((child.depth for child in children), default=0)
    return Node(kind, str(value), tuple(children), "", start, end, depth)


def _span(token: Token) -> tuple[int, int]:
    return token.start_pos or 0, token.end_pos or 0


@v_args(inline=True)
class _Nodes(Transformer[Token, Node]):
    def leaf(self, token: Token) -> Node:
        text = str(token)
        if token.type in ("QUOTED", "STRING"):
            text = re.sub(r"\\([\\`'\"])", r"\1", text[1:-1])
        return _join(token.type.lower(), text, (), *_span(token))

    def unary(self, sign: Token, operand: Node) -> Node:
        return _join("unary", sign, [operand], _span(sign)[0], operand.end)

    def binary(self, left: Node, sign: Token, right: Node) -> Node:
        return _join("binary", sign.replace("**", "^"), [left, right], left.start, right.end)

    def sum(self, *parts: Any) -> Node:
        signs = zip(["+", *parts[1::2]], parts[::2], strict=True)
        terms = [_join("sign", sign, [term], term.start, term.end) for sign, term in signs]
        return _join("sum", "+", terms, terms[0].start, terms[-1].end)

    def brackets(self, opening: Token, inner: Node, closing: Token) -> Node:
        return _join("brackets", "(", [inner], _span(opening)[0], _span(closing)[1])

    def call(self, name: Token, _: Token, *rest: Any) -> Node:
        return _join("call", name, rest[:-1], _span(name)[0], _span(rest[-1])[1])

    def keyword(self, name: Token, value: Node) -> Node:
        return _join("keyword", name, [value], _span(name)[0], value.end)


@cache
def _parser() -> Lark:
    return Lark(_GRAMMAR, parser="lalr", lexer="basic", transformer=_Nodes())


def _with_source(node: Node, text: str) -> Node:
    children = tuple(_with_source(child, text) for child in node.children)
    return replace(node, children=children, source=text)


def _explain(error: UnexpectedInput, text: str) -> ModelError:
    if isinstance(error, UnexpectedToken) and error.token.type == "$END":
        lacking = "a closing bracket" if "CLOSE" in error.accepts else "a name or a number"
        return Place(text, len(text.rstrip())).error(f"the text ends where {lacking} should be.")
    at = error.pos_in_stream or 0
    found = str(error.token) if isinstance(error, UnexpectedToken) else text[at : at + 1]
    hints = {"=": "To compare, write ==.", "and": "Write &.", "or": "Write |."}
    hints |= dict.fromkeys("`'\"", "Close the quotes.") | {"%": "The remainder is %%."}
    hints |= dict.fromkeys(("[", "in"), "To test for several values, write x %in% c(1, 2).")
    hints["~"] = 'One text holds one formula. Give any other as an option, such as sigma="~ g".'
    default = (
        "Check the operators and brackets, and put a name with spaces or symbols in `backticks`."
    )
    return Place(text, at).error(f'"{found}" cannot stand here. {hints.get(found, default)}')


def parse(text: object, what: str) -> Node:
    if not isinstance(text, str):
        raise ModelError(f"{what} must be text, not {type(text).__name__}.")
    if len(text) > MAX_LENGTH:
        raise ModelError(f"{what} has {len(text):,} characters; the limit is {MAX_LENGTH:,}.")
    try:
        node: Any = _parser().parse(text)
    except UnexpectedInput as error:
        raise ModelError(f"syntax error in {what}: {_explain(error, text)}") from None
    if node.depth > MAX_DEPTH:
        raise ModelError(f"{what} is nested over {MAX_DEPTH} deep. Compute part of it as a column.")
    return _with_source(node, text)
