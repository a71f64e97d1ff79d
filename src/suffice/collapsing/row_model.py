"""A row's density as a function of a few linear predictors: the shape that a surrogate needs."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from suffice.collapsing.keys import in_sql, is_op, keys_in
from suffice.expr import functions as f
from suffice.expr.nodes import ONE, ROWS, TRUE, ZERO, Call, Expr, Gather, Param, params_of, walk
from suffice.expr.operations import kind_of
from suffice.expr.products import addends
from suffice.expr.rewrites import transform
from suffice.expr.separation import is_row_data, linear_terms, split_product
from suffice.families.distribution import Distribution, Piece, Squares
from suffice.model.model import Model, Observation

MAX_TERMS = 60


class NotApplicable(Exception):
    """A surrogate cannot stand in for this model. The message says why, as a clause."""


@dataclass(frozen=True, slots=True)
class Linear:
    """slot = base + offset + Σ slope * term. The base and slopes read only parameters and keys."""

    slot: Param
    base: Expr
    offset: Expr
    slopes: dict[Expr, Expr]
    reciprocal: bool = False  # The slot is then log(1 + 1 / what it stands for).

    @property
    def meaning(self) -> Expr:
        return 1 / f.expm1(self.slot) if self.reciprocal else self.slot


@dataclass(frozen=True, slots=True)
class RowModel:
    predictors: tuple[Linear, ...]
    density: Expr  # Of the slots and the data.
    keys: tuple[Expr, ...]
    laws: tuple[Distribution, ...]  # Each observation's, of the same.
    bending: tuple[Expr, ...]

    @property
    def terms(self) -> list[Expr]:
        return list(dict.fromkeys(term for p in self.predictors for term in p.slopes))


def _keeps_linear(node: Call) -> bool:
    by_row = [arg.varies and arg.plate == ROWS for arg in node.args]
    scaled = (node.op == "mul" and not all(by_row)) or (node.op == "div" and not by_row[1])
    return scaled or node.op in ("add", "sub", "neg")


def _linear_nodes(roots: list[Expr]) -> list[Expr]:
    """The largest parts that are linear in the parameters, or in values that no row changes."""
    linear: set[Expr] = set()
    for node in walk(roots, lambda n: not n.varies):
        leaf = not (node.varies and node.plate == ROWS)
        if (
            leaf
            or not isinstance(node, Call)
            or (_keeps_linear(node) and linear.issuperset(node.args))
        ):
            linear.add(node)

    def chosen(node: Expr) -> bool:  # Outside a predictor, each parameter stands for itself.
        whole = not isinstance(node, Call) or (node.plate and node.op != "neg")
        return not node.varies or (node in linear and bool(whole))

    return [node for node in walk(roots, chosen) if node.varies and chosen(node)]


def _split(slot: Param, value: Expr) -> Linear:
    terms = linear_terms(value)
    base = terms.pop(ONE, ZERO)
    offset = f.add_all(term * slope for term, slope in terms.items() if not slope.varies)
    return Linear(
        slot, base, offset, {term: slope for term, slope in terms.items() if slope.varies}
    )


def by_index(coefficient: Expr) -> dict[Expr | None, Expr]:
    """As a scalar, under None, plus vectors that are each read at an index."""
    parts: dict[Expr | None, Expr] = defaultdict(lambda: ZERO)
    for addend in addends(coefficient):
        leaves = [
            n
            for n in walk(
                [addend], lambda n: not isinstance(n, Call) or not n.varies or not n.plate
            )
            if n.plate
        ]
        places = {(n.index, n.value.plate) for n in leaves if isinstance(n, Gather)}
        if len(places) > 1 or any(not n.varies for n in leaves):
            raise NotApplicable("a predictor multiplies the effects of different factors")
        vector = transform(
            [addend], lambda n: n.value if isinstance(n, Gather) and n.plate == ROWS else None
        )[0]
        parts[places.pop()[0] if places else None] += vector
    return parts


def linear_parts(roots: Sequence[Expr]) -> dict[Expr, Linear]:
    """By the node that each stands for."""
    nodes = _linear_nodes(list(roots))
    return {node: _split(Param(f"predictor #{k}", ROWS), node) for k, node in enumerate(nodes)}


def linear_predictors(model: Model) -> dict[Expr, Linear]:
    if model.mixtures:
        raise NotApplicable("the rows of a group share a class, so they are not independent")
    if any(o.distribution.bounds()[side].varies for o in model.observations for side in (0, 1)):
        raise NotApplicable("a parameter bounds the response, so the likelihood is not smooth")
    return linear_parts([a for o in model.observations for a in o.distribution.arguments()])


def to_expand(model: Model) -> dict[Expr, Linear]:
    """With no overdispersion a shape runs to infinity, and only in its reciprocal is the likelihood
    near a quadratic all the way."""
    linear = linear_predictors(model)
    for node in (x for o in model.observations for x in o.distribution.fading()):
        if isinstance(node, Param) and node in linear:
            linear[node] = replace(linear[node], base=f.log1p(1 / node), reciprocal=True)
    return linear


def bending(model: Model, linear: Mapping[Expr, Linear]) -> list[Expr]:
    """The data in which an argument is curved, outside its predictors: t, in a * exp(-k * t)."""
    slots: dict[Expr, Expr] = {node: own.slot for node, own in linear.items()}
    arguments = [a for o in model.observations for a in o.distribution.arguments() if a.varies]
    curved = [split_product(a)[1] for a in transform(arguments, slots.get)]
    return [x for x in walk(curved, is_row_data) if is_row_data(x) and kind_of(x) != "boolean"]


def row_model(model: Model) -> RowModel:
    found = to_expand(model)
    slots: dict[Expr, Expr] = {node: linear.meaning for node, linear in found.items()}
    predictors = tuple(found.values())
    laws = tuple(o.distribution.substituted(slots) for o in model.observations)
    density = f.add_all(
        law.log_density(o.y) for law, o in zip(laws, model.observations, strict=True)
    )
    if not slots or not set(params_of(density)) <= {linear.slot for linear in predictors}:
        raise NotApplicable("its arguments are not functions of linear predictors")
    data = [node for node in walk([density], is_row_data) if is_row_data(node)]
    keys = keys_in(
        *(e for p in predictors for e in (p.base, *p.slopes.values())),
        *(node for node in data if kind_of(node) == "boolean" or not in_sql(node)),
        *(
            key
            for o in model.observations
            for piece in o.distribution.pieces(o.y)
            for key in piece.keys
        ),
    )
    made = RowModel(predictors, density, tuple(keys), laws, tuple(bending(model, found)))
    if not all(map(in_sql, (*made.terms, *(p.offset for p in predictors)))):
        raise NotApplicable("a term uses a function that the engine cannot compute")
    if len(made.terms) + len(predictors) > MAX_TERMS:
        raise NotApplicable(f"it has over {MAX_TERMS} numeric terms and predictors")
    return made


def first_pass(model: Model) -> list[tuple[Observation, Piece]]:
    """What a surrogate's first pass gathers: the keys, and the moments that the priors need."""
    rows = row_model(model)
    pieces = [(model.observations[0], Piece(ZERO, keys=rows.keys))]
    terms = dict.fromkeys([*rows.terms, *model.numeric_terms()])
    mean = f.add_all(Param(f"slope #{k}", None) * term for k, term in enumerate(terms))
    for observed in model.observations if model.scalings else model.observations[:1]:
        y, weight, when = ZERO, ONE, TRUE
        if (scaling := observed.scaling) and in_sql(scaling.value):
            y, weight, when = scaling.value, scaling.weight, scaling.when
        if observed.distribution.censoring is not None and is_op(y, "log"):  # A limit may be 0.
            when &= f.finite(y)
        pieces.append((observed, Piece(ZERO, when=when, squares=Squares(y, mean, ONE, weight))))
    return pieces
