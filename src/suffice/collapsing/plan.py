"""The planner: read the keys and the statistics off a model's expression."""

from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations_with_replacement
from typing import Literal

from suffice.collapsing.keys import factors_in, follows_from, in_sql, is_op, keys_in, totals_in
from suffice.collapsing.row_model import first_pass
from suffice.collapsing.signature import Signature, moments_name
from suffice.errors import ModelError, listing
from suffice.expr import functions as f
from suffice.expr.nodes import ONE, TRUE, ZERO, Call, Data, Expr, columns_of, const, walk
from suffice.expr.operations import OPERATIONS
from suffice.expr.rewrites import bare, transform
from suffice.expr.separation import linear_terms, without_constants
from suffice.expr.text import show
from suffice.families.distribution import COUNT, Piece, Squares
from suffice.model.model import Model, Observation, RowCheck

type Strategy = Literal["exact", "counts", "rows", "surrogate"]

_MOST_SURVEY_TOTALS = 5  # Their products are summed too, for design-based intervals.
_SUMMED_SQUARES = "Sufficient statistics: the number of rows, their mean and centred sum of squares"


@dataclass(frozen=True, slots=True)
class Key:
    """It matters only in the rows that meet `when`, and is left blank in the others."""

    value: Expr
    when: Expr = TRUE

    @property
    def column(self) -> Expr:
        return self.value if self.when is TRUE else f.call("masked", self.when, self.value)

    @property
    def name(self) -> str:
        return show(self.column)


@dataclass(frozen=True, slots=True)
class Target:
    """A response among the terms of some moments."""

    place: int
    when: Expr  # Elsewhere it counts as 0.
    scale_keys: tuple[Expr, ...]


@dataclass(frozen=True)
class Moments:
    """The weighted means and centred cross-products of `terms`, the responses being last."""

    terms: tuple[Expr, ...]
    weight: Expr
    targets: tuple[Target, ...]

    def when(self, place: int) -> Expr:
        return next((target.when for target in self.targets if target.place == place), TRUE)

    @property
    def columns(self) -> tuple[Expr, ...]:
        return tuple(
            term if self.when(k) is TRUE else f.where(self.when(k), term, 0.0)
            for k, term in enumerate(self.terms)
        )

    @cached_property
    def name(self) -> str:
        return moments_name(self.weight, *self.columns)


@dataclass(frozen=True, slots=True)
class Residuals:
    """Adds -½ Σ weight * ((Σ slope * term - level) / scale)² over the rows."""

    moments: Moments
    place: int  # Of the response.
    slopes: tuple[Expr, ...]
    level: Expr
    scale: Expr


@dataclass(frozen=True, slots=True)
class Part:
    """The log density of each cell that meets `when`, from its keys and its totals."""

    observation: Observation
    when: Expr
    density: Expr
    residuals: Residuals | None


@dataclass(frozen=True, slots=True)
class Plan:
    model: Model
    strategy: Strategy
    keys: tuple[Key, ...]
    totals: tuple[Expr, ...]  # Summands, each to be multiplied by the row's weight.
    moments: tuple[Moments, ...]
    parts: tuple[Part, ...]
    row_checks: tuple[RowCheck, ...]  # These ride in the query.
    cell_checks: tuple[RowCheck, ...]  # These read only keys.
    rules: tuple[str, ...]
    optional: frozenset[Expr]  # Those of the totals that the posterior itself does not read.

    @property
    def plain_keys(self) -> set[Expr]:
        return {key.value for key in self.keys if key.when is TRUE}

    def signature(self) -> Signature:
        return Signature.of(
            (key.column for key in self.keys),
            self.totals,
            self.optional,
            [self.model.weight],
            self.model.missing.values(),
            (check.holds for check in self.row_checks),
            *((moments.weight, *moments.columns) for moments in self.moments),
        )

    def within(self, held: Callable[[Expr], bool]) -> "Plan":
        """Without the optional totals that some cells do not hold."""
        totals = tuple(total for total in self.totals if total not in self.optional or held(total))
        return replace(self, totals=totals, optional=self.optional.intersection(totals))


def check_strategy(strategy: object, *others: str) -> None:
    known = (*others, "exact", "counts", "rows")
    if strategy not in known:
        choices = listing((f'"{name}"' for name in known), last="or")
        raise ModelError(f'there is no strategy "{strategy}". Choose {choices}.')


def _linear(squares: Squares) -> dict[Expr, Expr]:
    """The mean's terms that an engine can sum, with whatever remains under ONE."""
    terms = linear_terms(squares.mean)
    return _folded(terms, [term for term in terms if not in_sql(term)])


def _folded(terms: dict[Expr, Expr], known: Collection[Expr]) -> dict[Expr, Expr]:
    level = f.add_all(term * terms[term] for term in terms if term is ONE or term in known)
    return {term: slope for term, slope in terms.items() if term not in known} | {ONE: level}


def _summands(piece: Piece) -> list[Expr]:
    summands = [*totals_in(piece.density), *piece.extra_sums]
    if squares := piece.squares:
        summands += [*_linear(squares), squares.y, squares.weight]
    return summands


def _choose_keys(
    model: Model, pieces: list[tuple[Observation, Piece]], strategy: Strategy
) -> tuple[dict[Expr, set[Expr]], list[Key]]:
    """The conditions under which each key is needed, and the keys."""
    needs: dict[Expr, set[Expr]] = defaultdict(set)
    uncollapsed = strategy in ("counts", "rows")
    always = [check.holds for check in model.checks if not in_sql(check.holds)]
    summed: set[Expr] = set()
    linear: set[Expr] = set()
    for observation, piece in pieces:
        fixed, summands = [piece.density], _summands(piece)
        if piece.squares:
            fixed += [*_linear(piece.squares).values(), piece.squares.scale]
            linear.update(_linear(piece.squares))
        for key in keys_in(*fixed, *piece.keys):
            needs[key].add(piece.when)
        summed.update(columns_of(*summands))
        always += [piece.when, observation.via or ZERO, *factors_in(*fixed)]
        always += [value for value in summands if uncollapsed or not in_sql(value)]
        if uncollapsed:
            always += columns_of(*fixed, *summands, piece.when, model.weight)
    always += [value for value in model.scaling_sums() if uncollapsed or not in_sql(value)]
    if model.scalings:  # Default priors need each term's spread over all the rows.
        always += [term for term in model.numeric_terms() if term not in linear]
        always += [scaling.when for scaling in model.scalings]
    unconditional = {*keys_in(*always), *(value for value in always if value in needs)}
    for key in unconditional:
        needs[key].add(TRUE)
    for key, whens in needs.items():
        # Blanking a key pays only where the other rows can sum what it reads.
        if (
            TRUE in whens
            or any(~when in whens for when in whens)
            or summed.isdisjoint(columns_of(key))
        ):
            needs[key] = {TRUE}

    def redundant(key: Expr) -> bool:
        columns = [
            c for c in needs if isinstance(c, Data) and (TRUE in needs[c] or needs[key] <= needs[c])
        ]
        return not isinstance(key, Data) and follows_from(columns, key)

    needs = {key: whens for key, whens in needs.items() if not redundant(key)}
    keys = [Key(key, f.any_of(sorted(whens, key=show))) for key, whens in needs.items()]
    return needs, sorted(keys, key=lambda key: key.name)


def _settle(density: Expr, known: set[Expr]) -> Expr:
    """A total of something that the keys fix is that thing times the count."""

    def replace(node: Expr) -> Expr | None:
        if is_op(node, "total") and node is not COUNT and follows_from(known, node.args[0]):
            return f.times(COUNT, node.args[0])
        return None

    return transform([density], replace)[0]


def _moments(fits: list[tuple[Squares, Expr, Collection[Expr]]]) -> Moments:
    """For some squares of one weight, each with its condition and its terms."""
    responses = list(dict.fromkeys((squares.y, when) for squares, when, _ in fits))
    terms = sorted({t for *_, own in fits for t in own if (t, TRUE) not in responses}, key=show)
    targets = tuple(
        Target(len(terms) + responses.index((squares.y, when)), when, tuple(keys_in(squares.scale)))
        for squares, when, _ in fits
    )
    return Moments((*terms, *(y for y, _ in responses)), fits[0][0].weight, targets)


def _parts(
    model: Model, pieces: list[tuple[Observation, Piece]], needs: dict[Expr, set[Expr]]
) -> list[Part]:
    """Where default priors set one term against another, responses share their moments."""
    plain = {key for key, whens in needs.items() if TRUE in whens}
    parts, sharing = [], defaultdict(list)
    for k, (observation, piece) in enumerate(pieces):
        known, density = plain | {x for x, w in needs.items() if piece.when in w}, piece.density
        if squares := piece.squares:
            linear = _linear(squares)
            slopes = _folded(linear, [term for term in linear if follows_from(plain, term)])
            level = slopes.pop(ONE)
            if not slopes and follows_from(known, squares.y):
                gap = (squares.y - level) / squares.scale
                density -= 0.5 * f.total(squares.weight) * gap**2
            else:
                sharing[squares.weight if model.scalings else k].append((k, squares, slopes, level))
        parts.append(Part(observation, piece.when, _settle(density, known), None))
    for own in sharing.values():
        moments = _moments([(squares, parts[k].when, slopes) for k, squares, slopes, _ in own])
        for target, (k, squares, slopes, level) in zip(moments.targets, own, strict=True):
            signed = tuple(
                const(j == target.place) - slopes.get(term, ZERO) * (moments.when(j) is TRUE)
                for j, term in enumerate(moments.terms)
            )
            residuals = Residuals(moments, target.place, signed, level, squares.scale)
            parts[k] = replace(parts[k], residuals=residuals)
    return parts


def _on_cells(check: RowCheck, plain: set[Expr]) -> bool:
    # An engine keeps log(-1) > 0 undefined, where NumPy would call it false.
    coarse = any(isinstance(n, Call) and OPERATIONS[n.op].coarse for n in walk([check.value]))
    readable = follows_from(plain, check.holds) and follows_from(plain, check.value)
    return not in_sql(check.holds) or (readable and not coarse)


def _rules(strategy: Strategy, pieces: list[Piece], parts: list[Part], model: Model) -> list[str]:
    if strategy == "rows":
        return ["Rows: nothing is collapsed"]
    rules = [piece.rule for piece in pieces if piece.rule and strategy == "exact"]
    for moments in (part.residuals.moments for part in parts if part.residuals):
        terms = listing(map(show, moments.terms[:-1]))
        rules.append(
            f"Co-moments: a cell holds the means and centred cross-products of "
            f"{listing(map(show, moments.terms))}"
            if len(moments.targets) > 1
            else f"Co-moments: the mean is linear in {terms}, so a cell holds their means and "
            "centred cross-products with the response"
            if terms
            else _SUMMED_SQUARES
        )
    rules = rules or ["Count of counts: each distinct row is kept once, with its count"]
    if model.weight is not ONE:
        rules.append(f"Frequency weights: every sum is weighted by {show(model.weight)}")
    return list(dict.fromkeys(rules))


def _survey_sums(model: Model, parts: list[Part]) -> list[Expr]:
    """For Σ w² s s', where a row's score s is linear in the totals that meet a parameter."""
    scored = sorted(set(totals_in(*(without_constants(p.density) for p in parts))), key=show)
    pairs = combinations_with_replacement(dict.fromkeys([ONE, *scored[:_MOST_SURVEY_TOTALS]]), 2)
    return [bare(model.weight * a * b) for a, b in pairs]


def make_plan(model: Model, strategy: Strategy) -> Plan:
    pieces = [(o, piece) for o in model.every_observation() for piece in o.distribution.pieces(o.y)]
    pieces = first_pass(model) if strategy == "surrogate" else pieces
    needs, keys = _choose_keys(model, pieces, strategy)
    plain = {key for key, whens in needs.items() if TRUE in whens}
    parts = _parts(model, pieces, needs)
    moments = {
        part.residuals.moments.name: part.residuals.moments for part in parts if part.residuals
    }
    covered = {bare(m.weight * term) for m in moments.values() for term in (ONE, *m.terms)}
    extra_sums = [
        *(bare(extra) for _, piece in pieces for extra in piece.extra_sums),
        *model.scaling_sums(),
    ]
    totals = {ONE, *totals_in(*(part.density for part in parts))}
    optional_sums = [bare(value) for _, piece in pieces for value in piece.optional_sums]
    if model.rescaled:
        optional_sums += _survey_sums(model, parts)

    def unknown(values: list[Expr]) -> set[Expr]:
        return {x for x in values if x not in covered and not follows_from(plain, x)}

    totals |= unknown(extra_sums)
    optional = set(filter(in_sql, unknown(optional_sums))) - totals
    checks = {check.holds: check for check in reversed(model.checks) if check.holds is not TRUE}
    ordered = [check for check in dict.fromkeys(model.checks) if checks.get(check.holds) == check]
    return Plan(
        model,
        strategy,
        tuple(keys),
        tuple(sorted(totals | optional, key=show)),
        tuple(moments[name] for name in sorted(moments)),
        tuple(parts),
        row_checks=tuple(check for check in ordered if not _on_cells(check, plain)),
        cell_checks=tuple(check for check in ordered if _on_cells(check, plain)),
        rules=tuple(_rules(strategy, [piece for _, piece in pieces], parts, model)),
        optional=frozenset(optional),
    )
