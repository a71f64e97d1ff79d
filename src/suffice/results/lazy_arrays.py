"""Levels that are drawn on demand, as arrays that xarray reads only where it is asked to."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from xarray.backends import BackendArray
from xarray.core import indexing

from suffice.expr.arrays import Array
from suffice.groups.on_demand import OnDemand
from suffice.memory import require_memory
from suffice.model.sites import Variable


class _Draws(BackendArray):
    def __init__(self, source: OnDemand, members: list[Variable], shape: tuple[int, int]) -> None:
        self._source, self._members = source, members
        self._ends = np.cumsum([member.size for member in members])
        self.shape, self.dtype = (*shape, int(self._ends[-1])), np.dtype(float)

    def __getitem__(self, key: indexing.ExplicitIndexer) -> Any:
        support = indexing.IndexingSupport.OUTER
        return indexing.explicit_indexing_adapter(key, self.shape, support, self._read)

    def __deepcopy__(self, _: object) -> "_Draws":
        return self

    def _read(self, key: tuple[Any, ...]) -> Array:
        chains, draws, places = (
            np.arange(size)[k] for size, k in zip(self.shape, key, strict=True)
        )
        numbers, flat = np.add.outer(chains * self.shape[1], draws).ravel(), places.ravel()
        require_memory(
            2 * len(numbers) * len(flat),
            f"{len(numbers):,} draws of {len(flat):,} levels",
            "Select some levels first, with .sel() or var_names=, or use summary().",
        )
        found = np.empty((len(numbers), len(flat)))
        member = np.searchsorted(self._ends, flat, "right")
        for k in np.unique(member):
            own, values = flat[member == k] - np.r_[0, self._ends][k], self._source.values[numbers]
            found[:, member == k] = self._source.gather(self._members[k].node, own, values, numbers)
        return found.reshape((*chains.shape, *draws.shape, *places.shape))


def lazy_terms(
    source: OnDemand, shape: tuple[int, int]
) -> Iterator[tuple[str, Sequence[str], Any]]:
    """Each one's name, indices and array."""
    for name in dict.fromkeys(variable.name for variable in source.variables):
        members = [variable for variable in source.variables if variable.name == name]
        indices = [index for member in members for index in member.indices or ()]
        yield name, indices, indexing.LazilyIndexedArray(_Draws(source, members, shape))
