"""Effects that a matrix ties together: car(W, gr = g), and (1 | gr(g, cov = A)).

BYM2 is sd (√rho × an ICAR + √(1 - rho) × independent effects), after Riebler et al. (2016).
"""

from dataclasses import dataclass, replace

import numpy as np

from suffice.errors import DataError, suggestion
from suffice.expr import functions as f
from suffice.expr.nodes import ZERO
from suffice.families.domains import POSITIVE, PROBABILITY
from suffice.families.normal import Normal
from suffice.formulas.builder import SPECIAL_GROUPINGS, SPECIAL_TERMS, Builder
from suffice.formulas.matrices import Labelled
from suffice.formulas.priors.defaults import Defaults, Side, sd_prior
from suffice.formulas.priors.lowering import Lowering
from suffice.formulas.priors.spelling import Prior
from suffice.formulas.priors.structured import structured
from suffice.language.syntax import Node
from suffice.model.markov import Structure, intrinsic
from suffice.model.plates import Axis
from suffice.model.predictors import Block, Parameter
from suffice.model.sites import Site

MAX_COVARYING = 1_000


def _tied(
    builder: Builder, side: Side, name: str, kind: str, levels: Node, given: Node
) -> list[Block]:
    if (matrix := builder.matrices.get(given.value)) is None:
        hint = suggestion(given.value, builder.matrices, "matrices") if builder.matrices else ""
        raise given.error(f'pass this matrix as data2={{"{given.label}": ...}}. {hint}')
    factor = builder.factor(levels)
    factor = replace(
        factor,
        name=f"{factor.name} in {given.value}",
        order=tuple(matrix.labels),
        reference=None,
        complete=given.value,
    )
    plate = builder.plate([Axis((factor,))])
    parameter = builder.parameter(side.prefixed(name), plate, after=side.after)
    builder.terms.append(Tied(side, kind, parameter, matrix, given.value))
    builder.keys += [f"{parameter.name}_sigma", f"{parameter.name}_rho", "sd", side.prefixed("sd")]
    return [Block(parameter, plate=plate, grouped=True)]


def car(builder: Builder, side: Side, node: Node) -> list[Block]:
    given = node.arguments("M", "gr", "type", required=2)
    if (kind := given["type"].value if "type" in given else "icar") not in ("icar", "bym2"):
        raise given["type"].error('type must be "icar" or "bym2".')
    return _tied(builder, side, f"car({given['gr'].label})", kind, given["gr"], given["M"])


def covarying(builder: Builder, side: Side, node: Node) -> list[Block] | None:
    if "cov" not in node.keywords:
        return None
    given = node.arguments("x", "cov")
    return _tied(builder, side, f"1|{given['x'].label}", "cov", given["x"], given["cov"])


@dataclass(frozen=True, eq=False)
class Tied:
    side: Side
    kind: str
    parameter: Parameter
    matrix: Labelled
    matrix_name: str

    def declare(self, lowering: Lowering) -> None:
        name, after = self.parameter.name, self.side.after
        sd = lowering.scalar(f"{name}_sigma", after, POSITIVE, self.side.prefixed("sd"), "sd")
        rho = lowering.scalar(f"{name}_rho", after, PROBABILITY) if self.kind == "bym2" else None
        lowering.terms[self] = sd, rho
        lowering.variables.append(lowering.levels.variable(self.parameter))

    def _structure(self) -> tuple[Structure, float]:
        """And the sd of a typical level."""
        from scipy.sparse import csr_array

        matrix, name = self.matrix.sparse, self.matrix_name
        if self.kind != "cov":
            if matrix.min() < 0:
                raise DataError(f"{name} holds a negative weight. Neighbours take 1, and others 0.")
            return intrinsic(matrix), 1.0
        if matrix.shape[0] > MAX_COVARYING:
            raise DataError(
                f"{name} has {matrix.shape[0]:,} levels; the limit is {MAX_COVARYING:,}."
            )
        values, vectors = np.linalg.eigh(matrix.toarray())
        if not values[0] > 1e-10 * values[-1]:
            raise DataError(
                f"{name} is not positive definite. Add a little to its diagonal, or correct it."
            )
        structure = Structure(csr_array(vectors / values @ vectors.T), csr_array((len(values), 0)))
        return structure, float(np.sqrt(matrix.diagonal().mean()))

    def complete(self, lowering: Lowering, defaults: Defaults) -> None:
        (sd, rho), (structure, typical) = lowering.terms[self], self._structure()
        unit, node = defaults.scale(self.side).s / typical, self.parameter.node
        lowering.steps += lowering.sites(sd, [sd_prior(unit)], unit / 2, unit)
        labels, scale = lowering.levels.variable(self.parameter).labels, sd
        if rho:
            lowering.steps += lowering.sites(rho, [Prior("beta", (1, 1))], 0.5, 1.0)
            alone, node = (lowering.param(f"{x}_{node.name}", node.plate) for x in ("own", "icar"))
            lowering.values[self.parameter.node] = alone + node
            scale, law = sd * f.sqrt(rho), Normal(ZERO, sd * f.sqrt(1 - rho))
            lowering.steps.append(Site(alone, labels, law, *law.bounds(), tied="by prior"))
        structured(lowering, node, labels, scale, structure, typical)


SPECIAL_TERMS["car"], SPECIAL_GROUPINGS["gr"] = car, covarying
