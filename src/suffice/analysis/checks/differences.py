"""Sums of several fits' scores over all the rows, and of the differences between the fits.

Every row is scored at the posterior mean, and a sample of them corrects those scores: the
difference estimator of Magnusson et al. (2020). When the sample is all of them, it is exact.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral

import numpy as np

from suffice.analysis.rows.batches import Batch
from suffice.analysis.rows.reading import Reader
from suffice.analysis.rows.reservoir import Reservoir
from suffice.errors import ModelError
from suffice.expr.arrays import Array

EXACT_UP_TO = 50_000  # Distinct rows.
SAMPLE = 5_000
_SAMPLE_ON_DEMAND = 2_000  # Each row needs its level drawn.


def _gaps(values: Array) -> Array:
    """fits × (fits + 1) × entries: each fit's values less each other's, and then less nothing."""
    return np.asarray(values[:, None] - np.r_[values, np.zeros((1, values.shape[1]))])


@dataclass(frozen=True, slots=True)
class Estimates:
    """Each is fits × (fits + 1): of a fit's sum less each other's, and last of its own."""

    total: Array
    se: Array
    subsampling_se: Array

    def of(self, k: int) -> dict[str, float]:
        named = {"elpd": self.total, "se": self.se, "subsampling_se": self.subsampling_se}
        return {name: float(values[k, -1]) for name, values in named.items()}


class Differences:
    def __init__(self, readers: Sequence[Reader], subsample: int | None) -> None:
        if not (subsample is None or (isinstance(subsample, Integral) and subsample >= 100)):
            raise ModelError(f"subsample must be a whole number from 100, not {subsample!r}.")
        if subsample is None and any(reader.draws.on_demand for reader in readers):
            subsample = _SAMPLE_ON_DEMAND
        self._size = subsample or SAMPLE
        self._reservoir = Reservoir(subsample or EXACT_UP_TO, readers[0].fit.run.settings.seed)
        self.rows, self._sums = 0.0, np.zeros(())

    @property
    def complete(self) -> bool:
        return self._reservoir.complete

    def add(self, batch: Batch, probed: Array, count: Array) -> None:
        """`probed` is fits × draws × entries: at the posterior mean, and then at a few draws."""
        probed = np.nan_to_num(probed, posinf=0, neginf=0)
        gaps, spread = _gaps(probed[:, 0]), np.sum((probed - probed[:, :1]) ** 2, axis=(0, 1))
        self.rows += float(count.sum())
        self._sums = self._sums + np.array([gaps @ count, gaps**2 @ count])
        self._reservoir.add(batch, count * (spread + 0.3 * np.median(spread[:SAMPLE]) + 1e-300))

    def sample(self) -> tuple[Batch, Array]:
        """The entries to score at every draw, and the chance that each had."""
        if not self.complete:
            self._reservoir.shrink(self._size)
        return self._reservoir.sample()

    def estimates(self, rough: Array, exact: Array, count: Array) -> Estimates:
        """From the sample's scores, each fits × entries."""
        chances, rows = self._reservoir.sample()[1], self.rows
        with np.errstate(invalid="ignore"):  # A row that a model rules out scores -inf.
            exact, weights = _gaps(exact), count / chances
            if self.complete:
                total, error = exact @ count, np.zeros(exact.shape[:2])
                squares = (exact - total[:, :, None] / rows) ** 2 @ count
            else:
                gaps = _gaps(np.nan_to_num(rough, posinf=0, neginf=0))
                total = self._sums[0] + (exact - gaps) @ weights
                error = np.sqrt((exact - gaps) ** 2 @ (weights**2 * (1 - chances)))
                squares = self._sums[1] + (exact**2 - gaps**2) @ weights - total**2 / rows
        # With rows - 1, as ArviZ and R's loo have it.
        return Estimates(total, np.sqrt(np.maximum(squares, 0) * rows / max(rows - 1, 1)), error)
