"""Work on all the cores. NumPy, SciPy's sparse products and the kernel let go of the GIL."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache
from itertools import chain, islice
from typing import Any

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

_MANY_PRODUCTS, _ROWS = 10**8, 256


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _thread_pools() -> Any:
    return ThreadpoolController()


def one_thread() -> AbstractContextManager[Any]:
    """The last bits of a factorisation depend on the number of threads, and so would the draws."""
    limited: AbstractContextManager[Any] = _thread_pools().limit(limits=1, user_api="blas")
    return limited


def in_parallel[T, R](function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """In order, and a few at a time."""

    def quietly(item: T) -> R:
        with np.errstate(all="ignore"):
            return function(item)

    threads, items = min(cores(), 16), iter(items)
    if len(first := list(islice(items, 2))) < 2:
        yield from map(quietly, first)
        return
    pending: deque[Future[R]] = deque()
    with one_thread(), ThreadPoolExecutor(threads) as pool:
        for item in chain(first, items):
            pending.append(pool.submit(quietly, item))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def product(a: NDArray[Any], b: NDArray[Any]) -> NDArray[Any]:
    """a @ b, with the same bits on any number of cores."""
    if a.size * b.shape[1] < _MANY_PRODUCTS:
        return np.asarray(a @ b)
    found = np.empty((len(a), b.shape[1]))
    runs = (slice(start, start + _ROWS) for start in range(0, len(a), _ROWS))
    list(in_parallel(lambda rows: np.matmul(a[rows], b, out=found[rows]), runs))
    return found
