"""Bayesian models of big tables, sampled from their sufficient statistics.

Names are loaded on first use, so that importing suffice costs nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from suffice.errors import DataError as DataError
from suffice.errors import ModelError as ModelError
from suffice.errors import SufficeError as SufficeError
from suffice.errors import SufficeWarning as SufficeWarning

if TYPE_CHECKING:
    from suffice import dist as dist
    from suffice.api.cells import Cells as Cells
    from suffice.api.cells import sql as sql
    from suffice.api.exporting import to_stan as to_stan
    from suffice.api.fit import Fit as Fit
    from suffice.api.fit import compare as compare
    from suffice.api.fitting import collapse as collapse
    from suffice.api.fitting import fit as fit
    from suffice.api.fitting import log_likelihood as log_likelihood
    from suffice.api.models import formula as formula
    from suffice.api.models import joint as joint
    from suffice.api.models import load as load
    from suffice.api.models import program as program
    from suffice.api.simulating import simulate as simulate
    from suffice.api.sources import csv as csv
    from suffice.api.sources import query as query
    from suffice.api.sources import table as table

_HOMES = {
    "formula": "api.models",
    "joint": "api.models",
    "load": "api.models",
    "program": "api.models",
    "csv": "api.sources",
    "query": "api.sources",
    "table": "api.sources",
    "Cells": "api.cells",
    "sql": "api.cells",
    "collapse": "api.fitting",
    "fit": "api.fitting",
    "log_likelihood": "api.fitting",
    "simulate": "api.simulating",
    "Fit": "api.fit",
    "compare": "api.fit",
    "to_stan": "api.exporting",
}


def __getattr__(name: str) -> Any:
    if name == "dist":
        return import_module("suffice.dist")
    if name in _HOMES:
        return getattr(import_module(f"suffice.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'suffice' has no attribute {name!r}")


def __dir__() -> list[str]:
    return ["DataError", "ModelError", "SufficeError", "SufficeWarning", "dist", *_HOMES]
