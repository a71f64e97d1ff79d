"""A known matrix times a vector, in a kernel.

A wide model's gradient waits on the bytes of its matrices. So the zeros at either end of a panel
of rows are passed over, which halves a triangle, and single precision serves where it is exact.
"""

from functools import cache, partial, reduce
from itertools import pairwise

import numpy as np

from suffice.compile import jit
from suffice.compile.instructions import Function, Lanes
from suffice.expr.arrays import Array

PANEL = 16  # Rows, which lie side by side in memory.
_SUMS = 64  # Doubles that a product keeps in registers.
_LARGE = 2**13  # Entries. Fewer stay in the cache.


@cache
def _module(depth: int, stored: str) -> str:
    """At one point, a vector is a panel's rows. At several, a few rows have a vector each."""
    function = Function()
    rows = PANEL if depth == 1 else min(_SUMS // depth, PANEL // 2)  # At one time.
    lanes, along = Lanes(function, PANEL if depth == 1 else depth), Lanes(function, depth)
    emit, write = function.emit, function.lines.append
    sums = [f"%sum{k}" for k in range(1 if depth == 1 else rows)]

    def at(type_: str, base: str, index: str | int) -> str:
        return emit(f"getelementptr {type_}, ptr {base}, i64 {index}")

    def load(type_: str, base: str, index: str | int) -> str:
        return emit(f"load {type_}, ptr {at(type_, base, index)}, align 1")

    def entries(type_: str, base: str, k: int) -> str:
        real = lanes.real if depth == 1 else "double"
        value = load(kind := real.replace("double", type_), base, k)
        value = value if kind == real else emit(f"fpext {kind} {value} to {real}")
        return value if depth == 1 else lanes.splat(value)

    write("entry:")
    panels, added, spans = (load("ptr", "%matrix", k) for k in range(3))
    count, columns = (load("i64", "%matrix", k) for k in (3, 4))
    write("br label %rows\nrows:\n%row = phi i64 [0, %entry], [%next.row, %close]")
    panel, within = (emit(f"{op} i64 %row, {PANEL}") for op in ("udiv", "urem"))
    first, stop = (load("i64", at("[2 x i64]", spans, panel), k) for k in range(2))
    skipped = emit(f"add i64 {emit(f'mul i64 {panel}, {columns}')}, {first}")
    start = at(stored, at(f"[{PANEL} x {stored}]", panels, skipped), within)
    initial = [entries("double", at("double", added, "%row"), k) for k in range(len(sums))]
    write(f"br label %column\ncolumn:\n%j = phi i64 [{first}, %rows], [%next.j, %step]")
    write(f"%at = phi ptr [{start}, %rows], [%next.at, %step]")
    turns = ["", ".other"] if depth == 1 else [""]  # A lone sum would wait on itself.
    for own in sums:
        for name, last in pairwise([*turns, ".next"]):
            write(f"{own}{name} = phi {lanes.real} [zeroinitializer, %rows], [{own}{last}, %step]")
    write(f"%more = icmp slt i64 %j, {stop}\nbr i1 %more, label %step, label %close\nstep:")
    write(f"call void @llvm.prefetch.p0(ptr {at('i8', '%at', 2048)}, i32 0, i32 3, i32 1)")
    x = load(along.real, "%x", "%j")
    for k, own in enumerate(sums):
        term = lanes.arithmetic(
            "mul", entries(stored, "%at", k), lanes.splat(x) if depth == 1 else x
        )
        write(f"{own}.next = fadd contract {lanes.real} {own}, {term}")
    write(f"%next.at = getelementptr {stored}, ptr %at, i64 {PANEL}\n%next.j = add i64 %j, 1")
    write("br label %column\nclose:")
    for k, (own, more) in enumerate(zip(sums, initial, strict=True)):
        to = at(along.real, at(along.real, "%out", "%row"), k)
        total = reduce(partial(lanes.arithmetic, "add"), (own + turn for turn in turns), more)
        write(f"store {lanes.real} {total}, ptr {to}, align 8")
    write(f"%next.row = add i64 %row, {rows}\n%again = icmp sle i64 %next.row, {count}")
    write("br i1 %again, label %rows, label %done\ndone:\nret void\n}")
    head = "define void @product(ptr %out, ptr %matrix, ptr %x) {"
    return "\n".join(["declare void @llvm.prefetch.p0(ptr, i32, i32, i32)", head, *function.lines])


class Panels:
    """`words` describe the matrix, and the last is a C function (out, words, x)."""

    def __init__(
        self, matrix: Array, processor: jit.Processor, depth: int, added: Array | None = None
    ) -> None:
        rows, columns = matrix.shape
        whole, is_large = rows // PANEL, min(rows, columns) ** 2 > _LARGE
        is_single = is_large and all(is_exact(x, np.float32) for x in (matrix[:8], matrix))
        panels = np.empty((whole + 1, columns, PANEL), np.float32 if is_single else float)
        panels[:whole] = matrix[: whole * PANEL].reshape(whole, PANEL, columns).mT
        panels[whole] = 0
        panels[whole, :, : rows % PANEL] = matrix[whole * PANEL :].T
        spans = np.tile(np.array([0, columns], np.int64), (whole + 1, 1))
        if is_large:
            used = (panels != 0).reshape(whole + 1, -1)
            spans[:, 0] = used.argmax(axis=1) // PANEL
            spans[:, 1] -= used[:, ::-1].argmax(axis=1) // PANEL
            spans[~used.any(axis=1)] = 0
        shift = np.zeros(PANEL * (whole + 1))
        shift[:rows] = 0 if added is None else added
        self._arrays, self.size = (panels, shift, spans), panels.size
        product = jit.lasting(
            _module(depth, "float" if is_single else "double"), "product", processor
        )
        self.words = np.array(
            [*(x.ctypes.data for x in self._arrays), rows, columns, product], np.int64
        )


def is_exact(values: Array, kind: type) -> bool:
    """Whether they keep their values in that type."""
    with np.errstate(all="ignore"):
        return np.array_equal(values.astype(kind), values)
