"""A Stan program while it is being written."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from suffice.collapsing.layout import Layout
from suffice.errors import listing
from suffice.stan.data import CELLS, DataBlock
from suffice.stan.library import definitions, functions_block
from suffice.stan.printing import StanPrinter
from suffice.stan.text import Names, block, comment

_BLOCKS = "data", "parameters", "transformed parameters", "model", "generated quantities"


@dataclass
class Blocks:
    layout: Layout
    printer: StanPrinter
    parameters: list[str] = field(default_factory=list)
    transformed: list[str] = field(default_factory=list)
    priors: list[str] = field(default_factory=list)
    likelihood: list[str] = field(default_factory=list)
    generated: list[str] = field(default_factory=list)
    labels: dict[str, str] = field(default_factory=dict)  # Ours, and Stan's for the same number.

    @classmethod
    def over(cls, layout: Layout) -> "Blocks":
        return cls(layout, StanPrinter(DataBlock(layout, Names([CELLS, "c", "i", *definitions()]))))

    @property
    def data(self) -> DataBlock:
        return self.printer.data

    def fresh(self, wanted: str) -> str:
        return self.data.names.fresh(wanted)

    def declare(
        self, name: str, plate: str | None, low: str, high: str, labels: Sequence[str]
    ) -> None:
        """A bound that is empty is left out."""
        ends = [f"{side}={end}" for side, end in (("lower", low), ("upper", high)) if end]
        bounds = f"<{', '.join(ends)}>" if ends else ""
        kind = f"vector{bounds}[{self.data.size(plate)}]" if plate else f"real{bounds}"
        self.parameters.append(f"{kind} {name};{remark(name, labels)}")

    def code(self) -> str:
        sections = self.printer.prelude, self.priors, self.likelihood
        model = [line for lines in sections if lines for line in ("", *lines)][1:]
        bodies = self.data.lines, self.parameters, self.transformed, model, self.generated
        return functions_block(self.printer.called) + "".join(map(block, _BLOCKS, bodies))


def remark(name: str, labels: Sequence[str]) -> str:
    return "" if list(labels) in ([], [name]) else f"  {comment(listing(labels, 4))}"
