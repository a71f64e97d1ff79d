"""Refuse what cannot fit in memory before the system has to, and give back what is not used."""

import ctypes
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import psutil
import pyarrow as pa

from suffice.errors import ModelError

_SURELY_FITS, _LARGEST_REUSED = 2**28, 2**25  # Bytes.
_TRIM_THRESHOLD, _TOP_PAD, _MMAP_THRESHOLD = -1, -2, -3  # As malloc.h numbers them.
MANY_ROWS = 2_000_000  # From here, memory is worth giving back.


def require_memory(numbers: float, what: str, way_out: str) -> None:
    if (needed := 8 * numbers) > _SURELY_FITS and needed > (
        free := psutil.virtual_memory().available
    ):
        raise ModelError(
            f"{what} would need {needed / 1e9:,.1f} GB of memory, "
            f"and {free / 1e9:,.1f} GB is free. {way_out}"
        )


@cache
def _from_glibc(name: str) -> Any:
    return getattr(ctypes.CDLL(None), name, None) if sys.platform == "linux" else None


def release_unused() -> None:
    """Allocators keep what a large result took, and NumPy cannot have it."""
    pa.default_memory_pool().release_unused()
    if trim := _from_glibc("malloc_trim"):
        trim(0)


@contextmanager
def reusing_memory() -> Iterator[None]:
    """Each pass frees arrays that the next needs again, and fresh pages cost as much as filling
    them. Afterwards glibc is left with the limits that it reaches by itself under NumPy."""
    if not (configure := _from_glibc("mallopt")):
        yield
        return
    configure(_MMAP_THRESHOLD, _LARGEST_REUSED)
    configure(_TRIM_THRESHOLD, 2 * _LARGEST_REUSED)
    configure(_TOP_PAD, 2 * _LARGEST_REUSED)
    try:
        yield
    finally:
        configure(_TOP_PAD, 2**17)
