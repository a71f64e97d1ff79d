"""The LLVM module for a log density and its gradient: one loop after another."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from suffice.compile.addressing import DECLARATIONS, Addressing, Form, Slot
from suffice.compile.instructions import PRIMITIVES, Lanes
from suffice.compile.runs import Runs
from suffice.compile.schedule import Loop, elementwise, inline, leading, schedule
from suffice.expr.derivatives import differentiable, gradient
from suffice.expr.nodes import ONE, Call, Const, Dot, Expr, Gather, Param, Scatter, Stack, Sum, walk
from suffice.expr.operations import OPERATIONS
from suffice.expr.rewrites import expand, unsimplified

# LLVM's careful instruction selection is quadratic in the length of straight code. With more
# scalars than this, the time of a call is in its matrix products anyway.
_MANY_SCALARS = 1_200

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


def _by_reciprocals(roots: Sequence[Expr]) -> list[Expr]:
    """A loop multiplies many times faster than it divides."""
    done: dict[Expr, Expr] = {}
    for node in walk(roots, lambda n: not n.varies):
        match node:
            case Call("div", (a, b)) if a.plate and b.varies and not b.plate:
                done[node] = Call("mul", (done[a], Call("div", (ONE, done[b]))))
            case _:
                done[node] = unsimplified(node, tuple(done.get(x, x) for x in node.args))
    return [done[root] for root in roots]


class _Emitter(Addressing):
    def __init__(self, form: Form, targets: Sequence[Param | None]) -> None:
        super().__init__(form)
        self.long, self.targets = form.long, targets
        self.scalars: dict[Expr, str] = {}
        self.block = "begin"

    def compute_scalar(self, node: Expr) -> str:
        match node:
            case Const(value):
                return self.scalar.constant(value)
            case Call(op) if inline(node):
                return self.scalar.apply(op, [self.scalars[arg] for arg in node.args])
            case Gather(source) if node.varies:
                (place,) = self.places(
                    node, self.memory(source), self.word("index", node, "ptr"), "0"
                )
                return self.load(self.element, place)
        return self.read(node, self.memory(node), "0", self.scalar)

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
            fold = self.word("support", "fold", "ptr")
            self.write(f"call void {fold}(ptr {buffer}, i64 {stride}, i64 {length})")
            self.seal(buffer, scatter.into)
        for node, buffers in inputs.items():
            out, rows = self.memory(node), self.word("size", node.plate)
            if isinstance(node, Dot):
                self.product(out, self.word("matrix", node, "ptr"), buffers[0])
            elif isinstance(node, Call):
                ops = tuple(own.op for own in batches[node] if isinstance(own, Call))
                slot: Slot = ("series", ops) if OPERATIONS[node.op].series else ("callback", node)
                outs = map(self.memory, batches[node])
                pointers = ", ".join(f"ptr {pointer}" for pointer in (*outs, *buffers))
                count = self.function.emit(f"mul i64 {rows}, {self.depth}")
                self.write(f"call void {self.word(*slot, 'ptr')}(i64 {count}, {pointers})")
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
        width, emit = self.widths[loop.plate], self.function.emit
        lanes = Lanes(self.function, width * self.depth)
        along = Lanes(self.function, width)  # Between a vector and the plate's elements.
        values = {
            node: lanes.constant(node.value)
            if isinstance(node, Const)
            else along.splat(self.scalars[node])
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
        label, i = self.function.name()[1:], self.function.name()
        totals = {r: self.function.name() for r in loop.reductions if isinstance(r, Sum)}

        def compute(nodes: Sequence[Expr], at: str, known: dict[Expr, str]) -> dict[Expr, str]:
            for node in (node for node in nodes if node not in known):
                if node not in fresh:
                    known[node] = self.read(node, bases[node], at, lanes)
                elif isinstance(node, Call):
                    known[node] = lanes.apply(node.op, [known[arg] for arg in node.args])
                elif isinstance(node.args[1], Runs):
                    place, real = self.run_at(bases[node], indices[node], at, along)
                    known[node] = lanes.select(real, self.load(lanes.real, place), 0.0)
                else:
                    places = self.places(node, bases[node], indices[node], at)
                    known[node] = along.join([self.load(self.element, place) for place in places])
            return known

        early = leading(loop, fresh) if loop.plate in self.long else []
        lookups = walk(early, lambda n: not (n in fresh and isinstance(n, Call)))
        first, scalars = compute(lookups, "0", dict(values)), dict(values)
        carried = {node: self.function.name() for node in early}
        starts = {carried[node]: first[node] for node in early}
        self.write(f"br label %{label}\n{label}:")
        self.write(f"{i} = phi i64 [0, %{self.block}], [{i}.next, %{label}]")
        for name, start in (starts | dict.fromkeys(totals.values(), "zeroinitializer")).items():
            self.write(
                f"{name} = phi {lanes.real} [{start}, %{self.block}], [{name}.next, %{label}]"
            )
        self.write(f"{i}.next = add i64 {i}, {width}")
        more, values = emit(f"icmp slt i64 {i}.next, {size}"), values | carried
        sinks = [*(node for node, _ in writes), *(node.value for node in loop.reductions)]
        compute(
            walk(sinks, lambda n: n in values or not (n in fresh and isinstance(n, Call))),
            i,
            values,
        )
        if early:
            following = compute(lookups, emit(f"select i1 {more}, i64 {i}.next, i64 {i}"), scalars)
            for node, name in carried.items():
                self.write(f"{name}.next = bitcast {lanes.real} {following[node]} to {lanes.real}")

        def masked(node: Expr) -> str:  # The last vector may run past the plate's end.
            if width == 1:
                return values[node]
            left = along.emit(f"sitofp i64 {along.emit(f'sub i64 {size}, {i}')} to double")
            steps = ", ".join(f"double {lane}.0" for lane in range(width))
            return lanes.select(
                lanes.compare("ogt", along.splat(left), f"<{steps}>"), values[node], 0.0
            )

        for node, buffer in writes:
            self.store(lanes.real, masked(node), self.at(buffer, i))
        for scatter, buffer in scatters.items():
            if isinstance(scatter.index, Runs):
                place, real = self.run_at(buffer, indices[scatter], i, along)
                self.add(lanes.real, lanes.select(real, values[scatter.value], 0.0), place)
                continue
            places = self.places(scatter, buffer, indices[scatter], i)
            for place, value in zip(places, along.split(values[scatter.value]), strict=True):
                self.add(self.element, value, place)
        for reduction, total in totals.items():
            self.write(f"{total}.next = fadd {lanes.real} {total}, {masked(reduction.value)}")
        self.block = f"{label}.end"
        self.write(f"br i1 {more}, label %{label}, label %{self.block}\n{self.block}:")
        for reduction, total in totals.items():
            self.scalars[reduction] = along.total(f"{total}.next")


@lru_cache(maxsize=32)
def emit(
    density: Expr,
    dense: tuple[Param, ...],
    others: tuple[Param, ...],
    form: Form,
    results: tuple[tuple[Param, Expr], ...] | None = None,
) -> Module:
    """@density takes the whitened `dense` parameters, then the `others` as they are.

    Given `results`, each at a place of its own, it writes those in place of the gradient.
    """
    (density,) = differentiable([density])
    if results is None:
        results = tuple(zip((*dense, *others), gradient(density, [*dense, *others]), strict=True))
    params, outputs = [place for place, _ in results], [density, *(x for _, x in results)]
    outputs = _by_reciprocals(expand(outputs, lambda n: n.varies and n.op not in PRIMITIVES))
    out = _Emitter(form, [None, *params])
    # Chains share the table and have small stacks, so each call takes its scratch from the heap.
    out.write(f"%heap = call ptr @malloc(i64 {out.word('bytes')})")
    out.write("%failed = icmp eq ptr %heap, null\nbr i1 %failed, label %fail, label %begin")
    out.write(f"fail:\nret i64 {_OUT_OF_MEMORY}\nbegin:\n%address = ptrtoint ptr %heap to i64")
    out.write("%below = sub i64 0, %address\n%gap = and i64 %below, 63")
    out.write("%scratch = getelementptr i8, ptr %heap, i64 %gap")
    count, extent = out.word("dense"), out.word("dense extent")
    out.product("%scratch", out.word("whitening", None, "ptr"), "%x")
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
    out.product(whitened, out.word("transpose", None, "ptr"), out.scratch("dense gradient"))
    out.move("%gradient", whitened, count)
    for param in params[len(dense) :]:
        to = out.at("%gradient", out.word("start", param))
        out.move(to, out.scratch("gradient", param), out.word("size", param.plate))
    single = Lanes(out.function, 1)
    finite = single.compare("one", single.apply("abs", [out.load("double", "%logp")]), math.inf)
    out.write(f"call void @free(ptr %heap)\n%code = select i1 {finite}, i64 0, i64 {_NOT_FINITE}")
    arguments = "i64 %dim, ptr %x, ptr %gradient, ptr %logp, ptr noalias %table"
    hurry = " optnone noinline" if len(out.scalars) > _MANY_SCALARS else ""
    head = f"define i64 @density({arguments}) nounwind{hurry} {{"
    lines = [DECLARATIONS, *out.function.declarations, head, *out.function.lines]
    return Module("\n".join([*lines, "ret i64 %code\n}"]), tuple(out.slots))
