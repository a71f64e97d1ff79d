"""Native routines that every kernel shares, so that they are compiled only once."""

from functools import cache
from typing import Any

from suffice.compile import jit
from suffice.compile.instructions import Function, Lanes

PANEL = 16  # Matrices are stored in panels of this many rows, each ending in a column to add.
_SUMS = 64  # Doubles that a product keeps in registers.

_ROUTINES = """
declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)

define void @fold(ptr %sums, i64 %stride, i64 %length) {
entry:
  br label %head
head:
  %i = phi i64 [%stride, %entry], [%next.i, %step]
  %j = phi i64 [0, %entry], [%wrapped, %step]
  %more = icmp slt i64 %i, %length
  br i1 %more, label %step, label %done
step:
  %from = getelementptr double, ptr %sums, i64 %i
  %to = getelementptr double, ptr %sums, i64 %j
  %a = load <4 x double>, ptr %from, align 8
  %b = load <4 x double>, ptr %to, align 8
  %sum = fadd <4 x double> %a, %b
  store <4 x double> %sum, ptr %to, align 8
  %next.i = add i64 %i, 4
  %next.j = add i64 %j, 4
  %inside = icmp slt i64 %next.j, %stride
  %wrapped = select i1 %inside, i64 %next.j, i64 0
  br label %head
done:
  ret void
}

define i64 @copy_draw(i64 %dim, i64 %length, ptr %x, ptr %out, ptr %table) {
  %bytes = shl i64 %dim, 3
  call void @llvm.memcpy.p0.p0.i64(ptr %out, ptr %x, i64 %bytes, i1 false)
  ret i64 0
}

define i64 @each_row(ptr %kernel, i64 %rows, i64 %dim, i64 %written, ptr %x, ptr %out, ptr %values, i64 %depth, ptr %table) {
entry:
  br label %row
row:
  %i = phi i64 [0, %entry], [%next.i, %row]
  %from = phi ptr [%x, %entry], [%next.from, %row]
  %to = phi ptr [%out, %entry], [%next.to, %row]
  %place = mul i64 %i, %depth
  %value = getelementptr double, ptr %values, i64 %place
  %code = call i64 %kernel(i64 %dim, ptr %from, ptr %to, ptr %value, ptr %table)
  %next.from = getelementptr double, ptr %from, i64 %dim
  %next.to = getelementptr double, ptr %to, i64 %written
  %next.i = add i64 %i, 1
  %sound = icmp sge i64 %code, 0
  %inside = icmp slt i64 %next.i, %rows
  %more = and i1 %sound, %inside
  br i1 %more, label %row, label %done
done:
  ret i64 %code
}
"""  # noqa: E501


def _product(depth: int) -> str:
    """At one point, a vector is a panel's rows. At several, a few rows have a vector each."""
    function = Function()
    rows = PANEL if depth == 1 else min(_SUMS // depth, PANEL // 2)  # At one time.
    lanes, emit = Lanes(function, PANEL if depth == 1 else depth), function.emit
    element, write = Lanes(function, depth).real, function.lines.append
    sums = [f"%sum{k}" for k in range(1 if depth == 1 else rows)]

    write("entry:\nbr label %rows\nrows:\n%row = phi i64 [0, %entry], [%next.row, %close]")
    within = emit(f"urem i64 %row, {PANEL}")
    panel = emit(f"mul i64 {emit(f'sub i64 %row, {within}')}, {emit('add i64 %columns, 1')}")
    start = emit(f"getelementptr double, ptr %matrix, i64 {emit(f'add i64 {panel}, {within}')}")
    write("br label %column\ncolumn:\n%j = phi i64 [0, %rows], [%next.j, %step]")
    write(f"%at = phi ptr [{start}, %rows], [%next.at, %step]")
    for own in sums:
        write(f"{own} = phi {lanes.real} [zeroinitializer, %rows], [{own}.next, %step]")
    write("%more = icmp slt i64 %j, %columns\nbr i1 %more, label %step, label %close\nstep:")

    def entries(k: int) -> str:
        if depth == 1:
            return emit(f"load {lanes.real}, ptr %at, align 8")
        return lanes.splat(
            emit(f"load double, ptr {emit(f'getelementptr double, ptr %at, i64 {k}')}")
        )

    x = emit(f"load {element}, ptr {emit(f'getelementptr {element}, ptr %x, i64 %j')}, align 8")
    for k, own in enumerate(sums):
        term = lanes.arithmetic("mul", entries(k), lanes.splat(x) if depth == 1 else x)
        write(f"{own}.next = fadd contract {lanes.real} {own}, {term}")
    write(f"%next.at = getelementptr double, ptr %at, i64 {PANEL}\n%next.j = add i64 %j, 1")
    write("br label %column\nclose:")
    for k, own in enumerate(sums):
        to = emit(f"getelementptr {element}, ptr %out, i64 {emit(f'add i64 %row, {k}')}")
        write(f"store {lanes.real} {lanes.arithmetic('add', own, entries(k))}, ptr {to}, align 8")
    write(f"%next.row = add i64 %row, {rows}\n%again = icmp sle i64 %next.row, %count")
    write("br i1 %again, label %rows, label %done\ndone:\nret void\n}")
    head = "define void @product(ptr %out, ptr %matrix, ptr %x, i64 %count, i64 %columns) {"
    return "\n".join([head, *function.lines])


@cache
def _engine(text: str, processor: jit.Processor) -> Any:
    return jit.load(text, processor)


@cache
def support_address(name: str, processor: jit.Processor, depth: int = 1) -> int:
    """Of a C function, which lasts as long as the process."""
    text = _product(depth) if name == "product" else _ROUTINES
    with jit.compiling:
        return int(_engine(text, processor).get_function_address(name))
