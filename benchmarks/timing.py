"""Ways to take a time on a noisy machine."""

import ctypes
import os
import re
import statistics
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

CORES = len(os.sched_getaffinity(0))


def timed[T](work: Callable[..., T], *arguments: Any, **options: Any) -> tuple[float, T]:
    start = time.perf_counter()
    result = work(*arguments, **options)
    return time.perf_counter() - start, result


def medians(works: Sequence[Callable[[], object]], repeats: int) -> list[float]:
    """Seconds for each, taken in turns after a round to warm up."""
    rounds = [[timed(work)[0] for work in works] for _ in range(repeats + 1)]
    return [statistics.median(own) for own in zip(*rounds[1:], strict=True)]


def afresh[T](work: Callable[..., T], *arguments: Any) -> T:
    """In a process of its own, so that its peak memory and its caches are its own."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


def peak_megabytes() -> float:
    """Of this process, on Linux. getrusage would count the peak of its parent too."""
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1e3


def forget_kernels() -> None:
    """So that the next fit compiles, as a first one does."""
    from suffice.compile import emission, jit

    jit.load.cache_clear()
    emission.emit.cache_clear()


_LOOP = """
define void @repeat(ptr %density, i64 %count, i64 %dim, ptr %x, ptr %gradient, ptr %table) {
entry:
  %value = alloca double
  br label %loop
loop:
  %i = phi i64 [1, %entry], [%next, %loop]
  call i64 %density(i64 %dim, ptr %x, ptr %gradient, ptr %value, ptr %table)
  %next = add i64 %i, 1
  %more = icmp slt i64 %i, %count
  br i1 %more, label %loop, label %done
done:
  ret void
}
"""


def natively(kernel: Any, count: int) -> Callable[[], object]:
    """So many gradients with no Python between them, which is how the sampler calls a kernel."""
    import numpy as np

    from suffice.compile import jit

    engine, (x, gradient) = jit.load(_LOOP, jit.host()), np.full((2, kernel.dim), 0.1)
    signature = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 6)
    return lambda: signature(engine.get_function_address("repeat"))(
        kernel.address,
        count,
        kernel.dim,
        *(array.ctypes.data for array in (x, gradient, kernel.table)),
    )
