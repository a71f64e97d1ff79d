"""A formula in another library's spelling, written again in ours."""

import re
from collections.abc import Callable, Collection
from contextlib import suppress

from suffice.errors import ModelError
from suffice.language.syntax import Node, parse

_STRING = r"""(?:"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')"""
_NAME = r"(?:`[^`]+`|[\w.]+)"
# What does not parse: a level of the response, a list and an expression in braces. The first two
# alternatives pass over quoted text.
_SYNTAX = re.compile(
    rf"^(?P<y>\s*{_NAME})\[\s*(?P<level>{_STRING}|[^\]'\"]+?)\s*\]|{_STRING}|`[^`]+`"
    r"|(?<![\w`])\[(?P<list>[^\]]*)\]|\{(?P<braced>[^{}]*)\}"
)
_KERNELS = {"expquad": "exp_quad"}


def _call(name: str, *given: str, **named: str | None) -> str:
    keywords = [f"{key} = {value}" for key, value in named.items() if value not in (None, "None")]
    return f"{name}({', '.join([*given, *keywords])})"


def _hsgp(*x: str, m: str | None = None, cov: str | None = None, **others: str) -> str:
    kernel = cov and cov.strip("'\"").lower()
    kept = {key: others[key] for key in ("c", "by", "iso") if key in others}
    kept |= {key: kept[key].upper() for key in kept if kept[key] in ("True", "False")}
    if m and m.startswith("c("):  # One size serves every variable.
        m = max(re.findall(r"\d+", m), key=int, default=None)
    return _call("gp", *x, k=m, **kept, cov=kernel and f'"{_KERNELS.get(kernel, kernel)}"')


def _series(time: str = "time", gr: str = "NA", *_: str, **__: str) -> str:
    return f"(1 | ar1({time}))" + ("" if gr == "NA" else f" + (1 | {gr})")


def _surv(*times: str, **named: str) -> tuple[str, ...]:
    *start, time, event = *times, *named.values()
    code = f"1 - {event}" if re.fullmatch(_NAME, event) else f"!({event})"
    return time, f"cens({code})", *(f"trunc(lb = {own})" for own in start)


# Each takes the text of a call's arguments.
_TERMS: dict[str, Callable[..., str]] = {
    "S": lambda x, omit=None: f"C({x}, sum)",
    "T": lambda x, ref=None: f"relevel(factor({x}), {ref})" if ref else f"factor({x})",
    **dict.fromkeys(("B", "binary"), lambda x, success: f"I({x} == {success})"),
    "center": lambda x: f"scale({x}, scale = FALSE)",
    "standardize": lambda x: f"scale({x})",
    "hsgp": _hsgp,
    "mi": lambda x: f"(is.na({x}) + coalesce({x}, 0))",
    "me": lambda x, sdx, gr=None: x,
    **dict.fromkeys(("ar", "ma", "arma"), _series),
    "cosy": lambda time=None, gr="g": f"(1 | {gr})",
    "unstr": lambda time, gr: f"(0 + factor({time}) | {gr})",
    "sar": lambda M, type=None: f"car({M}, gr = region)",
    "frailty": lambda x, **_: f"(1 | {x})",
    "as.character": lambda x: f"factor({x})",
    "interaction": lambda *x: ":".join(x),
}
# These give the response and then its additions.
_RESPONSES: dict[str, Callable[..., tuple[str, ...]]] = {
    **dict.fromkeys(("p", "prop", "proportion"), lambda y, n: (y, f"trials({n})")),
    "censored": lambda y, *rest: (y, _call("cens", *reversed(rest))),
    "truncated": lambda y, lb=None, ub=None: (y, _call("trunc", lb=lb, ub=ub)),
    "weighted": lambda y, weights: (y, f"weights({weights})"),
    "Surv": _surv,
}
_ADDITIONS: dict[str, Callable[..., tuple[str, ...]]] = {
    "mi": lambda sdy=None: (f"se({sdy}, sigma = TRUE)",) if sdy else (),
    **dict.fromkeys(("thres", "cat", "vreal", "vint"), lambda *_, **__: ()),
}


def _applied[T](rules: dict[str, Callable[..., T]], node: Node) -> T | None:
    if not node.calls(*rules):
        return None
    given = list(map(_term, node.unnamed))
    named = {name: _term(x) for name, x in node.keywords.items()}
    with suppress(TypeError, ValueError):  # Its arguments are not those that it takes there.
        return rules[node.value](*given, **named)
    return None


def _term(node: Node) -> str:
    if (found := _applied(_TERMS, node)) is not None:
        return found
    text, end = "", node.start
    for child in node.children:
        text, end = text + node.source[end : child.start] + _term(child), child.end
    text += node.source[end : node.end]
    return re.sub(r"^(np|numpy)\.", "", text) if node.kind == "call" else text


def _left(node: Node) -> str:
    additions: list[str] = []
    if (node.kind, node.value) == ("binary", "|"):
        node, rest = node.children
        for call in [sign.children[0] for sign in rest.children] if rest.kind == "sum" else [rest]:
            found = _applied(_ADDITIONS, call)
            additions += [_term(call)] if found is None else found
    response, *own = _applied(_RESPONSES, node) or [_term(node)]
    return f"{response} | {' + '.join([*own, *additions])}".removesuffix(" | ")


def _parsable(found: re.Match[str]) -> str:
    if level := found["level"]:
        is_plain = re.fullmatch(rf"{_STRING}|-?[\d.]+", level)
        return f"I({found['y'].strip()} == {level if is_plain else repr(level)})"
    if found["list"] is not None:
        return f"c({found['list']})"
    return f"I({found['braced']})" if found["braced"] else found[0]


def respelt(text: object, known: Collection[str]) -> str:
    """A line that holds the whole formula in our spelling, or nothing if it has none."""
    with suppress(ModelError):
        node = parse(_SYNTAX.sub(_parsable, str(text)), "")
        is_whole = (node.kind, node.value) == ("binary", "~")
        ours = f"{_left(node.children[0])} ~ {_term(node.children[1])}" if is_whole else _term(node)
        calls = {x.value.removeprefix("resp_") for x in parse(ours, "").walk() if x.kind == "call"}
        if calls.issubset(known):
            return f"\nWrite: {ours}"
    return ""
