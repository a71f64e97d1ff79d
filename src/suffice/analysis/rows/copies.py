"""How many independent rows each entry of a batch stands for, and how much each of them weighs."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from suffice.analysis.rows.batches import Batch
from suffice.analysis.rows.reading import Reader
from suffice.analysis.rows.streams import own_weight
from suffice.collapsing.keys import keys_in
from suffice.expr.arrays import Array
from suffice.expr.nodes import ONE, Expr


@dataclass(frozen=True)
class Copies:
    """A frequency weight makes copies of a row. A survey weight makes one row count for more."""

    reader: Reader

    @cached_property
    def _weight(self) -> Expr:
        return own_weight(self.reader)

    @cached_property
    def _is_survey(self) -> bool:
        return self.reader.model.rescaled and self._weight is not ONE

    @property
    def keys(self) -> list[Expr]:
        return keys_in(self._weight) if self._is_survey else []

    @property
    def summands(self) -> list[Expr]:
        return [] if self._is_survey else [self._weight]

    def count(self, batch: Batch) -> Array:
        return batch.rows if self._is_survey else batch.total(self._weight)

    def weight(self, batch: Batch) -> Array:
        if not self._is_survey:
            return np.ones(len(batch))
        cells = self.reader.fit.cells
        return batch(self._weight) * (cells.rows / cells.total_weight)
