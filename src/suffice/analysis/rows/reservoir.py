"""A sample of a stream's entries, from which any sum over them can be estimated without bias."""

import numpy as np

from suffice.analysis.rows.batches import Batch
from suffice.expr.arrays import Array


class Reservoir:
    """Priority sampling (Duffield, Lund and Thorup 2007). Everything is kept while it fits."""

    def __init__(self, capacity: int, seed: int) -> None:
        self.capacity, self.seen = capacity, 0
        self._rng = np.random.default_rng([seed, 2])
        self._batch: Batch | None = None
        self._sizes = self._priorities = np.zeros(0)
        self._threshold = -1.0

    @property
    def complete(self) -> bool:
        return self._threshold < 0

    def add(self, batch: Batch, sizes: Array) -> None:
        """An entry's chance of being kept is proportional to its size, up to 1."""
        self.seen += len(batch)
        priorities = sizes / (1 - self._rng.random(len(batch)))
        chosen = priorities > self._threshold
        batch = batch if chosen.all() else batch.take(chosen)
        self._batch = batch if self._batch is None else self._batch.joined(batch)
        self._sizes = np.r_[self._sizes, sizes[chosen]]
        self._priorities = np.r_[self._priorities, priorities[chosen]]
        self.shrink(self.capacity)

    def shrink(self, count: int) -> None:
        if self._batch is not None and (excess := len(self._batch) - count) > 0:
            self._threshold = np.partition(self._priorities, excess - 1)[excess - 1]
            kept = self._priorities > self._threshold
            self._batch = self._batch.take(kept)
            self._sizes, self._priorities = self._sizes[kept], self._priorities[kept]

    def sample(self) -> tuple[Batch, Array]:
        """The entries, and the chance that each had of being among them."""
        assert self._batch is not None
        if self._threshold <= 0:
            return self._batch, np.ones(len(self._batch))
        return self._batch, np.minimum(self._sizes / self._threshold, 1)


def chances_of(sizes: Array, count: int, seed: int) -> Array:
    """The same sampling, of things that are all at hand. One that is not drawn gets 0."""
    priorities = sizes / (1 - np.random.default_rng([seed, 2]).random(len(sizes)))
    if np.count_nonzero(sizes) <= count:
        return np.where(sizes > 0, 1.0, 0.0)
    threshold = np.partition(priorities, -count - 1)[-count - 1]
    return np.asarray(np.minimum(sizes / threshold, 1) * (priorities > threshold))
