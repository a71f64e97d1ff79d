"""A fit as one netCDF file: ArviZ's groups, and a group of plain numbers and JSON of our own."""

from __future__ import annotations

import json
import os
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from suffice.collapsing.cells import Cells
from suffice.collapsing.outline import Outline
from suffice.errors import DataError, SufficeError, printable
from suffice.inference.run import Run, Series
from suffice.inference.settings import Settings
from suffice.model.labels import Labels, as_array, packed
from suffice.model.model import Spec
from suffice.model.schema import TRUTHS_STAY, schema_from_json, schema_to_json
from suffice.results.diagnostics import Diagnostics
from suffice.results.origin import AxisLevels, Fingerprint, Origin
from suffice.results.views import arviz_name, idata, variable_name
from suffice.surrogate.certificate import Certificate
from suffice.writing import SAVED_FIT

if TYPE_CHECKING:
    from suffice.api.fit import Fit

type SpecOf = Callable[[dict[str, Any]], Spec]  # From a recipe.

VERSION = 2
_RUN = ("description", "notes", "problems", "pareto_k", "converged", "on_demand")
_RUN_ARRAYS = {
    "losses": ("step",),
    "unadjusted": ("chain", "draw", "parameter"),
    "shifts": ("sample", "shift"),
    "loadings": ("element", "shift"),
}


def _record(fit: Fit) -> dict[str, Any]:
    origin, run = fit.origin, fit.run
    return {
        "model": origin.spec.recipe(),
        "schema": schema_to_json(origin.schema),
        "learnt": dict(origin.learnt),
        "levels": {
            name: {"labels": own.labels, "parts": own.parts} for name, own in origin.axes.items()
        },
        "cells": asdict(origin.outline),
        "fingerprint": asdict(origin.fingerprint),
        "settings": asdict(run.settings),
        "terms": [
            {"name": t.name, "indices": t.indices and list(t.indices), "per_level": t.per_level}
            for t in run.terms
        ],
        "run": {name: getattr(run, name) for name in _RUN} | {"priors": dict(run.priors)},
        "findings": fit.diagnostics.findings,
        "problems": fit.diagnostics.problems,
        "timings": fit.timings,
        "certificate": fit.certificate and asdict(fit.certificate),
    }


def _plain(value: object) -> object:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, Labels):
        return list(value)
    raise TypeError(f"a {type(value).__name__} cannot be saved")


def save(fit: Fit, path: str | os.PathLike[str]) -> None:
    own: dict[str, Any] = {
        "record": ((), json.dumps(_record(fit), default=_plain)),
        "diagnostics": (("parameter", "statistic"), fit.diagnostics.table),
    }
    for name, axes in _RUN_ARRAYS.items():
        if (values := getattr(fit.run, name)) is not None:
            own[name] = axes, values
    own |= {f"classes_{k}": (("sample", f"group_{k}"), c) for k, c in enumerate(fit.classes)}
    if fit.run.on_demand:
        assert isinstance(fit.cells, Cells)
        with TemporaryDirectory() as folder:
            fit.cells.save(held := Path(folder, "cells.parquet"))
            own["cells"] = ("byte", np.fromfile(held, np.uint8))
    children = idata(fit, held_only=True).children
    groups = {name: node.to_dataset() for name, node in children.items()}
    # HDF5 cannot hold a NUL. The record has each label as it was.
    labels = {k: v.values for k, v in groups["posterior"].coords.items() if v.dtype.kind in "OTU"}
    groups["posterior"] = groups["posterior"].assign_coords(
        {k: np.array(list(map(printable, v)), dtype=object) for k, v in labels.items()}
    )
    root = xr.Dataset(attrs={"suffice_format": VERSION})
    tree = xr.DataTree.from_dict({"/": root, **groups, "suffice": xr.Dataset(own)})
    with SAVED_FIT.writing(path) as file:
        # In memory, since HDF5 crashes on a full disk.
        file.write(tree.to_netcdf(engine="h5netcdf"))


def _levels(labels: list[str], parts: list[list[str]]) -> AxisLevels:
    return AxisLevels(packed(as_array(labels)), [packed(as_array(part)) for part in parts])


def _origin(spec: Spec, record: dict[str, Any]) -> Origin:
    cells = record["cells"]  # In version 1, it has only the paths of its files.
    return Origin(
        spec,
        schema_from_json(record["schema"]),
        record["learnt"],
        {name: _levels(**levels) for name, levels in record["levels"].items()},
        Outline(**{"files": [({"paths": cells["sources"]}, cells["where"])]} | cells),
        Fingerprint(**record["fingerprint"]),
    )


def _run(record: dict[str, Any], tree: xr.DataTree) -> Run:
    terms, start, posterior = [], 0, tree["posterior"]
    for term in record["terms"]:
        span = slice(start, start := start + len(term["indices"] or [""]))
        terms.append(Series(term["name"], term["indices"], span, term["per_level"]))
    values = np.empty((posterior.sizes["chain"], posterior.sizes["draw"], start))
    # Earlier files kept the names that ArviZ has for its dimensions.
    named = arviz_name if all(arviz_name(t.name) in posterior for t in terms) else variable_name
    for term in terms:
        values[:, :, term.span] = np.atleast_3d(posterior[named(term.name)].values)
    stats = {str(name): array.values for name, array in tree["sample_stats"].data_vars.items()}
    own = tree["suffice"]
    arrays = {name: np.asarray(own[name]) for name in _RUN_ARRAYS if name in own}
    settings = Settings(**record["settings"])
    return Run(settings, terms=terms, values=values, stats=stats, **arrays | record["run"])


def _restore[F: Fit](kind: type[F], spec_of: SpecOf, tree: xr.DataTree) -> F:
    own = tree["suffice"].to_dataset()
    record = json.loads(own["record"].item())
    if tree.attrs["suffice_format"] == 1:
        record["learnt"][TRUTHS_STAY] = True
    origin, run = _origin(spec_of(record["model"]), record), _run(record, tree)
    run.columns(origin.parameters.variables)  # It raises if they are not those of the model.
    classes = [own[f"classes_{k}"].values for k in range(len(origin.model.mixtures))]
    table, cells = own["diagnostics"].values, None
    if run.on_demand:
        with TemporaryDirectory() as folder:
            own["cells"].values.tofile(held := Path(folder, "cells.parquet"))
            cells = Cells.load(held)
    return kind(
        origin,
        run,
        Diagnostics(table, tuple(record["findings"]), tuple(record["problems"])),
        cells or origin.outline,
        record["timings"],
        record["certificate"] and Certificate(**record["certificate"]),
        classes,
    )


def load[F: Fit](kind: type[F], spec_of: SpecOf, path: str | os.PathLike[str]) -> F:
    file = Path(path).expanduser()
    if not file.is_file():
        raise DataError(f'there is no file "{path}". Give the path that the fit was saved to.')
    try:
        with xr.open_datatree(file, engine="h5netcdf", cache=False, decode_times=False) as tree:
            if (version := int(tree.attrs["suffice_format"])) <= VERSION:
                return _restore(kind, spec_of, tree)
    except (OSError, LookupError, ValueError, TypeError, RuntimeError, SufficeError) as error:
        raise DataError(
            f'"{path}" is not a fit that suffice saved, or it is damaged ({error}). '
            "Make one with fit.save(), or with suffice fit -o."
        ) from None
    raise DataError(
        f'"{path}" has format {version}, and this suffice reads up to {VERSION}. Upgrade suffice.'
    )
