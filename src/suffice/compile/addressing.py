"""Where a kernel's values lie, and the instructions that read and write them.

No size, address or user's name appears in a kernel. All of those arrive in a table of 64-bit
words, described by `slots`, so one kernel serves any data.

A vector holds either neighbouring elements of a plate, or one element at several points. The
latter is the kernel's `depth`. Each lookup is then one load, where it would be one for each lane.
"""

from dataclasses import dataclass

from suffice.compile.instructions import Function, Lanes
from suffice.compile.runs import LANES
from suffice.expr.nodes import Expr, Param

type Slot = tuple[str, Expr | str | tuple[str, ...] | None]

_AHEAD = 1024  # Bytes. A long loop issues too few loads for the processor to fetch ahead by itself.

DECLARATIONS = """
declare ptr @malloc(i64)
declare void @free(ptr)
declare void @llvm.prefetch.p0(ptr, i32, i32, i32)
declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)
declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)
"""


@dataclass(frozen=True, slots=True)
class Form:
    """How the values lie in vectors, and in memory."""

    widths: tuple[tuple[str | None, int], ...]  # For each plate.
    depth: int = 1
    narrow: tuple[tuple[Slot, str], ...] = ()  # The types that are not double, or i32 for indices.
    long: tuple[str | None, ...] = ()  # Plates whose loops look up one vector ahead.


class Addressing:
    def __init__(self, form: Form) -> None:
        self.widths, self.depth, self.narrow = dict(form.widths), form.depth, dict(form.narrow)
        self.function = Function()
        self.scalar = Lanes(self.function, self.depth)
        self.element = self.scalar.real  # The type of whatever varies.
        self.slots: dict[Slot, int] = {}

    def write(self, line: str) -> None:
        self.function.lines.append(line)

    def word(
        self, kind: str, subject: Expr | str | tuple[str, ...] | None = None, type_: str = "i64"
    ) -> str:
        index = self.slots.setdefault((kind, subject), len(self.slots))
        at = self.function.emit(f"getelementptr i64, ptr %table, i64 {index}")
        return self.function.emit(f"load {type_}, ptr {at}")

    def at(self, base: str, index: str, type_: str | None = None) -> str:
        return self.function.emit(f"getelementptr {type_ or self.element}, ptr {base}, i64 {index}")

    def scratch(self, kind: str, subject: Expr | None = None) -> str:
        return self.at("%scratch", self.word(kind, subject))

    def memory(self, node: Expr) -> str:
        """Where a value lies that is not being computed just now."""
        if not node.varies:
            return self.word("data", node, "ptr")
        return self.scratch("parameter" if isinstance(node, Param) else "buffer", node)

    def load(self, type_: str, pointer: str) -> str:
        return self.function.emit(f"load {type_}, ptr {pointer}, align 1")

    def read(self, node: Expr, base: str, index: str, lanes: Lanes) -> str:
        if node.varies:
            return self.load(lanes.real, self.at(base, index))
        stored, own = self.narrow.get(("data", node), "double"), self.widths[node.plate]
        along, place = Lanes(self.function, own), self.at(base, index, stored)
        if own > 1:
            self.prefetch(place)
        value = self.load(kind := along.real.replace("double", stored), place)
        if stored != "double":
            widening = "fpext" if stored == "float" else "sitofp"
            value = along.emit(f"{widening} {kind} {value} to {along.real}")
        return value if self.depth == 1 else lanes.splat(value)

    def store(self, type_: str, value: str, pointer: str) -> None:
        self.write(f"store {type_} {value}, ptr {pointer}, align 8")

    def add(self, type_: str, value: str, pointer: str) -> None:
        total = self.function.emit(f"fadd {type_} {self.load(type_, pointer)}, {value}")
        self.store(type_, total, pointer)

    def prefetch(self, pointer: str) -> None:
        ahead = self.at(pointer, str(_AHEAD), "i8")
        self.write(f"call void @llvm.prefetch.p0(ptr {ahead}, i32 0, i32 3, i32 1)")

    def move(self, to: str, source: str | None, elements: str) -> None:
        """Copy, or with no source, clear."""
        length = self.function.emit(f"mul i64 {elements}, {8 * self.depth}")
        call = (
            f"memcpy.p0.p0.i64(ptr {to}, ptr {source}"
            if source
            else f"memset.p0.i64(ptr {to}, i8 0"
        )
        self.write(f"call void @llvm.{call}, i64 {length}, i1 false)")

    def seal(self, buffer: str, plate: str | None) -> None:
        """The position past a plate's end reads 0."""
        self.store(self.element, "zeroinitializer", self.at(buffer, self.word("size", plate)))

    def product(self, out: str, matrix: str, vector: str) -> None:
        function = self.load("ptr", self.at(matrix, "5", "ptr"))
        self.write(f"call void {function}(ptr {out}, ptr {matrix}, ptr {vector})")

    def places(self, node: Expr, base: str, indices: str, start: str) -> list[str]:
        """Those that a gather reads, or a scatter adds to."""
        stored, width = self.narrow.get(("index", node), "i32"), self.widths[node.args[1].plate]
        first, places = self.at(indices, start, stored), []
        if width > 1:
            self.prefetch(first)
        for lane in range(width):
            index = self.load(stored, self.at(first, str(lane), stored))
            places.append(self.at(base, self.function.emit(f"zext {stored} {index} to i64")))
        return places

    def run_at(self, base: str, indices: str, start: str, along: Lanes) -> tuple[str, str]:
        """Where the first lane's run lies, and which of the lanes are no fillers."""
        vector = along.emit(f"lshr i64 {start}, {LANES.bit_length() - 1}")
        word = self.load("i64", self.at(indices, vector, "i64"))
        lane = along.emit(f"and i64 {start}, {LANES - 1}") if along.width < LANES else "0"
        first = along.emit(f"add i64 {along.emit(f'lshr i64 {word}, {LANES}')}, {lane}")
        bits = along.emit(f"trunc i64 {along.emit(f'lshr i64 {word}, {lane}')} to i{along.width}")
        return self.at(base, first), along.emit(f"bitcast i{along.width} {bits} to {along.bit}")
