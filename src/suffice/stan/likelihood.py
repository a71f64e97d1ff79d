"""The log-likelihood of the cells, with every constant, as loops in the model block."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from suffice.collapsing.keys import is_op
from suffice.collapsing.plan import Part, Residuals
from suffice.errors import listing
from suffice.expr import functions as f
from suffice.expr.nodes import ONE, ROWS, TRUE, ZERO, Expr
from suffice.expr.text import show
from suffice.families.distribution import COUNT, Distribution, Piece, Squares
from suffice.families.in_stan import Named
from suffice.model.model import GroupMixture, Observation
from suffice.stan.blocks import Blocks
from suffice.stan.data import CELLS
from suffice.stan.printing import StanPrinter, Statements
from suffice.stan.text import braced


def _moments(blocks: Blocks, residuals: Residuals) -> Named:
    data, moments, layout = blocks.data, residuals.moments, blocks.layout
    read = [k for k, x in enumerate(residuals.slopes) if x is not ZERO and k != residuals.place]
    held, count = layout.cells.moments[moments.name], len(read := [*read, residuals.place])
    means = np.nan_to_num(held.mean[:, read])
    roots = np.nan_to_num(held.root[:, :, read]) * np.sqrt(layout.rescaling)
    roots = roots if count == len(moments.terms) else np.linalg.qr(roots, mode="r")
    y = show(moments.terms[residuals.place])
    terms = listing((show(moments.terms[k]) for k in read), count)
    vector = f"vector[{CELLS}]"
    if count == 1 and moments.weight is ONE:
        mean = data.add(vector, f"mean_{y}", means[:, 0], f"The mean of {y} in each cell.")
        meaning = f"The sum of squares of {y} about that mean."
        scatter = data.add(vector, f"scatter_{y}", roots[:, 0, 0] ** 2, meaning)
        arguments = mean, scatter, COUNT, residuals.level, residuals.scale
        return Named("sufficient_normal_centred_lpdf", arguments, ("mu", "sigma"))
    weight: Expr | str = COUNT
    if moments.weight is not ONE:
        meaning = f"The sum of {show(moments.weight)}, which weights the means and cross-products."
        weight = data.add(vector, f"weight_{y}", held.weight * layout.rescaling, meaning)
    kinds = f"array[{CELLS}] vector[{count}]", f"array[{CELLS}] matrix[{count}, {count}]"
    mean = data.add(kinds[0], f"means_{y}", means, f"The means of {terms} in each cell.")
    root = data.add(
        kinds[1], f"root_{y}", roots, "R, where R' * R is their centred cross-products."
    )
    slopes = tuple(-residuals.slopes[k] for k in read[:-1])
    return Named(
        "sufficient_regression_lpdf",
        (mean, root, COUNT, weight, residuals.level, slopes, residuals.scale),
        ("alpha", "beta", "sigma"),
    )


def _normal(blocks: Blocks, piece: Piece, squares: Squares, part: Part) -> Expr:
    # The functions include the normalising term, but not the constant that weights add to it.
    normaliser = -COUNT * (f.log(squares.scale) + f.LOG_ROOT_TAU)
    constant = ZERO if piece.density is normaliser else -piece.density.args[1]
    assert piece.density is normaliser + constant
    if part.residuals:
        return blocks.printer.calling(_moments(blocks, part.residuals)) + constant
    if squares.weight is not ONE:
        return part.density
    row = Named("normal_lpdf", (squares.y, squares.mean, squares.scale), ("mu", "sigma"))
    return COUNT * blocks.printer.calling(row)


def _spell(law: Distribution, y: Expr, printer: StanPrinter) -> None:
    """Tell the printer Stan's own densities for a law, and for any that it is built from."""
    if (row := law.stan_density(y)) and (density := law.log_density(y)).args:
        printer.spelt[density] = row
    if cell := law.stan_sufficient(y):
        printer.data.hints |= {data: (name, meaning) for data, name, meaning in cell.described}
        printer.spelt[law.pieces(y)[0].density] = printer.calling(cell) + cell.constant
    for inner in law.parts(Distribution):
        _spell(inner, law.as_total(y)[1], printer)


def _terms(blocks: Blocks, observed: Observation) -> dict[Expr, list[Expr]]:
    """By the cells to which they apply."""
    law, printer = observed.distribution, blocks.printer
    _spell(law, observed.y, printer)
    parts = [part for part in blocks.layout.plan.parts if part.observation is observed]
    terms: dict[Expr, list[Expr]] = defaultdict(list, {TRUE: []})
    for piece, part in zip(law.pieces(observed.y), parts, strict=True):
        density = _normal(blocks, piece, piece.squares, part) if piece.squares else piece.density
        if density is not ZERO:
            terms[piece.when].append(density)
    return terms


def _loop(blocks: Blocks, observed: Observation, total: str, into: str | None = None) -> list[str]:
    """`total` is what to add to. In a mixture it has a place, {}, for the cell's group."""

    def add(scope: Statements, terms: Sequence[Expr]) -> None:
        group = scope.place(observed.via, into) if observed.via and into else ""
        scope.lines += [f"{total.format(group)} += {code.text};" for code in scope.codes(terms)]

    def write(scope: Statements) -> None:
        terms, before = _terms(blocks, observed), None
        add(scope, terms.pop(TRUE))
        for when, own in terms.items():
            add(inner := scope.inner(), own)
            if before is not None and when is ~before:
                scope.lines[-1:] = braced("} else", inner.lines)
            else:
                test = f"!{scope.text(~when)}" if is_op(when, "not") else scope.text(when)
                scope.lines += braced(f"if ({test})", inner.lines)
            before = when

    return blocks.printer.loop(ROWS, write, "c")


def _mixture(blocks: Blocks, mixture: GroupMixture) -> list[str]:
    name, count = blocks.fresh("by_class"), len(mixture.classes)
    size = blocks.data.size(mixture.plate)
    lines = [
        "// The log-likelihood of each group's rows in each class, which is then summed out.",
        f"matrix[{size}, {count}] {name} = rep_matrix(0, {size}, {count});",
    ]
    for k, observations in enumerate(mixture.classes, 1):
        for observed in observations:
            lines += _loop(blocks, observed, f"{name}[{{}}, {k}]", mixture.plate)

    def write(scope: Statements) -> None:
        weights = ", ".join(code.text for code in scope.codes(mixture.log_weights))
        scope.lines.append(f"target += log_sum_exp({name}[i] + [{weights}]);")

    return lines + blocks.printer.loop(mixture.plate, write)


def write_likelihood(blocks: Blocks) -> None:
    for predictor in blocks.layout.model.predictors:
        name = "eta" if predictor.name == "mu" else f"{predictor.name}_eta"
        blocks.printer.hints |= {
            x.value: name for x in (predictor, replace(predictor, offset=ZERO))
        }
    for observed in blocks.layout.model.observations:
        blocks.likelihood += _loop(blocks, observed, "target")
    for mixture in blocks.layout.model.mixtures:
        blocks.likelihood += _mixture(blocks, mixture)
