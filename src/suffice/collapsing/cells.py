"""The collapsed table."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pyarrow as pa

from suffice.collapsing import storage
from suffice.collapsing.batches import CellBatch
from suffice.collapsing.codes import combine, encode
from suffice.collapsing.comoments import CoMoments
from suffice.collapsing.merging import fingerprinted, merge
from suffice.collapsing.outline import Outline, not_exact
from suffice.collapsing.removal import without
from suffice.collapsing.signature import Signature
from suffice.errors import DataError, counted, listing
from suffice.expr.arrays import Array
from suffice.expr.nodes import ONE
from suffice.model.schema import Column

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False, repr=False)
class Cells:
    """The distinct keys of a table, each with the statistics of its rows.

    Everything is named by its expression, as text, and keys hold values, never codes.

    Attributes:
        dropped: How many rows were left out for a missing value or a weight of zero.
        dropped_by: The same by column. A row can count under several.
        sql: The query that made the cells.
    """

    keys: Mapping[str, pa.Array]
    counts: Array
    totals: Mapping[str, Array]
    moments: Mapping[str, CoMoments]
    strategy: str
    signature: Signature
    schema: Mapping[str, Column]  # Of the columns that the model reads.
    sources: tuple[str, ...]
    where: str | None = None
    learnt: Mapping[str, Any] = field(default_factory=dict)  # The constants inside the sums.
    tied: tuple[str, ...] = ()  # Those of them that other rows would change.
    dropped: int = 0
    dropped_by: Mapping[str, int] = field(default_factory=dict)
    sql: str = ""
    rules: tuple[str, ...] = ()
    passes: tuple[str, ...] = ()  # Why the table was read again, for each time that it was.
    batches: tuple[CellBatch, ...] = ()
    notes: tuple[str, ...] = ()  # On how the filter was read.
    unknown: tuple[str, ...] = ()  # Totals that only shift the log-likelihood, and were not given.

    from_table: ClassVar[Callable[..., "Cells"]]  # It needs the later stages: see api/cells.py.

    def add(self, other: "Cells", allow_overlap: bool = False) -> "Cells":
        """The cells of both tables' rows, as `+` gives them.

        Unlike plans are refused. So are rows that may be in both, unless `allow_overlap`.
        """
        if isinstance(other, Outline):
            raise not_exact(other.strategy, "added up")
        if not isinstance(other, Cells):
            raise DataError("cells add only to cells. Collapse the new rows with the same model.")
        return merge([self, other], allow_overlap)

    def __add__(self, other: "Cells") -> "Cells":
        return self.add(other)

    def __sub__(self, other: "Cells") -> "Cells":
        """Without a batch that was added to these. Any other cells are refused."""
        if not isinstance(other, Cells):
            raise DataError("only cells can be taken out of cells. Collapse those rows first.")
        return without(self, other)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"batches": fingerprinted(self)}

    def __radd__(self, other: Any) -> "Cells":
        return self if isinstance(other, int) and other == 0 else self + other  # As sum() starts.

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a Parquet file, whole or not at all. It replaces cells, and nothing else."""
        storage.save(self, path)

    @staticmethod
    def load(path: str | os.PathLike[str]) -> "Cells":
        """The cells that `save` wrote."""
        return storage.load(Cells, path)

    @property
    def rows(self) -> int:
        """How many rows the cells stand for."""
        return int(self.counts.sum())

    @property
    def total_weight(self) -> float:
        """Σw under weights(w), and otherwise the number of rows."""
        return float(self.totals["1"].sum())

    def __len__(self) -> int:
        return len(self.counts)

    def headline(self, size: int | None = None) -> str:
        weighted = "" if self.signature.weight is ONE else f" (Σw = {self.total_weight:,.10g})"
        rows, cells = counted(self.rows, "row"), counted(size or len(self), "cell")
        return f"{rows}{weighted} -> {cells} ({'surrogate' if size else self.strategy})"

    def __repr__(self) -> str:
        return f"Cells: {self.headline()}"

    def omissions(self) -> list[str]:
        """Which rows were left out, in words."""
        lines = [] if self.where is None else [f"Only rows where {self.where}."]
        if self.where is None and (some := [batch.where for batch in self.batches if batch.where]):
            lines.append(f"In some batches, only rows where {listing(some, last='or')}.")
        if self.dropped:
            causes = listing(f"{name} ({count:,})" for name, count in self.dropped_by.items())
            lines.append(f"Dropped {counted(self.dropped, 'row')}, for missing or unused {causes}.")
        return lines

    def outline(self, size: int | None = None) -> Outline:
        """`size` is that of a surrogate, that stands on these."""
        files = [(batch.files, batch.where) for batch in self.batches if batch.files]
        return Outline(
            size or len(self), self.rows, self.total_weight, self.dropped, dict(self.dropped_by),
            self.where, "surrogate" if size else self.strategy, self.sources,
            [self.headline(size), *self.omissions()],
            files if len(files) == len(self.batches) else None,
        )  # fmt: skip

    def explain(self) -> str:
        """Which rules applied, and which column keeps the cells many."""
        codes = {name: encode(values) for name, values in self.keys.items()}
        sizes = [f"{name} ({counted(int(c.max()) + 1, 'value')})" for name, c in codes.items()]
        lines = [self.headline(), *self.omissions(), *(f"{rule}." for rule in self.rules)]
        lines.append(f"Keys: {listing(sizes, most=40)}." if sizes else "No column is a key.")
        if codes and self.strategy != "rows":
            without = {
                name: len(combine((c for n, c in codes.items() if n != name), len(self))[0])
                for name in codes
            }
            most = min(codes, key=lambda name: (without[name], -codes[name].max()))
            lines.append(
                f"{most} keeps the cells many: without it there would be {without[most]:,}."
                if len(self) > 100
                else f"{most} splits the rows most."
            )
        further = [f"A further pass {reason}." for reason in self.passes]
        if len(self.batches) > 1:
            lines.append(f"The cells of {len(self.batches):,} batches were added up.")
        return "\n".join([*lines, *(further or ["The table was read in one pass."])])

    def to_pandas(self) -> "pd.DataFrame":
        """One row for each cell: its keys, its number of rows and its statistics."""
        statistics = [("rows", self.counts)]
        statistics += [
            ("weight" if name == "1" else f"sum({name})", values)
            for name, values in self.totals.items()
            if name != "1" or self.signature.weight is not ONE
        ]
        for moments in self.moments.values():
            products = moments.root.transpose(0, 2, 1) @ moments.root
            statistics += [(f"mean({t})", moments.mean[:, i]) for i, t in enumerate(moments.terms)]
            statistics += [
                (f"centred({moments.terms[i]}, {moments.terms[j]})", products[:, i, j])
                for i, j in zip(*np.triu_indices(len(moments.terms)), strict=True)
            ]
        names, columns = zip(*self.keys.items(), *statistics, strict=True)
        frame: pd.DataFrame = pa.table(list(columns), names=list(names)).to_pandas()
        return frame
