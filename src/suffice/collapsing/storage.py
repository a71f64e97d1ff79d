"""Cells in a file: Parquet with a description in its metadata, as docs/formats.md sets out."""

from __future__ import annotations

import json
import os
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from suffice.collapsing.batches import CellBatch
from suffice.collapsing.codes import canonical
from suffice.collapsing.comoments import CoMoments
from suffice.collapsing.merging import fingerprinted, joint_filter, require_exact
from suffice.collapsing.signature import Signature, moments_name
from suffice.errors import DataError
from suffice.expr.nodes import ONE, TRUE
from suffice.expr.records import from_record, to_record
from suffice.expr.text import show
from suffice.language.printed import read_printed
from suffice.model.schema import Schema, schema_from_json, schema_to_json
from suffice.writing import Format

if TYPE_CHECKING:
    from suffice.collapsing.cells import Cells

MARKER = b"suffice.cells"
VERSION = 2
_DAMAGE = pa.ArrowException, OSError, ValueError, LookupError, TypeError, AttributeError
_PLAIN = ("strategy", "where", "learnt", "dropped", "dropped_by", "sql")
_TUPLES = ("sources", "rules", "passes", "unknown", "notes", "tied")


def _batch_record(batch: CellBatch) -> dict[str, Any]:
    fields = {name: getattr(batch, name) for name in CellBatch.__slots__}
    return fields | {"condition": to_record([batch.condition])}


def _batch(record: dict[str, Any]) -> CellBatch:
    (condition,) = from_record(record["condition"])
    fields: dict[str, Any] = {name: tuple(record[name]) for name in ("origins", "contents")}
    fields["condition"] = condition
    return CellBatch(**record | fields)


def _printed_signature(described: dict[str, Any], schema: Schema) -> Signature:
    old = described["signature"]
    parts = [
        described["keys"],
        described["totals"],
        [],
        [old["weight"]],
        old["dropping"],
        old["checks"],
    ]
    for name, (*terms, _) in described["moments"].items():
        rest = name.removeprefix(f"moments({', '.join([*terms, ''])}").removesuffix(")")
        response, _, weight = rest.partition("; weight = ")
        parts.append([weight or "1", *terms, response])
    return Signature.of(*([read_printed(text, schema) for text in part] for part in parts))


def _from_version_1(described: dict[str, Any]) -> dict[str, Any]:
    """Version 1 kept expressions as printed text, and a merged `where` as prose."""
    schema, batches = schema_from_json(described["schema"]), []
    alike = len({batch["condition"] for batch in described["batches"]}) == 1
    for old in described["batches"]:
        condition = TRUE if old["condition"] is None else read_printed(old["condition"], schema)
        where = described["where"] if alike else old["condition"]
        paths = [source for source in described["sources"] if alike and old["origins"]]
        files = {"paths": paths or old["origins"]} if old["origins"] else None
        origins, mark = tuple(old["origins"]), old["mark"]
        batches.append(
            CellBatch(origins, (), where, condition, mark, files, mark, distinctive=True)
        )
    records = list(map(_batch_record, batches))
    return described | {
        "batches": records,
        "where": joint_filter(batches),
        "notes": [],
        "tied": [name for name in described["learnt"] if not name.startswith("the values of ")],
        "signature": _printed_signature(described, schema).record(),
        "terms": list(described["moments"].values()),
    }


def to_arrow(cells: Cells) -> pa.Table:
    columns: list[tuple[str, Any]] = [*cells.keys.items(), ("rows", cells.counts)]
    columns += [(f"sum({name})", values) for name, values in cells.totals.items()]
    for held in cells.moments.values():
        columns.append(("weight", held.weight))
        columns += [(f"mean({term})", held.mean[:, i]) for i, term in enumerate(held.terms)]
        columns += [
            (f"root({held.terms[i]}, {held.terms[j]})", held.root[:, i, j])
            for i, j in zip(*np.triu_indices(len(held.terms)), strict=True)
        ]
    named: dict[str, Any] = {}
    for name, values in columns:
        while name in named:
            name += "_"
        named[name] = values
    description = {
        "version": VERSION,
        "cells": len(cells),
        "rows": cells.rows,
        "signature": cells.signature.record(),
        "terms": [held.terms for held in cells.moments.values()],
        "schema": schema_to_json(cells.schema),
        "batches": list(map(_batch_record, fingerprinted(cells))),
        **{name: getattr(cells, name) for name in (*_PLAIN, *_TUPLES)},
    }
    return pa.table(named, metadata={MARKER: json.dumps(description, default=dict)})


def from_arrow(kind: type[Cells], table: pa.Table) -> Cells:
    described = json.loads(table.schema.metadata[MARKER])
    if described["version"] == 1:
        described = _from_version_1(described)
    elif described["version"] != VERSION:
        raise DataError(
            f"these cells are in version {described['version']} of the format, and this release "
            f"reads up to {VERSION}. Upgrade suffice, or collapse the rows again."
        )
    rest = table.columns[::-1]

    def floats(count: int) -> Any:
        return np.stack([np.asarray(rest.pop().cast(pa.float64())) for _ in range(count)], axis=1)

    signature = Signature.from_record(described["signature"])
    keys = {show(key): canonical(rest.pop()) for key in signature.keys}
    counts = np.asarray(rest.pop().cast(pa.int64()))
    totals = {show(total): floats(1)[:, 0] for total in signature.totals}
    # A summand that simplifies to a number says nothing that the weight does not.
    kept = tuple(total for total in signature.totals if total.plate or total is ONE)
    signature, totals = replace(signature, totals=kept), {n: totals[n] for n in map(show, kept)}
    moments = {}
    for exprs, terms in zip(signature.moments, described["terms"], strict=True):
        size = len(terms)
        weight, mean, root = floats(1)[:, 0], floats(size), np.zeros((len(table), size, size))
        root[:, *np.triu_indices(size)] = floats(size * (size + 1) // 2)
        moments[moments_name(*exprs)] = CoMoments(tuple(terms), weight, mean, root)
    if rest or (len(table), counts.sum()) != (described["cells"], described["rows"]):
        raise ValueError("its rows or columns are not those that were saved")
    fields = {name: described[name] for name in _PLAIN}
    fields |= {name: tuple(described[name]) for name in _TUPLES}
    return kind(
        keys,
        counts,
        totals,
        moments,
        signature=signature,
        schema=schema_from_json(described["schema"]),
        batches=tuple(map(_batch, described["batches"])),
        **fields,
    )


def holds_cells(path: Path) -> bool:
    try:
        return MARKER in (pq.read_metadata(path).metadata or {})
    except (pa.ArrowException, OSError):
        return False


SAVED_CELLS = Format("a file of cells", holds_cells)


def save(cells: Cells, path: str | os.PathLike[str]) -> None:
    require_exact(cells, "saved")
    table = to_arrow(cells)
    with SAVED_CELLS.writing(path) as file:
        pq.write_table(table, file, compression="zstd", write_page_checksum=True)


def load(kind: type[Cells], path: str | os.PathLike[str]) -> Cells:
    try:
        with pq.ParquetFile(Path(path).expanduser(), page_checksum_verification=True) as file:
            if MARKER not in (file.metadata.metadata or {}):
                raise DataError(
                    f'"{path}" does not hold saved cells. If it holds rows, collapse them first.'
                )
            return from_arrow(kind, file.read())
    except FileNotFoundError:
        raise DataError(f'there is no file "{path}".') from None
    except _DAMAGE as error:
        raise DataError(
            f'"{path}" is damaged, or is not a file of cells: {str(error).strip().rstrip(".")}. '
            "Copy it again, or collapse the rows again."
        ) from None
