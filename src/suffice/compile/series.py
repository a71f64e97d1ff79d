"""A native function that sums a series for a whole plate of arguments.

It packs the rows that need a sum into full vectors, so the others cost only a comparison.
"""

import ctypes
from collections.abc import Sequence
from functools import cache

import numpy as np

from suffice.compile import jit
from suffice.compile.instructions import PRIMITIVES, Function, Lanes
from suffice.expr.arrays import Array
from suffice.expr.nodes import Call, Const, Expr, walk
from suffice.expr.rewrites import expand
from suffice.expr.series import Order, Series
from suffice.expr.summation import summation

# It leaves in %chosen the next %count rows whose first argument is positive.
_CHOOSING = """
  br label %next
next:
  %from = phi i64 [0, %entry], [%row, %close]
  br label %look
look:
  %row = phi i64 [%from, %next], [%row.next, %take]
  %count = phi i64 [0, %next], [%count.next, %take]
  %inside = icmp slt i64 %row, %size
  %room = icmp slt i64 %count, {width}
  %looking = and i1 %inside, %room
  br i1 %looking, label %take, label %chose
take:
  %at = getelementptr double, ptr %in0, i64 %row
  %first = load double, ptr %at
  %needed = fcmp ogt double %first, 0.0
  %slot = getelementptr i64, ptr %chosen, i64 %count
  store i64 %row, ptr %slot
  %added = zext i1 %needed to i64
  %count.next = add i64 %count, %added
  %row.next = add i64 %row, 1
  br label %look
chose:
  %any = icmp sgt i64 %count, 0
  br i1 %any, label %open, label %done
done:
  ret void
open:"""


def _computed(lanes: Lanes, roots: Sequence[Expr], known: dict[Expr, str]) -> list[str]:
    """What is worked out on the way is added to `known`."""
    for node in walk(roots, known.__contains__):
        if isinstance(node, Const):
            known[node] = lanes.constant(node.value)
        elif isinstance(node, Call) and node not in known:
            known[node] = lanes.apply(node.op, [known[arg] for arg in node.args])
    return [known[root] for root in roots]


@cache
def _module(series: Series, orders: tuple[Order, ...], width: int) -> str:
    loop, function = summation(series, orders), Function()
    start, following, results = (
        expand(own, lambda node: node.op not in PRIMITIVES)
        for own in (loop.start, loop.following, loop.results)
    )
    lanes, emit, write = Lanes(function, width), function.emit, function.lines.append
    outs, ins = [f"%out{k}" for k in range(len(orders))], [f"%in{k}" for k in range(series.arity)]
    write(f"entry:\n%chosen = alloca i64, i64 {width}\n%bytes = shl i64 %size, 3")
    for out in outs:
        write(f"call void @llvm.memset.p0.i64(ptr {out}, i8 0, i64 %bytes, i1 false)")
    write(_CHOOSING.format(width=width))
    rows = []
    for lane in range(width):  # A lane with no row of its own repeats the first.
        slot = emit(f"select i1 {emit(f'icmp sgt i64 %count, {lane}')}, i64 {lane}, i64 0")
        rows.append(emit(f"load i64, ptr {emit(f'getelementptr i64, ptr %chosen, i64 {slot}')}"))

    def places(base: str) -> list[str]:
        return [emit(f"getelementptr double, ptr {base}, i64 {row}") for row in rows]

    known: dict[Expr, str] = {
        argument: lanes.join([emit(f"load double, ptr {place}") for place in places(base)])
        for argument, base in zip(loop.arguments, ins, strict=True)
    }
    initial, moving = _computed(lanes, start, known), set[Expr](loop.state)
    for node in walk(following):
        if moving.intersection(node.args):
            moving.add(node)
    _computed(lanes, [node for node in walk(following) if node not in moving], known)
    write("br label %term\nterm:")
    for k, (element, value) in enumerate(zip(loop.state, initial, strict=True)):
        known[element] = emit(f"phi {lanes.real} [{value}, %open], [%state{k}, %term]")
    going = lanes.compare("une", known[loop.state[0]], 0.0)
    for k, value in enumerate(_computed(lanes, following, known)):
        before = known[loop.state[k]]
        write(
            f"%state{k} = select {lanes.bit} {going}, {lanes.real} {value}, {lanes.real} {before}"
        )
    bits = emit(f"bitcast {lanes.bit} {lanes.compare('une', '%state0', 0.0)} to i{width}")
    write(f"br i1 {emit(f'icmp ne i{width} {bits}, 0')}, label %term, label %close\nclose:")
    final: dict[Expr, str] = {element: f"%state{k}" for k, element in enumerate(loop.state)}
    for out, result in zip(outs, _computed(lanes, results, final), strict=True):
        for place, value in zip(places(out), lanes.split(result), strict=True):
            write(f"store double {value}, ptr {place}")
    pointers = ", ".join(f"ptr {name}" for name in (*outs, *ins))
    head = f"define void @series(i64 %size, {pointers}) nounwind {{"
    memset = "declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)"
    return "\n".join([memset, *function.declarations, head, *function.lines, "br label %next\n}"])


def series_address(series: Series, orders: tuple[Order, ...], processor: jit.Processor) -> int:
    """Of a C function (size, *results, *arguments), which lasts as long as the process."""
    return jit.lasting(_module(series, orders, processor.width), "series", processor)


def summed_natively(series: Series, order: Order, args: list[Array]) -> Array:
    shape = np.broadcast_shapes(*(x.shape for x in args))
    arrays = [
        np.empty(shape),
        *(np.ascontiguousarray(np.broadcast_to(x, shape), float) for x in args),
    ]
    signature = ctypes.CFUNCTYPE(None, ctypes.c_int64, *[ctypes.c_void_p] * len(arrays))
    function = signature(series_address(series, (order,), jit.host()))
    function(arrays[0].size, *(x.ctypes.data for x in arrays))
    return arrays[0]
