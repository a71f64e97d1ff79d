"""The left-hand side: the response, and the additions after its bar."""

import math
from dataclasses import dataclass, field

from suffice.errors import DataError, TooFewValues, listing
from suffice.expr import functions as f
from suffice.expr.nodes import ONE, Data, Expr, Text, columns_of, const
from suffice.expr.operations import kind_of
from suffice.families import censored
from suffice.families.distribution import Distribution, Requirement
from suffice.families.domains import NONNEGATIVE, POSITIVE, Domain
from suffice.families.registry import FAMILIES, Family
from suffice.families.truncation import Truncated
from suffice.formulas.builder import Builder
from suffice.language.syntax import Node
from suffice.language.values import FUNCTIONS, Scope, code_of
from suffice.language.vocabulary import ADDITIONS, unknown_function
from suffice.model.model import RowCheck, checks_from
from suffice.model.plates import Axis, Factor

MAX_CATEGORIES = 100
_IN_CATEGORIES = "ordinal", "category", "columns"
_CENSORING = {"none": censored.NONE, "right": censored.RIGHT, "left": censored.LEFT}
_CENSORING |= {"interval": censored.INTERVAL}


@dataclass(frozen=True, slots=True)
class LeftSide:
    response: Node
    additions: dict[str, Node]

    @property
    def has_free_sigma(self) -> bool:
        """se(x) fixes the residual sd at x, unless it is written se(x, sigma = TRUE)."""
        if "se" not in self.additions:
            return True
        sigma = self.additions["se"].arguments("x", "sigma").get("sigma")
        return Scope({}).flag(sigma, False)


def split_left(node: Node, family: Family) -> LeftSide:
    response, calls = node, []
    if node.kind == "binary" and node.value == "|":
        response, rest = node.children
        calls = [rest]
        if rest.kind == "sum":
            calls = [s if s.value == "-" else s.children[0] for s in rest.children]
    additions: dict[str, Node] = {}
    for call in calls:
        name = call.value.removeprefix("resp_")
        if call.kind != "call" or name in additions:
            usage = listing((f"{addition}()" for addition in ADDITIONS), last="or")
            raise call.error(f"after the response's bar come {usage}, each once, joined by +.")
        if name not in ADDITIONS:
            raise unknown_function(call, FUNCTIONS)
        if name in ("trials", "se", "rate", "precision") and name not in family.additions:
            others = listing(
                (n for n, other in FAMILIES.items() if name in other.additions), last="or"
            )
            raise call.error(f"{name}() has no meaning for {family.name}. It suits {others}.")
        if name == "bhaz" and family.measure != "hazard":
            raise call.error('bhaz() is the baseline hazard of family="cox".')
        additions[name] = call
    paired = response.calls("cbind")
    if family.measure == "columns":
        if not paired or len(response.children) < 2:
            raise response.error(
                f"{family.name} needs a column of counts for each category, as in "
                'cbind(a, b, c) | trials(n). For one category to a row, use family="categorical".'
            )
    elif paired and ("trials" not in family.additions or len(response.children) > 2):
        raise response.error(
            'cbind(successes, failures) needs family="binomial", and counts of several categories '
            f'family="multinomial". For several responses, write mvbind{response.label[5:]}.'
        )
    for name in ("cens", "trunc") if family.measure in _IN_CATEGORIES else ():
        if name in additions:
            raise additions[name].error(f"{name}() has no meaning for {family.name}.")
    ways = paired + ("trials" in additions) + ("precision" in additions)
    if "trials" in family.additions and ways != 1 and family.measure != "columns":
        raise node.error(
            f"{family.name} needs the number of trials, given once: y | trials(n), or "
            'cbind(successes, failures). For a response of 0 and 1, use family="bernoulli".'
        )
    return LeftSide(response, additions)


@dataclass
class Response:
    """The left-hand side, read against a table's columns."""

    builder: Builder
    left: LeftSide
    family: Family
    y: Expr = ONE
    known: dict[str, Expr] = field(default_factory=dict)  # The additions that the family takes.
    categories: tuple[str, ...] = ()
    columns: tuple[str, ...] = ()  # The labels of the counts.
    counts: tuple[Expr, ...] = ()
    failures: Data | None = None
    weight: Expr = ONE
    rescaled: bool = False
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        node = self.left.response
        if self.family.measure == "columns":
            self._count(node)
        elif node.calls("cbind"):
            given = node.arguments("successes", "failures", required=2)
            self.y = self.builder.number(given["successes"])
            failures = self.builder.number(given["failures"])
            self.known["trials"] = self.y + failures
            self.failures = failures if isinstance(failures, Data) else None
        elif self.family.two_valued:
            self._two_values(node)
        elif self.family.measure in ("ordinal", "category"):
            self._categorise(node)
        else:
            self.y = self.builder.scope.number(node)
            self.builder.require(self.y)
        if not columns_of(self.y):
            raise node.error("the response must read a column.")
        for name, call in self.left.additions.items():
            if name == "weights":
                self._weigh(call)
            elif name in self.family.additions:
                given = call.arguments("x", "sigma") if name == "se" else call.arguments("x")
                value = self.known[name] = self.builder.number(given["x"])
                free = name == "trials" or (name == "se" and self.left.has_free_sigma)
                self._check(call, NONNEGATIVE if free else POSITIVE, value)

    def _check(self, call: Node, domain: Domain, value: Expr) -> None:
        self.builder.checks += checks_from(
            f"{call.value}()", [Requirement(domain.holds(value), value, domain.words)]
        )

    def _weigh(self, call: Node) -> None:
        given = call.arguments("x", "scale")
        self.weight = self.builder.number(given["x"])
        self._check(call, NONNEGATIVE, self.weight)
        self.builder.missing[f"{call.label} = 0"] = f.equal(self.weight, 0) & ~f.missing(
            self.weight
        )
        if "scale" in given:
            self.rescaled = bool(self.builder.scope.constant(given["scale"]))
            return
        name = given["x"].label
        way_out = (
            f"Say what they are: weights({name}, scale = TRUE) for survey weights, "
            f"precision({name}) for what weights= means in lm and glm, "
            f"or weights({name}, scale = FALSE) for fractions of a copy."
        )
        need = "weights() counts copies of a row, so it needs whole numbers"
        self.builder.checks.append(RowCheck(f.whole(self.weight), self.weight, need, way_out))

    def _count(self, node: Node) -> None:
        """A column may be given a label, as in cbind(yes = k, no = n - k)."""
        self.columns = tuple(x.value if x.kind == "keyword" else x.label for x in node.children)
        if len(set(self.columns)) < len(self.columns) or len(self.columns) > MAX_CATEGORIES:
            raise node.error(f"cbind() takes up to {MAX_CATEGORIES} columns, each once.")
        self.counts = tuple(
            self.builder.number(x.children[0] if x.kind == "keyword" else x) for x in node.children
        )
        self.y = self.known["trials"] = f.add_all(self.counts)

    def _levels(self, node: Node) -> Factor:
        factor = self.builder.factor(node)
        if kind_of(factor.value) == "date":
            raise node.error("the response cannot be a date.")
        return factor

    def _two_values(self, node: Node) -> None:
        """The second of any two values is the event."""
        factor = self._levels(node)
        value = self.y = factor.value
        if kind_of(value) == "boolean" and factor.reference is None:
            return
        if factor.order and len(factor.order) == 2:
            found = [0, 1] if factor.labels else list(factor.order)
        else:
            found = self.builder.scope.fitted(
                node, value, lambda rows: rows.distinct(value, 2)[:9],
                f"the values of {node.label}", keeps_keys=False, checked=True,
            )  # fmt: skip
        if found is None:
            self.y = ~f.missing(value)
            return
        if not factor.labels and set(found) <= {0, 1}:
            found = [0, 1]
        labelled = factor.arrange(found)
        if len(found) != 2:
            many = f"more, such as {listing(list(labelled)[:3])}"
            raise DataError(
                f"bernoulli needs a response of two values, but {node.label} has "
                f"{many if len(found) > 2 else f'only {listing(labelled)}'}. "
                f"Say which is the event, as in I({node.label} == ...)."
            )
        levels = [Text(v) if isinstance(v, str) else const(v) for v in labelled.values()]
        if levels != [const(0), const(1)]:
            self.y = code_of(value, levels)
            need = f"bernoulli needs a response of two values, here {listing(labelled)}"
            self.builder.checks.append(RowCheck(~f.missing(self.y), value, need))
        if list(labelled) != ["0", "1"]:
            other, event = labelled
            self.notes.append(f'The event is {node.label} = "{event}", as against "{other}".')

    def _categorise(self, node: Node) -> None:
        factor = self._levels(node)
        value, plate = factor.value, self.builder.plate([Axis((factor,))])
        if self.family.measure == "ordinal" and kind_of(value) == "text" and not factor.order:
            raise DataError(
                f'the order of the categories in "{node.label}" is not known. State it, as in '
                f'factor({node.label}, levels = c("low", "mid", "high")), or use a Categorical.'
            )
        found = self.builder.scope.fitted(
            node,
            value,
            lambda rows: list(factor.arrange(rows.distinct(value)[: MAX_CATEGORIES + 1])),
            f"the categories of {node.label}",
        )
        self.y, self.categories = plate.position, tuple(found or ("0", "1"))
        if not 2 <= len(self.categories) <= MAX_CATEGORIES:
            raise TooFewValues(
                f"{self.family.name} needs from 2 to {MAX_CATEGORIES} categories, but {node.label} "
                f"has {'only one' if len(found) < 2 else 'more'}. Check the family and response."
            )

    def truncation(self) -> tuple[Expr, Expr]:
        ends = {"lb": const(-math.inf), "ub": const(math.inf)}
        call = self.left.additions.get("trunc")
        for name, node in (call.arguments("lb", "ub", required=0) if call else {}).items():
            ends[name] = self.builder.scope.number(node)
            self.builder.require(ends[name])
        return ends["lb"], ends["ub"]

    def censoring(self) -> tuple[Expr, Expr | None]:
        """Each row's code, and any upper end of its interval."""
        if not (call := self.left.additions.get("cens")):
            return const(censored.NONE), None
        given = call.arguments("x", "y2")
        code, end = self._censoring(given["x"], "y2" in given), None
        if "y2" in given:
            end = self.builder.scope.number(given["y2"])
            self.builder.require(end, when=f.call("coalesce", f.equal(code, censored.INTERVAL), 0))
        return code, end

    def observed(self, distribution: Distribution) -> Distribution:
        """The family, as truncation and censoring let it be seen."""
        if (call := self.left.additions.get("trunc")) and call.children:
            distribution = Truncated(distribution, *self.truncation())
        if "cens" in self.left.additions:
            distribution = censored.Censored(distribution, *self.censoring())
        return distribution

    def _censoring(self, node: Node, intervals: bool) -> Expr:
        value = self.builder.scope.value(node)
        self.builder.require(value)
        codings = {
            word: code for word, code in _CENSORING.items() if intervals or word != "interval"
        }
        if kind_of(value) == "text":
            code = f.add_all(code * f.equal(value, Text(word)) for word, code in codings.items())
            valid = f.call("in", value, *map(Text, codings))
        else:
            code = self.builder.scope.number(node)
            valid = f.any_of(f.equal(code, number) for number in codings.values())
        need = (
            f"cens() needs {listing((f'{n} ({word})' for word, n in codings.items()), last='or')}"
        )
        way_out = "" if intervals else "Interval censoring also needs the upper ends: cens(c, y2)."
        self.builder.checks.append(RowCheck(valid, value, need, way_out))
        return code
