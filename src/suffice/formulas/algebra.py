"""Wilkinson's notation: expand + - : * / ^ into a list of terms, in R's order."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from suffice.language.syntax import Node

MAX_TERMS = 1_000

type Product = frozenset[str]  # An interaction, as the keys of its variables.


@dataclass
class Terms:
    products: list[Product] = field(default_factory=list)
    intercept: bool | None = None  # None if nothing was said.
    offsets: list[Node] = field(default_factory=list)
    bars: list[Node] = field(default_factory=list)  # Group terms, (x | g).


def key_of(node: Node) -> str:
    """The same for two spellings of a variable that differ only in spaces or backticks."""
    kind = "name" if node.kind == "quoted" else node.kind
    return f"{kind} {node.value!r}({', '.join(map(key_of, node.children))})"


@dataclass
class Expander:
    """Expands one right-hand side. A dot stands for the columns in `others`."""

    others: Sequence[str] = ()
    variables: dict[str, Node] = field(default_factory=dict)  # In order of first appearance.

    def ordered(self, terms: Terms) -> list[tuple[str, ...]]:
        """Main effects first, then pairs, and so on."""
        rank = {key: i for i, key in enumerate(self.variables)}
        return [tuple(sorted(p, key=rank.__getitem__)) for p in sorted(terms.products, key=len)]

    def alone(self, terms: Terms, *functions: str) -> dict[Product, Node]:
        """The calls of these functions that are terms of their own."""
        calls = {frozenset([key]): x for key, x in self.variables.items() if x.calls(*functions)}
        return {product: call for product, call in calls.items() if product in terms.products}

    def expand(self, node: Node) -> Terms:
        match node.kind, node.value, node.children:
            case "number", digits, _:
                if digits not in ("0", "1"):
                    raise node.error("only 0 and 1 can be terms. Put arithmetic inside I().")
                return Terms(intercept=digits == "1")
            case "brackets", _, (inner,) if inner.kind == "binary" and inner.value in ("|", "||"):
                return Terms(bars=[inner])
            case ("brackets", _, (inner,)) | ("unary", "+", (inner,)):
                return self.expand(inner)
            case "unary", "-", _:
                return self._sum([replace(node, kind="sign")])
            case "sum", _, signed:
                return self._sum(signed)
            case "call", "offset", _:
                return Terms(offsets=[node.arguments("x")["x"]])
            case "binary", ":" | "*" | "/" | "%in%" | "^", _:
                return Terms(self._operator(node))
            case "binary", "|" | "||", _:
                raise node.error("a group term needs brackets around it, as in (1 | g).")
            case "name", ".", _:
                columns = [replace(node, kind="quoted", value=name) for name in self.others]
                return Terms([self._variable(column) for column in columns])
            case "string", text, _:
                raise node.error(f"a term cannot be text. For the column, write `{text}`.")
            case "name" | "quoted" | "call", *_:
                return Terms([self._variable(node)])
        # R would read `a + x > 1` as `(a + x) > 1`, which is rarely what was meant.
        raise node.error(f'put "{node.value}" and its operands inside I(), as in I(x > 1).')

    def _variable(self, node: Node) -> Product:
        self.variables.setdefault(key_of(node), node)
        return frozenset([key_of(node)])

    def _sum(self, signed: Sequence[Node]) -> Terms:
        total = Terms()
        for node in signed:
            terms, adding = self.expand(node.children[0]), node.value == "+"
            if terms.intercept is not None:
                total.intercept = terms.intercept == adding
            if adding:
                total.products = _limited(node, [*total.products, *terms.products])
                offsets = [*total.offsets, *terms.offsets]  # As in R, a repeat counts once.
                total.offsets = list({key_of(offset): offset for offset in offsets}.values())
                total.bars += terms.bars
            elif terms.offsets or terms.bars:
                raise node.error("an offset or a group term cannot be subtracted. Use offset(-x).")
            else:
                total.products = [p for p in total.products if p not in terms.products]
        return total

    def _plain(self, node: Node) -> list[Product]:
        terms = self.expand(node)
        if terms.offsets or terms.bars or terms.intercept is not None:
            raise node.error(
                "a number, an offset or a group term cannot be part of an interaction. "
                "Put arithmetic inside I()."
            )
        return terms.products

    def _operator(self, node: Node) -> list[Product]:
        left = self._plain(node.children[0])
        if node.value == "^":
            return _power(node, left)
        right = self._plain(node.children[1])
        if node.value == "/":
            return _limited(node, [*left, *(frozenset().union(*left, b) for b in right)])
        if node.value == "%in%":
            return _limited(node, [frozenset().union(a, *right) for a in left])
        crossed = [a | b for a in left for b in right]
        return _limited(node, crossed if node.value == ":" else [*left, *right, *crossed])


def _power(node: Node, base: list[Product]) -> list[Product]:
    exponent = node.children[1]
    if exponent.kind != "number" or not exponent.value.isdigit() or not exponent.value.strip("0"):
        raise exponent.error("^ crosses terms, so it needs a whole number. For a power, use I().")
    if len(base) == 1 and exponent.value != "1":
        raise node.error(
            f"in a formula, ^ crosses terms, so {node.label} would only be "
            f"{node.children[0].label}. For a power, write I({node.label})."
        )
    products = base
    for _ in range(min(int(exponent.value[:9]), len(base)) - 1):
        products = _limited(node, [a | b for a in base for b in products])
    return products


def _limited(node: Node, products: list[Product]) -> list[Product]:
    distinct = list(dict.fromkeys(products))
    if len(distinct) > MAX_TERMS:
        raise node.error(f"the formula expands to over {MAX_TERMS:,} terms. Cross fewer of them.")
    return distinct
