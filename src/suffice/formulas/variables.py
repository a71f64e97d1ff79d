"""The variables that terms are made of: numbers, factors, and bases of several columns."""

from dataclasses import dataclass, replace
from itertools import pairwise

from suffice.errors import ColumnError
from suffice.expr import functions as f
from suffice.expr.nodes import Const, Data, Expr, Text, columns_of, const
from suffice.expr.operations import kind_of
from suffice.expr.rewrites import bare
from suffice.formulas import bases
from suffice.language.syntax import Node
from suffice.language.values import Scope, code_of
from suffice.model.model import RowCheck
from suffice.model.plates import Factor, level_label
from suffice.model.schema import TRUTHS_STAY, Summaries


@dataclass(frozen=True, slots=True)
class Covariate:
    """A truth value has both a column and a factor, and its place in the formula picks one."""

    name: str
    source: Expr  # What it reads: the row is dropped where this is missing.
    columns: tuple[Expr, ...] = ()
    factor: Factor | None = None
    checks: tuple[RowCheck, ...] = ()
    basis: bool = False  # Its columns are numbered, even if there is only one.


def defined(value: Expr) -> RowCheck:
    """A term may not be infinite or undefined, as log(0) is."""
    real = kind_of(value) == "real" or isinstance(value, Data)
    holds = f.finite(value) if real else ~f.missing(value)
    return RowCheck(holds, value, "every term must be finite")


def read_variable(scope: Scope, node: Node) -> Covariate:
    return _varying(node, _read_variable(scope, node))


def _varying(node: Node, variable: Covariate) -> Covariate:
    if not columns_of(variable.source):
        raise node.error(f"{node.label} reads no column, so it is the same in every row.")
    return variable


def _read_variable(scope: Scope, node: Node) -> Covariate:
    if node.calls(*bases.BASES):
        source, columns = bases.BASES[node.value](scope, node)
        return Covariate(node.label, source, columns, None, (defined(source),), True)
    if node.calls(*_FACTORS):
        return read_factor(scope, node)
    value = bare(scope.value(node)) if TRUTHS_STAY in scope.learnt else scope.value(node)
    if kind_of(value) == "date":
        name = node.label
        raise ColumnError(
            node.place.point(
                f"{name} is a date. Say what it stands for: factor({name}), a trend in days, "
                f"as.numeric({name}), or a part such as year({name}) or factor(weekday({name}))."
            )
        )
    variable = _as_factor(scope, node.label, value)
    if kind_of(value) == "text":
        return variable
    factor = variable.factor if kind_of(value) == "boolean" else None
    return replace(variable, columns=(value,), factor=factor)


def read_factor(scope: Scope, node: Node) -> Covariate:
    """A factor, whatever the type of its values."""
    if node.calls(*_FACTORS):
        return _varying(node, _FACTORS[node.value](scope, node))
    return _varying(node, _as_factor(scope, node.label, scope.value(node)))


def _as_factor(scope: Scope, name: str, value: Expr) -> Covariate:
    factor = Factor(name, value, scope.declared(value), column=scope.column(value))
    return Covariate(name, value, (), factor, (defined(value),))


def _labels(scope: Scope, node: Node) -> tuple[str, ...]:
    elements = [e.value for e in scope.elements(node) if isinstance(e, Const | Text)]
    labels = tuple(map(level_label, elements))
    if len(set(labels)) < len(labels) or not labels:
        raise node.error("list one or more levels, each only once.")
    return labels


def _renamed(variable: Covariate, node: Node, **changes: object) -> Covariate:
    assert variable.factor is not None
    factor = replace(variable.factor, name=node.label, **changes)  # type: ignore[arg-type]
    return replace(variable, name=node.label, factor=factor)


def _factor(scope: Scope, node: Node) -> Covariate:
    given = node.arguments("x", "levels")
    inner = read_factor(scope, given["x"])
    if "levels" not in given:
        return _renamed(inner, node)
    labels, levels = _labels(scope, given["levels"]), scope.elements(given["levels"])
    assert inner.factor is not None
    text = kind_of(inner.factor.value) == "text"
    if inner.factor.labels or any(isinstance(level, Text) != text for level in levels):
        raise given["levels"].error("the levels must be values of the column: text, or numbers.")
    code = code_of(inner.factor.value, [scope.typed_like(x, inner.source) for x in levels])
    listed = RowCheck(
        ~f.missing(code), inner.source, f"{node.label} needs one of its listed levels"
    )
    coded = _renamed(inner, node, value=code, order=labels, labels=labels)
    return replace(coded, checks=(*inner.checks, listed))


def _contrasted(scope: Scope, node: Node) -> Covariate:
    given = node.arguments("x", "contr", "levels")
    if "contr" not in given or given["contr"].kind == "call":  # Then its arguments are factor()'s.
        return _factor(scope, node)
    kind = given["contr"].value.lower().removeprefix("contr.")
    if kind not in ("sum", "treatment") or "levels" in given:
        raise given["contr"].error("C() takes a factor, and then sum or treatment.")
    return _renamed(read_factor(scope, given["x"]), node, summed=kind == "sum")


def _relevel(scope: Scope, node: Node) -> Covariate:
    given = node.arguments("x", "ref", required=2)
    reference, *others = _labels(scope, given["ref"])
    if others:
        raise given["ref"].error("ref must be a single level.")
    if not isinstance(scope.elements(given["ref"])[0], Text):
        raise given["ref"].error(
            "R reads a number here as a position among the levels, which may not be what you "
            f'mean. Name the level in quotes, as in ref = "{reference}".'
        )
    return _renamed(read_factor(scope, given["x"]), node, reference=reference)


def _equal_breaks(rows: Summaries, x: Expr, intervals: int) -> list[float]:
    """As R: equal widths, with the ends moved out by a thousandth of the range."""
    low, high = rows.quantiles(x, [0, 1])
    margin = (high - low or abs(low) or 1) / 1000
    inner = [low + (high - low) * i / intervals for i in range(1, intervals)]
    return [low - margin, *(inner if high > low else []), high + margin]


def _break_labels(breaks: list[float], digits: int) -> list[str]:
    for precision in range(digits, max(digits, 17) + 1):
        texts = [f"{b:.{precision}g}".replace("inf", "Inf") for b in breaks]
        if len(set(texts)) == len(texts):
            break
    return texts


def _cut(scope: Scope, node: Node) -> Covariate:
    names = "x", "breaks", "labels", "include.lowest", "right", "dig.lab", "ordered_result"
    given = node.arguments(*names, required=2)
    settings = {"include.lowest": 0.0, "right": 1.0, "dig.lab": 3.0}
    settings |= {name: scope.constant(given[name]) for name in settings if name in given}
    x, right, closed = scope.number(given["x"]), settings["right"], settings["include.lowest"]
    breaks = sorted(bases.numbers(scope, given["breaks"]))
    if len(breaks) == 1:
        count = bases.whole_number(scope, given["breaks"], 2, 1000)
        breaks = scope.fitted(node, x, lambda rows: _equal_breaks(rows, x, count), keeps_keys=False)
        if breaks is None:
            return _as_factor(scope, node.label, x)
    if len(set(breaks)) < max(len(breaks), 2):
        raise given["breaks"].error("cut() needs two or more breaks, all different.")
    last = len(breaks) - 2
    digits = int(min(max(settings["dig.lab"], 1), 17))
    labels = tuple(
        f"{'[' if not right or (closed and i == 0) else '('}{low},{high}"
        f"{']' if right or (closed and i == last) else ')'}"
        for i, (low, high) in enumerate(pairwise(_break_labels(breaks, digits)))
    )
    if "labels" in given:
        numbered = given["labels"].value in ("FALSE", "F")
        labels = (
            tuple(map(str, range(1, last + 2))) if numbered else _labels(scope, given["labels"])
        )
        if len(labels) != last + 1:
            raise given["labels"].error(
                f"cut() makes {last + 1} intervals, so give as many labels."
            )
    low, *inner, high = (scope.typed_like(const(b), x) for b in breaks)
    code = f.call("first", *(x <= b if right else x < b for b in inner), const(1))
    above = x >= low if closed or not right else x > low
    below = x <= high if closed or right else x < high
    way_out = "Widen the breaks, or keep a value on the outer break with include.lowest = TRUE."
    inside = RowCheck(above & below, x, f"{node.label} needs values inside its breaks", way_out)
    return Covariate(node.label, x, (), Factor(node.label, code, labels, labels), (inside,))


_FACTORS = {
    "factor": _factor,
    "as.factor": _factor,
    "C": _contrasted,
    "relevel": _relevel,
    "cut": _cut,
}
