"""The LLVM module for a log density and its gradient.

No size, address or user's name appears in it. All of those arrive in a table of 64-bit words,
described by `slots`, so one kernel serves any data.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce

from suffice.compile.instructions import PRIMITIVES, Function, Lanes
from suffice.compile.runs import Runs
from suffice.compile.schedule import Loop, elementwise, inline, schedule
from suffice.expr.derivatives import differentiable, gradient
from suffice.expr.nodes import Call, Const, Dot, Expr, Gather, Param, Scatter, Stack, Sum
from suffice.expr.operations import OPERATIONS
from suffice.expr.rewrites import expand

type Slot = tuple[str, Expr | str | tuple[str, ...] | None]

PANEL = 16  # Matrices are stored in panels of this many rows, each ending in a column to add.
# LLVM's careful instruction selection is quadratic in the length of straight code. With more
# scalars than this, the time of a call is in its matrix products anyway.
_MANY_SCALARS = 1_200

_SUPPORT = f"""
declare ptr @malloc(i64)
declare void @free(ptr)
declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)
declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)
declare <{PANEL} x double> @llvm.fmuladd.v{PANEL}f64(<{PANEL} x double>, <{PANEL} x double>, <{PANEL} x double>)

define internal void @product(ptr %out, ptr %matrix, ptr %vector, i64 %rows, i64 %columns) noinline {{
entry:
  br label %panel
panel:
  %row = phi i64 [0, %entry], [%next.row, %close]
  %start = phi ptr [%matrix, %entry], [%next.at, %close]
  br label %column
column:
  %j = phi i64 [0, %panel], [%next.j, %step]
  %at = phi ptr [%start, %panel], [%next.at, %step]
  %sum = phi <{PANEL} x double> [zeroinitializer, %panel], [%next.sum, %step]
  %entries = load <{PANEL} x double>, ptr %at, align 8
  %next.at = getelementptr double, ptr %at, i64 {PANEL}
  %more = icmp slt i64 %j, %columns
  br i1 %more, label %step, label %close
step:
  %from = getelementptr double, ptr %vector, i64 %j
  %x = load double, ptr %from
  %one = insertelement <{PANEL} x double> poison, double %x, i32 0
  %all = shufflevector <{PANEL} x double> %one, <{PANEL} x double> poison, <{PANEL} x i32> zeroinitializer
  %next.sum = call <{PANEL} x double> @llvm.fmuladd.v{PANEL}f64(<{PANEL} x double> %entries, <{PANEL} x double> %all, <{PANEL} x double> %sum)
  %next.j = add i64 %j, 1
  br label %column
close:
  %total = fadd <{PANEL} x double> %sum, %entries
  %to = getelementptr double, ptr %out, i64 %row
  store <{PANEL} x double> %total, ptr %to, align 8
  %next.row = add i64 %row, {PANEL}
  %again = icmp sle i64 %next.row, %rows
  br i1 %again, label %panel, label %done
done:
  ret void
}}

define internal void @fold(ptr %sums, i64 %stride, i64 %length) noinline {{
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
}}

define i64 @copy_draw(i64 %dim, i64 %length, ptr %x, ptr %out, ptr %table) {{
  %bytes = shl i64 %dim, 3
  call void @llvm.memcpy.p0.p0.i64(ptr %out, ptr %x, i64 %bytes, i1 false)
  ret i64 0
}}
"""  # noqa: E501
_OUT_OF_MEMORY, _NOT_FINITE = -1, 4  # To nutpie, a negative code is fatal and a positive one not.


@dataclass(frozen=True, slots=True)
class Module:
    text: str
    slots: tuple[Slot, ...]


def _together(batches: Sequence[Expr]) -> dict[Expr, list[Expr]]:
    """By the first of them, those that one call gives: a series and its derivatives."""
    alike: dict[object, list[Expr]] = {}
    for node in batches:
        series = isinstance(node, Call) and OPERATIONS[node.op].series
        alike.setdefault((series, node.args) if series else node, []).append(node)
    ordered = (sorted(own, key=lambda node: getattr(node, "op", "")) for own in alike.values())
    return {own[0]: own for own in ordered}


class _Emitter:
    def __init__(self, widths: Mapping[str | None, int], targets: Sequence[Param | None]) -> None:
        self.widths, self.targets = widths, targets
        self.function = Function()
        self.scalar = Lanes(self.function, 1)
        self.slots: dict[Slot, int] = {}
        self.scalars: dict[Expr, str] = {}
        self.block = "begin"

    def write(self, line: str) -> None:
        self.function.lines.append(line)

    def word(
        self, kind: str, subject: Expr | str | tuple[str, ...] | None = None, type_: str = "i64"
    ) -> str:
        index = self.slots.setdefault((kind, subject), len(self.slots))
        at = self.function.emit(f"getelementptr i64, ptr %table, i64 {index}")
        return self.function.emit(f"load {type_}, ptr {at}")

    def at(self, base: str, index: str, type_: str = "double") -> str:
        return self.function.emit(f"getelementptr {type_}, ptr {base}, i64 {index}")

    def scratch(self, kind: str, subject: Expr | None = None) -> str:
        return self.at("%scratch", self.word(kind, subject))

    def memory(self, node: Expr) -> str:
        """Where a value lies that is not being computed just now."""
        if not node.varies:
            return self.word("data", node, "ptr")
        return self.scratch("parameter" if isinstance(node, Param) else "buffer", node)

    def load(self, type_: str, pointer: str) -> str:
        return self.function.emit(
            f"load {type_}, ptr {pointer}, align {4 if type_ == 'i32' else 8}"
        )

    def store(self, type_: str, value: str, pointer: str) -> None:
        self.write(f"store {type_} {value}, ptr {pointer}, align 8")

    def move(self, to: str, source: str | None, doubles: str) -> None:
        """Copy, or with no source, clear."""
        length = self.function.emit(f"shl i64 {doubles}, 3")
        call = (
            f"memcpy.p0.p0.i64(ptr {to}, ptr {source}"
            if source
            else f"memset.p0.i64(ptr {to}, i8 0"
        )
        self.write(f"call void @llvm.{call}, i64 {length}, i1 false)")

    def seal(self, buffer: str, plate: str | None) -> None:
        """The position past a plate's end reads 0."""
        self.store("double", "0.0", self.at(buffer, self.word("size", plate)))

    def product(self, out: str, matrix: str, vector: str, rows: str, columns: str) -> None:
        self.write(
            f"call void @product(ptr {out}, ptr {matrix}, ptr {vector}, i64 {rows}, i64 {columns})"
        )

    def places(self, base: str, indices: str, start: str, width: int) -> list[str]:
        first, places = self.at(indices, start, "i32"), []
        for lane in range(width):
            index = self.load("i32", self.at(first, str(lane), "i32"))
            places.append(self.at(base, self.function.emit(f"zext i32 {index} to i64")))
        return places

    def run_at(self, base: str, indices: str, start: str, width: int) -> tuple[str, str]:
        """Where the first lane's run lies, and which of the lanes are no fillers."""
        emit, first = self.function.emit, self.at(indices, start, "i32")
        kind = f"<{width} x i32>"
        run = emit(f"and i32 {self.load('i32', first)}, {2**31 - 1}")
        real = emit(
            f"icmp sge {kind} {emit(f'load {kind}, ptr {first}, align 4')}, zeroinitializer"
        )
        return self.at(base, emit(f"zext i32 {run} to i64")), real

    def compute_scalar(self, node: Expr) -> str:
        match node:
            case Const(value):
                return self.scalar.constant(value)
            case Call(op) if inline(node):
                return self.scalar.apply(op, [self.scalars[arg] for arg in node.args])
            case Gather(source) if node.varies:
                (place,) = self.places(self.memory(source), self.word("index", node, "ptr"), "0", 1)
                return self.load("double", place)
        return self.load("double", self.memory(node))

    def run(self, loop: Loop, outputs: Sequence[Expr], computed: set[Expr]) -> None:
        for node in loop.order:
            if node.plate is None and node not in self.scalars:
                self.scalars[node] = self.compute_scalar(node)
        scatters = {r: self.memory(r) for r in loop.reductions if isinstance(r, Scatter)}
        for scatter, buffer in scatters.items():
            self.move(buffer, None, self.word("length", scatter))
        writes = [(node, self.memory(node)) for node in loop.stores]
        writes += [(outputs[i], self.destination(i)) for i in loop.outputs]
        batches = _together(loop.batches)
        inputs = {node: self.inputs(node) for node in batches}
        writes += [
            pair for node, own in inputs.items() for pair in zip(node.args, own, strict=True)
        ]
        self.iterate(loop, writes, scatters, computed)
        for _, buffer in writes if loop.plate else ():
            self.seal(buffer, loop.plate)
        for scatter, buffer in scatters.items():
            stride, length = self.word("stride", scatter), self.word("length", scatter)
            self.write(f"call void @fold(ptr {buffer}, i64 {stride}, i64 {length})")
            self.seal(buffer, scatter.into)
        for node, buffers in inputs.items():
            out, rows = self.memory(node), self.word("size", node.plate)
            if isinstance(node, Dot):
                matrix = self.word("matrix", node, "ptr")
                self.product(out, matrix, buffers[0], rows, self.word("size", node.over))
            elif isinstance(node, Call):
                ops = tuple(own.op for own in batches[node] if isinstance(own, Call))
                slot: Slot = ("series", ops) if OPERATIONS[node.op].series else ("callback", node)
                outs = map(self.memory, batches[node])
                pointers = ", ".join(f"ptr {pointer}" for pointer in (*outs, *buffers))
                self.write(f"call void {self.word(*slot, 'ptr')}(i64 {rows}, {pointers})")
            for own in batches[node]:
                self.seal(self.memory(own), node.plate)

    def inputs(self, node: Expr) -> list[str]:
        """Where the arguments of work that follows a loop are written."""
        places = range(len(node.args))
        if isinstance(node, Stack):
            whole = self.memory(node)
            return [self.at(whole, str(k)) for k in places]
        return [self.scratch(f"input {k}", node) for k in places]

    def destination(self, output: int) -> str:
        target = self.targets[output]
        return "%logp" if target is None else self.scratch("gradient", target)

    def iterate(
        self,
        loop: Loop,
        writes: list[tuple[Expr, str]],
        scatters: dict[Scatter, str],
        computed: set[Expr],
    ) -> None:
        width, name = self.widths[loop.plate], self.function.name
        lanes = Lanes(self.function, width)
        sums = [r for r in loop.reductions if isinstance(r, Sum)]
        values = {
            node: lanes.constant(node.value)
            if isinstance(node, Const)
            else lanes.splat(self.scalars[node])
            for node in loop.order
            if node.plate is None
        }
        fresh = {n for n in loop.order if elementwise(n) and n.plate and n not in computed}
        computed.update(fresh)
        bases = {n: self.memory(n) for n in loop.order if n.plate and n not in fresh}
        gathers = [n for n in loop.order if n in fresh and isinstance(n, Gather)]
        bases |= {gather: self.memory(gather.value) for gather in gathers}
        indices = {node: self.word("index", node, "ptr") for node in (*gathers, *scatters)}
        size = self.word("size", loop.plate)
        left = lanes.splat(self.function.emit(f"sitofp i64 {size} to double"))
        left = lanes.arithmetic(
            "sub", left, lanes.join([self.scalar.constant(i) for i in range(width)])
        )

        label, i, remaining = name()[1:], name(), name()
        totals = [name() for _ in sums]
        self.write(f"br label %{label}\n{label}:")
        self.write(f"{i} = phi i64 [0, %{self.block}], [{i}.next, %{label}]")
        for carried, start in [
            (remaining, left),
            *((total, "zeroinitializer") for total in totals),
        ]:
            self.write(
                f"{carried} = phi {lanes.real} [{start}, %{self.block}], [{carried}.next, %{label}]"
            )
        for node in loop.order:
            if isinstance(node, Call) and node in fresh:
                values[node] = lanes.apply(node.op, [values[arg] for arg in node.args])
            elif isinstance(node, Gather) and node in fresh and isinstance(node.index, Runs):
                place, real = self.run_at(bases[node], indices[node], i, width)
                values[node] = lanes.select(real, self.load(lanes.real, place), 0.0)
            elif node in fresh:
                places = self.places(bases[node], indices[node], i, width)
                values[node] = lanes.join([self.load("double", place) for place in places])
            elif node.plate:
                values[node] = self.load(lanes.real, self.at(bases[node], i))

        def masked(node: Expr) -> str:  # The last vector may run past the plate's end.
            if width == 1:
                return values[node]
            return lanes.select(lanes.compare("ogt", remaining, 0.0), values[node], 0.0)

        for node, buffer in writes:
            self.store(lanes.real, masked(node), self.at(buffer, i))
        for scatter, buffer in scatters.items():
            if isinstance(scatter.index, Runs):
                place, real = self.run_at(buffer, indices[scatter], i, width)
                added = lanes.select(real, values[scatter.value], 0.0)
                total = self.function.emit(
                    f"fadd {lanes.real} {self.load(lanes.real, place)}, {added}"
                )
                self.store(lanes.real, total, place)
                continue
            places = self.places(buffer, indices[scatter], i, width)
            for place, value in zip(places, lanes.split(values[scatter.value]), strict=True):
                total = self.function.emit(f"fadd double {self.load('double', place)}, {value}")
                self.store("double", total, place)
        for reduction, total in zip(sums, totals, strict=True):
            self.write(f"{total}.next = fadd {lanes.real} {total}, {masked(reduction.value)}")
        self.write(f"{remaining}.next = fsub {lanes.real} {remaining}, {lanes.constant(width)}")
        self.write(f"{i}.next = add i64 {i}, {width}")
        more = self.function.emit(f"icmp slt i64 {i}.next, {size}")
        self.block = f"{label}.end"
        self.write(f"br i1 {more}, label %{label}, label %{self.block}\n{self.block}:")
        for reduction, total in zip(sums, totals, strict=True):
            parts = lanes.split(f"{total}.next")
            self.scalars[reduction] = reduce(
                lambda a, b: self.scalar.arithmetic("add", a, b), parts
            )


def emit(
    density: Expr,
    dense: Sequence[Param],
    others: Sequence[Param],
    widths: Mapping[str | None, int],
    results: Mapping[Param, Expr] | None = None,
) -> Module:
    """@density takes the whitened `dense` parameters, then the `others` as they are.

    Given `results`, each at a place of its own, it writes those in place of the gradient.
    """
    (density,) = differentiable([density])
    if results is None:
        params = [*dense, *others]
        results = dict(zip(params, gradient(density, params), strict=True))
    params = list(results)
    outputs = expand([density, *results.values()], lambda n: n.varies and n.op not in PRIMITIVES)
    out = _Emitter(widths, [None, *params])
    # Chains share the table and have small stacks, so each call takes its scratch from the heap.
    out.write(f"%heap = call ptr @malloc(i64 {out.word('bytes')})")
    out.write("%failed = icmp eq ptr %heap, null\nbr i1 %failed, label %fail, label %begin")
    out.write(f"fail:\nret i64 {_OUT_OF_MEMORY}\nbegin:\n%address = ptrtoint ptr %heap to i64")
    out.write("%below = sub i64 0, %address\n%gap = and i64 %below, 63")
    out.write("%scratch = getelementptr i8, ptr %heap, i64 %gap")
    count, extent = out.word("dense"), out.word("dense extent")
    out.product("%scratch", out.word("whitening", None, "ptr"), "%x", extent, count)
    out.move(out.scratch("dense gradient"), None, extent)
    for param in others:
        out.move(
            out.memory(param), out.at("%x", out.word("start", param)), out.word("size", param.plate)
        )
        out.seal(out.memory(param), param.plate)
    computed: set[Expr] = set()
    for loop in schedule(list(zip(outputs, [None, *(p.plate for p in params)], strict=True))):
        out.run(loop, outputs, computed)
    whitened = out.scratch("whitened gradient")
    out.product(
        whitened, out.word("transpose", None, "ptr"), out.scratch("dense gradient"), count, extent
    )
    out.move("%gradient", whitened, count)
    for param in params[len(dense) :]:
        to = out.at("%gradient", out.word("start", param))
        out.move(to, out.scratch("gradient", param), out.word("size", param.plate))
    finite = out.scalar.compare(
        "one", out.scalar.apply("abs", [out.load("double", "%logp")]), float("inf")
    )
    out.write(f"call void @free(ptr %heap)\n%code = select i1 {finite}, i64 0, i64 {_NOT_FINITE}")
    arguments = "i64 %dim, ptr %x, ptr %gradient, ptr %logp, ptr noalias %table"
    hurry = " optnone noinline" if len(out.scalars) > _MANY_SCALARS else ""
    head = f"define i64 @density({arguments}) nounwind{hurry} {{"
    lines = [_SUPPORT, *out.function.declarations, head, *out.function.lines, "ret i64 %code\n}"]
    return Module("\n".join(lines), tuple(out.slots))
