"""Turn LLVM text into machine code for this processor."""

import ctypes
import re
from dataclasses import dataclass
from functools import cache, lru_cache
from threading import Lock
from typing import Any

import llvmlite.binding as llvm

compiling = Lock()  # Threads that want one kernel would each miss the caches, and compile it.

_POINTER = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


@dataclass(frozen=True, slots=True)
class Processor:
    triple: str
    name: str
    features: str

    @property
    def width(self) -> int:
        """Doubles in a vector. Two registers' worth hides the latency of exp and log."""
        return 8 if "+avx" in self.features else 4

    @property
    def depth(self) -> int:
        """The points that a kernel takes at one time, where it has many."""
        return 16 if "+avx512f" in self.features else self.width

    def machine(self) -> Any:
        target = llvm.Target.from_triple(self.triple)
        return target.create_target_machine(self.name, self.features, opt=1, jit=True)


@cache
def host() -> Processor:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    features = llvm.get_host_cpu_features().flatten()
    return Processor(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)


@cache
def scipy_symbol(function: str) -> str:
    """The name by which LLVM finds the C function, on doubles, in SciPy's Cython interface."""
    from scipy import LowLevelCallable
    from scipy.special import cython_special

    for name, capsule in cython_special.__pyx_capi__.items():
        if re.fullmatch(rf"(__pyx_fuse_\d+)?{function}", name):
            signature = LowLevelCallable(capsule).signature
            if re.fullmatch(r"double \((double, )+int \w+\)", signature):
                llvm.add_symbol(f"scipy_{function}", _POINTER(capsule, signature.encode()))
                return f"scipy_{function}"
    raise ImportError(f"SciPy has no {function} for doubles in scipy.special.cython_special")


@lru_cache(maxsize=48)
def load(text: str, processor: Processor) -> Any:
    """An engine that holds the code, which lasts for as long as the engine is referred to.

    The text is already vectorised and shares its work, so LLVM's optimiser is not run.
    """
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(text), processor.machine())
    engine.finalize_object()
    return engine


@cache
def _kept(text: str, processor: Processor) -> Any:
    return load(text, processor)


@cache
def lasting(text: str, name: str, processor: Processor) -> int:
    """The address of a function that kernels share, which lasts as long as the process."""
    with compiling:
        return int(_kept(text, processor).get_function_address(name))
