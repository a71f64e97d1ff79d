"""An argument of the family that has no formula, such as sigma."""

from dataclasses import dataclass

from suffice.expr.nodes import Param
from suffice.families.registry import Argument
from suffice.formulas.builder import Builder
from suffice.formulas.priors.defaults import Defaults, of_response
from suffice.formulas.priors.lowering import Lowering
from suffice.model.sites import Variable


def scalar(builder: Builder, argument: Argument) -> Param:
    node = builder.parameter(of_response(builder.response, argument.name)).node
    builder.terms.append(Scalar(argument, node))
    return node


@dataclass(frozen=True, eq=False)
class Scalar:
    argument: Argument
    node: Param

    def declare(self, lowering: Lowering) -> None:
        name = self.node.name
        lowering.declare(Variable(self.node, name, None), name, [], self.argument.domain)

    def complete(self, lowering: Lowering, defaults: Defaults) -> None:
        rough = defaults.rough(self.argument)
        lowering.steps += lowering.sites(self.node, [defaults.scalar(self.argument)], rough, rough)
