"""Columns of a table, such as ids, that go beside its predictions."""

from collections.abc import Sequence

import pandas as pd
import pyarrow as pa

from suffice.analysis.rows.batches import Batch
from suffice.analysis.rows.reading import Reader, named_column
from suffice.collapsing.codes import canonical
from suffice.engines.engine import TYPES
from suffice.engines.tables import as_frame
from suffice.errors import ModelError
from suffice.model.schema import UNKNOWN_ZONE, Column
from suffice.model.zones import fixed_minutes


def as_stored(values: pa.Array, column: Column) -> pa.Array:
    """In the table's own type, as far as its schema tells it."""
    values = canonical(values)
    if column.stored in ("day", "float32"):
        return values.cast(pa.date32() if column.stored == "day" else pa.float32(), safe=False)
    if zone := column.zone:
        if (minutes := 0 if zone == UNKNOWN_ZONE else fixed_minutes(zone)) is not None:
            hours, rest = divmod(abs(minutes), 60)
            zone = f"{'-' if minutes < 0 else '+'}{hours:02}:{rest:02}" if minutes else "UTC"
        return values.cast(pa.timestamp("us", zone))
    return values


class Kept:
    def __init__(self, reader: Reader, names: str | Sequence[str] | None, taken: pd.Index) -> None:
        if names is not None and not isinstance(names, Sequence | pd.Index):
            raise ModelError(f"keep= takes the name of a column, or a list of them, not {names!r}.")
        self._schema = schema = reader.source.engine.schema
        names = [names] if isinstance(names, str) else [] if names is None else list(names)
        self.keys = [named_column(schema, name, "keep=") for name in dict.fromkeys(names)]
        if clashing := [key.name for key in self.keys if key.name in taken.get_level_values(0)]:
            raise ModelError(
                f'a prediction has its own column "{clashing[0]}", so it cannot keep the table\'s. '
                "Rename that in the table."
            )

    def beside(self, frame: pd.DataFrame, batch: Batch | None) -> pd.DataFrame:
        if not self.keys:
            return frame
        columns = {
            key.name: as_stored(
                pa.array([], TYPES[key.kind]) if batch is None else batch.keys[key],
                self._schema[key.name],
            )
            for key in self.keys
        }
        own = as_frame(pa.table(columns)).set_axis(frame.index)
        if frame.columns.nlevels > 1:
            own.columns = pd.MultiIndex.from_product([own.columns, [""]], names=frame.columns.names)
        return pd.concat([own, frame], axis=1)
