"""Sites for a vector whose elements lean on their neighbours.

A short vector is sampled by coefficients that its prior leaves independent, so that the rough ones
can shrink with the sd. For a long one that would cost the square of its length.
"""

from collections.abc import Sequence

import numpy as np

from suffice.expr.nodes import ZERO, Dot, Expr, Param
from suffice.families.distribution import Distribution
from suffice.families.normal import Normal
from suffice.formulas.priors.lowering import Lowering
from suffice.model.markov import Autoregressive, InCosines, Structure, Structured
from suffice.model.sites import Site

_SHORT = 400


def structured(
    lowering: Lowering,
    node: Param,
    labels: Sequence[str],
    sd: Expr,
    structure: Structure,
    typical: float,
) -> None:
    law: Distribution
    if len(labels) > _SHORT:
        law = Structured(sd, structure.quadratic(node, lowering.bindings), typical, structure)
        lowering.steps.append(Site(node, labels, law, *law.bounds(), tied="by prior"))
        return
    own = lowering.param(f"z_{node.name}", node.plate)
    plate = str(node.plate)
    law = Normal(ZERO, sd)
    meaning = f"root_{node.name}", "The square root of the effects' covariance, for an sd of 1."
    lowering.values[node] = Dot(
        lowering.bindings.data(structure.root(), None, meaning), own, plate, plate, False
    )
    lowering.steps.append(Site(own, labels, law, *law.bounds(), tied="by rows"))


def autoregressive(
    lowering: Lowering, node: Param, labels: Sequence[str], sd: Expr, rho: Expr
) -> None:
    from scipy.fft import idct

    data, places = lowering.bindings.data, np.arange(size := len(labels))
    law = Autoregressive(
        sd, rho, data((places - 1).clip(min=0), node.plate), data(places > 0, node.plate)
    )
    if size > _SHORT:
        lowering.steps.append(Site(node, labels, law, *law.bounds(), tied="by prior"))
        return
    cosines = data(
        idct(np.eye(size), axis=0, norm="ortho"), None, (f"cosines_{node.name}", "A basis.")
    )
    turned = InCosines(law, cosines, data(np.cos(np.pi * places / size), node.plate))
    lowering.values[node] = turned.values(own := lowering.param(f"z_{node.name}", node.plate))
    lowering.steps.append(Site(own, labels, turned, *law.bounds(), tied="by rows"))
