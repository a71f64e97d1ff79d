"""Rows that belong to several levels of one grouping: (1 | mm(g, h, weights = cbind(v, w)))."""

from dataclasses import dataclass, replace
from functools import partial

from suffice.expr import functions as f
from suffice.expr.nodes import Expr, const
from suffice.expr.operations import kind_of
from suffice.formulas.builder import Builder
from suffice.language.syntax import Node
from suffice.model.model import RowCheck
from suffice.model.plates import Axis, Factor, Plate
from suffice.model.predictors import Block
from suffice.model.schema import Summaries


def _labels(rows: Summaries, factor: Factor) -> list[str]:
    return list(factor.arrange(rows.distinct(factor.value)))


def _weights(builder: Builder, options: dict[str, Node], count: int) -> list[Expr]:
    if (given := options.get("weights")) is None:
        return [const(1 / count)] * count
    if not given.calls("cbind") or len(given.children) != count:
        raise given.error(f"give a weight for each of the {count} memberships, in cbind().")
    weights = [builder.number(child) for child in given.children]
    if not builder.scope.flag(options.get("scale"), True):
        return weights
    total, need = f.add_all(weights), "mm() scales its weights to sum to 1, so it needs"
    builder.checks += [RowCheck(w >= 0, w, f"{need} none below 0") for w in weights]
    builder.checks.append(RowCheck(total > 0, total, f"{need} one above 0"))
    return [weight / total for weight in weights]


@dataclass(frozen=True)
class Memberships:
    """Each has an axis that lists the levels of them all."""

    name: str
    axes: list[Axis]
    weights: list[Expr]

    @classmethod
    def read(cls, builder: Builder, call: Node) -> "Memberships":
        members, options = call.unnamed, call.options("weights", "scale", "cor", "id", "dist")
        factors = list(map(builder.factor, members))
        if len(factors) < 2 or len({kind_of(x.value) == "text" for x in factors}) > 1:
            raise call.error("mm() takes two or more columns of levels: all text, or all numbers.")
        name, levels = f"mm({', '.join(member.label for member in members)})", dict[str, None]()
        for member, x in zip(members, factors, strict=True):
            what = f"the levels of {member.label}"
            found = builder.scope.fitted(member, x.value, partial(_labels, factor=x), what)
            levels |= dict.fromkeys(found or ())
        order = tuple(sorted(levels, key=lambda label: (len(label) * label.isdigit(), label)))
        listed = partial(replace, order=order, reference=None, complete=name)
        axes = [Axis((listed(x, name=f"{x.name} in {name}"),)) for x in factors]
        return cls(name, axes, _weights(builder, options, len(axes)))

    def blocks(self, builder: Builder, first: Block) -> list[Block]:
        """One for each membership, from a block on the first one's axis."""
        assert first.plate is not None
        plates = [first.plate]
        for k, axis in enumerate(self.axes[1:]):
            own = Plate(
                f"{first.plate.name}, {k}", (*first.plate.axes[:-1], axis), like=first.plate.name
            )
            plates.append(builder.plates.setdefault(own.name, own))
        pairs = zip(plates, self.weights, strict=True)
        return [replace(first, plate=plate, numeric=first.numeric * w) for plate, w in pairs]
