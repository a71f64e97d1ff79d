"""A response as it is in the typical group, whose effects lie at their population's centre."""

from collections.abc import Sequence
from dataclasses import replace

from suffice.analysis.rows.reading import Reader
from suffice.errors import ModelError, suggestion
from suffice.expr.nodes import ROWS, ZERO, Expr, Gather, Param, columns_of, params_of, walk
from suffice.expr.rewrites import substitute, transform
from suffice.model.model import Observation

type Groups = bool | str | Sequence[str]
type _Groupings = dict[str, dict[Expr, Expr]]  # By name: each effect in a row, and its centre.


def _of_formula(reader: Reader) -> _Groupings:
    found: _Groupings = {}
    for block in reader.model.blocks:
        if block.grouped and block.plate:
            own = found.setdefault(":".join(x.name for x in block.plate.axes[-1].factors), {})
            own |= {n: ZERO for n in walk([block.value]) if block.parameter.node in n.args}
    return found


def _of_program(reader: Reader, observed: Observation) -> _Groupings:
    """Its groupings are the vectors whose prior has a parameter, or that a parameter multiplies."""
    priors = getattr(reader.model.latent, "priors", {})
    nodes = walk(observed.distribution.arguments())

    def vector(node: Expr) -> Expr:
        return node.value if isinstance(node, Gather) else node

    scaled = {
        vector(b)
        for node in nodes
        if getattr(node, "op", None) == "mul"
        for a, b in (node.args, node.args[::-1])
        if a.varies and a.plate is None
    }
    centres: dict[Expr, Expr] = {}
    for node, prior in priors.items():
        if node.plate and (node in scaled or params_of(*prior.arguments())):
            centre = prior.named_arguments().get("loc") if prior.support.low < 0 else prior.mean()
            if centre is not None and centre.plate is None:
                centres[node] = centre
    found: _Groupings = {}
    for node in nodes:
        if isinstance(node, Gather) and node.plate == ROWS and centres.keys() & params_of(node):
            (value,) = transform(
                [node.value], lambda n: centres.get(n) if isinstance(n, Param) else None
            )
            name = ":".join(column.name for column in columns_of(node.index))
            found.setdefault(name, {})[node] = Gather(value, node.index) if value.plate else value
    return found


def typical(reader: Reader, observed: Observation, groups: Groups) -> Observation:
    """`groups` says which groupings keep their own effects."""
    if groups is True:
        return observed
    if not (groups is False or isinstance(groups, Sequence)):
        raise ModelError(f"groups takes True, False or the groupings to keep, not {groups!r}.")
    known = _of_formula(reader) if reader.model.predictors else _of_program(reader, observed)
    kept = [groups] if isinstance(groups, str) else list(groups or ())
    for name in kept:
        if name not in known:
            hint = suggestion(name, known, "groupings")
            raise ModelError(f'the model has no effects by "{name}". {hint}')
    centres = {k: v for name, own in known.items() if name not in kept for k, v in own.items()}
    names, values = [name for name, _ in observed.arguments], [x for _, x in observed.arguments]
    predictors = tuple(
        replace(
            p,
            blocks=tuple(b for b in p.blocks if centres.keys().isdisjoint(walk([b.value]))),
            form=p.form and substitute(p.form, centres),
        )
        for p in observed.predictors
    )
    return replace(
        observed,
        distribution=observed.distribution.substituted(centres),
        arguments=tuple(zip(names, transform(values, centres.get), strict=True)),
        predictors=predictors,
    )
